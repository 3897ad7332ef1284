"""Megatron's architecture flags build the model that they name, with its initial weights."""

import math

import pytest
import torch

from support.random_models import llama, starting_from
from support.reference_decoder import ReferenceDecoder
from support.reference_training import Recipe, assert_trains_alike
from support.training import EOD_FLAGS, GPT2, LLAMA, VOCABULARY, each_family, saving, weights

ROTARY = "--use-rotary-position-embeddings"
MIXTURES = {
    "": {},
    "--no-bias-gelu-fusion": {"activation": "erf GELU"},
    "--disable-bias-linear": {"activation": "erf GELU"},
    "--disable-bias-linear --openai-gelu": {},
    "--squared-relu --no-position-embedding": {"activation": "squared ReLU"},
    "--swiglu --num-key-value-heads 4": {"activation": "SwiGLU", "key_value_heads": 4},
    "--normalization rmsnorm --untie-embeddings-and-output-weights": {"is_rms": True},
    f"{ROTARY} --rotary-percent 0.5": {"rotary_pairs": 2},
    f"{ROTARY} --rotary-position-embeddings-theta 50": {"rotary_pairs": 4, "rotary_base": 50},
    f"{ROTARY} --hidden-size 33 --num-attention-heads 5 --num-key-value-heads 1 --kv-channels 7": {
        "heads": 5,
        "key_value_heads": 1,
        "rotary_pairs": 3,
    },
}


def starting_weights(trainer, *flags):
    folder = trainer.folder / f"start_{trainer.runs}"
    trainer.train(flags, "--train-iters 1 --lr 0", saving(folder))
    return weights(folder)


@pytest.mark.parametrize("flags", MIXTURES)
def test_flag_combinations_train_like_plain_pytorch(trainer, flags):
    model_flags = [GPT2, "--num-layers 2 --init-method-std 0.2", flags]
    start = starting_weights(trainer, model_flags)
    assert ("layers.0.mlp.up.bias" in start) == ("--disable-bias-linear" not in flags)
    assert ("embedding.positions" in start) == ("position-embedding" not in flags)
    assert ("head.weight" in start) == ("--untie" in flags)

    model = ReferenceDecoder(start, **MIXTURES[flags])
    recipe = Recipe(eod_flags=EOD_FLAGS)
    # Even with these large weights, the wrong GELU is off by only 9e-5.
    assert_trains_alike(trainer, recipe, model, model_flags, tolerance=1e-5)


@pytest.mark.parametrize(
    ("family", "shapes"),
    [
        (GPT2, {"attention.qkv": (192, 64), "mlp.up": (256, 64), "mlp.down": (64, 256)}),
        (LLAMA, {"attention.qkv": (96, 64), "mlp.up": (256, 64), "mlp.down": (64, 128)}),
    ],
    ids=["gpt2", "llama"],
)
def test_default_sizes_and_the_printed_parameter_count(trainer, tmp_path, family, shapes):
    log = trainer.train(family, "--train-iters 1", saving(tmp_path / "saved"))
    stored = weights(tmp_path / "saved")
    assert {name: stored[f"layers.3.{name}.weight"].shape for name in shapes} == shapes
    assert stored["embedding.words"].shape == (VOCABULARY, 64)
    count = sum(tensor.numel() for tensor in stored.values())
    assert f"number of parameters: {count}\n" in log.stdout


@each_family
def test_initial_weights_have_megatrons_distribution(trainer, family):
    start = starting_weights(trainer, family, "--init-method-std 0.05")
    for name, tensor in start.items():
        if name.endswith(("gain", "bias")):
            assert (tensor == float(name.endswith("gain"))).all(), name
            continue
        is_residual = "attention.output" in name or "mlp.down" in name
        normal = tensor / (0.05 / math.sqrt(2 * 4) if is_residual else 0.05)
        # Five standard errors for the smallest matrix.
        assert normal.mean().item() == pytest.approx(0, abs=0.08), name
        assert normal.std().item() == pytest.approx(1, abs=0.06), name
        assert normal.pow(4).mean().item() == pytest.approx(3, abs=0.8), name
    matrices = [tensor for name, tensor in start.items() if not name.endswith(("gain", "bias"))]
    assert len({tensor[0, 0].item() for tensor in matrices}) == len(matrices)


def test_initial_weights_are_determined_by_the_seed(trainer):
    first, again, other = (
        starting_weights(trainer, LLAMA, "--seed", seed)["head.weight"] for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@each_family
def test_vocabulary_padding_changes_no_loss(trainer, family):
    unpadded, *padded = (
        trainer.train(family, "--make-vocab-size-divisible-by", multiple).curve
        for multiple in (1, 2, 128, 512)
    )
    for curve in padded:
        assert curve == pytest.approx(unpadded, rel=1e-5)


def test_zero_logits_give_the_logarithm_of_the_unpadded_vocabulary(trainer, tmp_path):
    model = llama()
    torch.nn.init.zeros_(model.lm_head.weight)
    log = trainer.train(starting_from(model, tmp_path), "--make-vocab-size-divisible-by 512")
    assert log.column("lm_loss")[0] == pytest.approx(math.log(VOCABULARY), rel=1e-6)
