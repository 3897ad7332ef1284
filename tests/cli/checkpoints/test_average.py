"""`average`, and the running average of --ema-decay."""

import json
import shutil

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from support.checkpoint_files import contents, names, truncate
from support.inference import NUMBERS, evaluate, export, generate, load_strict, saved
from support.layouts import SGD, Layout
from support.planning import measured_and_planned, plan
from support.program import peak_resident_bytes, refused, run
from support.random_models import llama, starting_from
from support.reference_training import Recipe
from support.token_files import write_tokens
from support.training import LLAMA, assembled, latest, resuming, saving, stored_bytes, weights

JOB = f"""{LLAMA} --num-layers 2 --hidden-size 32 --ffn-hidden-size 24 --seq-length 8 --threads 1
    --train-iters 3 --micro-batch-size 2 --lr-decay-style constant"""
EMA = f"{JOB} --ema-decay 0.75"


def average(output, *arguments):
    run("average", "--output", output, *arguments)
    return weights(output)


def weights_at(folder, iteration, part="weights"):
    copy = folder.with_name(f"{folder.name}_at_{iteration}")
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    (copy / "latest_checkpointed_iteration.txt").write_text(str(iteration))
    return assembled(copy, part)


def assert_mean(found, models, shares):
    assert found.keys() == models[0].keys()
    for name, tensor in found.items():
        terms = (share * model[name].double() for share, model in zip(shares, models, strict=True))
        assert torch.equal(tensor, sum(terms).float()), name


def running_average(folder):
    state = assembled(folder, "optimizer")
    return {name.removesuffix(".ema"): state[name] for name in state if name.endswith(".ema")}


@pytest.fixture
def held(tmp_path):
    return write_tokens(tmp_path / "held", [list(range(40))])


def test_checkpoints_of_any_layouts_give_a_mean_that_every_command_loads(trainer, tmp_path, held):
    one, many, mean = tmp_path / "one", tmp_path / "many", tmp_path / "mean"
    trainer.train(JOB, NUMBERS, "--bf16", saving(one))
    Layout(tensor=2, data=2, zero=3).train(trainer, JOB, NUMBERS, "--seed 2", saving(many))
    found = average(mean, "--load", one, latest(many), "--weights", 3, 1)
    assert_mean(found, [weights(one), weights(many)], [0.75, 0.25])

    summary = json.loads(run("inspect", mean, "--json").stdout)
    assert summary["ok"] and not summary["optimizer_state"] and summary["seq_length"] == 8
    exported = export(mean, tmp_path / "hf")
    assert torch.equal(load_strict(exported).lm_head.weight, found["head.weight"])
    assert evaluate(mean, held) == evaluate(exported, held, "--seq-length", 8)
    assert generate(mean, "1 2", 4) == generate(exported, "1 2", 4, NUMBERS)
    trainer.train(JOB, NUMBERS, "--finetune --lr 0 --load", mean, saving(tmp_path / "tuned"))
    assert_mean(weights(tmp_path / "tuned"), [found], [1])
    trainer.refused(JOB, NUMBERS, "--load", mean, naming=["no optimizer state", "--finetune"])


def test_it_takes_several_steps_of_one_run(trainer, tmp_path):
    folder, mean = tmp_path / "run", tmp_path / "mean"
    trainer.train(JOB, resuming(folder, 1))
    steps = [weights_at(folder, iteration) for iteration in (1, 2, 3)]
    assert_mean(average(mean, "--load", folder, "--last", 2), steps[1:], [0.5, 0.5])
    tagged = average(mean, "--load", folder, "--load-tag", 1, "global_step2", "--weights", 1, 3)
    assert_mean(tagged, steps[:2], [0.25, 0.75])
    assert names(mean) == ["iter_0000002"]


