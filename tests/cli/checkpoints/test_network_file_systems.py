"""Cached misses, stale handles, local locks, and mounts without shared mappings."""

import pytest

from support import preloading, ranks
from support.background_jobs import started
from support.checkpoint_files import SMALL, folders, names, save_and_load
from support.program import error_naming
from support.token_files import write_tokens


@pytest.fixture
def job(trainer, tmp_path):
    def line(flags, count=1, **variables):
        arguments = trainer.arguments(SMALL, save_and_load(tmp_path / "run"), flags)
        return preloading.command(
            count, tmp_path, ["simulated_hosts"], "train", arguments, **variables
        )

    return line


def test_a_host_that_looked_for_the_folder_too_early_finds_it(job, tmp_path):
    ranks.launch(job("--train-iters 1", count=2, CACHED_MISS=tmp_path / "run"))
    assert names(tmp_path / "run") == folders(1)


@pytest.mark.parametrize("flock", ["local", "none"])
def test_a_job_on_another_host_is_kept_out_without_flock(job, tmp_path, flock):
    with started(job("--train-iters 10000000 --log-interval 1", FLOCK=flock), tmp_path) as first:
        first.wait_for(" iteration ")
        second = ranks.launch(job("--train-iters 1", FLOCK=flock, HOST_PREFIX="other"), status=2)
        error_naming(second.stderr, "another job is writing")
        assert ("cannot flock" in first.log) == (flock == "none")


def test_the_lock_of_a_job_that_was_killed_on_another_host_expires(job, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / ".lock").write_text("other0")
    assert "still runs" in ranks.launch(job("--train-iters 1")).stderr
    assert names(tmp_path / "run") == folders(1)

    (tmp_path / "run" / ".lock").write_text("host0")
    assert "still runs" not in ranks.launch(job("--train-iters 1")).stderr


def test_a_token_file_that_fails_to_open_during_the_job_is_not_bad_input(job, tmp_path):
    """launch would not restart a job with status 2."""
    flags = ["--train-iters 1 --data-path", write_tokens(tmp_path / "tokens", [range(40)] * 50)]
    stale = {"count": 2, "STALE_FILE": tmp_path / "tokens.bin"}
    failed = ranks.launch(job(flags, STALE_TIMES=99, **stale), status=1)
    error_naming(failed.stderr, ["host1", "tokens.bin", "Stale file handle"])
    ranks.launch(job(flags, STALE_TIMES=2, **stale))
    assert names(tmp_path / "run") == folders(1)


def test_tokens_and_checkpoints_are_read_without_shared_mappings(job, tmp_path):
    data = ["--data-path", write_tokens(tmp_path / "tokens", [range(40)] * 50)]
    for count in 1, 2:
        ranks.launch(job([data, "--train-iters", count], UNCACHED_FOLDER=tmp_path))
    assert names(tmp_path / "run") == folders(1, 2)
