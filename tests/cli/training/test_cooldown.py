"""Megatron-LM's WSD schedule, cooling down from a checkpoint, and the learning rate finder."""

import csv
import math
from xml.etree import ElementTree

import pytest

from support.checkpoint_files import contents
from support.program import run
from support.training import GPT2, Log, results, saving, stored_bytes

TINY = f"{GPT2} --num-layers 1 --hidden-size 16 --seq-length 4 --threads 1"
SHAPES = {
    "exponential": lambda x: 2 * 0.5**x - 1,
    "linear": lambda x: 1 - x,
    "cosine": lambda x: (1 + math.cos(math.pi * x)) / 2,
    "minus_sqrt": lambda x: 1 - x**0.5,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_wsd_warms_up_stays_and_decays(trainer, shape):
    flags = f"""--lr-decay-style WSD --lr-wsd-decay-style {shape} --lr-wsd-decay-iters 4
        --lr-warmup-iters 2 --lr-decay-iters 9 --min-lr 2e-4 --train-iters 11"""
    decay = [2e-4 + 8e-4 * SHAPES[shape](done / 4) for done in range(5)]
    found = trainer.train(TINY, flags).column("learning_rate")
    assert found == pytest.approx([0, 5e-4, 1e-3, 1e-3, 1e-3, *decay, 2e-4], rel=1e-12)


def trunk(trainer, *flags):
    """Twelve iterations, with a checkpoint after every third."""
    folder = trainer.folder / "trunk"
    log = trainer.train(TINY, flags, "--train-iters 12 --save-interval 3 --save", folder)
    return log, ["--load", folder]


def test_a_cooldown_is_the_end_of_wsd_bit_for_bit(trainer, tmp_path):
    rates = "--lr 0.0078125 --decoupled-lr 0.03125"
    wsd = "--lr-decay-style WSD --lr-wsd-decay-iters 4 --lr-wsd-decay-style linear"
    trainer.train(TINY, rates, wsd, saving(tmp_path / "wsd"))
    _, load = trunk(trainer, rates, "--lr-decay-style constant")
    trainer.train(TINY, load, "--load-tag 6 --cooldown-iters 4", saving(tmp_path / "cooled"))
    assert stored_bytes(tmp_path / "cooled") == stored_bytes(tmp_path / "wsd")


@pytest.mark.parametrize(
    "schedule", ["--lr-decay-style cosine --lr-warmup-iters 2", "--ds-scheduler WarmupDecayLR"]
)
def test_a_cooldown_starts_at_the_checkpoints_rate_and_resumes(trainer, tmp_path, schedule):
    log, load = trunk(trainer, schedule)
    start = log.column("learning_rate")[6]
    trainer.defaults = "--micro-batch-size 4"
    job = [load, "--load-tag 6 --cooldown-iters 8 --cooldown-style minus_sqrt"]
    whole = trainer.train(job, "--cooldown-min-lr 1e-5")
    assert whole.column("iteration") == list(range(7, 15))
    expected = [1e-5 + (start - 1e-5) * SHAPES["minus_sqrt"](done / 8) for done in range(8)]
    assert whole.column("learning_rate") == pytest.approx(expected, rel=1e-12)
    first = trainer.train(job, "--cooldown-min-lr 1e-5 --exit-interval 9 --save", tmp_path / "cool")
    assert results(first, trainer.train("--load", tmp_path / "cool")) == results(whole)


def test_another_decay_style_does_not_drop_the_rate_unasked(trainer):
    _, load = trunk(trainer, "--lr-decay-style constant")
    job = [load, "--load-tag 9 --train-iters 12 --lr-decay-style linear"]
    trainer.refused(job, naming="--cooldown-iters")
    job.append("--override-opt_param-scheduler")
    trainer.refused(job, naming=["drops from 0.001 to 0.00025", "--cooldown-iters"])
    log = trainer.train(job, "--allow-lr-drop")
    assert log.column("learning_rate")[0] == 0.00025
    assert "warning: the learning rate drops" in log.stderr


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--lr-decay-style WSD", "--lr-wsd-decay-iters"),
        ("--lr-decay-style WSD --lr-wsd-decay-samples 8", "--lr-wsd-decay-iters"),
        ("--lr-decay-style WSD --lr-wsd-decay-iters 9 --lr-warmup-iters 2", "at most 8"),
        ("--lr-decay-style WSD --lr-wsd-decay-iters 2 --lr-decay-tokens 99", "--lr-decay-tokens"),
        ("--cooldown-iters 3", "--load"),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(TINY, flags, naming=naming)


def test_a_rate_that_has_decayed_to_zero_cannot_cool_down(trainer):
    trainer.refused(trunk(trainer)[1], "--cooldown-iters 2", naming="--load-tag")


def sweep(trainer, folder, *flags):
    """What the finder printed, its metrics, and the rows of its table."""
    printed = run("train", trainer.arguments(TINY, "--lr-finder --save", folder, flags)).stdout
    with (folder / "lr_finder" / "lr_finder_data.csv").open() as table:
        rows = [(float(row["learning_rate"]), float(row["loss"])) for row in csv.DictReader(table)]
    return printed, Log.read(folder / "lr_finder" / "metrics.jsonl"), rows


def test_the_finder_sweeps_a_tenth_of_the_run_and_plots_it(trainer, tmp_path):
    printed, log, rows = sweep(trainer, tmp_path / "run", "--train-iters 600")
    rates, smoothed = zip(*rows, strict=True)
    assert len(rates) > 50
    assert rates == pytest.approx([10 ** (i / 10 - 6) for i in range(len(rates))])
    average = 0
    for i, (loss, found) in enumerate(zip(log.column("lm_loss"), smoothed, strict=False), 1):
        average = 0.98 * average + 0.02 * loss
        assert found == pytest.approx(average / (1 - 0.98**i))
    assert f"try --lr {rates[smoothed.index(min(smoothed))] / 10:.1e}" in printed
    plot = ElementTree.parse(tmp_path / "run" / "lr_finder" / "lr_vs_loss.svg").getroot()
    assert plot[-1].get("d").count(",") == len(rates)
    assert not list((tmp_path / "run").glob("iter_*"))


def test_overflows_of_the_initial_loss_scale_do_not_shorten_the_sweep(trainer, tmp_path):
    _, log, rows = sweep(trainer, tmp_path / "run", "--train-iters 60 --fp16")
    assert len(log.steps) > 12
    assert [rate for rate, _ in rows[:4]] == pytest.approx([1e-6, 1e-5, 1e-4, 1e-3])


def test_the_finder_stops_at_divergence_and_leaves_a_run_alone(trainer):
    schedule = (
        "--lr-decay-style constant --optimizer sgd --clip-grad 0 --param-group *:lr_scale=1e6"
    )
    _, load = trunk(trainer, schedule, "--lr 1e-8")
    before = contents(load[1])
    _, log, rows = sweep(trainer, load[1], load, schedule, "--lr 1e-8 --train-iters 600")
    assert len(rows) < len(log.steps) < 60
    assert before.items() < contents(load[1]).items()
