"""Any tokenizer.json that we accept gives the ids, and the decoded texts, of `tokenizers`.

TOKENIZER_CASES=2000 TOKENIZER_SEED=7 pytest tests/cli/tokenization/test_random_tokenizers.py
"""

import json
import os
import random

import pytest
from tokenizers import Regex, Tokenizer, models
from tokenizers import pre_tokenizers as pre

from support.random_tokenizers import (
    GPT2_WORDS,
    LLAMA3_WORDS,
    QWEN_WORDS,
    draw_text,
    draw_tokenizer,
)
from support.tokenization import describe, encode, model_flags

CASES = int(os.environ.get("TOKENIZER_CASES", "80"))
SEED = int(os.environ.get("TOKENIZER_SEED", "0"))


def unless_it_fails(function, *arguments):
    """The library rejects some expressions, and panics on endless backtracking or lost offsets."""
    try:
        return function(*arguments)
    except BaseException as error:
        if type(error).__name__ not in ("Exception", "PanicException"):
            raise
        return None


def draw_case(chance):
    """A tokenizer that the library can use, and the texts with their ids."""
    while True:
        texts = [draw_text(chance) for _ in range(60)]
        if drawn := unless_it_fails(draw_tokenizer, chance, texts):
            contents, reference = drawn
            reference.encode_special_tokens = chance.random() < 0.2
            encodings = {text: unless_it_fails(reference.encode, text) for text in texts}
            ids = {text: one.ids for text, one in encodings.items() if one is not None}
            if any(ids.values()):
                return contents, reference, ids


@pytest.mark.parametrize("case", range(CASES))
def test_a_random_tokenizer(tmp_path, case):
    contents, reference, expected = draw_case(random.Random(f"{SEED} {case}"))
    (tmp_path / "tokenizer.json").write_text(contents)
    config = {"split_special_tokens": reference.encode_special_tokens}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    flags = model_flags("HFTokenizer", tmp_path)
    ours = encode(tmp_path, list(expected), flags, "--workers", 1)
    for (text, ids), our_ids in zip(expected.items(), ours, strict=True):
        assert our_ids == ids, (text, [list(map(reference.id_to_token, x)) for x in (our_ids, ids)])

    texts = {tuple(ids): unless_it_fails(reference.decode, ids, False) for ids in ours}
    texts = {ids: text for ids, text in texts.items() if text is not None}
    assert describe(tmp_path, flags, list(texts))["texts"] == list(texts.values())


SHORTCUTS = {
    "gpt2": pre.Split(Regex(GPT2_WORDS), "isolated"),
    "llama3": pre.Split(Regex(LLAMA3_WORDS), "isolated"),
    "qwen": pre.Split(Regex(QWEN_WORDS), "isolated"),
    "bert": pre.BertPreTokenizer(),
    "digit": pre.Digits(individual_digits=True),
    "digits": pre.Digits(),
    "spaces": pre.WhitespaceSplit(),
}


@pytest.mark.parametrize("name", SHORTCUTS)
def test_pre_tokenizer_fast_paths_split_like_their_regexes(tmp_path, name):
    """Each right word is a token, and any other is unknown."""
    chance = random.Random(SEED)
    texts = [draw_text(chance) for _ in range(25 * CASES)]
    texts += [f"a{chr(code)}a {chr(code)}{chr(code)}1" for code in range(128)]
    words = {word: None for text in texts for word, _ in SHORTCUTS[name].pre_tokenize_str(text)}
    vocabulary = {word: id for id, word in enumerate(["<unknown>", *words])}
    reference = Tokenizer(models.WordPiece(vocabulary, unk_token="<unknown>"))
    reference.pre_tokenizer = SHORTCUTS[name]
    reference.save(str(tmp_path / "tokenizer.json"))
    ours = encode(tmp_path, texts, model_flags("HFTokenizer", tmp_path))
    for text, ids in zip(texts, ours, strict=True):
        assert ids == reference.encode(text).ids, repr(text)
