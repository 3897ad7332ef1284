"""The program of build-xpu on SYCL's CPU device, with the real oneMKL, oneDNN and oneCCL.

scripts/test_xpu.sh runs these. With --quick it runs only those that are marked so.
"""

import json

import pytest

from support import ranks
from support.aurora_job import write_aurora_job
from support.layouts import UNEVEN, Layout, assert_same_curves, each_layout
from support.program import run
from support.tokenization import fortunes
from support.training import (
    DROPOUT,
    GPT2,
    LLAMA,
    Log,
    resuming,
    stored_bytes,
    to_argv,
)

quick = pytest.mark.quick

INTEL_MPI = "hydra"  # Its launcher is mpiexec.hydra.
XPU = "--device xpu"
SHORT = "--num-layers 2 --micro-batch-size 1 --global-batch-size 4 --train-iters 3"
# Sequences and heads that oneDNN's attention takes.
REGULAR = "--seq-length 64 --num-attention-heads 4"
EXPERTS = "--num-experts 4 --expert-interval 1 --topk 2 --moe-dropless"


def assert_like_the_cpu(trainer, *job, tolerance=1e-4):
    log = trainer.train(job, XPU)
    assert log.curve == pytest.approx(trainer.train(job, "--device cpu").curve, rel=tolerance)
    return log


@quick
def test_only_device_xpu_takes_the_cpu_device_and_it_says_so(trainer):
    job = [LLAMA, SHORT, REGULAR, "--train-iters 1"]
    assert "device: cpu" in trainer.train(job).stderr
    printed = trainer.train(job, XPU, "--fast-attention --tune-gemms").stderr
    assert "device: xpu (no GPU but SYCL's CPU device" in printed
    for flag in ["--fast-attention", "--tune-gemms"]:
        assert f"no effect with --device xpu: {flag}" in printed
    trainer.refused(job, "--device cuda", naming="no CUDA")
    trainer.refused(job, XPU, "--bf16 --fp8 --ffn-hidden-size 64", naming=["--fp8", "xpu"])


@pytest.mark.parametrize(
    ("model", "uses_onednn"),
    [
        pytest.param([LLAMA, REGULAR], True, id="llama", marks=quick),
        pytest.param([GPT2, REGULAR], True, id="gpt2"),
        pytest.param([GPT2, UNEVEN], False, id="gpt2-with-dropout-and-documents"),
        pytest.param([LLAMA, REGULAR, EXPERTS], True, id="experts"),
    ],
)
def test_a_decoder_trains_like_the_cpu(trainer, model, uses_onednn):
    log = assert_like_the_cpu(trainer, model, SHORT)
    assert ("slower kernel than oneDNN's" not in log.stderr) == uses_onednn


@pytest.mark.parametrize("name", ["BERT", "T5"])
def test_a_model_with_an_encoder_trains_like_the_cpu(tmp_path, name):
    from support import bert_t5_bart  # It imports transformers, which --quick does without.

    trainer = bert_t5_bart.sentence_trainer(tmp_path)
    assert_like_the_cpu(trainer, getattr(bert_t5_bart, name), SHORT, DROPOUT)


def test_attention_that_takes_several_calls_of_onednn_trains_like_the_cpu(trainer):
    """The scores of all heads need 2 GiB, which is more than a machine of under 112 GiB allows."""
    wide = "--hidden-size 32 --num-attention-heads 32 --num-key-value-heads 16 --kv-channels 16"
    long = "--seq-length 2048 --max-position-embeddings 2048"
    once = "--num-layers 1 --global-batch-size 1 --train-iters 1"
    assert (
        "slower kernel" not in assert_like_the_cpu(trainer, LLAMA, SHORT, wide, long, once).stderr
    )


def test_experts_in_bf16_train_like_the_cpu(trainer):
    assert_like_the_cpu(trainer, GPT2, SHORT, EXPERTS, "--bf16", tolerance=1e-2)


@each_layout(
    Layout(data=2, zero=1),
    Layout(data=2, zero=2),
    pytest.param(Layout(data=2, zero=3), marks=quick),
    Layout(tensor=2, sequence_parallel=True),
    Layout(pipeline=2),
    pytest.param(Layout(pipeline=2, ulysses=2), marks=quick),
    Layout(ulysses=2),
    Layout(context=2),
    Layout(data=2, experts=2),
)
def test_a_layout_over_oneccl_trains_like_one_process(trainer, layout):
    job = [LLAMA, SHORT, REGULAR, XPU, EXPERTS if layout.experts > 1 else ""]
    alone = trainer.train(job)  # First, so that only one process has to compile the kernels.
    log = layout.train(trainer, job, "--distributed-backend ccl", mpi=INTEL_MPI)
    assert ", over oneCCL" in log.stderr and "falling back" not in log.stderr
    assert_same_curves(log, alone)


