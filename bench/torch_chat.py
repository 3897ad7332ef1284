"""Tunes a model of transformers, with PEFT or without, on the chats of `megalith samples`.

It takes every saving that transformers offers: conversations are packed without padding, logits
are computed only for the targets, and there is no cache, recomputation or dropout.
"""

import argparse
import json
from pathlib import Path

import peft
import torch
import transformers
from torch import nn
from torch_train import fused_update, log_step, make_optimizer


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--samples", type=Path, required=True)
    for flag in ("--steps", "--threads", "--lora-rank"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    return parser.parse_args()


def load_model(arguments: argparse.Namespace) -> nn.Module:
    model: nn.Module = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32, attn_implementation="sdpa", use_cache=False
    )
    blocks = model.get_submodule("model.layers")
    if rank := arguments.lora_rank:
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        model = peft.inject_adapter_in_model(config, model)
    if arguments.compile:
        for block in blocks.children():
            block.compile(dynamic=True)
    return model.train()


def loss_of(model: nn.Module, sample: dict[str, list[int]]) -> torch.Tensor:
    labels = torch.tensor(sample["labels"])
    targets = (labels >= 0).nonzero().flatten()
    length = int(targets[-1]) + 1
    inputs = {key: torch.tensor([sample[key][:length]]) for key in ("input_ids", "position_ids")}
    logits = model(**inputs, logits_to_keep=targets).logits[0]
    return nn.functional.cross_entropy(logits, labels[targets])


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    model = load_model(arguments)
    count = sum(parameter.numel() for parameter in model.parameters())
    print(f" > number of parameters: {count}", flush=True)
    optimizer = make_optimizer(model)
    lines = arguments.samples.read_text().splitlines()[: arguments.steps]
    for iteration, line in enumerate(lines, 1):
        loss = loss_of(model, json.loads(line))
        torch.autograd.backward(loss)
        fused_update(model, optimizer)
        log_step(iteration, len(lines), loss.item())


if __name__ == "__main__":
    main()
