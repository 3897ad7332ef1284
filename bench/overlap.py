"""Measures how much communication two ranks hide, and how well `megalith plan` predicts their step.

Each rank has one core. A layout first runs over shared memory, and that step is its computation.
The link is then slowed until the communication takes half as long:

    communication = the bytes that the busier rank sends in a step / the link's speed
    hidden        = 1 - (the slowed step - the computation) / the communication

A layout that has a variant without overlap is held to the faster computation of the two, so that
what overlapping costs is not counted as hidden. `plan` gets the link's speed, and the GEMM speed at
which it predicts the step of plain data parallelism over shared memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from harness import parse_with_common_flags
from measure import WARM_UP_STEPS, measure
from report import describe_processor
from scaling import RankWorkload
from shapes import CPU_SHAPES, SHAPES

COMMUNICATION_TO_COMPUTATION = 0.5
TENSOR = "--tensor-model-parallel-size 2"
SEQUENCE = f"{TENSOR} --sequence-parallel"
PIPELINE = "--pipeline-model-parallel-size 2 --micro-batch-size 1"
WHOLE = "--tp-comm-overlap-chunks 1"


@dataclass(frozen=True)
class Layout:
    flags: str
    """`{half}` stands for half of the batch."""
    without_overlap: str | None = None


LAYOUTS = {
    "zero-3": Layout("--zero-stage 3 --micro-batch-size {half}"),
    "tensor": Layout(TENSOR, "tensor-plain"),
    "tensor-plain": Layout(f"{TENSOR} {WHOLE}"),
    "sequence": Layout(SEQUENCE, "sequence-plain"),
    "sequence-plain": Layout(f"{SEQUENCE} {WHOLE}"),
    "eager-1f1b": Layout(f"{PIPELINE} --enable-eager-1f1b", "1f1b"),
    "1f1b": Layout(PIPELINE),
    "interleaved": Layout(f"{PIPELINE} --num-layers-per-virtual-pipeline-stage 2"),
}


@dataclass
class Result:
    layout: str
    link_gb_per_s: float = 0
    communication: float = 0
    predicted: float = 0
    unslowed: list[float] = field(default_factory=list)
    """The median step of each round, in seconds like the other times."""
    slowed: list[float] = field(default_factory=list)
    computation: float = 0

    @property
    def hidden(self) -> float:
        return 1 - (median(self.slowed) - self.computation) / self.communication


@dataclass(frozen=True)
class Bench:
    workload: RankWorkload
    steps: int

    def flags(self, name: str) -> list[str]:
        batch = self.workload.shape.batch
        layout = LAYOUTS[name].flags.format(half=batch // 2)
        return [*layout.split(), f"--global-batch-size={batch}"]

    def step_seconds(self, name: str, link_gb_per_s: float | None = None) -> float:
        print(f"{name}, {'slowed' if link_gb_per_s else 'unslowed'}", file=sys.stderr)
        link = f"MEGALITH_SLOW_LINK={link_gb_per_s or ''}"
        command = [link, *self.workload.our_command(self.steps), *self.flags(name)]
        return measure(self.workload.on_ranks(["env", *command])).step_seconds

    def plan(self, *flags: str) -> Any:
        job = self.workload.our_flags(self.steps)
        command = [str(self.workload.program), "plan", *job, "--threads=1", "--json", *flags]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def gemm_tflops(self) -> float:
        """With both cores busy, since they share a cache and the memory."""
        half = f"--micro-batch-size={self.workload.shape.batch // 2}"
        plain = measure(self.workload.on_ranks([*self.workload.our_command(self.steps), half]))
        report = self.plan(half, "--world-size=2", "--gemm-tflops=1e6")
        in_gemms = plain.step_seconds - report["prediction"]["compute_seconds"]
        return float(report["stages"][0]["flops"] / in_gemms / 1e12)

    def choose_link(self, result: Result, gemm_tflops: float) -> None:
        job = [*self.flags(result.layout), "--world-size=2", f"--gemm-tflops={gemm_tflops}"]
        stages = self.plan(*job)["stages"]
        sent = max(sum(flow["bytes"] for flow in stage["traffic"]) for stage in stages)
        result.communication = COMMUNICATION_TO_COMPUTATION * result.computation
        result.link_gb_per_s = sent / result.communication / 1e9
        report = self.plan(*job, f"--link-gb-per-s={result.link_gb_per_s}")
        result.predicted = report["prediction"]["step_seconds"]

    def run(self, names: list[str], rounds: int) -> list[Result]:
        gemm_tflops = self.gemm_tflops()
        results = {name: Result(name) for name in names}
        for _ in range(rounds):
            for name, result in results.items():
                result.unslowed.append(self.step_seconds(name))
            for name, result in results.items():
                plain = results.get(LAYOUTS[name].without_overlap or name, result)
                result.computation = min(median(result.unslowed), median(plain.unslowed))
                if not result.link_gb_per_s:
                    self.choose_link(result, gemm_tflops)
                result.slowed.append(self.step_seconds(name, result.link_gb_per_s))
        return list(results.values())


def markdown(heading: str, results: list[Result]) -> str:
    lines = [
        heading,
        "",
        "| Layout | Link, MB/s | Unslowed step, s | Communication, s | Slowed step, s | Hidden "
        "| `plan`, s | Error of `plan` |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for result in results:
        slowed = median(result.slowed)
        lines.append(
            f"| `{result.layout}` | {1000 * result.link_gb_per_s:.1f} "
            f"| {median(result.unslowed):.3f} | {result.communication:.3f} | {slowed:.3f} "
            f"| {result.hidden:.0%} | {result.predicted:.3f} "
            f"| {result.predicted / slowed - 1:+.0%} |"
        )
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    shapes = [name for name, shape in CPU_SHAPES.items() if shape.batch % 2 == 0]
    parser.add_argument("--shape", choices=shapes, default="llama-deep", help="default: llama-deep")
    parser.add_argument(
        "--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), help="default: all"
    )
    arguments = parse_with_common_flags(parser)
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("two ranks need two cores")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))[:2]
    shape = SHAPES[arguments.shape]
    steps = WARM_UP_STEPS + (arguments.steps or shape.steps)
    with tempfile.TemporaryDirectory() as folder:
        workload = RankWorkload(
            arguments.shape, arguments.megalith.resolve(), 1, Path(folder), cores
        )
        workload.write_data(steps)
        results = Bench(workload, steps).run(arguments.layouts, arguments.rounds)
    if arguments.json:
        print(json.dumps([asdict(one) | {"hidden": one.hidden} for one in results], indent=2))
    else:
        heading = f"{shape}, in fp32 on {describe_processor()}. Rounds: {arguments.rounds}."
        print(markdown(heading, results))


if __name__ == "__main__":
    main()
