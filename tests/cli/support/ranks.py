"""Runs the built program on several ranks, under Open MPI or MPICH.

`run` and `refused` are those of program.py, with the number of ranks first.
"""

import os
import subprocess

import pytest

from support import program

PROBE = program.MEGALITH.parent / "tests" / "rank_probe"  # See tests/support/rank_probe.cpp.
MPIS = ["openmpi", "mpich"]

# For a test with an argument `mpi`.
with_each_mpi = pytest.mark.parametrize("mpi", MPIS)

FLAGS = {
    "openmpi": ["--oversubscribe", "--allow-run-as-root", "--bind-to", "none", "--quiet"],
    "mpich": ["-bind-to", "none"],
    "hydra": [],  # Intel's, in the build for its GPUs.
}

# Shared memory only, which spares each start the search for network cards.
SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "UCX_TLS": "self,sm",
    "OMP_WAIT_POLICY": "passive",
}


def linked_with(mpi, path):
    """The test build links each program again, as PATH-MPI, with the MPI that PATH lacks."""
    twin = path.with_name(f"{path.name}-{mpi}")
    return twin if twin.exists() else path


def command(count, *arguments, mpi="openmpi", path=program.MEGALITH, launcher_flags=()):
    launcher = [f"mpiexec.{mpi}", *FLAGS[mpi], *launcher_flags, "-n", str(count)]
    return [*launcher, str(linked_with(mpi, path)), *program.command(*arguments)[1:]]


def launch(argv, status=0, timeout=600, env=None, **options):
    """Runs a launcher's command line, and asserts its exit status."""
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env={**SETTINGS, **(env or os.environ)},
        **options,
    ) as launcher:
        try:
            output, errors = launcher.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            launcher.terminate()  # Killed, it would leave its ranks behind.
            pytest.fail(f"no end after {timeout} s\n" + "".join(launcher.communicate()))
    assert launcher.returncode == status, f"exit status {launcher.returncode}\n{output}{errors}"
    return subprocess.CompletedProcess(argv, status, output, errors)


def run(count, *arguments, mpi="openmpi", path=program.MEGALITH, **options):
    return launch(command(count, *arguments, mpi=mpi, path=path), **options)


def refused(count, *arguments, naming, status=2, **options):
    """Asserts the exit status and one error message, and returns it."""
    return program.error_naming(run(count, *arguments, status=status, **options).stderr, naming)
