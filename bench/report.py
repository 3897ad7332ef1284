"""Sums up the rounds of a benchmark, as data and as a Markdown table."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from measure import Measurement
from shapes import SHAPES
from workload import OURS


@dataclass(frozen=True)
class Result:
    """One engine on one shape: medians over the rounds, and the largest memory."""

    shape: str
    engine: str
    parameters: int
    tokens_per_second: float
    tokens_per_second_by_round: list[float]
    gflops: float
    peak_resident_bytes: int
    first_step_seconds: float
    ratio_to_faster_pytorch: float


def summarize(name: str, rounds: dict[str, list[Measurement]]) -> list[Result]:
    shape = SHAPES[name]
    speeds = {
        engine: [shape.tokens / run.step_seconds for run in runs] for engine, runs in rounds.items()
    }
    to_beat = max(median(speeds[engine]) for engine in rounds if engine != OURS)
    return [
        Result(
            shape=name,
            engine=engine,
            parameters=runs[0].parameters,
            tokens_per_second=median(speeds[engine]),
            tokens_per_second_by_round=speeds[engine],
            gflops=median(speeds[engine]) * shape.flops_per_token / 1e9,
            peak_resident_bytes=max(run.peak_resident_bytes for run in runs),
            first_step_seconds=median(run.step_ends[0] for run in runs),
            ratio_to_faster_pytorch=median(speeds[engine]) / to_beat,
        )
        for engine, runs in rounds.items()
    ]


def describe_processor() -> str:
    """With family and model numbers, since a virtual machine's name for it can be vague."""
    fields = dict(re.findall(r"^(.+?)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields or "cpu family" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def describe_setup(program: Path, rounds: int) -> dict[str, str | int]:
    return {
        "megalith": subprocess.check_output([program, "--version"], text=True).split()[-1],
        "torch": version("torch"),
        "processor": describe_processor(),
        "cores": len(os.sched_getaffinity(0)),
        "rounds": rounds,
    }


def median_and_spread(speeds: list[float]) -> str:
    spread = f" ({min(speeds):,.0f}–{max(speeds):,.0f})" if len(speeds) > 1 else ""
    return f"{median(speeds):,.0f}{spread}"


def table_row(result: Result) -> str:
    ratio = f"{result.ratio_to_faster_pytorch:.2f}×"
    cells = [
        f"`{result.shape}`" if result.engine == OURS else "",
        result.engine,
        median_and_spread(result.tokens_per_second_by_round),
        f"{result.gflops:.0f}",
        f"{result.peak_resident_bytes / 2**20:,.0f}",
        f"{result.first_step_seconds:.2f}",
        f"**{ratio}**" if result.engine == OURS else ratio,
    ]
    return f"| {' | '.join(cells)} |"


def markdown(setup: dict[str, str | int], results: list[Result]) -> str:
    heading = "Megalith {megalith} and PyTorch {torch} in fp32 on {cores} cores of {processor}."
    lines = [
        heading.format_map(setup) + f" Rounds: {setup['rounds']}.",
        "",
        "| Shape | Engine | Tokens/s | GFLOP/s | Peak MiB | First step, s | To faster PyTorch |",
        "|---|---|--:|--:|--:|--:|--:|",
        *map(table_row, results),
        "",
        *(
            f"- `{result.shape}`: {SHAPES[result.shape]}; {result.parameters:,} parameters"
            for result in results
            if result.engine == OURS
        ),
    ]
    return "\n".join(lines)
