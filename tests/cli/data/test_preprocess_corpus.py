"""`megalith preprocess` on whole corpora: patterns, Parquet, many ranks, and old indexes."""

import gzip
import json
import os
import shutil
import struct
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from support import ranks
from support.program import MEGALITH, needs_arrow, refused, run
from support.tokenization import HARD_TEXTS, encode, gpt2_flags, read_documents

NULL = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 99]
EOD = 99

CORPUS = {
    "books/part-0.json.gz": [[1, 2, 3], [4]],
    "books/long.jsonl": [[5] * 50, [6] * 70],
    "web/2020/empty.jsonl": [],
    "web/part-0.json.gz": [[7, 8]],
}


def write_documents(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(json.dumps({"text": " ".join(map(str, ids))}) + "\n" for ids in documents)
    path.write_bytes(gzip.compress(lines.encode()) if path.suffix == ".gz" else lines.encode())


@pytest.fixture
def start(tmp_path):
    for name, documents in CORPUS.items():
        write_documents(tmp_path / "in" / name, documents)
    files = ["--input", tmp_path / "in/**/*.json*", "--output-prefix", tmp_path / "out/all"]
    return ["preprocess", *files, *NULL, "--append-eod"]


def with_eod(documents):
    return [[[*ids, EOD]] for ids in documents]


def outputs(folder):
    return {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


def test_glob_patterns_give_their_files_once_and_in_order(tmp_path, start):
    (tmp_path / "in/web/again").symlink_to(tmp_path / "in/web/2020")
    assert "files: 4 of JSON Lines" in run(start).stdout
    expected = [ids for name in sorted(CORPUS) for ids in CORPUS[name]]
    assert read_documents(tmp_path / "out/all_text_document") == with_eod(expected)
    refused(start, "--input", tmp_path / "*.zst", naming=[tmp_path / "*.zst", "no file"])

    write_documents(tmp_path / "a[1].jsonl", [[9]])
    run(start, "--input", tmp_path / "a[1].jsonl", tmp_path / "in/{web,none}/part-?.*")
    assert read_documents(tmp_path / "out/all_text_document") == with_eod([[9], [7, 8]])


def test_upstreams_abbreviations(tmp_path):
    write_documents(tmp_path / "a.jsonl", [[1]])
    files = ["--inp", tmp_path / "a.jsonl", "--out", tmp_path / "a"]
    flags = ["--tokenizer-t", "NullTokenizer", "--vocab-s=99", "--app", "--work", 2, "--j", "text"]
    run("preprocess", files, flags)
    assert read_documents(tmp_path / "a_text_document") == with_eod([[1]])
    refused("preprocess", files, "--tokenizer", "x", naming=["--tokenizer-type", "-model"])


def test_files_are_distributed_over_the_ranks(tmp_path, start):
    done = ranks.run(3, start)
    assert "inputs: 4 = 4 preprocessed + 0 already finished" in done.stdout
    assert "lines: 5 read = 5 used" in done.stdout
    assert done.stderr.count("finished ") == 4
    listing = tmp_path / "out/all_text_document_list.txt"
    rows = [line.split() for line in listing.read_text().splitlines()]
    assert [(tokens, Path(prefix).name, corpus) for tokens, prefix, corpus in rows] == [
        ("122", "all_long_text_document", "books"),
        ("6", "all_books_part-0_text_document", "books"),
        ("3", "all_web_part-0_text_document", "web"),
    ]
    expected = [with_eod(CORPUS[name]) for name in sorted(CORPUS) if CORPUS[name]]
    assert [read_documents(prefix) for _, prefix, _ in rows] == expected

    together = outputs(tmp_path)
    shutil.rmtree(tmp_path / "out")
    assert run(start, "--per-file").stdout == done.stdout
    assert outputs(tmp_path) == together

    model = ["--num-layers", 1, "--hidden-size", 8, "--num-attention-heads", 1, "--seq-length", 2]
    model += ["--micro-batch-size", 1, "--train-iters", 9, "--split", "1,0,0", "--lr", 1]
    samples = run("samples", model, NULL, "--data-file-list", listing, "--count", 9).stdout
    assert len(samples.splitlines()) == 9


def test_only_unfinished_files_are_done_again(tmp_path, start):
    def redone(*flags):
        lines = run(start, "--per-file", *flags).stderr.splitlines()
        return [line.split("/in/")[1] for line in lines if line.startswith("finished")]

    assert len(redone()) == 4
    whole = outputs(tmp_path)
    assert redone("--workers", 3, "--skip-bad-lines") == []

    (tmp_path / "out/all_long_text_document.bin").write_bytes(b"\0\0")
    (tmp_path / "out/all_web_part-0.done.json").unlink()
    (tmp_path / "out/all_web_part-0_text_document.bin.77.partial").write_text("of a killed job")
    assert redone() == ["books/long.jsonl", "web/part-0.json.gz"]
    assert outputs(tmp_path) == whole

    write_documents(tmp_path / "in/books/long.jsonl", [[6] * 50, [5] * 70])
    assert redone() == ["books/long.jsonl"]
    assert len(redone("--vocab-size", 100)) == 4


def test_a_bad_file_stops_the_list_but_not_the_other_ranks(tmp_path, start):
    (tmp_path / "in/web/zbad.jsonl").write_text('{"text": "1"}\n' * 99 + "{\n")
    ranks.refused(2, start, naming="zbad.jsonl, line 100")
    assert not list(tmp_path.glob("out/*list*")) and not list(tmp_path.glob("out/*zbad*"))
    done = run(start, "--per-file", "--skip-bad-lines")
    assert "inputs: 5 = 1 preprocessed + 4 already finished" in done.stdout
    assert "105 read = 104 used + 0 blank + 0 separators + 1 skipped" in done.stdout
    refused(start, "--per-file", naming="zbad.jsonl, line 100")

    (tmp_path / "in/web/zbad.jsonl").touch()
    (tmp_path / "in/web/worse.jsonl").write_text("{\n")
    errors = ranks.run(2, start, "--skip-bad-lines").stderr
    assert "zbad.jsonl, line 100" in errors and "worse.jsonl, line 1" in errors
    refused(start, "--per-file", "--input", "-", naming="standard input")
    refused(start, "--per-file", "--output-prefix", tmp_path / "a\nb", naming="line end")


def test_the_list_names_any_folder(tmp_path):
    source = tmp_path / "#1" / "ids.jsonl"
    source.parent.mkdir()
    source.write_text('{"text": "1 2 3 4 5 6"}')
    prefix = tmp_path / 'my "best" tokens' / "ids"
    run("preprocess", "--input", source, "--per-file", "--output-prefix", prefix, NULL)
    listed = Path(f"{prefix}_text_document_list.txt")
    assert listed.read_text().endswith(' "#1"\n')
    wanted = ["--split", 1, "--seq-length", 4, "--count", 1]
    assert "[1,2,3,4]" in run("samples", "--data-file-list", listed, NULL, wanted).stdout


@needs_arrow
@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        (pyarrow.string(), "snappy"),
        (pyarrow.large_string(), "zstd"),
        (pyarrow.dictionary(pyarrow.int32(), pyarrow.string()), "gzip"),
    ],
)
def test_parquet_gives_the_tokens_of_json(tmp_path, kind, compression):
    texts = [*HARD_TEXTS, "", 'a "quote" and a \\'] * 20
    table = pyarrow.table({"id": range(len(texts)), "text": pyarrow.array(texts, kind)})
    path = tmp_path / "table"
    parquet.write_table(table, path, compression=compression, row_group_size=150, data_page_size=99)
    done = run("preprocess", "--input", path, "--output-prefix", tmp_path / "out", gpt2_flags())
    assert f"1 of Parquet\nlines: {len(texts)} read = {len(texts)} used" in done.stdout
    expected = [[ids] if ids else [] for ids in encode(tmp_path, texts, gpt2_flags())]
    assert read_documents(tmp_path / "out_text_document") == expected


