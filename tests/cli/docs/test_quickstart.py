"""The README's first command."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ranks
from support.html_report import Page
from support.program import ROOT

SCRIPT = ROOT / "scripts" / "quickstart.sh"


def test_help_prints_the_usage_and_starts_nothing():
    printed = ranks.launch([SCRIPT, "--help"]).stdout
    assert printed.startswith("Usage: scripts/quickstart.sh") and printed.endswith("quickstart/.\n")


def test_a_missing_text_is_looked_for_in_the_callers_folder(tmp_path):
    done = ranks.launch([SCRIPT, "absent.txt"], status=2, cwd=tmp_path)
    assert str(tmp_path / "absent.txt") in done.stderr


def test_an_empty_argument_is_not_the_callers_folder(tmp_path):
    assert "no file or folder" in ranks.launch([SCRIPT, ""], status=2, cwd=tmp_path).stderr


def test_it_learns_english_and_ends_with_text_and_a_report():
    done = subprocess.run([SCRIPT], capture_output=True, encoding="utf-8", timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    page = Path(re.search(r"Open (.+) in a browser.*\n$", done.stderr)[1]).read_text("utf-8")
    shutil.rmtree(ROOT / re.search(r"The model is in (quickstart/\S+)/model", done.stderr)[1])

    validations = dict(re.findall(r"loss at iteration (\d+).* lm loss value: (\S+)", done.stdout))
    losses = [float(loss) for loss in validations.values()]
    assert losses[-1] < losses[0] - 0.3
    text = done.stdout[done.stdout.index("The best way to") :]
    assert len(text.split()) > 20
    (plotted,) = Page(page).runs
    assert plotted["summary"]["best_validation"] == pytest.approx(min(losses), rel=1e-5)
