"""Every output against a file of the user's at its path, and against the signals that end it."""

import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass

import pytest
import sentencepiece

from support.program import command, refused, run
from support.tokenization import FORTUNES
from support.training import DEFAULTS, GPT2, to_argv

TRAIN = f"train {DEFAULTS} {GPT2} --num-layers 1 --train-iters 2 --threads 1 --data-path DATA"
TOKENIZER = f"tokenizer --input {FORTUNES / 'pets'} --vocab-size 400"
NULL = "--tokenizer-type NullTokenizer --vocab-size 9"


@dataclass
class Output:
    line: str  # Ends with the flag, whose value is `out`.
    similar: str  # A file of the user's that looks as much like the output as it can.
    file: str = "out"

    @property
    def flag(self):
        return self.line.split()[-1]


OUTPUTS = {
    "tokenizer": Output(f"{TOKENIZER} --output", "\n\x05notes"),
    "report": Output("report METRICS --output", "<!doctype html>\n<title>My page</title>"),
    "export": Output("export --load RUN --output", '{"model_type": "gpt2"}', "out/config.json"),
    "metrics": Output(f"{TRAIN} --metrics-file", '{"event":"click","iteration":1}\n'),
    "profile": Output(f"{TRAIN} --profile --profile-file", '{"device": "phone"}\n'),
    "flops": Output(f"{TRAIN} --flops-profile-step 1 --flops-profile-file", "--- Flops ---\n"),
    "csv": Output(f"{TRAIN} --ds-csv-dir", "900,mine\n", "out/Train_Samples_train_loss.csv"),
}


@pytest.fixture(scope="module")
def line_of(tmp_path_factory, corpus):
    """Fills in the inputs, which are those of one small run."""
    folder = tmp_path_factory.mktemp("outputs") / "run"
    inputs = {"DATA": corpus, "RUN": folder, "METRICS": folder / "metrics.jsonl"}

    def fill(*parts):
        return [inputs.get(word, word) for word in to_argv(*parts)]

    run(fill(TRAIN, "--save RUN"))
    return fill


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_an_output_replaces_only_its_own_kind(line_of, tmp_path, output):
    line, path = line_of(output.line, "out"), tmp_path / output.file
    path.parent.mkdir(exist_ok=True)
    path.write_text(output.similar)
    before = files_in(tmp_path)
    refused(line, naming=[output.flag, "--overwrite"])
    assert files_in(tmp_path) == before

    run(line, "--overwrite")
    assert output.similar.encode() not in path.read_bytes()
    os.utime(path, (0, 0))
    run(line)
    assert path.stat().st_mtime > 0
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("name", ["tokenizer", "report", "profile"])
def test_an_empty_file_is_replaced_and_a_link_is_followed(line_of, tmp_path, name):
    (tmp_path / "real").touch()
    (tmp_path / "out").symlink_to("real")
    run(line_of(OUTPUTS[name].line, "out"))
    assert (tmp_path / "out").is_symlink()
    assert (tmp_path / "real").read_bytes()


def test_not_even_overwrite_replaces_an_input_a_pipe_or_another_output(line_of, tmp_path):
    os.mkfifo("pipe")
    (tmp_path / "file").write_text("mine")
    run(line_of("export --load RUN --output model"))
    for line, naming in [
        ("report METRICS --output METRICS", "is the input"),
        ("export --load model --output model/", "is the input"),
        ("export --load RUN --output file", "is not a folder"),
        (f"{TOKENIZER} --output pipe", "pipe"),
        (f"{TRAIN} --metrics-file log --profile --profile-file ./log", "both name"),
    ]:
        refused(line_of(line, "--overwrite"), naming=naming)


def test_a_sentencepiece_model_from_elsewhere_is_not_an_earlier_output(line_of):
    sentencepiece.SentencePieceTrainer.train(
        input=FORTUNES / "pets",
        model_prefix="llama",
        model_type="bpe",
        byte_fallback=True,
        vocab_size=400,
        minloglevel=2,
    )
    refused(line_of(TOKENIZER, "--output llama.model"), naming="--overwrite")


def test_an_export_replaces_the_model_and_leaves_the_rest(line_of, tmp_path):
    line, out = line_of("export --load RUN --output out"), tmp_path / "out"
    run(line, "--max-shard-bytes", 50000)
    (out / "README.md").write_text("mine")
    run(line)
    names = {"README.md", "config.json", "generation_config.json", "model.safetensors"}
    assert set(os.listdir(out)) == names

    (out / "chat_template.jinja").write_text("added by hand")
    refused(line, naming="--overwrite")
    run(line, "--overwrite")
    assert set(os.listdir(out)) == names

    saved_again = json.loads((out / "config.json").read_text()) | {"transformers_version": "5.0.0"}
    (out / "config.json").write_text(json.dumps(saved_again))
    refused(line, naming="--overwrite")


def test_tensorboard_leaves_the_files_of_others(line_of, tmp_path):
    (tmp_path / "events.out.tfevents.1.host").write_text("of another program")
    before = files_in(tmp_path)
    run(line_of(TRAIN, "--tensorboard-dir . --ds-tensorboard-dir ."))
    assert before.items() < files_in(tmp_path).items()


def start_until_partial_output(line, folder):
    """Its standard input stays open, so a command that reads it waits."""
    process = subprocess.Popen(
        command(line),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: [signal.signal(number, signal.SIG_DFL) for number in SIGNALS],
    )
    while not any(folder.glob("*.partial")):
        assert process.poll() is None
        time.sleep(0.001)
    return process


SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
WAITING = {
    "tokenizer": "tokenizer --input - --vocab-size 400 --output out",
    "preprocess": f"preprocess --input - --output-prefix out {NULL}",
}


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
@pytest.mark.parametrize("line", WAITING.values(), ids=WAITING)
def test_a_signal_leaves_no_partial_output(tmp_path, line, number):
    with start_until_partial_output(line.split(), tmp_path) as process:
        process.send_signal(number)
        assert process.wait(60) == -number
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("line", WAITING.values(), ids=WAITING)
def test_the_next_command_removes_what_a_kill_left(tmp_path, line):
    with start_until_partial_output(line.split(), tmp_path) as process:
        process.kill()
    of_a_live_process = tmp_path / f"out.{os.getpid()}.partial"
    of_a_live_process.touch()
    run(line.split(), input="", status=2)
    assert list(tmp_path.iterdir()) == [of_a_live_process]


@pytest.fixture(scope="module")
def deep_model(line_of, tmp_path_factory):
    """Its thousand tensors, in a file each, keep an export busy."""
    folder = tmp_path_factory.mktemp("deep")
    run(line_of(TRAIN, "--num-layers 90 --hidden-size 8 --train-iters 1 --save", folder))
    return folder


@pytest.mark.parametrize("exists", [False, True], ids=["new folder", "empty folder"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_export_leaves_no_partial_output(deep_model, tmp_path, number, exists):
    """What a kill leaves, the next export removes."""
    line, out = ["export", "--load", deep_model, "--output", "out"], tmp_path / "out"
    if exists:
        out.mkdir()
    with start_until_partial_output(
        [*line, "--max-shard-bytes", 1], out if exists else tmp_path
    ) as process:
        process.send_signal(number)
        assert process.wait(60) == -number
    if number == signal.SIGKILL:
        run(line)
    else:
        assert not files_in(out)
    assert not list(tmp_path.rglob("*.partial"))
