"""The inspect command, on whole and damaged checkpoints and token files."""

import json
import struct

import pytest

from support.checkpoint_files import flip
from support.program import ROOT, refused, run
from support.token_files import write_tokens
from support.training import GPT2, latest, weights


def findings(*arguments, status=0):
    return json.loads(run("inspect", "--json", *arguments, status=status).stdout)


def test_a_checkpoint_is_described_and_each_damaged_file_is_named(trainer, tmp_path):
    folder = tmp_path / "run"
    trainer.train(GPT2, "--num-layers 1 --train-iters 2 --save-interval 1 --save", folder)
    found = findings(folder)
    assert found["ok"] and found["kind"] == "checkpoint" and found["path"] == str(latest(folder))
    assert (found["iteration"], found["iterations"]) == (2, [1, 2])
    assert (found["consumed_samples"], found["consumed_tokens"]) == (16, 16 * 32)
    assert found["parameters"] == sum(tensor.numel() for tensor in weights(folder).values())
    assert found["optimizer_state"] and found["model"]["hidden"] == 64
    lines = [line.split() for line in run("inspect", folder / "iter_0000001").stdout.splitlines()]
    assert ["iteration", "1"] in lines and ["ok", "yes"] in lines

    names = ["optimizer-00000.safetensors", "weights-00000.safetensors", "weights.index"]
    flipped, cut, lost = (latest(folder) / name for name in names)
    flip(flipped)
    cut.write_bytes(cut.read_bytes()[:-4])
    lost.unlink()
    refused("inspect", folder, naming=[flipped, cut, lost])
    found = findings(folder, status=2)
    assert not found["ok"] and len(found["problems"]) == 3
    (latest(folder) / "manifest.json").write_text("{")
    assert "manifest.json" in findings(folder, status=2)["problems"][0]
    assert findings(folder / "iter_0000001" / "manifest.json")["ok"]


@pytest.mark.parametrize("ending", ["", ".bin", ".idx"])
def test_megatrons_token_file_is_described(ending):
    golden = ROOT / "tests" / "data" / "megatron"
    lines = (golden / "corpus_c.jsonl").read_text().splitlines()
    documents = [json.loads(line)["sentences"] for line in lines]
    sentences = [sentence for document in documents for sentence in document]
    found = findings(golden / f"corpus_c_text_sentence{ending}")
    assert found["ok"] and found["kind"] == "tokens" and found["warnings"] == []
    assert (found["documents"], found["sequences"]) == (len(documents), len(sentences))
    assert found["tokens"] == sum(map(len, sentences))
    assert found["largest_id"] == max(map(max, sentences))
    assert found["longest_document"] == max(sum(map(len, document)) for document in documents)


def test_damage_in_the_middle_of_a_token_file_is_found(tmp_path):
    prefix = write_tokens(tmp_path / "corpus", [[1, 2], [3, 400, 5], [6]])
    index, tokens = prefix.with_suffix(".idx"), prefix.with_suffix(".bin")
    refused("inspect", prefix, "--vocab-size", 100, naming=[tokens, "id 400"])
    content = bytearray(index.read_bytes())
    struct.pack_into("<i", content, 34 + 4, 2)
    index.write_bytes(content)
    refused("inspect", prefix, naming=[index, "sequence 1"])
    tokens.write_bytes(tokens.read_bytes()[:-1])
    refused("inspect", prefix, naming=[tokens, "cut off"])


def test_a_path_that_is_no_checkpoint_or_token_file_is_refused(tmp_path):
    refused("inspect", naming="needs the path")
    refused("inspect", tmp_path, naming=[tmp_path, "no iter_ folder"])
    refused("inspect", tmp_path / "nothing", naming=[tmp_path / "nothing"])
    refused("inspect", "one", "two", naming="one path")
