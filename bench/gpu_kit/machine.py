"""Where the kit's files are, and what this machine has: its GPU, libraries and packages."""

import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from report import describe_processor

KIT = Path(__file__).resolve().parents[2]
PROGRAM = KIT / "bin" / "megalith"
FORTUNES = KIT / "fortunes"
CORES = len(os.sched_getaffinity(0))
MIB = 2**20


class NoGpu(Exception):
    pass


def query_gpu(fields: str) -> list[str]:
    """Of the first GPU that CUDA_VISIBLE_DEVICES allows."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if first in ("", "-1", "NoDevFiles"):
        raise NoGpu("CUDA_VISIBLE_DEVICES names no GPU")
    command = ["nvidia-smi", f"--id={first}", f"--query-gpu={fields}"]
    command.append("--format=csv,noheader,nounits")
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoGpu(f"nvidia-smi does not run: {error}") from error
    if done.returncode != 0:
        raise NoGpu(f"nvidia-smi says: {(done.stdout + done.stderr).strip()}")
    return done.stdout.strip().split(", ")


def used_gpu_bytes() -> int:
    """By all processes, since a container hides which of them is ours."""
    return int(query_gpu("memory.used")[0]) * MIB


@dataclass(frozen=True)
class Gpu:
    name: str
    compute_capability: float
    driver: str
    memory_mib: int

    @classmethod
    def find(cls) -> "Gpu":
        name, capability, driver, memory = query_gpu("name,compute_cap,driver_version,memory.total")
        return cls(name, float(capability), driver, int(memory))


def library_path() -> str:
    """NVIDIA's libraries in PyTorch's packages, and then the user's folders, as for the driver."""
    folders = [str(x) for site in sys.path for x in sorted(Path(site).glob("nvidia/*/lib"))]
    return ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))


def child_environment() -> dict[str, str]:
    cuda = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return {
        "USER": str(os.getuid()),  # PyTorch needs a name, and a container's user may have none.
        **os.environ,
        "PATH": f"{os.environ.get('PATH', os.defpath)}:{cuda}/bin",
        "LD_LIBRARY_PATH": library_path(),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As nvidia-smi counts.
        "OMP_WAIT_POLICY": "passive",
        "TORCHINDUCTOR_COMPILE_THREADS": str(max(2, CORES // 4)),
        "HF_HUB_OFFLINE": "1",
        "UCX_TLS": "self,sm",
    }


def describe_host() -> dict[str, object]:
    wanted = ("torch", "triton", "transformers", "nvidia-cublas", "nvidia-cud", "nvidia-nccl")
    packages = {x.name: x.version for x in distributions() if str(x.name).startswith(wanted)}
    return {
        "processor": describe_processor(),
        "cores": CORES,
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": dict(sorted(packages.items())),
    }
