"""bf16 and fp16 on mixed layouts, and bitwise reproducibility on one layout."""

import pytest
import torch

from support.layouts import UNEVEN, Layout, each_layout, weights_after
from support.token_files import write_tokens
from support.training import GPT2, LLAMA, saving, stored_bytes

MIXED = Layout(tensor=2, sequence_parallel=True, pipeline=2, zero_bubble=True, data=2, zero=3)


@each_layout(MIXED, Layout(tensor=2, ulysses=2, zero=1), Layout(context=3))
@pytest.mark.parametrize(
    ("precision", "spacing"),  # Each type's machine epsilon.
    [("--bf16", 2**-7), ("--fp16 --initial-loss-scale 1024", 2**-10)],
    ids=["bf16", "fp16"],
)
def test_mixed_precision_matches_one_process(trainer, layout, precision, spacing):
    job = [LLAMA, UNEVEN, precision]
    found, alone = layout.train(trainer, job), trainer.train(job)
    assert found.column("lm_loss") == pytest.approx(alone.column("lm_loss"), rel=spacing / 16)
    assert found.column("grad_norm") == pytest.approx(alone.column("grad_norm"), rel=spacing)


@each_layout(Layout(pipeline=2, data=2, zero=2), Layout(tensor=2, ulysses=2, zero=3))
def test_all_ranks_skip_an_overflow_together(trainer, tmp_path, layout):
    # Every batch is the same, so that skipping some changes nothing. As the scale falls, the last
    # overflows are in a few tensors only, which not every rank holds.
    job = [LLAMA, "--num-layers 2 --fp16 --lr-decay-iters 10 --data-path"]
    job += [write_tokens(tmp_path / "loop", [list(range(32)) * 2])]
    falling = [job, "--hysteresis 1 --initial-loss-scale", 2**24]
    skips = layout.train(trainer, falling, "--train-iters 15").column("skipped").index(False)
    assert skips > 0
    after_skips = weights_after(trainer, layout, falling, "--train-iters", skips + 1)
    without = weights_after(trainer, layout, job, "--train-iters 1 --loss-scale", 2 ** (24 - skips))
    torch.testing.assert_close(after_skips, without, rtol=0, atol=0)


@pytest.mark.parametrize(
    "precision",
    ["--bf16", "--fp16 --initial-loss-scale 1048576 --loss-scale-window 2 --hysteresis 1"],
    ids=["bf16", "fp16"],
)
def test_rerunning_with_a_resume_is_bitwise_exact(trainer, tmp_path, precision):
    job = [GPT2, UNEVEN, precision, "--num-layers 2 --split 8,1,1 --eval-interval 4 --eval-iters 1"]
    whole = MIXED.train(trainer, job, saving(tmp_path / "whole"))
    resuming = [saving(tmp_path / "parts"), "--load", tmp_path / "parts", "--exit-interval 6"]
    first, second = (MIXED.train(trainer, job, resuming) for _ in range(2))
    for key in ("lm_loss", "grad_norm", "loss_scale"):
        assert first.column(key) + second.column(key) == whole.column(key)
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")
    assert any(whole.column("skipped")) == ("--fp16" in precision)


def test_recomputation_is_bitwise_exact(trainer, tmp_path):
    def outcome(name, flags):
        log = MIXED.train(trainer, GPT2, UNEVEN, "--train-iters 3", flags, saving(tmp_path / name))
        return log.curve, stored_bytes(tmp_path / name)

    plain = outcome("plain", "")
    for granularity in ("full", "selective"):
        assert outcome(granularity, ["--recompute-granularity", granularity]) == plain, granularity
