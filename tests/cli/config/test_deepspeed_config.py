"""DeepSpeed's JSON: each key acts as its flag does, and none is silently overridden or ignored."""

import json
import math
import re

import pytest

from support.aurora_job import JOBS
from support.program import refused, run
from support.training import GPT2, latest, saving

SMALL = f"{GPT2} --num-layers 1 --seq-length 8 --split 1 --eval-iters 0 --train-iters 3"
USUAL = "--micro-batch-size 2 --lr 1e-3"
OVERRIDE = "--override-deepspeed-config"


@pytest.fixture
def job(trainer):
    """A trainer whose flags leave the batch sizes and the learning rate unset."""
    trainer.defaults = SMALL
    return trainer


@pytest.fixture
def config(tmp_path):
    """Writes a dictionary or text, and returns the flags that name it."""

    def write(contents):
        path = tmp_path / "ds.json"
        if isinstance(contents, dict):
            contents = json.dumps(contents)
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return ["--deepspeed", "--deepspeed_config", path]

    return write


def printed_settings(log):
    """{name: (value, source)}"""
    rows = re.findall(r"^  (\S.*?) \.* (.*)  \[(.*)\]$", log.stdout, re.MULTILINE)
    return {name: (value, source) for name, value, source in rows}


def optimizer(kind, **params):
    return {"optimizer": {"type": kind, "params": params}}


SAME_AS_FLAGS = {
    "adam": (
        optimizer("Adam", lr=0.01, betas=[0.5, 0.6], eps=1e-3, weight_decay=0.3, adam_w_mode=False),
        """--lr .01 --adam-beta1 .5 --adam-beta2 .6 --adam-eps 1e-3 --weight-decay .3
        --adam-l2-decay""",
    ),
    "defaults": (optimizer("AdamW"), "--lr 1e-3 --weight-decay 0"),
    "torch": (optimizer("AdamW", torch_adam=True), "--lr 1e-3 --weight-decay 0.01"),
    "lamb": (
        optimizer(
            "LAMB", bias_correction=False, min_coeff=0.2, max_coeff=0.3, eps_inside_sqrt=True
        ),
        """--optimizer lamb --lr 1e-3 --weight-decay 0 --no-bias-correction --lamb-min-trust .2
        --lamb-max-trust .3 --lamb-eps-inside-sqrt""",
    ),
    "adagrad": (optimizer("Adagrad"), "--optimizer adagrad --lr .01 --weight-decay 0"),
    "sgd": (optimizer("SGD"), "--optimizer sgd --lr 1e-3 --weight-decay 0 --sgd-momentum 0"),
    "clip": (
        {**optimizer("sgd", lr=1, momentum=0.5), "gradient_clipping": 0.01},
        "--optimizer sgd --lr 1 --weight-decay 0 --sgd-momentum .5 --clip-grad .01",
    ),
    "bf16": (
        {**optimizer("adam"), "bfloat16": {"enabled": True}},
        "--lr 1e-3 --weight-decay 0 --bf16",
    ),
}


@pytest.mark.parametrize("case", SAME_AS_FLAGS)
def test_keys_train_as_their_flags_do(job, config, case):
    keys, flags = SAME_AS_FLAGS[case]
    from_json = job.train("--micro-batch-size 2", config(keys))
    assert from_json.curve == job.train("--micro-batch-size 2", flags).curve


def test_a_scheduler(job, config):
    params = {"warmup_min_lr": 1e-4, "warmup_num_steps": 4e0, "total_num_steps": 8}
    log = job.train(
        "--micro-batch-size 2 --train-iters 7",
        config({"scheduler": {"type": "WarmupDecayLR", "params": params}}),
    )
    factors = [0, 0, math.log(2, 4), math.log(3, 4), 1, 1, 0.75]
    assert log.column("learning_rate") == pytest.approx([1e-4 + 9e-4 * x for x in factors])


