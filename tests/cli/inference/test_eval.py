"""megalith eval against the loss that transformers gives."""

import math

import pytest
import torch

from support import random_models
from support.checkpoint_files import flip
from support.inference import IDS, edit_json, evaluate, export, load_strict, saved, summed_loss
from support.program import refused, run
from support.token_files import preprocess_ids, write_tokens
from support.tokenization import FORTUNES
from support.training import EOD, GPT2, LLAMA, VOCABULARY, latest, saving


@pytest.fixture
def data(tmp_path):
    return write_tokens(tmp_path / "ids", [IDS[:30].numpy(), IDS[30:].numpy()])


@pytest.fixture
def folder(tmp_path):
    return saved(random_models.gpt2(), tmp_path / "model")


@pytest.mark.parametrize(("length", "batch"), [(1, 7), (17, 1), (17, 4), (33, 2), (128, 16)])
def test_every_token_is_scored_once(folder, data, length, batch):
    result = evaluate(folder, data, "--seq-length", length, "--micro-batch-size", batch)
    loss = summed_loss(random_models.gpt2(), IDS, length) / 99
    assert result["tokens"] == 99
    assert result["loss"] == pytest.approx(loss, rel=1e-6)
    assert result["perplexity"] == pytest.approx(math.exp(loss), rel=1e-5)


def test_several_files_count_by_their_tokens(folder, data, tmp_path):
    short = write_tokens(tmp_path / "short", [IDS[50:52].numpy()])
    model = random_models.gpt2()
    loss = (summed_loss(model, IDS, 128) + summed_loss(model, IDS[50:52], 128)) / 100
    line = run("eval", "--load", folder, "--data-path", data, short).stdout
    assert float(line.split()[1]) == pytest.approx(loss, abs=1e-5)
    assert "tokens 100" in line


def test_documents_can_be_kept_apart(folder, tmp_path):
    ids = torch.tensor([5, 6, EOD, 7, 8, 9])
    data = write_tokens(tmp_path / "two", [ids.numpy()])
    model = random_models.gpt2()
    loss = (summed_loss(model, ids[:4], 9) + summed_loss(model, ids[3:], 9)) / 5
    result = evaluate(folder, data, "--reset-position-ids", "--reset-attention-mask")
    assert result["loss"] == pytest.approx(loss, rel=1e-6)


def test_rope_positions_are_never_reset_as_in_training(tmp_path):
    folder = tmp_path / "llama"
    random_models.llama().save_pretrained(folder)
    data = preprocess_ids(tmp_path / "two", [[5, 6, EOD, 7, 8, 9, EOD]], EOD)
    assert evaluate(folder, data, "--reset-position-ids") == evaluate(folder, data)


@pytest.mark.parametrize(("flag", "tolerance"), [("--bf16", 4e-3), ("--fp16", 5e-4)])
def test_bf16_and_fp16_stay_within_their_rounding_error(folder, data, flag, tolerance):
    exact, rounded = evaluate(folder, data)["loss"], evaluate(folder, data, flag)["loss"]
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=tolerance)


def test_a_checkpoint_is_scored_at_its_length_without_dropout_or_optimizer(trainer, tmp_path, data):
    runs = tmp_path / "runs"
    trainer.train(LLAMA, "--hidden-dropout 0.3 --attention-dropout 0.3", saving(runs))
    (latest(runs) / "optimizer-00000.safetensors").unlink()
    result = evaluate(runs, data)
    model = load_strict(export(runs, tmp_path / "exported"))
    assert result["loss"] == pytest.approx(summed_loss(model, IDS, 32) / 99, rel=1e-6)
    assert evaluate(latest(runs), data) == result


def test_a_damaged_checkpoint_is_named(trainer, tmp_path, data):
    trainer.train(GPT2, "--train-iters 1", saving(tmp_path / "runs"))
    weights = latest(tmp_path / "runs") / "weights-00000.safetensors"
    flip(weights)
    refused("eval", "--load", tmp_path / "runs", "--data-path", data, naming=[weights, "checksum"])


def test_data_of_another_tokenizer_is_refused(trainer, tmp_path):
    def tokenize(name):
        text = ["--input", FORTUNES / name]
        model = tmp_path / f"{name}.model"
        run("tokenizer", text, "--vocab-size", 500, "--output", model)
        flags = ["--tokenizer-type=GPTSentencePieceTokenizer", "--tokenizer-model", model]
        run("preprocess", text, flags, "--output-prefix", tmp_path / name)
        return flags, tmp_path / f"{name}_text_document"

    (flags, own), (_, data) = tokenize("pets"), tokenize("magic")
    job = [GPT2, flags, "--vocab-size 500 --train-iters 1 --data-path", own]
    trainer.train(job, saving(tmp_path / "runs"))
    refused("eval", "--load", tmp_path / "runs", "--data-path", data, naming=[data, "tokenizer"])


def test_a_tokenizer_that_is_not_supported_is_no_obstacle(folder, data):
    (folder / "tokenizer.json").write_text('{"model": {"type": "WordPiece", "vocab": {}}}')
    assert "tokenizer" in run("eval", "--load", folder, "--data-path", data).stderr
    refused("generate", "--load", folder, naming=["tokenizer", folder])


def test_bad_requests(folder, data, tmp_path):
    request = ["eval", "--load", folder, "--data-path", data]
    refused(request, "--seq-length", 129, naming=["--seq-length 129", "128"])
    refused(request, "--bf16", "--fp16", naming=["--bf16", "--fp16"])
    refused(request, "--load", tmp_path / "typo", naming=["--load", "typo"])
    refused(request, "--load", tmp_path, naming=["--load", "no model"])
    refused(request, "--data-path", tmp_path / "absent", naming="absent")
    large = write_tokens(tmp_path / "large", [[1, VOCABULARY, 2]])
    refused(request, "--data-path", large, naming=[large, VOCABULARY])
    refused(request, "--data-path", write_tokens(tmp_path / "one", [[1]]), naming="two tokens")
    edit_json(folder / "config.json", eos_token_id=None)
    (folder / "generation_config.json").unlink()
    refused(request, "--reset-attention-mask", naming="--reset-attention-mask")


def test_non_finite_weights_give_no_loss(tmp_path, data):
    model = random_models.gpt2()
    model.transformer.ln_f.bias.data[3] = math.nan
    done = run("eval", "--load", saved(model, tmp_path / "nan"), "--data-path", data, status=1)
    assert not done.stdout
    assert "not finite" in done.stderr


@pytest.mark.parametrize("tier", ["cpu", "nvme"])
def test_offloaded_weights_give_the_same_loss(folder, data, tmp_path, tier):
    flags = ["--offload-param", tier, "--nvme-path", tmp_path]
    assert evaluate(folder, data, *flags) == evaluate(folder, data)
