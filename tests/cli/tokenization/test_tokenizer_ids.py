"""Our ids are those of the reference libraries, and an exported tokenizer gives ours."""

import json
import os
import shutil
import subprocess

import pytest
import transformers
from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from support.json_lines import write_texts
from support.program import command, refused, run
from support.random_tokenizers import LLAMA3_WORDS, QWEN_WORDS
from support.tokenization import (
    FOREIGN_MODELS,
    FORTUNES,
    LLAMA_OPTIONS,
    assert_same_ids,
    check_export,
    encode,
    fortunes,
    gpt2_flags,
    gpt2_folder,
    model_flags,
    read_documents,
    stamp,
    train_foreign_model,
    trial_texts,
)

TEXTS = trial_texts()


@pytest.fixture(scope="module")
def own_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "tokenizer.model"
    run("tokenizer", "--input", FORTUNES / "computers", "--vocab-size", 2000, "--output", path)
    return path


def test_gpt2_in_either_form(tmp_path):
    reference = transformers.AutoTokenizer.from_pretrained(gpt2_folder())
    stamps = []
    # Like Megatron, GPT2BPETokenizer reads <|endoftext|> in a document as text.
    for flags in [gpt2_flags(), gpt2_flags()[2:], model_flags("HFTokenizer", gpt2_folder())]:
        as_text = "HFTokenizer" not in flags
        expected = reference(TEXTS, split_special_tokens=as_text).input_ids
        assert encode(tmp_path, TEXTS, flags) == expected
        stamps.append(stamp(tmp_path)["tokenizer"])
    # Token files carry this fingerprint, so it may never change.
    assert stamps == ["35d493f8d1fe4223"] * 3
    texts = [text for text in TEXTS if "<|endoftext|>" not in text]
    check_export(tmp_path, gpt2_flags(), bos=50256, eos=50256, texts=texts)


def test_the_summary_counts_special_tokens_named_in_the_text(tmp_path):
    for name in ["vocab.json", "merges.txt"]:
        shutil.copy(gpt2_folder() / name, tmp_path)
    start = ["preprocess", "--input", "-", "--output-prefix", tmp_path / "out", "--append-eod"]
    text = "a<|endoftext|>b\n\n<|endoftext|>"
    done = run(start, model_flags("HFTokenizer", tmp_path), input=text)
    assert "6 tokens (2 special tokens named in the text)" in done.stdout
    assert "named" not in run(start, gpt2_flags(), input=text).stdout


