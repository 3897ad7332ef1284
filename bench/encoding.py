"""Times GPT-2's BPE in `megalith preprocess`, Hugging Face `tokenizers` and `tiktoken`.

    .venv/bin/python bench/encoding.py [--input FILE...] [--threads N]

All three get the same documents and the same cores, and must give the same ids. Ours is timed as
a whole command, which also loads the tokenizer, parses JSON and writes token files. The libraries
only encode documents that are already in memory, each in the fastest of its ways.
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
from itertools import chain
from pathlib import Path

import numpy
import tiktoken
from huggingface_hub import snapshot_download
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Tokenizer

END_OF_TEXT = "<|endoftext|>"
DOCUMENT_CHARACTERS = 4000
BATCH_DOCUMENTS = 1000

# Technical prose, a dictionary and short sayings.
PACKAGES = "linux-doc-6.1 python3.11-doc dict-gcide fortunes"
PACKAGED_TEXT = {
    "/usr/share/doc/linux-doc-6.1/Documentation": "**/*.rst.gz",
    "/usr/share/doc/python3.11/html/_sources": "**/*.txt",
    "/usr/share/dictd": "gcide.dict.dz",
    "/usr/share/games/fortunes": "*.u8",
}

Encoder = Callable[[list[str]], list[list[int]]]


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
            if part not in seen:
                seen.add(part)
                yield part


def library_encoders(gpt2: Path, threads: int) -> dict[str, list[Encoder]]:
    hugging_face = Tokenizer.from_file(str(gpt2 / "tokenizer.json"))
    ranks = data_gym_to_mergeable_bpe_ranks(str(gpt2 / "merges.txt"), str(gpt2 / "vocab.json"))
    openai = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={END_OF_TEXT: 50256}
    )
    return {
        "tokenizers": [lambda texts: [one.ids for one in hugging_face.encode_batch_fast(texts)]],
        "tiktoken": [
            lambda texts: openai.encode_ordinary_batch(texts, num_threads=threads),
            lambda texts: list(map(openai.encode_ordinary, texts)),
        ],
    }


def time_library(encode: Encoder, documents: list[str], our_ids: bytes) -> float:
    seconds = 0.0
    ids = bytearray()
    for start in range(0, len(documents), BATCH_DOCUMENTS):
        batch = documents[start : start + BATCH_DOCUMENTS]
        began = time.perf_counter()
        encoded = encode(batch)
        seconds += time.perf_counter() - began
        ids += numpy.fromiter(chain(*encoded), numpy.uint16).tobytes()
    if ids != our_ids:
        sys.exit("The ids differ.")
    return seconds


def time_ours(program: Path, gpt2: Path, source: Path, threads: int) -> tuple[float, bytes]:
    prefix = source.with_name("ours")
    flags = [f"--input={source}", f"--output-prefix={prefix}", f"--workers={threads}"]
    flags += [f"--vocab-file={gpt2 / 'vocab.json'}", f"--merge-file={gpt2 / 'merges.txt'}"]
    began = time.perf_counter()
    subprocess.run([str(program), "preprocess", *flags], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, Path(f"{prefix}_text_document.bin").read_bytes()


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--input", type=Path, nargs="+", help=f"default: the text of {PACKAGES}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many counts")
    parser.add_argument(
        "--program", type=Path, default=Path(__file__).parents[1] / "build/megalith"
    )
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: flags.threads])
    os.environ.update(RAYON_NUM_THREADS=str(flags.threads), TIKTOKEN_CACHE_DIR="")
    names = ["vocab.json", "merges.txt", "tokenizer.json"]
    gpt2 = Path(snapshot_download("openai-community/gpt2", allow_patterns=names))
    # tiktoken's fastest call reads a special token as plain text.
    documents = [d for d in read_documents(flags.input or packaged_files()) if END_OF_TEXT not in d]
    megabytes = sum(len(document.encode()) for document in documents) / 1e6

    times: dict[str, list[float]] = {"Megalith": [], "tokenizers": [], "tiktoken": []}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "documents.jsonl"
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        for _ in range(flags.rounds):
            seconds, ids = time_ours(flags.program, gpt2, source, flags.threads)
            times["Megalith"].append(seconds)
            # Built afresh, so that no round finds the words of the last in a cache.
            for name, ways in library_encoders(gpt2, flags.threads).items():
                times[name].append(min(time_library(way, documents, ids) for way in ways))

    print(f"{megabytes:.1f} MB in {len(documents)} documents, {len(ids) // 2} tokens, ", end="")
    print(f"{flags.threads} threads. The ids agree.\n")
    print("| GPT-2 BPE | MB/s | Megalith is faster by |\n|---|---|---|")
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    for name, seconds in medians.items():
        print(f"| {name} | {megabytes / seconds:.1f} | {seconds / medians['Megalith']:.1f}× |")


if __name__ == "__main__":
    main()
