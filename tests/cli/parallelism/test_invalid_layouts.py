"""An impossible layout is refused once, by the whole job, with sizes that fit."""

import pytest

from support.training import LLAMA

TENSOR = "--tensor-model-parallel-size"
PIPELINE = "--pipeline-model-parallel-size"
ULYSSES = "--ds-sequence-parallel-size"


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
def test_impossible_layouts(trainer, ranks, flags, naming):
    trainer.refused(LLAMA, flags, naming=naming, ranks=ranks)
