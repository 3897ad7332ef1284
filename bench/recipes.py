"""Searches for a recipe that reaches the held-out loss of a tuned AdamW Llama on fewer tokens.

Every recipe has the same sizes, data and batch, and must export to a Hugging Face type. Each one's
learning rate is tuned on seed 1 by the validation loss. It then trains on every seed, and is
scored on the test split. The baseline gets all the iterations. A candidate gets `--budget` of them,
with a whole schedule of its own, since a run cannot be judged before its decay has ended.

The output folder gets runs.json, with every curve, and curves.html. Finished runs are not repeated.
"""

import argparse
import hashlib
import json
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

from contenders import call, train_flags
from fp8_loss import write_tokens
from shapes import SHAPES
from tournament import add_program_flag, positive

COMMON = """--untie-embeddings-and-output-weights --hidden-dropout 0 --attention-dropout 0
    --adam-beta2 0.95 --muonadamw-beta2 0.95 --weight-decay 0.1 --split 90,5,5"""
BASELINE = "AdamW"
MUON = "--optimizer muon --lr-decay-style WSD --lr-wsd-decay-style linear"
SEPARATE_RATES = f"{MUON} --param-group embedding.words:lr_scale=8,weight_decay=0"
QK_NORM = f"{SEPARATE_RATES} --qk-layernorm"
ZERO_INIT = f"{QK_NORM} --zero-init-output-projections"

# Each recipe's variants are tuned together with its learning rate.
RECIPES = {
    BASELINE: [
        f"--lr-decay-style {style} --lr-warmup-fraction {warmup} --weight-decay {decay}"
        for style, warmup, decay in product(["cosine", "linear"], [0.03, 0.15], [0.1, 0.5])
    ],
    "Muon": [MUON],
    "Muon, separate rates": [SEPARATE_RATES],
    "Muon, separate rates, QK norm": [QK_NORM],
    "Muon, separate rates, QK norm, zero init": [ZERO_INIT],
}


@dataclass
class Run:
    flags: list[str]
    folder: Path

    def losses(self, event: str) -> list[tuple[int, float]]:
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        found = {line["iteration"]: line["lm_loss"] for line in lines if line.get("event") == event}
        return sorted(found.items())

    def final(self, event: str) -> float:
        return self.losses(event)[-1][1]


def train(arguments: argparse.Namespace, name: str, variant: str, lr: float, seed: int) -> Run:
    iterations = round(arguments.iterations * (1 if name == BASELINE else arguments.budget))
    flags = [*train_flags(SHAPES[arguments.shape]), *COMMON.split(), "--lr-warmup-fraction=0.02"]
    flags += [f"--data-path={arguments.output / 'corpus_text_document'}", *variant.split()]
    flags += [f"--train-iters={iterations}", f"--lr={lr}", f"--seed={seed}"]
    flags += [f"--eval-iters={arguments.eval_iters}", f"--eval-interval={max(iterations // 10, 1)}"]
    if "WSD" in variant:
        flags.append(f"--lr-wsd-decay-iters={iterations // 2}")
    flags += [f"--device={arguments.device}", *arguments.flags]
    folder = arguments.output / hashlib.sha256(" ".join(flags).encode()).hexdigest()[:12]
    if not (folder / "exported").exists():
        call(arguments.megalith, "train", *flags, f"--save={folder}", f"--load={folder}")
        call(arguments.megalith, "export", f"--load={folder}", f"--output={folder / 'exported'}")
    return Run(flags, folder)


def tune(arguments: argparse.Namespace, name: str) -> list[Run]:
    """The runs of the best variant and learning rate, one for each seed."""
    grid = product(RECIPES[name][: arguments.variants], arguments.rates)
    losses = {(v, lr): train(arguments, name, v, lr, 1).final("validation") for v, lr in grid}
    variant, lr = min(losses, key=losses.__getitem__)
    if lr in (min(arguments.rates), max(arguments.rates)):
        print(f"{name} is not tuned: its best learning rate, {lr}, is at the edge of --rates")
    return [train(arguments, name, variant, lr, seed) for seed in range(1, arguments.seeds + 1)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    llamas = [name for name in SHAPES if name.startswith("llama")]
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--text", nargs="+", help="for preprocess (default: Debian's fortunes)")
    parser.add_argument("--shape", choices=llamas, default="llama-narrow")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--iterations", type=positive, default=300, help="of the baseline")
    parser.add_argument("--budget", type=float, default=0.7, help="the candidates' share of them")
    parser.add_argument("--rates", type=float, nargs="+", default=[2**-i for i in range(5, 11)])
    parser.add_argument("--variants", type=positive, help="of each recipe (default: all)")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--eval-iters", type=positive, default=16)
    parser.add_argument("flags", nargs="*", help="after --, more flags for every run")
    add_program_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    output = arguments.output
    if not (output / "corpus_text_document.idx").exists():
        output.mkdir(parents=True, exist_ok=True)
        write_tokens(arguments, output)
    best = {name: tune(arguments, name) for name in RECIPES}

    runs = {f"{name}, seed {i}": run for name in best for i, run in enumerate(best[name], 1)}
    record = {
        name: {
            "flags": run.flags,
            "validation": run.losses("validation"),
            "test": run.final("test"),
        }
        for name, run in runs.items()
    }
    (output / "runs.json").write_text(json.dumps(record, indent=1))
    folders = [run.folder for run in runs.values()]
    page = f"--output={output / 'curves.html'}"
    call(arguments.megalith, "report", *folders, "--names", *runs, page)

    print("| Recipe | Tokens | Test loss | By seed | Seeds that reach AdamW's |")
    print("|---|--:|--:|---|--:|")
    targets = [run.final("test") for run in best[BASELINE]]
    for name, seeds in best.items():
        losses = [run.final("test") for run in seeds]
        reached = sum(loss <= target for loss, target in zip(losses, targets, strict=True))
        share = 1 if name == BASELINE else arguments.budget
        each = ", ".join(f"{loss:.3f}" for loss in losses)
        print(f"| {name} | {share:.0%} | {fmean(losses):.3f} | {each} | {reached} |")


if __name__ == "__main__":
    main()
