"""Prints, as JSON, how fast a device keeps multiplying bf16 matrices, and PyTorch's fastest
attention back end for each of some shapes. It needs the device to itself.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import torch
from shapes import SHAPES, Shape
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

FUSED_BACK_ENDS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
]


def seconds_for(work: Callable[[], object], repeats: int, device: str) -> float:
    """The mean of so many calls, after as many to warm up."""
    ends = []
    for _ in range(2):
        for _ in range(repeats):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return (ends[1] - ends[0]) / repeats


def attention_milliseconds(shape: Shape, device: str) -> dict[str, float]:
    """Of both passes, in each back end that takes the shape."""
    q, k, v = (
        torch.randn(shape.batch, shape.length, heads, shape.head_size, device=device)
        .bfloat16()
        .requires_grad_()
        .transpose(1, 2)
        for heads in (shape.heads, shape.key_value_heads, shape.key_value_heads)
    )
    is_causal, is_grouped = shape.family != "BERT", shape.key_value_heads < shape.heads
    is_key = torch.rand(shape.batch, 1, 1, shape.length, device=device) < 0.9
    mask = None if is_causal else is_key

    def attend() -> None:
        out = functional.scaled_dot_product_attention(
            q, k, v, mask, shape.dropout, is_causal, enable_gqa=is_grouped
        )
        torch.autograd.grad(out, (q, k, v), out)

    found = {}
    for back_end in FUSED_BACK_ENDS:
        with suppress(RuntimeError), sdpa_kernel(back_end):
            found[back_end.name] = 1000 * seconds_for(attend, 10, device)
    return found


def main() -> None:
    device, *names = sys.argv[1:]
    side, repeats = (8192, 300) if device == "cuda" else (128, 5)
    # Zeros would draw less power, and so run at a higher clock.
    a, b = torch.randn(2, side, side, device=device).bfloat16()
    found = {
        "peak_tflops": 2 * side**3 / seconds_for(lambda: a @ b.T, repeats, device) / 1e12,
        "attention_ms": {name: attention_milliseconds(SHAPES[name], device) for name in names},
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
