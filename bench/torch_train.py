"""Trains one shape in PyTorch on the output of `megalith samples`, and logs each step."""

import argparse
import json
from pathlib import Path

import torch
from shapes import CLIP, LEARNING_RATE, SHAPES, WEIGHT_DECAY
from torch import Tensor
from torch_model import Decoder


def read_batches(path: Path, size: int) -> list[tuple[Tensor, Tensor]]:
    samples = [json.loads(line) for line in path.read_text().splitlines()]
    inputs, labels = (
        torch.tensor([sample[key] for sample in samples]).view(len(samples) // size, size, -1)
        for key in ("input_ids", "labels")
    )
    return list(zip(inputs, labels, strict=True))


def make_optimizer(model: Decoder) -> torch.optim.Optimizer:
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    optimizer = torch.optim.AdamW(matrices, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    optimizer.add_param_group({"params": vectors, "weight_decay": 0})
    return optimizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--samples", type=Path, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    shape = SHAPES[arguments.shape]
    model = Decoder(shape)
    print(f" > number of parameters: {model.count_unpadded_parameters()}", flush=True)
    optimizer = make_optimizer(model)
    forward = torch.compile(model, fullgraph=True, dynamic=False) if arguments.compile else model
    batches = read_batches(arguments.samples, shape.batch)[: arguments.steps]
    for iteration, batch in enumerate(batches, 1):
        loss = forward(*batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        print(f" iteration {iteration}/{len(batches)} | lm loss: {loss.item():.6E} |", flush=True)


if __name__ == "__main__":
    main()
