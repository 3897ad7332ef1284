"""Times one shape in Megalith and in torch.compile, on the same samples, and judges the ratio.

Both are timed from outside, by when their log lines come, and each has the GPU to itself.
"""

import json
import math
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contenders import OURS, train_flags
from measure import PARAMETER_COUNT, STEP_LINE, WARM_UP_STEPS, warm_step_seconds
from shapes import GPU_SHAPES, SHAPES, Shape

from .corpora import real_text
from .machine import KIT, MIB, PROGRAM
from .memory import plan
from .process import Process
from .suites import PYTHON
from .task import Task, last_words, require
from .training import Metrics

PEER, AUTOTUNED_PEER = "torch.compile", "torch.compile max-autotune"
FAST_FLAGS = "--fast-attention --tune-gemms"
# For each shape, the flags with which Megalith runs, and the least ratio of its speed to that of
# PyTorch in bf16. Flags that give up bitwise reruns have no floor.
FLOORS: dict[str, dict[str, float | None]] = {
    "gpt2-124m": {"": 1.15, FAST_FLAGS: None},
    "llama-1b": {"": 1.15, "--fp8": 1.4, FAST_FLAGS: None},
    "aurora-10": {"": 1.15, "--fp8": 1.5, FAST_FLAGS: None},
    "bert-large": {"": 1.25, FAST_FLAGS: None},
    "gpt2-124m-dropout": {"": 1.15},
    "llama-1b-packed": {"": 1.15, "--fp8": 1.4},
}
MOST_MEMORY_RATIO = 0.8
PROFILED_STEPS = 2

Figures = dict[str, Any]


def shape_name(task: Task, name: str) -> str:
    return name if task.gpu else f"{name}-tiny"


def calibrate(task: Task) -> None:
    """The GPU's peak, and the attention back end with which PyTorch will be compiled."""
    task.allow(0.5)
    names = [x for x in task.session.chosen if x in FLOORS and not GPU_SHAPES[x].packs_documents]
    script = KIT / "bench" / "torch_peak.py"
    found = task.json_from(PYTHON, script, task.device, [shape_name(task, x) for x in names])
    for key, value in found.items():
        task.note(key, value)


