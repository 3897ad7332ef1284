"""Known bugs of trainers that show only where features meet, or in flags that few jobs use."""

import json
import os
import re
import resource
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from support import ranks
from support.bert_t5_bart import ORIGINAL_T5, sentence_trainer
from support.dashboards import charts, optimizer_states
from support.inference import export
from support.layouts import ONE_PROCESS, Layout, assert_same_curves, each_layout
from support.program import command, refused, run
from support.random_models import llama, starting_from
from support.reference_training import Recipe
from support.token_files import numbered, preprocess_ids, write_list, write_tokens
from support.tokenization import read_documents
from support.training import (
    DROPOUT,
    EOD,
    GPT2,
    LLAMA,
    VOCABULARY,
    Log,
    latest,
    saving,
    stored_bytes,
    weights,
)

SMALL = "--num-layers 1 --threads 1 --train-iters 3"
NULL = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 99]


def reference_rows(heading):
    """The flags in each row of one table of the reference, and the reason beside them."""
    table = run("train", "--help=markdown").stdout.split(f"## {heading}")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| (`--.*`) \| (.*) \|$", table)
    assert rows
    return [(re.findall("`(.*?)`", flags), reason) for flags, reason in rows]


def test_every_flag_documented_as_without_effect_is_reported_and_changes_nothing(trainer):
    idle = [flag for flags, _ in reference_rows("Accepted") for flag in flags]
    log = trainer.train(GPT2, SMALL, [flag.replace(" X", " 1") for flag in idle])
    listed = " ".join(re.findall(r"(?m)^no effect.*", log.stderr)).split()
    assert [flag for flag in idle if listed.count(flag.split()[0]) != 1] == []
    assert log.curve == trainer.train(GPT2, SMALL).curve


def test_every_flag_documented_as_refused_is_refused_with_its_reason():
    for flags, reason in reference_rows("Refused"):
        for flag in flags:
            refused("train", flag, naming=[flag, reason])


@pytest.mark.parametrize("flag", ["--relu", "--no-adjust-init-range"])
def test_a_flag_of_the_block_changes_the_run(trainer, flag):
    assert trainer.train(GPT2, SMALL, flag).curve != trainer.train(GPT2, SMALL).curve


@pytest.mark.parametrize("flag", ["num-buckets 8", "max-distance 20"])
def test_a_flag_of_the_relative_bias_changes_the_run(tmp_path, flag):
    trainer, job = sentence_trainer(tmp_path), [ORIGINAL_T5, SMALL]
    assert trainer.train(job, f"--relative-attention-{flag}").curve != trainer.train(job).curve


def test_verbose_communication_adds_a_table_to_each_log_line(trainer):
    job = [GPT2, SMALL, "--log-interval 1 --log-communication"]
    brief, verbose = (
        trainer.train(job, flag, ranks=2).stdout.count("\nall_reduce ")
        for flag in ("", "--log-communication-verbose")
    )
    assert verbose == 4 * brief > 0


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        (Layout(data=2, zero=3), ""),
        (ONE_PROCESS, "--offload-optimizer cpu"),
        (ONE_PROCESS, "--optimizer lion"),
        (ONE_PROCESS, "--optimizer muon"),
    ],
    ids=str,
)
def test_rmsnorm_weights_get_no_weight_decay_on_any_path(trainer, tmp_path, layout, flags):
    no_targets = preprocess_ids(tmp_path / "ends", [[EOD] * 100], EOD)
    job = [LLAMA, SMALL, "--train-iters 1 --eod-mask-loss --data-path", no_targets]
    trainer.train(job, "--lr 0", saving(tmp_path / "before"))
    layout.train(trainer, job, flags, "--lr 0.5 --weight-decay 0.1", saving(tmp_path / "after"))
    expected = {
        name: tensor if name.endswith("gain") else 0.95 * tensor
        for name, tensor in weights(tmp_path / "before").items()
    }
    torch.testing.assert_close(weights(tmp_path / "after"), expected, rtol=2**-22, atol=0)


@pytest.mark.parametrize(
    "precision", ["--bf16", "--fp16 --initial-loss-scale 262144 --loss-scale-window 2"]
)
def test_a_16_bit_run_resumes_within_its_ramp_and_warm_up(trainer, tmp_path, precision):
    trainer.defaults = trainer.defaults.replace("--train-iters 10", "--train-samples 120")
    job = [GPT2, DROPOUT, precision, "--num-layers 1 --micro-batch-size 2 --lr-warmup-samples 40"]
    job += ["--rampup-batch-size 2 2 36 --split 9,1 --eval-interval 5 --eval-iters 1"]
    whole = trainer.train(job, saving(tmp_path / "whole"))
    resuming = [job, saving(tmp_path / "parts"), "--load", tmp_path / "parts"]
    first, rest = trainer.train(resuming, "--exit-interval 7"), trainer.train(resuming)
    for key in ("lm_loss", "grad_norm", "learning_rate", "loss_scale", "consumed_samples"):
        assert first.column(key) + rest.column(key) == whole.column(key), key
    assert first.events("validation") + rest.events("validation") == whole.events("validation")
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