def test_hugging_face_folders_are_averaged_in_bounded_memory(tmp_path):
    sizes = {"vocab_size": 1 << 17, "num_hidden_layers": 1, "tie_word_embeddings": True}
    model = llama(**sizes, hidden_size=128)
    table = model.lm_head.weight.detach()
    first, expected = saved(model, tmp_path / "first"), table / 2
    table.zero_()
    second = saved(model, tmp_path / "second")
    mean = tmp_path / "mean"
    peak = peak_resident_bytes("average", "--load", first, second, "--output", mean)
    assert peak - peak_resident_bytes("--version") < table.nbytes / 2
    assert torch.equal(weights(mean)["embedding.words"], expected)
    export(mean, tmp_path / "hf")


def test_lora_adapters_are_merged_before_they_are_averaged(trainer, tmp_path):
    job = [starting_from(llama(), tmp_path), "--lora-rank 2 --lr 0.05 --train-iters 2"]
    folders = [tmp_path / "one", tmp_path / "two"]
    for seed, folder in enumerate(folders, 1):
        trainer.train(job, "--seq-length 8 --ema-decay 0.5 --seed", seed, saving(folder))
    average(tmp_path / "mean", "--load", folders, "--use-ema")

    def merged(folder, *flags):
        return load_strict(export(folder, folder.with_suffix(".hf"), *flags)).state_dict()

    inputs = [merged(folder, "--use-ema") for folder in folders]
    assert_mean(merged(tmp_path / "mean"), inputs, [0.5, 0.5])
    trainer.train("--seq-length 8 --train-iters 3 --no-load-optim --load", tmp_path / "mean")


def test_what_cannot_be_averaged_is_named_and_nothing_is_written(trainer, tmp_path):
    def trained(name, *flags):
        trainer.train(JOB, flags, saving(tmp_path / name))
        return tmp_path / name

    def tokenized(name):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", name, *map(str, range(260))]
        (tmp_path / "vocab.txt").write_text("\n".join(tokens) + "\n")
        return trained(name, "--vocab-size 268 --vocab-file", tmp_path / "vocab.txt")

    usual, damaged, mean = trained("usual"), trained("damaged"), tmp_path / "mean"
    truncate(latest(damaged) / "weights-00000.safetensors")
    other_heads = "--num-attention-heads 4 --num-key-value-heads 1"
    cases = [
        ([usual, trained("wide", "--hidden-size 48")], ["different shapes", "[257, 48] in", usual]),
        ([usual, trained("deep", "--num-layers 3")], ["different shapes", "layers.2.", usual]),
        ([usual, trained("heads", other_heads)], ["different architectures", "heads is 8"]),
        ([tokenized("one"), tokenized("two")], ["different vocabularies"]),
        ([usual, damaged], [damaged, "weights-00000"]),
        ([usual, tmp_path / "absent"], ["no such folder"]),
        ([usual, usual, "--weights", 1], ["each of the 2 models, not 1"]),
        ([usual, "--weights", 0], ["all be 0"]),
        ([usual, "--weights", -1], ["--weights"]),
        ([usual, "--last", 2], ["than the 1 that"]),
        ([latest(usual), "--last", 1], ["--save folder"]),
        ([usual, "--use-ema"], ["--ema-decay"]),
        ([usual, "--output", usual, "--overwrite"], ["holds the input"]),
        ([usual, "--output", tmp_path / "wide"], ["an earlier average", "--overwrite"]),
    ]
    before = contents(tmp_path)
    for arguments, naming in cases:
        refused("average", "--output", mean, "--load", arguments, naming=naming)
    assert contents(tmp_path) == before and not mean.exists()


