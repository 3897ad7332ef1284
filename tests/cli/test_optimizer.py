"""The learning rate of each update, and where weight decay lands."""

import pytest
import torch
from reference import Schedule
from token_files import preprocess_ids
from training import EOD, LLAMA, each_family, each_precision, saving, weights

STYLES = ["constant", "linear", "cosine", "inverse-square-root"]


def rates(trainer, *flags):
    return trainer.train(LLAMA, "--num-layers 1 --seq-length 1", flags).column("learning_rate")


def expected(schedule, updates=30):
    return pytest.approx([schedule.rate(done) for done in range(updates)], rel=1e-12, abs=0)


@pytest.mark.parametrize("style", STYLES)
def test_schedules_warm_up_decay_and_stay_at_the_floor(trainer, style):
    schedule = Schedule(style, peak=1e-3, floor=4.6e-4, warmup=4, decay=24)
    assert rates(trainer, schedule.flags, "--train-iters 30") == expected(schedule)


def test_the_default_is_linear_to_zero_over_the_run(trainer):
    schedule = Schedule("linear", peak=1e-3, floor=0, warmup=0, decay=30)
    assert rates(trainer, "--train-iters 30") == expected(schedule)


def test_a_warm_up_fraction_is_of_the_decay_and_is_not_rounded(trainer):
    schedule = Schedule("linear", peak=1e-3, floor=0, warmup=0.13 * 20, decay=20)
    flags = "--train-iters 30 --lr-decay-iters 20 --lr-warmup-fraction 0.13"
    assert rates(trainer, flags) == expected(schedule)


def test_an_inverse_square_root_without_warm_up_counts_from_one_sample(trainer):
    found = rates(trainer, "--lr-decay-style inverse-square-root --train-iters 3")
    assert found == pytest.approx([1e-3, 1e-3 / 8**0.5, 1e-3 / 4], rel=1e-12)


@pytest.mark.parametrize(
    ("flags", "logged"),
    [
        ("--global-batch-size 96", [3e-4, 2.9999999999267505e-4, 2.9999999997070033e-4]),
        ("--global-batch-size 768 --lr-warmup-fraction 0.05", [0, 1.887433467970254e-08]),
    ],
)
def test_rates_have_every_digit_of_megatrons_logs(trainer, flags, logged):
    run = "--lr 3e-4 --lr-decay-style cosine --train-iters 317892 --micro-batch-size 96"
    assert rates(trainer, run, flags, "--exit-interval", len(logged)) == logged


def test_the_first_update_of_a_warm_up_changes_no_weight(trainer, tmp_path):
    trainer.train(LLAMA, "--lr 0", saving(tmp_path / "start"))
    trainer.train(LLAMA, "--lr-warmup-iters 5 --exit-interval 1", saving(tmp_path / "first"))
    start, first = weights(tmp_path / "start"), weights(tmp_path / "first")
    torch.testing.assert_close(first, start, rtol=0, atol=0)


@each_family
@each_precision
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_without_gradient_only_matrices_shrink(trainer, tmp_path, family, precision, optimizer):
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
