"""Trains the same models in Megalith, PyTorch eager and torch.compile, and compares them.

They run one after another, on the cores that this process may use (choose them with taskset). Speed
is that of the median warm step. The first step is timed from the launch, with the files of the
program and of torch.compile cached.

On the CPU all run in fp32, and memory is the peak resident size of the process. On a GPU all run in
bf16 with fp32 state, and memory is the peak of each side's tensors.
"""

import argparse
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

import gpu_contest
from contenders import Contest
from report import Result, describe_setup, markdown, summarize
from shapes import CPU_SHAPES, GPU_SHAPES, REHEARSAL_SHAPES, SHAPES
from tournament import compete, parse_with_common_flags, positive

DEFAULT_SHAPES = ["llama", "gpt2", "bert", "tiny"]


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
        metavar="NAME",
        help=f"from the list below, or all of the device's (default: {' '.join(DEFAULT_SHAPES)}; "
        f"on a GPU {' '.join(GPU_SHAPES)})",
    )
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda", "rehearsal"],
        default="cpu",
        help="a rehearsal runs a GPU's procedure on the CPU, and its figures mean nothing",
    )
    parser.add_argument(
        "--update-tokens", type=positive, help="on a GPU (default: those of one micro-batch)"
    )
    parser.add_argument(
        "--compile-modes",
        nargs="+",
        choices=["eager", "default", "max-autotune-no-cudagraphs"],
        help="for PyTorch to try on a GPU (default: default; eager in a rehearsal)",
    )
    arguments = parse_with_common_flags(parser)
    own = {"cpu": CPU_SHAPES, "cuda": list(GPU_SHAPES), "rehearsal": list(REHEARSAL_SHAPES)}
    if not arguments.shapes and arguments.device == "cpu":
        arguments.shapes = DEFAULT_SHAPES
    if not arguments.shapes or "all" in arguments.shapes:
        arguments.shapes = own[arguments.device]
    if arguments.device == "cpu" and (arguments.update_tokens or arguments.compile_modes):
        parser.error("--update-tokens and --compile-modes need --device cuda")
    for name in arguments.shapes:
        if (arguments.update_tokens or 0) % SHAPES[name].tokens:
            parser.error(f"--update-tokens must be a multiple of {name}'s {SHAPES[name].tokens}")
    return arguments


def compare_on_gpu(arguments: argparse.Namespace, program: Path, threads: int) -> None:
    device, mode = ("cuda", "default") if arguments.device == "cuda" else ("cpu", "eager")
    setup = describe_setup(program, arguments.rounds) | gpu_contest.describe_card(device)
    compile_modes = arguments.compile_modes or [mode]
    conditions = (device, arguments.update_tokens, compile_modes, bool(setup["has_fp8"]))
    results: list[gpu_contest.GpuResult] = []
    for name in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            contest = gpu_contest.GpuContest(name, program, threads, Path(folder), *conditions)
            steps = arguments.steps or (3 if arguments.update_tokens else None)
            results += gpu_contest.summarize(contest, compete(contest, steps, arguments.rounds))
    if arguments.json:
        print(json.dumps({**setup, "results": [asdict(result) for result in results]}, indent=2))
    else:
        print(gpu_contest.markdown(setup, results))


def compare_on_cpu(arguments: argparse.Namespace, program: Path, threads: int) -> None:
    setup = describe_setup(program, arguments.rounds)
    results: list[Result] = []
    for name in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(name, program, threads, Path(folder))
            results += summarize(name, compete(contest, arguments.steps, arguments.rounds))
    if arguments.json:
        print(json.dumps({**setup, "results": [asdict(result) for result in results]}, indent=2))
    else:
        print(markdown(setup, results))


def main() -> None:
    arguments = parse_arguments()
    compare = compare_on_cpu if arguments.device == "cpu" else compare_on_gpu
    compare(arguments, arguments.megalith.resolve(), len(os.sched_getaffinity(0)))


if __name__ == "__main__":
    main()
