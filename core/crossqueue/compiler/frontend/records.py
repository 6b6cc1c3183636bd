"""The layout of the memory that a kernel reports in, and how to read it back.

It is a run of int64 words: a header with the first failed check, and then what `print` wrote.
A record is the number of its site, counted from 1, the work-item's three indices, and a word for
each real number to show.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.errors import KernelError

CURSOR = 0
"""How many words `print` has asked for, whether or not they fitted."""
FAILURE = 1
PREAMBLE = 4
MAX_RECORD_WORDS = 127
PRINTED = FAILURE + MAX_RECORD_WORDS
PRINTED_WORDS = 128 * 1024


def spell(value: object, conversion: str, specification: str) -> str:
    """Give `f"{value!conversion:specification}"`."""
    converters: dict[str, Any] = {"s": str, "r": repr, "a": ascii}
    return format(converters[conversion](value) if conversion else value, specification)


class Field(NamedTuple):
    """A run-time number in a message, as an f-string would show it."""

    kind: Kind
    type: ir.Type
    conversion: str = "s"
    format: str = ""

    @property
    def words(self) -> int:
        return 2 if self.kind.is_complex else 1

    def read(self, words: Iterator[int]) -> str:
        # Narrow floats travel as float32, which holds them exactly.
        parts: list[Any] = [next(words) for _ in range(self.words)]
        if not self.kind.is_integral:
            layout = "<d" if self.type is ir.Type.F64 else "<f"
            parts = [struct.unpack_from(layout, struct.pack("<q", part))[0] for part in parts]
        elif self.type is ir.Type.U64:
            parts = [parts[0] % 2**64]
        number = self.kind.cls(complex(*parts) if self.kind.is_complex else parts[0])
        return spell(number, self.conversion, self.format)


@dataclass(frozen=True, slots=True)
class Site:
    """A `print`, or a check with the place that it names."""

    pieces: tuple[str | Field, ...]
    place: str = ""
    excerpt: str = ""
    is_assertion: bool = False

    @property
    def is_print(self) -> bool:
        return not self.place

    @property
    def words(self) -> int:
        return PREAMBLE + sum(piece.words for piece in self.pieces if isinstance(piece, Field))

    def read(self, record: list[int]) -> str:
        words = iter(record[PREAMBLE:])
        return "".join(p if isinstance(p, str) else p.read(words) for p in self.pieces)


@dataclass(frozen=True, slots=True)
class Report:
    """All of a kernel's sites."""

    kernel: str
    ndim: int
    sites: tuple[Site, ...]

    @property
    def nbytes(self) -> int:
        if not self.sites:
            return 0
        if any(site.is_print for site in self.sites):
            return 8 * (PRINTED + PRINTED_WORDS)
        return 8 * (FAILURE + max(site.words for site in self.sites))

    def read(self, memory: bytes) -> tuple[str, KernelError | None]:
        """Give the printed text, in the order of the work-items, and the failure if any."""
        words = np.frombuffer(memory, np.int64)
        return self._printed(words), self._failure(words)

    def _failure(self, words: Any) -> KernelError | None:
        if not words[FAILURE]:
            return None
        record = words[FAILURE:PRINTED].tolist()
        site = self.sites[record[0] - 1]
        index = record[1 : 1 + self.ndim]
        item = f", work-item {index[0] if self.ndim == 1 else tuple(index)}" if index else ""
        return KernelError(
            f"{site.place}: in kernel {self.kernel}{item}: {site.read(record)}\n{site.excerpt}"
        )

    def _printed(self, words: Any) -> str:
        asked = int(words[CURSOR])
        written = words[PRINTED : PRINTED + asked].tolist()
        lines = []
        start = 0
        while start < len(written) and written[start]:
            site = self.sites[written[start] - 1]
            record = written[start : start + site.words]
            lines.append((record[1:PREAMBLE], site.read(record)))
            start += site.words
        lines.sort(key=lambda line: line[0])
        text = "".join(line for _, line in lines)
        if start < asked:
            text += (
                f"[{self.kernel} printed more than the {8 * PRINTED_WORDS // 1024} KiB that a "
                "launch keeps; the rest is lost]\n"
            )
        return text
