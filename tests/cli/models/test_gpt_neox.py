"""GPT-NeoX, the model that docs/internals/adding-a-model.md walks through."""

import json
import re

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.inference import assert_generates_alike, assert_same_loss, export, load_strict, saved
from support.layouts import Layout, assert_matches_one_process, each_layout
from support.program import ROOT, refused
from support.random_models import COMMON, randomize, starting_from
from support.reference_training import Recipe, assert_trains_alike
from support.training import DROPOUT, GPT2, saving

NEOX = f"{GPT2} --model-form neox --init-method-std 0.1"


def neox(**changes):
    sizes = {"num_hidden_layers": 2, "hidden_size": 72, "num_attention_heads": 3}
    config = transformers.GPTNeoXConfig(**COMMON | sizes | {"intermediate_size": 101} | changes)
    return randomize(transformers.GPTNeoXForCausalLM(config))


each_variant = pytest.mark.parametrize(
    "changes",
    [
        {},
        {"use_parallel_residual": False, "hidden_act": "gelu_fast", "tie_word_embeddings": True},
        {"rotary_pct": 1.0, "rotary_emb_base": 77, "layer_norm_eps": 0.01},
    ],
    ids=["pythia", "sequential", "fully rotary"],
)


@each_variant
def test_it_trains_like_transformers(trainer, changes):
    model = neox(**changes)
    assert_trains_alike(trainer, Recipe(), model, starting_from(model, trainer.folder))


@each_variant
def test_an_export_gives_back_the_imported_tensors(tmp_path, changes):
    model = neox(**changes)
    again = load_strict(export(saved(model, tmp_path / "in"), tmp_path / "out"))
    assert again.config.rope_parameters == model.config.rope_parameters
    assert again.config.use_parallel_residual == model.config.use_parallel_residual
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("flags", ["", "--sequential-residual --disable-bias-linear"])
def test_a_model_from_flags_exports(trainer, tmp_path, flags):
    trainer.train(NEOX, flags, saving(tmp_path / "run"))
    model = load_strict(export(tmp_path / "run", tmp_path / "out"))
    assert model.config.use_parallel_residual == (not flags)
    assert_same_loss(tmp_path / "run", model)


def test_the_files_of_the_published_models_load(tmp_path):
    """They have transformers 4's keys, and its attention masks and frequencies as tensors."""
    model = neox()
    folder = saved(model, tmp_path / "pythia")
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    config |= {"rotary_pct": 0.25, "rotary_emb_base": 10000}
    config |= {"attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(folder / "model.safetensors")
    for buffer in ("bias", "masked_bias", "rotary_emb.inv_freq"):
        tensors[f"gpt_neox.layers.0.attention.{buffer}"] = torch.ones(3)
    save_file(tensors, folder / "model.safetensors")
    assert_same_loss(folder, model)


def test_it_generates_like_transformers(tmp_path):
    model = neox(eos_token_id=None)
    assert_generates_alike(saved(model, tmp_path / "model"), model, [5, 7, 9], 8)


@each_layout(Layout(tensor=2, data=2, zero=3), Layout(pipeline=2, ulysses=2))
def test_layouts_give_the_run_of_one_process(trainer, layout):
    assert_matches_one_process(trainer, layout, NEOX, DROPOUT)


def test_it_gets_selective_recomputation_and_fp8_without_asking(trainer):
    job = [NEOX, "--bf16 --kv-channels 16 --train-iters 3"]
    plain = trainer.train(job)
    selective = trainer.train(job, "--recompute-granularity selective")
    assert selective.curve == plain.curve
    assert selective.steps[-1]["peak_memory_bytes"] < plain.steps[-1]["peak_memory_bytes"]
    fp8 = trainer.train(job, "--fp8")
    assert fp8.curve != plain.curve and fp8.curve == pytest.approx(plain.curve, rel=0.05)


def test_its_own_flag_is_checked_reported_and_listed(trainer, tmp_path):
    log = trainer.train(NEOX, "--train-iters 1 --print-settings", saving(tmp_path / "run"))
    assert re.search(r"--rotary-percent \.+ 0.25", log.stdout)
    trainer.refused("--load", tmp_path / "run", "--sequential-residual", naming="contradicts")
    other = trainer.train(GPT2, "--train-iters 1 --sequential-residual")
    assert "no effect without --model-form neox: --sequential-residual" in other.stderr


def test_a_field_that_the_type_lacks_is_named_at_export(trainer, tmp_path):
    trainer.train(NEOX, "--qk-layernorm --train-iters 1", saving(tmp_path / "run"))
    request = ["--load", tmp_path / "run", "--output", tmp_path / "out"]
    refused("export", request, naming=["gpt_neox", "--qk-layernorm"])


def sources_with(pattern):
    files = [path for path in (ROOT / "src").rglob("*") if path.is_file()]
    found = [path for path in files if re.search(pattern, path.read_text())]
    return {str(path.relative_to(ROOT / "src")) for path in found}


def test_it_is_one_folder_and_a_line_in_the_registry():
    outside = {name for name in sources_with("(?i)neox") if not name.startswith("models/neox/")}
    assert outside == {"models/registry.def"}


def test_only_models_and_objectives_test_for_a_family():
    found = sources_with(r'(family|form) [!=]= "|[!=]= Objective::k|case Objective::')
    assert found and all(name.startswith(("models/", "data/objectives/")) for name in found), found
