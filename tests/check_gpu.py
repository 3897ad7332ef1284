"""Checks the CUDA device on a real card, and writes a record of what it found.

Each check is a process of its own, and several run at once. One that fails stops no other. One
that is skipped, finds no test or runs out of time has not passed. The exit status is 0 only if
all have passed. It needs a build with the tests, and the packages of tests/requirements.txt.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
CLI = ROOT / "tests" / "cli"
# The libraries' own probing fails harmlessly, and we check the status of each call of ours.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "97", "--report-api-errors", "no"]
# NVIDIA's kernels synchronise in ways that the last two tools do not follow.
OUR_KERNELS = ["--kernel-name", "kns=megalith"]
TOOLS = {"memcheck": [], "racecheck": OUR_KERNELS, "synccheck": OUR_KERNELS}


@dataclass(frozen=True)
class Check:
    name: str
    source: str
    """A file of tests/cli, or a test program of the build."""
    selection: str
    """For pytest's -k, or GoogleTest's filter."""
    tool: str = ""
    """Of compute-sanitizer."""
    is_optional: bool = False
    """Those run only when they are named, and then alone, as they fill the card."""
    needs_gpu: bool = False
    """There is nothing of it to rehearse."""


def checks_for(device):
    """The slowest first."""
    on_gpu = device == "cuda"

    def kernels(precision):
        return f"*/CUDA_{precision}" if on_gpu else f"*Norm*_{precision}"

    ours, bert = "card_checks.py", "test_bert_jobs.py"
    largest = "4-2048-512"
    return [
        Check("bert-largest", bert, f"test_a_shape and {largest}", "memcheck", needs_gpu=True),
        Check("bert-fp16", bert, f"test_a_shape and fp16 and not {largest}", "memcheck"),
        Check("bert-fp32", bert, "test_a_shape and fp32", "memcheck"),
        Check("kernels-memcheck", "kernels_test", kernels("bf16"), "memcheck"),
        Check("beyond-2-31", ours, "test_beyond"),
        *(Check(f"kernels-{x}", "kernels_test", kernels(x)) for x in ["fp32", "bf16", "fp16"]),
        *(Check(tool, ours, "test_sanitized", tool) for tool in TOOLS),
        Check("parity", ours, "test_parity"),
        Check("cudnn", ours, "test_cudnn"),
        Check("bitwise", ours, "test_repeat"),
        Check("tuning", ours, "test_graphs or test_a_tuned"),
        Check("fp8", ours, "test_fp8_follows"),
        Check("memory", ours, "test_planned"),
        Check("shared-card", ours, "test_ranks"),
        Check("nccl", "comm_test", "Nccl.*", needs_gpu=True),
        Check("offload", ours, "test_offloaded", is_optional=True),
        Check("fpdt", ours, "test_fpdt", is_optional=True),
    ]


@dataclass
class Outcome:
    name: str
    problem: str = ""
    """Empty if it has passed."""
    seconds: float = 0
    tests: list = field(default_factory=list)

    def __str__(self):
        verdict = f"FAILED: {self.problem}" if self.problem else f"passed {len(self.tests)} tests"
        return f"{self.name:<18}{self.seconds:>5.0f} s  {verdict}"


def read_tests(report):
    """From the JUnit file that both pytest and GoogleTest write."""
    tests = []
    for case in ElementTree.parse(report).iter("testcase"):
        result = "passed"
        if case.find("skipped") is not None or case.get("status") == "notrun":
            result = "skipped"
        if case.find("failure") is not None or case.find("error") is not None:
            result = "failed"
        figures = {entry.get("name"): entry.get("value") for entry in case.iter("property")}
        name = f"{case.get('classname').rpartition('.')[2]}.{case.get('name')}"
        tests.append({"name": name, "result": result, **figures})
    return tests


def problem_of(status, tests):
    if others := [test for test in tests if test["result"] != "passed"]:
        first = others[0]
        return f"{len(others)} of {len(tests)} tests, first {first['name']} ({first['result']})"
    if status != 0:
        return f"exit status {status}"
    return "" if tests else "it found no test"


def run_until(deadline, command, log, environment):
    """The exit status, or None if time ran out. Nothing of the command is left running."""
    with log.open("w") as output:
        child = subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    try:
        return child.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


@dataclass(frozen=True)
class Runner:
    device: str
    build: Path
    logs: Path
    deadline: float

    def prefix(self, check):
        if not check.tool or self.device != "cuda":
            return []
        return [*SANITIZER, "--tool", check.tool, *TOOLS[check.tool]]

    def write_wrapper(self, check, path):
        """A stand-in for the program, which trains on the device and under the check's tool."""
        program = str(self.build / "megalith")
        train = shlex.join([*self.prefix(check), program])
        path.write_text(
            f'#!/bin/sh\n[ "$1" = train ] && exec {train} "$@" --device {self.device}\n'
            f'exec {shlex.quote(program)} "$@"\n'
        )
        path.chmod(0o755)
        return path

    def command(self, check, report, scratch):
        if check.source.endswith(".py"):
            pytest = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"]
            pytest += [f"--basetemp={scratch / 'tests'}", f"--junitxml={report}"]
            return [*pytest, "-o", "junit_family=legacy", CLI / check.source, "-k", check.selection]
        program = self.build / "tests" / check.source
        flags = [f"--gtest_filter={check.selection}", f"--gtest_output=xml:{report}"]
        return [*self.prefix(check), program, *flags, "--gtest_also_run_disabled_tests"]

    def environment(self, check, scratch):
        program = self.build / "megalith"
        added = {"MEGALITH_CHECKED_DEVICE": self.device, "OMP_WAIT_POLICY": "passive"}
        if check.tool:
            program = self.write_wrapper(check, scratch / "megalith")
            added["MEGALITH_SEPARATE_TENSORS"] = "1"
        if self.device == "cuda":
            added["WHOLE_SHAPES"] = "1"
        return {**os.environ, **added, "MEGALITH": str(program)}

    def attempt(self, check, scratch):
        """The problem, and the tests."""
        if time.monotonic() >= self.deadline:
            return "no time was left for it", []
        if self.prefix(check) and not shutil.which(SANITIZER[0]):
            return f"{SANITIZER[0]} is not on the PATH", []
        report, log = scratch / "report.xml", self.logs / f"{check.name}.log"
        command = self.command(check, report, scratch)
        status = run_until(self.deadline, command, log, self.environment(check, scratch))
        if status is None:
            return "it ran out of time", []
        tests = read_tests(report) if report.exists() else []
        return problem_of(status, tests), tests

    def run(self, check):
        start = time.monotonic()
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                problem, tests = self.attempt(check, Path(scratch))
        except (OSError, ElementTree.ParseError) as error:
            problem, tests = str(error), []
        outcome = Outcome(check.name, problem, round(time.monotonic() - start, 1), tests)
        print(f"{outcome}\n", end="", flush=True)
        return outcome


