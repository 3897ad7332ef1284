"""The samples of BERT, T5 and BART in the stream order. Every token of the text occurs once, so a
sample shows where each of its tokens came from."""

import json
import random
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest

from support.program import refused, run
from support.token_files import write_sentences, write_tokens
from support.training import NO_TARGET, to_argv

PAD, CLS, SEP, MASK, FIRST_WORD = 0, 2, 3, 4, 5
SIZE = 6000
BOS, EOS, SENTINEL = SIZE, SIZE + 1, SIZE + 2
LENGTH = 48


def is_piece(token):
    return token % 4 == 0 and token > FIRST_WORD


class Text:
    """Documents of one sentence, of several, of none, and with one far longer than a sample."""

    def __init__(self, folder):
        generator = random.Random(1)
        shapes = [[9], [], [200], [3, 150, 4], [1, 1]]
        shapes += [[generator.randint(2, 14) for _ in range(1 + n % 9)] for n in range(60)]
        tokens = iter(range(FIRST_WORD, SIZE))
        self.documents = [[[next(tokens) for _ in range(n)] for n in shape] for shape in shapes]
        self.tokens = list(range(FIRST_WORD, next(tokens)))
        self.document_of = {
            token: number
            for number, document in enumerate(self.documents)
            for sentence in document
            for token in sentence
        }
        self.sentences = write_sentences(folder / "sentences", self.documents)
        joined = [[token for part in document for token in part] for document in self.documents]
        self.whole = write_tokens(folder / "whole", list(filter(None, joined)))
        names = [f"##{n}" if is_piece(n) else f"w{n}" for n in range(FIRST_WORD, SIZE)]
        self.vocabulary = folder / "vocab.txt"
        self.vocabulary.write_text(
            "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *names])
        )

    def arguments(self, *flags):
        data = ["--vocab-file", self.vocabulary, "--data-path", self.sentences]
        return list(to_argv(data, "--split 1 --count 300 --seq-length", LENGTH, flags))

    def samples(self, *flags):
        printed = run("samples", self.arguments(flags)).stdout
        return [json.loads(line) for line in printed.splitlines()]

    def epochs(self, passages):
        """Asserts that the passages make at least two epochs, each with every token once."""
        epochs, tokens = [[]], []
        for passage in passages:
            assert passage == list(range(passage[0], passage[-1] + 1))
            assert self.document_of[passage[0]] == self.document_of[passage[-1]]
            epochs[-1].append(passage)
            tokens += passage
            if len(tokens) >= len(self.tokens):
                assert sorted(tokens) == self.tokens
                epochs.append([])
                tokens = []
        assert len(epochs) > 2
        assert epochs[0] != epochs[1]
        return epochs


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return Text(tmp_path_factory.mktemp("text"))


def inputs_of(sample):
    length = sum(sample["attention_mask"])
    assert sample["attention_mask"] == [1] * length + [0] * (LENGTH - length)
    assert sample["input_ids"][length:] == [PAD] * (LENGTH - length)
    return sample["input_ids"][:length]


def targets_of(sample):
    return [label for label in sample["labels"] if label != NO_TARGET]


def segments_of(sample):
    """BERT's segments, rebuilt from its input and targets."""
    ids = inputs_of(sample)
    clean = [
        i if label == NO_TARGET else label for i, label in zip(ids, sample["labels"], strict=False)
    ]
    assert (clean[0], clean[-1]) == (CLS, SEP)
    assert not {CLS, SEP} & set(targets_of(sample))
    middle = clean.index(SEP)
    types = [0] * (middle + 1) + [1] * (len(ids) - middle - 1)
    assert sample["token_type_ids"] == types + [0] * (LENGTH - len(ids))
    return clean[1:middle], clean[middle + 1 : -1]


def answer_of(sample):
    """The decoder's text, without its special tokens."""
    *answer, last = targets_of(sample)
    assert last == EOS
    padding = len(sample["labels"]) - len(answer) - 1
    assert sample["decoder_input_ids"] == [BOS, *answer] + [PAD] * padding
    return answer


def t5_text(sample):
    spans = {}
    for token in answer_of(sample):
        if token >= SENTINEL:
            span = spans[token] = []
        else:
            span.append(token)
    assert list(spans) == list(range(SENTINEL, SENTINEL + len(spans)))
    assert [token for token in inputs_of(sample) if token >= SENTINEL] == list(spans)
    assert all(spans.values())
    return [clean for token in inputs_of(sample) for clean in spans.get(token, [token])]


