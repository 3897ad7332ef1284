"""What every checkpoint reader returns: where the tensors are, without their values."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch

from .archive import Fields, Refusal, Stored, load

WEIGHTS = "weights"

WAY_OUT = "--weights-only converts the weights without it"


class Readable(Protocol):
    def read(self) -> torch.Tensor: ...


# A parameter's WEIGHTS, and its optimizer's tensors under PyTorch's keys.
Parameter = dict[str, Readable]

# What one rank holds, by upstream's names.
Parameters = dict[str, Parameter]


@dataclass
class OptimizerFacts:
    group: Fields  # The settings of the first group of parameters.
    updates: int | None  # Those that were applied, where the optimizer counts them.
    loss_scale: float | None


@dataclass
class OldCheckpoint:
    header: Fields  # Rank 0's file: `args`, `iteration`, the scheduler and so on.
    stages: list[list[Parameters]]  # In the order of their layers, each by tensor rank.
    optimizer: OptimizerFacts | None

    @property
    def args(self) -> Fields:
        args: Fields = self.header["args"]
        return args


def read_header(path: Path) -> Fields:
    """Refuses a run whose model cannot be converted, whatever its other files hold."""
    header: Fields = load(path)
    if not isinstance(header, dict) or not isinstance(header.get("args"), dict):
        raise Refusal(f"{path} has no `args`, so Megatron-DeepSpeed did not write it")
    if (version := header.get("checkpoint_version", 0)) < 2:
        raise Refusal(f"{path} has checkpoint_version {version}; only 2 and later are converted")
    return header


def has_experts(args: Fields) -> bool:
    counts = args.get("num_experts") or 1
    return bool((max(counts) if isinstance(counts, list) else counts) > 1)


@dataclass
class FlatBuffer:
    """Concatenated vectors, such as the partitions of a ZeRO group."""

    parts: Sequence[Stored]
    starts: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.starts = [0, *itertools.accumulate(part.size for part in self.parts)]

    def read_flat(self, first: int, count: int) -> torch.Tensor:
        pieces = []
        end = first + count
        while first < end:
            index = bisect.bisect_right(self.starts, first) - 1
            length = min(end, self.starts[index + 1]) - first
            pieces.append(self.parts[index].read_flat(first - self.starts[index], length))
            first += length
        return torch.cat(pieces)


@dataclass
class FlatSlice:
    buffer: FlatBuffer
    first: int
    shape: Sequence[int]

    def read(self) -> torch.Tensor:
        return self.buffer.read_flat(self.first, math.prod(self.shape)).view(*self.shape)


def cut_buffers(
    buffers: dict[str, FlatBuffer], shapes: Fields, gaps: Sequence[int] = ()
) -> Parameters:
    """The parameters that fill each buffer in the order of `shapes`, each followed by its gap."""
    parameters: Parameters = {}
    first = 0
    for (name, shape), gap in zip(shapes.items(), gaps or [0] * len(shapes), strict=True):
        parameters[name] = {key: FlatSlice(flat, first, shape) for key, flat in buffers.items()}
        first += math.prod(shape) + gap
    for key, flat in buffers.items():
        if first > flat.starts[-1]:
            raise Refusal(f"{flat.parts[-1].path} ends before the last parameter's {key}")
    return parameters


def saved_weights(state: Fields | None, prefix: str = "") -> dict[str, Stored]:
    """The tensors of a module's nested state, by their dotted names, without buffers."""
    weights: dict[str, Stored] = {}
    for key, value in (state or {}).items():
        if isinstance(value, dict):
            weights |= saved_weights(value, f"{prefix}{key}.")
        elif isinstance(value, Stored) and not key.endswith(("inv_freq", "_extra_state")):
            weights[prefix + key] = value
    return weights


def weights_alone(weights: dict[str, Stored]) -> Parameters:
    return {name: {WEIGHTS: stored} for name, stored in weights.items()}


def read_count(value: Any) -> int | None:
    """PyTorch keeps its counts as tensors, and the fused optimizers as numbers."""
    if value is None:
        return None
    return int(value.read() if isinstance(value, Stored) else value)


def optimizer_facts(wrapper: Fields, inner: Fields) -> OptimizerFacts:
    """`inner` is a PyTorch optimizer's state, and `wrapper` that of the one with the masters."""
    group = inner["param_groups"][0]
    first: Fields = next(iter(inner["state"].values()), {})
    scaler = wrapper.get("loss_scaler") or wrapper.get("grad_scaler") or wrapper
    scale = scaler.get("cur_scale", scaler.get("scale"))
    if isinstance(scale, Stored):
        scale = float(scale.read())
    return OptimizerFacts(group, read_count(first.get("step", group.get("step"))), scale)


def tensors_in(state: Fields) -> dict[str, Stored]:
    """The moments and the like in an optimizer's state for one parameter or flat buffer."""
    return {
        key: value for key, value in state.items() if isinstance(value, Stored) and key != "step"
    }
