"""Times `megalith preprocess` against gigatoken, with the patterns of GPT-2, Llama 3 and Qwen.

    .venv/bin/pip install -r bench/requirements.txt
    .venv/bin/python bench/encoding.py [--input FILE...] [--threads N]

Both read the same JSON Lines on the same cores, in a new process for each round, and must give the
same ids. Ours is timed as a whole command, which also starts up, and writes and syncs token files.
gigatoken only loads the tokenizer and encodes into memory. Hugging Face `tokenizers` and `tiktoken`
are far slower, so they get a sample of the documents, already in memory, once.
"""

import argparse
import gzip
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy
import tiktoken
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from numpy.typing import NDArray
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Tokenizer

END_OF_TEXT = "<|endoftext|>"
DOCUMENT_CHARACTERS = 4000
SAMPLE_EVERY = 8
GPT2 = "openai-community/gpt2"
LLAMA3 = "HuggingFaceTB/SmolLM3-3B"  # It has Llama 3's vocabulary and pattern, and is not gated.
QWEN = "Qwen/Qwen3-0.6B"

# Linux starts a child's peak memory from its parent's, so the parent must be small.
WATCHER = """import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1024)
sys.exit(status != 0)"""

# Technical prose, a dictionary and short sayings.
PACKAGES = "linux-doc-6.1 python3.11-doc dict-gcide fortunes"
PACKAGED_TEXT = {
    "/usr/share/doc/linux-doc-6.1/Documentation": "**/*.rst.gz",
    "/usr/share/doc/python3.11/html/_sources": "**/*.txt",
    "/usr/share/dictd": "gcide.dict.dz",
    "/usr/share/games/fortunes": "*.u8",
}

Encoder = Callable[[list[str]], list[list[int]]]
Ids = NDArray[numpy.integer]


@dataclass
class Round:
    seconds: float
    peak_mebibytes: float
    encoding_seconds: float = 0.0  # gigatoken's, without loading the tokenizer.


def packaged_files() -> list[Path]:
    found = [sorted(Path(folder).glob(pattern)) for folder, pattern in PACKAGED_TEXT.items()]
    if not all(found):
        sys.exit(f"Give --input, or on Debian 12: apt-get install {PACKAGES}")
    return list(chain(*found))


def read_documents(paths: list[Path]) -> Iterator[str]:
    """Of JSON Lines, each line's text; of plain text, runs of paragraphs. None comes twice."""
    seen = set()
    for path in paths:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        text = content.decode(errors="replace")
        if {".json", ".jsonl"} & set(path.suffixes):
            parts = [json.loads(line)["text"] for line in text.split("\n") if line.strip()]
        else:
            parts = re.findall(rf"(?s).{{1,{DOCUMENT_CHARACTERS}}}.*?(?:\n\n|\Z)", text)
        for part in parts:
            if part and part not in seen:
                seen.add(part)
                yield part


def first_megabytes(documents: Iterator[str], megabytes: float) -> list[str]:
    taken, size = [], 0
    for document in documents:
        if size >= megabytes * 1e6:
            break
        # tiktoken's fastest call reads a special token as plain text.
        if END_OF_TEXT not in document:
            taken.append(document)
            size += len(document.encode())
    return taken


def megabytes_of(documents: list[str]) -> float:
    return sum(len(document.encode()) for document in documents) / 1e6


