"""plan against real ranks, against the textbook, and on a real job."""

import pytest

from support.planning import AURORA, measured_and_planned, plan, sent
from support.program import refused, run
from support.token_files import write_tokens
from support.training import DROPOUT, EOD_FLAGS, GPT2, LLAMA, to_argv

MIB = 2**20
TENSOR = "--tensor-model-parallel-size"
PIPELINE = "--pipeline-model-parallel-size"
ULYSSES = "--ds-sequence-parallel-size"
INTERLEAVED = "--num-layers-per-virtual-pipeline-stage"
RECOMPUTED = "--recompute-granularity full"

AURORA_LAYOUT = f"{TENSOR} 2 --zero-stage 2 --checkpoint-activations --micro-batch-size 8"

# Nothing in this model needs padding, so that its volumes are exactly the textbook's.
LAYERS, HIDDEN, VOCAB_SIZE, LENGTH, MICRO = 8, 1024, 4096, 512, 2
ROUND = f"""--num-layers {LAYERS} --hidden-size {HIDDEN} --num-attention-heads 16 --bf16
    --vocab-size {VOCAB_SIZE} --seq-length {LENGTH} --micro-batch-size {MICRO} --disable-bias-linear
    --use-rotary-position-embeddings --normalization rmsnorm --lr 1e-3 --train-iters 1
    --device cuda"""
UNTIED = "--untie-embeddings-and-output-weights"
PARAMETERS = LAYERS * (12 * HIDDEN**2 + 2 * HIDDEN) + HIDDEN + 2 * VOCAB_SIZE * HIDDEN
HIDDEN_STATE_BYTES = 2 * MICRO * LENGTH * HIDDEN  # The bytes between two layers.
PASSES = 1000
OTHERS = 3 / 4  # The share of the other three ranks.


def plan_round(*flags, data_ranks=1):
    batch = PASSES * MICRO * data_ranks
    return plan(ROUND, "--world-size 4 --global-batch-size", batch, flags)


@pytest.mark.parametrize(
    ("count", "flags"),
    [
        (1, f"{GPT2} {DROPOUT} {EOD_FLAGS} --threads 3"),
        (1, f"{LLAMA} --bf16 --seq-length 128 --hidden-size 256 --optimizer sgd"),
        (2, f"{LLAMA} --fp16 --recompute-granularity selective"),
        (3, f"{GPT2} --zero-stage 3 --bf16"),
        (2, f"{GPT2} {TENSOR} 2 {DROPOUT}"),
        (4, f"{LLAMA} {TENSOR} 4 --sequence-parallel"),
        (3, f"{GPT2} {PIPELINE} 3"),
        (2, f"{LLAMA} {PIPELINE} 2 {INTERLEAVED} 1"),
        (4, f"{LLAMA} {PIPELINE} 4 --enable-zbh1-pipeline"),
        (2, f"{LLAMA} {PIPELINE} 2 --enable-eager-1f1b"),
        (2, f"{LLAMA} {TENSOR} 2 --sequence-parallel --tp-comm-overlap-chunks 4"),
        (4, f"{LLAMA} {ULYSSES} 4"),
        (8, f"{GPT2} {TENSOR} 2 {PIPELINE} 2 --zero-stage 2 --sequence-parallel {RECOMPUTED}"),
    ],
    ids=[
        "one",
        "bf16",
        "data",
        "zero3",
        "tensor",
        "sequence",
        "pipeline",
        "interleaved",
        "zbh1",
        "eager",
        "chunks",
        "ulysses",
        "mixed",
    ],
)
def test_planned_peak_memory_matches_real_ranks(trainer, count, flags):
    measured, planned = measured_and_planned(trainer, count, "--global-batch-size 48", flags)
    assert planned == pytest.approx(measured, rel=0.05)