@dataclass
class Benchmark:
    name: str
    data: list[object] = field(default_factory=list)
    samples: Path | None = None
    engines: dict[str, Figures] = field(default_factory=dict)

    def shape(self, task: Task) -> Shape:
        return SHAPES[shape_name(task, self.name)]

    def steps(self, task: Task) -> int:
        timed = self.shape(task).steps
        return WARM_UP_STEPS + min(timed, max(3, timed // task.session.micro_batches))

    def our_job(self, task: Task) -> list[object]:
        shape = self.shape(task)
        self.data = self.data or real_text(task, shape)
        batch = f"--global-batch-size {shape.batch * task.session.micro_batches}"
        steps = f"--train-iters {self.steps(task) + PROFILED_STEPS}"
        return [train_flags(shape), self.data, batch, steps, "--bf16 --device", task.device]

    def start_pytorch(self, task: Task, mode: str) -> Process:
        """Returns once it has compiled, and waits for its turn."""
        name, steps, count = (
            shape_name(task, self.name),
            self.steps(task),
            task.session.micro_batches,
        )
        if not self.samples:
            samples = steps * count * self.shape(task).batch
            printed = task.megalith("samples", self.our_job(task), "--count", samples).stdout
            self.samples = task.folder / "samples.jsonl"
            self.samples.write_text(printed)
        flags = [f"--steps {steps} --micro-batches {count} --threads 2 --device {task.device}"]
        flags.append(f"--mode {mode if task.gpu else 'eager'}")
        calibration = task.session.record.parts["calibrate"].get("figures", {})
        if timings := calibration.get("attention_ms", {}).get(name):
            flags.append(f"--attention {min(timings, key=timings.get)}")
        files = ["--samples", self.samples, "--profile-file", self.profile_file(task)]
        process = task.start(PYTHON, KIT / "bench" / "torch_gpu.py", name, flags, files)
        task.wait_for(process, "compiled")
        return process

    def profile_file(self, task: Task) -> Path:
        return task.session.folder / f"{self.name}-profile.json"

    def compile(self, task: Task) -> None:
        """A part that runs beside others, and leaves its process for measure()."""
        task.allow(1.25)
        process = self.start_pytorch(task, "default")
        task.processes.remove(process)
        task.session.waiting[self.name] = process

    def time(
        self, task: Task, engine: str, process: Process, floor: float | None = None
    ) -> Figures:
        """Keeps the speed as soon as it is known, whatever then becomes of the profile."""
        shape, steps = self.shape(task), self.steps(task)
        while len(ends := [at for at, line in process.lines if STEP_LINE.match(line)]) < steps:
            task.wait_for(process, " iteration")
        seconds = warm_step_seconds(ends[:steps])
        # In a rehearsal, several steps' lines may come at once.
        speed = shape.tokens * task.session.micro_batches / max(statistics.median(seconds), 1e-6)
        losses = [float(loss) for loss in re.findall(r"lm loss: (\S+)", process.stdout)]
        require(all(map(math.isfinite, losses)), "a loss is not finite")
        figures = self.engines[engine] = {
            "floor": floor,
            "tokens_per_second": speed,
            "model_tflops": speed * shape.flops_per_token / 1e12,
            "step_ms": [round(1000 * x, 2) for x in seconds],
            "losses": losses[:steps],
            "parameters": int(PARAMETER_COUNT.findall(process.stdout)[0]),
        }
        try:
            task.finish(process)
        finally:
            for kind, amount in re.findall(r"max (allocated|reserved): (\S+)", process.stdout):
                figures[f"{kind}_bytes"] = round(float(amount) * MIB)
        require(process.status == 0, last_words(process))
        figures["profile"] = json.loads(self.profile_file(task).read_text())
        self.profile_file(task).unlink()
        return figures

    def time_megalith(self, task: Task, engine: str, flags: str) -> None:
        """The last steps are profiled, and not timed."""
        job, first = [self.our_job(task), flags], self.steps(task) + 1
        profile = f"--profile --profile_steps {first},{first + PROFILED_STEPS - 1} --profile-file"
        metrics = task.folder / "metrics.jsonl"
        metrics.unlink(missing_ok=True)
        files = [profile, self.profile_file(task), "--metrics-file", metrics]
        process = task.start(PROGRAM, "train", job, files)
        figures = self.time(task, engine, process, FLOORS[self.name][flags])
        figures["notes"] = process.stderr.splitlines()
        # Its log has only the peak of the first step.
        figures["allocated_bytes"] = Metrics.read(metrics).column("peak_memory_bytes")[-1]
        figures["attention"] = plan(task, job).get("attention")

    def time_pytorch(self, task: Task, engine: str, mode: str) -> None:
        if mode != "default":
            process = self.start_pytorch(task, mode)
        else:
            require(self.name in task.session.waiting, "its model was not compiled")
            process = task.session.waiting.pop(self.name)
            task.processes.append(process)
        process.send_line()
        self.time(task, engine, process)

    def measure(self, task: Task) -> None:
        task.note("shape", str(self.shape(task)))
        task.note("micro_batches", task.session.micro_batches)
        share = task.session.micro_batches**0.5
        turns: list[tuple[str, Callable[[Task, str, str], None], str, float]] = [
            (f"{OURS} {flags}".strip(), self.time_megalith, flags, share / 3)
            for flags in FLOORS[self.name]
            if task.has_fp8 or "--fp8" not in flags
        ]
        turns.insert(1, (PEER, self.time_pytorch, "default", share))
        if task.session.autotunes:
            turns.append(
                (AUTOTUNED_PEER, self.time_pytorch, "max-autotune-no-cudagraphs", math.inf)
            )
        for engine, time_it, setting, time_share in turns:
            try:
                with task.case(engine, time_share):
                    time_it(task, engine, setting)
            finally:
                task.note("engines", with_ratios(self.engines))
        task.problems += shortfalls(with_ratios(self.engines), holds_floors=bool(task.gpu))


def with_ratios(found: dict[str, Figures]) -> dict[str, Figures]:
    """Against the fastest and the leanest of PyTorch's runs."""
    peers = [found[name] for name in (PEER, AUTOTUNED_PEER) if name in found]
    speed = max((peer["tokens_per_second"] for peer in peers), default=0)
    memory = min((peer.get("allocated_bytes", 0) for peer in peers), default=0)
    return {
        engine: {
            "speed_ratio": figures["tokens_per_second"] / speed if speed else None,
            "memory_ratio": figures.get("allocated_bytes", 0) / memory if memory else None,
            **figures,
        }
        for engine, figures in found.items()
    }


def shortfalls(engines: dict[str, Figures], holds_floors: bool) -> Iterator[str]:
    if len(sizes := {figures["parameters"] for figures in engines.values()}) > 1:
        yield f"the engines built models of different sizes: {sizes}"
    for engine, figures in engines.items():
        if not holds_floors or not (floor := figures["floor"]):
            continue
        speed, memory = figures["speed_ratio"], figures["memory_ratio"]
        if not speed or not memory:
            yield f"{engine} cannot be compared with PyTorch"
            continue
        if speed < floor:
            yield f"{engine} has {speed:.3f}x PyTorch's speed, under {floor}x"
        if memory > MOST_MEMORY_RATIO:
            yield f"{engine} has {memory:.3f}x PyTorch's memory, over {MOST_MEMORY_RATIO}x"
