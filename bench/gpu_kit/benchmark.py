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

from measure import PARAMETER_COUNT, STEP_LINE, WARM_UP_STEPS, warm_step_seconds
from shapes import GPU_SHAPES, SHAPES, Shape
from workload import OURS, train_flags

from .corpora import real_text
from .losses import disagreements, read_losses
from .machine import KIT, MIB, PROGRAM
from .memory import plan
from .process import Process
from .suites import PYTHON
from .task import Failure, Task, exit_report, require
from .training import Metrics

PEER, AUTOTUNED_PEER = "torch.compile", "torch.compile max-autotune"
FAST_FLAGS = "--fast-attention --tune-gemms"
# For each shape, the flags with which Megalith runs, and the minimum ratio of its speed to that
# of PyTorch in bf16.
FLOORS = {
    "gpt2-124m": {"": 1.15},
    "llama-1b": {"": 1.15, "--fp8": 1.4},
    "aurora-10": {"": 1.15, "--fp8": 1.5},
    "bert-large": {"": 1.25},
    "gpt2-124m-dropout": {"": 1.15},
    "llama-1b-packed": {"": 1.15, "--fp8": 1.4},
}
# These also run with FAST_FLAGS, which give up bitwise reruns and so have no floor.
FAST_SHAPES = ["gpt2-124m", "llama-1b", "aurora-10", "bert-large"]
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
        """Returns the process once it has compiled. It then waits for a line on its input."""
        name = shape_name(task, self.name)
        steps, count = self.steps(task), task.session.micro_batches
        if not self.samples:
            samples = steps * count * self.shape(task).batch
            printed = task.megalith("samples", self.our_job(task), "--count", samples).stdout
            self.samples = task.folder / "samples.jsonl"
            self.samples.write_text(printed)
        flags = [f"--steps {steps} --micro-batches {count} --threads 2 --device {task.device}"]
        flags.append(f"--mode {mode if task.gpu else 'eager'}")
        calibration = task.session.record.parts["calibrate"].get("figures", {})
        files = ["--samples", self.samples, "--profile-file", self.profile_file(task)]
        command = [PYTHON, KIT / "bench" / "torch_gpu.py", name, flags, files]
        if timings := calibration.get("attention_ms", {}).get(name):
            back_end = min(timings, key=timings.get)
            process = task.start(command, "--attention", back_end)
            try:
                task.wait_for(process, "compiled")
                return process
            except Failure as failure:
                if process.status is None:  # It has hung, and the time is spent.
                    raise
                task.note("attention_not_compiled", f"{back_end}: {failure}")
        process = task.start(command)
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
        losses = read_losses([line for _, line in process.lines if STEP_LINE.match(line)])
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
        require(process.status == 0, exit_report(process))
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
        figures = self.time(task, engine, process, FLOORS[self.name].get(flags))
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
        # Each run has an engine, a method, that method's flags or mode, and its share of the time.
        runs: list[tuple[str, Callable[[Task, str, str], None], str, float]] = [
            (f"{OURS} {flags}".strip(), self.time_megalith, flags, share / 3)
            for flags in FLOORS[self.name]
            if task.has_fp8 or "--fp8" not in flags
        ]
        runs.insert(1, (PEER, self.time_pytorch, "default", share))
        if task.session.autotunes:
            runs.append((AUTOTUNED_PEER, self.time_pytorch, "max-autotune-no-cudagraphs", math.inf))
        for engine, time_it, setting, time_share in runs:
            try:
                with task.case(engine, time_share):
                    time_it(task, engine, setting)
            finally:
                task.note("engines", with_ratios(self.engines))
        task.problems += shortfalls(with_ratios(self.engines), holds_floors=bool(task.gpu))
        task.problems += wrong_losses(self.engines)

    def measure_fast(self, task: Task) -> None:
        """Times FAST_FLAGS, and first the default flags if measure() has not."""
        runs = {} if OURS in self.engines else {OURS: ""}
        runs[f"{OURS} {FAST_FLAGS}"] = FAST_FLAGS
        for engine, flags in runs.items():
            try:
                with task.case(engine, task.session.micro_batches**0.5 / 3):
                    self.time_megalith(task, engine, flags)
            finally:
                found = {x: y for x, y in with_ratios(self.engines).items() if x in runs}
                task.note("engines", found)
        task.problems += wrong_losses({x: y for x, y in self.engines.items() if x in [OURS, *runs]})


def wrong_losses(engines: dict[str, Figures]) -> Iterator[str]:
    """Every other run against ours with the default flags."""
    for engine, figures in engines.items():
        if OURS not in engines:
            yield f"{engine} has no losses to be compared with"
        elif engine != OURS:
            is_peer = engine in (PEER, AUTOTUNED_PEER)
            for problem in disagreements(figures["losses"], engines[OURS]["losses"], is_peer):
                yield f"{engine} against {OURS}: its {problem}"


def with_ratios(found: dict[str, Figures]) -> dict[str, Figures]:
    """Against PyTorch's best speed and least memory. They are provisional without autotuning."""
    peers = [found[name] for name in (PEER, AUTOTUNED_PEER) if name in found]
    speed = max((peer["tokens_per_second"] for peer in peers), default=0)
    memory = min((peer.get("allocated_bytes", 0) for peer in peers), default=0)
    return {
        engine: {
            "speed_ratio": figures["tokens_per_second"] / speed if speed else None,
            "memory_ratio": figures.get("allocated_bytes", 0) / memory if memory else None,
            "is_provisional": bool(figures["floor"]) and AUTOTUNED_PEER not in found,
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
