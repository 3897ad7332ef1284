"""Every key of a config.json is honoured, harmless or refused, as transformers itself shows."""

import dataclasses
import json
import shutil
import subprocess
from functools import partial

import pytest
import torch
import transformers

from support.bert_t5_bart import bart, bert, t5
from support.inference import IDS, assert_same_loss, edit_json, saved
from support.program import ROOT, command, refused
from support.random_models import bloom, gpt2, llama, llama_like
from support.reference_deepseek import deepseek

PUBLISHED = sorted((ROOT / "tests" / "data" / "hugging_face").glob("*.json"))
SMALL = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8, "head_dim": 8}
WINDOW = {"sliding_window": 4, "use_sliding_window": True, "max_window_layers": 0}
EXPERTS = SMALL | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
SHARED = {"shared_expert_intermediate_size": 8}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
HYBRID |= {"linear_key_head_dim": 4, "linear_value_head_dim": 4}
MODELS = {
    "gpt2": gpt2,
    "llama": lambda: llama(**SMALL),
    "mistral": lambda: llama_like("mistral", **SMALL, sliding_window=4),
    "mixtral": lambda: llama_like("mixtral", **SMALL, num_local_experts=4),
    "qwen2": lambda: llama_like("qwen2", **SMALL | WINDOW),
    "qwen3": lambda: llama_like("qwen3", **SMALL),
    **{
        kind: partial(llama_like, kind, **SMALL, pad_token_id=5)
        for kind in ["phi3", "smollm3", "olmo2"]
    },
    **{
        kind: partial(llama_like, kind, **SMALL, pad_token_id=5, sliding_window=4)
        for kind in ["ministral", "olmo3", "gemma2", "gemma3_text"]
    },
    "qwen2_moe": lambda: llama_like("qwen2_moe", **EXPERTS | SHARED | WINDOW),
    "qwen3_moe": lambda: llama_like("qwen3_moe", **EXPERTS | WINDOW),
    "qwen3_next": lambda: llama_like("qwen3_next", **EXPERTS | SHARED | HYBRID),
    "gpt_oss": lambda: llama_like("gpt_oss", **SMALL, num_local_experts=5, sliding_window=4),
    "deepseek_v3": deepseek,
    "bloom": bloom,
    "roberta": lambda: bert(transformers.RobertaForMaskedLM),
    "bert": bert,
    "megatron-bert": lambda: bert(transformers.MegatronBertForPreTraining),
    "t5": t5,
    "bart": bart,
}

# Another value for each key whose own does not suggest one.
OTHER_VALUES = {
    "activation_function": "relu",
    "architectures": ["Other"],
    "attn_logit_softcapping": 3.0,
    "dense_act_fn": "gelu",
    "dtype": "float64",
    "feed_forward_proj": "gelu",
    "final_logit_softcapping": 3.0,
    "hidden_act": "relu",
    "hidden_activation": "relu",
    "id2label": {"0": "a", "1": "b"},
    "label2id": {"a": 0, "b": 1},
    "layer_types": ["full_attention", "sliding_attention"],
    "mlp_only_layers": [0],
    "no_rope_layers": [0, 1],
    "problem_type": "regression",
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
    "summary_activation": "tanh",
    "summary_type": "last",
    "transformers_version": "5.0.0",
}
# These models load, and only training is refused.
UNBUILT_DROPOUTS = {"embd_pdrop", "resid_pdrop", "activation_dropout"}


