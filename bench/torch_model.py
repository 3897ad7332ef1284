"""Decoders as lean as PyTorch has them: fused projections and its own attention kernel."""

import torch
from shapes import Shape
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch_moe import Experts

Mask = BlockMask | Tensor | None
"""None for plain causal attention."""


def vocabulary_padding(shape: Shape) -> int:
    """Up to cache lines on a CPU, and tiles on a GPU. It is cheapest left in the softmax."""
    return -shape.vocabulary % (128 if torch.get_default_device().type == "cuda" else 16)


def document_mask(shape: Shape, inputs: Tensor) -> Mask:
    """For FlexAttention, which skips the hidden blocks but has no backward pass on the CPU."""
    if not shape.packs_documents:
        return None
    is_end = (inputs == shape.vocabulary - 1).int()
    documents = (is_end.cumsum(1) - is_end).int()
    if not inputs.is_cuda:
        return (documents[:, None, :, None] == documents[:, None, None, :]).tril()

    def is_visible(sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (documents[sample, query] == documents[sample, key])

    length = shape.length
    return create_block_mask(is_visible, len(inputs), None, length, length, inputs.device)


def make_norm(shape: Shape) -> nn.Module:
    return (nn.RMSNorm if shape.is_llama else nn.LayerNorm)(shape.hidden, eps=1e-5)


class Rotary(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        frequencies = 10000 ** (-torch.arange(0, shape.rotary_size, 2) / shape.rotary_size)
        angles = torch.outer(torch.arange(shape.length), frequencies)[:, None]
        self.cos = nn.Buffer(torch.cat([angles.cos(), angles.cos()], -1))
        self.sin = nn.Buffer(torch.cat([-angles.sin(), angles.sin()], -1))

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.addcmul(x * self.cos, torch.cat([second, first], -1), self.sin)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        bias = not shape.is_llama
        self.attention_norm = make_norm(shape)
        self.qkv = nn.Linear(shape.hidden, shape.fused_width, bias)
        self.query_norm, self.key_norm = (
            nn.RMSNorm(shape.head_size, eps=1e-5) if shape.experts else nn.Identity() for _ in "qk"
        )
        self.rotary = Rotary(shape) if shape.is_llama else nn.Identity()
        self.output = nn.Linear(shape.hidden, shape.hidden, bias)
        self.mlp_norm = make_norm(shape)
        if shape.experts:
            self.experts = Experts(shape)
        else:
            self.up = nn.Linear(shape.hidden, shape.mlp * (2 if shape.is_llama else 1), bias)
            self.down = nn.Linear(shape.mlp, shape.hidden, bias)
        self.dropout = nn.Dropout(shape.dropout) if shape.dropout else nn.Identity()

    def forward(self, x: Tensor, mask: Mask) -> Tensor:
        x = x + self.dropout(self.output(self.attend(self.qkv(self.attention_norm(x)), mask)))
        normed = self.mlp_norm(x)
        y = (
            self.experts(normed)
            if self.shape.experts
            else self.down(self.activate(self.up(normed)))
        )
        return torch.add(x, self.dropout(y))

    def attend(self, fused: Tensor, mask: Mask) -> Tensor:
        heads, groups = self.shape.heads, self.shape.key_value_heads
        by_head = fused.view(*fused.shape[:2], -1, self.shape.head_size)
        q, k, v = torch.split(by_head, [heads, groups, groups], 2)
        q, k = self.query_norm(q), self.key_norm(k)
        q, k, v = (x.type_as(fused).transpose(1, 2) for x in (self.rotary(q), self.rotary(k), v))
        is_grouped = groups < heads
        if isinstance(mask, BlockMask):
            mixed = flex_attention(q, k, v, block_mask=mask, enable_gqa=is_grouped)
        else:
            mixed = functional.scaled_dot_product_attention(
                q, k, v, mask, self.shape.dropout, is_causal=mask is None, enable_gqa=is_grouped
            )
        return mixed.transpose(1, 2).flatten(2)

    def activate(self, x: Tensor) -> Tensor:
        if not self.shape.is_llama:
            return functional.gelu(x, approximate="tanh")
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up


class Decoder(nn.Module):
    """Its forward pass returns the loss, so that torch.compile fuses that too."""

    def __init__(self, shape: Shape, residual_type: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.residual_type = residual_type
        self.shape = shape
        self.padding = vocabulary_padding(shape)
        self.words = nn.Parameter(torch.empty(shape.vocabulary + self.padding, shape.hidden))
        self.head = nn.Parameter(torch.empty_like(self.words)) if shape.has_own_head else self.words
        if not shape.is_llama:
            self.positions = nn.Parameter(torch.empty(shape.positions, shape.hidden))
        self.blocks = nn.ModuleList(map(self.make_block, range(shape.layers)))
        self.final_norm = make_norm(shape)
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02)

    def make_block(self, index: int) -> nn.Module:
        return Block(self.shape)

    def count_unpadded_parameters(self) -> int:
        padding = self.padding * self.shape.hidden * (1 if self.head is self.words else 2)
        return sum(parameter.numel() for parameter in self.parameters()) - padding

    def forward(self, inputs: Tensor, labels: Tensor, mask: Mask = None) -> Tensor:
        x = functional.embedding(inputs, self.words)
        if not self.shape.is_llama:
            x = x + self.positions[: self.shape.length]
        x = functional.dropout(x, self.shape.dropout).to(self.residual_type)
        for block in self.blocks:
            x = block(x, mask)
        logits = functional.linear(self.final_norm(x), self.head)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
