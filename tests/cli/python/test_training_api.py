"""megalith.Training, generate and plan, from the installed wheel."""

import json
import os
import signal
import subprocess

import pytest

from support import ranks
from support.program import run
from support.training import DROPOUT, LLAMA, TIMINGS, Log, latest, resuming, saving, stored_bytes

JOB = [
    LLAMA,
    DROPOUT,
    "--num-layers 2 --seq-length 16 --micro-batch-size 2 --global-batch-size 4 --threads 1",
    "--tokenizer-type NullTokenizer --vocab-size 256 --train-iters 6",
    "--split 9,1 --eval-iters 1 --eval-interval 3",
]


def without_timings(steps):
    return [{key: step[key] for key in step.keys() - TIMINGS} for step in steps]


def ending(folder):
    (end,) = Log.read(folder / "metrics.jsonl").events("end")
    return end["status"], end["after_iteration"]


@pytest.mark.parametrize(
    ("count", "mpi", "more"),
    [(1, "openmpi", "--bf16"), (2, "openmpi", "--zero-stage 3"), (2, "mpich", "--zero-stage 1")],
)
def test_a_run_has_the_programs_bits(installed, trainer, count, mpi, more):
    ours, theirs = trainer.folder / "python", trainer.folder / "program"
    code = """
        with megalith.Training(flags) as training:
            steps = []
            for metrics in training:
                steps.append(metrics)
                training.evaluate()
                if metrics["iteration"] == 2:
                    saved = training.save()
        report([megalith.world_size(), steps, str(saved)])"""
    size, steps, saved = installed.result(
        code, *trainer.arguments(JOB, more, saving(ours)), count=count, mpi=mpi
    )
    log = trainer.train(JOB, more, saving(theirs), ranks=count)
    assert (size, saved) == (count, str(ours / "iter_0000002"))
    assert stored_bytes(ours) == stored_bytes(theirs)
    assert without_timings(steps) == without_timings(log.steps)
    assert json.dumps(steps) == json.dumps(Log.read(ours / "metrics.jsonl").steps)
    assert ending(ours) == ("finished", 6)


def test_runs_in_one_process_do_not_affect_each_other(installed, trainer):
    code = """
        import torch  # It brings an OpenMP of its own.
        def curve(training):
            return [metrics["lm_loss"] for metrics in training]
        first = curve(megalith.Training(flags, lr=1e-2, quiet=True))
        with megalith.Training(flags, lr=1e-3, quiet=True) as a:
            with megalith.Training(flags, lr=1e-2, quiet=True) as b:
                pairs = [(x["lm_loss"], y["lm_loss"]) for x, y in zip(a, b)]
        print(json.dumps([first, *zip(*pairs)]))"""
    curves = json.loads(installed.run(code, *trainer.arguments(JOB)).stdout)  # There is no log.
    slow, fast = (trainer.train(JOB, "--lr", lr).column("lm_loss") for lr in (1e-3, 1e-2))
    assert curves == [fast, slow, fast]


def test_keywords_are_flags_and_generate_and_plan_are_the_programs(installed, trainer):
    folder, config = trainer.folder / "a run", trainer.folder / "ds.json"
    config.write_text('{"gradient_clipping": 0.5}')
    code = """
        import pathlib, numpy, shlex
        folder, config, corpus, *flags = flags
        options = dict(save=pathlib.Path(folder), lr=numpy.float64(2e-3), swiglu=True, bf16=False)
        options |= dict(data_path=[1, corpus], deepspeed_config=config, seed=None, save_interval=9)
        options |= dict(skip_train=False, train_iters=6e0)
        training = megalith.Training(shlex.join([*flags, "--bf16", "--skip-train"]), **options)
        curve = [metrics["lm_loss"] for metrics in training]
        held_out = training.evaluate()
        assert training.finish()
        text = megalith.generate(load=folder, prompt="1 2", max_new_tokens=5, temperature=0)
        report([curve, held_out, text, megalith.plan(flags, world_size=2), megalith.__version__])"""
    curve, held_out, text, plan, version = installed.result(
        code, folder, config, trainer.corpus, *trainer.arguments(JOB)
    )
    assert curve == trainer.train(JOB, "--lr 2e-3 --deepspeed_config", config).column("lm_loss")
    assert held_out["event"] == "validation" and held_out["lm_loss"] < curve[0]
    greedy = ["--prompt", "1 2", "--max-new-tokens", 5, "--temperature", 0]
    assert text + "\n" == run("generate", "--load", folder, greedy).stdout
    theirs = run("plan", trainer.arguments(JOB), "--world-size", 2, "--json").stdout
    assert plan == json.loads(theirs)
    assert run("--version").stdout == f"megalith {version}\n"


