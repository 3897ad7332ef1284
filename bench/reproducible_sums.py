"""Measures what --reproducible-sums costs in speed and memory, on one rank and on several.

Each rank has one core of those that this process may use (choose them with taskset). Memory is the
peak resident size of the fullest rank. The mode passes over the gradient once for each
micro-batch, so its cost falls as a micro-batch's tokens rise.
"""

import argparse
import json
import os
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from harness import positive, run_rounds
from measure import Measurement
from scaling import RankWorkload, parse_with_ranks
from shapes import CPU_SHAPES

MODE = "--reproducible-sums"


@dataclass(frozen=True)
class SumsWorkload(RankWorkload):
    micro_batches: int = 1
    bf16: bool = False

    @property
    def samples_per_update(self) -> int:
        return self.shape.batch * self.micro_batches

    def commands(self, steps: int) -> dict[str, list[str]]:
        ours = [*self.our_command(steps), f"--gradient-accumulation-steps={self.micro_batches}"]
        ours += ["--bf16"] * self.bf16
        layouts = {"one rank": (replace(self, cores=self.cores[:1]), 0)}
        layouts |= {f"{len(self.cores)} ranks, ZeRO-{n}": (self, n) for n in (1, 3)}
        return {
            " ".join([name, *flags]): job.on_ranks([*ours, f"--zero-stage={stage}", *flags])
            for name, (job, stage) in layouts.items()
            for flags in ([], [MODE])
        }


@dataclass(frozen=True)
class Result:
    layout: str
    step_seconds: float
    reproducible_step_seconds: float
    peak_bytes: int
    reproducible_peak_bytes: int


def summarize(layout: str, plain: list[Measurement], reproducible: list[Measurement]) -> Result:
    return Result(
        layout,
        median(run.step_seconds for run in plain),
        median(run.step_seconds for run in reproducible),
        max(run.peak_resident_bytes for run in plain),
        max(run.peak_resident_bytes for run in reproducible),
    )


def markdown(heading: str, results: list[Result]) -> str:
    lines = [
        heading,
        "",
        "| Layout | ms per step | With the mode | Speed lost | Peak MiB | With the mode |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    lines += (
        f"| {result.layout} | {1000 * result.step_seconds:,.0f} "
        f"| {1000 * result.reproducible_step_seconds:,.0f} "
        f"| {1 - result.step_seconds / result.reproducible_step_seconds:.1%} "
        f"| {result.peak_bytes / 2**20:,.0f} | {result.reproducible_peak_bytes / 2**20:,.0f} |"
        for result in results
    )
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=CPU_SHAPES, default="llama", help="default: llama")
    parser.add_argument(
        "--micro-batches", type=positive, default=2, help="per rank and step; default: 2"
    )
    parser.add_argument("--bf16", action="store_true", help="train in bf16 instead of fp32")
    return parse_with_ranks(parser)


def main() -> None:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))[: arguments.ranks]
    with tempfile.TemporaryDirectory() as folder:
        workload = SumsWorkload(
            arguments.shape,
            arguments.megalith.resolve(),
            1,
            Path(folder),
            cores,
            micro_batches=arguments.micro_batches,
            bf16=arguments.bf16,
        )
        runs = run_rounds(workload, arguments.steps, arguments.rounds)
    layouts = [name for name in runs if not name.endswith(MODE)]
    results = [summarize(name, runs[name], runs[f"{name} {MODE}"]) for name in layouts]
    if arguments.json:
        print(json.dumps([asdict(result) for result in results], indent=2))
    else:
        precision = "bf16" if arguments.bf16 else "fp32"
        heading = (
            f"{arguments.micro_batches} micro-batches per rank in {precision}: {workload.shape}."
        )
        print(markdown(heading, results))


if __name__ == "__main__":
    main()