@pytest.mark.parametrize(
    ("normalizer", "expression", "text"),
    [
        (normalizers.Replace(Regex(r"(?<!\n)^"), "▁"), r"\s", "a a\na"),
        (normalizers.Replace(Regex(r"(?<=a)\z"), "▁"), r"\s", "a a"),
        (None, r"\p{Han}+", "山。"),
        (None, r"\p{N}{1,3}+", "1234"),
        (None, r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\s+", "word " * 20_000),
        (normalizers.NFD(), r"\s", "a" + "\u0301\u0323" * 150_000),
        (normalizers.NFC(), r"\s", "a" + "\u0301\u0323" * 150_000),
    ],
    ids=["empty match", "end anchor", "script", "repeated range", "long group", "NFD", "NFC"],
)
def test_hard_patterns_and_long_runs_of_combining_marks(tmp_path, normalizer, expression, text):
    """A quadratic sort of these marks would take minutes."""
    tokens = [*"▁aạ山。1234word \u0301\u0323", "山。", "34", "d "]
    merges = [("山", "。"), ("3", "4"), ("d", " ")]
    reference = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    reference.normalizer = normalizer
    reference.pre_tokenizer = pre.Split(Regex(expression), "isolated")
    reference.save(str(tmp_path / "tokenizer.json"))
    before = os.times().children_user
    ours = encode(tmp_path, [text], model_flags("HFTokenizer", tmp_path))
    assert os.times().children_user - before < 15
    assert ours == [reference.encode(text).ids]


def test_more_words_than_the_cache_holds_and_one_of_a_million_letters(tmp_path):
    reference = Tokenizer.from_file(str(gpt2_folder() / "tokenizer.json"))
    texts = [" ".join(map(str, range(140_000))), "ab" * 500_000, " " * 100_000 + "x", "1 2 3"]
    ours = encode(tmp_path, texts, gpt2_flags(), "--workers", 1)
    assert ours == [reference.encode(text).ids for text in texts]


def test_own_model_with_and_without_bos(tmp_path, own_model):
    reference = SentencePieceProcessor(model_file=str(own_model))
    for kind, begin in [("GPTSentencePieceTokenizer", []), ("Llama2Tokenizer", [1])]:
        flags = model_flags(kind, own_model)
        expected = [[*begin, *ids, 2] for ids in reference.encode(TEXTS)]
        assert encode(tmp_path, TEXTS, flags, "--append-eod") == expected
        theirs = check_export(tmp_path, flags, bos=1, eos=2)
        assert theirs.decode(theirs.encode("  é\n🙂 "), skip_special_tokens=True) == "  é\n🙂 "


def test_megatrons_extra_special_tokens(tmp_path, own_model):
    piece_ids = SentencePieceProcessor(model_file=str(own_model)).encode
    flags = model_flags("SentencePieceTokenizer", own_model)
    cls, eod, pad = 2000, 2002, 2004
    assert encode(tmp_path, ["<CLS>one</s> two<PAD>"], flags, "--append-eod") == [
        [cls, *piece_ids("one"), 2, *piece_ids(" two"), pad, eod]
    ]
    check_export(tmp_path, flags, bos=1, eos=eod)


@pytest.mark.parametrize("name", FOREIGN_MODELS)
def test_foreign_sentencepiece_models(tmp_path, name):
    reference = train_foreign_model(tmp_path / "m", **FOREIGN_MODELS[name])
    flags = model_flags("GPTSentencePieceTokenizer", tmp_path / "m")
    assert_same_ids(TEXTS, encode(tmp_path, TEXTS, flags), reference.encode)
    check_export(tmp_path, flags, bos=1, eos=2)

    # Without the original model beside it, the exported tokenizer.json is all that is read.
    (tmp_path / "exported" / "tokenizer.model").unlink()
    ours = encode(tmp_path, TEXTS, model_flags("HFTokenizer", tmp_path / "exported"))
    assert_same_ids(TEXTS, ours, reference.encode)


def test_llama_folders_of_transformers(tmp_path, own_model):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    shutil.copy(own_model, old)
    assert encode(tmp_path, TEXTS, model_flags("HFTokenizer", old)) == (
        SentencePieceProcessor(model_file=str(own_model)).encode(TEXTS, add_bos=True)
    )
    fingerprint = stamp(tmp_path)["tokenizer"]

    reference = transformers.LlamaTokenizer.from_pretrained(old, add_bos_token=True)
    reference.save_pretrained(new)
    flags = model_flags("HFTokenizer", new)
    assert_same_ids(TEXTS, encode(tmp_path, TEXTS, flags), reference.encode)
    assert stamp(tmp_path)["tokenizer"] == fingerprint

    reference.add_tokens(["two"])
    reference.add_special_tokens({"eos_token": "<|endoftext|>"})
    reference.save_pretrained(new)
    assert_same_ids(TEXTS, encode(tmp_path, TEXTS, flags), reference.encode)
    check_export(tmp_path, flags, bos=1, eos=reference.eos_token_id)


def byte_level(*steps, use_regex=False, add_prefix_space=False):
    last = pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    return pre.Sequence([*steps, last])


# A normaliser, a pre-tokenizer and the options of the model, as in these families.
PIPELINES = {
    "llama3": (
        None,
        byte_level(pre.Split(Regex(LLAMA3_WORDS), "isolated")),
        {"ignore_merges": True},
    ),
    "qwen": (
        normalizers.NFC(),
        byte_level(pre.Split(Regex(QWEN_WORDS), "isolated")),
        {},
    ),
    "olmo": (None, byte_level(pre.Split(Regex(LLAMA3_WORDS), "removed", invert=True)), {}),
    "smollm": (None, byte_level(pre.Digits(individual_digits=True), use_regex=True), {}),
    "prefixed": (
        normalizers.NFKC(),
        byte_level(pre.Digits(), use_regex=True, add_prefix_space=True),
        {},
    ),
    "llama2": (
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        None,
        {"unk_token": "<unk>", "fuse_unk": True},
    ),
    "metaspace": (None, pre.Metaspace(), {"unk_token": "<unk>"}),
}


def train_json_tokenizer(normalizer, pre_tokenizer, options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=["<unk>", "<s>", "</s>"])
    tokenizer.train_from_iterator(fortunes("pets") + TEXTS[:13], trainer)
    return tokenizer


@pytest.mark.parametrize("name", PIPELINES)
def test_tokenizer_json(tmp_path, name):
    reference = train_json_tokenizer(*PIPELINES[name])
    reference.add_tokens([AddedToken("<sep>", lstrip=True, rstrip=True, normalized=False), "café"])
    reference.add_special_tokens(["<|endof", "<|endoftext|>"])
    reference.post_processor = processors.Sequence(
        [
            processors.ByteLevel(),
            processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]),
        ]
    )
    reference.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    flags = model_flags("HFTokenizer", tmp_path / "tokenizer.json")
    texts = [text for text in TEXTS if reference.encode(text, add_special_tokens=False).ids]
    # The template ends in the end token already, so --append-eod must not add another.
    ours = encode(tmp_path, texts, flags, "--append-eod")
    assert_same_ids(texts, ours, lambda text: reference.encode(text).ids)
    check_export(tmp_path, flags, bos=1, eos=2, texts=texts)


