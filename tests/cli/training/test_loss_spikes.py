"""Loss spike detection: a rollback gives the run that --train-range-to-skip gives."""

import json
import random
import shlex
import shutil
import statistics
import subprocess

import pytest

from support.dashboards import LOSS, approx_fp32, charts, csv_rows, texts
from support.program import command, run
from support.token_files import data_with_samples, numbered
from support.training import DROPOUT, LLAMA, Log, latest, resuming, saving, stored_bytes

SMALL = f"""{LLAMA} {DROPOUT} --num-layers 1 --hidden-size 32 --num-attention-heads 4 --threads 1
    --tokenizer-type NullTokenizer --vocab-size 256 --micro-batch-size 2 --global-batch-size 4
    --lr 2e-2"""
DETECTION = "--spike-loss-factor 1.5 --spike-window 5 --spike-skip-iters 3"
EASY = [1, 2, 3, 4] * 8
NOISE = random.Random(1).sample(range(5, 256), 32)
RESULTS = ["lm_loss", "grad_norm", "learning_rate", "loss_scale", "skipped", "consumed_samples"]


def spiking(trainer, *iterations):
    """A job whose loss soon falls. Two of the four samples of those iterations are noise."""
    noise = {4 * iteration - back: NOISE for iteration in iterations for back in (1, 2)}
    return [SMALL, "--train-iters 24", data_with_samples(trainer, EASY, noise)]


def results(log):
    """The newest line of each iteration and of each validation."""
    lines = [line for line in log.lines if "lm_loss" in line]
    return {(it.get("event"), it["iteration"]): [it.get(key) for key in RESULTS] for it in lines}


def ranges(log):
    return [(spike["first_iteration"], spike["iteration"]) for spike in log.events("spike")]


def went_back_to(log):
    return [restart["after_iteration"] for restart in log.events("restart")]


def recorded(folder):
    spikes = json.loads((latest(folder) / "manifest.json").read_text())["training"]["progress"]
    return [(spike["first_iteration"], spike["iteration"]) for spike in spikes["spikes"]]


def saved(folder):
    return sorted(int(path.name.removeprefix("iter_")) for path in folder.glob("iter_*"))


def skipping(trainer, job, skipped, **options):
    """The log and the last state of a run without spike detection."""
    folder = trainer.folder / "skipping"
    log = trainer.train(job, "--train-range-to-skip", skipped, saving(folder), **options)
    return results(log), stored_bytes(folder)


@pytest.mark.parametrize(
    ("flags", "interval", "checkpoints", "ranks"),
    [
        ("", 10**6, [1, 1], 1),
        ("--keep-last 1", 1, [11, 17], 1),
        ("--keep-last 1 --fp16 --initial-loss-scale 64 --loss-scale-window 4", 7, [7, 14], 1),
        ("--keep-last 1 --bf16 --zero-stage 3", 4, [8, 16], 2),
        ("--offload-optimizer cpu", 4, [8, 16], 1),
    ],
    ids=["no save yet", "each step", "a save is due", "two ranks", "offloaded"],
)
def test_a_rollback_gives_the_run_that_skips_those_iterations(
    trainer, tmp_path, flags, interval, checkpoints, ranks
):
    job = [spiking(trainer, 14, 20), flags, "--eval-interval 6 --eval-iters 1"]
    log = trainer.train(job, DETECTION, resuming(tmp_path / "run", interval), ranks=ranks)
    assert ranges(log) == recorded(tmp_path / "run") == [(12, 14), (18, 20)]
    assert went_back_to(log) == checkpoints
    expected = skipping(trainer, job, "12 14 18 20", ranks=ranks)
    assert (results(log), stored_bytes(tmp_path / "run")) == expected


