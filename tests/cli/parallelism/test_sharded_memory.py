"""Each kind of sharding lowers the peak memory of a rank by the expected amount."""

import pytest

from support.layouts import ONE_PROCESS, Layout
from support.training import LLAMA, VOCABULARY

LAYERS, HIDDEN, MLP = 16, 128, 512
# Almost all of this job's memory goes with the parameters.
MANY_PARAMETERS = f"""{LLAMA} --num-layers {LAYERS} --hidden-size {HIDDEN} --ffn-hidden-size {MLP}
    --num-key-value-heads 8 --seq-length 2 --micro-batch-size 1 --train-iters 2"""
BLOCK = HIDDEN * (4 * HIDDEN + 3 * MLP + 2)
EMBEDDING = VOCABULARY * HIDDEN
PARAMETERS = LAYERS * BLOCK + 2 * EMBEDDING + HIDDEN
ALIGNMENT = 2**16  # Ample for rounding each shard up to whole cache lines.
# And almost all of this one's with the tokens.
MANY_TOKENS = f"""{LLAMA} --num-layers 8 --hidden-size 32 --ffn-hidden-size 64 --train-iters 1
    --num-key-value-heads 8 --seq-length 128 --micro-batch-size 16 --global-batch-size 16"""


def peak(trainer, layout, *job):
    unpadded = "--make-vocab-size-divisible-by 1"
    return layout.train(trainer, job, unpadded).column("peak_memory_bytes")[-1]


@pytest.mark.parametrize(
    ("precision", "weight", "state"), [("", 4, 8), ("--bf16", 2, 12)], ids=["fp32", "bf16"]
)
def test_each_zero_stage(trainer, precision, weight, state):
    gradient, ranks = 4, 4
    rest = (
        peak(trainer, ONE_PROCESS, MANY_PARAMETERS, precision)
        - (weight + gradient + state) * PARAMETERS
    )
    # Bytes that are kept for each parameter, and at most in flight for each one of a block: one
    # block is in use while the next travels.
    promises = [
        (weight + gradient + state, 0),
        (weight + gradient + state / ranks, 0),
        (weight + (gradient + state) / ranks, 2 * gradient + gradient / ranks),
        ((weight + gradient + state) / ranks, 2 * (weight + gradient) + gradient / ranks),
    ]
    for stage, (kept, in_flight) in enumerate(promises):
        found = peak(trainer, Layout(data=ranks, zero=stage), MANY_PARAMETERS, precision)
        assert 0 < found - kept * PARAMETERS <= in_flight * BLOCK + rest + ALIGNMENT, stage


def test_tensor_and_pipeline_parallelism_shard_the_parameters(trainer):
    rest = peak(trainer, ONE_PROCESS, MANY_PARAMETERS) - 16 * PARAMETERS
    assert 0 < rest < PARAMETERS
    for layout, held in [
        (Layout(tensor=4), PARAMETERS / 4),
        (Layout(pipeline=4), LAYERS / 4 * BLOCK + EMBEDDING),
        (Layout(tensor=2, pipeline=2), PARAMETERS / 4),
    ]:
        assert 16 * held < peak(trainer, layout, MANY_PARAMETERS) < 1.02 * 16 * held + rest, layout


def test_sequence_parallelism_shards_the_activations(trainer):
    def growth(layout):
        double = "--micro-batch-size 32 --global-batch-size 32"
        return peak(trainer, layout, MANY_TOKENS, double) - peak(trainer, layout, MANY_TOKENS)

    alone = growth(ONE_PROCESS)
    assert growth(Layout(tensor=2, sequence_parallel=True)) == pytest.approx(alone / 2, rel=0.05)
    # Ulysses keeps attention's output twice: by heads for attention, and by tokens for the matrix.
    outputs = 8 * (16 * 128) * 32 * 4  # Layers, further tokens, width, bytes.
    assert growth(Layout(ulysses=2)) == pytest.approx((alone + outputs) / 2, rel=0.05)


@pytest.mark.parametrize("zero_bubble", [False, True])
def test_a_full_pipeline_needs_no_more_for_more_micro_batches(trainer, zero_bubble):
    layout = Layout(pipeline=2, zero_bubble=zero_bubble)
    job = [MANY_TOKENS, "--micro-batch-size 2 --global-batch-size"]
    assert peak(trainer, layout, job, 48) == pytest.approx(peak(trainer, layout, job, 16), rel=0.01)
