"""A flag that is left off a resume is inherited, or the resume is refused.

The cases come from the option table, which gives each flag its rule. A flag that test_flags.py
lists is tried in the context where it changes the run. Any other gets a value from its placeholder
and its default, so only one for which that value is refused needs a line in EXAMPLES."""

import json
import re
import shutil
import subprocess
from functools import cache

import pytest
from test_flags import BASE, CHANGE_THE_RUN, DATA, USUAL, WORDPIECE, each
from test_flags import files as files

from support.inference import evaluate
from support.program import command, refused, run
from support.training import (
    DELTA_NET,
    EOD_FLAGS,
    GPT2,
    Log,
    latest,
    results,
    resuming,
    saving,
    to_argv,
)

ROTARY = f"{USUAL} --use-rotary-position-embeddings"
T5 = f"{WORDPIECE} --model t5 --vocab-extra-ids 20 --vocab-size 82"
CURRICULUM = "--curriculum-min-seq-length 4 --curriculum-iters 3 --curriculum-seq-length-step 2"
BART = f"{WORDPIECE} --model bart"

# As CHANGE_THE_RUN: on the left a context, and on the right flags with values that it accepts.
EXAMPLES = {
    USUAL: """--encoder-num-layers 2 --tokenizer-type NullTokenizer --optimizer lion
        --spike-loss-factor 9 --spike-grad-norm-factor 9 --gradient-accumulation-steps 1
        --data-order megatron --profile_steps 1,2 --device cpu --distributed-backend mpi
        --use-alibi-position-embeddings""",
    f"{USUAL} --bf16 --hidden-size 32": "--fp8",
    f"{USUAL} --nvme-path .": "--offload-optimizer nvme --offload-param nvme",
    f"{USUAL} --fp16 --initial-loss-scale 8": "--loss-scale-rule deepspeed",
    f"{USUAL} --optimizer lamb": "--lamb-min-trust 2 --lamb-max-trust .02 --lamb-eps-inside-sqrt",
    f"{USUAL} --ds-scheduler WarmupDecayLR --warmup-num-steps 2": """--warmup-type linear
        --ds-scheduler WarmupLR --warmup-num-steps 3 --total-num-steps 9 --warmup-min-lr .001
        --warmup-max-lr .1""",
    f"{USUAL} --ds-scheduler WarmupCosineLR": "--warmup-min-ratio .5 --cos-min-ratio .5",
    f"{USUAL} --kd --load-teacher ../old": """--num-layers-teacher 2 --hidden-size-teacher 16
        --num-attention-heads-teacher 2 --num-experts-teacher 1""",
    f"{USUAL} {CURRICULUM}": "--curriculum-schedule fixed_linear",
    f"{DATA} --train-samples 12": "--step-batch-size-schedule 0:2 32:4",
    f"{USUAL} --tokenizer-type NullTokenizer": "--eval-tasks ../task.jsonl --pad-vocab-size-to 320",
    f"{USUAL} --qk-clip": "--qk-clip-threshold .001",
    f"{USUAL} --qk-clip --qk-clip-threshold .001": "--qk-clip-alpha .2",
    f"{USUAL} --num-experts 4": "--moe-dropless",
    f"{ROTARY} --num-layers 2": "--position-embedding-type rope --no-rope-freq 2 --window-size 2,0",
    f"{USUAL} --num-layers 2 --sliding-window 2": "--window-attn-skip-freq 2",
    f"{USUAL} {DELTA_NET}": """--experimental-attention-variant gated_delta_net
        --linear-attention-freq 2 --linear-num-key-heads 2 --linear-num-value-heads 4
        --linear-key-head-dim 3 --linear-value-head-dim 3 --linear-conv-kernel-dim 2""",
    f"{ROTARY} --use-rope-scaling": "--rope-scaling-factor 2",
    f"{DATA} --train-iters 4 --seq-length 8": "--encoder-seq-length 8",
    WORDPIECE: "--model bert --vocab-file ../vocab.txt",
    f"{WORDPIECE} --model bert": """--masking token --max-predictions-per-seq 1
        --bert-sentence-task next --model-form original""",
    T5: "--vocab-extra-ids 20",
    f"{T5} --model-form original": """--relative-attention-num-buckets 8
        --relative-attention-max-distance 20""",
    f"{BART} --masking megamolbart": "--span-lambda 1 --delete-mask-prob .5",
}

