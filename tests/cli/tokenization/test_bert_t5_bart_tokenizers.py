"""The tokenizers of BERT, T5, BART and MegaMolBART: ids, texts, roles and exports."""

import functools
import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from support.program import refused, run
from support.tokenization import (
    HARD_TEXTS,
    assert_same_ids,
    check_export,
    describe,
    encode,
    export,
    fortunes,
    model_flags,
    read_documents,
    stamp,
    train_foreign_model,
    trial_texts,
)

BERT, CASED_BERT = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
T5, BART = "google-t5/t5-small", "facebook/bart-large-cnn"
ROLES = ["pad", "cls", "sep", "mask", "bos", "eos"]

TEXTS = [
    "Paris is the [MASK] of France.[SEP] [mask][PAD]",
    "The <extra_id_0> walks in<extra_id_1>park <extra_id_99> . </s> do n't ' x ' <pad>",
    "UN Chief Says <mask> in Syria, a<mask>  <mask>b",
    "ΟΔΟΣ İstanbul ẞ ǅ Ａ\u0301 ｶﾞ e\u0301\u0302\u0303 한\u1100\u1161 ㈱ ™ \u00ad ¿qué? “a”—$5^2",
    "x" * 100 + " " + "x" * 101,
    *trial_texts(),
]


@functools.cache
def folder_of(name):
    files = ["tokenizer*.json", "vocab.*", "merges.txt", "spiece.model", "config.json"]
    return Path(snapshot_download(name, allow_patterns=files))


@functools.cache
def reference_of(name):
    return transformers.AutoTokenizer.from_pretrained(folder_of(name), model_max_length=10**6)


def texts_with_tokens(reference):
    """`preprocess` adds no special tokens to an empty document."""
    return [text for text in TEXTS if reference.encode(text, add_special_tokens=False)]


def roles_of(reference):
    return [getattr(reference, f"{role}_token_id") for role in ROLES]


@pytest.mark.parametrize("name", [BERT, CASED_BERT, T5, BART])
def test_published_tokenizers(tmp_path, name):
    reference = reference_of(name)
    texts = texts_with_tokens(reference)
    flags = model_flags("HFTokenizer", name)
    ours = encode(tmp_path, texts, flags)
    assert_same_ids(texts, ours, reference.encode)

    chance = random.Random(0)
    id_lists = [reference.encode(text, add_special_tokens=False) for text in texts]
    id_lists += [chance.choices(range(200, len(reference)), k=9) for _ in range(200)]
    id_lists = [ids for ids in id_lists if ids[0] != reference.cls_token_id]
    described = describe(tmp_path, flags, id_lists)
    assert described["texts"] == [reference.decode(ids) for ids in id_lists]
    assert [described[role] for role in ROLES] == roles_of(reference)
    assert described["sentinels"] == (list(range(32099, 31999, -1)) if name == T5 else [])
    ids = reference.encode("an unaffable Megalith, too", add_special_tokens=False)
    assert sum(not described["continues_word"][id] for id in ids) == 5 - (name == BART)

    family = json.loads((folder_of(name) / "config.json").read_text())["model_type"]
    marks = reference.bos_token_id, reference.eos_token_id
    exported = check_export(tmp_path, flags, *marks, texts=texts[:40], families=[family])
    assert roles_of(exported) == roles_of(reference)
    assert dict(exported("One.", "Two?")) == dict(reference("One.", "Two?"))
    assert exported.decode(ours[1]) == reference.decode(ours[1])

    old = shutil.copytree(folder_of(name), tmp_path / "old", ignore=lambda *_: ["tokenizer.json"])
    assert encode(tmp_path, texts, model_flags("HFTokenizer", old)) == ours


