"""The state of an optimizer that ZeRO has not divided.

It numbers its tensors and names none. Their order is the model's, in Megatron's two groups: first
the matrices, which decay, and then the vectors. check_masters() compares each master weight with
the weight that was rounded from it, so that a wrong guess about that order is refused.
"""

from collections.abc import Iterator

import torch

from .archive import Fields, Refusal, Stored
from .old_checkpoint import (
    WAY_OUT,
    WEIGHTS,
    FlatBuffer,
    FlatSlice,
    OptimizerFacts,
    Parameters,
    Readable,
    cut_buffers,
    optimizer_facts,
    tensors_in,
)

COMPARED_VALUES = 64


def _groups_of(weights: dict[str, Stored]) -> list[dict[str, Stored]]:
    def place(name: str) -> int:
        # A last stage saves its copy of the word embeddings after the heads, but creates it first.
        return 1 if name.startswith(("lm_head.", "binary_head.")) else 0

    names = sorted(weights, key=place)
    matrices = {name: weights[name] for name in names if len(weights[name].shape) > 1}
    vectors = {name: weights[name] for name in names if name not in matrices}
    return [group for group in (matrices, vectors) if group]


def _mismatch(weights: dict[str, Stored], what: str) -> Refusal:
    path = next(iter(weights.values())).path
    return Refusal(f"the optimizer's state does not fit {what} in {path}; {WAY_OUT}")


def _from_flat_group(group: dict[str, Stored], master: Stored, state: Fields) -> Parameters:
    flats = {WEIGHTS: master, **tensors_in(state)}
    shapes = {name: stored.shape for name, stored in group.items()}
    return cut_buffers({key: FlatBuffer([flat]) for key, flat in flats.items()}, shapes)


def _from_group(
    group: dict[str, Stored], masters: Iterator[Stored], states: list[Fields], has_all_masters: bool
) -> Parameters:
    if len(states) != len(group):
        raise _mismatch(group, "the number of parameters")
    parameters: Parameters = {}
    for (name, weight), state in zip(group.items(), states, strict=True):
        has_master = has_all_masters or weight.dtype != torch.float32
        tensors = {WEIGHTS: next(masters, weight) if has_master else weight, **tensors_in(state)}
        if any(tensor.shape != weight.shape for tensor in tensors.values()):
            raise _mismatch(group, name)
        parameters[name] = dict(tensors)
    return parameters


def _beginning(tensor: Readable, count: int) -> torch.Tensor:
    if isinstance(tensor, FlatSlice):
        return tensor.buffer.read_flat(tensor.first, count)
    assert isinstance(tensor, Stored)
    return tensor.read_flat(0, count)


def check_masters(parameters: Parameters, weights: dict[str, Stored]) -> None:
    for name, weight in weights.items():
        if name not in parameters:
            raise _mismatch(weights, name)
        count = min(weight.size, COMPARED_VALUES)
        master = _beginning(parameters[name][WEIGHTS], count).float()
        rounded = weight.read_flat(0, count).float()
        # Some optimizers truncate the master weights where others round them.
        if not master.allclose(rounded, rtol=1e-2, atol=1e-7, equal_nan=True):
            raise _mismatch({name: weight}, name)


def read_whole_optimizer(
    weights: dict[str, Stored], wrapper: Fields
) -> tuple[Parameters, OptimizerFacts]:
    """`wrapper` is PyTorch's state, or that of Megatron's or DeepSpeed's 16-bit optimizer."""
    inner = wrapper.get("optimizer") or wrapper.get("optimizer_state_dict") or wrapper
    groups = _groups_of(weights)
    if "state" not in inner or len(inner["param_groups"]) != len(groups):
        raise _mismatch(weights, "Megatron's groups of parameters")
    masters = wrapper.get("fp32_from_fp16_params") or wrapper.get("fp32_groups")
    parameters: Parameters = {}
    for index, group in enumerate(groups):
        states = [inner["state"].get(i, {}) for i in inner["param_groups"][index]["params"]]
        if "fp32_groups_flat" in wrapper:
            parameters |= _from_flat_group(group, wrapper["fp32_groups_flat"][index], states[0])
        else:
            own = iter(masters[index] if masters else [])
            parameters |= _from_group(group, own, states, "fp32_groups" in wrapper)
    return parameters, optimizer_facts(wrapper, inner)
