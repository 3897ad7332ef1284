"""megalith report: the data in the page, the text in it, and the files that it takes."""

import gzip
import json
import math
import re
import statistics
import subprocess

import pytest

from support.html_report import Page
from support.program import refused, run
from support.training import GPT2, Log, latest, saving

HOSTILE = """</script><script>document.title = "run"</script><!--<script> '"&amp; {data} \\u003c"""
DIAGNOSIS_TEXTS = ["problem", "layer", "finding", "command"]


def step(iteration, **changes):
    usual = {"lm_loss": 1000 / (200 + iteration), "grad_norm": 0.5, "skipped": False}
    return {"iteration": iteration, **usual, "consumed_tokens": 256 * iteration, **changes}


def steps(first, last, **changes):
    return [step(iteration, **changes) for iteration in range(first, last + 1)]


def event(name, **fields):
    return {"event": name, **fields}


def text_of(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


@pytest.fixture
def metrics(tmp_path):
    """Writes a metrics file from its lines, its text or its bytes."""

    def write(content, name="metrics.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = text_of(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def output(tmp_path):
    return tmp_path / "pages" / "report.html"


@pytest.fixture
def report(output):
    def write(*arguments, **options):
        run("report", *arguments, "--output", output, **options)
        return Page(output.read_text(encoding="utf-8"))

    return write


def losses(table):
    return dict(zip(table["iteration"], table["curves"]["lm_loss"]["mean"], strict=True))


def test_a_resumed_run_is_plotted_from_its_save_folder(trainer, tmp_path, report):
    folder = tmp_path / "tiny"
    flags = GPT2, "--fp16 --initial-loss-scale 1024 --train-range-to-skip 3 3 --split 9,1"
    flags += "--eval-iters 1 --eval-interval 2 --train-iters 6 --load", folder, saving(folder)
    run("train", trainer.arguments(flags, "--exit-interval 4"))
    run("train", trainer.arguments(flags))
    log = Log.read(folder / "metrics.jsonl")

    (plotted,) = report(folder).runs
    assert plotted["name"] == "tiny"
    curves = plotted["steps"]["curves"]
    keys = "lm_loss grad_norm learning_rate loss_scale tokens_per_second peak_memory_bytes"
    assert set(curves) == set(keys.split())
    for key, curve in curves.items():
        expected = [value and pytest.approx(value, rel=1e-6) for value in log.column(key)]
        assert curve["mean"] == expected, key
    assert plotted["steps"]["consumed_tokens"] == log.column("consumed_tokens")
    assert plotted["steps"]["skipped"] == [0, 0, 1, 0, 0, 0]
    validations = {line["iteration"]: line["lm_loss"] for line in log.events("validation")}
    assert losses(plotted["validations"]) == pytest.approx(validations, rel=1e-6)
    assert [(seam["kind"], seam["after_iteration"]) for seam in plotted["seams"]] == [
        ("restart", 4)
    ]
    rates = [rate for rate in log.column("tokens_per_second") if rate]
    assert plotted["summary"] == {
        "status": "finished",
        "reason": "",
        "iterations": 6,
        "tokens": 6 * 8 * 32,
        "last_loss": log.steps[-1]["lm_loss"],
        "best_validation": min(validations.values()),
        "tokens_per_second": statistics.median(rates),
        "seconds": pytest.approx(sum(log.column("elapsed_ms")) / 1000),
        "peak_memory_bytes": max(log.column("peak_memory_bytes")),
        "skipped": 1,
        "restarts": 1,
        "rollbacks": 0,
    }


def test_the_final_validation_is_plotted_separately(metrics, report):
    periodic = [*steps(1, 4), event("validation", iteration=4, lm_loss=5)]
    for mark in [{"final_draw": True}, {}]:  # Older files have none.
        (plotted,) = report(
            metrics([*periodic, event("validation", iteration=4, lm_loss=3, **mark)])
        ).runs
        assert (losses(plotted["validations"]), losses(plotted["final_draws"])) == ({4: 5}, {4: 3})
        assert plotted["summary"]["best_validation"] == 5


def test_after_a_restart_each_step_has_its_newer_value(metrics, report):
    before = [
        *steps(1, 10, lm_loss=5),
        event("validation", iteration=10, lm_loss=5),
        *steps(11, 13, lm_loss=9, skipped=True),
        event("validation", iteration=13, lm_loss=1),
        event("corpus_validation", iteration=13, corpus="dropped", lm_loss=1),
        event("end", status="failed", after_iteration=13, reason="a rank died"),
        event("restart", after_iteration=10),
        event("validation", iteration=10, lm_loss=6),
    ]
    (evaluated,) = report(metrics(before)).runs
    assert losses(evaluated["validations"]) == {10: 6, 13: 1}
    assert evaluated["summary"]["iterations"] == 13

    (plotted,) = report(metrics(before + steps(11, 12, lm_loss=4))).runs
    assert losses(plotted["steps"]) == dict.fromkeys(range(1, 11), 5) | {11: 4, 12: 4}
    assert losses(plotted["validations"]) == {10: 6}
    assert plotted["corpora"] == []
    assert plotted["seams"] == [
        {"kind": "restart", "after_iteration": 10, "reached": 13, "reason": "a rank died"}
    ]
    assert (plotted["summary"]["status"], plotted["summary"]["skipped"]) == ("", 0)


def test_a_restart_after_a_spike_is_a_rollback(metrics, report):
    lines = [
        *steps(1, 7),
        event("spike", iteration=7, measure="grad_norm", value=80.5, median=0.5),
        event("restart", after_iteration=4),
        *steps(5, 8),
        event("an event of a later version", iteration="any"),
        event("restart", after_iteration=8),
    ]
    (plotted,) = report(metrics(lines)).runs
    reason = "grad_norm was 80.5 at iteration 7, against a median of 0.5"
    assert plotted["seams"] == [
        {"kind": "rollback", "after_iteration": 4, "reached": 7, "reason": reason},
        {"kind": "restart", "after_iteration": 8, "reached": 8, "reason": ""},
    ]
    assert (plotted["summary"]["rollbacks"], plotted["summary"]["restarts"]) == (1, 1)


def test_other_losses_and_corpora_have_curves(metrics, report):
    lines = [
        step(1, sop_loss=0.75, moe_loss=0.25, expert_loads=[[3, 5]]),
        event("corpus_validation", iteration=1, corpus="wiki", lm_loss=2),
        event("corpus_validation", iteration=1, corpus="code", lm_loss=3),
        event("test", iteration=1, lm_loss=4),
    ]
    (plotted,) = report(metrics(lines)).runs
    curves = plotted["steps"]["curves"]
    assert (curves["sop_loss"], curves["moe_loss"]) == ({"mean": [0.75]}, {"mean": [0.25]})
    corpora = {corpus["name"]: losses(corpus["table"]) for corpus in plotted["corpora"]}
    assert corpora == {"wiki": {1: 2}, "code": {1: 3}}
    assert losses(plotted["tests"]) == {1: 4}


def test_downsampling_keeps_the_mean_and_extremes_of_finite_values(metrics, report):
    values = [2, 7, 3, None, 5, 1, math.nan, math.inf, -math.inf, 4]
    lines = [step(i, lm_loss=value, skipped=i in (7, 8)) for i, value in enumerate(values, 1)]
    table = report(metrics(lines), "--max-points", 4).runs[0]["steps"]
    assert (table["first"], table["iteration"]) == ([1, 4, 7, 10], [3, 6, 9, 10])
    assert (table["count"], table["skipped"]) == ([3, 3, 3, 1], [0, 0, 2, 0])
    assert table["curves"]["lm_loss"] == {
        "mean": [4, 3, None, 4],
        "low": [2, 1, None, 4],
        "high": [7, 5, None, 4],
        "peak_at": [2, 5, 0, 10],
    }


def test_a_million_steps_make_a_small_page_that_keeps_a_spike(metrics, report, output):
    line = '{{"iteration":{},"lm_loss":{},"consumed_tokens":{}}}\n'.format
    unusual = {654_321: 40, 123_456: 0.125}
    text = "".join(line(i, unusual.get(i, 2 + i % 7), i << 22) for i in range(1, 10**6 + 1))
    (plotted,) = report(metrics(text)).runs
    assert output.stat().st_size < 400_000
    curve = plotted["steps"]["curves"]["lm_loss"]
    assert max(zip(curve["high"], curve["peak_at"], strict=True)) == (40, 654_321)
    assert min(curve["low"]) == 0.125
    assert sum(plotted["steps"]["count"]) == 10**6
    assert plotted["summary"]["tokens"] == 10**6 << 22


def test_layers_keep_their_highest_norms_and_scores_their_curves(metrics, report):
    def measured(iteration, gradient):
        layers = [{"name": "embedding", "weight_norm": 2}, {"name": "head", "grad_norm": gradient}]
        return [step(iteration), event("layer_norms", iteration=iteration, layers=layers)]

    def scored(iteration, acc):
        return event("task", iteration=iteration, task="piqa", items=9, acc=acc, word_perplexity=3)

    lines = [*measured(1, 1), *measured(2, 7), scored(2, 0.25), *measured(3, 99), scored(3, 0)]
    lines += [event("diagnosis", iteration=3, layer="head", samples=[{"sample": 5, "loss": None}])]
    lines += [
        event("restart", after_iteration=2),
        *measured(3, 4),
        *measured(4, None),
        scored(4, 1),
    ]
    (plotted,) = report(metrics(lines + measured(5, 3)), "--max-points", 3).runs
    layers = plotted["layers"]
    assert (layers["names"], layers["iteration"]) == (["embedding", "head"], [2, 4, 5])
    assert layers["norms"]["grad_norm"] == [[None] * 3, [7, -1, 3]]
    assert layers["norms"]["weight_norm"] == [[2] * 3, [None] * 3]
    (score,) = plotted["scores"]
    assert (score["task"], score["metric"], score["last"]) == ("piqa", "acc", 1)
    assert (score["table"]["iteration"], score["table"]["curves"]["score"]) == (
        [2, 4],
        {"mean": [0.25, 1]},
    )
    (diagnosis,) = plotted["diagnoses"]
    assert (diagnosis["layer"], diagnosis["samples"]) == ("head", [{"sample": 5, "loss": None}])


def test_branches_and_settings_come_from_the_checkpoints(trainer, tmp_path, report, output):
    def train(name, *flags):
        job = [GPT2, "--num-layers 1 --train-iters 6 --save-interval 2 --save", tmp_path / name]
        run("train", trainer.arguments(job, "--log-interval 100", flags))

    train("parent")
    train("twin")
    train("child", "--log-interval 5 --load", tmp_path / "parent" / "iter_0000002")
    train("grandchild", "--load", tmp_path / "child", "--load-tag iter_0000004")
    folders = [tmp_path / name for name in ("twin", "grandchild", "child", "parent")]
    stranger = tmp_path / "parent" / "other.jsonl"
    stranger.write_text(text_of(steps(1, 6)))
    runs = report(folders, stranger).runs
    branches = [{"parent": 2, "after_iteration": 4}, {"parent": 3, "after_iteration": 2}]
    assert [each.get("branch") for each in runs] == [None, *branches, None, None]
    settings = [{"--log-interval": value} for value in ("100", "100", "5", "100")]
    assert [each.get("settings") for each in runs] == [*settings, None]

    slide = "smoothing.value = 1; smoothing.oninput();"
    page = in_browser(output, slide)
    assert {"--log-interval", "from child at 4", "2 steps"} <= set(page.text)
    raw, smooth = (
        [[[*map(float, point.split(","))] for point in line[1:-2].split()] for line in lines[:4]]
        for lines in (outlines(page, "line faint"), outlines(page, "line smoothed"))
    )
    for _, grandchild, child, parent in raw, smooth:
        assert (child[0], grandchild[0]) == (parent[1], child[2])
    heights = [y for _, y in raw[3]]
    averages = [statistics.fmean(heights[:n], [2**i for i in range(n)]) for n in range(1, 7)]
    assert [y for _, y in smooth[3]] == pytest.approx(averages, abs=0.11)

    (latest(tmp_path / "twin") / "manifest.json").write_text("{")
    assert "lacks the settings" in run("report", folders, "--output", output).stderr


def hostile_run(metrics):
    lines = [
        step(1),
        event("corpus_validation", iteration=1, corpus=HOSTILE, lm_loss=2),
        event("task", iteration=1, task=HOSTILE, **{HOSTILE: 0.5}),
        event("layer_norms", iteration=1, layers=[{"name": HOSTILE, "activation_rms": 1}]),
        event("diagnosis", iteration=1, **dict.fromkeys(DIAGNOSIS_TEXTS, HOSTILE)),
        event("end", status=HOSTILE, reason=HOSTILE),
    ]
    return [metrics(lines), "--names", HOSTILE]


def test_names_are_escaped_and_the_page_is_self_contained(metrics, report, output):
    plain = report(metrics([step(1)]))
    page = report(hostile_run(metrics))
    assert page.elements == plain.elements
    (plotted,) = page.runs
    assert plotted["name"] == plotted["corpora"][0]["name"] == HOSTILE
    assert plotted["summary"]["reason"] == HOSTILE
    assert "<!--" not in output.read_text()
    links = [found[key] for _, found in page.elements for key in ("src", "href") if key in found]
    assert links == ["data:,"]
    assert re.findall(r"https?://[^\"]*", output.read_text()) == ["http://www.w3.org/2000/svg"]


def test_bytes_that_are_not_utf8_are_replaced(metrics, report):
    line = b'{"event":"corpus_validation","iteration":1,"corpus":"caf\xe9 \\"NaN","lm_loss":NaN}'
    files = [metrics(line, name) for name in ("run\udcfe.jsonl", "run\udcff.jsonl")]
    runs = report(files, errors="replace").runs
    assert [each["name"] for each in runs] == ["run\ufffd", "run\ufffd (2)"]
    assert runs[0]["corpora"][0]["name"] == 'caf\ufffd "NaN'


def test_runs_are_named_by_what_tells_their_paths_apart(metrics, report, tmp_path):
    names = ["a/run/metrics.jsonl", "b/run/metrics.jsonl", "a/lr3.jsonl", "b/lr3.jsonl", "x.jsonl"]
    files = [metrics([step(1)], name) for name in names]
    runs = report(files, "x.jsonl", cwd=tmp_path).runs
    assert [each["name"] for each in runs] == ["a/run", "b/run", "a/lr3", "b/lr3", "x", "x (2)"]


SAVED_FORMS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: text.replace("\n", "\n \n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "through pandas": lambda text: text.replace('"iteration": 2', '"event":null,"iteration":2.0'),
    "zeros after a crash": lambda text: text + "\0" * 100,
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_reads_the_same_however_it_was_saved(metrics, report, form):
    text = text_of(steps(1, 3))
    assert report(metrics(SAVED_FORMS[form](text))).runs == report(metrics(text)).runs


@pytest.mark.parametrize("written", [1, 5, 14, 30, -2])
def test_a_line_that_is_being_written_is_left_out(metrics, output, written):
    path = metrics(text_of(steps(1, 2)) + text_of([step(3)])[:written])
    assert "line 3: the last line is only half" in run("report", path, "--output", output).stderr
    assert Page(output.read_text()).runs[0]["steps"]["iteration"] == [1, 2]


def test_an_empty_file_is_a_run_that_has_not_begun(metrics, output):
    assert "no iterations yet" in run("report", "--output", output, metrics("")).stderr
    (plotted,) = Page(output.read_text()).runs
    assert (plotted["steps"], plotted["summary"]["last_loss"]) == (None, None)


@pytest.mark.parametrize(
    ("rest", "naming"),
    [
        ('{"iteration": 2, "lm_lo\n{"iteration": 3}\n', "not one whole JSON object"),
        ('{"iteration": 2,}\n', "not one whole JSON object"),
        ("iteration,loss\n", "not one whole JSON object"),
        ('{"a":' * 5000 + "1" + "}" * 5000, "not one whole JSON object"),
        ('{"text": "a corpus"}\n', 'no "iteration"'),
        ('{"iteration": -1}\n', "not -1"),
        ('{"iteration": 2.5}\n', "not 2.5"),
        ('{"iteration": 1e30}\n', "not 1e+30"),
        ('{"iteration": 2, "lm_loss": "low"}\n', '"lm_loss" must be a number or null, not "low"'),
        ('{"event": "layer_norms", "iteration": 1, "layers": [1]}\n', "must be an object"),
        ('{"event": "diagnosis", "iteration": 1, "samples": [{}]}\n', 'no "sample"'),
        ('{"event": "restart"}\n', 'no "after_iteration"'),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_refused_and_the_older_page_stays(metrics, report, output, rest, naming):
    good = metrics([step(1)], "good.jsonl")
    report(good)
    before = output.read_bytes()
    bad = metrics(text_of([step(1)]) + rest)
    refused("report", good, bad, "--output", output, naming=[f"{bad}, line 2: ", naming])
    assert list(output.parent.iterdir()) == [output]
    assert output.read_bytes() == before


def test_the_page_replaces_no_other_file(metrics, tmp_path):
    path, other = metrics([step(1)]), metrics([step(1)], "other.jsonl")
    (tmp_path / "link.html").symlink_to(path)
    for output in (path, tmp_path / "link.html"):
        refused("report", tmp_path, "--output", output, naming=f"is the input {path}")
    refused("report", path, "--output", other, naming="is not a report")
    refused("report", path, "--output", tmp_path, naming="is a folder")
    assert path.read_text() == other.read_text() == text_of([step(1)])


def test_bad_arguments_are_refused(metrics, tmp_path, output):
    refused("report", "--output", output, naming="needs a metrics file")
    refused("report", tmp_path, "--output", output, naming=f"{tmp_path} holds no metrics.jsonl")
    refused("report", tmp_path / "absent", "--output", output, naming="absent: No such file")
    path = metrics([step(1)])
    refused("report", path, naming="--output")
    refused("report", path, "--names", "a", "b", "--output", output, naming="it has 2 for 1")
    assert not output.parent.exists()


def in_browser(output, script=""):
    """The page as a browser has drawn it, after running `script` there."""
    copy = output.with_name("drawn.html")
    copy.write_text(
        output.read_text().replace("</body>", f'<script type="module">{script}</script>')
    )
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    browser += [
        *offline,
        f"--user-data-dir={output.parent / 'profile'}",
        "--dump-dom",
        copy.as_uri(),
    ]
    return Page(subprocess.run(browser, capture_output=True, text=True, timeout=600).stdout)


def chart_titles(page):
    return [found["aria-label"] for tag, found in page.elements if tag == "svg"]


def outlines(page, name):
    return [found["d"] for tag, found in page.elements if tag == "path" and found["class"] == name]


def test_a_browser_draws_the_charts_and_shows_names_as_text(metrics, report, output):
    lines = [*steps(1, 4), event("restart", after_iteration=4), step(5, lm_loss=None, skipped=True)]
    other = metrics(lines + steps(6, 9), "other.jsonl")
    report(other, hostile_run(metrics)[0], "--names", "other", HOSTILE)
    page = in_browser(output)

    # After the loss come a heat map and a corpus. The constant gradient norm is in a table.
    assert chart_titles(page) == ["Loss", HOSTILE, HOSTILE]
    assert "Gradient norm (before clipping)" in page.text
    assert "2 runs · Megalith report" in page.text
    # The legend, the two charts, the summary's three, two tables' heads and the diagnosis' five.
    assert page.text.count(HOSTILE) == 13
    assert f"{HOSTILE} · {HOSTILE}" in page.text
    drawn = [(found["class"], found["d"]) for tag, found in page.elements if tag == "path"]
    first = dict(reversed(drawn))
    assert [len(piece.split()) for piece in first["line"].split("M")[1:]] == [4, 4]
    assert first["restart"].count("M") == first["skipped"].count("M") == 1
    assert not any("NaN" in outline for _, outline in drawn)
