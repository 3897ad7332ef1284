"""launch --max-restarts: a failed job resumes from its last checkpoint, bit for bit."""

import json
import os
import re
import signal

import pytest

from support import program, ranks
from support.background_jobs import started
from support.scripts import write_script
from support.training import DROPOUT, LLAMA, Log, saving, stored_bytes

SMALL = [LLAMA, DROPOUT, "--num-layers 1 --threads 1 --device cpu --log-interval 1"]
ENDLESS = [SMALL, "--train-iters 1000000 --save-interval 2 --keep-last 1"]


def launching(trainer, *flags, count=2, restarts=2, mpi="openmpi"):
    megalith = str(ranks.linked_with(mpi, program.MEGALITH).resolve())
    line = [megalith, "launch", "-n", str(count), "--max-restarts", str(restarts), "train"]
    return started([*line, *trainer.arguments(flags)], trainer.folder)


def stand_in(trainer, body, *flags, status):
    """Runs `body` as mpiexec. Returns the messages of launch, and the arguments of each start."""
    script = f"""
        [ "$1" = --version ] && echo 'mpirun (Open MPI) 5.0.3' && exit
        printf '%s\\n' "$*"
        {body}"""
    launcher = write_script(trainer.folder / "launcher", script)
    line = [ranks.linked_with("openmpi", program.MEGALITH), "launch", "--launcher", launcher]
    line += ["--max-restarts", "2", "train", *trainer.arguments(SMALL, flags)]
    done = ranks.launch(line, status=status)
    return done.stderr, done.stdout.splitlines()


@ranks.with_each_mpi
def test_a_killed_job_ends_identical_to_an_uninterrupted_one(trainer, tmp_path, monkeypatch, mpi):
    # Open MPI's default. With the tests' 0, it may kill the death reporter before it prints.
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "1")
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


def losing(trainer, lost, *flags, hosts=6, launch="", dead="exit 1", status=0):
    """A job on made-up hosts of two slots, whose launcher fails on those that match `lost`.

    Returns the messages of launch, and the hosts and arguments of each start.
    """
    folder = trainer.folder
    (folder / "hosts").write_text("".join(f"h{number} slots=2\n" for number in range(hosts)))
    script = f"""
        [[ $1 == --version ]] && echo 'mpirun (Open MPI) 5.0.3' && exit
        [[ $* == *' train '* ]] && echo "$*" || echo >> probes
        [[ $* =~ h({lost}): ]] || exit 0
        [[ $* == *' train '* ]] && exit 1
        {dead}"""
    write_script(folder / "launcher", script, shell="/bin/bash")
    line = [ranks.linked_with("openmpi", program.MEGALITH), "launch", "--launcher", "./launcher"]
    line += ["--hostfile", "hosts", "--max-restarts", "1", *launch.split(), "train"]
    line += trainer.arguments(SMALL, "--save run --micro-batch-size 1", flags)
    done = ranks.launch(line, status=status, cwd=folder)
    starts = re.findall(r"--host (\S+) .* train (.*)", done.stdout)
    return done.stderr, [(hosts, arguments.split()) for hosts, arguments in starts]


def test_a_host_that_hangs_is_replaced_by_a_spare(trainer):
    timeout = "--distributed-timeout-minutes 0.03"
    said, (first, second) = losing(
        trainer, 1, timeout, hosts=3, launch="--spare-nodes 1", dead="exec sleep 600"
    )
    assert (first[0], second[0]) == ("h0:2,h1:2", "h0:2,h2:2") and first[1] == second[1]
    assert "no answer from h1\n" in said


def test_lost_hosts_are_found_among_thousands_with_few_probes(trainer):
    said, (_, second) = losing(trainer, "7|1500", hosts=2048, launch="--spare-nodes 2")
    assert "no answer from h7, h1500\n" in said and second[0].count(":") == 2046
    assert len((trainer.folder / "probes").read_text()) < 100


def test_no_host_is_blamed_if_all_fail(trainer):
    said, (first, second) = losing(trainer, "[0-9]", status=1)
    assert first == second and "no answer" not in said


@pytest.mark.parametrize(
    ("flags", "hosts"),
    [
        ("--global-batch-size 24", "h0:2,h1:2,h3:2,h4:2"),
        ("--global-batch-size 36", "h0:2,h1:2,h3:2,h4:2,h5:1"),
        ("--global-batch-size 36 --micro-batch-size 3", "h0:2,h1:2,h3:2"),
        ("--global-batch-size 12 --tensor-model-parallel-size 4", "h0:2,h1:2,h3:2,h4:2"),
        ("--global-batch-size 72 --eval-micro-batch-size 3", "h0:2,h1:2,h3:2,h4:2"),
        ("--global-batch-size 36 --zero-stage 1 --zero-shard-size 2", "h0:2,h1:2,h3:2"),
    ],
)
def test_without_a_spare_the_job_goes_on_with_the_most_ranks_that_fit(trainer, flags, hosts):
    said, (_, second) = losing(trainer, 2, flags, "--reproducible-sums")
    assert second[0] == hosts and "differs by rounding" not in said


def test_fewer_ranks_keep_the_batch_sizes_of_a_deepspeed_config(trainer):
    (trainer.folder / "ds.json").write_text('{"gradient_accumulation_steps": 2}')
    trainer.defaults = trainer.defaults.replace("--global-batch-size 8", "")
    said, (_, second) = losing(
        trainer, 2, "--deepspeed --deepspeed_config ds.json", launch="--min-ranks 8"
    )
    assert second[0] == "h0:2,h1:2,h3:2,h4:2" and "differs by rounding" in said
    plan = program.run("plan", "--world-size", 8, "--json", second[1], cwd=trainer.folder).stdout
    sizes = ["global_batch_size", "micro_batch_size", "micro_batches"]
    assert [json.loads(plan)["settings"]["run"][size] for size in sizes] == [24, 1, 3]


@pytest.mark.parametrize(
    ("launch", "reason"),
    [("", "fewer ranks would change"), ("--min-ranks 9", "no number of ranks from 9 to 10")],
)
def test_a_job_does_not_shrink_further_than_it_may(trainer, launch, reason):
    said, starts = losing(trainer, 2, "--global-batch-size 24", launch=launch, status=1)
    assert len(starts) == 1 and "cannot go on with the remaining hosts" in said and reason in said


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
