"""Published models give the same numbers and text here as in transformers."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from support.bert_t5_bart import bert, losses_of
from support.inference import evaluate, export, generate, saved, summed_loss
from support.program import refused
from support.token_files import preprocess_texts, write_tokens
from support.tokenization import fortunes, model_flags
from support.training import DEFAULTS, Trainer


def published(name):
    files = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=files, ignore_patterns="*/*"))


def assert_same_losses(folder, model, scratch):
    """Each sample alone, so that no error in a logit is averaged away; with its gradient norm."""
    texts = [text for text in fortunes("science") if len(text) > 700][:4]
    flags = [*model_flags("HFTokenizer", folder), "--split-sentences"]
    corpus = preprocess_texts(scratch / "science", texts, flags).with_name("science_text_sentence")
    trainer = Trainer(scratch, corpus)
    trainer.defaults = [
        DEFAULTS,
        "--seq-length 160 --micro-batch-size 1 --global-batch-size 1 --lr 0 --train-iters 3",
        "--init-from",
        folder,
    ]
    for step, sample in zip(trainer.train().steps, trainer.samples("--count 3"), strict=True):
        losses = losses_of(model, [sample])
        model.zero_grad()
        sum(losses.values()).backward()
        losses["grad_norm"] = torch.nn.utils.get_total_norm(
            [p.grad.double() for p in model.parameters()]
        )
        for key, value in losses.items():
            assert step[key] == pytest.approx(value.item(), rel=1e-4, abs=1e-6), key


def test_bert_base(tmp_path):
    folder = published("google-bert/bert-base-uncased")
    model = transformers.BertForPreTraining.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_losses(folder, model, tmp_path)

    prompt = "The capital of France is [MASK], where the caf\u00e9s serve [MASK] every morning."
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    filled = torch.where(
        ids == tokenizer.mask_token_id, model(ids).prediction_logits.argmax(-1), ids
    )
    assert generate(folder, prompt, 1) == tokenizer.decode(filled[0], skip_special_tokens=True)
    refused("generate", "--load", folder, "--prompt", "Nothing to fill.", naming="[MASK]")


@pytest.mark.parametrize("name", ["roberta-base", "xlm-roberta-base"])
def test_roberta_base(tmp_path, name):
    if name.startswith("xlm") and not os.environ.get("LARGE_DOWNLOADS"):
        pytest.skip("its weights take 1.1 GB; set LARGE_DOWNLOADS=1")
    folder = published(f"FacebookAI/{name}")
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_losses(folder, model, tmp_path)

    prompt = "The capital of France is <mask>, where the caf\u00e9s serve <mask> every morning."
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    filled = torch.where(ids == tokenizer.mask_token_id, model(ids).logits.argmax(-1), ids)
    assert generate(folder, prompt, 1) == tokenizer.decode(filled[0], skip_special_tokens=True)


@pytest.mark.parametrize("name", ["roberta-base", "xlm-roberta-base"])
def test_an_exported_roberta_keeps_the_published_tokenizer(tmp_path, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"FacebookAI/{name}")
    kind = transformers.XLMRobertaForMaskedLM if "xlm" in name else transformers.RobertaForMaskedLM
    model = bert(kind, vocab_size=len(tokenizer), hidden_size=4)
    folder = export(saved(tokenizer, saved(model, tmp_path / "in")), tmp_path / "out")
    texts = [*fortunes("science")[:5], "The caf\u00e9s serve <mask> daily."]
    assert transformers.AutoTokenizer.from_pretrained(folder)(texts) == tokenizer(texts)


def test_t5_small(tmp_path):
    folder = published("google-t5/t5-small")
    model = transformers.T5ForConditionalGeneration.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_losses(folder, model, tmp_path)

    for prompt in [
        "translate English to German: The house is wonderful.",
        "The <extra_id_0> walks in <extra_id_1> park",
    ]:
        ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12)[0, 1:]
        answer = tokenizer.decode(ids[ids != tokenizer.eos_token_id])
        assert generate(folder, prompt, 12) == f"{prompt}\n{answer}"


def test_pythia_70m(tmp_path):
    folder = published("EleutherAI/pythia-70m")
    model = transformers.GPTNeoXForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = "The three laws of thermodynamics are"
    ids = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=16)[0]
    assert generate(folder, prompt, 16) == tokenizer.decode(ids)

    ids = tokenizer(" ".join(fortunes("science")[:4]), return_tensors="pt").input_ids[0]
    score = evaluate(folder, write_tokens(tmp_path / "ids", [ids.numpy()]))
    assert score["loss"] == pytest.approx(summed_loss(model, ids, len(ids)) / (len(ids) - 1), 1e-4)
