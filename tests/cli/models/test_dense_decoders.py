"""Dense decoders after Llama, and the pieces that they are made of."""

import json

import pytest
import torch
import transformers

from support.inference import (
    IDS,
    assert_generates_alike,
    assert_same_loss,
    edit_json,
    export,
    load_strict,
    saved,
)
from support.layouts import Layout, assert_matches_one_process, each_layout
from support.program import refused
from support.random_models import bloom, llama, llama_like, starting_from
from support.reference_training import Recipe, assert_trains_alike
from support.training import DROPOUT, GPT2, LLAMA, results, resuming, saving, weights

ODD = {
    "num_hidden_layers": 3,
    "hidden_size": 36,
    "num_attention_heads": 6,
    "head_dim": 12,
    "intermediate_size": 53,
    "max_position_embeddings": 128,
    "pad_token_id": 5,
}
WINDOWS = {
    "sliding_window": 7,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
LINEAR = {"rope_type": "linear", "factor": 3.0, "rope_theta": 70.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
YARN |= {"rope_theta": 30.0, "beta_fast": 3.0, "beta_slow": 0.7}
LONGROPE = {"rope_type": "longrope", "rope_theta": 90.0, "partial_rotary_factor": 0.5}
LONGROPE |= {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 3.0]}
GEMMA = WINDOWS | {"query_pre_attn_scalar": 5, "final_logit_softcapping": 2.0}


def by_layer_type(full, window_base):
    sliding = {"rope_type": "default", "rope_theta": window_base}
    return {"full_attention": dict(full), "sliding_attention": sliding}


def phi3(**changes):
    """Its config checks the number of factors against the hidden size, whatever head_dim is."""
    return odd("phi3", hidden_size=72, rope_parameters=dict(LONGROPE), **changes)


def odd(kind, **changes):
    return llama_like(kind, **ODD | changes)


def gemma(kind, **changes):
    """With gains around 2, PyTorch's own fp32 would differ from its fp64 by more than 1e-4."""
    model = odd(kind, **changes)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data -= 1
    return model


MODELS = {
    "phi3 long": lambda: phi3(original_max_position_embeddings=16, sliding_window=9),
    "phi3 short": lambda: phi3(original_max_position_embeddings=100),
    "smollm3": lambda: odd(
        "smollm3", no_rope_layers=[1, 0, 1], use_sliding_window=True, sliding_window=7
    ),
    "olmo2": lambda: odd("olmo2", attention_bias=True),
    "olmo3": lambda: odd("olmo3", **WINDOWS, rope_parameters=by_layer_type(YARN, 30.0)),
    "gemma2": lambda: gemma("gemma2", **GEMMA, attn_logit_softcapping=3.0, attention_bias=True),
    "gemma3_text": lambda: gemma(
        "gemma3_text", **GEMMA, rope_parameters=by_layer_type(LINEAR, 9.0)
    ),
    "ministral": lambda: odd("ministral", **WINDOWS, rope_parameters=dict(LINEAR)),
    "bloom": bloom,
    "bloom with a normed residual": lambda: bloom(apply_residual_connection_post_layernorm=True),
    "qwen3 with windows and YaRN": lambda: odd(
        "qwen3",
        attention_bias=True,
        use_sliding_window=True,
        sliding_window=7,
        max_window_layers=1,
        rope_parameters=YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5},
    ),
}

SIZES = "--num-layers 3 --hidden-size 36 --num-attention-heads 6 --ffn-hidden-size 53"
SMALL_LLAMA = f"{LLAMA} {SIZES} --init-method-std 0.1"
WINDOW_FLAGS = "--sliding-window 7 --window-attn-skip-freq 2"
OLMO = f"{SMALL_LLAMA} --branch-norms output --qk-layernorm --qk-layernorm-across-heads"
GEMMA_FLAGS = f"{SMALL_LLAMA.replace('--swiglu', '--geglu')} --branch-norms both --scale-embeddings"
BLOOM = "--position-embedding-type alibi --embed-layernorm"
ZERO_CENTERED = "--layernorm-zero-centered-gamma"
FROM_FLAGS = {
    "llama": f"{SMALL_LLAMA} {ZERO_CENTERED} --rope-type yarn --rotary-scaling-factor 4",
    "ministral": f"{SMALL_LLAMA} --window-size 6,0 --window-attn-skip-freq [0]+[1]*2",
    "qwen2": f"{SMALL_LLAMA} {WINDOW_FLAGS} --add-qkv-bias",
    "smollm3": f"{SMALL_LLAMA} --no-rope-freq 2 --rotary-seq-len-interpolation-factor 2",
    "olmo2": OLMO,
    "olmo3": f"{OLMO} {WINDOW_FLAGS}",
    "gemma2": f"{GEMMA_FLAGS} --softmax-scale 0.25",
    "gemma3_text": f"{GEMMA_FLAGS} {WINDOW_FLAGS} --qk-layernorm --rotary-window-theta 9",
    "bloom": f"{GPT2} {SIZES} --ffn-hidden-size 144 {BLOOM}",
}
MIXTURE = f"""{SMALL_LLAMA} {WINDOW_FLAGS} {ZERO_CENTERED} --branch-norms both --scale-embeddings
    --embed-layernorm --qk-layernorm --qk-layernorm-across-heads --add-qkv-bias --no-rope-freq 3
    --add-attention-output-bias --rotary-scaling-factor 4 --rotary-window-theta 9 --train-iters 4"""


