"""Runs `megalith plan`, and compares its predictions with real runs."""

import json

from support import ranks
from support.program import run
from support.training import Log, to_argv

AURORA = """--num-layers 32 --hidden-size 4096 --ffn-hidden-size 11008
    --num-attention-heads 32 --num-key-value-heads 8
    --seq-length 4096 --max-position-embeddings 4096
    --swiglu --normalization rmsnorm --disable-bias-linear
    --use-rotary-position-embeddings --untie-embeddings-and-output-weights
    --bf16 --accumulate-allreduce-grads-in-fp32
    --optimizer adamw --lr 0.0003 --train-iters 317892 --vocab-size 32000 --device cuda"""


def plan(*flags, **options):
    return json.loads(run("plan", list(to_argv(flags, "--json")), **options).stdout)


def sent(report, group, stage=0):
    flows = report["stages"][stage]["traffic"]
    return {flow["collective"]: flow["bytes"] for flow in flows if flow["group"] == group}


def measured_and_planned(trainer, count, *flags):
    arguments = trainer.arguments("--device cpu --threads 1 --train-iters 2", flags)
    metrics = trainer.folder / "metrics.jsonl"
    ranks.run(count, "train", arguments, "--metrics-file", metrics)
    peak = Log.read(metrics).column("peak_memory_bytes")[-1]
    metrics.unlink()
    return peak, plan(arguments, "--world-size", count)["peak_memory_bytes"]
