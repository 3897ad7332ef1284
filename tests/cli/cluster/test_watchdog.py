"""One of four ranks fails, in any way and at any moment: the job ends, and says who and when."""

import fcntl
import os
import re
import resource
import shutil
import signal
import socket
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from support import ranks
from support.background_jobs import eventually, started
from support.training import Log, to_argv

HOST = socket.gethostname()
TIMEOUT_SECONDS = 2.4
JOB = f"""train --num-layers 1 --hidden-size 32 --num-attention-heads 2 --vocab-size 257
    --seq-length 8 --micro-batch-size 1 --train-iters 1000000 --lr 1e-3 --split 8,2,0 --threads 1
    --device cpu --zero-stage 1 --log-interval 1 --data-path corpus --save ../run @own.args
    --eval-interval 1000000 --save-interval 1000000
    --distributed-timeout-minutes {TIMEOUT_SECONDS / 60}"""
PHASES = {
    "start-up": "",
    "step": "",
    "evaluation": "--eval-interval 1 --eval-iters 100000000",
    "save": "--save-interval 1 --keep-last 1",
}
IN_OWN_FOLDER = ["sh", "-c", 'cd "rank${PMIX_RANK:-$PMI_RANK}" && exec "$@"', "sh"]


@pytest.fixture
def hosts(tmp_path, corpus):
    """A folder for each rank, with its own copy of the data and of a flag file."""
    folders = [tmp_path / f"rank{rank}" for rank in range(4)]
    for folder in folders:
        folder.mkdir()
        (folder / "own.args").touch()
        for suffix in ".bin", ".idx":
            shutil.copy(f"{corpus}{suffix}", folder / f"corpus{suffix}")
    return folders


def training(hosts, mpi, *flags):
    *launcher, megalith = ranks.command(len(hosts), mpi=mpi)
    line = [*launcher, *IN_OWN_FOLDER, str(Path(megalith).resolve()), *to_argv(JOB, flags)]
    return started(line, hosts[0].parent)


def is_in(phase, process):
    """Whether the rank is in that phase, judging by the message that its death reporter holds."""
    for descriptor in Path(f"/proc/{process}/fd").iterdir():
        with suppress(OSError):
            if "death-report" in str(descriptor.readlink()):
                return phase in descriptor.read_text().splitlines()[0]
    return False


@contextmanager
def held_in(phase, hosts, mpi, victim):
    """A job that waits for the victim in that phase: for its flag file, or because it is frozen."""
    flag_file = hosts[victim] / "own.args"
    if phase == "start-up":
        flag_file.unlink()
        os.mkfifo(flag_file)
    with training(hosts, mpi, PHASES[phase]) as job, ExitStack() as files:

        def is_being_read():
            with suppress(OSError):
                return files.callback(os.close, os.open(flag_file, os.O_WRONLY | os.O_NONBLOCK))

        def is_frozen_there():
            os.kill(job.rank(victim), signal.SIGSTOP)
            time.sleep(0.2)
            if all(is_in(phase, job.rank(rank)) for rank in range(len(hosts))):
                return True
            os.kill(job.rank(victim), signal.SIGCONT)
            return False

        if phase == "start-up":
            eventually(is_being_read)
        else:
            job.wait_for(" iteration ")
            eventually(is_frozen_there)
        yield job


def assert_ends(job, victim, fault, phase, has_metrics=True):
    start = time.monotonic()
    assert job.finish() != 0
    assert time.monotonic() - start < 10 * TIMEOUT_SECONDS
    (message,) = re.findall("megalith: error: (.*)", job.log)
    assert f"rank {victim} on {HOST}" in message and fault in message
    when = "start-up" if phase == "start-up" else rf"the {phase} (of|at) iteration \d+"
    assert re.search(rf"\(during {when}\)", message), message
    if phase != "start-up" and has_metrics:
        log = Log.read(job.folder / "run" / "metrics.jsonl")
        assert log.events("end") == [log.lines[-1] | {"status": "failed", "reason": message}]


