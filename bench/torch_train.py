"""Trains one shape in PyTorch on the output of `megalith samples`, and logs each step."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import torch
from shapes import CLIP, LEARNING_RATE, SHAPES, WEIGHT_DECAY
from torch import Tensor, nn
from torch_bert import Bert, to_batches
from torch_deepseek import DeepSeek
from torch_model import Decoder

Batch = tuple[Tensor, ...]
Step = Callable[[Batch], Tensor]
"""One update, which returns the loss."""


def read_batches(path: Path, size: int) -> list[Batch]:
    samples = [json.loads(line) for line in path.read_text().splitlines()]
    columns = {
        key: torch.tensor([sample[key] for sample in samples]).view(len(samples) // size, size, -1)
        for key in samples[0]
    }
    if "sop_label" in columns:
        return to_batches(columns)
    return list(zip(columns["input_ids"], columns["labels"], strict=True))


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    optimizer = torch.optim.AdamW(matrices, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    optimizer.add_param_group({"params": vectors, "weight_decay": 0})
    return optimizer


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--samples", type=Path, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--compile", nargs="?", const="default", metavar="MODE")
    return parser


def make_model(
    arguments: argparse.Namespace, device: str = "cpu", residual_type: torch.dtype = torch.float32
) -> Bert | Decoder:
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    shape = SHAPES[arguments.shape]
    with torch.device(device):
        decoder = DeepSeek if shape.latent else Decoder
        model = (Bert if shape.family == "BERT" else decoder)(shape, residual_type)
    print(f" > number of parameters: {model.count_unpadded_parameters()}", flush=True)
    if arguments.compile:
        model.compile(fullgraph=True, dynamic=False, mode=arguments.compile)
    return model


def fused_update(model: nn.Module, optimizer: torch.optim.Optimizer) -> Tensor:
    """Returns the gradient's norm. AdamW's kernel clips, which saves a pass over the gradients."""
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
    # GradScaler hands its divisor to a fused optimizer in the same way.
    optimizer.grad_scale = ((norm + 1e-6) / CLIP).clamp(min=1)  # type: ignore[attr-defined]
    optimizer.step()
    optimizer.zero_grad()
    return norm


def log_step(iteration: int, iterations: int, loss: float) -> None:
    print(f" iteration {iteration}/{iterations} | lm loss: {loss:.6E} |", flush=True)


def plain_step(model: nn.Module) -> Step:
    optimizer = make_optimizer(model)

    def step(batch: Batch) -> Tensor:
        loss = model(*batch)
        loss.backward()
        fused_update(model, optimizer)
        return torch.detach(loss)

    return step


def train(step: Step, arguments: argparse.Namespace, rank: int = 0, ranks: int = 1) -> None:
    all_batches = read_batches(arguments.samples, SHAPES[arguments.shape].batch)
    batches = all_batches[rank::ranks][: arguments.steps]
    for iteration, batch in enumerate(batches, 1):
        loss = step(batch).item()
        if rank == 0:
            log_step(iteration, len(batches), loss)


def main() -> None:
    arguments = make_parser(__doc__).parse_args()
    train(plain_step(make_model(arguments)), arguments)


if __name__ == "__main__":
    main()
