"""megalith generate against the greedy text of transformers."""

import json
import math

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from support import random_models
from support.inference import IDS, NUMBERS, edit_json, generate, greedy, numbers, saved
from support.program import refused, run
from support.tokenization import LLAMA_OPTIONS, gpt2_flags, model_flags, train_foreign_model
from support.training import EOD, VOCABULARY


def favouring(ids, **changes):
    """A model that ranks these ids first, in this order, whatever it reads."""
    model = random_models.gpt2(tie_word_embeddings=False, **changes)
    with torch.no_grad():
        model.transformer.ln_f.weight.zero_()
        model.transformer.ln_f.bias.fill_(1)
        model.lm_head.weight.fill_(-1)
        model.lm_head.weight[ids, 0] += torch.arange(len(ids), 0, -1)
    return model


def test_the_published_gpt2():
    folder = snapshot_download(
        "openai-community/gpt2",
        allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"],
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    for prompt in ["The capital of France is", "日本語の文章は、"]:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0]
        assert generate(folder, prompt, 24) == tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("make", [random_models.gpt2, random_models.llama])
@pytest.mark.parametrize("length", [1, 70])
def test_the_kv_cache_changes_no_token(tmp_path, make, length):
    model, prompt = make(tie_word_embeddings=False), IDS[:length].tolist()
    expected = greedy(model, prompt, 129 - length)  # Up to GPT-2's last position.
    unused = min(set(range(VOCABULARY)) - set(expected))
    edit_json(saved(model, tmp_path) / "generation_config.json", eos_token_id=unused)
    assert generate(tmp_path, numbers(prompt), 129 - length, NUMBERS) == numbers(expected)


def test_any_eos_token_stops_generation(tmp_path):
    model = random_models.llama()
    expected = greedy(model, [1, 2], 6)
    edit_json(saved(model, tmp_path) / "generation_config.json", eos_token_id=[EOD, expected[-1]])
    assert generate(tmp_path, "1 2", 50, NUMBERS) == numbers(expected[:-1])


def test_an_empty_prompt_starts_a_document(tmp_path):
    model = random_models.llama()
    text = generate(saved(model, tmp_path), "", 5, NUMBERS)
    assert text.strip() == numbers(greedy(model, [EOD], 5)[1:])
    assert generate(tmp_path, "7 8", 0, NUMBERS) == "7 8"


def test_sentencepiece_keeps_the_space_after_the_prompt(tmp_path):
    processor = train_foreign_model(tmp_path / "pieces.model", **LLAMA_OPTIONS)
    folder = saved(favouring([processor.piece_to_id("▁the")], vocab_size=900), tmp_path / "model")
    flags = model_flags("Llama2Tokenizer", tmp_path / "pieces.model")
    assert generate(folder, "Café\nof", 2, flags) == "Café\nof the the"
    assert generate(folder, "", 2, flags) == "the the"


def test_sampling_is_determined_by_the_seed(tmp_path):
    folder = saved(random_models.llama(), tmp_path)
    hot = [*NUMBERS, "--temperature", 2]
    first, again, other = (generate(folder, "1", 20, hot, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    best = generate(folder, "1", 20, NUMBERS)
    assert generate(folder, "1", 20, hot, "--top-k", 1) == best != first
    assert generate(folder, "1", 20, hot, "--top-p", 0.001) == best


def test_padding_is_never_generated(tmp_path):
    """Every real logit is far below the zero that a padded row would get."""
    folder = saved(favouring([3, 4]), tmp_path)
    text = generate(folder, "3", 100, NUMBERS, "--temperature", 1, "--top-k", 2)
    assert set(text.split()) == {"3", "4"}


def test_an_id_that_the_tokenizer_lacks_is_never_generated(tmp_path):
    folder = saved(favouring([200, 1, 2]), tmp_path)
    (folder / "vocab.json").write_text(json.dumps({"a": 0, "b": 2, "<|endoftext|>": 3}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    assert generate(folder, "a", 3) == "abbb"


def test_rope_extrapolates_with_a_warning(tmp_path):
    folder = saved(random_models.llama(max_position_embeddings=8), tmp_path)
    done = run("generate", "--load", folder, NUMBERS, "--max-new-tokens", 12, "--temperature", 0)
    assert len(done.stdout.split()) == 12
    assert "built for 8" in done.stderr


def test_bad_requests(tmp_path):
    request = ["generate", "--load", saved(random_models.gpt2(), tmp_path), "--prompt", "1 2"]
    refused(request, naming=["no tokenizer", "--tokenizer-type"])
    refused(request, gpt2_flags(), naming=["50257", VOCABULARY])
    request += NUMBERS
    refused(request, "--max-new-tokens", 128, naming=["--max-new-tokens 128", "129", "1 fewer"])
    refused(request, "--prompt", "1 257", naming="257")
    for flag, value in [("--temperature", -1), ("--top-p", 1.5), ("--max-new-tokens", -1)]:
        refused(request, flag, value, naming=flag)
    (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "b": 300, "<|endoftext|>": 1}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    refused(request, naming="another tokenizer")
    refused("generate", "--load", tmp_path, "--prompt", "b", naming=["--prompt", "300"])


def test_non_finite_logits_are_an_error(tmp_path):
    model = favouring([1])
    model.lm_head.weight.data[9, 9] = math.nan
    done = run("generate", "--load", saved(model, tmp_path), NUMBERS, status=1)
    assert "not finite" in done.stderr