@pytest.mark.parametrize(("heads", "is_tied"), [(1, True), (2, False), (8, True)])
def test_tensor_parallel_import_matches_transformers_and_round_trips(
    trainer, tmp_path, heads, is_tied
):
    model = llama(num_key_value_heads=heads, tie_word_embeddings=is_tied)
    job = [starting_from(model, tmp_path), "--train-iters 1 --lr 0"]
    log = Layout(tensor=2).train(trainer, job, saving(tmp_path / "run"))
    expected = Recipe(updates=1).train(model, trainer.samples(job, "--count 8"))
    assert log.curve == pytest.approx(expected, rel=1e-5)
    folders = export(tmp_path / "run", tmp_path / "back"), tmp_path / "start"
    back, start = (load_file(folder / "model.safetensors") for folder in folders)
    torch.testing.assert_close(back, start, rtol=0, atol=0)


@pytest.mark.parametrize("bad", [VOCABULARY, 600], ids=["in the padding", "past it"])
def test_vocabulary_parallelism_detects_an_out_of_range_id(trainer, tmp_path, bad):
    data = write_tokens(tmp_path / "data", [range(100), [1, 2, bad, 3]], np.int32)
    flags = [GPT2, Layout(tensor=2).flags, "--data-path", data]
    trainer.refused(flags, naming=[data, f"id {bad} "], ranks=2)


def two_keys(folder, lines):
    """The command that makes `out_a_*` and `out_b_*` from these pairs of texts."""
    source = folder / "input.jsonl"
    source.write_text("\n".join(json.dumps({"a": a, "b": b}) for a, b in lines))
    files = ["--input", source, "--output-prefix", folder / "out"]
    return ["preprocess", *files, *NULL, "--json-keys", "a", "b", "--append-eod"]


def test_any_workers_split_the_sentences_of_two_keys_alike(tmp_path):
    # Leading zeros make enough text for several workers.
    numbers = [divmod(n, 99) for n in range(4000)]
    start = two_keys(tmp_path, [("", "1"), *((f"{a}\n\n{b}", f"{b:0999}") for a, b in numbers)])
    for workers in (1, 3):
        run(start, "--split-sentences", "--workers", workers)
        first, second = (read_documents(tmp_path / f"out_{key}_sentence") for key in "ab")
        assert first == [[], *([[a], [b, 99]] for a, b in numbers)]
        assert second == [[[1, 99]], *([[b, 99]] for _, b in numbers)]


def test_a_disk_that_fills_at_the_second_key_fails_and_leaves_no_half_of_it(tmp_path):
    start = two_keys(tmp_path, [("1", "2 " * 1000)])
    done = run(
        start, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert "out_b_document" in done.stderr
    assert not list(tmp_path.glob("out_b*"))


def test_a_cache_folder_for_each_rank_changes_no_sample(trainer, tmp_path):
    job = [GPT2, SMALL, "--data-order megatron"]
    first, second = (
        ["train", *trainer.arguments(job, "--metrics-file metrics --data-cache-path", cache)]
        for cache in ("first", "second")
    )
    argv = ranks.command(1, first)
    ranks.launch([*argv, ":", "-n", "1", argv[-len(first) - 1], *second], cwd=tmp_path)
    assert os.listdir(tmp_path) == ["metrics"]
    assert_same_curves(Log.read(tmp_path / "metrics"), trainer.train(job))


def test_all_ranks_fall_back_if_the_last_ranks_shard_is_corrupt(trainer, tmp_path):
    layout, folder = Layout(data=2, zero=3), tmp_path / "run"
    job = [LLAMA, DROPOUT, SMALL, "--save-interval 2 --save", folder, "--load", folder]
    layout.train(trainer, job)
    unbroken, shard = stored_bytes(folder), latest(folder) / "optimizer-00000.safetensors"
    content = shard.read_bytes()
    shard.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    log = layout.train(trainer, job)
    assert str(shard) in log.stderr
    assert log.stderr.count(f"going on from {folder / 'iter_0000002'}") == 1
    assert log.column("iteration") == [3]
    assert stored_bytes(folder) == unbroken


@each_layout(Layout(data=2), Layout(ulysses=2))
def test_replicated_parameters_count_once_in_the_optimizers_statistics(trainer, tmp_path, layout):
    logging = ["--log-optimizer-states-to-tensorboard --tensorboard-dir", tmp_path / "board"]
    layout.train(trainer, LLAMA, SMALL, logging, saving(tmp_path / "run"))
    expected, found = optimizer_states(tmp_path / "run"), charts(tmp_path / "board")
    assert {tag: found[tag][1][-1] for tag in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("sink", ["closed pipe", "full log", "full metrics file"])
def test_an_unwritable_log_does_not_stop_training(trainer, tmp_path, sink):
    job = [GPT2, SMALL, "--log-interval 1"]
    metrics = "--metrics-file /dev/full" if "metrics" in sink else ""
    line = command("train", trainer.arguments(job, metrics, saving(tmp_path / "run")))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        log = {"closed pipe": closed, "full log": full}.get(sink)
        subprocess.run(line, stdout=log, stderr=log, check=True, timeout=600)
    trainer.train(job, saving(tmp_path / "plain"))
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "plain")


def test_the_first_step_of_a_trillion_tokens_comes_in_seconds(trainer, tmp_path):
    """The limit is on CPU time, so a busy machine does not matter."""
    rows = [(1, numbered(tmp_path / str(n), [n % 256, n // 256])) for n in range(2500)]
    job = [GPT2, SMALL, "--data-file-list", write_list(tmp_path / "list", rows)]
    job += ["--exit-interval 1 --train-iters", 10**12 // 256]
    done = run(
        "train",
        trainer.arguments(job),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (5, 5)),
    )
    assert "exiting program at iteration 1" in done.stdout
