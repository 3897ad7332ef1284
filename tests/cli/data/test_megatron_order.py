"""`--data-order megatron` gives the samples that Megatron-DeepSpeed and ALCF's fork gave."""

import json
import math

import numpy as np
import pytest

from support.program import ROOT, run
from support.token_files import first_ids, numbered, write_list, write_sentences, write_tokens
from support.training import NO_TARGET, latest, saving, to_argv

GOLDEN = ROOT / "tests" / "data" / "megatron"
TINY = "--num-layers 1 --hidden-size 8 --num-attention-heads 1 --vocab-size 1001 --threads 1"
MEGATRON = "--data-order megatron"


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def flags_of(settings, folder):
    """The command line of a golden file's settings."""
    flags = []
    for key in settings.keys() - {"requested_samples_train_valid_test", "eod", "binary_head"}:
        value, flag = settings[key], "--" + key.replace("requested_", "").replace("_", "-")
        if key == "data_path":
            value = [GOLDEN / word if word.startswith("corpus") else word for word in value]
        if key == "data_file_list":
            value = write_list(folder / "list", [(w, GOLDEN / p, c) for w, p, c in value])
        if key == "vocab_file":
            value = GOLDEN / value
        if value is not None and value is not False:
            flags += [flag] if value is True else [flag, value]
    return flags


def samples(*flags):
    printed = run("samples", list(to_argv(MEGATRON, flags))).stdout
    return [json.loads(line) for line in printed.splitlines()]


def texts(rows):
    return [row["input_ids"] + row["labels"][-1:] for row in rows]


GPT_CASES = [golden(name) for name in ("gpt_single", "gpt_single_joint_last_epoch", "gpt_blend")]
GPT_CASES += golden("gpt_blend_alcf")["cases"]


@pytest.mark.parametrize("case", GPT_CASES)
def test_gpt_samples_match_megatron(case, tmp_path):
    flags = flags_of(case["settings"], tmp_path)
    assert texts(samples(flags, "--count 40")) == case["first_40_train_samples"]
    assert texts(samples(flags, "--start 33 --count 7")) == case["first_40_train_samples"][33:]


def test_a_list_of_two_columns_is_a_blend_of_files(tmp_path):
    case = golden("gpt_blend")
    weight_a, a, weight_b, b = case["settings"].pop("data_path")
    listed = write_list(tmp_path / "two", [(weight_a, GOLDEN / a), (weight_b, GOLDEN / b)])
    rows = samples(flags_of(case["settings"], tmp_path), "--count 40 --data-file-list", listed)
    assert texts(rows) == case["first_40_train_samples"]


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (
            "bert",
            {
                "input_ids": "text",
                "token_type_ids": "types",
                "attention_mask": "padding_mask",
                "sop_label": "is_random",
            },
        ),
        ("t5", {"input_ids": "text_enc", "decoder_input_ids": "text_dec"}),
    ],
)
def test_bert_and_t5_samples_match_megatron(model, keys, tmp_path):
    case = golden(f"{model}_samples")
    rows = samples(flags_of(case["settings"], tmp_path), "--count 20 --model", model)
    for row, expected in zip(rows, case["first_20_train_samples"], strict=True):
        assert row["labels"] == [NO_TARGET if id == -1 else id for id in expected["labels"]]
        assert {key: row[key] for key in keys} == {key: expected[keys[key]] for key in keys}


@pytest.mark.parametrize("count", [7, 10, 150])
def test_ties_in_a_blend_of_many_files_fall_as_in_numpy(tmp_path, count):
    weights = [0.1 * (1 + file % 3) for file in range(count)]
    rows = [(w, numbered(tmp_path / str(file), [file])) for file, w in enumerate(weights)]
    total = np.cumsum(weights)[-1]
    shares = np.array(weights) / total
    shares /= np.sum(shares)
    taken, expected = np.zeros(count), []
    for sample in range(900):
        expected.append(np.argmax(shares * max(sample, 1) - taken))
        taken[expected[-1]] += 1
    flags = "--vocab-size 200 --seq-length 2 --split 1 --train-samples 900 --count 900"
    assert (
        first_ids(samples(flags, "--data-file-list", write_list(tmp_path / "l", rows))) == expected
    )


def test_the_number_of_epochs_can_be_forced(tmp_path):
    # This run shuffles its 4 epochs together. So does a longer one that is told to make 4.
    case = golden("gpt_single_joint_last_epoch")
    longer = [flags_of(case["settings"], tmp_path), "--count 40 --train-iters 100"]
    assert texts(samples(longer)) != case["first_40_train_samples"]
    assert (
        texts(samples(longer, "--train-data-exact-num-epochs 4")) == case["first_40_train_samples"]
    )


