"""RoBERTa and XLM-RoBERTa, against transformers."""

import pytest
import torch
import transformers

from support.bert_t5_bart import bert, losses_of, sentence_trainer
from support.inference import export, load_strict
from support.layouts import Layout, assert_matches_one_process
from support.random_models import starting_from
from support.reference_training import TOLERANCE, Recipe
from support.training import saving

RECIPE = Recipe(length=48, batch=4)


def with_padding_in_its_samples(trainer, kind, **changes):
    """Their positions skip the padding token, which masking can draw. Here it is a common word."""
    sample = trainer.samples("--model bert --bert-no-binary-head --count 1")[0]
    padding = sample["input_ids"][2]
    sizes = {"type_vocab_size": 1, "max_position_embeddings": padding + 49}
    return bert(kind, pad_token_id=padding, **sizes | changes)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (transformers.RobertaForMaskedLM, {}),
        (transformers.XLMRobertaForMaskedLM, {"hidden_act": "relu", "tie_word_embeddings": False}),
    ],
    ids=["roberta", "xlm-roberta"],
)
def test_it_trains_like_transformers_and_keeps_its_type(tmp_path, kind, changes):
    trainer = sentence_trainer(tmp_path)
    model = with_padding_in_its_samples(trainer, kind, **changes)
    flags = [RECIPE.flags, starting_from(model, tmp_path)]
    log = trainer.train(flags, saving(tmp_path / "run"))
    samples = trainer.samples(flags, "--count", RECIPE.updates * RECIPE.batch)
    assert sum(model.config.pad_token_id in sample["input_ids"][:8] for sample in samples) > 0
    for key, expected in RECIPE.follow(model.double(), samples, losses_of).items():
        assert log.column(key) == pytest.approx(expected, rel=TOLERANCE), key

    trained = load_strict(
        export(tmp_path / "run", tmp_path / "out"), transformers.AutoModelForMaskedLM
    )
    assert type(trained) is kind
    torch.testing.assert_close(
        losses_of(trained.double(), samples), losses_of(model, samples), rtol=TOLERANCE, atol=0
    )


def test_a_layout_that_splits_the_tokens_matches_one_process(tmp_path):
    trainer = sentence_trainer(tmp_path)
    model = with_padding_in_its_samples(trainer, transformers.RobertaForMaskedLM)
    layout = Layout(tensor=2, sequence_parallel=True, ulysses=2, context=2, zero=3)
    assert_matches_one_process(trainer, layout, starting_from(model, tmp_path), "--train-iters 3")