@needs_arrow
def test_parquet_with_lists_nulls_and_damage(tmp_path):
    path = tmp_path / "a.parquet"
    columns = {
        "a": ["1", "2", None, "4", "5", "6"],
        "b": [["1", "2 3"], [], ["3"], None, ["4", None], ["6"]],
        "number": range(6),
    }
    parquet.write_table(pyarrow.table(columns), path)
    start = ["preprocess", "--input", path, "--output-prefix", tmp_path / "out", *NULL]
    refused(start, naming=[path, 'no column "text"', "[a, b, number]"])
    refused(start, "--json-keys", "number", naming=[path, "neither strings"])
    start += ["--json-keys", "a", "b"]
    refused(start, naming=f"{path}, row 3")
    assert os.listdir(tmp_path) == ["a.parquet"]
    done = run(start, "--skip-bad-lines")
    assert "6 read = 3 used + 0 blank + 0 separators + 3 skipped" in done.stdout
    assert read_documents(tmp_path / "out_a_document") == [[[1]], [[2]], [[6]]]
    assert read_documents(tmp_path / "out_b_document") == [[[1], [2, 3]], [], [[6]]]

    with path.open("rb") as file:
        refused(start, "--input", "-", stdin=file, naming="give it as a file")
    path.write_bytes(path.read_bytes()[:-20])
    refused(start, "--skip-bad-lines", naming=["cannot read", path])


