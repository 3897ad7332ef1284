"""Runs the program with the libraries of tests/support preloaded."""

import subprocess
from functools import cache

from support import program, ranks


@cache
def library(name, folder):
    path = folder / f"{name}.so"
    source = program.ROOT / "tests" / "support" / f"{name}.c"
    compiler = "mpicc.openmpi" if name == "call_counter" else "cc"
    subprocess.check_call([compiler, "-shared", "-fPIC", "-o", path, source, "-ldl"])
    return str(path)


def command(count, folder, names, *arguments, **variables):
    """The libraries are built in `folder`. Only the ranks get them, and the variables."""
    variables["LD_PRELOAD"] = ":".join(library(name, folder) for name in names)
    settings = [f"{name}={value}" for name, value in variables.items()]
    if count == 1:
        return ["env", *settings, *program.command(*arguments)]
    flags = [word for setting in settings for word in ("-x", setting)]
    return ranks.command(count, *arguments, launcher_flags=flags)
