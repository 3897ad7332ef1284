"""`megalith preprocess` loses no text and no boundary, and accounts for every line."""

import gzip
import json
import lzma
import os
import random
import subprocess

import pytest
from tokenizers import Tokenizer

from support.json_lines import write_texts
from support.program import command, refused, run
from support.tokenization import fortunes, gpt2_flags, gpt2_folder, read_documents

NULL = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 99]
EOD = 99


def arguments(folder, content, name="input"):
    """Writes the input, and returns the start of a command that reads it."""
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ["preprocess", "--input", folder / name, "--output-prefix", folder / "out"]


def texts_written(folder, level="document"):
    """The output of GPT-2's tokenizer, decoded: documents of sequences."""
    reference = Tokenizer.from_file(str(gpt2_folder() / "tokenizer.json"))
    return list(map(reference.decode_batch, read_documents(folder / f"out_text_{level}")))


def zstd(content):
    """A zstd frame of one raw block."""
    return b"\x28\xb5\x2f\xfd\x00\x38" + (len(content) << 3 | 1).to_bytes(3, "little") + content


def test_boundaries_with_two_keys(tmp_path):
    lines = [
        '{"a": "", "b": "7"}',
        '{"b": ["8", "", "9 10"], "more": {"a": NaN, "id": ' + "9" * 40 + '}, "a": "1 2 3"}',
        '{"a": "0", "\\u0061": "4 5", "b": []}',
    ]
    run(arguments(tmp_path, "\n".join(lines)), NULL, "--json-keys", "a", "b", "--append-eod")
    assert read_documents(tmp_path / "out_a_document") == [[], [[1, 2, 3, EOD]], [[4, 5, EOD]]]
    assert read_documents(tmp_path / "out_b_document") == [[[7, EOD]], [[8], [9, 10, EOD]], []]


def test_ids_past_16_bits(tmp_path):
    run(arguments(tmp_path, "65535 65536 70000"), NULL, "--vocab-size", 70_001, "--append-eod")
    assert read_documents(tmp_path / "out_text_document") == [[[65_535, 65_536, 70_000, 70_001]]]


def test_output_and_messages_do_not_depend_on_the_workers(tmp_path):
    texts = fortunes("cookie") * 6
    lines = [json.dumps({"text": text}) for text in texts]
    for number in (5000, 3000, 10):
        lines.insert(number, "{broken")
    start = [*arguments(tmp_path, "\n".join(lines), "a.jsonl"), *gpt2_flags()]
    results = []
    for workers in (1, 3, 16):
        refused(start, "--workers", workers, naming="a.jsonl, line 11:")
        done = run(start, "--workers", workers, "--skip-bad-lines")
        files = {path.name: path.read_bytes() for path in tmp_path.glob("out*")}
        results.append((done.stdout, done.stderr, files))
    assert results[0] == results[1] == results[2]
    assert texts_written(tmp_path) == [[text] for text in texts]


BAD_LINES = [
    (b'{"a": "1", "b": "2', "not closed"),
    (b'{"a": "1", "b": "2"', "JSON object"),
    (b'{"a": "1" "b": "2"}', "JSON object"),
    (b'{"a": "1", "b": "2"}{"a": "1", "b": "2"}', "JSON object"),
    (b'{"a": "1", "b": "2", "c": [}', "JSON object"),
    (b'["1", "2"]', "JSON object"),
    (b"1 2", "JSON object"),
    (b'{"a": "1", "c": "2"}', 'no key "b" (--json-keys) among [a, c]'),
    (b"{}", 'no key "a"'),
    (b'{"a": "1", "b": null}', '"b" is neither'),
    (b'{"a": "1", "b": ["2", 3]}', '"b" is neither'),
    (b'{"a": "1", "b": "\xe9"}', "UTF-8"),
    (b'{"a": "1", "b": "\\ud83d"}', "surrogate"),
    (b'{"a": "1", "b": "2 100"}', "'100'"),
    (b'{"a": "1", "b": "2 -1"}', "'-1'"),
    (b'{"a": "1", "b": "2 x"}', "'x'"),
]


