"""oneAPI's grammar for choosing devices, with bare names beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from crossqueue.backends import Backend, normalise, suggest
from crossqueue.errors import SelectorError

MAX_LENGTH = 4096
_TYPES = ("cpu", "gpu", "accelerator", "fpga")
_FOREIGN_BACKENDS = ("native_cpu",)
"""oneAPI's own, so that a variable set for its programs does not break ours."""


@dataclass(frozen=True)
class Term:
    """One backend and one path: a device, and then sub-devices. "*" stands for any."""

    backend: str
    path: tuple[int | str, ...]
    discards: bool

    def covers(self, backend: str) -> bool:
        return self.backend == backend or (self.backend == "*" and backend != Backend.DEBUG)

    def matches(self, backend: str, type: str, indices: tuple[int, ...]) -> bool:
        """Say whether the path is that of a device, or of one that it is a part of."""
        names = ("*", type, "fpga" if type == "accelerator" else type)
        return (
            self.covers(backend)
            and len(self.path) <= len(indices)
            and all(part in (*names, n) for part, n in zip(self.path, indices, strict=False))
        )


EVERYTHING = Term("*", ("*",), discards=False)


def parse(text: str, origin: str = "the selector") -> tuple[Term, ...]:
    """Give a selector's terms. One that is blank has none."""
    if len(text) > MAX_LENGTH:
        raise SelectorError(f"{origin} has {len(text)} characters, and the limit is {MAX_LENGTH}")
    try:
        return tuple(
            term
            for start, part in _split(text, 0, ";")
            if part.strip()
            for term in _terms(part, start)
        )
    except _MistakeError as mistake:
        message, column = mistake.args
        line = re.sub(r"\s", " ", text)
        raise SelectorError(
            f"{origin} is wrong: {message}\n    {line}\n    {' ' * column}^"
        ) from None


class _MistakeError(Exception):
    """A message, and the column that it is about."""


def _split(text: str, start: int, separator: str) -> Iterator[tuple[int, str]]:
    """Give each part without its spaces, and its column."""
    for part in text.split(separator):
        yield start + len(part) - len(part.lstrip()), part.strip()
        start += len(part) + 1


def _terms(text: str, start: int) -> list[Term]:
    discards = text.startswith("!")
    (column, word), *rest = _split(text[discards:], start + discards, ":")
    if len(rest) > 1:
        raise _MistakeError("a term has one colon, as in cuda:0", rest[1][0] - 1)
    if not rest:
        if word.lower() in _TYPES:
            return [Term("*", (word.lower(),), discards)]
        return [Term(_backend(word, column, _TYPES), ("*",), discards)]
    backend = _backend(word, column, ())
    devices = _split(rest[0][1], rest[0][0], ",")
    return [Term(backend, _path(device, column), discards) for column, device in devices]


def _backend(word: str, column: int, also: tuple[str, ...]) -> str:
    if not word:
        raise _MistakeError("a backend's name or * is missing", column)
    name = normalise(word)
    known = [backend.value for backend in Backend]
    if name != "*" and name not in known and name not in _FOREIGN_BACKENDS:
        raise _MistakeError(f"{word!r} is no backend{suggest(word, [*known, *also])}", column)
    return name


def _path(text: str, start: int) -> tuple[int | str, ...]:
    path: list[int | str] = []
    for column, word in _split(text, start, "."):
        if not word:
            raise _MistakeError("a device is missing: give *, cpu, gpu or an index", column)
        if len(path) == 3:
            raise _MistakeError("a device has at most two levels of sub-devices", column)
        if word.isascii() and word.isdigit():
            if path and path[-1] == "*":
                raise _MistakeError("an index cannot follow *: give * here too", column)
            path.append(int(word))
        elif word == "*" or (not path and word.lower() in _TYPES):
            path.append(word.lower())
        elif path:
            raise _MistakeError(f"{word!r} is no sub-device: give * or an index", column)
        else:
            choices = suggest(word, list(_TYPES))
            raise _MistakeError(f"{word!r} is no device{choices}, * and an index", column)
    return tuple(path)
