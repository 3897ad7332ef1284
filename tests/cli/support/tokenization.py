"""What the tests of tokenizers and preprocessing share: texts, flags and a token file reader."""

import functools
import io
import json
import random
import struct
import subprocess
from pathlib import Path

import sentencepiece
from huggingface_hub import snapshot_download

from support.json_lines import write_texts
from support.program import MEGALITH, run

FORTUNES = Path("/usr/share/games/fortunes")

HARD_TEXTS = [
    "Hello, world! It's 2024 and they'LL pay $1,234,567.89 at 3:45pm.",
    "café naïve Ångström, cafe\u0301 in two parts, ﬁne ① ｆｕｌｌ ½",
    "漢字とひらがな、한국어。Привет, мир! مرحبا नमस्ते ٣٤٥",
    "emoji 🙂👩‍👩‍👧 🇩🇪 and 𝔘𝔫𝔦",
    " one leading space",
    "   three, and  two   inside, and trailing  ",
    " ",
    " " * 70 + "deep",
    "\n",
    "lines\nand\r\nmore\n\n\n  indented\n\ttabbed\n",
    "odd\u00a0spaces\u2003here\u3000and\u180e\u180ethere\x85\x1c\x0b \u2028 \u200bend",
    "a \x00 nul, a \x7f delete, a \ufffd mark and a \ufeff inside",
    "<s>begin</s> <unk> <0x41> <pad> <EOD> <sep>one<sep> two <sep>",
    "<|endoftext|>",
    "one<|endoftext|>two <|endoftext|> three<|endoftext|><|endof <|im_start|>",
    "▁a literal▁metaspace ▁ and Ġ Ċ",
    "a" * 300 + "!" * 130 + "1234567890" * 3,
]


def fortunes(name):
    return (FORTUNES / name).read_text(encoding="utf-8").split("\n%\n")[:-1]


@functools.cache
def trial_texts():
    """The hard texts, real English, and a random jumble of bits of both."""
    english = fortunes("literature")
    chance = random.Random(0)
    sources = HARD_TEXTS + english[:5]
    bits = [text[at : at + size] for text in sources for size in (1, 5) for at in range(70)]
    bits = [bit for bit in bits if bit]
    return HARD_TEXTS + english + ["".join(chance.choices(bits, k=8)) for _ in range(400)]


def read_documents(prefix):
    """Megatron's .bin and .idx, read by their specification: documents of sequences of ids."""
    index = Path(f"{prefix}.idx").read_bytes()
    tokens = Path(f"{prefix}.bin").read_bytes()
    magic, version, code, count, entries = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    table = struct.unpack(f"<{count}i{count}q{entries}q", index[34:])
    lengths, offsets, starts = table[:count], table[count : 2 * count], table[2 * count :]
    letter = {4: "i", 8: "H"}[code]
    assert sum(lengths) * struct.calcsize(letter) == len(tokens)
    sequences = [
        list(struct.unpack_from(f"<{length}{letter}", tokens, offset))
        for length, offset in zip(lengths, offsets, strict=True)
    ]
    return [sequences[starts[i] : starts[i + 1]] for i in range(entries - 1)]


def encode(folder, texts, *flags):
    """The ids that `preprocess` gives each text."""
    source = write_texts(folder / "texts.jsonl", texts)
    run("preprocess", "--input", source, "--output-prefix", folder / "ids", *flags)
    documents = read_documents(folder / "ids_text_document")
    return [[token for sequence in document for token in sequence] for document in documents]


def assert_same_ids(texts, ours, reference):
    for text, ids in zip(texts, ours, strict=True):
        assert ids == reference(text), repr(text)


def model_flags(kind, path):
    return ["--tokenizer-type", kind, "--tokenizer-model", path]


def stamp(folder):
    """What the last encode() recorded of its tokenizer."""
    return json.loads((folder / "ids_text_document.stamp.json").read_text())


def run_export_tokenizer(*flags):
    argv = [MEGALITH.parent / "tests" / "export_tokenizer", *map(str, flags)]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout


def describe(folder, flags, id_lists=()):
    """A tokenizer's roles, and under "texts" what it decodes each list of ids to."""
    (folder / "ids.json").write_text(json.dumps(id_lists))
    return json.loads(run_export_tokenizer(*flags, "--decode", folder / "ids.json"))


def export(folder, flags, family):
    """What transformers makes of the exported tokenizer, beside a model of this family."""
    from transformers import AutoTokenizer  # Slow, and most users of this module need none of it.

    run_export_tokenizer(*flags, "--output", folder / "exported")
    (folder / "exported" / "config.json").write_text(json.dumps({"model_type": family}))
    return AutoTokenizer.from_pretrained(folder / "exported")


def check_export(folder, flags, bos, eos, texts=None, families=("gpt2", "llama")):
    """The exported files give our ids: in transformers, beside each model, and here again."""
    texts = texts or trial_texts()
    ours = encode(folder, texts, flags)
    our_stamp = stamp(folder)
    for family in families:
        theirs = export(folder, flags, family)
        assert (theirs.bos_token_id, theirs.eos_token_id) == (bos, eos)
        assert len(theirs) == our_stamp["vocabulary_size"]
        assert_same_ids(texts, ours, theirs.encode)
    assert encode(folder, texts, model_flags("HFTokenizer", folder / "exported")) == ours
    assert stamp(folder) == our_stamp
    return theirs


@functools.cache
def gpt2_folder():
    names = ["vocab.json", "merges.txt", "tokenizer*.json", "config.json"]
    return Path(snapshot_download("openai-community/gpt2", allow_patterns=names))


def gpt2_flags():
    files = ["--vocab-file", gpt2_folder() / "vocab.json"]
    files += ["--merge-file", gpt2_folder() / "merges.txt"]
    return ["--tokenizer-type", "GPT2BPETokenizer", *files]


LLAMA_OPTIONS = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}

# How other people train SentencePiece models.
FOREIGN_MODELS = {
    "llama": LLAMA_OPTIONS,
    "llama without byte fallback": LLAMA_OPTIONS | {"byte_fallback": False},
    "llama across words": LLAMA_OPTIONS | {"split_by_whitespace": False},
    "gemma": LLAMA_OPTIONS | {"add_dummy_prefix": False, "user_defined_symbols": ["<sep>", "\t"]},
    "default bpe": {"model_type": "bpe", "user_defined_symbols": ["<sep>"], "pad_id": 3},
    "default unigram": {"model_type": "unigram"},
    "lossless unigram": LLAMA_OPTIONS | {"model_type": "unigram"},
}


def train_foreign_model(path, **options):
    """Trains with the sentencepiece package, and returns its processor."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(fortunes("science") + HARD_TEXTS[1:4] * 9),
        model_writer=model,
        vocab_size=900,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_file=str(path))