def test_errors_are_exceptions_and_the_process_goes_on(installed, trainer):
    code = """
        def error(call, *arguments, **options):
            try:
                call(*arguments, **options)
            except Exception as raised:
                return f"{type(raised).__name__}: {raised}"
        training = megalith.Training(flags)
        errors = [error(training.save)]
        training.finish()
        errors += [
            error(training.step),
            error(training.finish),
            error(megalith.Training, flags, num_layer=2),
            error(megalith.Training, flags, lr={"a": 1}),
            error(megalith.generate, load=os.fsdecode(b"caf\\xe9")),
            error(megalith.plan, flags, world_size=3),
            error(megalith.run, "export", load="nowhere", output="model"),
            error(list, megalith.Training(flags, lr=1e30, train_iters=40, eval_iters=0)),
        ]
        report([errors, len(list(megalith.Training(flags)))])"""
    errors, steps = installed.result(code, *trainer.arguments(JOB), cwd=trainer.folder)
    expected = [
        ("ValueError", "needs --save"),
        ("ValueError", "has ended"),
        ("ValueError", "has ended"),
        ("ValueError", "--num-layers"),
        ("TypeError", "{'a': 1}"),
        ("ValueError", "caf\ufffd"),
        ("ValueError", "--global-batch-size"),
        ("ValueError", "nowhere"),
        ("RuntimeError", "not finite"),
    ]
    for error, (kind, part) in zip(errors, expected, strict=True):
        assert error.startswith(kind) and part in error, error
    assert steps == 6


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 128 + signal.SIGTERM)]
)
def test_a_signal_saves_the_run_which_resumes_with_the_same_bits(
    installed, trainer, number, status
):
    cut, whole = trainer.folder / "cut", trainer.folder / "whole"
    job = [JOB, "--train-iters 100000 --eval-iters 0"]
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with megalith.Training(flags, quiet=True) as training:
            for metrics in training:
                print("stepped", flush=True)"""
    command = installed.command(code, *trainer.arguments(job, saving(cut)))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=120)
    assert process.returncode == status
    state, iteration = ending(cut)
    assert state == "paused" and iteration >= 1
    resumed = trainer.train(job, resuming(cut), "--exit-interval", iteration + 2)
    assert resumed.column("iteration") == [iteration + 1, iteration + 2]
    trainer.train(job, saving(whole), "--exit-interval", iteration + 2)
    assert stored_bytes(cut) == stored_bytes(whole)


def test_a_run_outlives_its_output(installed, trainer):
    folder = trainer.folder / "run"
    code = """
        reader, writer = os.pipe()
        os.dup2(writer, 1)
        sys.stdout = open(1, "w")
        with megalith.Training(flags) as training:
            os.close(reader)
            for metrics in training:
                print(metrics["iteration"])
        os._exit(0)  # So no finalizer saves it."""
    installed.run(code, *trainer.arguments(JOB, saving(folder)))
    assert ending(folder) == ("finished", 6)


def test_a_second_run_in_one_folder_points_to_the_first(installed, trainer):
    code = """
        training = megalith.Training(flags)
        training = megalith.Training(flags)"""
    arguments = trainer.arguments(JOB, saving(trainer.folder / "run"))
    assert "call its finish()" in installed.run(code, *arguments, status=1).stderr


