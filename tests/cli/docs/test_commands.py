"""Runs the `megalith` commands of the manual's shell blocks, on tiny stand-ins for their files.

Each block starts in a new copy of those files, and `...` stands for `@job.args`. A training job is
planned at its printed size, and if it is small, it also trains for a few short iterations. The
tutorial has its own test, in test_manual.py.
"""

import gzip
import json
import os
import re
import shutil
import string

import pytest

from support import ranks
from support.json_lines import write_json_lines, write_texts
from support.manual import PAGES, shell_blocks, text_of
from support.program import ROOT, run
from support.tokenization import fortunes
from support.training import to_argv

COMMAND = re.compile(r"(?m)^(?:mpiexec -n (\d+) )?(?:build/)?megalith (.*)")
# These take seconds or need a cluster, and have tests of their own.
LEFT_OUT = re.compile(r"doctor|convert|--load checkpoints|--spare-nodes|--help=markdown")
MOST_RANKS = 4
MOST_PARAMETERS = 10**6

TOKENIZER = "--tokenizer-type GPTSentencePieceTokenizer --tokenizer-model tokenizer.model"
# The parts of job.args, each with a pattern for the commands that bring their own instead.
JOB = {
    """--num-layers 2 --hidden-size 64 --num-attention-heads 4 --swiglu --normalization rmsnorm
    --use-rotary-position-embeddings --disable-bias-linear
    --untie-embeddings-and-output-weights""": "--init-from|--model-config",
    TOKENIZER: "--vocab-size",
    "--data-path corpus_text_document --split 8,1,1": "--data-path|--data-file-list|-split-paths",
    "--train-iters 9000": "--train-samples",
    "--seq-length 16 --micro-batch-size 1 --lr 1e-3 --eval-iters 1": None,
}
# What is appended to the commands that match each pattern.
APPENDED = {
    "@job.args.*--search": "--global-batch-size 8",
    "tokenizer --input": "--allow-fewer",
    "--nvme-path": "--nvme-path scratch",
    "--fim-data": "--fim-prefix-token 3 --fim-suffix-token 4 --fim-middle-token 5",
}
# One tiny Llama stands in for them all.
HUGGING_FACE_MODELS = """my-llama SmolLM2-135M SmolLM2-135M-Instruct HuggingFaceTB/SmolLM2-135M
    HuggingFaceTB/SmolLM2-135M-Instruct openai-community/gpt2 google-bert/bert-base-uncased
    google-t5/t5-small FacebookAI/roberta-base DeepSeek-V3-bf16"""
CHOICE = {"context": "The sky is", "choices": ["green", "blue"], "answer": 1}
CHAT = {"messages": [{"role": role, "content": "Hello."} for role in ["user", "assistant"]]}
JSON_FILES = {
    "hellaswag.jsonl": [CHOICE],
    "tasks/hellaswag.jsonl": [CHOICE],
    "lambada_openai.jsonl": [{"context": "She unlocked the", "target": "door"}],
    "prompts.jsonl": [{"prompt": "The capital of France is"}],
    "chats.jsonl": [CHAT] * 100,
    "ds_config.json": [{"zero_optimization": {"stage": 1}}],
    "DeepSeek-V3/config.json": [{"model_type": "deepseek_v3", "num_hidden_layers": 4}],
    "Qwen3-30B-A3B/config.json": [{"model_type": "qwen3_moe", "num_hidden_layers": 2}],
}


def write_job(folder, command=""):
    parts = [flags for flags, own in JOB.items() if not (own and re.search(own, command))]
    (folder / "job.args").write_text("\n".join(parts))
    (folder / "student.args").write_text("@job.args")


def new_path(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def make_texts(folder):
    for name, lines in JSON_FILES.items():
        write_json_lines(new_path(folder, name), lines)
    write_texts(folder / "long.jsonl", fortunes("love") * 32)  # For a sequence of 262,144 tokens.
    corpus = write_texts(folder / "corpus.jsonl", fortunes("love"))
    for name in "books", "web":
        new_path(folder, f"dolma/{name}/0.json.gz").write_bytes(gzip.compress(corpus.read_bytes()))
    letters = [prefix + letter for letter in string.ascii_lowercase for prefix in ["", "##"]]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join(special + letters))
    (folder / "hosts").write_text("first\nsecond\n")
    (folder / "examples").symlink_to(ROOT / "examples")