def test_a_scheduler_on_auto_follows_the_flags(job, config):
    names = ["warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "total_num_steps"]
    keys = {"scheduler": {"type": "WarmupDecayLR", "params": dict.fromkeys(names, "auto")}}
    log = job.train(
        "--micro-batch-size 2 --train-iters 6 --lr .01 --lr-warmup-iters 2", config(keys)
    )
    assert log.column("learning_rate") == pytest.approx([0, 0, 0.01, 0.01, 0.0075, 0.005])


@pytest.mark.parametrize(
    "keys, flags, scale",
    [
        ({}, "", 2**16),
        ({"loss_scale": 0, "initial_scale_power": 7}, "", 128),
        ({"loss_scale": 32}, "", 32),
        ({}, "--initial-loss-scale 64", 64),
        ({"initial_scale_power": "auto"}, "", 2**32),
    ],
)
def test_the_loss_scale(job, config, keys, flags, scale):
    log = job.train(USUAL, flags, config({"fp16": {"enabled": True, **keys}}))
    assert log.steps[0]["loss_scale"] == scale


GLOBAL, MICRO = "train_batch_size", "train_micro_batch_size_per_gpu"
STEPS = "gradient_accumulation_steps"


@pytest.mark.parametrize(
    "keys, flags, sizes",
    [
        ({GLOBAL: 12, MICRO: 2, STEPS: 3}, "", (12, 2, 3)),
        ({GLOBAL: 1.2e1, MICRO: 2}, "", (12, 2, 3)),
        ({GLOBAL: 12, STEPS: 3}, "", (12, 2, 3)),
        ({MICRO: 2, STEPS: 3}, "", (12, 2, 3)),
        ({GLOBAL: 12}, "", (12, 6, 1)),
        ({MICRO: 2}, "", (4, 2, 1)),
        ({STEPS: 3}, "--micro-batch-size 2", (12, 2, 3)),
        ({GLOBAL: 12, MICRO: None}, "--micro-batch-size 2", (12, 2, 3)),
        ({GLOBAL: "auto", MICRO: "auto", STEPS: 3}, "--global-batch-size 12", (12, 2, 3)),
    ],
)
def test_the_three_batch_size_keys_on_two_ranks(job, config, keys, flags, sizes):
    arguments = job.arguments("--lr 1 --world-size 2 --json", flags, config(keys))
    batch = json.loads(run("plan", arguments).stdout)["settings"]["run"]
    assert (batch["global_batch_size"], batch["micro_batch_size"], batch["micro_batches"]) == sizes


def test_inconsistent_batch_size_keys_are_named(job, config):
    flags = config({GLOBAL: 12, MICRO: 2, STEPS: 4})
    naming = ["12", "--micro-batch-size 2", f"{GLOBAL} in", f"{MICRO} in", f"{STEPS} in"]
    naming.append(OVERRIDE)
    job.refused(USUAL, flags, naming=naming)
    refused("plan", job.arguments(USUAL, flags), naming=naming)
    job.refused("--lr 1", config({STEPS: 4}), naming="--micro-batch-size")


CONFLICTS = [
    ("--clip-grad 0.5", {"gradient_clipping": 1.0}, "gradient_clipping"),
    ("--clip-grad 1.0", {"gradient_clipping": 0.5}, "gradient_clipping"),
    ("--adam-beta2 0.999", optimizer("Adam", betas=[0.9, 0.95]), "optimizer.params.betas"),
    ("--optimizer adam", optimizer("Lamb"), "optimizer.type"),
    ("--no-bias-correction", optimizer("Adam", bias_correction=True), "bias_correction"),
    ("--micro-batch-size 2", {MICRO: 4}, MICRO),
    ("--global-batch-size 4", {GLOBAL: 8}, GLOBAL),
    ("--bf16", {"bf16": {"enabled": False}}, "bf16.enabled"),
    ("--bf16", {"fp16": {"enabled": True}}, "fp16.enabled"),
    ("--loss-scale 8 --fp16", {"fp16": {"loss_scale": 0}}, "fp16.loss_scale"),
    ("--tensor-model-parallel-size 1", {"tensor_parallel": {"autotp_size": 2}}, "autotp_size"),
    ("--ds-sequence-parallel-size 1", {"sequence_parallel_size": 2}, "sequence_parallel_size"),
    ("--zero-stage 2", {"zero_optimization": True}, "zero_optimization"),
    ("--zero-stage 1", {"zero_optimization": {"stage": 2}}, "zero_optimization.stage"),
    ("--use-distributed-optimizer", {"zero_optimization": {"stage": 2}}, "zero_optimization.stage"),
]


@pytest.mark.parametrize("flags, keys, key", CONFLICTS)
def test_a_conflict_names_both_sources(job, config, flags, keys, key):
    job.refused(USUAL, flags, config(keys), naming=[flags.split()[0], key, "ds.json", OVERRIDE])


@pytest.mark.parametrize("flags, keys, key", CONFLICTS)
def test_the_override_lets_the_flag_win_and_lists_the_key(job, config, flags, keys, key):
    def plan(keys):
        others = f"{USUAL} {OVERRIDE} --weight-decay 0 --world-size 2 --json"
        return run("plan", job.arguments(others, flags, config(keys)))

    done = plan(keys)
    assert re.search(f"overridden in .*{key}.* gives way to {flags.split()[0]}", done.stderr)
    assert done.stdout == plan({}).stdout


def test_a_production_job_runs_small_with_the_override(job, config):
    keys = {
        GLOBAL: 6144,
        MICRO: 1,
        STEPS: 2,
        "gradient_clipping": 0.01,
        "fp16": {"enabled": False},
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 3, "offload_param": {"device": "nvme", "nvme_path": "/x"}},
        "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_max_lr": 1}},
    }
    flags = "--global-batch-size 4 --lr 1e-2 --fp16 --loss-scale 8 --zero-stage 0"
    log = job.train(flags, config(keys), OVERRIDE)
    same = "--micro-batch-size 1 --clip-grad 0.01 --ds-scheduler WarmupDecayLR"
    assert log.curve == job.train(flags, same).curve
    assert f"{STEPS} 2 is derived anew" in log.stderr
    assert log.stderr.count("overridden in") == 7


