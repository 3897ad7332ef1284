"""The Hugging Face types qwen2_moe, qwen3_moe and gpt_oss."""

import json

import pytest
import torch

from support.inference import (
    assert_generates_alike,
    assert_same_loss,
    edit_json,
    export,
    load_strict,
    saved,
)
from support.layouts import Layout, assert_matches_one_process
from support.planning import plan
from support.program import refused
from support.random_models import llama_like, starting_from
from support.reference_training import Recipe, assert_trains_alike
from support.training import LLAMA, saving

SIZES = {
    "hidden_size": 36,
    "num_attention_heads": 4,
    "head_dim": 10,
    "intermediate_size": 23,
    "num_experts_per_tok": 3,
    "eos_token_id": None,
}
QWEN = SIZES | {"num_hidden_layers": 3, "num_experts": 5, "moe_intermediate_size": 17}
WINDOW = {"use_sliding_window": True, "sliding_window": 7}
QWEN2 = QWEN | {"shared_expert_intermediate_size": 19}
GPT_OSS = SIZES | {"num_local_experts": 5, "sliding_window": 7, "swiglu_limit": 0.8}
VARIANTS = {
    "qwen2_moe": QWEN2 | WINDOW | {"mlp_only_layers": [1]},
    "qwen2_moe normalised": QWEN2 | {"norm_topk_prob": True, "qkv_bias": False},
    "qwen3_moe": QWEN | {"norm_topk_prob": True},
    "qwen3_moe sparse": QWEN | WINDOW | {"decoder_sparse_step": 2, "attention_bias": True},
    "gpt_oss": GPT_OSS | {"max_position_embeddings": 131072},
}
TYPES = ["qwen2_moe", "qwen3_moe", "gpt_oss"]

EXPERTS = f"""{LLAMA} --num-layers 2 --hidden-size 32 --init-method-std 0.1 --num-experts 4
    --moe-router-topk 2 --train-iters 2 --lr 0.03"""
GPT_OSS_FLAGS = """--softmax-type learnable --add-router-bias --quick-geglu --glu-linear-offset 1
    --activation-func-clamp-value 0.8"""


def variant(name):
    return llama_like(name.split()[0], **VARIANTS[name])


class WithoutBiasDecay(Recipe):
    """gpt-oss stacks its experts' biases into matrices."""

    @staticmethod
    def groups(model):
        decays = {p: p.dim() > 1 and "bias" not in name for name, p in model.named_parameters()}
        return [{"params": [p], "weight_decay": 0.3 * decays[p]} for p in decays]


@pytest.mark.parametrize("name", VARIANTS)
def test_it_trains_like_transformers(trainer, name):
    model = variant(name)
    model.set_experts_implementation("eager")  # The grouped GEMM takes no odd sizes.
    assert_trains_alike(trainer, WithoutBiasDecay(), model, starting_from(model, trainer.folder))


@pytest.mark.parametrize("name", VARIANTS)
def test_an_export_gives_back_the_imported_model(tmp_path, name):
    model = variant(name)
    folder = export(saved(model, tmp_path / "in"), tmp_path / "out")
    again = load_strict(folder, experts_implementation="eager")
    assert type(again) is type(model)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_same_loss(tmp_path / "in", again)


def test_gpt_oss_may_have_more_experts_than_tensors(tmp_path):
    """As the published models do, since one tensor stacks all of a layer's experts."""
    model = llama_like("gpt_oss", **GPT_OSS | {"num_local_experts": 32})
    model.set_experts_implementation("eager")
    folder = saved(model, tmp_path / "model")
    assert_same_loss(folder, model)
    edit_json(folder / "config.json", num_local_experts=4096)
    refused("export", "--load", folder, "--output", tmp_path / "out", naming="too few")


