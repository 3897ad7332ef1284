"""Megatron-LM's flags for experts: its routers, shared experts, and balancing by a bias."""

import json

import pytest
import torch

from support.bert_t5_bart import T5, sentence_trainer
from support.layouts import Layout, assert_same_curves, each_layout
from support.planning import plan
from support.reference_routers import ReferenceRouters
from support.reference_training import Recipe, assert_trains_alike
from support.training import (
    DROPOUT,
    EOD_FLAGS,
    GPT2,
    latest,
    results,
    resuming,
    saving,
    stored_bytes,
    weights,
)

SMALL = f"""{GPT2} --num-layers 2 --hidden-size 32 --ffn-hidden-size 48 --init-method-std 0.2
    --micro-batch-size 2"""
EXPERTS = f"{SMALL} --num-experts 8 --moe-ffn-hidden-size 13"
BIAS = "--moe-router-enable-expert-bias --moe-router-bias-update-rate 0.01"
DEEPSEEK = f"""{EXPERTS} --moe-layer-freq [0]+[1] --moe-shared-expert-intermediate-size 21 {BIAS}
    --moe-router-topk 3 --moe-router-score-function sigmoid --moe-router-topk-scaling-factor 2.5
    --moe-router-num-groups 4 --moe-router-group-topk 2 --moe-router-pre-softmax
    --moe-router-load-balancing-type seq_aux_loss --moe-aux-loss-coeff 0.3"""
EVERYTHING = f"""{DEEPSEEK} --moe-layer-freq 1 --moe-shared-expert-gate --add-router-bias
    --moe-z-loss-coeff 0.05"""
DEEPSEEK_ROUTER = {
    "top_k": 3,
    "is_sigmoid": True,
    "scale": 2.5,
    "groups": 4,
    "top_groups": 2,
    "bias_rate": 0.01,
    "balance_weight": 0.3,
    "balanced_samples": 1,
}
ROUTERS = {
    "deepseek": (DEEPSEEK, DEEPSEEK_ROUTER),
    "everything": (EVERYTHING, DEEPSEEK_ROUTER | {"z_weight": 0.05}),
    "pre-softmax": (
        f"{EXPERTS} {BIAS} --moe-router-pre-softmax --moe-aux-loss-coeff 0.3",
        {"normalises": False, "bias_rate": 0.01, "balance_weight": 0.3},
    ),
    "one sigmoid": (
        f"{EXPERTS} --moe-router-topk 1 --moe-router-score-function sigmoid",
        {"top_k": 1, "is_sigmoid": True, "normalises": False},
    ),
}


def expert_biases(folder):
    return {name: x[0] for name, x in weights(folder).items() if name.endswith("expert_bias")}


def stored_experts(trainer, *flags):
    folder = trainer.folder / f"saved_{trainer.runs}"
    trainer.train(SMALL, "--num-layers 4 --train-iters 1", flags, saving(folder))
    return json.loads((latest(folder) / "manifest.json").read_text())["model"]["experts"]


@pytest.mark.parametrize(("job", "router"), ROUTERS.values(), ids=ROUTERS)
def test_each_router_trains_like_plain_pytorch(trainer, tmp_path, job, router):
    """The first run takes all biases and norms away from their initial values."""
    trainer.train(job, "--train-iters 3 --lr 0.03", saving(tmp_path / "start"))
    model = ReferenceRouters(weights(tmp_path / "start"), **router)
    flags = [job, "--finetune --load", tmp_path / "start", saving(tmp_path / "end")]
    log = assert_trains_alike(trainer, Recipe(), model, flags, tolerance=1e-5)
    assert log.column("expert_loads") == model.columns["expert_loads"]
    for name in ("moe_loss", "moe_z_loss"):
        found = [step.get(name, 0) for step in log.steps]
        assert found == pytest.approx(model.columns[name], rel=1e-5)
    torch.testing.assert_close(expert_biases(tmp_path / "end"), model.biases, rtol=0, atol=0)