def test_added_tokens_widen_the_ids(tmp_path):
    reference = Tokenizer.from_file(str(gpt2_folder() / "tokenizer.json"))
    reference.add_tokens([f"<{number}>" for number in range(50_257, 70_001)])
    reference.save(str(tmp_path / "wide.json"))
    flags = model_flags("HFTokenizer", tmp_path / "wide.json")
    assert encode(tmp_path, ["<65535><65536>a<70000>"], flags) == [[65_535, 65_536, 64, 70_000]]


def refuse_tokenizer(folder, *flags, naming):
    source = write_texts(folder / "texts.jsonl", ["text"])
    refused(
        "preprocess", "--input", source, "--output-prefix", folder / "ids", *flags, naming=naming
    )
    assert not list(folder.glob("ids*"))


MARKS = {"type": "BertProcessing", "cls": ["a", 0], "sep": ["a", 0]}


@pytest.mark.parametrize(
    ("part", "value", "name"),
    [
        ("model", {"type": "WordLevel", "vocab": {}}, "WordLevel"),
        ("model", {"type": "WordPiece", "vocab": {"a": 0}, "unk_token": "?"}, "unknown words"),
        ("model", {"type": "Unigram", "vocab": []}, "empty"),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": [], "dropout": 0.1}, "dropout"),
        ("model", {"type": "BPE", "vocab": {"a": 0, "b": 0}, "merges": []}, "share id 0"),
        ("model", {"type": "BPE", "vocab": {"a": 2**40}, "merges": []}, str(2**40)),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}, "'aa'"),
        ("normalizer", {"type": "Nmt"}, "Nmt"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "AAAA"}, "damaged"),
        ("normalizer", 7, "tokenizer"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "UnicodeScripts"),
        (
            "pre_tokenizer",
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a"}},
            "(a",
        ),
        ("post_processor", {"type": "Reverse"}, "Reverse"),
        ("decoder", {"type": "CTC"}, "CTC"),
        ("decoder", {"type": "Fuse", "joint": " "}, "joint"),
        ("normalizer", {"type": "Sequence", "normalizers": [], "repeat": 2}, "repeat"),
        ("pre_tokenizer", {"type": "Split", "pattern": {"Glob": "*"}}, "Glob"),
        ("pre_tokenizer", {"type": "Digits", "group": 3}, "group"),
        ("model", {"vocab": {"a": 0}, "merges": [], "max_word": 3}, "max_word"),
        ("post_processor", {"type": "TemplateProcessing", "single": []}, "template"),
        ("post_processor", {"type": "Sequence", "processors": [MARKS, MARKS]}, "second"),
        ("version", "2.0", "2.0"),
        ("sampler", {}, "sampler"),
        ("added_tokens", [{"id": 1, "content": "<x>", "hidden": True}], "hidden"),
        ("added_tokens", [{"id": 9, "content": "<x>"}], "<x>"),
    ],
)
def test_what_is_not_built_in_is_refused_by_name(tmp_path, part, value, name):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"model": {"vocab": {"a": 0}, "merges": []}} | {part: value}))
    refuse_tokenizer(tmp_path, model_flags("HFTokenizer", path), naming=[path, name])


