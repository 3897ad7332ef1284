"""Trains the same models in Megalith, PyTorch eager and torch.compile, and compares them.

All run in fp32, one after another, on the cores that this process may use (choose them with
taskset). Speed is that of the median warm step. Memory is the peak resident size of the process.
The first step is timed from the launch, with the files of the program and of torch.compile cached.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from contenders import Contest
from measure import WARM_UP_STEPS, Measurement, measure
from report import Result, describe_setup, markdown, summarize
from shapes import SHAPES

DEFAULT_SHAPES = ["llama", "gpt2", "tiny"]


def positive(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(word)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="shapes:\n" + "\n".join(f"  {name:<14}{shape}" for name, shape in SHAPES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        choices=[*SHAPES, "all"],
        default=DEFAULT_SHAPES,
        metavar="NAME",
        help=f"from the list below, or all (default: {' '.join(DEFAULT_SHAPES)})",
    )
    parser.add_argument(
        "--rounds", type=positive, default=1, help="turns for each engine; more even out noise"
    )
    parser.add_argument("--steps", type=positive, help="timed steps a turn (default: by shape)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    program = Path(__file__).resolve().parents[1] / "build" / "megalith"
    parser.add_argument("--megalith", type=Path, default=program, help="the program to measure")
    arguments = parser.parse_args()
    if not arguments.megalith.is_file():
        parser.error(f"there is no {arguments.megalith}; run scripts/build.sh")
    return arguments


def compete(contest: Contest, steps: int, rounds: int) -> list[Result]:
    contest.write_data(steps)
    print(f"{contest.name}: filling caches", file=sys.stderr)
    counts = {engine: measure(line).parameters for engine, line in contest.commands(1).items()}
    if len(set(counts.values())) != 1:
        sys.exit(f"The engines built models of different sizes: {counts}")

    runs: dict[str, list[Measurement]] = {}
    for number in range(1, rounds + 1):
        for engine, command in contest.commands(steps).items():
            print(f"{contest.name}: round {number} of {rounds}, {engine}", file=sys.stderr)
            runs.setdefault(engine, []).append(measure(command))
    return summarize(contest.name, runs)


def main() -> None:
    arguments = parse_arguments()
    program = arguments.megalith.resolve()
    setup = describe_setup(program, arguments.rounds)
    results: list[Result] = []
    for name in SHAPES if "all" in arguments.shapes else arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(name, program, len(os.sched_getaffinity(0)), Path(folder))
            steps = WARM_UP_STEPS + (arguments.steps or contest.shape.steps)
            results += compete(contest, steps, arguments.rounds)
    if arguments.json:
        print(json.dumps({**setup, "results": [asdict(result) for result in results]}, indent=2))
    else:
        print(markdown(setup, results))


if __name__ == "__main__":
    main()
