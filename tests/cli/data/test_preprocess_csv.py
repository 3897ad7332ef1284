"""`megalith preprocess` reads a column of CSV and TSV, and names the inputs that are not text."""

import csv
import gzip
import io
import json

import pytest

from support.program import refused, run
from support.tokenization import read_documents

TEXTS = ['Hello, "world"; a\tb', '"Quoted" at the start', "two\n\nparagraphs", "", " café 山 "]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """A command whose ids are the code points of the text."""
    monkeypatch.chdir(tmp_path)
    vocabulary = {character: ord(character) for character in [*map(chr, range(256)), "山"]}
    (tmp_path / "t.json").write_text(json.dumps({"model": {"vocab": vocabulary, "merges": []}}))
    tokenizer = ["--tokenizer-type", "HFTokenizer", "--tokenizer-model", "t.json"]
    return ["preprocess", "--output-prefix", "out", *tokenizer, "--input"]


def texts_of(key="text"):
    documents = read_documents(f"out_{key}_document")
    return ["".join(chr(id) for ids in document for id in ids) for document in documents]


def table(heading=("id", "text", "source"), **dialect):
    file = io.StringIO()
    rows = [{"id": n, "text": text, "source": "web"} for n, text in enumerate(TEXTS)]
    csv.writer(file, **dialect).writerows([heading, *(row.values() for row in rows)])
    return file.getvalue()


SAVED_TABLES = {
    "a.csv": table().encode(),
    "quoted.CSV": table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "semicolons.csv": ("sep=;\n" + table(delimiter=";") + ";;\n").encode(),
    "titled.csv": ("My corpus,,\n\n" + table(("ID", " Text ", "Source"))).encode(),
    "a.tsv.gz": gzip.compress(table(delimiter="\t").encode()),
    "from a spreadsheet.txt": table(delimiter="\t").encode("utf-16"),
    "joined.csv": (table() + "id,text,source").encode(),
}


@pytest.mark.parametrize("name", SAVED_TABLES)
def test_the_column_is_read(tmp_path, start, name):
    (tmp_path / name).write_bytes(SAVED_TABLES[name])
    done = run(start, name)
    assert texts_of() == TEXTS
    assert "1 of CSV or TSV" in done.stdout and f"= {len(TEXTS)} used" in done.stdout


def test_other_shapes_of_table(tmp_path, start):
    run(start, "-", "--json-keys", "source", "id", input=table())
    assert (texts_of("source"), texts_of("id")) == (["web"] * 5, list("01234"))
    run(start, "-", "--input-format", "csv", input='text\none, two\n"three,\nfour"\ntext\n')
    assert texts_of() == ["one, two", "three,\nfour", "text"]
    run(start, "-", input='id\ttext\n1\t"Never," she said\n')
    assert texts_of() == ['"Never," she said']
    run(start, "-", "--input-format", "csv", input='id, text\n1, one\n2, "two, three"\n')
    assert texts_of() == ["one", "two, three"]
    run(start, "-", input='text\tid\n"a\nb"\t1\n')
    assert texts_of() == ["a\nb"]
    run(start, "-", input='id\tText\n1\t"a\nb\nc\td"\n2\t"""e"\n')
    assert texts_of() == ["a\nb\nc\td", '"e']
    run(start, "-", input="id,Text\n1,one\n2,two\n")
    assert texts_of() == ["one", "two"]
    run(start, "-", input="Sound, text, and pictures\n")
    assert texts_of() == ["Sound, text, and pictures"]
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    run(start, "a.csv", "--input-format", "text")
    assert texts_of() == ["a,b\n1,2"]


@pytest.mark.parametrize(
    ("content", "naming"),
    [
        (b"id,body\n1,a\n", ['"text"', "id,body", "--json-keys", "--input-format text"]),
        (b"id,type,content\n1,text,The first\n", ["id,type,content", "--json-keys", "line 2"]),
        (b",type,content\n0,text,The first\n", [",type,content", "--json-keys"]),
        (b'id\ttext\n1\t"It was\n2\tb\n3\tlate."\n', ["line 2", "line 3 may be", "JSON Lines"]),
        (b'id\ttext\n1\t"It was\n\n2\ta "b" c\n', ["line 2", "line 4 may be"]),
        (b"text,text\na,b\n", ["2 columns"]),
        (b"id,text\n1,a\n2,b, c\n", ["line 3", "row has 3", "--skip-bad-lines"]),
        (b'id,text\n1,"a\nb" c\n', ["line 2", "closing quote", "line 3"]),
        (b'id,text\n1,"a\n2,b\n', ["line 2", "still open"]),
        (b"id,text\n1,caf\xe9\n", ["line 2", "iconv"]),
    ],
)
def test_a_broken_table_is_refused(tmp_path, start, content, naming):
    (tmp_path / "a.csv").write_bytes(content)
    refused(start, "a.csv", naming=["a.csv", *naming])


@pytest.mark.parametrize("mode", [[], ["--per-file"]])
def test_flags_for_another_format_are_reported_once(tmp_path, start, mode):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}')
    (tmp_path / "b.csv").write_text("text\nb")
    (tmp_path / "c.txt").write_text("c")
    flags = ["--text-unit", "line", "--max-document-bytes", 100, "--json-keys", "text", *mode]
    errors = run(start, "a.jsonl", "b.csv", flags).stderr
    assert errors.count("no effect") == 1 and ": --text-unit --max-document-bytes\n" in errors
    assert "no effect" not in run(start, "a.jsonl", "c.txt", flags).stderr
    assert "columns in --input: --json-keys\n" in run(start, "c.txt", flags).stderr


def test_a_git_lfs_pointer_is_named(tmp_path, start):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1000\n"
    for name in ["a.txt.gz", "a.jsonl", "a.parquet", "a.csv"]:
        (tmp_path / name).write_text(pointer)
        refused(start, name, "--skip-bad-lines", naming=[name, "git lfs pull"])
    refused(start, "-", input=pointer, naming="Git LFS")
    (tmp_path / "t.json").write_text(pointer)
    refused(start, "-", input="a", naming=["t.json", "Git LFS"])


def test_zero_bytes_may_only_end_a_compressed_file(tmp_path, start):
    for zeros in [1, 300_000]:
        (tmp_path / "a.gz").write_bytes(gzip.compress(b"a") + gzip.compress(b"b") + bytes(zeros))
        run(start, "a.gz")
        assert texts_of() == ["ab"]
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a") + bytes(512) + gzip.compress(b"b"))
    refused(start, "a.gz", naming=["a.gz", "damaged"])


@pytest.mark.parametrize(
    ("line", "flags", "reason"),
    [
        ({"messages": [{"role": "user", "content": "a"}]}, [], "chat data"),
        ({"messages": [{"role": "user", "content": "a"}]}, ["--json-keys", "messages"], "jq -c"),
        ({"conversations": [{"from": "human", "value": "a"}]}, [], ".conversations |"),
        ({"prompt": "a", "completion": "b"}, [], "among [prompt, completion]"),
    ],
)
def test_skipping_is_not_advised_where_it_would_drop_everything(start, line, flags, reason):
    lines = (json.dumps(line) + "\n") * 2
    errors = run(start, "-", flags, input=lines, status=2).stderr
    assert reason in errors and "--skip-bad-lines" not in errors
    refused(start, "-", flags, "--skip-bad-lines", input=lines, naming="2 lines that were skipped")