def type_of(folder):
    return json.loads((folder / "config.json").read_text())["model_type"]


@pytest.mark.parametrize("name", MODELS)
def test_each_type_round_trips_and_trains_like_transformers(trainer, tmp_path, name):
    model = MODELS[name]()
    flags = starting_from(model, tmp_path)
    back = load_strict(export(tmp_path / "start", tmp_path / "back"))
    assert type(back) is type(model)
    torch.testing.assert_close(back.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(back(IDS[None]).logits, model(IDS[None]).logits)
    assert_trains_alike(trainer, Recipe(batch=4), model, flags)


@pytest.mark.parametrize("name", ["phi3 short", "olmo3", "gemma3_text", "bloom"])
def test_generation_follows_transformers(tmp_path, name):
    model = MODELS[name]()
    model.generation_config.eos_token_id = model.config.eos_token_id = None
    assert_generates_alike(saved(model, tmp_path / "model"), model, [6, 7, 9], 12)


@pytest.mark.parametrize("kind", FROM_FLAGS)
def test_a_model_from_flags_is_exported_as_the_type_with_its_pieces(trainer, tmp_path, kind):
    trainer.train(FROM_FLAGS[kind], "--train-iters 2 --lr 0.02", saving(tmp_path / "run"))
    folder = export(tmp_path / "run", tmp_path / "out")
    assert type_of(folder) == kind
    assert_same_loss(tmp_path / "run", load_strict(folder))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("phi3", {}),
        ("mistral", {"sliding_window": None}),
        ("ministral", {}),
        ("smollm3", {}),
        ("olmo3", {"layer_types": ["full_attention"] * 3}),
    ],
)
def test_a_trained_model_keeps_its_type_where_an_older_one_would_do(trainer, kind, changes):
    run = trainer.folder / "run"
    trainer.train(
        starting_from(odd(kind, **changes), trainer.folder), "--train-iters 1", saving(run)
    )
    folder = export(run, trainer.folder / "out")
    assert type_of(folder) == kind
    assert_same_loss(run, load_strict(folder))


def test_a_model_that_outgrows_its_type_is_exported_as_another(trainer, tmp_path):
    """Phi-3 has no YaRN."""
    job = [starting_from(odd("phi3"), tmp_path), "--train-iters 1 --rotary-scaling-factor 4"]
    trainer.train(job, saving(tmp_path / "run"))
    folder = export(tmp_path / "run", tmp_path / "out")
    assert type_of(folder) == "llama"
    assert_same_loss(tmp_path / "run", load_strict(folder))


