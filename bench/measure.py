"""Watches a trainer from outside, so that every contender is timed and weighed in the same way.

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
DEVICE_MEMORY = re.compile(r"max allocated: (\S+)")
OUT_OF_MEMORY = 3
"""The exit status of a PyTorch run that does not fit on the card."""


class DoesNotFit(Exception):
    pass


@dataclass(frozen=True)
class Measurement:
    parameters: int
    step_ends: list[float]
    """In seconds since the launch."""
    peak_resident_bytes: int
    peak_device_bytes: int
    """Of its tensors, as the trainer itself reports it; 0 if it does not."""
    notes: list[str]
    """What it says of its device and attention."""

    @property
    def step_seconds(self) -> float:
        """The median of the warm steps."""
        warm = pairwise(self.step_ends[WARM_UP_STEPS - 1 :])
        return statistics.median(end - start for start, end in warm)


def measure(command: list[str]) -> Measurement:
    launch = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert child.stdout
    lines = [(time.perf_counter() - launch, line) for line in child.stdout]
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)

    output = "".join(line for _, line in lines)
    count = PARAMETER_COUNT.search(output)
    memory = DEVICE_MEMORY.search(output)
    if child.returncode == OUT_OF_MEMORY:
        raise DoesNotFit(output)
    if child.returncode != 0 or not count:
        sys.exit(f"{' '.join(command)}\n{output}\nThis run failed (status {child.returncode}).")
    return Measurement(
        parameters=int(count[1]),
        step_ends=[seconds for seconds, line in lines if STEP_LINE.match(line)],
        peak_resident_bytes=usage.ru_maxrss * 1024,
        peak_device_bytes=round(float(memory[1]) * 2**20) if memory else 0,
        notes=re.findall(r"^(?:device|attention|note): .*", output, re.MULTILINE),
    )
