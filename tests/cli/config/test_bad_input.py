"""Bad input to `train` gets exit status 2 and one message that names it; nothing is written."""

import re

import numpy as np
import pytest

from support.program import refused, run
from support.random_models import llama, starting_from
from support.token_files import preprocess_texts, write_tokens
from support.training import EOD_FLAGS, GPT2, VOCABULARY, Log, saving

WRONG_FLAGS = {
    "--num-layer 2": ["--num-layer", "--num-layers"],
    "--hidden_size 64": ["--hidden_size", "--hidden-size"],
    "--batch-size 4": "--micro-batch-size",
    "--warmup 0.1": "--lr-warmup-fraction",
    "--seq-length": "--seq-length",
    "--swiglu=1": "--swiglu",
    "--train-iters 1e9": ["--train-iters", "1e9"],
    "--lr fast": ["--lr", "fast"],
    "--lr nan": "--lr",
    "--lr -1": "--lr",
    "--min-lr 1": ["--min-lr", "--lr"],
    "--lr-decay-style step": ["--lr-decay-style", "cosine"],
    "--lr-warmup-iters 10": "--lr-warmup-iters",
    "--lr-warmup-iters 2 --lr-warmup-fraction 0.1": ["--lr-warmup-iters", "--lr-warmup-fraction"],
    "--optimizer newton": ["--optimizer", "adam"],
    "--adam-beta2 1": "--adam-beta2",
    "--adam-eps 0": "--adam-eps",
    "--clip-grad -1": "--clip-grad",
    "--weight-decay -1": "--weight-decay",
    "--hidden-dropout 1": "--hidden-dropout",
    "--fp16 --bf16": ["--fp16", "--bf16"],
    "--fp16 --loss-scale 0": "--loss-scale",
    "--log-interval 0": "--log-interval",
    "--save-interval 0": "--save-interval",
    "--eval-interval 0": "--eval-interval",
    "--keep-last 0": "--keep-last",
    "--threads -1": "--threads",
    "--device tpu": "--device",
    "--split 0,0,0": "--split",
    "--finetune": ["--finetune", "--load"],
    "--recompute-activations --checkpoint-activations": "--recompute-activations",
    "--swiglu --squared-relu": ["--swiglu", "--squared-relu"],
}
IMPOSSIBLE_SHAPES = {
    "--num-layers 0": "--num-layers",
    "--seq-length 0": "--seq-length",
    "--num-attention-heads 5": ["--num-attention-heads", "--hidden-size"],
    "--num-key-value-heads 3": ["--num-key-value-heads", "--num-attention-heads"],
    "--seq-length 129": ["--seq-length", "--max-position-embeddings"],
    "--micro-batch-size 3": ["--micro-batch-size", "--global-batch-size"],
    "--use-rotary-position-embeddings --rotary-percent 1.5": "--rotary-percent",
    f"--hidden-size {2**62}": "--hidden-size",
    f"--global-batch-size {2**62}": "--global-batch-size",
}


@pytest.mark.parametrize("flags", WRONG_FLAGS)
def test_wrong_flags(trainer, flags):
    trainer.refused(GPT2, flags, naming=WRONG_FLAGS[flags])


@pytest.mark.parametrize("flags", IMPOSSIBLE_SHAPES)
def test_impossible_shapes(trainer, flags):
    trainer.refused(GPT2, flags, naming=IMPOSSIBLE_SHAPES[flags])


@pytest.mark.parametrize(
    "flag",
    [
        "--num-layers",
        "--hidden-size",
        "--num-attention-heads",
        "--seq-length",
        "--micro-batch-size",
        "--train-iters",
        "--lr",
        "--data-path",
    ],
)
def test_missing_flags(trainer, flag):
    arguments = trainer.arguments(GPT2)
    at = arguments.index(flag)
    refused("train", arguments[:at], arguments[at + 2 :], naming=flag)


@pytest.mark.parametrize(
    "flags",
    [
        "--recompute-method block",
        "--sgd-momentum 0.5",
        "--loss-scale 8",
        "--keep-last 1",
        "--use-flash-attn-v2",
    ],
)
def test_a_flag_without_effect_is_reported_instead(trainer, flags):
    log = trainer.train(GPT2, "--train-iters 1", flags)
    assert re.search(f"no effect.*{flags.split()[0]}", log.stderr)


