"""The program with CUDA: on a machine without a GPU, and on the GPU of tests/cuda_emulation."""

import subprocess

import pytest
from program import MEGALITH
from training import DROPOUT, EOD_FLAGS, GPT2, LLAMA

EMULATED = MEGALITH.parent / "tests" / "cuda_emulation" / "megalith_emulated"
needs_cuda = pytest.mark.skipif(
    b"libcublasLt" not in MEGALITH.read_bytes(), reason="this build has no CUDA"
)

# Long enough for two tiles of attention, and for cuDNN.
SHORT_RUN = """--num-layers 1 --hidden-size 32 --num-attention-heads 4 --seq-length 72
    --micro-batch-size 1 --global-batch-size 2 --train-iters 3"""


def test_a_hidden_gpu_means_the_cpu_unless_cuda_is_asked_for(trainer, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES names no GPU" in trainer.train(GPT2, SHORT_RUN).stderr
    trainer.refused(GPT2, "--device cuda", naming="--device cuda")


@needs_cuda
def test_nvidias_libraries_are_not_loaded_at_launch():
    libraries = subprocess.check_output(["ldd", MEGALITH], encoding="utf-8")
    assert "libc.so" in libraries
    assert not any(name in libraries for name in ("libcuda", "libcublas", "libcudnn"))


@needs_cuda
@pytest.mark.parametrize("model", [[GPT2, DROPOUT, EOD_FLAGS], LLAMA], ids=["gpt2", "llama"])
@pytest.mark.parametrize(("precision", "tolerance"), [("", 1e-5), ("--bf16", 1e-2)])
def test_the_emulated_gpu_trains_like_the_cpu(trainer, monkeypatch, model, precision, tolerance):
    cpu = trainer.train(model, SHORT_RUN, precision, "--device cpu")
    monkeypatch.setattr("program.MEGALITH", EMULATED)
    gpu = trainer.train(model, SHORT_RUN, precision, "--device cuda")
    assert "Emulated GPU" in gpu.stderr
    assert gpu.curve == pytest.approx(cpu.curve, rel=tolerance)
