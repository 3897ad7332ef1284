"""Runs the parts, several at once where they allow it. One that fails or hangs stops no other."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

from .parts import Part
from .record import FAILED, NOT_RUN, PASSED, RUNNING, UNFINISHED
from .task import Failure, OutOfTime, Session, Task, Unavailable


def attempt(task: Task, part: Part) -> tuple[str, str]:
    """The status, and the reason for it."""
    outcome = PASSED, ""
    try:
        part.work(task)
    except Failure as failure:
        task.problems.append(str(failure))
    except OutOfTime:
        outcome = UNFINISHED, "the kit's time ran out"
    except Unavailable as lack:
        outcome = NOT_RUN, str(lack)
    except Exception as error:
        task.session.record.log(f"==== {part.name}\n{traceback.format_exc()}")
        task.problems.append(f"the kit itself raised {error!r}")
    finally:
        task.stop_processes()
    return (FAILED, "; ".join(task.problems)) if task.problems else outcome


def run_part(session: Session, part: Part) -> None:
    start = time.monotonic()
    if start >= session.deadline:
        return
    session.record.reset(part.name, RUNNING)
    status, reason = attempt(Task(session, part.name), part)
    seconds = round(time.monotonic() - start, 1)
    session.record.update(part.name, status=status, reason=reason, seconds=seconds)
    print(f"{part.name:<28}{seconds:>5.0f} s  {status}\n", end="", flush=True)


def run_parts(session: Session, parts: list[Part], jobs: int) -> None:
    for part in parts:
        session.record.reset(part.name, UNFINISHED, "it has not started")
    try:
        for is_alone, group in groupby(parts, lambda part: part.is_alone):
            with ThreadPoolExecutor(1 if is_alone else jobs) as pool:
                list(pool.map(partial(run_part, session), group))
    finally:
        for process in session.waiting.values():
            process.stop()
