"""Compares `megalith plan` with what a job really takes from the GPU, as the driver counts it."""

import os
from pathlib import Path
from typing import Any

from measure import STEP_LINE
from shapes import GPU_SHAPES
from workload import train_flags

from .corpora import real_text
from .machine import MIB, PROGRAM, used_gpu_bytes
from .process import Process
from .task import Failure, Task, exit_report, require

PLAN_TOLERANCE = 0.03
MOST_GROWTH = 0.005
WARM_STEPS = 3
# A shape, more flags, and the steps to watch. Tensors of changing sizes are the likeliest to make
# memory grow, and BERT's samples and packed documents have them.
JOBS = [
    ("bert-large", "", 80),
    ("gpt2-124m-dropout", "", 12),
    ("llama-1b-packed", "--bf16-optimizer-state --recompute-granularity full", 20),
]


def plan(task: Task, *job: object) -> dict[str, Any]:
    """For one rank on this machine's GPU."""
    gpu = []
    if task.gpu:
        kind = "h100" if task.gpu.compute_capability >= 9 else "a100"
        gpu = [f"--gpu {kind} --memory-gib {task.gpu.memory_mib / 1024}"]
    return dict(task.json_from(PROGRAM, "plan", job, gpu, "--world-size 1 --json"))


def resident_bytes(process: Process) -> int:
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def watch(task: Task, job: list[object], steps: int) -> list[int]:
    """What the job has taken once it is warm, and after so many steps. It runs until stopped."""
    others = used_gpu_bytes() if task.gpu else 0
    process = task.start(PROGRAM, "train", job)
    taken = []
    for step, _ in enumerate(filter(STEP_LINE.match, process.follow(task.check_time)), 1):
        if step in (WARM_STEPS, steps):
            taken.append(used_gpu_bytes() - others if task.gpu else resident_bytes(process))
        if step == steps:
            return taken
    raise Failure(exit_report(process))


def memory(task: Task) -> None:
    for name, flags, steps in JOBS:
        with task.case(name, share=0.5):
            shape = GPU_SHAPES[name] if task.gpu else GPU_SHAPES[name].shrunk()
            job = [train_flags(shape), real_text(task, shape), flags, "--device", task.device]
            job.append("--bf16 --train-iters 100000")
            planned = plan(task, job)["device_bytes"]
            warm, last = watch(task, job, steps)
            task.note(name, {"planned_bytes": planned, "warm_bytes": warm, "last_bytes": last})
            if not task.gpu:
                continue
            require(
                last <= (1 + MOST_GROWTH) * warm,
                f"it grew from {warm // MIB} to {last // MIB} MiB in {steps} steps",
            )
            require(
                abs(last - planned) <= PLAN_TOLERANCE * planned,
                f"it takes {last // MIB} MiB, and plan says {planned // MIB}",
            )
