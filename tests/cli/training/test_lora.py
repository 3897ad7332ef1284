"""LoRA against PEFT, on parallel layouts, in checkpoints and in exports."""

import json
import warnings

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support.bert_t5_bart import bert, losses_of, sentence_trainer, t5_with_a_head
from support.inference import IDS, NUMBERS, assert_same_loss, export, generate, load_strict
from support.layouts import (
    SGD,
    UNEVEN,
    Layout,
    assert_matches_one_process,
    assert_same_curves,
    train_across_layouts,
)
from support.planning import measured_and_planned, plan, sent
from support.program import refused, run
from support.random_models import bloom, gpt2, llama, llama_like, qwen3_next, starting_from
from support.reference_deepseek import WithMtp, deepseek
from support.reference_training import TOLERANCE, Recipe, assert_trains_alike
from support.training import (
    DROPOUT,
    LLAMA,
    results,
    resuming,
    saving,
    stored_bytes,
    weights,
)

LORA = "--lora-rank 3 --lora-alpha 7"
SHORT = "--train-iters 3 --lr 0.02"
RECIPE = Recipe(updates=6, batch=4)
DECODERS = {
    "llama": llama,
    "gpt2": gpt2,
    "phi3": lambda: llama_like("phi3", pad_token_id=None),
    "bloom": bloom,
    "qwen3_next": lambda: qwen3_next(num_experts=0),
    "deepseek_v3": deepseek,
}


