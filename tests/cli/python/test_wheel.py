"""The wheel and its command, `pip install` from git, the types and the notebook."""

import ast
import base64
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

from support import ranks
from support.chats import NUMBERS_TEMPLATE, chat
from support.converter import unpacked
from support.json_lines import write_json_lines
from support.program import ROOT, error_naming, run
from support.training import LLAMA, Log, saving, stored_bytes, to_argv
from support.wheel import Environment, built_wheel

JOB = [LLAMA, "--num-layers 2 --seq-length 16 --train-iters 3 --threads 1"]
PLAIN = os.environ | {"PATH": os.defpath}  # Without the tests' Python.


def assert_trains_like_the_program(environment, trainer, count):
    ours, theirs = trainer.folder / "installed", trainer.folder / "built"
    launch = [environment.program, "launch", "-n", str(count), "train"]
    done = ranks.launch([*launch, *trainer.arguments(JOB, saving(ours))], env=PLAIN, timeout=120)
    log = trainer.train(JOB, saving(theirs), ranks=count)
    assert Log.read(ours / "metrics.jsonl").curve == log.curve
    assert stored_bytes(ours) == stored_bytes(theirs)
    return done.stderr


def test_the_wheel_has_its_libraries_and_their_licences(installed):
    assert re.search(r"-cp3\d+-cp3\d+-manylinux_2_\d+_", built_wheel().name)
    lines = subprocess.check_output(
        ["ldd", *installed.packages.glob("megalith/_core*.so")], text=True
    )
    found = dict(re.findall(r"(lib[\w+]+)\S*\.so\S* => (.*) \(", lines))
    outside = {name for name, path in found.items() if str(installed.packages) not in path}
    assert outside <= {"libc", "libm", "libz", "libgcc_s", "libstdc++"}
    names = zipfile.ZipFile(built_wheel()).namelist()
    licences = " ".join(name for name in names if "/licenses/" in name).lower()
    bundled = found.keys() - outside - {"libmegalith_engine"}
    assert len(bundled) > 10
    for name in [*bundled, "nanobind", "nlohmann", "protozero"]:
        assert name.lower().removesuffix("_train") in licences


def test_the_command_runs_on_the_sites_mpi(installed, trainer):
    assert "over Open MPI" in assert_trains_like_the_program(installed, trainer, 2)


def test_the_command_prefers_pips_mpi(trainer):
    environment = Environment(trainer.folder / "environment")
    environment.pip("install", "--no-deps", built_wheel(), "mpich==5.0.2")
    assert "over MPICH 5.0.2" in assert_trains_like_the_program(environment, trainer, 2)


def test_convert_uses_the_wheels_python(installed, tmp_path):
    old = unpacked("megatron-fp16", tmp_path)
    ranks.launch([installed.program, "convert", old, tmp_path / "new"], env=PLAIN)
    assert json.loads(run("inspect", tmp_path / "new", "--json").stdout)["optimizer_state"]
    failed = installed.run('megalith.run("convert", "absent new")', status=1, cwd=tmp_path)
    assert "ValueError: absent is not a folder" in failed.stderr


def test_the_plain_program_says_what_convert_needs(tmp_path):
    without_python = run("convert", "a", "b", status=1, env={"PATH": str(tmp_path)})
    error_naming(without_python.stderr, ["python3", "PyTorch", "MEGALITH_PYTHON"])
    environment = Environment(tmp_path / "empty")
    (environment.packages / "tests.pth").unlink()
    without_torch = run("convert", "a", "b", status=1, env={"MEGALITH_PYTHON": environment.python})
    assert "-m pip install 'torch>=2.10' numpy" in without_torch.stderr


def test_the_help_of_convert_has_the_converters_flags():
    source = (ROOT / "tools" / "convert_checkpoint.py").read_text()
    flags = set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', source)) - {"--megalith"}
    assert set(re.findall(r"(?m)^  (--\S+)", run("convert", "--help").stdout)) - {"--help"} == flags


def test_side_processes_use_the_wheels_python(installed, trainer):
    (trainer.folder / "python3").symlink_to("/bin/false")
    variables = PLAIN | {"PATH": f"{trainer.folder}:{os.defpath}", "WANDB_MODE": "offline"}
    arguments = trainer.arguments(JOB, "--wandb-project test --wandb-save-dir", trainer.folder)
    ranks.launch([installed.program, "train", *arguments], env=variables)
    assert list(trainer.folder.glob("**/offline-run-*/*.wandb"))

    (trainer.folder / "chat.jinja").write_text(NUMBERS_TEMPLATE)
    write_json_lines(trainer.folder / "chats.jsonl", [chat("7 8", "9")])
    code = """
        megalith.run("preprocess", flags, chat=True, input="chats.jsonl", output_prefix="chats")
        report(megalith.load_documents("chats_messages_document")[0].tolist())"""
    flags = "--tokenizer-type NullTokenizer --vocab-size 20 --chat-template chat.jinja"
    ids = installed.result(code, *to_argv(flags), env=variables, cwd=trainer.folder)
    assert ids[:3] == [4, 7, 8]


