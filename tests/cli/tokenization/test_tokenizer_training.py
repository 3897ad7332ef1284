"""`megalith tokenizer` trains a model that the sentencepiece package reads."""

import re

import pytest
from sentencepiece import SentencePieceProcessor

from support.json_lines import write_texts
from support.program import refused, run
from support.tokenization import FORTUNES, fortunes, trial_texts

SCIENCE = ["--input", FORTUNES / "science", "--document-separator", "%"]


def test_the_model_is_lossless_and_the_only_file(tmp_path):
    output = tmp_path / "new" / "my model.spm"
    done = run("tokenizer", SCIENCE, "--vocab-size", 777, "--output", output)
    assert done.stderr == ""
    assert list(output.parent.iterdir()) == [output]
    model = SentencePieceProcessor(model_file=str(output))
    assert (model.vocab_size(), model.unk_id(), model.bos_id(), model.eos_id()) == (777, 0, 1, 2)
    assert model.encode("the 12", out_type=str) == ["▁the", "▁", "1", "2"]
    for text in trial_texts():
        assert model.decode(model.encode(text)) == text.replace("▁", " ")


def test_the_same_documents_give_the_same_bytes(tmp_path):
    lines = write_texts(tmp_path / "science.jsonl", fortunes("science"))
    flags = ["--vocab-size", 500, "--sample-bytes", 70_000]
    summary = run("tokenizer", SCIENCE, flags, "--output", tmp_path / "a").stdout
    run("tokenizer", "--input", lines, flags, "--output", tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    sampled, offered = map(int, re.search(r"from (\d+) of (\d+) bytes", summary).groups())
    assert 65_000 < sampled <= 70_000 < offered


def test_one_huge_line_with_broken_bytes_is_learnt(tmp_path):
    (tmp_path / "text").write_bytes(b"zebra \xff crossing \xe2\x96\x85 " * 20_000 + b"x" * 70_000)
    flags = ["--input", tmp_path / "text", "--vocab-size", 300, "--allow-fewer"]
    run("tokenizer", flags, "--output", tmp_path / "m")
    model = SentencePieceProcessor(model_file=str(tmp_path / "m"))
    assert model.encode("zebra", out_type=str) == ["▁zebra"]


@pytest.mark.parametrize(("size", "bound"), [(260, "at least"), (500_000, "at most")])
def test_an_impossible_size_is_refused_with_one_that_works(tmp_path, size, bound):
    flags = ["tokenizer", "--input", FORTUNES / "pets", "--output", tmp_path / "m", "--vocab-size"]
    message = run(*flags, size, status=2).stderr
    assert f"--vocab-size {size}" in message
    assert not list(tmp_path.iterdir())
    advice = int(re.search(rf"{bound} (\d+)", message)[1])
    run(*flags, advice)
    assert SentencePieceProcessor(model_file=str(tmp_path / "m")).vocab_size() == advice


@pytest.mark.parametrize(
    ("content", "reason"),
    [("", "no text"), (" \n\n", "no text"), ('{"text": " "}', "no text"), ('{"text"', "line 1")],
)
def test_unusable_input_leaves_an_older_model_alone(tmp_path, content, reason):
    (tmp_path / "input").write_text(content)
    (tmp_path / "m").write_text("older")
    flags = ["--input", tmp_path / "input", "--vocab-size", 300, "--output", tmp_path / "m"]
    refused("tokenizer", flags, "--overwrite", naming=[reason, tmp_path / "input"])
    assert (tmp_path / "m").read_text() == "older"
    assert len(list(tmp_path.iterdir())) == 2


def test_skipping_every_line_is_named_as_the_cause(tmp_path):
    flags = ["--input", "-", "--skip-bad-lines", "--vocab-size", 300, "--output", tmp_path / "m"]
    refused("tokenizer", flags, input='{"body": "a"}\n', naming="1 lines that were skipped")


def test_the_input_is_not_overwritten(tmp_path):
    text = write_texts(tmp_path / "text", ["precious"])
    refused("tokenizer", "--input", text, "--vocab-size", 300, "--output", text, naming="--output")
    assert "precious" in text.read_text()
