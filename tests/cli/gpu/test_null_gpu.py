"""Jobs of full size on the null GPU of tests/null_gpu, which counts and runs nothing.

They show the route of attention, the memory, the launches and the host's waits. No number that a
kernel would compute is checked.
"""

import json
import os
import random
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import nvidia
import pytest

from support import program, ranks
from support.token_files import preprocess_ids, preprocess_texts
from support.training import to_argv

FOLDER = program.MEGALITH.parent / "tests" / "null_gpu"
NULL = FOLDER / "megalith_null"
pytestmark = pytest.mark.skipif(not NULL.exists(), reason="it needs CUDA 13, cuDNN and NCCL")

MIB = 2**20
PYTHON_CUDNN = Path(nvidia.__path__[0]) / "cudnn" / "lib"  # PyTorch's, 9.25 or later.
RECIPE = "--bf16 --lr 1e-4 --train-iters 3 --split 1 --eval-iters 0"
IDS = "--data-path ids_text_document --tokenizer-type NullTokenizer --vocab-size 50256"
GPT2 = f"""{IDS} --num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 1024
    --micro-batch-size 64"""
SMALL = f"{GPT2} --num-layers 2"
LLAMA = f"""{IDS} --num-layers 32 --hidden-size 4096 --ffn-hidden-size 11008 --seq-length 4096
    --num-attention-heads 32 --num-key-value-heads 8 --swiglu --normalization rmsnorm
    --disable-bias-linear --use-rotary-position-embeddings --untie-embeddings-and-output-weights
    --hidden-dropout 0 --attention-dropout 0 --micro-batch-size 2"""
LLAMA_7B = f"{LLAMA} --bf16-optimizer-state --micro-batch-size 1"
BERT = """--data-path words_text_document --vocab-file vocab.txt --model bert --num-layers 24
    --hidden-size 1024 --num-attention-heads 16 --seq-length 512 --micro-batch-size 64"""
EXPERTS = f"""{GPT2} --micro-batch-size 16 --num-experts 64 --topk 2 --expert-interval 2
    --moe-dropless"""
HYBRID = f"""{LLAMA} --num-layers 4 --experimental-attention-variant gdn --linear-attention-freq 4
    --attention-output-gate"""
DEEPSEEK = f"""{LLAMA} --num-layers 2 --num-key-value-heads 32 --multi-latent-attention
    --qk-layernorm --kv-lora-rank 512 --mtp-num-layers 1 --num-experts 16 --moe-ffn-hidden-size 512
    --moe-router-score-function sigmoid --moe-router-num-groups 2 --moe-router-enable-expert-bias
    --moe-shared-expert-intermediate-size 512 --moe-shared-expert-gate --moe-z-loss-coeff 1e-3"""
GEMMA = f"""{SMALL} --attn-logit-softcapping 50 --final-logit-softcapping 30 --branch-norms both
    --layernorm-zero-centered-gamma --quick-geglu --activation-func-clamp-value 7"""
