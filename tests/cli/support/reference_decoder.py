"""The decoder in plain PyTorch, for combinations of flags that transformers has no model for."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch.nn import functional

ACTIVATIONS = {
    "tanh GELU": lambda x: functional.gelu(x, approximate="tanh"),
    "erf GELU": functional.gelu,
    "squared ReLU": lambda x: x.relu().square(),
    "SwiGLU": lambda x: functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
}


@dataclass
class ReferenceDecoder:
    """Biases, learned positions and an untied head are used if `weights` has them."""

    weights: dict
    heads: int = 8
    key_value_heads: int = 8
    activation: str = "tanh GELU"
    is_rms: bool = False
    rotary_pairs: int = 0
    rotary_base: float = 10000

    def __post_init__(self):
        self.weights = {
            name: tensor.squeeze(0).clone().requires_grad_()
            for name, tensor in self.weights.items()
        }

    def parameters(self):
        return list(self.weights.values())

    def linear(self, x, name):
        return functional.linear(
            x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        )

    def norm(self, x, name):
        weight = self.weights[f"{name}.gain"]
        if self.is_rms:
            return functional.rms_norm(x, weight.shape, weight, 1e-5)
        return functional.layer_norm(x, weight.shape, weight, self.weights[f"{name}.bias"], 1e-5)

    def rope(self, x, positions):
        pairs = self.rotary_pairs
        angles = positions[:, None, :, None] * self.rotary_base ** (-torch.arange(pairs) / pairs)
        u, v, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([u * cos - v * sin, v * cos + u * sin, rest], -1)

    def attend(self, fused, positions, mask):
        counts = [self.heads, self.key_value_heads, self.key_value_heads]
        queries, keys, values = (
            fused.unflatten(2, (sum(counts), -1)).transpose(1, 2).split(counts, 1)
        )
        mixed = functional.scaled_dot_product_attention(
            self.rope(queries, positions), self.rope(keys, positions), values, mask, enable_gqa=True
        )
        return mixed.transpose(1, 2).flatten(2)

    def mlp(self, x, name):
        inner = self.linear(x, f"{name}.mlp.up")
        return self.linear(ACTIVATIONS[self.activation](inner), f"{name}.mlp.down")

    def feed_forward(self, x, name):
        return self.mlp(x, name)

    def embed(self, ids, position_ids):
        x = self.weights["embedding.words"][ids]
        if "embedding.positions" in self.weights:
            x = x + self.weights["embedding.positions"][position_ids]
        return x

    def __call__(self, ids, position_ids, attention_mask):
        x = self.embed(ids, position_ids)
        for i in range(sum(name.endswith("mlp_norm.gain") for name in self.weights)):
            at = f"layers.{i}"
            fused = self.linear(self.norm(x, f"{at}.attention_norm"), f"{at}.attention.qkv")
            mixed = self.attend(fused, position_ids, attention_mask)
            x = x + self.linear(mixed, f"{at}.attention.output")
            x = x + self.feed_forward(self.norm(x, f"{at}.mlp_norm"), at)
        head = self.weights.get("head.weight", self.weights["embedding.words"])
        return SimpleNamespace(logits=self.norm(x, "final_norm") @ head.T)
