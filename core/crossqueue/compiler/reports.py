"""The layout of the memory that a kernel reports in, and how to read it back.

It is a run of int64 words: a header, the first failure's record, and then what `print` wrote. A
record is the number of its site, counted from 1, the work-item's three indices, and the words of
its message.

A kernel is given two addresses of such memory, which may be one. It touches `SEAL` and the failure
only through the second, and only to write them. So the second can be host memory, where reading
that nothing failed costs no copy, while work-items contend for `CLAIM` on their device.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crossqueue.compiler import ir
from crossqueue.errors import KernelError, KernelIndexError

CURSOR = 0
"""How many words `print` has asked for, whether or not they fitted."""
CLAIM = 1
"""The first work-item to set this writes the failure."""
SEAL = 2
"""A checksum of the failure, for a reader that cannot know whether the kernel has ended."""
SEAL_FACTOR = 1_000_003
FAILURE = 3
PREAMBLE = 4
MAX_RECORD_WORDS = 127
PRINTED = FAILURE + MAX_RECORD_WORDS
PRINTED_WORDS = 128 * 1024

_IndexOf: TypeAlias = Callable[[Sequence[int]], tuple[int, ...]]


def error_class(problem: str) -> type[KernelError]:
    """Give the class of a failure. An assertion can stand for an index check, by its wording."""
    is_index = re.match(r"(assertion failed: )?index -?\d+ is out of bounds", problem)
    return KernelIndexError if is_index else KernelError


def spell(value: object, conversion: str, specification: str) -> str:
    """Give `f"{value!conversion:specification}"`."""
    converters: dict[str, Any] = {"s": str, "r": repr, "a": ascii}
    return format(converters[conversion](value) if conversion else value, specification)


class Field(NamedTuple):
    """A run-time number in a message, as an f-string would show it. A complex one has two words."""

    cls: Any
    type: ir.Type
    words: int = 1
    conversion: str = "s"
    format: str = ""

    def read(self, words: list[int]) -> str:
        return spell(self.number(words), self.conversion, self.format)

    def number(self, words: list[int]) -> Any:
        parts: list[Any] = words
        if self.type.is_float:
            # Narrow floats travel as float32, which holds them exactly.
            layout = "<d" if self.type is ir.Type.F64 else "<f"
            parts = [struct.unpack_from(layout, struct.pack("<q", part))[0] for part in parts]
        elif self.type is ir.Type.U64:
            parts = [parts[0] % 2**64]
        return self.cls(complex(*parts) if self.words == 2 else parts[0])


class Either(NamedTuple):
    """One of several pieces. The first word says which, and the words of all of them follow."""

    options: tuple[str | ir.Piece, ...]

    @property
    def words(self) -> int:
        return 1 + count_words(self.options)

    def read(self, words: list[int]) -> str:
        chosen = words[0]
        start = 1 + count_words(self.options[:chosen])
        return _read(self.options[chosen : chosen + 1], words[start:])


def count_words(pieces: tuple[str | ir.Piece, ...]) -> int:
    return sum(piece.words for piece in pieces if not isinstance(piece, str))


def _read(pieces: tuple[str | ir.Piece, ...], words: list[int]) -> str:
    text = []
    for piece in pieces:
        if isinstance(piece, str):
            text.append(piece)
        else:
            text.append(piece.read(words[: piece.words]))
            words = words[piece.words :]
    return "".join(text)


class Sites(NamedTuple):
    """All that one kernel may report."""

    kernel: str
    ndim: int
    sites: tuple[ir.Site, ...] = ()
    failure_words: int = 0
    """The length of a failure's record."""
    prints: bool = False
    item: str = "work-item"
    """What the kernel runs once for."""

    @property
    def nbytes(self) -> int:
        if self.prints:
            return 8 * (PRINTED + PRINTED_WORDS)
        return 8 * (FAILURE + self.failure_words) if self.sites else 0

    def read(self, memory: bytes, index_of: _IndexOf = tuple) -> tuple[str, KernelError | None]:
        """Give the printed text, in the order of the work-items, and the failure if any.

        `index_of` turns a work-item's place in the launch into the index that its user knows.
        """
        words = np.frombuffer(memory, np.int64)
        return self._printed(words) if self.prints else "", self._failure(words, index_of)

    def _failure(self, words: Any, index_of: _IndexOf) -> KernelError | None:
        record = words[FAILURE : FAILURE + self.failure_words].tolist()
        seal = 0
        for word in record:
            seal = seal * SEAL_FACTOR + word
        if not any(record[:1]) or (seal - int(words[SEAL])) % 2**64:
            return None
        site = self.sites[record[0] - 1]
        index = index_of(record[1 : 1 + self.ndim])
        item = f", {self.item} {index[0] if len(index) == 1 else index}" if index else ""
        problem = _read(site.pieces, record[PREAMBLE:])
        message = f"in kernel {self.kernel}{item}: {problem}"
        if site.position is not None:
            message = f"{site.position}: {message}\n{site.position.excerpt()}"
        return error_class(problem)(message)

    def _printed(self, words: Any) -> str:
        asked = int(words[CURSOR])
        written = words[PRINTED : PRINTED + asked].tolist()
        lines = []
        start = 0
        while start < len(written) and written[start]:
            pieces = self.sites[written[start] - 1].pieces
            record = written[start : start + PREAMBLE + count_words(pieces)]
            lines.append((record[1:PREAMBLE], _read(pieces, record[PREAMBLE:])))
            start += PREAMBLE + count_words(pieces)
        lines.sort(key=lambda line: line[0])
        text = "".join(line for _, line in lines)
        if start < asked:
            text += (
                f"[{self.kernel} printed more than the {8 * PRINTED_WORDS // 1024} KiB that a "
                "launch keeps; the rest is lost]\n"
            )
        return text
