"""The launch command: with made-up allocations, stand-in launchers, and real ones on this machine.

No other host is ever contacted: lines for several hosts are only printed, or given to stand-ins.
test_slurm.py has the real srun.
"""

import json
import os
import shlex
import signal
import subprocess

import pytest

from support import program, ranks
from support.ranks import with_each_mpi
from support.scripts import write_script

VERSIONS = {
    "openmpi": "mpirun (Open MPI) 5.0.3",
    "hydra": "HYDRA build details:",
    "intel": "Intel(R) MPI Library for Linux* OS, Version 2021.11",
    "pals": "mpiexec version 1.2.12 revision d3dd612f9372 built Apr 12 2023",
}
CORES = len(os.sched_getaffinity(0))
AWKWARD = [
    "two words",
    "",
    "it's",
    '"',
    "$(touch made)",
    "`touch made`",
    "a;b",
    "*",
    "~",
    "x\ny",
    "é",
]
SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "nid[008-010],gpu[1,3]-a",
    "SLURM_JOB_CPUS_PER_NODE": "64(x3),128(x2)",
    "SLURM_GPUS_ON_NODE": "4",
}


class Site:
    """A folder of stand-in launchers, and an environment without any scheduler's variables."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = []
        self.variables = {"PATH": f"{folder}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
        self.install("openmpi")

    def install(self, kind, name="mpiexec", body="printf '%s\\0' \"$@\""):
        answer = f"[ \"$1\" = --version ] && echo '{VERSIONS.get(kind)}' && exit"
        write_script(self.folder / name, f"{answer}\n{body}")
        mpi = "openmpi" if kind == "openmpi" else "mpich"
        self.program = ranks.linked_with(mpi, program.MEGALITH)

    def file(self, text, encoding="utf-8"):
        (self.folder / "hosts").write_bytes(text.encode(encoding))
        return str(self.folder / "hosts")

    def run(self, *argv, status=0, **variables):
        command = [*self.prefix, str(self.program), "launch", *map(str, argv)]
        return ranks.launch(command, status, env=self.variables | variables, cwd=self.folder)

    def line(self, *flags, command=("train",), **variables):
        """The launcher's command line, up to the program."""
        argv = shlex.split(self.run("--dry-run", *flags, *command, **variables).stdout)
        assert argv[-len(command) - 1 :] == [str(self.program.resolve()), *command]
        return " ".join(argv[: -len(command) - 1])

    def refusal(self, *argv, **variables):
        return self.run("--dry-run", *argv, status=2, **variables).stderr


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_this_machine_gets_a_rank_for_each_gpu(site):
    assert site.line() == ""
    assert site.line(CUDA_VISIBLE_DEVICES="0,1,3").startswith("mpiexec -n 3 ")
    assert site.line(command=["train", "--device", "cpu"], CUDA_VISIBLE_DEVICES="0,1") == ""
    assert site.line(command=["train", "--device", "CPU"], CUDA_VISIBLE_DEVICES="0,1") == ""
    (site.folder / "job.args").write_text("--device cuda @inner.args")
    (site.folder / "inner.args").write_text("--device=cpu")
    for command, ranks_started in (["@job.args"], "1"), (["@job.args", "--device", "auto"], "2"):
        done = site.run("--count-ranks", "train", *command, CUDA_VISIBLE_DEVICES="0,1")
        assert done.stdout.split() == [ranks_started]
    line = site.line("-n", 8, WORLD_SIZE="8")
    assert line.startswith("mpiexec -n 8 ") and line.endswith("--bind-to none")
    assert "--host" not in line


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a slots=4\nb.example slots=2\n", "utf-8"),
        ("# ours\r\n\r\n  a\tslots = 4  # first\r\nb.example slots=2 max_slots=8", "utf-8-sig"),
        ("a:4\r\nidle:0\r\nb.example:2\r\n", "utf-16"),
        ("a\na\nb.example\na\nb.example\na\n", "utf-8"),
        ("a slots=3\rb.example max-slots=2\ra\r", "utf-8"),
    ],
)
def test_host_files_are_read_in_common_encodings(site, text, encoding):
    line = site.line("--hostfile", site.file(text, encoding))
    assert line.startswith("mpiexec -n 6 ") and "--host a:4,b.example:2 " in line