@pytest.mark.parametrize(("expression", "text"), [(r"\R+", "\n\n"), ("[[:punct:]]+", "$$")])
def test_what_an_older_oniguruma_gets_wrong_is_right_or_refused(tmp_path, expression, text):
    reference = Tokenizer(models.BPE({text[0]: 0, text: 1}, [(text[0], text[0])]))
    reference.pre_tokenizer = pre.Split(Regex(expression), "removed", invert=True)
    reference.save(str(tmp_path / "tokenizer.json"))
    flags = model_flags("HFTokenizer", tmp_path)
    source = write_texts(tmp_path / "texts.jsonl", [text])
    argv = command("preprocess", "--input", source, "--output-prefix", tmp_path / "ids", flags)
    errors = subprocess.run(argv, capture_output=True, text=True, check=False).stderr
    if "build with 6.9.10 or later" not in errors:
        assert read_documents(tmp_path / "ids_text_document") == [[reference.encode(text).ids]]


def test_a_missing_unknown_token_is_refused_where_it_is_needed(tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"model": {"vocab": {"t": 0}, "merges": [], "unk_token": "?"}}))
    refuse_tokenizer(tmp_path, model_flags("HFTokenizer", path), naming=["'e'", "unk_token"])
    assert encode(tmp_path, ["tt"], model_flags("HFTokenizer", path)) == [[0, 0]]


def test_truncated_files_are_refused(tmp_path, own_model):
    cut = tmp_path / "cut"
    for whole, flags in [
        (own_model, model_flags("Llama2Tokenizer", cut)),
        (gpt2_folder() / "tokenizer.json", model_flags("HFTokenizer", cut)),
        (gpt2_folder() / "vocab.json", [*gpt2_flags(), "--vocab-file", cut]),
        (gpt2_folder() / "merges.txt", [*gpt2_flags(), "--merge-file", cut]),
    ]:
        for length in [0, 14, whole.stat().st_size // 2]:
            cut.write_bytes(whole.read_bytes()[:length])
            refuse_tokenizer(tmp_path, flags, naming=[cut])


def test_a_corrupt_normalization_table_is_refused(tmp_path):
    path = tmp_path / "m"
    train_foreign_model(path, model_type="bpe")
    damaged = bytearray(path.read_bytes())
    damaged[-200_000:-199_000] = b"\x7f" * 1000
    path.write_bytes(damaged)
    refuse_tokenizer(tmp_path, model_flags("Llama2Tokenizer", path), naming=["damaged", path])


def test_missing_special_tokens_are_refused_only_where_needed(tmp_path):
    path = tmp_path / "m"
    reference = train_foreign_model(path, **LLAMA_OPTIONS, bos_id=-1, eos_id=-1)
    flags = model_flags("GPTSentencePieceTokenizer", path)
    refuse_tokenizer(tmp_path, flags, "--append-eod", naming=["--append-eod", path])
    refuse_tokenizer(tmp_path, model_flags("Llama2Tokenizer", path), naming=["BOS token", path])
    assert encode(tmp_path, ["text"], flags) == [reference.encode("text")]


def test_flags_that_do_not_fit_together(tmp_path, own_model):
    refuse_tokenizer(tmp_path, naming="--tokenizer-type")
    refuse_tokenizer(tmp_path, "--tokenizer-model", own_model, naming="--tokenizer-type")
    refuse_tokenizer(tmp_path, "--tokenizer-type", "NullTokenizer", naming="--vocab-size")
    refuse_tokenizer(tmp_path, gpt2_flags()[:4], naming="--merge-file")
    refuse_tokenizer(tmp_path, model_flags("HFTokenizer", "a/hub-name"), naming="a/hub-name")
    flags = model_flags("Llama2Tokenizer", own_model)
    refuse_tokenizer(tmp_path, flags, "--vocab-size", 99, naming=["--vocab-size 99", "2000"])
    files = ["--input", tmp_path / "texts.jsonl", "--output-prefix", tmp_path / "ids"]
    done = run("preprocess", files, flags, "--vocab-file", "unused")
    assert done.stderr == "no effect with --tokenizer-type Llama2Tokenizer: --vocab-file\n"
