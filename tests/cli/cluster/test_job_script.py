"""examples/aurora_gpt_7b.sh: scaled down on this machine, and with stand-ins for the schedulers."""

import json
import os
import re
import shlex
import shutil
from itertools import pairwise

import pytest

from support import program, ranks
from support.scripts import write_script

SCRIPT = program.ROOT / "examples" / "aurora_gpt_7b.sh"
SMALL = {"NLAYERS": "2", "HIDDEN": "16", "NHEADS": "4", "NUM_KV_HEAD": "2", "SEQ": "16"}
SMALL |= {"FFN_HIDDEN_SIZE": "24", "TRAIN_ITER": "4", "GRAD_ACC_STEPS": "2", "EVAL_ITERS": "1"}

QSTAT = """Job Id: 7.server
    Account_Name = Project
    Resource_List.filesystems = home:eagle
    Resource_List.select = 2:ncpus=64:ngpus=4:syst
\tem=polaris
    Resource_List.walltime = 02:30:00
    tolerate_node_failures = all
"""

# Counts $RANKS or 8 ranks, and otherwise records its arguments and ends as $ENDING says.
MEGALITH = """case "$*" in *--count-ranks*) echo "${RANKS:-8}"; exit;; esac
printf '%s\\0' "$@" > words; env > variables; echo "$SAYS"
echo "{\\"event\\":\\"end\\",\\"status\\":\\"$ENDING\\"}" >> "${CKPT_DIR:-.}/metrics.jsonl"
[ -z "$SAVES" ] || { sleep 0.02; echo 4 > "$CKPT_DIR/latest_checkpointed_iteration.txt"; }
[ -z "$CANCELLED" ] || kill -TERM $PPID
[ "$ENDING" != failed ]"""


@pytest.fixture
def submit(tmp_path):
    """Runs the script around stand-ins, and gives the values of its flags."""
    write_script(tmp_path / "megalith", MEGALITH)
    write_script(tmp_path / "qstat", f"rm busy 2>/dev/null && exit 1\ncat <<'END'\n{QSTAT}END")
    for name in ["qsub", "scontrol"]:
        write_script(tmp_path / name, 'echo "$*" > resubmitted; cat > next.sh')
    usual = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MEGALITH": "megalith"}
    usual |= {"DATA_FILE_LIST": "dolma.txt", "CKPT_DIR": "run", "ENDING": "finished"}

    def run(*argv, script=SCRIPT, status=0, **variables):
        (tmp_path / "words").write_text("")
        done = ranks.launch(["bash", script, *argv], status, env=usual | variables, cwd=tmp_path)
        given = (tmp_path / "words").read_text().split("\0")
        return dict(pairwise(given)) if status == 0 else done.stderr

    return run


def test_it_trains_pauses_and_resumes_on_this_machine(tmp_path, corpus):
    (tmp_path / "my list.txt").write_text(f"1.0 {corpus} chain\n")
    secrets = {
        "WANDB_API_KEY": "hunter2",
        "HF_TOKEN": "hunter2",
        "PROXY": "http://me:hunter2@proxy",
        "https_proxy": "me:hunter2@proxy:3128",
        "SLACK_URL": "https://hooks.example/hunter2",
        "DATA_URL": "https://store.example/data?sig=hunter2",
    }
    environment = {**os.environ, **SMALL, **secrets, "MEGALITH": str(program.MEGALITH)}
    environment |= {"DATA_FILE_LIST": "my list.txt", "TOKENIZER_TYPE": "NullTokenizer"}
    environment |= {"WORLD_SIZE": "2", "TP": "2", "ZERO_STAGE": "2", "MICRO_BATCH": "2"}
    command = [SCRIPT, "--vocab-size", "256", "--device", "cpu", "--exit-interval", "3"]
    assert "with --resume resumes" in ranks.launch(command, env=environment, cwd=tmp_path).stdout
    assert "paused" not in ranks.launch(command, env=environment, cwd=tmp_path).stdout

    (folder,) = (tmp_path / "checkpoints").iterdir()
    assert re.fullmatch(r"nl2_hs16_nh4_kv2_ff24_seq16_gb4_bf16_optadamw_.*_my-list", folder.name)
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [line["iteration"] for line in lines if "event" not in line] == [1, 2, 3, 4]
    assert lines[-1]["status"] == "finished" and any((folder / "tensorboard").iterdir())
    first, second = sorted((folder / "logs").glob("[0-9]*"))
    assert "ranks: 2 on 1 host" in (first / "train.log").read_text()
    assert "successfully loaded checkpoint" in (second / "train.log").read_text()
    kept = (first / "environment.txt").read_text()
    assert "NLAYERS=2\n" in kept and "TOKENIZER_TYPE=" in kept and "hunter2" not in kept
    assert "my list.txt" in shlex.split((first / "command.txt").read_text())


