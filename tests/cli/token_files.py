"""Makes token files from lists of ids."""

import json
import struct

import numpy as np
from program import run

ID_TYPES = {np.uint16: 8, np.int32: 4}


def write_index(prefix, lengths, id_type=np.uint16):
    """Megatron's index for documents of one sequence each."""
    count = len(lengths)
    offsets = np.cumsum([0, *lengths[:-1]], dtype=np.int64) * np.dtype(id_type).itemsize
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, ID_TYPES[id_type], count, count + 1)
    tables = [np.array(lengths, np.int32), offsets, np.arange(count + 1, dtype=np.int64)]
    prefix.with_suffix(".idx").write_bytes(header + b"".join(map(np.ndarray.tobytes, tables)))


def write_tokens(prefix, documents, id_type=np.uint16):
    """As Megatron would: nothing records the tokenizer."""
    np.concatenate(documents).astype(id_type).tofile(prefix.with_suffix(".bin"))
    write_index(prefix, [len(document) for document in documents], id_type)
    return prefix


def preprocess_texts(prefix, texts, flags):
    source = prefix.with_suffix(".jsonl")
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    run("preprocess", "--input", source, "--output-prefix", prefix, flags)
    return prefix.with_name(prefix.name + "_text_document")


def preprocess_ids(prefix, documents, eod):
    """The file's stamp names `eod`, the last id of the vocabulary; none is added."""
    texts = [" ".join(map(str, document)) for document in documents]
    return preprocess_texts(prefix, texts, ["--tokenizer-type=NullTokenizer", "--vocab-size", eod])