def with_adapter(model, folder):
    """PEFT only warns about keys and settings that it misses or does not know."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return peft.PeftModel.from_pretrained(model, folder, is_trainable=True).eval()


def untrained_adapter(trainer, *flags):
    trainer.train(flags, "--train-iters 1 --lr 0", saving(trainer.folder / "untrained"))
    return export(trainer.folder / "untrained", trainer.folder / "first", "--adapter")


def adapted_modules(model):
    return {name for name, _ in model.named_modules() if name.endswith(".lora_A")}


def projections_of(model):
    """The linear layers within blocks, by the names that their adapters would have."""
    kinds = torch.nn.Linear | transformers.pytorch_utils.Conv1D
    return {
        f"base_model.model.{name}.lora_A"
        for name, module in model.named_modules()
        if isinstance(module, kinds) and any(part.isdigit() for part in name.split("."))
    }


def assert_same_logits(found, expected):
    torch.testing.assert_close(
        found(IDS[None]).logits, expected(IDS[None]).logits, rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_trains_as_in_peft_and_exports_both_ways(trainer, tmp_path, name):
    base = DECODERS[name]()
    job = [starting_from(base, tmp_path), LORA]
    expected = projections_of(base)
    model = with_adapter(base, untrained_adapter(trainer, job))
    assert adapted_modules(model) == expected
    assert_trains_alike(trainer, RECIPE, model, job, saving(tmp_path / "run"))

    def fresh(folder):
        return load_strict(tmp_path / folder, experts_implementation="eager")

    adapted = with_adapter(fresh("start"), export(tmp_path / "run", tmp_path / "a", "--adapter"))
    assert_same_logits(adapted, model)
    assert_same_logits(fresh(export(tmp_path / "run", tmp_path / "merged")), model)
    assert_same_loss(tmp_path / "run", adapted)
    assert not torch.allclose(adapted(IDS[None]).logits, fresh("start")(IDS[None]).logits, 0, 1e-2)


@pytest.mark.parametrize(
    "build", [bert, lambda: t5_with_a_head(feed_forward_proj="gated-gelu")], ids=["bert", "t5"]
)
def test_an_encoder_trains_as_in_peft(tmp_path, build):
    trainer, base = sentence_trainer(tmp_path), build()
    recipe = Recipe(updates=6, batch=4, length=48)
    job = [starting_from(base, tmp_path), LORA]
    expected = projections_of(base)
    model = with_adapter(base, untrained_adapter(trainer, job))
    assert adapted_modules(model) == expected
    log = trainer.train(recipe.flags, job)
    samples = trainer.samples(recipe.flags, job, "--count", recipe.updates * recipe.batch)
    for key, values in recipe.follow(model.double(), samples, losses_of).items():
        assert log.column(key) == pytest.approx(values, rel=TOLERANCE), key


def test_a_new_adapter_starts_like_pefts_and_names_its_base(trainer, tmp_path):
    base = llama()
    folder = untrained_adapter(trainer, starting_from(base, tmp_path), "--lora-rank 32")
    theirs = peft.get_peft_model(base, peft.LoraConfig(r=32, target_modules="all-linear"))
    ours = load_file(folder / "adapter_model.safetensors")
    expected = peft.get_peft_model_state_dict(theirs)
    assert ours.keys() == expected.keys()
    for key, tensor in expected.items():
        assert ours[key].shape == tensor.shape
        assert ours[key].std().item() == pytest.approx(tensor.std().item(), rel=0.1), key
    config = peft.AutoPeftModelForCausalLM.from_pretrained(folder).peft_config["default"]
    assert (config.r, config.lora_alpha) == (32, 32)
    assert config.base_model_name_or_path == str(tmp_path / "start")


def test_an_adapter_fits_the_export_of_our_own_checkpoint_with_mup(trainer, tmp_path):
    trainer.train(LLAMA, "--use-mup --mup-base-hidden-size 16", SHORT, saving(tmp_path / "base"))
    trainer.train("--load", tmp_path / "base", "--finetune", LORA, SHORT, saving(tmp_path / "run"))
    before, after = weights(tmp_path / "base"), weights(tmp_path / "run")
    assert all(torch.equal(before[name], after[name]) for name in before)
    base = load_strict(export(tmp_path / "base", tmp_path / "hf"))
    assert_same_loss(
        tmp_path / "run", with_adapter(base, export(tmp_path / "run", tmp_path / "a", "--adapter"))
    )
    merged = export(tmp_path / "run", tmp_path / "merged")
    assert_same_loss(tmp_path / "run", load_strict(merged))
    assert generate(tmp_path / "run", "7 9", 8, NUMBERS) == generate(merged, "7 9", 8, NUMBERS)
    summary = json.loads(run("inspect", tmp_path / "run", "--json").stdout)
    assert summary["model"]["lora"]["rank"] == 3


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        (Layout(tensor=4), "--tp-comm-overlap-chunks 3"),
        (
            Layout(tensor=2, sequence_parallel=True, pipeline=2, zero_bubble=True),
            "--tp-comm-overlap-chunks 2 --recompute-granularity selective",
        ),
        (
            Layout(context=2, data=2, zero=3),
            "--offload-optimizer cpu --offload-param cpu --checkpoint-activations",
        ),
    ],
    ids=str,
)
def test_a_layout_matches_one_process(trainer, tmp_path, layout, flags):
    job = [starting_from(llama(), tmp_path), LORA, UNEVEN, SGD, "--train-iters 3"]
    assert_same_curves(layout.train(trainer, job, flags), trainer.train(job))


def test_shared_experts_have_adapters_and_routed_ones_stay_as_they_are(trainer, tmp_path):
    job = [starting_from(deepseek(), tmp_path), LORA, SGD, "--train-iters 3 --micro-batch-size 2"]
    assert_matches_one_process(trainer, Layout(tensor=2, data=2, experts=2, zero=1), job)
    log = trainer.train(job, "--moe-router-bias-update-rate 0.1", saving(tmp_path / "run"))
    assert "--moe-router-bias-update-rate" in log.stderr
    assert "no adapters to routed experts" in log.stderr
    names = [name for name in weights(tmp_path / "run") if "lora" in name]
    assert any(".shared." in name for name in names)
    assert not any(".experts." in name or ".router." in name for name in names)


@pytest.mark.parametrize("precision", ["", "--bf16 --fp8", "--fp16 --initial-loss-scale 1024"])
def test_it_resumes_bit_for_bit_and_keeps_the_exact_base(trainer, tmp_path, precision):
    base = llama(num_attention_heads=4)
    job = [starting_from(base, tmp_path), DROPOUT, "--train-iters 4 --lr 0.01"]
    whole = trainer.train(job, LORA, precision, saving(tmp_path / "whole"))
    first = trainer.train(job, LORA, precision, resuming(tmp_path / "run"), "--exit-interval 2")
    rest = trainer.train(job, precision, resuming(tmp_path / "run"))
    assert results(first, rest) == results(whole)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "whole")
    down = base.model.layers[0].mlp.down_proj.weight
    assert torch.equal(weights(tmp_path / "run")["layers.0.mlp.down.weight"], down)
    if precision:
        assert whole.curve == pytest.approx(trainer.train(job, LORA).curve, rel=0.05)


def test_it_resumes_on_another_layout(trainer, tmp_path):
    job = [starting_from(llama(), tmp_path), LORA, SGD, "--train-iters 4"]
    segments = [(Layout(data=2, zero=2), 2), (Layout(tensor=2), 4)]
    assert_same_curves(train_across_layouts(trainer, job, segments), trainer.train(job))


def test_frozen_weights_cost_no_state_no_gemms_and_no_reductions(trainer):
    def planned(*flags):
        return plan(trainer.arguments(LLAMA, "--device cpu --world-size 2", flags))

    full, lora = planned(), planned("--lora-rank 2")
    adapters = lora["parameters"] - full["parameters"]
    memory = lora["stages"][0]["memory_bytes"]
    assert 4 * adapters <= memory["gradients"] < 8 * adapters
    assert memory["optimizer_state"] == 2 * memory["gradients"]
    assert (
        planned("--lora-rank 2 --bf16")["stages"][0]["memory_bytes"]["master_weights"]
        == (memory["gradients"])
    )
    assert sent(lora, "replicas")["all_reduce"] < 8 * adapters
    assert lora["stages"][0]["flops"] < 0.8 * full["stages"][0]["flops"]
    measured, predicted = measured_and_planned(trainer, 2, LLAMA, LORA, "--bf16 --zero-stage 3")
    assert measured == predicted


def test_the_inputs_of_frozen_layers_are_not_kept(trainer):
    def activations(*flags):
        report = plan(trainer.arguments(LLAMA, "--device cpu", flags))
        return report["stages"][0]["memory_bytes"]["activations"]

    layers, tokens, hidden = 4, 4 * 32, 64
    assert activations("--param-group layers.*.weight:frozen") <= activations() - (
        2 * (layers - 1) * tokens * hidden * 4
    )


def test_exports_replace_each_other_but_not_what_peft_saved(trainer, tmp_path):
    base = llama()
    folder = untrained_adapter(trainer, starting_from(base, tmp_path), LORA)
    export(tmp_path / "untrained", folder)
    assert not list(folder.glob("adapter*"))
    for _ in range(2):
        export(tmp_path / "untrained", folder, "--adapter")
    assert not (folder / "config.json").exists()
    assert not (folder / "model.safetensors").exists()
    trainer.refused("--init-from", folder, naming=[folder, "is a PEFT adapter"])
    with_adapter(base, folder).save_pretrained(folder)
    flags = ["--load", tmp_path / "untrained", "--output", folder, "--adapter"]
    refused("export", flags, naming="--overwrite")


def test_an_adapter_says_that_it_leaves_out_multi_token_prediction(trainer, tmp_path):
    start = starting_from(WithMtp(1), tmp_path)
    trainer.train(start, LORA, "--train-iters 1", saving(tmp_path / "run"))
    request = ["export", "--load", tmp_path / "run", "--output", tmp_path / "out"]
    assert "multi-token prediction" not in run(request).stderr
    assert "multi-token prediction" in run(request, "--adapter").stderr


def test_what_cannot_work_is_refused(trainer, tmp_path):
    def no_adapter_of(name, naming):
        flags = ["--load", tmp_path / name, "--output", tmp_path / "adapter", "--adapter"]
        refused("export", flags, naming=naming)
        assert not (tmp_path / "adapter").exists()

    trainer.train(LLAMA, "--train-iters 1", saving(tmp_path / "base"))
    no_adapter_of("base", "--lora-rank")
    trainer.refused("--load", tmp_path / "base", LORA, naming=["--lora-rank", "--finetune"])
    start = ["--init-from", tmp_path / "base", LORA, "--train-iters 1"]
    trainer.refused(start, "--qk-clip", naming=["--qk-clip", "--lora-rank"])
    trainer.refused(start, "--lora-alpha 0", naming="--lora-alpha")

    trainer.train(start, "--rotary-scaling-factor 2", saving(tmp_path / "longer"))
    no_adapter_of("longer", "RoPE")
    gemma = starting_from(llama_like("gemma3_text", head_dim=8, sliding_window=8), tmp_path)
    trainer.train(start, gemma, "--rotary-window-theta 50", saving(tmp_path / "local"))
    no_adapter_of("local", "RoPE")
    trainer.train(start, "--param-group embedding.words:trained", saving(tmp_path / "more"))
    trainer.train("--init-from", tmp_path / "more", "--train-iters 1", saving(tmp_path / "later"))
    no_adapter_of("later", "--param-group")
    trainer.refused("--init-from", tmp_path / "more", "--lora-rank 4", naming=["4", "contradicts"])
    assert "without --lora-rank" in trainer.train(LLAMA, "--train-iters 1 --lora-alpha 2").stderr
    assert "are frozen: --decoupled-lr" in trainer.train(start, "--decoupled-lr 0.1").stderr
