"""Times an fp32 AdamW step on the CPU: ours, PyTorch's fused one and DeepSpeed's CPU Adam.

A step reads 16 bytes for each parameter and writes 12. The machine's bandwidth is that of adding
one buffer to another in place, which reads and writes in nearly the same proportion. It drifts on a
shared host, so all take turns for several rounds.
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
STEPS = 8

Runner = Callable[[], list[float]]  # Takes some steps, and gives the seconds of each.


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


def addition(elements: int) -> Runner:
    total, term = torch.ones(2 * elements), torch.ones(2 * elements)
    return lambda: time_steps(lambda: total.add_(term))


def megalith(elements: int) -> Runner:
    command = list(map(str, [PROGRAM, elements, torch.get_num_threads(), STEPS]))
    return lambda: [float(word) for word in subprocess.check_output(command).split()]


def pytorch(elements: int) -> Runner:
    optimizer = torch.optim.AdamW(weights(elements), weight_decay=0.1, fused=True)
    return lambda: time_steps(optimizer.step)


def deepspeed(elements: int) -> Runner:
    """Its first use compiles it."""
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    adam = importlib.import_module("deepspeed.ops.adam").DeepSpeedCPUAdam
    optimizer = adam(weights(elements), weight_decay=0.1)
    return lambda: time_steps(optimizer.step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=2**26)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if not PROGRAM.exists():
        sys.exit(f"{PROGRAM} is missing; run scripts/test.sh, which builds it.")
    torch.set_num_threads(options.threads)
    elements = options.parameters

    runners = {"Megalith": megalith(elements), "PyTorch, fused": pytorch(elements)}
    try:
        runners["DeepSpeed's CPU Adam"] = deepspeed(elements)
    except (ImportError, RuntimeError) as error:
        print(f"DeepSpeed's CPU Adam did not run: {error}", file=sys.stderr)
    add = addition(elements)
    additions: list[float] = []
    rounds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(options.rounds):
        additions.append(warm_median(add()))
        for name, runner in runners.items():
            rounds[name].append(warm_median(runner()))

    limit = ADD_BYTES * 2 * elements / statistics.median(additions)
    print(f"{elements:,} parameters, {options.threads} threads, {limit / 1e9:.1f} GB/s\n")
    print("| Engine | ms | GB/s | Of the bandwidth |\n|---|--:|--:|--:|")
    for name, seconds in rounds.items():
        median = statistics.median(seconds)
        speed = STEP_BYTES * elements / median
        spread = f"{1e3 * min(seconds):.1f}–{1e3 * max(seconds):.1f}"
        print(
            f"| {name} | {1e3 * median:.1f} ({spread}) | {speed / 1e9:.1f} | {speed / limit:.0%} |"
        )


if __name__ == "__main__":
    main()
