"""Runs are bitwise reproducible across reruns, thread counts, recomputation and validation."""

import pytest

from support.token_files import write_tokens
from support.training import (
    DROPOUT,
    EOD_FLAGS,
    LLAMA,
    each_family,
    each_precision,
    saving,
    stored_bytes,
)

FULL = "--recompute-granularity full --recompute-method"
RECOMPUTATIONS = {
    "uniform": f"{FULL} uniform",
    "uniform by 3": f"{FULL} uniform --recompute-num-layers 3",
    "block of 2": f"{FULL} block --recompute-num-layers 2",
    "selective": "--recompute-granularity selective",
}


def outcome(trainer, *flags):
    folder = trainer.folder / f"saved_{trainer.runs}"
    log = trainer.train(DROPOUT, "--train-iters 3", flags, saving(folder))
    return log.curve, stored_bytes(folder)


@each_family
@each_precision
def test_the_thread_count_changes_no_result(trainer, family, precision):
    # Large enough for every kernel to share out its work.
    job = [family, precision, "--num-layers 1 --hidden-size 192 --seq-length 127 --vocab-size 1500"]
    alone = outcome(trainer, job, "--threads 1")
    for threads in (2, 3):
        assert outcome(trainer, job, "--threads", threads) == alone, threads


@each_family
@each_precision
def test_recomputation_is_bitwise_exact(trainer, family, precision):
    plain = outcome(trainer, family, precision, EOD_FLAGS)
    for name, flags in RECOMPUTATIONS.items():
        assert outcome(trainer, family, precision, EOD_FLAGS, flags) == plain, name


def peak_memory(trainer, *flags):
    job = "--num-layers 6 --seq-length 128 --micro-batch-size 8 --train-iters 1"
    return trainer.train(DROPOUT, flags, job).column("peak_memory_bytes")[0]


@each_family
def test_recomputation_saves_memory(trainer, family):
    plain = peak_memory(trainer, family)
    peaks = {name: peak_memory(trainer, family, flags) for name, flags in RECOMPUTATIONS.items()}
    assert peaks["uniform"] < peaks["uniform by 3"] < peaks["block of 2"] < plain
    assert peaks["uniform"] < peaks["selective"] < plain


@pytest.mark.parametrize(
    ("flags", "meaning"),
    [
        ("--recompute-activations", "selective"),
        ("--checkpoint-activations", "uniform"),
        ("--checkpoint-activations --checkpoint-num-layers 3", "uniform by 3"),
    ],
)
def test_older_flags_for_recomputation(trainer, flags, meaning):
    assert peak_memory(trainer, LLAMA, flags) == peak_memory(
        trainer, LLAMA, RECOMPUTATIONS[meaning]
    )


def test_validation_does_not_change_training(trainer):
    job = [LLAMA, "--split 8,1,1"]
    assert outcome(trainer, job, "--eval-interval 1 --eval-iters 2") == outcome(trainer, job)


@each_family
def test_dropout_masks_do_not_depend_on_the_micro_batch(trainer, family):
    whole, cut = (trainer.train(family, DROPOUT, "--micro-batch-size", size) for size in (8, 1))
    assert cut.curve == pytest.approx(whole.curve, rel=1e-5)


@pytest.mark.parametrize("flag", ["--hidden-dropout", "--attention-dropout"])
def test_each_step_and_each_sample_has_its_own_dropout_mask(trainer, tmp_path, flag):
    one_sample = write_tokens(tmp_path / "loop", [list(range(32)) * 2])
    job = [LLAMA, "--lr 0 --train-iters 4 --micro-batch-size 1 --data-path", one_sample]
    assert len(set(trainer.train(job).column("grad_norm"))) == 1

    single = trainer.train(job, flag, "0.5 --global-batch-size 1").column("grad_norm")
    assert len(set(single)) == 4
    # The mean of differing gradients has a smaller norm than each of them.
    assert max(trainer.train(job, flag, "0.5").column("grad_norm")) < 0.99 * min(single)