def assert_balances_alike(trainer, layout, *job):
    found = layout.train(trainer, job, saving(trainer.folder / "layout"))
    expected = trainer.train(job, saving(trainer.folder / "alone"))
    assert_same_curves(found, expected)
    assert found.column("expert_loads") == expected.column("expert_loads")
    for name in ("moe_loss", "moe_z_loss"):
        assert found.column(name) == pytest.approx(expected.column(name), rel=1e-5)
    biases = (expert_biases(trainer.folder / name) for name in ("layout", "alone"))
    torch.testing.assert_close(*biases, rtol=0, atol=0)


@each_layout(
    Layout(tensor=2, sequence_parallel=True, ulysses=2, experts=2, zero=3),
    Layout(pipeline=2, zero_bubble=True, data=2, experts=2, zero=1),
    Layout(ulysses=2, context=2, experts=2, zero=2),
)
def test_layouts_give_the_run_of_one_process(trainer, layout):
    """Its tokens do not divide among four ranks, and a sample spans two of them."""
    batches = "--seq-length 31 --micro-batch-size 3 --global-batch-size 6 --train-iters 4"
    assert_balances_alike(trainer, layout, EVERYTHING, DROPOUT, EOD_FLAGS, batches)


def test_sequences_of_any_length_have_their_own_balance(tmp_path):
    trainer = sentence_trainer(tmp_path)
    job = f"""{T5} --num-experts 3 {BIAS} --moe-z-loss-coeff 0.05 --moe-aux-loss-coeff 0.3
        --moe-router-load-balancing-type seq_aux_loss --train-iters 2"""
    whole = Layout(ulysses=2).train(trainer, job, "--micro-batch-size 4")
    apart = trainer.train(job, "--micro-batch-size 1")
    assert whole.column("moe_loss")[0] == pytest.approx(apart.column("moe_loss")[0], rel=1e-5)


def test_recomputation_and_resuming_are_bitwise_exact(trainer, tmp_path):
    job = [EVERYTHING, DROPOUT, "--train-iters 5 --split 9,1 --eval-iters 1 --eval-interval 2"]
    plain = trainer.train(job, saving(tmp_path / "plain"))
    broken = [job, resuming(tmp_path / "broken")]
    first = trainer.train(broken, "--exit-interval 3")
    rest = trainer.train(broken, "--checkpoint-activations")
    assert results(first, rest) == results(plain)
    assert stored_bytes(tmp_path / "broken") == stored_bytes(tmp_path / "plain")


def test_an_offloaded_bias_is_updated(trainer, tmp_path):
    job = [EVERYTHING, "--train-iters 3"]
    offloaded = ["--offload-optimizer nvme --offload-param nvme --nvme-path", tmp_path]
    found, expected = trainer.train(job, "--zero-stage 3", offloaded), trainer.train(job)
    assert_same_curves(found, expected)
    assert found.column("expert_loads") == expected.column("expert_loads")


@pytest.mark.parametrize(
    ("flags", "column", "expected"),
    [
        ("--fp16 --loss-scale 1e12", "skipped", [True, True]),
        ("--moe-router-bias-update-rate 0 --moe-loss-coeff 0", "moe_loss", [0, 0]),
    ],
    ids=["skipped steps", "turned off"],
)
def test_the_bias_stays(trainer, tmp_path, flags, column, expected):
    log = trainer.train(DEEPSEEK, flags, "--train-iters 2", saving(tmp_path / "run"))
    assert log.column(column) == expected
    (bias,) = expert_biases(tmp_path / "run").values()
    assert not bias.any()


def test_the_bias_evens_out_the_load(trainer):
    job = [EXPERTS, "--num-layers 1 --moe-router-score-function sigmoid --lr 0 --train-iters 30"]

    def imbalance(*flags):
        loads = torch.tensor(trainer.train(job, flags).column("expert_loads")[-10:]).sum(0)
        return loads.max() - loads.min()

    assert imbalance(BIAS) < imbalance() / 2


@pytest.mark.parametrize("precision", ["--bf16", "--bf16 --fp8"])
def test_low_precision_follows_fp32(trainer, precision):
    job = f"""{EVERYTHING} --kv-channels 16 --moe-ffn-hidden-size 16 --train-iters 3 --quick-geglu
        --moe-shared-expert-intermediate-size 32 --activation-func-clamp-value 1"""
    assert trainer.train(job, precision).curve == pytest.approx(trainer.train(job).curve, rel=0.05)


