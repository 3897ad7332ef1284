"""The trainings of tests/check_gpu.py, which names the device. pytest collects them only by name.

On the CPU, as a rehearsal, the large ones shrink.
"""

import json
import os
import re
import statistics

import numpy as np
import pytest
from layouts import UNEVEN, Layout, assert_matches_one_process, each_layout
from program import ROOT, run
from random_models import gpt2, llama, starting_from
from reference import TOLERANCE, Recipe
from token_files import write_tokens
from training import DROPOUT, EOD_FLAGS, GPT2, LLAMA, each_precision, resuming, saving, stored_bytes

DEVICE = os.environ["MEGALITH_CHECKED_DEVICE"]
ON_GPU = DEVICE == "cuda"

# Heads of 64 and sequences of 128, which cuDNN takes in the 16-bit types.
WIDE = "--num-layers 2 --hidden-size 128 --num-attention-heads 2 --seq-length 128"
if not ON_GPU:
    WIDE = "--num-layers 1 --hidden-size 32 --num-attention-heads 2"
LEAN = "--bf16 --bf16-optimizer-state"
EXPERTS = "--num-experts 4 --topk 2 --expert-interval 1"
# Between them they reach cuDNN's attention and ours, and every optimizer's kernels.
JOBS = {
    "llama-bf16": f"{LLAMA} {WIDE} --num-key-value-heads 1 --bf16",
    "gpt2-fp32-dropout": f"{GPT2} {WIDE} {DROPOUT} --optimizer lamb",
    "gpt2-fp16-documents": f"{GPT2} {WIDE} {EOD_FLAGS} --fp16 --loss-scale 1024 --optimizer muon",
    "experts-bf16-state": f"{LLAMA} {WIDE} {DROPOUT} {EXPERTS} {LEAN}",
    "llama-fp8": f"{LLAMA} {WIDE} --ffn-hidden-size 256 --bf16 --fp8",
}
each_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


@pytest.fixture
def trainer(trainer):
    trainer.defaults += f" --device {DEVICE}"
    return trainer


def random_tokens(trainer, ids, count):
    tokens = np.random.default_rng(0).integers(ids.start, ids.stop, count)
    return ["--data-path", write_tokens(trainer.folder / "random", [tokens], np.int32)]


@each_precision
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_parity_with_pytorch(trainer, record_property, family, precision):
    """PyTorch's side is fp32 on the CPU."""
    if family == "gpt2":
        model = gpt2(n_embd=128, n_head=2)
    else:
        model = llama(hidden_size=128, num_attention_heads=2, num_key_value_heads=1)
    recipe = Recipe(length=128, updates=6, batch=4)
    flags = [recipe.flags, starting_from(model, trainer.folder), precision]
    log = trainer.train(flags)
    samples = trainer.samples(flags, "--count", recipe.updates * recipe.batch)
    expected = recipe.follow(model, samples, recipe.decoder_losses)
    # The spacing of each type's numbers at 1, used as in test_precision.py.
    gap = 2**-7 if "bf16" in precision else 2**-10
    tolerances = (gap / 4, 4 * gap) if precision else (TOLERANCE, TOLERANCE)
    for key, tolerance in zip(["lm_loss", "grad_norm"], tolerances, strict=True):
        difference = np.abs(np.divide(log.column(key), expected[key]) - 1).max()
        record_property(f"{key} difference", difference)
        assert difference <= tolerance, key


def test_cudnn_takes_the_attention(trainer):
    log = trainer.train(JOBS["llama-bf16"], "--train-iters 2")
    assert "slower" not in log.stderr
    assert ("cuDNN" in log.stderr) == ON_GPU
    fast = trainer.train(JOBS["llama-bf16"], "--train-iters 2 --fast-attention")
    assert fast.curve == pytest.approx(log.curve, rel=2**-7)


@each_job
def test_repeat_and_resume_to_the_bit(trainer, tmp_path, job):
    first = trainer.train(job, saving(tmp_path / "first"))
    again = trainer.train(job, "--profile", saving(tmp_path / "again"))
    halves = [job, saving(tmp_path / "halves"), "--load", tmp_path / "halves"]
    trainer.train(halves, "--exit-interval 7")
    trainer.train(halves)
    assert again.curve == first.curve
    assert not any(first.column("skipped"))
    for name in ["again", "halves"]:
        assert stored_bytes(tmp_path / name) == stored_bytes(tmp_path / "first"), name


@each_job
def test_graphs_change_no_bit(trainer, job):
    assert trainer.train(job, "--cuda-graphs").curve == trainer.train(job).curve


def test_a_tuned_run_resumes_to_the_bit(trainer, tmp_path):
    job = [JOBS["llama-bf16"], "--tune-gemms"]
    tuned = trainer.train(job, resuming(tmp_path / "whole", 4))
    assert tuned.curve == pytest.approx(trainer.train(JOBS["llama-bf16"]).curve, rel=2**-7)
    trainer.train(job, "--load", tmp_path / "whole" / "iter_0000004", saving(tmp_path / "resumed"))
    assert stored_bytes(tmp_path / "resumed") == stored_bytes(tmp_path / "whole")


def test_fp8_follows_the_cpu(trainer):
    job = [JOBS["llama-fp8"], "--train-iters 4"]
    found, expected = trainer.train(job), trainer.train(job, "--device cpu")
    assert found.column("lm_loss") == pytest.approx(expected.column("lm_loss"), rel=2**-9)
    assert found.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=2**-5)


