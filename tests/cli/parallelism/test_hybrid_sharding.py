"""--zero-shard-size and --grad-reduce-in-bf16, which both spare the network."""

import json

import pytest

from support.layouts import (
    ONE_PROCESS,
    ONE_SGD_STEP,
    UNEVEN,
    Layout,
    assert_matches_one_process,
    assert_same_curves,
    each_layout,
    train_across_layouts,
    weights_after,
)
from support.planning import measured_and_planned, plan, sent
from support.program import run
from support.training import GPT2, LLAMA, results, resuming

SMALL = f"{UNEVEN} --num-layers 2 --hidden-size 32 --global-batch-size 24 --train-iters 4"
TIED = f"{GPT2} {SMALL}"
EXPERTS = f"{LLAMA} {SMALL} --num-experts 4 --topk 2 --expert-interval 1 --ffn-hidden-size 24"
IN_BF16 = "--grad-reduce-in-bf16"


@pytest.mark.parametrize(
    ("job", "layout"),
    [
        (f"{TIED} --optimizer lamb", Layout(data=6, zero=1, shards=3)),
        (f"{TIED} --optimizer muon", Layout(data=4, zero=2, shards=2)),
        (TIED, Layout(data=2, zero=3, shards=1)),
        (TIED, Layout(tensor=2, ulysses=2, data=2, zero=3, shards=2)),
        (TIED, Layout(context=2, data=3, zero=1, shards=3)),
        (TIED, Layout(pipeline=2, zero_bubble=True, data=4, zero=2, shards=2)),
        (f"{TIED} --offload-param cpu", Layout(data=4, zero=3, shards=2)),
        (EXPERTS, Layout(data=4, experts=2, zero=2, shards=2)),
        (EXPERTS, Layout(data=6, experts=2, zero=3, shards=3)),
    ],
    ids=lambda value: str(value) if isinstance(value, Layout) else "",
)
def test_hybrid_sharding_matches_one_process(trainer, job, layout):
    assert_matches_one_process(trainer, layout, job)


def test_checkpoints_move_between_shard_sizes(trainer):
    segments = [(Layout(data=4, zero=3, shards=2), 2), (Layout(data=6, zero=1, shards=3), 4)]
    assert_same_curves(train_across_layouts(trainer, TIED, segments), trainer.train(TIED))


def test_only_the_shards_of_one_gradient_leave_the_shard_group(trainer):
    job = [LLAMA, "--zero-stage 3 --micro-batch-size 1"]
    hybrid = plan(
        trainer.arguments(job), "--world-size 8 --zero-shard-size 2 --global-batch-size 24"
    )
    pair = plan(trainer.arguments(job), "--world-size 2 --global-batch-size 6")
    assert sent(hybrid, "replicas") == {}
    assert sent(hybrid, "shards") == sent(pair, "replicas")
    memory = hybrid["stages"][0]["memory_bytes"]
    assert memory == pair["stages"][0]["memory_bytes"]
    assert sent(hybrid, "shard_copies") == {"all_reduce": 2 * 3 / 4 * memory["gradients"]}
    measured, planned = measured_and_planned(trainer, 4, job, "--zero-shard-size 2", IN_BF16)
    assert planned == pytest.approx(measured, rel=0.05)


def test_a_shard_size_must_divide_the_replicas_unless_it_exceeds_them(trainer):
    job = [TIED, "--zero-stage 1 --zero-shard-size"]
    trainer.refused(job, 2, ranks=3, naming="--zero-shard-size 2 must divide")
    log = assert_matches_one_process(trainer, Layout(data=2, zero=1), job, 8)
    assert "no more replicas than that: --zero-shard-size" in log.stderr


@pytest.mark.parametrize(
    ("zero", "shards"),
    [
        ({"stage": 3, "zero_hpz_partition_size": 2}, 2),
        ({"stage": 3, "zero_hpz_partition_size": 1, "mics_shard_size": 4}, 4),
        ({"stage": 3, "zero_hpz_partition_size": 1, "mics_shard_size": -1}, None),
        ({"stage": 2, "zero_hpz_partition_size": 2}, None),
    ],
)
def test_deepspeeds_keys_ask_for_both(trainer, zero, shards):
    path = trainer.folder / "ds.json"
    path.write_text(json.dumps({"zero_optimization": zero, "communication_data_type": "bf16"}))
    job = [trainer.arguments(TIED, "--global-batch-size 16 --world-size 8 --json")]
    done = run("plan", *job, "--deepspeed", "--deepspeed_config", path)
    flags = [IN_BF16, "--zero-stage", zero["stage"], *["--zero-shard-size", shards] * bool(shards)]
    assert json.loads(done.stdout)["stages"] == plan(job, flags)["stages"]
    assert ("zero_hpz_partition_size" in done.stderr) == (zero["stage"] < 3)


@each_layout(
    Layout(data=2),
    Layout(pipeline=2, data=2, zero=1),
    Layout(data=3, zero=2),
    Layout(data=4, zero=3, shards=2),
)
def test_gradients_in_bf16_are_rounded_only_when_they_travel(trainer, layout):
    """Adding 32 micro-batches in bf16 would leave several times this error."""
    job = [TIED, ONE_SGD_STEP, "--seq-length 8 --micro-batch-size 1 --global-batch-size 96"]
    start = weights_after(trainer, ONE_PROCESS, job, "--lr 0")
    exact = weights_after(trainer, ONE_PROCESS, job)
    found = weights_after(trainer, layout, job, IN_BF16)
    error = sum((found[name] - exact[name]).square().sum() for name in start) ** 0.5
    step = sum((exact[name] - start[name]).square().sum() for name in start) ** 0.5
    assert 2**-12 < error / step < 2**-8

    reports = (
        plan(trainer.arguments(job, layout.flags, flag), "--world-size", layout.ranks)
        for flag in ("", IN_BF16)
    )
    plain, halved = (
        sum(
            flow["bytes"]
            for flow in report["stages"][0]["traffic"]
            if "reduce" in flow["collective"] and flow["group"] != "all"
        )
        for report in reports
    )
    assert plain == pytest.approx(2 * halved, rel=1e-4) and halved > 0


def test_a_run_with_gradients_in_bf16_resumes_bit_for_bit(trainer):
    layout, folder = Layout(data=4, zero=3, shards=2), trainer.folder / "run"
    job = [TIED, "--bf16 --offload-param cpu"]
    first = layout.train(trainer, job, IN_BF16, resuming(folder), "--exit-interval 2")
    second = layout.train(trainer, job, resuming(folder))
    assert results(first, second) == results(layout.train(trainer, job, IN_BF16))
    assert f"one copy of the weights: {IN_BF16}" in trainer.train(job, IN_BF16).stderr
