"""FPDT, and offloaded or partitioned activation checkpoints: the same results in less memory."""

import pytest

from support.bert_t5_bart import ORIGINAL_T5, sentence_trainer
from support.emulated_gpu import EMULATED, SHORT_RUN, needs_cuda
from support.layouts import ONE_PROCESS, Layout, assert_same_curves
from support.planning import AURORA, measured_and_planned, plan
from support.program import peak_resident_bytes
from support.token_files import preprocess_ids
from support.training import DROPOUT, EOD, EOD_FLAGS, GPT2, LLAMA, Log, saving, stored_bytes

MIB, GIB = 2**20, 2**30
FULL = "--recompute-granularity full"
IN_CPU = "--checkpoint-in-cpu"
PARTITION = "--partition-activations"
FPDT = "--ds-sequence-parallel-fpdt"
CHUNK = f"{FPDT}-chunk-size"
OFFLOAD = f"{FPDT}-offloading"

# Chunks begin inside samples, and the 93 tokens of a micro-batch divide among no ranks.
JOB = f"""{DROPOUT} --num-layers 3 --seq-length 31 --micro-batch-size 3 --global-batch-size 12
    --train-iters 4 --split 8,1,1 --eval-interval 2 --eval-iters 1"""
MODELS = {
    "gpt2 with document masks": f"{GPT2} {EOD_FLAGS}",
    "llama": f"{LLAMA} --qk-layernorm",
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def chunks(tokens):
    return f"{FPDT} {CHUNK} {tokens}"


def assert_all_match_baseline(trainer, job, modes):
    plain = trainer.train(job)
    for layout, flags in modes:
        assert_same_curves(layout.train(trainer, job, flags), plain)


@each_model
def test_one_rank_matches_the_baseline(trainer, model):
    modes = [
        FPDT,
        chunks(3),
        chunks(31),
        f"{chunks(7)} {OFFLOAD}",
        f"{chunks(40)} {IN_CPU}",
        f"{chunks(13)} {FULL} --recompute-num-layers 2",
        f"{chunks(13)} {FULL} {OFFLOAD}",
    ]
    assert_all_match_baseline(trainer, [model, JOB], [(ONE_PROCESS, flags) for flags in modes])


@each_model
def test_several_ranks_match_the_baseline(trainer, model):
    modes = [
        (Layout(ulysses=4, zero=3), f"{chunks(10)} {OFFLOAD}"),
        (Layout(ulysses=2, tensor=2, sequence_parallel=True), chunks(20)),
        (Layout(tensor=2, pipeline=2), f"{chunks(9)} {PARTITION}"),
        (Layout(tensor=2, data=2, zero=2), f"{FULL} {PARTITION} {IN_CPU}"),
    ]
    assert_all_match_baseline(trainer, [model, JOB], modes)


def test_offloading_or_partitioning_activations_is_bitwise_exact(tmp_path):
    """T5's decoder blocks take two hidden states and the relative position table."""
    trainer, layout = sentence_trainer(tmp_path), Layout(tensor=2)
    job = [ORIGINAL_T5, DROPOUT, "--bf16 --train-iters 3"]
    plain = layout.train(trainer, job).curve
    for flags in (IN_CPU, "--distribute-saved-activations", f"{IN_CPU} {PARTITION}"):
        assert layout.train(trainer, job, FULL, flags).curve == plain


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        (ONE_PROCESS, f"{chunks(13)} {OFFLOAD}"),
        (Layout(ulysses=2, zero=3), chunks(16)),
        (Layout(tensor=2), f"{FULL} {PARTITION} {IN_CPU}"),
    ],
    ids=["offloaded chunks", "ulysses", "partitioned"],
)
def test_resuming_is_bitwise_exact(trainer, tmp_path, layout, flags):
    job = [LLAMA, JOB, flags, "--bf16"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    layout.train(trainer, job, saving(whole))
    layout.train(trainer, job, saving(broken), "--exit-interval 2")
    layout.train(trainer, job, saving(broken), "--load", broken)
    assert stored_bytes(broken) == stored_bytes(whole)


@needs_cuda
@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        (f"{DROPOUT} {chunks(27)} {OFFLOAD}", 1e-5),
        (f"--num-layers 2 {FULL} {IN_CPU}", 1e-5),
        (f"--bf16 --seq-length 128 {chunks(64)} {OFFLOAD}", 1e-2),
    ],
    ids=["chunks", "inputs", "cudnn"],
)
def test_the_emulated_gpu_waits_for_its_copies(trainer, monkeypatch, flags, tolerance):
    job = [LLAMA, SHORT_RUN, "--train-iters 2", flags]
    cpu = trainer.train(job, "--device cpu")
    monkeypatch.setattr("support.program.MEGALITH", EMULATED)
    assert trainer.train(job, "--device cuda").curve == pytest.approx(cpu.curve, rel=tolerance)


