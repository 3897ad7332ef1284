"""Across ranks, each term of the gradient counts once, and each replica gets the same update."""

import pytest
import torch

from support.layouts import (
    ONE_PROCESS,
    ONE_SGD_STEP,
    SGD,
    UNEVEN,
    Layout,
    assert_same_curves,
    each_layout,
    weights_after,
)
from support.token_files import preprocess_ids, write_tokens
from support.training import DROPOUT, EOD, GPT2, LLAMA, NO_TARGET, saving, weights

ZERO_STAGES = [Layout(data=2, zero=stage) for stage in range(4)]


@each_layout(
    Layout(tensor=2, pipeline=2, data=2),
    Layout(tensor=2, sequence_parallel=True, pipeline=2, data=2),
)
def test_replicas_stay_identical_under_hard_clipping(trainer, layout):
    """Layout.train audits the replicas after each update, and fails if they differ."""
    job = [GPT2, DROPOUT, "--num-layers 2 --clip-grad 0.01 --train-iters 50"]
    assert len(layout.train(trainer, job).steps) == 50


def test_the_loss_is_a_mean_over_all_targets_however_they_are_distributed(trainer, tmp_path):
    counts = [0, 1, 3, 8, 15, 24, 31, 32]
    documents = [[*range(count), *[EOD] * (32 - count)] for count in counts]
    job = [
        LLAMA,
        "--eod-mask-loss --data-path",
        preprocess_ids(tmp_path / "masked", documents, EOD),
    ]
    samples = trainer.samples(job, "--count 8")
    assert sorted(32 - sample["labels"].count(NO_TARGET) for sample in samples) == counts

    whole = trainer.train(job, "--micro-batch-size 8")
    for layout in (ONE_PROCESS, Layout(data=2), Layout(ulysses=2, data=2, zero=2)):
        assert_same_curves(layout.train(trainer, job, "--micro-batch-size 1"), whole)


def test_one_sgd_step_gives_the_same_weights(trainer):
    job = [GPT2, UNEVEN, ONE_SGD_STEP, "--global-batch-size 16"]
    start, alone = (
        weights_after(trainer, ONE_PROCESS, job, "--lr 0"),
        weights_after(trainer, ONE_PROCESS, job),
    )
    assert not any(torch.equal(alone[name], start[name]) for name in start)
    for layout in [*ZERO_STAGES, Layout(ulysses=2), Layout(tensor=2, sequence_parallel=True)]:
        torch.testing.assert_close(
            weights_after(trainer, layout, job), alone, rtol=2**-22, atol=1e-7
        )


@each_layout(Layout(pipeline=2), Layout(tensor=2), Layout(tensor=2, pipeline=2, data=2, zero=1))
def test_all_ranks_clip_by_one_factor(trainer, layout):
    job = [GPT2, UNEVEN, ONE_SGD_STEP, "--clip-grad 0.05"]
    start, clipped = (
        weights_after(trainer, ONE_PROCESS, job, "--lr 0"),
        weights_after(trainer, layout, job),
    )
    update = torch.cat([(clipped[name].double() - start[name]).flatten() for name in start])
    assert update.norm().item() == pytest.approx(0.05, rel=1e-5)


def test_weight_decay_applies_only_to_matrices(trainer, tmp_path):
    # A few updates first, to move the biases off zero.
    trainer.train(GPT2, "--train-iters 2", saving(tmp_path / "before"))
    before = weights(tmp_path / "before")
    job = [GPT2, "--finetune --load", tmp_path / "before", "--train-iters 1 --lr 0.5"]
    job += ["--weight-decay 0.1 --eod-mask-loss --data-path"]
    job += [preprocess_ids(tmp_path / "ends", [[EOD] * 100], EOD)]
    for layout in [*ZERO_STAGES, Layout(tensor=2, pipeline=2)]:
        folder = tmp_path / str(layout)
        log = layout.train(trainer, job, saving(folder))
        assert (log.curve, log.column("skipped")) == ([0, 0], [False])
        for name, after in weights(folder).items():
            if name.endswith(("gain", "bias")):
                assert torch.equal(after, before[name]), name
            else:
                torch.testing.assert_close(after, 0.95 * before[name], rtol=2**-22, atol=0)


def test_gradients_are_summed_in_fp32_at_each_zero_stage(trainer, tmp_path):
    job = [LLAMA, ONE_SGD_STEP, "--bf16 --num-layers 1 --micro-batch-size 1 --data-path"]
    job += [write_tokens(tmp_path / "loop", [list(range(32)) * 2])]
    start = weights_after(trainer, ONE_PROCESS, job, "--lr 0")
    single = weights_after(trainer, ONE_PROCESS, job, "--global-batch-size 1")
    for layout in ZERO_STAGES:
        mean = weights_after(trainer, layout, job, "--global-batch-size 512")
        for name in start:
            assert (mean[name] - single[name]).norm() < 1e-4 * (
                single[name] - start[name]
            ).norm(), name


@pytest.mark.parametrize("multiple", [1, 192, 256])
def test_vocabulary_padding_changes_no_loss(trainer, multiple):
    job = [GPT2, UNEVEN, SGD, "--num-layers 1"]
    padded = Layout(tensor=2).train(trainer, job, "--make-vocab-size-divisible-by", multiple)
    assert_same_curves(padded, trainer.train(job))
