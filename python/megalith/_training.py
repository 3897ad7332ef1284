"""`megalith train`, one step at a time."""

import contextlib
import itertools
import json
import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias

from ._engine import core
from ._flags import Flags, Option, to_words

#: A line of the metrics file. A number that is not finite is None.
Metrics: TypeAlias = dict[str, Any]

_run_numbers = itertools.count(1)


class Training:
    """A run with the flags of `megalith train`, and with its logs, checkpoints and results.

    Use it in a `with` block, which calls `finish` however it ends. There SIGTERM and SIGUSR1 raise
    SystemExit, unless they have handlers. Under mpiexec or srun, all ranks make the same calls. A
    run that has finished or failed takes no more calls.

    `quiet` discards the log on standard output, but not the warnings.
    """

    def __init__(self, flags: Flags = (), /, *, quiet: bool = False, **options: Option) -> None:
        words = to_words(flags, options)
        self._number = next(_run_numbers)
        self._caught_signals: list[signal.Signals] = []
        weakref.finalize(self, core.finish, self._number)
        _flush_output()
        try:
            core.open_run(self._number, words, quiet)
        except BaseException as error:
            core.finish(self._number)  # After Ctrl-C it is open, and has locked its --save folder.
            if self._number > 1 and "another job is writing" in str(error):
                error.add_note("If that is an earlier Training of this process, call its finish().")
            raise

    def step(self) -> Metrics | None:
        """Runs one iteration, with the logs, the validation and the save that are due after it.

        Returns None once training is over, or a flag or the time limit makes it pause.
        """
        _flush_output()
        line = core.step(self._number)
        return None if line is None else _parse(line)

    def __iter__(self) -> Iterator[Metrics]:
        """Steps until training is over. A later loop goes on where an earlier one stopped."""
        return iter(self.step, None)

    def evaluate(self) -> Metrics:
        """Scores the first --eval-iters batches of the validation split, and changes nothing."""
        return _parse(core.evaluate(self._number))

    def save(self) -> Path:
        """Returns the checkpoint's folder once it is whole. It needs --save."""
        _flush_output()
        return Path(os.fsdecode(core.save(self._number))).absolute()

    def finish(self) -> bool:
        """Saves, makes the last evaluations if training is over, and frees the run's memory.

        Returns False for a run that has more to do, and so has only paused.
        """
        _flush_output()
        is_complete = core.finish(self._number)
        if is_complete is None:
            raise ValueError("this run has ended")
        return is_complete

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGTERM, signal.SIGUSR1:
                if signal.getsignal(number) == signal.SIG_DFL:
                    self._caught_signals.append(number)
                    signal.signal(number, _exit_on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            _flush_output()
            core.finish(self._number)
        finally:
            while self._caught_signals:
                signal.signal(self._caught_signals.pop(), signal.SIG_DFL)


def rank() -> int:
    """This process's rank, which is 0 without a launcher.

    The first call of this, `world_size` or `Training` waits for all ranks.
    """
    return core.rank_and_world_size()[0]


def world_size() -> int:
    """The number of ranks, which is 1 without a launcher."""
    return core.rank_and_world_size()[1]


def _parse(line: str) -> Metrics:
    metrics: Metrics = json.loads(line)
    return metrics


def _flush_output() -> None:
    """Keeps what the caller prints in order with the log. A closed pipe must not end the run."""
    if sys.stdout is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    raise SystemExit(128 + number)


def _leave_ranks() -> None:
    """An uncaught exception on one rank must end the others, which would wait for it."""
    error = getattr(sys, "last_value", None)
    core.leave("" if error is None else ascii(error))


# At exit, finalizers run in reverse order, so this comes after those of all runs.
weakref.finalize(core, _leave_ranks)
