"""One tensor rank's part of GPT, BERT and T5, with the names, shapes and row orders of
Megatron-DeepSpeed's parameters, and in the order in which it creates them."""

import torch
from torch import distributed, nn
from torch.nn import functional


class Axis:
    """The tensor axis. Its group is set once DeepSpeed has made one."""

    def __init__(self, size, rank):
        self.size, self.rank, self.group = size, rank, None

    def summed(self, x):
        total = x.detach().float().clone()
        if self.size > 1:
            distributed.all_reduce(total, group=self.group)
        return total.to(x.dtype)

    def enter(self, x):
        """The same values, whose gradients are summed."""
        x = x.clone()
        if x.requires_grad:
            x.register_hook(self.summed)
        return x

    def leave(self, x):
        """The sum of the values, whose gradient every rank gets."""
        return self.summed(x) + (x - x.detach())

    def joined(self, shard):
        parts = [shard if rank == self.rank else shard.detach() * 0 for rank in range(self.size)]
        return self.leave(torch.cat(parts))


class Weights(nn.Module):
    """`split` is the dimension that the ranks share out. A row-parallel bias is not split."""

    def __init__(self, axis, shape, split=None, bias=False, mean=0.0):
        super().__init__()
        self.weight = self.draw(axis, shape, split, mean)
        self.bias = self.draw(axis, shape[:1], 0 if split == 0 else None, 0.0) if bias else None

    @staticmethod
    def draw(axis, shape, split, mean):
        values = mean + 0.3 * torch.randn(shape)
        if split is not None:
            values = values.chunk(axis.size, split)[axis.rank].contiguous().clone()
        parameter = nn.Parameter(values)
        parameter.tensor_model_parallel = split is not None
        return parameter


class Linear(Weights):
    def __init__(self, axis, outputs, inputs, split, bias):
        super().__init__(axis, (outputs, inputs), split, bias)
        self.axis, self.split = axis, split

    def forward(self, x):
        if self.split != 1:
            x = x if self.split is None else self.axis.enter(x)
            return functional.linear(x, self.weight, self.bias)
        y = self.axis.leave(functional.linear(x, self.weight))
        return y if self.bias is None else y + self.bias


class Norm(Weights):
    def __init__(self, args, axis):
        offset = 1.0 if args.apply_layernorm_1p else 0.0
        is_layer_norm = args.normalization == "layernorm"
        super().__init__(axis, (args.hidden_size,), bias=is_layer_norm, mean=1 - offset)
        self.offset = offset

    def forward(self, x):
        if self.bias is None:
            return functional.rms_norm(x, x.shape[-1:], self.weight, 1e-5)
        return functional.layer_norm(x, x.shape[-1:], self.weight + self.offset, self.bias, 1e-5)


class Attention(nn.Module):
    def __init__(self, args, axis, is_cross=False):
        super().__init__()
        self.args = args
        width, keys = (
            args.kv_channels * n for n in (args.num_attention_heads, args.num_key_value_heads)
        )
        if is_cross:
            self.query = Linear(axis, width, args.hidden_size, 0, args.add_bias_linear)
            self.key_value = Linear(axis, 2 * width, args.hidden_size, 0, args.add_bias_linear)
        else:
            fused = width + 2 * keys
            self.query_key_value = Linear(axis, fused, args.hidden_size, 0, args.add_bias_linear)
        self.dense = Linear(axis, args.hidden_size, width, 1, args.add_bias_linear)

    def project(self, x, memory):
        """Queries, keys and values as [batch, sequence, heads, size]."""
        size = self.args.kv_channels
        if memory is not None:
            keys, values = self.key_value(memory).unflatten(2, (-1, 2, size)).unbind(3)
            return self.query(x).unflatten(2, (-1, size)), keys, values
        fused = self.query_key_value(x)
        if hasattr(self.args, "ds_sequence_parallel_fpdt"):
            return [third.unflatten(2, (-1, size)) for third in fused.chunk(3, 2)]
        ratio = self.args.num_attention_heads // self.args.num_key_value_heads
        groups = fused.unflatten(2, (-1, ratio + 2, size))
        return groups[:, :, :, :ratio].flatten(2, 3), groups[:, :, :, -2], groups[:, :, :, -1]

    def turn(self, x):
        if not self.args.use_rotary_position_embeddings:
            return x
        pairs = x.shape[-1] // 2
        rates = self.args.rope_theta ** (-torch.arange(pairs) / pairs)
        angles = torch.arange(x.shape[2])[:, None] * rates
        (u, v), cos, sin = x.chunk(2, -1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)

    def forward(self, x, mask, memory=None):
        queries, keys, values = (part.transpose(1, 2) for part in self.project(x, memory))
        mixed = functional.scaled_dot_product_attention(
            self.turn(queries),
            self.turn(keys),
            values,
            mask,
            is_causal=mask is None,
            enable_gqa=True,
        )
        return self.dense(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, args, axis):
        super().__init__()
        self.is_gated = args.swiglu
        hidden, width, bias = args.hidden_size, args.ffn_hidden_size, args.add_bias_linear
        self.dense_h_to_4h = Linear(axis, (2 if args.swiglu else 1) * width, hidden, 0, bias)
        self.dense_4h_to_h = Linear(axis, hidden, width, 1, bias)

    def forward(self, x):
        x = self.dense_h_to_4h(x)
        if not self.is_gated:
            return self.dense_4h_to_h(functional.gelu(x, approximate="tanh"))
        gate, up = x.chunk(2, -1)
        return self.dense_4h_to_h(functional.silu(gate) * up)


