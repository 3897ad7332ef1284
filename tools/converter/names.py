"""Our names for upstream's parameters, and how the shards of tensor ranks make whole tensors."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from .archive import Fields, Refusal
from .expert_files import EXPERT
from .old_checkpoint import WEIGHTS, OldCheckpoint, Parameter, Parameters

PIPELINE_LAYER = re.compile(r"(\d+|tied_modules\.embed)\.(.+)")

Shards = Sequence[torch.Tensor]
Join = Callable[[Shards], torch.Tensor]


def _copied(shards: Shards) -> torch.Tensor:
    return shards[0]


def _rows(shards: Shards) -> torch.Tensor:
    return shards[0] if len(shards) == 1 else torch.cat(list(shards))


def _vocabulary(shards: Shards) -> torch.Tensor:
    """Rows too, but the last of them may be padding."""
    return _rows(shards)


def _columns(shards: Shards) -> torch.Tensor:
    """The bias of such a matrix is not split."""
    return torch.cat(list(shards), 1) if shards[0].dim() == 2 else shards[0]


def _interleaved(shards: Shards, groups: int, shares: list[int]) -> torch.Tensor:
    """Rows that come in groups, each with its shares of several matrices, sorted by matrix."""
    units = torch.unflatten(_rows(shards), 0, (groups, sum(shares), -1))
    return torch.cat([part.flatten(0, 2) for part in torch.split(units, shares, 1)])


def _gated(shards: Shards) -> torch.Tensor:
    return _interleaved(shards, len(shards), [1, 1])


def _modules(args: Fields, qkv_in_blocks: bool) -> dict[str, tuple[str, Join]]:
    """Upstream's modules, with those of a block by their names inside it."""
    heads = args["num_attention_heads"]
    groups = args.get("num_key_value_heads") or heads
    qkv_groups = args["tensor_model_parallel_size"] if qkv_in_blocks else groups
    qkv = partial(_interleaved, groups=qkv_groups, shares=[heads // groups, 1, 1])
    key_value = partial(_interleaved, groups=heads, shares=[1, 1])
    return {
        "embedding.word_embeddings": ("embedding.words", _vocabulary),
        "embedding.position_embeddings": ("embedding.positions", _copied),
        "embedding.tokentype_embeddings": ("embedding.types", _copied),
        "input_layernorm": ("attention_norm", _copied),
        "self_attention.query_key_value": ("attention.qkv", qkv),
        "self_attention.dense": ("attention.output", _columns),
        "post_attention_layernorm": ("mlp_norm", _copied),
        "inter_attention.query": ("cross_attention.query", _rows),
        "inter_attention.key_value": ("cross_attention.key_value", key_value),
        "inter_attention.dense": ("cross_attention.output", _columns),
        "post_inter_attention_layernorm": ("mlp_norm", _copied),
        "mlp.dense_h_to_4h": ("mlp.up", _gated if args.get("swiglu") else _rows),
        "mlp.dense_4h_to_h": ("mlp.down", _columns),
        "mlp.deepspeed_moe.gate.wg": ("router", _copied),
        "mlp.coefficient": ("mixer", _copied),
        "encoder.final_layernorm": ("final_norm", _copied),
        "decoder.final_layernorm": ("final_norm", _copied),
        "output_layer": ("head", _vocabulary),
        "lm_head": ("head", _vocabulary),
        "lm_head.dense": ("head.dense", _copied),
        "lm_head.layernorm": ("head.norm", _copied),
        "pooler.dense": ("sentence_head.pooler", _copied),
        "binary_head": ("sentence_head.classes", _copied),
    }


@dataclass
class WholeParameter:
    old_name: str
    shards: list[Parameter]
    join: Join
    is_zero_centered: bool  # A norm's weight that --apply-layernorm-1p stores less 1.

    @property
    def is_padded(self) -> bool:
        return self.join is _vocabulary

    def read(self, key: str) -> torch.Tensor:
        if any(key not in shard for shard in self.shards):
            raise Refusal(f"the checkpoint has no {key} for {self.old_name}")
        shards = self.shards[:1] if self.join is _copied else self.shards
        whole = self.join([shard[key].read() for shard in shards])
        return whole.float() + 1 if self.is_zero_centered and key == WEIGHTS else whole


def _plain_name(name: str) -> str:
    """Without wrappers, and with the pipeline engine's numbered layers named as in other models."""
    name = name.removeprefix("module.").removeprefix("language_model.")
    numbered = PIPELINE_LAYER.fullmatch(name)
    if not numbered:
        return name
    number, rest = numbered.groups()
    if "_embeddings." in rest:
        return f"embedding.{rest}"
    if rest == "lm_head.weight":
        return "output_layer.weight"
    return f"encoder.layers.{number}.{rest}" if "." in rest else f"encoder.final_layernorm.{rest}"


def _in_block(name: str) -> tuple[str, int, str] | None:
    """The stack, the block's number and the rest of the name."""
    match = re.fullmatch(r"(encoder|decoder)\.layers\.(\d+)\.(.+)", name)
    return (match[1], int(match[2]), match[3]) if match else None


def _number_blocks(stage: Parameters, counts: Counter[str]) -> dict[tuple[str, int], int]:
    """Numbers start anew in each stage, or run over other layers too. Only their order is sure."""
    blocks = {block[:2] for name in stage if (block := _in_block(_plain_name(name)))}
    numbers = {}
    for stack, number in sorted(blocks):
        numbers[stack, number] = counts[stack]
        counts[stack] += 1
    return numbers


def _with_ending(module: str, kind: str) -> str:
    if module.startswith("embedding."):
        return module
    return f"{module}.gain" if module.endswith("norm") and kind == "weight" else f"{module}.{kind}"


def _in_mixture(name: str) -> tuple[str, str] | None:
    """Our prefix for an expert, or for the MLP beside the experts, and its name in a plain MLP."""
    if expert := EXPERT.fullmatch(name):
        return f"experts.{expert['number']}.", f"mlp{expert['rest']}"
    return ("", name.removeprefix("mlp.")) if name.startswith("mlp.mlp.") else None


def _is_zero_centered(args: Fields, old_name: str, ours: str) -> bool:
    """Upstream gives the flag neither to RMSNorm, BERT's head nor the pipeline's final norm."""
    return (
        bool(args.get("apply_layernorm_1p"))
        and args.get("normalization", "layernorm") == "layernorm"
        and ours.endswith(".gain")
        and ours != "head.norm.gain"
        and not (ours == "final_norm.gain" and PIPELINE_LAYER.fullmatch(old_name))
    )


def used_pipeline_engine(old: OldCheckpoint) -> bool:
    return any(PIPELINE_LAYER.fullmatch(name) for name in old.stages[0][0])


def family_of(old: OldCheckpoint) -> str:
    """Upstream has a program for each, and its `args` do not say which ran."""
    names = [_plain_name(name) for ranks in old.stages for name in ranks[0]]
    if any(name.startswith("decoder.") for name in names):
        return "t5"
    return "bert" if "lm_head.dense.weight" in names else "gpt"


def name_parameters(old: OldCheckpoint, qkv_in_blocks: bool) -> dict[str, WholeParameter]:
    modules = _modules(old.args, qkv_in_blocks)
    has_two_stacks = family_of(old) == "t5"
    named: dict[str, WholeParameter] = {}
    counts: Counter[str] = Counter()
    for ranks in old.stages:
        numbers = _number_blocks(ranks[0], counts)
        for old_name in ranks[0]:
            name = _plain_name(old_name)
            if name == "word_embeddings_for_head.weight":
                continue  # The last stage's copy of the tied word embeddings.
            stack = name.partition(".")[0]
            prefix = f"{stack}." if has_two_stacks and stack in ("encoder", "decoder") else ""
            if block := _in_block(name):
                name, prefix = block[2], f"{prefix}layers.{numbers[block[:2]]}."
            holders = ranks
            if mixture := _in_mixture(name):
                name, prefix = mixture[1], prefix + mixture[0]
                holders = ranks if old.args.get("enable_expert_tensor_parallelism") else ranks[:1]
            module, _, kind = name.rpartition(".")
            if module not in modules:
                raise Refusal(f"the parameter {old_name} is of no model that can be converted")
            ours, join = modules[module]
            if stack == "decoder" and module == "post_attention_layernorm":
                ours = "cross_attention_norm"
            ours = prefix + _with_ending(ours, kind)
            is_zero_centered = _is_zero_centered(old.args, old_name, ours)
            shards = [rank[old_name] for rank in holders]
            named.setdefault(ours, WholeParameter(old_name, shards, join, is_zero_centered))
    return named
