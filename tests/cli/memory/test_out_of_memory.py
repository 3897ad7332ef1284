"""A job that cannot fit in memory is refused at the start, with the figures of plan."""

import resource

import pytest

from support.program import refused, run
from support.training import GPT2

GIB = 1 << 30
SMALL = [GPT2, "--num-layers 1 --device cpu --threads 1 --train-iters 1"]


def within(limit, size):
    return {"preexec_fn": lambda: resource.setrlimit(limit, (size, size))}


@pytest.mark.parametrize(
    ("flags", "limit", "naming"),
    [
        ("--num-layers 24 --hidden-size 1024", resource.RLIMIT_AS, ["ulimit -v", "--zero-stage"]),
        (
            "--num-layers 64 --micro-batch-size 1024 --global-batch-size 1024",
            resource.RLIMIT_DATA,
            ["ulimit -d", "--micro-batch-size"],
        ),
    ],
    ids=["weights", "activations"],
)
def test_the_refusal_has_the_figures_of_plan(trainer, tmp_path, flags, limit, naming):
    job = trainer.arguments(SMALL, flags, "--save", tmp_path / "run")
    table = run("plan", job).stdout.split("Memory per rank, in MiB\n")[1].splitlines()
    *kinds, (_, peak) = list(zip(table[0].split(), table[1].split(), strict=True))[1:]
    figures = [f"needs {peak} MiB", ", ".join(" ".join(kind) for kind in kinds)]
    refused("train", job, naming=figures + naming, **within(limit, 2 * GIB))
    assert not (tmp_path / "run").exists()

    forced = run("train", job, "--skip-memory-check", status=1, **within(limit, GIB))
    assert "out of memory" in forced.stderr
    run("train", trainer.arguments(SMALL), **within(limit, 2 * GIB))


def test_all_ranks_refuse_activations_that_no_machine_holds(trainer):
    job = [SMALL, "--num-layers 40 --seq-length 1048576 --max-position-embeddings 1048576"]
    job += ["--micro-batch-size 1 --global-batch-size 2 --ffn-hidden-size 65536"]
    trainer.refused(job, ranks=2, naming=["the 2 ranks of a host need", "--recompute-granularity"])


def test_a_batch_whose_tokens_alone_do_not_fit(trainer):
    job = [SMALL, "--seq-length 65536 --max-position-embeddings 65536 --global-batch-size", 1 << 30]
    trainer.refused(job, naming=["do not fit in memory", "--global-batch-size"])
