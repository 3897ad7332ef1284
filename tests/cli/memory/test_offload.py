"""Offloading the optimizer and the weights to the CPU or NVMe: the same results in less memory."""

import json
import resource
import shutil

import pytest
import torch

from support.emulated_gpu import EMULATED, SHORT_RUN, needs_cuda
from support.layouts import ONE_PROCESS, Layout, assert_same_curves, weights_after
from support.planning import AURORA, measured_and_planned, plan
from support.program import peak_resident_bytes, run
from support.training import DROPOUT, GPT2, LLAMA, saving, stored_bytes

GIB = 2**30
JOB = f"""{DROPOUT} --num-layers 2 --micro-batch-size 1 --global-batch-size 8 --train-iters 3
    --weight-decay 0.1 --split 8,1,1 --eval-interval 2 --eval-iters 1"""
# Its table takes several windows, and the last is short.
WIDE = f"{GPT2} --vocab-size 36001 --seq-length 4 --global-batch-size 2"
STATISTICS = "--log-interval 1 --log-params-norm --log-num-zeros-in-grad"
MODES = ["cpu", "nvme", "cpu,cpu", "cpu,nvme", "nvme,cpu", "nvme,nvme"]


@pytest.fixture
def disk(tmp_path):
    return tmp_path / "disk"


@pytest.fixture
def offload(disk):
    """The flags for "<the optimizer's tier>[,<the weights' tier>]"."""

    def flags(mode):
        optimizer, _, parameters = mode.partition(",")
        return [
            f"--offload-optimizer {optimizer}",
            f"--offload-param {parameters} --zero-stage 3" if parameters else "",
            ["--nvme-path", disk] if "nvme" in mode else "",
        ]

    return flags


@pytest.mark.parametrize(
    "job",
    [GPT2, f"{LLAMA} --bf16", f"{GPT2} --fp16 --initial-loss-scale 1024"],
    ids=["fp32", "bf16", "fp16"],
)
def test_one_rank_matches_the_baseline(trainer, offload, disk, job):
    job = [job, JOB, "--global-batch-size 2"]
    plain = trainer.train(job)
    for mode in MODES:
        assert_same_curves(ONE_PROCESS.train(trainer, job, offload(mode)), plain)
    assert not list(disk.iterdir())


@pytest.mark.parametrize(
    ("layout", "mode", "flags"),
    [
        (Layout(data=2), "nvme", ""),
        (Layout(data=2, zero=1), "cpu", ""),
        (Layout(data=2, zero=1), "nvme", ""),
        (Layout(ulysses=2, zero=2), "cpu", ""),
        (Layout(data=2, zero=3), "cpu,cpu", "--recompute-granularity full"),
        (Layout(tensor=2, sequence_parallel=True, data=2, zero=3), "nvme,nvme", ""),
        (Layout(pipeline=2, zero_bubble=True), "nvme,nvme", ""),
        (Layout(pipeline=2, data=2, zero=2), "cpu", ""),
        (Layout(data=2, experts=2, zero=3), "nvme,cpu", "--num-experts 2 --optimizer lamb"),
    ],
    ids=str,
)
def test_several_ranks_match_the_baseline(trainer, offload, layout, mode, flags):
    job = [GPT2, JOB, flags]
    assert_same_curves(layout.train(trainer, job, offload(mode)), trainer.train(job))


@pytest.mark.parametrize("precision", ["--bf16", "--fp16 --initial-loss-scale 1024"])
def test_mixed_precision_matches_the_same_layout_without_offload(trainer, offload, precision):
    layout, job = Layout(data=2, zero=3), [LLAMA, JOB, precision]
    assert_same_curves(layout.train(trainer, job, offload("nvme,nvme")), layout.train(trainer, job))


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "lamb", "lion", "adagrad"])
def test_each_optimizer_and_its_statistics(trainer, offload, optimizer):
    # The gradient of a key's bias is all rounding, so its zeros cannot be counted on.
    job = [JOB, WIDE, STATISTICS, "--disable-bias-linear --optimizer", optimizer]
    plain, found = trainer.train(job), trainer.train(job, offload("nvme,nvme"))
    assert_same_curves(found, plain)
    for key in ("params_norm", "num_zeros"):
        assert found.column(key) == pytest.approx(plain.column(key), rel=1e-5)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "lamb", "lion", "adagrad"])
