"""Benchmark tasks in eval and in training, against lm-eval on the same items."""

import gzip
import json
import random
import runpy
from dataclasses import dataclass
from pathlib import Path

import datasets
import lm_eval
import pytest
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from support import bert_t5_bart, random_models, ranks
from support.dashboards import approx_fp32, charts
from support.inference import NUMBERS, saved
from support.json_lines import write_json_lines
from support.program import ROOT, refused, run
from support.small_tokenizers import BOS, EOS, SIZE, save_tokenizer
from support.tokenization import fortunes
from support.training import DROPOUT, GPT2, LLAMA, results, resuming, saving, stored_bytes, to_argv

export_tasks = runpy.run_path(ROOT / "tools" / "export_lm_eval_task.py")["main"]

POSITIONS = 48
IDS = {"vocab_size": SIZE, "bos_token_id": BOS, "eos_token_id": EOS}
CHOICE = {
    "output_type": "multiple_choice",
    "doc_to_text": "{{context}}",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}
TASKS = {
    "choice": CHOICE,
    "letters": CHOICE
    | {"doc_to_choice": list("abcd"), "target_delimiter": "", "num_fewshot": 1}
    | {"fewshot_split": "test"},
    "contexts": CHOICE | {"doc_to_text": "answer", "doc_to_target": "target"},
    "last_word": {
        "output_type": "loglikelihood",
        "doc_to_text": "{{context}}",
        "doc_to_target": "ending",
        "metric_list": [{"metric": "acc"}, {"metric": "perplexity"}],
    },
    "texts": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
        "metric_list": [
            {"metric": name} for name in ("bits_per_byte", "byte_perplexity", "word_perplexity")
        ],
    },
}


def make_model(kind, folder):
    if kind == "mixtral":
        sizes = {"num_local_experts": 4, "intermediate_size": 24, "hidden_size": 32}
        model = random_models.llama_like(kind, **IDS, **sizes, max_position_embeddings=POSITIONS)
        return model, save_tokenizer(folder, "<s> $A")
    if kind == "gpt2":
        model = random_models.gpt2(**IDS, n_embd=32, n_positions=POSITIONS)
        return model, save_tokenizer(folder, has_bos=False)
    ids = {"vocab_size": SIZE, "eos_token_id": EOS, "decoder_start_token_id": BOS}
    model = bert_t5_bart.t5(**ids, n_positions=POSITIONS)
    model.shared.weight.data[:260] *= 0.3  # So it predicts no single bytes, which may be no text.
    return model, save_tokenizer(folder, "$A </s>", has_bos=False)


@torch.no_grad()
def likeliest_token(model, tokenizer, context):
    ids = torch.tensor([tokenizer.encode(context)[-POSITIONS:] or [EOS]])
    start = {"decoder_input_ids": torch.tensor([[BOS]])} if model.config.is_encoder_decoder else {}
    return tokenizer.decode(model(ids, **start).logits[0, -1].argmax())


def make_documents(model, tokenizer):
    """Some contexts are empty, some end in white space, and some are too long."""
    chance = random.Random(0)
    words = [*" ".join(fortunes("literature")[:20]).split(), *["naïve", "漢字"] * 20]

    def phrase(most):
        return " ".join(chance.choices(words, k=chance.randint(1, most)))

    contexts = [
        "",
        "<s>It is",
        *(phrase(20) + chance.choice(["", "", " ", "\n"]) for _ in range(22)),
    ]
    return [
        {
            "context": context,
            "choices": [phrase(2) for _ in range(4)],
            "answer": chance.randrange(4),
            "target": phrase(2),
            "ending": likeliest_token(model, tokenizer, context) + " the" * (number % 3 == 0),
            "text": phrase(40) + chance.choice(["", " \u2003\x1c"]),
        }
        for number, context in enumerate(contexts)
    ]


def write_task(folder, name, settings):
    """JSON is YAML."""
    data = {"data_files": {"test": str(folder / "documents.jsonl")}, "cache_dir": str(folder)}
    source = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
    (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | source | settings))
    return str(folder / f"{name}.yaml")


@dataclass
class Case:
    folder: Path
    files: list
    expected: dict

    def assert_equal(self, scores):
        assert scores.keys() == self.expected.keys()
        for name, expected in self.expected.items():
            assert scores[name] == pytest.approx(expected, rel=2e-5), name


def make_case(kind, folder):
    model, tokenizer = make_model(kind, folder / "model")
    write_json_lines(folder / "documents.jsonl", make_documents(model, tokenizer))
    configs = [write_task(folder, name, settings) for name, settings in TASKS.items()]
    export_tasks([*configs, "--output", str(folder / "tasks")])
    harness = lm_eval.simple_evaluate(
        HFLM(model, tokenizer=tokenizer, device="cpu", batch_size=16),
        tasks=configs,
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
    )["results"]
    expected = {
        name: {m["metric"]: harness[name][m["metric"] + ",none"] for m in task["metric_list"]}
        for name, task in TASKS.items()
    }
    assert 0 < expected["last_word"]["acc"] < 1
    return Case(saved(model, folder / "model"), sorted(folder.glob("tasks/*")), expected)


