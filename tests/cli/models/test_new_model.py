"""docs/internals/adding-a-model.md, whose steps the build has followed to make megalith-neox."""

import json

import pytest
import torch
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

from support import ranks
from support.program import MEGALITH, ROOT
from support.training import DROPOUT, GPT2, NO_TARGET, VOCABULARY, Log, saving, to_argv, weights

NEOX = f"""{GPT2} --model-form neox --use-rotary-position-embeddings --rotary-percent 0.5
    --untie-embeddings-and-output-weights --init-method-std 0.1"""
NAMES = {
    "embedding.words": "embed_in.weight",
    "final_norm": "final_layer_norm",
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "qkv": "query_key_value",
    "attention.output": "attention.dense",
    "mlp.up": "mlp.dense_h_to_4h",
    "mlp.down": "mlp.dense_4h_to_h",
    "gain": "weight",
}


def neox(count, *arguments, **options):
    path = MEGALITH.with_name("megalith-neox")
    return ranks.run(count, *to_argv(arguments), path=path, **options)


def train(trainer, count, *flags):
    trainer.runs += 1
    metrics = trainer.folder / f"{trainer.runs}.jsonl"
    neox(count, "train", trainer.arguments(NEOX, flags), "--metrics-file", metrics)
    return Log.read(metrics)


def in_transformers(tensors):
    config = GPTNeoXConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        num_hidden_layers=4,
        num_attention_heads=8,
        intermediate_size=256,
        hidden_act="gelu_new",
        rotary_pct=0.5,
    )
    model = GPTNeoXForCausalLM(config)
    model.get_output_embeddings().load_state_dict({"weight": tensors.pop("head.weight")})
    state = {}
    for name, tensor in tensors.items():
        tensor = tensor.squeeze(0)
        if "qkv" in name:  # Theirs has each head's query, key and value together.
            tensor = tensor.unflatten(0, (3, 8, 8)).transpose(0, 1).flatten(0, 2)
        for ours, theirs in NAMES.items():
            name = name.replace(ours, theirs)
        state[name] = tensor
    model.gpt_neox.load_state_dict(state)
    return model


def test_it_is_short():
    example = ROOT / "examples" / "new_model"
    patch = (example / "register.patch").read_text()
    added = patch.count("\n+") - patch.count("\n+++")
    assert 0 < added < 100 - len((example / "neox.cpp").read_text().splitlines())


def test_zero_3_and_tensor_parallelism_give_the_run_of_one_process(trainer):
    spread = train(trainer, 4, DROPOUT, "--tensor-model-parallel-size 2 --zero-stage 3")
    assert spread.curve == pytest.approx(train(trainer, 1, DROPOUT).curve, rel=1e-5)


def test_it_is_the_model_of_transformers(trainer):
    folder = trainer.folder / "run"
    (step,) = train(trainer, 1, "--train-iters 1 --lr 0", saving(folder)).steps
    model = in_transformers(weights(folder))
    samples = trainer.samples(GPT2, "--count 8")
    tokens = torch.tensor([sample["input_ids"] for sample in samples])
    labels = torch.tensor([sample["labels"] for sample in samples])
    logits = model(tokens).logits.flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(logits, labels.flatten(), ignore_index=NO_TARGET)
    loss.backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    assert [step["lm_loss"], step["grad_norm"]] == pytest.approx([loss.item(), norm.item()], 1e-4)

    scored = neox(1, "eval --json --load", folder, "--data-path", trainer.corpus)
    assert json.loads(scored.stdout)["loss"] == pytest.approx(loss.item(), rel=0.05)
    refusal = neox(1, "export --load", folder, "--output", trainer.folder / "out", status=2)
    assert "this form" in refusal.stderr
