"""Ranks that were started wrongly form no job, and say why."""

import fcntl
import os
import shlex
import shutil
import socket
import subprocess

import pytest

from support import program, ranks
from support.ranks import with_each_mpi
from support.scripts import write_script
from support.token_files import write_tokens

TINY = shlex.split("""--num-layers 1 --hidden-size 8 --num-attention-heads 2 --vocab-size 9
    --seq-length 4 --micro-batch-size 1 --train-iters 2 --lr 1e-3 --split 1 --eval-iters 0
    --device cpu --data-path corpus --save run --save-interval 2""")

# What each launcher tells rank RANK of two.
VARIABLES = {
    "srun": "SLURM_JOB_ID=7 SLURM_PROCID=RANK SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2",
    "slurm without a step": "SLURM_JOB_ID=7 SLURM_PROCID=RANK SLURM_NTASKS=2",
    "pbs": "PBS_JOBID=7 PMI_RANK=RANK PMI_SIZE=2",
    "open mpi": "OMPI_COMM_WORLD_RANK=RANK OMPI_COMM_WORLD_SIZE=2",
    "torchrun": "RANK=RANK LOCAL_RANK=RANK WORLD_SIZE=2",
    "a job script": "PBS_JOBID=7 WORLD_SIZE=2",
}


@pytest.fixture
def hosts(tmp_path):
    """Two working folders, which stand for two hosts' own disks."""
    (tmp_path / "first").mkdir()
    write_tokens(tmp_path / "first" / "corpus", [[1, 2, 3, 4, 5, 6, 7, 8]] * 4)
    (tmp_path / "first" / "job.args").write_text("--clip-grad 1")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    return tmp_path / "first", tmp_path / "second"


def refusal_of_pair(hosts, second_argv):
    """The error message of a job whose second rank has its own folder and arguments."""
    first = ["train", *TINY[:-4], "@job.args"]
    argv = ranks.command(1, first, launcher_flags=["-wdir", str(hosts[0])])
    argv += [":", "-n", "1", "-wdir", str(hosts[1]), argv[-len(first) - 1], *second_argv(first)]
    done = ranks.launch(argv, status=2, timeout=60)
    assert done.stderr.count("megalith: error: ") == 1 and "iteration" not in done.stdout
    assert f"rank 1 on {socket.gethostname()}" in done.stderr
    return done.stderr


@pytest.mark.parametrize("launcher", VARIABLES)
@pytest.mark.parametrize("rank", ["0", "1"])
def test_variables_without_mpi_never_give_a_job_of_one_rank(hosts, launcher, rank):
    pairs = (pair.split("=") for pair in VARIABLES[launcher].split())
    variables = {name: value.replace("RANK", rank) for name, value in pairs}
    environment = {**os.environ, **ranks.SETTINGS, **variables}
    program.refused("train", TINY, naming="one of several ranks", env=environment, cwd=hosts[0])
    assert not (hosts[0] / "run").exists()


@with_each_mpi
def test_one_job_of_the_right_size_forms_without_ssh(hosts, mpi):
    ssh = hosts[1] / "ssh"
    write_script(ssh, f"touch {ssh}.used; exit 1")
    environment = {**os.environ, "PATH": f"{hosts[1]}:{os.environ['PATH']}", "WORLD_SIZE": "3"}
    argv = [str(ranks.linked_with(mpi, program.MEGALITH)), "launch", "-n", "3", "train", *TINY]
    assert "ranks: 3 on 1 host" in ranks.launch(argv, env=environment, cwd=hosts[0]).stderr
    assert len(list(hosts[0].glob("run/iter_*"))) == 1 and not ssh.with_suffix(".used").exists()


@pytest.mark.parametrize("proxies", ["1", "2"])
def test_hydras_ranks_are_not_mistaken_for_the_slurm_step_of_their_proxy(hosts, proxies):
    """With -pmi-port, they have only PMI_ID of their own."""
    step = {"SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": proxies}
    argv = ranks.command(2, "train", TINY, mpi="mpich", launcher_flags=["-pmi-port"])
    assert "ranks: 2 on 1 host" in ranks.launch(argv, env=os.environ | step, cwd=hosts[0]).stderr


def test_torchrun_under_another_launcher_is_refused():
    environment = {**os.environ, "TORCHELASTIC_RUN_ID": "none", "LOCAL_WORLD_SIZE": "4"}
    assert "not by torchrun" in ranks.run(2, "train", status=2, env=environment).stderr


@pytest.mark.parametrize(("mpi", "variable"), [("openmpi", "PMIX_RANK"), ("mpich", "PMI_RANK")])
def test_a_duplicate_rank_is_named(mpi, variable):
    argv = ranks.command(2, "train", mpi=mpi)
    argv[-2:-2] = ["env", f"{variable}=0"]
    environment = {**os.environ, **ranks.SETTINGS, "MEGALITH_START_TIMEOUT": "3"}
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60, env=environment)
    assert done.returncode != 0 and "were started as rank 0" in done.stderr


@pytest.mark.parametrize(("mode", "is_refused"), [(0o600, True), (0o666, False)])
def test_only_a_private_file_can_claim_a_rank(tmp_path, mode, is_refused):
    lock = tmp_path / f"megalith-{os.geteuid()}-ranks.lock"
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
    with lock.open("w") as file:
        lock.chmod(mode)
        fcntl.lockf(file, fcntl.LOCK_EX)  # Every rank of every job.
        argv = ranks.command(2, "train", "--no-such-flag")
        done = subprocess.run(
            argv, capture_output=True, text=True, timeout=120, env=ranks.SETTINGS | environment
        )
    assert ("were started as rank" in done.stderr) == is_refused
    assert ("--no-such-flag" in done.stderr) != is_refused


def test_a_rank_that_never_joins_times_out():
    argv = [*ranks.command(1, "train"), ":", "-n", "1", "sleep", "600"]
    environment = {**os.environ, "MEGALITH_START_TIMEOUT": "1"}
    assert "had not all joined after 1 s" in ranks.launch(argv, 1, 60, environment).stderr


def test_ranks_with_different_options_are_refused(hosts):
    message = refusal_of_pair(hosts, lambda argv: [*argv, "--hidden-size", "16", "--threads", "1"])
    assert "--hidden-size is 16, not 8" in message and "--threads" not in message
    assert "the command is eval, not train" in refusal_of_pair(hosts, lambda _: ["eval"])
    (hosts[1] / "job.args").write_text("--clip-grad 2")
    assert "--clip-grad is 2, not 1" in refusal_of_pair(hosts, list)


def test_ranks_with_different_data_are_refused(hosts):
    write_tokens(hosts[1] / "corpus", [[8, 7, 6, 5, 4, 3, 2, 1]] * 4)
    message = refusal_of_pair(hosts, list)
    assert "the same data" in message and "corpus" in message
