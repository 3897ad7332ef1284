"""Communication overlaps with computation, and that changes no bit.

What is hidden is read from the timeline of plan's dry run, which runs the real engine."""

import os

import pytest

from support import ranks
from support.planning import plan, sent
from support.training import DROPOUT, EOD_FLAGS, GPT2, LLAMA, Log, results

TENSOR = "--tensor-model-parallel-size 2"
SEQUENCE = f"{TENSOR} --sequence-parallel"
PIPELINE = "--pipeline-model-parallel-size"
CHUNKS = "--tp-comm-overlap-chunks"
EAGER = "--enable-eager-1f1b"
SHORT = "--train-iters 2 --device cpu --threads 1 --split 9,1 --eval-iters 1"

LARGE = """--num-layers 8 --hidden-size 4096 --ffn-hidden-size 11008 --num-attention-heads 32
    --seq-length 4096 --vocab-size 32000 --swiglu --normalization rmsnorm --disable-bias-linear
    --use-rotary-position-embeddings --untie-embeddings-and-output-weights --bf16 --lr 1e-3
    --train-iters 1 --gpu a100 --world-size 2"""
STAGES = f"{PIPELINE} 2 --micro-batch-size 1 --global-batch-size 32"


@pytest.mark.parametrize(
    ("count", "job"),
    [
        (2, f"{GPT2} {DROPOUT} {TENSOR} --recompute-granularity full --checkpoint-in-cpu"),
        (2, f"{LLAMA} {EOD_FLAGS} {SEQUENCE} --seq-length 31 --micro-batch-size 1 --bf16"),
        (2, f"{LLAMA} {TENSOR} --bf16 --fp8 --ffn-hidden-size 128 --kv-channels 16"),
        (4, f"{GPT2} {DROPOUT} {SEQUENCE} --zero-stage 3 --recompute-granularity selective"),
    ],
    ids=["tensor", "sequence", "fp8", "zero3"],
)
def test_chunks_of_tokens_change_no_bit(trainer, count, job):
    whole, split = (trainer.train(job, SHORT, CHUNKS, n, ranks=count) for n in (1, 3))
    assert results(split) == results(whole)


def test_the_eager_schedule_changes_no_bit(trainer):
    job = [GPT2, DROPOUT, SHORT, PIPELINE, "3 --micro-batch-size 1"]
    assert results(trainer.train(job, EAGER, ranks=3)) == results(trainer.train(job, ranks=3))


def test_megatrons_flags_for_overlap_are_reported(trainer):
    flags = ["--tp-comm-overlap", "--overlap-grad-reduce", "--overlap-p2p-communication", EAGER]
    log = trainer.train(GPT2, SHORT, flags, CHUNKS, 2, "--sm-margin 8")
    notes = "\n".join(line for line in log.stderr.splitlines() if "no effect" in line)
    for flag in [*flags, CHUNKS, "--sm-margin"]:
        assert flag in notes


def test_a_slowed_link_changes_no_bit(trainer):
    job = [GPT2, SHORT, PIPELINE, "2 --zero-stage 3 --micro-batch-size 2"]
    metrics = trainer.folder / "slowed.jsonl"
    arguments = trainer.arguments(job, "--metrics-file", metrics)
    done = ranks.run(4, "train", arguments, env=os.environ | {"MEGALITH_SLOW_LINK": "0.1,20"})
    assert "slowed by MEGALITH_SLOW_LINK" in done.stderr
    assert results(Log.read(metrics)) == results(trainer.train(job, ranks=4))
    bad = os.environ | {"MEGALITH_SLOW_LINK": "fast"}
    ranks.refused(2, "train", trainer.arguments(GPT2, SHORT), naming="MEGALITH_SLOW_LINK", env=bad)


def hidden_share(*flags):
    """Over a link on which the communication takes half as long as the computation."""
    fast = plan(LARGE, flags, "--link-gb-per-s 1e6")
    computation = fast["prediction"]["step_seconds"]
    communication = computation / 2
    total = sum(flow["bytes"] for flow in fast["stages"][0]["traffic"])
    slow = plan(LARGE, flags, "--link-gb-per-s", total / communication / 1e9)
    return 1 - (slow["prediction"]["step_seconds"] - computation) / communication


@pytest.mark.parametrize(
    ("flags", "without_overlap"),
    [
        (f"{TENSOR} --micro-batch-size 2", f"{TENSOR} --micro-batch-size 2 {CHUNKS} 1"),
        (f"{SEQUENCE} --micro-batch-size 2", f"{SEQUENCE} --micro-batch-size 2 {CHUNKS} 1"),
        (f"{STAGES} {EAGER}", STAGES),
        (f"{STAGES} --num-layers-per-virtual-pipeline-stage 2", STAGES),
    ],
    ids=["tensor", "sequence", "eager", "interleaved"],
)
def test_the_timeline_hides_what_a_plain_layout_exposes(flags, without_overlap):
    assert hidden_share(without_overlap) < 0.7 < hidden_share(flags) < 1


@pytest.mark.parametrize("micro_batches", [1, 3])
def test_zero_3_exposes_only_the_embedding_and_the_first_block(micro_batches):
    batch = f"--micro-batch-size 1 --global-batch-size {2 * micro_batches}"
    report = plan(LARGE, "--zero-stage 3 --link-gb-per-s 50 --latency-us 0", batch)
    (rank,) = report["stages"]
    flows = {flow["collective"]: flow for flow in rank["traffic"] if flow["group"] == "replicas"}
    # Each of the ten units is gathered twice, but for two at each turn from one pass to the next.
    assert flows["all_gather"]["calls"] == 20 * micro_batches - 2 * (2 * micro_batches - 1)
    for_each_byte = 4096 * (32000 + 4 * 4096 + 3 * 11008 + 2) / 2 / 50e9
    assert 0 < flows["all_gather"]["exposed_seconds"] <= 2 * for_each_byte
    assert 0 < flows["reduce_scatter"]["exposed_seconds"] <= 4 * for_each_byte * micro_batches


def test_zero_3_on_a_pipeline_gathers_each_inner_block_twice_a_micro_batch():
    def gathered(micro_batches):
        job = f"{STAGES} --world-size 4 --zero-stage 3 --global-batch-size {2 * micro_batches}"
        return sent(plan(LARGE, job), "replicas")["all_gather"]

    block = 4096 * (4 * 4096 + 3 * 11008 + 2)
    assert gathered(101) - gathered(100) == (1 + 2 + 2 + 1) * block + 4096 * 32000


def test_the_search_shards_within_a_node_if_the_network_is_slow():
    job = [LARGE, "--world-size 16 --global-batch-size 16 --num-layers 1 --seq-length 2048"]
    found = plan(job, "--network-gb-per-s 1 --link-gb-per-s 20 --search")["layouts"]
    assert any("--zero-shard-size" in layout["flags"] for layout in found)
    for layout in found:
        report = plan(job, "--network-gb-per-s 1 --link-gb-per-s 20", layout["flags"])
        assert report["prediction"] == layout["prediction"]


def test_the_search_splits_the_context_where_nothing_else_divides():
    job = [LARGE, "--world-size 3 --global-batch-size 1 --num-layers 2 --seq-length 6144"]
    (only,) = plan(job, "--search")["layouts"]
    assert "--context-parallel-size 3" in only["flags"]