class Block(nn.Module):
    def __init__(self, args, axis, reads_encoder=False):
        super().__init__()
        self.input_layernorm = Norm(args, axis)
        self.self_attention = Attention(args, axis)
        self.post_attention_layernorm = Norm(args, axis)
        if reads_encoder:
            self.inter_attention = Attention(args, axis, is_cross=True)
            self.post_inter_attention_layernorm = Norm(args, axis)
        self.mlp = Mlp(args, axis)

    def forward(self, x, mask=None, memory=None):
        """Causal without a mask. With a `memory`, the mask is the memory's."""
        x = x + self.self_attention(self.input_layernorm(x), mask if memory is None else None)
        if memory is None:
            return x + self.mlp(self.post_attention_layernorm(x))
        x = x + self.inter_attention(self.post_attention_layernorm(x), mask, memory)
        return x + self.mlp(self.post_inter_attention_layernorm(x))


class Stack(nn.Module):
    def __init__(self, args, axis, reads_encoder=False):
        super().__init__()
        self.layers = nn.ModuleList(
            Block(args, axis, reads_encoder) for _ in range(args.num_layers)
        )
        self.final_layernorm = Norm(args, axis)

    def forward(self, x, mask=None, memory=None):
        for layer in self.layers:
            x = layer(x, mask, memory)
        return self.final_layernorm(x)


class Table(Weights):
    def __init__(self, args, axis):
        super().__init__(axis, (args.padded_vocab_size, args.hidden_size), 0)
        self.axis = axis

    def forward(self, x):
        return x @ self.axis.joined(self.weight).T


class Embedding(nn.Module):
    def __init__(self, args, axis, types=0):
        super().__init__()
        self.word_embeddings = Table(args, axis)
        if args.add_position_embedding:
            shape = (args.max_position_embeddings, args.hidden_size)
            self.position_embeddings = Weights(axis, shape)
        if types:
            self.tokentype_embeddings = Weights(axis, (types, args.hidden_size))

    @property
    def word_embeddings_weight(self):
        return self.word_embeddings.weight

    def forward(self, ids, types=None):
        x = self.word_embeddings.axis.joined(self.word_embeddings.weight)[ids]
        if hasattr(self, "position_embeddings"):
            x = x + self.position_embeddings.weight[: ids.shape[1]]
        return x if types is None else x + self.tokentype_embeddings.weight[types]


class PipelineHead(nn.Module):
    def __init__(self, args, axis):
        super().__init__()
        self.lm_head = Table(args, axis)

    def forward(self, x):
        return self.lm_head(x)


def token_loss(logits, labels):
    return functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), ignore_index=-1)


class Model(nn.Module):
    """Gives the loss on tokens, among the first `vocabulary` ids, and that on sentences."""

    def __init__(self, args, axis, family):
        super().__init__()
        self.axis, self.family = axis, family
        parts = self.language_model = nn.Module()
        parts.embedding = Embedding(args, axis, 2 if family == "bert" else 0)
        parts.encoder = Stack(args, axis)
        if args.untie_embeddings_and_output_weights:
            parts.output_layer = Table(args, axis)
        if family == "t5":
            parts.decoder = Stack(args, axis, reads_encoder=True)
        if family != "gpt":
            self.lm_head = nn.Module()
            self.lm_head.bias = Weights.draw(axis, (args.padded_vocab_size,), 0, 0.0)
        if family == "bert":
            parts.pooler = nn.Module()
            parts.pooler.dense = Linear(axis, args.hidden_size, args.hidden_size, None, True)
            self.lm_head.dense = Linear(axis, args.hidden_size, args.hidden_size, None, True)
            self.lm_head.layernorm = Norm(args, axis)
            self.binary_head = Linear(axis, 2, args.hidden_size, None, True)

    def forward(self, batch, vocabulary=None):
        parts, ids = self.language_model, batch["text"]
        mask = None if self.family == "gpt" else (ids != 0)[:, None, None]
        x = parts.encoder(parts.embedding(ids, batch.get("types")), mask)
        sentence_loss = 0
        if self.family == "t5":
            x = parts.decoder(parts.embedding(batch["text_dec"]), mask, x)
        if self.family == "bert":
            scores = self.binary_head(parts.pooler.dense(x[:, 0]).tanh())
            sentence_loss = functional.cross_entropy(scores.float(), batch["is_random"])
            x = self.lm_head.layernorm(functional.gelu(self.lm_head.dense(x)))
        logits = getattr(parts, "output_layer", parts.embedding.word_embeddings)(x)
        if self.family != "gpt":
            logits = logits + self.axis.joined(self.lm_head.bias)
        return token_loss(logits[..., :vocabulary], batch["labels"]), sentence_loss
