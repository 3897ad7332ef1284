"""A spike or a non-finite step names the layer and the sample in which a fault was planted."""

import json
import random
import shlex

import pytest
import torch

from support.bert_t5_bart import BERT, T5, sentence_trainer
from support.emulated_gpu import EMULATED, needs_cuda
from support.layouts import ONE_PROCESS, Layout, each_layout
from support.program import run
from support.random_models import llama, starting_from
from support.token_files import SAMPLES, data_with_samples
from support.training import DROPOUT, LLAMA, NO_TARGET, by_layer, results, saving, stored_bytes

USUAL, POISON = 7, 200
SAMPLE, ITERATION = 53, 7
MIXED = Layout(tensor=2, sequence_parallel=True, pipeline=2)


def planted(gate, up):
    """A model that repeats its input token. Only POISON has the first feature, and in the third
    block one neuron reads only that, with these two weights. Without `up` it keeps its others."""
    model = llama(num_hidden_layers=4, tie_word_embeddings=True).requires_grad_(False)
    model.model.embed_tokens.weight[:, 0] = (torch.arange(257) == POISON) / 8
    for block in model.model.layers:
        for projection in block.self_attn.o_proj, block.mlp.down_proj:
            projection.weight *= 0.01
            projection.weight[0] = 0
    mlp = model.model.layers[2].mlp
    mlp.gate_proj.weight[0] = gate * torch.eye(64)[0]
    if up:
        mlp.up_proj.weight[0] = up * torch.eye(64)[0]
    return model


def job_of(trainer, model, poisoned=(SAMPLE,)):
    data = data_with_samples(trainer, [USUAL] * 32, dict.fromkeys(poisoned, [POISON] * 32))
    return [starting_from(model, trainer.folder), data, "--lr 0 --train-iters 8 --threads 1"]


def the_diagnosis(log):
    (found,) = log.events("diagnosis")
    assert f"diagnosis of step {found['iteration']}: {found['problem']}\n" in log.stdout
    assert f"first layer that went wrong: {found['layer']} ({found['finding']})" in log.stdout
    assert f"samples with the highest loss: {found['samples'][0]['sample']} (" in log.stdout
    assert found["command"] + "\n" in log.stdout
    return found


@each_layout(ONE_PROCESS, MIXED, Layout(data=2, context=2, zero=3))
def test_a_non_finite_step(trainer, layout):
    log = layout.train(trainer, job_of(trainer, planted(1e25, 1e25)))
    found = the_diagnosis(log)
    assert log.column("skipped") == [step == ITERATION for step in range(1, 9)]
    assert (found["iteration"], found["problem"]) == (ITERATION, "the loss is not finite")
    assert found["layer"] == "layers.2" and "its output is not finite" in found["finding"]
    assert (found["samples"][0], found["non_finite_samples"]) == (
        {"sample": SAMPLE, "loss": None},
        1,
    )


@each_layout(ONE_PROCESS, MIXED, Layout(data=2, ulysses=2, zero=2))
def test_a_spike(trainer, layout):
    model = planted(1000, 1000)
    log = layout.train(trainer, job_of(trainer, model))
    found = the_diagnosis(log)
    assert not any(log.column("skipped"))
    assert (found["iteration"], found["layer"]) == (ITERATION, "layers.2")
    assert found["problem"].startswith("lm_loss spiked") and "output" in found["finding"]
    assert [sample["sample"] for sample in found["samples"][:2]] == [SAMPLE, SAMPLE - 1]

    shown = run(shlex.split(found["command"])[1:]).stdout.splitlines()
    samples = [{key: torch.tensor(ids) for key, ids in json.loads(line).items()} for line in shown]
    assert samples[0]["input_ids"].tolist() == [POISON] * 32
    expected = [
        torch.nn.functional.cross_entropy(model(one["input_ids"][None]).logits[0], one["labels"])
        for one in samples
    ]
    assert [one["loss"] for one in found["samples"]] == pytest.approx(
        torch.stack(expected).tolist(), rel=1e-4
    )


def test_a_fault_in_the_backward_pass_is_named_once(trainer):
    log = trainer.train(job_of(trainer, planted(1e30, None), poisoned=[]))
    found = the_diagnosis(log)
    assert all(log.column("skipped"))
    assert (found["iteration"], found["problem"]) == (1, "the gradient is not finite")
    assert found["layer"] == "layers.2" and "its gradient is not finite" in found["finding"]


def test_reproducible_sums_hide_no_gradient_that_is_not_finite(trainer):
    job = [LLAMA, f"--num-layers 1 --train-iters 1 --fp16 --loss-scale {2**40} --reproducible-sums"]
    found = the_diagnosis(trainer.train(job))
    assert (found["layer"], found["finding"]) == ("head", "its gradient is not finite")


def test_only_an_overflow_that_no_loss_scale_can_cure_is_diagnosed(trainer):
    job = [job_of(trainer, planted(1000, 1000)), "--fp16 --hysteresis 1"]
    log = trainer.train(job)
    assert all(log.column("skipped")[:4])
    found = the_diagnosis(log)
    assert (found["iteration"], found["layer"]) == (ITERATION, "layers.2")
    assert found["samples"][0]["sample"] == SAMPLE
    assert not trainer.train(job, "--no-step-diagnosis").events("diagnosis")


def test_frequent_faults_get_few_diagnoses(trainer):
    job = job_of(trainer, planted(1e25, 1e25), poisoned=range(0, SAMPLES, 4))
    log = trainer.train(job, "--micro-batch-size 2 --global-batch-size 2 --train-iters 20")
    assert log.column("skipped") == [True, False] * 10
    assert [found["iteration"] for found in log.events("diagnosis")] == [1, 3, 5, 7, 9]