def test_sizes_that_fill_no_vector_or_block(trainer, offload, optimizer):
    odd = "--hidden-size 21 --num-attention-heads 3 --ffn-hidden-size 67 --seq-length 7"
    job = [GPT2, JOB, odd, STATISTICS, "--global-batch-size 2 --optimizer", optimizer]
    plain = trainer.train(job)
    for mode in ["nvme", "nvme,nvme"]:
        assert_same_curves(trainer.train(job, offload(mode)), plain)


def test_one_sgd_step_gives_the_same_weights(trainer, offload):
    job = [GPT2, JOB, "--optimizer sgd --lr 1 --clip-grad 0 --train-iters 1"]
    alone = weights_after(trainer, ONE_PROCESS, job)
    for stage, mode in enumerate(["cpu", "nvme", "cpu", "nvme,nvme"]):
        found = weights_after(trainer, Layout(data=2, zero=stage), job, offload(mode))
        torch.testing.assert_close(found, alone, rtol=1e-5, atol=1e-6)


def test_an_overflow_changes_nothing(trainer, offload):
    job = [GPT2, JOB, "--fp16 --initial-loss-scale 67108864 --hysteresis 1 --train-iters 8"]
    job.append("--micro-batch-size 8")  # A disk sums several micro-batches in another order.
    plain = trainer.train(job)
    assert plain.column("skipped")[0] and not all(plain.column("skipped")[:-1])
    for mode in ("cpu", "nvme,nvme"):
        assert trainer.train(job, offload(mode)).column("lm_loss") == plain.column("lm_loss")


@pytest.mark.parametrize(
    ("layout", "mode", "model"),
    [
        (ONE_PROCESS, "cpu", f"{LLAMA} --bf16"),
        (ONE_PROCESS, "nvme,nvme", f"{WIDE} --bf16"),
        (Layout(data=2, zero=3), "nvme,nvme", GPT2),
    ],
    ids=["host", "disk", "two ranks"],
)
def test_a_checkpoint_resumes_with_and_without_offload(
    trainer, offload, tmp_path, layout, mode, model
):
    job = [JOB, model]
    whole, broken, plain = tmp_path / "whole", tmp_path / "broken", tmp_path / "plain"
    expected = layout.train(trainer, job, offload(mode), saving(whole))
    layout.train(trainer, job, offload(mode), saving(broken), "--exit-interval 1")
    shutil.copytree(broken, plain)
    layout.train(trainer, job, offload(mode), saving(broken), "--load", broken)
    assert stored_bytes(broken) == stored_bytes(whole)
    found = trainer.train(job, "--load", plain)
    for key in ("lm_loss", "grad_norm"):
        assert found.column(key) == pytest.approx(expected.column(key)[1:], rel=1e-5)


def test_a_full_disk_names_its_path_and_the_space(trainer, offload, disk, tmp_path):
    folder = tmp_path / "run"
    job = [GPT2, JOB, offload("nvme,nvme"), saving(folder), "--load", folder]
    trainer.train(job, "--exit-interval 1")
    before = stored_bytes(folder)
    needed = plan(trainer.arguments(job), "--world-size 1")["disk_bytes"]

    def train(limit, status):
        def fill_the_disk():
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        return run("train", trainer.arguments(job), status=status, preexec_fn=fill_the_disk)

    message = train(needed - 1, status=1).stderr
    assert str(disk) in message and f"needs {-(-needed // 2**20)} MiB" in message
    assert stored_bytes(folder) == before and not list(disk.iterdir())
    train(needed, status=0)


