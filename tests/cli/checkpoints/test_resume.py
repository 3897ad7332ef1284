"""A resumed run equals the uninterrupted run, and a checkpoint that cannot be loaded is refused."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.checkpoint_files import rewrite_manifest
from support.program import run
from support.random_models import llama, starting_from
from support.reference_training import Schedule
from support.token_files import write_tokens
from support.training import (
    DROPOUT,
    GPT2,
    LLAMA,
    Log,
    each_family,
    latest,
    results,
    resuming,
    saving,
    stored_bytes,
    weights,
)


@each_family
@pytest.mark.parametrize(
    "mode",
    [
        "",
        "--optimizer sgd",
        "--bf16",
        "--fp16 --initial-loss-scale 262144 --loss-scale-window 2 --hysteresis 3",
    ],
    ids=["fp32", "sgd", "bf16", "fp16"],
)
def test_resuming_is_bitwise_exact(trainer, tmp_path, family, mode):
    job = [family, mode, DROPOUT, Schedule(warmup=9, decay=18).flags, "--num-layers 2"]
    job += ["--train-iters 20 --split 8,1,1 --eval-interval 5 --eval-iters 1"]
    whole = trainer.train(job, saving(tmp_path / "whole"))
    parts = [
        trainer.train(job, resuming(tmp_path / "parts"), "--exit-interval 7") for _ in range(3)
    ]

    assert [part.lines[-1]["status"] for part in parts] == ["paused", "paused", "finished"]
    assert results(*parts) == results(whole)
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")
    if "--fp16" in mode:
        assert any(whole.column("skipped"))


@pytest.mark.parametrize("stop", [3, 5, 7], ids=["mid-epoch", "boundary", "second epoch"])
def test_no_sample_is_repeated_or_skipped(trainer, tmp_path, stop):
    numbered = write_tokens(tmp_path / "numbered", [[number] * 8 for number in range(50)])
    job = [LLAMA, "--data-path", numbered, "--seq-length 8 --train-iters 15"]
    job += ["--global-batch-size 10 --micro-batch-size 10"]
    samples = trainer.samples(job, "--count 150")
    whole = trainer.train(job)

    trainer.train(job, saving(tmp_path / "run"), "--exit-interval", stop)
    resumed = [job, "--load", tmp_path / "run", "--micro-batch-size 2"]
    assert trainer.samples(resumed, "--count", 150 - 10 * stop) == samples[10 * stop :]
    assert trainer.train(resumed).curve == pytest.approx(Log(whole.steps[stop:]).curve, rel=1e-5)


@pytest.mark.parametrize("limit", [2**31, 2**32])
def test_counters_continue_past_32_bits(trainer, tmp_path, limit):
    def age(manifest):
        progress = manifest["training"]["progress"]
        progress["applied_samples"] = progress["training_data"]["samples"] = limit - 8
        progress["consumed_tokens"] = 32 * (limit - 8)

    schedule = Schedule("linear", warmup=0, decay=2**30)
    job = [LLAMA, schedule.flags, "--train-iters 4", resuming(tmp_path / "run")]
    trainer.train(job, "--exit-interval 1")
    rewrite_manifest(tmp_path / "run", age)
    steps = trainer.train(job, "--exit-interval 3").steps + trainer.train(job).steps
    for samples, step in zip([limit, limit + 8, limit + 16], steps, strict=True):
        assert (step["consumed_samples"], step["consumed_tokens"]) == (samples, 32 * samples)
        assert step["learning_rate"] == pytest.approx(schedule.rate(samples // 8 - 1), rel=1e-12)


def test_metrics_are_appended_after_a_restart_event(trainer, tmp_path):
    folder = tmp_path / "run"
    for _ in range(2):
        run("train", trainer.arguments(LLAMA, resuming(folder), "--exit-interval 6"))
    lines = Log.read(folder / "metrics.jsonl").lines
    order = [line.get("status") or line.get("event") or line["iteration"] for line in lines]
    assert order == [1, 2, 3, 4, 5, 6, "paused", "restart", 7, 8, 9, 10, "finished"]


def test_resuming_a_finished_run_changes_nothing(trainer, tmp_path):
    trainer.train(LLAMA, resuming(tmp_path / "run"))
    before = stored_bytes(tmp_path / "run")
    again = trainer.train(LLAMA, resuming(tmp_path / "run"))
    assert again.steps == []
    assert again.lines[-1]["status"] == "finished"
    assert stored_bytes(tmp_path / "run") == before


def test_an_earlier_checkpoint_can_be_named(trainer, tmp_path):
    whole = trainer.train(LLAMA, DROPOUT, "--save-interval 4 --save", tmp_path / "run")
    rest = trainer.train(LLAMA, DROPOUT, "--load", tmp_path / "run" / "iter_0000004")
    assert results(rest) == results(whole)[4:]


@pytest.mark.parametrize(
    ("flags", "kept"),
    [("", [3, 6, 9, 10]), ("--keep-last 2", [9, 10]), ("--keep-last 1 --keep-every 6", [6, 10])],
)
def test_checkpoints_are_saved_at_the_interval_and_the_end(trainer, tmp_path, flags, kept):
    trainer.train(LLAMA, flags, "--save-interval 3 --save", tmp_path / "run")
    folders = sorted((tmp_path / "run").glob("iter_*"))
    assert [folder.name for folder in folders] == [f"iter_{number:07}" for number in kept]
    assert latest(tmp_path / "run") == folders[-1]


def test_another_schedule_needs_a_flag_that_says_which_one_wins(trainer, tmp_path):
    old, new = Schedule("constant", peak=6e-4, floor=0), Schedule("linear", decay=10)
    trainer.train(LLAMA, old.flags, saving(tmp_path / "run"), "--exit-interval 4")
    job = [LLAMA, new.flags, "--load", tmp_path / "run"]
    trainer.refused(job, naming=["--lr-decay-style", "--override-opt_param-scheduler"])
    for word, schedule in [("override", new), ("use-checkpoint", old)]:
        rates = trainer.train(job, f"--{word}-opt_param-scheduler").column("learning_rate")
        assert rates == pytest.approx([schedule.rate(done) for done in range(4, 10)], rel=1e-12)


def test_finetune_loads_only_the_weights(trainer, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    trainer.train(LLAMA, "--bf16", saving(first))
    (latest(first) / "optimizer-00000.safetensors").unlink()
    trainer.refused(LLAMA, "--bf16 --load", first, naming="optimizer-00000.safetensors")

    job = [LLAMA, "--bf16 --finetune --lr 0 --train-iters 3 --load", first]
    assert trainer.train(job, saving(second)).column("consumed_samples") == [8, 16, 24]
    torch.testing.assert_close(weights(second), weights(first), rtol=0, atol=0)
    assert trainer.samples(job, "--count 2") == trainer.samples(LLAMA, "--count 2")


def test_a_run_begun_from_hugging_face_resumes_with_the_same_command(trainer, tmp_path):
    start = starting_from(llama(), tmp_path)
    parts = [
        trainer.train(start, resuming(tmp_path / "run"), "--exit-interval 6") for _ in range(2)
    ]
    assert results(*parts) == results(trainer.train(start))


def test_a_load_path_without_a_checkpoint_is_refused(trainer, tmp_path):
    trainer.refused(LLAMA, "--load", tmp_path / "mistyped", naming="mistyped")
    trainer.refused(LLAMA, "--finetune --load", tmp_path / "mistyped", naming="mistyped")
    trainer.refused("--init-from", tmp_path / "mistyped", naming="mistyped")
    (tmp_path / "empty").mkdir()
    trainer.refused(LLAMA, "--load", tmp_path / "empty", naming="empty")


def test_a_missing_tensor_is_refused(trainer, tmp_path):
    start = starting_from(llama(), tmp_path)
    path = tmp_path / "start" / "model.safetensors"
    missing = "model.layers.1.mlp.down_proj.weight"
    kept = {name: tensor.clone() for name, tensor in load_file(path).items() if name != missing}
    save_file(kept, path)
    trainer.refused(start, naming=missing)


@pytest.mark.parametrize(
    "name", ["weights-00000.safetensors", "optimizer-00000.safetensors", "manifest.json"]
)
def test_a_truncated_checkpoint_is_refused(trainer, tmp_path, name):
    trainer.train(LLAMA, saving(tmp_path / "run"), "--exit-interval 1")
    path = latest(tmp_path / "run") / name
    path.write_bytes(path.read_bytes()[:-100])
    trainer.refused(LLAMA, "--load", tmp_path / "run", naming=name)


@pytest.mark.parametrize(
    "change",
    ["--num-layers 3", "--hidden-size 128", "--num-attention-heads 4", "--optimizer sgd"],
)
def test_flags_that_contradict_the_checkpoint_are_refused(trainer, tmp_path, change):
    trainer.train(LLAMA, saving(tmp_path / "run"), "--exit-interval 1")
    trainer.refused(LLAMA, "--load", tmp_path / "run", change, naming=change.split()[0])


def test_omitting_the_seed_changes_neither_data_nor_dropout(trainer, tmp_path):
    job = [GPT2, DROPOUT, "--train-iters 4"]
    whole = trainer.train(job, "--seed 7")
    resumable = [job, "--save", tmp_path / "run", "--load", tmp_path / "run"]
    trainer.train(resumable, "--seed 7 --exit-interval 2")
    assert trainer.train(resumable).column("lm_loss") == whole.column("lm_loss")[2:]


def test_consecutive_skipped_steps_are_counted_across_resumes(trainer, tmp_path):
    job = [GPT2, "--fp16 --loss-scale 1e30 --train-iters 30 --exit-interval 15"]
    job += ["--save", tmp_path / "run", "--load", tmp_path / "run"]
    trainer.train(job)
    assert trainer.train(job, status=1).column("iteration") == [16, 17, 18, 19, 20]


def test_finetune_never_starts_from_random_weights(trainer, tmp_path):
    folder = tmp_path / "run"
    trainer.refused(GPT2, "--finetune --save", folder, "--load", folder, naming=str(folder))
