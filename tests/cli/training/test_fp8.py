"""--fp8, on the CPU, which rounds as a GPU does."""

import json

import pytest
import torch

from support.bert_t5_bart import BART, BERT, ORIGINAL_BERT, T5, sentence_trainer
from support.layouts import SGD, Layout, each_layout, weights_after
from support.planning import plan
from support.reference_fp8 import loss_of
from support.training import DROPOUT, GPT2, LLAMA, saving, stored_bytes, weights

FP8 = "--bf16 --fp8"
SMALL = "--num-layers 2 --num-attention-heads 4 --ffn-hidden-size 128 --seq-length 27"
EXPERTS = "--num-experts 4 --topk 2 --expert-interval 1 --moe-dropless"
# The machine epsilon of the coarser FP8 type.
E5M2_GAP = 2**-2


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(
    "form", ["", "--swiglu --normalization rmsnorm --disable-bias-linear"], ids=["plain", "gated"]
)
def test_gradients_match_pytorch_with_the_same_rounding(trainer, tmp_path, form):
    job = [GPT2, SMALL, form, FP8, "--num-layers 1 --micro-batch-size 8 --init-method-std 0.1"]
    job += ["--optimizer sgd --lr-decay-style constant --weight-decay 0 --clip-grad 0"]
    job += ["--train-iters 1"]
    start = weights_after(trainer, Layout(), job, "--lr 0")
    log = trainer.train(job, "--lr 1", saving(tmp_path / "run"))
    ours = {name: start[name] - x for name, x in weights(tmp_path / "run").items()}
    samples = trainer.samples(job, "--count 8")

    def in_pytorch(uses_fp8):
        masters = {name: x.clone().requires_grad_() for name, x in start.items()}
        loss = loss_of(masters, samples, 4, uses_fp8)
        loss.backward()
        return loss.item(), {name: x.grad for name, x in masters.items()}

    (loss, alike), (_, unrounded) = in_pytorch(True), in_pytorch(False)
    norm = torch.nn.utils.get_total_norm(alike.values()).item()
    # Those of bf16 in test_mixed_precision.py.
    assert log.column("lm_loss") == pytest.approx([loss], rel=2**-9)
    assert log.column("grad_norm") == pytest.approx([norm], rel=2**-5)
    for name, gradient in ours.items():
        assert distance(gradient, alike[name]) < distance(gradient, unrounded[name]) / 2, name


@pytest.mark.parametrize("model", [GPT2, LLAMA, [LLAMA, EXPERTS]], ids=["gpt2", "llama", "experts"])
def test_the_loss_curve_tracks_bf16(trainer, model):
    job = [model, SMALL, "--train-iters 80 --lr 3e-3 --lr-warmup-iters 5"]
    plain, fp8 = (trainer.train(job, flags).column("lm_loss") for flags in ("--bf16", FP8))
    assert plain[-1] < plain[0] - 1
    assert fp8 != plain
    assert sum(fp8[-10:]) == pytest.approx(sum(plain[-10:]), rel=0.01)


@pytest.mark.parametrize(
    "family", [BERT, ORIGINAL_BERT, T5, BART], ids=["bert", "original bert", "t5", "bart"]
)
def test_every_family_trains_in_fp8(tmp_path, family):
    trainer = sentence_trainer(tmp_path)
    job = [family, DROPOUT, "--num-attention-heads 3"]
    plain, fp8 = trainer.train(job, "--bf16"), trainer.train(job, FP8)
    assert fp8.curve != plain.curve
    assert fp8.column("lm_loss") == pytest.approx(plain.column("lm_loss"), rel=0.01)
    assert fp8.column("grad_norm") == pytest.approx(plain.column("grad_norm"), rel=E5M2_GAP / 4)


def test_resuming_and_recomputation_are_bitwise_exact(trainer, tmp_path):
    job = [GPT2, SMALL, DROPOUT, FP8]
    whole = trainer.train(job, saving(tmp_path / "whole"))
    halves = [job, saving(tmp_path / "halves"), "--load", tmp_path / "halves"]
    trainer.train(halves, "--exit-interval 7")
    trainer.train(halves)
    assert stored_bytes(tmp_path / "halves") == stored_bytes(tmp_path / "whole")
    for granularity in ["selective", "full"]:
        assert trainer.train(job, "--recompute-granularity", granularity).curve == whole.curve