@pytest.mark.parametrize(
    ("name", "kind"), [(BERT, []), (CASED_BERT, ["--tokenizer-type", "BertWordPieceCase"])]
)
def test_megatrons_wordpiece_tokenizers(tmp_path, name, kind):
    reference = reference_of(name)
    size = len(reference)
    flags = [*kind, "--vocab-file", folder_of(name) / "vocab.txt"]
    # Like Megatron, these types read [MASK] in a document as text.
    expected = reference(TEXTS, add_special_tokens=False, split_special_tokens=True).input_ids
    assert encode(tmp_path, TEXTS, flags) == expected
    assert (stamp(tmp_path)["vocabulary_size"], stamp(tmp_path)["eod"]) == (size + 2, None)

    # The same token files serve T5, with its sentinels, and the published model.
    fingerprints = {stamp(tmp_path)["tokenizer"]}
    flags += ["--vocab-extra-ids", 3]
    for other in [model_flags("HFTokenizer", name), flags]:
        (ids,) = encode(tmp_path, ["[BOS]<extra_id_2>"], other)
        fingerprints.add(stamp(tmp_path)["tokenizer"])
    assert len(fingerprints) == 1
    assert max(ids) < size

    described = describe(tmp_path, flags)
    assert [described[role] for role in ROLES] == [0, 101, 102, 103, size, size + 1]
    assert described["sentinels"] == [size + 2, size + 3, size + 4]
    tokens = reference.convert_ids_to_tokens(range(size))
    assert described["continues_word"] == [token[:2] == "##" for token in tokens] + [False] * 5

    exported = export(tmp_path, [*flags, "--for-bert"], "bert")
    assert len(exported) == size + 5
    assert dict(exported(TEXTS[0], TEXTS[3])) == dict(reference(TEXTS[0], TEXTS[3]))


def test_a_vocab_file_is_read_however_it_was_saved(tmp_path):
    words = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nca\n##fe\n"
    path = tmp_path / "vocab.txt"
    for content in [words.replace("\n", "\r\n").encode("utf-16"), (words + "\n\n").encode()]:
        path.write_bytes(content)
        assert encode(tmp_path, ["Café cab [BOS]"], "--vocab-file", path) == [[5, 6, 1, 1, 1, 1]]
    start = ["preprocess", "--input", path, "--output-prefix", tmp_path / "out"]
    refused(start, "--vocab-file", path, "--append-eod", naming=["--append-eod", path])
    path.write_text(words.replace("[MASK]", "mask"))
    refused(start, "--vocab-file", path, naming=["[MASK]", path])


def test_sentencepiece_with_sentinels(tmp_path):
    reference = train_foreign_model(tmp_path / "m", model_type="bpe")
    flags = [*model_flags("SentencePieceTokenizer", tmp_path / "m"), "--vocab-extra-ids", 2]
    assert encode(tmp_path, ["a<extra_id_1>"], flags) == [[*reference.encode("a"), 906]]
    described = describe(tmp_path, flags)
    assert [described[role] for role in ROLES] == [904, 900, 901, 903, 1, 2]
    assert described["sentinels"] == [905, 906]
    assert sum(not described["continues_word"][id] for id in reference.encode("a megalith")) == 2
    check_export(tmp_path, flags, bos=1, eos=902, texts=[TEXTS[1], *HARD_TEXTS])

    start = ["preprocess", "--input", tmp_path / "texts.jsonl", "--output-prefix", tmp_path / "out"]
    done = run(start, flags, "--tokenizer-type", "Llama2Tokenizer")
    assert "no effect with --tokenizer-type Llama2Tokenizer: --vocab-extra-ids" in done.stderr