# They need files of other tokenizers, which a checkpoint holds just as it does --vocab-file.
NOT_TRIED = {"--tokenizer-model", "--merge-file"}

# They decide where a job starts or stops, so it is no error that they change its iterations.
START_OR_STOP = """--load --load-tag --resume --finetune --init-from --model-config
    --skip-train --exit-interval --exit-duration-in-mins --kill-switch-file --lr-finder"""


@cache
def table():
    """For each flag, its rule and a value other than its default."""
    page = run("train", "--help=markdown").stdout.replace("\\|", ",")
    rows = re.findall(r"(?m)^\| `(\S+) ?(.*?)` \| (.*) \| ([a-z ]+) \|$", page)
    return {flag: (rule, other_value(kind, text)) for flag, kind, text, rule in rows}


def other_value(placeholder, description):
    default = re.search(r"Default: (\S+)\.$", description)
    default = default[1] if default else ""
    if placeholder == "N":
        return str(int(default) + 1 if default.isdigit() else 2)
    if placeholder == "X":
        return str(float(default) / 2 if re.fullmatch(r"[\d.e+-]+", default) else 0.5)
    if "," in placeholder:
        return next(word for word in placeholder.split(",") if word != default)
    return placeholder.lower()


def flags_that_are(*rules):
    return [flag for flag, (rule, _) in table().items() if rule in rules and flag not in NOT_TRIED]


def case_of(flag):
    """A command line, and this flag with its value."""
    for context, flags in [*EXAMPLES.items(), *CHANGE_THE_RUN.items()]:
        for given in each(flags):
            if given.split()[0] == flag:
                return f"{BASE} {context}", given
    return f"{BASE} {ROTARY}", f"{flag} {table()[flag][1]}"


def without(flag, line):
    return [part for part in each(line) if part.split()[0] != flag]


def manifest_of(folder):
    return json.loads((latest(folder) / "manifest.json").read_text())


def start(work, name, *flags):
    """A job that saves in the folder `name`; its log, or what it says if it is refused."""
    line = command("train", list(to_argv("--save", name, flags)))
    done = subprocess.run(line, cwd=work, capture_output=True, text=True, timeout=600)
    assert done.returncode in (0, 2), done.stderr
    return done.stderr if done.returncode else Log.read(work / name / "metrics.jsonl")


@pytest.fixture
def work(files):
    shutil.rmtree(files / "work", ignore_errors=True)
    (files / "work").mkdir()
    return files / "work"


def test_every_flag_with_an_effect_has_a_rule():
    listed = re.findall(r"(?m)^  (--\S+).*\n +(?!No effect| )", run("train", "--help=all").stdout)
    assert list(table()) == listed
    assert {table()[flag][0] for flag in ["--bf16", "--lr", "--save"]} == {
        "inherited",
        "checked",
        "per job",
    }


def test_permission_flags_are_not_inherited():
    permissions = [flag for flag in table() if re.search("overwrite|override|allow", flag)]
    assert {table()[flag][0] for flag in permissions} == {"per job"}


@pytest.mark.parametrize("flag", flags_that_are("inherited", "checked"))
def test_an_omitted_flag_changes_nothing(work, flag):
    line, given = case_of(flag)
    whole = start(work, "whole", line, given, "--save-interval 1")
    assert isinstance(whole, Log), f"give {flag} a line in EXAMPLES: {whole}"
    rest = start(
        work, "rest", without(flag, line), "--load whole --load-tag", whole.steps[0]["iteration"]
    )
    is_inherited = table()[flag][0] == "inherited"
    if isinstance(rest, str):
        assert not is_inherited, rest
        return
    assert results(rest) == results(whole)[1:]
    first, second = manifest_of(work / "whole"), manifest_of(work / "rest")
    assert second["model"] == first["model"]
    assert second["training"]["recipe"] == first["training"]["recipe"]
    if is_inherited:
        before, after = (each["training"]["settings"][flag]["value"] for each in (first, second))
        assert after == before


