"""The models and batches that the benchmark trains, and the settings that all engines share."""

from dataclasses import dataclass, replace
from typing import Literal

LEARNING_RATE = 3e-4
WEIGHT_DECAY = 0.1
CLIP = 1.0
MASKED_SHARE = 0.15
# DeepSeek-V3's router.
GROUPS = 8
TOP_GROUPS = 4
ROUTED_SCALE = 2.5
BIAS_RATE = 1e-3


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
    dropout: float = 0
    """Of the hidden states and of attention, in a decoder."""
    packs_documents: bool = False
    """A Llama's attention stays within each document, which ends with the last id."""
    experts: int = 0
    """Makes a Llama a Qwen3-MoE: it has QK norm, and `mlp` is the width of each expert."""
    top_k: int = 1
    latent: int = 0
    """Makes it a DeepSeek-V3 instead, with latents of this width, a shared expert and a dense first
    layer. Its queries and keys have half a head of rotary channels more than its values."""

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
    def rotary_size(self) -> int:
        return self.head_size // 2 if self.latent else self.head_size

    @property
    def dense_width(self) -> int:
        """Of a DeepSeek-V3's first MLP: that of a token's experts together."""
        return (self.top_k + 1) * self.mlp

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
        """The FLOPs of the GEMMs, forward and backward, with the unmasked half of attention.

        BERT's padding counts as tokens, and so do the scores between packed documents.
        """
        mlp = self.top_k * self.mlp * (3 if self.is_llama else 2) + self.experts
        block = self.fused_width + self.hidden + mlp + self.length
        if self.latent:
            projections = 2 * self.latent + self.rotary_size + 7 * self.latent // 2 + self.hidden
            block = projections + mlp + 3 * self.mlp + 5 * self.length // 4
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
            + (f", latents of {self.latent}" if self.latent else "")
            + (f", QK norm, top {self.top_k} of {self.experts} experts" if self.experts else "")
            + (f", dropout {self.dropout}" if self.dropout else "")
            + (", packed documents" if self.packs_documents else "")
        )

    def shrunk(self) -> "Shape":
        """For a rehearsal on the CPU."""
        sizes = replace(self, layers=1, hidden=32, mlp=48, vocabulary=300, batch=2, length=32)
        return replace(sizes, heads=2, key_value_heads=1 if self.is_llama else 2, steps=2)


CPU_SHAPES = {
    "llama": Shape("Llama", 4, 256, 8, 4, 704, 8192, batch=8, length=256, steps=20),
    "llama-narrow": Shape("Llama", 4, 128, 4, 2, 352, 4096, batch=16, length=128, steps=40),
    "llama-wide": Shape("Llama", 4, 512, 8, 4, 1408, 8192, batch=8, length=256, steps=8),
    # Llama 2 7B's widths and vocabulary divided by 16, and a quarter of its layers.
    "llama-deep": Shape("Llama", 8, 256, 4, 4, 688, 2000, batch=16, length=128, steps=5),
    "llama-long": Shape("Llama", 4, 256, 8, 4, 704, 8192, batch=2, length=1024, steps=20),
    "llama-single": Shape("Llama", 4, 256, 8, 4, 704, 8192, batch=1, length=256, steps=80),
    "llama-odd": Shape("Llama", 3, 300, 6, 2, 811, 7919, batch=7, length=251, steps=20),
    "qwen3-moe": Shape("Llama", 4, 256, 8, 4, 128, 8192, 8, 256, steps=10, experts=64, top_k=8),
    "deepseek-v3": Shape(
        "Llama", 4, 256, 8, 8, 128, 8192, 8, 256, steps=10, experts=64, top_k=8, latent=64
    ),
    "gpt2": Shape("GPT-2", 12, 768, 12, 12, 3072, 50257, batch=4, length=256, steps=5),
    "gpt2-long": Shape("GPT-2", 12, 768, 12, 12, 3072, 50257, batch=1, length=1024, steps=5),
    "gpt2-narrow": Shape("GPT-2", 6, 384, 6, 6, 1536, 50257, batch=8, length=256, steps=6),
    "bert": Shape("BERT", 4, 256, 4, 4, 1024, 30524, batch=16, length=128, steps=20),
    "bert-long": Shape("BERT", 4, 256, 4, 4, 1024, 30524, batch=4, length=512, steps=20),
    "tiny": Shape("Llama", 4, 64, 8, 2, 128, 257, batch=8, length=32, steps=200),
}
GPT2_124M = Shape("GPT-2", 12, 768, 12, 12, 3072, 50257, batch=64, length=1024, steps=15)
LLAMA_1B = Shape("Llama", 16, 2048, 32, 8, 8192, 128256, 8, 2048, steps=10, ties_head=True)
GPU_SHAPES = {
    "gpt2-124m": GPT2_124M,
    "llama-1b": LLAMA_1B,
    "aurora-10": Shape("Llama", 10, 4096, 32, 8, 11008, 32000, batch=2, length=4096, steps=10),
    "bert-large": Shape("BERT", 24, 1024, 16, 16, 4096, 30524, batch=64, length=512, steps=15),
    "gpt2-124m-dropout": replace(GPT2_124M, dropout=0.1),
    "llama-1b-packed": replace(LLAMA_1B, packs_documents=True),
}
REHEARSAL_SHAPES = {f"{name}-tiny": shape.shrunk() for name, shape in GPU_SHAPES.items()}
# Heads of 64 and sequences of 128, which cuDNN takes, and a vocabulary that neither side pads.
PARITY_LLAMA = Shape("Llama", 2, 128, 2, 1, 352, 256, batch=4, length=128, steps=6)
PARITY_SHAPES = {
    "parity-gpt2": Shape("GPT-2", 2, 128, 2, 2, 512, 256, batch=4, length=128, steps=6),
    "parity-llama": PARITY_LLAMA,
    "parity-llama-packed": replace(PARITY_LLAMA, packs_documents=True),
}
SHAPES = CPU_SHAPES | GPU_SHAPES | REHEARSAL_SHAPES | PARITY_SHAPES
