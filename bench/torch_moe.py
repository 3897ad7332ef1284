"""A dropless mixture of experts as in torchtitan: tokens sorted by expert, and grouped GEMMs."""

from typing import Any

import torch
from shapes import Shape
from torch import Tensor, nn
from torch.nn import functional


@torch.library.custom_op("bench::grouped_mm", mutates_args=())
def grouped_mm(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """PyTorch's own kernel, which torch.compile would refuse to trace in any type but bf16."""
    return functional.grouped_mm(a, b, offs=ends).contiguous()


@grouped_mm.register_fake
def empty_result(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    groups = [len(ends)] if b.dim() == 2 else []
    return a.new_empty(*groups, len(a), b.shape[-1])


def save_operands(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def grouped_mm_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
    rows, weights, ends = ctx.saved_tensors
    gradient = gradient.contiguous()
    return grouped_mm(gradient, weights.mT, ends), grouped_mm(rows.T, gradient, ends), None


grouped_mm.register_autograd(grouped_mm_backward, setup_context=save_operands)


class Experts(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.router = nn.Linear(shape.hidden, shape.experts, bias=False)
        self.up = nn.Parameter(torch.empty(shape.experts, shape.hidden, 2 * shape.mlp))
        self.down = nn.Parameter(torch.empty(shape.experts, shape.mlp, shape.hidden))

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's gates and experts."""
        logits, choices = self.router(tokens).topk(self.shape.top_k)
        return logits.softmax(1), choices

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        gates, choices = self.route(tokens)
        experts, order = choices.flatten().sort(stable=True)
        ends = torch.searchsorted(experts, torch.arange(self.shape.experts), right=True).int()
        senders = order // self.shape.top_k
        gate, up = grouped_mm(tokens.index_select(0, senders), self.up, ends).chunk(2, 1)
        # The gates are cheapest to apply here, where the rows are narrowest.
        inner = functional.silu(gate) * up * gates.flatten()[order, None]
        rows = grouped_mm(inner, self.down, ends)
        return torch.zeros_like(tokens).index_add(0, senders, rows).view_as(x)
