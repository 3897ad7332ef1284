"""Turns a list of flags and keyword arguments into the words of a command line."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Word: TypeAlias = str | int | float | os.PathLike[str]

#: The words of a command line, or one string that is split as a shell would.
Flags: TypeAlias = str | Sequence[Word]

#: The value of a keyword argument: `lr=1e-3` is `--lr 1e-3`, `bf16=True` is `--bf16`, `bf16=False`
#: is `--no-bf16`, a list gives several values, and None leaves the flag out.
Option: TypeAlias = Word | Sequence[Word] | None


def to_words(flags: Flags, options: Mapping[str, Option]) -> list[bytes]:
    """The keywords come last, and so override the flags."""
    words = [to_text(word) for word in (shlex.split(flags) if isinstance(flags, str) else flags)]
    for keyword, value in options.items():
        words += flag_words(keyword.replace("_", "-"), value)
    return [word.encode("utf-8", "surrogateescape") for word in words]


def flag_words(name: str, value: Option) -> list[str]:
    if value is None:
        return []
    if value is True:
        return [f"--{name}"]
    if value is False:
        return [f"--{name.removeprefix('no-')}" if name.startswith("no-") else f"--no-{name}"]
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [f"--{name}", *map(to_text, value)]
    return [f"--{name}={to_text(value)}"]  # Joined, since the value may start with - or @.


def to_text(word: object) -> str:
    if isinstance(word, str | os.PathLike):
        return os.fsdecode(word)
    if isinstance(word, Iterable | bool) or not hasattr(word, "__float__"):
        raise TypeError(f"a flag's value must be a string, a number or a path, not {word!r}")
    if isinstance(word, float) and word.is_integer() and abs(word) < 2**63:
        return str(int(word))  # As in train_tokens=1e9.
    return str(word)
