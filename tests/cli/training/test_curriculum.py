"""The sequence-length curriculum, by its flags and in both of DeepSpeed's JSON forms."""

import json
from itertools import accumulate

import pytest

from support import bert_t5_bart
from support.planning import plan
from support.random_models import gpt2, llama, starting_from
from support.reference_training import TOLERANCE, Recipe
from support.training import DROPOUT, EOD_FLAGS, GPT2, results, resuming, stored_bytes

TINY = f"{GPT2} --num-layers 1 --hidden-size 16 --num-attention-heads 2"
LINEAR = """--curriculum-schedule fixed_linear --curriculum-min-seq-length 4 --curriculum-iters 6
    --curriculum-seq-length-step 3"""
# 4 + 28 t / 6, rounded down to a multiple of 3, and at most 32.
LENGTHS = [6, 12, 18, 21, 27, 30, 32, 32, 32, 32]


def schedule(kind, shortest=4, longest=32, **config):
    return {
        "min_difficulty": shortest,
        "max_difficulty": longest,
        "schedule_type": kind,
        "schedule_config": config,
    }


def old_form(keys):
    return {"curriculum_learning": {"enabled": True, "curriculum_type": "seqlen", **keys}}


def new_form(keys, metric="seqlen_truncate", **others):
    keys = {"difficulty_type": "value", "clustering_type": "single_cluster", **keys}
    curriculum = {"enabled": True, "data_cluster_path": "x", "curriculum_metrics": {metric: keys}}
    sampling = {"enabled": True, "num_workers": 0, "curriculum_learning": curriculum}
    return {"data_efficiency": {"enabled": True, "seed": 1, "data_sampling": sampling, **others}}


def config(trainer, keys):
    path = trainer.folder / "ds.json"
    path.write_text(json.dumps(keys))
    return ["--deepspeed", "--deepspeed_config", path]


LINEAR_KEYS = schedule("fixed_linear", total_curriculum_step=6, difficulty_step=3)
SCHEDULES = {
    "linear": (LINEAR_KEYS, LENGTHS),
    # 4 + 24 sqrt(t / 9), rounded down to a multiple of 2.
    "root": (
        schedule("fixed_root", 4, 28, total_curriculum_step=9, difficulty_step=2, root_degree=2),
        [12, 14, 16, 20, 20, 22, 24, 26, 28, 28],
    ),
    "discrete": (
        schedule("fixed_discrete", 5, 64, difficulty=[5, 17, 64], max_step=[2, 7]),
        [5, 5, 17, 17, 17, 17, 17, 32, 32, 32],
    ),
}


@pytest.mark.parametrize("form", [old_form, new_form])
@pytest.mark.parametrize("name", SCHEDULES)
def test_the_lengths_and_the_tokens_follow_deepspeeds_schedules(trainer, form, name):
    keys, lengths = SCHEDULES[name]
    log = trainer.train(TINY, config(trainer, form(keys)), "--log-interval 1")
    assert log.column("curriculum_seqlen") == lengths
    assert log.column("consumed_tokens") == [8 * total for total in accumulate(lengths)]
    assert f"curriculum seqlen: {lengths[0]:5} | actual seqlen: {lengths[0]:5}" in log.stdout


@pytest.mark.parametrize("method", ["truncate", "reshape"])
@pytest.mark.parametrize("make, eod_flags", [(gpt2, EOD_FLAGS), (llama, "")])
def test_it_trains_as_pytorch_does_on_the_shorter_sequences(trainer, method, make, eod_flags):
    model, recipe, lengths = make(), Recipe(updates=7, eod_flags=eod_flags), iter(LENGTHS)

    def losses_of(model, batch):
        length = next(lengths)
        total = targets = 0
        for start in range(0, 32, length) if method == "reshape" else [0]:
            rows = [{key: ids[start : start + length] for key, ids in row.items()} for row in batch]
            count = sum(label >= 0 for row in rows for label in row["labels"])
            total += count * recipe.decoder_losses(model, rows)["lm_loss"]
            targets += count
        return {"lm_loss": total / targets}

    flags = [recipe.flags, starting_from(model, trainer.folder)]
    log = trainer.train(flags, LINEAR, "--curriculum-method", method)
    expected = recipe.follow(model, trainer.samples(flags, "--count 56"), losses_of)
    assert log.curve == pytest.approx(expected["lm_loss"] + expected["grad_norm"], rel=TOLERANCE)
    tokens = LENGTHS[:7] if method == "truncate" else [32] * 7
    assert log.steps[-1]["consumed_tokens"] == 8 * sum(tokens)


