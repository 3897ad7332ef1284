"""The converter, on the checkpoints in tests/data/old_checkpoints. Most are real DeepSpeed's."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch

from support.checkpoint_files import contents
from support.converter import archive, convert, rewrite, unpacked
from support.planning import plan
from support.program import MEGALITH, ROOT, refused, run
from support.training import Log, assembled, latest, to_argv, weights

DATA = ROOT / "tests" / "data"
GOLDEN = DATA / "megatron"
RUN = """--train-iters 6 --micro-batch-size 2 --split 1 --eval-iters 0 --lr 1
    --use-checkpoint-opt_param-scheduler"""
IN_FP32 = "--no-bf16 --no-fp16"
GPT = "--global-batch-size 6"
WORDPIECE = ["--global-batch-size 4 --tokenizer-type BertWordPieceLowerCase --exit-interval 5"]
WORDPIECE += ["--vocab-file", GOLDEN / "wordpiece_vocab.txt"]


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
def test_converted_run_continues_like_pytorch(tmp_path, case, inside, converting, training):
    old, new = unpacked(case, tmp_path), tmp_path / "new"
    convert(old / inside, new, converting)
    data = ["--data-path", GOLDEN / "corpus_c_text_sentence"]
    run(
        "train",
        list(to_argv(RUN, IN_FP32, training, data, "--load", new, "--metrics-file", new / "log")),
    )
    log, expected = Log.read(new / "log"), json.loads((old / "expected.json").read_text())
    assert log.curve == pytest.approx(expected["lm_loss"] + expected["grad_norm"], rel=2e-5)
    first, batch = log.steps[0], 6 if GPT in training else 4
    assert (first["iteration"], first["consumed_samples"]) == (4, 4 * batch)


@pytest.mark.parametrize(("case", "precision"), [("zero1-fp16", "fp16"), ("zero2-bf16", "bf16")])
def test_the_converted_run_keeps_its_precision(tmp_path, case, precision):
    convert(unpacked(case, tmp_path), tmp_path / "new")
    data = ["--data-path", GOLDEN / "corpus_c_text_sentence"]
    report = plan(RUN, GPT, data, "--load", tmp_path / "new", "--device cpu")
    assert report["settings"]["run"]["precision"] == precision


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


def test_only_an_earlier_conversion_is_replaced_without_overwrite(tmp_path):
    old, new, notes = unpacked("zero1-fp16", tmp_path), tmp_path / "new", tmp_path / "notes"
    convert(old, new, "--weights-only")
    (new / "job.args").write_text("mine")
    convert(old, new)
    data = ["--data-path", GOLDEN / "corpus_c_text_sentence"]
    run("train", list(to_argv(RUN, GPT, data, "--load", new, "--save", new)))
    assert "--overwrite" in convert(old, new, status=2)
    assert latest(new).name == "iter_0000006"
    convert(old, new, "--overwrite")
    assert [path.name for path in new.glob("iter_*")] == [latest(new).name] == ["iter_0000003"]
    assert (new / "job.args").read_text() == "mine"

    notes.write_text("mine")
    assert "is a file" in convert(old, notes, "--overwrite", status=2)
    assert notes.read_text() == "mine"
    assert "Megatron-DeepSpeed's" in convert(old, old, "--overwrite", status=2)


# Ctrl-C reaches the whole process group. Here it comes once the writer has begun writing.
INTERRUPTED = """import os, pathlib, signal, sys, time
import convert_checkpoint

def interrupt(*_):
    while not list(pathlib.Path(sys.argv[2]).glob("iter_*.partial/*")):
        time.sleep(0.01)
    os.killpg(0, signal.SIGINT)
    time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
convert_checkpoint.fitted = interrupt
sys.exit(convert_checkpoint.main(sys.argv[1:]))"""


def test_ctrl_c_leaves_only_the_earlier_conversion(tmp_path):
    old, new = unpacked("megatron-fp16", tmp_path), tmp_path / "new"
    convert(old, new)
    before = contents(new)
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, old, new, "--megalith", MEGALITH],
        cwd=ROOT / "tools",
        start_new_session=True,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 128 + signal.SIGINT and "Traceback" not in done.stderr
    assert contents(new) == before
    assert not list(new.glob("*.partial"))


def test_an_unsafe_pytorch_version_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    message = convert(unpacked("megatron-blocks", tmp_path), tmp_path / "new", status=2)
    assert "PyTorch 2.9.1+cpu" in message and "2.10" in message


def test_layernorm_1p_leaves_rmsnorm_alone(tmp_path):
    old = unpacked("zero2-bf16", tmp_path)
    convert(old, tmp_path / "plain")
    rewrite(old / "global_step3" / "mp_rank_00_model_states.pt", {"apply_layernorm_1p": True})
    convert(old, tmp_path / "1p")
    torch.testing.assert_close(weights(tmp_path / "1p"), weights(tmp_path / "plain"))


def test_the_pipeline_engines_rounded_rope_angles_are_kept(tmp_path):
    old, new = unpacked("pipeline-bf16", tmp_path), tmp_path / "new"
    table = torch.zeros(8, 1, 1, 4, dtype=torch.bfloat16)
    rewrite(old / "global_step3" / "mp_rank_00_model_states.pt", {"rotary_pos_emb": table})
    convert(old, new)
    model = json.loads((latest(new) / "manifest.json").read_text())["model"]
    assert model["rotary_angles"] == "rounded-bf16"


def test_a_universal_checkpoint_converts_identically_to_its_source(tmp_path):
    old = unpacked("pipeline-bf16", tmp_path)
    convert(old, tmp_path / "direct")
    convert(old / "global_step3_universal", tmp_path / "universal")
    for part in ["weights", "optimizer"]:
        direct, universal = (assembled(tmp_path / name, part) for name in ["direct", "universal"])
        torch.testing.assert_close(direct, universal, rtol=0, atol=0)


@pytest.mark.parametrize("case", ["zero2-bf16", "pipeline-bf16"])
def test_weights_only_conversion_needs_no_optimizer_files(tmp_path, case):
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


def test_corruption_is_reported_and_nothing_is_written(tmp_path):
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
    torch.save([1, 2], folder / "mp_rank_00_model_states.pt")
    assert "has no `args`" in convert(old, new, status=2)
    assert "holds no" in convert(tmp_path, new, status=2)
    assert not new.exists()


@pytest.mark.parametrize(
    ("changes", "naming"),
    [
        ({}, "--qkv-layout"),
        ({"num_experts": [8]}, "layers.1.experts."),
        ({"use_distributed_optimizer": True}, "--use-distributed-optimizer"),
        ({"optimizer": "adopt"}, "--optimizer adopt"),
        ({"num_layers": 3}, "layers.2."),
        ({"add_bias_linear": False}, "no place for language_model.encoder.layers.0."),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(tmp_path, changes, naming):
    old = unpacked("megatron-blocks", tmp_path)
    rewrite(old / "iter_0000003" / "mp_rank_00" / "model_optim_rng.pt", changes)
    layout = "--qkv-layout blocks" if changes else ""
    assert naming in convert(old, tmp_path / "new", layout, status=2)
    assert not (tmp_path / "new").exists()


class Call:
    """Plain unpickling would make this call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_unpickling_executes_no_code(tmp_path):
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
    trainer.refused("--load", old, "--save", old, naming="megalith convert")
    refused("inspect", old, naming="megalith convert")
