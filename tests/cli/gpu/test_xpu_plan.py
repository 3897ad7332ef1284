"""What any build knows about Intel GPUs. tests/cli/xpu has the tests of a build for them."""

from support.planning import AURORA, plan
from support.program import refused, run
from support.training import GPT2, to_argv

JOB = [AURORA, "--device xpu --world-size 24 --zero-stage 2 --micro-batch-size 1"]
JOB += ["--attention-dropout 0"]


def test_a_plan_for_aurora_has_nodes_of_twelve_tiles_and_onednn():
    report = plan(JOB, "--device auto --gpu max1550")
    assert report["speeds"]["ranks_per_node"] == 12
    assert report["available_memory_bytes"] == 63 << 30
    assert report["attention"] == "onednn" and "attention_fallback" not in report
    # One key/value head's scores in fp32, at the least.
    assert report["stages"][0]["memory_bytes"]["workspace"] > 4 * 4096 * 4096 * 4
    assert plan(JOB)["speeds"] == report["speeds"]
    text = run("plan", list(to_argv(JOB))).stdout
    assert "Attention: oneDNN" in text and "NCCL" not in text


def test_a_plan_names_what_keeps_attention_from_onednn():
    for flags, reason in [
        ("--attention-dropout 0.1", "--attention-dropout 0"),
        ("--reset-attention-mask", "one fixed length"),
        ("--seq-length 32768 --max-position-embeddings 32768", "--context-parallel-size"),
    ]:
        report = plan(JOB, flags)
        assert report["attention"] == "own" and reason in report["attention_fallback"]


def test_what_an_intel_gpu_cannot_do_is_refused_by_name(trainer):
    refused("plan", list(to_argv(JOB, "--fp8")), naming=["--fp8", "xpu"])
    refused("plan", list(to_argv(JOB, "--gpu h100")), naming=["--gpu", "--device xpu"])
    trainer.refused(GPT2, "--device xpu", naming=["--device xpu", "scripts/build_xpu.sh"])
