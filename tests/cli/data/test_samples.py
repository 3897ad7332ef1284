"""`samples` prints what training consumes, and nothing else. The parity tests train on it."""

import json
from collections import Counter

import numpy as np
import pytest
import sentencepiece

from support.program import refused, run
from support.token_files import (
    first_ids,
    numbered,
    preprocess_ids,
    preprocess_texts,
    write_index,
    write_tokens,
)
from support.training import EOD, GPT2, NO_TARGET


def test_standard_output_is_one_object_for_each_sample(trainer):
    printed = run("samples", trainer.arguments(GPT2, "--count 5 --num-workers 2")).stdout
    samples = [json.loads(line) for line in printed.splitlines()]
    assert len(samples) == 5
    for sample in samples:
        assert sample.keys() == {"input_ids", "labels"}
        assert len(sample["input_ids"]) == len(sample["labels"]) == 32
        assert sample["labels"][:-1] == sample["input_ids"][1:]


def test_eod_mask_loss_removes_the_target_of_an_eod_input(trainer):
    plain = trainer.samples(GPT2, "--count 20")
    masked = trainer.samples(GPT2, "--count 20 --eod-mask-loss")
    assert masked != plain
    for sample in plain:
        pairs = zip(sample["input_ids"], sample["labels"], strict=True)
        sample["labels"] = [NO_TARGET if token == EOD else label for token, label in pairs]
    assert masked == plain


def test_start_skips_samples(trainer):
    samples = trainer.samples(GPT2, "--count 1500")
    for start in (1, 13, 1497):
        assert trainer.samples(GPT2, "--count 3 --start", start) == samples[start : start + 3]


def test_the_order_depends_on_the_seed_and_not_on_the_run(trainer):
    samples = trainer.samples(GPT2, "--count 30")
    other_run = "--train-iters 1000000000 --micro-batch-size 3 --global-batch-size 3"
    assert trainer.samples(GPT2, "--count 30", other_run) == samples
    assert trainer.samples(GPT2, "--count 30 --seed 7") != samples


def test_each_epoch_has_all_of_the_training_split_in_a_new_order(trainer, tmp_path):
    data = numbered(tmp_path / "data", range(50))
    order = first_ids(trainer.samples(GPT2, "--data-path", data, "--split 8,1,1 --count 80"))
    assert sorted(order[:40]) == sorted(order[40:]) == list(range(40))
    assert order[:40] != order[40:]


def test_a_blend_of_16_and_32_bit_files_follows_its_weights(trainer, tmp_path):
    narrow = numbered(tmp_path / "narrow", [65535, 65535])
    wide = numbered(tmp_path / "wide", [65536, 70000], np.int32)
    samples = trainer.samples(GPT2, "--vocab-size 70001 --count 40 --data-path 1", narrow, 3, wide)
    assert Counter(first_ids(samples)) == {65535: 10, 65536: 15, 70000: 15}


def test_preprocess_keeps_ids_beyond_16_bits(trainer, tmp_path):
    text = [65535, 65536, 70000, 1] * 16
    data = preprocess_ids(tmp_path / "wide", [text], eod=70000)
    (sample,) = trainer.samples(GPT2, "--vocab-size 70001 --count 1 --data-path", data)
    assert sample["input_ids"] == text[:32]


@pytest.mark.parametrize("start", [2**31 + 5, 2**32 + 5])
def test_sample_positions_beyond_32_bits(trainer, tmp_path, start):
    data = write_tokens(tmp_path / "loop", [range(251)])
    (sample,) = trainer.samples(GPT2, "--data-path", data, "--count 1 --start", start)
    assert sample["input_ids"] == [(32 * start + i) % 251 for i in range(32)]


def test_a_document_beyond_4_gib_is_read(trainer, tmp_path):
    document = np.arange(128, dtype=np.uint16)
    small = write_tokens(tmp_path / "small", [[0] * 64] * 3 + [document])
    sparse = tmp_path / "sparse"
    write_index(sparse, [2**30] * 3 + [len(document)])
    with sparse.with_suffix(".bin").open("wb") as file:
        file.seek(3 * 2**31)
        file.write(document.tobytes())

    # Both train on zeros, and validate on the last document.
    job = [GPT2, "--split 3,1 --train-iters 1 --eval-iters 1 --data-path"]
    near, far = (trainer.train(job, data) for data in (small, sparse))
    assert far.curve == near.curve
    assert far.events("validation")[0] == near.events("validation")[0]


def test_text_is_decoded_by_the_tokenizer(trainer, tmp_path):
    texts = [f"Café {number} opens at {number % 12} o'clock." for number in range(100)]
    (tmp_path / "text.txt").write_text("\n".join(texts))
    model = tmp_path / "pieces.model"
    run("tokenizer", "--input", tmp_path / "text.txt", "--vocab-size", 300, "--output", model)
    tokenizer = ["--tokenizer-type=GPTSentencePieceTokenizer", "--tokenizer-model", model]
    data = preprocess_texts(tmp_path / "text", texts, tokenizer)

    job = [GPT2, "--vocab-size 300", tokenizer, "--data-path", data, "--count 3"]
    decode = sentencepiece.SentencePieceProcessor(str(model)).decode
    expected = [decode(sample["input_ids"]) for sample in trainer.samples(job)]
    assert [sample["text"] for sample in trainer.samples(job, "--text")] == expected


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("", "--count"),
        ("--count -1", "--count"),
        ("--count 1 --start -1", "--start"),
        (f"--count 1 --start {2**63 - 1}", str(2**63 - 1)),
        ("--count 1 --text", "--text"),
    ],
)
def test_refusals(trainer, flags, naming):
    refused("samples", trainer.arguments(GPT2, flags), naming=naming)


def test_nothing_is_written(trainer, tmp_path):
    folder = tmp_path / "run"
    trainer.samples(GPT2, "--count 1 --save-interval 1 --save", folder, "--load", folder)
    assert not folder.exists()
