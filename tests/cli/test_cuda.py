"""The program with CUDA: on a machine without a GPU, and on the GPU of tests/cuda_emulation."""

import json
import os
import random
import subprocess

import pytest
from program import MEGALITH, refused, run

EMULATED = MEGALITH.parent / "tests" / "cuda_emulation" / "megalith_emulated"
needs_cuda = pytest.mark.skipif(
    b"libcublasLt" not in MEGALITH.read_bytes(), reason="this build has no CUDA"
)

GPT2 = "--hidden-dropout 0.1 --attention-dropout 0.1 --reset-attention-mask --eod-mask-loss"
LLAMA = """--num-key-value-heads 1 --swiglu --normalization rmsnorm --disable-bias-linear
    --use-rotary-position-embeddings --hidden-dropout 0 --attention-dropout 0"""


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """The arguments of a short run."""
    folder = tmp_path_factory.mktemp("ids")
    generator = random.Random(1)
    texts = [" ".join(map(str, generator.choices(range(50), k=45))) for _ in range(100)]
    (folder / "ids.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    tokenizer = ["--tokenizer-type", "NullTokenizer", "--vocab-size", "50"]
    files = ["--input", folder / "ids.jsonl", "--output-prefix", folder / "ids"]
    run("preprocess", files, tokenizer, "--append-eod")
    flags = """--num-layers 1 --hidden-size 32 --num-attention-heads 2 --seq-length 72 --lr 1e-2
        --max-position-embeddings 72 --micro-batch-size 2 --global-batch-size 4 --train-iters 3
        --split 1 --eval-iters 0"""
    return ["train", "--data-path", str(folder / "ids_text_document"), *tokenizer, *flags.split()]


def curve(metrics):
    lines = map(json.loads, metrics.read_text().splitlines())
    return [line[key] for line in lines if "event" not in line for key in ("lm_loss", "grad_norm")]


def test_a_hidden_gpu_means_the_cpu_unless_cuda_is_asked_for(training):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "CUDA_VISIBLE_DEVICES names no GPU" in run(training, env=hidden).stderr
    refused(training, "--device", "cuda", naming="--device cuda", env=hidden)


@needs_cuda
def test_nvidias_libraries_are_not_loaded_at_launch():
    libraries = subprocess.check_output(["ldd", MEGALITH], encoding="utf-8")
    assert "libc.so" in libraries
    assert not any(name in libraries for name in ("libcuda", "libcublas", "libcudnn"))


@needs_cuda
@pytest.mark.parametrize("family", [GPT2, LLAMA], ids=["gpt2", "llama"])
@pytest.mark.parametrize(("precision", "tolerance"), [("", 1e-5), ("--bf16", 1e-2)])
def test_the_emulated_gpu_trains_like_the_cpu(training, tmp_path, family, precision, tolerance):
    flags = [*training, *family.split(), *precision.split(), "--metrics-file"]
    run(flags, tmp_path / "cpu", "--device", "cpu")
    subprocess.run([EMULATED, *flags, tmp_path / "gpu", "--device", "cuda"], check=True)
    assert len(curve(tmp_path / "cpu")) == 6
    assert curve(tmp_path / "gpu") == pytest.approx(curve(tmp_path / "cpu"), rel=tolerance)
