"""Watches a trainer from outside, so that each engine's time and memory are measured alike.

A trainer prints its count of parameters, and then a line as each step ends. This process must
stay small: Linux starts a child's peak memory from its parent's.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise

WARM_UP_STEPS = 2
STEP_LINE = re.compile(r" iteration +\d+/")
PARAMETER_COUNT = re.compile(r"number of parameters: (\d+)")


def warm_step_seconds(step_ends: list[float]) -> list[float]:
    return [end - start for start, end in pairwise(step_ends[WARM_UP_STEPS - 1 :])]


@dataclass(frozen=True)
class Measurement:
    parameters: int
    step_ends: list[float]
    """In seconds since the launch."""
    peak_resident_bytes: int

    @property
    def step_seconds(self) -> float:
        return statistics.median(warm_step_seconds(self.step_ends))


@dataclass(frozen=True)
class Output:
    lines: list[tuple[float, str]]
    """Of both streams, each with the seconds since the launch at which it came."""
    peak_resident_bytes: int

    @property
    def text(self) -> str:
        return "".join(line for _, line in self.lines)


def watch(command: list[str], expected: re.Pattern[str]) -> tuple[Output, re.Match[str]]:
    """Runs a command. If that fails or does not print `expected`, this program exits too."""
    launch = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert child.stdout
    lines = [(time.perf_counter() - launch, line) for line in child.stdout]
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)

    output = Output(lines, usage.ru_maxrss * 1024)
    found = expected.search(output.text)
    if child.returncode != 0 or not found:
        failure = f"This run failed (status {child.returncode})."
        sys.exit(f"{' '.join(command)}\n{output.text}\n{failure}")
    return output, found


def measure(command: list[str]) -> Measurement:
    output, count = watch(command, PARAMETER_COUNT)
    return Measurement(
        parameters=int(count[1]),
        step_ends=[seconds for seconds, line in output.lines if STEP_LINE.match(line)],
        peak_resident_bytes=output.peak_resident_bytes,
    )
