"""Measures how long a save stalls training, in the background and with --no-async-save.

The stall is the time from one step's log line to the next, less the next step's own time. The two
kinds of save take turns with one plain copy of a checkpoint's bytes: one thread, between buffers
that are already resident. A job's first background save also allocates its buffer, so it has its
own row. The steps that overlap with a write are compared with the same job's other steps.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from harness import add_program_flag, positive
from measure import STEP_LINE, WARM_UP_STEPS, watch
from report import describe_processor
from shapes import SHAPES
from workload import Workload


@dataclass
class Timings:
    """In seconds."""

    first_stall: list[float] = field(default_factory=list)
    stall: list[float] = field(default_factory=list)
    quiet_step: list[float] = field(default_factory=list)
    step_beside_save: list[float] = field(default_factory=list)


def train(command: list[str], save: Path, timings: Timings) -> int:
    """Adds one job's times, and returns the bytes of its checkpoint."""
    output, _ = watch([*command, f"--save={save}"], STEP_LINE)
    if "saving checkpoints synchronously" in output.text:
        sys.exit(f"{output.text}\nThis run could not save in the background.")
    records = map(json.loads, (save / "metrics.jsonl").read_text().splitlines())
    steps = iter([record["elapsed_ms"] / 1000 for record in records if "event" not in record])

    stalls, done, last_end = [], 0, 0.0
    began = is_under_way = is_beside = False
    for now, line in output.lines:
        if line.startswith("saving checkpoint"):
            began = is_under_way = True
        elif "successfully saved" in line:
            # The step that ends next has found a background save finished, and so ran beside it.
            is_under_way, is_beside = False, "--no-async-save" not in command
        elif STEP_LINE.match(line):
            seconds, done = next(steps), done + 1
            if began:
                stalls.append(now - last_end - seconds)
            if is_under_way or is_beside:
                timings.step_beside_save.append(seconds)
            elif done > WARM_UP_STEPS:
                timings.quiet_step.append(seconds)
            began, is_beside, last_end = False, False, now
    timings.first_stall.append(stalls[0])
    timings.stall += stalls[1:]
    size = sum(path.stat().st_size for path in save.glob("iter_*/*.safetensors"))
    shutil.rmtree(save)
    return size


def time_copies(size: int) -> list[float]:
    source, target = memoryview(b"\1" * size), memoryview(bytearray(b"\2") * size)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        target[:] = source
        times.append(time.perf_counter() - start)
    return times


def row(name: str, seconds: list[float]) -> str:
    middle, least, most = (f"{1000 * pick(seconds):,.1f}" for pick in (median, min, max))
    return f"| {name} | {middle} | {least}–{most} | {len(seconds)} |"


def markdown(background: Timings, blocking: Timings, copies: list[float]) -> str:
    rows = {
        "Stall of a blocking save": blocking.stall,
        "Stall of a background save": background.stall,
        "Stall of a job's first background save": background.first_stall,
        "One plain copy in memory": copies,
        "Step beside a background save": background.step_beside_save,
        "Any other step": background.quiet_step,
    }
    stall, waited = median(background.stall), median(blocking.stall)
    quiet = median(background.quiet_step)
    lost = sum(seconds - quiet for seconds in background.step_beside_save)
    saves = len(background.first_stall) + len(background.stall)
    return "\n".join(
        [
            "| | Median, ms | Range | Samples |\n|---|---|---|---|",
            *(row(name, seconds) for name, seconds in rows.items()),
            f"\nThe stall is {stall / waited:.1%} of a blocking save's, and "
            f"{stall / median(copies):.2f} of a copy. The steps beside a save lose another "
            f"{1000 * lost / saves:,.0f} ms in all.",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="gpt2", help="(default: gpt2)")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each kind (default: 3)")
    parser.add_argument(
        "--saves", type=positive, default=2, help="timed saves per run, after its first"
    )
    parser.add_argument(
        "--interval", type=positive, default=3, help="steps between saves; must outlast a write"
    )
    parser.add_argument("--folder", help="a folder on the disk to measure (default: TMPDIR)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    add_program_flag(parser)
    arguments = parser.parse_args()

    cores = len(os.sched_getaffinity(0))
    steps = (arguments.saves + 2) * arguments.interval - 1
    background, blocking, copies = Timings(), Timings(), []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        workload = Workload(arguments.shape, arguments.megalith.resolve(), cores, Path(folder))
        workload.write_data(steps)
        command = workload.our_command(steps)
        command += [f"--save-interval={arguments.interval}", "--keep-last=1"]
        for number in range(1, arguments.rounds + 1):
            print(f"round {number} of {arguments.rounds}", file=sys.stderr)
            train(command, Path(folder) / "run", background)
            size = train([*command, "--no-async-save"], Path(folder) / "run", blocking)
            copies += time_copies(size)
    if not background.quiet_step or not background.step_beside_save:
        sys.exit("No step ran without a save under way; raise --interval.")
    if arguments.json:
        timings = {"background": asdict(background), "blocking": asdict(blocking), "copy": copies}
        print(json.dumps({"checkpoint_bytes": size, "cores": cores, **timings}, indent=2))
    else:
        machine = f"{cores} cores of {describe_processor()}"
        print(f"`{arguments.shape}`, {size / 2**20:,.0f} MiB, {machine}\n")
        print(markdown(background, blocking, copies))


if __name__ == "__main__":
    main()
