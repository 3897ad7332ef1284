"""Signals, time limits and the exit flags: all ranks save one step, and resume unchanged."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from support import ranks
from support.background_jobs import eventually, started
from support.program import command, run
from support.scripts import write_script
from support.training import DROPOUT, LLAMA, Log, latest, results, resuming, saving, stored_bytes

SMALL = [LLAMA, DROPOUT, "--num-layers 1 --threads 1 --lr-decay-style constant"]
ENDLESS = [SMALL, "--train-iters 1000000 --log-interval 1"]
DATE = r"\] datetime: \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\n"


def metrics(folder):
    return Log.read(folder / "metrics.jsonl")


def saved_iteration(folder):
    return int(latest(folder).name.removeprefix("iter_"))


def running(trainer, *flags, count=1):
    arguments = ["train", trainer.arguments(flags)]
    line = command(*arguments) if count == 1 else ranks.command(count, *arguments)
    return started(line, trainer.folder)


def assert_exits_cleanly(job):
    assert job.finish() == 0, job.log


def assert_resumes_unchanged(trainer, job, folder, count=1):
    """Two more iterations give the state and the metrics of a run that never stopped."""
    assert metrics(folder).lines[-1]["status"] == "paused"
    stopped = saved_iteration(folder)
    assert stopped == metrics(folder).steps[-1]["iteration"]
    job = [job, "--exit-interval", stopped + 2]
    resumed = trainer.train(job, resuming(folder), ranks=count)
    whole = trainer.train(job, saving(folder.with_name("whole")), ranks=count)
    assert results(metrics(folder), resumed) == results(whole)
    assert stored_bytes(folder) == stored_bytes(folder.with_name("whole"))


@pytest.mark.parametrize(
    ("name", "flag", "count", "targets", "moment"),
    [
        ("SIGTERM", "--exit-signal-handler", 1, [0], " iteration "),
        ("SIGINT", "", 1, [0], "saving checkpoint"),
        ("SIGUSR1", "", 2, [1], " iteration "),
        ("SIGTERM", "", 2, [0, 1], "saving checkpoint"),
        ("SIGINT", "", 2, [0, 1], " iteration "),
    ],
    ids=["step", "Ctrl-C in a save", "one rank in a step", "all ranks in a save", "Ctrl-C to all"],
)
def test_a_signal_saves_and_pauses(trainer, tmp_path, name, flag, count, targets, moment):
    folder = tmp_path / "run"
    often = "--save-interval 1 --keep-last 1" if "saving" in moment else ""
    with running(trainer, ENDLESS, flag, saving(folder), often, count=count) as job:
        job.wait_for(moment)
        for rank in targets:
            os.kill(job.rank(rank) if count > 1 else job.process.pid, signal.Signals[name])
        assert_exits_cleanly(job)
    assert metrics(folder).lines[-1]["reason"] == f"exiting program after receiving {name}."
    assert_resumes_unchanged(trainer, ENDLESS, folder, count)


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
def test_a_signal_during_the_start_pauses(trainer, tmp_path, name):
    folder = tmp_path / "run"
    trainer.train(ENDLESS, saving(folder), "--exit-interval 2")
    os.mkfifo(tmp_path / "slow.args")
    with running(trainer, ENDLESS, resuming(folder), "@slow.args") as job:
        with (tmp_path / "slow.args").open("w"):
            job.process.send_signal(signal.Signals[name])
        assert_exits_cleanly(job)
    assert metrics(folder).lines[-1]["reason"] == f"exiting program after receiving {name}."
    assert saved_iteration(folder) == 2


def test_sigusr1_before_the_ranks_have_joined_pauses(trainer, tmp_path):
    """Rank 1 starts only after rank 0, which then waits in MPI_Init, has had the signal."""
    script = """if [ $OMPI_COMM_WORLD_RANK = 0 ]; then echo $$ > first; else
        until [ -s first ] && grep -q '^Threads:.[2-9]' /proc/$(cat first)/status
        do sleep 0.05; done; kill -USR1 $(cat first); fi; exec "$@" """
    *launcher, megalith = ranks.command(2)
    flags = trainer.arguments(ENDLESS, saving(tmp_path / "run"))
    done = ranks.launch(
        [*launcher, "sh", "-c", script, "sh", megalith, "train", *flags], cwd=tmp_path
    )
    assert "exiting program after receiving SIGUSR1" in done.stdout


def test_a_validation_interrupted_by_a_signal_is_rerun(trainer, tmp_path):
    folder = tmp_path / "run"
    flags = [ENDLESS, "--split 8,2,0 --eval-interval 2 --eval-iters 3"]
    with running(trainer, flags, saving(folder), "--eval-iters 100000000", count=2) as job:
        job.wait_for(f" iteration {2:8}/")
        time.sleep(0.2)
        os.kill(job.rank(1), signal.SIGTERM)
        assert_exits_cleanly(job)
    assert re.search(r"\[exiting program after receiving SIGTERM\." + DATE, job.log)
    assert saved_iteration(folder) == 2
    assert metrics(folder).events("validation") == []
    assert_resumes_unchanged(trainer, flags, folder, count=2)


def test_a_signal_in_the_final_evaluation_pauses(trainer, tmp_path):
    folder = tmp_path / "run"
    flags = [SMALL, "--split 8,1,1", resuming(folder)]
    with running(trainer, flags, "--eval-iters 100000000") as job:
        job.wait_for("successfully saved")
        job.process.send_signal(signal.SIGUSR1)
        assert_exits_cleanly(job)
    assert metrics(folder).lines[-1]["status"] == "paused"
    events = [line["event"] for line in trainer.train(flags, "--eval-iters 1").lines]
    assert events == ["validation", "test", "end"]


def test_the_kill_switch_pauses_a_run_and_keeps_it_paused(trainer, tmp_path):
    folder, switch = tmp_path / "run", tmp_path / "stop"
    flags = [ENDLESS, resuming(folder), "--kill-switch-file", switch]
    with running(trainer, flags) as job:
        job.wait_for(" iteration ")
        switch.touch()
        assert_exits_cleanly(job)
    message = f"Detected kill switch at {switch}, iteration={saved_iteration(folder)}. Exiting"
    assert metrics(folder).lines[-1]["reason"] == message
    again = trainer.train(flags)
    assert again.steps == []
    assert re.search(re.escape(message) + DATE, again.stdout)


@pytest.mark.parametrize("cause", ["--kill-switch-file stop", "--exit-duration-in-mins 0.005"])
def test_a_stop_condition_that_differs_by_rank_stops_all_at_one_step(trainer, tmp_path, cause):
    with running(trainer, ENDLESS, saving(tmp_path / "run"), cause, count=2) as job:
        job.wait_for(" iteration ")
        (tmp_path / "stop").touch()
        assert_exits_cleanly(job)
    assert_resumes_unchanged(trainer, ENDLESS, tmp_path / "run", count=2)


def test_a_second_ctrl_c_ends_a_run_that_cannot_pause(trainer, tmp_path):
    os.mkfifo(tmp_path / "unread")
    with running(trainer, ENDLESS, "--metrics-file unread") as job:
        job.wait_for("end of arguments")
        status = Path(f"/proc/{job.process.pid}/status")
        eventually(lambda: "(sleeping)" in status.read_text())  # It has begun to open the pipe.
        job.process.send_signal(signal.SIGINT)
        time.sleep(2)
        assert job.process.poll() is None
        job.process.send_signal(signal.SIGINT)
        assert job.process.wait(60) == -signal.SIGINT


def test_the_steps_after_an_iteration_come_in_megatrons_order(trainer, tmp_path):
    flags = "--split 8,1,1 --eval-iters 1 --eval-interval 1 --log-interval 1 --exit-interval 1"
    log = trainer.train(SMALL, flags, saving(tmp_path / "run"), "--exit-duration-in-mins 0")
    order = [" iteration  ", " validation loss at", "saving checkpoint", "exiting program after"]
    places = [log.stdout.index(text) for text in order]
    assert places == sorted(places)
    assert log.events("test") == []


def scheduler(folder, name, answer):
    """An environment in which the program of that name prints `answer`."""
    write_script(folder / name, f"cat <<'END'\n{answer}\nEND")
    return os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_job_of_five_seconds_stops_by_itself(trainer, tmp_path):
    folder = tmp_path / "run"
    end = int(time.time()) + 5
    flags = trainer.arguments(ENDLESS, saving(folder), "--exit-margin-in-mins 0.06")
    done = run("train", flags, env=os.environ | {"SLURM_JOB_END_TIME": str(end)})
    assert time.time() < end
    assert re.search(r"\[exiting program before the job's time limit" + DATE, done.stdout)
    assert_resumes_unchanged(trainer, ENDLESS, folder)


QSTAT = """Job Id: 7.server
    resources_used.walltime = 00:08:00
    Resource_List.walltime = 01:00:00
    substate = 42"""


@pytest.mark.parametrize(
    ("variables", "name", "answer", "minutes"),
    [
        ({"SLURM_JOB_ID": "7"}, "squeue", "1-02:03:30", 1563.5),
        ({"SLURM_JOB_END_TIME": "1000"}, "squeue", "", None),
        ({"PBS_JOBID": "7.server"}, "qstat", QSTAT, 52),
        ({"PBS_JOBID": "7.server"}, "qstat", QSTAT + "\n    stime = {ten_minutes_ago}", 50),
        ({"PBS_JOBID": "7.server", "PBS_WALLTIME": "1800"}, "qstat", "", 30),
    ],
)
def test_the_remaining_time_comes_from_the_scheduler(
    trainer, tmp_path, variables, name, answer, minutes
):
    answer = answer.format(ten_minutes_ago=time.ctime(time.time() - 600))
    flags = trainer.arguments(SMALL, saving(tmp_path / "run"), "--exit-margin-in-mins 2000")
    done = run("train", flags, env=scheduler(tmp_path, name, answer) | variables)
    told = re.search(r"leaves this job (\S+) minutes", done.stderr)
    assert (told and float(told[1])) == pytest.approx(minutes, abs=0.5)
    assert saved_iteration(tmp_path / "run") == (1 if minutes else 10)


def test_a_slow_qstat_is_asked_again(trainer, tmp_path):
    environment = scheduler(tmp_path, "answer", QSTAT) | {"PBS_JOBID": "7.server"}
    write_script(tmp_path / "qstat", "[ -e asked ] && exec answer; : > asked; sleep 600")
    flags = trainer.arguments(ENDLESS, saving(tmp_path / "run"), "--exit-margin-in-mins 2000")
    done = run("train", flags, env=environment, cwd=tmp_path)
    assert re.search(r"qstat did not report.*qstat leaves this job 5[12]\.", done.stderr, re.DOTALL)
    assert "exiting program before the job's time limit" in done.stdout
