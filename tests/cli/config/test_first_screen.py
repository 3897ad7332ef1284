"""What a new user sees first: the errors, the help, the completion and the start of a run."""

import json
import os
import pty
import re
import select
import subprocess

import pytest

from support.program import MEGALITH, refused, run
from support.ranks import run as run_on_ranks
from support.token_files import write_tokens

MODEL = "--num-layers 2 --hidden-size 16 --num-attention-heads 2 --seq-length 8 --vocab-size 64"
JOB = f"{MODEL} --micro-batch-size 2 --lr 0.01 --eval-iters 0 --train-iters 4".split()


@pytest.fixture
def job(tmp_path):
    write_tokens(tmp_path / "tokens", [[i * 7 % 61 for i in range(999)]] * 4)
    return [*JOB, "--data-path", tmp_path / "tokens", "--split", "1"]


def problems_of(done):
    message = done.stderr.split("megalith: error: ")[1]
    listed = re.findall(r"(?m)^  - (.*)", message)
    assert f"{len(listed)} problems:" in message
    return listed


def assert_each_named(listed, flags):
    assert len(listed) == len(flags), listed
    for problem, flag in zip(listed, flags, strict=True):
        assert flag in problem, listed


@pytest.mark.parametrize("command", ["train", "plan"])
def test_every_problem_is_listed_once(command, job, tmp_path):
    config = tmp_path / "ds.json"
    config.write_text(json.dumps({"gradient_cliping": 1, "bf16": {"enabled": False}, "oops": 1}))
    wrong = f"""--num-layer 3 --no-such-flag 1 2 --seed x --batch-size 4 --bf16 --deepspeed
        --deepspeed_config {config} --tensor-model-parallel-size 3 --min-lr 1 --save {tmp_path}/run
        --weight-decay-incr-style linear --train-range-to-skip 3"""
    named = """--num-layers? --no-such-flag --seed --batch-size --bf16 gradient_clipping? oops
        --tensor-model-parallel-size --min-lr --start-weight-decay --train-range-to-skip"""
    assert_each_named(problems_of(run(command, job, wrong.split(), status=2)), named.split())
    assert not (tmp_path / "run").exists()


def test_ranks_list_the_problems_once(job):
    wrong = ["--num-layer", 3, "--global-batch-size", 6]
    done = run_on_ranks(2, "train", job, wrong, status=2)
    assert done.stderr.count("megalith: error: ") == 1
    assert_each_named(problems_of(done), ["--num-layers?", "2 data-parallel ranks"])


def test_an_empty_command_line_names_all_that_is_needed():
    needed = """--vocab-size --seq-length --num-layers --hidden-size --num-attention-heads
        --micro-batch-size --train-iters --lr"""
    assert_each_named(problems_of(run("train", status=2)), needed.split())


def test_a_misspelt_flag_is_not_also_missing():
    flags = [word.replace("--hidden-size", "--hiden-size") for word in JOB]
    assert "problems" not in run("plan", flags, status=2).stderr


@pytest.mark.parametrize("command", ["train", "plan"])
def test_a_model_that_is_refused_is_read_once(command):
    """A second reading would find the pipe empty, and report that too."""
    done = run(command, JOB, "--model-config", "/dev/stdin", input='{"a": x}', status=2)
    assert "/dev/stdin" in done.stderr and "problems" not in done.stderr


@pytest.mark.parametrize(
    "slip, named",
    [
        ("--world-sise 4 --pipeline-model-parallel-size 2", "--world-size?"),
        ("--world-size x --pipeline-model-parallel-size 2", "--world-size takes"),
        ("--world-size 4 --pipeline-model-paralel-size 2", "--pipeline-model-parallel-size?"),
        ("--world-size 4 --pipeline-model-parallel-size", "needs a value"),
        ("--no-train-iters --train-iters x --lr-decay-iters 2", "--train-iters takes"),
        ("--sav absent --load absent", "--save?"),
        ("--fp16 --bf16", "exclude each other"),
    ],
)
def test_a_problem_neither_causes_nor_hides_another(slip, named):
    done = run("plan", JOB, "--seed=x", "--global-batch-size=4", slip.split(), status=2)
    assert_each_named(problems_of(done), ["--seed", named])


SUGGESTIONS = {
    "--num_layers": "--num-layers",
    "--Seq-Len": "--seq-length",
    "--seqlength": "--seq-length",
    "--micro-batch": "--micro-batch-size",
    "--lr-wramup-iter": "--lr-warmup-iters",
    "--position-embedding-kind": None,
    "--embedded-layernorm": None,
    "--kv-layernorm": None,
    "--fp12": None,
    "--adam-beta7": None,
    "--min-position-embeddings": None,
    "--tie-embeddings-and-output-weights": None,
    "--enable-bias-linear": None,
}


def test_a_suggestion_keeps_the_meaning():
    listed = problems_of(run("plan", JOB, list(SUGGESTIONS), status=2))
    offered = [re.search(r"did you mean (.*)\?", problem) for problem in listed]
    assert [found and found[1] for found in offered] == list(SUGGESTIONS.values())


def test_values_are_read_as_python_reads_them():
    def settings(flags):
        return json.loads(run("plan", JOB, "--json", flags.split()).stdout)["settings"]

    assert settings("--train-iters 220_000 --lr 1_0e-0_3 --normalization RMSNorm") == settings(
        "--train-iters 220000 --lr 0.01 --normalization rmsnorm"
    )
    bad = ["--seed=_1", "--train-iters=1_", "--hidden-size=1__6", "--lr=0_.1", "--min-lr=+-0"]
    assert len(problems_of(run("plan", JOB, bad, status=2))) == len(bad)


