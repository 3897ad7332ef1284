"""With --reproducible-sums, neither the number of replicas nor their sharding changes a bit."""

import json
from dataclasses import replace

import pytest
import torch

from support import ranks
from support.layouts import (
    ONE_PROCESS,
    ONE_SGD_STEP,
    Layout,
    assert_same_curves,
    train_across_layouts,
    weights_after,
)
from support.planning import measured_and_planned, plan, sent
from support.training import DROPOUT, EOD_FLAGS, GPT2, LLAMA, assembled, results, resuming, saving

MODE = "--reproducible-sums"
SMALL = f"""--num-layers 2 --hidden-size 32 --ffn-hidden-size 48 --num-attention-heads 4 {DROPOUT}
    {EOD_FLAGS} --seq-length 16 --micro-batch-size 2 --global-batch-size 24 --train-iters 4
    --clip-grad 0.5 --split 8,1,1 --eval-interval 2 --eval-iters 1 --log-params-norm
    --log-num-zeros-in-grad --log-interval 1"""
TIED = f"{GPT2} {SMALL}"
GROUPED = f"{LLAMA} {SMALL} --num-key-value-heads 1"
EXPERTS = f"""{GROUPED} --num-experts 4 --topk 2 --expert-interval 1 --moe-z-loss-coeff 0.01
    --moe-router-enable-expert-bias"""


def assert_same_run(trainer, job, first, segments):
    """The run that moves over the segments' layouts has all the bits of the one on `first`."""
    folder = trainer.folder / "unbroken"
    unbroken = first.train(trainer, job, MODE, saving(folder))
    moved = train_across_layouts(trainer, [job, MODE], segments)
    assert results(moved) == results(unbroken) and all(unbroken.column("params_norm"))
    for part in ("weights", "optimizer"):
        found = assembled(trainer.folder / "resharded", part)
        torch.testing.assert_close(found, assembled(folder, part), rtol=0, atol=0)
    return unbroken


def test_a_run_that_moves_over_ranks_and_stages_has_the_bits_of_one_process(trainer):
    layouts = [
        Layout(data=2, zero=1),
        Layout(data=3, zero=2),
        ONE_PROCESS,
        Layout(data=4, zero=3),
        Layout(data=6),
        Layout(data=6, zero=3, shards=2),
        Layout(data=4, zero=1, shards=2),
    ]
    segments = [(layout, until) for until, layout in enumerate(layouts, 1)]
    assert_same_run(trainer, [TIED, "--bf16 --train-iters 7"], ONE_PROCESS, segments)


@pytest.mark.parametrize(
    ("job", "fixed"),
    [
        (f"{GROUPED} --optimizer lamb", Layout(tensor=2, sequence_parallel=True)),
        (f"{TIED} --optimizer muon --qk-clip --qk-clip-threshold 0.01", ONE_PROCESS),
        (f"{TIED} --z-loss-coeff 0.01", Layout(pipeline=2, zero_bubble=True)),
        (f"{TIED} --num-layers 4", Layout(pipeline=2, layers_per_chunk=1)),
        (f"{GROUPED} --bf16 --fp8 --kv-channels 16", Layout(ulysses=2)),
        (GROUPED, Layout(context=2)),
        (EXPERTS, Layout(data=2, experts=2)),
    ],
    ids=["lamb", "muon", "zero-bubble", "interleaved", "fp8", "context", "experts"],
)
def test_it_holds_beside_other_parallelism_of_a_fixed_size(trainer, job, fixed):
    segments = [
        (replace(fixed, data=3 * fixed.data, zero=3), 2),
        (replace(fixed, data=2 * fixed.data, zero=1, shards=2), 4),
    ]
    assert_same_run(trainer, job, fixed, segments)


def test_it_holds_through_overflows_of_the_loss_scale(trainer):
    job = [TIED, "--fp16 --initial-loss-scale 16777216 --hysteresis 1 --train-iters 8"]
    segments = [(Layout(data=3, zero=2), 5), (Layout(data=2), 8)]
    log = assert_same_run(trainer, job, ONE_PROCESS, segments)
    assert set(log.column("skipped")) == {False, True}


def test_it_holds_with_a_growing_batch(trainer):
    trainer.defaults = trainer.defaults.replace("--train-iters 10", "")
    job = [TIED.replace("--train-iters 4", "--train-samples 72 --rampup-batch-size 12 12 24")]
    segments = [(Layout(data=3, zero=1), 1), (Layout(data=2, zero=2), 9)]
    assert assert_same_run(trainer, job, ONE_PROCESS, segments).column("consumed_samples")[0] == 12