def test_each_kind_of_sharding_frees_the_expected_memory(trainer):
    """In a model whose state outweighs its activations."""
    model = f"{LLAMA} --num-layers 12 --hidden-size 256 --bf16 --micro-batch-size 1 --seq-length 8"
    parameters = plan(trainer.arguments(model, "--device cpu"))["parameters"]
    # Two whole blocks of weights and of gradients, and one part that has been reduced.
    in_flight = (2 * 2 + 2 * 4 + 4 / 2) * parameters / 12
    peaks = []
    # Bytes for each parameter on two ranks: weights 2, gradients 4, masters and moments 12.
    for flags, promised in {
        "--zero-stage 0": 2 + 4 + 12,
        "--zero-stage 1": 2 + 4 + 12 / 2,
        "--zero-stage 2": 2 + (4 + 12) / 2,
        "--zero-stage 3": (2 + 4 + 12) / 2,
        f"{TENSOR} 2": (2 + 4 + 12) / 2,
        f"{PIPELINE} 2": (2 + 4 + 12) / 2,
    }.items():
        measured, planned = measured_and_planned(trainer, 2, model, "--global-batch-size 4", flags)
        assert 0 <= measured - promised * parameters < in_flight + 2 * MIB, flags
        assert planned == pytest.approx(measured, rel=0.05), flags
        peaks.append(measured)
    assert peaks[0] > peaks[1] > peaks[2] > peaks[3]


@pytest.mark.parametrize(
    ("stage", "sends", "holds"),
    [
        (0, {"all_reduce": 2 * 4}, [2, 4, 4, 8]),
        (1, {"reduce_scatter": 4, "all_gather": 2}, [2, 4, 1, 2]),
        (2, {"reduce_scatter": 4 * PASSES, "all_gather": 2}, [2, 1, 1, 2]),
        (3, {"reduce_scatter": 4 * PASSES, "all_gather": 2 * 2 * PASSES}, [0.5, 1, 1, 2]),
    ],
)
def test_zero_sends_and_holds_the_textbook_bytes_for_each_parameter(stage, sends, holds):
    report = plan_round(UNTIED, "--zero-stage", stage, data_ranks=4)
    assert report["parameters"] == PARAMETERS
    expected = {key: OTHERS * PARAMETERS * n for key, n in sends.items()}
    if stage == 3:  # At each turn between two passes, a block and the head or the embedding stay.
        ends = 12 * HIDDEN**2 + 2 * HIDDEN + VOCAB_SIZE * HIDDEN
        expected["all_gather"] -= OTHERS * 2 * ((2 * PASSES - 1) * ends + PASSES * HIDDEN)
    assert sent(report, "replicas") == expected
    memory = report["stages"][0]["memory_bytes"]
    kinds = ["weights", "gradients", "master_weights", "optimizer_state"]
    assert [memory[kind] / PARAMETERS for kind in kinds] == holds
    assert sum(memory.values()) == report["peak_memory_bytes"]


def test_tensor_parallelism_all_reduces_four_times_a_block_and_never_gathers_logits():
    sums = 4 * LAYERS + 2  # With the embedding and the head.
    summaries = 3 * (3 * 4 * MICRO * LENGTH)  # Three floats for each token, to three ranks.
    assert sent(plan_round(TENSOR, 4), "tensor") == {
        "all_reduce": PASSES * sums * 2 * OTHERS * HIDDEN_STATE_BYTES,
        "all_gather": PASSES * summaries,
    }
    # The same volume in two halves; each block gathers its two inputs again for the backward pass.
    norm_weights = 4 * (2 * LAYERS + 1) * HIDDEN
    assert sent(plan_round(TENSOR, 4, "--sequence-parallel"), "tensor") == {
        "reduce_scatter": PASSES * sums * OTHERS * HIDDEN_STATE_BYTES,
        "all_gather": PASSES * ((sums + 2 * LAYERS) * OTHERS * HIDDEN_STATE_BYTES + summaries),
        "all_reduce": 2 * OTHERS * norm_weights,
    }


def test_ulysses_all_to_alls_qkv_and_output_in_both_passes():
    swapped = PASSES * LAYERS * 2 * 4 * OTHERS * HIDDEN_STATE_BYTES / 4
    assert sent(plan_round(ULYSSES, 4), "sequence") == {"all_to_all": swapped}


