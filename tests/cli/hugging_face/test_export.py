"""Exported checkpoints, as transformers reads them."""

import json
import resource
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers

from support.inference import assert_same_loss, export, generate, load_strict, saved
from support.program import refused, run
from support.random_models import llama
from support.token_files import preprocess_texts
from support.tokenization import FORTUNES, HARD_TEXTS, encode, fortunes, model_flags
from support.training import GPT2, LLAMA, VOCABULARY, saving

# Large weights and steps, so that every setting shows in the loss.
LIVELY = "--init-method-std 0.1 --lr 1e-2 --train-iters 3"


def train(trainer, *flags):
    trainer.train(flags, LIVELY, saving(trainer.folder / "runs"))
    return trainer.folder / "runs"


@pytest.mark.parametrize(
    "flags",
    [
        f"{GPT2} --layernorm-epsilon 0.01 --ffn-hidden-size 99",
        f"{GPT2} --disable-bias-linear --squared-relu --untie-embeddings-and-output-weights",
        f"{GPT2} --no-bias-gelu-fusion",
        f"{GPT2} --no-position-embedding",
        f"{LLAMA} --rotary-position-embeddings-theta 77 --layernorm-epsilon 0.01 --kv-channels 12",
        f"{GPT2} --swiglu --normalization rmsnorm --use-rotary-position-embeddings --bf16",
    ],
    ids=["gpt2", "no biases", "exact gelu", "no positions", "llama", "llama with biases"],
)
def test_settings_survive_and_padding_does_not(trainer, tmp_path, flags):
    runs = train(trainer, flags)
    model = load_strict(export(runs, tmp_path / "out"))
    assert model.get_input_embeddings().weight.shape[0] == VOCABULARY
    assert model.lm_head.weight.shape[0] == VOCABULARY
    assert model.config.eos_token_id is None
    assert_same_loss(runs, model)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (f"{GPT2} --swiglu --normalization rmsnorm", ["gpt2", "--swiglu", "--normalization"]),
        (
            f"{GPT2} --num-key-value-heads 2 --kv-channels 4",
            ["--num-key-value-heads", "--kv-channels"],
        ),
        (
            f"{GPT2} --use-rotary-position-embeddings",
            ["llama", "--normalization rmsnorm", "--swiglu"],
        ),
        (f"{LLAMA} --rotary-percent 0.5", ["--rotary-percent"]),
        (f"{LLAMA} --hidden-size 60 --kv-channels 8", ["--hidden-size"]),
    ],
    ids=["norm and gate", "heads", "rotary gpt2", "partial rotary", "width"],
)
def test_a_model_that_transformers_cannot_express_is_refused(trainer, tmp_path, flags, naming):
    refused("export", "--load", train(trainer, flags), "--output", tmp_path / "out", naming=naming)
    assert not list(tmp_path.glob("out*"))


def sentencepiece_flags(folder):
    model = folder / "pieces.model"
    run("tokenizer", "--input", FORTUNES / "science", "--vocab-size", 500, "--output", model)
    return model_flags("Llama2Tokenizer", model)


def added_token_flags(folder):
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(fortunes("science"), vocab_size=400, special_tokens=["<|endoftext|>"])
    bpe.save(str(folder / "plain.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "plain.json"))
    tokenizer.add_tokens(["<sep>"])
    tokenizer.add_special_tokens({"eos_token": "<EOD>"})
    return model_flags("HFTokenizer", saved(tokenizer, folder / "tokenizer"))


LOAD_QUIETLY = """
import sys, transformers
transformers.logging.disable_progress_bar()
transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
transformers.AutoTokenizer.from_pretrained(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("family", "make_flags"),
    [(LLAMA, sentencepiece_flags), (GPT2, added_token_flags)],
    ids=["sentencepiece", "added tokens"],
)
def test_the_tokenizer_is_exported_with_the_model(trainer, tmp_path, family, make_flags):
    flags = make_flags(tmp_path)
    trainer.corpus = preprocess_texts(tmp_path / "text", fortunes("science"), flags)
    texts = HARD_TEXTS[:4] + fortunes("literature")[:20] + ["one<sep>two"]
    ids = encode(tmp_path, texts, flags)
    [[*_, end]] = encode(tmp_path, ["a"], flags, "--append-eod")
    runs = train(trainer, family.replace(f"--vocab-size {VOCABULARY}", ""), flags)
    flags[-1].rename(tmp_path / "moved away")

    folder = export(runs, tmp_path / "out")
    model, tokenizer = load_strict(folder), transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer(texts).input_ids == ids
    assert tokenizer.eos_token_id == model.generation_config.eos_token_id == end
    assert len(tokenizer) == model.config.vocab_size
    prompt = tokenizer("The world is", return_tensors="pt").input_ids
    text = tokenizer.decode(model.generate(prompt, max_new_tokens=8)[0], skip_special_tokens=True)
    assert generate(runs, "The world is", 8) == generate(folder, "The world is", 8) == text
    loading = subprocess.run([sys.executable, "-c", LOAD_QUIETLY, folder], capture_output=True)
    assert (loading.returncode, loading.stderr) == (0, b"")


@pytest.mark.parametrize(("word", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_16_bit_shards_are_rounded_as_pytorch_does(tmp_path, word, dtype):
    model = llama()
    flags = ["--dtype", word, "--max-shard-bytes", 50000]
    folder = export(saved(model, tmp_path / "model"), tmp_path / "out", flags)
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 3
    assert index["metadata"]["total_size"] == 2 * model.num_parameters()
    rounded = model.to(dtype).state_dict()
    torch.testing.assert_close(load_strict(folder).state_dict(), rounded, rtol=0, atol=0)


def test_the_export_is_atomic(tmp_path):
    model = llama()
    model.lm_head.weight.data[5, 5] = 1e5
    source, output = saved(model, tmp_path / "model"), tmp_path / "out"
    request = ["export", "--load", source, "--output", output]

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000))

    refused(request, "--dtype", "fp16", naming=["lm_head.weight", "fp16"])
    assert "cannot write" in run(request, status=1, preexec_fn=fill_the_disk).stderr
    assert list(tmp_path.iterdir()) == [source]
    output.mkdir()
    run(request, status=1, preexec_fn=fill_the_disk)
    run(request, "--output", ".", cwd=output)
    run(request, "--output", f"{tmp_path}/new/nested/")
    files = {path.name: path.read_bytes() for path in (tmp_path / "new/nested").iterdir()}
    run(request, "--dtype", "bf16", status=1, preexec_fn=fill_the_disk)
    assert {path.name: path.read_bytes() for path in output.iterdir()} == files
    assert set(files) == {"config.json", "generation_config.json", "model.safetensors"}