@pytest.mark.parametrize(
    ("flags", "naming", "ranks"),
    [
        ("--num-experts 2", "--num-experts", 1),
        ("--sliding-window 5", "sliding window", 1),
        ("--pipeline-model-parallel-size 2 --enable-zbh1-pipeline", "--enable-zbh1-pipeline", 2),
        (f"{CHUNK} 0", CHUNK, 1),
    ],
)
def test_what_fpdt_does_not_support_is_refused(trainer, flags, naming, ranks):
    trainer.refused(LLAMA, FPDT, flags, naming=[FPDT, naming], ranks=ranks)


def test_other_families_are_refused(tmp_path):
    sentence_trainer(tmp_path).refused(ORIGINAL_T5, FPDT, naming=[FPDT, "t5"])


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (IN_CPU, "without full recomputation"),
        (f"{FULL} {PARTITION}", "without tensor parallelism"),
        (OFFLOAD, f"without {FPDT}"),
        (f"{FPDT} --recompute-activations", "already recomputes"),
    ],
)
def test_a_flag_that_does_nothing_says_so(trainer, flags, reason):
    assert reason in trainer.train(LLAMA, flags, "--train-iters 1").stderr


def plan_of(length, *flags):
    """For the 10-layer model of the 7B class."""
    sizes = f"--num-layers 10 --seq-length {length} --max-position-embeddings {length}"
    return plan(AURORA, sizes, "--micro-batch-size 1 --global-batch-size 1 --world-size 1", flags)


def planned(length, *flags):
    return plan_of(length, flags)["peak_memory_bytes"]


def test_256k_tokens_fit_on_one_gpu():
    length = 2**18
    assert not plan_of(length, FULL)["fits"]
    report = plan_of(length, FPDT, OFFLOAD)
    assert report["peak_memory_bytes"] < 64 * GIB
    # Each block's input, output of attention, keys and values, and its log-sum-exp.
    kept = 10 * length * (2 * (2 * 4096 + 2 * 1024) + 4 * 32)
    assert kept <= report["host_memory_bytes"] < kept + 2 * GIB


@pytest.mark.parametrize(
    ("length", "gibibytes", "fallback"),
    [(2**16, 76, []), (2**17, 58, [IN_CPU]), (2**18, 64, [OFFLOAD]), (2**18, 48, [OFFLOAD])],
)
def test_the_search_offloads_only_when_nothing_else_fits(length, gibibytes, fallback):
    best = plan_of(length, "--search --memory-gib", gibibytes)["layouts"][0]
    assert [flag for flag in (IN_CPU, OFFLOAD) if flag in best["flags"]] == fallback
    report = plan_of(length, "--memory-gib", gibibytes, best["flags"])
    assert report["fits"]
    for key in ("peak_memory_bytes", "host_memory_bytes", "prediction"):
        assert report[key] == best[key]


def test_the_search_offers_fpdt_if_a_window_spans_the_sequence():
    window = f"--sliding-window {2**18} --max-position-embeddings {2**19}"
    assert OFFLOAD in plan_of(2**18, window, "--search --memory-gib 64")["layouts"][0]["flags"]


def test_planned_memory_matches_the_run(trainer):
    measured, expected = measured_and_planned(trainer, 1, LLAMA, chunks(24), OFFLOAD)
    assert measured == pytest.approx(expected, rel=0.01)


def test_an_offloaded_block_holds_only_its_hidden_states_and_a_chunk():
    length, stream = 2**17, 2**17 * 4096 * 2

    def growth(*flags):
        return (planned(2 * length, flags) - planned(length, flags)) / stream

    # The head holds its input, that input's norm, and a gradient of each.
    assert growth(chunks(8192), OFFLOAD) < 4.2
    assert growth(chunks(8192), OFFLOAD, "--num-layers 20") < 4.2
    assert growth(chunks(8192)) > 25


def test_checkpointed_activations_leave_the_device():
    length, stream = 2**15, 2**15 * 4096 * 2
    tensor = f"{FULL} --world-size 4 --tensor-model-parallel-size 4"
    whole = planned(length, tensor)
    # Of ten inputs, the device holds the current block's and the prefetched next one.
    assert (whole - planned(length, tensor, IN_CPU)) / stream == pytest.approx(8, abs=0.1)
    assert (whole - planned(length, tensor, PARTITION)) / stream == pytest.approx(6.75, abs=0.1)


def test_memory_is_linear_in_the_length(trainer, tmp_path):
    trainer.corpus = preprocess_ids(tmp_path / "long", [[*range(EOD + 1)]] * 200, EOD)
    narrow = f"""{LLAMA} --num-layers 1 --hidden-size 48 --num-attention-heads 1
        --num-key-value-heads 1 --max-position-embeddings 32768 --micro-batch-size 1
        --global-batch-size 1 --train-iters 1"""

    def peaks(length):
        """The allocator's peak, and the peak of resident memory."""
        metrics = tmp_path / f"{length}.jsonl"
        arguments = trainer.arguments(narrow, "--seq-length", length, "--metrics-file", metrics)
        resident = peak_resident_bytes("train", arguments)
        return Log.read(metrics).column("peak_memory_bytes")[-1], resident

    (usual, _), (tenfold, resident) = peaks(3277), peaks(32768)
    assert 4 * usual < tenfold <= 10 * usual
    assert tenfold < resident < 600 * MIB
