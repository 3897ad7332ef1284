"""Every flag of Megatron-DeepSpeed and of ALCF's fork changes the run, is listed as having no
effect, or is refused with a reason. The tables below hold them all, one to each "--"."""

import json
import re
import shutil
import struct
from pathlib import Path

import pytest

from support.program import ROOT, refused, run
from support.token_files import write_tokens
from support.training import GPT2, TIMINGS, Log, to_argv

MEGATRON = ROOT / "tests" / "data" / "megatron"
BASE = f"""{GPT2} --num-layers 2 --hidden-size 16 --num-attention-heads 2 --seq-length 8
    --micro-batch-size 2 --lr 0.01 --eval-iters 0 --log-interval 1 --threads 1 --vocab-size 258"""
DATA = "--data-path ../a"
USUAL = f"{DATA} --train-iters 4"
WORDPIECE = """--tokenizer-type BertWordPieceCase --vocab-file ../vocab.txt --vocab-size 62
    --data-path ../sentences --split 1 --train-iters 2 --seq-length 32"""
CONSTANT = f"{USUAL} --lr-decay-style constant"
FIM_TOKENS = "--fim-prefix-token 1 --fim-middle-token 2 --fim-suffix-token 3"
BOARD = f"{USUAL} --tensorboard-dir board --eval-iters 1 --timing-log-level 1"

