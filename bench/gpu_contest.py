"""What differs on a GPU: bf16, several micro-batches for PyTorch to try, and the time by kernel."""

import json
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from contenders import OURS, Contest
from measure import Measurement, measure
from report import median_and_spread
from shapes import SHAPES

FASTEST = "--fast-attention --tune-gemms"
OUR_MODES = ["--cuda-graphs", FASTEST, f"{FASTEST} --cuda-graphs"]
FP8_MODES = ["--fp8", f"--fp8 {FASTEST} --cuda-graphs"]
LISTED_OPS = 12


@dataclass(frozen=True)
class GpuContest(Contest):
    device: str
    """The CPU for a rehearsal."""
    update_tokens: int | None
    compile_modes: list[str]
    """torch.compile's, or "eager"."""
    has_fp8: bool

    @property
    def samples_per_update(self) -> int:
        return (self.update_tokens or self.shape.tokens) // self.shape.length

    def write_documents(self, steps: int) -> list[str]:
        """Of random words, since a machine with a card may have no way to fetch a vocabulary."""
        marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]
        # The tokenizer adds two marks of its own.
        words = [f"w{number}" for number in range(self.shape.vocabulary - len(marks) - 2)]
        (self.folder / "vocab.txt").write_text("\n".join(marks + words) + "\n")
        generator = random.Random(0)
        count = (steps * self.samples_per_update + 1) * self.shape.length // 15
        return [
            "\n\n".join(" ".join(generator.choices(words, k=10)) + "." for _ in range(2 * count))
        ]

    def our_flags(self, steps: int) -> list[str]:
        flags = ["--bf16", f"--global-batch-size={self.samples_per_update}"]
        return [*super().our_flags(steps), *flags, f"--device={self.device}"]

    def torch_engines(self) -> dict[str, tuple[str, int]]:
        """Each mode at our micro-batch, and at twice that if an update has room, or else half."""
        ours = self.shape.batch
        other = 2 * ours if self.samples_per_update % (2 * ours) == 0 else ours // 2
        return {
            f"PyTorch, {mode}, micro-batch {size}": (mode, size)
            for mode in self.compile_modes
            for size in (ours, other)
            if size > 0 and self.samples_per_update % size == 0
        }

    def profile_file(self, engine: str) -> Path:
        return self.folder / f"{engine}.json"

    def commands(self, steps: int) -> dict[str, list[str]]:
        ours = self.our_command(steps)
        commands = {OURS: ours}
        for flags in OUR_MODES + (FP8_MODES if self.has_fp8 else []):
            commands[f"{OURS}, {flags}"] = [*ours, *flags.split()]
        for engine, (mode, size) in self.torch_engines().items():
            commands[engine] = [
                *self.torch_command("torch_gpu.py", steps),
                f"--device={self.device}",
                f"--micro-batch={size}",
                f"--samples-per-update={self.samples_per_update}",
                f"--profile-file={self.profile_file(engine)}",
                *([] if mode == "eager" else [f"--compile={mode}"]),
            ]
        return commands

    def milliseconds_by_op(self, engine: str) -> dict[str, float]:
        """In one update. Our profile has a run of its own, as PyTorch's has a step."""
        path = self.profile_file(engine)
        if engine.startswith(OURS):
            measure([*self.commands(3)[engine], "--profile", f"--profile-file={path}"])
        profile = json.loads(path.read_text())
        found = {op["name"]: op["seconds"] for op in profile["ops"] if op["seconds"] > 0}
        found["(between ops)"] = profile["seconds"] - sum(found.values())
        return {name: 1000 * seconds / profile["updates"] for name, seconds in found.items()}