def test_nvme_offload_saves_four_fifths_of_the_memory(trainer, offload):
    job = f"""{GPT2} --num-layers 40 --hidden-size 384 --seq-length 4 --micro-batch-size 1
        --global-batch-size 2 --train-iters 1"""
    plain, offloaded = (
        peak_resident_bytes("train", trainer.arguments(job, flags))
        for flags in ("", offload("nvme,nvme"))
    )
    assert offloaded < 0.2 * plain


@needs_cuda
@pytest.mark.parametrize(
    ("mode", "precision"),
    [("cpu", "--bf16"), ("nvme", ""), ("cpu,cpu", "--optimizer lamb"), ("nvme,nvme", "--bf16")],
)
def test_the_emulated_gpu_waits_for_its_copies(trainer, offload, monkeypatch, mode, precision):
    monkeypatch.setattr("support.program.MEGALITH", EMULATED)
    job = [LLAMA, SHORT_RUN, "--seq-length 8 --device cuda", STATISTICS, precision]
    plain = trainer.train(job)
    found = ONE_PROCESS.train(trainer, job, offload(mode), saving(trainer.folder / "run"))
    assert_same_curves(found, plain)
    assert found.column("params_norm") == pytest.approx(plain.column("params_norm"), rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--offload-optimizer nvme", ["--offload-optimizer", "--nvme-path"]),
        ("--offload-param nvme", ["--offload-param", "--nvme-path"]),
        ("--offload-param cpu --zero-stage 2", ["--offload-param", "--zero-stage 3"]),
        ("--cpu-optimizer --optimizer muon", ["muon", "--cpu-optimizer"]),
        ("--offload-optimizer tape", ["--offload-optimizer", "nvme"]),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(GPT2, flags, naming=naming)


def test_deepspeeds_keys_are_the_flags(trainer, offload, disk, tmp_path):
    on_disk = {"device": "nvme", "nvme_path": str(disk), "pin_memory": True}
    zero = {"stage": 3, "offload_optimizer": on_disk, "offload_param": on_disk}
    (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": zero}))
    job = [trainer.arguments(GPT2), "--world-size 1"]
    found = plan(job, "--deepspeed --deepspeed_config", tmp_path / "ds.json")
    assert found["stages"] == plan(job, offload("nvme,nvme"))["stages"]
    assert found["disk_bytes"] >= 16 * found["parameters"] and not disk.exists()


@pytest.mark.parametrize("mode", ["cpu", "nvme,nvme"])
def test_planned_memory_matches_the_run(trainer, offload, mode):
    measured, expected = measured_and_planned(trainer, 1, LLAMA, offload(mode))
    assert measured == pytest.approx(expected, rel=0.01)


def plan_on_one_gpu(*flags):
    return plan(AURORA, "--world-size 1 --micro-batch-size 1 --global-batch-size 64", flags)


def test_the_7b_model_fits_on_one_gpu():
    assert not plan_on_one_gpu()["fits"]
    report = plan_on_one_gpu("--offload-optimizer cpu")
    assert report["fits"] and report["disk_bytes"] == 0
    assert report["host_memory_bytes"] == pytest.approx(16 * report["parameters"], rel=0.01)


@pytest.mark.parametrize(
    ("cluster", "optimizer", "parameters"),
    [
        ("--memory-gib 200", None, None),
        ("--memory-gib 76", "cpu", "none"),
        ("--memory-gib 16", "cpu", "cpu"),
        ("--memory-gib 8 --device cpu", "nvme", "nvme"),
    ],
)
def test_the_search_offloads_only_what_it_must(cluster, optimizer, parameters):
    best = plan_on_one_gpu(cluster, "--search")["layouts"][0]
    assert best["layout"].get("offload_optimizer") == optimizer
    assert best["layout"].get("offload_param") == parameters
    report = plan_on_one_gpu(cluster, best["flags"])
    assert report["fits"]
    for key in ("peak_memory_bytes", "host_memory_bytes", "disk_bytes"):
        assert report[key] == best[key]