def test_equal_values_and_auto_are_no_conflict(job, config):
    flags = f"{USUAL} --optimizer adamw --clip-grad 1 --bf16 --weight-decay 0.2"
    keys = {
        **optimizer("Adam", lr=0.001, betas="auto", weight_decay="auto"),
        "gradient_clipping": 1.0,
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": False},
    }
    assert job.train(flags, config(keys)).curve == job.train(flags).curve


WRONG_KEYS = [
    ({"gradient_cliping": 1}, ["gradient_cliping", "did you mean gradient_clipping?"]),
    ({"zero_optimization": {"stag": 1}}, ["zero_optimization.stag ", "did you mean stage?"]),
    ({"stage": 1}, ["did you mean zero_optimization.stage?"]),
    ({"fp16.enabled": True}, ["unknown key fp16.enabled"]),
    ({"tensorboard": {"enabled": False, "jobname": "x"}}, ["did you mean job_name?"]),
    ({"zero_optimization": {"stage": 4}}, ["zero_optimization.stage", "at most 3"]),
    ({"zero_optimization": 2}, ["zero_optimization", "object"]),
    ({GLOBAL: 2.5}, [GLOBAL, "whole number"]),
    ({GLOBAL: 1e300}, [GLOBAL]),
    ({GLOBAL: [2]}, [GLOBAL, "one value"]),
    ({"fp16": {"enabled": "maybe"}}, ["fp16.enabled", "true or false"]),
    (optimizer("Adam", betas=[0.9]), ["optimizer.params.betas", "list of 2"]),
    (optimizer("Adam", betas=[0.9, 1]), ["optimizer.params.betas", "below 1"]),
    (optimizer("Adam", amsgrad=True), ["amsgrad", "not supported"]),
    (optimizer("Adam", max_grad_norm=1), ["max_grad_norm", "gradient_clipping"]),
    (optimizer("OneBitAdam"), ["optimizer.type", "onebitadam"]),
    ({"scheduler": {"type": "OneCycle", "params": {"cycle_min_lr": 0}}}, ["OneCycle", "WarmupLR"]),
    ({"compression_training": {"enabled": True}}, ["compression_training", "not supported"]),
    ({"zero_optimization": {"zero_quantized_weights": True}}, ["zero_quantized_weights"]),
    ({"zero_optimization": {"zenflow": {"topk_ratio": 0.1}}}, ["zenflow", "not supported"]),
    ({"torch_autocast": {"enabled": True}}, ["torch_autocast", "bf16"]),
    ({"quantization": {"torchao": {"fp8": {"enabled": True}}}}, ["quantization", "--fp8"]),
    ({"expert_parallel": {"enabled": True}}, ["expert_parallel", "--moe-expert-parallel-size"]),
    ({"gradient_allreduce_op": "sum"}, ["gradient_allreduce_op", "mean"]),
    ({"zero_optimization": {"offload_optimizer": {"device": "ssd"}}}, ["offload_optimizer.device"]),
    ('{\n  "train_batch_size": GBSIZE,\n}', [GLOBAL, "GBSIZE"]),
    ('{\n  "a": 1\n  "b" 2}', ["line 3"]),
    ("", ["empty"]),
    (" " * (17 << 20), ["16 MiB"]),
]


@pytest.mark.parametrize("keys, naming", WRONG_KEYS, ids=[names[0] for _, names in WRONG_KEYS])
def test_wrong_keys(job, config, keys, naming):
    job.refused(USUAL, config(keys), naming=["ds.json", *naming])


def test_keys_without_effect_are_listed_once(job, config):
    keys = {
        "prescale_gradients": False,
        "zero_optimization": {"reduce_bucket_size": 5e8, "offload_param": {"device": "none"}},
        "fp16": {"enabled": False, "hysteresis": 2},
        "curriculum_learning": {"enabled": False, "min_difficulty": 8},
        "activation_checkpointing": {"partition_activations": True, "number_checkpoints": None},
    }
    errors = job.train(USUAL, config(keys)).stderr
    for key in ["prescale", "reduce_bucket", "hysteresis", "curriculum", "partition_activations"]:
        assert errors.count(key) == 1 and re.search(f"no effect.*{key}", errors), key


