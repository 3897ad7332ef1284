"""Runs the converter in this process, which has PyTorch loaded already, and edits its inputs."""

import contextlib
import io
import sys
import tarfile
from argparse import Namespace

import torch

from support.program import MEGALITH, ROOT
from support.training import to_argv

sys.path.insert(0, str(ROOT / "tools"))
import convert_checkpoint
from converter import archive

OLD_CHECKPOINTS = ROOT / "tests" / "data" / "old_checkpoints"


def unpacked(case, folder):
    with tarfile.open(OLD_CHECKPOINTS / f"{case}.tar.xz") as packed:
        packed.extractall(folder)
    return folder / case


def convert(*arguments, status=0):
    """Returns the messages."""
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        found = convert_checkpoint.main(list(to_argv(arguments, "--megalith", MEGALITH)))
    assert found == status, messages.getvalue()
    return messages.getvalue()


def with_tensors(value):
    if isinstance(value, dict):
        return {key: with_tensors(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_tensors(item) for item in value]
    return value.read() if isinstance(value, archive.Stored) else value


def rewrite(path, args=None, **entries):
    """Changes some of a file's `args`, and replaces some of its other entries."""
    state = with_tensors(archive.load(path))
    plain = {k: v for k, v in state["args"].items() if not isinstance(v, archive.StandIn)}
    torch.save(state | entries | {"args": Namespace(**plain | (args or {}))}, path)