def other_value(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if isinstance(value, bool):
        return not value
    if isinstance(value, float) or "dropout" in key:
        return 0.25
    assert value is None or isinstance(value, int), f"{key} needs an entry in OTHER_VALUES"
    return value - 1 if value and value > 1 else 3


@torch.no_grad()
def logits_of(folder, like, is_training):
    """Logits of the folder's config with the weights of `like`, or None if they do not fit."""
    config = transformers.AutoConfig.from_pretrained(folder)
    config.return_dict = True  # Their own models fail without it.
    config._experts_implementation = "eager"  # The grouped GEMM takes no odd sizes.
    is_decoder = type(like).__name__.endswith("CausalLM")  # Its config may choose another class.
    model = (transformers.AutoModelForCausalLM.from_config if is_decoder else type(like))(config)
    weights = like.state_dict()
    if {k: v.shape for k, v in model.state_dict().items()} != {
        k: v.shape for k, v in weights.items()
    }:
        return None
    model.load_state_dict(weights)
    ids = IDS[None, :24] % 50
    torch.manual_seed(0)
    more = {"decoder_input_ids": ids} if like.config.is_encoder_decoder else {}
    output = model.float().train(is_training)(ids, use_cache=False, **more)
    return output.prediction_logits if "prediction_logits" in output else output.logits


@pytest.mark.parametrize("name", MODELS)
def test_each_field_is_refused_or_round_trips_with_its_effect(tmp_path, name):
    model = MODELS[name]()
    folder, out = saved(model, tmp_path / "model"), tmp_path / "out"
    whole = json.loads(model.config.to_json_string(use_diff=False))
    keys = {field.name for field in dataclasses.fields(model.config)}
    keys |= {*model.config.attribute_map, *whole} - {"model_type"}
    keys |= {"layer_types"} if "rope_parameters" in keys and name != "deepseek_v3" else set()
    if name != "llama":  # One model shows what all inherit.
        keys -= {*transformers.PreTrainedConfig().to_dict()} - {"is_encoder_decoder"}
    for key in ["", *sorted(key for key in keys if not key.startswith("_"))]:
        change = {key: other_value(key, getattr(model.config, key, None))} if key else {}
        (folder / "config.json").write_text(json.dumps(whole | change))
        line = command("export", "--load", folder, "--output", out)
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode != 0:
            assert key and done.returncode == 2 and "unknown key" not in done.stderr, done.stderr
            continue
        is_training = key not in UNBUILT_DROPOUTS
        theirs = logits_of(folder, model, is_training)
        assert theirs is not None, key
        assert torch.equal(logits_of(out, model, is_training), theirs), key


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_a_published_config_is_accepted(tmp_path, path):
    """The weights are looked for only after the config has been read."""
    shutil.copy(path, tmp_path / "config.json")
    refused("export", "--load", tmp_path, "--output", tmp_path / "out", naming="has no weights")


@pytest.mark.parametrize(
    ("changes", "naming"),
    [
        ({"layer_types": ["chunked_attention"] * 2}, ["layer_types", "chunked_attention"]),
        ({"attention_chunk_size": 8, "scale_emb": 2}, ["attention_chunk_size, scale_emb"]),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, ["full_attention"]),
        ({"auto_map": {"AutoModel": "modeling.Model"}}, ["auto_map"]),
    ],
    ids=["other layers", "unknown", "rope by layer", "own code"],
)
def test_unknown_and_unsupported_keys_are_named(tmp_path, changes, naming):
    edit_json(saved(MODELS["mistral"](), tmp_path) / "config.json", **changes)
    refused("export", "--load", tmp_path, "--output", tmp_path / "out", naming=naming)


def test_stray_keys_that_change_nothing_are_accepted(tmp_path):
    folder = saved(MODELS["llama"](), tmp_path / "model")
    text = {"min_p": 0.1, "model_max_length": 64, "tokenizer_padding_side": "right"}
    edit_json(folder / "config.json", sliding_window=4, auto_map={}, **text)
    assert_same_loss(folder, transformers.AutoModelForCausalLM.from_pretrained(folder))


@pytest.mark.parametrize("kind", ["full_attention", "sliding_attention"])
def test_layer_types_decide_mistrals_window(tmp_path, kind):
    folder = saved(MODELS["mistral"](), tmp_path / "model")
    edit_json(folder / "config.json", layer_types=[kind, kind])
    assert_same_loss(folder, transformers.AutoModelForCausalLM.from_pretrained(folder))


def test_training_does_not_silently_ignore_a_dropout(trainer, tmp_path):
    trainer.defaults = "--seq-length 8 --micro-batch-size 1 --train-iters 1 --lr 0 --eval-iters 0"
    start = ["--init-from", saved(gpt2(embd_pdrop=0.3), tmp_path / "model")]
    trainer.refused(start, naming=["embd_pdrop", "--hidden-dropout"])
    assert trainer.train(start, "--hidden-dropout 0.1").steps
