"""The commands other than `train`."""

import json
import re
import signal
import subprocess
import sys
from typing import Any

from ._engine import PROGRAM, core, program_environment
from ._flags import Flags, Option, to_words
from ._training import world_size

BAD_INPUT = 2
ERROR_PREFIX = re.compile(r"(?:megalith|convert_checkpoint): error: ")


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
        raise ValueError(f"run() cannot be called on a rank; run {command} outside mpiexec or srun")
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
    if process.returncode == 0:
        sys.stderr.write(messages)
        return output
    notes, *error = ERROR_PREFIX.split(messages, maxsplit=1)
    sys.stderr.write(notes)
    kind = ValueError if process.returncode == BAD_INPUT else RuntimeError
    raise kind("".join(error).strip() or f"{command} ended with status {process.returncode}")
