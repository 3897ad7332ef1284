"""Experts on the GPU of tests/cuda_emulation, and in the plan of a GPU."""

import pytest

from support.emulated_gpu import EMULATED, SHORT_RUN, needs_cuda
from support.planning import plan
from support.training import GPT2, LLAMA

# Four experts for a dozen tokens, so that some are idle in one micro-batch and busy in the other.
TINY = """--num-layers 1 --hidden-size 32 --num-attention-heads 2 --ffn-hidden-size 48
    --seq-length 6 --micro-batch-size 2 --global-batch-size 4 --train-iters 2
    --num-experts 4 --expert-interval 1"""
THREE_EXPERTS = f"{GPT2} {SHORT_RUN} --num-experts 3 --expert-interval 1 --seq-length 24"
MEGATRON_LM = """--moe-router-score-function sigmoid --moe-router-num-groups 2
    --moe-router-enable-expert-bias --moe-router-load-balancing-type seq_aux_loss
    --moe-aux-loss-coeff 0.1 --moe-shared-expert-intermediate-size 24 --moe-shared-expert-gate
    --quick-geglu --activation-func-clamp-value 0.1 --glu-linear-offset 1 --moe-z-loss-coeff 0.1"""
JOBS = {
    "fp32-capacity": (f"{GPT2} {TINY} --moe-min-capacity 1 --topk 2 --mlp-type residual", 1e-5),
    "fp16-capacity": (f"{GPT2} {TINY} --moe-min-capacity 1 --fp16 --initial-loss-scale 1024", 2e-3),
    "bf16-dropless": (f"{LLAMA} {TINY} --topk 2 --moe-dropless --bf16", 1e-2),
    "fp8-dropless": (f"{LLAMA} {TINY} --topk 2 --moe-dropless --bf16 --fp8", 1e-2),
    "megatron-lm": (f"{GPT2} {TINY} {MEGATRON_LM}", 1e-5),
    "three-capacity": (f"{THREE_EXPERTS} --topk 2 --mlp-type residual", 1e-5),
    "three-dropless": (f"{THREE_EXPERTS} --topk 2 --moe-dropless", 1e-5),
    "three-bf16": (f"{THREE_EXPERTS} --bf16", 1e-2),
}


@needs_cuda
@pytest.mark.parametrize(("flags", "tolerance"), JOBS.values(), ids=list(JOBS))
def test_the_emulated_gpu_trains_experts_like_the_cpu(trainer, monkeypatch, flags, tolerance):
    cpu = trainer.train(flags, "--device cpu")
    monkeypatch.setattr("support.program.MEGALITH", EMULATED)
    gpu = trainer.train(flags, "--device cuda")
    assert "Emulated GPU" in gpu.stderr
    assert gpu.curve == pytest.approx(cpu.curve, rel=tolerance)


@pytest.mark.parametrize("routing", ["", "--moe-dropless"], ids=["capacity", "dropless"])
def test_more_experts_take_no_more_kernel_launches(trainer, routing):
    def launches(experts):
        job = [GPT2, "--bf16 --device cuda --topk 2", routing, "--num-experts", experts]
        (stage,) = plan(trainer.arguments(job))["stages"]
        return stage["launches"]

    assert launches(64) == launches(2)
