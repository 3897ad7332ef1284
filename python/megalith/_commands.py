"""The commands other than `train`."""

import json
import signal
import subprocess
import sys
from typing import Any

from ._engine import PROGRAM, core, program_environment
from ._flags import Flags, Option, to_words
from ._training import world_size

BAD_INPUT = 2
ERROR_PREFIX = "megalith: error: "


def generate(flags: Flags = (), /, **options: Option) -> str:
    """What `megalith generate` prints, without the last line break. Any rank may call it alone."""
    return core.generate(to_words(flags, options)).decode("utf-8", "replace")


def plan(flags: Flags = (), /, **options: Option) -> dict[str, Any]:
    """What `megalith plan --json` prints. Any rank may call it alone."""
    report: dict[str, Any] = json.loads(core.plan([b"--json", *to_words(flags, options)]))
    return report


def run(command: str, flags: Flags = (), /, **options: Option) -> str:
    """Runs any command, such as "preprocess" or "export", as a process, and returns its output.

    Its notes go to standard error when it has ended. It cannot run under mpiexec.
    """
    if world_size() > 1:
        raise ValueError(f"a rank cannot start another process of Megalith; run {command} apart")
    with subprocess.Popen(
        [PROGRAM, command, *to_words(flags, options)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=program_environment(),
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            output, messages = process.communicate()
        except BaseException:
            process.send_signal(signal.SIGINT)  # It then saves, or removes its partial files.
            process.communicate()
            raise
    notes, _, error = messages.partition(ERROR_PREFIX)
    sys.stderr.write(notes)
    if process.returncode == 0:
        return output
    kind = ValueError if process.returncode == BAD_INPUT else RuntimeError
    raise kind(error.strip() or f"{command} ended with status {process.returncode}")
