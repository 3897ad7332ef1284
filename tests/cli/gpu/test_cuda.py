"""The program with CUDA: on a machine without a GPU, and on the GPU of tests/cuda_emulation."""

import json
import subprocess
from pathlib import Path

import pytest

from support import ranks
from support.emulated_gpu import EMULATED, SHORT_RUN, needs_cuda
from support.program import MEGALITH
from support.training import (
    DELTA_NET,
    DROPOUT,
    EOD_FLAGS,
    GPT2,
    LLAMA,
    latest,
    resuming,
    stored_bytes,
)


@pytest.fixture
def emulated(trainer, monkeypatch):
    monkeypatch.setattr("support.program.MEGALITH", EMULATED)
    trainer.defaults += " --device cuda"
    return trainer


def assert_like_the_cpu(emulated, *job, tolerance=1e-5):
    cpu = emulated.train(job, "--device cpu")
    gpu = emulated.train(job)
    assert "Emulated GPU" in gpu.stderr
    assert gpu.curve == pytest.approx(cpu.curve, rel=tolerance)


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
def test_the_emulated_gpu_trains_like_the_cpu(emulated, model, precision, tolerance):
    job = [model, SHORT_RUN, precision, "--portable-dropout"]
    assert_like_the_cpu(emulated, job, tolerance=tolerance)


@needs_cuda
def test_the_emulated_gpu_trains_a_hybrid_like_the_cpu(emulated):
    job = [LLAMA, DELTA_NET, SHORT_RUN, "--attention-output-gate --linear-attention-freq 2"]
    job += ["--num-layers 2 --linear-num-key-heads 1 --linear-num-value-heads 2"]
    assert_like_the_cpu(emulated, job)


@needs_cuda
def test_the_emulated_gpu_has_every_form_of_softmax(emulated):
    forms = """--use-alibi-position-embeddings --softmax-type learnable --attn-logit-softcapping 2
        --final-logit-softcapping 3 --z-loss-coeff 0.01 --qk-clip --qk-clip-threshold 1"""
    assert_like_the_cpu(emulated, GPT2, SHORT_RUN, forms, "--init-method-std 0.2")


@needs_cuda
@pytest.mark.parametrize("model", [GPT2, LLAMA], ids=["gpt2", "llama"])
def test_the_emulated_gpu_trains_in_fp8_like_the_cpu(emulated, model):
    job = [model, SHORT_RUN, "--bf16 --fp8 --num-attention-heads 2 --ffn-hidden-size 48"]
    assert_like_the_cpu(emulated, job, tolerance=1e-2)


@needs_cuda
def test_cudnns_dropout_is_the_same_under_recomputation_and_after_a_resume(emulated, tmp_path):
    job = [GPT2, SHORT_RUN, DROPOUT, "--bf16 --attention-dropout 0.5"]
    whole = emulated.train(job, resuming(tmp_path / "whole"))
    assert "slower kernel" not in whole.stderr
    assert whole.curve != emulated.train(job, "--portable-dropout").curve
    halves = [job, "--recompute-granularity selective", resuming(tmp_path / "halves")]
    emulated.train(halves, "--exit-interval 2")
    emulated.train(halves)
    assert stored_bytes(tmp_path / "halves") == stored_bytes(tmp_path / "whole")


def tuning_in(folder):
    manifest = json.loads((latest(folder) / "manifest.json").read_text())
    return manifest["training"]["progress"]["tuned_gemms"]


TUNED = [GPT2, SHORT_RUN, "--seq-length 16 --tune-gemms"]


@needs_cuda
def test_tuning_takes_the_fastest_algorithms_after_the_first_update(emulated, tmp_path):
    plain = emulated.train(GPT2, SHORT_RUN, "--seq-length 16")
    tuned = emulated.train(TUNED, resuming(tmp_path / "run"))
    assert set(tuning_in(tmp_path / "run")["choices"].values()) == {2}
    assert tuned.column("grad_norm")[0] == plain.column("grad_norm")[0]
    assert tuned.curve != plain.curve
    assert tuned.curve == pytest.approx(plain.curve, rel=1e-5)


@needs_cuda
def test_a_resumed_run_keeps_its_algorithms_and_its_bits(emulated, tmp_path, monkeypatch):
    emulated.train(TUNED, resuming(tmp_path / "whole"))
    emulated.train(TUNED, resuming(tmp_path / "halves"), "--exit-interval 1")
    monkeypatch.setenv("EMULATED_FASTEST_ALGORITHM", "1")
    emulated.train(TUNED, resuming(tmp_path / "halves"), "--exit-interval 2")
    emulated.train(GPT2, SHORT_RUN, "--seq-length 16", resuming(tmp_path / "halves"))
    assert stored_bytes(tmp_path / "halves") == stored_bytes(tmp_path / "whole")


@needs_cuda
def test_another_library_version_is_tuned_again(emulated, tmp_path, monkeypatch):
    emulated.train(TUNED, resuming(tmp_path / "run"), "--exit-interval 1")
    monkeypatch.setenv("EMULATED_CUBLAS_VERSION", "7")
    monkeypatch.setenv("EMULATED_FASTEST_ALGORITHM", "1")
    log = emulated.train(TUNED, resuming(tmp_path / "run"))
    assert "tuned for Emulated GPU, cuBLASLt 1, not Emulated GPU, cuBLASLt 7" in log.stderr
    assert set(tuning_in(tmp_path / "run")["choices"].values()) == {1}


@needs_cuda
def test_ranks_that_time_differently_take_the_same_algorithms(emulated, tmp_path):
    def train(name, fastest):
        job = [TUNED, "--distributed-backend mpi", resuming(tmp_path / name)]
        script = f'EMULATED_FASTEST_ALGORITHM={fastest} exec "$@"'
        argv = ["-c", script, "sh", EMULATED, "train", *emulated.arguments(job)]
        ranks.run(2, argv, path=Path("/bin/sh"))
        return stored_bytes(tmp_path / name)

    assert train("differing", "$((OMPI_COMM_WORLD_RANK + 1))") == train("alike", "1")
    assert set(tuning_in(tmp_path / "differing")["choices"].values()) == {1}


def test_the_cpu_says_that_it_has_no_graphs_or_tuning(trainer):
    log = trainer.train(GPT2, SHORT_RUN, "--device cpu --cuda-graphs --tune-gemms")
    assert "--cuda-graphs" in log.stderr
    assert "no effect on the CPU: --tune-gemms" in log.stderr
