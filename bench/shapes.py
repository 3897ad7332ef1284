"""The models and batches that the benchmark trains, and the settings that all contenders share."""

from dataclasses import dataclass
from typing import Literal

LEARNING_RATE = 3e-4
WEIGHT_DECAY = 0.1
CLIP = 1.0
MASKED_SHARE = 0.15


@dataclass(frozen=True)
class Shape:
    """Llama has rotary positions, RMSNorm and SwiGLU; the others are as published."""

    family: Literal["Llama", "GPT-2", "BERT"]
    layers: int
    hidden: int
    heads: int
    key_value_heads: int
    mlp: int
    vocabulary: int
    batch: int
    length: int
    steps: int
    """Timed steps in a run, unless --steps says otherwise."""
    ties_head: bool = False
    """A Llama's head is its embedding, as the other families' always is."""

    @property
    def is_llama(self) -> bool:
        return self.family == "Llama"

    @property
    def has_own_head(self) -> bool:
        return self.is_llama and not self.ties_head

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    @property
    def fused_width(self) -> int:
        return (self.heads + 2 * self.key_value_heads) * self.head_size

    @property
    def positions(self) -> int:
        return max(self.length, {"Llama": 0, "GPT-2": 1024, "BERT": 512}[self.family])

    @property
    def tokens(self) -> int:
        return self.batch * self.length

    @property
    def flops_per_token(self) -> int:
        """Of the matrix products, forward and backward, with the unmasked half of attention.

        BERT's padding counts as tokens.
        """
        mlp = self.mlp * (3 if self.is_llama else 2)
        block = self.fused_width + self.hidden + mlp + self.length
        head = self.vocabulary
        if self.family == "BERT":
            block += self.length
            head = round(MASKED_SHARE * (self.hidden + self.vocabulary))
        return 6 * self.hidden * (self.layers * block + head)

    def __str__(self) -> str:
        return (
            f"{self.family}, {self.layers} layers, hidden {self.hidden}, "
            f"{self.heads} heads, {self.key_value_heads} key/value, MLP {self.mlp}, "
            f"{self.vocabulary:,} ids, {self.batch} × {self.length} tokens"
        )


SHAPES = {
    "llama": Shape("Llama", 4, 256, 8, 4, 704, 8192, batch=8, length=256, steps=20),
    "llama-narrow": Shape("Llama", 4, 128, 4, 2, 352, 4096, batch=16, length=128, steps=40),
    "llama-wide": Shape("Llama", 4, 512, 8, 4, 1408, 8192, batch=8, length=256, steps=8),
    "llama-long": Shape("Llama", 4, 256, 8, 4, 704, 8192, batch=2, length=1024, steps=20),
    "llama-single": Shape("Llama", 4, 256, 8, 4, 704, 8192, batch=1, length=256, steps=80),
    "llama-odd": Shape("Llama", 3, 300, 6, 2, 811, 7919, batch=7, length=251, steps=20),
    "gpt2": Shape("GPT-2", 12, 768, 12, 12, 3072, 50257, batch=4, length=256, steps=5),
    "gpt2-long": Shape("GPT-2", 12, 768, 12, 12, 3072, 50257, batch=1, length=1024, steps=5),
    "gpt2-narrow": Shape("GPT-2", 6, 384, 6, 6, 1536, 50257, batch=8, length=256, steps=6),
    "bert": Shape("BERT", 4, 256, 4, 4, 1024, 30524, batch=16, length=128, steps=20),
    "bert-long": Shape("BERT", 4, 256, 4, 4, 1024, 30524, batch=4, length=512, steps=20),
    "tiny": Shape("Llama", 4, 64, 8, 2, 128, 257, batch=8, length=32, steps=200),
}
CPU_SHAPES = list(SHAPES)
GPU_SHAPES = {
    "gpt2-124m": Shape("GPT-2", 12, 768, 12, 12, 3072, 50257, batch=64, length=1024, steps=20),
    "llama-1b": Shape("Llama", 16, 2048, 32, 8, 8192, 128256, 8, 2048, steps=12, ties_head=True),
    "aurora-10": Shape("Llama", 10, 4096, 32, 8, 11008, 32000, batch=2, length=4096, steps=12),
    "bert-large": Shape("BERT", 24, 1024, 16, 16, 4096, 30524, batch=64, length=512, steps=15),
}
REHEARSAL_SHAPES = {
    "tied-tiny": Shape("Llama", 1, 32, 2, 1, 48, 257, batch=4, length=32, steps=3, ties_head=True),
    "bert-tiny": Shape("BERT", 1, 32, 2, 2, 64, 300, batch=4, length=32, steps=3),
}
SHAPES |= GPU_SHAPES | REHEARSAL_SHAPES
