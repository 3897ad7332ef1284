"""Mixtures of experts give the results of one process on every layout."""

import json
import re

import pytest
import torch

from support import ranks
from support.bert_t5_bart import ORIGINAL_BERT, T5, sentence_trainer
from support.inference import IDS, evaluate
from support.layouts import (
    ONE_PROCESS,
    ONE_SGD_STEP,
    SGD,
    UNEVEN,
    Layout,
    assert_same_curves,
    each_layout,
    train_across_layouts,
    weights_after,
)
from support.planning import measured_and_planned, plan, sent
from support.token_files import preprocess_ids
from support.training import EOD, GPT2, LLAMA, saving, to_argv

SMALL = "--num-layers 2 --hidden-size 32 --ffn-hidden-size 45 --expert-interval 1"
VALIDATED = "--split 8,1,1 --eval-interval 5 --eval-iters 1"
DROPLESS = f"{LLAMA} {SMALL} {UNEVEN} --num-experts 4 5 --topk 2 --moe-dropless"
TOP_1 = f"{GPT2} {SMALL} {UNEVEN} --num-experts 4"
# Its tokens do not divide among four ranks.
TOP_2 = f"{TOP_1} --topk 2 --mlp-type residual --moe-train-capacity-factor 0.8 --seq-length 31"

TWO_EXPERT_RANKS = Layout(data=2, experts=2)


def assert_routes_alike(found, expected):
    assert_same_curves(found, expected)
    assert found.column("moe_loss") == pytest.approx(expected.column("moe_loss"), rel=1e-5)
    assert found.column("expert_loads") == expected.column("expert_loads")


@pytest.mark.parametrize(
    ("job", "layout"),
    [
        (DROPLESS, Layout(data=3, experts=3)),
        (DROPLESS, Layout(tensor=2, pipeline=2)),
        (DROPLESS, Layout(tensor=2, sequence_parallel=True, data=2, experts=2, zero=1)),
        (DROPLESS, Layout(pipeline=2, zero_bubble=True, data=2, experts=2, zero=2)),
        (f"{DROPLESS} --checkpoint-activations", Layout(ulysses=2, data=2, experts=2, zero=3)),
        (f"{DROPLESS} --optimizer lamb", Layout(ulysses=2, data=2, experts=2, zero=1)),
        (f"{DROPLESS} --optimizer muon", Layout(tensor=2, data=2, experts=2, zero=2)),
        (TOP_1, Layout(ulysses=2, data=2, experts=4)),
        (TOP_1, Layout(context=2, data=2, experts=4, zero=1)),
        (TOP_2, Layout(tensor=2, sequence_parallel=True, ulysses=2, experts=2)),
        (f"{TOP_2} --checkpoint-activations", Layout(tensor=2, data=2, zero=3)),
    ],
    ids=lambda value: str(value) if isinstance(value, Layout) else "",
)
def test_routing_does_not_depend_on_the_layout(trainer, job, layout):
    assert_routes_alike(layout.train(trainer, job, VALIDATED), trainer.train(job, VALIDATED))


@pytest.mark.parametrize("family", [f"{ORIGINAL_BERT} --num-layers 2", T5], ids=["bert", "t5"])
def test_bert_and_t5_experts_with_variable_length_batches(tmp_path, family):
    trainer = sentence_trainer(tmp_path)
    job = [family, "--num-experts 3 --topk 2 --micro-batch-size 2 --train-iters 4"]
    alone = trainer.train(job)
    for layout in [Layout(tensor=2, sequence_parallel=True, data=2, experts=2), Layout(context=3)]:
        assert_routes_alike(layout.train(trainer, job), alone)


def test_one_sgd_step_gives_the_same_weights_at_each_zero_stage(trainer):
    job = [TOP_2, ONE_SGD_STEP, "--global-batch-size 16 --micro-batch-size 1 --num-layers 1"]
    start, alone = (
        weights_after(trainer, ONE_PROCESS, job, "--lr 0"),
        weights_after(trainer, ONE_PROCESS, job),
    )
    assert not any(torch.equal(alone[name], start[name]) for name in start)
    for stage in range(4):
        found = weights_after(trainer, Layout(data=4, experts=2, zero=stage), job)
        torch.testing.assert_close(found, alone, rtol=2**-22, atol=1e-7)