@pytest.mark.parametrize(
    "line", ["b slots=four", "b 4", "b gpus=4", "-oProxy", "b,c", "b:2 slots=2"]
)
def test_a_bad_line_of_a_host_file_is_named(site, line):
    message = site.refusal("--hostfile", site.file(f"a\n{line}\n"), "train")
    assert "line 2 of" in message and line in message


def test_ranks_fill_the_hosts_in_order_without_oversubscribing(site):
    hosts = ["--hostfile", site.file("a slots=4\nb slots=4\nc slots=4\n")]
    assert "--host a:4,b:2 " in site.line("-n", 6, *hosts)
    assert "--host a:2,b:2,c:2 " in site.line("--ranks-per-node=2", *hosts)
    assert "--ranks-per-node 5" in site.refusal("-n", 13, *hosts, "train")
    assert "--host a:3,b:2 " in site.line("-n", 5, "--hostfile", site.file("a\nb\n"))
    assert "lists no host" in site.refusal("--hostfile", site.file("# none\n"), "train")


def test_spare_nodes_get_no_ranks(site):
    hosts = ["--hostfile", site.file("a slots=4\nb slots=4\nc slots=4\n")]
    assert "--host a:4,b:4 " in site.line("--spare-nodes", 1, *hosts)
    assert "stay idle" in site.run("--dry-run", "--spare-nodes", 1, *hosts, "train").stderr
    assert "more than the 8 ranks" in site.refusal("--spare-nodes", 1, "-n", 9, *hosts, "train")
    assert "leaves none of the job's 3 hosts" in site.refusal("--spare-nodes", 3, *hosts, "train")


@pytest.mark.parametrize(
    ("kind", "launcher", "flag", "entry"),
    [
        ("openmpi", "mpiexec", "--hostfile ", "{} slots=12"),
        ("hydra", "mpiexec", "-f ", "{}:12"),
        ("intel", "mpiexec", "-f ", "{}"),
        ("pals", "mpiexec", "--hostfile ", "{}"),
        ("openmpi", "srun", "--nodelist=", "{}"),
    ],
)
def test_a_list_of_hosts_too_long_for_an_argument_goes_into_a_file(
    site, kind, launcher, flag, entry
):
    site.install(kind, launcher)
    names = [f"x{number}c0s0b0n0.hostmgmt.cm.cluster.example" for number in range(8192)]
    flags = ["--launcher", launcher, "-ppn", 12, "--hostfile", site.file("\n".join(names))]
    given = site.run(*flags, "train", TMPDIR=str(site.folder)).stdout.replace("\0", " ")
    (file,) = site.folder.glob("megalith-hosts-*")
    assert given.startswith("-n 98304 ") and f" {flag}{file} " in given
    assert file.read_text().splitlines() == [entry.format(name) for name in names]


def test_open_mpi_forwards_variables_by_name_only(site):
    line = site.line("--hostfile", site.file("a\nb\n"), WANDB_API_KEY="secret", NCCL_DEBUG="INFO")
    assert all(f"-x {name} " in line for name in ["PATH", "WANDB_API_KEY", "NCCL_DEBUG"])
    assert "secret" not in line


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        ("openmpi", f"--use-hwthread-cpus --map-by ppr:1:node:PE={CORES}"),
        ("hydra", f"mpiexec -n 2 -bind-to hwthread:{CORES} -hosts a:1,b:1"),
        ("intel", "mpiexec -n 2 -hosts a,b -ppn 1"),
        ("pals", f"mpiexec -n 2 --ppn 1 --depth {CORES} --cpu-bind depth"),
    ],
)
def test_each_launcher_binds_the_ranks_of_a_pbs_job(site, kind, ending):
    site.install(kind)
    assert site.line(PBS_NODEFILE=site.file("a\nb\n")).endswith(ending)


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        ("openmpi", "--bind-to none"),
        ("hydra", "-bind-to none -hosts a:2,b:2"),
        ("pals", "--ppn 2 --cpu-bind none"),
    ],
)
def test_gpu_ranks_are_left_to_bind_themselves_near_their_gpus(site, kind, ending):
    """Blocks in rank order would be wrong on Polaris, whose first GPU is near the last cores."""
    site.install(kind)
    assert site.line(PBS_NODEFILE=site.file("a\nb\n"), CUDA_VISIBLE_DEVICES="0,1").endswith(ending)


