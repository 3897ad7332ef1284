"""muP keeps activations and their updates the same size at every width, and exports exactly."""

from dataclasses import dataclass

import pytest
import torch
from test_deepseek_v3 import EXPERTS, LATENT

from support.inference import assert_same_loss, export, load_strict
from support.layouts import SGD, Layout, assert_matches_one_process
from support.reference_decoder import ReferenceDecoder
from support.reference_training import Recipe
from support.training import GPT2, LLAMA, saving, weights

MUP = "--use-mup --mup-base-hidden-size 16"
TIED = LLAMA.replace("--untie-embeddings-and-output-weights", "")


@dataclass
class MupDecoder(ReferenceDecoder):
    """With the multipliers in the forward pass. It records what each layer computes."""

    embedding_multiplier: float = 1
    query_multiplier: float = 1
    output_multiplier: float = 1

    def linear(self, x, name):
        out = super().linear(x, name)
        if name.endswith("qkv"):
            queries, keys, values = out.chunk(3, -1)
            out = torch.cat([self.query_multiplier * queries, keys, values], -1)
        elif name.endswith(("output", "down")):
            self.seen[name] = out
        return out

    def norm(self, x, name):
        out = super().norm(x, name)
        return self.output_multiplier * out if name == "final_norm" else out

    def embed(self, ids, position_ids):
        return self.embedding_multiplier * super().embed(ids, position_ids)

    def __call__(self, *inputs, **layout):
        self.seen = {}
        result = super().__call__(*inputs, **layout)
        self.seen["logits"] = result.logits
        return result


class MupRecipe(Recipe):
    """For a model that is four times as wide as its base."""

    def make_optimizer(self, model):
        groups = [
            {"params": [p], "weight_decay": 0.3 * (p.dim() > 1)}
            | ({"scale": 0.25, "eps": 0.25e-7} if "layers" in name and p.dim() > 1 else {})
            for name, p in model.weights.items()
        ]
        optimizer = torch.optim.AdamW(groups, betas=(0.8, 0.95), eps=1e-7)

        def scale_rates(*_):
            for group in optimizer.param_groups:
                group["lr"] *= group.get("scale", 1)

        optimizer.register_step_pre_hook(scale_rates)
        return optimizer


def test_it_trains_like_a_reference_with_explicit_multipliers(trainer, tmp_path):
    model = [GPT2, "--num-layers 2", MUP, "--mup-embedding-mult 3 --mup-base-head-dim 2"]
    trainer.train(model, "--train-iters 1 --lr 0", saving(tmp_path / "start"))
    start = weights(tmp_path / "start")
    assert start["embedding.words"].std() == pytest.approx(0.02, rel=0.03)
    assert start["layers.0.mlp.up.weight"].std() == pytest.approx(0.01, rel=0.03)
    reference = MupDecoder(
        start, embedding_multiplier=3, query_multiplier=0.5, output_multiplier=0.25
    )
    recipe = MupRecipe(length=8)
    samples = trainer.samples(model, recipe.flags, "--count 80")
    expected = recipe.train(reference, samples)
    assert trainer.train(model, recipe.flags).curve == pytest.approx(expected, rel=1e-4)


def changes_at(trainer, width, flags):
    """How far three updates move each branch's output and the logits, on the first batch."""
    job = f"""{GPT2} --num-layers 1 --hidden-size {width} --num-attention-heads {width // 16}
        --ffn-hidden-size {width} --untie-embeddings-and-output-weights --init-method-std 0.2
        --seq-length 4 --global-batch-size 4 --lr-decay-style constant --clip-grad 0 {flags}"""
    ids = torch.tensor([sample["input_ids"] for sample in trainer.samples(job, "--count 4")])
    seen = []
    for length in "--train-iters 1 --lr 0", "--train-iters 3":
        folder = trainer.folder / f"run{trainer.runs}"
        trainer.train(job, length, saving(folder))
        model = MupDecoder(weights(folder), heads=width // 16, key_value_heads=width // 16)
        if MUP in flags:
            model.query_multiplier, model.output_multiplier = 0.25, 16 / width
        model(ids, **Recipe().layout(ids))
        seen.append(model.seen)
    return {name: (seen[1][name] - seen[0][name]).std().item() for name in seen[0]}


@pytest.mark.parametrize("optimizer", ["adam", "sgd --lr 0.01", "muon --muon-ns-steps 5"])
def test_the_coordinate_check(trainer, optimizer):
    def growth(flags):
        narrow, wide = (changes_at(trainer, width, flags) for width in (32, 256))
        return [wide[name] / narrow[name] for name in narrow]

    assert all(0.5 < each < 2 for each in growth(f"{MUP} --optimizer {optimizer}"))
    if optimizer == "adam":
        assert min(growth("")) > 4


SHARED = "--moe-shared-expert-intermediate-size 12"
EXPORTED = {
    "gpt2": GPT2,
    "llama": LLAMA,
    "qwen3": f"{TIED} --qk-layernorm --layernorm-zero-centered-gamma",
    "neox": f"{GPT2} --model-form neox",
    "deepseek_v3": f"{LATENT} {EXPERTS} --moe-ffn-hidden-size 12 {SHARED}",
}


@pytest.mark.parametrize("model", EXPORTED.values(), ids=EXPORTED)
def test_an_export_has_the_multipliers_in_its_weights(trainer, tmp_path, model):
    multipliers = "--mup-base-hidden-size 24 --mup-embedding-mult 3 --mup-base-head-dim 5"
    job = [model, "--num-layers 2 --train-iters 2 --lr 0.03 --init-method-std 0.1"]
    trainer.train(job, MUP, multipliers, saving(tmp_path / "run"))
    assert_same_loss(tmp_path / "run", load_strict(export(tmp_path / "run", tmp_path / "out")))


def test_it_applies_to_a_model_config_but_not_to_trained_weights(trainer, tmp_path):
    trainer.train(LLAMA, "--num-layers 1 --train-iters 1", saving(tmp_path / "run"))
    folder = export(tmp_path / "run", tmp_path / "out")
    trainer.train(MUP, "--train-iters 1 --lr 0 --model-config", folder, saving(tmp_path / "new"))
    assert weights(tmp_path / "new")["layers.0.mlp.up.weight"].std() == pytest.approx(0.01, 0.03)
    trainer.refused(MUP, "--init-from", folder, naming=["--use-mup", "contradicts"])


def test_a_layout_gives_the_run_of_one_process(trainer):
    layout = Layout(tensor=2, sequence_parallel=True, pipeline=2)
    job = [TIED, "--num-layers 2 --train-iters 3", SGD, MUP, "--mup-embedding-mult 3"]
    assert_matches_one_process(trainer, layout, job)


def test_what_it_has_no_rule_for_is_refused(trainer):
    trainer.refused(GPT2, MUP, "--optimizer lamb", naming=["--use-mup", "lamb"])
    trainer.refused(GPT2, MUP, "--model bert", naming=["--use-mup", "--model gpt"])


def test_output_projections_can_start_at_zero(trainer, tmp_path):
    job = [LLAMA, "--num-layers 2 --num-experts 2 --zero-init-output-projections"]
    trainer.train(job, "--train-iters 1 --lr 0", saving(tmp_path / "start"))
    for name, tensor in weights(tmp_path / "start").items():
        assert tensor.any() != name.endswith(("output.weight", "down.weight")), name
    trainer.train(job, "--train-iters 2 --optimizer muon", saving(tmp_path / "end"))
    assert all(tensor.any() for tensor in weights(tmp_path / "end").values())
