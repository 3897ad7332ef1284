"""What DeepSpeed saves of a mixture of experts.

Each expert has a file of weights, in which it has its number in the layer. The optimizer's files
number the experts of their own rank from 0, and list the fragment of each parameter that they hold.
"""

import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

from .archive import Fields, Refusal, Stored, load
from .old_checkpoint import (
    WAY_OUT,
    FlatBuffer,
    FlatSlice,
    OptimizerFacts,
    Parameter,
    Parameters,
    optimizer_facts,
    saved_weights,
)
from .zero_files import group_tensors, optimizer_file, read_partitions

EXPERT = re.compile(r"(?P<layer>.*\.deepspeed_experts\.)(?P<number>\d+)(?P<rest>\..+)")


def _sharing_ranks(args: Fields, number: int) -> range:
    """The model-parallel ranks whose replicas share the experts of rank `number`."""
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


def _expert_counts(weights: dict[str, Stored]) -> Counter[str]:
    """Keyed by the name prefix that a layer's experts share."""
    matches = filter(None, map(EXPERT.fullmatch, weights))
    return Counter(layer for layer, _ in {match.group("layer", "number") for match in matches})


def _joined(name: str, parts: list[dict[str, Stored]], weight: Stored) -> Parameter:
    buffers = {key: FlatBuffer([part[key] for part in parts]) for key in parts[0]}
    if any(flat.starts[-1] != weight.size for flat in buffers.values()):
        raise Refusal(f"the optimizer's state does not fit {name} in {weight.path}; {WAY_OUT}")
    return {key: FlatSlice(flat, 0, weight.shape) for key, flat in buffers.items()}


def read_zero_with_experts(
    folder: Path, args: Fields, number: int, weights: dict[str, Stored]
) -> tuple[Parameters, OptimizerFacts]:
    if not optimizer_file(folder, 0, number).exists():
        raise Refusal(
            f"{optimizer_file(folder, 0, number)} is missing, and the optimizer's state of a "
            f"mixture of experts is converted only from ZeRO's files; {WAY_OUT}"
        )
    partitions = {rank: read_partitions(folder, rank) for rank in _sharing_ranks(args, number)}
    # Consecutive processes form an expert-parallel group, and have consecutive experts.
    processes = itertools.product(range(len(partitions[number])), partitions)
    expert_ranks, counts = args["moe_expert_parallel_size"], _expert_counts(weights)
    pieces: dict[str, list[dict[str, Stored]]] = defaultdict(list)
    for process, (replica, rank) in enumerate(processes):
        for name, tensors in _fragments(partitions[rank][replica]).items():
            if expert := EXPERT.fullmatch(name):
                first = process % expert_ranks * counts[expert["layer"]] // expert_ranks
                in_layer = first + int(expert["number"])
                pieces[f"{expert['layer']}{in_layer}{expert['rest']}"].append(tensors)
            elif rank == number:
                pieces[name].append(tensors)
    if lost := pieces.keys() - weights.keys():
        raise Refusal(f"{folder} has no file with the weights of {min(lost)}")
    parameters = {name: _joined(name, parts, weights[name]) for name, parts in pieces.items()}
    leader = partitions[number][0]
    return parameters, optimizer_facts(leader, leader["base_optimizer_state"])
