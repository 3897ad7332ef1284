"""eval on many ranks, and eval, generate and export on a checkpoint that many ranks wrote."""

import json
import shutil

import numpy as np
import pytest

from support import ranks
from support.checkpoint_files import flip
from support.inference import NUMBERS
from support.program import run
from support.token_files import write_tokens
from support.training import DEFAULTS, GPT2, LLAMA, VOCABULARY, latest, to_argv

TENSOR = "--tensor-model-parallel-size 2"
PIPELINE = "--pipeline-model-parallel-size 2"
ULYSSES = "--ds-sequence-parallel-size 2"

# Many short micro-batches, files that end in the middle of a sample, and an uneven last round.
LENGTHS = [500, 2, 131]
SAMPLES = "--seq-length 7 --micro-batch-size 2"


@pytest.fixture(scope="module", params=[GPT2, LLAMA], ids=["gpt2", "llama"])
def folders(request, corpus, tmp_path_factory):
    """The same weights as one process saves them, and as eight ranks do."""
    whole, split = tmp_path_factory.mktemp("whole"), tmp_path_factory.mktemp("split")
    common = [*to_argv(DEFAULTS, "--data-path", corpus)]
    run("train", common, [*to_argv(request.param, "--init-method-std 0.2 --save", whole)])
    layout = f"{TENSOR} {PIPELINE} --zero-stage 3"
    unchanged = to_argv("--train-iters 1 --lr 0 --finetune --load", whole, "--save", split, layout)
    ranks.run(8, "train", common, [*unchanged])
    return whole, split


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ids")
    generator = np.random.default_rng(0)
    return [
        write_tokens(folder / f"ids_{length}", [generator.integers(VOCABULARY, size=length)])
        for length in LENGTHS
    ]


def scoring(folder, files, flags=""):
    return ["eval", *to_argv("--json --load", folder, "--data-path", files, SAMPLES, flags)]


@pytest.fixture(scope="module")
def score(folders, files):
    return json.loads(run(scoring(folders[0], files)).stdout)


@pytest.mark.parametrize(
    ("count", "layout"),
    [
        (3, "--zero-stage 3"),
        (3, "--zero-stage 3 --micro-batch-size 1000"),
        (4, f"{PIPELINE} --num-layers-per-virtual-pipeline-stage 1"),
        (8, f"{TENSOR} --sequence-parallel {ULYSSES} --zero-stage 3 --micro-batch-size 3"),
        (4, "--context-parallel-size 2 --micro-batch-size 1000"),
    ],
    ids=["data", "idle_ranks", "pipeline", "tensor_and_ulysses", "context"],
)
def test_any_layout_scores_each_target_once(folders, files, score, count, layout):
    ours = json.loads(ranks.run(count, scoring(folders[1], files, layout)).stdout)
    assert ours["tokens"] == sum(LENGTHS) - len(LENGTHS)
    assert ours["loss"] == pytest.approx(score["loss"], rel=1e-6)


def test_one_process_uses_the_checkpoint_of_many_ranks(folders, files, score, tmp_path):
    listed = json.loads((latest(folders[1]) / "manifest.json").read_text())["weights"]
    assert max(entry["boxes"] for entry in listed.values()) > 1
    assert json.loads(run(scoring(folders[1], files)).stdout) == score

    prompt = ["--prompt", "1 2 3", *to_argv("--max-new-tokens 20 --temperature 0", NUMBERS)]
    texts = [run("generate", "--load", folder, prompt).stdout for folder in folders]
    assert texts[0].strip() and texts[0] == texts[1]

    for folder in folders:
        run("export", "--load", folder, "--output", tmp_path / folder.name)
    exported = [(tmp_path / folder.name / "model.safetensors").read_bytes() for folder in folders]
    assert exported[0] == exported[1]


def test_all_ranks_refuse_a_file_that_one_finds_damaged(folders, files, tmp_path):
    copy = shutil.copytree(latest(folders[1]), tmp_path / "copy")
    path = copy / "weights-00000.safetensors"
    flip(path)
    ranks.refused(3, scoring(copy, files), naming=[path.name, "checksum"])
