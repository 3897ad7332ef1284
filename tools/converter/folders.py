"""Which checkpoint a path means, and of which kind it is."""

from pathlib import Path

from .archive import Refusal
from .deepspeed_files import FIRST_FILE, read_deepspeed
from .megatron_files import FILE, read_megatron
from .old_checkpoint import OldCheckpoint
from .universal_files import read_universal
from .zero3_files import read_zero3


def find_checkpoint(path: Path) -> Path:
    """In a --save folder, the one that upstream would load; or else the folder itself."""
    if not path.is_dir():
        raise Refusal(f"{path} is not a folder")
    for tracker in ("latest", "latest_universal", "latest_checkpointed_iteration.txt"):
        if not (path / tracker).is_file():
            continue
        tag = (path / tracker).read_text("utf-8-sig", "replace").strip()
        folder = path / (f"iter_{int(tag):07}" if tag.isdecimal() and "." in tracker else tag)
        if not tag or not folder.is_dir():
            raise Refusal(f"{path / tracker} names {folder}, which is missing; name one checkpoint")
        return folder
    return path


def read_checkpoint(folder: Path, weights_only: bool) -> OldCheckpoint:
    if (folder / "zero").is_dir():
        return read_universal(folder, weights_only)
    if any(folder.glob("zero_pp_rank_*_model_states.pt")):
        return read_zero3(folder, weights_only)
    if any(folder.glob("*_states.pt")):
        return read_deepspeed(folder, weights_only)
    if any(folder.glob(f"mp_rank_*/{FILE}")):
        return read_megatron(folder, weights_only)
    if (folder / "manifest.json").exists():
        raise Refusal(f"{folder} is already a checkpoint of megalith's")
    raise Refusal(f"{folder} holds no `latest`, no {FIRST_FILE} and no mp_rank_00/{FILE}")
