"""BERT as lean as PyTorch has it, on padded samples, with the head on masked positions only."""

import torch
from shapes import Shape
from torch import Tensor, nn
from torch.nn import functional
from torch_model import vocabulary_padding

NO_TARGET = -100


def to_batches(columns: dict[str, Tensor]) -> list[tuple[Tensor, ...]]:
    """Every batch gets as many masked positions as the fullest, so torch.compile sees one shape."""
    labels = columns["labels"].flatten(1)
    is_masked = labels != NO_TARGET
    masked_positions = is_masked.int().argsort(dim=1, descending=True, stable=True)
    masked_positions = masked_positions[:, : int(is_masked.sum(1).max())]
    keys = columns["attention_mask"].bool()[:, :, None, None]
    if keys.all():
        keys = keys[..., :0]  # No mask, which would keep out the fastest attention kernels.
    inputs = columns["input_ids"], columns["token_type_ids"], keys
    return list(
        zip(
            *inputs,
            masked_positions,
            labels.gather(1, masked_positions),
            columns["sop_label"][..., 0],
            strict=True,
        )
    )


class EncoderBlock(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.qkv = nn.Linear(shape.hidden, shape.fused_width)
        self.output = nn.Linear(shape.hidden, shape.hidden)
        self.attention_norm = nn.LayerNorm(shape.hidden, 1e-12)
        self.up = nn.Linear(shape.hidden, shape.mlp)
        self.down = nn.Linear(shape.mlp, shape.hidden)
        self.mlp_norm = nn.LayerNorm(shape.hidden, 1e-12)

    def forward(self, x: Tensor, is_key: Tensor | None) -> Tensor:
        by_head = self.qkv(x).view(*x.shape[:2], 3, self.shape.heads, self.shape.head_size)
        queries, keys, values = (part.transpose(1, 2) for part in by_head.unbind(2))
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_key)
        x = self.attention_norm(x + self.output(mixed.transpose(1, 2).flatten(2))).type_as(x)
        out: Tensor = self.mlp_norm(x + self.down(functional.gelu(self.up(x))))
        return out.type_as(x)


class Bert(nn.Module):
    """Its forward pass returns the sum of both losses, so that torch.compile fuses them too."""

    def __init__(self, shape: Shape, residual_type: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.residual_type = residual_type
        self.shape = shape
        self.padding = vocabulary_padding(shape)
        self.words = nn.Parameter(torch.empty(shape.vocabulary + self.padding, shape.hidden))
        self.positions = nn.Parameter(torch.empty(shape.positions, shape.hidden))
        self.types = nn.Parameter(torch.empty(2, shape.hidden))
        self.norm = nn.LayerNorm(shape.hidden, 1e-12)
        self.blocks = nn.ModuleList(EncoderBlock(shape) for _ in range(shape.layers))
        self.transform = nn.Sequential(
            nn.Linear(shape.hidden, shape.hidden), nn.GELU(), nn.LayerNorm(shape.hidden, 1e-12)
        )
        self.bias = nn.Parameter(torch.zeros(len(self.words)))
        self.sentences = nn.Sequential(
            nn.Linear(shape.hidden, shape.hidden), nn.Tanh(), nn.Linear(shape.hidden, 2)
        )
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02)

    def count_unpadded_parameters(self) -> int:
        padding = self.padding * (self.shape.hidden + 1)
        return sum(parameter.numel() for parameter in self.parameters()) - padding

    def forward(
        self,
        ids: Tensor,
        types: Tensor,
        is_key: Tensor,
        masked_positions: Tensor,
        labels: Tensor,
        order: Tensor,
    ) -> Tensor:
        x = functional.embedding(ids, self.words) + functional.embedding(types, self.types)
        x = self.norm(x + self.positions[: self.shape.length]).to(self.residual_type)
        for block in self.blocks:
            x = block(x, is_key if is_key.numel() else None)
        masked = self.transform(x.flatten(0, 1).index_select(0, masked_positions))
        logits = functional.linear(masked, self.words, self.bias)
        return functional.cross_entropy(logits, labels) + functional.cross_entropy(
            self.sentences(x[:, 0]), order
        )
