"""The examples of BERT, T5 and BART run, cut short by the flags that they pass on."""

import os
import subprocess

import pytest

from support.program import MEGALITH, ROOT
from support.training import Log


@pytest.mark.parametrize("name", ["bert", "t5", "bart", "molecules"])
def test_an_example_script_runs_and_its_loss_falls(tmp_path, name):
    argv = [ROOT / "examples" / f"{name}.sh", tmp_path / "a folder", "--train-iters", "30"]
    done = subprocess.run(
        argv, capture_output=True, text=True, env=os.environ | {"MEGALITH": str(MEGALITH)}
    )
    assert done.returncode == 0, done.stderr
    losses = Log.read(tmp_path / "a folder" / "model" / "metrics.jsonl").column("lm_loss")
    assert losses[-1] < losses[0] - 0.3
