"""Trains the same models in Megalith, PyTorch eager and torch.compile, and compares them.

They run one after another, on the cores that this process may use (choose them with taskset). Speed
is that of the median warm step. The first step is timed from the launch, with the files of the
program and of torch.compile cached.

All run on the CPU in fp32, and memory is the peak resident size of the process. The GPU kit
(docs/internals/gpu-testing.md) measures a GPU.
"""

import argparse
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from harness import parse_with_common_flags, run_rounds
from report import Result, describe_setup, markdown, summarize
from shapes import CPU_SHAPES
from workload import Workload

DEFAULT_SHAPES = ["llama", "gpt2", "bert", "tiny"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="shapes:\n"
        + "\n".join(f"  {name:<14}{shape}" for name, shape in CPU_SHAPES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        choices=[*CPU_SHAPES, "all"],
        metavar="NAME",
        default=DEFAULT_SHAPES,
        help=f"from the list below, or all (default: {' '.join(DEFAULT_SHAPES)})",
    )
    return parse_with_common_flags(parser)


def main() -> None:
    arguments = parse_arguments()
    program, threads = arguments.megalith.resolve(), len(os.sched_getaffinity(0))
    setup = describe_setup(program, arguments.rounds)
    results: list[Result] = []
    for name in CPU_SHAPES if "all" in arguments.shapes else arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            workload = Workload(name, program, threads, Path(folder))
            results += summarize(name, run_rounds(workload, arguments.steps, arguments.rounds))
    if arguments.json:
        print(json.dumps({**setup, "results": [asdict(result) for result in results]}, indent=2))
    else:
        print(markdown(setup, results))


if __name__ == "__main__":
    main()