def test_a_build_without_arrow_says_what_parquet_needs(tmp_path):
    alone = shutil.copy(MEGALITH, tmp_path)
    parquet.write_table(pyarrow.table({"text": ["1"]}), tmp_path / "a.parquet")
    flags = ["--input", tmp_path / "a.parquet", "--output-prefix", tmp_path / "out", *NULL]
    refused("preprocess", flags, executable=alone, naming=["a.parquet", "scripts/fetch_arrow.sh"])


def write_as_upstream(prefix, documents, letter, end_tokens):
    """The end tokens go into the .bin file, and the index does not count them."""
    lengths = [len(ids) for document in documents for ids in document]
    offsets = [sum(lengths[:i]) * struct.calcsize(letter) for i in range(len(lengths))]
    starts = [sum(map(len, documents[:i])) for i in range(len(documents) + 1)]
    header = b"MMIDIDX\0\0", 1, {"H": 8, "i": 4}[letter], len(lengths), len(starts)
    layout = f"<9sQBQQ{len(lengths)}i{len(offsets) + len(starts)}q"
    Path(f"{prefix}.idx").write_bytes(struct.pack(layout, *header, *lengths, *offsets, *starts))
    tokens = []
    for document, end in zip(filter(None, documents), end_tokens, strict=True):
        tokens += [token for ids in document for token in ids] + end
    Path(f"{prefix}.bin").write_bytes(struct.pack(f"<{len(tokens)}{letter}", *tokens))


@pytest.mark.parametrize("letter", "Hi")
def test_repair(tmp_path, letter):
    prefix = tmp_path / "old"
    documents = [[], [[1, 2, 3]], [[4], [5], [6]], [], [[7, 8]]]
    write_as_upstream(prefix, documents, letter, [[EOD]] * 3)
    damaged = (tmp_path / "old.idx").read_bytes()
    assert "3 documents" in run("preprocess", "--repair", "--input", tmp_path / "*.idx").stdout
    mended = [[], [[1, 2, 3, EOD]], [[4], [5], [6, EOD]], [], [[7, 8, EOD]]]
    assert read_documents(prefix) == mended
    assert "needs no repair" in run("preprocess", "--repair", prefix).stdout
    assert (tmp_path / "old.idx.unrepaired").read_bytes() == damaged

    for end_tokens in [[[EOD], [98], [EOD]], [[EOD], [EOD], []], [[EOD], [EOD], [EOD, EOD]]]:
        write_as_upstream(prefix, documents, letter, end_tokens)
        refused("preprocess", "--repair", prefix, naming=["cannot repair", prefix])
        assert (tmp_path / "old.idx").read_bytes() == damaged
