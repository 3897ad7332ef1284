"""A checkpoint holds the same tensors whatever layout wrote it, and resumes on any other."""

import re

import pytest
import torch

from support.layouts import (
    ONE_PROCESS,
    SGD,
    UNEVEN,
    Layout,
    assert_same_curves,
    each_layout,
    train_across_layouts,
    weights_after,
)
from support.token_files import write_tokens
from support.training import GPT2, LLAMA, assembled, each_family, latest, saving, weights

SPLIT_MODEL = Layout(tensor=2, pipeline=2)
SHARDED = Layout(data=3, zero=3)


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@each_family
def test_resuming_on_other_layouts_matches_the_uninterrupted_run(trainer, family):
    job = [family, UNEVEN, "--split 8,1,1 --eval-interval 2 --eval-iters 1"]
    segments = [
        (SPLIT_MODEL, 3),
        (SHARDED, 6),
        (ONE_PROCESS, 8),
        (Layout(tensor=4, ulysses=2, zero=1), 10),
    ]
    assert_same_curves(train_across_layouts(trainer, job, segments), trainer.train(job))


def test_shards_that_are_all_padding(trainer):
    # The final norm has fewer elements than there are ranks.
    job = [LLAMA, UNEVEN, SGD, "--num-layers 2 --hidden-size 4 --kv-channels 2 --ffn-hidden-size 5"]
    segments = [
        (SPLIT_MODEL, 3),
        (Layout(data=6, zero=3), 6),
        (Layout(data=6, zero=1), 8),
        (ONE_PROCESS, 10),
    ]
    assert_same_curves(train_across_layouts(trainer, job, segments), trainer.train(job))


@each_layout(ONE_PROCESS, SHARDED, Layout(tensor=4))
def test_resharding_preserves_weights_and_moments_bitwise(trainer, tmp_path, layout):
    job = [LLAMA, UNEVEN, "--bf16"]
    first, second = tmp_path / "first", tmp_path / "second"
    SPLIT_MODEL.train(trainer, job, "--exit-interval 2", saving(first))
    # A step that overflows changes nothing, and is saved.
    overflow = [LLAMA, UNEVEN, "--fp16 --loss-scale 1e30 --exit-interval 3 --load", first]
    assert layout.train(trainer, overflow, saving(second)).column("skipped") == [True]
    for part in ("weights", "optimizer"):
        assert_identical(assembled(second, part), assembled(first, part))


@each_family
def test_initial_weights_match_across_layouts_without_duplicated_shards(trainer, family):
    job = [family, UNEVEN, "--lr 0 --train-iters 1"]
    alone = weights_after(trainer, ONE_PROCESS, job)
    for layout in (Layout(tensor=4), Layout(pipeline=2, layers_per_chunk=1), SHARDED):
        assert_identical(weights_after(trainer, layout, job), alone)
    runs = torch.cat([matrix.view(-1, 8) for matrix in alone.values() if len(matrix) > 1])
    assert len(runs.unique(dim=0)) == len(runs)


@pytest.mark.parametrize(
    ("layers", "layout"),
    [(5, Layout(pipeline=2)), (6, Layout(pipeline=2, layers_per_chunk=2)), (2, Layout(tensor=4))],
    ids=str,
)
def test_the_model_is_the_one_asked_for(trainer, tmp_path, layers, layout):
    job = [LLAMA, UNEVEN, "--num-layers", layers]
    log = layout.train(trainer, job, saving(tmp_path / "run"))
    assert_same_curves(log, trainer.train(job))

    stored = weights(tmp_path / "run")
    assert {int(name.split(".")[1]) for name in stored if "layers." in name} == set(range(layers))
    total = sum(tensor.numel() for tensor in stored.values())
    assert re.findall(r"number of parameters: (\d+)", log.stdout) == [str(total)]


def test_no_sample_is_repeated_or_skipped_when_the_world_size_changes(trainer, tmp_path):
    numbered = write_tokens(tmp_path / "numbered", [[number] * 8 for number in range(50)])
    job = [GPT2, SGD, "--data-path", numbered, "--seq-length 8 --train-iters 15"]
    job += ["--global-batch-size 10 --micro-batch-size 1"]
    # They stop in the first epoch, at its end, and in the second.
    segments = [
        (Layout(data=2), 3),
        (Layout(data=5, zero=2), 5),
        (ONE_PROCESS, 7),
        (Layout(data=2), 15),
    ]
    assert_same_curves(train_across_layouts(trainer, job, segments), trainer.train(job))


@each_layout(Layout(data=2, zero=1), Layout(data=2, zero=3))
def test_finetune_loads_only_the_weights(trainer, tmp_path, layout):
    first = tmp_path / "first"
    Layout(tensor=2).train(trainer, LLAMA, "--bf16 --train-iters 2", saving(first))
    for path in latest(first).glob("optimizer-*"):
        path.unlink()
    job = [LLAMA, "--bf16 --finetune --lr 0 --train-iters 3 --load", first]
    assert_identical(weights_after(trainer, layout, job), weights(first))
