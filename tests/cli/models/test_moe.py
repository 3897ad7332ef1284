"""Mixtures of experts in one process, against plain PyTorch."""

import pytest
import torch

from support.inference import IDS, NUMBERS, evaluate, generate
from support.reference_moe import ReferenceMoe, Routing
from support.reference_training import Recipe, assert_trains_alike
from support.token_files import write_tokens
from support.training import DROPOUT, GPT2, LLAMA, saving, stored_bytes, weights

SMALL = "--num-layers 2 --hidden-size 32 --ffn-hidden-size 48 --init-method-std 0.2"
EXPERTS = f"{GPT2} {SMALL} --num-experts 4"
ROUTINGS = {
    "": Routing(),
    "--moe-train-capacity-factor 0.1 --moe-min-capacity 7": Routing(factor=0.1, least=7),
    "--disable-moe-token-dropping --mlp-type residual": Routing(factor=None),
    "--topk 2": Routing(2),
    "--topk 2 --moe-train-capacity-factor 0.6 --disable-moe-top2-2nd-expert-sampling": Routing(
        2, factor=0.6, noise=False
    ),
    "--moe-dropless --topk 3 --num-experts 4 7 --expert-interval 1": Routing(3, dropless=True),
}


def reference_model(trainer, *flags, **options):
    """With the weights that these flags start from, which it saves in `start`."""
    trainer.train(flags, "--train-iters 1 --lr 0", saving(trainer.folder / "start"))
    return ReferenceMoe(weights(trainer.folder / "start"), **options)


def logits_of(model, ids):
    return model(ids[None], **Recipe().layout(ids[None])).logits[0]


@pytest.mark.parametrize("flags", ROUTINGS)
def test_each_routing_trains_like_plain_pytorch(trainer, flags):
    job = [EXPERTS, flags, "--moe-loss-coeff 0.3"]
    model = reference_model(trainer, job, routing=ROUTINGS[flags], coefficient=0.3)
    log = assert_trains_alike(trainer, Recipe(), model, job, tolerance=1e-5)
    assert log.column("moe_loss") == pytest.approx(model.balances, rel=1e-5)
    assert log.column("expert_loads") == model.loads


def test_eval_has_its_own_capacity_factor(trainer, tmp_path):
    flags = "--topk 2 --moe-eval-capacity-factor 0.5"
    model = reference_model(trainer, EXPERTS, flags, routing=Routing(2, factor=0.5), seed=0)
    data = write_tokens(tmp_path / "ids", [IDS.numpy()])
    loss = torch.nn.functional.cross_entropy(logits_of(model, IDS[:-1]), IDS[1:]).item()
    ours = evaluate(tmp_path / "start", data, "--seq-length", len(IDS))["loss"]
    assert ours == pytest.approx(loss, rel=1e-6)


def test_generate_drops_no_token_and_adds_no_noise(trainer, tmp_path):
    flags = "--topk 2 --mlp-type residual --moe-eval-capacity-factor 0.1 --expert-interval 1"
    model = reference_model(trainer, EXPERTS, flags, routing=Routing(2, factor=None, noise=False))
    ids = IDS[:40]
    prompt = " ".join(map(str, ids.tolist()))
    for _ in range(12):
        ids = torch.cat([ids, logits_of(model, ids)[-1:].argmax(1)])
    assert generate(tmp_path / "start", prompt, 12, *NUMBERS).split() == list(
        map(str, ids.tolist())
    )


def test_recomputation_and_resuming_are_bitwise_exact(trainer, tmp_path):
    job = [EXPERTS, DROPOUT, "--topk 2 --mlp-type residual --expert-interval 1 --bf16"]
    plain = trainer.train(job, saving(tmp_path / "plain"))
    broken = [job, saving(tmp_path / "broken"), "--load", tmp_path / "broken"]
    first = trainer.train(broken, "--exit-interval 6 --checkpoint-activations")
    rest = trainer.train(broken, "--checkpoint-activations --checkpoint-num-layers 2")
    for key in ("lm_loss", "moe_loss", "grad_norm", "expert_loads"):
        assert first.column(key) + rest.column(key) == plain.column(key)
    assert stored_bytes(tmp_path / "broken") == stored_bytes(tmp_path / "plain")


def test_an_overflow_is_only_skipped(trainer):
    log = trainer.train(EXPERTS, "--topk 2 --fp16 --initial-loss-scale 4194304 --hysteresis 1")
    assert log.column("skipped")[0]
    assert not log.column("skipped")[-1]


def test_validation_counts_the_loads_of_all_its_batches(trainer):
    log = trainer.train(EXPERTS, "--topk 2 --split 9,1 --eval-iters 3 --train-iters 1")
    (validation,) = log.events("validation")
    assert [sum(loads) for loads in validation["expert_loads"]] == [3 * 8 * 32 * 2]
    assert validation["moe_loss"] == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--num-experts 4 4 4", ["--num-experts has 3 counts", "give one count, or 2"]),
        ("--num-experts 0", ["--num-experts", "0"]),
        ("--num-experts many", ["--num-experts", "many"]),
        ("--num-experts 100000", ["--num-experts", "4096"]),
        ("--num-experts 4 --expert-interval 5", ["--expert-interval 5", "try 4"]),
        ("--num-experts 4 --topk 3", ["--topk 3", "--moe-dropless"]),
        ("--num-experts 4 2 --topk 3 --moe-dropless", ["--topk", "--num-experts 2"]),
        ("--num-experts 4 --moe-train-capacity-factor 0", "--moe-train-capacity-factor"),
        ("--num-experts 4 --moe-expert-parallel-size 2", ["--moe-expert-parallel-size 2", "try 1"]),
        ("--num-experts 4 --moe-expert-parallel-size 8", ["size 8", "above --num-experts 4"]),
    ],
)
def test_invalid_moe_flags_are_refused(trainer, flags, naming):
    trainer.refused(LLAMA, flags, naming=naming)


def test_finetuning_keeps_the_experts_but_may_change_the_loss_coefficient(trainer, tmp_path):
    trainer.train(EXPERTS, "--expert-interval 1 --train-iters 1", saving(tmp_path / "saved"))
    load = ["--finetune --train-iters 1 --load", tmp_path / "saved"]
    for flags in (
        "--num-experts 8",
        "--num-experts 1",
        "--expert-interval 2",
        "--topk 2",
        "--moe-dropless",
        "--mlp-type residual",
    ):
        trainer.refused(load, flags, naming=[flags.split()[0], "contradict"])
    assert trainer.train(load, "--num-experts 4 --moe-loss-coeff 0").column("moe_loss") == [0]

    trainer.train(GPT2, SMALL, "--train-iters 1", saving(tmp_path / "plain"))
    trainer.refused("--load", tmp_path / "plain", "--num-experts 4", naming="has no experts")


@pytest.mark.parametrize(
    ("model", "idle"),
    [
        ("--num-experts 1", "--topk 2 --moe-loss-coeff 0.01 --moe-expert-parallel-size 8"),
        ("--num-experts 2 --moe-dropless", "--moe-min-capacity 1 --disable-moe-token-dropping"),
        ("--num-experts 2", "--disable-moe-top2-2nd-expert-sampling --find-unused-parameters"),
    ],
)
def test_flags_without_effect_are_reported(trainer, model, idle):
    log = trainer.train(GPT2, SMALL, model, idle, "--train-iters 1")
    reports = " ".join(line for line in log.stderr.splitlines() if "no effect" in line)
    assert all(flag in reports for flag in idle.split() if flag.startswith("--"))
