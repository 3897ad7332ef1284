"""Reads the TensorBoard and CSV files that a run writes."""

import csv
import math

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.training import assembled

LOSS = "lm-loss-training/lm loss"


def read_events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "tensors": 0}).Reload()


def charts(folder):
    """The steps and the values of each tag."""
    events = read_events(folder)
    points = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    return {tag: ([p.step for p in ps], [p.value for p in ps]) for tag, ps in points.items()}


def texts(folder, name):
    entries = read_events(folder).Tensors(f"{name}/text_summary")
    return [(entry.step, entry.tensor_proto.string_val[0].decode().strip()) for entry in entries]


def approx_fp32(values):
    """TensorBoard stores scalars in fp32."""
    return pytest.approx(list(values), rel=1e-6)


def csv_rows(path):
    header, *rows = csv.reader(path.read_text().splitlines())
    return header, [int(step) for step, _ in rows], [float(value) for _, value in rows]


def optimizer_states(folder):
    """From the checkpoint, in which each element of the model is stored once."""
    state = assembled(folder, "optimizer")

    def joined(tensors, *endings):
        parts = [x.flatten().double() for name, x in tensors.items() if name.endswith(endings)]
        return torch.cat(parts) if parts else None

    variance = joined(state, ".second_moment")
    quantities = {
        "weight": joined(assembled(folder, "weights"), ""),
        "momentum": joined(state, ".first_moment", ".velocity"),
        "variance": variance,
        "variance_sqrt": None if variance is None else variance.sqrt(),
    }
    return {
        f"optimizer/{name}_{norm}": x.norm(order).item()
        for name, x in quantities.items()
        if x is not None
        for norm, order in [("l2", 2), ("l1", 1), ("abs_max", math.inf)]
    }
