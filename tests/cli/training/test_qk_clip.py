"""QK-clip and MuonClip, against PyTorch's optimizers followed by the paper's rule."""

from dataclasses import dataclass, field

import pytest
import torch

from support.layouts import Layout, assert_same_curves
from support.reference_muon import MUON, MuonBesideAdam
from support.reference_softmax import ExplicitDecoder
from support.reference_training import Recipe, assert_trains_alike
from support.training import EOD_FLAGS, GPT2, resuming, saving, stored_bytes, weights

MODEL = f"""{GPT2} --num-layers 2 --hidden-size 36 --num-attention-heads 12 --kv-channels 6
    --num-key-value-heads 3 --ffn-hidden-size 41 --init-method-std 0.2
    --use-rotary-position-embeddings"""
THRESHOLD = 6.5
ALPHA = 0.3
CLIP = f"--qk-clip-threshold {THRESHOLD} --qk-clip-alpha {ALPHA}"


@dataclass
class ClippingRecipe(Recipe):
    factors: list = field(default_factory=list)
    largest_logits: list = field(default_factory=list)

    @property
    def optimizer_flags(self):
        if self.optimizer == "adam":
            return f"{super().optimizer_flags} --qk-clip {CLIP}"
        muonclip = MUON.replace("muon", "muonclip", 1)
        return f"--optimizer {muonclip} --muonclip-t {THRESHOLD} --muonclip-alpha {ALPHA}"

    def make_optimizer(self, model):
        def clip(*_):
            self.largest_logits.append(torch.cat([*model.largest_logits.values()]).max().item())
            self.factors += model.clip_queries_and_keys(THRESHOLD, ALPHA)

        if self.optimizer == "adam":
            optimizer = last = super().make_optimizer(model)
        else:
            optimizer = MuonBesideAdam(model, ns_steps=6)
            last = optimizer.muon
        last.register_step_post_hook(clip)
        return optimizer


@pytest.mark.parametrize("optimizer", ["muonclip", "adam"])
def test_it_matches_its_reference(trainer, tmp_path, optimizer):
    trainer.train(MODEL, "--train-iters 1 --lr 0.1", saving(tmp_path / "start"))
    model = ExplicitDecoder(weights(tmp_path / "start"), 12, 3, rotary_pairs=3)
    recipe = ClippingRecipe(optimizer, eod_flags=EOD_FLAGS)
    flags = [MODEL, "--finetune --load", tmp_path / "start", saving(tmp_path / "end")]
    log = assert_trains_alike(trainer, recipe, model, flags)
    assert min(recipe.factors) < 0.8 and 0 < recipe.factors.count(1) < len(recipe.factors)
    assert log.column("max_attention_logit") == pytest.approx(recipe.largest_logits, rel=1e-4)
    for name, found in weights(tmp_path / "end").items():
        if ".qkv." in name:
            expected = model.weights[name].detach()
            assert (found - expected).norm() < 1e-4 * expected.norm(), name


# With Ulysses the tokens are padded, and the padding's logits must not count.
JOB = f"""{MODEL} --qk-clip --qk-clip-threshold 2 --optimizer sgd --lr 0.1 --train-iters 4
    --seq-length 7 --micro-batch-size 1 --global-batch-size 2"""


def test_no_layout_changes_the_run(trainer):
    alone = trainer.train(JOB)
    assert min(alone.column("max_attention_logit")) > 2
    fpdt = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 3"
    for layout, flags in [
        (Layout(tensor=2, data=2, zero=3), "--offload-optimizer cpu --offload-param cpu"),
        (Layout(pipeline=2, data=2, zero=1), "--recompute-activations"),
        (Layout(ulysses=3), fpdt),
        (Layout(context=3), ""),
    ]:
        log = layout.train(trainer, JOB, flags)
        assert_same_curves(log, alone)
        largest = alone.column("max_attention_logit")
        assert log.column("max_attention_logit") == pytest.approx(largest, rel=1e-5)


def test_a_resume_inherits_it_and_is_bitwise_exact(trainer, tmp_path):
    job = [MODEL, "--bf16 --train-iters 4 --seq-length 8"]
    muonclip = "--optimizer muonclip --muonclip-t 2"
    trainer.train(job, muonclip, saving(tmp_path / "whole"))
    trainer.train(job, muonclip, "--exit-interval 2", resuming(tmp_path / "parts"))
    trainer.refused(job, "--no-qk-clip --load", tmp_path / "parts", naming="--optimizer muon")
    trainer.train(job, resuming(tmp_path / "parts"))
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


def test_it_is_refused_with_qk_norm(trainer):
    trainer.refused(MODEL, "--qk-clip --qk-layernorm", naming=["--qk-clip", "--qk-layernorm"])


def test_its_settings_alone_are_reported(trainer):
    log = trainer.train(MODEL, CLIP, "--train-iters 1")
    assert "no effect without --qk-clip: --qk-clip-threshold" in log.stderr
    assert "max_attention_logit" not in log.steps[0]