@dataclass(frozen=True)
class GpuResult:
    """One engine on one shape. A ratio is None if PyTorch's run for it did not fit."""

    shape: str
    engine: str
    parameters: int
    tokens_per_update: int
    tokens_per_second_by_round: list[float]
    tflops: float
    peak_device_bytes: int
    first_step_seconds: float
    ratio_to_fastest_pytorch: float | None
    memory_ratio_at_same_micro_batch: float | None
    notes: list[str]
    milliseconds_by_op: dict[str, float]


def summarize(contest: GpuContest, rounds: dict[str, list[Measurement]]) -> list[GpuResult]:
    shape = contest.shape
    tokens = contest.samples_per_update * shape.length
    speeds = {name: [tokens / run.step_seconds for run in runs] for name, runs in rounds.items()}
    memory = {name: max(run.peak_device_bytes for run in runs) for name, runs in rounds.items()}
    sizes = {name: size for name, (_, size) in contest.torch_engines().items() if name in rounds}
    to_beat = max((median(speeds[name]) for name in sizes), default=0)
    leanest = min((memory[name] for name in sizes if sizes[name] == shape.batch), default=0)
    return [
        GpuResult(
            shape=contest.name,
            engine=engine,
            parameters=runs[0].parameters,
            tokens_per_update=tokens,
            tokens_per_second_by_round=speeds[engine],
            tflops=median(speeds[engine]) * shape.flops_per_token / 1e12,
            peak_device_bytes=memory[engine],
            first_step_seconds=median(run.step_ends[0] for run in runs),
            ratio_to_fastest_pytorch=median(speeds[engine]) / to_beat if to_beat else None,
            memory_ratio_at_same_micro_batch=(
                memory[engine] / leanest if leanest and engine not in sizes else None
            ),
            notes=runs[0].notes,
            milliseconds_by_op=contest.milliseconds_by_op(engine),
        )
        for engine, runs in rounds.items()
    ]


def describe_card(device: str) -> dict[str, Any]:
    script = Path(__file__).with_name("torch_peak.py")
    return dict(json.loads(subprocess.check_output([sys.executable, script, device])))


def table_row(result: GpuResult, peak_tflops: float) -> str:
    def times(ratio: float | None) -> str:
        return f"{ratio:.2f}×" if ratio else ""

    cells = [
        f"`{result.shape}`" if result.engine == OURS else "",
        result.engine,
        median_and_spread(result.tokens_per_second_by_round),
        times(result.ratio_to_fastest_pytorch),
        f"{result.tflops:.0f}",
        f"{result.tflops / peak_tflops:.0%}",
        f"{result.peak_device_bytes / 2**30:.1f}",
        times(result.memory_ratio_at_same_micro_batch),
        f"{result.first_step_seconds:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def details(result: GpuResult) -> list[str]:
    lines = []
    if result.engine == OURS:
        sizes = f"{result.parameters:,} parameters, {result.tokens_per_update:,} tokens an update"
        lines += ["", f"`{result.shape}`: {SHAPES[result.shape]}; {sizes}. In ms an update:", ""]
    slowest = sorted(result.milliseconds_by_op.items(), key=lambda op: -op[1])[:LISTED_OPS]
    ops = ", ".join(f"`{name[:48]}` {milliseconds:.1f}" for name, milliseconds in slowest)
    return [*lines, f"- {'; '.join([result.engine, *result.notes])}: {ops}"]


def markdown(setup: dict[str, Any], results: list[GpuResult]) -> str:
    heading = (
        "Megalith {megalith} and PyTorch {torch} (CUDA {torch_cuda}) in bf16 on {card}, whose "
        "matrix products reach {peak_tflops:.0f} TFLOP/s. Rounds: {rounds}."
    )
    lines = [
        heading.format_map(setup),
        "",
        "| Shape | Engine | Tokens/s | To fastest PyTorch | Model TFLOP/s | Of the peak "
        "| Peak GiB | To PyTorch's | First step, s |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
        *(table_row(result, setup["peak_tflops"]) for result in results),
        *(line for result in results for line in details(result)),
    ]
    return "\n".join(lines)
