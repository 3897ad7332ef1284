"""Loads the compiled engine, and says how to start its program."""

import os
import sys
from pathlib import Path

__all__ = ["PROGRAM", "core", "program_environment"]

# The interpreter of the side processes: chat templates, Weights & Biases and the converter.
os.environ.setdefault("MEGALITH_PYTHON", sys.executable)

# OpenMP reads this as it loads. The program sets the same, since longer spinning starves a job that
# shares its cores.
_limits_spinning = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
if _limits_spinning:
    os.environ["GOMP_SPINCOUNT"] = "2000"
try:
    from . import _core as core
finally:
    if _limits_spinning:
        del os.environ["GOMP_SPINCOUNT"]

# Relative to the module, which `pip install --editable` puts in another folder than this file.
PROGRAM = Path(core.__file__).absolute().parent / "bin" / "megalith"


def program_environment() -> dict[str, str]:
    """Puts pip's mpiexec first on the PATH, since the engine prefers pip's MPI library."""
    # The package is in PREFIX/lib/python3.N/site-packages.
    scripts = Path(os.path.normpath(PROGRAM / "../../../../../../bin"))
    if not (scripts / "mpiexec").exists():
        return dict(os.environ)
    return {**os.environ, "PATH": os.pathsep.join([str(scripts), *os.get_exec_path()])}