def test_a_multimodal_gemma_3_gives_its_language_model(trainer, tmp_path):
    text = MODELS["gemma3_text"]()
    text.config.final_logit_softcapping = None  # As published.
    vision = {"num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 1}
    vision |= {"intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=text.config, vision_config=vision, mm_tokens_per_image=1
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.model.language_model.load_state_dict(text.model.state_dict())
    folder = saved(model, tmp_path / "model")
    assert_same_loss(folder, model)
    back = load_strict(export(folder, tmp_path / "out"))
    torch.testing.assert_close(back.state_dict(), text.state_dict(), rtol=0, atol=0)
    assert trainer.train("--model-config", folder, "--train-iters 1").steps


def test_zero_centered_norms_keep_small_weights_in_bf16(trainer, tmp_path):
    """In bf16, 1 + w would be 1 for each of these."""
    model = odd("gemma2")
    losses = []
    for weight in (0, 2**-9):
        for name, parameter in model.named_parameters():
            if "norm" in name:
                torch.nn.init.constant_(parameter, weight)
        job = [starting_from(model, tmp_path), "--bf16 --train-iters 1 --lr 0"]
        losses += trainer.train(job, saving(tmp_path / f"run {weight}")).column("lm_loss")
    assert losses[0] != losses[1]
    assert (weights(tmp_path / f"run {weight}")["final_norm.gain"] == weight).all()


@each_layout(
    Layout(tensor=3, sequence_parallel=True),  # Its ranks share key/value heads.
    Layout(tensor=2, data=2, zero=3),
    Layout(pipeline=2, ulysses=2),
)
def test_a_mixture_of_the_pieces_matches_one_process(trainer, layout):
    assert_matches_one_process(trainer, layout, MIXTURE, DROPOUT)


def test_a_mixture_recomputes_and_resumes_bit_for_bit_but_is_not_exported(trainer, tmp_path):
    whole = trainer.train(MIXTURE, DROPOUT)
    job = [MIXTURE, DROPOUT, "--exit-interval 2", resuming(tmp_path / "run")]
    first = trainer.train(job, "--recompute-granularity full")
    assert results(first, trainer.train(job, "--recompute-granularity selective")) == results(whole)
    trainer.refused("--load", tmp_path / "run", "--no-rope-freq 2", naming="--no-rope-freq")
    request = ["--load", tmp_path / "run", "--output", tmp_path / "out"]
    refused("export", request, naming=["gemma3_text", "--embed-layernorm", "--no-rope-freq"])


def test_yarn_extends_the_context_of_a_trained_model(trainer, tmp_path):
    model = llama(max_position_embeddings=16)
    longer = "--max-position-embeddings 128 --rotary-scaling-factor 8 --yarn-beta-fast 2"
    job = [starting_from(model, tmp_path), longer, "--train-iters 1"]
    assert (
        "--rotary-scaling-factor 8 changes" in trainer.train(job, saving(tmp_path / "run")).stderr
    )
    extended = load_strict(export(tmp_path / "run", tmp_path / "out"))
    rope = extended.config.rope_parameters
    assert (rope["original_max_position_embeddings"], rope["beta_fast"]) == (16, 2)
    assert_same_loss(tmp_path / "run", extended)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--no-rope-freq [0,1]", ["--no-rope-freq", "2 entries"]),
        ("--no-rope-freq 0", ["--no-rope-freq", "positive"]),
        ("--no-rope-freq [0,2,1]", "--no-rope-freq"),
        ("--sliding-window 4 --window-attn-skip-freq 1", "--window-attn-skip-freq"),
        ("--window-size 4,4", "--window-size"),
        ("--window-size 4,0 --sliding-window 4", ["--window-size", "--sliding-window"]),
        ("--position-embedding-type yarn", "--rotary-scaling-factor"),
        ("--position-embedding-type none", "--position-embedding-type"),
        ("--rope-type rope --rotary-scaling-factor 2", "--rope-type"),
        ("--use-rope-scaling --rotary-scaling-factor 2", "one kind of RoPE scaling"),
        ("--branch-norms both --apply-residual-connection-post-layernorm", "--branch-norms"),
    ],
)
def test_bad_flags_are_named(trainer, flags, naming):
    trainer.refused(SMALL_LLAMA, flags, naming=naming)


def test_the_keys_of_transformers_4_give_gemma_3_its_two_kinds_of_rope(tmp_path):
    model = MODELS["gemma3_text"]()
    folder = saved(model, tmp_path / "model")
    old = {"rope_theta": 70, "rope_scaling": {"rope_type": "linear", "factor": 3}}
    old |= {"rope_local_base_freq": 9, "sliding_window_pattern": 2}
    edit_json(folder / "config.json", rope_parameters=None, layer_types=None, **old)
    assert_same_loss(folder, model)


def test_a_mistral_with_layer_types_is_read_as_transformers_reads_it(tmp_path):
    folder = saved(odd("mistral"), tmp_path / "model")
    edit_json(folder / "config.json", **WINDOWS)
    assert_same_loss(folder, load_strict(folder))
    back = load_strict(export(folder, tmp_path / "out"))
    assert isinstance(back, transformers.MinistralForCausalLM)
    assert back.config.layer_types == WINDOWS["layer_types"]
