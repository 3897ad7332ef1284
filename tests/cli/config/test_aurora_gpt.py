"""AuroraGPT-7B's flags and JSON as its users wrote them, shrunk only by appended flags."""

import json

from support import ranks
from support.aurora_job import JOBS, write_aurora_job
from support.program import run
from support.training import Log, to_argv

SHRINK = """--num-layers 2 --hidden-size 32 --ffn-hidden-size 48 --num-attention-heads 4
    --num-key-value-heads 2 --seq-length 16 --threads 1"""


def test_it_trains_on_eight_ranks_saves_resumes_and_exports(tmp_path):
    texts = [f"the quick brown fox jumps over {number} lazy dogs" for number in range(200)]
    write_aurora_job(tmp_path, texts, 300)

    job = list(to_argv("train @aurora-7b.args", SHRINK, "--exit-interval 2"))
    ranks.run(8, *job, cwd=tmp_path)
    assert "at iteration 2" in ranks.run(8, *job, cwd=tmp_path).stdout
    log = Log.read(tmp_path / "checkpoints" / "run" / "metrics.jsonl")
    assert log.column("consumed_samples") == [32, 64, 96, 128]
    assert log.steps[1]["learning_rate"] == 2.9999999999267505e-4
    assert log.steps[3]["lm_loss"] < log.steps[0]["lm_loss"]
    assert list((tmp_path / "checkpoints" / "run" / "tensorboard").glob("events.out.tfevents.*"))

    run("export", "--load", "checkpoints/run", "--output", "exported", cwd=tmp_path)
    config = json.loads((tmp_path / "exported" / "config.json").read_text())
    assert (config["model_type"], config["num_key_value_heads"]) == ("llama", 2)


def test_the_whole_job_is_planned_without_its_files():
    flags = list(to_argv("@aurora-7b.args --vocab-size 32000 --world-size 8 --device cuda --json"))
    assert json.loads(run("plan", flags, cwd=JOBS).stdout)["parameters"] == 5_933_109_248