@pytest.fixture
def aurora(site):
    """Runs the program where /sys and /dev show six Intel GPUs, three each near cores 0 and 1."""
    if not os.sched_getaffinity(0) >= {0, 1}:
        pytest.skip("needs cores 0 and 1")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("cannot make a mount namespace")
    files = {"dev/null": ""}
    for gpu in range(6):
        own = {"vendor": "0x8086", "class": "0x038000", "local_cpulist": str(gpu // 3)}
        own |= dict.fromkeys([f"drm/renderD{gpu}", "drm/card0/gt/gt0", "drm/card0/gt/gt1"], "")
        folder = f"sys/bus/pci/devices/000{gpu // 3}:1{gpu}:00.0"
        files |= {f"{folder}/{name}": text for name, text in own.items()}
        files[f"dev/dri/renderD{gpu}"] = ""
    for name, text in files.items():
        (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (site.folder / name).write_text(text)
    mounts = "mount -B /dev/null dev/null && mount -R dev /dev && mount -B sys /sys"
    site.install("pals")
    site.variables["PBS_NODEFILE"] = site.file("a\nb\n")
    site.prefix = ["unshare", "--mount", "sh", "-c", mounts + ' && exec "$@"', "sh"]
    return site


@pytest.mark.parametrize(
    ("hierarchy", "mask", "expected"),
    [
        ("FLAT", "", "-n 24 --ppn 12 --cpu-bind none"),
        ("COMPOSITE", "", "-n 24 --ppn 12 --cpu-bind none"),
        ("FLAT", "1,7", "-n 4 --ppn 2 --cpu-bind list:0:1"),
        ("COMPOSITE", "4.1", "-n 2 --ppn 1 --cpu-bind list:1"),
        ("COMPOSITE", "1,4", "-n 8 --ppn 4 --cpu-bind none"),
    ],
)
def test_each_visible_tile_of_an_aurora_node_gets_a_rank(aurora, hierarchy, mask, expected):
    variables = {"ZE_FLAT_DEVICE_HIERARCHY": hierarchy, "ZE_AFFINITY_MASK": mask}
    assert aurora.line(command=["train", "--device", "xpu"], **variables) == f"mpiexec {expected}"


def test_doctor_counts_the_tiles_of_an_aurora_node(aurora):
    command = [*aurora.prefix, aurora.program, "doctor", "--json", "--only-fast-paths"]
    variables = {"PATH": os.environ["PATH"], "ZE_AFFINITY_MASK": "0,1,2"}
    report = json.loads(ranks.launch(command, 2, env=variables, cwd=aurora.folder).stdout)
    assert report["gpus"].startswith(
        "6 Intel GPUs with 12 tiles, of which ZE_AFFINITY_MASK leaves 3"
    )
    assert "scripts/build_xpu.sh" in report["problems"][0]


def test_a_pbs_job_gets_a_rank_for_each_gpu_and_forwards_no_gpu_ids(site):
    site.install("pals")
    job = {"PBS_NODEFILE": site.file("a\nb\n" * 32), "NCPUS": "0"}
    line = site.line(CUDA_VISIBLE_DEVICES="GPU-1,GPU-2,GPU-3,GPU-4", **job)
    assert line == "env -u CUDA_VISIBLE_DEVICES mpiexec -n 8 --ppn 4 --cpu-bind none"
    uneven = site.file("a:1\nb:2\n")
    assert "the same number of ranks on every host" in site.refusal("--hostfile", uneven, "train")


def test_a_slurm_job_is_started_by_srun(site):
    assert site.line(**SLURM, SLURM_NTASKS="5", SLURM_TASKS_PER_NODE="1(x5)", SLURM_PROCID="0") == (
        "srun -n 20 --nodes=5 --ntasks-per-node=4 --kill-on-bad-exit=1 --export=ALL "
        "--mpi=pmix --cpus-per-task=16 --cpu-bind=none"
    )
    assert site.line(**SLURM, command=["train", "--device", "cpu"]).endswith("=64 --cpu-bind=cores")
    assert "--mpi" not in site.line(**SLURM, SLURM_MPI_TYPE="pmix_v4")
    assert "--ranks-per-node 5" in site.refusal("-n", 21, "train", **SLURM)
    hosts = "nid008:4,nid009:4,nid010:4,gpu1-a:4,gpu3-a:4"
    assert f"--host {hosts} " in site.line("--launcher", "mpiexec", **SLURM)
    site.install("hydra")
    job = {"SLURM_NODELIST": "c[1-2]", "SLURM_TASKS_PER_NODE": "3(x2)"}
    assert site.line(**job).startswith("srun -n 2 --nodes=2 --ntasks-per-node=1 ")
    assert site.line(**job, SLURM_NTASKS="6").endswith(
        "=3 --kill-on-bad-exit=1 --export=ALL --mpi=pmi2 --cpu-bind=none"
    )
    assert site.line(**job, SLURM_GPUS_PER_NODE="a100:2").startswith("srun -n 4 ")
    assert "c[2-1]" in site.refusal("train", SLURM_NODELIST="c[2-1]")


def test_the_launcher_of_another_mpi_is_skipped_or_refused(site):
    ours = site.program
    site.install("hydra")
    site.program = ours
    assert site.line("-n", 2).startswith("mpiexec.openmpi -n 2 ")
    assert "Open MPI" in site.refusal("-n", 2, "--launcher", site.folder / "mpiexec", "train")


def test_arguments_survive_quoting_when_run_and_when_printed(site):
    argv = ["-n", 2, "--launcher-args", "--tag-output  -v", "train", *AWKWARD]
    given = site.run(*argv).stdout.split("\0")[:-1]
    assert given[-len(AWKWARD) - 4 :] == [
        "--tag-output",
        "-v",
        str(site.program.resolve()),
        "train",
        *AWKWARD,
    ]
    line = site.run("--dry-run", *argv).stdout
    rerun = ranks.launch(["sh", "-c", line], env=site.variables, cwd=site.folder)
    assert rerun.stdout.split("\0")[:-1] == given
    assert not (site.folder / "made").exists()
    assert "--flag=:" in site.refusal("-n", 2, "train", "--wandb-exp-name", ":")
    assert "needs a command" in site.refusal("-n", 2)


def test_signals_and_the_exit_status_pass_through(site):
    site.install("openmpi", body="trap 'exit 42' USR1; echo ready; while :; do sleep 0.05; done")
    command = [site.program, "launch", "-n", "2", "train"]
    with subprocess.Popen(command, env=site.variables, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.wait(60) == 42


@with_each_mpi
def test_real_launchers_train_on_a_pbs_job_of_this_machine(trainer, tmp_path, mpi):
    (tmp_path / "nodes").write_text("localhost\nlocalhost\n")
    model = (
        "--num-layers 1 --hidden-size 8 --num-attention-heads 2 --vocab-size 257 --train-iters 2"
    )
    metrics = tmp_path / "a run's $metrics.jsonl"
    argv = [str(ranks.linked_with(mpi, program.MEGALITH)), "launch", "train"]
    argv += trainer.arguments(model, "--device cpu --metrics-file", metrics)
    environment = {**os.environ, "PBS_NODEFILE": str(tmp_path / "nodes"), "WORLD_SIZE": "2"}
    assert "ranks: 2 on 1 host" in ranks.launch(argv, env=environment).stderr
    assert json.loads(metrics.read_text().splitlines()[-1])["status"] == "finished"
    ranks.launch([*argv, "--no-such-flag"], status=2, env=environment)
