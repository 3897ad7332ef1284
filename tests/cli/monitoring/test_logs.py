"""What `train` prints and records: Megatron's log lines, the metrics file and the progress bar."""

import math
import os
import pty
import re
import subprocess
from contextlib import suppress
from statistics import mean

import pytest

from support.program import command, run
from support.reference_training import Schedule
from support.training import LLAMA, saving, weights

STEP_KEYS = {
    "iteration",
    "lm_loss",
    "grad_norm",
    "learning_rate",
    "loss_scale",
    "skipped",
    "consumed_samples",
    "consumed_tokens",
    "elapsed_ms",
    "tokens_per_second",
    "peak_memory_bytes",
    "model_flops",
}


def iteration_lines(log):
    return [line for line in log.stdout.splitlines() if line.startswith(" iteration ")]


def fields(line):
    return dict(re.findall(r" ([^|:]+): +(\S+) \|", line))


def test_the_iteration_line_is_megatrons(trainer):
    schedule = Schedule()
    log = trainer.train(LLAMA, schedule.flags, "--log-interval 4")
    for last, line in zip([4, 8], iteration_lines(log), strict=True):
        steps = log.steps[last - 4 : last]
        seconds = mean(step["elapsed_ms"] for step in steps) / 1000
        expected = [
            f"iteration {last:8}/{10:8}",
            f"consumed samples: {8 * last:12}",
            f"consumed tokens: {256 * last:12}",
            f"elapsed time per iteration (ms): {1000 * seconds:.1f}",
            f"learning rate: {schedule.rate(last):.3E}",
            f"global batch size: {8:5}",
            f"lm loss: {mean(step['lm_loss'] for step in steps):.6E}",
            "loss scale: 1.0",
            f"grad norm: {steps[-1]['grad_norm']:.3f}",
            f"actual seqlen: {32:5}",
            f"number of skipped iterations: {0:3}",
            f"number of nan iterations: {0:3}",
            f"samples per second: {8 / seconds:.3f}",
            f"tokens per gpu per second (tgs): {256 / seconds:.3f}",
        ]
        start = "".join(f" {field} |" for field in expected)
        assert line[: len(start)] == start
        rate = re.escape(f"{steps[0]['model_flops'] / seconds / 1e12:.3f}")
        ending = rf" TFLOPs: \d+\.\d\d \| model TFLOP/s: {rate} \|"
        assert re.fullmatch(ending, line[len(start) :])


def test_skipped_iterations_are_counted_and_left_out_of_the_loss(trainer):
    log = trainer.train(LLAMA, "--fp16 --train-iters 24 --log-interval 6")
    assert 6 < sum(log.column("skipped")) < 24
    for first, line in zip(range(0, 24, 6), iteration_lines(log), strict=True):
        losses = [step["lm_loss"] for step in log.steps[first : first + 6] if not step["skipped"]]
        assert int(fields(line)["number of skipped iterations"]) == 6 - len(losses)
        assert fields(line).get("lm loss") == (f"{mean(losses):.6E}" if losses else None)


def test_the_validation_lines_are_megatrons(trainer):
    log = trainer.train(LLAMA, "--split 8,1,1 --eval-interval 4 --eval-iters 3")
    places = [
        "4",
        "8",
        *(f"10 on 24-sample draw from {name} set" for name in ("validation", "test")),
    ]
    events = log.events("validation") + log.events("test")
    assert [event["iteration"] for event in events] == [4, 8, 10, 10]
    for place, event in zip(places, events, strict=True):
        line = (
            f" validation loss at iteration {place} | lm loss value: {event['lm_loss']:.6E} |"
            f" lm loss PPL: {math.exp(event['lm_loss']):.6E} | "
        )
        rule = "-" * (len(line) + 1)
        assert f"\n{rule}\n{line}\n{rule}\n" in log.stdout
    assert events[2]["lm_loss"] < events[0]["lm_loss"]


@pytest.mark.parametrize("size", [3, 100])
def test_another_micro_batch_gives_the_same_evaluation(trainer, size):
    job = [LLAMA, "--split 8,1,1 --train-iters 2 --eval-interval 1 --eval-iters 1"]
    job += ["--micro-batch-size 1"]
    logs = trainer.train(job), trainer.train(job, "--eval-micro-batch-size", size)
    plain, other = ([line["lm_loss"] for line in log.lines[:-1]] for log in logs)
    assert other == pytest.approx(plain, rel=1e-6)
    assert logs[1].curve == logs[0].curve