def test_sentence_order_prediction(text):
    samples = text.samples("--model bert")
    passages = []
    for sample in samples:
        first, second = segments_of(sample)
        assert first and second
        passages.append(second + first if sample["sop_label"] else first + second)
    text.epochs(passages)
    assert 120 < sum(sample["sop_label"] for sample in samples) < 180

    starts = {sentence[0] for document in text.documents for sentence in document}
    for sample, passage in zip(samples, passages, strict=True):
        if starts & set(passage[1:]):
            assert max(segment[0] for segment in segments_of(sample)) in starts


def test_next_sentence_prediction(text):
    samples = text.samples("--model bert --bert-sentence-task next")
    for sample in samples:
        first, second = segments_of(sample)
        (document,) = {text.document_of[token] for token in second}
        assert (document != text.document_of[first[0]]) == sample["sop_label"]
        assert sample["sop_label"] or second[0] == first[-1] + 1
    assert 120 < sum(sample["sop_label"] for sample in samples) < 180


def test_masks_are_redrawn_in_each_epoch(text):
    samples = text.samples("--model bert --bert-no-binary-head --data-path", text.whole)
    assert all(segments_of(sample)[1] == [] for sample in samples)
    size = len(text.epochs([segments_of(sample)[0] for sample in samples])[0])
    first, second = (
        {token for sample in samples[start : start + size] for token in targets_of(sample)}
        for start in (0, size)
    )
    assert 0.14 < len(first) / len(text.tokens) < 0.17
    assert len(first & second) < 0.3 * len(first)


def test_replacements_of_masked_tokens(text):
    kinds = Counter(
        "mask" if token == MASK else "kept" if token == label else "random"
        for sample in text.samples("--model bert --count 1000")
        for token, label in zip(sample["input_ids"], sample["labels"], strict=True)
        if label != NO_TARGET
    )
    shares = {kind: count / kinds.total() for kind, count in kinds.items()}
    assert shares == pytest.approx({"mask": 0.8, "kept": 0.1, "random": 0.1}, abs=0.02)


def test_masking_by_token_whole_word_and_span(text):
    def measure(masking):
        """How many words are partly masked, and the mean length of a masked span."""
        broken, runs = 0, []
        for sample in text.samples("--model bert --bert-no-binary-head --masking", masking):
            passage, hidden = segments_of(sample)[0], set(targets_of(sample))
            pairs = [(a, b) for a, b in pairwise(passage) if is_piece(b) and len(passage) > 10]
            broken += sum((a in hidden) != (b in hidden) for a, b in pairs)
            runs += [len(list(r)) for is_in, r in groupby(passage, hidden.__contains__) if is_in]
        return broken, sum(runs) / len(runs)

    tokens, whole_words, spans = map(measure, ("token", "whole-word", "span"))
    assert tokens[0] > 100 and whole_words[0] == spans[0] == 0
    assert tokens[1] < whole_words[1] < spans[1]


def test_predictions_can_be_capped(text):
    samples = text.samples("--model bert --mask-prob 0.5 --max-predictions-per-seq 5")
    assert max(len(targets_of(sample)) for sample in samples) == 5


def test_short_samples(text, tmp_path):
    book = write_tokens(tmp_path / "book", [range(FIRST_WORD, SIZE)])
    job = ["--model bert --bert-no-binary-head --count 120 --data-path", book, "--short-seq-prob"]
    short = [sum(len(inputs_of(s)) < LENGTH for s in text.samples(job, p)) for p in (0, 0.5)]
    assert short[0] <= 1 and 40 < short[1] < 80


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--vocab-extra-ids 20", ""),
        ("--vocab-extra-ids 50 --mask-prob 0.9 --masking token --decoder-seq-length 99", ""),
        ("--vocab-extra-ids 1 --mask-prob 0.5", "--vocab-extra-ids"),
        ("--vocab-extra-ids 20 --mask-prob 0.5 --decoder-seq-length 5", "--decoder-seq-length"),
    ],
)
def test_t5_input_and_targets_rebuild_the_text(text, flags, warning):
    samples = text.samples("--model t5", flags)
    text.epochs(map(t5_text, samples))
    assert all(answer_of(sample) for sample in samples)
    notes = run("samples", text.arguments("--model t5 --count 0", flags)).stderr
    assert warning in notes and bool(notes) == bool(warning)


