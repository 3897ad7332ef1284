"""BERT, T5, BART and the variants of Llama against transformers, which is given padded samples."""

import pytest
import torch
import transformers
from safetensors.torch import load_file

from support.bert_t5_bart import (
    BART,
    BERT,
    ORIGINAL_BERT,
    ORIGINAL_T5,
    T5,
    VOCAB_FILE,
    bart,
    bert,
    losses_of,
    sentence_trainer,
    t5,
    t5_with_a_head,
)
from support.inference import edit_json, export, generate, load_strict, saved
from support.program import refused
from support.random_models import llama_like, starting_from
from support.reference_training import TOLERANCE, Recipe, assert_trains_alike
from support.training import LLAMA, saving

MODELS = {
    "bert": bert,
    "bert for masks": lambda: bert(transformers.BertForMaskedLM, hidden_act="relu"),
    "megatron bert": lambda: bert(transformers.MegatronBertForPreTraining),
    "t5": t5,
    "t5 1.1": lambda: t5_with_a_head(feed_forward_proj="gated-gelu"),
    "bart": bart,
}
RELATIVES = {
    "mistral": {"sliding_window": 7},
    "qwen2": {"tie_word_embeddings": True, "pad_token_id": 5},
    "qwen3": {"head_dim": 12},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 9},
}
RECIPE = Recipe(length=48)


@pytest.fixture
def sentences(tmp_path):
    return sentence_trainer(tmp_path)


def tensors_of(folder):
    return load_file(folder / "model.safetensors")


def assert_matches_transformers(sentences, model, *flags):
    log = sentences.train(RECIPE.flags, flags)
    samples = sentences.samples(RECIPE.flags, flags, "--count", RECIPE.updates * RECIPE.batch)
    assert len({sum(sample["attention_mask"]) for sample in samples}) > 5
    # In fp32, PyTorch's own rounding passes the tolerance on some processors.
    for key, expected in RECIPE.follow(model.double(), samples, losses_of).items():
        assert log.column(key) == pytest.approx(expected, rel=TOLERANCE), key
    return log


@pytest.mark.parametrize("name", MODELS)
def test_bert_t5_and_bart_train_as_in_transformers_and_round_trip(sentences, tmp_path, name):
    model = MODELS[name]()
    flags = starting_from(model, tmp_path)
    back = export(tmp_path / "start", tmp_path / "back")
    torch.testing.assert_close(tensors_of(back), tensors_of(tmp_path / "start"), rtol=0, atol=0)
    log = assert_matches_transformers(sentences, model, flags)
    assert ("sop_loss" in log.steps[0]) == (name in ("bert", "megatron bert"))


@pytest.mark.parametrize("kind", RELATIVES)
def test_llama_variants_train_as_in_transformers_and_round_trip(trainer, tmp_path, kind):
    model = llama_like(kind, **RELATIVES[kind])
    flags = starting_from(model, tmp_path)
    back = load_strict(export(tmp_path / "start", tmp_path / "back"))
    ids = torch.arange(40)[None]
    assert back.config.model_type == kind
    assert torch.equal(back(ids).logits, model(ids).logits)
    assert_trains_alike(trainer, Recipe(), model, flags)


def test_an_untied_bert_has_the_bias_of_its_own_head(sentences, tmp_path):
    model = bert(tie_word_embeddings=False)
    assert_matches_transformers(sentences, model, starting_from(model, tmp_path))


def test_bert_needs_no_rows_for_the_tokens_that_megatron_appends(sentences, tmp_path):
    tokens = len(VOCAB_FILE.read_text().splitlines())
    model = bert(vocab_size=tokens)
    assert_matches_transformers(sentences, model, starting_from(model, tmp_path))
    sentences.refused(
        starting_from(bert(vocab_size=tokens - 1), tmp_path), naming=f"only {tokens - 1}"
    )


def test_no_binary_head_drops_only_the_pooler_and_its_loss(sentences, tmp_path):
    flags = [starting_from(bert(), tmp_path), "--bert-no-binary-head"]
    model = transformers.BertForMaskedLM.from_pretrained(tmp_path / "start")
    assert "sop_loss" not in assert_matches_transformers(sentences, model, flags).steps[0]