def test_a_run_opens_with_a_summary_and_what_was_given(job, tmp_path):
    printed = run("train", job, "--save", tmp_path / "run").stdout
    opening = printed.split("[after dataloaders")[0]
    assert len(opening.splitlines()) < 30
    count = int(re.search(r"number of parameters: (\d+)", opening)[1])
    assert f"model:  gpt of {count:,} parameters in fp32: 2 layers, hidden size 16" in opening
    assert f"data:   {tmp_path}/tokens, in samples of 8 tokens" in opening
    assert re.search(r"layout: 1 rank\nmemory: [\d.]+ MiB", opening)
    given = {word for word in [*job, "--save"] if str(word).startswith("--")}
    assert set(re.findall(r"(?m)^  (--\S+) \.", opening)) == given

    stored = (tmp_path / "run" / "settings.txt").read_text()
    assert re.search(r"--adam-beta1 \.+ 0.9  \[default\]", stored)
    again = run("train", job, "--save", tmp_path / "two", "--print-settings").stdout
    assert (tmp_path / "two" / "settings.txt").read_text() in again


def test_a_settings_file_of_the_user_is_kept(job, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "settings.txt").write_text("my notes")
    assert "is left as it is" in run("train", job, "--save", tmp_path / "run").stderr
    assert (tmp_path / "run" / "settings.txt").read_text() == "my notes"


@pytest.mark.parametrize(
    ("flags", "iterations"),
    [
        ("--train-iters 20", list(range(2, 21, 2))),
        ("--log-interval 100", [4]),
        ("--train-iters 1000 --exit-interval 3", [3]),
        ("--log-interval 3", [3]),
    ],
)
def test_a_short_run_shows_its_loss(job, flags, iterations):
    printed = run("train", job, flags.split()).stdout
    assert list(map(int, re.findall(r"iteration +(\d+)/.*lm loss: \d", printed))) == iterations


def test_load_tag_works_wherever_load_does(job, tmp_path):
    folder = tmp_path / "run"
    run("train", job, "--save", folder, "--save-interval", 2, "--train-iters", 30)
    null = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 63]
    for command in [
        ["eval", "--data-path", tmp_path / "tokens"],
        ["generate", *null, "--prompt", "1 2", "--max-new-tokens", 7, "--temperature", 0.1],
        ["export", "--output", tmp_path / "exported"],
        ["inspect", "--json"],
    ]:
        tagged = run(command, "--load", folder, "--load-tag", "global_step2").stdout
        assert tagged == run(command, "--load", folder / "iter_0000002").stdout
        assert tagged != run(command, "--load", folder).stdout
        refused(command, "--load", folder, "--load-tag", 3, naming="no checkpoint")


def test_help_is_short_and_leads_to_every_flag():
    for command in run("help", "completions").stdout.split()[:-1]:
        overview = run("help", command).stdout
        assert overview == run(command, "--help").stdout
        assert len(overview.splitlines()) <= 60, command

    def flags_in(*topic):
        return set(re.findall(r"(?m)^  (--\S+)", run("help", "train", *topic).stdout))

    topics = run("help", "train").stdout.split("Topics:\n")[1].split("\n\n")[0]
    found = [flags_in(topic) for topic in re.findall(r"\S+(?: \S+)*", topics)]
    assert set().union(*found) == flags_in("all") > flags_in("moe") > {"--num-experts"}
    assert flags_in("--lr") == {"--lr"}
    assert "--zero-stage" in flags_in("fsdp")
    refused("help", "train", "zebra", naming="lists the topics")
    refused("help", "trian", naming="did you mean train?")
    assert run("help", "help").stdout == run("help", "--help").stdout == run("help").stdout


SHELLS = {
    "bash": (["bash", "--norc", "-i"], ""),
    "zsh": (["zsh", "-f", "-i"], "autoload -U compinit; compinit -u -D; "),
}

COMPLETED = {
    "megalith prepro": "preprocess",
    "megalith help tra": "train",
    "megalith train --num-attention-hea": "--num-attention-heads",
    "megalith train --recompute-granularity sel": "selective",
    "megalith launch -n 2 train --global-batch-s": "--global-batch-size",
    "megalith eval --load only": "only_file",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(shell, tmp_path):
    (tmp_path / "only_file").touch()
    argv, set_up = SHELLS[shell]
    terminal, side = pty.openpty()
    environment = os.environ | {"PATH": f"{MEGALITH.parent}:{os.environ['PATH']}", "TERM": "xterm"}
    environment |= {"EDITOR": "", "VISUAL": "", "HISTFILE": ""}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], side)
    process = subprocess.Popen(
        argv, cwd=tmp_path, env=environment, **streams, start_new_session=True
    )

    def answer_to(keys):
        os.write(terminal, keys.encode())
        shown = ""
        while not (found := re.search(r"<<([^$]*?)>>", shown)):
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096).decode()
        return found[1]

    try:
        show = 'show() { echo "<<$*>>"; }'
        answer_to(f"{set_up}source <(megalith completion {shell}); {show}; show ready\n")
        for typed, word in COMPLETED.items():
            # Ctrl-A goes to the start of the completed line.
            assert answer_to(f"{typed}\t\x01show \n") == f"{typed.rsplit(' ', 1)[0]} {word}"
    finally:
        process.kill()
        process.wait()
