"""--bf16-optimizer-state: Adam without fp32 weights or moments."""

import json

import pytest
import torch
from safetensors.torch import load_file

from support.layouts import TIED_LLAMA
from support.planning import plan
from support.program import ROOT
from support.training import (
    DROPOUT,
    GPT2,
    LLAMA,
    assembled,
    latest,
    saving,
    stored_bytes,
    weights,
)

LEAN = "--bf16 --bf16-optimizer-state"
SMALL = "--num-layers 2 --lr-decay-style constant"


def test_the_loss_curve_tracks_fp32_state(trainer):
    job = [LLAMA, "--num-layers 2 --train-iters 80 --lr 3e-3 --lr-warmup-iters 5"]
    exact, lean = trainer.train(job, "--bf16"), trainer.train(job, LEAN)
    losses = exact.column("lm_loss")
    assert losses[-1] < losses[0] - 1
    assert lean.column("lm_loss")[0] == losses[0]
    assert lean.column("lm_loss") != losses
    # The machine epsilon of bf16.
    assert lean.column("lm_loss") == pytest.approx(losses, rel=2**-7)
    assert lean.column("grad_norm") == pytest.approx(exact.column("grad_norm"), rel=8 * 2**-7)


def test_stochastic_rounding_accumulates_updates_below_bf16s_precision(trainer, tmp_path):
    def after(name, *flags):
        trainer.train(GPT2, SMALL, "--train-iters 20", flags, saving(tmp_path / name))
        matrices = [x for x in weights(tmp_path / name).values() if len(x) > 1]
        return torch.cat([x.flatten() for x in matrices]).double()

    start = after("start", "--bf16 --lr 0")
    rounded_start = after("rounded", LEAN, "--lr 0")
    assert torch.equal(rounded_start, start.bfloat16().double())
    # Most of these weights lie 6e-5 or more from their neighbours.
    exact = after("exact", "--bf16 --lr 2e-6") - start
    lean = after("lean", LEAN, "--lr 2e-6") - rounded_start
    assert (lean @ exact / (exact @ exact)).item() == pytest.approx(1, abs=0.05)


def test_resuming_is_exact(trainer, tmp_path):
    job = [GPT2, SMALL, DROPOUT, LEAN, "--log-params-norm --log-interval 1"]
    whole = trainer.train(job, saving(tmp_path / "whole"))
    halves = [job, saving(tmp_path / "halves"), "--load", tmp_path / "halves"]
    trainer.train(halves, "--exit-interval 7")
    assert trainer.train(halves).column("lm_loss") == whole.column("lm_loss")[7:]
    assert stored_bytes(tmp_path / "halves") == stored_bytes(tmp_path / "whole")
    for path in latest(tmp_path / "whole").glob("*.safetensors"):
        assert {x.dtype for x in load_file(path).values()} == {torch.bfloat16}
    norm = torch.nn.utils.get_total_norm(weights(tmp_path / "whole").values())
    assert f"params norm: {norm:.3f}" in whole.stdout


@pytest.mark.parametrize(
    ("first", "second"), [(LEAN, "--no-bf16-optimizer-state"), ("--bf16", LEAN)]
)
def test_checkpoints_load_across_the_option(trainer, tmp_path, first, second):
    job = [LLAMA, SMALL, "--lr 3e-3"]
    trainer.train(job, first, "--exit-interval 6", saving(tmp_path / "start"))
    logs = [
        trainer.train(job, kind, "--load", tmp_path / "start", saving(tmp_path / name))
        for name, kind in [("kept", first), ("changed", second)]
    ]
    assert logs[1].column("lm_loss")[0] == logs[0].column("lm_loss")[0]
    kept, changed = (assembled(tmp_path / name, "optimizer") for name in ["kept", "changed"])
    for name, state in kept.items():
        assert (changed[name] - state).norm() < 0.05 * state.norm(), name


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (3, "--zero-stage 3"),
        (4, "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --sequence-parallel"),
    ],
)
def test_stochastic_rounding_is_the_same_on_every_layout(trainer, tmp_path, ranks, layout):
    # With so large an epsilon only the decay moves the weights, and no order of sums changes that.
    job = [TIED_LLAMA, SMALL, LEAN, "--global-batch-size 12 --train-iters 3 --adam-eps 1e30"]
    job += ["--weight-decay 1 --audit-interval 1"]
    trainer.train(job, saving(tmp_path / "alone"))
    trainer.train(job, layout, saving(tmp_path / "split"), ranks=ranks)
    trainer.train(job, "--lr 0", saving(tmp_path / "start"))
    alone, split, start = (weights(tmp_path / name) for name in ["alone", "split", "start"])
    torch.testing.assert_close(split, alone, rtol=0, atol=0)
    for name, before in start.items():
        assert len(before) == 1 or 0.2 < (alone[name] != before).float().mean() < 0.8, name


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("", "--bf16,"),
        ("--fp16", "--bf16,"),
        ("--bf16 --optimizer lamb", "--optimizer adam"),
        ("--bf16 --optimizer muon", "--optimizer adam"),
        ("--bf16 --offload-optimizer cpu", "--offload-optimizer"),
    ],
)
def test_unsupported_combinations_are_refused(trainer, flags, naming):
    trainer.refused(GPT2, "--bf16-optimizer-state", flags, naming=["-optimizer-state", naming])


def test_aurora_7b_fits_on_one_80_gb_gpu(tmp_path):
    jobs = ROOT / "tests" / "data" / "jobs"
    job = """@aurora-7b.args --vocab-size 32000 --world-size 1 --device cuda
        --tensor-model-parallel-size 1 --deepspeed_config"""
    config = json.loads((jobs / "aurora-7b.json").read_text()) | {"gradient_accumulation_steps": 4}
    (tmp_path / "one.json").write_text(json.dumps(config))

    def peak(*flags):
        return plan(job, tmp_path / "one.json", flags, cwd=jobs)["peak_memory_bytes"]

    lean, usual = peak("--bf16-optimizer-state"), peak()
    assert lean < 80e9 < usual
    assert (usual - lean) / 5_933_109_248 == pytest.approx(8, rel=1e-3)
