"""--profile: time by kernel and collective."""

import json
import re

import pytest

from support.training import DROPOUT, GPT2, VOCABULARY, saving, stored_bytes

SMALL = f"{GPT2} {DROPOUT} --num-layers 2 --train-iters 5"


def profile_of(trainer, *flags, **options):
    path = trainer.folder / "profile.json"
    log = trainer.train(SMALL, flags, "--profile-file", path, **options)
    profile = json.loads(path.read_text())
    return log, profile, {op["name"]: op for op in profile["ops"]}


def test_profiling_counts_the_work_and_changes_no_result(trainer, tmp_path):
    plain = trainer.train(SMALL, saving(tmp_path / "plain"))
    log, profile, ops = profile_of(trainer, "--profile", saving(tmp_path / "timed"))
    assert stored_bytes(tmp_path / "timed") == stored_bytes(tmp_path / "plain")
    assert "profile of" not in plain.stdout
    assert (profile["first_update"], profile["updates"]) == (2, 4)

    # Two layers, and two micro-batches of 128 tokens in each update.
    assert ops["Attention"]["calls"] == ops["AttentionBackward"]["calls"] == 4 * 2 * 2
    forms = {form["name"]: form for form in ops["Gemm"]["forms"]}
    for form in ["NT 192x64", "NN 192x64", "TN 192x64"]:
        assert forms[form]["flops"] == 4 * 2 * 256 * 2 * 192 * 64
    assert ops["Gemm"]["flops"] >= 4 * 256 * 6 * 64 * (2 * 12 * 64 + VOCABULARY)

    seconds = [op["seconds"] for op in profile["ops"]]
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < sum(seconds) < profile["seconds"] < sum(log.column("elapsed_ms")[1:]) / 1000
    calls, milliseconds = re.search(r"^Attention +(\S+) +(\S+)", log.stdout, re.M).groups()
    assert calls == "4"
    assert float(milliseconds) == pytest.approx(250 * ops["Attention"]["seconds"], abs=1e-3)


@pytest.mark.parametrize("flag", ["--profile pt", "--profile=pt-full"])
def test_upstreams_value_and_window(trainer, flag):
    log, profile, _ = profile_of(trainer, flag, "--profile_steps 2,3 --log-interval 1")
    assert (profile["first_update"], profile["updates"]) == (2, 2)
    assert re.search("no effect.*'pt.*' after --profile", log.stderr)
    assert log.stdout.count("profile of") == 1
    assert re.search(r"iteration +3/.*profile of.*iteration +4/", log.stdout, re.S)


def test_collectives_are_timed(trainer):
    log, _, ops = profile_of(trainer, "--profile --zero-stage 3", ranks=2)
    assert log.stdout.count("profile of") == 1
    for name in ["all_gather", "reduce_scatter", "all_reduce"]:
        assert ops[name]["calls"] >= 4
        assert ops[name]["seconds"] > 0
        assert [form["name"] for form in ops[name]["forms"]] == ["2 ranks"]


def test_a_missed_window_or_an_unwritable_file_does_not_stop_training(trainer, tmp_path):
    assert "no profile" in trainer.train(SMALL, "--profile --profile_steps 6,9").stdout
    log = trainer.train(SMALL, "--profile --profile-file", tmp_path)
    assert "only printed" in log.stderr
    assert "Gemm" in log.stdout


@pytest.mark.parametrize("window", ["3", "3,2", "a,b", "1,2,3", "-1,2"])
def test_a_bad_window_is_refused(trainer, window):
    trainer.refused(SMALL, f"--profile --profile_steps={window}", naming="--profile_steps")