@quick
def test_attention_over_blocks_of_keys_trains_like_the_cpu(trainer):
    """Context parallelism does the same. The blocks are long enough for oneDNN."""
    long = "--seq-length 256 --max-position-embeddings 256"
    blocks = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 128"
    sharp = "--init-method-std 0.3 --train-iters 1"  # So that the scores' gradient counts.
    log = assert_like_the_cpu(trainer, LLAMA, SHORT, REGULAR, long, blocks, sharp)
    assert "slower kernel" not in log.stderr


def test_the_backend_mpi_stages_through_the_host(trainer):
    job = [LLAMA, SHORT, REGULAR, XPU]
    log = Layout(data=2, zero=2).train(trainer, job, "--distributed-backend mpi", mpi=INTEL_MPI)
    assert "through host memory" in log.stderr
    assert_same_curves(log, trainer.train(job))


def test_offloading_and_profiling_change_no_result(trainer):
    job = [LLAMA, SHORT, REGULAR, XPU, "--recompute-granularity full"]
    plain = trainer.train(job)
    offloaded = trainer.train(job, "--offload-optimizer cpu --checkpoint-in-cpu --zero-stage 2")
    assert_same_curves(offloaded, plain)
    timed = trainer.train(job, "--profile --timing-log-level 1")
    assert timed.curve == plain.curve
    assert "AttentionBackward" in timed.stdout + timed.stderr


@pytest.mark.parametrize(
    "model",
    [
        pytest.param([LLAMA, REGULAR], id="fp32", marks=quick),
        pytest.param([GPT2, DROPOUT, "--bf16"], id="bf16"),
    ],
)
def test_a_resume_keeps_its_bits(trainer, tmp_path, model):
    job = [model, SHORT, XPU]
    trainer.train(job, resuming(tmp_path / "whole"))
    trainer.train(job, resuming(tmp_path / "halves"), "--exit-interval 2")
    trainer.train(job, resuming(tmp_path / "halves"))
    assert stored_bytes(tmp_path / "halves") == stored_bytes(tmp_path / "whole")


@quick
def test_a_checkpoint_moves_between_the_devices(trainer, tmp_path):
    job = [LLAMA, SHORT, REGULAR]
    logs = [
        trainer.train(job, resuming(tmp_path / "run"), "--exit-interval 1 --device", device)
        for device in ["xpu", "cpu", "xpu"]
    ]
    moved = Log([line for log in logs for line in log.lines])
    assert moved.curve == pytest.approx(trainer.train(job, "--device cpu").curve, rel=1e-4)


def test_the_doctor_checks_and_times_the_device_and_oneccl(monkeypatch):
    # As in scripts/test_xpu.sh, since it takes attention in every type.
    monkeypatch.setenv("SYCL_PROGRAM_APPEND_COMPILE_OPTIONS", "-cl-opt-disable")
    monkeypatch.setenv("CL_CONFIG_CPU_O0_VECTORIZATION", "1")
    report = json.loads(ranks.run(2, "doctor", "--device", "xpu", "--json", mpi=INTEL_MPI).stdout)
    assert report["ok"] and report["transport"] == report["oneccl"]
    assert (report["xpu"], report["cuda"]) == ("built", "not built")
    assert [each["bytes_per_second"] > 0 for each in report["collectives"]] == [True] * 5
    assert all(rank["flops_per_second"] > 0 for rank in report["ranks"])
    in_fp32 = [path["used"] for path in report["fast_paths"] if "fp32" in path["name"]]
    assert in_fp32 == [True] * 4


def test_aurora_gpt_trains_on_text_saves_resumes_and_exports(tmp_path):
    texts = fortunes("science")
    write_aurora_job(tmp_path, texts, 400)

    shrink = """--num-layers 2 --hidden-size 64 --ffn-hidden-size 96 --num-attention-heads 4
        --num-key-value-heads 2 --seq-length 64 --tensor-model-parallel-size 1
        --exit-interval 2 --device xpu --distributed-backend ccl"""
    job = list(to_argv("train @aurora-7b.args", shrink))
    first = ranks.run(4, *job, mpi=INTEL_MPI, cwd=tmp_path)
    assert "device: xpu" in first.stderr and "ranks: 4 on 1 host, over oneCCL" in first.stderr
    assert "at iteration 2" in ranks.run(4, *job, mpi=INTEL_MPI, cwd=tmp_path).stdout
    losses = Log.read(tmp_path / "checkpoints" / "run" / "metrics.jsonl").column("lm_loss")
    assert len(losses) == 4 and losses[3] < losses[1] < losses[0]

    run("export", "--load", "checkpoints/run", "--output", "exported", cwd=tmp_path)
    config = json.loads((tmp_path / "exported" / "config.json").read_text())
    assert (config["model_type"], config["num_key_value_heads"]) == ("llama", 2)
