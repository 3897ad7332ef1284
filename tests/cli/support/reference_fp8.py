"""A decoder of one block in PyTorch that rounds wherever --bf16 --fp8 stores a tensor.

A difference in bf16's last place can move a number by a whole step of FP8, so a reference that
kept fp32 between its GEMMs would be about as far from ours as one without FP8.
"""

from functools import partial

import torch
from torch.nn import functional

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def in_bf16(x):
    return x.bfloat16().float()


def in_fp8(x, kind=E4M3):
    x = in_bf16(x)
    scale = 2 ** (x.abs().max() / torch.finfo(kind).max).log2().ceil()
    return (x / scale).to(kind).float() * scale


def rounding(x, value=None, gradient=None):
    y = x.clone() if value is None else value(x.detach()) + (x - x.detach())
    if gradient is not None:
        y.register_hook(gradient)
    return y


def stored(x):
    return rounding(x, in_bf16, in_bf16)


def loss_of(masters, samples, heads, uses_fp8):
    """`masters` are by their names in a checkpoint. The head is tied, and the positions learned."""
    weights = {name: rounding(x, in_bf16) for name, x in masters.items()}

    def norm(name, x):
        weight, bias = weights[f"{name}.gain"][0], weights.get(f"{name}.bias")
        if bias is None:
            return stored(functional.rms_norm(x, weight.shape, weight, 1e-5))
        return stored(functional.layer_norm(x, weight.shape, weight, bias[0], 1e-5))

    def linear(name, x):
        weight, bias = weights[f"layers.0.{name}.weight"], weights.get(f"layers.0.{name}.bias", 0)
        if not uses_fp8:
            return x @ weight.T + bias
        out = rounding(x, in_fp8) @ rounding(weight, in_fp8).T + bias
        return rounding(out, gradient=partial(in_fp8, kind=E5M2))

    ids, labels = (torch.tensor([x[key] for x in samples]) for key in ("input_ids", "labels"))
    embeddings = weights["embedding.words"]
    x = stored(embeddings[ids] + weights["embedding.positions"][: ids.shape[1]])

    fused = stored(linear("attention.qkv", norm("layers.0.attention_norm", x)))
    q, k, v = fused.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = stored(x + linear("attention.output", stored(mixed.transpose(1, 2).flatten(2))))

    inner = stored(linear("mlp.up", norm("layers.0.mlp_norm", x)))
    if inner.shape[2] == weights["layers.0.mlp.down.weight"].shape[1]:
        active = functional.gelu(inner, approximate="tanh")
    else:
        gate, other = inner.chunk(2, 2)
        active = functional.silu(gate) * other
    x = stored(x + linear("mlp.down", stored(active)))

    logits = stored(norm("final_norm", x) @ embeddings.T)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
