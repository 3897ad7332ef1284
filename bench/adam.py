"""Times an fp32 AdamW step on the CPU: ours, PyTorch's fused one and DeepSpeed's CPU Adam.

A step reads 16 bytes for each parameter and writes 12. The machine's bandwidth is the best of
adding one buffer to another in place, which reads and writes in nearly the same proportion.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "bench" / "adam_bench"
STEP_BYTES = 28
ADD_BYTES = 12
WARM_UP_STEPS = 2
STEPS = 12


def time_steps(step: Callable[[], object]) -> list[float]:
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return seconds


def warm_median(seconds: list[float]) -> float:
    return statistics.median(seconds[WARM_UP_STEPS:])


def weights(elements: int) -> list[torch.Tensor]:
    tensor = torch.randn(elements, requires_grad=True)
    tensor.grad = torch.randn(elements)
    return [tensor]


def bandwidth(elements: int) -> float:
    total, term = torch.ones(2 * elements), torch.ones(2 * elements)
    return ADD_BYTES * len(total) / min(time_steps(lambda: total.add_(term)))


def megalith(elements: int) -> list[float]:
    command = [PROGRAM, elements, torch.get_num_threads(), STEPS]
    return [float(word) for word in subprocess.check_output(list(map(str, command))).split()]


def pytorch(elements: int) -> list[float]:
    return time_steps(torch.optim.AdamW(weights(elements), weight_decay=0.1, fused=True).step)


def deepspeed(elements: int) -> list[float]:
    """Its first use compiles it."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    adam = importlib.import_module("deepspeed.ops.adam").DeepSpeedCPUAdam
    return time_steps(adam(weights(elements), weight_decay=0.1).step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=2**26)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if not PROGRAM.exists():
        sys.exit(f"{PROGRAM} is missing; run scripts/test.sh, which builds it.")
    torch.set_num_threads(options.threads)

    limit = bandwidth(options.parameters)
    rows = []
    for name, contender in [
        ("Megalith", megalith),
        ("PyTorch, fused", pytorch),
        ("DeepSpeed CPU Adam", deepspeed),
    ]:
        try:
            seconds = warm_median(contender(options.parameters))
        except (ImportError, RuntimeError) as error:
            print(f"{name} did not run: {error}", file=sys.stderr)
            rows.append(f"| {name} | did not run | | |")
            continue
        rate = STEP_BYTES * options.parameters / seconds
        rows.append(f"| {name} | {1e3 * seconds:.1f} | {rate / 1e9:.1f} | {rate / limit:.0%} |")
    print(f"{options.parameters:,} parameters, {options.threads} threads, {limit / 1e9:.1f} GB/s\n")
    print("| AdamW step | ms | GB/s | Of the bandwidth |\n|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
