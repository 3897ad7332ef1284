"""BERT, T5 and BART on each kind of layout, with recomputation, mixed precision and resuming."""

import pytest

from support.bert_t5_bart import BART, BERT, ORIGINAL_BERT, ORIGINAL_T5, T5, sentence_trainer
from support.inference import evaluate
from support.layouts import Layout, assert_same_curves
from support.planning import plan
from support.training import DROPOUT, saving, stored_bytes

JOB = f"{DROPOUT} --micro-batch-size 2 --split 8,2 --eval-iters 1 --eval-interval 5"
FAMILIES = {
    "bert": BERT,
    "original bert": f"{ORIGINAL_BERT} --bert-sentence-task next",
    "t5": f"{T5} --num-key-value-heads 1",
    "original t5": f"{ORIGINAL_T5} --geglu --decoder-num-layers 3",
    "bart": BART,
}
LAYOUTS = [
    Layout(data=2, zero=1, pipeline=2),
    Layout(data=2, zero=2, tensor=2),
    Layout(data=2, zero=3, ulysses=2),
    Layout(ulysses=2, context=2),
    Layout(tensor=2, sequence_parallel=True, pipeline=2, layers_per_chunk=1),
    Layout(pipeline=4, zero_bubble=True),
]
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


@pytest.fixture
def sentences(tmp_path):
    return sentence_trainer(tmp_path)


@each_family
def test_layouts_match_one_process(sentences, family):
    alone = sentences.train(family, JOB)
    for layout in LAYOUTS:
        log = layout.train(sentences, family, JOB)
        assert_same_curves(log, alone)
        if "sop_loss" in alone.steps[0]:
            assert log.column("sop_loss") == pytest.approx(alone.column("sop_loss"), rel=1e-5)


@each_family
def test_recomputation_is_bitwise_exact(sentences, family):
    plain = sentences.train(family, JOB).curve
    for flags in ["--recompute-activations", "--checkpoint-activations --checkpoint-num-layers 3"]:
        assert sentences.train(family, JOB, flags).curve == plain


@each_family
@pytest.mark.parametrize("precision", ["--bf16", "--fp16 --initial-loss-scale 256"])
def test_mixed_precision_tracks_fp32_and_resumes_exactly(sentences, tmp_path, family, precision):
    whole = sentences.train(family, JOB, precision, saving(tmp_path / "whole"))
    assert whole.curve == pytest.approx(sentences.train(family, JOB).curve, rel=0.05)
    parts = [family, JOB, precision, saving(tmp_path / "parts"), "--load", tmp_path / "parts"]
    sentences.train(parts, "--exit-interval 7")
    sentences.train(parts)
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


@each_family
def test_plan_bounds_the_memory_and_eval_scores_the_model(sentences, tmp_path, family):
    log = sentences.train(family, JOB, "--train-iters 60 --lr 3e-3", saving(tmp_path / "run"))
    report = plan(sentences.arguments(family, JOB), "--world-size 1")
    assert f"number of parameters: {report['parameters']}\n" in log.stdout
    assert 0.7 < max(log.column("peak_memory_bytes")) / report["peak_memory_bytes"] < 1.05

    one, many = (
        evaluate(tmp_path / "run", sentences.corpus, "--micro-batch-size", n) for n in (1, 7)
    )
    assert one == pytest.approx(many, rel=1e-5)
    # Most of the file was trained on, and the rest was not.
    assert min(log.column("lm_loss")) < one["loss"] < log.column("lm_loss")[0] - 0.1
