"""What a part works with: a scratch folder, a time limit, processes, and the record."""

import json
import math
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .machine import PROGRAM, Gpu, child_environment
from .process import Process
from .record import Record

# The characters that the log keeps of each stream of a process.
LOGGED_ON_SUCCESS, LOGGED_ON_FAILURE = 2_000, 40_000


class Failure(Exception):
    """The part has found something wrong."""


class OutOfTime(Exception):
    """The kit's time is up."""


class Unavailable(Exception):
    """This machine lacks something that the part needs."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failure(problem)


@dataclass(frozen=True)
class Argument:
    """One argument of a command, even if it has spaces."""

    text: str

    def __str__(self) -> str:
        return self.text


def flatten(*parts: object) -> Iterator[str]:
    """Strings are split at white space and lists are flattened; anything else is one argument."""
    for part in parts:
        if isinstance(part, list | tuple):
            yield from flatten(*part)
        else:
            yield from part.split() if isinstance(part, str) else [str(part)]


@dataclass
class Session:
    """What all parts share."""

    gpu: Gpu | None
    """None in a rehearsal."""
    record: Record
    folder: Path
    deadline: float
    part_seconds: float
    micro_batches: int
    autotunes: bool
    chosen: list[str]
    waiting: dict[str, Process] = field(default_factory=dict)
    """Processes that one part has left for a later one."""


class Task:
    def __init__(self, session: Session, name: str) -> None:
        self.session = session
        self.name = name
        self.gpu = session.gpu
        self.device = "cuda" if self.gpu else "cpu"
        self.has_fp8 = not self.gpu or self.gpu.compute_capability >= 8.9
        self.folder = session.folder / name
        self.folder.mkdir()
        self.environment = child_environment()
        self.processes: list[Process] = []
        self.problems: list[str] = []
        self._figures: dict[str, Any] = {}
        self.allow(1)

    def allow(self, share: float) -> None:
        """Restarts the timeout, at this multiple of --part-seconds."""
        self._seconds = share * self.session.part_seconds
        self._deadline = time.monotonic() + self._seconds

    def check_time(self) -> None:
        if time.monotonic() >= self.session.deadline:
            raise OutOfTime
        require(time.monotonic() < self._deadline, f"no end after {self._seconds:.0f} s")

    @contextmanager
    def case(self, name: str, share: float | None = None) -> Iterator[str]:
        """Records a failure inside it, and lets the part go on. `share` goes to allow()."""
        if share:
            self.allow(share)
        try:
            yield name
        except Failure as failure:
            self.problems.append(str(failure) if name in str(failure) else f"{name}: {failure}")
        finally:
            self.stop_processes()

    def note(self, key: str, value: object) -> None:
        self._figures[key] = value
        self.session.record.update(self.name, figures=self._figures)

    def start(self, *command: object) -> Process:
        self.check_time()
        self.processes.append(Process(list(flatten(command)), self.environment, self.folder))
        return self.processes[-1]

    def wait_for(self, process: Process, text: str) -> None:
        if not any(line.startswith(text) for line in process.follow(self.check_time)):
            raise Failure(exit_report(process))

    def finish(self, process: Process) -> Process:
        """Waits for its end, whatever the status."""
        for _ in process.follow(self.check_time):
            pass
        return process

    def run(self, *command: object) -> Process:
        process = self.finish(self.start(command))
        if process.status != 0:
            raise Failure(exit_report(process))
        return process

    def megalith(self, *arguments: object) -> Process:
        return self.run(PROGRAM, arguments)

    def json_from(self, *command: object) -> Any:
        return json.loads(self.run(command).stdout)

    def compare(self, label: str, found: list[float], expected: list[float], most: float) -> None:
        """Notes the largest relative difference, and fails if that is more than `most`."""
        require(found and len(found) == len(expected), f"{label}: the lengths differ")
        gaps = [abs(a / b - 1) if a != b else 0 for a, b in zip(found, expected, strict=True)]
        largest = max(gaps) if all(map(math.isfinite, gaps)) else math.inf
        self.note(label, {"difference": largest, "tolerance": most})
        require(largest <= most, f"{label} differs by {largest:.1e}, more than {most:.1e}")

    def stop_processes(self) -> None:
        """Kills those that still run, and logs what each has printed."""
        while self.processes:
            process = self.processes.pop(0)
            most = LOGGED_ON_SUCCESS if process.status == 0 else LOGGED_ON_FAILURE
            process.stop()
            heading = f"==== {self.name}: status {process.status} of {shlex.join(process.command)}"
            output = (shortened(text, most) for text in (process.stdout, process.stderr))
            self.session.record.log("\n".join([heading, *output]))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"


def exit_report(process: Process) -> str:
    lines = (process.stderr.strip() or process.stdout.strip()).splitlines() or [""]
    errors = [line for line in lines if "error" in line.lower()]
    return f"exit status {process.status}: {(errors or lines)[-1].strip()[:300]}"