@pytest.mark.parametrize(
    ("flags", "streams", "extra", "idle"),
    [
        (UNTIED, [1, 2, 2, 1], 0, 3),
        ("", [1, 2, 2, 1], 4 * VOCAB_SIZE * HIDDEN, 3),
        (f"{UNTIED} {INTERLEAVED} 1", [3, 4, 4, 3], 0, 3 / 2),
        (f"{UNTIED} --enable-zbh1-pipeline", [1, 2, 2, 1], 0, 1),
    ],
    ids=["1f1b", "tied", "interleaved", "zbh1"],
)
def test_pipeline_stages_send_hidden_states_once_each_way(flags, streams, extra, idle):
    report = plan_round(PIPELINE, 4, flags)
    for stage, count in enumerate(streams):
        tied = extra if stage in (0, 3) else 0
        assert sent(report, "pipeline", stage) == {
            "send": PASSES * count * HIDDEN_STATE_BYTES + tied
        }
    assert report["pipeline_bubble"] == pytest.approx(idle / (PASSES + idle))


@pytest.mark.parametrize("flags", ["", f"{INTERLEAVED} 1", "--enable-zbh1-pipeline"])
def test_no_schedule_fills_the_pipeline_with_one_micro_batch(flags):
    assert plan(ROUND, "--world-size 4", PIPELINE, 4, flags)["pipeline_bubble"] >= 2 / 3


@pytest.mark.parametrize("flags", [f"{TENSOR} 4", f"{PIPELINE} 4", f"{ULYSSES} 2 {TENSOR} 2"])
def test_the_flops_are_the_same_on_any_layout(flags):
    matrices = 6 * (LAYERS * 12 * HIDDEN**2 + VOCAB_SIZE * HIDDEN)
    attention = LAYERS * 7 * HIDDEN * (LENGTH + 1)  # Seven GEMMs, of half the scores.
    tokens = PASSES * MICRO * LENGTH
    assert plan_round(flags)["flops_per_step"] == tokens * (matrices + attention)


def test_the_predicted_time_follows_from_the_stated_speeds():
    speeds = "--gemm-tflops 100 --memory-gb-per-s 1000 --latency-us 0"
    links = "--link-gb-per-s 50 --network-gb-per-s 5"
    for neighbours, link in [(4, 50e9), (2, 5e9)]:
        report = plan_round(TENSOR, 4, speeds, links, "--ranks-per-node", neighbours)
        (rank,) = report["stages"]
        on_wire = sum(flow["bytes"] for flow in rank["traffic"]) / link
        exposed = sum(flow["exposed_seconds"] for flow in rank["traffic"])
        assert on_wire / 2 < exposed < on_wire  # The micro-batch is too small for chunks.
        seconds = rank["flops"] / 100e12 + rank["kernel_bytes"] / 1000e9 + exposed
        assert report["prediction"]["step_seconds"] == pytest.approx(seconds)
        assert report["prediction"]["hidden_communication_seconds"] == pytest.approx(
            on_wire - exposed
        )


def test_aurora_needs_less_than_upstream_took(tmp_path):
    absent = """--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model
        --data-path corpus --save checkpoints/run --load checkpoints/run"""
    flags = [AURORA, AURORA_LAYOUT, absent, "--global-batch-size 12288 --world-size 3072"]
    report = plan(flags, cwd=tmp_path)
    assert report["parameters"] == 5_933_109_248
    assert report["peak_memory_bytes"] < 22_332 * MIB
    assert report["settings"]["layout"]["data"] == 1536
    assert report["fits"]
    text = run("plan", list(to_argv(flags, "--memory-gib 8")), cwd=tmp_path).stdout
    for part in ["5,933,109,248", "DOES NOT FIT", "reduce_scatter", "not measured"]:
        assert part in text
    assert not list(tmp_path.iterdir())


def test_a_million_micro_batches_are_counted_and_not_run():
    flags = [AURORA, f"{PIPELINE} 16 {INTERLEAVED} 1 --world-size 16 --micro-batch-size 1"]
    few, many = (plan(flags, "--global-batch-size", count) for count in (64, 64 * 2**14))
    assert many["peak_memory_bytes"] == few["peak_memory_bytes"]
    assert many["flops_per_step"] == pytest.approx(few["flops_per_step"] * 2**14)


