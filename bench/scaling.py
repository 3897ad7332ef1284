"""Compares data-parallel ranks in Megalith, PyTorch DDP and DeepSpeed, on one model.

Each rank has one core of those that this process may use (choose them with taskset), and the same
tokens in a step as the single rank that all are measured against. All run in fp32. Memory is the
peak resident size of the fullest rank. DeepSpeed comes from bench/requirements.txt.
"""

import argparse
import json
import os
import tempfile
import uuid
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from harness import MPIEXEC, parse_with_common_flags, positive, run_rounds
from measure import Measurement
from report import describe_setup, median_and_spread
from shapes import SHAPES
from workload import OURS, Workload

ALONE = f"{OURS}, one rank"


@dataclass(frozen=True)
class RankWorkload(Workload):
    cores: list[int]
    has_baselines: bool = True

    def write_data(self, steps: int) -> None:
        super().write_data(steps * len(self.cores))

    def pinned(self, rank: int, command: list[str]) -> list[str]:
        return ["taskset", "--cpu-list", str(self.cores[rank]), *command]

    def on_ranks(self, command: list[str]) -> list[str]:
        argv = MPIEXEC.split()
        for rank in range(len(self.cores)):
            variables = [f"RANK={rank}", f"LOCAL_RANK={rank}", f"WORLD_SIZE={len(self.cores)}"]
            argv += ["-n", "1", "env", *variables, *self.pinned(rank, command), ":"]
        return argv[:-1]

    def commands(self, steps: int) -> dict[str, list[str]]:
        def ours(stage: int) -> list[str]:
            return self.on_ranks([*self.our_command(steps), f"--zero-stage={stage}"])

        def torch(*flags: str) -> list[str]:
            rendezvous = f"--rendezvous={self.folder / uuid.uuid4().hex}"
            return self.on_ranks([*self.torch_command("torch_ranks.py", steps), rendezvous, *flags])

        commands = {
            ALONE: self.pinned(0, self.our_command(steps)),
            **{f"{OURS}, ZeRO-{stage}": ours(stage) for stage in (0, 1, 3)},
        }
        if not self.has_baselines:
            return commands
        return commands | {
            "PyTorch DDP, eager": torch(),
            "PyTorch DDP, compiled": torch("--compile"),
            **{f"DeepSpeed ZeRO-{stage}": torch(f"--zero-stage={stage}") for stage in (1, 3)},
        }


@dataclass(frozen=True)
class Result:
    engine: str
    ranks: int
    tokens_per_second_by_round: list[float]
    peak_resident_bytes: int

    @property
    def speed(self) -> float:
        return median(self.tokens_per_second_by_round)


def summarize(workload: RankWorkload, engine: str, runs: list[Measurement]) -> Result:
    ranks = 1 if engine == ALONE else len(workload.cores)
    speeds = [ranks * workload.shape.tokens / run.step_seconds for run in runs]
    return Result(engine, ranks, speeds, max(run.peak_resident_bytes for run in runs))


def markdown(setup: dict[str, str | int], results: list[Result]) -> str:
    baselines = ", PyTorch {torch} and DeepSpeed {deepspeed}" if "deepspeed" in setup else ""
    heading = "Megalith {megalith}" + baselines + " in fp32 on {processor}. "
    heading += "Rounds: {rounds}. Each rank: one core; {shape}."
    alone = next(result for result in results if result.engine == ALONE)
    others = [result.speed for result in results if not result.engine.startswith(OURS)]
    lines = [
        heading.format_map(setup),
        "",
        "| Engine | Ranks | Tokens/s | To one rank | To the fastest other | Peak MiB |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    lines += (
        f"| {result.engine} | {result.ranks} "
        f"| {median_and_spread(result.tokens_per_second_by_round)} "
        f"| {result.speed / alone.speed:.2f}× "
        f"| {f'{result.speed / max(others):.2f}×' if others else ''} "
        f"| {result.peak_resident_bytes / 2**20:,.0f} |"
        for result in results
    )
    return "\n".join(lines)


def parse_with_ranks(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--ranks", type=positive, default=2, help="default: 2")
    arguments = parse_with_common_flags(parser)
    if arguments.ranks > (cores := len(os.sched_getaffinity(0))):
        parser.error(f"--ranks {arguments.ranks} needs as many cores, and there are {cores}")
    return arguments


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama", help="default: llama")
    parser.add_argument("--only-megalith", action="store_true", help="leave out the other engines")
    arguments = parse_with_ranks(parser)
    if not arguments.only_megalith and not find_spec("deepspeed"):
        parser.error("DeepSpeed is missing; run pip install -r bench/requirements.txt")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    program = arguments.megalith.resolve()
    cores = sorted(os.sched_getaffinity(0))[: arguments.ranks]
    setup = describe_setup(program, arguments.rounds)
    setup["shape"] = str(SHAPES[arguments.shape])
    has_baselines = not arguments.only_megalith
    if has_baselines:
        setup["deepspeed"] = version("deepspeed")
    with tempfile.TemporaryDirectory() as folder:
        workload = RankWorkload(arguments.shape, program, 1, Path(folder), cores, has_baselines)
        rounds = run_rounds(workload, arguments.steps, arguments.rounds)
    results = [summarize(workload, engine, runs) for engine, runs in rounds.items()]
    if arguments.json:
        print(json.dumps({**setup, "results": [asdict(result) for result in results]}, indent=2))
    else:
        print(markdown(setup, results))


if __name__ == "__main__":
    main()