N = normalizers
PIPELINES = {
    "word pieces": (
        models.WordPiece(unk_token="<unk>", continuing_subword_prefix="@@"),
        trainers.WordPieceTrainer,
        N.Sequence([N.NFD(), N.Lowercase(), N.StripAccents()]),
        pre.Whitespace(),
        decoders.WordPiece(prefix="@@", cleanup=False),
    ),
    "unigram": (
        models.Unigram(),
        functools.partial(trainers.UnigramTrainer, unk_token="<unk>"),
        N.Sequence([N.NFKD(), N.Strip(), N.Replace(Regex(" {2,}"), " ")]),
        pre.Sequence([pre.Metaspace(), pre.Split(Regex(r"\d"), "removed")]),
        decoders.Metaspace(),
    ),
    "punctuation": (
        models.WordPiece(unk_token="<unk>"),
        trainers.WordPieceTrainer,
        N.BertNormalizer(handle_chinese_chars=False, strip_accents=False),
        pre.Sequence([pre.WhitespaceSplit(), pre.Punctuation("merged_with_previous")]),
        None,
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_other_pipelines(tmp_path, name):
    model, trainer, *parts = PIPELINES[name]
    trained = Tokenizer(model)
    trained.normalizer, trained.pre_tokenizer, trained.decoder = parts
    prefix = {"continuing_subword_prefix": "@@"} if name == "word pieces" else {}
    trainer = trainer(vocab_size=600, special_tokens=["<unk>", "<s>", "</s>"], **prefix)
    trained.train_from_iterator(fortunes("pets") + HARD_TEXTS[:3], trainer)
    trained.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    trained.save(str(tmp_path / "tokenizer.json"))
    reference = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    texts = [text for text in TEXTS if reference.encode(text, add_special_tokens=False).ids]
    ours = encode(tmp_path, texts, model_flags("HFTokenizer", tmp_path))
    assert_same_ids(texts, ours, lambda text: reference.encode(text).ids)


def test_hub_cache_search_order(tmp_path):
    model = tmp_path / "huggingface" / "hub" / "models--our--model"
    shutil.copytree(folder_of(BERT), model / "snapshots" / "abc")
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text("abc")
    start = ["preprocess", "--input", "-", "--output-prefix", tmp_path / "out"]
    start += model_flags("HFTokenizer", "our/model")
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    refused(start, input="a", env=bare, naming=["our/model", tmp_path / ".cache/huggingface/hub"])
    for levels, variable in enumerate(["HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"]):
        run(start, input="a", env=bare | {variable: str(model.parents[levels])})
        assert read_documents(tmp_path / "out_text_document") == [[[101, 1037, 102]]]


def test_old_files_of_another_family_are_refused(tmp_path):
    shutil.copy(folder_of(T5) / "spiece.model", tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "albert"}')
    start = ["preprocess", "--input", "-", "--output-prefix", tmp_path / "out"]
    refused(start, model_flags("HFTokenizer", tmp_path), naming=["albert", "tokenizer.json"])


SMILES = ["--tokenizer-type", "SmilesTokenizer"]
MOLECULES = ["CC(=O)Oc1ccccc1C(=O)O", "Br[C@@H](Cl)/C=C\\[nH+]%12", "[Na+].[13CH3][O-]", "N#N"]


def test_smiles(tmp_path):
    ours = encode(tmp_path, MOLECULES, SMILES)
    exported = check_export(tmp_path, SMILES, bos=2, eos=3, texts=MOLECULES, families=["bart"])
    assert exported.convert_ids_to_tokens(range(6)) == ["<PAD>", "?", "^", "&", "<MASK>", "<SEP>"]
    for molecule, ids in zip(MOLECULES, ours, strict=True):
        assert exported.convert_ids_to_tokens(ids) == re.findall(r"\[.*?]|Br|Cl|%\d\d|.", molecule)
        assert exported.decode(ids) == molecule
    described = describe(tmp_path, SMILES, ours)
    assert described["texts"] == MOLECULES
    assert [described[role] for role in ROLES] == [0, None, 5, 4, 2, 3]
    assert not any(described["continues_word"])
    # Models are trained on the built-in vocabulary, so it may never change.
    assert stamp(tmp_path)["tokenizer"] == "beca8abcb1a3877c"

    (tmp_path / "own.txt").write_text("<PAD>\n?\n^\n&\n<MASK>\n<SEP>\nC\nCl\n[\n")
    own = [*SMILES, "--vocab-file", tmp_path / "own.txt"]
    assert encode(tmp_path, ["ClC<MASK>[Xe]O"], own) == [[7, 6, 4, 1, 1]]


@pytest.mark.parametrize(
    ("name", "heading", "line"),
    [
        ("plain.txt", "", "{}"),
        ("named.smi", "# from a catalogue\n", "{}\tsome name"),
        ("zinc.smi", "smiles zinc_id\n", "{} 17"),
        ("table.csv", "name,Canonical_SMILES,mass\n", '"2,3-x",{},1.5'),
    ],
)
def test_files_of_molecules(tmp_path, name, heading, line):
    expected = [[ids] for ids in encode(tmp_path, MOLECULES, SMILES)]
    path = tmp_path / name
    path.write_text(heading + "\n".join(map(line.format, [*MOLECULES, "water"])))
    start = ["preprocess", "--input", path, "--output-prefix", tmp_path / "out", *SMILES]
    refused(start, naming=[f"{path}, line {5 + bool(heading)}", "'water' is not SMILES"])
    assert "= 4 used" in run(start, "--skip-bad-lines").stdout
    assert read_documents(tmp_path / "out_text_document") == expected
