"""The converter, on the checkpoints in tests/data/old_checkpoints. Most are real DeepSpeed's."""

import contextlib
import io
import json
import os
import shutil
import sys
import tarfile
from argparse import Namespace

import pytest
import torch
from program import MEGALITH, ROOT, refused, run
from training import Log, assembled, weights, words

sys.path.insert(0, str(ROOT / "tools"))
import convert_checkpoint
from converter import archive

DATA = ROOT / "tests" / "data"
GOLDEN = DATA / "megatron"
RUN = """--train-iters 6 --micro-batch-size 2 --split 1 --eval-iters 0 --lr 1
    --use-checkpoint-opt_param-scheduler"""
GPT = "--global-batch-size 6"
WORDPIECE = ["--global-batch-size 4 --tokenizer-type BertWordPieceLowerCase --exit-interval 5"]
WORDPIECE += ["--vocab-file", GOLDEN / "wordpiece_vocab.txt"]


def unpacked(case, folder):
    with tarfile.open(DATA / "old_checkpoints" / f"{case}.tar.xz") as packed:
        packed.extractall(folder)
    return folder / case


def convert(*arguments, status=0):
    """In this process, which has PyTorch loaded already. Returns the messages."""
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        found = convert_checkpoint.main(list(words(arguments, "--megalith", MEGALITH)))
    assert found == status, messages.getvalue()
    return messages.getvalue()


@pytest.mark.parametrize(
    ("case", "inside", "converting", "training"),
    [
        ("zero1-fp16", "", "", GPT),
        ("zero2-bf16", "", "", GPT),
        ("pipeline-bf16", "", "", GPT),
        ("pipeline-bf16", "global_step3_universal", "", GPT),
        ("pipeline-fp16", "global_step3", "", GPT),
        ("megatron-fp16", "", "", GPT),
        ("megatron-blocks", "", "--qkv-layout blocks", f"{GPT} --optimizer sgd"),
        ("bert-zero2", "", "", WORDPIECE),
        ("t5-zero1", "", "", [WORDPIECE, "--vocab-extra-ids 10 --decoder-seq-length 16"]),
    ],
    ids=lambda value: value if isinstance(value, str) and not value.startswith("-") else "",
)
def test_the_converted_run_goes_on_as_pytorchs_does(tmp_path, case, inside, converting, training):
    old, new = unpacked(case, tmp_path), tmp_path / "new"
    convert(old / inside, new, converting)
    data = ["--data-path", GOLDEN / "corpus_c_text_sentence"]
    run("train", list(words(RUN, training, data, "--load", new, "--metrics-file", new / "log")))
    log, expected = Log.read(new / "log"), json.loads((old / "expected.json").read_text())
    assert log.curve == pytest.approx(expected["lm_loss"] + expected["grad_norm"], rel=2e-5)
    first, batch = log.steps[0], 6 if GPT in training else 4
    assert (first["iteration"], first["consumed_samples"]) == (4, 4 * batch)


def test_counters_and_the_loss_scale_survive_an_overflow(tmp_path):
    convert(
        unpacked("zero1-fp16", tmp_path),
        tmp_path / "new",
        "--tokenizer-type NullTokenizer --vocab-size 60",
    )
    manifest = json.loads((tmp_path / "new" / "iter_0000003" / "manifest.json").read_text())
    progress = manifest["training"]["progress"]
    assert (progress["applied_updates"], progress["applied_samples"]) == (2, 12)
    assert (progress["consumed_tokens"], progress["loss_scale"]["value"]) == (18 * 8, 128)
    found = json.loads(run("inspect", "--json", tmp_path / "new").stdout)
    assert (found["data_order"], found["tokenizer"]) == ("megatron", "NullTokenizer")
    assert found["model"]["vocabulary"] == 61
    assert "already there" in convert(tmp_path / "zero1-fp16", tmp_path / "new", status=2)


def test_a_universal_checkpoint_gives_the_bits_of_its_source(tmp_path):
    old = unpacked("pipeline-bf16", tmp_path)
    convert(old, tmp_path / "direct")
    convert(old / "global_step3_universal", tmp_path / "universal")
    for part in ["weights", "optimizer"]:
        direct, universal = (assembled(tmp_path / name, part) for name in ["direct", "universal"])
        torch.testing.assert_close(direct, universal, rtol=0, atol=0)


