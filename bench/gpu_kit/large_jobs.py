"""Parts that fill much of an 80 GB GPU. In a rehearsal they shrink."""

import math
import statistics
from dataclasses import replace

from shapes import GPU_SHAPES
from workload import train_flags

from .corpora import random_tokens
from .small_jobs import DEFAULTS, VOCABULARY
from .task import Task, require
from .training import Trainer


def large_activations(task: Task) -> None:
    """One of more than 2³¹ elements, against micro-batches that are each below that size."""
    batch, length, width = (64, 1024, 33024) if task.gpu else (16, 32, 96)
    job = f"""--bf16 --num-layers 1 --hidden-size 128 --num-attention-heads 2 --train-iters 3
        --seq-length {length} --max-position-embeddings {length} --ffn-hidden-size {width}
        --global-batch-size {batch}"""
    data = random_tokens(task, range(VOCABULARY), 4 * batch * length)
    trainer = Trainer(task, DEFAULTS, job, data)
    whole, parts = (trainer.train("--micro-batch-size", size) for size in [batch, batch // 8])
    task.compare("one micro-batch", whole.curve, parts.curve, 2**-9)


def large_weights(task: Task) -> None:
    """The text has only rows of the embedding beyond 2³¹ elements, and the CPU is the reference."""
    rows, width = (2**20 + 256, 2048) if task.gpu else (1024, 32)
    job = f"""--num-layers 1 --hidden-size {width} --num-attention-heads 8 --vocab-size {rows}
        --train-iters 3 --micro-batch-size 1 --global-batch-size 1 --lr 1e-4 --threads 0"""
    trainer = Trainer(task, DEFAULTS, job, random_tokens(task, range(rows - 16, rows), 1000))
    task.compare(
        "against the CPU", trainer.train().curve, trainer.train("--device cpu").curve, 1e-4
    )


def aurora_trainer(task: Task, length: int, samples: int) -> Trainer:
    """Ten layers of AuroraGPT-7B in bf16, one sample at a time."""
    shape = GPU_SHAPES["aurora-10"] if task.gpu else GPU_SHAPES["aurora-10"].shrunk()
    job = [train_flags(replace(shape, batch=1, length=length)), "--global-batch-size", samples]
    data = random_tokens(task, range(shape.vocabulary), 4 * length * samples)
    return Trainer(task, job, data, "--bf16 --lr 1e-4 --fast-attention")


def offload(task: Task) -> None:
    """All 32 layers with fp32 state on the host, against 10 on the GPU; 256K tokens an update."""
    task.allow(3)
    trainer = aurora_trainer(task, 4096, 64) if task.gpu else aurora_trainer(task, 16, 2)

    def flop_rate(layers: int, flags: str = "") -> float:
        metrics = trainer.train("--train-iters 3 --num-layers", layers, flags)
        steps = zip(metrics.column("model_flops"), metrics.column("elapsed_ms"), strict=True)
        rate = statistics.median([1000 * flops / milliseconds for flops, milliseconds in steps][1:])
        task.note(f"model FLOP/s with {layers} layers", rate)
        return rate

    share = flop_rate(32, "--offload-optimizer cpu") / flop_rate(10)
    require(share >= 0.8 or not task.gpu, f"offloading keeps {share:.0%} of the FLOP/s, not 80%")


def fpdt(task: Task) -> None:
    """One step on a sequence of 262,144 tokens."""
    task.allow(3)
    length = 2**18 if task.gpu else 64
    chunks = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-offloading"
    chunks += f" --ds-sequence-parallel-fpdt-chunk-size {length // 4}"
    metrics = aurora_trainer(task, length, 1).train(chunks, "--train-iters 1")
    for key in ["tokens_per_second", "peak_memory_bytes"]:
        task.note(key, metrics.column(key)[0])
    # Random logits have the variance 0.02² * hidden, which adds half as much to the loss.
    expected = math.log(32000) + 0.82 if task.gpu else math.log(300)
    task.compare("the first loss", metrics.column("lm_loss"), [expected], 0.1 / expected)
