"""Runs small training jobs, and reads what they print and store."""

import json
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from support.program import refused, run
from support.ranks import refused as refused_on_ranks
from support.ranks import run as run_on_ranks

VOCABULARY = 257
EOD = VOCABULARY - 1
NO_TARGET = -100
TIMINGS = {"elapsed_ms", "tokens_per_second", "peak_memory_bytes"}

GPT2 = f"""--num-layers 4 --hidden-size 64 --num-attention-heads 8 --vocab-size {VOCABULARY}
    --max-position-embeddings 128"""
LLAMA = f"""{GPT2} --num-key-value-heads 2 --swiglu --normalization rmsnorm --disable-bias-linear
    --use-rotary-position-embeddings --untie-embeddings-and-output-weights"""
# A head's output is at times all but zero. With a small epsilon its norm then magnifies rounding so
# much that transformers' own gradients in fp32 and fp64 differ by over 1e-4.
DELTA_NET = """--experimental-attention-variant gdn --layernorm-epsilon 1e-3
    --linear-num-key-heads 4 --linear-num-value-heads 8 --linear-key-head-dim 6
    --linear-value-head-dim 5"""
DROPOUT = "--hidden-dropout 0.1 --attention-dropout 0.1"
EOD_FLAGS = "--eod-mask-loss --reset-position-ids --reset-attention-mask"
DEFAULTS = """--seq-length 32 --micro-batch-size 4 --global-batch-size 8 --train-iters 10 --lr 1e-3
    --hidden-dropout 0 --attention-dropout 0 --split 1 --eval-iters 0"""

each_family = pytest.mark.parametrize("family", [GPT2, LLAMA], ids=["gpt2", "llama"])
each_precision = pytest.mark.parametrize(
    "precision", ["", "--bf16", "--fp16 --initial-loss-scale 1024"], ids=["fp32", "bf16", "fp16"]
)


def to_argv(*parts):
    """Splits strings at white space and flattens lists; a path or a number is one argument."""
    for part in parts:
        if isinstance(part, list | tuple):
            yield from to_argv(*part)
        else:
            yield from part.split() if isinstance(part, str) else [str(part)]


def saving(folder):
    """The flags that save one checkpoint, at the end."""
    return ["--save", folder, "--save-interval", 10**6]


def resuming(folder, interval=10**6):
    return ["--save", folder, "--load", folder, "--save-interval", interval]


def latest(folder):
    iteration = int((folder / "latest_checkpointed_iteration.txt").read_text())
    return folder / f"iter_{iteration:07}"


def assembled(folder, part):
    """The latest checkpoint's "weights" or "optimizer", by name. Each element is stored once."""
    listed = json.loads((latest(folder) / "manifest.json").read_text())[part]
    tensors = {name: torch.zeros(entry["shape"]) for name, entry in listed.items()}
    copies = {name: torch.zeros(entry["shape"]) for name, entry in listed.items()}
    for path in latest(folder).rglob(f"{part}-*.safetensors"):
        for key, box in load_file(path).items():
            name, _, start = key.partition("@")
            row, column = map(int, (start or "0,0").split(","))
            place = slice(row, row + box.shape[0]), slice(column, column + box.shape[1])
            tensors[name][place] = box
            copies[name][place] += 1
    for name, count in copies.items():
        assert (count == 1).all(), name
    return tensors


def weights(folder):
    return assembled(folder, "weights")


def stored_bytes(folder):
    """The weights and optimizer state of the latest checkpoint, as they lie on disk."""
    files = {path.name: path.read_bytes() for path in latest(folder).rglob("*.safetensors")}
    assert files
    return files


@dataclass
class Log:
    """What a run printed, and its metrics."""

    lines: list
    stdout: str = ""
    stderr: str = ""

    @classmethod
    def read(cls, path, *output):
        return cls([json.loads(line) for line in path.read_text().splitlines()], *output)

    @property
    def steps(self):
        return [line for line in self.lines if "event" not in line]

    def events(self, name):
        return [line for line in self.lines if line.get("event") == name]

    def column(self, key):
        return [step[key] for step in self.steps]

    @property
    def curve(self):
        """Adam hides a wrong factor on the gradient from the loss, so the norm goes with it."""
        assert self.steps
        return self.column("lm_loss") + self.column("grad_norm")


class Trainer:
    """Gives commands a corpus and DEFAULTS; a flag that is given again overrides them."""

    def __init__(self, folder, corpus):
        self.folder = folder
        self.corpus = corpus
        self.defaults = DEFAULTS
        self.runs = 0

    def arguments(self, *flags):
        return list(to_argv(self.defaults, "--data-path", self.corpus, flags))

    def train(self, *flags, status=0, ranks=1, mpi="openmpi"):
        self.runs += 1
        metrics = self.folder / f"metrics_{self.runs}.jsonl"
        start = run if ranks == 1 else partial(run_on_ranks, ranks, mpi=mpi)
        done = start("train", self.arguments(flags, "--metrics-file", metrics), status=status)
        return Log.read(metrics, done.stdout, done.stderr)

    def samples(self, *flags):
        printed = run("samples", self.arguments(flags)).stdout
        return [json.loads(line) for line in printed.splitlines()]

    def refused(self, *flags, naming, ranks=1):
        """Also asserts that nothing was written."""
        before = set(self.folder.rglob("*"))
        start = refused if ranks == 1 else partial(refused_on_ranks, ranks)
        start("train", self.arguments(saving(self.folder / "refused"), flags), naming=naming)
        assert set(self.folder.rglob("*")) == before


def results(*logs):
    """The metrics of every step and evaluation, without timings and memory."""
    lines = [line for log in logs for line in log.lines if "lm_loss" in line]
    return [{key: line[key] for key in line.keys() - TIMINGS} for line in lines]


def by_layer(line):
    """The norms in a `layer_norms` or a `diagnosis` event."""
    return {
        layer["name"]: {key: value for key, value in layer.items() if key != "name"}
        for layer in line["layers"]
    }


def layer_norms(log):
    """By iteration, layer and kind of norm."""
    found = {
        (line["iteration"], layer, key): value
        for line in log.events("layer_norms")
        for layer, norms in by_layer(line).items()
        for key, value in norms.items()
    }
    assert found
    return found