@pytest.fixture(scope="module", autouse=True)
def offline():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        yield


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return make_case("mixtral", tmp_path_factory.mktemp("mixtral"))


def scoring(folder, files, *flags):
    return list(to_argv("eval --json --load", folder, "--tasks", files, flags))


def test_scores_equal_those_of_lm_eval(case):
    done = run(scoring(case.folder, case.files))
    case.assert_equal(json.loads(done.stdout)["tasks"])
    assert "lose their start" in done.stderr


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_so_do_those_of_other_models_and_tokenizers(tmp_path, kind):
    other = make_case(kind, tmp_path)
    layout = "--tensor-model-parallel-size 2 --micro-batch-size 20"
    other.assert_equal(
        json.loads(ranks.run(4, scoring(other.folder, other.files, layout)).stdout)["tasks"]
    )


@pytest.mark.parametrize(
    "layout",
    [
        """--tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2
        --zero-stage 3 --moe-expert-parallel-size 2""",
        "--context-parallel-size 2 --ds-sequence-parallel-size 2 --moe-expert-parallel-size 4",
    ],
    ids=["tensor_pipeline_data", "context_ulysses_data"],
)
def test_scores_equal_those_of_lm_eval_on_a_mixed_layout(case, layout):
    done = ranks.run(8, scoring(case.folder, case.files, layout, "--micro-batch-size 16"))
    case.assert_equal(json.loads(done.stdout)["tasks"])


def test_training_scores_on_its_layout_without_a_validation_split(case, trainer):
    trainer.corpus = case.folder.parent / "ids_text_document"
    source = ["--input", case.folder.parent / "documents.jsonl", "--output-prefix"]
    tokenizer = ["--tokenizer-type", "HFTokenizer", "--tokenizer-model", case.folder]
    run("preprocess", source, case.folder.parent / "ids", tokenizer)
    job = ["--init-from", case.folder, f"--seq-length {POSITIONS} --train-iters 1 --lr 0"]
    layout = "--pipeline-model-parallel-size 2 --zero-stage 3 --moe-expert-parallel-size 2"
    log = trainer.train(job, layout, "--eval-tasks", case.files, ranks=4)
    lines = {line["task"]: line for line in log.events("task")}
    case.assert_equal(
        {name: {key: lines[name][key] for key in keys} for name, keys in case.expected.items()}
    )


@pytest.fixture
def id_tasks(tmp_path):
    choices = [{"context": f"{n} 7", "choices": ["35", "36 9"], "answer": n % 2} for n in range(9)]
    words = [{"context": f"3 {n}", "target": str(5 * n)} for n in range(9)]
    return [
        write_json_lines(tmp_path / "choice.jsonl", choices),
        write_json_lines(tmp_path / "word.jsonl", words),
    ]


def test_tasks_are_reported_everywhere_and_change_no_bit(trainer, tmp_path, id_tasks):
    job = [LLAMA, DROPOUT, NUMBERS, "--num-layers 1 --num-experts 2 --expert-interval 1"]
    job += ["--mtp-num-layers 1 --train-iters 5 --split 9,1 --eval-iters 1 --eval-interval 2"]
    plain = trainer.train(job, saving(tmp_path / "plain"))
    job += [resuming(tmp_path / "run"), "--tensorboard-dir", tmp_path / "board"]
    logs = [trainer.train(job, "--exit-interval 3 --eval-tasks", id_tasks), trainer.train(job)]
    assert results(*logs) == results(plain)
    assert stored_bytes(tmp_path / "run") == stored_bytes(tmp_path / "plain")

    lines = [line for log in logs for line in log.events("task") if line["task"] == "word"]
    assert [(line["iteration"], line["items"]) for line in lines] == [(2, 9), (4, 9), (5, 9)]
    perplexities = [line["perplexity"] for line in lines]
    chart = charts(tmp_path / "board")["tasks/word/perplexity"]
    assert chart == ([2, 4, 5], approx_fp32(perplexities))
    assert "task choice after 5 steps | acc: " in logs[1].stdout
    later = json.loads(
        run(scoring(tmp_path / "run", id_tasks, "--data-path", trainer.corpus)).stdout
    )
    assert later["tasks"]["word"]["perplexity"] == pytest.approx(perplexities[-1], rel=1e-5)
    assert later["loss"] > 0


