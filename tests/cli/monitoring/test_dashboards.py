"""TensorBoard, DeepSpeed's monitors and Weights & Biases, read back by their own libraries."""

import json
import math
import os
import shutil
import struct
import sys
from pathlib import Path

import pytest

from support.dashboards import LOSS, approx_fp32, charts, csv_rows, optimizer_states, texts
from support.inference import NUMBERS
from support.json_lines import write_json_lines
from support.token_files import write_tokens
from support.training import DROPOUT, LLAMA, saving, stored_bytes

SMALL = [LLAMA, "--num-layers 2 --threads 1"]
EVALUATING = "--split 8,1,1 --eval-interval 5 --eval-iters 1"
EVERYTHING = """--log-timers-to-tensorboard --log-batch-size-to-tensorboard --log-params-norm
    --log-validation-ppl-to-tensorboard --log-memory-to-tensorboard --log-num-zeros-in-grad
    --log-world-size-to-tensorboard --log-optimizer-states-to-tensorboard --timing-log-level 1"""


def test_tensorboard_has_megatrons_tags(trainer, tmp_path):
    board = tmp_path / "board"
    flags = "--fp16 --initial-loss-scale 64 --log-interval 5 --tensorboard-dir"
    log = trainer.train(SMALL, EVALUATING, EVERYTHING, flags, board)
    found = charts(board)

    steps = range(1, 11)
    periodic, test = log.events("validation")[:2], log.events("test")
    expected = {
        LOSS: (steps, log.column("lm_loss")),
        "learning-rate/learning-rate": (steps, [*log.column("learning_rate")[1:], 0]),
        "seqlen/actual_seq_length": (steps, [32] * 10),
        "loss-scale/loss-scale": (steps, [64] * 10),
        "grad-norm/grad-norm": (steps, log.column("grad_norm")),
        "num-zeros/num-zeros": (steps, log.column("num_zeros")),
        "params-norm/params-norm": (steps, log.column("params_norm")),
        "batch-size/batch-size": (steps, [8] * 10),
        "world-size/world-size": (steps, [1] * 10),
        "iteration-time/iteration-time": (
            [5, 10],
            [sum(log.column("elapsed_ms")[first : first + 5]) / 5000 for first in (0, 5)],
        ),
    }
    for split, at, events in ("validation", [5, 10], periodic), ("test", [10], test):
        tag = f"lm-loss-validation/lm loss {split}"
        expected[tag] = at, [event["lm_loss"] for event in events]
        expected[f"{tag} ppl"] = at, [math.exp(event["lm_loss"]) for event in events]
    for tag, (at, values) in expected.items():
        for twin, size in ("", 1), (" vs samples", 8), (" vs tokens", 256):
            assert found.pop(tag + twin) == ([size * step for step in at], approx_fp32(values)), tag
    for unit, size in ("samples", 8), ("tokens", 256):
        counts = [size * step for step in steps]
        assert found.pop(f"steps-vs-{unit}/y=steps,x={unit}") == (counts, list(steps))
        assert found.pop(f"steps-vs-{unit}/y={unit},x=steps") == (list(steps), counts)
    assert found.pop("mem-max-allocated-bytes")[1] == approx_fp32(log.column("peak_memory_bytes"))
    assert sum(tag.startswith("optimizer/") for tag in found) == 24
    assert {tag for tag in found if not tag.startswith("optimizer/")} == {
        "forward-backward-time",
        "grads-all-reduce-time",
        "optimizer-time",
        "mem-reserved-bytes",
        "mem-allocated-bytes",
    }
    assert texts(board, "num_layers") == [(0, "2  (command line)")]


def test_tensorboard_flags_leave_points_out(trainer, tmp_path):
    flags = """--fp16 --no-log-loss-scale-to-tensorboard --no-log-learnig-rate-to-tensorboard
        --tensorboard-log-interval 4 --initial-loss-scale 64 --tensorboard-dir"""
    trainer.train(SMALL, flags, tmp_path / "board")
    found = charts(tmp_path / "board")
    assert found[LOSS][0] == [4, 8]
    assert {tag.split("/")[0] for tag in found} == {
        "lm-loss-training",
        "grad-norm",
        "seqlen",
        "steps-vs-samples",
        "steps-vs-tokens",
    }


