"""Context parallelism gives the results of one process, in a part of the memory.

The tests of each model and feature have further layouts with it.
"""

import pytest

from support.layouts import SGD, UNEVEN, Layout, assert_matches_one_process, assert_same_curves
from support.planning import AURORA, measured_and_planned, plan, sent
from support.training import GPT2, LLAMA, saving, stored_bytes

CONTEXT = "--context-parallel-size"
SHORT = f"""{UNEVEN} {SGD} --num-layers 2 --hidden-size 32 --global-batch-size 4 --train-iters 3
    --split 8,1,1 --eval-interval 2 --eval-iters 1"""


def test_it_mixes_with_the_other_kinds_of_parallelism(trainer):
    job = [LLAMA, SHORT, "--seq-length 31"]
    alone = trainer.train(job)
    for layout, flags in [
        (Layout(context=2, data=2, zero=3), "--recompute-granularity full"),
        (Layout(context=2, tensor=2, sequence_parallel=True, zero=2), "--recompute-activations"),
        (Layout(context=2, pipeline=2, zero_bubble=True, zero=1), ""),
        (Layout(context=3, ulysses=2), "--offload-optimizer cpu"),
    ]:
        assert_same_curves(layout.train(trainer, job, flags), alone)


@pytest.mark.parametrize(
    "flags",
    [
        "--num-attention-heads 1",
        "--seq-length 2",
        "--sliding-window 9 --window-attn-skip-freq 2 --attn-logit-softcapping 0.5",
    ],
    ids=["more ranks than heads", "more ranks than tokens", "window"],
)
def test_three_ranks_match_one_process(trainer, flags):
    assert_matches_one_process(trainer, Layout(context=3), GPT2, SHORT, flags)


def test_bf16_resumes_bit_for_bit(trainer, tmp_path):
    layout, job = Layout(context=2, zero=1), [LLAMA, SHORT, "--bf16"]
    layout.train(trainer, job, saving(tmp_path / "whole"))
    parts = [job, saving(tmp_path / "parts"), "--load", tmp_path / "parts"]
    layout.train(trainer, parts, "--exit-interval 2")
    layout.train(trainer, parts)
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


def test_plan_gives_the_memory_of_real_ranks(trainer):
    sizes = "--num-layers 2 --seq-length 128 --micro-batch-size 2 --global-batch-size 2"
    measured, planned = measured_and_planned(trainer, 4, LLAMA, sizes, CONTEXT, 4)
    assert planned == pytest.approx(measured, rel=0.01)


def plan_long(ranks, *flags):
    sizes = "--seq-length 32768 --max-position-embeddings 32768 --micro-batch-size 1"
    return plan(AURORA, sizes, "--global-batch-size 1 --world-size", ranks, CONTEXT, ranks, flags)


def test_activations_fall_with_the_size_beyond_the_number_of_heads():
    def activations(ranks):
        return plan_long(ranks)["stages"][0]["memory_bytes"]["activations"]

    alone = activations(1)
    for ranks in (4, 64):
        assert activations(ranks) < 1.1 * alone / ranks


def test_only_keys_values_and_their_gradients_are_sent_and_only_where_they_are_seen():
    ranks, layers = 8, 32
    chunk = layers * (32768 // (2 * ranks)) * 2 * 1024 * 2  # Its keys and values in bf16.
    report = plan_long(ranks)
    assert report["attention"] == "cudnn"
    # The first rank sends its first chunk to all others in both passes, and returns the gradients
    # of both their chunks.
    assert sent(report, "context") == {"all_to_all": (ranks - 1) * (2 + 2) * chunk}
    # Each of its chunks now borders on one other that it sees or is seen by.
    windowed = plan_long(ranks, "--sliding-window 513")
    assert sent(windowed, "context") == {"all_to_all": (2 + 1) * chunk * 512 / 2048}


def test_megatrons_choices_of_transport_are_reported(trainer):
    flags = "--cp-comm-type p2p a2a --hierarchical-context-parallel-sizes 1 2 --train-iters 1"
    (line,) = (x for x in trainer.train(GPT2, flags).stderr.splitlines() if "no effect" in x)
    assert "--cp-comm-type" in line and "--hierarchical-context-parallel-sizes" in line


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (f"{CONTEXT} 3", [f"{CONTEXT} 3", "the job has 2", "start 3"]),
        (f"{CONTEXT} 2 --ds-sequence-parallel-fpdt", [CONTEXT, "--ds-sequence-parallel-fpdt"]),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(LLAMA, flags, naming=naming, ranks=2)
