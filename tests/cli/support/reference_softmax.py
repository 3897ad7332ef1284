"""The decoder in plain PyTorch, with attention written out: ALiBi, soft caps, sinks and QK-clip."""

from dataclasses import dataclass, field

import torch
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

from support.reference_decoder import ReferenceDecoder


def soft_capped(x, cap):
    return cap * torch.tanh(x / cap) if cap else x


@dataclass
class ExplicitDecoder(ReferenceDecoder):
    """Sinks are used if `weights` has them."""

    has_alibi: bool = False
    attention_cap: float = 0
    final_cap: float = 0
    largest_logits: dict = field(default_factory=dict)
    """Of each head in the latest batch, by the name of its attention module."""

    def linear(self, x, name):
        self.module = name.rpartition(".")[0]
        return super().linear(x, name)

    def attend(self, fused, positions, mask):
        counts = [self.heads, self.key_value_heads, self.key_value_heads]
        queries, keys, values = (
            part.repeat_interleave(self.heads // part.shape[1], 1)
            for part in fused.unflatten(2, (sum(counts), -1)).transpose(1, 2).split(counts, 1)
        )
        scores = self.rope(queries, positions) @ self.rope(keys, positions).mT
        scores = scores / queries.shape[-1] ** 0.5
        if self.has_alibi:
            # BLOOM leaves out the query's position, which only a plain softmax ignores.
            by_key = build_alibi_tensor(torch.ones(1, fused.shape[1]), self.heads, torch.float32)
            scores = scores - (by_key - by_key.mT).abs()
        scores = soft_capped(scores, self.attention_cap) + mask
        self.largest_logits[self.module] = scores.detach().amax((0, 2, 3))
        lse = scores.logsumexp(-1, keepdim=True)
        if (sinks := self.weights.get(f"{self.module}.sinks")) is not None:
            lse = lse.logaddexp(sinks[:, None, None])
        return ((scores - lse).exp() @ values).transpose(1, 2).flatten(2)

    def __call__(self, *inputs, **layout):
        result = super().__call__(*inputs, **layout)
        result.logits = soft_capped(result.logits, self.final_cap)
        return result

    @torch.no_grad()
    def clip_queries_and_keys(self, threshold, alpha):
        """Returns the factor of each key/value head in each layer."""
        factors = []
        for module, largest in self.largest_logits.items():
            factor = (threshold / largest.view(self.key_value_heads, -1).amax(1)).clamp(max=1)
            of_queries = factor.repeat_interleave(self.heads // self.key_value_heads) ** alpha
            by_head = torch.cat([of_queries, factor ** (1 - alpha), torch.ones_like(factor)])
            for name in (f"{module}.qkv.weight", f"{module}.qkv.bias"):
                self.weights[name].view(len(by_head), -1).mul_(by_head[:, None])
            factors += factor.tolist()
        return factors
