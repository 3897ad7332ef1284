"""Whole documents packed by best fit, and fill-in-the-middle."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from support.layouts import SGD, Layout, assert_matches_one_process
from support.token_files import preprocess_ids
from support.training import GPT2, NO_TARGET, Trainer, results, resuming

END = 30_003
PREFIX, MIDDLE, SUFFIX = END - 3, END - 2, END - 1
LENGTH = 16
BEST_FIT = "--document-packing best-fit"


def fim(prefix=PREFIX, middle=MIDDLE, suffix=SUFFIX):
    return f"""--fim-data --fim-prefix-token {prefix} --fim-middle-token {middle}
        --fim-suffix-token {suffix}"""


@pytest.fixture(scope="module")
def documents():
    """Two windows of them. No token but the last comes twice."""
    generator, ids = random.Random(2), iter(range(PREFIX))
    lengths = [generator.randrange(1, 40 if i % 9 == 0 else 13) for i in range(1500)]
    return [[*(next(ids) for _ in range(length)), END] for length in lengths]


@pytest.fixture(scope="module")
def numbered(tmp_path_factory, documents):
    folder = tmp_path_factory.mktemp("numbered")
    trainer = Trainer(folder, preprocess_ids(folder / "ids", documents, END))
    trainer.defaults += f" --seq-length {LENGTH} --vocab-size {END + 1}"
    return trainer


def pieces_of(sample):
    """The runs of inputs up to each end of a document, without padding."""
    pieces = [[]]
    for token in sample["input_ids"]:
        if not pieces[-1] or pieces[-1][-1] != END:
            pieces[-1].append(token)
        else:
            pieces.append([token])
    return [piece for piece in pieces if piece != [END]]


def first_epoch(samples, documents):
    left = sum(len(document) - 1 for document in documents)
    for count, sample in enumerate(samples, 1):
        left -= sum(token < PREFIX for token in sample["input_ids"])
        if left == 0:
            return samples[:count]
    raise AssertionError("an epoch does not end with a sample")


def restored(piece):
    """The text, and the order that it was in."""
    if piece[0] != PREFIX:
        return piece, None
    end = len(piece) - (piece[-1] == END)
    suffix, middle = piece.index(SUFFIX), piece.index(MIDDLE)
    text = piece[1:suffix] + piece[middle + 1 : end] + piece[suffix + 1 : middle] + piece[end:]
    return text, "PSM" if suffix > 1 else "SPM"


def test_best_fit_cuts_only_long_documents_and_pads_little(numbered, documents):
    samples = first_epoch(numbered.samples(BEST_FIT, "--count 1200"), documents)
    expected = [each[i : i + LENGTH] for each in documents for i in range(0, len(each), LENGTH)]
    found = [piece for sample in samples for piece in pieces_of(sample)]
    assert sorted(found) == sorted(piece for piece in expected if piece != [END])
    assert len(samples) * LENGTH < 1.02 * sum(map(len, documents))
    successors = {a: b for each in documents for a, b in pairwise(each)}
    for sample in samples:
        ids, labels = sample["input_ids"], sample["labels"]
        for token, following, label in zip(ids, [*ids[1:], NO_TARGET], labels, strict=True):
            assert label == successors[token] if token != END else label in (following, NO_TARGET)
        assert labels[-1] == NO_TARGET or ids[-1] != END


def test_fim_with_best_fit_loses_no_token(numbered, documents):
    flags = [BEST_FIT, fim(), "--fim-rate 0.7 --fim-spm-rate 0"]
    samples = first_epoch(numbered.samples(flags, "--count 1600"), documents)
    pieces = [restored(piece) for sample in samples for piece in pieces_of(sample)]
    texts = {tuple(text) for text, _ in pieces}
    assert {tuple(each) for each in documents if len(each) <= LENGTH} <= texts
    for text in texts:
        body = [token for token in text if token != END]
        assert body == list(range(text[0], text[0] + len(body)))
    short = [order for text, order in pieces if len(text) <= LENGTH - 3]
    assert 1 - short.count(None) / len(short) == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("order", ["stream", "megatron"])
def test_fim_rearranges_the_documents_of_the_usual_samples(numbered, order):
    job = ["--seq-length 128 --count 80 --data-order", order]
    plain = numbered.samples(job)
    assert numbered.samples(job, fim(), "--fim-rate 0") == plain
    orders = Counter()
    for usual, sample in zip(plain, numbered.samples(job, fim(), "--fim-rate 0.4"), strict=True):
        assert sample["labels"][:-1] == sample["input_ids"][1:]
        for before, piece in zip(pieces_of(usual), pieces_of(sample)[:-1], strict=False):
            text, kind = restored(piece)
            if text != [END]:
                assert text == before
                orders[kind] += 1
            else:
                break
    assert orders[None] / orders.total() == pytest.approx(0.6, abs=0.06)
    assert orders["SPM"] > orders["PSM"] > 0.5 * orders["SPM"]


def test_samples_depend_on_the_seed_and_their_number_alone(numbered):
    job = [BEST_FIT, fim()]
    samples = numbered.samples(job, "--count 2600")
    assert numbered.samples(job, "--start 2500 --count 100") == samples[2500:]
    assert numbered.samples(job, "--seed 7 --count 10") != samples[:10]


JOB = f"""{GPT2} --num-layers 1 --hidden-size 16 --train-iters 6 --reset-attention-mask
    {fim(253, 254, 255)}"""


def test_resuming_and_layouts_give_the_same_run(trainer, tmp_path):
    whole = trainer.train(JOB, BEST_FIT)
    first = trainer.train(JOB, BEST_FIT, "--exit-interval 3", resuming(tmp_path / "run"))
    assert results(first, trainer.train(JOB, resuming(tmp_path / "run"))) == results(whole)
    assert_matches_one_process(trainer, Layout(data=2, ulysses=2), JOB, BEST_FIT, SGD)


def test_a_run_can_change_its_packing_and_length(trainer, tmp_path):
    job = [JOB, "--exit-interval 1", resuming(tmp_path / "run")]
    for flags in "", BEST_FIT, "--seq-length 100", "--document-packing concatenate":
        assert len(trainer.train(job, flags).steps) == 1


def test_markers_can_be_named(trainer, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(5, 257))]
    (tmp_path / "vocab.txt").write_text("\n".join(words) + "\n")
    job = ["--vocab-file", tmp_path / "vocab.txt", "--vocab-extra-ids 3 --fim-rate 1 --count 1"]
    (sample,) = trainer.samples(job, fim(*(f"<extra_id_{i}>" for i in range(3))), "--text")
    assert sample["text"].startswith("<extra_id_0>")


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--fim-data", ["--fim-prefix-token", "<fim_prefix>"]),
        (fim(1, 2, 257), ["--fim-suffix-token", "at most 256"]),
        (fim(1, 2, 2), "must differ"),
        (f"{fim(1, 2, 3)} --seq-length 3", "--seq-length"),
        (f"{BEST_FIT} --data-order megatron", "--data-order stream"),
    ],
)
def test_refusals(trainer, flags, naming):
    trainer.refused(GPT2, flags, naming=naming)