def test_an_omitted_flag_of_megatron_lm_keeps_what_it_set(work):
    line = f"{BASE} {USUAL} --bf16 --hidden-size 32"
    translated = "--fp8-format hybrid --group-query-attention --num-query-groups 1"
    assert {table()[flag.split()[0]][0] for flag in each(translated)} == {
        "as the flags that it sets"
    }
    whole = start(work, "whole", line, translated, "--save-interval 1")
    assert results(start(work, "rest", line, "--load whole --load-tag 1")) == results(whole)[1:]
    assert start(work, "plain", line).curve != whole.curve


def test_a_flag_that_is_per_job_changes_no_result(work):
    """Those that need more ranks are refused here; the tests of layouts cover them."""
    line = f"{BASE} {USUAL} --global-batch-size 2 --nvme-path ."
    usual = start(work, "usual", line).curve
    changed = []
    for number, flag in enumerate(flags_that_are("per job")):
        given = case_of(flag)[1]
        if flag in START_OR_STOP.split() or flag in ("--save", "--metrics-file"):
            continue
        log = start(work, f"run{number}", line, given)
        if isinstance(log, str):
            assert re.search("multiple of 2 ranks|holds no checkpoint|needs --load", log), log
        elif log.curve != pytest.approx(usual, rel=1e-5):
            changed.append(given)
    assert changed == []


SMALL = f"{GPT2} --num-layers 1 --threads 1 --train-iters 4 --lr-decay-style constant"


def paused(trainer, *flags):
    """Trains for two iterations, and returns the flags that resume from there."""
    trainer.train(SMALL, flags, "--exit-interval 2", saving(trainer.folder / "run"))
    return [SMALL, "--load", trainer.folder / "run"]


def changes(log):
    return re.findall(r"(?m)^(.* changes from .*) after iteration", log.stderr)


def test_a_change_must_be_explicit_is_reported_and_persists(trainer, tmp_path):
    job = [SMALL, "--exit-interval 1", resuming(tmp_path / "run")]
    trainer.train(job, EOD_FLAGS, "--bf16")
    kept = trainer.train(job)
    assert "inherited from the checkpoint: --bf16 --eod-mask-loss" in kept.stderr
    assert changes(kept) == []
    request = "--no-eod-mask-loss --no-bf16 --hidden-dropout 0.5"
    assert changes(trainer.train(job, request)) == [
        "--bf16 changes from on to off",
        "--eod-mask-loss changes from on to off",
        "the model's hidden_dropout changes from 0.0 to 0.5",
    ]
    assert changes(trainer.train(job, "--hidden-dropout 0.5")) == []
    settings = manifest_of(tmp_path / "run")["training"]["settings"]
    assert [flag for flag in ["--bf16", *EOD_FLAGS.split()] if settings[flag]["value"]] == [
        "--reset-position-ids",
        "--reset-attention-mask",
    ]


def test_the_same_command_line_resumes_without_notices(trainer, tmp_path):
    job = [SMALL, EOD_FLAGS, "--bf16 --no-bf16 --exit-interval 2", resuming(tmp_path / "run")]
    first, second = trainer.train(job), trainer.train(job)
    assert "inherited" not in second.stderr and changes(second) == []
    assert results(first, second) == results(trainer.train(SMALL, EOD_FLAGS))


