"""In fp32, with dropout and uneven loss masks, every layout matches one process.

An invalid layout is refused once, by the whole job, with sizes that fit.
"""

import random

import pytest

from support.layouts import (
    SGD,
    TIED_LLAMA,
    UNEVEN,
    UNTIED_GPT2,
    Layout,
    assert_matches_one_process,
    each_layout,
)
from support.training import DROPOUT, GPT2, LLAMA, each_family

TENSOR = "--tensor-model-parallel-size"
PIPELINE = "--pipeline-model-parallel-size"
ULYSSES = "--ds-sequence-parallel-size"
VALIDATION = "--split 8,1,1 --eval-interval 4 --eval-iters 1"
RECOMPUTATIONS = [
    "",
    "--recompute-granularity selective",
    "--recompute-granularity full",
    "--recompute-granularity full --recompute-num-layers 2",
    "--recompute-granularity full --recompute-method block",
]
# No size is a multiple of anything but the heads, which have two groups of six.
ODD = """--num-layers 5 --hidden-size 36 --num-attention-heads 12 --num-key-value-heads 2
    --kv-channels 6 --ffn-hidden-size 101 --seq-length 31 --micro-batch-size 1
    --global-batch-size 6"""


@each_family
@each_layout(
    Layout(data=2),
    Layout(data=3, zero=1),
    Layout(data=2, zero=2),
    Layout(data=3, zero=3),
    Layout(tensor=2),
    Layout(tensor=4, sequence_parallel=True),
    Layout(pipeline=2),
    Layout(pipeline=2, layers_per_chunk=1),
    Layout(pipeline=3, zero_bubble=True),
    Layout(ulysses=4),
    Layout(context=4),
)
def test_each_kind_of_parallelism(trainer, family, layout):
    assert_matches_one_process(trainer, layout, family, UNEVEN, VALIDATION)


@each_layout(Layout(data=7, zero=1), Layout(data=7, zero=3), Layout(pipeline=7))
def test_seven_ranks(trainer, layout):
    sizes = "--num-layers 7 --hidden-size 32 --micro-batch-size 1 --global-batch-size 14"
    assert_matches_one_process(trainer, layout, TIED_LLAMA, UNEVEN, sizes)


@each_layout(
    Layout(tensor=3, sequence_parallel=True),
    Layout(tensor=4),
    Layout(ulysses=3, zero=2),
    Layout(pipeline=2, layers_per_chunk=2, zero_bubble=True),
)
def test_sizes_that_do_not_divide(trainer, layout):
    assert_matches_one_process(trainer, layout, UNTIED_GPT2, "--swiglu", UNEVEN, ODD)


@pytest.mark.parametrize("micro_batches", [1, 2, 4])
def test_micro_batches_that_do_not_fill_the_pipeline(trainer, micro_batches):
    layout = Layout(pipeline=3, layers_per_chunk=1, zero_bubble=True)
    sizes = ["--num-layers 6 --global-batch-size", 2 * micro_batches]
    assert_matches_one_process(trainer, layout, GPT2, UNEVEN, VALIDATION, sizes)


@each_layout(Layout(tensor=4, sequence_parallel=True), Layout(ulysses=4, zero=3))
def test_fewer_tokens_than_ranks(trainer, layout):
    sizes = "--seq-length 3 --micro-batch-size 1 --global-batch-size 2"
    assert_matches_one_process(trainer, layout, GPT2, UNEVEN, SGD, sizes)


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        (GPT2, Layout(tensor=2, sequence_parallel=True, pipeline=2, data=2, zero=1)),
        (LLAMA, Layout(tensor=2, pipeline=2, layers_per_chunk=1, ulysses=2, zero=3)),
        (TIED_LLAMA, Layout(tensor=2, pipeline=2, zero_bubble=True, data=3, zero=3)),
        (LLAMA, Layout(tensor=2, sequence_parallel=True, ulysses=2, data=3, zero=2)),
    ],
    ids=lambda value: str(value) if isinstance(value, Layout) else "",
)
def test_mixed_on_8_and_12_ranks(trainer, family, layout):
    job = [family, UNEVEN, VALIDATION, "--recompute-granularity full"]
    assert_matches_one_process(trainer, layout, job)


