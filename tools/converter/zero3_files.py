"""global_stepN/ under ZeRO-3, where only the optimizer's files hold the weights.

Each parameter is padded to a multiple of the number of replicas and cut into equal shards. A
replica keeps its shards end to end, in one or more flat tensors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from .archive import Fields, Refusal, load
from .old_checkpoint import (
    WEIGHTS,
    FlatBuffer,
    OldCheckpoint,
    OptimizerFacts,
    Parameters,
    optimizer_facts,
    read_header,
    tensors_in,
)
from .zero_files import read_replicas


def model_file(folder: Path, rank: int) -> Path:
    return folder / f"zero_pp_rank_0_mp_rank_{rank:02}_model_states.pt"


def parameter_shapes(state: Fields) -> Fields:
    return {name: shape for group in state["param_shapes"] for name, shape in group.items()}


@dataclass
class _Sharded:
    replicas: Sequence[FlatBuffer]
    first: int
    length: int
    shape: Sequence[int]

    def read(self) -> torch.Tensor:
        padded = torch.cat([buffer.read_flat(self.first, self.length) for buffer in self.replicas])
        return padded[: math.prod(self.shape)].view(*self.shape)


def _flat_buffers(replica: Fields, weights_only: bool) -> dict[str, FlatBuffer]:
    masters = replica["fp32_flat_groups"]
    buffers = {WEIGHTS: FlatBuffer(masters)}
    if not weights_only:
        state = replica["optimizer_state_dict"]["state"]
        groups = [tensors_in(state.get(index, {})) for index in range(len(masters))]
        buffers |= {key: FlatBuffer([group[key] for group in groups]) for key in groups[0]}
    return buffers


def _read_rank(folder: Path, rank: int, weights_only: bool) -> tuple[Parameters, OptimizerFacts]:
    replicas = read_replicas(folder, rank, "under ZeRO-3 it holds a part of the weights")
    buffers = [_flat_buffers(replica, weights_only) for replica in replicas]
    by_key = {key: [own[key] for own in buffers] for key in buffers[0]}
    parameters: Parameters = {}
    first = 0
    for name, shape in parameter_shapes(load(model_file(folder, rank))).items():
        length = -(-math.prod(shape) // len(replicas))
        parameters[name] = {key: _Sharded(by_key[key], first, length, shape) for key in by_key}
        first += length
    for own in buffers:
        for key, flat in own.items():
            if flat.starts[-1] != first:
                raise Refusal(
                    f"{flat.parts[-1].path} holds {flat.starts[-1]} values of {key}, but the "
                    f"model's shards have {first}; state that was offloaded to NVMe is not read"
                )
    return parameters, optimizer_facts(replicas[0], replicas[0]["optimizer_state_dict"])


def read_zero3(folder: Path, weights_only: bool) -> OldCheckpoint:
    header = read_header(model_file(folder, 0))
    count = header["args"]["tensor_model_parallel_size"]
    ranks = [_read_rank(folder, rank, weights_only) for rank in range(count)]
    stage = [parameters for parameters, _ in ranks]
    return OldCheckpoint(header, [stage], None if weights_only else ranks[0][1])
