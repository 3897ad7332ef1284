"""Trains transformers. docs/guides/python.md is the manual of this package.

A bad flag or file raises ValueError, and any other failure RuntimeError.
"""

from ._commands import generate, plan, run
from ._engine import core
from ._files import Documents, Tensors, load_documents, load_optimizer_state, load_weights
from ._flags import Flags, Option
from ._training import Metrics, Training, rank, world_size

__version__: str = core.version

__all__ = [
    "Documents",
    "Flags",
    "Metrics",
    "Option",
    "Tensors",
    "Training",
    "generate",
    "load_documents",
    "load_optimizer_state",
    "load_weights",
    "plan",
    "rank",
    "run",
    "world_size",
]
