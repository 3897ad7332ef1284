"""global_stepN/, which DeepSpeed's engine or its pipeline engine writes, and its universal form."""

from pathlib import Path

import torch

from .archive import Fields, Refusal, Stored, load
from .old_checkpoint import (
    WAY_OUT,
    WEIGHTS,
    FlatBuffer,
    OldCheckpoint,
    OptimizerFacts,
    Parameters,
    cut_buffers,
    optimizer_facts,
    read_count,
    read_header,
    saved_weights,
    tensors_in,
    weights_alone,
)
from .whole_optimizer import check_masters, read_whole_optimizer

FIRST_FILE = "mp_rank_00_model_states.pt"
TIED = "tied_modules.embed."


def _read_partitions(folder: Path, rank: int) -> list[Fields]:
    """The optimizer's files of all replicas of one model-parallel rank."""
    prefix = "bf16_" if any(folder.glob("bf16_zero_pp_rank_*")) else ""

    def read(replica: int) -> Fields:
        path = folder / f"{prefix}zero_pp_rank_{replica}_mp_rank_{rank:02}_optim_states.pt"
        if not path.exists():
            raise Refusal(f"{path} is missing; {WAY_OUT}")
        state: Fields = load(path)["optimizer_state_dict"]
        return state

    first = read(0)
    if not isinstance(first["base_optimizer_state"], dict):
        raise Refusal(f"the optimizer's state of an elastic_checkpoint is not converted; {WAY_OUT}")
    count = first["partition_count"]
    return [first, *map(read, range(1, max(count) if isinstance(count, list) else count))]


def _read_zero(state: Fields, partitions: list[Fields]) -> tuple[Parameters, OptimizerFacts]:
    """Each group of parameters is one flat buffer, of which every replica has a run."""
    gaps = partitions[0].get("param_alignment_paddings")
    parameters: Parameters = {}
    for group, shapes in enumerate(state["param_shapes"]):
        runs = [
            {
                WEIGHTS: partition["single_partition_of_fp32_groups"][group],
                **tensors_in(partition["base_optimizer_state"]["state"].get(group, {})),
            }
            for partition in partitions
        ]
        buffers = {key: FlatBuffer([run[key] for run in runs]) for key in runs[0]}
        parameters |= cut_buffers(buffers, shapes, gaps[group] if gaps else ())
    return parameters, optimizer_facts(partitions[0], partitions[0]["base_optimizer_state"])


def _layer_number(path: Path) -> int:
    return int(path.name.removeprefix("layer_").split("-")[0])


def _read_layer_files(folder: Path, args: Fields, stage: int, rank: int) -> dict[str, Stored]:
    """A pipeline stage's weights, under the names and in the order that its optimizer has."""
    layers, stages = args["num_layers"], args["pipeline_model_parallel_size"]
    if layers % stages != 0:
        raise Refusal(f"{layers} layers on {stages} pipeline stages are not converted")
    is_tied = not args.get("untie_embeddings_and_output_weights")
    # The embedding, the blocks, the final norm, and the head unless it is the embedding.
    count = layers + (2 if is_tied else 3)
    pattern = f"layer_*-model_{rank:02}-model_states.pt"
    paths = sorted(folder.glob(pattern), key=_layer_number)
    if len(paths) != count:
        raise Refusal(f"the model needs {count} files {folder / pattern}, not {len(paths)}")
    first = 1 + stage * layers // stages
    is_last = stage == stages - 1
    own = paths[first : None if is_last else first + layers // stages]
    if stage == 0 or (is_tied and is_last):
        own.insert(0, paths[0])
    weights: dict[str, Stored] = {}
    for path in own:
        prefix = TIED if is_tied and path == paths[0] else f"{_layer_number(path)}."
        weights |= saved_weights(load(path), prefix)
    return weights


def _read_rank(
    folder: Path, args: Fields, stage: int, rank: int, weights_only: bool
) -> tuple[Parameters, OptimizerFacts | None]:
    number = stage * args["tensor_model_parallel_size"] + rank
    state = load(folder / f"mp_rank_{number:02}_model_states.pt")
    weights = saved_weights(state["module"]) or _read_layer_files(folder, args, stage, rank)
    if weights_only:
        return weights_alone(weights), None
    if state.get("optimizer"):
        parameters, facts = read_whole_optimizer(weights, state["optimizer"])
    else:
        parameters, facts = _read_zero(state, _read_partitions(folder, number))
    # The last stage's copy of a tied embedding has positions of its own, which are never used.
    used = {name: weights[name] for name in weights if stage == 0 or not name.startswith(TIED)}
    check_masters(parameters, used)
    return parameters, facts


def read_deepspeed(folder: Path, weights_only: bool) -> OldCheckpoint:
    header = read_header(folder / FIRST_FILE)
    args = header["args"]
    ranks = range(args["tensor_model_parallel_size"])
    grid = [
        [_read_rank(folder, args, stage, rank, weights_only) for rank in ranks]
        for stage in range(args["pipeline_model_parallel_size"])
    ]
    stages = [[parameters for parameters, _ in stage] for stage in grid]
    return OldCheckpoint(header, stages, grid[0][0][1])


class _Unshuffled:
    """A gated matrix whose shards were joined as they lay, each with its gate and its up rows."""

    def __init__(self, joined: Stored, ranks: int) -> None:
        self.joined, self.ranks = joined, ranks

    def read(self) -> torch.Tensor:
        halves = torch.unflatten(self.joined.read(), 0, (self.ranks, 2, -1))
        return halves.transpose(0, 1).flatten(0, 2)


def read_universal(folder: Path, weights_only: bool) -> OldCheckpoint:
    """It has whole tensors, and so is like a checkpoint of one rank."""
    header = read_header(folder / FIRST_FILE)
    args = header["args"]
    keys = {WEIGHTS: "fp32"} | (
        {} if weights_only else {key: key for key in ("exp_avg", "exp_avg_sq")}
    )
    places = sorted(path for path in (folder / "zero").iterdir() if path.is_dir())
    parameters: Parameters = {place.name: {} for place in places}
    for place in places:
        for key, stem in keys.items():
            entry = load(place / f"{stem}.pt")
            is_gated = args.get("swiglu") and ".dense_h_to_4h." in place.name
            parameters[place.name][key] = (
                _Unshuffled(entry["param"], args["tensor_model_parallel_size"])
                if is_gated and "param_n_sub_params" not in entry
                else entry["param"]
            )
    if weights_only:
        return OldCheckpoint(header, [[parameters]], None)
    common = load(folder / "zero" / "optimizer_state.pt")
    facts = optimizer_facts(common, {"param_groups": common.get("param_groups", [{}]), "state": {}})
    if places and (places[0] / "step.pt").exists():
        facts.updates = read_count(load(places[0] / "step.pt"))
    return OldCheckpoint(header, [[parameters]], facts)