def test_after_a_rollback_each_step_has_the_newer_value(trainer, tmp_path):
    board, theirs, tables = tmp_path / "board", tmp_path / "theirs", tmp_path / "tables"
    job = [SMALL, EVALUATING, "--train-iters 14 --wall-clock-breakdown --tensorboard-dir", board]
    job += ["--ds-tensorboard-dir", theirs, "--ds-csv-dir", tables]
    first = trainer.train(job, "--save", tmp_path / "run", "--save-interval 10 --exit-interval 12")
    for file in board.iterdir():
        file.write_bytes(file.read_bytes()[:-5])  # As a kill may leave it.
    second = trainer.train(job, DROPOUT, "--load", tmp_path / "run" / "iter_0000010")
    assert second.steps[0]["lm_loss"] != first.steps[10]["lm_loss"]

    losses = first.column("lm_loss")[:10] + second.column("lm_loss")
    samples = [8 * step for step in range(1, 15)]
    assert charts(board)[LOSS] == (list(range(1, 15)), approx_fp32(losses))
    assert charts(board)[f"{LOSS} vs samples"] == (samples, approx_fp32(losses))
    assert texts(board, "restart") == [(10, "after iteration 10")]
    assert len(list(board.glob("*.superseded"))) == 1

    found = charts(theirs)
    times = ["forward", "backward", "backward_inner", "backward_allreduce", "step"]
    names = ["train_loss", "lr", "eval_loss", *(f"elapsed_time_ms_{name}" for name in times)]
    assert found.keys() == {f"Train/Samples/{name}" for name in names}
    assert found["Train/Samples/train_loss"] == (samples, approx_fp32(losses))
    assert found["Train/Samples/eval_loss"][0] == [40, 80, 112]
    rows = csv_rows(tables / "Train_Samples_train_loss.csv")
    assert rows == (["step", "train_loss"], samples, losses)


def test_evaluating_an_old_checkpoint_leaves_the_later_charts(trainer, tmp_path):
    job = [SMALL, EVALUATING, "--tensorboard-dir", tmp_path / "board"]
    trainer.train(job, "--save", tmp_path / "run", "--save-interval 4")
    trainer.train(job, "--skip-train --load", tmp_path / "run" / "iter_0000004")
    assert charts(tmp_path / "board")[LOSS][0] == list(range(1, 11))


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--optimizer sgd", 1),
        ("--optimizer lion --fp16 --initial-loss-scale 64", 1),
        ("--optimizer adagrad", 1),
        ("--optimizer muon", 1),
        ("--bf16 --zero-stage 1 --accumulate-allreduce-grads-in-fp32", 2),
        ("--zero-stage 2 --optimizer lamb", 2),
        ("--zero-stage 3", 2),
        ("--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2", 4),
    ],
)
def test_optimizer_states_are_the_whole_models_and_change_nothing(trainer, tmp_path, flags, count):
    job = [SMALL, DROPOUT, flags, "--train-iters 3"]
    plain = trainer.train(job, saving(tmp_path / "plain"), ranks=count)
    logging = [EVERYTHING, "--log-communication --tensorboard-dir", tmp_path / "board"]
    logged = trainer.train(job, logging, saving(tmp_path / "run"), ranks=count)
    assert logged.curve == plain.curve
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "plain")

    last = {tag: values[-1] for tag, (_, values) in charts(tmp_path / "board").items()}
    found = {tag: x for tag, x in last.items() if tag.startswith("optimizer/") and " " not in tag}
    assert found == pytest.approx(optimizer_states(tmp_path / "run"), rel=1e-5)
    assert last["params-norm/params-norm"] == found["optimizer/weight_l2"]


def test_validation_is_also_reported_for_each_corpus(trainer, tmp_path, corpus):
    easy = write_tokens(tmp_path / "sevens", [[7] * 40] * 300)
    job = [SMALL, "--split 8,2,0 --eval-interval 10 --tensorboard-dir", tmp_path / "board"]
    job += ["--data-path 1", corpus, 1, easy]
    log = trainer.train(job, "--eval-iters 2 --train-iters 12")
    chain, sevens = log.events("corpus_validation")[:2]
    assert (chain["corpus"], sevens["corpus"]) == (Path(corpus).name, "sevens")
    assert sevens["lm_loss"] < log.events("validation")[0]["lm_loss"] < chain["lm_loss"]
    assert f"\n  corpus sevens after 10 steps | loss: {sevens['lm_loss']:.6E} |" in log.stdout
    steps, values = charts(tmp_path / "board")["lm-loss-validation/sevens/lm loss validation"]
    assert (steps, values[:1]) == ([10, 12], approx_fp32([sevens["lm_loss"]]))
    assert log.curve == trainer.train(job, "--eval-iters 0 --train-iters 12").curve


