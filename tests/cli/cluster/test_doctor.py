"""The doctor: alone, on an emulated GPU, on several ranks, and on two hosts."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from support import program, ranks
from support.emulated_gpu import EMULATED, needs_cuda
from support.ranks import with_each_mpi

DOCTOR = ["doctor", "--device", "cpu"]
COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_receive"]
LIBRARIES = {"openmpi": "Open MPI", "mpich": "MPICH"}
TWO_HOSTS = Path(__file__).with_name("two_hosts.sh")


def healthy(done):
    """Asserts a report of several ranks in which every check passed, and returns it."""
    report = json.loads(done.stdout)
    assert report["ok"] and report["problems"] == []
    assert [each["name"] for each in report["collectives"] if each["ok"]] == COLLECTIVES
    assert all(each["bytes_per_second"] > 0 for each in report["collectives"])
    assert all(each["ok"] and each["difference"] <= 1e-5 for each in report["layouts"])
    names = " ".join(each["name"] for each in report["layouts"])
    assert all(kind in names for kind in ["ZeRO 3", "tensor", "Ulysses", "context", "pipeline"])
    return report


def test_one_process_reports_the_build_features():
    text = program.run(DOCTOR).stdout
    assert all(part in text for part in ["oneDNN", "MPI", "zstd", "GFLOP/s", "Every check passed."])
    report = json.loads(program.run(DOCTOR, "--json").stdout)
    assert report["ok"] and report["transport"] == "none"
    differences = {each["name"]: each["difference"] for each in report["precisions"]}
    assert differences["fp32"] == 0 and differences["bf16"] > 0 and differences["fp16"] > 0
    assert [rank["host"] for rank in report["ranks"]] == [socket.gethostname()]


def test_a_device_that_cannot_be_opened_is_part_of_the_report():
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = program.run("doctor", "--json", "--device", "cuda", status=2, env=hidden)
    report = json.loads(done.stdout)
    assert not report["ok"] and "--device cuda" in report["problems"][0]


def fast_paths(monkeypatch, faults=""):
    """The report, and what the doctor printed to standard error."""
    monkeypatch.setattr("support.program.MEGALITH", EMULATED)
    monkeypatch.setenv("EMULATED_FAULTS", faults)
    flags = ["--device", "cuda", "--only-fast-paths", "--seq-length", 80, "--json"]
    done = program.run("doctor", flags, status=1 if faults else 0)
    return json.loads(done.stdout), done.stderr


@needs_cuda
def test_correct_fast_paths_pass_and_are_all_used(monkeypatch):
    report, _ = fast_paths(monkeypatch)
    names = " ".join(path["name"] for path in report["fast_paths"])
    kinds = ["causal", "packed", "grouped", "window", "80 tokens", "dropout", "FP8", "experts"]
    assert report["ok"] and all(kind in names for kind in kinds)
    assert [path["name"] for path in report["fast_paths"] if not path["used"]] == []


@needs_cuda
@pytest.mark.parametrize(
    ("faults", "signs"),
    [
        ("window,fp8", ["window", "FP8"]),
        ("backward", ["backward", "dropout"]),
        ("gemm", ["bf16", "experts"]),
    ],
)
def test_a_wrong_fast_path_is_caught_and_no_other_is_blamed(monkeypatch, faults, signs):
    report, errors = fast_paths(monkeypatch, faults)
    for path in report["fast_paths"]:
        assert path["ok"] != any(sign in path["name"] for sign in signs), path
    assert not report["ok"] and "gave wrong values" in errors and "do not train" in errors


@pytest.mark.parametrize(("count", "mpi"), [(3, "openmpi"), (4, "mpich")])
def test_several_ranks_pass_every_check(count, mpi):
    done = ranks.run(count, DOCTOR, "--json", "--distributed-backend", "nccl", mpi=mpi)
    report = healthy(done)
    assert report["transport"].startswith(LIBRARIES[mpi]) and len(report["ranks"]) == count
    assert done.stderr.count(f"falling back to {LIBRARIES[mpi]}") == 1
    threads = int(report["device"].removeprefix("cpu (").split()[0])
    assert threads <= max(1, len(os.sched_getaffinity(0)) // count)


@with_each_mpi
def test_ranks_on_separate_hosts_train_as_one_process_does(mpi):
    isolated = ["unshare", "--net", "--mount", TWO_HOSTS]
    trial = subprocess.run([*isolated, "true"], capture_output=True, encoding="utf-8")
    if trial.returncode != 0:
        pytest.skip(f"cannot make network namespaces: {trial.stderr}")
    hosts = "10.0.0.1:1,10.0.0.2:1"
    flags = {
        "openmpi": ["--host", hosts, "--mca", "plm_rsh_agent", TWO_HOSTS],
        "mpich": [
            "-hosts",
            hosts,
            "-iface",
            "hub",
            "-launcher",
            "rsh",
            "-launcher-exec",
            TWO_HOSTS,
        ],
    }
    argv = ranks.command(2, DOCTOR, "--json", mpi=mpi, launcher_flags=flags[mpi])
    over_tcp = {"OMPI_MCA_btl": "self,tcp", "UCX_TLS": "self,tcp"}
    done = ranks.launch([*isolated, *argv], env={**os.environ, **over_tcp})
    assert [rank["host"] for rank in healthy(done)["ranks"]] == ["host1", "host2"]
    assert "ranks: 2 on 2 hosts" in done.stderr
    assert int(done.stderr.split()[-1]) > 100e6, "the bandwidth tests alone send more"
