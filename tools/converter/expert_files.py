"""What DeepSpeed saves of a mixture of experts.

Each expert has a file of weights, in which it has its number in the layer. The optimizer's files
number the experts of their own rank from 0, and list the fragment of each parameter that they hold.
"""

import math
import re
from collections import defaultdict
from pathlib import Path

from .archive import Fields, Refusal, Stored, load
from .old_checkpoint import (
    WAY_OUT,
    FlatBuffer,
    FlatSlice,
    OptimizerFacts,
    Parameters,
    optimizer_facts,
    saved_weights,
)
from .zero_files import group_tensors, optimizer_file, read_partitions

EXPERT = re.compile(r"(?P<layer>.*\.deepspeed_experts\.)(?P<number>\d+)(?P<rest>\..+)")


def _sharing_ranks(args: Fields, number: int) -> range:
    """The model-parallel ranks among whose replicas the experts of rank `number` are dealt out."""
    if args.get("enable_expert_tensor_parallelism"):
        return range(number, number + 1)
    size = args["tensor_model_parallel_size"]
    first = number - number % size
    return range(first, first + size)


def read_expert_weights(folder: Path, args: Fields, number: int) -> dict[str, Stored]:
    weights: dict[str, Stored] = {}
    for rank in _sharing_ranks(args, number):
        for path in sorted(folder.glob(f"layer_*_expert_*_mp_rank_{rank:02}_model_states.pt")):
            weights |= saved_weights(load(path))
    return weights


def _fragments(partition: Fields) -> dict[str, dict[str, Stored]]:
    fragments = {}
    for group, places in enumerate(partition["param_slice_mappings"]):
        flats = group_tensors(partition, group)
        for name, place in places.items():
            fragments[name] = {
                key: flat.part(place["start"], place["numel"]) for key, flat in flats.items()
            }
    return fragments


def read_zero_with_experts(
    folder: Path, args: Fields, number: int, weights: dict[str, Stored]
) -> tuple[Parameters, OptimizerFacts]:
    if not optimizer_file(folder, 0, number).exists():
        raise Refusal(
            f"{optimizer_file(folder, 0, number)} is missing, and the optimizer's state of a "
            f"mixture of experts is converted only from ZeRO's files; {WAY_OUT}"
        )
    partitions = {rank: read_partitions(folder, rank) for rank in _sharing_ranks(args, number)}
    expert_ranks = args["moe_expert_parallel_size"]
    numbers: dict[str, set[str]] = defaultdict(set)
    for expert in filter(None, map(EXPERT.fullmatch, weights)):
        numbers[expert["layer"]].add(expert["number"])

    # Consecutive processes form an expert-parallel group, and have consecutive experts.
    processes = [
        (rank, partitions[rank][replica])
        for replica in range(len(partitions[number]))
        for rank in partitions
    ]
    pieces: dict[str, list[dict[str, Stored]]] = defaultdict(list)
    for process, (rank, partition) in enumerate(processes):
        for name, tensors in _fragments(partition).items():
            if expert := EXPERT.fullmatch(name):
                first = process % expert_ranks * len(numbers[expert["layer"]]) // expert_ranks
                in_layer = first + int(expert["number"])
                pieces[f"{expert['layer']}{in_layer}{expert['rest']}"].append(tensors)
            elif rank == number:
                pieces[name].append(tensors)

    parameters: Parameters = {}
    for name, parts in pieces.items():
        if name not in weights:
            raise Refusal(f"{folder} has no file with the weights of {name}")
        buffers = {key: FlatBuffer([part[key] for part in parts]) for key in parts[0]}
        shape = weights[name].shape
        if any(flat.starts[-1] != math.prod(shape) for flat in buffers.values()):
            raise Refusal(f"the optimizer's state does not fit {name} in {folder}; {WAY_OUT}")
        parameters[name] = {key: FlatSlice(flat, 0, shape) for key, flat in buffers.items()}
    first_partition = partitions[number][0]
    return parameters, optimizer_facts(first_partition, first_partition["base_optimizer_state"])