def test_unwritable_log_folders_do_not_stop_training(trainer, tmp_path):
    (tmp_path / "file").touch()
    flags = ["--tensorboard-dir", "--ds-csv-dir", "--flops-profile-file"]
    log = trainer.train(
        SMALL, [[flag, tmp_path / "file" / "in"] for flag in flags], "--flops-profile-step 2"
    )
    assert log.curve == trainer.train(SMALL).curve
    assert log.stderr.count("warning: ") == 3
    assert "Flops Profiler" in log.stdout


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """The client of this Python, which sends nothing anywhere."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in "STATS", "META", "MACHINE_INFO":
        monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")
    for name in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    return monkeypatch


def wandb_records(path):
    """The file is a LevelDB log: pieces of records, each with a header, in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    header, block, whole, last = 7, 32768, 1, 4
    data, at, record = path.read_bytes(), header, b""
    while at + header <= len(data):
        if -at % block in range(1, header):
            at += -at % block
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + header : at + header + size]
        at += header + size
        if kind in (whole, last):
            yield Record.FromString(record)
            record = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_the_run_and_its_continuation(trainer, tmp_path, offline):
    offline.setenv("WANDB_PROJECT", "aurora")
    folder = tmp_path / "run"
    job = [SMALL, saving(folder), "--load", folder, "--exit-interval 6 --wandb-wait-seconds 300"]
    job += ["--wandb-exp-name first --wandb-group small --wandb-team lab"]
    job += ["--log-layer-norms-interval 4"]
    task = write_json_lines(tmp_path / "word.jsonl", [{"context": "3 4", "target": "5"}])
    logs = [trainer.train(job, NUMBERS, "--eval-interval 4 --eval-tasks", task) for _ in range(2)]

    for log, file in zip(logs, sorted(folder.glob("wandb/offline-*/*.wandb")), strict=True):
        records = list(wandb_records(file))
        run = next(record.run for record in records if record.HasField("run"))
        names = run.project, run.display_name, run.run_group, run.entity
        assert names == ("aurora", "first", "small", "lab")
        assert run.run_id == (folder / "wandb_run_id.txt").read_text()
        config = values_of(item for record in records for item in record.config.update)
        assert (config["num_layers"], config["sources"]["num_layers"]) == (2, "command line")
        rows = [values_of(record.history.item) for record in records if record.HasField("history")]
        tag = "layer_grad_norm/head"
        norms = {row["iteration"]: row[tag] for row in rows if tag in row}
        assert norms == {
            line["iteration"]: line["layers"][-1]["grad_norm"] for line in log.events("layer_norms")
        }
        tag = "tasks/word/perplexity"
        scores = [(row["iteration"], row[tag]) for row in rows if tag in row]
        assert scores == [(line["iteration"], line["perplexity"]) for line in log.events("task")]
        assert scores
        for row, step in zip((row for row in rows if LOSS in row), log.steps, strict=True):
            assert row["iteration"] == step["iteration"]
            assert row[LOSS] == row["loss/lm loss"] == step["lm_loss"]
            assert row["throughput/tokens_per_sec"] == step["tokens_per_second"]
        assert [record.exit.exit_code for record in records if record.HasField("exit")] == [0]


# Stands in for the client, which takes seconds to start, and gives each new run the next number.
CLIENT = """
import pathlib, unittest.mock
Settings = dict
def init(id, **_):
    ids = pathlib.Path(__file__).with_name("ids")
    known = ids.read_text().split() if ids.exists() else []
    id = id or str(len(set(known)))
    ids.write_text(" ".join([*known, id]))
    return unittest.mock.Mock(id=id)
"""


