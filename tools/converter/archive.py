"""Reads PyTorch's .pt files without running anything that they name, and without their tensors.

PyTorch's weights-only loader does the unpickling. Each class or function that it does not trust is
replaced by an inert stand-in, so none is imported or called. A tensor becomes its place in a file.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

Fields = dict[str, Any]

OLDEST_PYTORCH = (2, 10)


class Refusal(Exception):
    """Bad input. The message names what is at fault, and a way out."""


@dataclass(frozen=True)
class Stored:
    """A tensor that is still in its file."""

    path: Path
    offset: int  # In bytes.
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def part(self, first: int, count: int) -> "Stored":
        """Consecutive elements, as a vector."""
        if first + count > self.size:
            raise Refusal(f"{self.path} holds {self.size} values where {first + count} are needed")
        offset = self.offset + first * self.dtype.itemsize
        return Stored(self.path, offset, self.dtype, (count,), (1,))

    def read_flat(self, first: int, count: int) -> torch.Tensor:
        """Consecutive elements as they lie in the file."""
        data = torch.empty(count * self.dtype.itemsize, dtype=torch.uint8)
        with self.path.open("rb") as file:
            file.seek(self.offset + first * self.dtype.itemsize)
            if file.readinto(data.numpy().data) != len(data):
                raise Refusal(f"{self.path} is cut short")
        return data.view(self.dtype)

    def read(self) -> torch.Tensor:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self.read_flat(0, last + 1).as_strided(self.shape, self.strides)


class StandIn:
    """Takes any arguments, and keeps only an object's attributes."""

    state: Any = None

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def _plain_dictionary(*_arguments: object) -> Fields:
    """The loader fills only real dictionaries, so a defaultdict cannot be a StandIn."""
    return {}


def _simplified(value: Any, path: Path) -> Any:
    if isinstance(value, torch.Tensor):
        start = value.untyped_storage()._checkpoint_offset
        assert start is not None
        offset = start + int(value.storage_offset()) * value.dtype.itemsize
        return Stored(path, offset, value.dtype, tuple(value.shape), value.stride())
    if isinstance(value, dict):
        return {key: _simplified(item, path) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_simplified(item, path) for item in value]
    if not isinstance(value, StandIn):
        return value
    if not isinstance(value.state, dict):
        return value.state
    # Objects among the attributes are not expanded, since they may refer to each other.
    return {
        key: _simplified(item, path) if isinstance(item, torch.Tensor) else item
        for key, item in value.state.items()
    }


def version_numbers(version: str) -> tuple[int, ...]:
    """(0, 16, 9) for "0.16.9+1a2b3c"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def require_safe_pytorch() -> None:
    if version_numbers(torch.__version__) < OLDEST_PYTORCH:
        raise Refusal(
            f"PyTorch {torch.__version__} is too old: before 2.10, a crafted file can run code "
            "through its weights-only loader (CVE-2026-24747); install PyTorch 2.10 or later"
        )


def load(path: Path) -> Any:
    """Dictionaries, lists, plain values and Stored tensors. An object becomes its attributes."""
    if not path.is_file():
        raise Refusal(f"{path} is missing")
    try:
        stand_ins: list[Any] = [
            (_plain_dictionary if name == "collections.defaultdict" else StandIn, name)
            for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)
        ]
        # Fake tensors have no values, and know where theirs lie in the file.
        with torch.serialization.safe_globals(stand_ins), FakeTensorMode():
            return _simplified(torch.load(path, map_location="cpu", weights_only=True), path)
    except Exception as error:
        # PyTorch wraps the reason in advice to load the file unsafely.
        reason = str(error.__context__ or error).partition("\n")[0] or type(error).__name__
        raise Refusal(f"{path} is damaged, or holds more than plain data: {reason}") from error
