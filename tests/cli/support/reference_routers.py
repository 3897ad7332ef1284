"""A decoder with Megatron-LM's routers and shared experts, in plain PyTorch."""

import math
from dataclasses import dataclass, field

import torch
from torch.nn import functional

from support.reference_decoder import ReferenceDecoder
from support.reference_moe import WithLoss


@dataclass
class ReferenceRouters(ReferenceDecoder):
    """Each call is the next global batch: it records the losses, and updates the biases."""

    top_k: int = 2
    is_sigmoid: bool = False
    normalises: bool = True
    scale: float = 1
    groups: int = 1
    top_groups: int = 1
    bias_rate: float = 0
    balance_weight: float = 0
    balanced_samples: int = 2
    """That share one load-balancing loss."""
    z_weight: float = 0
    columns: dict = field(default_factory=dict)

    def __post_init__(self):
        stored = self.weights
        super().__post_init__()
        self.biases = {name: x[0].clone() for name, x in stored.items() if "expert_bias" in name}
        for name, tensor in stored.items():
            if name in self.biases:
                del self.weights[name]
            elif name.endswith("shared.gate.weight"):  # A matrix, though of one row.
                self.weights[name] = tensor.clone().requires_grad_()

    def best(self, scores):
        return functional.one_hot(scores.topk(self.top_k).indices, scores.shape[-1]).sum(-2)

    def choose(self, scores):
        by_group = scores.unflatten(-1, (self.groups, -1))
        kept = by_group.topk(2).values.sum(-1).topk(self.top_groups).indices
        is_out = functional.one_hot(kept, self.groups).sum(-2) == 0
        return self.best(by_group.masked_fill(is_out[..., None], -math.inf).flatten(-2))

    def balance_loss(self, scores):
        scores = scores.unflatten(0, (-1, self.balanced_samples)).flatten(1, 2)
        shares = self.best(scores).float().mean(1) / self.top_k
        probabilities = (scores / scores.sum(-1, keepdim=True)).mean(1)
        return scores.shape[-1] * (shares * probabilities).sum(1).mean()

    def shared_expert(self, x, name):
        if f"{name}.mlp.up.weight" not in self.weights:
            return 0
        has_gate = f"{name}.gate.weight" in self.weights
        return self.mlp(x, name) * (self.linear(x, f"{name}.gate").sigmoid() if has_gate else 1)

    def feed_forward(self, x, name):
        if f"{name}.router.weight" not in self.weights:
            return self.mlp(x, name)
        logits = self.linear(x, f"{name}.router")
        scores = logits.sigmoid() if self.is_sigmoid else logits.softmax(-1)
        bias = self.biases.get(f"{name}.router.expert_bias", torch.zeros(scores.shape[-1]))
        chosen = self.choose(scores.detach() + bias)
        gates = scores * chosen
        gates = self.scale * (gates / gates.sum(-1, keepdim=True) if self.normalises else gates)
        y = self.shared_expert(x, f"{name}.shared") + sum(
            gate[..., None] * self.mlp(x, f"{name}.experts.{expert}")
            for expert, gate in enumerate(gates.unbind(-1))
        )

        loads = chosen.sum((0, 1))
        bias += self.bias_rate * (loads.sum() - loads * len(loads)).sign()
        balance = self.balance_weight * self.balance_loss(scores)
        z_loss = self.z_weight * logits.logsumexp(-1).square().mean()
        self.columns["expert_loads"][-1].append(loads.tolist())
        self.columns["moe_loss"][-1] += balance.item()
        self.columns["moe_z_loss"][-1] += z_loss.item()
        return WithLoss.apply(y, balance + z_loss)

    def __call__(self, ids, **layout):
        for name, empty in {"expert_loads": [], "moe_loss": 0, "moe_z_loss": 0}.items():
            self.columns.setdefault(name, []).append(empty)
        return super().__call__(ids, **layout)