def hash_of(paths, base):
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(f"{path.relative_to(base)}\0{path.stat().st_size}\0".encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()


def source_hash():
    """Of the files that make the program. It needs no git, which a copy may lack."""
    paths = [ROOT / "CMakeLists.txt", *(ROOT / "cmake").rglob("*"), *(ROOT / "src").rglob("*")]
    return hash_of([x for x in paths if x.is_file() and "__pycache__" not in x.parts], ROOT)


def output_of(*command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return done.stdout.strip() or done.stderr.strip()


def describe(build, device):
    """What the record says beside the results. Exits if the program cannot open the device."""
    program = build / "megalith"
    printed = output_of(program, "doctor", "--json", "--device", device)
    try:
        doctor = json.loads(printed)
    except ValueError:
        doctor = {}
    if not str(doctor.get("device")).startswith(device):
        sys.exit(f"{program} cannot use --device {device}, so nothing was checked:\n{printed}")
    query = "--query-gpu=name,memory.total,driver_version"
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "source_sha256": source_hash(),
        "program_sha256": hashlib.sha256(program.read_bytes()).hexdigest(),
        "card_and_driver": output_of("nvidia-smi", query, "--format=csv,noheader"),
        "compute_sanitizer": output_of(SANITIZER[0], "--version").splitlines()[-1],
        **{package: version(package) for package in ["torch", "transformers"]},
        "doctor": doctor,
    }


def parse_arguments():
    names = [check.name for check in checks_for("cuda")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "checks", nargs="*", help=f"of {', '.join(names)} (default: all but the last two)"
    )
    parser.add_argument(
        "--device",
        choices=["cuda", "cpu"],
        default="cuda",
        help="cpu rehearses this script at tiny sizes, and writes no record",
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument(
        "--output", type=Path, help="gets record.json and checks.log (default: BUILD/gpu-check)"
    )
    parser.add_argument("--seconds", type=float, default=540, help="for all (default: 540)")
    parser.add_argument("--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) // 2))
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(names):
        parser.error(f"there is no check {min(unknown)}; choose from {', '.join(names)}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def run_all(checks, runner, jobs):
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = list(pool.map(runner.run, [x for x in checks if not x.is_optional]))
    return outcomes + [runner.run(check) for check in checks if check.is_optional]


def main():
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    build, on_gpu = arguments.build.resolve(), arguments.device == "cuda"
    record = describe(build, arguments.device)
    everything = checks_for(arguments.device)
    names = arguments.checks or [check.name for check in everything if not check.is_optional]
    chosen = [x for x in everything if x.name in names and (on_gpu or not x.needs_gpu)]
    output = arguments.output or build / "gpu-check"
    output.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.device, build, Path(folder), deadline)
        outcomes = run_all(chosen, runner, arguments.jobs)
        logs = sorted(Path(folder).glob("*.log"))
        texts = (f"==== {log.stem}\n{log.read_text(errors='replace')}" for log in logs)
        (output / "checks.log").write_text("".join(texts))

    failed = [outcome.name for outcome in outcomes if outcome.problem]
    not_run = [check.name for check in everything if check not in chosen]
    print(f"{len(outcomes) - len(failed)} of {len(outcomes)} passed; see {output / 'checks.log'}")
    print(f"Not run: {', '.join(not_run) or 'none'}")
    if on_gpu:
        record |= {"failed": failed, "not_run": not_run, "checks": list(map(vars, outcomes))}
        (output / "record.json").write_text(json.dumps(record, indent=1) + "\n")
        print(f"The record is {output / 'record.json'}")
    else:
        print("This was a rehearsal on the CPU: it says nothing of a GPU, and leaves no record.")
    sys.exit(1 if failed or not outcomes else 0)


if __name__ == "__main__":
    main()
