"""Searches for a recipe that reaches the held-out loss of a tuned AdamW Llama on fewer tokens.

Both sides have the same sizes, data and batch, and must export to a Hugging Face type. Each is
tuned on seed 1 by its validation loss, one setting at a time. It then trains on every seed, and is
scored on the test split. AdamW gets all the iterations. The recipe gets `--budget` of them, with a
whole schedule of its own, since a run cannot be judged before its decay has ended.

The output folder gets curves.svg, and keeps every run, so that none is repeated.
"""

import argparse
import hashlib
import json
import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from fp8_loss import write_tokens
from harness import add_program_flag, positive
from matplotlib import figure, rc_context
from shapes import SHAPES
from workload import FORTUNES, call, train_flags

COMMON = """--untie-embeddings-and-output-weights --lr-decay-style linear --lr-warmup-fraction 0.1
    --adam-beta2 0.95 --muonadamw-beta2 0.95 --weight-decay 0.1 --split 90,5,5"""
WSD = "--lr-decay-style WSD --lr-wsd-decay-style linear --lr-wsd-decay-iters {half}"

# Each list holds changes to one setting. They are tried in turn for as long as they help.
ADAMW_CHANGES = [
    ["--init-method-std 0.04", "--init-method-std 0.08", "--init-method-std 0.16"],
    [WSD],
    ["--lr-decay-style cosine"],
    ["--lr-warmup-fraction 0.25", "--lr-warmup-fraction 0.5"],
    ["--lr-warmup-fraction 0.03"],
    ["--weight-decay 0.4", "--weight-decay 1.0"],
    ["--adam-beta2 0.99"],
    ["--adam-beta1 0.8", "--adam-beta1 0.6"],
]
MUON_CHANGES = [
    [f"--param-group embedding.words:lr_scale={scale},weight_decay=0" for scale in (4, 16)],
    ["--muon-momentum 0.85", "--muon-momentum 0.7"],
    ["--qk-layernorm"],
    ["--zero-init-output-projections"],
    ["--lr-warmup-fraction 0.02"],
    [f"--param-group head.weight:lr_scale={scale}" for scale in (0.5, 0.25)],
]


@dataclass(frozen=True)
class Recipe:
    iterations: int
    lr: float
    flags: str = ""

    def with_flags(self, flags: str) -> "Recipe":
        return replace(self, flags=f"{self.flags} {flags}".strip())


