"""global_stepN_universal/, which has whole tensors and so is like a checkpoint of one rank."""

import math
from pathlib import Path

import torch

from .archive import Fields, Refusal, Stored, load
from .deepspeed_files import FIRST_FILE
from .old_checkpoint import (
    WEIGHTS,
    FlatBuffer,
    FlatSlice,
    OldCheckpoint,
    OptimizerFacts,
    Parameters,
    Readable,
    optimizer_facts,
    read_count,
    read_header,
)
from .zero3_files import model_file, parameter_shapes


class _Unshuffled:
    """A gated matrix whose shards were joined as they lay, each with its gate and its up rows."""

    def __init__(self, joined: Stored, ranks: int) -> None:
        self.joined, self.ranks = joined, ranks

    def read(self) -> torch.Tensor:
        halves = torch.unflatten(self.joined.read(), 0, (self.ranks, 2, -1))
        return halves.transpose(0, 1).flatten(0, 2)


def _read_header(folder: Path) -> Fields:
    if not model_file(folder, 0).exists():
        return read_header(folder / FIRST_FILE)
    header = read_header(model_file(folder, 0))
    if header["args"]["tensor_model_parallel_size"] > 1:
        raise Refusal(
            f"{folder} was made from ZeRO-3 with tensor parallelism, which ds_to_universal does "
            "not join; convert the checkpoint that it was made from"
        )
    return header


def _read_tensor(path: Path, header: Fields) -> Readable:
    entry, name, args = load(path), path.parent.name, header["args"]
    if isinstance(entry, Stored):  # ZeRO-3 leaves a flat tensor, without hints.
        shape = parameter_shapes(header)[name]
        return FlatSlice(FlatBuffer([entry.part(0, math.prod(shape))]), 0, shape)
    whole: Stored = entry["param"]
    if args.get("swiglu") and ".dense_h_to_4h." in name and "param_n_sub_params" not in entry:
        return _Unshuffled(whole, args["tensor_model_parallel_size"])
    return whole


def _read_facts(folder: Path) -> OptimizerFacts:
    common = load(folder / "optimizer_state.pt")
    without_state = {"param_groups": common.get("param_groups", [{}]), "state": {}}
    facts = optimizer_facts(common, common.get("optimizer_state_dict") or without_state)
    if step_file := min(folder.glob("*/step.pt"), default=None):
        facts.updates = read_count(load(step_file))
    return facts


def read_universal(folder: Path, weights_only: bool) -> OldCheckpoint:
    header = _read_header(folder)
    parameters: Parameters = {}
    for place in sorted(path for path in (folder / "zero").iterdir() if path.is_dir()):
        files = {WEIGHTS: place / "fp32.pt"}
        if not weights_only:
            files |= {p.stem: p for p in place.glob("*.pt") if p.stem not in ("fp32", "step")}
        parameters[place.name] = {key: _read_tensor(path, header) for key, path in files.items()}
    facts = None if weights_only else _read_facts(folder / "zero")
    return OldCheckpoint(header, [[parameters]], facts)
