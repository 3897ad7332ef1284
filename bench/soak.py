"""Kills a training job many times, and checks that it ends with the bits of an uninterrupted run.

The job saves every step with --keep-last 1. Each kill is a SIGKILL to all its processes, aimed at
a phase that is drawn at random; what the folder then holds tells where it landed. A step runs
beside the other phases, and a kill counts as in the step only if no save was under way.
"""

import argparse
import ctypes
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import MPIEXEC, add_program_flag, positive

PHASES = ["start-up", "step", "write", "commit", "prune"]
JOB = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --max-position-embeddings 16
    --seq-length 16 --micro-batch-size 2 --global-batch-size 8 --vocab-size 64 --bf16
    --hidden-dropout 0.1 --attention-dropout 0.1 --lr 1e-3 --lr-warmup-iters 5
    --lr-decay-style cosine --lr-decay-iters 1000 --split 9,1,0 --eval-interval 4 --eval-iters 1
    --log-interval 1 --device cpu --threads 1"""
LAYOUTS = {1: "", 4: "--pipeline-model-parallel-size 2 --zero-stage 1"}
TIMINGS = {"elapsed_ms", "tokens_per_second", "peak_memory_bytes"}
TRACKER = "latest_checkpointed_iteration.txt"
ENDLESS = 10**6
TIMEOUT_SECONDS = 300
POLL_SECONDS = 0.0002
STEPS_TO_AIM = 4
"""A phase that is not seen in so many steps was too short, and the kill comes anyway."""


class SoakError(Exception):
    pass


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SoakError(problem)


def adopt_orphans() -> None:
    """Ranks then become our children when their launcher dies, so that we can wait for them."""
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def descendants() -> list[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
    family = [os.getpid()]
    for parent in family:
        family += [child for child in parents if parents[child] == parent]
    return family[1:]


def kill_all(processes: list[int]) -> None:
    """These, and then any that they had started meanwhile."""
    while processes:
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        for process in processes:
            with suppress(ChildProcessError):
                os.waitpid(process, 0)
        processes = descendants()


@dataclass(frozen=True)
class Job:
    command: list[str]
    save: Path

    @property
    def log(self) -> Path:
        return self.save.with_suffix(".log")

    def start(self, iterations: int, *flags: str) -> subprocess.Popen[bytes]:
        argv = [*self.command, f"--save={self.save}", f"--load={self.save}", *flags]
        # A killed launcher leaves its files behind, so they go where ours do.
        variables = [
            "TMPDIR",
            *(f"OMPI_MCA_btl_{name}_backing_directory" for name in ("vader", "sm")),
        ]
        with self.log.open("w") as log:
            return subprocess.Popen(
                [*argv, f"--train-iters={iterations}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | dict.fromkeys(variables, str(self.save.parent)),
            )

    def finish(self, iterations: int, *flags: str) -> None:
        status = self.start(iterations, *flags).wait(TIMEOUT_SECONDS)
        require(status == 0, f"the job ended with status {status}\n{self.log.read_text()}")

    def latest(self) -> int:
        with suppress(FileNotFoundError):
            return int((self.save / TRACKER).read_text())
        return 0

    def names(self) -> set[str]:
        with suppress(FileNotFoundError):
            return set(os.listdir(self.save))
        return set()

    def state(self) -> dict[str, Any]:
        """Of the latest checkpoint, all but the command line."""
        folder = self.save / f"iter_{self.latest():07}"
        training = json.loads((folder / "manifest.json").read_text())["training"]
        files = {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}
        require(len(files) > 0, f"{folder} holds no tensors")
        return files | {"progress": training["progress"]}

    def metrics(self) -> list[dict[str, Any]]:
        lines = map(json.loads, (self.save / "metrics.jsonl").read_text().splitlines())
        return [{key: line[key] for key in line.keys() - TIMINGS} for line in lines]


class Attempt:
    """One start of the job, up to its kill."""

    def __init__(self, job: Job, flags: list[str]) -> None:
        self.job = job
        self.first = job.latest()
        self.leftovers = job.names()
        self.launch = time.monotonic()
        self.process = job.start(ENDLESS, *flags)
        self.start_up_seconds: float | None = None

    def age(self) -> float:
        return time.monotonic() - self.launch

    def has_printed(self, text: str) -> bool:
        return text in self.job.log.read_text()

    def is_training(self) -> bool:
        return self.has_printed("before the start of training step")

    def phase_of_save(self) -> str:
        latest, names = self.job.latest(), self.job.names()
        numbered = {name: int(name[5:12]) for name in names if re.match(r"iter_\d{7}", name)}
        for name, iteration in numbered.items():
            if iteration > latest and name.endswith(".partial"):
                return "commit" if (self.job.save / name / "weights.index").exists() else "write"
        if any(numbered[name] > latest for name in numbered.keys() - self.leftovers):
            return "commit"
        has_older = any(iteration < latest for iteration in numbered.values())
        return "prune" if has_older and latest > self.first else "step"

    def pause(self) -> None:
        if self.process.poll() is not None or self.age() > TIMEOUT_SECONDS:
            raise SoakError(f"the job ended or hung by itself\n{self.job.log.read_text()}")
        time.sleep(POLL_SECONDS)

    def kill(self, aim: str, generator: random.Random, start_up_seconds: float) -> str:
        """Returns the phase in which the kill landed."""
        if aim == "start-up":
            # Its second half, since the first goes to starting MPI and touches none of our files.
            moment = generator.uniform(0.5, 1) * start_up_seconds
            while self.age() < moment and not self.is_training():
                self.pause()
            processes = descendants()
        else:
            while not self.is_training():
                self.pause()
            self.start_up_seconds = self.age()
            processes = descendants()
            armed = self.first + generator.randrange(3)
            while (latest := self.job.latest()) < armed + STEPS_TO_AIM:
                if latest >= armed and self.phase_of_save() == aim:
                    break
                self.pause()
            if aim in ("step", "write"):
                time.sleep(generator.expovariate(1000))
        # The launcher goes last, so that no rank is warned.
        kill_all(processes[::-1])
        self.process.wait()
        require(not self.has_printed("warning"), f"a kill did harm\n{self.job.log.read_text()}")
        require(self.job.latest() >= self.first, "the latest checkpoint went back")
        return self.phase_of_save() if self.is_training() else "start-up"


def check_metrics(lines: list[dict[str, Any]], uninterrupted: list[dict[str, Any]]) -> None:
    """Every line has parsed. None is missing or differs, and the run goes back only at a mark."""
    iteration = 0
    for line in lines:
        if line.get("event") == "restart":
            require(line["after_iteration"] <= iteration, f"iterations are missing before {line}")
            iteration = line["after_iteration"]
        elif "event" not in line:
            iteration += 1
            require(
                line["iteration"] == iteration, f"{line} is where iteration {iteration} should be"
            )
    results, expected = (
        {json.dumps(line, sort_keys=True) for line in log if "lm_loss" in line}
        for log in (lines, uninterrupted)
    )
    require(results == expected, f"these metrics differ: {sorted(results ^ expected)[:4]}")
    require(lines[-1].get("status") == "finished", f"the last line is {lines[-1]}")


def write_tokens(program: Path, folder: Path) -> Path:
    generator = random.Random(0)
    texts = [" ".join(map(str, generator.choices(range(63), k=40))) for _ in range(200)]
    source = folder / "text.jsonl"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    flags = f"--input={source}", f"--output-prefix={folder / 'ids'}", "--vocab-size=63"
    argv = [str(program), "preprocess", *flags, "--tokenizer-type=NullTokenizer"]
    subprocess.run(argv, check=True, capture_output=True)
    return folder / "ids_text_document"


def soak(arguments: argparse.Namespace, ranks: int, folder: Path) -> str:
    program = arguments.megalith.resolve()
    command = [*arguments.mpiexec.split(), "-n", str(ranks)] if ranks > 1 else []
    command += [str(program), "train", *JOB.split(), *LAYOUTS[ranks].split(), *arguments.flags]
    command += [f"--data-path={write_tokens(program, folder)}"]
    killed, uninterrupted = Job(command, folder / "killed"), Job(command, folder / "uninterrupted")
    saving = ["--save-interval=1", "--keep-last=1"]

    generator = random.Random(arguments.seed)
    aims = [PHASES[kill % len(PHASES)] for kill in range(arguments.kills)]
    generator.shuffle(aims)
    landed: Counter[str] = Counter()
    start_up_seconds = 0.0
    for aim in aims:
        attempt = Attempt(killed, saving)
        landed[attempt.kill(aim, generator, start_up_seconds)] += 1
        start_up_seconds = attempt.start_up_seconds or start_up_seconds

    iterations = killed.latest() + STEPS_TO_AIM + 1
    killed.finish(iterations, *saving)
    uninterrupted.finish(iterations)
    require(killed.state() == uninterrupted.state(), "the last checkpoints of the two runs differ")
    check_metrics(killed.metrics(), uninterrupted.metrics())
    names = {TRACKER, "latest_checkpoint_lineage.json", f"iter_{iterations:07}"}
    names |= {"metrics.jsonl", "settings.txt"}
    require(killed.names() == names, f"the folder holds {sorted(killed.names())}")
    counts = ", ".join(f"{phase} {landed[phase]}" for phase in PHASES)
    return f"the same bits after {arguments.kills} kills in {iterations} iterations ({counts})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=positive, default=200, help="for each job (default: 200)")
    parser.add_argument("--ranks", type=int, nargs="+", choices=LAYOUTS, default=[*LAYOUTS])
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the kills")
    parser.add_argument("--folder", help="a folder on the file system to test (default: TMPDIR)")
    parser.add_argument("--mpiexec", default=MPIEXEC, help="the launcher, with its flags")
    parser.add_argument("flags", nargs="*", help="more flags for train, after --")
    add_program_flag(parser)
    arguments = parser.parse_args()
    adopt_orphans()
    print(f"seed {arguments.seed}", flush=True)
    for ranks in arguments.ranks:
        job = f"{ranks} rank{'s' if ranks > 1 else ''}"
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            try:
                print(f"{job}: {soak(arguments, ranks, Path(folder).resolve())}", flush=True)
            except SoakError as error:
                sys.exit(f"{job}: {error}")
            finally:
                kill_all(descendants())


if __name__ == "__main__":
    main()
