"""Parts that run checks which exist outside the kit: the test programs, pytest and the doctor.

A test that is skipped has not passed, and neither has a suite in which no test is found.
"""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from .machine import KIT, PROGRAM
from .process import Process
from .task import Argument, Failure, Task, Unavailable, exit_report, require

PYTHON = Path(sys.executable)
GOOGLE_TEST_RESULT = re.compile(r"\[ +(?P<result>RUN|OK|FAILED|SKIPPED) +\] (?P<test>\w+\.[\w/]+)")
PYTEST_RESULT = re.compile(r".*::(?P<test>\S+) (?P<result>PASSED|FAILED|SKIPPED|ERROR)")


def require_packages(*names: str) -> None:
    if missing := [name for name in names if not find_spec(name)]:
        raise Unavailable(f"it needs the Python packages {', '.join(missing)}")


def sanitizer(task: Task, tool: str) -> list[str]:
    """The prefix for a command; none in a rehearsal."""
    if not task.gpu:
        return []
    if not shutil.which("compute-sanitizer", path=task.environment["PATH"]):
        raise Unavailable("it needs compute-sanitizer on the PATH")
    # The tool cannot see where a tensor ends inside the arena.
    task.environment["MEGALITH_SEPARATE_TENSORS"] = "1"
    # The libraries' own probing fails harmlessly, and we check the status of each call of ours.
    command = f"compute-sanitizer --error-exitcode 97 --report-api-errors no --tool {tool}"
    # NVIDIA's kernels synchronise in ways that the other tools do not follow.
    return (command if tool == "memcheck" else f"{command} --kernel-name kns=megalith").split()


def judge_tests(task: Task, process: Process, pattern: re.Pattern[str]) -> None:
    """From the lines as they come, which also name the test in which a program crashed or hung."""
    try:
        task.finish(process)
    finally:
        matches = filter(None, (pattern.match(line) for _, line in process.lines))
        results = {match["test"]: match["result"] for match in matches}
        others = {
            test: "unfinished" if result == "RUN" else result.lower()
            for test, result in results.items()
            if result not in ("OK", "PASSED")
        }
        task.note("passed", len(results) - len(others))
        task.note("others", others)
    if others:
        test, result = next(iter(others.items()))
        raise Failure(f"{len(others)} of {len(results)} tests, first {test} ({result})")
    require(process.status == 0, exit_report(process))
    require(results, "it found no test")


def run_test_program(task: Task, name: str, tests: str, under: Iterable[str] = ()) -> None:
    flags = f"--gtest_filter={tests} --gtest_also_run_disabled_tests --gtest_color=no"
    judge_tests(task, task.start(*under, KIT / "bin" / name, flags), GOOGLE_TEST_RESULT)


def kernels(task: Task, precision: str, tool: str = "") -> None:
    tests = f"*/CUDA_{precision}" if task.gpu else f"CopyTest.*_{precision}"
    run_test_program(task, "kernels_test", tests, sanitizer(task, tool) if tool else [])


def kernel_races(task: Task) -> None:
    """The kernels whose threads share the most memory. A rehearsal runs their plainest CPU form."""
    suites = ["AttentionTest", "CrossEntropyTest", "NormTest"]
    tests = ":".join(f"{x}.*/{'CUDA' if task.gpu else 'SCALAR'}_bf16" for x in suites)
    run_test_program(task, "kernels_test", tests, sanitizer(task, "racecheck"))


def nccl(task: Task) -> None:
    if not task.gpu:
        raise Unavailable("it needs a GPU")
    run_test_program(task, "comm_test", "Nccl.*")


def doctor(task: Task, flags: str = "") -> None:
    # At this length a call of cuDNN keeps the most scores that any does: 2^32.
    command = "doctor --json --seq-length 32768 --device"
    process = task.finish(task.start(PROGRAM, command, task.device, flags))
    require(process.stdout, exit_report(process))
    report = json.loads(process.stdout)
    task.note("report", report)
    require(report["ok"] and process.status == 0, "; ".join(report["problems"]))
    if task.gpu and task.gpu.compute_capability == 9.0:
        unused = [path["name"] for path in report["fast_paths"] if not path["used"]]
        require(not unused, f"Hopper should take every fast path, but not: {'; '.join(unused)}")


def bert_shapes(task: Task, selection: str) -> None:
    """The whole shapes of tests/data/bert-shapes.tsv against transformers, under memcheck."""
    if not task.gpu and selection != "fp32":
        raise Unavailable("it needs a GPU")
    require_packages("pytest", "transformers", "safetensors", "sentencepiece", "numpy")
    train = shlex.join([*sanitizer(task, "memcheck"), str(PROGRAM)])
    wrapper = task.folder / "megalith"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = train ] && exec {train} "$@" --device {task.device}\n'
        f'exec {shlex.quote(str(PROGRAM))} "$@"\n'
    )
    wrapper.chmod(0o755)
    task.environment |= {"MEGALITH": str(wrapper), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if task.gpu:
        task.environment["WHOLE_SHAPES"] = "1"
    tests = Argument(f"test_a_shape and {selection if task.gpu else '128-51'}")
    pytest = [PYTHON, "-m pytest -v -p no:cacheprovider --basetemp", task.folder / "tests"]
    process = task.start(pytest, KIT / "tests/cli/models/test_bert.py", "-k", tests)
    judge_tests(task, process, PYTEST_RESULT)
