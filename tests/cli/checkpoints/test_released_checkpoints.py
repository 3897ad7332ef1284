"""Checkpoints that a release wrote, of every family and form, resume and export as they did then.

tests/data/checkpoints/README.md describes the archives.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.checkpoint_files import STORED
from support.program import run
from support.training import Log


def cases_in(archive):
    with tarfile.open(archive) as packed:
        paths = [Path(name) for name in packed.getnames()]
    return [(archive, path.parent.name) for path in paths if path.name == "expected.json"]


CASES = [case for archive in sorted(STORED.glob("release-*.tar.xz")) for case in cases_in(archive)]
assert CASES


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0].name.removesuffix('.tar.xz')}-{case[1]}")
def folder(request, tmp_path, monkeypatch):
    """The case's --save folder. Its flags name the token files in the working directory."""
    archive, name = request.param
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path / name


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_resuming_gives_the_losses_and_gradient_norms_of_the_release(folder, expected):
    run("train", expected["flags"], "--load", folder, "--save", folder)
    steps = Log.read(folder / "metrics.jsonl").steps
    assert steps
    for step, recorded in zip(steps, expected["steps"], strict=True):
        # Another processor may round differently.
        assert {key: step[key] for key in recorded} == pytest.approx(recorded, rel=1e-5)


def test_export_writes_the_config_and_tensors_of_the_release(folder, expected, tmp_path):
    output, recorded = tmp_path / "exported", expected["export"]
    run("export", "--load", folder, "--output", output, status=0 if recorded else 2)
    if not recorded:
        return  # transformers has no such model.
    config = json.loads((output / "config.json").read_text())
    # 0.1.0 did not yet list the files that a later export may replace.
    assert config == {"megalith_files": config["megalith_files"]} | recorded["config"]
    tensors = {
        name: [list(tensor.shape), hashlib.sha256(tensor.tobytes()).hexdigest()[:16]]
        for name, tensor in load_file(output / "model.safetensors").items()
    }
    assert tensors == recorded["tensors"]
