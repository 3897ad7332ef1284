"""The flags of Megatron-LM and of BigScience's fork mean what they mean in those programs."""

import json
import re

import pytest

from support.planning import plan
from support.program import refused, run
from support.token_files import first_ids, numbered
from support.training import GPT2, resuming, to_argv

TINY = f"{GPT2} --num-layers 2 --hidden-size 16 --num-attention-heads 4 --train-iters 2"
RUN = "--seq-length 128 --micro-batch-size 1 --train-iters 9 --lr 1e-4 --bf16 --gpu h100"
MIXTRAL = f"""{RUN} --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --vocab-size 32000
    --num-attention-heads 32 --num-key-value-heads 8 --swiglu --normalization RMSNorm
    --disable-bias-linear --untie-embeddings-and-output-weights --use-rotary-position-embeddings
    --num-experts 8"""
MIXTRAL_PARAMETERS = 46_702_792_704


def parameters(*flags):
    return plan(flags)["parameters"]


def test_bloom_has_its_published_size():
    flags = """--num-layers 24 --hidden-size 1024 --num-attention-heads 16 --embed-layernorm
        --position-embedding-type alibi --vocab-size 250_680 --pad-vocab-size-to 250880
        --tokenizer-type PretrainedFromHF --tokenizer-name-or-path absent
        --train-weighted-split-paths-path absent --sync-tp-duplicated-parameters"""
    assert parameters(RUN, flags) == 559_214_592
    refused("plan", list(to_argv(RUN, flags, "--pad-vocab-size-to 9")), naming="below")


def test_a_flag_of_megatron_lm_gives_experts_its_defaults():
    for sign in "--attention-backend auto", "--use-megatron-fsdp":
        assert parameters(MIXTRAL, sign) == MIXTRAL_PARAMETERS
    mixed = "--use-mcore-models --moe-min-capacity 4"
    refused("plan", list(to_argv(MIXTRAL, mixed)), naming=[*mixed.split()[:2], "--dialect"])
    assert parameters(MIXTRAL, mixed, "--dialect megatron-lm") == MIXTRAL_PARAMETERS
    # Megatron-DeepSpeed gives experts to every other layer.
    half = MIXTRAL_PARAMETERS - 16 * (7 * 3 * 4096 * 14336 + 8 * 4096)
    assert parameters(MIXTRAL) == parameters(MIXTRAL, mixed, "--dialect megatron-deepspeed") == half


@pytest.mark.parametrize(
    "sign",
    [
        "--position-embedding-type rope",
        "--moe-z-loss-coeff 1e-3",
        "--moe-layer-freq 1",
        "--moe-ffn-hidden-size 64",
        "--moe-shared-expert-intermediate-size 64",
    ],
)
def test_experts_whose_dialect_is_in_doubt_are_refused(sign):
    naming = [sign.split()[0], "--moe-router-topk", "--topk", "--dialect"]
    refused("plan", list(to_argv(MIXTRAL, sign)), naming=naming)
    for answer in "--topk 1", "--dialect megatron-deepspeed", "--num-experts 1":
        plan(MIXTRAL, sign, answer, "--num-layers 2")


LM = "--use-mcore-models"
NULL = "--tokenizer-type NullTokenizer"
ROPE = "--use-rotary-position-embeddings"
BALANCE = "--num-experts 4 --moe-router-load-balancing-type"
SAME_RUN = {
    "--group-query-attention --num-query-groups 2": "--num-key-value-heads 2",
    "--group-query-attention": "--num-key-value-heads 1",
    "--position-embedding-type rotary": ROPE,
    f"{ROPE} --rotary-base 7": f"{ROPE} --rotary-position-embeddings-theta 7",
    "--norm-epsilon .1": "--layernorm-epsilon .1",
    "--glu-activation swiglu": "--swiglu --ffn-hidden-size 64",
    "--bf16 --kv-channels 16 --fp8-format hybrid": "--bf16 --kv-channels 16 --fp8",
    "--dataloader-inter-document-masking": "--reset-attention-mask --reset-position-ids",
    "--split '1,1'": "--split 1,1",
    "--optimizer lion --train-iters 3 --lion-beta1 .1 --lion-beta2 .2": """--optimizer lion
        --train-iters 3 --adam-beta1 .1 --adam-beta2 .2""",
    f"{LM} --optimizer lion": "--optimizer lion --adam-beta1 .95 --adam-beta2 .98",
    f"{LM} --num-experts 4": "--num-experts 4 --moe-router-topk 2",
    f"{BALANCE} none seq_aux_loss aux_loss --moe-aux-loss-coeff 1 .5 0": f"""{BALANCE} seq_aux_loss
        --moe-loss-coeff .5""",
    "--optimizer muon --muon-nesterov false --muon-nesterov": "--optimizer muon",
    f"{NULL} --dialect megatron-lm --eod-mask-loss": f"{NULL} --vocab-size 256 --eod-mask-loss",
}


