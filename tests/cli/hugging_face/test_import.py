"""Importing model folders that transformers wrote."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.inference import IDS, assert_same_loss, edit_json, export, load_strict, saved
from support.program import refused
from support.random_models import gpt2, llama

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 1.5,
    "high_freq_factor": 6.0,
    "original_max_position_embeddings": 64,
}

MODELS = {
    "gpt2": gpt2,
    "gpt2 untied": lambda: gpt2(tie_word_embeddings=False, n_inner=77, layer_norm_epsilon=0.01),
    "gpt2 exact gelu": lambda: gpt2(activation_function="gelu"),
    "gpt2 squared relu": lambda: gpt2(activation_function="relu2"),
    "gpt2 of several bands": lambda: gpt2(n_layer=1, n_inner=17000),
    "llama 1 key head": lambda: llama(num_key_value_heads=1),
    "llama 2 key heads, tied": lambda: llama(tie_word_embeddings=True),
    "llama 8 key heads": lambda: llama(num_key_value_heads=8, rms_norm_eps=0.01),
    "llama biases": lambda: llama(attention_bias=True, mlp_bias=True, head_dim=14),
    "llama 3": lambda: llama(rope_parameters=LLAMA3 | {"rope_theta": 500.0}),
}


def edit_tensors(folder, edit):
    tensors = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    save_file(edit(tensors), folder / "model.safetensors", {"format": "pt"})
    return folder


def assert_same_tensors(folder, other):
    def read(at):
        return {k: v for path in at.glob("*.safetensors") for k, v in load_file(path).items()}

    torch.testing.assert_close(read(folder), read(other), rtol=0, atol=0)


def assert_refused(folder, *naming):
    refused("export", "--load", folder, "--output", folder / "out", naming=naming)
    assert not list(folder.glob("out*"))


@pytest.mark.parametrize("name", MODELS)
def test_an_imported_model_has_the_same_loss_and_round_trips(tmp_path, name):
    model = MODELS[name]()
    folder = saved(model, tmp_path / "model")
    assert_same_loss(folder, model)
    back = export(folder, tmp_path / "back")
    assert_same_tensors(back, folder)
    assert torch.equal(load_strict(back)(IDS[None]).logits, model(IDS[None]).logits)


@pytest.mark.parametrize("make", [gpt2, llama])
@pytest.mark.parametrize(("dtype", "word"), [(torch.bfloat16, "bf16"), (torch.float16, "fp16")])
def test_sharded_16_bit_weights(tmp_path, make, dtype, word):
    folder = saved(make().to(dtype), tmp_path / "model", max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 3
    assert_same_loss(folder, load_strict(folder, dtype=torch.float32))
    assert_same_tensors(export(folder, tmp_path / "back", "--dtype", word), folder)


def test_config_keys_of_transformers_4(tmp_path):
    model = MODELS["llama 3"]()
    config = saved(model, tmp_path / "model") / "config.json"
    edit_json(config, rope_parameters=None, head_dim=None, rope_theta=500, rope_scaling=LLAMA3)
    config.write_text(config.read_text(), encoding="utf-8-sig")
    frequencies = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)}
    assert_same_loss(edit_tensors(config.parent, lambda tensors: tensors | frequencies), model)


def test_keys_without_a_prefix_and_mask_buffers(tmp_path):
    model = gpt2()
    buffers = {
        "h.0.attn.bias": torch.ones(1, 1, 128, 128, dtype=torch.bool),
        "h.0.attn.masked_bias": torch.tensor(-1e4),
    }
    folder = saved(model.transformer, tmp_path / "model")
    assert_same_loss(edit_tensors(folder, lambda tensors: tensors | buffers), model)


def test_a_tied_head_that_was_saved_too_or_instead(tmp_path):
    model = llama(tie_word_embeddings=True)
    folder, words = saved(model, tmp_path / "model"), "model.embed_tokens.weight"
    head = model.lm_head.weight.data
    edit_tensors(folder, lambda tensors: tensors | {"lm_head.weight": head + 1})
    assert_refused(folder, "lm_head.weight", "tie_word_embeddings")
    edit_tensors(folder, lambda tensors: tensors | {"lm_head.weight": head})
    assert_same_loss(folder, model)
    edit_tensors(folder, lambda tensors: {k: v for k, v in tensors.items() if k != words})
    assert_same_loss(folder, model)


@pytest.mark.parametrize(
    ("make", "key", "value"),
    [
        (gpt2, "model_type", "falcon"),
        (gpt2, "activation_function", "mish"),
        (gpt2, "scale_attn_weights", False),
        (gpt2, "scale_attn_by_inverse_layer_idx", True),
        (gpt2, "add_cross_attention", True),
        (gpt2, "n_head", 7),
        (gpt2, "n_layer", "2"),
        (gpt2, "n_embd", 0),
        (llama, "hidden_act", "gelu"),
        (llama, "attention_bias", True),
        (llama, "partial_rotary_factor", 0.5),
        (llama, "head_dim", 7),
        (llama, "is_causal", False),
        (llama, "quantization_config", {"bits": 4}),
        (llama, "rope_scaling", "yes"),
        (llama, "vocab_size", 1e30),
    ],
)
def test_an_unsupported_setting_is_named(tmp_path, make, key, value):
    edit_json(saved(make(), tmp_path) / "config.json", **{key: value})
    assert_refused(tmp_path, "config.json", key)


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_unsupported_rope_scaling_is_named(tmp_path, key):
    edit_json(saved(llama(), tmp_path) / "config.json", **{key: {"type": "dynamic", "factor": 2.0}})
    assert_refused(tmp_path, "dynamic")


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("model.layers.1.self_attn.k_proj.weight", None, "lacks"),
        ("lm_head.weight", None, "lacks"),
        ("model.layers.0.mlp.up_proj.weight", torch.ones(64, 176), "[64, 176]"),
        ("model.norm.weight", torch.ones(64, dtype=torch.int8), "I8"),
        ("model.layers.0.self_attn.q_norm.weight", torch.ones(8), "no use"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, key, value, reason):
    def edit(tensors):
        return {k: v for k, v in (tensors | {key: value}).items() if v is not None}

    assert_refused(edit_tensors(saved(llama(), tmp_path), edit), key, reason)


def test_a_wrong_shard_is_named(tmp_path):
    folder = saved(llama(), tmp_path, max_shard_size="200KB")
    shard = max(folder.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])
    assert_refused(folder, shard, "cut short")
    shard.unlink()
    assert_refused(folder, shard)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"lm_head.weight": "../elsewhere"}}))
    assert_refused(folder, index, "../elsewhere")
    index.unlink()
    assert_refused(folder, "no weights")
    (folder / "pytorch_model.bin").touch()
    assert_refused(folder, "pytorch_model.bin", "save_pretrained")
