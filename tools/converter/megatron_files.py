"""iter_N/mp_rank_TT[_PPP]/model_optim_rng.pt, which Megatron writes without DeepSpeed."""

from pathlib import Path

from .archive import Fields, Refusal, load
from .old_checkpoint import (
    WAY_OUT,
    OldCheckpoint,
    OptimizerFacts,
    Parameters,
    read_header,
    saved_weights,
    weights_alone,
)
from .whole_optimizer import check_masters, read_whole_optimizer

FILE = "model_optim_rng.pt"


def _read_rank(state: Fields, weights_only: bool) -> tuple[list[Parameters], OptimizerFacts | None]:
    """An interleaved pipeline gives a rank several chunks of layers, under one optimizer."""
    keys = [key for key in state if key.rstrip("0123456789") == "model"]
    weights = {
        name: stored
        for key in keys
        for name, stored in saved_weights(state[key], "" if len(keys) == 1 else f"{key}.").items()
    }
    if weights_only or not state.get("optimizer"):
        parameters, facts = weights_alone(weights), None
    else:
        parameters, facts = read_whole_optimizer(weights, state["optimizer"])
        check_masters(parameters, weights)
    if len(keys) == 1:
        return [parameters], facts
    chunks: dict[str, Parameters] = {key: {} for key in keys}
    for name, parameter in parameters.items():
        key, _, rest = name.partition(".")
        chunks[key][rest] = parameter
    return list(chunks.values()), facts


def read_megatron(folder: Path, weights_only: bool) -> OldCheckpoint:
    header = read_header(min(folder.glob("mp_rank_*")) / FILE)
    args = header["args"]
    if args.get("use_distributed_optimizer") and not weights_only:
        raise Refusal(f"the state of --use-distributed-optimizer is not converted; {WAY_OUT}")
    stage_count = args["pipeline_model_parallel_size"]

    def read(stage: int, rank: int) -> tuple[list[Parameters], OptimizerFacts | None]:
        name = f"mp_rank_{rank:02}" + (f"_{stage:03}" if stage_count > 1 else "")
        return _read_rank(load(folder / name / FILE), weights_only)

    ranks = range(args["tensor_model_parallel_size"])
    grid = [[read(stage, rank) for rank in ranks] for stage in range(stage_count)]
    first_chunks, facts = grid[0][0]
    stages = [
        [chunks[chunk] for chunks, _ in stage]
        for chunk in range(len(first_chunks))
        for stage in grid
    ]
    return OldCheckpoint(header, stages, facts)
