"""DeepSeek-V3, and its multi-head latent attention (MLA) and multi-token prediction (MTP)."""

import json

import pytest
import torch
from safetensors.torch import load_file

from support.inference import (
    assert_generates_alike,
    assert_same_loss,
    edit_json,
    export,
    load_strict,
    saved,
)
from support.layouts import SGD, UNEVEN, Layout, assert_same_curves
from support.planning import plan
from support.program import ROOT, refused, run
from support.random_models import starting_from
from support.reference_deepseek import WithMtp, deepseek
from support.reference_training import TOLERANCE, Recipe, assert_trains_alike
from support.token_files import numbered
from support.training import EOD_FLAGS, GPT2, LLAMA, resuming, saving, stored_bytes, weights

FIXED_BIAS = "--moe-router-bias-update-rate 0"
LATENT = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --ffn-hidden-size 48
    --vocab-size 257 --max-position-embeddings 128 --swiglu --normalization rmsnorm
    --disable-bias-linear --untie-embeddings-and-output-weights --multi-latent-attention
    --qk-layernorm --q-lora-rank 11 --kv-lora-rank 9 --qk-head-dim 5 --qk-pos-emb-head-dim 4
    --v-head-dim 7 --init-method-std 0.1"""
EXPERTS = """--num-experts 4 --moe-layer-freq [0,1] --moe-router-topk 2 --moe-ffn-hidden-size 10
    --moe-router-score-function sigmoid --moe-router-enable-expert-bias
    --moe-shared-expert-intermediate-size 10 --moe-router-load-balancing-type seq_aux_loss
    --moe-loss-coeff 0.01"""
YARN = {
    "rope_type": "yarn",
    "rope_theta": 100,
    "factor": 256.0,
    "original_max_position_embeddings": 16,
    "mscale": 0.5,
    "mscale_all_dim": 0.9,
}
FPDT = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 20"

each_variant = pytest.mark.parametrize(
    "changes",
    [
        {"rope_parameters": YARN, "attention_bias": True},
        {
            "q_lora_rank": None,
            "v_head_dim": 15,
            "rope_interleave": False,
            "attention_bias": True,
            "norm_topk_prob": False,
            "tie_word_embeddings": True,
        },
    ],
    ids=["yarn", "direct queries and wide values"],
)


def load_deepseek(folder):
    return load_strict(folder, experts_implementation="eager")


def tensors_in(folder):
    return load_file(folder / "model.safetensors")


@each_variant
def test_it_trains_like_transformers(trainer, changes):
    model = deepseek(**changes)
    assert_trains_alike(trainer, Recipe(), model, FIXED_BIAS, starting_from(model, trainer.folder))


@each_variant
def test_an_export_gives_back_the_imported_model(tmp_path, changes):
    model = deepseek(**changes)
    again = load_deepseek(export(saved(model, tmp_path / "in"), tmp_path / "out"))
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_same_loss(tmp_path / "in", again)


@pytest.mark.parametrize(("depths", "eod_flags"), [(1, ""), (2, EOD_FLAGS)], ids=["one", "two"])
def test_mtp_trains_like_the_reference(trainer, depths, eod_flags):
    model, recipe = WithMtp(depths), Recipe(eod_flags=eod_flags)
    flags = [recipe.flags, FIXED_BIAS, starting_from(model, trainer.folder)]
    log = trainer.train(flags, "--mtp-loss-scaling-factor 0.7")
    samples = trainer.samples(flags, "--count", recipe.updates * recipe.batch)
    expected = recipe.follow(model, samples, lambda _, batch: model.losses(recipe, batch, 0.7))
    for name, column in expected.items():
        assert log.column(name) == pytest.approx(column, rel=TOLERANCE), name


def test_mtp_tensors_are_exported_and_change_no_prediction(tmp_path):
    model = WithMtp(2, eos_token_id=None)
    folder = saved(model, tmp_path / "in")
    again = export(folder, tmp_path / "out")
    torch.testing.assert_close(tensors_in(again), tensors_in(folder), rtol=0, atol=0)
    assert json.loads((again / "config.json").read_text())["num_nextn_predict_layers"] == 2
    assert_same_loss(again, model.main)
    assert_generates_alike(again, model.main, [5, 7, 9], 8)


def test_a_folder_without_its_mtp_tensors_loads_without_mtp(trainer):
    start = starting_from(deepseek(num_nextn_predict_layers=1), trainer.folder)
    log = trainer.train(start, "--train-iters 1")
    assert "without multi-token prediction" in log.stderr
    assert "mtp_loss" not in log.steps[0]
    more = trainer.arguments(start, "--mtp-num-layers 1")
    for command in "train", "plan":
        refused(command, more, naming=["--mtp-num-layers 1", "has weights for 0"])


def test_mtp_can_be_left_out_of_a_loaded_model(trainer):
    job = [starting_from(WithMtp(1), trainer.folder), "--train-iters 1"]
    whole, without = trainer.train(job), trainer.train(job, "--mtp-num-layers 0")
    assert without.column("lm_loss") == whole.column("lm_loss")
    assert "mtp_loss" in whole.steps[0] and "mtp_loss" not in without.steps[0]


@pytest.mark.parametrize("experts", ["", EXPERTS], ids=["dense", "experts"])
def test_a_model_from_flags_exports(trainer, tmp_path, experts):
    trainer.train(LATENT, experts, "--train-iters 2", saving(tmp_path / "run"))
    model = load_deepseek(export(tmp_path / "run", tmp_path / "out"))
    assert model.config.model_type == "deepseek_v3"
    assert_same_loss(tmp_path / "run", model)


def test_other_types_are_exported_without_their_mtp_layers(trainer, tmp_path):
    trainer.train(LLAMA, "--mtp-num-layers 1 --train-iters 1", saving(tmp_path / "run"))
    done = run("export", "--load", tmp_path / "run", "--output", tmp_path / "out")
    assert "multi-token prediction" in done.stderr
    assert_same_loss(tmp_path / "run", load_strict(tmp_path / "out"))


@pytest.mark.parametrize(
    ("model", "layout", "more"),
    [
        (f"{LATENT} {EXPERTS}", Layout(pipeline=2, ulysses=2, experts=2, zero=3), ""),
        (
            f"{LATENT} {EXPERTS}",
            Layout(tensor=2, sequence_parallel=True, pipeline=2, zero_bubble=True),
            "--recompute-granularity selective",
        ),
        (LATENT, Layout(tensor=2, ulysses=2, zero=2), FPDT),
        (f"{LATENT} {EXPERTS}", Layout(context=2, experts=2), ""),
        (
            GPT2,
            Layout(pipeline=2, layers_per_chunk=1, data=2, zero=3),
            "--recompute-granularity full --offload-optimizer cpu",
        ),
    ],
    ids=["ulysses and experts", "sequence parallel", "fpdt", "context", "tied gpt2"],
)
def test_layouts_give_the_run_of_one_process(trainer, model, layout, more):
    job = [model, UNEVEN, SGD, "--mtp-num-layers 2 --seq-length 17 --train-iters 3"]
    job += ["--micro-batch-size 3 --mtp-loss-scaling-factor 1"]
    alone, spread = trainer.train(job), layout.train(trainer, job, more)
    assert_same_curves(spread, alone)
    assert spread.column("mtp_loss") == pytest.approx(alone.column("mtp_loss"), rel=1e-5)


def test_it_resumes_bit_for_bit_in_fp8(trainer, tmp_path):
    job = [LATENT, EXPERTS, "--mtp-num-layers 1 --bf16 --fp8 --train-iters 4"]
    trainer.refused(job, naming=["--fp8", "multiple of 16"])
    sizes = """q-lora-rank kv-lora-rank qk-head-dim qk-pos-emb-head-dim v-head-dim
        moe-ffn-hidden-size moe-shared-expert-intermediate-size"""
    job += [f"--{size} 16" for size in sizes.split()]
    trainer.train(job, saving(tmp_path / "unbroken"))
    trainer.train(job, resuming(tmp_path / "resumed"), "--exit-interval 2")
    trainer.train(job, resuming(tmp_path / "resumed"))
    assert stored_bytes(tmp_path / "resumed") == stored_bytes(tmp_path / "unbroken")
    assert weights(tmp_path / "resumed")["mtp.0.router.expert_bias"].any()


def test_qk_clip_brings_the_largest_logit_to_its_threshold(trainer):
    same_samples = numbered(trainer.folder / "same", [5] * 20)
    job = "--num-layers 1 --lr 1e-12 --train-iters 2 --qk-clip --qk-clip-threshold 0.01"
    before, after = trainer.train(LATENT, job, "--data-path", same_samples).column(
        "max_attention_logit"
    )
    assert before > 0.02 and after == pytest.approx(0.01, rel=1e-4)


def test_plan_counts_the_published_parameters():
    config = ROOT / "tests" / "data" / "jobs" / "deepseek-v3.json"
    job = """--seq-length 4096 --bf16 --lr 2e-4 --train-iters 10 --gpu h100 --world-size 2048
        --micro-batch-size 1 --global-batch-size 15360 --pipeline-model-parallel-size 16
        --moe-expert-parallel-size 64 --zero-stage 1 --recompute-granularity full"""
    report = plan("--model-config", config, job)
    assert report["parameters"] == 671_026_404_352
    assert report["mtp_parameters"] == 11_610_067_968
    assert report["fits"]


@pytest.mark.parametrize(
    "flags",
    [
        "--num-key-value-heads 2",
        "--kv-channels 8",
        "--qk-pos-emb-head-dim 3",
        "--apply-residual-connection-post-layernorm",
        "--mtp-num-layers 1000",
    ],
)
def test_bad_flags_are_refused(trainer, flags):
    trainer.refused(LATENT, flags, naming=flags.split()[0])


def test_flags_without_effect_are_reported(trainer):
    log = trainer.train(GPT2, "--train-iters 1 --v-head-dim 8 --mtp-loss-scaling-factor 1")
    assert "no effect without --multi-latent-attention: --v-head-dim" in log.stderr
    assert "no effect without --mtp-num-layers: --mtp-loss-scaling-factor" in log.stderr


def test_keys_that_would_change_the_model_are_refused(tmp_path):
    folder = saved(deepseek(), tmp_path / "in")
    config = (folder / "config.json").read_text()
    changes = {
        "scoring_func": "softmax",
        "topk_method": "greedy",
        "moe_layer_freq": 2,
        "num_key_value_heads": 2,
        "first_k_dense_replace": -1,
        "auto_map": {"AutoModelForCausalLM": "modeling_other.Other"},
    }
    for key, value in changes.items():
        (folder / "config.json").write_text(config)
        edit_json(folder / "config.json", **{key: value})
        refused("export", "--load", folder, "--output", tmp_path / "out", naming=key)