def test_an_empty_split_is_reported_and_left_out(trainer):
    log = trainer.train(LLAMA, "--split 1,0,0 --eval-interval 5 --eval-iters 1")
    assert "validation" in log.stderr
    assert log.events("validation") == log.events("test") == []


def test_saving_pausing_and_loading_are_announced(trainer, tmp_path):
    folder = tmp_path / "run"
    job = [LLAMA, saving(folder), "--load", folder, "--exit-interval 6"]
    paused, finished = trainer.train(job).stdout, trainer.train(job).stdout
    assert f"\nsaving checkpoint at iteration {6:7} to {folder}\n" in paused
    assert f"\n  successfully saved checkpoint at iteration {6:7} to {folder}\n" in paused
    assert f"successfully loaded checkpoint from {folder}/iter_0000006 at iteration 6\n" in finished
    date = r"datetime: \d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
    assert re.search(rf"\[after dataloaders are built\] {date}", paused)
    assert re.search(rf"\[before the start of training step\] {date}", paused)
    assert re.search(rf"\[exiting program at iteration 6\] {date}", paused)
    assert re.search(rf"\[after training is done\] {date}", finished)


def test_the_metrics_have_a_line_for_each_iteration_and_an_end(trainer):
    log = trainer.train(LLAMA)
    assert log.column("iteration") == list(range(1, 11))
    for step in log.steps:
        assert step.keys() == STEP_KEYS
        assert step["skipped"] is False
        assert step["consumed_samples"] == 8 * step["iteration"]
        assert step["consumed_tokens"] == 256 * step["iteration"]
        assert step["tokens_per_second"] * step["elapsed_ms"] == pytest.approx(256_000)
    assert log.events("end") == log.lines[-1:]
    assert log.lines[-1]["status"] == "finished"


@pytest.mark.parametrize(
    ("layout", "ranks"),
    [("", 1), ("--recompute-granularity full --tensor-model-parallel-size 2", 4)],
)
def test_token_and_flop_counts_match_the_model(trainer, layout, ranks):
    flags = "--ffn-hidden-size 96 --train-iters 2 --flops-profile-step 2"
    log = trainer.train(LLAMA, flags, layout, ranks=ranks)
    # Grouped keys and values are 16 wide. Each sample has 32 * 33 / 2 scores in each head.
    matrices = 4 * 64 * (64 + 16 + 16 + 64 + 3 * 96) + 64 * 257
    forward = 2 * 256 * matrices + 4 * 8 * 4 * 64 * (32 * 33 // 2)
    assert log.column("model_flops") == [3 * forward] * 2
    assert log.column("consumed_tokens") == [256, 512]
    assert re.search(rf"at step 2:\n(.*\n)*fwd flops of model: +{forward}\n", log.stdout)

    frozen = trainer.train(LLAMA, flags, layout, "--param-group *mlp*:frozen", ranks=ranks)
    assert frozen.column("model_flops") == [3 * forward - 2 * 256 * 4 * 64 * 3 * 96] * 2


def test_params_norm_and_num_zeros_in_grad(trainer, tmp_path):
    flags = [LLAMA, "--train-iters 1 --log-interval 1 --log-params-norm --log-num-zeros-in-grad"]
    log = trainer.train(flags, saving(tmp_path / "run"))
    norm = math.hypot(*(x.norm() for x in weights(tmp_path / "run").values()))
    seen = {token for row in trainer.samples(flags, "--count 8") for token in row["input_ids"]}
    expected = f"| num zeros: {64 * (257 - len(seen))}.0 | params norm: {norm:.3f} | actual seqlen"
    assert expected in log.stdout


def test_timers_and_memory_cover_every_rank(trainer):
    flags = "--timing-log-level 2 --log-interval 5 --pipeline-model-parallel-size 2"
    printed = trainer.train(LLAMA, flags, ranks=2).stdout
    names = """forward-backward forward-compute backward-compute batch-generator forward-recv
        backward-recv grads-all-reduce optimizer"""
    rows = "".join(
        rf"    {name} \.{{{47 - len(name)}}}: \((\S+), (\S+)\)\n" for name in names.split()
    )
    table = r"\(min, max\) time across ranks \(ms\):\n" + rows
    tables = re.findall(table + r"slowest rank: [01] on \S+ \| busy", printed)
    assert len(tables) == 2
    least_total, most_total, _, most_forward = map(float, tables[0][:4])
    assert 0 < least_total <= most_total > most_forward > 0
    sizes = r" \| ".join(
        rf"{a}{b}: \d+\.\d+" for b in ["allocated", "reserved"] for a in ["", "max "]
    )
    lines = re.findall(rf"\[Rank (\d)\] \(after 5 iterations\) memory \(MB\) \| {sizes}\n", printed)
    assert lines == ["0", "1"]
    assert printed.count("memory (MB)") == 2


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--timing-log-option max", r"max time across ranks \(ms\):\n    forward-backward \.+: \d"),
        ("--timing-log-option all", r"ranks \(ms\):\n  forward-backward:\n     rank  0: \d"),
    ],
)
def test_the_timers_other_forms(trainer, flags, pattern):
    printed = trainer.train(LLAMA, "--timing-log-level 1 --log-interval 10", flags).stdout
    assert re.search(pattern, printed)
    assert "forward-compute" not in printed