@pytest.mark.parametrize(
    ("before", "asked", "noted"),
    [
        ("--bf16", "--fp16", ["--bf16 changes from on to off", "--fp16 changes from off to on"]),
        (
            "--fp16 --loss-scale 8",
            "--no-loss-scale",
            ["--loss-scale changes from 8 to none"],
        ),
        (
            "--no-bias-correction --adam-beta2 0.5",
            "--override-opt_param-scheduler --lr 0.5",
            ["--lr changes from 0.001 to 0.5"],
        ),
        ("--clip-grad 0.5 --min-lr 1e-4", "--no-load-optim", []),
        (
            "--num-experts 2 --expert-interval 1 --disable-moe-token-dropping",
            "--no-disable-moe-token-dropping",
            [
                "--disable-moe-token-dropping changes from on to off",
                "the model's experts/drops_tokens changes from false to true",
            ],
        ),
    ],
)
def test_only_what_is_asked_for_changes(trainer, before, asked, noted):
    assert changes(trainer.train(paused(trainer, before), asked)) == noted


def test_a_refusal_says_that_a_flag_was_inherited(trainer):
    job = paused(trainer, "--bf16 --bf16-optimizer-state")
    trainer.refused(
        job, "--fp16", naming=["comes from the checkpoint", "--no-bf16-optimizer-state"]
    )


def test_deepspeeds_json_counts_as_flags(trainer, tmp_path):
    def config(content):
        (tmp_path / "ds.json").write_text(json.dumps(content))
        return ["--deepspeed --deepspeed_config", tmp_path / "ds.json"]

    first = {"fp16": {"enabled": True, "loss_scale": 8}, "gradient_clipping": 0.1}
    expected = trainer.train(SMALL, config(first)).steps[2:]
    job = paused(trainer, config(first))
    for flags in [], config({"fp16": {"enabled": "auto"}}):
        assert trainer.train(job, flags).curve == Log(expected).curve
    dynamic = trainer.train(job, config({"fp16": {"enabled": True, "loss_scale": 0}}))
    assert "--loss-scale changes from 8 to none" in changes(dynamic)
    off = trainer.train(job, config({"fp16": {"enabled": False}}))
    assert changes(off) == ["--fp16 changes from on to off"]
    trainer.refused(job, config(first), "--no-fp16", naming=["--no-fp16", "fp16.enabled"])


def test_another_number_of_ranks_keeps_the_global_batch(trainer):
    trainer.defaults = trainer.defaults.replace("--global-batch-size 8", "")
    trainer.train(SMALL, "--exit-interval 2", saving(trainer.folder / "run"), ranks=2)
    job = [SMALL, "--load", trainer.folder / "run"]
    assert trainer.train(job).column("consumed_samples") == [24, 32]
    trainer.refused(job, "--gradient-accumulation-steps 1", naming="--no-global-batch-size")


def test_samples_and_plan_inherit_as_train_does(trainer):
    job = paused(trainer, EOD_FLAGS, "--bf16")
    assert trainer.samples(job, "--count 8") == trainer.samples(
        SMALL, EOD_FLAGS, "--start 16 --count 8"
    )
    resumed, fresh = (
        json.loads(run("plan", "--json", trainer.arguments(flags, "--device cpu")).stdout)
        for flags in (job, [SMALL, EOD_FLAGS, "--bf16"])
    )
    assert resumed["stages"] == fresh["stages"]


def test_finetune_starts_a_new_run_and_lists_the_flags_it_drops(trainer):
    job = [paused(trainer, "--bf16 --eod-mask-loss"), "--finetune"]
    log = trainer.train(job)
    assert "does not inherit from the checkpoint: --bf16 --eod-mask-loss\n" in log.stderr
    assert log.curve == trainer.train(job, "--no-bf16 --no-eod-mask-loss").curve


def test_eval_keeps_the_masks_of_the_run(trainer, tmp_path):
    paused(trainer, EOD_FLAGS, "--bf16")
    scored = tmp_path / "run", trainer.corpus
    kept = evaluate(*scored)
    assert kept == evaluate(*scored, "--reset-attention-mask", "--reset-position-ids")
    for flag in "--no-reset-attention-mask", "--no-reset-position-ids":
        assert evaluate(*scored, flag)["loss"] != kept["loss"]


def test_only_an_inherited_flag_can_be_turned_off():
    refused("train", "--no-swiglu", naming="unknown flag --no-swiglu")
