"""--model-config: a new model with the architecture of a config.json."""

import re

import transformers

from support.inference import NUMBERS, assert_same_loss, edit_json, export, load_strict, saved
from support.planning import plan
from support.program import ROOT
from support.random_models import llama, llama_like, starting_from
from support.training import VOCABULARY, results, resuming, saving

AS_LLAMA = f"""--num-layers 2 --hidden-size 64 --num-attention-heads 8 --num-key-value-heads 2
    --ffn-hidden-size 176 --swiglu --normalization rmsnorm --layernorm-epsilon 1e-6
    --disable-bias-linear --use-rotary-position-embeddings --untie-embeddings-and-output-weights
    --vocab-size {VOCABULARY}"""


def test_a_file_a_folder_and_a_cached_name_give_the_run_of_the_flags(
    trainer, tmp_path, monkeypatch
):
    cached = tmp_path / "hub" / "models--lab--model"
    folder = saved(llama().config, cached / "snapshots" / "abc")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    edit_json(folder / "config.json", quantization_config={"bits": 4})
    file = tmp_path / "small.json"
    file.write_text((folder / "config.json").read_text())
    expected = trainer.train(AS_LLAMA, "--train-iters 2").curve
    for source in (file, folder, "lab/model"):
        log = trainer.train("--model-config", source, "--train-iters 2 --print-settings")
        assert log.curve == expected
        assert re.search(r"--hidden-size \.+ 64  \[--model-config\]", log.stdout)


def test_its_run_resumes_with_the_same_flags_and_exports_as_its_type(trainer, tmp_path):
    folder = saved(llama_like("phi3", pad_token_id=None).config, tmp_path / "config")
    job = ["--model-config", folder, NUMBERS, "--train-iters 2"]
    halves = [trainer.train(job, "--exit-interval 1", resuming(tmp_path / "run")) for _ in range(2)]
    assert results(*halves) == results(trainer.train(job))
    model = load_strict(export(tmp_path / "run", tmp_path / "out"))
    assert isinstance(model, transformers.Phi3ForCausalLM)
    assert_same_loss(tmp_path / "run", model)


def test_plan_needs_only_the_config():
    config = ROOT / "tests" / "data" / "hugging_face" / "SmolLM2-135M-Instruct.json"
    job = "--seq-length 64 --global-batch-size 2 --micro-batch-size 1 --train-iters 1 --lr 0"
    assert plan("--model-config", config, job, "--gpu a100")["parameters"] == 134_515_008
    assert plan("--model-config", config, job, "--gpu a100 --world-size 2 --search")["layouts"]


def test_a_padding_id_may_be_written_with_a_point(trainer, tmp_path):
    folder = saved(llama().config, tmp_path / "config")
    common = trainer.samples("--model-config", folder, "--count 1")[0]["input_ids"][0]
    curves = []
    for padding in common, float(common), None:
        edit_json(folder / "config.json", pad_token_id=padding)
        curves.append(trainer.train("--model-config", folder, "--train-iters 1").curve)
    assert curves[0] == curves[1] != curves[2]


def test_what_contradicts_it_is_refused(trainer, tmp_path):
    start = starting_from(llama(), tmp_path)
    config = ["--model-config", tmp_path / "start"]
    trainer.refused(config, start, naming=["--model-config", "give one"])
    trainer.refused(config, "--num-layers 3", naming="--num-layers 3")
    trainer.refused(config, "--vocab-size 300", naming="--vocab-size 300")
    trainer.refused(
        "--model-config lab/absent", naming=["--model-config lab/absent", "hf download"]
    )
    trainer.train(config, "--train-iters 1", saving(tmp_path / "run"))
    trainer.refused(config, "--finetune --load", tmp_path / "run", naming="--model-config")
