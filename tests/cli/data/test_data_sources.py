"""Data lists and files for each split: the mixture, resuming, validation and start-up."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest

from support import ranks
from support.program import command, run
from support.token_files import first_ids, numbered, write_list, write_tokens
from support.training import Log, saving

TINY = """--num-layers 1 --hidden-size 8 --num-attention-heads 1 --vocab-size 2500 --threads 1
    --max-position-embeddings 64"""


@pytest.fixture
def rows(tmp_path):
    """Books 0 to 39, and a web corpus whose files hold 100 to 119, 200 to 239 and 300 to 319."""
    sizes = {"book": (0, 40), "web0": (100, 20), "web1": (200, 40), "web2": (300, 20)}
    return [
        (size, numbered(tmp_path / name, range(first, first + size)), name.rstrip("012"))
        for name, (first, size) in sizes.items()
    ]


def listing(folder, rows, name="list.txt"):
    return ["--data-file-list", write_list(folder / name, rows)]


def test_corpora_and_their_files_follow_the_weights_and_are_used_up(trainer, tmp_path, rows):
    job = [TINY, listing(tmp_path, rows), "--count 300"]
    order = first_ids(trainer.samples(job))
    for count in range(1, 301):
        files = Counter(number // 100 for number in order[:count])
        assert abs(files[0] - count / 3) < 1
        for file, share in {1: 0.25, 2: 0.5, 3: 0.25}.items():
            assert abs(files[file] - (count - files[0]) * share) < 1
    assert len(set(order[:120])) == len(set(order[120:240])) == 120
    assert len(set(order[240:])) == 60
    assert order[:120] != order[120:240]
    assert first_ids(trainer.samples(job, "--seed 2")) != order
    assert first_ids(trainer.samples(job, "--start 211 --count 9")) == order[211:220]


def test_a_rare_corpus_gets_its_share(trainer, tmp_path, rows):
    rare = [(0.001, *rows[0][1:]), *((0.333, *row[1:]) for row in rows[1:])]
    order = first_ids(trainer.samples(TINY, listing(tmp_path, rare), "--seq-length 1 --count 3000"))
    assert [sum(n < 100 for n in order[:count]) for count in (1000, 2000, 3000)] == [1, 2, 3]


def test_a_corpus_of_many_files_does_not_fill_whole_batches(trainer, tmp_path):
    rows = [(1, numbered(tmp_path / str(n), [n]), "ab"[n // 20]) for n in range(40)]
    order = first_ids(trainer.samples(TINY, listing(tmp_path, rows), "--count 4"))
    assert sorted(number // 20 for number in order) == [0, 0, 1, 1]


SAVINGS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \r\n\t\r\n")).encode(),
    "no last newline": lambda text: text.strip().encode(),
    "tabs and comments": lambda text: ("# Dolma\n" + text.replace(" ", "\t")).encode(),
    "suffix": lambda text: text.replace(" web\n", ".bin web\n").encode(),
}


@pytest.mark.parametrize("columns", [2, 3])
def test_a_list_is_read_however_it_was_saved(trainer, tmp_path, rows, columns):
    job = [TINY, listing(tmp_path, [row[:columns] for row in rows]), "--count 12"]
    expected, text = trainer.samples(job), (tmp_path / "list.txt").read_text()
    for name, saved in SAVINGS.items():
        (tmp_path / "list.txt").write_bytes(saved(text))
        assert trainer.samples(job) == expected, name


def test_a_path_with_a_space_stands_in_quotes(trainer, tmp_path):
    data = numbered(tmp_path / "my books", [7, 7])
    listed = listing(tmp_path, [(1, f'"{data}"', "books")])
    assert first_ids(trainer.samples(TINY, listed, "--count 1")) == [7]


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("1 a b\n\n1 a b c\n", ["line 3", "weight prefix"]),
        ("1 a b\r\n1 a\r\n", ["line 2", "no corpus"]),
        ("a 1\n", ["line 1", "'a'"]),
        ("-1 a\n", ["line 1", "at least 0"]),
        ("\n", ["no token file"]),
        ("0 a\n", ["above 0"]),
    ],
)
def test_a_broken_list_is_refused(trainer, tmp_path, text, naming):
    (tmp_path / "list.txt").write_bytes(text.encode())
    flags = ["--data-file-list", tmp_path / "list.txt"]
    trainer.refused(TINY, flags, naming=["--data-file-list", *naming])


def test_each_corpus_resumes_with_unused_text_whatever_changes(trainer, tmp_path):
    # Every token occurs once.
    a0, a1, b, c = (
        write_tokens(tmp_path / str(n), [range(i, i + 16) for i in range(n, n + 592, 16)])
        for n in (0, 600, 1200, 1800)
    )
    stages = [
        ([(1, a0, "a"), (1, a1, "a"), (2, b, "b")], 4, {0: 6, 1: 6, 2: 12}),
        ([(1, a0, "a"), (1, a1, "a"), (1, b, "b")], 4, {0: 8, 1: 8, 2: 8}),
        ([(1, c, "c"), (1, a1, "a"), (2, b, "b")], 4, {3: 6, 1: 6, 2: 12}),
        ([(1, a0, "a"), (1, b, "b"), (1, c, "c")], 8, {0: 8, 2: 8, 3: 8}),
    ]
    seen = []
    for stage, (rows, length, counts) in enumerate(stages, 1):
        job = [TINY, listing(tmp_path, rows), saving(tmp_path / "run"), "--load", tmp_path / "run"]
        job += ["--lr-decay-style constant --override-opt_param-scheduler --seq-length", length]
        samples = trainer.samples(job, "--count 24")
        assert Counter(number // 600 for number in first_ids(samples)) == counts
        seen += [token for sample in samples for token in sample["input_ids"]]
        trainer.train(job, "--train-iters", 3 * stage)
    assert len(set(seen)) == len(seen)


def test_a_longer_run_begins_with_the_shorter_one(trainer, tmp_path, rows):
    job = [TINY, listing(tmp_path, rows), "--lr-decay-style constant"]
    whole = trainer.train(job, "--train-iters 20")
    job += [saving(tmp_path / "run"), "--load", tmp_path / "run", "--override-opt_param-scheduler"]
    parts = [trainer.train(job, "--train-iters", iterations) for iterations in (7, 20)]
    for key in ("lm_loss", "grad_norm"):
        assert parts[0].column(key) + parts[1].column(key) == whole.column(key)


@pytest.mark.parametrize("order", ["stream", "megatron"])
def test_there_is_no_cache_to_go_stale(trainer, tmp_path, order):
    folder, cache = tmp_path / "data", tmp_path / "cache"
    folder.mkdir()
    job = [TINY, "--data-order", order, "--data-cache-path", cache, "--data-path", folder / "text"]
    numbered(folder / "text", range(50))
    trainer.train(job, saving(tmp_path / "run"), "--exit-interval 2")
    assert not cache.exists()

    # The text is rewritten, others have left broken caches, and nothing may be written.
    numbered(folder / "text", range(50, 100))
    clean = trainer.samples(
        job, "--count 60 --data-path", numbered(tmp_path / "new", range(50, 100))
    )
    for place in (cache, folder / "index-cache"):
        place.mkdir()
        (place / "0123_shuffle_idx.npy").write_bytes(b"\x93NUM")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    folder.chmod(0o555)
    arguments = command("samples", trainer.arguments(job, "--count 60"))
    jobs = [subprocess.Popen(arguments, stdout=subprocess.PIPE) for _ in range(2)]
    for started in jobs:
        assert list(map(json.loads, started.communicate()[0].splitlines())) == clean
    folder.chmod(0o755)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before

    naming = "has changed" if order == "stream" else "other files"
    trainer.refused(job, "--load", tmp_path / "run", naming=naming)


def without_data_path(trainer, *flags):
    arguments = trainer.arguments(TINY, flags)
    place = arguments.index("--data-path")
    return arguments[:place] + arguments[place + 2 :]


def train_on_splits(trainer, tmp_path, *flags):
    metrics = tmp_path / "splits.jsonl"
    metrics.unlink(missing_ok=True)
    done = run("train", without_data_path(trainer, flags, "--metrics-file", metrics))
    return Log.read(metrics, done.stdout, done.stderr)


def test_whole_files_for_each_split_equal_a_split_file(trainer, tmp_path):
    # With one number in a split, its order does not matter.
    parts = {"train": range(30), "valid": [40] * 10, "test": [50] * 10}
    whole = numbered(tmp_path / "whole", [number for part in parts.values() for number in part])
    job = "--train-iters 4 --eval-interval 2 --eval-iters 1"
    flags = [[f"--{name}-data-path", numbered(tmp_path / name, parts[name])] for name in parts]
    split = trainer.train(TINY, job, "--split 3,1,1 --data-path", whole)
    apart = train_on_splits(trainer, tmp_path, job, flags)
    assert apart.curve == split.curve
    for event in ("validation", "test"):
        assert apart.events(event) == split.events(event) != []
    assert "no effect with separate files for each split: --split" in apart.stderr

    shutil.copy(tmp_path / "train.bin", tmp_path / "valid.bin")
    shutil.copy(tmp_path / "train.idx", tmp_path / "valid.idx")
    assert "also training data" in train_on_splits(trainer, tmp_path, job, flags).stderr


def test_each_corpus_is_validated_apart_on_text_that_is_not_trained_on(trainer, tmp_path):
    # Each file has 127 samples for validation, of one number. The last has none.
    rows = [
        (1, numbered(tmp_path / name, [*range(first, first + 127), *[first + 127] * 127]), name)
        for name, first in (("books", 0), ("web", 1000))
    ]
    rows.append((1, numbered(tmp_path / "tiny", [2000]), "tiny"))
    job = [TINY, "--split 1,1 --train-iters 2 --global-batch-size 16", listing(tmp_path, rows)]
    assert not {127, 1127} & set(first_ids(trainer.samples(job, "--count 400")))

    validating = [job, "--eval-iters 4 --eval-interval 1"]
    log = trainer.train(validating, saving(tmp_path / "run"))
    assert log.curve == trainer.train(job).curve
    reported = log.events("corpus_validation")
    assert [line["corpus"] for line in reported] == ["books", "web"] * 2
    on_two_ranks = trainer.train(validating, ranks=2).events("corpus_validation")
    losses = [line["lm_loss"] for line in reported]
    assert [line["lm_loss"] for line in on_two_ranks] == pytest.approx(losses, rel=1e-5)

    # A full pass over the same text, in batches that do not come out even, and over one target.
    scoring = [
        "eval",
        "--json",
        "--load",
        tmp_path / "run",
        "--micro-batch-size",
        16,
        "--data-path",
    ]
    for number, loss in zip((127, 1127), losses[-2:], strict=True):
        text = write_tokens(tmp_path / "held_out", [[number] * (127 * 32 + 1)])
        start = run if number == 127 else partial(ranks.run, 2)
        score = json.loads(start(*scoring, text).stdout)
        assert (score["tokens"], score["loss"]) == (127 * 32, pytest.approx(loss, rel=1e-5))
    answer = write_tokens(tmp_path / "answer", [[1, 2]])
    assert json.loads(run(*scoring, answer).stdout)["tokens"] == 1


def test_ignored_sources_are_reported(trainer, tmp_path, rows):
    flags = [
        listing(tmp_path, rows),
        "--valid-data-path x --shuffle-sample-in-corpus --mask-prob .2",
    ]
    notes = run("samples", trainer.arguments(TINY, flags, "--count 0")).stderr
    for flag in ("--data-path", "--valid-data-path", "--shuffle-sample-in-corpus", "--mask-prob"):
        assert flag in notes


# From a small process, because a child's peak memory starts at that of its parent.
MEASURE = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_thousands_of_files_and_a_trillion_tokens_start_at_once(trainer, tmp_path):
    rows = [
        (1 + n % 7, numbered(tmp_path / str(n), [n] * 4), f"corpus{n % 15}") for n in range(2500)
    ]
    job = [TINY, listing(tmp_path, rows), "--split 3,1 --eval-iters 1 --eval-interval 1"]
    job += ["--exit-interval 1", "--save-interval 1"]

    def peak_memory(tokens):
        folder = tmp_path / f"run{tokens}"
        # What a start that was killed leaves behind.
        (folder / "iter_0000001.partial").mkdir(parents=True)
        (folder / ".lock").touch()
        arguments = trainer.arguments(job, "--train-iters", tokens // 256, "--save", folder)
        measured = [sys.executable, "-S", "-c", MEASURE, *command("train", arguments)]
        printed = subprocess.check_output(measured, env={"PATH": ""})
        assert Log.read(folder / "metrics.jsonl").column("iteration") == [1]
        return int(printed.split()[-1])

    assert peak_memory(10**12) < 1.05 * peak_memory(1000) < 300 * 1024
