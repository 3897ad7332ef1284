"""No rank's work grows with the job, and very many token files work."""

import json
import re

import numpy as np
import pytest

from support import preloading, program, ranks
from support.checkpoint_files import folders, names
from support.token_files import write_index, write_list, write_tokens
from support.training import Log, latest, resuming, to_argv, weights

SIZES = [4, 16, 64]
MEASURES = ["file calls", "messages", "bytes of text"]
TINY = """--num-layers 1 --hidden-size 32 --num-attention-heads 2 --vocab-size 128 --seq-length 8
    --max-position-embeddings 8 --micro-batch-size 1 --lr 1e-3 --lr-decay-style constant --split 1
    --eval-iters 0 --threads 1 --device cpu --log-interval 1"""
# All that makes the ranks report to each other.
CHECKED = "--timing-log-level 1 --audit-interval 4 --log-params-norm"


class Job:
    """A job of one rank for each host, which is the most work for its checkpoints. It takes four
    steps with two saves, and is then resumed."""

    def __init__(self, folder, count):
        self.folder = folder
        self.count = count
        self.save = folder / "files" / f"run{count}"
        self.flags = [TINY, CHECKED, "--data-file-list", folder / "files" / "list"]
        self.flags += ["--global-batch-size", count, "--no-async-save --keep-last 1"]
        start, _, step, _, _, _, save = self.counted("--train-iters 4")[:7]
        self.saved_weights = weights(self.save)
        self.saved_names = names(self.save)
        self.unbroken = self.log_of_one_process()
        resume = self.counted("--train-iters 5")[0]
        self.counts = {"start": start, "step": step, "save": save, "resume": resume}

    def counted(self, flags):
        """For each stretch between two synchronizations, the most that any rank has counted."""
        counts = self.folder / f"counts{self.count} {flags}"
        counts.mkdir()
        arguments = list(to_argv("train", self.flags, resuming(self.save, 2), flags))
        line = preloading.command(
            self.count,
            self.folder,
            ["call_counter", "simulated_hosts"],
            arguments,
            COUNTS=counts,
            COUNTED_FOLDER=self.folder / "files",
        )
        assert f"on {self.count} hosts" in ranks.launch(line).stderr
        return np.max([np.loadtxt(counts / str(rank), int) for rank in range(self.count)], axis=0)

    def log_of_one_process(self):
        metrics = self.folder / f"one{self.count}.jsonl"
        flags = ["--train-iters 5 --metrics-file", metrics]
        program.run("train", list(to_argv(self.flags, flags)))
        return Log.read(metrics)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale")
    (folder / "files").mkdir()
    random = np.random.default_rng(1)
    prefixes = [folder / "files" / f"tokens{number}" for number in range(128)]
    for prefix in prefixes:
        write_tokens(prefix, random.integers(128, size=(20, 7)))
    write_list(folder / "files" / "list", [(1, prefix) for prefix in prefixes])
    return [Job(folder, count) for count in SIZES]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("phase", ["start", "step", "save", "resume"])
def test_work_grows_at_most_with_the_logarithm_of_the_ranks(jobs, phase, measure):
    small, medium, large = (job.counts[phase][MEASURES.index(measure)] for job in jobs)
    print(phase, measure, small, medium, large)
    assert small > 0
    # From 16 to 64 ranks a logarithm adds as much as from 4 to 16, and a line four times as much.
    assert large - medium <= 2 * max(medium - small, 0) + small / 4


def test_each_token_file_is_checked_by_one_rank(jobs):
    small, _, large = (job.counts["start"][0] for job in jobs)
    assert large < small / 2


def test_many_ranks_train_and_resume_as_one_process_does(jobs):
    for job in jobs:
        log = Log.read(job.save / "metrics.jsonl")
        assert log.curve == pytest.approx(job.unbroken.curve, rel=1e-5)
        assert job.saved_names == folders(4)
        assert names(job.save) == folders(5)


def test_one_process_reads_the_checkpoint_of_many_hosts(jobs, tmp_path):
    versions = [
        json.loads(program.run("inspect", job.save, "--json").stdout)["format_version"]
        for job in jobs
    ]
    assert versions == [1, 1, 2]
    job, copy = jobs[-1], tmp_path / "copy"
    flags = ["--finetune --lr 0 --train-iters 1 --load", job.save, "--save", copy]
    program.run("train", list(to_argv(job.flags, flags)))
    expected = weights(job.save)
    assert all(tensor.equal(expected[name]) for name, tensor in weights(copy).items())
    program.run("export", "--load", job.save, "--output", tmp_path / "model")


def test_the_ranks_of_a_host_share_their_files(trainer, tmp_path):
    job = trainer.arguments(TINY, "--vocab-size 257 --train-iters 1 --save", tmp_path / "run")
    line = preloading.command(4, tmp_path, ["simulated_hosts"], "train", job, RANKS_PER_HOST=2)
    ranks.launch(line)
    assert sorted(path.stem for path in latest(tmp_path / "run").glob("*.safetensors")) == [
        f"{group}-{rank:05}" for group in ("optimizer", "weights") for rank in (0, 2)
    ]
    assert weights(tmp_path / "run")
    program.run("inspect", tmp_path / "run")


def test_100000_token_files_train_and_resume(tmp_path):
    write_index(tmp_path / "common", [9])
    for number in range(100_000):
        ids = np.array([number // 10**place % 10 for place in range(9)], np.uint16)
        (tmp_path / f"{number}.bin").write_bytes(ids.tobytes())
        (tmp_path / f"{number}.idx").symlink_to("common.idx")
    write_list(tmp_path / "list", [(1, number) for number in range(100_000)])
    job = list(to_argv(TINY, "--data-file-list list --load run"))
    program.run("train", job, "--train-iters", 2, "--save", "run", cwd=tmp_path)
    sample = program.run("samples", job, "--count", 1, cwd=tmp_path)
    assert json.loads(sample.stdout)["input_ids"] == [2] + [0] * 7
    assert not re.search("is new|blend has changed", sample.stderr)
