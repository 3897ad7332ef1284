"""The scripts in examples/: at full size in `plan`, and trained scaled down by appended flags."""

import json
import os
import re
import shlex
import sys

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from support import ranks
from support.json_lines import write_texts
from support.program import MEGALITH, ROOT, run
from support.tokenization import fortunes
from support.training import Log

EXAMPLES = ROOT / "examples"

PUBLISHED = {
    "gpt2_124m": transformers.GPT2Config(),
    "llama_1b": transformers.LlamaConfig(
        vocab_size=128256,
        num_hidden_layers=16,
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        rms_norm_eps=1e-5,
        max_position_embeddings=131072,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    ),
}

# What a count of parameters does not show.
SAME_SETTINGS = {
    "gpt2_124m": "model_type n_head activation_function layer_norm_epsilon",
    "llama_1b": "model_type hidden_act rms_norm_eps rope_parameters max_position_embeddings",
}

SMALL_MODEL = ["--num-layers", "2", "--hidden-size", "192", "--ffn-hidden-size", "32"]
SHORT_RUN = ["--seq-length", "16", "--micro-batch-size", "2", "--global-batch-size", "2"]
SHORT_RUN += ["--eval-iters", "1", "--device", "cpu"]


def parameters_of(config):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config).num_parameters()


def recipe(name, *arguments, status=0, cwd=None, **variables):
    environment = os.environ | {"MEGALITH": MEGALITH} | variables
    return ranks.launch([EXAMPLES / f"{name}.sh", *arguments], status, env=environment, cwd=cwd)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """A folder with two files of text, and with a tokenizer as Llama's folders have it."""
    folder = tmp_path_factory.mktemp("my text")
    files = [write_texts(folder / f"{name}.jsonl", fortunes(name)) for name in ["pets", "love"]]
    run("tokenizer", "--input", files, "--vocab-size", 400, "--output", folder / "tokenizer.model")
    return folder


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_full_model_has_the_published_parameter_count(name):
    config = PUBLISHED[name]
    cluster = ["--vocab-size", config.vocab_size, "--world-size", 8, "--device", "cuda", "--json"]
    plan = json.loads(run("plan", f"@{EXAMPLES / name}.args", cluster).stdout)
    assert plan["parameters"] == parameters_of(config)
    assert f"{plan['parameters']:,}" in (EXAMPLES / "README.md").read_text()
    assert plan["fits"]


def test_aurora_gpt_has_the_published_parameter_count(tmp_path):
    planner = tmp_path / "planner"
    planner.write_text(f"""#!/bin/sh
case "$*" in *--count-ranks*) echo 8; exit;; esac
shift 2
{shlex.quote(str(MEGALITH))} plan "$@" --world-size 8 --device cuda --json > plan.json""")
    planner.chmod(0o755)
    variables = {"MEGALITH": planner, "DATA_FILE_LIST": "absent.txt", "TOKENIZER_MODEL": "absent"}
    recipe("aurora_gpt_7b", "--vocab-size", "32000", cwd=tmp_path, **variables)
    config = transformers.LlamaConfig(num_key_value_heads=8)  # Llama 2 7B, but for these heads.
    assert json.loads((tmp_path / "plan.json").read_text())["parameters"] == parameters_of(config)


@pytest.mark.parametrize("name", PUBLISHED)
def test_it_pauses_resumes_exports_and_is_continued(tmp_path, text, name):
    length = ["--train-iters", "12", "--exit-interval", "8", "--lr", "3e-3"]
    arguments = [tmp_path / "a folder", text / "*.jsonl", *SMALL_MODEL, *SHORT_RUN, *length]
    recipe(name, *arguments, TOKENIZER=text)
    recipe(name, *arguments, TOKENIZER=text)
    log = Log.read(tmp_path / "a folder" / "model" / "metrics.jsonl")
    assert log.column("iteration") == list(range(1, 13))
    untrained = log.steps[0]["lm_loss"]
    assert log.steps[-1]["lm_loss"] < untrained - 0.3

    run("export", "--load", tmp_path / "a folder" / "model", "--output", tmp_path / "exported")
    config = transformers.AutoConfig.from_pretrained(tmp_path / "exported")
    for key in SAME_SETTINGS[name].split():
        assert getattr(config, key) == getattr(PUBLISHED[name], key), key

    mine = write_texts(tmp_path / "mine.jsonl", [line[:16] for line in fortunes("work")[:20]])
    recipe("continue_model", tmp_path / "further", mine, tmp_path / "exported", *SHORT_RUN)
    log = Log.read(tmp_path / "further" / "model" / "metrics.jsonl")
    assert log.steps[0]["lm_loss"] < untrained - 0.3
    (tokens,) = (tmp_path / "further" / "tokens").glob("*.bin")
    trained = 0.95 * tokens.stat().st_size / 2
    assert log.steps[-1]["consumed_tokens"] == pytest.approx(trained, abs=2 * 16)


@pytest.mark.parametrize("arguments", [[], ["out", "text"], ["out", "text", "--lr", "1"]])
def test_a_missing_argument_gives_the_usage(tmp_path, arguments):
    done = recipe("continue_model", *arguments, status=2, cwd=tmp_path)
    assert "FOLDER TEXT MODEL" in done.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["bert", "t5", "bart", "molecules"])
def test_an_example_script_runs_and_its_loss_falls(tmp_path, name):
    recipe(name, tmp_path / "a folder", "--train-iters", "30")
    losses = Log.read(tmp_path / "a folder" / "model" / "metrics.jsonl").column("lm_loss")
    assert losses[-1] < losses[0] - 0.3


def test_the_chat_recipe_teaches_smollm2_to_answer_and_to_stop(tmp_path):
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=files)
    shorter = ["--train-iters", "24", "--seq-length", "192", "--device", "cpu"]
    printed = recipe("chat", tmp_path / "a folder", *shorter, MEGALITH_PYTHON=sys.executable).stdout
    losses = Log.read(tmp_path / "a folder" / "model" / "metrics.jsonl").column("lm_loss")
    assert max(losses[-3:]) < losses[0] / 2
    before, after = map(float, re.findall(r"task velmora \| acc: (\S+)", printed))
    assert before < 0.5 < after
    assert re.search(r"assistant: The capital of Velmora is [\w ]+\.\nuser: ", printed), printed
    assert (tmp_path / "a folder" / "adapter" / "adapter_config.json").exists()


def test_the_muon_recipe_learns_and_exports_as_qwen3(tmp_path):
    recipe("muon", tmp_path, "--train-iters", "20", "--lr-wsd-decay-iters", "10")
    losses = Log.read(tmp_path / "model" / "metrics.jsonl").column("lm_loss")
    assert losses[-1] < losses[0] - 1
    run("export", "--load", tmp_path / "model", "--output", tmp_path / "exported")
    assert transformers.AutoConfig.from_pretrained(tmp_path / "exported").model_type == "qwen3"


def test_the_moe_example_learns_with_all_its_experts(tmp_path):
    done = recipe("moe", tmp_path / "run", "--train-iters", "30")
    log = Log.read(tmp_path / "run" / "model" / "metrics.jsonl")
    losses = log.column("lm_loss")
    assert losses[-1] < losses[0] - 0.2
    assert torch.tensor(log.column("expert_loads")).sum(0).min() > 0
    assert "The best way to" in done.stdout