def test_bart_text_infilling(text):
    masks = {}
    for deleted in (0, 0.5, 1):
        samples = text.samples("--model bart --decoder-seq-length 40 --delete-mask-prob", deleted)
        text.epochs(map(answer_of, samples))
        masks[deleted] = 0
        for sample in samples:
            source, clean = inputs_of(sample), answer_of(sample)
            kept = [token for token in source if token != MASK]
            assert kept == [token for token in clean if token in kept]
            assert 0 < len(clean) - len(kept) <= max(1, round(0.15 * len(clean)))
            if deleted == 0:
                assert all(MASK in (a, b) or b == a + 1 for a, b in pairwise(source))
            masks[deleted] += source.count(MASK) if kept else 0
    assert masks[1] == 0 and masks[0.5] == pytest.approx(masks[0] / 2, rel=0.2)


def test_megamolbart_takes_one_molecule_at_a_time(text, tmp_path):
    molecules = [list(range(first, first + 40)) for first in range(FIRST_WORD, 4000, 40)]
    data = write_sentences(tmp_path / "molecules", [molecules[:50], molecules[50:]])
    job = ["--model bart --masking megamolbart --data-path", data]
    samples = text.samples(job, "--count 1000")
    assert sorted(map(answer_of, samples[:100])) == molecules

    # The same scan, with NumPy's generator.
    generator, masks, kept = np.random.default_rng(1), 0, 0
    for _ in range(3000):
        flags, place = (generator.random(40) < 0.1).tolist(), 0
        while place < 40:
            masks, kept = masks + flags[place], kept + (not flags[place])
            place += generator.poisson(3) if flags[place] else 1
    sources = [token for sample in samples for token in inputs_of(sample)]
    assert sources.count(MASK) / 1000 == pytest.approx(masks / 3000, rel=0.05)
    assert (len(sources) - sources.count(MASK)) / 1000 == pytest.approx(kept / 3000, rel=0.03)

    # Spans of no tokens make the input longer, but never too long.
    crowded = text.samples(job, "--mask-prob 1 --span-lambda 0.1")
    assert max(len(inputs_of(sample)) for sample in crowded) == LENGTH


def test_special_tokens_around_a_document_are_not_repeated(text, tmp_path):
    data = write_tokens(tmp_path / "marked", [[CLS, 5, 6, 7, SEP], [BOS, 9, 10, 11, EOS]])
    samples = text.samples("--model bart --short-seq-prob 0 --count 2 --data-path", data)
    assert sorted(map(answer_of, samples)) == [[5, 6, 7], [9, 10, 11]]


@pytest.mark.parametrize("model", ["bert", "t5 --vocab-extra-ids 9", "bart"])
def test_any_start_gives_the_same_samples(text, model):
    job = ["--model", model, "--data-path 2", text.sentences, 1, text.sentences, "--split 3,1"]
    samples = text.samples(job)
    assert text.samples(job, "--start 290 --count 10") == samples[290:]
    assert text.samples(job, "--seed 3") != samples
    assert len(text.samples(job, "--count 1 --start", 10**14)) == 1


def test_unusable_data_and_settings_are_refused(text, tmp_path):
    lone = write_sentences(tmp_path / "lone", [[[5, 6], [7, 8]], []])
    for flags, naming in [
        (["--model bert --data-path", text.whole], [text.whole, "--bert-no-binary-head"]),
        (["--model bert --bert-sentence-task next --data-path", lone], [lone, "one document"]),
        ("--model t5", "--vocab-extra-ids"),
        ("--model bert --seq-length 4", "at least 5"),
        ("--model bert --mask-prob 0", "--mask-prob"),
        ("--model bert --masking megamolbart", "--model bart"),
        ("--model bart --decoder-seq-length 2", "--decoder-seq-length"),
        ("--model bart --encoder-seq-length 9", ["--seq-length", "--encoder-seq-length"]),
    ]:
        refused("samples", text.arguments(flags), naming=naming)
    without_tokenizer = text.arguments("--model bert --vocab-size", SIZE)[2:]
    refused("samples", without_tokenizer, naming=["[CLS]", "--tokenizer-type"])