@pytest.mark.parametrize(
    "flags",
    [
        ORIGINAL_BERT,
        f"{BERT} --no-bias-gelu-fusion --bert-no-binary-head",
        ORIGINAL_T5,
        f"{ORIGINAL_T5} --geglu --untie-embeddings-and-output-weights",
        BART,
    ],
    ids=["bert", "megatron bert", "t5", "t5 1.1", "bart"],
)
def test_a_model_trained_from_scratch_continues_in_transformers(sentences, tmp_path, flags):
    sentences.train(flags, saving(tmp_path / "run"))
    folder = export(tmp_path / "run", tmp_path / "out")
    (architecture,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model = load_strict(folder, getattr(transformers, architecture))
    exported = assert_matches_transformers(sentences, model, "--init-from", folder)
    ours = sentences.train(RECIPE.flags, "--load", tmp_path / "run", "--finetune")
    assert ours.column("lm_loss")[0] == pytest.approx(exported.column("lm_loss")[0], rel=1e-6)


@pytest.mark.parametrize("make", [t5_with_a_head, bart], ids=["t5", "bart"])
def test_an_exported_encoder_decoder_generates_as_in_transformers(sentences, tmp_path, make):
    sentences.train(starting_from(make(), tmp_path), "--train-iters 1", saving(tmp_path / "run"))
    folder = export(tmp_path / "run", tmp_path / "out")
    model = load_strict(folder, transformers.AutoModelForSeq2SeqLM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.decode(range(10, 40))
    ids = model.generate(
        tokenizer(prompt, return_tensors="pt").input_ids, max_new_tokens=30, use_cache=False
    )[0, 1:]
    answer = tokenizer.decode(ids[ids != model.config.eos_token_id])
    assert len(ids) > 5
    assert generate(folder, prompt, 30) == f"{prompt}\n{answer}"
    assert generate(tmp_path / "run", prompt, 30) == f"{prompt}\n{answer}"


@pytest.mark.parametrize("family", [BERT, T5, ORIGINAL_T5, BART])
def test_no_sample_attends_to_padding_or_other_samples(sentences, family):
    """Alone in a micro-batch a sample has neither."""
    alone, together = (sentences.train(family, "--micro-batch-size", size) for size in (1, 8))
    assert alone.curve == pytest.approx(together.curve, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (T5, "--model-form original"),
        (f"{BART} --model-form megatron", "--model-form original"),
        (BERT, "--no-bias-gelu-fusion"),
        (f"{ORIGINAL_BERT} --use-rotary-position-embeddings", "rotary"),
        (f"{BART} --num-experts 2", "experts"),
        (f"{BART} --layernorm-epsilon 1e-3", "--layernorm-epsilon"),
    ],
)
def test_export_names_what_transformers_lacks(sentences, tmp_path, flags, naming):
    sentences.train(flags, "--train-iters 1", saving(tmp_path / "run"))
    refused("export", "--load", tmp_path / "run", "--output", tmp_path / "out", naming=naming)


def test_export_refuses_a_combination_of_llama_variants(trainer, tmp_path):
    trainer.train(LLAMA, "--qk-layernorm --add-qkv-bias --train-iters 1", saving(tmp_path / "run"))
    refused(
        "export",
        "--load",
        tmp_path / "run",
        "--output",
        tmp_path / "out",
        naming=["qwen3", "--add-qkv-bias"],
    )


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (bert, {"is_decoder": True}),
        (t5, {"feed_forward_proj": "gated-relu", "is_gated_act": True}),
        (bart, {"scale_embedding": True}),
        (bart, {"decoder_ffn_dim": 64}),
        (
            lambda: llama_like("qwen2"),
            {"layer_types": ["sliding_attention", "full_attention"]},
        ),
    ],
)
def test_an_unsupported_setting_is_named(tmp_path, make, changes):
    edit_json(saved(make(), tmp_path) / "config.json", **changes)
    refused("export", "--load", tmp_path, "--output", tmp_path / "out", naming=next(iter(changes)))


def test_a_flag_that_contradicts_the_family_is_refused(sentences, tmp_path):
    flags = starting_from(t5(), tmp_path)
    sentences.refused(flags, "--model bart", naming=["--model bart", "t5"])
    sentences.refused(flags, "--model-form megatron", naming="--model-form")
    sentences.refused(flags, "--decoder-num-layers 2", naming=["--decoder-num-layers 2", "3"])