@pytest.fixture
def run_ids(tmp_path, offline):
    """Gives the W&B run of each job so far."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "wandb.py").write_text(CLIENT)
    offline.setenv("PYTHONPATH", str(tmp_path / "site"))
    offline.setenv("WANDB_PROJECT", "p")
    return lambda: (tmp_path / "site" / "ids").read_text().split()


def test_a_branch_has_its_own_wandb_run(trainer, tmp_path, run_ids):
    def job(load, save):
        trainer.train(SMALL, "--exit-interval 1 --load", tmp_path / load, saving(tmp_path / save))

    job("run", "run")
    job("run", "branch")
    job("branch", "branch")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    job("copy", "copy")
    job("copy", "copy")
    (tmp_path / "run").rename(tmp_path / "moved")
    job("moved", "moved")
    assert run_ids() == ["0", "1", "1", "2", "2", "0"]


@pytest.mark.parametrize("has_owner", [True, False])
def test_a_branch_leaves_its_parents_charts_alone(trainer, tmp_path, has_owner):
    board, tables = tmp_path / "board", tmp_path / "tables"
    job = [SMALL, "--train-iters 4 --tensorboard-dir", board, "--ds-csv-dir", tables]
    trainer.train(job, "--save", tmp_path / "run", "--save-interval 2")
    if not has_owner:
        for folder in board, tables:
            (folder / ".megalith-run").unlink()
    branch = [job, saving(tmp_path / "branch"), "--load"]
    trainer.train(branch, tmp_path / "run" / "iter_0000002", "--exit-interval 3")
    shutil.rmtree(tmp_path / "run")
    assert "another run" in trainer.train(branch, tmp_path / "branch").stderr
    assert charts(board)[LOSS][0] == [1, 2, 3, 4]
    assert charts(board / "branch")[LOSS][0] == [3, 4]
    assert csv_rows(tables / "Train_Samples_train_loss.csv")[1] == [8, 16, 24, 32]
    assert csv_rows(tables / "branch" / "Train_Samples_train_loss.csv")[1] == [24, 32]


def test_python_imports_nothing_from_the_current_folder(trainer, tmp_path, offline, run_ids):
    for name in ["__future__", "json", "sitecustomize", "wandb"]:
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    offline.chdir(tmp_path)
    offline.setenv("PYTHONPATH", f":.:{os.environ['PYTHONPATH']}")
    trainer.train(SMALL, "--train-iters 1")
    assert run_ids() == ["0"] and not (tmp_path / "imported").exists()


def test_an_empty_wandb_project_is_named(trainer, tmp_path, offline):
    job = [SMALL, "--train-iters 1"]
    config = tmp_path / "ds.json"
    config.write_text('{"wandb": {"enabled": true, "project": ""}}')
    assert (
        "wandb.project is empty"
        in trainer.train(job, "--deepspeed --deepspeed_config", config).stderr
    )
    assert "--wandb-project is empty" in trainer.train(job, "--wandb-project=").stderr
    offline.setenv("WANDB_PROJECT", "")
    assert "WANDB_PROJECT is empty" in trainer.train(job).stderr


@pytest.mark.parametrize("switch", ["WANDB_DISABLED=true", "WANDB_MODE=disabled"])
def test_wandb_can_be_switched_off(trainer, tmp_path, offline, switch):
    offline.setenv(*switch.split("="))
    log = trainer.train(SMALL, "--wandb-project p --wandb-save-dir", tmp_path / "client")
    assert "WANDB_DISABLED" in log.stderr
    assert not (tmp_path / "client").exists()


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        (None, "cannot run python3"),
        (f'exec "{sys.executable}" -S "$@"', "pip install wandb"),
        ("exit 3", "its Python process has ended"),
        (f"exec {shutil.which('sleep')} 1000", "has not finished after 1 s"),
    ],
    ids=["no Python", "no client", "dead", "stuck"],
)
def test_a_broken_wandb_client_does_not_stop_training(trainer, tmp_path, offline, script, warning):
    if script:
        (tmp_path / "python3").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "python3").chmod(0o755)
    offline.setenv("PATH", str(tmp_path))
    # More rows than a socket holds.
    job = [SMALL, "--seq-length 2 --micro-batch-size 1 --global-batch-size 1 --train-iters 400"]
    log = trainer.train(
        job, "--wandb-project p --wandb-wait-seconds", 1 if "1 s" in warning else 60
    )
    assert log.lines[-1]["status"] == "finished"
    assert warning in log.stderr