def make_token_files(megalith, folder):
    megalith("tokenizer --input corpus.jsonl --vocab-size 400 --output tokenizer.model")
    megalith("preprocess --input long.jsonl --output-prefix corpus --append-eod", TOKENIZER)
    preprocess = "preprocess --input corpus.jsonl --output-prefix"
    for name in "held_out", "web", "books", "tokens/old":
        megalith(preprocess, name, TOKENIZER, "--append-eod")
    for name in "web", "code":
        for suffix in ".bin", ".idx":
            shutil.copy(folder / f"web_text_document{suffix}", folder / f"{name}{suffix}")
    megalith(preprocess, "wiki --vocab-file vocab.txt --split-sentences")


def make_models(megalith, folder):
    write_job(folder)
    megalith(
        "train @job.args --save trained --save-interval 1000 --exit-interval 8000",
        "--train-range-to-skip 1 7990 --eval-interval 9000 --global-batch-size 4",
        "--max-position-embeddings 2048",
    )
    for name in "D", "baseline", "wider", "code", "chat":
        (folder / name).symlink_to("trained")
    megalith("export --load trained --output llama")
    shutil.copy(ROOT / "examples" / "chat_template.jinja", folder / "llama")
    for name in HUGGING_FACE_MODELS.split():
        new_path(folder, name).symlink_to(folder / "llama")
    megalith(
        "preprocess --chat --input chats.jsonl --output-prefix chats",
        "--tokenizer-type HFTokenizer --tokenizer-model llama",
    )


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")

    def megalith(*parts):
        run(*to_argv(parts), cwd=folder)

    make_texts(folder)
    make_token_files(megalith, folder)
    make_models(megalith, folder)
    return folder


def blocks():
    """The commands of each block that has some, as pairs of a number of ranks and the arguments."""
    for page in PAGES:
        for number, block in enumerate(shell_blocks(text_of(page))):
            found = COMMAND.findall(block.replace("\\\n", ""))
            commands = [
                (int(count or 1), line) for count, line in found if not LEFT_OUT.search(line)
            ]
            if commands and page.name != "tutorial.md":
                yield pytest.param(commands, id=f"{page.stem}-{number}")


def expanded(line, folder):
    """The arguments that a shell makes of the line. $MODEL comes from the example of `plan`."""
    model = re.search(r'MODEL="[^"]*"', text_of(ROOT / "docs" / "guides" / "parallelism.md"))[0]
    line = line.replace(" ...", "" if line.startswith("plan") else " @job.args")
    printed = ranks.launch(["bash", "-euc", rf"{model}; printf '%s\0' {line}"], cwd=folder).stdout
    appended = [flags for pattern, flags in APPENDED.items() if re.search(pattern, line)]
    return [*printed.split("\0")[:-1], *to_argv(appended)]


def is_small_job(flags, count, folder):
    plan = json.loads(run("plan", flags, "--world-size", count, "--json", cwd=folder).stdout)
    return count <= MOST_RANKS and plan["parameters"] <= MOST_PARAMETERS


def run_command(count, line, folder):
    write_job(folder, line)
    arguments = expanded(line, folder)
    if arguments[0] == "train" and not is_small_job(arguments[1:], count, folder):
        return
    if "train" in arguments:
        arguments += ["--seq-length", "64", "--exit-interval", "4"]
    options = {"cwd": folder, "env": os.environ | {"WANDB_MODE": "disabled"}}
    if count == 1:
        run(arguments, **options)
    else:
        ranks.run(min(count, MOST_RANKS), arguments, **options)


@pytest.mark.parametrize("commands", list(blocks()))
def test_the_commands_of_a_block_succeed(stand_ins, tmp_path, commands):
    folder = shutil.copytree(stand_ins, tmp_path / "folder", symlinks=True)
    _, first = commands[0]
    if "--load run" in first and "--save run --load run" not in first:
        (folder / "run").symlink_to("trained")
    for count, line in commands:
        run_command(count, line, folder)
