"""DeepSeek-V3 without multi-token prediction: latent attention, and experts balanced by a bias."""

import torch
from shapes import BIAS_RATE, GROUPS, ROUTED_SCALE, TOP_GROUPS, Shape
from torch import Tensor, nn
from torch.nn import functional
from torch_model import Decoder, Mask, Rotary, make_norm
from torch_moe import Experts


class Mlp(nn.Module):
    def __init__(self, hidden: int, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(hidden, 2 * width, bias=False)
        self.down = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.up(x).chunk(2, -1)
        return functional.linear(functional.silu(gate) * up, self.down.weight)


class BalancedExperts(Experts):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.shared = Mlp(shape.hidden, shape.mlp)
        self.bias = nn.Buffer(torch.zeros(shape.experts))

    def route(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.router(tokens).sigmoid()
        by_group = (scores.detach() + self.bias).unflatten(1, (GROUPS, -1))
        worst = by_group.topk(2).values.sum(2).topk(GROUPS - TOP_GROUPS, largest=False).indices
        penalties = by_group.new_zeros(len(tokens), GROUPS).scatter(1, worst, -torch.inf)
        choices = (by_group + penalties[..., None]).flatten(1).topk(self.shape.top_k).indices
        # A step has one micro-batch, so the bias can move at once.
        loads = torch.zeros_like(self.bias).index_add(
            0, choices.flatten(), torch.ones(choices.numel())
        )
        self.bias.add_((loads.mean() - loads).sign(), alpha=BIAS_RATE)
        gates = scores.gather(1, choices)
        return gates * (ROUTED_SCALE / gates.sum(1, keepdim=True)), choices

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(super().forward(x), self.shared(x))


class LatentBlock(nn.Module):
    def __init__(self, shape: Shape, is_dense: bool) -> None:
        super().__init__()
        self.shape = shape
        hidden, rank, rotary = shape.hidden, shape.latent, shape.rotary_size
        self.attention_norm = make_norm(shape)
        self.down = nn.Linear(hidden, 2 * rank + rotary, bias=False)
        self.query_norm, self.key_value_norm = (nn.RMSNorm(rank, eps=1e-6) for _ in range(2))
        self.query_up = nn.Linear(rank, hidden + shape.heads * rotary, bias=False)
        self.key_value_up = nn.Linear(rank, 2 * hidden, bias=False)
        self.rotary = Rotary(shape)
        self.output = nn.Linear(hidden, hidden, bias=False)
        self.mlp_norm = make_norm(shape)
        self.mlp = Mlp(hidden, shape.dense_width) if is_dense else BalancedExperts(shape)

    def forward(self, x: Tensor, mask: Mask) -> Tensor:
        x = x + self.output(self.attend(self.attention_norm(x)))
        return torch.add(x, self.mlp(self.mlp_norm(x)))

    def attend(self, x: Tensor) -> Tensor:
        shape = self.shape
        size, rotary = shape.head_size, shape.rotary_size
        queries, latent, rotary_key = self.down(x).split([shape.latent, shape.latent, rotary], -1)
        q = self.query_up(self.query_norm(queries)).unflatten(2, (shape.heads, -1))
        plain_query, rotary_query = q.split([size, rotary], -1)
        up = self.key_value_up(self.key_value_norm(latent)).unflatten(2, (shape.heads, -1))
        k, v = up.chunk(2, -1)
        q = torch.cat([plain_query, self.rotary(rotary_query)], -1)
        k = torch.cat([k, self.rotary(rotary_key[:, :, None]).expand_as(rotary_query)], -1)
        # The CPU's fused kernel takes only values that are as wide as the keys.
        q, k, v = (x.transpose(1, 2) for x in (q, k, functional.pad(v, (0, rotary))))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return mixed[..., :size].transpose(1, 2).flatten(2)


class DeepSeek(Decoder):
    def make_block(self, index: int) -> nn.Module:
        return LatentBlock(self.shape, is_dense=index == 0)
