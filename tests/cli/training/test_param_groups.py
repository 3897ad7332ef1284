"""--param-group and --decoupled-lr, against PyTorch's parameter groups and across jobs."""

from dataclasses import dataclass, replace

import pytest
import torch

from support.layouts import SGD, Layout, assert_matches_one_process
from support.planning import plan
from support.reference_decoder import ReferenceDecoder
from support.reference_training import Recipe, Schedule
from support.training import GPT2, Log, assembled, resuming, saving, stored_bytes, weights

MODEL = f"""{GPT2} --num-layers 2 --hidden-size 32 --ffn-hidden-size 40 --seq-length 8
    --untie-embeddings-and-output-weights"""
GROUPS = """--param-group layers.*:lr_scale=0.5 --param-group *.gain:weight_decay=2,lr_scale=3
    --param-group layers.1.mlp.*:weight_decay=0 --param-group layers.0.attention.*:frozen"""
FREEZE = "--param-group embedding.*:frozen --param-group layers.1.*:frozen"


def is_frozen(name):
    return name.startswith(("embedding.", "layers.1."))


def reference_of(trainer):
    """The model in PyTorch, and the flags that start from the same weights."""
    trainer.train(MODEL, "--train-iters 1 --lr 0", saving(trainer.folder / "start"))
    model = ReferenceDecoder(weights(trainer.folder / "start"))
    return model, [MODEL, "--finetune --load", trainer.folder / "start"]


@dataclass
class GroupedRecipe(Recipe):
    """Before each step, `adjust(update, name, group)` may change a tensor's group."""

    length: int = 8
    adjust: object = None

    def groups(self, model):
        return [
            {"params": [p], "name": name, "weight_decay": 0.3 * (p.dim() > 1)}
            for name, p in model.weights.items()
        ]

    def make_optimizer(self, model):
        optimizer = super().make_optimizer(model)
        updates = iter(range(self.updates))

        def before_step(*_):
            update = next(updates)
            for group in optimizer.param_groups:
                self.adjust(update, group["name"], group)

        optimizer.register_step_pre_hook(before_step)
        return optimizer

    def expected(self, trainer, model):
        return self.train(model, trainer.samples(self.flags, MODEL, "--count", 80))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_groups_and_decoupled_rates_train_like_pytorchs(trainer, optimizer):
    def adjust(update, name, group):
        if name in ("embedding.words", "head.weight"):
            group["lr"] = replace(Schedule(), peak=0.01, floor=0.004).rate(update)
        if name.endswith(".gain"):
            group.update(lr=3 * group["lr"], weight_decay=2)
        elif name.startswith("layers."):
            group["lr"] *= 0.5
        if name.startswith("layers.1.mlp."):
            group["weight_decay"] = 0

    model, start = reference_of(trainer)
    for name, tensor in model.weights.items():
        tensor.requires_grad_(not name.startswith("layers.0.attention."))
    recipe = GroupedRecipe(optimizer, adjust=adjust)
    decoupled = "--decoupled-lr 0.01 --decoupled-min-lr 0.004"
    log = trainer.train(start, recipe.flags, GROUPS, decoupled, saving(trainer.folder / "end"))
    assert log.curve == pytest.approx(recipe.expected(trainer, model), rel=1e-4)
    for name, found in weights(trainer.folder / "end").items():
        if not name.endswith("qkv.bias"):  # The keys' bias has only rounding errors as gradient.
            torch.testing.assert_close(found.squeeze(0), model.weights[name], rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer lamb",
        "--optimizer lion --offload-optimizer cpu",
        "--optimizer adagrad",
        "--optimizer muon",
        "--bf16 --bf16-optimizer-state",
        "--fp16 --loss-scale 64 --offload-optimizer nvme --offload-param nvme --zero-stage 3",
    ],
)
def test_each_optimizer_gives_a_group_its_own_rate_and_decay(trainer, tmp_path, flags):
    """The first update's gradient is the same whatever the rates."""

    def after(name, *more):
        job = [MODEL, flags, "--train-iters 1 --clip-grad 0 --nvme-path", tmp_path / "disk"]
        trainer.train(job, more, saving(tmp_path / name))
        return weights(tmp_path / name)

    start = after("start", "--lr 0")
    usual = after("usual", "--lr 0.03125 --weight-decay 0.5")
    other = after("other", "--lr 0.0625 --weight-decay 2")
    groups = (
        "--param-group *.mlp.*.weight:lr_scale=2,weight_decay=2 --param-group embedding.*:frozen"
    )
    for name, found in after("mixed", "--lr 0.03125 --weight-decay 0.5", groups).items():
        expected = other if ".mlp." in name and name.endswith("weight") else usual
        if name.startswith("embedding."):
            torch.testing.assert_close(found, start[name], rtol=2**-10, atol=1e-7)
        else:
            assert torch.equal(found, expected[name]), name


