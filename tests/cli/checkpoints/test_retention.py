"""What a --save folder keeps: other runs, abandoned checkpoints, the user's files and links, and
checkpoints that cannot be read for a moment."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from support import ranks
from support.checkpoint_files import (
    SMALL,
    STORED,
    TRACKER,
    contents,
    folders,
    names,
    remove,
    rewrite_manifest,
    save_and_load,
    truncate,
)
from support.program import ROOT, command, error_naming, run
from support.training import Log, latest, results

NEW_BRANCH = "--lr 1e-2 --override-opt_param-scheduler --train-iters 6 --save-interval 2"


def lineage(checkpoint):
    found = json.loads(run("inspect", "--json", checkpoint).stdout)
    return found["run"], found["parent_iteration"]


def forget_lineage(folder):
    """Removes the lineage from the latest checkpoint, as if an older release had written it."""
    rewrite_manifest(folder, lambda manifest: manifest.pop("lineage"))


@pytest.fixture
def folder(trainer, tmp_path):
    """A run that has saved iterations 1, 2 and 3."""
    trainer.train(SMALL, "--train-iters 3 --save-interval 1", save_and_load(tmp_path / "run"))
    return tmp_path / "run"


def test_a_checkpoint_records_its_run_and_its_parent(trainer, folder, tmp_path):
    own, parent = lineage(folder / "iter_0000001")
    assert parent is None and lineage(folder) == (own, 2)
    trainer.train(SMALL, "--train-iters 5 --load-tag 1", save_and_load(folder))
    assert lineage(folder) == (own, 1)
    trainer.train(SMALL, "--train-iters 6 --load", folder, "--save", tmp_path / "branch")
    branch, parent = lineage(tmp_path / "branch")
    assert branch != own and parent == 5


@pytest.mark.parametrize(
    ("other", "name", "is_old"),
    [
        ("", "base", False),
        ("", "iter_0000009", False),
        ("", "base", True),
        ("--layernorm-epsilon 1e-3", "iter_0000009", True),
    ],
)
def test_another_runs_checkpoint_displaces_nothing(trainer, folder, tmp_path, other, name, is_old):
    trainer.train(SMALL, other, "--train-iters 1 --save", tmp_path / "other")
    if is_old:
        forget_lineage(folder)
        forget_lineage(tmp_path / "other")
    shutil.copytree(latest(tmp_path / "other"), folder / name)
    before = contents(folder)
    job = [SMALL, other, "--load", folder / name, "--save", folder]
    trainer.refused(job, naming=["another run", folder / name])
    assert contents(folder) == before


def test_another_runs_checkpoint_is_neither_pruned_nor_a_fallback(trainer, folder, tmp_path):
    trainer.train(SMALL, "--seed 5 --train-iters 2 --save", tmp_path / "other")
    shutil.rmtree(folder / "iter_0000002")
    shutil.copytree(latest(tmp_path / "other"), folder / "iter_0000002")
    truncate(folder / "iter_0000003" / "weights-00000.safetensors")
    assert trainer.train(SMALL, "--train-iters 3 --load", folder).column("iteration") == [2, 3]
    (folder / TRACKER).write_text("3")
    shutil.rmtree(folder / "iter_0000003")
    shutil.copytree(folder / "iter_0000002", tmp_path / "kept")
    trainer.refused(SMALL, save_and_load(folder), naming=["another run", folder / "iter_0000002"])

    shutil.rmtree(folder / "iter_0000002")
    trainer.train(SMALL, "--train-iters 3", save_and_load(folder))
    shutil.copytree(tmp_path / "kept", folder / "iter_0000002")
    trainer.train(SMALL, "--train-iters 4 --keep-last 1", save_and_load(folder))
    assert names(folder) == folders(2, 4)


def test_keep_last_counts_only_ancestors(trainer, folder):
    job = [SMALL, NEW_BRANCH, "--load-tag 1 --exit-interval 4", save_and_load(folder)]
    trainer.train(job, "--keep-last 2")
    assert names(folder) == folders(2, 4)


@pytest.mark.parametrize(
    "harm",
    [
        lambda checkpoint: truncate(checkpoint / "weights-00000.safetensors"),
        lambda checkpoint: remove(checkpoint / "manifest.json"),
        shutil.rmtree,
        lambda checkpoint: (
            (checkpoint.parent / TRACKER).write_text("") or truncate(checkpoint / "weights.index")
        ),
    ],
    ids=["weights", "manifest", "folder", "tracker"],
)
def test_a_corrupt_checkpoint_falls_back_to_an_ancestor(trainer, folder, harm):
    job = [SMALL, NEW_BRANCH, save_and_load(folder)]
    expected = trainer.train(SMALL, NEW_BRANCH, "--load-tag 1 --load", folder)
    trainer.train(job, "--load-tag 1 --exit-interval 4")
    assert names(folder) == folders(1, 2, 3, 4)
    harm(latest(folder))
    assert results(trainer.train(job)) == results(expected)[1:]


def test_a_stored_checkpoint_counts_as_an_ancestor(tmp_path):
    stored = STORED / "version-1"
    folder = shutil.copytree(stored, tmp_path / "run")
    flags = [*(stored / "flags.txt").read_text().split(), "--data-path", STORED / "counting"]
    job = ["train", *flags, *save_and_load(folder), "--save-interval", 1, "--keep-last", 2]
    run(job, "--exit-interval", 4)
    assert names(folder) == folders(3, 4)
    truncate(latest(folder) / "weights-00000.safetensors")
    assert f"going on from {folder / 'iter_0000003'}" in run(job).stderr
    assert names(folder) == folders(5, 6)


def test_flags_are_inherited_from_a_stored_checkpoint(tmp_path):
    stored = STORED / "version-1"
    schedule = ["--lr", "0.02", "--lr-warmup-iters", 2, "--lr-decay-style", "cosine"]
    job = ["--load", stored, "--micro-batch-size", 2, "--metrics-file", tmp_path / "metrics"]
    run("train", job, schedule, "--data-path", STORED / "counting")
    known = Log.read(stored / "metrics.jsonl").steps[3:]
    assert Log.read(tmp_path / "metrics").curve == pytest.approx(Log(known).curve, rel=1e-5)


def test_pruning_deletes_only_what_a_save_wrote(trainer, folder):
    old = folder / "iter_0000002"
    run("export", "--load", old, "--output", old / "hf")
    (old / "notes.txt").write_text("the best so far")
    own = {path: data for path, data in contents(old).items() if "hf" in path.parts[-2:]}
    job = [SMALL, "--keep-last 1", save_and_load(folder)]
    for iterations in 4, 5:
        trainer.train(job, "--train-iters", iterations)
    assert sorted(os.listdir(old)) == ["hf", "notes.txt", "pruned.txt"]
    assert own and own.items() < contents(old).items()
    assert json.loads(run("inspect", "--json", folder).stdout)["iterations"] == [5]


@pytest.mark.parametrize("is_damaged", [False, True], ids=["replaced", "damaged"])
def test_overwriting_a_checkpoint_deletes_no_other_file(trainer, folder, is_damaged):
    (latest(folder) / "notes.txt").write_text("mine")
    if is_damaged:
        truncate(latest(folder) / "manifest.json")
    start = "" if is_damaged else "--load-tag 2"
    log = trainer.train(SMALL, start, "--keep-last 9", save_and_load(folder), "--train-iters 3")
    kept = folder / "files_from_iter_0000003"
    assert str(kept) in log.stderr
    assert contents(kept) == {kept / "notes.txt": b"mine"}
    assert names(folder) == [kept.name, *folders(1, 2, 3)]


def test_a_linked_checkpoint_is_resumed_and_left_alone(trainer, folder, tmp_path):
    link = latest(folder)
    archived = link.rename(tmp_path / "archived")
    link.symlink_to(archived)
    before = contents(archived)
    job = [SMALL, "--train-iters 4 --save", folder, "--load"]
    for start in folder, link, archived:
        (folder / TRACKER).write_text("3")
        assert trainer.train(job, start, "--keep-last 1").column("iteration") == [4]
    assert names(folder) == folders(3, 4) and link.is_symlink()
    assert contents(archived) == before


def test_a_moved_save_folder_is_recreated_with_its_lock(trainer, tmp_path):
    folder, moved = tmp_path / "run", tmp_path / "moved"
    job = [SMALL, "--train-iters 10000000 --keep-last 1 --log-interval 1", save_and_load(folder)]
    line = command("train", trainer.arguments(job, "--save-interval 400"))
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as first:
        try:
            # The job's lines fill the pipe, so it waits for us before it comes to its first save.
            assert any("before the start of training" in printed for printed in first.stdout)
            folder.rename(moved)
            while not (folder / TRACKER).exists():
                assert first.stdout.readline()
            for place in folder, moved:
                second = run("train", trainer.arguments(job, save_and_load(place)), status=2)
                error_naming(second.stderr, "another job")
        finally:
            first.terminate()
            first.communicate()
    assert first.returncode == 0
    run("inspect", folder)


def test_skip_train_leaves_a_paused_run_paused(trainer, tmp_path):
    folder = tmp_path / "run"

    def status_after(*flags):
        run(
            "train",
            trainer.arguments(SMALL, "--train-iters 2 --split 9,1", save_and_load(folder), flags),
        )
        return Log.read(folder / "metrics.jsonl").lines[-1]["status"]

    assert status_after("--exit-interval 1") == "paused"
    assert status_after("--skip-train --eval-iters 1") == "paused"
    assert status_after("--skip-train --train-iters 1") == "paused"
    assert len(Log.read(folder / "metrics.jsonl").events("validation")) == 1
    assert status_after() == "finished"
    assert status_after("--skip-train --train-iters 9") == "finished"
    assert status_after("--skip-train --load-tag 1") == "finished"


def test_data_path_replaces_the_files_of_every_split(tmp_path):
    flags = (STORED / "version-1" / "flags.txt").read_text().split()
    job = ["train", *flags, *save_and_load(tmp_path / "run"), "--exit-interval", 1]
    tokens = STORED / "counting"
    run(job, "--train-data-path", tokens, "--valid-data-path", tokens)
    said = run(job, "--data-path", tokens, "--split", "1,0,0").stderr.splitlines()
    assert not [line for line in said if "inherited" in line and "--valid-data-path" in line]


def test_a_touched_token_file_pauses_the_run(tmp_path):
    for suffix in ".bin", ".idx":
        shutil.copy(STORED / f"counting{suffix}", tmp_path)
    folder = tmp_path / "run"
    flags = (STORED / "version-1" / "flags.txt").read_text().split()
    job = ["train", *flags, *save_and_load(folder), "--data-path", tmp_path / "counting"]
    job += ["--train-iters", 10**7, "--log-interval", 1]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(job), **pipes) as first:
        try:
            assert any("lm loss" in printed for printed in first.stdout)
            subprocess.check_call(["touch", "-m", tmp_path / "counting.bin"])
            errors = first.communicate(timeout=60)[1]
        finally:
            first.kill()
    assert first.returncode == 0 and "counting.bin was touched" in errors
    end = Log.read(folder / "metrics.jsonl").lines[-1]
    assert end["status"] == "paused"
    assert int((folder / TRACKER).read_text()) == end["after_iteration"]
    run(job, "--exit-interval", 1)


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """Gives the environment of a job whose first `times` reads of a file end in EIO."""
    library = tmp_path_factory.mktemp("failing") / "failing_reads.so"
    source = ROOT / "tests" / "support" / "failing_reads.c"
    subprocess.check_call(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"])
    return lambda path, times: (
        os.environ
        | {
            "LD_PRELOAD": str(library),
            "FAILING_FILE": str(path),
            "FAILING_TIMES": str(times),
        }
    )


@pytest.mark.parametrize(
    "name", ["iter_0000003/manifest.json", "iter_0000003/weights-00000.safetensors", TRACKER]
)
def test_a_transient_read_error_is_not_corruption(trainer, folder, failing, name):
    job = trainer.arguments(SMALL, "--train-iters 4", save_and_load(folder))
    done = run("train", job, env=failing(folder / name, 1))
    assert "made a read fail" in done.stderr and "warning" not in done.stderr
    assert Log.read(folder / "metrics.jsonl").column("iteration") == [4]


def test_a_persistent_read_error_names_the_host_and_changes_nothing(trainer, folder, failing):
    before, path = contents(folder), latest(folder) / "manifest.json"
    done = run(
        "train", trainer.arguments(SMALL, save_and_load(folder)), status=1, env=failing(path, 99)
    )
    error_naming(done.stderr, [path, socket.gethostname().split(".")[0], "Input/output error"])
    assert contents(folder) == before


def test_a_file_missing_on_one_rank_is_not_corruption(trainer, folder, tmp_path):
    stale = shutil.copytree(folder, tmp_path / "stale" / "run")
    remove(latest(stale) / "manifest.json")
    job = ["train", *trainer.arguments(SMALL, "--load run")]
    first = ranks.command(1, job, launcher_flags=["-wdir", str(tmp_path)])
    second = ["-n", "1", "-wdir", str(stale.parent), first[-len(job) - 1], *job]
    errors = ranks.launch([*first, ":", *second], status=1).stderr
    error_naming(errors, ["not for rank 1 on the host", "manifest.json"])