def test_eval_limits_a_checkpoints_items_to_the_training_length(trainer, tmp_path):
    task = write_json_lines(tmp_path / "long.jsonl", [{"context": "7 8 " * 20, "target": "9"}])
    job = [GPT2, NUMBERS, "--num-layers 1 --train-iters 1 --seq-length 8 --eval-tasks", task]
    (logged,) = trainer.train(job, saving(tmp_path / "run")).events("task")

    def perplexity(*flags):
        printed = run(scoring(tmp_path / "run", [task], flags)).stdout
        return json.loads(printed)["tasks"]["long"]["perplexity"]

    expected = pytest.approx(logged["perplexity"], rel=1e-5)
    assert perplexity() == expected
    assert perplexity("--seq-length 64") != expected


def test_of_equal_logits_only_the_first_is_greedy(tmp_path):
    model = random_models.gpt2(tie_word_embeddings=False)
    model.lm_head.weight.data.zero_()
    items = [{"context": "1", "target": target} for target in ("0", "1", "200", "0 0")]
    task = write_json_lines(tmp_path / "ties.jsonl", items)
    request = scoring(saved(model, tmp_path), [task], NUMBERS, "--tensor-model-parallel-size 2")
    assert json.loads(ranks.run(2, request).stdout)["tasks"]["ties"]["acc"] == 0.5


def test_a_long_task_does_not_change_the_longrope_factors_of_a_short_one(tmp_path, id_tasks):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "original_max_position_embeddings": 25}
    model = random_models.llama_like("phi3", rope_parameters=rope, pad_token_id=None, **sizes)
    folder = saved(model, tmp_path / "model")
    files = [write_json_lines(tmp_path / "long.jsonl", [{"text": "7 8 " * 20}]), id_tasks[1]]

    def scores(*chosen):
        return json.loads(run(scoring(folder, list(chosen), NUMBERS)).stdout)["tasks"]

    assert scores(*files) == scores(files[0]) | scores(files[1])


def test_files_as_people_save_them(tmp_path, id_tasks):
    text = id_tasks[1].read_text().replace("}\n", ', "id": 1}\r\n\r\n')
    (tmp_path / "windows.jsonl").write_bytes(text.encode("utf-16"))
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    files = [id_tasks[1], tmp_path / "windows.jsonl", tmp_path / "packed.jsonl.gz"]
    done = run(scoring(saved(random_models.gpt2(), tmp_path), files, NUMBERS))
    scores = json.loads(done.stdout)["tasks"]
    assert scores["word"] == scores["windows"] == scores["packed"]
    assert "windows.jsonl: id" in done.stderr


def test_bad_tasks_are_named(trainer, tmp_path, id_tasks):
    folder, path = saved(random_models.gpt2(), tmp_path / "model"), tmp_path / "bad.jsonl"
    good = {"context": "1", "choices": ["2", "3"], "answer": 0}
    for item, cause in [
        (good | {"answer": 2}, "from 0 to 1"),
        (good | {"answer": "A"}, '"A"'),
        (good | {"choices": "2"}, '"choices"'),
        (good | {"context": None}, '"context"'),
        (good | {"choices": ["2", ""]}, "adds no token"),
        (good | {"choices": ["2", "3 " * 200]}, "200 tokens"),
        ({"question": "1"}, "an item needs"),
        ({"text": "1"}, "another kind"),
        ([1], "JSON object"),
    ]:
        write_json_lines(path, [good, item])
        refused(scoring(folder, [path], NUMBERS), naming=["bad.jsonl, line 2", cause])
    trainer.refused(GPT2, NUMBERS, "--eval-tasks", path, naming="bad.jsonl, line 2", ranks=2)
    trainer.refused(GPT2, "--eval-tasks", id_tasks, naming=["--eval-tasks", "tokenizer"])
    path.write_text("\n")
    refused(scoring(folder, [path], NUMBERS), naming=["bad.jsonl", "empty"])
    refused(scoring(folder, [tmp_path / "absent.jsonl"], NUMBERS), naming="absent.jsonl")
    refused(scoring(folder, id_tasks * 2, NUMBERS), naming="two tasks named choice")
    refused(scoring(saved(bert_t5_bart.bert(), tmp_path / "bert"), id_tasks), naming="BERT")
    refused("eval", "--load", folder, naming=["--data-path", "--tasks"])


def test_the_tool_neither_overwrites_nor_exports_what_we_cannot_score(case, tmp_path, capsys):
    folder = case.folder.parent
    free_text = {"output_type": "generate_until", "doc_to_text": "context", "doc_to_target": "text"}
    configs = [str(folder / "choice.yaml"), write_task(folder, "free_text", free_text)]
    for output, cause in [(tmp_path / "new", "generate_until"), (folder / "tasks", "--overwrite")]:
        with pytest.raises(SystemExit, match="2"):
            export_tasks([*configs, "--output", str(output)])
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