@pytest.mark.parametrize("frozen_from", [0, 3])
def test_an_unfrozen_tensor_goes_on_as_in_pytorch(trainer, frozen_from):
    """Its moments wait, and its bias correction counts only its own updates."""
    model, start = reference_of(trainer)

    def adjust(update, *_):
        for name, tensor in model.weights.items():
            tensor.requires_grad_(not (is_frozen(name) and frozen_from <= update + 1 < 6))

    adjust(-1)
    recipe = GroupedRecipe(adjust=adjust)
    job = [start, recipe.flags, "--resume", saving(trainer.folder / "run")]
    logs = [trainer.train(job, "--exit-interval", frozen_from)] if frozen_from else []
    logs.append(trainer.train(job, FREEZE, "--exit-interval 4"))
    logs.append(trainer.train(job, "--exit-interval 6"))
    assert "--param-group embedding.*:frozen layers.1.*:frozen" in logs[-1].stderr
    logs.append(trainer.train(job, "--no-param-group --exit-interval 8"))
    assert "--param-group changes from" in logs[-1].stderr
    logs.append(trainer.train(job))
    whole = Log([line for log in logs for line in log.lines])
    assert whole.curve == pytest.approx(recipe.expected(trainer, model), rel=1e-4)


def test_checkpoints_keep_the_fp32_values_and_the_state_of_frozen_tensors(trainer, tmp_path):
    job = [MODEL, "--bf16 --optimizer muon --keep-last 1", resuming(tmp_path / "run", 1)]
    trainer.train(job, "--exit-interval 2")
    before = weights(tmp_path / "run") | assembled(tmp_path / "run", "optimizer")
    Layout(tensor=2, data=2, zero=3).train(trainer, job, FREEZE, "--exit-interval 5")
    trainer.train(job, "--exit-interval 7")
    after = weights(tmp_path / "run") | assembled(tmp_path / "run", "optimizer")
    assert after.keys() == before.keys()
    for name, tensor in before.items():
        assert torch.equal(after[name], tensor) == is_frozen(name), name


def test_a_run_with_groups_resumes_bit_for_bit(trainer, tmp_path):
    job = [MODEL, "--bf16 --train-iters 4"]
    trainer.train(job, GROUPS, saving(tmp_path / "whole"))
    trainer.train(job, GROUPS, "--exit-interval 2", saving(tmp_path / "parts"))
    trainer.train(job, resuming(tmp_path / "parts"))
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        (Layout(pipeline=2, tensor=2, sequence_parallel=True), f"{GROUPS} {FREEZE}"),
        (
            Layout(data=2, zero=2, experts=2),
            """--num-experts 4 --param-group *.experts.0.*:frozen --param-group *.router.*:frozen
                --param-group *.experts.3.*.bias:lr_scale=4""",
        ),
    ],
    ids=["pipeline", "experts"],
)
def test_layouts_give_the_run_of_one_process(trainer, layout, flags):
    assert_matches_one_process(trainer, layout, MODEL, SGD, "--train-iters 4", flags)


def test_frozen_parameters_take_no_memory_for_training(trainer):
    def peak(*flags):
        return plan(trainer.arguments(MODEL, "--device cpu", flags))["peak_memory_bytes"]

    head_alone = "--param-group *:frozen --param-group head.*:trained"
    assert peak(head_alone) < peak() - 12 * 20_000


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--param-group mlp.*:frozen", ["mlp.*", "matches no parameter", "embedding.words"]),
        ("--param-group embedding.*", "GLOB:SETTING"),
        ("--param-group *:lr=1", ["lr=1", "lr_scale=X"]),
        ("--param-group *:lr_scale=-1", ["lr_scale", "at least 0"]),
        ("--param-group *:frozen", "every parameter"),
        ("--decoupled-lr 1e-5 --min-lr 1e-4", "--decoupled-min-lr"),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(MODEL, flags, naming=naming)
