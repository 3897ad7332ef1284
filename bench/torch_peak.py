"""Prints, as JSON, what a device is and how fast it keeps multiplying bf16 matrices."""

import json
import sys
import time
from collections.abc import Callable

import torch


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


def main() -> None:
    device = sys.argv[1]
    side, repeats = (8192, 500) if device == "cuda" else (128, 5)
    # Zeros would draw less power, and so run at a higher clock.
    a, b = torch.randn(2, side, side, device=device).bfloat16()
    found = {
        "card": torch.cuda.get_device_name() if device == "cuda" else "no card (a rehearsal)",
        "has_fp8": device != "cuda" or torch.cuda.get_device_capability() >= (8, 9),
        "torch_cuda": torch.version.cuda,
        "peak_tflops": 2 * side**3 / seconds_for(lambda: a @ b.T, repeats, device) / 1e12,
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
