"""Runs jobs on a real Slurm cluster, which slurm_cluster.sh makes on this machine."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import ranks
from support.background_jobs import eventually

SCRIPT = Path(__file__).with_name("slurm_cluster.sh")
NODES = 3
NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
OVER_TCP = {"OMPI_MCA_btl": "self,vader,tcp", "UCX_TLS": "self,tcp"}


class Cluster:
    def __init__(self, folder, init):
        self.folder = folder
        self.init = init
        self.unplugged = []

    def run(self, *command, cwd=None, **variables):
        """Runs a command on the login node, and returns its output."""
        enter = ["nsenter", f"--target={self.init}", *NAMESPACES, "env", "-C", cwd or self.folder]
        own = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
        own |= OVER_TCP | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        return ranks.launch([*map(str, [*enter, *command])], env=own | variables).stdout

    def submit(self, *arguments, cwd, **variables):
        """The job's output goes to the file `log` in `cwd`."""
        flags = ["--parsable", "--output=log", "--open-mode=append"]
        number = self.run("sbatch", *flags, *arguments, cwd=cwd, **variables).strip()
        return BatchJob(self, number, cwd / "log")

    def unplug(self, node):
        self.run(SCRIPT, "unplug", node)
        self.unplugged.append(node)

    def give_up_on_nodes_after(self, seconds):
        self.run("sed", "-i", f"s/^SlurmdTimeout=.*/SlurmdTimeout={seconds}/", "slurm.conf")
        self.run("scontrol", "reconfigure")

    def boot_unplugged(self):
        while self.unplugged:
            self.run(SCRIPT, "boot", self.unplugged.pop())

    def reset(self):
        self.run("scancel", "--me")
        self.boot_unplugged()
        idle = f"{NODES} idle\n"
        eventually(lambda: self.run("sinfo", "-h", "-o", "%D %T") == idle, interval=0.25)


class BatchJob:
    def __init__(self, cluster, number, log_file):
        self.cluster = cluster
        self.number = number
        self.log_file = log_file

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def field(self, name):
        command = ["squeue", "-h", "-t", "all", "-j", self.number, "-O", f"{name}:100"]
        return self.cluster.run(*command).strip()

    def has_ended(self):
        return self.field("State") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def wait_for(self, text, count=1):
        eventually(lambda: self.log.count(text) >= count or self.has_ended(), 300, interval=0.25)
        assert self.log.count(text) >= count, self.log

    def wait_for_save(self):
        self.wait_for("successfully saved", self.log.count("successfully saved") + 1)

    def finish(self):
        """Asserts that it succeeds, and returns its log."""
        eventually(self.has_ended, 300, interval=0.25)
        assert self.field("State") == "COMPLETED", self.log
        return self.log


@contextmanager
def started_cluster(folder):
    if not shutil.which("slurmd", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("Slurm is not installed")
    isolated = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode != 0:
        pytest.skip("cannot make namespaces")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*isolated, SCRIPT, "start", str(NODES)], cwd=folder, **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        init = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
        yield Cluster(folder, init)
