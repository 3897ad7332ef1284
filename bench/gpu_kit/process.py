"""A child process whose lines are timed as they come, and that is never waited for forever."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.2


class Process:
    def __init__(self, command: list[str], environment: dict[str, str], folder: Path) -> None:
        self.command = command
        self.lines: list[tuple[float, str]] = []
        """Of standard output, each with the time at which it came."""
        self._unfinished_line = b""
        self._lines_given = 0
        descriptor, name = tempfile.mkstemp(".stderr", dir=folder)
        self._errors = Path(name)
        with open(descriptor, "wb") as errors:
            self._child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                cwd=folder,
                process_group=0,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def status(self) -> int | None:
        return self._child.poll()

    @property
    def stdout(self) -> str:
        return "\n".join(line for _, line in self.lines)

    @property
    def stderr(self) -> str:
        return self._errors.read_text(errors="replace")

    def send_line(self) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.write(b"\n")

    def follow(self, check_time: Callable[[], None]) -> Iterator[str]:
        """Yields the lines not yet yielded, until the process ends or `check_time` raises."""
        has_ended = False
        while True:
            while self._lines_given < len(self.lines):
                self._lines_given += 1
                yield self.lines[self._lines_given - 1][1]
            if has_ended:
                return
            check_time()
            # Its own children may keep the pipe open, so this cannot wait for the end of the file.
            has_exited = self.status is not None
            has_ended = not self._read(0 if has_exited else POLL_SECONDS) and has_exited

    def _read(self, seconds: float) -> bool:
        """Returns whether anything came."""
        assert self._child.stdout
        if not select.select([self._child.stdout], [], [], seconds)[0]:
            return False
        piece, now = self._child.stdout.read(2**16), time.perf_counter()
        if not piece:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
        ending = b"\n" if not piece and self._unfinished_line else b""
        *lines, self._unfinished_line = (self._unfinished_line + piece + ending).split(b"\n")
        self.lines += [(now, line.decode(errors="replace")) for line in lines]
        return bool(piece)

    def stop(self) -> None:
        """Kills it and its children. One that is stuck in the driver is left behind."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(10)
        for pipe in (self._child.stdin, self._child.stdout):
            assert pipe
            pipe.close()