@pytest.mark.parametrize("theirs", SAME_RUN)
def test_flags_that_give_the_same_run_as_ours(trainer, theirs):
    curve = trainer.train(TINY, theirs).curve
    assert curve == trainer.train(TINY, SAME_RUN[theirs]).curve


SETTINGS = {
    "--activations-checkpoint-method block --activations-checkpoint-num-layers 2": {
        "--recompute-granularity": "full",
        "--recompute-method": "block",
        "--recompute-num-layers": "2",
    },
    "--profile --profile-step-start 0 --profile-step-end 1": {"--profile_steps": "1,1"},
    "--save-retain-interval 5": {"--keep-last": "1", "--keep-every": "5"},
    "--loss-scale-window 1.5e3": {"--loss-scale-window": "1500"},
    "--kill-switch-path stop": {"--kill-switch-file": "stop"},
    "--eval-only True": {"--skip-train": "true"},
}


def test_flags_that_set_ours(trainer):
    log = trainer.train(TINY, list(SETTINGS), "--print-settings")
    printed = dict(re.findall(r"^  (--\S+) \.* (.*)  \[", log.stdout, re.MULTILINE))
    for settings in SETTINGS.values():
        assert {name: printed[name] for name in settings} == settings


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ("--use-megatron-fsdp --use-distributed-optimizer", "--zero-stage 3"),
        ("--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads", "--zero-stage 2"),
        ("--num-virtual-stages-per-pipeline-rank 2", "--num-layers-per-virtual-pipeline-stage 1"),
    ],
)
def test_flags_that_give_the_same_plan_as_ours(trainer, theirs, ours):
    job = trainer.arguments(GPT2, "--world-size 4 --pipeline-model-parallel-size 2")
    assert plan(job, theirs)["stages"] == plan(job, ours)["stages"] != plan(job)["stages"]


def test_flags_without_effect_are_listed_and_change_nothing(trainer):
    flags = """--attention-backend fused --manual-gc --recompute-modules mlp moe --ckpt-format torch
        --log-throughput --num-query-groups 2 --lr-warmup-init 0. --fp8-recipe delayed
        --pp-partition-method uniform --codecarbon-dir carbon --valid-num-workers 0"""
    log = trainer.train(TINY, flags)
    assert log.curve == trainer.train(TINY).curve
    listed = " ".join(re.findall(r"^no effect.*", log.stderr, re.MULTILINE)).split()
    assert [name for name in re.findall(r"--\S+", flags) if listed.count(name) != 1] == []


def test_refusals_give_reasons(trainer):
    reasons = {
        "--rl-default-top-k 3": "reinforcement learning",
        "--mamba-state-dim 16": "architecture",
        "--moe-expert-capacity-factor 1": "dropless",
        "--lr-warmup-init 1e-5": "--warmup-min-lr",
        "--loss-scale-window 1.5": "whole number",
        "--moe-router-load-balancing-type aux_loss seq_aux_loss --moe-loss-coeff 1 2": "keep one",
        "--fp8-recipe mxfp8": "tensorwise",
        "--fp8-format e4m3": "hybrid",
        "--glu-activation reglu": "--geglu",
        "--optimizer muon --use-mcore-models": "--dialect megatron-deepspeed",
    }
    naming = [*(flags.split()[0] for flags in reasons), *reasons.values()]
    trainer.refused(TINY, list(reasons), naming=naming)
    trainer.refused(TINY, BALANCE, "aux_loss --moe-aux-loss-coeff 1 2", naming="one value for each")
    trainer.refused(TINY, LM, NULL, "--eod-mask-loss", naming=["end-of-document", "--dialect"])