def test_the_defaults_are_alcfs_and_variables_override_them(submit):
    flags = submit()
    assert (flags["--num-layers"], flags["--init-method-std"]) == ("32", "0.009882")
    assert flags["--train-iters"] == str(4673780159710 // 4096 // 64)
    assert flags["--split"] == "990,10,0"
    flags = submit(MODEL_ARCH="70B", NUM_LAYERS="10", TP="2", PP="2", OPT="muon", NO_LLAMA="1")
    assert (flags["--num-layers"], flags["--hidden-size"]) == ("10", "8192")
    assert (flags["--global-batch-size"], flags["--optimizer"]) == ("16", "muon")
    assert "--swiglu" not in flags
    assert "must divide 8 ranks" in submit(TP="3", status=2)
    assert "must be a count" in submit(SEQ="4k", status=2)


def test_on_aurora_it_runs_the_xpu_build_with_alcfs_modules_and_settings(submit, tmp_path):
    for folder in "build-xpu", "lmod/init":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "megalith").rename(tmp_path / "build-xpu" / "megalith")
    (tmp_path / "build-xpu" / "env.sh").write_text('export BUILT_WITH="$LOADED$UNSET"')
    (tmp_path / "lmod/init/bash").write_text('module() { LOADED=$*; [ "$2" != missing ]; }')
    job = {"script": shutil.copy(SCRIPT, tmp_path / "lmod"), "MEGALITH": ""}
    job |= {"PBS_JOBID": "7.aurora-pbs-0001.example", "MODULESHOME": str(tmp_path / "lmod")}
    flags = submit(**job, CCL_BCAST="ring", MPIR_CVAR_CH4_COLL_SELECTION_TUNING_JSON_FILE="x")
    assert (flags["--device"], flags["--distributed-backend"]) == ("xpu", "ccl")
    variables = (tmp_path / "variables").read_text()
    expected = {"BUILT_WITH=load frameworks", "CCL_PROCESS_LAUNCHER=pmix", "CCL_BCAST=ring"}
    assert expected <= set(variables.splitlines()) and "TUNING_JSON_FILE" not in variables
    assert "set MODULES" in submit(**job, MODULES="missing", status=2)
    assert "--device" not in submit(MEGALITH="build-xpu/megalith", PBS_JOBID="7.polaris")


def test_a_job_that_has_lost_too_many_hosts_is_resubmitted_if_it_has_saved(submit, tmp_path):
    job = {"SLURM_JOB_ID": "7", "ENDING": "failed", "status": 1}
    said = "launch: cannot go on with the remaining hosts: there is no spare"
    submit(**job, SAYS=said)
    submit(**job, SAVES="1")
    assert not (tmp_path / "resubmitted").exists()
    submit(**job, SAYS=said, SAVES="1")
    assert (tmp_path / "resubmitted").read_text() == "requeue 7\n"


def test_a_paused_pbs_job_submits_the_next(submit, tmp_path):
    job = {"PBS_JOBID": "7.server", "PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBNAME": "name"}
    job |= {"PBS_O_WORKDIR": str(tmp_path), "PBS_O_QUEUE": "prod"}
    submit(**job)
    submit(**job, ENDING="failed", status=1)
    submit(**job, ENDING="paused", NO_RESUBMIT="1")
    assert not (tmp_path / "resubmitted").exists()
    (tmp_path / "busy").touch()
    submit("--wandb-exp-name", "it's $(mine)", **job, ENDING="paused")
    assert re.sub(r" -v \S+", "", (tmp_path / "resubmitted").read_text()) == (
        "-j oe -N name -q prod -W depend=afterany:7.server -A Project "
        "-W tolerate_node_failures=all "
        "-l select=2:ncpus=64:ngpus=4:system=polaris -l walltime=02:30:00 "
        "-l filesystems=home:eagle\n"
    )
    assert submit(script="next.sh", **job)["--wandb-exp-name"] == "it's $(mine)"


