"""Usage: make_release_checkpoints.py PROGRAM ARCHIVE

Trains a tiny model of every family and form with a released program, and packs the checkpoints
with what that program logged and exported. README.md describes the archive.
"""

import contextlib
import hashlib
import json
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.numpy import load_file

SAVED_AT, LAST = 2, 5
MEASURES = ["iteration", "lm_loss", "sop_loss", "moe_loss", "grad_norm", "learning_rate"]
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
NUMBERS = range(len(SPECIAL_TOKENS), 16)
VOCAB_SIZE = 24  # With the two tokens that Megatron appends, and six sentinels.

TRAINING = f"""--seq-length 16 --micro-batch-size 2 --global-batch-size 4 --train-iters {LAST}
    --lr 0.01 --lr-decay-style cosine --weight-decay 0.1 --seed 7 --split 1 --eval-iters 0
    --hidden-dropout 0.1 --attention-dropout 0.1 --device cpu --threads 1"""
IDS = f"--tokenizer-type NullTokenizer --vocab-size {VOCAB_SIZE - 1}"
WORDPIECE = "--vocab-file vocab.txt"
CAUSAL = f"{IDS} --data-path ids_text_document"
MASKED = f"{WORDPIECE} --vocab-extra-ids 6 --data-path words_text_document"
SIZES = """--num-layers 1 --hidden-size 8 --num-attention-heads 2 --ffn-hidden-size 8
    --max-position-embeddings 16 --init-method-std 0.2"""
GPT = f"{CAUSAL} {SIZES}"
LLAMA = f"""{GPT} --num-key-value-heads 1 --swiglu --normalization rmsnorm --disable-bias-linear
    --use-rotary-position-embeddings --untie-embeddings-and-output-weights"""
EXPERTS = "--num-experts 3 --expert-interval 1"

FROM_SCRATCH = {
    "gpt": f"{GPT} --num-layers 2",
    "llama-qk-norm-window": f"{LLAMA} --qk-layernorm --sliding-window 5",
    "llama-partial-rope": f"{LLAMA} --rotary-percent 0.5 --add-qkv-bias",
    "moe-top-1": f"{GPT} {EXPERTS}",
    "moe-top-2-residual": f"{GPT} {EXPERTS} --topk 2 --mlp-type residual",
    "moe-dropless": f"{LLAMA} {EXPERTS} --topk 2 --moe-dropless",
    **{
        f"{family}-{form}": f"{MASKED} {SIZES} --model {family} --model-form {form}"
        for family in ("bert", "t5", "bart")
        for form in ("megatron", "original")
    },
}

BERT_SIZES = {
    "num_hidden_layers": 1,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 16,
}
END_TOKEN = {"bos_token_id": VOCAB_SIZE - 1, "eos_token_id": VOCAB_SIZE - 1}
LLAMA_SIZES = BERT_SIZES | END_TOKEN | {"num_key_value_heads": 1}
T5_SIZES = {"num_layers": 1, "d_model": 8, "num_heads": 2, "d_kv": 2, "d_ff": 8}
BART_SIZES = {"d_model": 8, "max_position_embeddings": 16} | {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 8)]
}
# The class in transformers, and its config.
IMPORTED = {
    "gpt2": (
        "GPT2LMHeadModel",
        END_TOKEN | {"n_layer": 1, "n_embd": 8, "n_head": 2, "n_inner": 8, "n_positions": 16},
    ),
    "llama": ("LlamaForCausalLM", LLAMA_SIZES),
    "mistral": ("MistralForCausalLM", LLAMA_SIZES | {"sliding_window": 5}),
    "qwen2": ("Qwen2ForCausalLM", LLAMA_SIZES | {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", LLAMA_SIZES | {"head_dim": 6}),
    "mixtral": ("MixtralForCausalLM", LLAMA_SIZES | {"num_local_experts": 3}),
    "bert": ("BertForPreTraining", BERT_SIZES),
    "megatron-bert": ("MegatronBertForPreTraining", BERT_SIZES),
    "t5": ("T5ForConditionalGeneration", T5_SIZES | {"feed_forward_proj": "gated-gelu"}),
    "bart": ("BartForConditionalGeneration", BART_SIZES),
}


def write_corpora(program):
    """One text of numbers, tokenized as ids and as the words of vocab.txt."""
    rng = random.Random(1)
    Path("vocab.txt").write_text("".join(f"{token}\n" for token in [*SPECIAL_TOKENS, *NUMBERS]))
    with open("text.jsonl", "w") as text:
        for _ in range(30):
            sentences = [rng.choices(NUMBERS, k=rng.randint(2, 6)) for _ in range(3)]
            print(json.dumps({"text": [" ".join(map(str, s)) for s in sentences]}), file=text)
    for prefix, flags in ("ids", f"{IDS} --append-eod"), ("words", WORDPIECE):
        argv = f"preprocess --input text.jsonl --output-prefix {prefix} {flags}".split()
        subprocess.run([program, *argv], check=True)


def save_random_model(class_name, config, folder):
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(vocab_size=VOCAB_SIZE, **config))
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_norm_weight = parameter.dim() == 1 and name.endswith("weight")
        torch.nn.init.normal_(parameter, float(is_norm_weight), 0.2, generator)
    model.save_pretrained(folder)


def export_of(program, folder):
    """None if the program refuses, because transformers has no such model."""
    done = subprocess.run([program, "export", "--load", folder, "--output", "exported"])
    if done.returncode == 2:
        return None
    done.check_returncode()
    config = json.loads(Path("exported/config.json").read_text())
    tensors = {
        name: [list(tensor.shape), hashlib.sha256(tensor.tobytes()).hexdigest()[:16]]
        for name, tensor in load_file("exported/model.safetensors").items()
    }
    shutil.rmtree("exported")
    return {"config": config, "tensors": tensors}


def make_case(program, name, flags, first_job_flags=""):
    flags = f"{TRAINING} {flags}".split()
    saving = f"--save {name} --save-interval {SAVED_AT} {first_job_flags}".split()
    subprocess.run([program, "train", *flags, *saving], check=True)
    folder = Path(name)
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    steps = [line for line in lines if "event" not in line and line["iteration"] > SAVED_AT]
    for path in folder.iterdir():
        if path.is_file():
            path.unlink()
        elif path.name != f"iter_{SAVED_AT:07}":
            shutil.rmtree(path)
    (folder / "latest_checkpointed_iteration.txt").write_text(str(SAVED_AT))
    expected = {
        "flags": flags,
        "steps": [{key: step[key] for key in MEASURES if key in step} for step in steps],
        "export": export_of(program, folder),
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))


def main(program, archive):
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        write_corpora(program)
        for name, flags in FROM_SCRATCH.items():
            make_case(program, name, flags)
        for name, (class_name, config) in IMPORTED.items():
            save_random_model(class_name, config, "start")
            data = CAUSAL if "eos_token_id" in config else MASKED
            make_case(program, f"imported-{name}", data, "--init-from start")
            shutil.rmtree("start")
        with tarfile.open(archive, "w:xz", preset=9) as packed:
            for path in sorted(Path().iterdir()):
                packed.add(path)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