@pytest.mark.parametrize(
    ("offload", "stage"), [("optimizer cpu", 1), ("optimizer nvme", 0), ("param nvme", 3)]
)
def test_offloading_changes_no_bit(trainer, offload, stage):
    job = [TIED, MODE, "--bf16 --optimizer lamb"]
    flags = [f"--offload-{offload} --nvme-path", trainer.folder]
    found = Layout(data=4, zero=stage, shards=2).train(trainer, job, flags)
    assert results(found) == results(trainer.train(job))


def test_it_differs_from_fp32_sums_only_by_rounding(trainer):
    layout = Layout(tensor=2, pipeline=2, zero_bubble=True, data=2, zero=2)
    found, plain = layout.train(trainer, GROUPED, MODE), trainer.train(GROUPED)
    assert_same_curves(found, plain)
    assert found.column("params_norm") == pytest.approx(plain.column("params_norm"), rel=1e-5)


@pytest.mark.parametrize("scale", ["--init-method-std 1e-3", "--z-loss-coeff 1e9"])
def test_tiny_and_huge_gradients_keep_their_precision(trainer, scale):
    """An SGD step is the gradient. The huge one needs a wider range, and must not be skipped."""
    job = [TIED, scale, ONE_SGD_STEP]
    start = weights_after(trainer, ONE_PROCESS, job, "--lr 0")
    plain = weights_after(trainer, ONE_PROCESS, job)
    fixed = weights_after(trainer, ONE_PROCESS, job, MODE)
    spread = weights_after(trainer, Layout(data=3, zero=2), job, MODE)
    torch.testing.assert_close(spread, fixed, rtol=0, atol=0)
    for name in (name for name in start if "words" in name or "mlp" in name):
        step = (plain[name] - start[name]).double().norm()
        assert (fixed[name] - plain[name]).double().norm() <= 1e-5 * step, name


def test_a_resumed_run_keeps_the_mode(trainer):
    folder = trainer.folder / "run"
    first = trainer.train(TIED, MODE, resuming(folder), "--exit-interval 1 --print-settings")
    assert "--portable-dropout" in first.stdout
    naming = "--grad-reduce-in-bf16 rounds each rank's partial sum"
    trainer.refused(TIED, "--load", folder, "--grad-reduce-in-bf16", naming=naming)
    second = trainer.train(TIED, resuming(folder), "--exit-interval 3 --zero-stage 2", ranks=3)
    assert results(first, second) == results(trainer.train(TIED, MODE, "--exit-interval 3"))
    warning = "--micro-batch-size changes from 2 to 4, which changes the rounding"
    assert warning in trainer.train(TIED, resuming(folder), "--micro-batch-size 4").stderr


@pytest.mark.parametrize(
    "flag", ["--fast-attention", "--no-portable-dropout", "--eval-micro-batch-size 5"]
)
def test_what_would_change_bits_is_refused(trainer, flag):
    trainer.refused(TIED, MODE, flag, naming=flag)


def test_eval_has_the_same_bits_on_any_number_of_ranks(trainer):
    folder = trainer.folder / "run"
    trainer.train(TIED, "--train-iters 1", saving(folder))
    command = ["eval", "--load", folder, "--data-path", trainer.corpus, "--json"]
    command += ["--micro-batch-size", 64]
    plain, alone, spread = (
        json.loads(ranks.run(count, *command, *flags).stdout)["loss"]
        for count, flags in [(1, []), (1, [MODE]), (3, [MODE])]
    )
    assert spread == alone == pytest.approx(plain, rel=1e-6)


@pytest.mark.parametrize("stage", [1, 3])
def test_plan_counts_its_memory_and_traffic(trainer, stage):
    job = [TIED, "--hidden-size 128 --ffn-hidden-size 512 --bf16 --zero-stage", stage]
    measured, planned = measured_and_planned(trainer, 2, job, MODE)
    assert planned == pytest.approx(measured, rel=0.05)
    plain, fixed = (plan(trainer.arguments(job, flag), "--world-size 2") for flag in ("", MODE))
    assert (
        sent(fixed, "replicas")["reduce_scatter"] == 2 * sent(plain, "replicas")["reduce_scatter"]
    )
    assert all(size >= 0 for size in fixed["stages"][0]["memory_bytes"].values())
