"""ALiBi, soft caps, attention sinks and the z-loss, against plain PyTorch and on every layout."""

from dataclasses import dataclass

import pytest
import torch

from support.inference import NUMBERS, evaluate, generate
from support.layouts import SGD, Layout, assert_same_curves
from support.program import refused
from support.reference_softmax import ExplicitDecoder
from support.reference_training import Recipe
from support.token_files import write_tokens
from support.training import (
    DROPOUT,
    EOD_FLAGS,
    GPT2,
    NO_TARGET,
    resuming,
    saving,
    stored_bytes,
    weights,
)

MODEL = f"""{GPT2} --num-layers 2 --hidden-size 36 --num-attention-heads 12 --kv-channels 5
    --num-key-value-heads 3 --ffn-hidden-size 41 --init-method-std 0.3"""
HEADS = {"heads": 12, "key_value_heads": 3}
FORMS = {
    "--use-alibi-position-embeddings": {"has_alibi": True},
    "--attn-logit-softcapping 2": {"attention_cap": 2},
    "--final-logit-softcapping 3": {"final_cap": 3},
    "--softmax-type learnable": {},
    "--z-loss-coeff 0.01": {},
}
ALL = " ".join(FORMS)
FORMS[ALL] = {name: value for form in FORMS.values() for name, value in form.items()}
FPDT = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 12"


@dataclass
class RecipeWithZLoss(Recipe):
    z_weight: float = 0

    def decoder_losses(self, model, batch):
        inputs, labels = (
            torch.tensor([sample[key] for sample in batch]) for key in ("input_ids", "labels")
        )
        is_target = labels != NO_TARGET
        logits = model(inputs, **self.layout(inputs)).logits[is_target]
        losses = {"lm_loss": torch.nn.functional.cross_entropy(logits, labels[is_target])}
        if self.z_weight:
            losses["z_loss"] = self.z_weight * logits.logsumexp(1).square().mean()
        return losses


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "all" if form == ALL else form)
def test_each_form_trains_like_plain_pytorch(trainer, tmp_path, form):
    trainer.train(MODEL, form, SGD, "--lr 3 --train-iters 1", saving(tmp_path / "start"))
    start = weights(tmp_path / "start")
    has_sinks = "layers.1.attention.sinks" in start
    assert has_sinks == ("learnable" in form)
    model = ExplicitDecoder(start, **HEADS, **FORMS[form])
    recipe = RecipeWithZLoss(eod_flags=EOD_FLAGS, z_weight=0.01 * ("z-loss" in form))
    job = [recipe.flags, MODEL, form, "--finetune --load", tmp_path / "start"]
    log = trainer.train(job, saving(tmp_path / "end"))
    samples = trainer.samples(job, "--count", recipe.updates * recipe.batch)
    for name, column in recipe.follow(model, samples, recipe.decoder_losses).items():
        assert log.column(name) == pytest.approx(column, rel=1e-5), name
    assert ("z_loss" in log.steps[0]) == ("z-loss" in form)
    if has_sinks:
        found = weights(tmp_path / "end")["layers.1.attention.sinks"][0]
        torch.testing.assert_close(found, model.weights["layers.1.attention.sinks"].detach())


JOB = [MODEL, ALL, SGD, DROPOUT, "--seq-length 31 --micro-batch-size 1 --global-batch-size 4"]


def test_no_layout_changes_the_run(trainer):
    job = [JOB, "--train-iters 4"]
    alone = trainer.train(job)
    for layout, flags in [
        (Layout(tensor=2, data=2, zero=3, sequence_parallel=True), "--recompute-activations"),
        (Layout(pipeline=2, ulysses=2, zero_bubble=True), ""),
        (Layout(ulysses=2, context=2), ""),
        (Layout(ulysses=2), f"{FPDT} --ds-sequence-parallel-fpdt-offloading"),
    ]:
        log = layout.train(trainer, job, flags)
        assert_same_curves(log, alone)
        assert log.column("z_loss") == pytest.approx(alone.column("z_loss"), rel=1e-5)


def test_bf16_tracks_fp32_and_resumes_bit_for_bit(trainer, tmp_path):
    job = [JOB, "--train-iters 4"]
    whole = trainer.train(job, "--bf16", saving(tmp_path / "whole"))
    assert whole.curve == pytest.approx(trainer.train(job).curve, rel=0.02)
    for _ in range(2):
        trainer.train(job, "--bf16 --exit-interval 2", resuming(tmp_path / "parts"))
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


@torch.no_grad()
def test_eval_and_generate_use_every_form(trainer, tmp_path):
    run = tmp_path / "run"
    untied = "--untie-embeddings-and-output-weights"
    trainer.train(MODEL, ALL, untied, SGD, "--lr 3 --train-iters 1", saving(run))
    model = ExplicitDecoder(weights(run), **HEADS, **FORMS[ALL])
    ids = torch.tensor([[5, 7, 9]])
    for _ in range(12):
        logits = model(ids, **Recipe().layout(ids)).logits[0]
        ids = torch.cat([ids, logits[-1].argmax().view(1, 1)], 1)
    assert [int(word) for word in generate(run, "5 7 9", 12, NUMBERS).split()] == ids[0].tolist()
    scored = evaluate(run, write_tokens(tmp_path / "ids", ids.numpy()), "--seq-length", 15)
    loss = torch.nn.functional.cross_entropy(logits, ids[0, 1:])
    assert scored["loss"] == pytest.approx(loss.item(), rel=1e-5)

    request = ["--load", run, "--output", tmp_path / "out"]
    refused("export", request, naming=["--softmax-type", "--attn-logit-softcapping"])


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--attn-logit-softcapping 0", "--attn-logit-softcapping"),
        ("--z-loss-coeff -1", "--z-loss-coeff"),
        ("--use-alibi-position-embeddings --use-rotary-position-embeddings", "only one"),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(MODEL, flags, naming=naming)