@each_job
def test_sanitized(trainer, job):
    """The check runs these under each of compute-sanitizer's tools."""
    log = trainer.train(job, "--train-iters 2 --micro-batch-size 2 --global-batch-size 4")
    assert log.column("skipped") == [False, False]


def test_beyond_2_31_activations(trainer):
    """Micro-batches that are each below that size are the reference."""
    batch, length, width = (64, 1024, 33024) if ON_GPU else (16, 32, 96)
    assert not ON_GPU or batch * length * width > 2**31
    job = [GPT2, "--bf16 --num-layers 1 --hidden-size 128 --num-attention-heads 2 --train-iters 3"]
    job += [f"--seq-length {length} --max-position-embeddings {length} --ffn-hidden-size {width}"]
    job += [f"--global-batch-size {batch}", random_tokens(trainer, range(257), 4 * batch * length)]
    whole, parts = (trainer.train(job, "--micro-batch-size", n) for n in [batch, batch // 8])
    assert whole.curve == pytest.approx(parts.curve, rel=2**-9)


def test_beyond_2_31_weights(trainer):
    """The text has only the last rows of such a table, and the CPU is the reference."""
    rows, width = (2**20 + 256, 2048) if ON_GPU else (1024, 32)
    assert not ON_GPU or (rows - 256) * width >= 2**31
    job = [GPT2, f"--num-layers 1 --hidden-size {width} --vocab-size {rows} --train-iters 3"]
    job += ["--micro-batch-size 1 --global-batch-size 1 --lr 1e-4"]
    job += [random_tokens(trainer, range(rows - 16, rows), 1000)]
    found, expected = trainer.train(job), trainer.train(job, "--device cpu")
    assert found.curve == pytest.approx(expected.curve, rel=TOLERANCE)


@pytest.mark.parametrize("flags", ["--bf16", f"{LEAN} --recompute-granularity full", DROPOUT])
def test_planned_memory(trainer, record_property, flags):
    large = "--num-layers 8 --hidden-size 1024 --seq-length 2048 --max-position-embeddings 2048"
    job = [LLAMA, large if ON_GPU else WIDE, flags, "--train-iters 2 --log-interval 1 --threads 1"]
    log = trainer.train(job)
    measured = log.column("peak_memory_bytes")[-1]
    plan = json.loads(run("plan", trainer.arguments(job, "--world-size 1 --json")).stdout)
    record_property("planned bytes", plan["peak_memory_bytes"])
    record_property("measured bytes", measured)
    record_property("reserved MiB", re.search(r"max reserved: (\S+)", log.stdout)[1])
    assert plan["peak_memory_bytes"] == pytest.approx(measured, rel=0.05)


@each_layout(
    Layout(data=2, zero=3),
    Layout(tensor=2, sequence_parallel=True, pipeline=2),
    Layout(ulysses=2),
)
def test_ranks_on_one_card(trainer, layout):
    assert_matches_one_process(trainer, layout, LLAMA, UNEVEN, "--num-layers 2 --train-iters 4")


def aurora(trainer, length, samples):
    """The model of tests/data/jobs in bf16, one sample at a time."""
    lines = (ROOT / "tests" / "data" / "jobs" / "aurora-7b.args").read_text().splitlines()
    small = "--hidden-size 32 --ffn-hidden-size 48 --num-attention-heads 8"
    return [
        lines[: lines.index("--bf16 --accumulate-allreduce-grads-in-fp32")],
        "" if ON_GPU else small,
        f"--bf16 --vocab-size 32000 --seq-length {length} --max-position-embeddings {length}",
        f"--micro-batch-size 1 --global-batch-size {samples} --lr 1e-4 --fast-attention",
        random_tokens(trainer, range(32000), 4 * length * samples),
    ]


def test_offloaded_7b(trainer, record_property):
    """All 32 layers with fp32 state on the host, against 10 on the card; 256K tokens an update."""
    length, samples = (4096, 64) if ON_GPU else (16, 2)
    job = [aurora(trainer, length, samples), "--train-iters 3"]

    def flop_rate(layers, *flags):
        log = trainer.train(job, "--num-layers", layers, flags)
        assert not any(log.column("skipped"))
        hidden, mlp, keys = (4096, 11008, 1024) if ON_GPU else (32, 48, 32)
        per_token = 6 * hidden * (layers * (2 * hidden + 2 * keys + 3 * mlp + length) + 32000)
        rate = per_token * statistics.median(log.column("tokens_per_second")[1:])
        record_property(f"model FLOP/s with {layers} layers", rate)
        return rate

    share = flop_rate(32, "--offload-optimizer cpu") / flop_rate(10)
    assert share >= 0.8 or not ON_GPU


def test_fpdt_on_256k_tokens(trainer, record_property):
    length = 2**18 if ON_GPU else 64
    chunks = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-offloading"
    chunks += f" --ds-sequence-parallel-fpdt-chunk-size {length // 4}"
    log = trainer.train(aurora(trainer, length, 1), chunks, "--num-layers 10 --train-iters 1")
    (step,) = log.steps
    for key in ["tokens_per_second", "peak_memory_bytes"]:
        record_property(key, step[key])
    assert not step["skipped"]
    # Random weights give logits of deviation 0.02 * sqrt(hidden), and half its square in loss.
    assert step["lm_loss"] == pytest.approx(np.log(32000) + (0.82 if ON_GPU else 0), abs=0.1)
