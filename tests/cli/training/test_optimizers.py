"""Each optimizer against PyTorch's or its plain formula, and the same on every layout."""

from dataclasses import dataclass, field

import pytest
import torch

from support.layouts import Layout, assert_same_curves
from support.reference_decoder import ReferenceDecoder
from support.reference_muon import MUON, MuonBesideAdam
from support.reference_training import Recipe, assert_trains_alike
from support.training import GPT2, Log, assembled, saving, stored_bytes, weights

MODEL = f"{GPT2} --num-layers 2 --num-key-value-heads 2 --swiglu --ffn-hidden-size 72"
BETAS = "--adam-beta1 0.8 --adam-beta2 0.95"


class Lion(torch.optim.Optimizer):
    def __init__(self, groups):
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                m = self.state[p].get("m", 0)
                p -= group["lr"] * (group["weight_decay"] * p + (0.8 * m + 0.2 * p.grad).sign())
                self.state[p]["m"] = 0.95 * m + 0.05 * p.grad


class Sophia(torch.optim.Optimizer):
    """The paper's step, with a Hessian that stays zero."""

    def __init__(self, groups):
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                m = self.state[p]["m"] = 0.7 * self.state[p].get("m", 0) + 0.3 * p.grad
                p -= group["lr"] * (group["weight_decay"] * p + (m / 1e-15).clamp(-1, 1))


class Lamb(torch.optim.Optimizer):
    """The formula of DeepSpeed's FusedLamb."""

    def __init__(self, groups, corrects=True, inside=0, outside=1e-7, limits=(0.01, 10)):
        super().__init__(groups, {})
        self.corrects, self.inside, self.outside, self.limits = corrects, inside, outside, limits
        self.steps = 0

    @torch.no_grad()
    def step(self):
        t = self.steps = self.steps + 1
        correction = (1 - 0.95**t) ** 0.5 / (1 - 0.8**t) if self.corrects else 1
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                m = state["m"] = 0.8 * state.get("m", 0) + 0.2 * p.grad
                v = state["v"] = 0.95 * state.get("v", 0) + 0.05 * p.grad**2
                u = m / ((v + self.inside).sqrt() + self.outside) + group["weight_decay"] * p
                trust = (p.norm() / u.norm()).clamp(*self.limits) if p.any() and u.any() else 1
                p -= group["lr"] * correction * trust * u


REFERENCES = {
    "L2 decay": (
        f"adam {BETAS} --adam-eps 1e-7 --adam-l2-decay",
        lambda _, groups: torch.optim.Adam(groups, betas=(0.8, 0.95), eps=1e-7),
    ),
    "Adagrad": ("adagrad --adam-eps 1e-7", lambda _, groups: torch.optim.Adagrad(groups, eps=1e-7)),
    "Lion": (f"lion {BETAS}", lambda _, groups: Lion(groups)),
    "Sophia": ("sophiag --sophiag-beta1 0.7", lambda _, groups: Sophia(groups)),
    "LAMB": (f"ds.fusedlamb {BETAS} --adam-eps 1e-7", lambda _, groups: Lamb(groups)),
    "LAMB's options": (
        f"""lamb {BETAS} --adam-eps 1e-9 --no-bias-correction --lamb-eps-inside-sqrt
            --lamb-min-trust 0.03 --lamb-max-trust 0.5""",
        lambda _, groups: Lamb(groups, False, inside=1e-9, outside=0, limits=(0.03, 0.5)),
    ),
    "Muon": (MUON, lambda model, _: MuonBesideAdam(model, ns_steps=6)),
    "Muon's options": (
        f"{MUON} --muon-momentum 0.7 --muon-nesterov false --muon-ns-steps 3",
        lambda model, _: MuonBesideAdam(model, momentum=0.7, nesterov=False, ns_steps=3),
    ),
}


@dataclass
class OtherRecipe(Recipe):
    reference: tuple = field(default_factory=tuple)

    @property
    def optimizer_flags(self):
        return f"--optimizer {self.reference[0]}"

    def make_optimizer(self, model):
        return self.reference[1](model, self.groups(model))


