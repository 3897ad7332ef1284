"""The manual's tutorial runs, its flags and paths exist, and its links and searches have hits."""

import functools
import json
import math
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from support import ranks
from support.manual import PAGES, prose_of, shell_blocks, text_of
from support.program import MEGALITH, ROOT, run
from support.training import Log

# The tutorial's `megalith`, with a shorter run.
SHORT_RUNS = f"""#!/bin/sh
[ "$1" != train ] || set -- "$@" --train-iters 20 --micro-batch-size 2 --eval-iters 1
exec {shlex.quote(str(MEGALITH))} "$@"
"""


def follow(text, folder):
    """Runs the shell blocks of a piece of the tutorial, and gives what each printed."""
    path = f"{folder / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HF_HOME": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}
    return [
        ranks.launch(["bash", "-euc", code], env=environment, cwd=folder).stdout
        for code in shell_blocks(text)
    ]


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder and the output of the steps before lm-eval's, and the text of that one."""
    folder = tmp_path_factory.mktemp("tutorial")
    (folder / "bin").mkdir()
    (folder / "bin" / "megalith").write_text(SHORT_RUNS)
    (folder / "bin" / "megalith").chmod(0o755)
    text = text_of(ROOT / "docs" / "guides" / "tutorial.md")
    _installing, own, harness = re.split(r"(?m)^## (?:1\. .*|.*lm-eval)$", text)
    return folder, follow(own, folder), harness


def test_the_tutorial_ends_with_a_model_that_transformers_runs(tutorial):
    folder, printed, _ = tutorial
    losses = Log.read(folder / "run" / "metrics.jsonl").column("lm_loss")
    held_out = float(re.search(r"(?m)^loss (\S+) \| perplexity", "".join(printed))[1])
    assert held_out < losses[0] - 0.3
    greedy = ["--prompt", "The best way to", "--max-new-tokens", 20, "--temperature", 0]
    assert printed[-1].split() == run("generate", "--load", folder / "run", greedy).stdout.split()


def test_lm_eval_gives_the_log_likelihood_of_eval(tutorial):
    folder, _, harness = tutorial
    held_out = folder / "held_out.jsonl"
    lines = [line for line in held_out.read_text().splitlines(keepends=True) if len(line) < 200]
    held_out.write_text("".join(lines))
    follow(harness, folder)
    (scores,) = folder.glob("scores/*/results*.json")
    bits_per_byte = json.loads(scores.read_text())["results"]["held_out"]["bits_per_byte,none"]

    for number, line in enumerate(lines):
        (folder / f"document{number}.jsonl").write_text(line)
    each = ["--input", "document*.jsonl", "--per-file", "--output-prefix", "each"]
    run("preprocess", "@tokenizer.args", each, cwd=folder)
    files = list(folder.glob("each_*.bin"))
    ours = json.loads(run("eval", "--load", folder / "run", "--json", "--data-path", files).stdout)
    size = sum(len(json.loads(line)["text"].encode()) for line in lines)
    assert ours["loss"] * ours["tokens"] == pytest.approx(bits_per_byte * size * math.log(2), 1e-5)


@functools.cache
def commands():
    return re.findall(r"(?m)^  ([a-z]+) ", run("--help").stdout)


@functools.cache
def flags_of(command):
    text = run(command, "--help=all").stdout
    others = " ".join(re.findall(r"Also\s+spelt\s+([^.]*)", text)).replace(",", " ").split()
    return {"--help", *re.findall(r"(?m)^  (-\S+)", text), *others}


def command_lines(page):
    """The words after each `megalith` in a shell block or in inline code."""
    blocks = "".join(shell_blocks(text_of(page))).replace("\\\n", " ")
    spans = [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose_of(page))]
    for line in blocks.splitlines() + spans:
        line = re.sub(r"""'[^']*'|"[^"]*"|(^|\s)#.*""", " ", line)
        for words in re.findall(r"(?:^|[ /(])megalith +([a-z][^|&;>)]*)", line):
            yield re.sub(r"[][]", "", words).split()


def unknown_words(words):
    command, *rest = words
    if command == "help":
        return unknown_words(rest) if rest else []
    if command not in commands():
        return [command]
    if command == "launch":
        for place, word in enumerate(rest):
            if word in commands():
                return unknown_words(words[: place + 1]) + unknown_words(rest[place:])
    flags = [word.partition("=")[0] for word in rest if re.match(r"--?[a-z]", word)]
    return [flag for flag in flags if flag not in flags_of(command)]


def test_the_commands_shown_have_such_flags():
    lines = [(page.name, words) for page in PAGES for words in command_lines(page)]
    assert {words[0] for _, words in lines} >= set(commands())
    assert [(name, wrong) for name, words in lines if (wrong := unknown_words(words))] == []
    assert unknown_words(["launch", "-n", "2", "--lr", "train", "--lr", "-n"]) == ["--lr", "-n"]


def test_the_shell_blocks_parse():
    for page in PAGES:
        ranks.launch(["bash", "-nc", "".join(shell_blocks(text_of(page))), page.name])


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(page):
    """Each file that the page links to, with the anchor in it."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def test_links_resolve():
    broken = [
        (page.name, target.name, anchor)
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()


def test_the_tests_and_scripts_named_exist():
    named = {
        (page.name, path)
        for page in PAGES
        if page.name != "CHANGELOG.md"
        for path in re.findall(
            r"\b(?:tests|scripts|bench|tools)/[\w/-]+\.(?:py|sh)\b", text_of(page)
        )
    }
    assert len(named) > 20
    assert [(name, path) for name, path in named if not (ROOT / path).exists()] == []


def test_a_search_for_the_usual_terms_has_a_hit():
    in_headings = [
        *("mixed precision", "loss scaling", "FP8", "FSDP", "ZeRO", "FlashAttention", "GEMM"),
        *("gradient checkpointing", "activation recomputation", "gradient accumulation"),
        *("out of memory", "OOM", "NaN", "MoE", "RoPE", "GQA", "learning-rate warm-up"),
        *("GPU", "MFU", "fine-tuning", "Slurm"),
    ]
    in_prose = ["KV cache", "activation checkpointing", "tensor parallelism", "DDP", "AMP"]
    prose = "\n".join(prose_of(page) for page in ROOT.glob("docs/**/*.md"))
    headings = "\n".join(re.findall(r"(?m)^#+ .*", prose))
    for terms, text in (in_headings, headings), (in_prose, prose):
        assert [term for term in terms if not re.search(rf"(?i)\b{term}s?\b", text)] == []
