"""tests/check_gpu.py itself, with stand-ins for a card and for the programs that it runs."""

import json
import os
import subprocess
import sys

from program import MEGALITH, ROOT

# Writes the JUnit file that GoogleTest would, with another end for each type.
KERNELS = """#!/bin/sh
report=${2#*xml:}
case $1 in
  *fp32) inside='<skipped/>' ;;
  *fp16) inside='<failure/>' ;;
esac
echo "<testsuite><testcase classname='Suite' name='case'>$inside</testcase></testsuite>" >"$report"
"""
NO_TESTS = """#!/bin/sh
echo '<testsuite/>' >"${2#*xml:}"
"""
DOCTOR = """#!/bin/sh
echo '{"device": "cuda (stand-in)"}'
"""
SANITIZER = """#!/bin/sh
[ "$1" = --version ] && exec echo stand-in
shift 6
"$@"
exit 97
"""


def check(build, output, *arguments, **variables):
    command = [sys.executable, ROOT / "tests" / "check_gpu.py", "--build", build]
    command += ["--output", output, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_only_tests_that_ran_and_passed_count(tmp_path):
    (tmp_path / "tests").mkdir()
    programs = {"tests/kernels_test": KERNELS, "tests/comm_test": NO_TESTS, "megalith": DOCTOR}
    for name, text in (programs | {"compute-sanitizer": SANITIZER}).items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    names = ["kernels-memcheck", "kernels-fp32", "kernels-bf16", "kernels-fp16", "nccl"]
    done = check(tmp_path, tmp_path, *names, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 1
    record = json.loads((tmp_path / "record.json").read_text())
    assert [entry["problem"] for entry in record["checks"]] == [
        "exit status 97",
        "1 of 1 tests, first Suite.case (skipped)",
        "",
        "1 of 1 tests, first Suite.case (failed)",
        "it found no test",
    ]
    assert "parity" in record["not_run"]

    (tmp_path / "tests" / "comm_test").write_text("#!/bin/sh\nsleep 600\n")
    late = check(tmp_path, tmp_path, "nccl", "--seconds", "2")
    assert late.returncode == 1
    assert "FAILED" in late.stdout and "time" in late.stdout


def test_there_is_no_record_without_a_card(tmp_path):
    done = check(MEGALITH.parent, tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "nothing was checked" in done.stderr
    rehearsal = check(MEGALITH.parent, tmp_path, "--device", "cpu", "memory")
    assert rehearsal.returncode == 0, (tmp_path / "checks.log").read_text()
    assert not (tmp_path / "record.json").exists()