def test_the_file_is_read_only_with_deepspeed(job, config):
    log = job.train(USUAL, config({GLOBAL: 8})[1:])
    assert log.steps[0]["consumed_samples"] == 2
    assert "no effect without --deepspeed: --deepspeed_config" in log.stderr


def test_its_flag_may_have_a_hyphen(job, config):
    _, flag, path = config({GLOBAL: 8})
    log = job.train(USUAL, "--deepspeed", flag.replace("_", "-"), path)
    assert log.steps[0]["consumed_samples"] == 8


def test_the_monitor_sections(job, config, tmp_path):
    output = {"enabled": True, "output_path": str(tmp_path / "out")}
    keys = {
        "tensorboard": output,
        "csv_monitor": {**output, "job_name": "table"},
        "flops_profiler": {"enabled": True, "output_file": str(tmp_path / "flops.txt")},
        "comms_logger": {"enabled": True},
        "steps_per_print": 2,
        "wall_clock_breakdown": True,
    }
    log = job.train(USUAL, config(keys), "--print-settings")
    assert list((tmp_path / "out" / "DeepSpeedJobName").glob("events.out.tfevents.*"))
    assert (tmp_path / "out" / "table" / "Train_Samples_train_loss.csv").exists()
    assert (tmp_path / "flops.txt").read_text()
    assert re.findall(r"step=(\d+)", log.stdout) == ["2"]
    settings = printed_settings(log)
    assert settings["--log-communication"][0] == settings["--wall-clock-breakdown"][0] == "true"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_is_read_however_it_was_saved(job, config, encoding):
    text = f'// Größe\r\n{{\r\n\t"{GLOBAL}": 2, "{GLOBAL}": 6, /* last */\r\n}}'
    assert job.train(USUAL, config(text.encode(encoding))).steps[0]["consumed_samples"] == 6


def test_samples_checks_the_file_too(job, config):
    refused("samples", job.arguments("--count 1", config({"fp61": {}})), naming="fp16")


def test_effective_settings_are_printed_and_saved_with_their_sources(job, config, tmp_path):
    flag_file = tmp_path / "job.args"
    flag_file.write_text("--min-lr 1e-5")
    keys = {**optimizer("Adam", betas=[0.8, 0.9]), GLOBAL: 4}
    flags = ["--micro-batch-size 2", f"@{flag_file}", config(keys), saving(tmp_path / "run")]
    flags.append("--print-settings")
    log = job.train(flags, "--exit-interval 1")
    expected = {
        "--micro-batch-size": (2, "command line"),
        "--min-lr": (1e-5, f"@{flag_file}"),
        "--global-batch-size": (4, f"{GLOBAL} in {tmp_path}/ds.json"),
        "--lr": (0.001, f"the default of optimizer.params.lr in {tmp_path}/ds.json"),
        "--gradient-accumulation-steps": (2, "derived"),
        "--ffn-hidden-size": (256, "derived"),
        "--lr-decay-iters": (3, "derived"),
        "--hidden-dropout": (0.1, "default"),
        "--seed": (1234, "default"),
    }
    manifest = json.loads((latest(tmp_path / "run") / "manifest.json").read_text())
    for name, (value, source) in expected.items():
        assert manifest["training"]["settings"][name] == {"value": value, "source": source}
        assert printed_settings(log)[name] == (str(value), source)

    changes = "--lr 0.5 --seed 7 --use-checkpoint-opt_param-scheduler"
    resumed = printed_settings(job.train(flags, changes, "--load", tmp_path / "run"))
    assert resumed["--lr"] == ("0.001", "checkpoint")
    assert resumed["--seed"] == ("1234", "checkpoint")
    assert resumed["--ffn-hidden-size"] == ("256", "checkpoint")


def test_a_users_lamb_configuration(job):
    log = job.train("--print-settings --deepspeed --deepspeed_config", JOBS / "bert-lamb.json")
    settings = printed_settings(log)
    assert settings["--optimizer"][0] == "lamb"
    assert settings["--loss-scale-rule"][0] == "deepspeed"
    first = log.steps[0]
    assert (first["learning_rate"], first["loss_scale"]) == (0.0019, 2**20)
    assert first["consumed_samples"] == 64


def test_every_key_of_deepspeeds_schema_is_known(job, config):
    """The file has the fields, aliases and defaults of DeepSpeed's config classes and constants."""
    defaults = json.loads((JOBS.parent / "deepspeed-0.20.4-defaults.json").read_text())
    comments = {"_comment": "why", "fp16": defaults["fp16"] | {"// note": ["a", "b"]}}
    assert job.train(USUAL, config(defaults | comments)).curve == job.train(USUAL).curve
