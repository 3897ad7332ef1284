"""Checkpoints and token files as NumPy arrays, from the installed wheel."""

import numpy as np
import pytest
from safetensors import safe_open

from support.token_files import preprocess_ids
from support.training import LLAMA, assembled, latest, saving

JOB = [LLAMA, "--num-layers 2 --seq-length 8 --train-iters 1"]


@pytest.mark.parametrize(
    ("count", "flags"),
    [
        (1, ""),
        (2, "--tensor-model-parallel-size 2"),
        (2, "--zero-stage 3 --bf16 --bf16-optimizer-state"),
    ],
)
def test_tensors_are_those_that_safetensors_reads(installed, trainer, count, flags):
    folder = trainer.folder / "run"
    trainer.train(JOB, flags, saving(folder), ranks=count)
    code = """
        import numpy as np
        weights, state = megalith.load_weights("run"), megalith.load_optimizer_state("run")
        np.savez("weights", **weights)
        np.savez("optimizer", **state)
        for name, whole in weights.items():
            assert weights.shape(name) == whole.shape
            for rows, columns in np.s_[1:, -9:40], np.s_[-200:200, :], np.s_[5:2, :]:
                assert np.array_equal(weights.read(name, rows, columns), whole[rows, columns])
        assert "other" not in weights and weights.get("other") is None"""
    installed.run(code, cwd=trainer.folder)
    for group in "weights", "optimizer":
        ours, theirs = np.load(trainer.folder / f"{group}.npz"), assembled(folder, group)
        assert set(ours) == set(theirs)
        for name, tensor in theirs.items():
            np.testing.assert_array_equal(ours[name], tensor.numpy(), strict=True)
    with safe_open(next(latest(folder).glob("optimizer-*")), "pt") as file:
        types = {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
    assert ("BF16" in types) == ("bf16" in flags)


def test_only_what_is_asked_for_is_read_and_damage_is_named(installed, trainer):
    folder = trainer.folder / "run"
    trainer.train(JOB, saving(folder))
    code = """
        def attempt(path="run", **options):
            try:
                return len(megalith.load_weights(path, **options))
            except ValueError as error:
                return str(error)
        with open(flags[0], "r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(b"oops")
            file.flush()
            results = [attempt(), attempt(verify=True)]
            file.truncate(1000)
        report([*results, attempt(), attempt("nowhere")])"""
    file = latest(folder) / "weights-00000.safetensors"
    unread, changed, cut, absent = installed.result(code, file, cwd=trainer.folder)
    assert isinstance(unread, int) and unread > 10
    assert file.name in changed and file.name in cut and "nowhere holds no checkpoint" in absent


@pytest.mark.parametrize("eod", [256, 70000])
def test_documents_are_those_that_were_written(installed, tmp_path, eod):
    documents = [[1, 2, 3, eod], [eod - 1, eod], [*range(200), eod]]
    prefix = preprocess_ids(tmp_path / "ids", documents, eod)
    code = """
        documents = megalith.load_documents(flags[0])
        report({
            "all": [ids.tolist() for ids in documents],
            "some": [ids.tolist() for ids in (documents[-1], *documents[1::-1])],
            "counts": [len(documents), documents.token_count, documents.length(1)],
            "type": str(documents[0].dtype),
        })"""
    assert installed.result(code, prefix) == {
        "all": documents,
        "some": documents[::-1],
        "counts": [3, 207, 2],
        "type": "int64",
    }
    assert "ValueError" in installed.run(code, tmp_path / "absent", status=1).stderr