def tokenizer_texts() -> dict[str, str]:
    """The tokenizer.json of each pattern."""

    def published(name: str) -> str:
        return Path(hf_hub_download(name, "tokenizer.json")).read_text(encoding="utf-8")

    texts = {"GPT-2": published(GPT2), "Llama 3": published(LLAMA3)}
    try:
        return texts | {"Qwen": published(QWEN)}
    except (HfHubHTTPError, LocalEntryNotFoundError):
        print(f"{QWEN} cannot be downloaded, so Qwen's settings run with Llama 3's vocabulary.")
    qwen = json.loads(texts["Llama 3"])
    qwen["normalizer"] = {"type": "NFC"}
    qwen["model"]["ignore_merges"] = False
    pattern = qwen["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    pattern["Regex"] = pattern["Regex"].replace(r"\p{N}{1,3}", r"\p{N}")
    return texts | {"Qwen's pattern": json.dumps(qwen, ensure_ascii=False, indent=2)}


def watch(*command: str | Path) -> list[str]:
    """The words that the command prints, and then its seconds and its peak MiB."""
    return subprocess.check_output(
        [sys.executable, "-S", "-c", WATCHER, *command], text=True
    ).split()


def run_ours(program: Path, tokenizer: Path, source: Path, threads: int) -> Round:
    flags = [f"--input={source}", f"--output-prefix={source.with_name('ours')}"]
    flags += ["--tokenizer-type=HFTokenizer", f"--tokenizer-model={tokenizer}"]
    for earlier in source.parent.glob("ours_*"):
        earlier.unlink()
    return Round(*map(float, watch(program, "preprocess", *flags, f"--workers={threads}")[-2:]))


def run_gigatoken(tokenizer: Path, source: Path, *ids_file: Path) -> Round:
    script = Path(__file__).with_name("gigatoken_encode.py")
    words = watch(sys.executable, script, tokenizer, source, *ids_file)
    loading, encoding, _, peak = map(float, words)
    return Round(loading + encoding, peak, encoding)


def our_documents(folder: Path) -> list[Ids]:
    """From the index: the type of the ids, the number of sequences, and their lengths."""
    index = (folder / "ours_text_document.idx").read_bytes()
    ids = numpy.fromfile(folder / "ours_text_document.bin", {4: "<i4", 8: "<u2"}[index[17]])
    lengths = numpy.frombuffer(index, "<i4", int.from_bytes(index[18:26], "little"), 34)
    return numpy.split(ids, lengths.cumsum()[:-1])


def library_encoders(name: str, tokenizer: Path, threads: int) -> dict[str, list[Encoder]]:
    hugging_face = Tokenizer.from_file(str(tokenizer))
    encoders: dict[str, list[Encoder]] = {
        "tokenizers": [lambda texts: [one.ids for one in hugging_face.encode_batch_fast(texts)]]
    }
    if name == "GPT-2":
        files = [hf_hub_download(GPT2, file) for file in ("merges.txt", "vocab.json")]
        ranks = data_gym_to_mergeable_bpe_ranks(files[0], files[1])
        openai = tiktoken.Encoding(
            "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={END_OF_TEXT: 50256}
        )
        encoders["tiktoken"] = [
            lambda texts: openai.encode_ordinary_batch(texts, num_threads=threads),
            lambda texts: list(map(openai.encode_ordinary, texts)),
        ]
    return encoders


def time_library(encode: Encoder, documents: list[str], our_ids: list[Ids]) -> float:
    began = time.perf_counter()
    encoded = encode(documents)
    seconds = time.perf_counter() - began
    if encoded != [ids.tolist() for ids in our_ids]:
        sys.exit("The ids differ.")
    return seconds


def compare(name: str, folder: Path, documents: list[str], flags: argparse.Namespace) -> None:
    tokenizer, source = folder / "tokenizer.json", folder / "documents.jsonl"
    ours, theirs = [], []
    for _ in range(flags.rounds):
        ours.append(run_ours(flags.program, tokenizer, source, flags.threads))
        theirs.append(run_gigatoken(tokenizer, source))
    our_ids = our_documents(folder)
    run_gigatoken(tokenizer, source, folder / "ids.npy")
    if not numpy.array_equal(numpy.concatenate(our_ids), numpy.load(folder / "ids.npy")):
        sys.exit("The ids differ from gigatoken's.")

    megabytes = megabytes_of(documents)
    our_speeds = [megabytes / one.seconds for one in ours]

    def report(engine: str, speeds: list[float], rounds: list[Round]) -> None:
        speed = statistics.median(speeds)
        spread = f" ({min(speeds):.0f}–{max(speeds):.0f})" if len(speeds) > 1 else ""
        lead = "" if speeds is our_speeds else f"{statistics.median(our_speeds) / speed:.1f}×"
        peak = f"{max(one.peak_mebibytes for one in rounds):.0f}" if rounds else ""
        print(f"| {name} | {engine} | {speed:.1f}{spread} | {lead} | {peak} |", flush=True)

    report("Megalith", our_speeds, ours)
    report("`gigatoken`", [megabytes / one.seconds for one in theirs], theirs)
    report("`gigatoken`, once loaded", [megabytes / one.encoding_seconds for one in theirs], [])
    sample, sample_ids = documents[::SAMPLE_EVERY], our_ids[::SAMPLE_EVERY]
    for library, ways in library_encoders(name, tokenizer, flags.threads).items():
        seconds = min(time_library(way, sample, sample_ids) for way in ways)
        report(f"`{library}`", [megabytes_of(sample) / seconds], [])


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--input", type=Path, nargs="+", help=f"default: the text of {PACKAGES}")
    parser.add_argument("--megabytes", type=float, default=64, help="of text, at most")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="runs of each engine")
    parser.add_argument(
        "--program", type=Path, default=Path(__file__).parents[1] / "build/megalith"
    )
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: flags.threads])
    os.environ.update(RAYON_NUM_THREADS=str(flags.threads), TIKTOKEN_CACHE_DIR="")
    documents = first_megabytes(read_documents(flags.input or packaged_files()), flags.megabytes)
    tokenizers = tokenizer_texts()
    print(f"{megabytes_of(documents):.1f} MB in {len(documents)} documents, ", end="")
    print(f"{flags.threads} threads.\n")
    print("| Tokenizer | Engine | MB/s | Megalith's speed-up | Peak MiB |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with (folder / "documents.jsonl").open("w", encoding="utf-8") as source:
            source.writelines(json.dumps({"text": d}, ensure_ascii=False) + "\n" for d in documents)
        for name, text in tokenizers.items():
            (folder / "tokenizer.json").write_text(text, encoding="utf-8")
            os.sync()  # Or the first round would wait for these files as it syncs its own.
            compare(name, folder, documents, flags)
    print("\nThe ids agree.")


if __name__ == "__main__":
    main()
