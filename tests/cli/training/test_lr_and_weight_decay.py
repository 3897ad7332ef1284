"""The learning rate of each update, and which parameters get weight decay."""

import math

import pytest
import torch

from support.reference_training import Schedule
from support.token_files import preprocess_ids
from support.training import EOD, LLAMA, assembled, each_family, each_precision, saving, weights

STYLES = ["constant", "linear", "cosine", "inverse-square-root"]


def learning_rates(trainer, *flags):
    return trainer.train(LLAMA, "--num-layers 1 --seq-length 1", flags).column("learning_rate")


def expected(schedule, updates=30):
    return pytest.approx([schedule.rate(done) for done in range(updates)], rel=1e-12, abs=0)


@pytest.mark.parametrize("style", STYLES)
def test_schedules_warm_up_decay_and_stay_at_min_lr(trainer, style):
    schedule = Schedule(style, peak=1e-3, floor=4.6e-4, warmup=4, decay=24)
    assert learning_rates(trainer, schedule.flags, "--train-iters 30") == expected(schedule)


def test_the_default_is_linear_to_zero_over_the_run(trainer):
    schedule = Schedule("linear", peak=1e-3, floor=0, warmup=0, decay=30)
    assert learning_rates(trainer, "--train-iters 30") == expected(schedule)


def test_a_warm_up_fraction_is_of_the_decay_and_is_not_rounded(trainer):
    schedule = Schedule("linear", peak=1e-3, floor=0, warmup=0.13 * 20, decay=20)
    flags = "--train-iters 30 --lr-decay-iters 20 --lr-warmup-fraction 0.13"
    assert learning_rates(trainer, flags) == expected(schedule)


def test_an_inverse_square_root_without_warm_up_counts_from_one_sample(trainer):
    found = learning_rates(trainer, "--lr-decay-style inverse-square-root --train-iters 3")
    assert found == pytest.approx([1e-3, 1e-3 / 8**0.5, 1e-3 / 4], rel=1e-12)


@pytest.mark.parametrize(
    ("flags", "logged"),
    [
        ("--global-batch-size 96", [3e-4, 2.9999999999267505e-4, 2.9999999997070033e-4]),
        ("--global-batch-size 768 --lr-warmup-fraction 0.05", [0, 1.887433467970254e-08]),
    ],
)
def test_learning_rates_match_every_digit_of_megatrons_logs(trainer, flags, logged):
    run = "--lr 3e-4 --lr-decay-style cosine --train-iters 317892 --micro-batch-size 96"
    assert learning_rates(trainer, run, flags, "--exit-interval", len(logged)) == logged


@pytest.mark.parametrize("warmup", ["--lr-warmup-tokens 48", "--lr-warmup-iters 4"])
def test_a_schedule_in_tokens_lags_one_more_update(trainer, tmp_path, warmup):
    # An iteration has 16 tokens. A warm-up of four ends when three have been counted.
    job = ["--seq-length 2 --train-iters 30 --lr-decay-tokens 320 --lr-decay-style cosine", warmup]
    job += [saving(tmp_path / "run"), "--load", tmp_path / "run", "--exit-interval 15"]
    schedule = Schedule("cosine", peak=1e-3, floor=0, warmup=3, decay=20)
    wanted = [schedule.rate(max(done - 1, 0)) for done in range(30)]
    if "iters" in warmup:
        wanted[:5] = [1e-3 * done / 4 for done in range(5)]
    assert learning_rates(trainer, job) + learning_rates(trainer, job) == pytest.approx(
        wanted, rel=1e-12, abs=1e-18
    )


def test_a_constant_learning_rate_cools_down(trainer):
    flags = """--lr-decay-style constant --min-lr 2e-4 --train-iters 22 --lr-decay-iters 20
        --lr_constant_plus_cooldown --lr_constant_plus_cooldown_frac 0.2"""
    cooling = [2e-4 + 8e-4 * (1 - (done / 4) ** 0.5) for done in range(5)]
    assert learning_rates(trainer, flags) == pytest.approx([1e-3] * 16 + cooling + [2e-4])


@pytest.mark.parametrize(
    ("style", "left"),
    [
        ("cosine", lambda x: (1 + math.cos(math.pi * x)) / 2),
        ("inv-square-root --timescale 3", lambda x: 2 / (1 + 3 * x) ** 0.5 - 1),
    ],
)
def test_the_three_phases_of_an_infinite_schedule(trainer, style, left):
    flags = f"""--lr-decay-style infinite-{style} --train-iters 22 --lr-decay-iters 20
        --lr-warmup-iters 2 --constant-lr 4e-4 --min-lr 2.5e-5 --lr-cooldown-fraction 0.5
        --lr-constant-fraction 0.2"""
    descent = [4e-4 + 6e-4 * left(done / 10) for done in range(10)]
    fall = [2e-4, 1e-4, 5e-5, 2.5e-5, 2.5e-5]
    assert learning_rates(trainer, flags) == pytest.approx([0, 5e-4, *descent, *[4e-4] * 5, *fall])


LOG_WARMUP = [0, 0, 0.5, math.log(3, 4), 1]
LOW_AND_HIGH = "--warmup-min-lr 1e-4 --warmup-max-lr 1e-3"


