"""Trains one model on real text in bf16 and in FP8, and prints both curves.

A third run, in bf16 with another seed, shows how far two runs differ anyway.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean

from harness import add_program_flag, positive
from shapes import SHAPES
from workload import FORTUNES, call, train_flags

RUNS = {"bf16": [], "FP8": ["--fp8"], "bf16, another seed": ["--seed=7"]}
STRETCHES = 6


def write_tokens(arguments: argparse.Namespace, folder: Path) -> Path:
    """Trains a tokenizer on the text first, since a machine with a GPU may have no network."""
    fortunes = [path for path in sorted(FORTUNES.glob("*")) if not path.suffix]
    reading = ["--input", *(arguments.text or [*fortunes, "--document-separator=%"])]
    model = folder / "tokenizer.model"
    size = f"--vocab-size={min(SHAPES[arguments.shape].vocabulary, 8192)}"
    call(arguments.megalith, "tokenizer", *reading, size, "--allow-fewer", f"--output={model}")
    writing = ["--tokenizer-type=GPTSentencePieceTokenizer", f"--tokenizer-model={model}"]
    writing += ["--append-eod", f"--output-prefix={folder / 'corpus'}"]
    call(arguments.megalith, "preprocess", *reading, *writing)
    return folder / "corpus_text_document"


def curve_in(metrics: Path, stretch: int) -> dict[str, float]:
    """The mean loss of each interval of updates, and then that on held-out text."""
    lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    losses = [line["lm_loss"] for line in lines if "event" not in line]
    curve = {
        f"{first + 1}–{first + stretch}": fmean(losses[first : first + stretch])
        for first in range(0, len(losses), stretch)
    }
    held_out = [line["lm_loss"] for line in lines if line.get("event") == "validation"]
    return curve | {"Held out": held_out[-1]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    decoders = [name for name, shape in SHAPES.items() if shape.family != "BERT"]
    parser.add_argument("--shape", choices=decoders, default="llama-narrow")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--text", nargs="+", help="for preprocess (default: Debian's fortunes)")
    parser.add_argument(
        "--stretch", type=positive, default=50, help=f"updates in each of the {STRETCHES} rows"
    )
    parser.add_argument("--lr", type=float, default=2e-3)
    add_program_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    job = [*train_flags(SHAPES[arguments.shape]), "--bf16", f"--device={arguments.device}"]
    job += [f"--train-iters={STRETCHES * arguments.stretch}", f"--lr={arguments.lr}"]
    job += [
        "--lr-decay-style=cosine",
        "--lr-warmup-fraction=0.1",
        "--split=95,5",
        "--eval-iters=16",
    ]
    curves = []
    with tempfile.TemporaryDirectory() as folder:
        job += [f"--data-path={write_tokens(arguments, Path(folder))}"]
        for name, flags in RUNS.items():
            metrics = Path(folder, f"{name}.jsonl")
            call(arguments.megalith, "train", *job, *flags, f"--metrics-file={metrics}")
            curves.append(curve_in(metrics, arguments.stretch))
    print("| Updates | bf16 | FP8 | To bf16 | bf16, another seed |\n|---|--:|--:|--:|--:|")
    for row in curves[0]:
        bf16, fp8, other = (curve[row] for curve in curves)
        print(f"| {row} | {bf16:.3f} | {fp8:.3f} | {fp8 / bf16 - 1:+.2%} | {other:.3f} |")


if __name__ == "__main__":
    main()