@pytest.mark.parametrize(("line", "reason"), BAD_LINES)
def test_a_bad_line_is_named_and_skipped_only_on_request(tmp_path, line, reason):
    content = b'{"a": "5", "b": "6"}\n\n' + line + b'\n{"a": "7", "b": "8"}\n'
    start = [*arguments(tmp_path, content), *NULL, "--json-keys", "a", "b"]
    refused(start, naming=[f"{tmp_path}/input, line 3", reason, "--skip-bad-lines"])
    assert os.listdir(tmp_path) == ["input"]

    done = run(start, "--skip-bad-lines")
    assert f"skipped {tmp_path}/input, line 3" in done.stderr
    assert "4 read = 2 used + 1 blank + 0 separators + 1 skipped" in done.stdout
    assert read_documents(tmp_path / "out_a_document") == [[[5]], [[7]]]
    assert read_documents(tmp_path / "out_b_document") == [[[6]], [[8]]]


SAVED_FORMS = {
    "clean": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n\n", "\n\t\n\n") + "\n\n").encode(),
    "gzip": lambda text: gzip.compress(text[:9].encode()) + gzip.compress(text[9:].encode()),
    "zstd": lambda text: zstd(text[:9].encode()) + zstd(text[9:].encode()),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_input_is_read_however_it_was_saved(tmp_path, form):
    texts = ["Café 🙂 one\n  two ", "三"]
    lines = "\n\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    start = arguments(tmp_path, SAVED_FORMS[form](lines + "\n"))
    (tmp_path / "plain").write_bytes(SAVED_FORMS[form]("\n\n".join(texts) + "\n"))
    with open(tmp_path / "plain", "rb") as plain:
        run(start, gpt2_flags(), "--input", tmp_path / "input", "-", stdin=plain)
    assert texts_written(tmp_path) == [[text] for text in texts * 2]


@pytest.mark.parametrize(
    ("flags", "documents"),
    [
        ([], ["a\nb", "c\n%\n%", "d\n%"]),
        (["--text-unit", "line"], ["a", "b", "c", "%", "%", "d", "%"]),
        (["--text-unit", "file"], ["a\nb\n\nc\n%\n%\n\nd\n%"]),
        (["--document-separator", "%"], ["a\nb\n\nc", "d"]),
    ],
)
def test_document_boundaries_in_plain_text(tmp_path, flags, documents):
    run(arguments(tmp_path, "\na\nb\n\nc\n%\n%\n\nd\n%\n\n"), gpt2_flags(), flags)
    assert texts_written(tmp_path) == [[text] for text in documents]


@pytest.mark.parametrize(("word", "joint"), [("naïve", " "), ("a line", "\n"), ("漢", "")])
def test_a_huge_paragraph_is_split_without_loss(tmp_path, word, joint):
    text = joint.join([word] * 50_000)
    done = run(arguments(tmp_path, text), gpt2_flags(), "--max-document-bytes", 1000)
    parts = [part for (part,) in texts_written(tmp_path)]
    assert joint.join(parts) == text
    assert all(990 < len(part.encode()) <= 1000 for part in parts[:-1])
    assert f"--max-document-bytes: {len(parts) - 1}\n" in done.stdout


def test_broken_bytes_in_plain_text_are_replaced_and_reported(tmp_path):
    broken = b"caf\xe9 \xe2\x82 \xf0\x9f\x99x \xed\xa0\x80 \xc0\xaf \xf4\x90\x80\x80 \xf0\x9f"
    done = run(arguments(tmp_path, b"fine\n\n" + broken), gpt2_flags())
    assert texts_written(tmp_path) == [["fine"], [broken.decode(errors="replace")]]
    assert "input, line 3 has bytes that are not UTF-8" in done.stderr


def test_sentences_share_one_eod_token(tmp_path):
    source = write_texts(tmp_path / "a.jsonl", ["", "Dr. Who left.\n\nWhy? Ask him."])
    start = ["preprocess", "--input", source, "--output-prefix", tmp_path / "out", *gpt2_flags()]
    run(start, "--split-sentences", "--append-eod", "--partitions", 1, "--dataset-impl", "mmap")
    assert texts_written(tmp_path, "sentence") == [[], ["Dr. Who left.", "Why?", "Ask him."]]
    _, sentences = read_documents(tmp_path / "out_text_sentence")
    assert [sentence[-1] == 50256 for sentence in sentences] == [False, False, True]
    run(start, "--split-sentences", "--keep-newlines")
    assert texts_written(tmp_path, "sentence")[1][0] == "Dr. Who left.\n\n"


@pytest.mark.parametrize(
    ("content", "flags", "reason"),
    [
        (b"", [], "no text"),
        (b'{"text": ""}', [], "no text"),
        ("1 2".encode("utf-16-le"), [], "binary"),
        (lzma.compress(" ".join(map(str, range(9999))).encode()), [], "binary"),
        (b'[\n {\n  "text": "1"\n }\n]', [], "one on each line"),
        (b"1 2", ["--json-keys", "body"], "plain text"),
        (gzip.compress(b"1 2\n" * 99, mtime=0)[:-6], ["--skip-bad-lines"], "ends too early"),
        (gzip.compress(b"1 2\n", mtime=0)[:-8] + bytes(8), [], "damaged"),
        (zstd(b"1 2 3 4\n")[:-3], [], "ends too early"),
        ("1 2".encode("utf-16")[:-1], [], "UTF-16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_leave_older_output_alone(tmp_path, content, flags, reason):
    run(arguments(tmp_path, "1"), NULL)
    before = sorted(os.listdir(tmp_path))
    refused(arguments(tmp_path, content), NULL, flags, naming=[tmp_path / "input", reason])
    assert sorted(os.listdir(tmp_path)) == before
    assert read_documents(tmp_path / "out_text_document") == [[[1]]]


def test_bad_flags(tmp_path):
    start = [*arguments(tmp_path, '{"text": "1"}'), *NULL]
    refused(start, "--input", tmp_path / "input", "absent", naming="absent")
    refused(start, "--input", tmp_path, naming="folder")
    refused(start, "--output-prefix", tmp_path / "input" / "out", naming=[tmp_path / "input"])
    refused(start, "--json-keys", "text", "text", naming="--json-keys")
    refused(start, "--dataset-impl", "lazy", naming="mmap")
    refused(start, "--document-separator", "%", "--text-unit", "line", naming="--text-unit")
    assert os.listdir(tmp_path) == ["input"]


def peak_growth(folder, flags, megabytes, next_megabyte):
    """In KiB, over the second of two amounts that go in through a pipe. It is read from /proc."""
    argv = command("preprocess", "--input", "-", "--output-prefix", folder / "out", flags)
    peaks = []
    with subprocess.Popen([*argv, "--workers", "2"], stdin=subprocess.PIPE) as process:
        for count in megabytes:
            for _ in range(count):
                process.stdin.write(next_megabyte())
            with open(f"/proc/{process.pid}/status") as status:
                peaks += [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
    assert process.returncode == 0
    return peaks[1] - peaks[0]


def test_memory_does_not_grow_with_the_text(tmp_path):
    """The text is one endless line."""
    words = b"0000000000000000001 " * 50_000
    assert peak_growth(tmp_path, NULL, (16, 96), lambda: words) < 8 * 1024


def test_memory_does_not_grow_with_the_number_of_different_words(tmp_path):
    chance = random.Random(0)
    letters = b"abcdefghijklmnopqrstuvwxyz" * 9 + b" " * 21 + b"\n"

    def new_words():
        return chance.randbytes(10**6).translate(letters).replace(b"\n", b"\n\n")

    assert peak_growth(tmp_path, gpt2_flags(), (12, 36), new_words) < 8 * 1024