def test_the_running_average_follows_pytorch_and_every_command_takes_it(trainer, tmp_path, held):
    model, recipe, folder = llama(), Recipe("sgd", updates=5), tmp_path / "run"
    job = [recipe.flags, starting_from(model, tmp_path), "--lr 0.5 --ema-decay 0.75"]
    recipe.schedule.peak = 0.5
    trainer.train(job, saving(folder))
    reference = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.75))

    def losses_of(model, batch):
        reference.update_parameters(model)
        return recipe.decoder_losses(model, batch)

    recipe.follow(model, trainer.samples(job, "--count", 40), losses_of)
    reference.update_parameters(model)
    exported = export(folder, tmp_path / "hf", "--use-ema")
    found = load_strict(exported).state_dict()
    torch.testing.assert_close(found, reference.module.state_dict(), rtol=0, atol=2e-6)
    assert (found["lm_head.weight"] - model.lm_head.weight).abs().max() > 1e-3

    averaged = evaluate(folder, held, "--use-ema")
    assert averaged == evaluate(exported, held, "--seq-length", 32) != evaluate(folder, held)
    text = generate(folder, "1 2", 20, NUMBERS, "--use-ema")
    assert text == generate(exported, "1 2", 20, NUMBERS) != generate(folder, "1 2", 20, NUMBERS)
    alone = average(tmp_path / "mean", "--load", folder, "--use-ema")
    assert_mean(alone, [running_average(folder)], [1])


@pytest.mark.parametrize(
    "other",
    [(Layout(data=2, zero=3), ""), (Layout(), "--offload-optimizer nvme --nvme-path")],
    ids=["zero", "nvme"],
)
def test_the_running_average_resumes_bit_for_bit_on_another_layout(trainer, tmp_path, other):
    layout, offload = other
    job = [EMA, "--bf16 --reproducible-sums"]
    trainer.train(job, saving(tmp_path / "whole"))
    run_folder = resuming(tmp_path / "run")
    trainer.train(job, run_folder, "--exit-interval 1")
    layout.train(trainer, JOB, run_folder, [offload, tmp_path] * bool(offload), "--exit-interval 2")
    trainer.train(JOB, run_folder)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "whole")


def test_skipped_steps_leave_the_running_average_alone(trainer, tmp_path):
    folder = tmp_path / "run"
    job = [EMA, "--fp16 --loss-scale 8 --train-iters 4", resuming(folder)]
    trainer.train(job, "--exit-interval 2")
    before = running_average(folder)
    assert not torch.equal(before["head.weight"], weights(folder)["head.weight"])
    log = trainer.train(job, "--loss-scale 1e20 --train-range-to-skip 3 3")
    assert log.column("skipped") == [True, True]
    assert_mean(running_average(folder), [before], [1])


def test_it_starts_from_the_weights_leaves_out_frozen_ones_and_is_fp32(trainer, tmp_path, held):
    folder = tmp_path / "run"
    job = ["--bf16 --bf16-optimizer-state --param-group *.gain:frozen --lr 0.1", resuming(folder)]
    trainer.train(JOB, job, "--exit-interval 2")
    refused("eval", "--load", folder, "--data-path", held, "--use-ema", naming="no running average")
    trainer.train(EMA, job)
    steps = [weights_at(folder, iteration) for iteration in (2, 3)]
    trained = [{name: step[name] for name in step if ".gain" not in name} for step in steps]
    torch.testing.assert_close(
        running_average(folder),
        {name: 0.75 * trained[0][name] + 0.25 * trained[1][name] for name in trained[0]},
        rtol=1e-6,
        atol=0,
    )
    assert average(tmp_path / "mean", "--load", folder, "--use-ema").keys() == steps[0].keys()
    trainer.refused(EMA, "--no-save-optim", naming=["--ema-decay", "--no-save-optim"])
    trainer.refused(JOB, "--ema-decay 1", naming="--ema-decay must be below 1")


def test_the_plan_counts_it_as_sharded_optimizer_state(trainer):
    def state_bytes(*flags):
        report = plan(trainer.arguments(flags, SGD, "--device cpu --world-size 2 --zero-stage 1"))
        return report["stages"][0]["memory_bytes"]["optimizer_state"]

    assert state_bytes(EMA) == 2 * state_bytes(JOB)
    measured, planned = measured_and_planned(trainer, 1, EMA)
    assert measured == planned