@pytest.mark.parametrize(
    ("phase", "victim", "mpi"),
    [
        ("start-up", 3, "openmpi"),
        ("step", 0, "mpich"),
        ("evaluation", 1, "mpich"),
        ("save", 0, "openmpi"),
    ],
)
@pytest.mark.parametrize(
    ("name", "fault"), [("SIGKILL", "was killed"), ("SIGSTOP", "frozen")], ids=["killed", "frozen"]
)
def test_a_killed_or_frozen_rank_is_named(hosts, monkeypatch, phase, victim, mpi, name, fault):
    if (mpi, name) == ("openmpi", "SIGKILL"):
        # Open MPI's default. With the tests' 0, it may kill the death reporter before it prints.
        monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "1")
        # The other ranks live that much longer, and must not time out meanwhile.
        monkeypatch.setitem(PHASES, phase, f"{PHASES[phase]} --distributed-timeout-minutes 1")
    with held_in(phase, hosts, mpi, victim) as job:
        os.kill(job.rank(victim), signal.Signals[name])
        assert_ends(job, victim, fault, phase)


def test_a_rank_that_is_stuck_on_a_file_at_the_start_is_named(hosts):
    with held_in("start-up", hosts, "mpich", 2) as job:
        assert_ends(job, 2, "is stuck", "start-up")


def test_a_rank_that_is_stuck_on_its_metrics_file_is_named(hosts, tmp_path):
    os.mkfifo(tmp_path / "unread")
    with open(os.open(tmp_path / "unread", os.O_RDONLY | os.O_NONBLOCK)) as unread:
        fcntl.fcntl(unread, fcntl.F_SETPIPE_SZ, 4096)
        with training(hosts, "openmpi", "--metrics-file ../unread") as job:
            job.wait_for(" iteration ")
            assert_ends(job, 0, "is stuck", "step", has_metrics=False)


def test_a_rank_that_is_denied_its_data_at_the_start_is_named(hosts):
    (hosts[2] / "corpus.bin").unlink()
    with training(hosts, "openmpi") as job:
        assert_ends(job, 2, "corpus.bin", "start-up")


@pytest.mark.parametrize("phase", ["step", "evaluation"])
def test_a_rank_whose_data_becomes_corrupt_is_named(hosts, phase):
    tokens = hosts[2] / "corpus.bin"
    with held_in(phase, hosts, "mpich", 2) as job, tokens.open("r+b", buffering=0) as file:
        file.write(b"\x7f" * tokens.stat().st_size)
        os.kill(job.rank(2), signal.SIGCONT)
        assert_ends(job, 2, "corpus", phase)


def test_a_rank_that_is_denied_its_disk_is_named(hosts):
    with training(hosts, "openmpi", PHASES["save"]) as job:
        job.wait_for("successfully saved")
        resource.prlimit(job.rank(2), resource.RLIMIT_FSIZE, (1000, 1000))
        assert job.finish() == 1
    assert re.search(rf"error: cannot save .*rank 2 on {re.escape(HOST)}: .*too large", job.log)
    assert Log.read(job.folder / "run" / "metrics.jsonl").lines[-1]["status"] == "failed"


def test_a_job_suspended_for_longer_than_the_timeout_continues(hosts):
    with training(hosts, "mpich") as job:
        job.wait_for(" iteration ")
        processes = job.processes()
        for number, seconds in (signal.SIGSTOP, 1.2 * TIMEOUT_SECONDS), (signal.SIGCONT, 0):
            for process in processes:
                os.kill(process, number)
                time.sleep(0.03)
            time.sleep(seconds)
        job.wait_for(" iteration ", job.log.count(" iteration ") + 5)
        job.process.send_signal(signal.SIGUSR1)
        assert job.finish() == 0 and "error" not in job.log


def test_slow_work_is_not_a_hang():
    assert ranks.run(4, "slow_work", path=ranks.PROBE).stdout == "4\n"


@pytest.mark.parametrize(("scenario", "rank"), [("deadlock", "4"), ("spin_on_a_gpu", r"\d")])
def test_a_deadlock_ends_the_job(scenario, rank):
    message = ranks.refused(6, scenario, naming="step of iteration 7", status=1, path=ranks.PROBE)
    assert re.match(rf"rank {rank} on \S+ was the first to stop", message)