def test_bert_is_truncated_as_pytorch_would(tmp_path):
    trainer = bert_t5_bart.sentence_trainer(tmp_path)
    model, recipe = bert_t5_bart.bert(), Recipe(updates=2, length=48)
    flags = [recipe.flags, starting_from(model, tmp_path)]
    log = trainer.train(flags, "--curriculum-schedule fixed_discrete --curriculum-seq-lengths 14")
    samples = [
        {key: ids[:14] if isinstance(ids, list) else ids for key, ids in sample.items()}
        for sample in trainer.samples(flags, "--count 16")
    ]
    for name, values in recipe.follow(model, samples, bert_t5_bart.losses_of).items():
        assert log.column(name) == pytest.approx(values, rel=TOLERANCE), name
    trainer.refused(flags, LINEAR, "--curriculum-method reshape", naming="needs --model gpt")


def test_the_run_and_its_learning_rate_count_the_shorter_tokens(trainer):
    flags = "--no-train-iters --train-tokens 1000 --lr-warmup-tokens 2000 --lr-decay-style constant"
    log = trainer.train(TINY, LINEAR, flags)
    consumed = [8 * total for total in accumulate(LENGTHS[:7])]
    assert consumed[-2] < 1000 and log.column("consumed_tokens") == consumed
    # As in Megatron-DeepSpeed, the schedule's tokens lag by an iteration.
    rates = [1e-3 * tokens / 2000 for tokens in [0, 0, *consumed[:-2]]]
    assert log.column("learning_rate") == pytest.approx(rates)
    assert "iteration        7/       7" in log.stdout


def test_validation_and_the_plan_have_the_full_length(trainer):
    flags = [TINY, "--lr 0 --split 9,1 --eval-iters 1 --eval-interval 1 --train-iters 1"]
    with_it, without = (trainer.train(flags, more).events("validation") for more in (LINEAR, ""))
    assert with_it == without != []
    with_it, without = (plan(trainer.arguments(TINY, more))["stages"] for more in (LINEAR, ""))
    assert with_it == without


@pytest.mark.parametrize("method", ["truncate", "reshape"])
def test_a_resumed_run_inherits_it_and_keeps_its_bits(trainer, tmp_path, method):
    job = [TINY, DROPOUT, "--train-iters 6"]
    curriculum = [LINEAR, "--curriculum-method", method]
    whole = trainer.train(job, curriculum, resuming(tmp_path / "whole"))
    first = trainer.train(job, curriculum, resuming(tmp_path / "parts"), "--exit-interval 3")
    second = trainer.train(job, resuming(tmp_path / "parts"))
    assert results(first, second) == results(whole)
    assert stored_bytes(tmp_path / "parts") == stored_bytes(tmp_path / "whole")


@pytest.mark.parametrize(
    "method, layout",
    [
        ("truncate", "--pipeline-model-parallel-size 2 --ds-sequence-parallel-size 2"),
        ("truncate", "--tensor-model-parallel-size 2 --sequence-parallel --zero-stage 2"),
        ("reshape", "--context-parallel-size 2 --micro-batch-size 1"),
    ],
)
def test_layouts_agree(trainer, method, layout):
    job = [TINY, DROPOUT, "--num-layers 2 --train-iters 4", LINEAR, "--curriculum-method", method]
    spread = trainer.train(job, layout, ranks=4)
    assert spread.curve == pytest.approx(trainer.train(job).curve, rel=1e-5)


def test_the_new_form_can_reshape(trainer):
    from_json = trainer.train(TINY, config(trainer, new_form(LINEAR_KEYS, "seqlen_reshape")))
    assert from_json.curve == trainer.train(TINY, LINEAR, "--curriculum-method reshape").curve


@pytest.mark.parametrize(
    "keys, naming",
    [
        (old_form({**LINEAR_KEYS, "curriculum_type": "voc"}), ["curriculum_type", "seqlen"]),
        (old_form({}), ["schedule_type", "is needed"]),
        (old_form(schedule("custom")), ["schedule_type", "fixed_linear"]),
        (old_form(schedule("fixed_linear")), ["needs --curriculum-iters"]),
        (old_form({**LINEAR_KEYS, "min_difficulty": 40}), ["min_difficulty", "max_difficulty"]),
        (old_form(schedule("fixed_linear", total_curriculum_step=99)), ["down to 0"]),
        (old_form(schedule("fixed_discrete", difficulty=[8], max_step=[2])), ["one more"]),
        (old_form(schedule("fixed_discrete", difficulty=[1, 2, 3], max_step=[2, 2])), ["increase"]),
        (old_form({**LINEAR_KEYS, "min_dificulty": 8}), ["did you mean min_difficulty?"]),
        (new_form(LINEAR_KEYS, "vocab_rarity"), ["curriculum_metrics", "seqlen_truncate"]),
        (new_form({**LINEAR_KEYS, "clustering_type": "schedule_based"}), ["clustering_type"]),
        (new_form(LINEAR_KEYS, data_routing={"enabled": True}), ["data_routing", "random-LTD"]),
    ],
)
def test_refusals(trainer, keys, naming):
    trainer.refused(TINY, config(trainer, keys), naming=["ds.json", *naming])
