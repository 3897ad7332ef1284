"""Runs training jobs on the task's device, and reads what they store."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .machine import KIT, PROGRAM
from .task import Task, require

# Whatever allocation the machine belongs to, the ranks start here.
MPIEXEC = [
    KIT / "bin" / "mpiexec",
    "-launcher fork -rmk user -hosts 127.0.0.1 -localhost 127.0.0.1",
]


@dataclass(frozen=True)
class Metrics:
    lines: list[dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> "Metrics":
        metrics = cls([json.loads(line) for line in path.read_text().splitlines()])
        require(metrics.column("iteration"), "the job made no update")
        require(not any(metrics.column("skipped")), "an update was skipped, as not finite")
        return metrics

    def column(self, key: str, event: str | None = None) -> list[float]:
        values = (line[key] for line in self.lines if line.get("event") == event)
        return [math.nan if value is None else value for value in values]

    @property
    def curve(self) -> list[float]:
        """Adam hides a wrong factor on the gradient from the loss, so the norm goes with it."""
        return self.column("lm_loss") + self.column("grad_norm")


class Trainer:
    """Gives jobs some common flags; a flag that is given again overrides them."""

    def __init__(self, task: Task, *common: object) -> None:
        self.task = task
        self.common = common

    def train(self, *flags: object, under: object = (), ranks: int = 1) -> Metrics:
        metrics = self.task.folder / "metrics.jsonl"
        metrics.unlink(missing_ok=True)
        launcher = [MPIEXEC, "-n", ranks] if ranks > 1 else []
        job = [self.common, "--device", self.task.device, flags, "--metrics-file", metrics]
        self.task.run(under, launcher, PROGRAM, "train", job)
        return Metrics.read(metrics)


def saving(folder: Path) -> list[object]:
    """The flags for one checkpoint, at the end."""
    return ["--save", folder, "--save-interval", 10**6]


def latest_checkpoint(folder: Path) -> Path:
    return folder / f"iter_{int((folder / 'latest_checkpointed_iteration.txt').read_text()):07}"


def stored_bytes(folder: Path) -> dict[str, bytes]:
    """The weights and optimizer state of the latest checkpoint."""
    files = {x.name: x.read_bytes() for x in latest_checkpoint(folder).glob("*.safetensors")}
    require(files, f"{folder.name} has no tensors")
    return files
