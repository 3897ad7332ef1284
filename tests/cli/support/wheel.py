"""Python environments that have the wheel, and scripts that run in them."""

import functools
import json
import os
import subprocess
import sys
import sysconfig
import textwrap
import venv

from support import ranks
from support.program import ROOT

PREAMBLE = """import json, os, signal, sys, time
import megalith
flags = sys.argv[1:]
def report(value):
    print("result:", json.dumps(value), flush=True)
"""


@functools.cache
def built_wheel():
    variables = os.environ | {"PYTHON": sys.executable}
    subprocess.run([ROOT / "scripts" / "wheel.sh"], check=True, env=variables)
    (wheel,) = (ROOT / "build" / "wheel").glob("*.whl")
    return wheel


class Environment:
    """It is never activated, and also sees the tests' packages."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python, self.program = folder / "bin" / "python", folder / "bin" / "megalith"
        (self.packages,) = folder.glob("lib/python3*/site-packages")
        (self.packages / "tests.pth").write_text(sysconfig.get_path("purelib"))

    def pip(self, *arguments, **options):
        pip = [sys.executable, "-m", "pip", "--python", self.python, "--quiet"]
        return ranks.launch([*pip, *arguments], **options)

    def command(self, code, *arguments):
        return [self.python, "-c", PREAMBLE + textwrap.dedent(code), *map(str, arguments)]

    def run(self, code, *arguments, count=1, mpi="openmpi", **options):
        launcher = [f"mpiexec.{mpi}", *ranks.FLAGS[mpi], "-n", str(count)] if count > 1 else []
        options = {"timeout": 120, "env": os.environ | {"PATH": os.defpath}, **options}
        return ranks.launch([*launcher, *self.command(code, *arguments)], **options)

    def result(self, code, *arguments, **options):
        """What the script gives to report()."""
        return json.loads(
            self.run(code, *arguments, **options).stdout.split("result:")[1].splitlines()[0]
        )
