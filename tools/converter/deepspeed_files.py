"""global_stepN/, which DeepSpeed's engine or its pipeline engine writes under ZeRO 0, 1 or 2."""

from pathlib import Path

from .archive import Fields, Refusal, Stored, load
from .expert_files import read_expert_weights, read_zero_with_experts
from .old_checkpoint import (
    FlatBuffer,
    OldCheckpoint,
    OptimizerFacts,
    Parameters,
    cut_buffers,
    has_experts,
    optimizer_facts,
    read_header,
    saved_weights,
    weights_alone,
)
from .whole_optimizer import check_masters, read_whole_optimizer
from .zero_files import group_tensors, optimizer_file, read_partitions

FIRST_FILE = "mp_rank_00_model_states.pt"
TIED = "tied_modules.embed."


def _read_zero(state: Fields, partitions: list[Fields]) -> tuple[Parameters, OptimizerFacts]:
    """Each group of parameters is one flat buffer, of which every replica has a slice."""
    gaps = partitions[0].get("param_alignment_paddings")
    parameters: Parameters = {}
    for group, shapes in enumerate(state["param_shapes"]):
        slices = [group_tensors(partition, group) for partition in partitions]
        buffers = {key: FlatBuffer([own[key] for own in slices]) for key in slices[0]}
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
    if has_experts(args):
        weights |= read_expert_weights(folder, args, number)
    if weights_only:
        return weights_alone(weights), None
    if has_experts(args):
        parameters, facts = read_zero_with_experts(folder, args, number, weights)
    elif state.get("optimizer"):
        parameters, facts = read_whole_optimizer(weights, state["optimizer"])
    else:
        parameters, facts = _read_zero(state, read_partitions(folder, number))
    # The last stage's copy of a tied embedding has positions of its own, which are never used.
    used = {name: weights[name] for name in weights if stage == 0 or not name.startswith(TIED)}
    check_masters(parameters, used)
    return parameters, facts


def read_deepspeed(folder: Path, weights_only: bool) -> OldCheckpoint:
    header = read_header(folder / FIRST_FILE)
    args = header["args"]
    if "ds_version" not in header and optimizer_file(folder, 0, 0).exists():
        # A mixture of experts records it only there.
        header["ds_version"] = load(optimizer_file(folder, 0, 0)).get("ds_version")
    ranks = range(args["tensor_model_parallel_size"])
    grid = [
        [_read_rank(folder, args, stage, rank, weights_only) for rank in ranks]
        for stage in range(args["pipeline_model_parallel_size"])
    ]
    stages = [[parameters for parameters, _ in stage] for stage in grid]
    return OldCheckpoint(header, stages, grid[0][0][1])