@pytest.mark.parametrize(("before", "after"), [("--bf16", FP8), (FP8, "--no-fp8")])
def test_a_resumed_run_may_turn_fp8_on_or_off(trainer, tmp_path, before, after):
    job = [LLAMA, SMALL, "--train-iters 6"]
    unchanged = trainer.train(job, before).column("lm_loss")[3:]
    halves = [job, saving(tmp_path / "run"), "--load", tmp_path / "run"]
    trainer.train(halves, before, "--exit-interval 3")
    changed = trainer.train(halves, after).column("lm_loss")
    assert changed != unchanged
    assert changed == pytest.approx(unchanged, rel=0.01)


@each_layout(
    Layout(data=2, zero=3),
    Layout(tensor=2),
    Layout(tensor=2, sequence_parallel=True, pipeline=2, zero_bubble=True),
    Layout(ulysses=2),
)
def test_one_step_matches_one_process_on_each_layout(trainer, layout):
    job = [LLAMA, SMALL, DROPOUT, FP8, SGD, "--train-iters 1 --lr-decay-style constant"]
    start = weights_after(trainer, Layout(), job, "--lr 0")
    alone, split = (weights_after(trainer, x, job) for x in (Layout(), layout))
    for name, before in start.items():
        assert distance(split[name] - before, alone[name] - before) < E5M2_GAP / 2, name


def test_fp8_with_fpdt(trainer):
    job = [LLAMA, SMALL, FP8, "--seq-length 64 --train-iters 3"]
    chunks = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 16"
    assert trainer.train(job, chunks).curve == pytest.approx(trainer.train(job).curve, rel=2**-6)


def test_validation_is_in_bf16(trainer):
    job = [LLAMA, SMALL, "--lr 0 --train-iters 1 --split 8,2 --eval-iters 1"]
    plain, fp8 = (trainer.train(job, x).events("validation")[0] for x in ("--bf16", FP8))
    assert fp8["lm_loss"] == plain["lm_loss"]


def test_weights_are_cast_once_for_each_update_unless_zero_drops_them(trainer):
    def casts(micro_batches, stage):
        path = trainer.folder / "profile.json"
        flags = f"--micro-batch-size 1 --global-batch-size {2 * micro_batches} --train-iters 2"
        job = [LLAMA, SMALL, FP8, flags, "--profile --profile-file", path]
        Layout(data=2, zero=stage).train(trainer, job)
        ops = json.loads(path.read_text())["ops"]
        return next(op["calls"] for op in ops if op["name"] == "ToFp8")

    matrices = 2 * 4
    others = casts(1, stage=2) - matrices
    assert casts(3, stage=2) == matrices + 3 * others
    assert casts(3, stage=3) == 3 * (2 * matrices + others)


@pytest.mark.parametrize("micro_batches", [1, 4])
def test_the_plan_counts_its_memory(trainer, micro_batches):
    job = [LLAMA, SMALL, FP8, "--train-iters 2 --threads 1 --device cpu"]
    job += [f"--micro-batch-size 2 --global-batch-size {2 * micro_batches}"]
    planned = plan(trainer.arguments(job, "--world-size 1"))["peak_memory_bytes"]
    measured = trainer.train(job).column("peak_memory_bytes")[-1]
    assert planned == pytest.approx(measured, abs=1024)


def test_the_search_splits_the_mlp_only_into_widths_that_fp8_supports(trainer):
    # Two ranks can share one sample through one layer only by its heads.
    job = [LLAMA, SMALL, FP8, "--seq-length 32 --num-layers 1 --global-batch-size 1"]

    def offers_tensor_split(width):
        flags = f"--ffn-hidden-size {width} --world-size 2 --device cpu --search"
        layouts = plan(trainer.arguments(job, flags))["layouts"]
        return any("--tensor-model-parallel-size" in x["flags"] for x in layouts)

    assert offers_tensor_split(96)
    assert not offers_tensor_split(80)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--fp8", "--bf16"),
        ("--fp16 --fp8-hybrid", "--bf16"),
        (f"{FP8} --hidden-size 72 --kv-channels 16", "--hidden-size"),
        (f"{FP8} --num-attention-heads 8", "--kv-channels"),
        (f"{FP8} --ffn-hidden-size 100", "try 112"),
        ("--bf16 --fp8-e4m3", "E5M2"),
    ],
)
def test_unsupported_combinations_are_refused(trainer, flags, naming):
    trainer.refused(GPT2, SMALL, flags, naming=["--fp8", naming])
