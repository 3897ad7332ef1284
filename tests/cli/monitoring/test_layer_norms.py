"""--log-layer-norms-interval: each layer's norms, against PyTorch's and on every layout."""

import re
from collections import defaultdict

import pytest
import torch

from support.dashboards import approx_fp32, charts
from support.layouts import SGD, UNEVEN, Layout
from support.random_models import gpt2, llama, starting_from
from support.reference_training import TOLERANCE, Recipe
from support.training import (
    DROPOUT,
    GPT2,
    LLAMA,
    by_layer,
    layer_norms,
    results,
    saving,
    stored_bytes,
    weights,
)

EACH_STEP = "--log-layer-norms-interval 1"


def layer_of(parameter):
    if found := re.search(r"\.(\d+)\.", parameter):
        return f"layers.{found[1]}"
    return "embedding" if re.search("embed|wte|wpe", parameter) else "head"


def norms_by_layer(names, tensors):
    squares = defaultdict(float)
    for name, tensor in zip(names, tensors, strict=True):
        squares[layer_of(name)] += tensor.double().square().sum().item()
    return {layer: total**0.5 for layer, total in squares.items()}


def norms_in_pytorch(recipe, model, samples):
    names, parameters = zip(*model.named_parameters(), strict=True)
    blocks = next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    weights, gradients, outputs = [], [], []

    def keep(layer, x):
        outputs[-1][layer] = x.detach().double().square().mean().sqrt().item()

    blocks[0].register_forward_pre_hook(lambda _, inputs: keep("embedding", inputs[0]))
    for i, block in enumerate(blocks):
        block.register_forward_hook(lambda _, __, x, i=i: keep(f"layers.{i}", x))

    def losses_of(model, batch):
        weights.append([parameter.detach().clone() for parameter in parameters])
        outputs.append({})
        losses = recipe.decoder_losses(model, batch)
        gradients.append(torch.autograd.grad(losses["lm_loss"], parameters, retain_graph=True))
        return losses

    recipe.follow(model, samples, losses_of)
    weights.append(parameters)
    return {
        (step + 1, layer, key): value
        for step in range(recipe.updates)
        for key, values in {
            "activation_rms": outputs[step],
            "grad_norm": norms_by_layer(names, gradients[step]),
            "weight_norm": norms_by_layer(names, weights[step + 1]),
            "update_norm": norms_by_layer(names, map(torch.sub, weights[step + 1], weights[step])),
        }.items()
        for layer, value in values.items()
    }


@pytest.mark.parametrize("make", [gpt2, llama])
def test_the_norms_are_pytorchs(trainer, tmp_path, make):
    recipe, model = Recipe(updates=4), make()
    job = [recipe.flags, starting_from(model, tmp_path)]
    log = trainer.train(job, EACH_STEP)
    expected = norms_in_pytorch(recipe, model, trainer.samples(job, "--count 32"))
    assert len(expected) == 4 * 15
    assert layer_norms(log) == pytest.approx(expected, rel=TOLERANCE)


FPDT = "--ds-sequence-parallel-fpdt --ds-sequence-parallel-fpdt-chunk-size 20"


@pytest.mark.parametrize(
    ("layout", "model", "savers"),
    [
        (
            Layout(tensor=2, sequence_parallel=True, pipeline=2, zero_bubble=True),
            GPT2,
            "--tp-comm-overlap-chunks 2 --recompute-granularity full --recompute-num-layers 2",
        ),
        (Layout(tensor=2, context=2, zero=1), f"{LLAMA} --mtp-num-layers 1", ""),
        (Layout(ulysses=4, zero=3), GPT2, f"{FPDT} --offload-optimizer nvme --nvme-path"),
        (
            Layout(data=2, zero=2, experts=2),
            f"{LLAMA} --num-experts 2 --moe-dropless --moe-loss-coeff 0 --param-group *.0.*:frozen",
            "",
        ),
    ],
    ids=["pipeline", "context", "fpdt", "experts"],
)
def test_every_layout_gives_the_same_norms(trainer, tmp_path, layout, model, savers):
    # No layout divides this length, so each has padding.
    job = [model, UNEVEN, SGD, EACH_STEP, "--seq-length 13 --micro-batch-size 3 --train-iters 2"]
    log = layout.train(trainer, job, savers, [tmp_path] * ("nvme" in savers))
    assert layer_norms(log) == pytest.approx(layer_norms(trainer.train(job)), rel=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer lamb --fp16 --initial-loss-scale 1024",
        "--optimizer muon",
        "--bf16 --bf16-optimizer-state",
        "--offload-optimizer cpu",
    ],
)
def test_each_optimizers_update_is_measured_and_keeps_its_bits(trainer, tmp_path, flags):
    job = [LLAMA, DROPOUT, "--num-layers 1 --train-iters 2 --lr-decay-style constant", flags]
    plain = trainer.train(job, "--no-step-diagnosis --save-interval 1 --save", tmp_path / "plain")
    log = trainer.train(job, "--log-layer-norms-interval 2", saving(tmp_path / "run"))
    assert results(log) == results(plain)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "plain")

    before, after = (weights_at(tmp_path / "plain", iteration) for iteration in (1, 2))
    change = torch.cat(
        [(after[name] - before[name]).flatten() for name in after if "layers" in name]
    )
    (line,) = log.events("layer_norms")
    assert by_layer(line)["layers.0"]["update_norm"] == pytest.approx(
        change.double().norm().item(), rel=1e-5
    )
    gradients = torch.tensor([layer["grad_norm"] for layer in line["layers"]])
    assert gradients.norm().item() == pytest.approx(log.column("grad_norm")[1], rel=1e-5)


def weights_at(folder, iteration):
    (folder / "latest_checkpointed_iteration.txt").write_text(str(iteration))
    return weights(folder)


def test_the_norms_reach_tensorboard_at_their_own_interval(trainer, tmp_path):
    job = [GPT2, "--num-layers 1 --train-iters 6 --param-group embedding.*:frozen"]
    dashboard = ["--tensorboard-log-interval 2 --tensorboard-dir", tmp_path / "board"]
    found = layer_norms(trainer.train(job, dashboard, "--log-layer-norms-interval 3"))
    tags = {tag: points for tag, points in charts(tmp_path / "board").items() if "layer_" in tag}
    assert tags == {
        f"layer_{key}/{layer}": ([3, 6], approx_fp32(found[step, layer, key] for step in (3, 6)))
        for _, layer, key in found
    }
    assert "layer_weight_norm/embedding" in tags and "layer_grad_norm/embedding" not in tags
