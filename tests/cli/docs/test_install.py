"""An installed Megalith works without its checkout, as a program and as a C++ library."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import ranks
from support.program import MEGALITH, run
from support.training import DROPOUT, LLAMA, VOCABULARY, Log, saving, stored_bytes, to_argv

BUILD = MEGALITH.parent
JOB = [
    LLAMA.replace(f"--vocab-size {VOCABULARY}", f"--vocab-size {VOCABULARY - 1}"),
    DROPOUT,
    "--tokenizer-type NullTokenizer --split 9,1 --eval-iters 2 --eval-interval 100",
]


def call(*arguments, **options):
    return ranks.launch([str(word) for word in arguments], **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    call("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def early_stopping(prefix):
    folder = prefix.parent / "early"
    example = prefix / "share" / "megalith" / "examples" / "library"
    call("cmake", "-G", "Ninja", "-S", example, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", folder)
    return folder / "early_stopping"


def assert_trains(program, trainer):
    metrics = trainer.folder / "installed.jsonl"
    call(program, "train", *trainer.arguments(JOB), "--metrics-file", metrics, cwd="/")
    assert Log.read(metrics).curve == trainer.train(JOB).curve
    assert str(BUILD) not in call("ldd", program)


def test_the_installed_program_trains(prefix, trainer):
    assert_trains(prefix / "bin" / "megalith", trainer)
    assert re.fullmatch(r"megalith \d+\.\d+\.\d+\n", call(prefix / "bin" / "megalith", "--version"))


def test_the_tarball_bundles_its_libraries(trainer):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", trainer.folder)
    (tarball,) = trainer.folder.glob("*.tar.gz")
    with tarfile.open(tarball) as packed:
        packed.extractall(trainer.folder / "unpacked")
    (program,) = trainer.folder.glob("unpacked/*/bin/megalith")
    assert_trains(program, trainer)
    found = dict(re.findall(r"(lib\w+)\.so\S* => (\S+)", call("ldd", program)))
    assert all("unpacked" in found[name] for name in ["libdnnl", "libfmt", "libsentencepiece"])
    shutil.rmtree(trainer.folder / "_CPack_Packages")


def search_paths(folder):
    """The entries of the RPATH or RUNPATH of each program and library directly in the folder."""
    found = {}
    for path in folder.iterdir():
        if path.is_file() and (os.access(path, os.X_OK) or ".so" in path.suffixes):
            shown = subprocess.run(["readelf", "-d", path], capture_output=True, text=True).stdout
            lists = re.findall(r"Library r(?:un)?path: \[(.*)\]", shown)
            found[path] = [entry for entries in lists for entry in entries.split(":")]
    return found


def test_libraries_come_neither_from_the_current_folder_nor_from_cudas(prefix):
    (library,) = prefix.glob("**/libmegalith.so")
    folders = [BUILD, BUILD / "to_install", BUILD / "src" / "library", BUILD / "tests"]
    folders += [BUILD / "bench", prefix / "bin", library.parent]
    found = {path: entries for folder in folders for path, entries in search_paths(folder).items()}
    assert found[prefix / "bin" / "megalith"] and found[library]
    for path, entries in found.items():
        for entry in entries:
            assert entry.startswith(("/", "$ORIGIN/")), (path, entries)
            assert not list(Path(entry).glob("libcudart_static.a")), (path, entries)
    assert all(entry.startswith("/") for entry in found[MEGALITH])


def test_the_library_exports_only_the_symbols_of_its_header(prefix):
    (library,) = prefix.glob("**/libmegalith.so")
    symbols = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    assert set(re.findall(r" T megalith::(\w+)", symbols)) == {"Training", "generate"}


@pytest.mark.parametrize("count", [1, 2])
def test_the_library_trains_like_the_program(early_stopping, trainer, count):
    ours, theirs = trainer.folder / "library", trainer.folder / "program"
    job = [JOB, "--zero-stage 1 --threads 1"]
    printed = ranks.run(count, "1 2", trainer.arguments(job, saving(ours)), path=early_stopping)
    log = trainer.train(job, saving(theirs), ranks=count)
    assert Log.read(ours / "metrics.jsonl").curve == log.curve
    assert stored_bytes(ours) == stored_bytes(theirs)

    loss = float(re.search(r"after 10: training (\S+),", printed.stdout)[1])
    assert loss == pytest.approx(log.column("lm_loss")[-1], rel=1e-5)
    text = run("generate", "--load", theirs, "--prompt", "1 2", "--temperature", 0).stdout
    assert f"finished; the best is {ours / 'iter_0000010'}\n{text}" in printed.stdout


def test_a_run_that_its_caller_stops_resumes(early_stopping, trainer):
    folder = trainer.folder / "run"
    job = [JOB, "--lr 0 --train-iters 8", saving(folder)]
    assert "stopped early" in call(early_stopping, "1", *trainer.arguments(job))
    (end,) = Log.read(folder / "metrics.jsonl").events("end")
    assert (end["status"], end["after_iteration"]) == ("paused", 5)
    assert trainer.train(job, "--load", folder).column("iteration") == [6, 7, 8]


def test_a_bad_flag_is_an_exception(early_stopping):
    refusal = ranks.launch([early_stopping, "1", *to_argv("--num-layer 2")], status=2)
    assert "--num-layers" in refusal.stderr
