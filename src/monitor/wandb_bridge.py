"""Passes a run to Weights & Biases. The program carries this text, and runs it with `python3 -c`.

Standard input has one JSON object a line: the run's description, then {"row": ...} any number of
times, then {"exit_code": ...}. Standard output gets the reason for a failure, and nothing else.
"""

from __future__ import annotations

import json
import math
import os
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

ID_FILE = "wandb_run_id.txt"
FOLDER_FILE = "wandb_run_folder.txt"


def stored(folder: Path, name: str) -> str:
    path = folder / name
    return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""


def own_id(job: dict[str, Any]) -> str | None:
    """A job that saves elsewhere than it loads is a branch, and so is one in a folder's copy."""
    folder = Path(job["save_folder"])
    if not (job["save_folder"] and job["resumed_folder"]):
        return None
    if folder.resolve() != Path(job["resumed_folder"]).resolve():
        return None
    run_id, original = stored(folder, ID_FILE), folder / stored(folder, FOLDER_FILE)
    with suppress(OSError):  # It may be another user's.
        if stored(original, ID_FILE) == run_id and not original.samefile(folder):
            return None
    return run_id or None


def open_run(job: dict[str, Any]) -> Any:
    import wandb

    if job["folder"]:
        Path(job["folder"]).mkdir(parents=True, exist_ok=True)
    run_id = os.environ.get("WANDB_RUN_ID") or own_id(job)
    run = wandb.init(
        project=job["project"],
        name=job["name"] or None,
        group=job["group"] or None,
        entity=job["team"] or None,
        dir=job["folder"] or None,
        id=run_id,
        resume="allow" if run_id else None,
        settings=wandb.Settings(console="off"),
    )
    run.config.update(job["config"], allow_val_change=True)  # type: ignore[no-untyped-call]
    # The client's own step cannot go back, as a run does when it resumes after a crash.
    run.define_metric("*", step_metric="iteration")
    if job["save_folder"]:
        folder = Path(job["save_folder"]).resolve()
        (folder / ID_FILE).write_text(run.id)
        (folder / FOLDER_FILE).write_bytes(os.fsencode(folder))
    return run


def pass_on() -> None:
    messages = (json.loads(line) for line in sys.stdin.buffer if line.endswith(b"\n"))
    run = open_run(next(messages))
    exit_code = 1  # The input of a job that was killed just ends.
    for message in messages:
        if "row" in message:
            run.log({key: math.nan if x is None else x for key, x in message["row"].items()})
        exit_code = message.get("exit_code", exit_code)
    run.finish(exit_code=exit_code)


def main() -> None:
    # A scheduler signals every process of a job, and the run still has its last rows to send.
    for number in signal.SIGTERM, signal.SIGUSR1:
        signal.signal(number, signal.SIG_IGN)
    try:
        with redirect_stdout(sys.stderr):
            pass_on()
    except ImportError as error:
        print(f"{error}; install it with `{sys.executable} -m pip install wandb`", end="")
    except Exception as error:
        print(f"{type(error).__name__}: {error}", end="")


if __name__ == "__main__":
    main()
