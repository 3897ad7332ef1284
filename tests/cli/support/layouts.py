"""Parallel layouts, and assertions that a layout gives the results of one process."""

from dataclasses import dataclass, fields

import pytest

from support.training import DROPOUT, EOD_FLAGS, GPT2, LLAMA, Log, saving, weights

UNEVEN = f"{DROPOUT} {EOD_FLAGS} --micro-batch-size 2 --global-batch-size 12"
TIED_LLAMA = LLAMA.replace("--untie-embeddings-and-output-weights", "")
UNTIED_GPT2 = f"{GPT2} --untie-embeddings-and-output-weights"
SGD = "--optimizer sgd --lr 0.1"
ONE_SGD_STEP = "--optimizer sgd --lr 1 --clip-grad 0 --weight-decay 0 --train-iters 1"


@dataclass(frozen=True)
class Layout:
    tensor: int = 1
    sequence_parallel: bool = False
    pipeline: int = 1
    layers_per_chunk: int = 0
    zero_bubble: bool = False
    ulysses: int = 1
    context: int = 1
    data: int = 1
    zero: int = 0
    experts: int = 1
    shards: int = 0

    @property
    def ranks(self):
        return self.tensor * self.pipeline * self.ulysses * self.context * self.data

    @property
    def flags(self):
        flags = [
            f"--tensor-model-parallel-size {self.tensor}",
            f"--pipeline-model-parallel-size {self.pipeline}",
            f"--ds-sequence-parallel-size {self.ulysses} --zero-stage {self.zero}",
        ]
        if self.context > 1:
            flags.append(f"--context-parallel-size {self.context}")
        if self.sequence_parallel:
            flags.append("--sequence-parallel")
        if self.layers_per_chunk:
            flags.append(f"--num-layers-per-virtual-pipeline-stage {self.layers_per_chunk}")
        if self.zero_bubble:
            flags.append("--enable-zbh1-pipeline")
        if self.experts > 1:
            flags.append(f"--moe-expert-parallel-size {self.experts}")
        if self.shards:
            flags.append(f"--zero-shard-size {self.shards}")
        return flags

    def train(self, trainer, *flags, **options):
        """Also compares the replicas of every tensor after each update."""
        return trainer.train(self.flags, "--audit-interval 1", flags, ranks=self.ranks, **options)

    def __str__(self):
        chosen = [
            field.name for field in fields(self) if getattr(self, field.name) != field.default
        ]
        return ",".join(f"{name}={getattr(self, name):d}" for name in chosen) or "alone"


ONE_PROCESS = Layout()


def each_layout(*layouts):
    return pytest.mark.parametrize("layout", layouts, ids=str)


def weights_after(trainer, layout, *job):
    folder = trainer.folder / f"saved_{trainer.runs}"
    layout.train(trainer, job, saving(folder))
    return weights(folder)


def assert_same_curves(found, expected):
    """Compares the training losses, gradient norms and validation losses of two logs."""
    assert found.column("consumed_samples") == expected.column("consumed_samples")
    assert found.curve == pytest.approx(expected.curve, rel=1e-5)
    for event in ("validation", "test"):
        losses, alone = (
            [line["lm_loss"] for line in log.events(event)] for log in (found, expected)
        )
        assert losses == pytest.approx(alone, rel=1e-5)


def assert_matches_one_process(trainer, layout, *job, **options):
    """Returns the layout's log."""
    log = layout.train(trainer, job, **options)
    assert_same_curves(log, trainer.train(job))
    return log


def train_across_layouts(trainer, job, segments):
    """Trains on each layout up to its iteration, from the checkpoint of the one before."""
    folder = trainer.folder / "resharded"
    logs = [
        layout.train(trainer, job, saving(folder), "--load", folder, "--exit-interval", until)
        for layout, until in segments
    ]
    return Log([line for log in logs for line in log.lines])