@pytest.mark.parametrize("name", TYPES)
def test_it_generates_like_transformers(tmp_path, name):
    model = variant(name)
    model.set_experts_implementation("eager")
    assert_generates_alike(saved(model, tmp_path / "model"), model, [5, 7, 9], 10)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("qwen2_moe", Layout(pipeline=2, data=2, experts=2, zero=3)),
        ("gpt_oss", Layout(tensor=2, sequence_parallel=True, ulysses=2, experts=2, zero=1)),
    ],
    ids=str,
)
def test_layouts_give_the_run_of_one_process(trainer, name, layout):
    start = starting_from(variant(name), trainer.folder)
    assert_matches_one_process(trainer, layout, start, "--train-iters 4")


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("mixtral", "--moe-ffn-hidden-size 24"),
        ("qwen3_moe", "--qk-layernorm --moe-router-pre-softmax --moe-layer-freq 2"),
        ("qwen2_moe", "--moe-shared-expert-intermediate-size 40 --moe-shared-expert-gate"),
        ("gpt_oss", GPT_OSS_FLAGS),
    ],
)
def test_a_model_from_flags_exports(trainer, tmp_path, kind, flags):
    job = EXPERTS.replace("--swiglu", "") if kind == "gpt_oss" else EXPERTS
    trainer.train(job, flags, saving(tmp_path / "run"))
    model = load_strict(export(tmp_path / "run", tmp_path / "out"))
    assert model.config.model_type == kind
    assert_same_loss(tmp_path / "run", model)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--qk-layernorm --moe-router-topk-scaling-factor 2", "--moe-router-topk-scaling-factor"),
        ("--moe-shared-expert-intermediate-size 40", "--moe-shared-expert-gate"),
        ("--moe-router-pre-softmax", "--moe-router-pre-softmax"),
    ],
)
def test_a_mixture_without_a_type_is_refused_only_at_export(trainer, tmp_path, flags, naming):
    trainer.train(EXPERTS, flags, saving(tmp_path / "run"))
    refused("export", ["--load", tmp_path / "run", "--output", tmp_path / "out"], naming=naming)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3_moe", {"mlp_only_layers": [0, 1, 2]}),
        ("qwen3_moe", {"mlp_only_layers": "none"}),
        ("qwen3_moe", {"use_qk_norm": False}),
        ("gpt_oss", {"swiglu_alpha": 1}),
        ("gpt_oss", {"attention_bias": False}),
    ],
)
def test_an_unsupported_key_is_refused_by_name(trainer, tmp_path, name, changes):
    folder = saved(variant(name), tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    trainer.refused("--init-from", folder, naming=list(changes))


def test_a_new_model_gets_the_balance_loss_of_its_config(trainer, tmp_path):
    folder = saved(variant("qwen3_moe"), tmp_path / "model")
    assert trainer.train("--init-from", folder, "--train-iters 1").column("moe_loss") == [0]
    new = ["--model-config", folder, "--train-iters 1"]
    (loss,) = trainer.train(new).column("moe_loss")
    assert loss == pytest.approx(0.001 * 3, rel=0.5)
    config = json.loads((folder / "config.json").read_text())
    del config["router_aux_loss_coef"]
    (folder / "config.json").write_text(json.dumps(config))
    assert trainer.train(new).column("moe_loss") == [loss]


def test_the_further_keys_of_qwen3_coder_change_nothing(tmp_path):
    model = variant("qwen3_moe")
    model.set_experts_implementation("eager")
    folder = saved(model, tmp_path / "model")
    keys = {"qkv_bias": False, "use_qk_norm": True, "shared_expert_intermediate_size": 0}
    edit_json(folder / "config.json", **keys)
    assert_same_loss(folder, model)


QWEN3_30B_A3B = {"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128}
GPT_OSS_120B = {"model_type": "gpt_oss", "experts_per_token": 4, "initial_context_length": 4096}


@pytest.mark.parametrize(
    ("config", "parameters"),
    [(QWEN3_30B_A3B, 30_532_122_624), (GPT_OSS_120B, 116_829_156_672)],
    ids=["Qwen3-30B-A3B", "gpt-oss-120b"],
)
def test_plan_gives_the_published_size(tmp_path, config, parameters):
    """Their other sizes are the defaults of their types."""
    (tmp_path / "config.json").write_text(json.dumps(config))
    job = """--seq-length 4096 --micro-batch-size 1 --global-batch-size 128 --bf16 --device cuda
        --world-size 128 --expert-model-parallel-size 16 --zero-stage 3 --checkpoint-activations
        --train-iters 1 --lr 1e-4"""
    report = plan("--model-config", tmp_path, job)
    assert (report["parameters"], report["fits"]) == (parameters, True)


def test_the_search_finds_a_layout_for_a_published_model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_30B_A3B))
    job = """--seq-length 4096 --global-batch-size 16 --bf16 --gpu h100 --world-size 16
        --train-iters 1 --lr 1e-4"""
    best = plan("--model-config", tmp_path, job, "--search")["layouts"][0]
    assert plan("--model-config", tmp_path, job, best["flags"])["fits"]
