"""NaN or infinite gradients on a single rank, and non-finite weights."""

import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.layouts import Layout
from support.program import run
from support.token_files import SAMPLES, data_with_samples
from support.training import LLAMA, latest, saving

SMALL = [LLAMA, "--num-layers 1 --threads 1 --lr-decay-style constant"]
POISON = 200
CLEAN = list(range(32))
POISONED = [*CLEAN[:16], POISON, *CLEAN[17:]]

each_16_bit_job = pytest.mark.parametrize(
    ("precision", "layout"),
    [
        ("--fp16 --initial-loss-scale 4 --hysteresis 1", Layout(data=2, zero=2)),
        ("--bf16", Layout(data=2)),
    ],
    ids=["fp16", "bf16"],
)


def poisoned_job(trainer, iterations):
    """The embedding of POISON is finite in fp32 and infinite in 16 bits. In those iterations the
    last of the 8 samples holds it, which the second of two ranks reads."""
    folder = trainer.folder
    trainer.train(SMALL, "--train-iters 1", saving(folder / "clean"))
    run("export", "--load", folder / "clean", "--output", folder / "model")
    tensors = load_file(folder / "model" / "model.safetensors")
    tensors["model.embed_tokens.weight"][POISON] = torch.finfo(torch.float32).max
    save_file(tensors, folder / "model" / "model.safetensors")
    data = data_with_samples(
        trainer, CLEAN, {8 * iteration - 1: POISONED for iteration in iterations}
    )
    job = ["--threads 1 --log-interval 1 --init-from", folder / "model", data]
    return [job, "--save", folder / "run", "--save-interval 1"]


def state(folder, iteration):
    """The files of weights and moments, which the ranks share."""
    files = sorted((folder / f"iter_{iteration:07}").glob("*.safetensors"))
    assert len(files) == 2
    return [path.read_bytes() for path in files]


@each_16_bit_job
def test_inf_on_one_rank_makes_all_skip_that_step(trainer, tmp_path, precision, layout):
    log = layout.train(trainer, poisoned_job(trainer, [3]), precision, "--train-iters 5")
    assert log.column("skipped") == [False, False, True, False, False]
    assert log.column("grad_norm")[2] is None
    assert re.findall(r"number of skipped iterations: +(\d)", log.stdout) == list("00100")
    before, skipped, after = (state(tmp_path / "run", iteration) for iteration in (2, 3, 4))
    assert skipped == before
    assert all(new != old for new, old in zip(after, skipped, strict=True))


@each_16_bit_job
def test_inf_on_one_rank_in_every_step_ends_the_job(trainer, tmp_path, precision, layout):
    job = poisoned_job(trainer, range(3, SAMPLES // 8 + 1))
    log = layout.train(trainer, job, precision, "--train-iters 30", status=1)
    # Those that lower the loss scale, from 4 to 1, do not count.
    skips = 22 if "fp16" in precision else 20
    assert log.column("skipped") == [False] * 2 + [True] * skips
    assert log.stderr.count("not finite in 20 iterations in a row") == 1
    assert log.lines[-1]["status"] == "failed"
    assert state(tmp_path / "run", skips + 1) == state(tmp_path / "run", 2)


@pytest.mark.parametrize("ranks", [1, 2])
def test_non_finite_weights_never_become_the_latest_checkpoint(trainer, tmp_path, ranks):
    folder = tmp_path / "run"
    job = [SMALL, "--bf16 --save-interval 1 --keep-last 1 --save", folder, "--load", folder]
    trainer.train(job, "--exit-interval 2")
    wrecking = "--override-opt_param-scheduler --lr 1e30 --weight-decay 1e30"
    log = trainer.train(job, wrecking, ranks=ranks, status=1)
    assert log.column("skipped")[0] is False
    assert re.search(r"the weights \S+ are not finite", log.stderr)
    assert list(folder.glob("iter_*")) == [latest(folder)] == [folder / "iter_0000002"]
    assert trainer.train(job).column("iteration") == list(range(3, 11))