class Trials:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments

    def losses(self, recipe: Recipe, event: str, seed: int = 1) -> dict[int, float]:
        """The held-out losses of a run, by iteration."""
        given = self.arguments
        flags = [*train_flags(SHAPES[given.shape]), *COMMON.split(), f"--device={given.device}"]
        flags += [f"--data-path={given.output / 'corpus_text_document'}", f"--seed={seed}"]
        flags += [f"--train-iters={recipe.iterations}", f"--lr={recipe.lr}"]
        flags += [f"--eval-iters={given.eval_iters}", f"--eval-interval={given.eval_interval}"]
        flags += [*recipe.flags.format(half=recipe.iterations // 2).split(), *given.flags]
        folder = given.output / hashlib.sha256(" ".join(flags).encode()).hexdigest()[:12]
        if not (folder / "exported").exists():
            call(given.megalith, "train", *flags, f"--save={folder}", f"--load={folder}")
            call(given.megalith, "export", f"--load={folder}", f"--output={folder / 'exported'}")
        lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
        return {line["iteration"]: line["lm_loss"] for line in lines if line.get("event") == event}

    def final(self, recipe: Recipe, event: str, seed: int = 1) -> float:
        return self.losses(recipe, event, seed)[recipe.iterations]

    def is_better(self, recipe: Recipe, than: Recipe) -> bool:
        new, old = self.final(recipe, "validation"), self.final(than, "validation")
        print(f"{new:.4f} against {old:.4f}: {recipe}", flush=True)
        return new < old

    def tune_lr(self, best: Recipe) -> Recipe:
        """Ends at a learning rate that is better than both half of it and twice it."""
        for factor in (2, 0.5):
            while self.is_better(moved := replace(best, lr=best.lr * factor), than=best):
                best = moved
        return best

    def tune(self, start: Recipe, settings: list[list[str]]) -> Recipe:
        best = self.tune_lr(start)
        for changes in settings:
            before = best
            for change in changes:
                if not self.is_better(changed := before.with_flags(change), than=best):
                    break
                best = changed
        return self.tune_lr(best)


def write_shuffled_fortunes(path: Path) -> Path:
    """Shuffled, so that the held-out documents are not all from the last few collections."""
    texts = [collection.read_text() for collection in sorted(FORTUNES.glob("*.u8"))]
    documents = sorted({document for text in texts for document in text.split("\n%\n")} - {""})
    random.Random(0).shuffle(documents)
    path.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    return path


def plot(trials: Trials, recipes: dict[str, Recipe], seeds: range, path: Path) -> None:
    page = figure.Figure(figsize=(7, 3.6), layout="constrained")
    axes = page.add_subplot(xlabel="Tokens", ylabel="Validation loss")
    tokens = SHAPES[trials.arguments.shape].tokens
    for place, (name, recipe) in enumerate(recipes.items()):
        for seed in seeds:
            curve = trials.losses(recipe, "validation", seed)
            seen = [iteration * tokens for iteration in curve]
            label = name if seed == 1 else None
            axes.plot(seen, list(curve.values()), f"C{place}.-", linewidth=1, label=label)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    axes.legend(title="One line for each seed")
    with rc_context({"svg.fonttype": "none"}):
        page.savefig(path, metadata={"Date": None, "Creator": None})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    llamas = [name for name in SHAPES if name.startswith("llama")]
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--text", nargs="+", help="for preprocess (default: Debian's fortunes)")
    parser.add_argument("--shape", choices=llamas, default="llama-narrow")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--iterations", type=positive, default=300, help="of AdamW")
    parser.add_argument("--budget", type=float, default=0.7, help="the recipe's share of them")
    parser.add_argument("--lr", type=float, default=4e-3, help="where the search starts")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--eval-iters", type=positive, default=12)
    parser.add_argument("--eval-interval", type=positive, default=60)
    parser.add_argument("flags", nargs="*", help="after --, more flags for every run")
    add_program_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    output = arguments.output
    corpus, record = json.dumps([arguments.text, arguments.shape]), output / "corpus.json"
    if record.exists() and record.read_text() != corpus:
        sys.exit(f"{output} has the runs of another --text or --shape; name a new folder")
    if not record.exists():
        output.mkdir(parents=True, exist_ok=True)
        arguments.text = arguments.text or [write_shuffled_fortunes(output / "fortunes.jsonl")]
        write_tokens(arguments, output)
        record.write_text(corpus)

    trials = Trials(arguments)
    adamw = trials.tune(Recipe(arguments.iterations, arguments.lr), ADAMW_CHANGES)
    shorter = replace(adamw, iterations=round(arguments.iterations * arguments.budget))
    muon = trials.tune(shorter.with_flags("--optimizer muon"), MUON_CHANGES)

    recipes = {"Tuned AdamW": adamw, "Muon recipe": muon}
    seeds = range(1, arguments.seeds + 1)
    print("| Recipe | Iterations | Test loss | By seed | Learning rate | Flags |")
    print("|---|--:|--:|---|--:|---|")
    for name, recipe in recipes.items():
        losses = [trials.final(recipe, "test", seed) for seed in seeds]
        each = ", ".join(f"{loss:.3f}" for loss in losses)
        cells = [name, recipe.iterations, f"{fmean(losses):.3f}", each, recipe.lr, recipe.flags]
        print("|", " | ".join(map(str, cells)), "|")
    plot(trials, recipes, seeds, output / "curves.svg")


if __name__ == "__main__":
    main()
