"""The optimizer's files under ZeRO: one for each replica of each model-parallel rank."""

from pathlib import Path

from .archive import Fields, Refusal, Stored, load
from .old_checkpoint import WAY_OUT, WEIGHTS, tensors_in


def optimizer_file(folder: Path, replica: int, rank: int) -> Path:
    prefix = "bf16_" if any(folder.glob("bf16_zero_pp_rank_*")) else ""
    return folder / f"{prefix}zero_pp_rank_{replica}_mp_rank_{rank:02}_optim_states.pt"


def read_replicas(folder: Path, rank: int, way_out: str) -> list[Fields]:
    first_file = optimizer_file(folder, 0, rank)

    def read(replica: int) -> Fields:
        path = folder / first_file.name.replace("zero_pp_rank_0_", f"zero_pp_rank_{replica}_")
        if not path.exists():
            raise Refusal(f"{path} is missing; {way_out}")
        state: Fields = load(path)["optimizer_state_dict"]
        return state

    first = read(0)
    count = first["partition_count"]
    return [first, *map(read, range(1, max(count) if isinstance(count, list) else count))]


def read_partitions(folder: Path, rank: int) -> list[Fields]:
    """Of ZeRO 1 or 2, or of DeepSpeed's BF16 optimizer."""
    partitions = read_replicas(folder, rank, WAY_OUT)
    if not isinstance(partitions[0]["base_optimizer_state"], dict):
        raise Refusal(f"the optimizer's state of an elastic_checkpoint is not converted; {WAY_OUT}")
    return partitions


def group_tensors(partition: Fields, group: int) -> dict[str, Stored]:
    """One replica's share of a group's flat master weights and state."""
    return {
        WEIGHTS: partition["single_partition_of_fp32_groups"][group],
        **tensors_in(partition["base_optimizer_state"]["state"].get(group, {})),
    }