def noisy_job(trainer):
    """Its loss soon falls, and one sample of iteration 20 is noise."""
    noise = {77: random.Random(1).sample(range(5, 256), 32)}
    model = f"{LLAMA} {DROPOUT} --num-layers 2 --hidden-size 32 --num-attention-heads 2"
    recipe = "--micro-batch-size 1 --global-batch-size 4 --lr 2e-2 --train-iters 22 --threads 1"
    return [model, recipe, data_with_samples(trainer, [1, 2, 3, 4] * 8, noise)]


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        (ONE_PROCESS, "--optimizer muon --qk-clip --fp16 --initial-loss-scale 64"),
        (ONE_PROCESS, "--bf16 --fp8 --ffn-hidden-size 64 --num-experts 2 --offload-optimizer cpu"),
        (Layout(data=2, tensor=2, zero=2), "--reproducible-sums --tp-comm-overlap-chunks 2"),
    ],
    ids=["muon", "fp8", "reproducible"],
)
def test_a_diagnosis_changes_no_bit(trainer, tmp_path, layout, flags):
    job = [noisy_job(trainer), flags]
    plain = layout.train(trainer, job, "--no-step-diagnosis", saving(tmp_path / "plain"))
    log = layout.train(trainer, job, saving(tmp_path / "run"))
    found = log.events("diagnosis")[-1]
    assert (found["iteration"], found["layer"], found["samples"][0]["sample"]) == (20, "head", 77)
    assert results(log) == results(plain)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "plain")


def short_noisy_job(trainer):
    """Its 12th and last iteration is noise."""
    noise = {11: random.Random(1).sample(range(5, 256), 32)}
    model = f"{LLAMA} --num-layers 1 --hidden-size 16 --num-attention-heads 2 --ffn-hidden-size 16"
    recipe = "--micro-batch-size 1 --global-batch-size 1 --lr 5e-2 --train-iters 12 --threads 1"
    return [model, recipe, data_with_samples(trainer, [1, 2, 3, 4] * 8, noise)]


def test_a_diagnosis_takes_no_more_memory(trainer):
    # The embedding is far larger than all activations.
    job = [
        short_noisy_job(trainer),
        "--hidden-size 128 --lr 5e-3 --make-vocab-size-divisible-by 4096",
    ]
    log = trainer.train(job)
    assert log.events("diagnosis")[-1]["iteration"] == 12
    plain = trainer.train(job, "--no-step-diagnosis")
    assert log.column("peak_memory_bytes") == plain.column("peak_memory_bytes")
    assert results(log) == results(plain)


@needs_cuda
def test_the_gpu_withholds_the_update_of_a_spike(trainer, tmp_path, monkeypatch):
    job = [short_noisy_job(trainer), "--device cuda"]
    monkeypatch.setattr("support.program.MEGALITH", EMULATED)
    trainer.train(job, "--no-step-diagnosis", saving(tmp_path / "plain"))
    found = trainer.train(job, saving(tmp_path / "run")).events("diagnosis")[-1]
    assert (found["iteration"], found["samples"][0]["sample"]) == (12, 11)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "plain")


def test_the_spike_that_causes_a_rollback_is_diagnosed_right_after_a_resume(trainer, tmp_path):
    job = [
        job_of(trainer, planted(1000, 1000)),
        "--load",
        tmp_path / "run",
        saving(tmp_path / "run"),
    ]
    job += ["--spike-loss-factor 3 --spike-window 3 --spike-skip-iters 1"]
    trainer.train(job, "--exit-interval", ITERATION - 1)
    log = trainer.train(job)
    found = the_diagnosis(log)
    assert [line.get("event") for line in log.lines[:4]] == [None, "diagnosis", "spike", "restart"]
    assert (found["layer"], found["samples"][0]["sample"]) == ("layers.2", SAMPLE)


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (BERT, ["layers.0"]),
        (f"{T5} --decoder-num-layers 1", ["encoder.layers.0", "decoder.layers.0"]),
    ],
    ids=["bert", "t5"],
)
def test_models_whose_samples_differ_in_length(tmp_path, model, layers):
    trainer = sentence_trainer(tmp_path)
    job = [model, "--num-layers 1 --micro-batch-size 3 --global-batch-size 3 --train-iters 1"]
    overflow = f"--fp16 --loss-scale {2**40}"
    log = trainer.train(job, overflow)
    alone = the_diagnosis(log)
    assert list(by_layer(alone)) == ["embedding", *layers, "head"]
    samples = trainer.samples(job, "--count 3")
    targets = [sum(label != NO_TARGET for label in sample["labels"]) for sample in samples]
    total = sum(one["loss"] * targets[one["sample"]] for one in alone["samples"])
    assert total / sum(targets) == pytest.approx(log.column("lm_loss")[0], rel=1e-6)

    layout = Layout(tensor=2, sequence_parallel=True, ulysses=2)
    found = the_diagnosis(layout.train(trainer, job, overflow))
    losses, expected = (
        {one["sample"]: one["loss"] for one in it["samples"]} for it in (found, alone)
    )
    assert losses == pytest.approx(expected, rel=1e-3)
    for name in "embedding", *layers:
        rms, expected = (by_layer(it)[name]["activation_rms"] for it in (found, alone))
        assert rms == pytest.approx(expected, rel=1e-3)