def test_a_step_schedule_counts_tokens_and_resumes(trainer, tmp_path):
    # 32 tokens make a sample. The size returns to 4, and the last batch goes beyond the end.
    steps = "--step-batch-size-schedule 0:4 0.25K:8,512:4 700:12"
    trainer.defaults = trainer.defaults.replace("--global-batch-size 8", "")
    job = [TINY, "--no-train-iters --train-samples 40"]
    whole = trainer.train(job, steps)
    assert whole.column("consumed_samples") == [4, 8, 16, 20, 24, 36, 48]
    job.append(resuming(tmp_path / "run"))
    parts = trainer.train(job, steps, "--exit-interval 4"), trainer.train(job)
    assert parts[0].column("lm_loss") + parts[1].column("lm_loss") == whole.column("lm_loss")


@pytest.mark.parametrize(
    "steps, naming",
    [
        ("0:4 1K:16", "--global-batch-size 8"),
        ("1K:8", "0 tokens"),
        ("0:3 1K:8", "--micro-batch-size 4"),
        ("0:4 9:8", "same sample"),
        ("0-8", "TOKENS:SIZE"),
        ("0:4 1X:8", "1X"),
    ],
)
def test_wrong_step_schedules(trainer, steps, naming):
    trainer.refused(TINY, "--step-batch-size-schedule", steps, naming=naming)


@pytest.fixture
def splits(tmp_path):
    """Runs a command on two files, whose documents each hold their own number."""
    numbered(tmp_path / "a", range(40))
    numbered(tmp_path / "b", range(100, 120))
    job = f"{TINY} --seq-length 32 --micro-batch-size 2 --lr 1e-3 --eval-iters 2 --eval-interval 1"
    return lambda command, *flags, **options: run(
        command, job.split(), *flags, cwd=tmp_path, **options
    )


def test_weighted_split_paths_take_their_ranges(splits, tmp_path):
    group = "train: 3 0:0.25 a, 1 0.5:1 b"
    (tmp_path / "train.txt").write_text(f'\ufeff"{group}"\r\n')
    inline = splits("samples", "--count", 80, "--train-weighted-split-paths", group).stdout
    from_file = splits("samples", "--count", 80, "--train-weighted-split-paths-path", "train.txt")
    assert from_file.stdout == inline
    ids = first_ids(map(json.loads, inline.splitlines()))
    assert set(ids) == {*range(10), *range(110, 120)}
    assert sum(number < 100 for number in ids) == 60


def test_each_validation_group_is_scored_and_only_an_overlap_is_reported(splits, tmp_path):
    (tmp_path / "valid.txt").write_text('"both: 1 0.5:1 a, 1 0:1 b" "only_b: 1 0:1 b"\n')
    valid = ["--valid-weighted-split-paths-path", "valid.txt", "--train-weighted-split-paths"]
    apart = splits("train", *valid, "train: 1 0:0.5 a")
    assert set(re.findall(r"corpus (\w+) after", apart.stdout)) == {"both", "only_b"}
    assert "also training data" not in apart.stderr
    assert "a is validation data and also" in splits("plan", *valid, "train: 1 0:0.6 a").stderr


@pytest.mark.parametrize(
    "text, naming",
    [
        ("train: 1 0:1 a", "double quotes"),
        ('"train: 1 0:1 a', "double quotes"),
        ('"train: 1 a"', "WEIGHT START:END PREFIX"),
        ('"train: 1 0.5:0.5 a"', "must end after"),
        ('"train: 1 0:2 a"', "at most 1"),
        ('"train: 1 0:0.001 a"', "its range leaves none"),
        ('"x: 1 0:1 a" "y: 1 0:1 b"', "one group"),
    ],
)
def test_wrong_weighted_split_paths(splits, tmp_path, text, naming):
    (tmp_path / "train.txt").write_text(text)
    flags = ["--train-weighted-split-paths-path", "train.txt"]
    assert naming in splits("plan", *flags, status=2).stderr
