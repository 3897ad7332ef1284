"""Token files that lack upstream's EOD tokens, change during a job, or are of another format."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from support import ranks
from support.background_jobs import started
from support.program import MEGALITH, command, error_naming, refused, run
from support.token_files import write_index, write_sentences, write_tokens
from support.training import EOD, LLAMA, Log, latest, resuming, stored_bytes

SMALL = [LLAMA, "--num-layers 1 --threads 1"]


def random_documents(most_sentences, may_be_empty):
    random = np.random.default_rng(1)
    counts = random.integers(0 if may_be_empty else 1, most_sentences + 1, 200)
    return [
        [list(random.integers(EOD, size=random.integers(1, 9))) for _ in range(n)] for n in counts
    ]


def write_with_and_without_defect(folder, documents):
    """Both have an eod after each document, but upstream's index does not count it."""
    ended = [[*document[:-1], [*document[-1], EOD]] if document else [] for document in documents]
    sound, faulty = (write_sentences(folder / name, ended) for name in ("sound", "faulty"))
    lengths = [len(sentence) for document in documents for sentence in document]
    write_index(faulty, lengths, sentence_counts=list(map(len, documents)))
    return sound, faulty


@pytest.mark.parametrize("most_sentences", [1, 3])
@pytest.mark.parametrize("may_be_empty", [False, True])
def test_an_index_without_eods_is_read_correctly(trainer, tmp_path, most_sentences, may_be_empty):
    documents = random_documents(most_sentences, may_be_empty)
    sound, faulty = write_with_and_without_defect(tmp_path, documents)
    job = [SMALL, "--split 8,2 --count 80 --data-path"]
    assert trainer.samples(job, faulty) == trainer.samples(job, sound)


def test_the_megatron_order_reads_as_listed_and_a_resumed_run_as_it_began(trainer, tmp_path):
    documents = random_documents(1, may_be_empty=False)
    sound, faulty = write_with_and_without_defect(tmp_path, documents)
    listed = shutil.copy(faulty.with_suffix(".idx"), tmp_path / "listed.idx").with_suffix("")
    count = sum(len(document[0]) for document in documents)
    np.fromfile(faulty.with_suffix(".bin"), np.uint16)[:count].tofile(listed.with_suffix(".bin"))
    job = [SMALL, "--data-order megatron --count 40 --data-path"]
    assert trainer.samples(job, faulty) == trainer.samples(job, listed)

    # A new run resumes with the data that it began with.
    job = [SMALL, "--train-iters 4 --data-path"]
    parts = [job, faulty, resuming(tmp_path / "run"), "--exit-interval 2"]
    trainer.train(parts)
    assert (
        trainer.train(parts).steps[-1]["lm_loss"] == trainer.train(job, sound).steps[-1]["lm_loss"]
    )


@pytest.fixture
def data(tmp_path, corpus):
    for suffix in ".bin", ".idx":
        shutil.copy(f"{corpus}{suffix}", tmp_path / f"data{suffix}")
    return tmp_path / "data"


def cut(path):
    path.write_bytes(b"")


def rewrite(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


@pytest.mark.parametrize(
    ("change", "name", "count", "flags"),
    [
        (cut, "data.bin", 1, ""),
        (cut, "data.idx", 1, "--data-order megatron"),
        (rewrite, "data.bin", 2, "--zero-stage 1"),
        (cut, "held_out.bin", 2, "--eval-iters 1 --eval-interval 2"),
    ],
)
def test_a_file_that_changes_is_named_and_the_run_is_saved(
    trainer, tmp_path, data, change, name, count, flags
):
    trainer.defaults += " --log-interval 1 --train-iters 100000"
    held_out = write_tokens(tmp_path / "held_out", [range(40)] * 50)
    job = trainer.arguments(SMALL, flags)
    job[job.index("--data-path") : job.index("--data-path") + 2] = [
        *("--train-data-path", data, "--valid-data-path", held_out)
    ]

    def words(*more):
        return (
            command("train", job, *more)
            if count == 1
            else ranks.command(count, "train", job, *more)
        )

    folder, path = tmp_path / "run", tmp_path / name
    content = path.read_bytes()
    with started(words(resuming(folder)), tmp_path) as running:
        running.wait_for(" iteration  ", 3)
        change(path)
        assert running.finish() == 2
    error_naming(running.log, [path, "while this job was reading it"])
    end = Log.read(folder / "metrics.jsonl").lines[-1]
    assert end["status"] == "failed" and name in end["reason"]
    assert latest(folder).name == f"iter_{end['after_iteration']:07}"

    # No changed token has reached the weights.
    path.write_bytes(content)
    for place in folder, tmp_path / "unbroken":
        ranks.launch(words(resuming(place), "--exit-interval", end["after_iteration"] + 1))
    assert stored_bytes(folder) == stored_bytes(tmp_path / "unbroken")


SAMPLES = ["samples", "--vocab-size", 1000, "--seq-length", 99, "--split", 1, "--count", 1]


def advice(path):
    """Runs the command in the refusal of a path, and returns the prefix that it names last."""
    message = error_naming(run(SAMPLES, "--data-path", path, status=2).stderr, [path])
    line = re.findall(r"`(.*?)`", message)[-1].replace("EOD", "999")
    if "tokenizer's flags" in message:
        line += " --tokenizer-type NullTokenizer --vocab-size 999"
    line = f'megalith() {{ "{MEGALITH}" "$@"; }}; {line}'
    subprocess.run(["bash", "-c", line], check=True, capture_output=True)
    return message.strip().rpartition("then give ")[2]


def first_sample(prefix):
    return json.loads(run(SAMPLES, "--data-path", prefix).stdout)["input_ids"]


def test_text_is_named_with_the_command_that_tokenizes_it(tmp_path):
    text = tmp_path / "it's $mine.jsonl"
    text.write_text(json.dumps({"text": " ".join(map(str, range(100)))}))
    refused(SAMPLES, "--data-path", text, naming="JSON Lines text, not a token file")
    refused(SAMPLES, "--data-path", tmp_path, naming="holds no token file")
    prefix = advice(text)
    assert first_sample(prefix) == list(range(99))
    refused(SAMPLES, "--data-path", text, naming=f"did you mean {prefix}?")
    refused(SAMPLES, "--data-path", tmp_path, naming=["is a folder", prefix])


@pytest.mark.parametrize(
    ("magic", "id_type", "kind"),
    [(None, np.uint16, "nanoGPT"), (20240520, np.uint16, "llm.c"), (20240801, np.uint32, "llm.c")],
)
def test_bare_ids_are_named_with_the_command_that_converts_them(tmp_path, magic, id_type, kind):
    header = np.array([magic, 1, 100, *[0] * 253] if magic else [], np.int32)
    path = tmp_path / "my train.bin"
    path.write_bytes(header.tobytes() + np.arange(800, 900, dtype=id_type).tobytes())
    refused(SAMPLES, "--data-path", path, naming=kind)
    assert first_sample(advice(path)) == list(range(800, 899))