def repository(folder):
    """The working tree without its tests, as a git URL."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", ":!tests"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]:
        subprocess.run([*git, *words], check=True, capture_output=True)
    return f"git+file://{folder}"


def settings_of_build():
    """With them, ccache has every object but those of the Python module."""
    names = (
        "CMAKE_(?:CXX_COMPILER|CXX_FLAGS|CUDA_ARCHITECTURES|CUDA_COMPILER)|MEGALITH_(?:CUDA|WERROR)"
    )
    cache = (ROOT / "build" / "CMakeCache.txt").read_text()
    found = re.findall(rf"(?m)^({names}):\w+=(.+)", cache)
    kind = re.search(r"(?m)^CMAKE_BUILD_TYPE:\w+=(.*)", cache)[1]
    settings = [f"cmake.build-type={kind}", *(f"cmake.define.{name}={to}" for name, to in found)]
    return [f"--config-settings={setting}" for setting in settings]


def test_pip_installs_from_git(installed, trainer):
    environment = Environment(trainer.folder / "environment")
    url = repository(trainer.folder / "repository")
    environment.pip("install", url, *settings_of_build(), timeout=3600)
    assert_trains_like_the_program(environment, trainer, 2)
    code = "report(len(list(megalith.Training(flags))))"
    assert environment.result(code, *trainer.arguments(JOB)) == 3


def test_all_that_a_build_lacks_is_named_at_once(tmp_path):
    nothing = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    variables = {"CXX": "/no/compiler", "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    configure = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DSKBUILD=2", *nothing]
    errors = ranks.launch(configure, status=1, env=os.environ | variables).stderr
    named = set(re.search(r"apt-get install (.*)", errors)[1].split())
    readme = (ROOT / "README.md").read_text().replace("\\\n", "")
    listed = set(re.search(r"apt-get install (.*)", readme)[1].split())
    assert named == listed - {"git", "pkg-config", "python3-venv"}
    scripts = (ROOT / "scripts" / "common.sh").read_text()
    installed_by_scripts = re.search(r"(?s)install_build_packages\(\) {(.*?)}", scripts)[1]
    assert set(re.findall(r"\S+-dev", installed_by_scripts)) <= named


def test_mypy_checks_a_users_code(installed, tmp_path):
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text())
    (tmp_path / "manual.py").write_text("\n".join(examples))
    (tmp_path / "wrong.py").write_text("import megalith\nx: int = megalith.generate(lr={})\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", installed.python, "."]
    errors = re.findall(
        r"(?m)^(\w+).py:\d+: error.*\[(.*)\]$", ranks.launch(mypy, 1, cwd=tmp_path).stdout
    )
    assert sorted(errors) == [("wrong", "arg-type"), ("wrong", "assignment")]

    stub = ast.parse((installed.packages / "megalith" / "_core.pyi").read_text())
    declared = {node.name for node in ast.walk(stub) if hasattr(node, "body") and node is not stub}
    code = """
        core = megalith._core
        report([*dir(core), *dir(core.Documents), *dir(core.CheckpointTensors)])"""
    defined = {name for name in installed.result(code) if not name.startswith("_")}
    assert declared - {"__init__"} == defined - {"version"}


def test_the_notebook_plots_a_sweep(installed, tmp_path):
    text = (ROOT / "examples" / "lr_sweep.ipynb").read_text()
    (tmp_path / "short.ipynb").write_text(re.sub(r"STEPS = \d+", "STEPS = 10", text))
    code = """
        import nbclient, nbformat
        notebook = nbformat.read("short.ipynb", 4)
        nbclient.execute(notebook)
        report([output for cell in notebook.cells for output in cell.get("outputs", [])])"""
    outputs = installed.result(code, cwd=tmp_path, timeout=600)
    (plot,) = [each["data"]["image/png"] for each in outputs if "image/png" in each.get("data", {})]
    assert base64.b64decode(plot).startswith(b"\x89PNG")
    printed = "".join(output.get("text", "") for output in outputs)
    losses = re.findall(r"validation loss (\d\S+)", printed)
    assert len(set(losses)) == 5
