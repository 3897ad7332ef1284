"""bf16 and fp16 runs, and the loss scale."""

import pytest
import torch

from support.layouts import ONE_SGD_STEP
from support.reference_training import Schedule
from support.token_files import write_tokens
from support.training import LLAMA, each_family, saving, weights


def megatron_scales(skips, scale, window, hysteresis):
    """The scale of each step, by the rule of Megatron's DynamicGradScaler."""
    clean, patience = 0, hysteresis
    for skipped in skips:
        yield scale
        if skipped:
            clean, patience = 0, patience - 1
            scale /= 2 if patience <= 0 else 1
        elif (clean := clean + 1) == window:
            clean, patience, scale = 0, hysteresis, scale * 2


def deepspeed_scales(skips, scale, window, hysteresis, consecutive):
    """The same by the rule that DeepSpeed has under ZeRO."""
    last_overflow, patience = -1, hysteresis
    for step, skipped in enumerate(skips):
        yield scale
        calm = step - last_overflow - 1
        if skipped:
            last_overflow = step
            scale, patience = (scale / 2, 1) if patience == 1 else (scale, patience - 1)
        elif calm > 0 and calm % window == 0:
            scale, patience = scale * 2, hysteresis
        elif consecutive:
            patience = hysteresis


@each_family
@pytest.mark.parametrize(
    ("precision", "tolerance"),
    # Each type's machine epsilon.
    [("--bf16", 2**-7), ("--fp16 --initial-loss-scale 4096", 2**-10)],
    ids=["bf16", "fp16"],
)
def test_bf16_and_fp16_track_the_fp32_loss_curve(trainer, family, precision, tolerance):
    flags = [family, "--num-layers 2 --train-iters 50 --lr 3e-3 --lr-warmup-iters 5"]
    exact, rounded = trainer.train(flags), trainer.train(flags, precision)
    losses = exact.column("lm_loss")
    assert losses[-1] < losses[0] - 1
    assert rounded.column("lm_loss") != losses
    assert rounded.column("lm_loss") == pytest.approx(losses, rel=tolerance / 4)
    assert rounded.column("grad_norm") == pytest.approx(
        exact.column("grad_norm"), rel=4 * tolerance
    )


def test_gradients_are_summed_in_fp32(trainer, tmp_path):
    one_sample = write_tokens(tmp_path / "loop", [list(range(32)) * 2])

    def updated(flags):
        folder = tmp_path / f"saved_{trainer.runs}"
        job = [LLAMA, "--bf16 --num-layers 1 --micro-batch-size 1 --data-path", one_sample]
        trainer.train(job, ONE_SGD_STEP, flags, saving(folder))
        return weights(folder)

    start = updated("--lr 0")
    single, mean = updated("--global-batch-size 1"), updated("--global-batch-size 512")
    for name in start:
        assert (mean[name] - single[name]).norm() < 1e-4 * (single[name] - start[name]).norm(), name


@pytest.mark.parametrize("precision", ["--bf16", "--fp16 --loss-scale 1024"])
def test_master_weights_accumulate_updates_too_small_for_16_bits(trainer, tmp_path, precision):
    trainer.train(LLAMA, precision, "--lr 1e-5 --lr-decay-style constant", saving(tmp_path / "run"))
    moved = (weights(tmp_path / "run")["final_norm.gain"] - 1).abs().max()
    assert 2e-5 < moved < 2e-4


@pytest.mark.parametrize(("window", "hysteresis"), [(3, 2), (2, 1), (1, 3)])
def test_dynamic_loss_scaling_matches_megatron(trainer, window, hysteresis):
    schedule = Schedule(warmup=4, decay=40)
    log = trainer.train(
        [LLAMA, "--num-layers 1 --train-iters 60 --fp16", schedule.flags],
        ["--loss-scale-window", window, "--hysteresis", hysteresis],
    )
    skips, scales = log.column("skipped"), log.column("loss_scale")
    assert scales == list(megatron_scales(skips, 2**32, window, hysteresis))
    first_update = skips.index(False)
    assert first_update > 0
    assert max(scales[first_update:]) > scales[first_update]
    assert any(skips[first_update:])

    # A skipped step uses up data, but none of the schedule.
    assert log.column("consumed_samples") == list(range(8, 488, 8))
    rates = [schedule.rate(skips[:step].count(False)) for step in range(60)]
    assert log.column("learning_rate") == pytest.approx(rates, rel=1e-12)


@pytest.mark.parametrize("consecutive", ["", "--consecutive-hysteresis"])
def test_dynamic_loss_scaling_matches_deepspeed(trainer, consecutive):
    job = [LLAMA, "--num-layers 1 --train-iters 60 --fp16 --loss-scale-rule deepspeed"]
    log = trainer.train(job, "--initial-loss-scale", 2**22, "--loss-scale-window 2", consecutive)
    skips, scales = log.column("skipped"), log.column("loss_scale")
    assert scales == list(deepspeed_scales(skips, 2**22, 2, 2, consecutive))
    assert any(skips[skips.index(False) :])

    stuck = trainer.train(job, "--min-loss-scale", 2**31, status=1)
    assert stuck.column("loss_scale") == [2**32, 2**32]
    assert "--min-loss-scale" in stuck.stderr


def test_skipped_steps_leave_no_trace_in_the_weights(trainer, tmp_path):
    # Every batch is the same, so that skipping some changes nothing.
    job = [LLAMA, "--fp16 --lr-decay-iters 10 --data-path"]
    job += [write_tokens(tmp_path / "loop", [list(range(32)) * 2])]
    skips = trainer.train(job, "--train-iters 25").column("skipped").index(False)
    assert skips > 0
    dynamic = trainer.train(job, "--train-iters", skips + 1, saving(tmp_path / "dynamic"))
    scale = dynamic.column("loss_scale")[-1]
    fixed = trainer.train(job, "--train-iters 1 --loss-scale", scale, saving(tmp_path / "fixed"))
    assert fixed.column("loss_scale") == [scale]
    after_skips, without = weights(tmp_path / "dynamic"), weights(tmp_path / "fixed")
    torch.testing.assert_close(after_skips, without, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["", "--bf16"])
def test_only_fp16_scales_the_loss(trainer, precision):
    log = trainer.train(LLAMA, precision, "--train-iters 2")
    assert log.column("loss_scale") == [1, 1]
    assert log.column("skipped") == [False, False]


def test_a_run_that_can_only_overflow_fails(trainer):
    stuck = ["--initial-loss-scale", 2**32, "--min-loss-scale", 2**30]
    log = trainer.train(LLAMA, "--num-layers 1 --fp16 --train-iters 1000", stuck, status=1)
    assert all(log.column("skipped"))
    assert log.column("loss_scale")[-1] == 2**30
    assert log.lines[-1]["status"] == "failed"