def test_deepspeeds_log_lines(trainer):
    flags = """--steps-per-print 2 --wall-clock-breakdown --log-communication --train-iters 4
        --lr-decay-style constant --lr 1e-5 --train-range-to-skip 3 3"""
    printed = trainer.train(LLAMA, flags, ranks=2).stdout
    rest = "lr=[1e-05, 1e-05], mom=[(0.9, 0.999), (0.9, 0.999)]"
    assert re.findall(r"\[Rank 0\] step=.*", printed) == [
        f"[Rank 0] step=2, skipped=0, {rest}",
        f"[Rank 0] step=4, skipped=1, {rest}",
    ]
    phases = ["fwd", "bwd", "bwd_inner", "bwd_allreduce", "step"]
    parts = "".join(rf" \| {name}: \S+" for name in phases)
    assert len(re.findall(rf"\[Rank 0\] time \(ms\){parts}\n", printed)) == 3
    parameters = int(re.search(r"number of parameters: (\d+)", printed)[1])
    megabytes = float(re.search(r"\nall_reduce +2 +\d+ +(\S+) +\S+\n", printed)[1])
    # Three sums of the fp32 gradients, with the padding of the vocabulary.
    assert megabytes == pytest.approx(3 * 4 * (parameters + 2 * 127 * 64) / 2**20, rel=0.01)


def test_memory_holds_the_model_and_does_not_grow(trainer):
    peaks = trainer.train(LLAMA).column("peak_memory_bytes")
    parameters = 2 * 257 * 64 + 4 * 64 * (96 + 64 + 3 * 128)
    assert peaks[0] > 16 * parameters
    assert set(peaks) == {peaks[0]}


def test_a_run_without_save_writes_nothing(trainer, tmp_path):
    run("train", trainer.arguments(LLAMA), cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_shows_a_progress_bar_on_standard_error(trainer):
    screen, terminal = pty.openpty()
    line = command("train", trainer.arguments(LLAMA, "--log-interval 5"))
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while chunk := os.read(screen, 4096):
                shown += chunk
        printed = process.stdout.read()
    os.close(screen)
    assert process.returncode == 0
    assert re.search(rb"\[=+ *\] \d+/10 +\d:\d\d:\d\d left", shown)
    assert b" iteration " in printed
    assert b"\r" not in printed


def test_a_file_gets_no_progress_bar(trainer):
    done = subprocess.run(
        command("train", trainer.arguments(LLAMA)), capture_output=True, check=True
    )
    assert not re.search(rb"[\r\x1b]| left", done.stdout + done.stderr)


def test_the_choice_of_device_is_explained(trainer):
    assert re.search(r"device.*(cpu|cuda)", trainer.train(LLAMA).stderr, re.IGNORECASE)


@pytest.mark.parametrize("name", ["train", "samples"])
def test_help_has_an_example(name):
    assert f"Example:\n  megalith {name} --" in run(name, "--help").stdout