def test_ctrl_c_stops_generation_before_it_has_any_text(installed, trainer):
    trainer.train(JOB, saving(trainer.folder / "run"))
    os.mkfifo(trainer.folder / "prompts.jsonl")
    code = """
        import threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def feed():
            with open("prompts.jsonl", "w") as prompts:
                os.kill(os.getpid(), signal.SIGINT)
                prompts.write('{"prompt": "1"}\\nnever read\\n')
        threading.Thread(target=feed).start()
        try:
            megalith.generate(load="run", prompts="prompts.jsonl", max_new_tokens=2)
        except KeyboardInterrupt as interrupt:
            assert interrupt.__context__ is None
            report(megalith.generate(load="run", prompt="1 2", max_new_tokens=0))"""
    assert installed.result(code, cwd=trainer.folder) == "1 2"


def test_ctrl_c_under_mpiexec_saves_the_run(installed, trainer):
    folder = trainer.folder / "run"
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with megalith.Training(flags, quiet=True, train_iters=100000) as training:
            for metrics in training:
                print("stepped", flush=True)"""
    command = installed.command(code, *trainer.arguments(JOB, "--zero-stage 1", saving(folder)))
    launcher = ["mpiexec.mpich", "-n", "2"]
    variables = os.environ | ranks.SETTINGS
    with subprocess.Popen([*launcher, *command], stdout=subprocess.PIPE, env=variables) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    state, iteration = ending(folder)
    assert state == "paused" and latest(folder).name == f"iter_{iteration:07}"


def test_other_threads_run_during_a_step_and_a_run_goes_on_after_ctrl_c(installed, trainer):
    code = """
        import threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setswitchinterval(1000)  # Only a call that releases the GIL lets the other thread run.
        sys.stdout = None  # Flushing it would.
        training, go = megalith.Training(flags, train_iters=100000), threading.Event()
        threading.Thread(target=lambda: go.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
        go.set()
        try:
            for _ in range(1000):
                training.step()
            sys.exit("no step released the GIL")
        except KeyboardInterrupt:
            sys.stdout = sys.__stdout__
            report(training.step()["iteration"])"""
    assert installed.result(code, *trainer.arguments(JOB)) >= 2


def test_an_exception_on_one_rank_saves_the_run_and_ends_the_job(installed, trainer):
    folder = trainer.folder / "run"
    code = """
        with megalith.Training(flags) as training:
            for metrics in training:
                if megalith.rank() == 1 and metrics["iteration"] == 2:
                    raise KeyError("mine")"""
    arguments = trainer.arguments(JOB, "--zero-stage 2", saving(folder))
    errors = installed.run(code, *arguments, count=2, status=1).stderr
    assert "KeyError: 'mine'" in errors and "another rank has finished this run" in errors
    assert ending(folder) == ("paused", 2) and stored_bytes(folder)


@pytest.mark.parametrize(("leaving", "message"), [("sys.exit()", "has exited"), ("1 / 0", "Zero")])
def test_a_rank_that_leaves_between_runs_ends_the_job(installed, trainer, leaving, message):
    code = f"""
        if megalith.rank() == 1:
            {leaving}
        megalith.Training(flags)"""
    assert message in installed.run(code, *trainer.arguments(JOB), count=2, status=1).stderr


def test_ranks_without_their_mpi_do_not_train_alone(installed, trainer):
    other_mpi = os.environ | {"MEGALITH_MPI_LIBRARY": "libmpi.so.40"}
    arguments = trainer.arguments(JOB, saving(trainer.folder / "run"))
    done = installed.run(
        "megalith.Training(flags)", *arguments, count=2, mpi="mpich", status=1, env=other_mpi
    )
    assert "ValueError" in done.stderr and "finds no others" in done.stderr
    assert not (trainer.folder / "run").exists()


def test_mpi4py_shares_the_library(installed, trainer):
    code = """
        from mpi4py import MPI
        with megalith.Training(flags) as training:
            report([MPI.COMM_WORLD.allreduce(metrics["iteration"]) for metrics in training])"""
    assert installed.result(code, *trainer.arguments(JOB), count=2) == [2, 4, 6, 8, 10, 12]


def test_one_process_loads_no_mpi(installed, trainer):
    code = """
        list(megalith.Training(flags))
        report([line for line in open("/proc/self/maps") if "libmpi" in line])"""
    assert installed.result(code, *trainer.arguments(JOB)) == []
