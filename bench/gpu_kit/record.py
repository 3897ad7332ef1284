"""The output folder: record.json, which is whole and current at every moment, and kit.log."""

import json
import math
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

PASSED = "passed"
FAILED = "failed"
RUNNING = "running"
UNFINISHED = "unfinished"
NOT_RUN = "not run"


class OtherRecord(Exception):
    """The folder has a record that this run must not add to."""


def without_nan(value: Any) -> Any:
    """JSON cannot represent a number that is not finite."""
    if isinstance(value, dict):
        return {key: without_nan(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Record:
    def __init__(self, folder: Path, subject: dict[str, Any], names: list[str]) -> None:
        """Adds to the folder's record, if that has the same `subject`: kit and machine."""
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.log_path = folder / "record.json", folder / "kit.log"
        self.parts: dict[str, dict[str, Any]] = {
            name: {"status": NOT_RUN, "reason": "not chosen"} for name in names
        }
        self._subject = subject
        self._lock = threading.Lock()
        if self.path.exists():
            self.parts |= self._earlier_parts()
        for part in self.parts.values():
            if part["status"] == RUNNING:
                part |= {"status": UNFINISHED, "reason": "the kit was killed"}

    def _earlier_parts(self) -> dict[str, dict[str, Any]]:
        try:
            earlier = json.loads(self.path.read_text())
            if all(earlier[key] == value for key, value in self._subject.items()):
                return dict(earlier["parts"])
        except (ValueError, KeyError, TypeError):
            pass
        raise OtherRecord(f"{self.path} is of another kit, device or machine")

    def reset(self, name: str, status: str, reason: str = "") -> None:
        with self._lock:
            self.parts[name] = {}
        date = datetime.now(UTC).isoformat(timespec="seconds")
        self.update(name, status=status, reason=reason, date=date)

    def update(self, name: str, **fields: Any) -> None:
        with self._lock:
            self.parts[name] |= without_nan(fields)
            draft = self.path.with_suffix(".tmp")
            draft.write_text(json.dumps({**self._subject, "parts": self.parts}, indent=1) + "\n")
            draft.replace(self.path)

    def log(self, text: str) -> None:
        with self._lock, self.log_path.open("a") as file:
            print(text, file=file)