PACKED = f"{LLAMA} --num-layers 4 --reset-attention-mask"
LONG = f"{LLAMA} --num-layers 1 --micro-batch-size 1 --train-iters 2 --seq-length"


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """Documents whose lengths vary as in real text."""
    folder = tmp_path_factory.mktemp("null_gpu")
    rng = random.Random(1)
    lengths = [int(rng.lognormvariate(6, 1)) for _ in range(600)]
    preprocess_ids(folder / "ids", [[1] * length + [50256] for length in lengths], 50256)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(30517))]
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    texts = [["1 " * rng.randint(5, 30)] * (2 + length // 20) for length in lengths]
    preprocess_texts(folder / "words", texts, ["--vocab-file", folder / "vocab.txt"])
    return folder


@dataclass
class Trace:
    """The counts at each wait of the host."""

    waits: list
    stderr: str

    def __getitem__(self, name):
        return self.waits[-1].get(name, 0)

    @property
    def step_ends(self):
        """The places of the waits that follow new GEMMs."""
        gemms = [0] + [wait.get("gemms", 0) for wait in self.waits]
        return [i for i, (before, after) in enumerate(pairwise(gemms)) if after > before]

    def in_last_step(self, *names):
        before, after = (self.waits[i] for i in self.step_ends[-2:])
        return sum(after.get(name, 0) - before.get(name, 0) for name in names)

    @property
    def attention(self):
        """As `plan` names it."""
        own = [name for name in self["kernels"] if "attention_backward" in name]
        assert own or self["cudnn_calls"]
        return "own" if own else "cudnn"


class NullGpu:
    def __init__(self, corpora, folder):
        self.corpora = corpora
        self.trace = folder / "trace"

    def plan(self, gpu, *flags):
        arguments = list(to_argv(RECIPE, flags, "--json --gpu", gpu))
        return json.loads(program.run("plan", arguments, cwd=self.corpora).stdout)

    def start(self, gpu, *flags, count=1, status=0, **variables):
        arguments = ["train", *to_argv(RECIPE, flags, "--device cuda")]
        command = ranks.command(count, arguments, path=NULL) if count > 1 else [NULL, *arguments]
        variables |= {"NULL_GPU": gpu, "NULL_GPU_TRACE": self.trace, "LD_LIBRARY_PATH": FOLDER}
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        return ranks.launch(command, status, env=environment, cwd=self.corpora).stderr

    def read(self, stderr="", rank=""):
        path = Path(f"{self.trace}{rank}")
        waits = [json.loads(line) for line in path.read_text().splitlines()]
        path.unlink()
        return Trace(waits, stderr)

    def train(self, gpu, *flags, **variables):
        return self.read(self.start(gpu, flags, **variables))


@pytest.fixture
def null(corpora, tmp_path):
    return NullGpu(corpora, tmp_path)


def assert_route(trace, plan, attention, way_out=None):
    assert trace.attention == plan["attention"] == attention
    assert ("slower kernel" in trace.stderr) == (attention == "own")
    if way_out:
        assert way_out in trace.stderr
        assert way_out in plan["attention_fallback"]


@pytest.mark.parametrize("gpu", ["h100", "a100"])
@pytest.mark.parametrize(
    ("job", "most_launches"),
    [(GPT2, 700), (LLAMA_7B, 1300), (BERT, 1500), (EXPERTS, 1000), (HYBRID, 700)],
    ids=["gpt2", "llama-7b", "bert-large", "64-experts", "hybrid"],
)
def test_a_full_size_job_matches_its_plan(null, gpu, job, most_launches):
    plan = null.plan(gpu, job)
    # Without the check, a job reserves memory only as it needs it.
    trace = null.train(gpu, job, "--skip-memory-check")
    if job == BERT and gpu == "a100":
        assert_route(trace, plan, "own", "--fast-attention")
    else:
        assert_route(trace, plan, "cudnn")
    planned = plan["stages"][0]["reserved_bytes"]
    assert plan["fits"]
    assert planned < 1.03 * plan["peak_memory_bytes"]
    assert trace["reserved_bytes"] <= planned
    if job != BERT:  # Its plan is for samples of the full length.
        assert trace["reserved_bytes"] > 0.97 * planned
        assert trace.in_last_step("gemm_heuristics", "cudnn_plans") == 0
    if job == EXPERTS:  # Each of the six layers has two forward and four backward GEMMs.
        grouped = [
            count
            for name, count in trace["kernels"].items()
            if "cutlass" in name and "Gemm" in name
        ]
        assert sum(grouped) == 3 * 6 * 6
    first = trace.step_ends[0]
    assert trace.step_ends == [first, first + 1, first + 2], "the host waits once in a step"
    assert 100 < trace.in_last_step("launches", "gemms", "cudnn_calls") <= most_launches


@pytest.mark.parametrize("job", [BERT, PACKED], ids=["bert-large", "packed"])
def test_variable_lengths_need_few_cudnn_plans_and_no_more_memory(null, job):
    plan = null.plan("h100", job)
    trace = null.train("h100", job, "--train-iters 100")
    assert_route(trace, plan, "cudnn")
    assert {wait["reserved_bytes"] for wait in trace.waits[trace.step_ends[0] :]} == {
        plan["stages"][0]["reserved_bytes"]
    }
    assert trace["cudnn_plans"] <= 50


@pytest.mark.parametrize(
    ("gpu", "job", "attention", "way_out"),
    [
        ("h100", f"{GPT2} --portable-dropout", "own", "--portable-dropout"),
        ("a100", f"{GPT2} --reset-attention-mask", "own", "--fast-attention"),
        ("a100", f"{BERT} --fast-attention", "cudnn", None),
        ("h100", f"{LONG} 32768", "cudnn", None),
        ("h100", f"{LONG} 65536", "own", "cuDNN 9.25"),
        ("h100", f"{LONG} 65536 --fast-attention", "cudnn", None),
        (
            "h100",
            f"{SMALL} --use-alibi-position-embeddings --softmax-type learnable",
            "cudnn",
            None,
        ),
        ("h100", f"{SMALL} --qk-clip --attention-dropout 0 --z-loss-coeff 1e-4", "cudnn", None),
        ("h100", GEMMA, "own", "--attn-logit-softcapping"),
        ("h100", DEEPSEEK, "cudnn", None),
    ],
    ids=[
        "portable",
        "packed-a100",
        "fast-a100",
        "32k",
        "64k",
        "64k-fast",
        "alibi",
        "qk-clip",
        "cap",
        "deepseek",
    ],
)
def test_the_plan_and_the_run_say_what_avoids_our_own_attention(null, gpu, job, attention, way_out):
    plan = null.plan(gpu, job)
    trace = null.train(gpu, job, "--skip-memory-check")
    assert_route(trace, plan, attention, way_out)
    assert trace["reserved_bytes"] <= plan["stages"][0]["reserved_bytes"]


def test_a_newer_cudnn_is_deterministic_at_any_length_in_little_memory(null):
    trace = null.train("h100", LONG, 65536, NULL_GPU_CUDNN=PYTHON_CUDNN)
    assert trace.attention == "cudnn"
    assert (
        trace["reserved_bytes"]
        <= null.plan("h100", LONG, 65536, "--fast-attention")["device_bytes"]
    )


def test_the_startup_check_counts_gpu_memory_held_by_other_processes(null):
    job = [GPT2, "--portable-dropout --train-iters 1"]
    room = 81079 - null.plan("h100", job)["stages"][0]["reserved_bytes"] // MIB
    refusal = null.start("h100", job, status=2, NULL_GPU_TAKEN_MIB=room - 100)
    program.error_naming(refusal, ["does not fit", "other processes"])
    null.start("h100", job, NULL_GPU_TAKEN_MIB=room - 400)


PIPELINED = f"""{GPT2} --portable-dropout --micro-batch-size 4 --global-batch-size 32 --zero-stage 1
    --pipeline-model-parallel-size 3 --num-layers-per-virtual-pipeline-stage 2"""


def test_communicators_are_split_from_one_and_are_in_the_plan(null):
    stages = null.plan("h100", PIPELINED, "--world-size 6")["stages"]
    null.start("h100", PIPELINED, count=6)
    traces = [null.read(rank=rank) for rank in range(6)]
    assert {trace["nccl_initialisations"] for trace in traces} == {1}
    assert len({trace["nccl_splits"] for trace in traces}) == 1
    for stage, trace in zip(stages, traces[::2], strict=True):
        assert trace["reserved_bytes"] == stage["reserved_bytes"]
        nccl = 32 * trace["nccl_communicators"] + 16 * trace["nccl_ctas"]
        assert stage["device_bytes"] - stage["reserved_bytes"] == (900 + nccl) * MIB


def test_a_network_error_ends_the_job_with_its_cause(null):
    stderr = null.start(
        "h100", GPT2, "--portable-dropout", count=2, status=1, NULL_GPU_NCCL_FAULT=1
    )
    assert "has an NCCL error: a remote process exited (the null network is down)" in stderr