@pytest.mark.parametrize("name", REFERENCES)
def test_each_optimizer_matches_its_reference(trainer, tmp_path, name):
    trainer.train(MODEL, "--train-iters 1 --lr 0", saving(tmp_path / "start"))
    start = weights(tmp_path / "start")
    model = ReferenceDecoder(start, key_value_heads=2, activation="SwiGLU")
    flags = [MODEL, "--finetune --load", tmp_path / "start", saving(tmp_path / "end")]
    assert_trains_alike(trainer, OtherRecipe(reference=REFERENCES[name]), model, flags)
    for key, found in weights(tmp_path / "end").items():
        # The keys' bias has no gradient but rounding errors, whose signs Lion follows.
        if not key.endswith("qkv.bias"):
            expected = model.weights[key].detach()
            assert (found - expected).norm() < 0.01 * (start[key] - expected).norm(), key


def job_of(optimizer):
    return [MODEL, "--micro-batch-size 2 --global-batch-size 12 --optimizer", optimizer]


each_whole_tensor_optimizer = pytest.mark.parametrize("optimizer", ["lamb --lr 0.01", "muon"])


@each_whole_tensor_optimizer
def test_no_layout_changes_the_run(trainer, optimizer):
    alone = trainer.train(job_of(optimizer))
    for layout in [
        Layout(data=2),
        Layout(data=3, zero=3),
        Layout(tensor=4, sequence_parallel=True),  # Each key/value head is on two ranks.
        Layout(tensor=2, data=2, zero=2),
        Layout(pipeline=2, data=2, zero=1),
    ]:
        assert_same_curves(layout.train(trainer, job_of(optimizer)), alone)


@pytest.mark.parametrize("optimizer", ["lamb", "lion", "adagrad", "muon"])
def test_resuming_through_overflows_is_bitwise_exact(trainer, tmp_path, optimizer):
    job = [job_of(optimizer), "--fp16 --hysteresis 1 --initial-loss-scale", 2**24]
    whole = trainer.train(job, saving(tmp_path / "whole"))
    skips = whole.column("skipped")
    assert skips[0]
    assert not any(skips[7:9])
    for _ in range(2):
        trainer.train(
            job, saving(tmp_path / "parts"), "--exit-interval 8 --load", tmp_path / "parts"
        )
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")

    trainer.train(job, "--exit-interval 1", saving(tmp_path / "skipped"))
    assert not any(state.any() for state in assembled(tmp_path / "skipped", "optimizer").values())


@each_whole_tensor_optimizer
def test_each_optimizer_resumes_on_another_layout(trainer, tmp_path, optimizer):
    job = job_of(optimizer)
    whole = trainer.train(job)
    Layout(data=3, zero=1).train(trainer, job, "--exit-interval 5", saving(tmp_path / "run"))
    rest = Layout(tensor=2).train(trainer, job, "--load", tmp_path / "run")
    assert_same_curves(rest, Log(whole.steps[5:]))


def test_muon_in_bf16_tracks_fp32_with_one_buffer_per_matrix(trainer, tmp_path):
    job = job_of("muon")
    rounded = Layout(tensor=2, data=2, zero=1).train(
        trainer, job, "--bf16", saving(tmp_path / "run")
    )
    assert rounded.column("lm_loss") == pytest.approx(
        trainer.train(job).column("lm_loss"), rel=2**-9
    )
    state = assembled(tmp_path / "run", "optimizer")
    for name in weights(tmp_path / "run"):
        assert f"{name}.first_moment" in state
        assert (f"{name}.second_moment" in state) != name.endswith(".weight"), name


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--optimizer sophiag --sophiag-beta1 1", "--sophiag-beta1"),
        ("--optimizer lamb --lamb-min-trust 11", ["--lamb-min-trust", "--lamb-max-trust"]),
        ("--optimizer muon --muon-momentum 1", "--muon-momentum"),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(MODEL, flags, naming=naming)


def test_sophiag_keeps_its_name_and_reads_none_of_adams_flags(trainer):
    log = trainer.train(MODEL, "--train-iters 1 --optimizer sophiag --adam-beta1 0.5")
    assert " sophiag  [command line]" in log.stdout
    assert "no effect with this --optimizer: --adam-beta1" in log.stderr


def test_another_optimizers_flags_are_reported(trainer):
    log = trainer.train(MODEL, "--train-iters 1 --optimizer muon --adam-eps 1 --lamb-max-trust 3")
    assert "no effect with this --optimizer: --adam-eps" in log.stderr
    assert "no effect with this --optimizer: --lamb-max-trust" in log.stderr