# In the context on the left, each flag on the right changes what a run computes, prints or stores.
CHANGE_THE_RUN = {
    USUAL: """--num-layers 1 --hidden-size 8 --num-attention-heads 4 --num-key-value-heads 1
        --kv-channels 4 --ffn-hidden-size 8 --seq-length 4 --max-position-embeddings 64
        --use-rotary-position-embeddings --no-position-embedding --normalization rmsnorm
        --layernorm-epsilon .1 --apply-residual-connection-post-layernorm --swiglu --squared-relu
        --no-bias-gelu-fusion --disable-bias-linear --untie-embeddings-and-output-weights
        --attention-dropout .5 --hidden-dropout .5 --init-method-std .1 --seed 2 --vocab-size 300
        --micro-batch-size 1 --global-batch-size 4 --train-iters 3 --train-tokens 20 --fp16 --bf16
        --optimizer sgd --lr .1 --min-lr .005 --lr-decay-style cosine --lr-decay-iters 2
        --lr-decay-tokens 32 --lr-warmup-fraction .5 --lr-warmup-iters 2 --lr-warmup-tokens 20
        --adam-beta1 .5 --adam-beta2 .5 --adam-eps .1 --weight-decay 1 --clip-grad 1e-7
        --num-experts 2 --data-path ../b --split 1,1 --data-file-list ../list.txt --eval-iters 1
        --train-range-to-skip 2 3 --save run --exit-interval 2 --exit-duration-in-mins 0
        --kill-switch-file ../list.txt --skip-train --log-interval 2 --timing-log-level 1
        --log-params-norm --log-num-zeros-in-grad --tensorboard-dir board --load ../old""",
    f"{USUAL} --untie-embeddings-and-output-weights": """--param-group *.gain:frozen --use-mup
        --decoupled-lr .1 --zero-init-output-projections""",
    f"{USUAL} --decoupled-lr .1": "--decoupled-min-lr .05",
    f"{USUAL} --use-mup": """--mup-base-hidden-size 4 --mup-embedding-mult 3 --mup-output-mult 3
        --mup-base-head-dim 2 --mup-attn-scale-power .5""",
    f"{USUAL} --lr-decay-style WSD --lr-wsd-decay-iters 2": """--lr-wsd-decay-iters 3
        --lr-wsd-decay-style cosine""",
    f"{DATA} --train-samples 8 --lr-decay-style WSD --lr-wsd-decay-samples 4": """
        --lr-wsd-decay-samples 6""",
    f"{USUAL} --load ../old --cooldown-iters 2": """--cooldown-iters 3 --cooldown-style minus_sqrt
        --cooldown-min-lr .001""",
    f"{USUAL} {FIM_TOKENS}": "--fim-data --document-packing best-fit",
    f"{USUAL} {FIM_TOKENS} --fim-data": """--fim-rate 1 --fim-spm-rate 1 --fim-prefix-token 4
        --fim-middle-token 5 --fim-suffix-token 6""",
    f"{USUAL} --load-teacher ../old": "--kd --mos",
    f"{USUAL} --load-teacher ../old --kd": """--kd-temp 2 --kd-beta-ce 2 --kd-alpha-ce .5
        --load-teacher ../old/iter_0000001""",
    f"{USUAL} --bf16": "--bf16-optimizer-state",
    f"{USUAL} --no-bias-gelu-fusion": "--openai-gelu",
    f"{USUAL} --use-rotary-position-embeddings": """--rotary-position-embeddings-theta 10
        --rotary-percent .5 --rotary-angles cosine""",
    f"{USUAL} --tokenizer-type NullTokenizer --vocab-size 257": """--eod-mask-loss
        --reset-position-ids --reset-attention-mask""",
    f"{DATA} --train-samples 12 --global-batch-size 4": """--train-samples 8
        --rampup-batch-size 2 2 4 --lr-decay-samples 6 --lr-warmup-samples 6""",
    f"{USUAL} --optimizer sgd": "--sgd-momentum .1",
    f"{USUAL} --optimizer muon": """--muon-momentum .5 --muon-nesterov false --muon-ns-steps 1
        --muonadamw-beta1 .5 --muonadamw-beta2 .5 --muonadamw-eps .1""",
    f"{USUAL} --weight-decay-incr-style linear --start-weight-decay 0 --end-weight-decay 1": """
        --weight-decay-incr-style cosine --start-weight-decay .5 --end-weight-decay .5""",
    f"{CONSTANT} --lr_constant_plus_cooldown_frac .5": "--lr_constant_plus_cooldown",
    f"{CONSTANT} --lr_constant_plus_cooldown": "--lr_constant_plus_cooldown_frac .5",
    f"{USUAL} --lr-decay-style infinite-inv-square-root --min-lr 1e-5": """--constant-lr .001
        --lr-cooldown-fraction .3 --lr-constant-fraction .3 --timescale 2""",
    f"{USUAL} --fp16": """--loss-scale 8 --initial-loss-scale 8 --min-loss-scale 4e9
        --hysteresis 1""",
    f"{USUAL} --fp16 --initial-loss-scale 8": "--loss-scale-window 1",
    f"{USUAL} --num-experts 4 --moe-min-capacity 1 --eval-iters 1": """--expert-interval 1 --topk 2
        --mlp-type residual --moe-loss-coeff 1 --moe-train-capacity-factor .3 --moe-min-capacity 9
        --moe-eval-capacity-factor .3 --disable-moe-token-dropping""",
    f"{USUAL} --num-experts 4 --topk 2": "--disable-moe-top2-2nd-expert-sampling",
    f"{USUAL} --num-experts 4 --topk 2 --moe-dropless": """--moe-layer-freq 1 --add-router-bias
        --moe-ffn-hidden-size 5 --moe-shared-expert-intermediate-size 5 --moe-z-loss-coeff 1
        --moe-router-score-function sigmoid --moe-router-pre-softmax --moe-router-num-groups 2
        --moe-router-topk-scaling-factor 2 --moe-router-load-balancing-type seq_aux_loss""",
    f"{USUAL} --num-experts 4 --moe-router-num-groups 2": """--moe-router-group-topk 2
        --moe-router-enable-expert-bias""",
    f"{USUAL} --num-experts 4 --moe-router-enable-expert-bias": """--moe-router-topk 3
        --moe-router-bias-update-rate .5""",
    f"{USUAL} --num-experts 4 --topk 1 --moe-shared-expert-intermediate-size 5": """
        --moe-shared-expert-gate""",
    f"{USUAL} --quick-geglu": "--activation-func-clamp-value .01 --glu-linear-offset 1",
    f"{USUAL} --ffn-hidden-size 8": "--quick-geglu",
    "--train-iters 2 --eval-iters 1 --train-data-path ../a": """--train-data-path ../b
        --valid-data-path ../b --test-data-path ../b""",
    f"{USUAL} --optimizer sophiag": "--sophiag-beta1 .1",
    f"{USUAL} --data-order megatron": "--train-data-exact-num-epochs 3",
    "--train-iters 4 --data-file-list ../list.txt --data-order megatron": """
        --shuffle-sample-in-corpus --blend-sample-in-corpus""",
    f"{WORDPIECE} --model bert": "--bert-no-binary-head --mask-prob .5 --short-seq-prob 1",
    f"{WORDPIECE} --model t5 --vocab-extra-ids 20 --vocab-size 82": """--decoder-num-layers 1
        --decoder-seq-length 4""",
    f"{USUAL} --eval-iters 1 --timing-log-level 1": "--eval-interval 2 --timing-log-option all",
    f"{USUAL} --save run": "--save-interval 2 --no-save-optim",
    f"{USUAL} --load ../old": "--finetune --reset-iteration --no-load-optim --load-tag 1",
    BOARD: """--tensorboard-log-interval 2 --log-timers-to-tensorboard --log-memory-to-tensorboard
        --log-batch-size-to-tensorboard --log-validation-ppl-to-tensorboard
        --log-optimizer-states-to-tensorboard --log-world-size-to-tensorboard
        --no-log-learnig-rate-to-tensorboard""",
    f"{BOARD} --fp16": "--no-log-loss-scale-to-tensorboard",
    f"{USUAL} --deepspeed": "--deepspeed_config ../ds.json",
    f"{USUAL} --deepspeed_config ../ds.json": "--deepspeed",
}