@each_layout(Layout(tensor=4, sequence_parallel=True), Layout(ulysses=2, pipeline=2))
def test_sliding_window_and_qk_layernorm_match_one_process(trainer, layout):
    flags = "--qk-layernorm --add-qkv-bias --sliding-window 5"
    assert_matches_one_process(trainer, layout, LLAMA, DROPOUT, flags)


def test_batch_size_rampup(trainer):
    # The defaults count iterations, which a ramp cannot.
    trainer.defaults = trainer.defaults.replace("--train-iters 10", "--train-samples 88")
    layout = Layout(pipeline=2, layers_per_chunk=1, data=2, zero=2)
    job = [GPT2, UNEVEN, VALIDATION, "--rampup-batch-size 4 4 24"]
    log = assert_matches_one_process(trainer, layout, job)
    assert log.column("consumed_samples") == [4, 8, 12, 20, 28, 40, 52, 64, 76, 88]


@each_layout(
    Layout(data=3, zero=3),
    Layout(tensor=2, sequence_parallel=True, ulysses=2, zero=1),
    Layout(pipeline=2, layers_per_chunk=1, zero_bubble=True),
)
def test_under_mpich(trainer, layout):
    assert_matches_one_process(trainer, layout, TIED_LLAMA, UNEVEN, VALIDATION, mpi="mpich")


def random_layout(generator):
    """One of 2 to 8 ranks that fits twelve heads."""
    while True:
        layout = Layout(
            tensor=generator.choice([1, 1, 2, 3, 4]),
            sequence_parallel=generator.random() < 0.5,
            pipeline=generator.choice([1, 1, 2, 3]),
            layers_per_chunk=generator.randrange(3),
            zero_bubble=generator.random() < 0.5,
            ulysses=generator.choice([1, 1, 2, 3]),
            data=generator.choice([1, 2, 3]),
            zero=generator.randrange(4),
        )
        if 2 <= layout.ranks <= 8 and 12 % (layout.tensor * layout.ulysses) == 0:
            return layout


@pytest.mark.parametrize("seed", range(10))
def test_random_layouts(trainer, seed):
    generator = random.Random(seed)
    layout = random_layout(generator)
    micro = generator.randint(1, 2)
    job = [
        generator.choice([GPT2, UNTIED_GPT2, LLAMA, TIED_LLAMA]),
        [UNEVEN, ODD, VALIDATION, generator.choice(RECOMPUTATIONS), generator.choice(["", SGD])],
        ["--num-layers", generator.randint(layout.pipeline, 6)],
        ["--num-key-value-heads", generator.choice([1, 2, 3, 4, 6, 12])],
        ["--seq-length", generator.randint(5, 40), "--micro-batch-size", micro],
        ["--global-batch-size", micro * layout.data * generator.randint(1, 4)],
    ]
    print(layout, job)
    assert_matches_one_process(trainer, layout, job)


@pytest.mark.parametrize(
    ("ranks", "flags", "naming"),
    [
        (6, f"{TENSOR} 3", [f"{TENSOR} 3", "--num-attention-heads 8", "try 1 or 2"]),
        (4, f"{TENSOR} 4 --ffn-hidden-size 3", [f"{TENSOR} 4", "--ffn-hidden-size 3", "1 or 2"]),
        (3, f"{ULYSSES} 3", [f"{ULYSSES} 3", "--num-attention-heads 8", "try 1"]),
        (4, f"{PIPELINE} 4 --num-layers 3", [f"{PIPELINE} 4", "--num-layers 3", "try 1 or 2"]),
        (3, f"{TENSOR} 2", [f"{TENSOR} 2", "the job has 3", "start 4"]),
        (1, f"{TENSOR} 2 {PIPELINE} 2", [f"{TENSOR} 2 with {PIPELINE} 2", "start 4"]),
        (3, "", ["--global-batch-size 8", "3 data-parallel ranks", "12"]),
        (2, f"{PIPELINE} 2 --no-pipeline-parallel", [PIPELINE, "--no-pipeline-parallel"]),
        (2, "--use-distributed-optimizer --zero-stage 2", ["stage 1", "--zero-stage 2"]),
        (2, "--zero-stage 4", ["--zero-stage", "3"]),
        (2, "--load mistyped --zero-stage 3", ["mistyped"]),
    ],
)
def test_invalid_layouts_are_refused(trainer, ranks, flags, naming):
    trainer.refused(LLAMA, flags, naming=naming, ranks=ranks)