def test_a_model_too_large_for_the_machine(trainer):
    trainer.refused(GPT2, "--num-layers 1000 --hidden-size 65536", naming=["MiB", "--hidden-size"])


@pytest.mark.parametrize(
    "flag", ["--num-layers 3", "--hidden-size 32", "--normalization layernorm"]
)
def test_a_flag_that_contradicts_init_from(trainer, tmp_path, flag):
    trainer.refused(starting_from(llama(), tmp_path), flag, naming=flag.split()[0])


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
@pytest.mark.parametrize("kept", [None, 0, 20, -2], ids=["missing", "empty", "stump", "cut"])
def test_missing_and_truncated_token_files(trainer, tmp_path, suffix, kept):
    data = write_tokens(tmp_path / "data", [range(100)] * 3)
    path = data.with_suffix(suffix)
    if kept is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:kept])
    trainer.refused(GPT2, "--data-path", data, naming=[path])


def test_too_little_data(trainer, tmp_path):
    data = write_tokens(tmp_path / "short", [range(32)])
    trainer.refused(GPT2, "--data-path", data, naming=[data, "--seq-length"])


@pytest.mark.parametrize("bad", [VOCABULARY, 383, 65536 + 5, -1])
def test_an_id_outside_the_vocabulary(trainer, tmp_path, bad):
    data = write_tokens(tmp_path / "data", [range(100), [1, 2, bad, 3]], np.int32)
    trainer.refused(GPT2, "--data-path", data, naming=[data, f"id {bad} "])


def test_an_id_that_the_first_check_cannot_see_ends_the_run(trainer, tmp_path):
    tokens = np.zeros(40_000_000, np.uint16)
    data = write_tokens(tmp_path / "data", [tokens])
    # Numbering the samples tells where the tenth step reads.
    tokens.reshape(-1, 32)[:, :3] = np.arange(len(tokens) // 32)[:, None] >> [0, 8, 16] & 255
    write_tokens(data, [tokens])
    (sample,) = trainer.samples(GPT2, "--data-path", data, "--start 75 --count 1")
    tokens[32 * int.from_bytes(bytes(sample["input_ids"][:3]), "little") + 9] = 300
    write_tokens(data, [tokens])

    job = trainer.arguments(GPT2, "--data-path", data, saving(tmp_path / "run"))
    refused("train", job, naming=[data, "id 300 "])
    log = Log.read(tmp_path / "run" / "metrics.jsonl")
    assert len(log.steps) == 9 and (tmp_path / "run" / "iter_0000009").is_dir()
    assert log.lines[-1]["status"] == "failed"


def test_another_tokenizer_of_the_same_size(trainer, tmp_path):
    def tokenizer(name, text):
        source, model = tmp_path / f"{name}.txt", tmp_path / f"{name}.model"
        source.write_text("\n".join(f"{text} {number}" for number in range(100)))
        run("tokenizer", "--input", source, "--vocab-size", 300, "--output", model)
        return ["--tokenizer-type=GPTSentencePieceTokenizer", "--tokenizer-model", model]

    right = tokenizer("right", "the quick brown fox jumps over the lazy dog")
    wrong = tokenizer("wrong", "pack my box with five dozen liquor jugs")
    data = preprocess_texts(tmp_path / "data", ["the lazy fox jumps"] * 50, right)
    job = [GPT2, "--vocab-size 300 --data-path", data]
    assert len(trainer.train(job, right).steps) == 10
    trainer.refused(job, wrong, naming=[data, "tokenizer"])


@pytest.mark.parametrize("flag", EOD_FLAGS.split())
def test_document_flags_without_an_eod_token(trainer, tmp_path, flag):
    data = write_tokens(tmp_path / "data", [range(100)])
    trainer.refused(GPT2, "--data-path", data, flag, naming=[flag, data])


@pytest.mark.parametrize("flag", ["--save", "--metrics-file"])
def test_an_unwritable_output_path(trainer, tmp_path, flag):
    (tmp_path / "file").touch()
    trainer.refused(GPT2, flag, tmp_path / "file" / "below", naming=[tmp_path / "file"])


def test_a_fresh_run_does_not_overwrite_another(trainer, tmp_path):
    trainer.train(GPT2, saving(tmp_path / "run"))
    trainer.refused(GPT2, saving(tmp_path / "run"), naming=[tmp_path / "run", "--load"])