# These change no result, but the plan of a job on four ranks.
CHANGE_THE_PLAN = {
    USUAL: """--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --zero-stage 2
        --ds-sequence-parallel-size 2 --use-distributed-optimizer --checkpoint-activations
        --recompute-granularity full --recompute-activations --make-vocab-size-divisible-by 1
        --context-parallel-size 2 --grad-reduce-in-bf16 --reproducible-sums""",
    f"{USUAL} --zero-stage 3": "--zero-shard-size 2",
    f"{USUAL} --tensor-model-parallel-size 2": "--sequence-parallel",
    f"{USUAL} --nvme-path disk": "--cpu-optimizer --offload-optimizer nvme --offload-param cpu",
    f"{USUAL} --num-layers 4 --pipeline-model-parallel-size 2 --global-batch-size 8": """
        --num-layers-per-virtual-pipeline-stage 1""",
    f"{USUAL} --num-experts 4": "--moe-expert-parallel-size 2",
    f"{USUAL} --checkpoint-activations": """--checkpoint-num-layers 2 --recompute-num-layers 2
        --recompute-method block --checkpoint-in-cpu --ds-sequence-parallel-fpdt""",
    f"{USUAL} --checkpoint-activations --tensor-model-parallel-size 2": """--partition-activations
        --distribute-saved-activations --distribute-checkpointed-activations""",
    f"{USUAL} --ds-sequence-parallel-fpdt": """--ds-sequence-parallel-fpdt-chunk-size 3
        --ds-sequence-parallel-fpdt-offloading""",
}

# These decide whether the job on the left starts.
CHANGE_THE_VERDICT = {
    f"{USUAL} --load ../old --lr .1 --micro-batch-size 1": """--override-opt_param-scheduler
        --use-checkpoint-opt_param-scheduler""",
    f"{USUAL} --load new --save new": "--exit-on-missing-checkpoint",
    f"{USUAL} --pipeline-model-parallel-size 2": "--no-pipeline-parallel",
    f"{USUAL} --data-order megatron": "--dataloader-type cyclic",
    USUAL: "--encoder-num-layers 1 --encoder-seq-length 4",
}

