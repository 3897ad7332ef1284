"""Lists, corrupts and edits the files of a --save folder."""

import json
import re

import xxhash

from support.program import ROOT
from support.training import DROPOUT, LLAMA, latest

SMALL = [LLAMA, DROPOUT, "--num-layers 1 --threads 1 --lr-decay-style constant --seq-length 8"]
TRACKER = "latest_checkpointed_iteration.txt"
STORED = ROOT / "tests" / "data" / "checkpoints"


def save_and_load(folder):
    """Unlike resuming(), it leaves --save-interval to the caller."""
    return ["--save", folder, "--load", folder]


def names(folder):
    return sorted(path.name for path in folder.iterdir() if "iter_" in path.name)


def folders(*iterations):
    return [f"iter_{iteration:07}" for iteration in iterations]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    """Changes one bit near the middle, and leaves a JSON file valid."""
    data = bytearray(path.read_bytes())
    data[re.search(rb"\w", data[len(data) // 2 :]).start() + len(data) // 2] ^= 1
    path.write_bytes(data)


def remove(path):
    path.unlink()


def rewrite_manifest(folder, edit):
    """Edits the latest manifest, and recomputes its checksum."""
    path = latest(folder) / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    edit(manifest)
    line = json.dumps(manifest, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode()
    path.write_text(json.dumps(manifest | {"checksum": xxhash.xxh3_64_hexdigest(line)}))
