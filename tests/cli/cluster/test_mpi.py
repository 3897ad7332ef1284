"""Real ranks under both MPIs: collectives, launchers, and how a job ends."""

import os
import socket

import pytest

from support import program, ranks
from support.ranks import with_each_mpi


def probe(count, scenario, mpi):
    return ranks.run(count, scenario, mpi=mpi, path=ranks.PROBE)


@with_each_mpi
@pytest.mark.parametrize("count", [3, 4])
def test_every_collective_gives_exact_values(count, mpi):
    assert probe(count, "collectives", mpi).stderr == ""


def test_collectives_that_are_staged_in_host_memory_give_exact_values():
    assert probe(3, "staged_collectives", "openmpi").stderr == ""


@pytest.mark.parametrize(("count", "mpi"), [(9, "mpich"), (11, "openmpi")])
def test_a_large_group_gives_exact_values_and_every_rank_the_same_bits(count, mpi):
    assert probe(count, "tree_collectives", mpi).stdout == "1 result\n"


@with_each_mpi
def test_groups_are_the_axes_of_the_mesh(mpi):
    sums = probe(6, "axes", mpi).stdout.splitlines()
    assert sums == ["1 6", "1 9", "5 6", "5 9", "9 6", "9 9"]


def test_sums_of_bf16_are_rounded_once():
    assert probe(3, "rounding", "openmpi").stdout == "258\n"


def test_a_message_may_exceed_2_gib():
    assert probe(2, "huge_message", "openmpi").stdout == "7\n"


@with_each_mpi
def test_only_rank_0_prints(mpi):
    done = probe(3, "chatter", mpi)
    assert (done.stdout, done.stderr) == ("output of rank 0\n", "note of rank 0\n")


@with_each_mpi
def test_a_bad_flag_is_reported_once(mpi):
    message = ranks.refused(3, "train", "--no-such-flag", naming="--no-such-flag", mpi=mpi)
    assert "rank 1" not in message


@with_each_mpi
def test_a_failure_of_all_ranks_is_reported_once_with_transfers_in_flight(mpi):
    message = ranks.refused(3, "all_fail_in_flight", naming=[], status=1, mpi=mpi, path=ranks.PROBE)
    assert message.startswith("the planted failure\n")


@with_each_mpi
@pytest.mark.parametrize(
    ("scenario", "status"),
    [
        ("one_fails_while_others_wait", 2),
        ("one_fails_in_flight", 1),
        ("one_fails_last", 2),
        ("one_fails_together", 2),
    ],
)
def test_a_failure_of_one_rank_names_it_and_ends_the_job(scenario, status, mpi):
    naming = f"rank 1 on {socket.gethostname()}: the planted failure"
    ranks.refused(3, scenario, naming=naming, status=status, mpi=mpi, path=ranks.PROBE)


def test_a_command_for_one_process_runs_once(tmp_path):
    (tmp_path / "text.jsonl").write_text('{"text": "1 2 3"}\n')
    flags = ["--input", tmp_path / "text.jsonl", "--tokenizer-type", "NullTokenizer"]
    flags += ["--vocab-size", 10, "--output-prefix"]
    alone = program.run("preprocess", flags, tmp_path / "alone")
    launched = ranks.run(3, "preprocess", flags, tmp_path / "launched")
    assert "only rank 0 of the 3 ranks does the work" in launched.stderr
    assert launched.stdout.count("\n") == alone.stdout.count("\n")
    tokens = [path.read_bytes() for path in sorted(tmp_path.glob("*.bin"))]
    assert len(tokens) == 2 and tokens[0] == tokens[1]


@with_each_mpi
def test_the_launcher_of_another_mpi_is_refused(mpi):
    (other,) = set(ranks.MPIS) - {mpi}
    argv = ranks.command(2, "train", mpi=mpi)
    argv[-2] = str(ranks.linked_with(other, program.MEGALITH))
    assert "finds no others" in ranks.launch(argv, status=2).stderr


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"])
def test_several_ranks_that_mpi_does_not_join_are_refused(variable):
    environment = {**os.environ, **ranks.SETTINGS, variable: "4"}
    program.refused("train", naming=[f"{variable}=4", "mpiexec"], env=environment)


@pytest.mark.parametrize("job", ["SLURM_JOB_ID", "PBS_JOBID"])
def test_a_plain_process_in_a_batch_script_runs(job):
    environment = {**os.environ, job: "7", "SLURM_NTASKS": "8", "WORLD_SIZE": "8"}
    assert program.run("--version", env=environment).stdout.startswith("megalith ")
