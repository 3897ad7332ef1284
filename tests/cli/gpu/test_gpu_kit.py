"""The GPU kit: built, unpacked elsewhere and rehearsed, and misled by stand-ins for a GPU."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.program import ROOT

NVIDIA_SMI = """case $2 in
  *memory.used) cat "${0%/*}/used" ;;
  *) echo 'Stand-in, 9.0, 580, 81559' ;;
esac"""
KERNELS = """echo '[ RUN      ] Suite.Case/CUDA'
case $1 in
  *bf16) echo '[       OK ] Suite.Case/CUDA (0 ms)' ;;
  *fp32) echo '[  SKIPPED ] Suite.Case/CUDA (0 ms)' ;;
  *fp16) exec sleep 600 ;;
esac"""
SANITIZER = """while [ "${1##*/}" != kernels_test ]; do shift; done
"$@"
exit 97"""
# Plans 10,000 MiB. Its job takes FIRST at once, and LAST long after it is warm.
GROWING_PROGRAM = """used=${0%/*}/used
case $1 in
  plan) echo '{"device_bytes": 10485760000}' ;;
  preprocess) echo 500 >"$used" ;;
  train)
    echo $((500 + FIRST)) >"$used"
    seq -f ' iteration %g/100' 3
    until [ -e "$used.read" ]; do sleep 0.05; done
    echo $((500 + LAST)) >"$used"
    seq -f ' iteration %g/100' 4 100
    exec sleep 600 ;;
esac"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    subprocess.run([ROOT / "scripts" / "gpu_kit.sh"], check=True)
    archive, folder = ROOT / "build" / "gpu-kit.tar.xz", tmp_path_factory.mktemp("a kit") / "a b"
    assert archive.stat().st_size < 40 * 2**20
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return folder / "gpu-kit"


@pytest.fixture
def stand_in(kit, tmp_path):
    """A copy of the kit whose programs, and nvidia-smi, are the given scripts."""

    def make(**scripts):
        copy = tmp_path / "gpu-kit"
        shutil.copytree(kit, copy, ignore=shutil.ignore_patterns("bin", "lib", "tests"))
        (copy / "bin").mkdir()
        for name, text in {"nvidia-smi": NVIDIA_SMI, **scripts}.items():
            (copy / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (copy / "bin" / name).chmod(0o755)
        return copy

    return make


def start(kit, output, *arguments, **variables):
    path = f"{kit / 'bin'}:{Path(sys.executable).parent}:{os.defpath}"
    return subprocess.Popen(
        [kit / "run", "--output", output, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        env={"PATH": path, **variables},
    )


def parts_in(output):
    return json.loads((output / "record.json").read_text())["parts"]


def run(kit, output, *arguments, status, **variables):
    process = start(kit, output, *arguments, **variables)
    printed = process.communicate()[0]
    assert process.returncode == status, printed
    return printed


def test_the_programs_need_only_the_c_library(kit):
    for program in (kit / "bin").iterdir():
        lines = subprocess.check_output(["ldd", program], text=True).splitlines()
        outside = {line.split()[0] for line in lines if "=>" in line and str(kit) not in line}
        assert outside <= {"libc.so.6", "libm.so.6", "libresolv.so.2"}, program


def test_the_rehearsal_passes(kit, tmp_path):
    printed = run(kit, tmp_path, "--device", "cpu", status=0)
    assert "rehearsal" in printed and "nccl: it needs a GPU" in printed
    assert {path.name for path in tmp_path.iterdir()} == {"record.json", "kit.log", "summary.txt"}
    parts = parts_in(tmp_path)
    others = [name for name in parts if parts[name]["status"] != "passed"]
    assert others == ["nccl", "bert-fp16", "bert-largest", "offload", "fpdt"]
    assert len(parts["parity"]["figures"]) == 3 * 3 * 2
    engines = parts["llama-1b-packed"]["figures"]["engines"]
    assert list(engines) == ["Megalith", "torch.compile", "Megalith --fp8"]
    assert all(each["profile"]["ops"] and each["speed_ratio"] > 0 for each in engines.values())
    assert engines["Megalith"]["is_provisional"] and "1.15x*" in printed
    assert parts["llama-1b-fast"]["figures"]["engines"].popitem()[1]["speed_ratio"] > 0
    run(kit, tmp_path, "--device", "cpu", "offload", "fpdt", status=0)
    run(kit, tmp_path, "--device", "cpu", "nccl", status=1)


def test_only_tests_that_ran_and_passed_count_and_a_hang_stops_nothing(stand_in, tmp_path):
    kit = stand_in(kernels_test=KERNELS, comm_test="", **{"compute-sanitizer": SANITIZER})
    reasons = {
        "kernels-bf16": "",
        "kernels-fp32": "1 of 1 tests, first Suite.Case/CUDA (skipped)",
        "kernels-fp16": "no end after 3 s",
        "nccl": "it found no test",
        "kernels-memcheck": "exit status 97",
    }
    printed = run(kit, tmp_path, *reasons, "--part-seconds", "3", "--jobs", "1", status=1)
    parts = parts_in(tmp_path)
    for name, reason in reasons.items():
        assert parts[name]["status"] == ("failed" if reason else "passed")
        assert parts[name]["reason"].startswith(reason) and reason in printed
    assert parts["kernels-fp16"]["figures"]["others"] == {"Suite.Case/CUDA": "unfinished"}
    assert parts["parity"]["status"] == "not run"


def test_the_record_is_current_while_it_runs_and_after_its_time_is_up(stand_in, tmp_path):
    kit = stand_in(kernels_test=KERNELS, comm_test="")
    arguments = ["kernels-bf16", "kernels-fp16", "nccl", "--jobs", "1"]
    process = start(kit, tmp_path, *arguments)
    assert "passed" in process.stdout.readline()
    while parts_in(tmp_path)["kernels-fp16"]["status"] != "running":
        time.sleep(0.05)
    assert parts_in(tmp_path)["kernels-bf16"]["status"] == "passed"
    process.send_signal(signal.SIGTERM)
    assert "Unfinished (2): kernels-fp16 nccl" in process.communicate()[0]
    assert process.returncode == 1

    printed = run(kit, tmp_path, "kernels-fp16", "--seconds", "2", status=1)
    assert "Unfinished (2)" in printed and "Passed (1): kernels-bf16" in printed
    assert "another kit, device or machine" in run(kit, tmp_path, "--device", "cpu", status=2)


@pytest.mark.parametrize(
    ("first", "last", "problem"),
    [
        (10250, 10250, ""),
        (10400, 10400, "it takes 10400 MiB, and plan says 10000"),
        (9600, 9600, "it takes 9600 MiB, and plan says 10000"),
        (9900, 10100, "it grew from 9900 to 10100 MiB"),
    ],
)
def test_the_memory_check_can_fail(stand_in, tmp_path, first, last, problem):
    # The job goes on once its warm figure has been read.
    reader = f'{NVIDIA_SMI}\nread -r mib <"${{0%/*}}/used"; rm -f "${{0%/*}}/used.read"\n'
    reader += '[ "$mib" = 500 ] || touch "${0%/*}/used.read"'
    kit = stand_in(megalith=GROWING_PROGRAM, **{"nvidia-smi": reader})
    (kit / "bin" / "used").write_text("500\n")
    for path in sorted((kit / "fortunes").iterdir())[1:]:
        path.unlink()
    run(kit, tmp_path, "memory", status=int(bool(problem)), FIRST=str(first), LAST=str(last))
    assert problem in parts_in(tmp_path)["memory"]["reason"]


def test_speed_floors_are_relative_to_pytorchs_best(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from gpu_kit.benchmark import AUTOTUNED_PEER, PEER, shortfalls, with_ratios

    def problems(speed, memory):
        runs = {"Megalith": (speed, memory), PEER: (90, 100), AUTOTUNED_PEER: (100, 110)}
        engines = {
            name: {"tokens_per_second": a, "allocated_bytes": b, "parameters": 1, "floor": None}
            for name, (a, b) in runs.items()
        }
        engines["Megalith"]["floor"] = 1.15
        assert not with_ratios(engines)["Megalith"]["is_provisional"]
        return " ".join(shortfalls(with_ratios(engines), holds_floors=True))

    assert problems(116, 80) == ""
    assert "under 1.15x" in problems(114, 80)
    assert "over 0.8x" in problems(116, 81)


def test_a_wrong_loss_curve_meets_no_speed_floor(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from gpu_kit.benchmark import PEER, wrong_losses
    from gpu_kit.losses import read_losses
    from gpu_kit.task import Failure

    def problems(engine, losses):
        engines = {"Megalith": {"losses": [11, 9, 8, 7]}, engine: {"losses": losses}}
        return " ".join(wrong_losses(engines))

    assert problems("Megalith --fp8", [11, 9.1, 8.1, 7.3]) == problems(PEER, [11, 10, 9, 8]) == ""
    assert "step 2" in problems("Megalith --fp8", [11, 9.3, 8, 7])
    assert "mean loss" in problems("Megalith --fp8", [11, 9, 8, 10])
    assert "mean loss" in problems(PEER, [11, 11, 11, 11])
    assert read_losses(["lm loss: 9.0E+00 | sop loss: 5.0E-01 |"]) == [9.5]
    for lines in [[], ["lm loss: 9 |", " iteration 2/2 |"], ["lm loss: NAN |"]]:
        with pytest.raises(Failure):
            read_losses(lines)


def test_the_part_in_which_an_earlier_run_was_killed_is_unfinished(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from gpu_kit.record import RUNNING, Record
    from gpu_kit.summary import summary

    Record(tmp_path, {}, ["parity"]).reset("parity", RUNNING)
    assert summary(Record(tmp_path, {}, ["parity"]).parts) == "Unfinished (1): parity"


def test_without_a_gpu_there_is_no_record(kit, tmp_path):
    assert "--device cpu" in run(kit, tmp_path, status=2, CUDA_VISIBLE_DEVICES="")
    assert not any(tmp_path.iterdir())