def test_plan_counts_the_experts_of_all_ranks(trainer):
    job = trainer.arguments(EVERYTHING, "--world-size 2")
    spread = plan(job, "--expert-model-parallel-size 2")["parameters"]
    assert f"parameters: {spread}\n" in trainer.train(EVERYTHING, "--train-iters 1").stdout


@pytest.mark.parametrize(
    ("flags", "counts", "top_k", "is_dropless", "balance_weight"),
    [
        ("--moe-router-bias-update-rate 0", [1, 4, 1, 4], 1, False, 0.1),
        ("--moe-router-topk 3", [4, 4, 4, 4], 3, True, 0),
        ("--moe-router-pre-softmax --moe-layer-freq 3", [4, 1, 1, 4], 2, True, 0),
        ("--topk 3 --moe-router-score-function sigmoid", [1, 4, 1, 4], 3, True, 0.1),
        (
            "--topk 1 --moe-layer-freq ([0]*1+[1]*3) --num-experts 2 3 4",
            [1, 2, 3, 4],
            1,
            False,
            0.1,
        ),
    ],
)
def test_each_program_has_its_defaults(trainer, flags, counts, top_k, is_dropless, balance_weight):
    experts = stored_experts(trainer, "--num-experts 4", flags)
    found = [experts[key] for key in ("counts", "top_k", "dropless", "balance_weight")]
    assert found == [counts, top_k, is_dropless, balance_weight]


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--topk 2 --moe-router-topk 2", "only one of --topk and --moe-router-topk"),
        ("--moe-router-topk 9", ["--moe-router-topk", "--num-experts 8"]),
        ("--moe-layer-freq 1 --expert-interval 1", "only one of"),
        ("--moe-layer-freq [0,1,1]", ["--moe-layer-freq", "3"]),
        ("--moe-layer-freq [0]*2", ["--moe-layer-freq", "none of 2 layers"]),
        ("--moe-layer-freq [0,1", "--moe-layer-freq"),
        ("--moe-layer-freq often", ["--moe-layer-freq", "often"]),
        ("--moe-router-num-groups 3", ["--moe-router-num-groups 3", "--num-experts 8"]),
        ("--moe-router-group-topk 2", ["--moe-router-group-topk 2", "--moe-router-num-groups 1"]),
        ("--moe-router-num-groups 4 --moe-router-topk 3", ["--moe-router-group-topk 1", "try 2"]),
        ("--moe-router-load-balancing-type sinkhorn", "seq_aux_loss"),
        ("--bf16 --fp8 --kv-channels 16", ["--moe-ffn-hidden-size", "try 16"]),
    ],
)
def test_invalid_flags_are_refused(trainer, flags, naming):
    trainer.refused(EXPERTS, "--dialect megatron-deepspeed", flags, naming=naming)


def test_a_saved_model_keeps_its_router(trainer, tmp_path):
    trainer.train(EXPERTS, "--moe-router-topk 3 --train-iters 1", saving(tmp_path / "saved"))
    for flags in (
        "--moe-router-topk 2",
        "--moe-layer-freq 2",
        "--moe-router-pre-softmax",
        "--moe-router-score-function sigmoid",
        "--moe-router-enable-expert-bias",
        "--moe-ffn-hidden-size 48",
    ):
        trainer.refused(
            "--load", tmp_path / "saved", flags, naming=[flags.split()[0], "contradict"]
        )


def test_flags_without_effect_are_reported(trainer):
    idle = """--moe-router-pre-softmax --moe-shared-expert-gate --moe-router-bias-update-rate 0
        --glu-linear-offset 1 --moe-grouped-gemm --moe-token-dispatcher-type alltoall"""
    log = trainer.train(EXPERTS, "--moe-router-score-function sigmoid --train-iters 1", idle)
    reports = " ".join(line for line in log.stderr.splitlines() if "no effect" in line)
    assert all(flag in reports for flag in idle.split() if flag.startswith("--"))