@pytest.mark.parametrize(
    ("flag", "measure"),
    [("--spike-loss-factor", "lm_loss"), ("--spike-grad-norm-factor", "grad_norm")],
)
def test_the_threshold_is_a_factor_on_the_median_of_the_window(trainer, tmp_path, flag, measure):
    job = spiking(trainer, 20)
    plain = trainer.train(job)
    values = plain.column(measure)
    median = statistics.median(values[13:19])
    detecting = [job, "--spike-window 6 --spike-skip-iters 1 --train-iters 24", flag]

    calm = trainer.train(detecting, 1.001 * values[19] / median, saving(tmp_path / "calm"))
    assert results(calm) == results(plain) and not calm.events("spike")
    log = trainer.train(detecting, 0.999 * values[19] / median, saving(tmp_path / "run"))
    (spike,) = log.events("spike")
    assert [spike[key] for key in ("measure", "value", "median")] == [measure, values[19], median]
    assert ranges(log) == [(20, 20)]


def test_pausing_at_every_step_is_bitwise_exact(trainer, tmp_path):
    job, folder = spiking(trainer, 14, 16), tmp_path / "run"
    pausing = [job, DETECTION, resuming(folder), "--keep-last 1 --exit-interval 1"]
    while trainer.train(pausing).lines[-1]["status"] == "paused":
        assert len(saved(folder)) <= 3 and trainer.runs < 40
    assert recorded(folder) == [(12, 14), (14, 16)]
    assert stored_bytes(folder) == skipping(trainer, job, "12 16")[1]


@pytest.mark.parametrize("moment", ["rolling back", "successfully loaded", "successfully saved"])
def test_a_kill_during_a_rollback_changes_no_result(trainer, tmp_path, moment):
    job, folder = spiking(trainer, 14), tmp_path / "run"
    line = trainer.arguments(job, DETECTION, resuming(folder, 4), "--keep-last 1")
    with subprocess.Popen(command("train", line), stdout=subprocess.PIPE, text=True) as process:
        for text in dict.fromkeys(["rolling back", moment]):
            assert any(text in printed for printed in process.stdout)
        process.kill()
    run("train", line)
    assert recorded(folder) == [(12, 14)]
    found = results(Log.read(folder / "metrics.jsonl")), stored_bytes(folder)
    assert found == skipping(trainer, job, "12 14")


def test_a_pause_at_the_spike_keeps_the_record_and_no_later_checkpoint(trainer, tmp_path):
    job, folder = spiking(trainer, 14), tmp_path / "run"
    for pause in 13, 14:
        trainer.train(job, DETECTION, resuming(folder, 4), "--exit-interval", pause)
    assert saved(folder) == [1, 4, 8]
    # The recorded ranges are skipped without spike detection too.
    trainer.train(job, resuming(folder), "--no-spike-loss-factor")
    assert stored_bytes(folder) == skipping(trainer, job, "12 14")[1]
    anew = trainer.train(job, "--reset-iteration --load", folder, "--train-iters 24")
    assert not any(anew.column("skipped"))


def test_a_checkpoint_of_an_abandoned_branch_is_no_rollback_target(trainer, tmp_path):
    job, folder = spiking(trainer, 14), tmp_path / "run"
    trainer.train(
        job, DETECTION, resuming(folder, 4), "--train-range-to-skip 9 9 --exit-interval 10"
    )
    log = trainer.train(
        job, DETECTION, resuming(folder, 4), "--load-tag 8 --no-train-range-to-skip"
    )
    assert went_back_to(log) == [8] and 10 in saved(folder)
    assert stored_bytes(folder) == skipping(trainer, job, "12 14")[1]


def test_without_the_right_checkpoint_a_later_one_is_used(trainer, tmp_path):
    job, folder = [spiking(trainer, 14), DETECTION], tmp_path / "run"
    trainer.train(job, resuming(folder, 4), "--exit-interval 12")
    moved = trainer.train(job, "--load", folder, saving(tmp_path / "other"))
    shutil.rmtree(folder / "iter_0000008")
    lost = trainer.train(job, resuming(folder))
    assert "cannot roll back to iteration 8" in lost.stderr
    assert ranges(moved) == ranges(lost) == [(13, 14)]
    assert stored_bytes(folder) == stored_bytes(tmp_path / "other")


