"""Input beyond a limit is refused by name, in little time and memory."""

import gzip
import json
import os
import resource
import shutil
import struct
import subprocess
import sys

import pytest

from support.program import ROOT, command, refused, run

MIB = 2**20
CORPUS = ROOT / "tests/data/megatron/corpus_a_text_document"
JOB = """--num-layers 1 --hidden-size 8 --num-attention-heads 1 --seq-length 4 --vocab-size 1000
--micro-batch-size 1 --train-iters 1 --lr 1e-3 --count 1"""
SAMPLES = ["samples", *JOB.split(), "--data-path", CORPUS]
PREPROCESS = ["preprocess", "--input", "text", "--output-prefix", "out"]
WITH_JSON = [*PREPROCESS, "--tokenizer-type", "HFTokenizer", "--tokenizer-model"]
EXPORT = ["export", "--load", ".", "--output", "out"]
LLAMA = {"model_type": "llama", "num_hidden_layers": 1}

# Linux starts a child's peak from its parent's, so the parent must be small.
WATCHER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("a" * 40 + "b")
    return tmp_path


def refused_cheaply(*arguments, naming, mebibytes=150, **options):
    """The limit is on CPU time, so a busy machine does not matter."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", WATCHER, *command(*arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (20, 20)),
        **options,
    )
    assert done.returncode == 2, done.stderr[:2000]
    assert all(part in done.stderr for part in naming), done.stderr[:2000]
    assert len(done.stderr) < 2000
    assert 1024 * int(done.stdout.split()[-1]) < mebibytes * MIB


def sparse(path, size, start=b""):
    path.write_bytes(start)
    os.truncate(path, size)


def safetensors(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


READERS = {
    "flags": (["train", "@big"], "big", 16),
    "deepspeed": ([*SAMPLES, "--deepspeed", "--deepspeed_config", "big"], "big", 16),
    "data list": (["samples", *JOB.split(), "--data-file-list", "big"], "big", 64),
    "hosts": (["launch", "--dry-run", "--hostfile", "big", "train"], "big", 64),
    "tokenizer": ([*WITH_JSON, "big"], "big", 256),
    "sentencepiece": (
        [*PREPROCESS, "--tokenizer-type=Llama2Tokenizer", "--tokenizer-model=big"],
        "big",
        256,
    ),
    "words": ([*PREPROCESS, "--vocab-file", "big"], "big", 256),
    "config": (EXPORT, "config.json", 16),
    "manifest": (EXPORT, "manifest.json", 256),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_huge_or_endless_file(folder, reader):
    arguments, name, limit = READERS[reader]
    sparse(folder / name, limit * MIB + 1)
    refused_cheaply(arguments, naming=[name, f"{limit} MiB"])
    (folder / name).unlink()
    (folder / name).symlink_to("/dev/zero")
    refused_cheaply(arguments, naming=[name, f"{min(limit, 64)} MiB"])


@pytest.mark.parametrize("reader", ["deepspeed", "tokenizer", "config", "manifest"])
def test_deep_nesting(folder, reader):
    arguments, name, _ = READERS[reader]
    (folder / name).write_text('{"a":' + "[" * 10**6 + "]" * 10**6 + "}")
    refused_cheaply(arguments, naming=[name, "deep"])


@pytest.mark.parametrize(
    ("reader", "text", "naming"),
    [
        ("flags", "@big\n" + "# note\n" * 10**4, "includes itself"),
        ("flags", "@big " + "a " * 200_000, "words"),
        ("flags", "a " * (2**20 + 1), "words"),
        ("flags", "--" + "x" * 10**6, "unknown flag"),
        ("deepspeed", '{"a": [' + "0," * 200_000 + "0]}", "unknown key a"),
        ("data list", "\n" * (2**22 + 1), "lines"),
    ],
    ids=["loop", "growing loop", "many words", "long word", "long line", "many lines"],
)
def test_settings_that_would_take_long(folder, reader, text, naming):
    (folder / "big").write_text(text)
    refused_cheaply(READERS[reader][0], naming=["big", naming])


@pytest.mark.parametrize(
    ("hosts", "tasks"),
    [
        ("n[0-99999999999]", "1"),
        ("n[0-999999999]", "1"),
        ("n[" + "0" * 50_000 + "-999999]", "1"),
        ("n" + "[1]" * 30_000, "1"),
        ("n1", ",".join(["1(x1000000)"] * 5000)),
    ],
    ids=["past 32 bits", "many", "long names", "deep", "counts"],
)
def test_huge_slurm_lists(hosts, tasks):
    variables = os.environ | {"SLURM_JOB_NODELIST": hosts, "SLURM_TASKS_PER_NODE": tasks}
    refused_cheaply("launch", "--dry-run", "train", naming=["list"], env=variables)


def test_an_endless_line(folder):
    (folder / "text").write_bytes(gzip.compress(b'{"text": "') + gzip.compress(b"a" * MIB) * 20_000)
    null = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 9, "--workers", 2]
    refused_cheaply(PREPROCESS, null, naming=["line 1", "256 MiB"], mebibytes=256 + 100)
    assert [path.name for path in folder.iterdir()] == ["text"]


def steps(kind, members, step, count):
    return {kind: {"type": "Sequence", members: [step] * count}}


def replace(content):
    return {"type": "Replace", "pattern": {"String": "a"}, "content": content}


def split(expression):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": expression}}}


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        (split(r"(a+)+\d|(a|aa)+$"), "retry-limit"),
        (split(r"\p{Morse}"), "not supported"),
        (steps("normalizer", "normalizers", replace("aaaa"), 30), "64 times"),
        ({"normalizer": replace("a" * 257)}, "256 bytes"),
        (steps("pre_tokenizer", "pretokenizers", {"type": "Digits"}, 1000), "64 steps"),
        ({"model": {"vocab": {"a": 16_000_000}, "merges": []}}, "ids unused"),
        ({"model": {"vocab": {"a" * 20_000: 0}, "merges": []}}, "16384 bytes"),
        ({"model": {"vocab": [["a", 0]], "unk_id": 1e300}}, "whole number"),
    ],
)
def test_a_tokenizer_that_would_blow_up(folder, change, naming):
    plain = {"model": {"vocab": {"a": 0, "b": 1}, "merges": []}}
    (folder / "t.json").write_text(json.dumps(plain | change))
    refused_cheaply(WITH_JSON, "t.json", naming=[naming])


def test_counts_that_exceed_their_files(folder):
    (folder / "a.bin").touch()
    (folder / "a.idx").write_bytes(b"MMIDIDX\0\0" + struct.pack("<QBqq", 1, 8, 2**60, 2**60))
    refused_cheaply("samples", JOB.split(), "--data-path", "a", naming=["a.idx", "cut off"])

    (folder / "config.json").write_text(json.dumps(LLAMA))
    weights = folder / "model.safetensors"
    sparse(weights, 2**33, struct.pack("<Q", 2**32))
    refused_cheaply(EXPORT, naming=[weights.name, "100000000"])
    for shape in [[2**40, 2**40], [1e300], [0.5], [2**64 - 1]]:
        weights.write_bytes(
            safetensors({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}})
        )
        refused_cheaply(EXPORT, naming=[weights.name, "tensor w"])

    weights.write_bytes(safetensors({}))
    mixture = {"model_type": "mixtral", "num_hidden_layers": 16_000, "num_local_experts": 4000}
    (folder / "config.json").write_text(json.dumps(mixture))
    refused_cheaply(EXPORT, naming=["too few"])


def test_a_named_pipe_in_place_of_a_token_file(folder):
    shutil.copy(f"{CORPUS}.idx", "a.idx")
    os.mkfifo("a.bin")
    refused("samples", JOB.split(), "--data-path", "a", naming="not a regular file")


def test_an_index_stays_in_its_folder_but_its_files_may_be_links(folder):
    sizes = (
        "--num-layers 1 --hidden-size 8 --num-attention-heads 1 --seq-length 4 --vocab-size 1024"
    )
    run("train", sizes.split(), "--micro-batch-size=1", "--train-iters=1", "--lr=1e-3",
        "--data-path", CORPUS, "--split=1", "--save=run")  # fmt: skip
    run("export", "--load", "run", "--output", "snapshot")
    (folder / "blobs").mkdir()
    (folder / "snapshot/model.safetensors").rename("blobs/weights")
    (folder / "snapshot/shard").symlink_to("../blobs/weights")
    (folder / "snapshot/door").symlink_to("../blobs")

    def export(name):
        index = json.dumps({"weight_map": {"any": name}})
        (folder / "snapshot/model.safetensors.index.json").write_text(index)
        return ["export", "--load", "snapshot", "--output", "again"]

    for name in ["../blobs/weights", str(folder / "blobs/weights"), "door/weights"]:
        refused(export(name), naming="not inside its folder")
    run(export("shard"))
