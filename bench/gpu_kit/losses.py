"""Checks that a benchmark's runs trained the same model, so that a wrong path earns no floor."""

import math
import re
from collections.abc import Iterator
from statistics import fmean

from .task import require

FIRST_STEPS = 3
# Relative tolerances. Runs from the same weights agree at first, and then drift apart. PyTorch
# draws other weights and dropout masks.
FIRST_TOLERANCE, MEAN_TOLERANCE, PEER_TOLERANCE = 0.02, 0.05, 0.15


def read_losses(step_lines: list[str]) -> list[float]:
    """One for each step. BERT's is the sum of its two, which is what PyTorch logs."""
    terms = [re.findall(r"(?:lm|sop) loss: (\S+)", line) for line in step_lines]
    require(terms and all(terms), "a step logged no loss")
    losses = [sum(map(float, each)) for each in terms]
    require(all(map(math.isfinite, losses)), "a loss is not finite")
    return losses


def disagreements(found: list[float], expected: list[float], is_peer: bool) -> Iterator[str]:
    checks = [
        ("mean loss", fmean(found), fmean(expected), PEER_TOLERANCE if is_peer else MEAN_TOLERANCE)
    ]
    if not is_peer:
        first = zip(found[:FIRST_STEPS], expected[:FIRST_STEPS], strict=True)
        checks += [
            (f"loss at step {n}", a, b, FIRST_TOLERANCE) for n, (a, b) in enumerate(first, 1)
        ]
    for label, a, b, most in checks:
        if abs(a - b) > most * abs(b):
            yield f"{label} is {a:.3f}, not within {most:.0%} of {b:.3f}"
