"""Jobs in the background, whose ranks a test can signal and watch."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support import ranks


def eventually(condition, seconds=120, interval=0.02):
    """Waits until it gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(interval)
    return result


class Job:
    """Its processes are those that work in its folder, or below."""

    def __init__(self, process, folder):
        self.process = process
        self.folder = folder

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def wait_for(self, text, count=1):
        eventually(lambda: self.process.poll() is not None or self.log.count(text) >= count)
        assert self.log.count(text) >= count, self.log

    def processes(self):
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "cwd").readlink().is_relative_to(self.folder.resolve()):
                    found.append(int(entry.name))
        return found

    def rank(self, number):
        """Its process id, if it runs."""
        marks = {f"{name}={number}".encode() for name in ["PMIX_RANK", "PMI_RANK"]}
        for process in self.processes():
            with suppress(OSError):
                if marks & set(Path(f"/proc/{process}/environ").read_bytes().split(b"\0")):
                    return process
        return None

    def finish(self):
        """Returns the exit status, once no process is left."""
        status = self.process.wait(120)
        eventually(lambda: not self.processes(), 20)
        return status


@contextmanager
def started(argv, folder):
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=ranks.SETTINGS | {"MEGALITH_START_TIMEOUT": "120"} | os.environ,
        ) as process,
    ):
        try:
            yield Job(process, folder)
        finally:
            process.terminate()
