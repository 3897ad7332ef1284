"""Without --overwrite, `megalith preprocess` replaces only its own earlier outputs."""

import os
import shutil
from pathlib import Path

import pytest

from support.program import refused, run
from support.tokenization import read_documents

START = ["preprocess", "--tokenizer-type", "NullTokenizer", "--vocab-size", 99]


@pytest.fixture(autouse=True)
def corpora(tmp_path, monkeypatch):
    """Two inputs of one name, size and time."""
    monkeypatch.chdir(tmp_path)
    for folder, text in [("web", "1 2"), ("books", "3 4")]:
        os.mkdir(folder)
        Path(folder, "part.txt").write_text(text)
        os.utime(Path(folder, "part.txt"), (1, 1))


def per_file(*inputs):
    return [*START, "--per-file", "--output-prefix", "out/p", "--input", *inputs]


def outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(([], f"p_text_document.{end}") for end in ["bin", "idx", "stamp.json"]),
        (["--per-file"], "p_part_text_document.bin"),
        (["--per-file"], "p_part.done.json"),
        (["--per-file"], "p_text_document_list.txt"),
    ],
)
def test_a_file_of_the_users_needs_overwrite(mode, name):
    os.mkdir("out")
    Path("out", name).write_text("0.7 precious notes\n")
    start = [*START, *mode, "--output-prefix", "out/p", "--input", "web/part.txt"]
    refused(start, naming=[name, "--overwrite"])
    assert outputs() == {name: b"0.7 precious notes\n"}
    run(start, "--overwrite")
    assert b"precious" not in outputs()[name]
    before = outputs()
    run(start, "--append-eod")
    assert outputs() != before


@pytest.mark.parametrize("has_record", [True, False])
def test_another_inputs_tokens_need_overwrite(has_record):
    run(per_file("web/part.txt"))
    if not has_record:
        os.remove("out/p_part.done.json")
    before = outputs()
    refused(per_file("books/part.txt"), naming=["p_part_text_document.bin", "--overwrite"])
    assert outputs() == before
    run(per_file("books/part.txt"), "--overwrite")
    assert read_documents("out/p_part_text_document") == [[[3, 4]]]


def test_another_corpus_keeps_its_list():
    run(per_file("web/part.txt"))
    before = outputs()
    os.rename("books/part.txt", "books/novel.txt")
    refused(per_file("books/novel.txt"), naming=["p_text_document_list.txt", "--overwrite"])
    assert outputs() == before
    run(per_file("books/novel.txt", "web/part.txt"))
    assert outputs()["p_text_document_list.txt"].count(b"\n") == 2


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_pattern_that_matches_the_list_is_refused(flags):
    run(per_file("*/*.txt"))
    before = outputs()
    refused(per_file("*/*.txt"), flags, naming=["p_text_document_list.txt", "is the input"])
    assert outputs() == before


def test_an_input_stays_the_same_by_another_name():
    run(per_file("web/part.txt"))
    os.symlink("web", "link")
    assert "1 already finished" in run(per_file("link/part.txt")).stdout
    shutil.move("web", "moved")
    assert "1 already finished" in run(per_file("moved/part.txt")).stdout


def test_repair_keeps_a_file_of_the_users():
    run(START, "--output-prefix", "out/p", "--input", "web/part.txt")
    with open("out/p_text_document.bin", "ab") as tokens:
        tokens.write(b"\x63\0")
    Path("out/p_text_document.idx.unrepaired").write_text("precious")
    before = outputs()
    repair = ["preprocess", "--repair", "out/p_text_document"]
    refused(repair, naming=["idx.unrepaired", "--overwrite"])
    assert outputs() == before
    assert run(repair, "--overwrite").stderr == ""
    assert read_documents("out/p_text_document") == [[[1, 2, 99]]]
    assert outputs()["p_text_document.idx.unrepaired"] == before["p_text_document.idx"]
