"""What the benchmarks share: common flags, the launcher of ranks, and interleaved rounds."""

import argparse
import sys
from pathlib import Path

from measure import WARM_UP_STEPS, Measurement, measure
from workload import Workload

# Lets Open MPI run in a container, and count hardware threads as cores. MPICH needs neither.
MPIEXEC = """env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 mpiexec --bind-to none"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def built_program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no {text}; run scripts/build.sh")
    return Path(text)


def add_program_flag(parser: argparse.ArgumentParser) -> None:
    # As a string, the default is checked like a command-line argument.
    built = str(Path(__file__).resolve().parents[1] / "build" / "megalith")
    parser.add_argument("--megalith", type=built_program, default=built, help="the program to run")


def parse_with_common_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument(
        "--rounds", type=positive, default=1, help="runs of each engine; more reduce noise"
    )
    parser.add_argument("--steps", type=positive, help="timed steps per run (default: by shape)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    add_program_flag(parser)
    return parser.parse_args()


def run_rounds(
    workload: Workload, timed_steps: int | None, rounds: int
) -> dict[str, list[Measurement]]:
    steps = WARM_UP_STEPS + (timed_steps or workload.shape.steps)
    workload.write_data(steps)
    print(f"{workload.name}: filling caches", file=sys.stderr)
    counts = {engine: measure(line).parameters for engine, line in workload.commands(1).items()}
    if len(set(counts.values())) != 1:
        sys.exit(f"The engines built models of different sizes: {counts}")

    runs: dict[str, list[Measurement]] = {}
    for number in range(1, rounds + 1):
        for engine, command in workload.commands(steps).items():
            print(f"{workload.name}: round {number} of {rounds}, {engine}", file=sys.stderr)
            runs.setdefault(engine, []).append(measure(command))
    return runs
