"""Hybrid models: the gated delta net, attention's output gate, and the type qwen3_next."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.inference import assert_generates_alike, assert_same_loss, export, load_strict, saved
from support.layouts import Layout, assert_matches_one_process, assert_same_curves, each_layout
from support.planning import measured_and_planned, plan
from support.program import refused
from support.random_models import qwen3_next, starting_from
from support.reference_training import Recipe, assert_trains_alike
from support.training import (
    DELTA_NET,
    DROPOUT,
    EOD_FLAGS,
    LLAMA,
    resuming,
    saving,
    stored_bytes,
)

HYBRID = f"""{LLAMA} {DELTA_NET} --num-layers 2 --linear-attention-freq 2 --attention-output-gate
    --qk-layernorm --ffn-hidden-size 48 --init-method-std 0.1 --train-iters 3"""
PLANNED = "--device cuda --micro-batch-size 1 --train-iters 1 --lr 1e-3"
LONG = "--seq-length 75 --micro-batch-size 2 --global-batch-size 4"

each_variant = pytest.mark.parametrize(
    "changes",
    [
        {"rms_norm_eps": 1e-6},
        {
            "layer_types": ["full_attention", "linear_attention"],
            "attention_bias": True,
            "num_experts": 0,
            "linear_conv_kernel_dim": 2,
            "partial_rotary_factor": 0.5,
            "tie_word_embeddings": True,
        },
    ],
    ids=["experts", "dense with biases"],
)


@each_variant
def test_it_trains_like_transformers(trainer, changes):
    model = qwen3_next(**changes)
    recipe = Recipe(length=75, batch=2)
    assert_trains_alike(trainer, recipe, model, starting_from(model, trainer.folder))


@each_variant
def test_an_export_gives_back_the_imported_tensors(tmp_path, changes):
    model = qwen3_next(**changes)
    again = load_strict(export(saved(model, tmp_path / "in"), tmp_path / "out"))
    assert again.config.model_type == "qwen3_next"
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_same_loss(tmp_path / "in", again)


def test_a_model_from_flags_exports(trainer, tmp_path):
    trainer.train(HYBRID, saving(tmp_path / "run"))
    model = load_strict(export(tmp_path / "run", tmp_path / "out"))
    assert model.config.layer_types == ["linear_attention", "full_attention"]
    assert_same_loss(tmp_path / "run", model)


def test_an_output_gate_without_a_delta_net_is_named_at_export(trainer, tmp_path):
    trainer.train(LLAMA, "--attention-output-gate --train-iters 1", saving(tmp_path / "run"))
    request = ["--load", tmp_path / "run", "--output", tmp_path / "out"]
    refused("export", request, naming="--attention-output-gate")


def test_the_tensors_of_multi_token_prediction_are_skipped(tmp_path):
    model = qwen3_next()
    file = saved(model, tmp_path / "model") / "model.safetensors"
    save_file(load_file(file) | {"mtp.fc.weight": torch.ones(3, 3)}, file)
    assert_same_loss(file.parent, model)


def test_it_generates_like_transformers(tmp_path):
    model = qwen3_next(eos_token_id=None)
    assert_generates_alike(saved(model, tmp_path / "model"), model, [5, 7], 12)


@each_layout(
    Layout(tensor=2, sequence_parallel=True, ulysses=2, zero=3),
    Layout(tensor=2, pipeline=2, zero_bubble=True),
    Layout(ulysses=2, context=2),
)
def test_layouts_give_the_run_of_one_process(trainer, layout):
    assert_matches_one_process(trainer, layout, HYBRID, LONG, DROPOUT, EOD_FLAGS)


def test_fpdt_carries_the_state_from_chunk_to_chunk(trainer):
    fpdt = "--ds-sequence-parallel-fpdt"
    chunks = f"{fpdt} {fpdt}-chunk-size 34 {fpdt}-offloading"
    found = Layout(ulysses=2).train(trainer, HYBRID, LONG, chunks)
    assert_same_curves(found, trainer.train(HYBRID, LONG))


def test_recomputing_and_resuming_change_no_bit(trainer, tmp_path):
    job = [HYBRID, DROPOUT, "--bf16"]
    trainer.train(job, resuming(tmp_path / "whole"))
    halves = [job, resuming(tmp_path / "halves")]
    trainer.train(halves, "--exit-interval 2 --recompute-granularity selective")
    trainer.train(halves, "--recompute-granularity full")
    assert stored_bytes(tmp_path / "halves") == stored_bytes(tmp_path / "whole")


def test_it_trains_in_fp8(trainer):
    job = [HYBRID, "--bf16 --kv-channels 16 --linear-key-head-dim 16 --linear-value-head-dim 16"]
    plain, fp8 = trainer.train(job), trainer.train(job, "--fp8")
    assert fp8.curve != plain.curve and fp8.curve == pytest.approx(plain.curve, rel=0.05)


def test_plan_predicts_the_memory(trainer):
    measured, planned = measured_and_planned(trainer, 1, HYBRID, LONG)
    assert planned == pytest.approx(measured, rel=0.01)


def test_memory_and_flops_are_linear_in_the_sequence():
    job = f"{LLAMA} {DELTA_NET} {PLANNED} --max-position-embeddings 99999"
    plans = [plan(job, "--seq-length", 16384 * n) for n in (1, 2, 3)]
    for key in ("peak_memory_bytes", "flops_per_step"):
        short, middle, long = (report[key] for report in plans)
        assert long - middle == pytest.approx(middle - short, rel=0.01)


def test_plan_counts_the_parameters_of_the_published_model(tmp_path):
    config = transformers.Qwen3NextConfig()
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        parameters = transformers.Qwen3NextForCausalLM(config).num_parameters()
    job = ["--model-config", tmp_path, PLANNED, "--bf16 --seq-length 512 --zero-stage 3"]
    assert plan(job, "--world-size 64 --moe-expert-parallel-size 64")["parameters"] == parameters


def test_the_search_splits_only_whole_key_heads():
    job = f"{HYBRID} {PLANNED} --linear-num-key-heads 1 --seq-length 32 --global-batch-size 1"
    layouts = plan(job, "--world-size 2 --search")["layouts"]
    assert layouts and all("--pipeline-model-parallel-size 2" in one["flags"] for one in layouts)


@pytest.mark.parametrize(
    ("flags", "ranks", "naming"),
    [
        ("--linear-num-value-heads 6", 1, "--linear-num-value-heads 6"),
        ("--apply-residual-connection-post-layernorm", 1, "--experimental-attention-variant"),
        ("--bf16 --fp8 --kv-channels 16", 1, "--linear-key-head-dim"),
        ("--linear-num-key-heads 1 --ds-sequence-parallel-size 2", 2, "--linear-num-key-heads 1"),
        ("--linear-num-key-heads 1 --context-parallel-size 2", 2, "--context-parallel-size 2"),
    ],
)
def test_refusals(trainer, flags, ranks, naming):
    trainer.refused(HYBRID, flags, naming=naming, ranks=ranks)


def test_the_flags_of_attention_are_reported_if_no_layer_has_it(trainer):
    idle = "--softmax-scale 0.5 --add-qkv-bias --add-attention-output-bias --qk-layernorm"
    log = trainer.train(LLAMA, DELTA_NET, "--train-iters 1", idle)
    (report,) = (line for line in log.stderr.splitlines() if "every layer is a delta net" in line)
    assert all(flag in report for flag in idle.split() if flag.startswith("--"))


def test_its_flags_are_reported_without_a_delta_net(trainer):
    log = trainer.train(LLAMA, "--train-iters 1 --linear-attention-freq 2")
    assert "without --experimental-attention-variant: --linear-attention-freq" in log.stderr