def test_a_run_plans_as_many_samples_as_megatron(trainer, tmp_path):
    settings = golden("gpt_single")["settings"]
    trainer.train(TINY, MEGATRON, flags_of(settings, tmp_path), saving(tmp_path / "run"))
    manifest = json.loads((latest(tmp_path / "run") / "manifest.json").read_text())
    progress = manifest["training"]["progress"]
    planned = [progress[f"{split}_data"]["planned_samples"] for split in ("training", "validation")]
    assert planned == settings["requested_samples_train_valid_test"][:2]


def test_the_default_global_batch_counts_the_ranks(trainer):
    job = [TINY, MEGATRON, "--micro-batch-size 2 --train-iters 3 --data-path 1", trainer.corpus]
    job += [3, GOLDEN / "corpus_a_text_document"]
    trainer.defaults = trainer.defaults.replace("--global-batch-size 8", "")
    alone = trainer.train(job, "--train-iters 40 --exit-interval 2 --global-batch-size 4")
    together = trainer.train(job, "--train-iters 40 --exit-interval 2", ranks=2)
    assert together.curve == pytest.approx(alone.curve, rel=1e-5)


@pytest.fixture
def paused(trainer, tmp_path):
    """The flags of a run that has consumed 20 of its 60 samples, and the golden ones."""
    case = golden("gpt_blend_alcf")["cases"][1]
    job = [TINY, flags_of(case["settings"], tmp_path), "--load", tmp_path / "run"]
    trainer.train(job, MEGATRON, saving(tmp_path / "run"), "--exit-interval 5")
    return job, case["first_40_train_samples"]


def test_a_resumed_run_keeps_its_order(trainer, paused):
    job, expected = paused
    for change in ("", "--data-order stream", "--train-iters 6", "--train-iters 500", "--seed 5"):
        assert texts(trainer.samples(job, change, "--count 20")) == expected[20:], change
        assert texts(trainer.samples(job, change, "--count 40 --start 0")) == expected, change


def test_an_extended_run_continues_with_unused_samples(trainer, tmp_path):
    files = [write_tokens(tmp_path / str(n), [range(500 * n, 500 * n + 401)]) for n in (0, 1)]
    listed = write_list(tmp_path / "list", [(1, file, "all") for file in files])
    job = [TINY, "--seq-length 4 --shuffle-sample-in-corpus --data-file-list", listed]
    trainer.train(job, MEGATRON, "--train-iters 6", saving(tmp_path / "run"))
    longer = "--train-iters 100 --start 0 --count 400 --load"
    order = first_ids(trainer.samples(job, longer, tmp_path / "run"))
    assert sorted(order[:200]) == [*range(0, 400, 4), *range(500, 900, 4)]
    assert sorted(order[200:]) == sorted(order[:200])


def test_changing_the_data_needs_allow_data_reorder(trainer, paused, tmp_path):
    job, _ = paused
    other = write_list(tmp_path / "other", [(1, GOLDEN / "corpus_a_text_document", "books")])
    for change in (["--data-file-list", other], "--seq-length 4", "--blend-sample-in-corpus"):
        trainer.refused(job, change, naming="--allow-data-reorder")

    fresh = [job[:-2], "--data-file-list", other, "--count 9"]
    resumed = [fresh, job[-2:], "--allow-data-reorder"]
    assert trainer.samples(resumed) == trainer.samples(fresh, MEGATRON, "--start 20")
    assert trainer.samples(resumed, "--data-order stream") == trainer.samples(fresh)


def test_what_megatron_cannot_order_is_refused(trainer, tmp_path):
    trainer.refused(TINY, MEGATRON, "--dataloader-type cyclic", naming="--dataloader-type")
    trainer.refused(
        TINY, MEGATRON, "--train-iters", math.factorial(15), naming="--data-order stream"
    )
    long = write_sentences(tmp_path / "long", [[[5] * 513, [6]]])
    text = ["--vocab-size 62 --vocab-file", GOLDEN / "wordpiece_vocab.txt", "--data-path", long]
    for model, reason in [("bert", "512 tokens"), ("bart", "--model bart")]:
        arguments = trainer.arguments(MEGATRON, text, "--count 1 --model", model)
        assert reason in run("samples", arguments, status=2).stderr