@pytest.mark.parametrize(
    ("flags", "shares"),
    [
        ("WarmupLR --warmup-min-lr 1e-4", [*LOG_WARMUP, 1, 1, 1, 1, 1, 1]),
        (
            f"WarmupDecayLR {LOW_AND_HIGH} --lr 1 --warmup-type linear --total-num-steps 8",
            [0, 0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25, 0, 0],
        ),
        (
            "WarmupCosineLR --warmup-min-ratio 0.1 --cos-min-ratio 0.1 --total-num-steps 7",
            [*LOG_WARMUP, 0.75, 0.25, 0, 0, 0, 0],
        ),
    ],
)
def test_deepspeeds_schedulers(trainer, flags, shares):
    found = learning_rates(trainer, "--train-iters 11 --warmup-num-steps 4 --ds-scheduler", flags)
    assert found == pytest.approx([1e-4 + 9e-4 * share for share in shares])


def test_deepspeeds_lengths_default_to_those_of_the_run(trainer):
    flags = "--ds-scheduler WarmupDecayLR --warmup-type linear --lr 0.01 --lr-warmup-iters 2"
    found = learning_rates(trainer, flags, "--train-iters 6")
    assert found == pytest.approx([0, 0, 0.005, 0.01, 0.0075, 0.005])


@pytest.mark.parametrize(
    ("style", "shares"), [("linear", [1 / 3, 2 / 3]), ("cosine", [0.25, 0.75])]
)
def test_the_weight_decay_ramps_over_the_run(trainer, tmp_path, style, shares):
    no_targets = preprocess_ids(tmp_path / "ends", [[EOD] * 100], EOD)
    job = [
        LLAMA,
        "--eod-mask-loss --train-iters 3 --lr-decay-style constant --data-path",
        no_targets,
    ]
    trainer.train(job, "--lr 0", saving(tmp_path / "start"))
    ramp = f"--weight-decay-incr-style {style} --start-weight-decay 0.1 --end-weight-decay 0.5"
    trainer.train(job, "--lr 1", ramp, saving(tmp_path / "end"))
    shrunk = math.prod(0.9 - 0.4 * share for share in [0, *shares])
    start, end = (weights(tmp_path / name)["head.weight"] for name in ("start", "end"))
    torch.testing.assert_close(end, shrunk * start, rtol=1e-6, atol=0)


def test_overriding_applies_the_new_schedule_and_betas_where_the_run_stands(trainer, tmp_path):
    old = [LLAMA, "--num-layers 1 --lr 6e-4 --lr-decay-style constant"]
    trainer.train(old, "--exit-interval 4", saving(tmp_path / "old"))
    resumed = [old, "--load", tmp_path / "old"]
    betas = "--adam-beta1 0 --adam-beta2 0"
    trainer.refused(
        resumed, betas, naming=["--adam-beta1", "0.9", "--override-opt_param-scheduler"]
    )

    new = Schedule("cosine", peak=2e-3, floor=3e-4, warmup=0, decay=8)
    changed = [resumed, new.flags, betas]
    log = trainer.train(changed, "--override-opt_param-scheduler", saving(tmp_path / "new"))
    assert log.column("learning_rate") == pytest.approx([new.rate(done) for done in range(4, 10)])
    # With betas of 0 the moments are the last gradient and its square.
    state = assembled(tmp_path / "new", "optimizer")
    first, second = (state[f"head.weight.{which}_moment"] for which in ("first", "second"))
    torch.testing.assert_close(second, first**2, rtol=1e-6, atol=1e-30)

    kept = trainer.train(changed, "--use-checkpoint-opt_param-scheduler")
    assert kept.curve == trainer.train(resumed).curve


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--lr-warmup-tokens 9 --lr-decay-tokens 9", ["--lr-warmup-tokens", "--lr-decay-tokens"]),
        ("--lr-decay-style infinite-cosine", ["--min-lr", "--constant-lr"]),
        ("--lr-decay-style infinite-cosine --min-lr 1e-5 --lr-warmup-iters 4", "more than 1"),
        ("--weight-decay-incr-style linear", "--start-weight-decay"),
        ("--ds-scheduler WarmupLR --warmup-min-lr 1", "--warmup-min-lr"),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(LLAMA, flags, naming=naming)


def test_the_first_update_of_a_warm_up_changes_no_weight(trainer, tmp_path):
    trainer.train(LLAMA, "--lr 0", saving(tmp_path / "start"))
    trainer.train(LLAMA, "--lr-warmup-iters 5 --exit-interval 1", saving(tmp_path / "first"))
    start, first = weights(tmp_path / "start"), weights(tmp_path / "first")
    torch.testing.assert_close(first, start, rtol=0, atol=0)


@each_family
@each_precision
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_weight_decay_applies_only_to_matrices(trainer, tmp_path, family, precision, optimizer):
    # A few updates first, to move the biases off zero.
    trainer.train(family, "--train-iters 2", saving(tmp_path / "before"))
    no_targets = preprocess_ids(tmp_path / "ends", [[EOD] * 100], EOD)
    log = trainer.train(
        [family, precision, "--optimizer", optimizer, "--finetune --load", tmp_path / "before"],
        ["--data-path", no_targets, "--eod-mask-loss", saving(tmp_path / "after")],
        "--train-iters 1 --lr 0.5 --weight-decay 0.1",
    )
    assert log.curve == [0, 0]
    assert log.column("skipped") == [False]

    after = weights(tmp_path / "after")
    for name, before in weights(tmp_path / "before").items():
        if name.endswith(("gain", "bias")):
            assert torch.equal(after[name], before), name
        else:
            torch.testing.assert_close(after[name], 0.95 * before, rtol=2**-22, atol=0)
