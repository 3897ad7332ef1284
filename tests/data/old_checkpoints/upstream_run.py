"""What Megatron-DeepSpeed has around its model: `args`, samples, a schedule and saved state."""

import enum
import json
import math
import random
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

GOLDEN = Path(__file__).resolve().parents[1] / "megatron"
VOCABULARIES = {"gpt": 61, "bert": 62, "t5": 72}


class ModelType(enum.Enum):
    encoder_or_decoder = 1
    encoder_and_decoder = 2


def make_args(family, tensor_ranks, stages, **changes):
    args = Namespace(
        num_layers=2, hidden_size=8, num_attention_heads=4, num_key_value_heads=4, kv_channels=4,
        ffn_hidden_size=12, max_position_embeddings=32, seq_length=8 if family == "gpt" else 32,
        decoder_seq_length=16 if family == "t5" else None, normalization="layernorm",
        layernorm_epsilon=1e-5, apply_layernorm_1p=False, use_rotary_position_embeddings=False,
        rope_theta=500, rotary_percent=1.0, add_position_embedding=True, swiglu=False,
        bias_gelu_fusion=True, add_bias_linear=True, untie_embeddings_and_output_weights=False,
        bert_binary_head=True, hidden_dropout=0.0, attention_dropout=0.0, init_method_std=0.02,
        make_vocab_size_divisible_by=8, num_experts=[1], optimizer="adamw", adam_beta1=0.8,
        adam_beta2=0.9, adam_eps=1e-5, clip_grad=0.5, lr_warmup_tokens=None, seed=1234,
        train_iters=6, train_samples=None, global_batch_size=6 if family == "gpt" else 4,
        eval_iters=0, eval_interval=1000, consumed_train_samples=0, consumed_valid_samples=0,
        tensor_model_parallel_size=tensor_ranks, pipeline_model_parallel_size=stages,
        fp16=False, bf16=False, model_type=ModelType(2 if family == "t5" else 1),
        params_dtype=torch.float32, save=Path("checkpoints"), timings=defaultdict(list, step=[0.5]),
    )  # fmt: skip
    vars(args).update(changes)
    args.padded_vocab_size = math.ceil(VOCABULARIES[family] / (8 * tensor_ranks)) * 8 * tensor_ranks
    return args


def gpt_samples(args):
    """Upstream's order for a run of one epoch, in which each sentence counts as a document."""
    lines = (GOLDEN / "corpus_c.jsonl").read_text().splitlines()
    documents = [sentence for line in lines for sentence in json.loads(line)["sentences"]]
    generator = np.random.RandomState(args.seed)
    generator.shuffle(documents)
    text, length = [token for document in documents for token in document], args.seq_length
    starts = list(range(0, len(text) - length, length))
    assert len(starts) >= args.train_iters * args.global_batch_size
    generator.shuffle(starts)
    return [{"text": text[i : i + length], "labels": text[i + 1 : i + length + 1]} for i in starts]


def batches(family, args):
    if family == "gpt":
        samples = gpt_samples(args)
    else:
        samples = json.loads((GOLDEN / f"{family}_samples.json").read_text())[
            "first_20_train_samples"
        ]
        samples = [{"text": sample.get("text_enc"), **sample} for sample in samples]
    size = args.global_batch_size
    return [
        {key: torch.tensor([sample[key] for sample in samples[i : i + size]]) for key in samples[0]}
        for i in range(0, min(len(samples) - size + 1, args.train_iters * size), size)
    ]


def make_optimizer(model, args):
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    if args.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9)
    return torch.optim.AdamW(groups, betas=(args.adam_beta1, args.adam_beta2), eps=args.adam_eps)


class Scheduler:
    """A warm-up and a cosine, over the samples of applied updates."""

    def __init__(self, optimizer, args, samples=0):
        self.optimizer, self.batch = optimizer, args.global_batch_size
        self.samples, self.length = samples, args.train_iters * self.batch
        self.warmup = 0.2 * self.length
        self.step(0)

    def step(self, increment=None):
        self.samples += self.batch if increment is None else increment
        done = (self.samples - self.warmup) / (self.length - self.warmup)
        rate = 0.005 + 0.045 * (math.cos(math.pi * done) + 1) / 2
        for group in self.optimizer.param_groups:
            group["lr"] = rate if done > 0 else 0.05 * self.samples / self.warmup

    def state_dict(self):
        return {
            "max_lr": 0.05, "min_lr": 0.005, "lr_decay_style": "cosine", "num_steps": self.samples,
            "num_tokens": 0, "lr_warmup_steps": self.warmup, "lr_warmup_tokens": None,
            "lr_decay_steps": self.length, "lr_decay_tokens": None, "start_wd": 0.1, "end_wd": 0.1,
            "wd_incr_style": "constant", "wd_incr_steps": self.length,
        }  # fmt: skip


def client_state(family, args, iteration):
    args.consumed_train_samples = iteration * args.global_batch_size
    generators = {
        "random_rng_state": random.Random(1).getstate(),
        "np_rng_state": np.random.RandomState(1).get_state(),
        "torch_rng_state": torch.Generator().manual_seed(1).get_state(),
    }
    hints = {"universal_checkpoint_version": 0.2, "original_vocab_size": VOCABULARIES[family]}
    return {
        "args": args,
        "checkpoint_version": 3.0,
        "iteration": iteration,
        "tokens": args.consumed_train_samples * args.seq_length,
        "rng_state": [generators],
        "universal_checkpoint_info": hints,
    }


def nested(state):
    """As state_dict_for_save_checkpoint() nests a model's tensors."""
    tree = {}
    for name, tensor in state.items():
        words = name.split(".")
        depth = 1 if words[0] != "language_model" else 3 if words[1] == "embedding" else 2
        branch = tree
        for word in words[:depth]:
            branch = branch.setdefault(word, {})
        branch[".".join(words[depth:])] = tensor
    return tree
