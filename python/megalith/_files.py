"""Checkpoints and token files as NumPy arrays. Each array is read when it is asked for.

NumPy is imported late, since the `megalith` command imports this package at every start.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, overload

from ._engine import core

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

ALL = slice(None)


class Tensors(Mapping[str, "NDArray[np.float32]"]):
    """The tensors of a checkpoint by name, whatever layout saved them.

    Each is a new fp32 matrix, and a vector has one row. bf16 and fp16 are widened, which is exact.
    """

    def __init__(self, stored: core.CheckpointTensors) -> None:
        self._stored = stored
        self._shapes = stored.shapes()

    def shape(self, name: str) -> tuple[int, int]:
        """The rows and columns of a tensor, which it does not read."""
        return self._shapes[name]

    def read(self, name: str, rows: slice = ALL, columns: slice = ALL) -> NDArray[np.float32]:
        """Reads only `self[name][rows, columns]`."""
        import numpy as np

        height, width = self.shape(name)
        down, across = range(height)[rows], range(width)[columns]
        if down.step != 1 or across.step != 1:
            raise ValueError("rows and columns must be slices without a step")
        part = np.empty((len(down), len(across)), np.float32)
        if part.size > 0:
            self._stored.read(name, (down.start, across.start), part)
        return part

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def __repr__(self) -> str:
        return f"<megalith.Tensors {self._shapes}>"


def load_weights(path: str | os.PathLike[str], *, verify: bool = False) -> Tensors:
    """Opens the weights of an `iter_` folder, or of the latest checkpoint in a --save folder.

    It checks the files' sizes. `verify` also checks their checksums, which reads all of them.
    """
    return Tensors(core.CheckpointTensors(os.fsencode(path), of_optimizer=False, verifies=verify))


def load_optimizer_state(path: str | os.PathLike[str], *, verify: bool = False) -> Tensors:
    """Like `load_weights`, for the optimizer's state, such as Adam's moments."""
    return Tensors(core.CheckpointTensors(os.fsencode(path), of_optimizer=True, verifies=verify))


class Documents(Sequence["NDArray[np.int64]"]):
    """The documents of a token file. Each is a new array of ids."""

    def __init__(self, stored: core.Documents) -> None:
        self._stored = stored

    @property
    def token_count(self) -> int:
        return self._stored.token_count()

    def length(self, index: int) -> int:
        """The number of a document's tokens, which it does not read."""
        return self._locate(index)[1]

    @overload
    def __getitem__(self, index: int) -> NDArray[np.int64]: ...

    @overload
    def __getitem__(self, index: slice) -> list[NDArray[np.int64]]: ...

    def __getitem__(self, index: int | slice) -> NDArray[np.int64] | list[NDArray[np.int64]]:
        import numpy as np

        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        first, count = self._locate(index)
        ids = np.empty(count, np.int64)
        self._stored.read(first, ids)
        return ids

    def __len__(self) -> int:
        return self._stored.count()

    def __repr__(self) -> str:
        return f"<megalith.Documents: {len(self)} documents, {self.token_count} tokens>"

    def _locate(self, index: int) -> tuple[int, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no document {index} among {len(self)}")
        return self._stored.locate(range(len(self))[index])


def load_documents(prefix: str | os.PathLike[str]) -> Documents:
    """Opens a token file by its prefix, as --data-path takes it, or by its .bin or .idx."""
    stored = core.Documents(os.fsencode(prefix))
    for message in stored.warnings():
        warnings.warn(message, stacklevel=2)
    return Documents(stored)
