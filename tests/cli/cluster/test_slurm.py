"""Real Slurm, with three nodes on this machine: launch, signals, time limits and nodes that die."""

import os
import re
import shlex

import pytest

from support import program, ranks
from support.slurm import started_cluster
from support.training import DROPOUT, LLAMA, Log, assembled, saving

MEGALITH = ranks.linked_with("openmpi", program.MEGALITH).resolve()
SCRIPT = program.ROOT / "examples" / "aurora_gpt_7b.sh"
ENDLESS = [LLAMA, DROPOUT, "--num-layers 1 --threads 1 --device cpu --train-iters 1000000"]
ENDLESS += ["--micro-batch-size 1 --global-batch-size 6 --seq-length 8 --log-interval 1000"]


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.reset()
    yield running_cluster
    running_cluster.run("scancel", "--me")


def assert_same_run(folder, whole):
    """The checkpoints and metrics of two runs, which may have had any layouts."""
    for part in "weights", "optimizer":
        ours, theirs = (
            {name: tensor.numpy().tobytes() for name, tensor in assembled(each, part).items()}
            for each in (folder, whole)
        )
        assert ours == theirs
    ours, theirs = (
        {step["iteration"]: (step["lm_loss"], step["grad_norm"]) for step in log.steps}
        for log in (Log.read(each / "metrics.jsonl") for each in (folder, whole))
    )
    assert ours == theirs


def last_iteration(folder):
    return int((folder / "latest_checkpointed_iteration.txt").read_text())


def test_launch_counts_the_gpus_of_salloc_from_the_login_node(cluster):
    command = ["salloc", "-N3", "--gres=gpu:2", MEGALITH, "launch", "--count-ranks", "train"]
    assert cluster.run(*command) == "6\n"


@pytest.mark.parametrize(
    ("options", "flags", "hosts"),
    [
        ("-n4 --gpus-per-task=1 --export=NONE", "", "1122"),
        ("-n2 --gpus-per-task=2", "", "1122"),
        ("--gres=gpu:2 --gpu-bind=single:1", "", "1122"),
        ("--gpus=4", "--spare-nodes 1", "11"),
        ("--gres=gpu:2", "-n 4 --ranks-per-node 3", "1112"),
    ],
)
def test_each_rank_sees_its_hosts_gpus_and_the_scripts_variables(
    cluster, tmp_path, options, flags, hosts
):
    (tmp_path / "job.sh").write_text(f"""#!/bin/bash
        export OWN=yes
        line=$({MEGALITH} launch --dry-run {flags} train)
        ${{line% * train}} sh -c 'echo rank $SLURM_PROCID $(uname -n) $CUDA_VISIBLE_DEVICES $OWN'
        """)
    log = cluster.submit("-N2", "--exclusive", *options.split(), "job.sh", cwd=tmp_path).finish()
    expected = [f"rank {rank} node{host} 0,1 yes" for rank, host in enumerate(hosts)]
    assert sorted(re.findall("(?m)^rank.*", log)) == expected


@ranks.with_each_mpi
def test_scancel_pauses_the_ranks_of_srun(cluster, trainer, tmp_path, mpi):
    """Open MPI starts through PMIx, and MPICH through PMI-2."""
    line = [ranks.linked_with(mpi, program.MEGALITH).resolve(), "launch", "train"]
    line += trainer.arguments(ENDLESS, "--save run --save-interval 2 --keep-last 1")
    job = cluster.submit("-N2", "--wrap", shlex.join(map(str, line)), cwd=tmp_path)
    job.wait_for_save()
    cluster.run("scancel", "--signal=USR1", job.number)
    log = job.finish()
    assert "ranks: 2 on 2 hosts" in log and "exiting program after receiving SIGUSR1" in log
    assert "leaves this job" not in log and "did not report" not in log


def test_a_spare_takes_the_place_of_a_node_that_dies(cluster, trainer, tmp_path):
    """The ranks notice it long before Slurm does."""
    cluster.give_up_on_nodes_after(300)
    flags = [ENDLESS, "--zero-stage 1 --save-interval 5 --keep-last 1"]
    line = [MEGALITH, "launch", "--max-restarts", "5", "--spare-nodes", "1", "train"]
    line += trainer.arguments(flags, "--save run --kill-switch-file stop")
    line += ["--distributed-timeout-minutes", "0.1"]
    job = cluster.submit("-N3", "--no-kill", "--wrap", shlex.join(map(str, line)), cwd=tmp_path)
    job.wait_for_save()
    cluster.unplug(2)
    job.wait_for("going on with")
    job.wait_for_save()
    (tmp_path / "stop").touch()
    job.wait_for("Detected kill switch")
    cluster.boot_unplugged()  # Slurm ends no job until it has heard from the node or given up.
    assert re.search("no answer from node2\n.*going on with 2 ranks on 2 hosts", job.finish())

    stop = ["--exit-interval", last_iteration(tmp_path / "run")]
    whole = [saving(tmp_path / "whole"), stop]
    ranks.run(2, "train", trainer.arguments(flags, whole))
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_job_chain_survives_its_time_limit_and_a_dead_node_unattended(cluster, corpus, tmp_path):
    """Here Slurm is the first to notice the node, and there is no spare."""
    cluster.give_up_on_nodes_after(10)
    (tmp_path / "list.txt").write_text(f"1.0 {corpus} chain\n")
    variables = {"NLAYERS": "1", "HIDDEN": "16", "HEADS": "4", "NUM_KV_HEAD": "2", "SEQ": "8"}
    variables |= {"FFN_HIDDEN_SIZE": "24", "GRAD_ACC_STEPS": "2", "TRAIN_ITERS": "1000000"}
    variables |= {"MEGALITH": str(MEGALITH), "DATA_FILE_LIST": "list.txt", "NO_TENSORBOARD": "1"}
    variables |= {"TOKENIZER_TYPE": "NullTokenizer", "SAVE_INTERVAL": "5", "LOG_INTERVAL": "1000"}
    variables |= {"EVAL_ITERS": "1", "LR_WARMUP_FRAC": "0", "MAX_RESTARTS": "1"}
    flags = "--vocab-size 256 --device cpu --threads 1 --keep-last 1 --reproducible-sums"
    flags = [*flags.split(), *DROPOUT.split()]
    # With this margin, a job of ten minutes pauses after one iteration, and one of an hour goes on.
    margin = ["--exit-margin-in-mins", "10"]
    options = ["-N3", "--no-kill", "--time=10"]
    job = cluster.submit(*options, SCRIPT, *flags, *margin, cwd=tmp_path, SAVE="run", **variables)
    job.wait_for("exiting program before the job's time limit")
    cluster.run(
        "sh", "-c", f"until scontrol update job {job.number} TimeLimit=60; do sleep 1; done"
    )
    job.wait_for("successfully loaded checkpoint")
    job.wait_for("successfully saved", job.log.count("successfully saved") + 2)
    cluster.unplug(3)
    job.wait_for("ranks: 2 on 2 hosts")
    job.wait_for_save()
    (tmp_path / "run" / "stop").touch()
    assert "no answer from node3" in job.finish() and int(job.field("RestartCnt")) >= 1

    stop = ["--exit-interval", str(last_iteration(tmp_path / "run"))]
    alone = os.environ | variables | {"SAVE": "whole", "GLOBAL_BATCH": "6"}
    ranks.launch([SCRIPT, *flags, *stop], env=alone, cwd=tmp_path)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
