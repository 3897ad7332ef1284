"""Asynchronous saves, full disks, corrupt checkpoints, kills, and older format versions."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from unittest.mock import ANY

import pytest

from support import ranks
from support.checkpoint_files import (
    SMALL,
    STORED,
    TRACKER,
    contents,
    flip,
    folders,
    names,
    remove,
    save_and_load,
    truncate,
)
from support.program import MEGALITH, ROOT, refused, run
from support.training import Log, Trainer, latest, stored_bytes

each_count = pytest.mark.parametrize("count", [1, 2], ids=["one rank", "two ranks"])


@each_count
def test_async_saves_are_identical_to_blocking_saves(trainer, tmp_path, count):
    job = [SMALL, "--zero-stage 1 --train-iters 5 --save-interval 2 --log-interval 1"]
    stored, overlaps = [], []
    for flag in "--async-save", "--no-async-save":
        folder = tmp_path / flag
        printed = trainer.train(job, flag, "--save", folder, ranks=count).stdout
        assert re.findall(r"saved checkpoint at iteration +(\d+)", printed) == ["2", "4", "5"]
        stored.append([path.read_bytes() for path in sorted(folder.glob("*/*.safetensors"))])
        overlaps.append(printed.index(f" iteration {3:8}/") < printed.index("successfully saved"))
    assert len(stored[0]) == 3 * 2
    assert stored[0] == stored[1]
    # One rank may finish so small a save within a step; several need two step syncs.
    assert overlaps == [True, False] or (count == 1 and overlaps == [False, False])


def test_a_commit_does_not_wait_for_the_next_save(trainer, tmp_path):
    job = [SMALL, "--train-iters 100000 --save-interval 5000 --train-range-to-skip 1 4999"]
    job += [
        "--log-interval 1000 --kill-switch-file",
        tmp_path / "stop",
        save_and_load(tmp_path / "run"),
    ]
    line = ranks.command(2, "train", trainer.arguments(job))
    environment = ranks.SETTINGS | os.environ
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, env=environment) as launcher:
        assert any("successfully saved" in printed for printed in launcher.stdout)
        (tmp_path / "stop").touch()
        launcher.communicate()
    assert launcher.returncode == 0
    assert "iter_0005000" < latest(tmp_path / "run").name < "iter_0010000"


def test_offloaded_state_is_streamed_with_one_notice(trainer, tmp_path):
    job = [SMALL, "--train-iters 3 --save-interval 1 --zero-stage 1 --offload-optimizer cpu"]
    log = trainer.train(job, save_and_load(tmp_path / "run"))
    assert log.stderr.count("saving checkpoints synchronously: the state is offloaded") == 1
    assert names(tmp_path / "run") == folders(1, 2, 3)


@pytest.mark.parametrize("flag", ["", "--no-async-save"], ids=["background", "blocking"])
def test_a_full_disk_ends_the_run_and_leaves_the_earlier_checkpoint(trainer, tmp_path, flag):
    folder = tmp_path / "run"
    job = [
        SMALL,
        flag,
        "--train-iters 5000 --save-interval 1000 --keep-last 1",
        save_and_load(folder),
    ]
    trainer.train(job, "--exit-interval 1")
    before = contents(folder)
    room = (latest(folder) / "optimizer-00000.safetensors").stat().st_size - 1

    done = run(
        "train",
        trainer.arguments(job, "--train-range-to-skip 2 999 --metrics-file", tmp_path / "metrics"),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert re.search(r"cannot save \S+iter_0001000: .*optimizer-00000.* too large", done.stderr)
    end = Log.read(tmp_path / "metrics").lines[-1]
    assert end["status"] == "failed"
    assert end["after_iteration"] < 2000
    job_settings = {folder / "settings.txt": ANY}
    assert contents(folder) == before | job_settings


@each_count
def test_a_failing_run_still_commits_its_pending_save(trainer, tmp_path, count):
    job = [SMALL, "--fp16 --loss-scale 1e30 --train-iters 30 --save-interval 19"]
    log = trainer.train(job, save_and_load(tmp_path / "run"), status=1, ranks=count)
    assert "not finite in 20 iterations" in log.lines[-1]["reason"]
    assert names(tmp_path / "run") == folders(19)
    assert latest(tmp_path / "run").name == "iter_0000019"


@each_count
def test_overflow_at_the_minimum_loss_scale_still_commits_the_pending_save(
    trainer, tmp_path, count
):
    scale = ["--initial-loss-scale", 2**32, "--min-loss-scale", 2**30, "--hysteresis 1"]
    job = [SMALL, "--fp16 --loss-scale-rule deepspeed --save-interval 2", scale]
    log = trainer.train(job, save_and_load(tmp_path / "run"), status=1, ranks=count)
    assert "minimum loss scale" in log.lines[-1]["reason"]
    assert names(tmp_path / "run") == folders(2)


def test_too_little_disk_space_is_refused_at_startup(trainer, tmp_path):
    job = [SMALL, "--train-iters 1000000000 --save-interval 1"]
    deep = tmp_path / "new" / "run"
    trainer.refused(job, "--keep-last 999999999 --save", deep, naming=[deep, " free", "TiB for"])
    log = trainer.train(job, "--exit-interval 1 --save", deep)
    size = sum(map(len, stored_bytes(deep).values()))
    told = re.search(r"warning: .* for 1000000000 more checkpoints of (\S+) KiB", log.stderr)
    assert float(told[1]) * 1024 == pytest.approx(size, rel=0.01)
    assert (
        " free"
        not in trainer.train(job, "--exit-interval 2 --keep-last 3", save_and_load(deep)).stderr
    )


def test_a_refused_job_leaves_nothing_in_an_existing_folder(trainer, tmp_path):
    (tmp_path / "theirs").mkdir()
    trainer.refused(SMALL, "--hidden-size 63 --save", tmp_path / "theirs", naming="63")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, corpus):
    """The checkpoints 2 and 4 in `run`, those of the same run up to 6 in `whole`, and its log."""
    home = Trainer(tmp_path_factory.mktemp("unbroken"), corpus)
    job = [SMALL, "--save-interval 2 --tokenizer-type NullTokenizer --vocab-size 256"]
    log = home.train(job, "--train-iters 6 --save", home.folder / "whole")
    shutil.copytree(home.folder / "whole", home.folder / "run")
    shutil.rmtree(home.folder / "run" / "iter_0000006")
    (home.folder / "run" / TRACKER).write_text("4")
    return home.folder, log


@pytest.fixture
def folder(unbroken, tmp_path):
    return shutil.copytree(unbroken[0] / "run", tmp_path / "run")


@pytest.mark.parametrize(
    ("harm", "name", "count"),
    [
        (flip, "weights-00000.safetensors", 1),
        (truncate, "optimizer-00000.safetensors", 1),
        (remove, "optimizer-00000.safetensors", 1),
        (flip, "optimizer.index", 1),
        (flip, "tokenizer/*", 1),
        (flip, "manifest.json", 1),
        (truncate, "manifest.json", 1),
        (remove, "manifest.json", 1),
        (flip, "weights-00000.safetensors", 2),
        (flip, "weights.index", 2),
    ],
)
def test_resuming_falls_back_past_a_corrupt_checkpoint(
    trainer, unbroken, folder, harm, name, count
):
    path = next(latest(folder).glob(name))
    harm(path)
    job = [SMALL, "--train-iters 6 --save-interval 2", save_and_load(folder)]
    log = trainer.train(job, ranks=count)

    assert str(path) in log.stderr
    assert f"going on from {folder / 'iter_0000002'}" in log.stderr
    (event,) = log.events("damaged_checkpoint")
    assert event["path"] == str(folder / "iter_0000004")
    assert str(path) in event["problem"]
    assert log.curve == pytest.approx(Log(unbroken[1].steps[2:]).curve, rel=1e-5)
    assert names(folder) == ["damaged_iter_0000004", *folders(2, 4, 6)]
    run("inspect", folder / "iter_0000004")
    if count == 1:
        assert stored_bytes(folder) == stored_bytes(unbroken[0] / "whole")


@pytest.mark.parametrize("text", ["", "\0\0", "four", "5"])
def test_a_bad_tracker_file_falls_back_to_the_highest_iteration(trainer, folder, text):
    (folder / TRACKER).write_text(text)
    log = trainer.train(SMALL, "--train-iters 4", save_and_load(folder))
    assert TRACKER in log.events("damaged_checkpoint")[0]["problem"]
    assert log.lines[-1]["after_iteration"] == 4
    assert (folder / TRACKER).read_text() == "4"


def test_pruning_does_not_count_a_damaged_checkpoint(trainer, folder):
    job = [SMALL, "--keep-last 2", save_and_load(folder)]
    flip(latest(folder) / "weights-00000.safetensors")
    trainer.train(job, "--train-iters 5")
    assert names(folder) == folders(2, 5)

    # Nor one that the job has had no reason to read.
    trainer.train(job, "--train-iters 6 --keep-last 3")
    truncate(folder / "iter_0000005" / "weights-00000.safetensors")
    trainer.train(job, "--train-iters 7 --keep-last 3")
    assert names(folder) == folders(2, 5, 6, 7)


def test_only_resuming_skips_a_corrupt_checkpoint(trainer, folder, tmp_path):
    path = latest(folder) / "weights-00000.safetensors"
    flip(path)
    before = contents(folder)
    for flags in [latest(folder)], [folder, "--load-tag 4"], [folder, "--finetune"]:
        trainer.refused(SMALL, "--load", flags, naming=[path])
    refused("export", "--load", folder, "--output", tmp_path / "model", naming=[path])
    from_the_start = trainer.samples(SMALL, "--start 16 --count 1")
    assert trainer.samples(SMALL, "--count 1 --load", folder) == from_the_start
    log = trainer.train(SMALL, "--train-iters 3 --load", folder, "--save", tmp_path / "other")
    assert log.column("iteration") == [3]
    assert contents(folder) == before


def test_with_no_intact_checkpoint_the_run_is_refused(trainer, folder):
    paths = [folder / name / "optimizer-00000.safetensors" for name in folders(2, 4)]
    for path in paths:
        truncate(path)
    trainer.refused(SMALL, save_and_load(folder), naming=["no checkpoint", *paths])
    assert trainer.train(SMALL, "--train-iters 5 --no-load-optim --load", folder).steps


def test_a_newer_format_is_refused_and_not_skipped(trainer, folder):
    path = latest(folder) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    trainer.refused(SMALL, save_and_load(folder), naming=[path, "format version 3", "newer"])


STEP = b'{"iteration":1,"lm_loss":5.5}'


@pytest.mark.parametrize(
    ("left", "kept"),
    [
        (STEP + b'\n{"iteration":2,"lm_l', 1),
        (STEP + b"\n" + bytes(5000) + b'ss":5.4}\n', 1),
        (STEP, 1),
        (b'{"iter', 0),
        (bytes(100), 0),
    ],
    ids=["torn", "unsynced", "no last newline", "torn first line", "nothing synced"],
)
def test_the_metrics_file_is_repaired(trainer, folder, left, kept):
    (folder / "metrics.jsonl").write_bytes(left)
    run("train", trainer.arguments(SMALL, "--train-iters 5", save_and_load(folder)))
    lines = Log.read(folder / "metrics.jsonl").lines
    assert lines[: kept + 1] == [json.loads(STEP)] * kept + [
        {"event": "restart", "after_iteration": 4}
    ]
    assert [line.get("iteration") for line in lines[kept + 1 :]] == [5, None]


def test_another_json_file_is_not_mistaken_for_truncated_metrics(trainer, tmp_path):
    path = tmp_path / "settings.json"
    path.write_text('{\n  "bf16": true\n}')
    trainer.refused(SMALL, "--metrics-file", path, naming=[path])
    assert json.loads(path.read_text())


def test_random_kills_lose_nothing():
    launcher = " ".join(ranks.command(4)[:-3])
    line = [sys.executable, ROOT / "bench" / "soak.py", "--seed=1", "--mpiexec", launcher]
    line += ["--megalith", ranks.linked_with("openmpi", MEGALITH)]
    for count, kills in (1, 20), (4, 5):
        printed = ranks.launch([*line, f"--ranks={count}", f"--kills={kills}"]).stdout
        assert f"the same bits after {kills} kills" in printed


def test_each_format_version_has_a_stored_checkpoint(folder):
    (latest(folder) / "manifest.json").write_text('{"format_version": 999}')
    current = int(re.search(r"up to version (\d+)", run("inspect", folder, status=2).stderr)[1])
    stored = {path.parent.parent.name for path in STORED.glob("*/iter_*/manifest.json")}
    assert stored == {f"version-{version}" for version in range(1, current + 1)}


@pytest.mark.parametrize("stored", sorted(STORED.glob("version-*")), ids=lambda path: path.name)
def test_each_format_version_still_resumes(stored, tmp_path):
    manifest = json.loads((latest(stored) / "manifest.json").read_text())
    flags = [*(stored / "flags.txt").read_text().split(), "--data-path", STORED / "counting"]
    run("train", flags, "--load", stored, "--metrics-file", tmp_path / "metrics")
    known = Log.read(stored / "metrics.jsonl").steps
    known = [line for line in known if line.get("iteration", 0) > manifest["iteration"]]
    resumed = Log.read(tmp_path / "metrics")
    # The stored validations each read other samples, where ours all read the same.
    assert [line["iteration"] for line in resumed.events("validation")] == [4, 6]
    assert len(known) == 3
    for line, expected in zip(resumed.steps, known, strict=True):
        keys = expected.keys() & {"iteration", "lm_loss", "grad_norm", "learning_rate"}
        assert {key: line[key] for key in keys} == pytest.approx(
            {key: expected[key] for key in keys}, rel=1e-5
        )