# These need a signal, a client, a disk or a tokenizer's files, which other files of tests have.
TESTED_ELSEWHERE = """--exit-signal-handler --wandb-project --wandb-exp-name --wandb-save-dir
    --tokenizer-type --tokenizer-model --vocab-file --merge-file --vocab-extra-ids --nvme-path
    --profile --profile-file --lr-finder --allow-lr-drop --num-layers-teacher --hidden-size-teacher
    --num-attention-heads-teacher --num-experts-teacher --ema-decay"""

WITHOUT_EFFECT = """--use-flash-attn --use-flash-attn-v1 --use-flash-attn-v2 --use-flash-attn-triton
    --use-flash-attn-builder --no-masked-softmax-fusion --no-bias-dropout-fusion
    --no-gradient-accumulation-fusion --no-persist-layer-norm --disable-mem-efficient-ln --use-tutel
    --cpu_torch_adam --ds_fused_adam --transformer-impl local --no-query-key-layer-scaling
    --distributed-backend gloo --distributed-timeout-minutes 10 --DDP-impl local --local_rank 0
    --local-rank 0 --no-async-tensor-model-parallel-allreduce --use-cpu-initialization
    --no-scatter-gather-tensors-in-pipeline --no-contiguous-buffers-in-local-ddp
    --overlap-p2p-communication --empty-unused-memory-level 1 --deepspeed-activation-checkpointing
    --synchronize-each-layer --profile-backward --create-moe-param-group --use-pin-memory
    --remote-device cpu --zero-reduce-scatter --zero-contigious-gradients
    --zero-reduce-bucket-size 1 --zero-allgather-bucket-size 1 --data-impl mmap --num-workers 2
    --mmap-warmup --trust-remote-code --multiprocessing-context fork --trace-dir trace
    --schedulefree-for-each --adjust-word-embedding-init --word-embedding-init-std .6
    --profile_steps 2,3 --apply-layernorm-1p --no-load-rng --no-save-rng --universal-checkpoint
    --accumulate-allreduce-grads-in-fp32 --fp32-residual-connection --attention-softmax-in-fp32
    --fp16-lm-cross-entropy --pipeline-model-parallel-split-rank 1
    --enable-expert-tensor-parallelism --contigious-checkpointing --data-cache-path cache
    --tensorboard-queue-size 1 --sophiag-beta2 .9 --sophiag-rho .1"""

REFUSED = {
    "not supported": "--init-method-xavier-uniform",
    "use --": "--batch-size 2 --warmup .1 --model-parallel-size 1",
    "launcher": """--nproc_per_node 1 --nnodes 1 --node_rank 0 --master_addr a --master_port 1
        --hostfile a --num_nodes 1 --num_gpus 1 --launcher MPICH --force_multi""",
    "takes one of": """--optimizer adopt
        --optimizer adam8bit --optimizer adamwschedulefree --optimizer sgdschedulefree
        --optimizer dshampooadamw --optimizer ds.onebitlamb --optimizer galoreadamw""",
}


def each(flags):
    """Each flag with its values."""
    return [part.strip() for part in re.split(r"\s(?=--)", flags.strip())]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the tables name. Each job runs in a folder of its own below this one."""
    folder = tmp_path_factory.mktemp("flags")
    for name, step in [("a", 7), ("b", 11)]:
        documents = [[*(step * (i + j) % 256 for j in range(5)), 257] for i in range(300)]
        write_tokens(folder / name, documents)
    (folder / "list.txt").write_text("1 ../a web\n1 ../b web\n")
    (folder / "task.jsonl").write_text('{"context": "1 2", "choices": ["3", "4"], "answer": 0}')
    (folder / "ds.json").write_text('{"train_batch_size": 4}')
    shutil.copy(MEGATRON / "wordpiece_vocab.txt", folder / "vocab.txt")
    for suffix in [".bin", ".idx"]:
        shutil.copy(MEGATRON / f"corpus_c_text_sentence{suffix}", folder / f"sentences{suffix}")
    start(folder, "train", USUAL, "--save ../old --save-interval 1 --exit-interval 2")
    return folder


def start(files, command, *flags, **options):
    work = files / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    return run(command, list(to_argv(BASE, flags)), cwd=work, **options)


def scalar_bytes(path):
    """The size of a TensorBoard file's events, without those that hold the settings as text."""
    data, total = path.read_bytes(), 0
    while data:
        (length,) = struct.unpack_from("<Q", data)
        total += 0 if b"text_summary" in data[12 : 12 + length] else length
        data = data[16 + length :]
    return total