def test_epochs_follow_the_blend(tmp_path, trainer):
    small = write_tokens(tmp_path / "small", [[1] * 100] * 4)
    large = write_tokens(tmp_path / "large", [[2] * 100] * 32)
    report = plan(trainer.arguments(GPT2, "--device cpu --data-path", 3, small, 1, large))
    tokens = 10 * 8 * 32
    epochs = {corpus["path"]: corpus["epochs"] for corpus in report["corpora"]}
    assert epochs == pytest.approx({str(small): tokens * 0.75 / 400, str(large): tokens / 4 / 3200})


def test_a_saved_run_is_planned_on_another_layout(tmp_path, trainer):
    trainer.train(LLAMA, "--exit-interval 2 --save", tmp_path / "run")
    flags = ["--device cpu --world-size 4", TENSOR, 2]
    resumed = plan(trainer.arguments(flags, "--load", tmp_path / "run"))
    assert resumed["settings"]["run"]["first_iteration"] == 3
    assert resumed["stages"] == plan(trainer.arguments(flags, LLAMA))["stages"]


@pytest.mark.parametrize("gibibytes", [76, 12])
def test_the_search_prints_flags_that_plan_as_it_says(gibibytes):
    job = [AURORA, "--global-batch-size 64 --world-size 16 --memory-gib", gibibytes]
    found = plan(job, "--search", AURORA_LAYOUT)["layouts"]
    times = [layout["prediction"]["step_seconds"] for layout in found]
    assert len(found) == 5
    assert times == sorted(times)
    for layout in found:
        report = plan(job, layout["flags"])
        assert report["fits"]
        assert report["prediction"] == layout["prediction"]
        assert report["peak_memory_bytes"] == layout["peak_memory_bytes"]


def test_the_search_finds_the_best_of_all_layouts_on_two_ranks():
    job = [ROUND, "--global-batch-size 8 --world-size 2 --memory-gib 2.5"]
    splits = [f"{PIPELINE} 2 {more}" for more in ["", "--enable-zbh1-pipeline"]]
    splits += [f"{split} --enable-eager-1f1b" for split in splits]
    splits += [f"{PIPELINE} 2 {INTERLEAVED} {layers}" for layers in (1, 2)]
    splits += [f"{ULYSSES} {size} --zero-stage {stage}" for size in (1, 2) for stage in range(4)]
    reports = [
        plan(job, split, recompute, "--micro-batch-size", micro)
        for split in [*splits, f"{TENSOR} 2 --sequence-parallel"]
        for recompute in ["", RECOMPUTED]
        for micro in (1, 2, 4)
    ]
    times = [report["prediction"]["step_seconds"] for report in reports if report["fits"]]
    assert 0 < len(times) < len(reports)
    best = plan(job, "--search")["layouts"][0]
    assert best["prediction"]["step_seconds"] <= min(times)
    assert best["flags"] in run("plan", list(to_argv(job, "--search"))).stdout


def test_the_search_checks_all_flags_but_those_that_it_chooses():
    job = [ROUND, "--num-layers 1 --num-experts 2 --expert-interval 1 --search"]
    job += ["--global-batch-size 1"]
    unfit = f"--ds-sequence-parallel-fpdt {TENSOR} 3 --sequence-parallel"
    done = run("plan", list(to_argv(job, unfit)))
    assert done.stdout == run("plan", list(to_argv(job))).stdout and "no effect" not in done.stderr
    contradiction = ["--reproducible-sums", "--fast-attention"]
    refused("plan", list(to_argv(job, contradiction)), naming=contradiction)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        ("--world-size 0", "--world-size"),
        (f"--world-size 3 {TENSOR} 2", [TENSOR, "3"]),
        ("--world-size 3 --global-batch-size 8", "--global-batch-size"),
        ("--gemm-tflops 0", "--gemm-tflops"),
        ("--micro-batch-size 1000000000", "--micro-batch-size"),
        ("--num-layers 16384 --hidden-size 1048576", "exbibyte"),
        ("--search", "--global-batch-size"),
        ("--search --world-size 11 --global-batch-size 8", ["--world-size 11", "11"]),
        ("--search --world-size 2 --global-batch-size 8 --memory-gib 0.1", "--memory-gib 0.1"),
    ],
)
def test_refusals(flags, naming):
    refused("plan", list(to_argv(ROUND, flags)), naming=naming)