def test_a_run_moves_between_expert_layouts(trainer):
    segments = [
        (Layout(data=3, experts=3, zero=1), 4),
        (Layout(tensor=2), 7),
        (TWO_EXPERT_RANKS, 10),
    ]
    assert_routes_alike(train_across_layouts(trainer, DROPLESS, segments), trainer.train(DROPLESS))


@each_layout(ONE_PROCESS, Layout(data=4, experts=2, zero=2), Layout(pipeline=2, data=2, experts=2))
def test_idle_experts_hang_nothing_and_are_named_once(trainer, layout):
    """With one token in a micro-batch, most ranks get none, and most experts never do."""
    job = [LLAMA, SMALL, SGD, "--num-experts 12 --seq-length 1 --micro-batch-size 1"]
    job += ["--global-batch-size 4 --train-iters 2"]
    log = layout.train(trainer, job)
    assert_routes_alike(log, trainer.train(job))
    loads = torch.tensor(log.column("expert_loads")).sum(0)
    (names,) = re.findall(r"got no gradient in 2 iterations: (.*)", log.stderr)
    assert set(names.split(", ")) == {
        f"layers.{block}.experts.{expert}.mlp.{layer}.weight"
        for block, expert in (loads == 0).nonzero().tolist()
        for layer in ("up", "down")
    }


def test_eval_with_expert_parallelism(trainer, tmp_path):
    trainer.train(TOP_2, "--train-iters 1", saving(tmp_path / "model"))
    # One rank is left without a sample in the last round.
    data = preprocess_ids(tmp_path / "ids", [IDS[:80].tolist()], EOD)
    job = ["--load", tmp_path / "model", "--data-path", data, "--json --micro-batch-size 1"]
    done = ranks.run(2, "eval", list(to_argv(job, TWO_EXPERT_RANKS.flags)))
    alone = evaluate(tmp_path / "model", data, "--micro-batch-size", 1)
    assert json.loads(done.stdout) == pytest.approx(alone, rel=1e-6)


@pytest.mark.parametrize("job", [DROPLESS, TOP_1], ids=["dropless", "capacity"])
def test_plan_predicts_the_memory_of_experts(trainer, job):
    # At this width the workspace of a GEMM does not depend on its rows.
    measured, planned = measured_and_planned(trainer, 2, job, "--ffn-hidden-size 64")
    assert planned == measured


MIXTRAL = """--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32
    --num-key-value-heads 8 --swiglu --normalization rmsnorm --disable-bias-linear --bf16
    --use-rotary-position-embeddings --untie-embeddings-and-output-weights --vocab-size 32000
    --num-experts 8 --expert-interval 1 --topk 2 --moe-dropless --seq-length 4096
    --micro-batch-size 1 --global-batch-size 64 --lr 1e-4 --train-iters 1 --device cuda"""


def test_plan_counts_mixtrals_parameters_and_traffic():
    report = plan(MIXTRAL, "--world-size 16 --moe-expert-parallel-size 8")
    assert report["parameters"] == 46_702_792_704
    rows, all_to_alls, micro_batches = 2 * 4096, 4 * 32, 4
    assert sent(report, "experts")["all_to_all"] == (
        7 / 8 * rows * 4096 * 2 * all_to_alls * micro_batches
    )
    assert sent(report, "expert_replicas") == {"all_reduce": 32 * 3 * 4096 * 14336 * 4}


def test_the_search_tries_the_expert_axis():
    job = [MIXTRAL, "--num-layers 2 --world-size 4 --search --memory-gib 80"]
    found = plan(job)["layouts"]
    assert any(choice["layout"]["experts"] > 1 for choice in found)
    for choice in found:
        named = plan(MIXTRAL, "--num-layers 2 --world-size 4 --memory-gib 80", choice["flags"])
        assert named["settings"]["layout"] == choice["layout"]
