"""The head skips the tokens without a target, if there are many."""

import pytest

from support.layouts import Layout, assert_same_curves
from support.random_models import llama, starting_from
from support.reference_training import Recipe, assert_trains_alike
from support.token_files import preprocess_ids
from support.training import EOD, Trainer


@pytest.mark.parametrize(
    "layout", [Layout(tensor=2, sequence_parallel=True, ulysses=2), Layout(context=3)], ids=str
)
def test_it_trains_like_transformers_when_a_third_of_the_tokens_end_documents(tmp_path, layout):
    documents = [[*range(i % 200, i % 200 + 1 + i % 3), EOD] for i in range(400)]
    trainer = Trainer(tmp_path, preprocess_ids(tmp_path / "short", documents, EOD))
    model = llama()
    recipe = Recipe(optimizer="sgd", updates=4, eod_flags="--eod-mask-loss")
    start = starting_from(model, tmp_path)
    alone = assert_trains_alike(trainer, recipe, model, start)
    assert_same_curves(layout.train(trainer, recipe.flags, start), alone)
