"""From the same weights and samples, training here and in transformers gives the same model."""

import re
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from support.program import run
from support.random_models import gpt2, llama, starting_from
from support.reference_training import TOLERANCE, Recipe, Schedule, assert_trains_alike
from support.token_files import preprocess_ids, write_tokens
from support.training import DROPOUT, EOD, EOD_FLAGS, GPT2, NO_TARGET, saving

each_model = pytest.mark.parametrize("make", [gpt2, llama])

LLAMA3_ROTARY = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "erf GELU": partial(gpt2, activation_function="gelu"),
    "squared ReLU": partial(gpt2, activation_function="relu2"),
    "untied GPT-2": partial(gpt2, tie_word_embeddings=False, layer_norm_epsilon=0.01),
    "tied Llama": partial(llama, tie_word_embeddings=True, rms_norm_eps=0.01),
    "one key head": partial(llama, num_key_value_heads=1),
    "no groups": partial(llama, num_key_value_heads=8),
    "Llama with biases": partial(llama, attention_bias=True, mlp_bias=True),
    "scaled rotary": partial(llama, rope_parameters=LLAMA3_ROTARY),
    "heads wider than the model": partial(llama, head_dim=24),
    "odd GPT-2": partial(gpt2, n_layer=3, n_embd=39, n_head=3, n_inner=101, vocab_size=263),
    "odd Llama": partial(
        llama,
        hidden_size=45,
        num_attention_heads=9,
        num_key_value_heads=3,
        head_dim=10,
        intermediate_size=67,
        vocab_size=1031,
    ),
}


def assert_same_model(trainer, recipe, model, *flags):
    """The curves agree, and so do the logits of the two trained models."""
    saved, exported = trainer.folder / "saved", trainer.folder / "exported"
    start = starting_from(model, trainer.folder)
    log = assert_trains_alike(trainer, recipe, model, start, saving(saved), flags)
    run("export", "--load", saved, "--output", exported)
    ours = transformers.AutoModelForCausalLM.from_pretrained(exported)
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(model.config.vocab_size, (2, recipe.length), generator=generator)
    with torch.no_grad():
        torch.testing.assert_close(ours(ids).logits, model(ids).logits, atol=TOLERANCE, rtol=0)
    return log


@each_model
@pytest.mark.parametrize(
    "recipe",
    [Recipe(), Recipe("sgd", Schedule(peak=0.2, floor=0.02))],
    ids=["AdamW", "SGD"],
)
def test_with_clipping_decay_accumulation_and_a_schedule(trainer, make, recipe):
    log = assert_same_model(trainer, recipe, make())
    assert min(log.column("grad_norm")) > recipe.clip


@pytest.mark.parametrize("clip", [0, 1000], ids=["off", "not reached"])
def test_without_clipping(trainer, clip):
    # SGD, because Adam would not show a factor on the gradient in the weights.
    assert_same_model(trainer, Recipe("sgd", Schedule(peak=0.05), clip=clip), llama())


@pytest.mark.parametrize("variant", VARIANTS)
def test_architectures(trainer, variant):
    assert_same_model(trainer, Recipe(), VARIANTS[variant]())


@each_model
@pytest.mark.parametrize("length", [1, 17, 127])
def test_odd_lengths_and_batches(trainer, make, length):
    assert_same_model(trainer, Recipe(length=length, batch=6, micro_batch=3), make())


@pytest.mark.parametrize(
    ("make", "flags"),
    [*((gpt2, flag) for flag in EOD_FLAGS.split()), (gpt2, EOD_FLAGS), (llama, EOD_FLAGS)],
)
def test_document_boundaries(trainer, make, flags):
    assert_same_model(trainer, Recipe(eod_flags=flags), make())


def test_rope_positions_are_not_reset_as_in_megatron(trainer):
    log = assert_same_model(trainer, Recipe(), llama(), "--reset-position-ids")
    assert re.search("no effect.*--reset-position-ids", log.stderr)


@pytest.mark.parametrize("flags", ["", EOD_FLAGS], ids=["causal", "by document"])
def test_a_sequence_of_many_attention_tiles(trainer, flags):
    recipe = Recipe(updates=3, length=2049, batch=1, micro_batch=1, eod_flags=flags)
    model = llama(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1)
    assert_same_model(trainer, recipe, model)


@pytest.mark.parametrize("width", [96, 1600, 2048])
def test_wide_models(trainer, width):
    recipe = Recipe(updates=3, length=17, batch=4, eod_flags=EOD_FLAGS)
    model = llama(num_hidden_layers=1, hidden_size=width, head_dim=16)
    assert_same_model(trainer, recipe, model)


def test_ids_beyond_16_bits(trainer, tmp_path):
    data = write_tokens(tmp_path / "wide", [[0, 65535, 65536, 70000, 4464] * 20], np.int32)
    model = gpt2(n_layer=1, n_embd=8, n_head=1, vocab_size=70001)
    assert_same_model(trainer, Recipe(updates=3, length=8), model, "--data-path", data)


@pytest.mark.parametrize("micro_batch", [1, 2, 8])
def test_every_target_has_equal_weight_for_any_micro_batch_size(trainer, tmp_path, micro_batch):
    targets = [32, 1, 0, 17, 2, 31, 5, 9]
    text = [i + count if i < count else EOD for count in targets for i in range(32)]
    data = ["--data-path", preprocess_ids(tmp_path / "uneven", [text], EOD)]
    recipe = Recipe(micro_batch=micro_batch, eod_flags="--eod-mask-loss")
    batch = trainer.samples(GPT2, recipe.flags, data, "--count 8")
    assert [32 - sample["labels"].count(NO_TARGET) for sample in batch] == targets
    assert_same_model(trainer, recipe, llama(), data)


@each_model
def test_validation_is_the_mean_over_targets_without_dropout(trainer, tmp_path, make):
    text = [EOD if i % 7 == 0 or 40 < i < 60 else i for i in range(128)]
    data = preprocess_ids(tmp_path / "two", [range(100), text], EOD)
    model = make()
    flags = "--split 1,1 --lr 0 --train-iters 1 --eval-interval 1 --eval-iters 2 --eod-mask-loss"
    log = trainer.train(starting_from(model, tmp_path), "--data-path", data, flags, DROPOUT)

    # The draws go round the one document a whole number of times.
    inputs = torch.tensor(text)
    labels = inputs.roll(-1).masked_fill(inputs == EOD, NO_TARGET)
    loss = torch.nn.functional.cross_entropy(model(inputs.view(4, 32)).logits.flatten(0, 1), labels)
    losses = [event["lm_loss"] for event in log.events("validation")]
    assert losses == pytest.approx([loss.item()], rel=1e-5)