def test_the_next_pbs_job_gets_the_settings_and_no_secret(submit, tmp_path):
    job = {"PBS_JOBID": "7.server", "PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBNAME": "name"}
    job |= {"PBS_O_WORKDIR": str(tmp_path), "PBS_O_QUEUE": "prod", "ENDING": "paused"}
    public = {"LR": "1e-4", "TRAIN_TOKENS": "1000000", "NCCL_IB_HCA": "a,b", "MINE": "1"}
    public |= {"EXTRA_VARIABLES": "MINE", "http_proxy": "http://proxy:3128", "WANDB_MODE": "online"}
    secret = {"WANDB_API_KEY": "k", "SLACK_URL": "https://hooks.example/k", "https_proxy": "a:b@c"}
    submit(**job, **public, **secret, HOSTFILE="hosts", CUDA_VISIBLE_DEVICES="GPU-1")
    names = re.search(r" -v (\S+)", (tmp_path / "resubmitted").read_text())[1].split(",")
    names = {name for name in names if not name.startswith(("OMP", "UCX_"))}
    assert names == {*public, "PATH", "MEGALITH", "DATA_FILE_LIST", "CKPT_DIR"}


def test_every_variable_that_it_reads_is_passed_on():
    text = SCRIPT.read_text()
    listed = set(re.search(r"settings=\((.*?)\)", text, re.S)[1].split())
    read = set(re.findall(r"\$\{?([A-Z][A-Z_0-9]*)", text))
    assert {name for name in read if not name.startswith(("PBS_", "SLURM_"))} == {
        *listed,
        "HOSTFILE",
        "MODULESHOME",
    }


def test_another_number_of_nodes_starts_no_other_run(submit, tmp_path):
    def with_checkpoint(flags):
        (tmp_path / flags["--save"] / "latest_checkpointed_iteration.txt").write_text("50")
        settings = {"--global-batch-size": {"value": int(flags["--global-batch-size"])}}
        manifest = tmp_path / flags["--save"] / "iter_0000050" / "manifest.json"
        manifest.parent.mkdir(exist_ok=True)
        manifest.write_text(json.dumps({"training": {"settings": settings}}, indent=2))
        return flags

    first = with_checkpoint(submit(CKPT_DIR=""))
    assert "GLOBAL_BATCH=64 to go on" in submit(CKPT_DIR="", RANKS="4", status=2)
    assert submit(CKPT_DIR="", RANKS="4", GLOBAL_BATCH="64") == first == submit(CKPT_DIR="")
    assert submit(CKPT_DIR="", RANKS="4", GLOBAL_BATCH="32")["--save"] != first["--save"]

    named = with_checkpoint(submit())
    assert submit(RANKS="4") == named
    assert submit(RANKS="4", LOAD="run", SAVE="branch")["--global-batch-size"] == "64"
    assert submit("--finetune", RANKS="4", LOAD="run", SAVE="new")["--global-batch-size"] == "32"
    with_checkpoint(submit(RANKS="4", GLOBAL_BATCH="32"))
    assert submit()["--global-batch-size"] == "32"
    stored = program.ROOT / "tests" / "data" / "checkpoints" / "version-1"
    assert submit(LOAD=str(stored), SAVE="old")["--global-batch-size"] == "4"


def test_fp32_inherits_no_other_precision(submit):
    assert {"--no-bf16", "--no-fp16"} <= submit(DTYPE="fp32").keys()


def test_chained_jobs_resume_after_the_first_save(submit, tmp_path):
    (tmp_path / "run").mkdir()
    tracker = tmp_path / "run" / "latest_checkpointed_iteration.txt"
    tracker.write_text("9")
    os.utime(tracker, (1, 1))
    start = ["--load-tag", "4"]
    slurm = {"SLURM_JOB_ID": "7", "ENDING": "paused"}
    assert "--resume" not in submit(*start, **slurm)
    assert "--resume" not in submit(*start, **slurm, SLURM_RESTART_COUNT="1", SAVES="1")
    assert "--resume" in submit(*start, **slurm, SLURM_RESTART_COUNT="2")

    os.utime(tracker, (1, 1))
    pbs = {"PBS_JOBID": "7.server", "PBS_ENVIRONMENT": "PBS_BATCH", "PBS_JOBNAME": "name"}
    pbs |= {"PBS_O_WORKDIR": str(tmp_path), "PBS_O_QUEUE": "prod", "ENDING": "paused"}
    assert "--resume" not in submit(*start, **pbs)
    assert "--resume" not in submit(script="next.sh", **pbs, SAVES="1")
    assert "--resume" in submit(script="next.sh", **pbs)


def test_a_slurm_job_that_was_told_to_stop_is_not_requeued(submit, tmp_path):
    submit(SLURM_JOB_ID="7", ENDING="paused", CANCELLED="1")
    (tmp_path / "run" / "stop").touch()
    submit(SLURM_JOB_ID="7", ENDING="paused")
    assert not (tmp_path / "resubmitted").exists()
