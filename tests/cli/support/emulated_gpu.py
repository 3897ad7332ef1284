"""The program built for the emulated GPU of tests/cuda_emulation."""

import pytest

from support.program import MEGALITH

EMULATED = MEGALITH.parent / "tests" / "cuda_emulation" / "megalith_emulated"
needs_cuda = pytest.mark.skipif(
    b"libcublasLt" not in MEGALITH.read_bytes(), reason="this build has no CUDA"
)
# Long enough for two tiles of attention, and for cuDNN.
SHORT_RUN = """--num-layers 1 --hidden-size 32 --num-attention-heads 4 --seq-length 72
    --micro-batch-size 1 --global-batch-size 2 --train-iters 3"""
