"""Runs the built program as a user would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
MEGALITH = Path(os.environ.get("MEGALITH", ROOT / "build" / "megalith"))

needs_arrow = pytest.mark.skipif(
    not MEGALITH.with_name("megalith-parquet").exists() and not shutil.which("micromamba"),
    reason="Parquet needs Apache Arrow, which scripts/test.sh installs with micromamba",
)


def command(*arguments):
    """The command line; lists among the arguments are flattened."""
    argv = [str(MEGALITH)]
    for argument in arguments:
        argv += map(str, argument) if isinstance(argument, list) else [str(argument)]
    return argv


def run(*arguments, status=0, **options):
    """Runs the program and asserts its exit status."""
    done = subprocess.run(
        command(*arguments), capture_output=True, encoding="utf-8", timeout=600, **options
    )
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def peak_resident_bytes(*arguments):
    """Through a small process, since Linux starts a child's peak from its parent's."""
    watcher = """import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    printed = subprocess.check_output([sys.executable, "-c", watcher, *command(*arguments)])
    return 1024 * int(printed.split()[-1])


def error_naming(stderr, naming):
    """Asserts one error message that holds every string of `naming`, and returns it."""
    errors = stderr.split("megalith: error: ")[1:]
    assert len(errors) == 1, errors
    without_own_name = re.sub(r"/test_\w+", "", errors[0])  # A test's folder is named after it.
    for part in map(str, [naming] if isinstance(naming, str) else naming):
        assert part in (errors[0] if "/" in part else without_own_name), errors[0]
    return errors[0]


def refused(*arguments, naming, **options):
    """Asserts exit status 2 and one such error message."""
    error_naming(run(*arguments, status=2, **options).stderr, naming)