def test_rollbacks_are_limited_over_the_whole_run(trainer, tmp_path):
    folder = tmp_path / "run"
    job = [spiking(trainer, 14, 20), DETECTION, resuming(folder, 5), "--spike-max-rollbacks 1"]
    trainer.train(job, "--exit-interval 17")
    log = trainer.train(job, status=1)
    assert "at iteration 20" in log.stderr and "--spike-max-rollbacks" in log.stderr
    assert log.lines[-1]["status"] == "failed" and saved(folder)[-1] == 17


def shown(log):
    """What the command in the log prints."""
    (spike,) = log.events("spike")
    assert spike["command"] + "\n" in log.stdout
    return [json.loads(line) for line in run(shlex.split(spike["command"])[1:]).stdout.splitlines()]


def test_the_printed_command_shows_the_skipped_samples_of_a_ramp(trainer, tmp_path):
    trainer.defaults = trainer.defaults.replace("--train-iters 10", "--train-samples 120")
    data = data_with_samples(trainer, EASY, dict.fromkeys(range(46, 50), NOISE))
    job = [SMALL, "--global-batch-size 6 --rampup-batch-size 2 2 40", data]
    log = trainer.train(job, DETECTION, resuming(tmp_path / "it's a $run", 4))
    ((first, last),) = ranges(log)
    consumed = {step["iteration"]: step["consumed_samples"] for step in log.steps}
    start, end = consumed[first - 1], consumed[last]
    assert 12 < end - start < 18, "the batch grows among them"
    found = shown(log)
    assert found == trainer.samples(job, "--text --count", end)[start:]
    assert [sample["text"].split() for sample in found].count(list(map(str, NOISE))) == 4


def test_the_command_still_shows_them_after_the_blend_has_changed(trainer, tmp_path):
    # The second corpus is at its start when the run comes to it, at iteration 9.
    folder, earlier = tmp_path / "run", numbered(tmp_path / "earlier", [1, 2, 3, 4] * 20)
    job = spiking(trainer, 12)
    trainer.train(job, "--data-path", earlier, resuming(folder), "--exit-interval 8")
    log = trainer.train(job, DETECTION, resuming(folder, 4))
    assert ranges(log) == [(18, 20)]
    assert [sample["input_ids"] for sample in shown(log)] == [EASY] * 10 + [NOISE] * 2


def test_charts_have_the_newer_value_of_each_step_and_a_marker(trainer, tmp_path):
    board, tables = tmp_path / "board", tmp_path / "tables"
    job = [spiking(trainer, 14), DETECTION, "--tensorboard-dir", board, "--ds-csv-dir", tables]
    log = trainer.train(job, resuming(tmp_path / "run", 4))
    losses = {step["iteration"]: step["lm_loss"] for step in log.steps}
    steps = [step for step in range(1, 25) if step not in (12, 13, 14)]
    assert charts(board)[LOSS] == (steps, approx_fp32(losses[step] for step in steps))
    assert csv_rows(tables / "Train_Samples_train_loss.csv")[1] == [4 * step for step in steps]
    assert texts(board, "restart") == [(8, "after iteration 8")]


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--no-save-optim", ["--spike-loss-factor", "--no-save-optim"]),
        ("--spike-skip-iters 6", ["--spike-skip-iters 6", "--spike-window 5"]),
        ("--spike-loss-factor 0.5", ["--spike-loss-factor", "0.5"]),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(SMALL, DETECTION, flags, naming=naming)


def test_spike_detection_needs_a_save_folder_and_a_factor(trainer):
    assert "needs --save" in run("train", trainer.arguments(SMALL, DETECTION), status=2).stderr
    assert "no effect" in trainer.train(SMALL, "--spike-window 5 --train-iters 1").stderr
