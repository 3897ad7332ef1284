"""Makes token files from lists of ids."""

import struct

import numpy as np

from support.json_lines import write_texts
from support.program import run

ID_TYPES = {np.uint16: 8, np.int32: 4}


def write_index(prefix, lengths, id_type=np.uint16, sentence_counts=None):
    """Megatron's index, by default for documents of one sequence each."""
    count = len(lengths)
    documents = np.cumsum([0, *(sentence_counts or [1] * count)], dtype=np.int64)
    offsets = np.cumsum([0, *lengths[:-1]], dtype=np.int64) * np.dtype(id_type).itemsize
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, ID_TYPES[id_type], count, len(documents))
    tables = [np.array(lengths, np.int32), offsets, documents]
    prefix.with_suffix(".idx").write_bytes(header + b"".join(map(np.ndarray.tobytes, tables)))


def write_tokens(prefix, documents, id_type=np.uint16):
    """As Megatron would: nothing records the tokenizer."""
    np.concatenate(documents).astype(id_type).tofile(prefix.with_suffix(".bin"))
    write_index(prefix, [len(document) for document in documents], id_type)
    return prefix


def write_sentences(prefix, documents):
    """Each document is a list of sentences."""
    sentences = [sentence for document in documents for sentence in document]
    write_tokens(prefix, sentences)
    write_index(prefix, list(map(len, sentences)), sentence_counts=list(map(len, documents)))
    return prefix


def numbered(prefix, numbers, id_type=np.uint16):
    """Each document is one sample of 32 tokens long, and holds nothing but its number."""
    return write_tokens(prefix, [[number] * 32 for number in numbers], id_type)


def first_ids(samples):
    return [sample["input_ids"][0] for sample in samples]


def write_list(path, rows):
    """A file for --data-file-list."""
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return path


def preprocess_texts(prefix, texts, flags):
    source = write_texts(prefix.with_suffix(".jsonl"), texts)
    run("preprocess", "--input", source, "--output-prefix", prefix, flags)
    return prefix.with_name(prefix.name + "_text_document")


def preprocess_ids(prefix, documents, eod):
    """The file's stamp names `eod`, the last id of the vocabulary; none is added."""
    texts = [" ".join(map(str, document)) for document in documents]
    return preprocess_texts(prefix, texts, ["--tokenizer-type=NullTokenizer", "--vocab-size", eod])


SAMPLES = 200


def data_with_samples(trainer, usual, chosen):
    """The flags for data whose training sample K is `chosen[K]`, or else `usual`. Each has
    32 tokens. The order does not depend on the tokens, so numbered documents reveal it."""
    prefix = numbered(trainer.folder / "chosen", range(250))
    flags = ["--split 4,1 --data-path", prefix]
    order = first_ids(trainer.samples(flags, "--vocab-size 257 --count", SAMPLES))
    documents = {number: chosen.get(k, usual) for k, number in enumerate(order)}
    validation = [[number % 16] * 32 for number in range(SAMPLES, 250)]
    write_tokens(prefix, [documents[number] for number in range(SAMPLES)] + validation)
    return flags
