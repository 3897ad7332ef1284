"""The short table with which the kit ends."""

import textwrap
from typing import Any

from workload import OURS

from .record import FAILED, NOT_RUN, PASSED, UNFINISHED

Parts = dict[str, dict[str, Any]]
ROW = "{:<18}{:<40}{:>10}{:>8}{:>7}{:>7}{:>7}{:>8}"
LISTED_KERNELS = 6
PROVISIONAL = "* Provisional: torch.compile was not autotuned. Run the shape with --autotune."


def engine_row(shape: str, engine: str, figures: dict[str, Any]) -> str:
    def times(key: str) -> str:
        return f"{figures[key]:.2f}x" if figures.get(key) else ""

    speed, tflops = f"{figures['tokens_per_second']:,.0f}", f"{figures['model_tflops']:.0f}"
    memory = f"{figures['allocated_bytes'] / 2**30:.1f}" if "allocated_bytes" in figures else ""
    ratios = times("speed_ratio"), times("floor") + ("*" if figures["is_provisional"] else "")
    return ROW.format(shape, engine, speed, tflops, *ratios, memory, times("memory_ratio"))


def slowest_kernels(profile: dict[str, Any]) -> str:
    scale = 1000 / profile["updates"]
    ops = profile["ops"][:LISTED_KERNELS]
    return ", ".join(f"{op['name']} {scale * op['seconds']:.1f}" for op in ops)


def benchmark_lines(parts: Parts) -> list[str]:
    rows, profiles, notes = [], [], []
    for name, part in parts.items():
        engines = part.get("figures", {}).get("engines", {})
        rows += [engine_row(name, engine, figures) for engine, figures in engines.items()]
        if any(figures["is_provisional"] for figures in engines.values()):
            notes = [PROVISIONAL]
        if profile := engines.get(OURS, {}).get("profile"):
            profiles.append(f"{name:<18}{slowest_kernels(profile)}")
    if not rows:
        return []
    heading = ROW.format(
        "Shape", "Engine", "Tokens/s", "TFLOP/s", "Speed", "Floor", "GiB", "Memory"
    )
    return [
        heading,
        *rows,
        *notes,
        "",
        "Megalith's slowest kernels, in ms an update:",
        *profiles,
        "",
    ]


def summary(parts: Parts) -> str:
    lines = benchmark_lines(parts)
    for status in [PASSED, NOT_RUN, UNFINISHED]:
        if names := [name for name, part in parts.items() if part["status"] == status]:
            text = f"{status.capitalize()} ({len(names)}): {' '.join(names)}"
            lines += textwrap.wrap(text, 105, subsequent_indent="  ", break_on_hyphens=False)
        if status == NOT_RUN:
            reasons = {name: parts[name]["reason"] for name in names}
            lines += [f"  {name}: {why}" for name, why in reasons.items() if why != "not chosen"]
    for name, part in parts.items():
        if part["status"] == FAILED:
            lines.append(f"FAILED {name}: {textwrap.shorten(part['reason'], 240)}")
    return "\n".join(lines)