def outcome(files, *flags):
    """All that a run leaves, but for times and the list of its settings."""
    done = start(files, "train", flags, "--metrics-file metrics")
    work = files / "work"
    lines = Log.read(work / "metrics").lines
    return (
        [{key: line[key] for key in line.keys() - TIMINGS} for line in lines],
        re.findall(r"number of parameters: \d+", done.stdout),
        re.sub(r"[\d.\s]+", " ", done.stdout.split("end of arguments")[1]),
        sorted(path.relative_to(work) for path in work.rglob("*.safetensors")),
        [scalar_bytes(path) for path in work.rglob("events.out.*")],
    )


@pytest.mark.parametrize("context", CHANGE_THE_RUN, ids=lambda key: CHANGE_THE_RUN[key].split()[0])
def test_flags_that_change_the_run(files, context):
    usual = outcome(files, context)
    assert outcome(files, context) == usual
    flags = each(CHANGE_THE_RUN[context])
    assert [flag for flag in flags if outcome(files, context, flag) == usual] == []


@pytest.mark.parametrize(
    "context", CHANGE_THE_PLAN, ids=lambda key: CHANGE_THE_PLAN[key].split()[0]
)
def test_flags_that_change_the_plan(files, context):
    def plan(flag):
        report = json.loads(start(files, "plan", context, flag, "--world-size 4 --json").stdout)
        return {key: report[key] for key in report.keys() - {"settings"}}

    usual = plan("")
    assert plan("") == usual
    assert [flag for flag in each(CHANGE_THE_PLAN[context]) if plan(flag) == usual] == []


@pytest.mark.parametrize(
    "context, flag",
    [(key, flag) for key, flags in CHANGE_THE_VERDICT.items() for flag in each(flags)],
)
def test_flags_that_change_whether_a_job_starts(files, context, flag):
    without, with_it = (2, 0) if "scheduler" in flag else (0, 2)
    start(files, "plan", context, "--world-size 2", status=without)
    errors = start(files, "plan", context, flag, "--world-size 2", status=with_it).stderr
    assert with_it == 0 or (flag.split()[0] in errors and "unknown" not in errors)


def test_flags_that_other_files_test():
    others = set((ROOT / "tests" / "cli").rglob("*.py")) - {Path(__file__).resolve()}
    text = "".join(path.read_text() for path in others)
    assert [flag for flag in each(TESTED_ELSEWHERE) if flag not in text] == []


def test_flags_without_effect_are_listed_once_and_change_nothing(files):
    assert outcome(files, USUAL, WITHOUT_EFFECT) == outcome(files, USUAL)
    errors = start(files, "train", USUAL, WITHOUT_EFFECT).stderr
    listed = " ".join(re.findall(r"^no effect.*", errors, re.MULTILINE)).split()
    names = [flag.split()[0] for flag in each(WITHOUT_EFFECT)]
    assert [name for name in names if listed.count(name) != 1] == []


@pytest.mark.parametrize("reason", REFUSED)
def test_flags_that_are_refused(reason):
    for flag in each(REFUSED[reason]):
        refused("train", flag.split(), naming=[flag.split()[0], reason])


def test_the_reference_page_is_current():
    page = (ROOT / "docs" / "reference" / "flags.md").read_text(encoding="utf-8")
    way_out = "run: build/megalith train --help=markdown > docs/reference/flags.md"
    assert run("train", "--help=markdown").stdout == page, way_out
