"""Flags that leave out a part of a run: iterations, training itself, or the optimizer's state."""

import re

import pytest

from support.training import DROPOUT, LLAMA, latest, resuming, saving, stored_bytes, weights

SMALL = [LLAMA, DROPOUT, "--num-layers 1 --threads 1 --lr-decay-style constant"]


def test_a_skipped_range_advances_data_and_schedule_and_changes_no_weight(trainer, tmp_path):
    job = [SMALL, "--lr-decay-style linear --log-interval 5 --train-range-to-skip 3 4 9 9"]
    plain = trainer.train(job, "--train-range-to-skip 11 11")
    for stop in 2, 4:
        trainer.train(job, saving(tmp_path / str(stop)), "--exit-interval", stop)
    assert stored_bytes(tmp_path / "2") == stored_bytes(tmp_path / "4")

    log = trainer.train(job)
    assert [step["iteration"] for step in log.steps if step["skipped"]] == [3, 4, 9]
    assert log.steps[2]["lm_loss"] is None
    for key in "learning_rate", "consumed_samples", "consumed_tokens":
        assert log.column(key) == plain.column(key)
    counts = re.findall(r"skipped iterations: +(\d+) \| number of nan iterations: +0", log.stdout)
    assert counts == ["2", "1"]


@pytest.mark.parametrize("numbers", ["3", "5 4", "0 2"])
def test_an_invalid_skip_range_is_refused(trainer, numbers):
    trainer.refused(SMALL, "--train-range-to-skip", numbers, naming="--train-range-to-skip")


def test_skip_train_only_evaluates(trainer, tmp_path):
    job = [SMALL, "--split 8,1,1 --eval-iters 2", resuming(tmp_path / "run")]
    trained = trainer.train(job)
    log = trainer.train(job, "--skip-train --train-iters 20")
    assert log.lines == trained.lines[-3:]
    assert latest(tmp_path / "run").name == "iter_0000010"


def test_train_tokens_end_a_run_early(trainer):
    log = trainer.train(SMALL, "--train-tokens 700")
    assert log.column("consumed_tokens") == [256, 512, 768]
    assert log.lines[-1]["status"] == "finished"


def test_no_save_optim_stores_only_the_weights(trainer, tmp_path):
    trainer.train(SMALL, saving(tmp_path / "all"))
    trainer.train(SMALL, saving(tmp_path / "less"), "--no-save-optim")
    assert stored_bytes(tmp_path / "less").items() < stored_bytes(tmp_path / "all").items()
    assert weights(tmp_path / "less")
    more = [SMALL, "--train-iters 11 --override-opt_param-scheduler --load", tmp_path / "less"]
    trainer.refused(more, naming="--no-load-optim")
    assert trainer.train(more, "--no-load-optim").column("iteration") == [11]
