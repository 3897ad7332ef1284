"""--train-samples and --rampup-batch-size."""

import pytest

from support import ranks
from support.program import refused, run
from support.training import DROPOUT, GPT2, Log, to_argv

RUN = f"""{GPT2} {DROPOUT} --num-layers 1 --seq-length 16 --eod-mask-loss --lr 1e-3
    --micro-batch-size 2 --global-batch-size 24 --split 9,1 --eval-iters 1 --eval-interval 2"""
RAMP = "--train-samples 150 --rampup-batch-size 6 6 60 --lr-warmup-samples 20"

# Sizes change at 20, 40 and 60 samples, and a fourth batch of 24 would end beyond 150.
SIZES = [6, 6, 6, 6, 12, 12, 18, 24, 24, 24]
CONSUMED = [sum(SIZES[: i + 1]) for i in range(len(SIZES))]


def arguments(corpus, *flags):
    return ["train", *to_argv(RUN, "--data-path", corpus, flags)]


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    metrics = tmp_path_factory.mktemp("ramp") / "metrics.jsonl"
    done = run(arguments(corpus, RAMP, "--log-interval 1 --metrics-file", metrics))
    return Log.read(metrics, done.stdout)


def test_the_batch_grows_and_the_learning_rate_follows_the_samples(unbroken):
    assert unbroken.column("consumed_samples") == CONSUMED
    rates = [n / 20 if n <= 20 else 1 - (n - 20) / 130 for n in [0, *CONSUMED[:-1]]]
    assert unbroken.column("learning_rate") == pytest.approx([1e-3 * rate for rate in rates])
    assert "iteration       10/      10" in unbroken.stdout


def test_validation_has_the_full_batch_from_the_start(unbroken):
    assert [line["samples"] for line in unbroken.events("validation")] == [24] * 5


def test_resuming_within_the_ramp_changes_nothing(unbroken, corpus, tmp_path):
    job = arguments(corpus, RAMP, "--exit-interval 5 --save", tmp_path, "--load", tmp_path)
    for _ in range(2):
        run(job)
    assert Log.read(tmp_path / "metrics.jsonl").curve == unbroken.curve


def test_a_ramp_moves_from_three_ranks_to_one(unbroken, corpus, tmp_path):
    job = arguments(corpus, RAMP, "--exit-interval 5 --save", tmp_path, "--load", tmp_path)
    ranks.run(3, job, "--zero-stage", 2)
    run(job)
    moved = Log.read(tmp_path / "metrics.jsonl")
    assert moved.column("consumed_samples") == CONSUMED
    assert moved.curve == pytest.approx(unbroken.curve, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("", "--train-iters, --train-samples or --train-tokens"),
        ("--train-iters 5 --train-samples 99", "not both"),
        ("--train-samples 23", ["--train-samples 23", "24"]),
        ("--train-iters 5 --rampup-batch-size 6 6 60", "needs --train-samples"),
        ("--train-iters 5 --lr-decay-samples 50", "--lr-decay-iters"),
        ("--train-samples 99 --lr-warmup-iters 2", "--lr-warmup-samples"),
        ("--train-samples 99 --lr-warmup-samples 99", ["warm-up", "--train-samples: 99"]),
        ("--train-samples 99 --rampup-batch-size 6 6", "three numbers"),
        ("--train-samples 99 --rampup-batch-size 30 6 60", "--global-batch-size 24"),
        ("--train-samples 99 --rampup-batch-size 3 6 60", ["start 3", "try 2 or 4"]),
        ("--train-samples 99 --rampup-batch-size 6 8 60", "try steps of 6"),
    ],
)
def test_refusals(corpus, flags, naming):
    refused(arguments(corpus, flags), naming=naming)


def test_a_batch_must_divide_among_the_ranks(corpus):
    job = arguments(corpus, "--train-iters 1 --global-batch-size 8")
    ranks.refused(3, job, naming=["3 data-parallel ranks", "try 6 or 12"])