@pytest.mark.parametrize("case", ["zero2-bf16", "pipeline-bf16"])
def test_weights_alone_need_no_optimizer_files(tmp_path, case):
    old = unpacked(case, tmp_path)
    convert(old, tmp_path / "whole")
    lost = old / "global_step3" / "bf16_zero_pp_rank_1_mp_rank_01_optim_states.pt"
    lost.unlink()
    message = convert(old, tmp_path / "alone", status=2)
    assert f"{lost} is missing" in message and "--weights-only" in message
    convert(old, tmp_path / "alone", "--weights-only")
    rounded = {
        name: master.bfloat16().float() for name, master in weights(tmp_path / "whole").items()
    }
    torch.testing.assert_close(weights(tmp_path / "alone"), rounded, rtol=0, atol=0)


def test_damage_is_named_and_nothing_is_written(tmp_path):
    old, new = unpacked("pipeline-bf16", tmp_path), tmp_path / "new"
    folder = old / "global_step3"
    assert "has the shape [64, 8], not [100, 8]" in convert(old, new, "--vocab-size 100", status=2)
    assert "unknown flag --typo" in convert(old, new, "--typo", status=2)
    first, second = (folder / f"bf16_zero_pp_rank_{i}_mp_rank_00_optim_states.pt" for i in (0, 1))
    shutil.copy(second, first)
    assert "does not fit" in convert(old, new, status=2)
    first.write_bytes(first.read_bytes()[:-100])
    assert f"{first} is damaged" in convert(old, new, status=2)
    (folder / "layer_02-model_00-model_states.pt").unlink()
    assert "layer_*-model_00-model_states.pt" in convert(old, new, status=2)
    assert "holds no" in convert(tmp_path, new, status=2)
    assert not new.exists()


@pytest.mark.parametrize(
    ("changes", "naming"),
    [
        ({}, "--qkv-layout"),
        ({"num_experts": [1, 8]}, "--num-experts"),
        ({"use_distributed_optimizer": True}, "--use-distributed-optimizer"),
        ({"optimizer": "sophiag"}, "--optimizer sophiag"),
        ({"num_layers": 3}, "layers.2."),
        ({"add_bias_linear": False}, "no place for language_model.encoder.layers.0."),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(tmp_path, changes, naming):
    old = unpacked("megatron-blocks", tmp_path)
    path = old / "iter_0000003" / "mp_rank_00" / "model_optim_rng.pt"
    state = with_tensors(archive.load(path))
    torch.save(state | {"args": Namespace(**state["args"] | changes)}, path)
    layout = "--qkv-layout blocks" if changes else ""
    assert naming in convert(old, tmp_path / "new", layout, status=2)
    assert not (tmp_path / "new").exists()


def with_tensors(value):
    if isinstance(value, dict):
        return {key: with_tensors(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_tensors(item) for item in value]
    return value.read() if isinstance(value, archive.Stored) else value


class Call:
    """Plain unpickling would make this call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_nothing_that_a_file_names_is_called(tmp_path):
    made, path = tmp_path / "made", tmp_path / "file.pt"
    view = torch.arange(12.0).view(3, 4).T[1:]
    torch.save({"call": Call(shutil.copy, __file__, str(made)), "view": view}, path)
    loaded = archive.load(path)
    assert loaded["call"] is None and loaded["view"].read().equal(view)
    torch.save(Call(os.mkdir, str(made)), path)
    with pytest.raises(archive.Refusal, match="mkdir"):
        archive.load(path)
    assert not made.exists()


@pytest.mark.parametrize("case", ["zero1-fp16", "megatron-fp16"])
def test_other_commands_point_to_the_converter_and_leave_the_run_alone(trainer, tmp_path, case):
    old = unpacked(case, tmp_path)
    (old / "latest_checkpointed_iteration.txt").unlink()
    trainer.refused("--load", old, "--save", old, naming="tools/convert_checkpoint.py")
    refused("inspect", old, naming="tools/convert_checkpoint.py")
