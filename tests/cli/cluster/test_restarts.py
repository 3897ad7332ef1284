"""launch --max-restarts: a failed job resumes from its last checkpoint, bit for bit."""

import os
import re
import signal

import pytest

from support import program, ranks
from support.background_jobs import started
from support.training import DROPOUT, LLAMA, Log, saving, stored_bytes

SMALL = [LLAMA, DROPOUT, "--num-layers 1 --threads 1 --device cpu --log-interval 1"]
ENDLESS = [SMALL, "--train-iters 1000000 --save-interval 2 --keep-last 1"]


def launching(trainer, *flags, count=2, restarts=2, mpi="openmpi"):
    megalith = str(ranks.linked_with(mpi, program.MEGALITH).resolve())
    line = [megalith, "launch", "-n", str(count), "--max-restarts", str(restarts), "train"]
    return started([*line, *trainer.arguments(flags)], trainer.folder)


def stand_in(trainer, body, *flags, status):
    """Runs `body` as mpiexec. Returns the messages of launch, and the arguments of each start."""
    launcher = trainer.folder / "launcher"
    launcher.write_text(f"""#!/bin/sh
        [ "$1" = --version ] && echo 'mpirun (Open MPI) 5.0.3' && exit
        printf '%s\\n' "$*"
        {body}""")
    launcher.chmod(0o755)
    line = [ranks.linked_with("openmpi", program.MEGALITH), "launch", "--launcher", launcher]
    line += ["--max-restarts", "2", "train", *trainer.arguments(SMALL, flags)]
    done = ranks.launch(line, status=status)
    return done.stderr, done.stdout.splitlines()


@ranks.with_each_mpi
def test_a_killed_job_ends_identical_to_an_uninterrupted_one(trainer, tmp_path, mpi):
    trainer.train(SMALL, "--train-iters 1", saving(tmp_path / "base"))
    flags = [ENDLESS, "--finetune --load", tmp_path / "base"]
    with launching(trainer, flags, "--save run", mpi=mpi) as job:
        job.wait_for("successfully saved")
        os.kill(job.rank(1), signal.SIGKILL)
        job.wait_for("successfully loaded checkpoint")
        job.wait_for("successfully saved", job.log.count("successfully saved") + 1)
        job.process.send_signal(signal.SIGUSR1)
        assert job.finish() == 0
    assert re.search("rank 1 on .* was killed.*restart 1 of 2, from its last", job.log, re.DOTALL)
    assert "restart 2" not in job.log
    log = Log.read(tmp_path / "run" / "metrics.jsonl")
    assert log.lines[-1]["status"] == "paused"
    losses = {step["iteration"]: step["lm_loss"] for step in log.steps}
    stop = ["--exit-interval", max(losses)]
    whole = trainer.train(flags, stop, saving(tmp_path / "whole"), ranks=2, mpi=mpi)
    assert list(losses.values()) == whole.column("lm_loss")
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "whole")


def test_a_job_without_a_checkpoint_restarts_with_its_original_arguments(trainer, tmp_path):
    trainer.train(SMALL, "--train-iters 1", saving(tmp_path / "run"))
    flags = ["--no-load-optim --save", tmp_path / "run", "--load", tmp_path / "run"]
    said, starts = stand_in(trainer, "exit 7", flags, status=7)
    assert starts == 3 * starts[:1]
    assert "restart 2 of 2, from where it began" in said and "is used up" in said


def test_the_duration_counts_from_the_first_start(trainer, tmp_path):
    flags = [saving(tmp_path / "run"), "--exit-duration-in-mins 60"]
    _, starts = stand_in(trainer, "sleep 0.3; exit 1", flags, status=1)
    second, third = (
        60 * float(start.rpartition("--exit-duration-in-mins=")[2]) for start in starts[1:]
    )
    assert 3000 < third <= second - 0.3 <= 3600 - 0.6


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("exit 0", 0),
        ("exit 2", 2),
        ("trap 'exit 42' TERM; kill $PPID; while :; do sleep 0.05; done", 42),
    ],
    ids=["finished or paused", "bad input", "a signal to launch"],
)
def test_only_a_failure_is_restarted(trainer, tmp_path, body, status):
    assert len(stand_in(trainer, body, saving(tmp_path / "run"), status=status)[1]) == 1


@pytest.mark.parametrize(
    ("command", "naming"),
    [
        ("train", "needs --save"),
        ("train --save run --no-save-optim", "--no-save-optim"),
        ("doctor", "is for train"),
    ],
)
def test_a_job_that_could_not_resume_is_refused(trainer, command, naming):
    program.refused(
        "launch", "--max-restarts", 1, command.split(), trainer.arguments(SMALL), naming=naming
    )
