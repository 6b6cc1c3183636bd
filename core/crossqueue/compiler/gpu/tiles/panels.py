"""Tiles in local memory. An element's offset is the xor of one term for each bit of its index."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.tiles import layouts
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles.views import log2

ROW_BYTES = 128
"""All the banks, once each."""
_CHUNK_BYTES = 16


class Arrangement(NamedTuple):
    """A tile as rows of up to 128 bytes, whose chunks of 16 are xored with the row's number.

    So neither a row nor a column meets one bank twice. Longer rows are cut, and their next parts
    come after all the first. Matrix units and copy engines know this form.

    inner: the bits of the index that run along a row.
    """

    inner: tuple[int, ...]
    outer: tuple[int, ...]

    def row_bytes(self, type: ir.Type) -> int:
        return min(type.bits // 8 << len(self.inner), ROW_BYTES)

    def panel(self, type: ir.Type, start: Value | int) -> Panel:
        size, row = type.bits // 8, self.row_bytes(type)
        within = log2(row // size)
        order = (*self.inner[:within], *self.outer, *self.inner[within:])
        terms = [size << order.index(bit) for bit in range(len(order))]
        chunks = max(row - _CHUNK_BYTES, 0)
        return Panel(type, start, tuple(t | (t >> 3 & chunks) for t in terms), row_bytes=row)


class Panel(NamedTuple):
    """A tile in local memory.

    start: its offset in the block's local memory.
    row_bytes: those of its `Arrangement`, if it has one.
    """

    type: ir.Type
    start: Value | int
    terms: tuple[int, ...]
    flips: int = 0
    row_bytes: int = 0

    def through(self, view: ir.View) -> Panel:
        """Give the same memory, indexed as a view of its tile is."""
        return self._replace(terms=tuple(self.terms_of(view.bits)), flips=self.offset(view.flips))

    def terms_of(self, bits: Iterable[int | None]) -> list[int]:
        return [0 if bit is None else self.terms[bit] for bit in bits]

    def offset(self, index: int) -> int:
        terms = (term for bit, term in enumerate(self.terms) if index >> bit & 1)
        return functools.reduce(operator.xor, terms, self.flips)

    def pointers(self, block: Block, layout: Layout) -> Callable[[int], Pointer]:
        """Give the function from a register's index to its address, which mostly adds constants."""
        frame, terms = block.frame, self.terms_of(layout)
        own, varying = block.linear(terms), functools.reduce(operator.or_, terms, 0)

        @functools.cache
        def base(flips: int) -> Pointer:
            return block.local.at(frame.apply("add", frame.apply("xor", own, flips), self.start))

        def pointer(index: int) -> Pointer:
            offset = self.offset(index)
            rest = ops.like(own, offset & ~varying)
            return frame.advance(base(offset & varying), ir.Type.U8, rest)

        return pointer

    def vectors(self, block: Block, layout: Layout, wanted: Iterable[int]) -> Iterator[list[int]]:
        """Group some registers into those that lie side by side."""
        size, wanted = self.type.bits // 8, dict.fromkeys(wanted)
        bits: list[int] = []
        while (step := size << len(bits)) < block.frame.dialect.vector_bytes and step in self.terms:
            bit = self.terms.index(step)
            is_alone = sum(bool(term & step) for term in (*self.terms, self.flips)) == 1
            if bit in layout or not is_alone or any(n ^ 1 << bit not in wanted for n in wanted):
                break
            bits.append(bit)
        within = layouts.combinations(bits)
        return ([first | n for n in within] for first in wanted if not first & within[-1])

    def write(self, block: Block, layout: Layout, registers: Registers) -> None:
        frame = block.frame
        with frame.when(block.is_first(layout)):
            pointer = self.pointers(block, layout)
            for group in self.vectors(block, layout, registers):
                frame.store(pointer(group[0]), ops.vector(frame.out, [registers[n] for n in group]))

    def read(self, block: Block, layout: Layout, wanted: Iterable[int]) -> Registers:
        frame, pointer = block.frame, self.pointers(block, layout)
        found: Registers = {}
        for group in self.vectors(block, layout, wanted):
            loaded = frame.load(pointer(group[0]), self.type, len(group))
            found.update(zip(group, ops.lanes(frame.out, loaded), strict=True))
        return found


def between(
    type: ir.Type, bits: Sequence[int], count: int, writers: Layout, readers: Layout, lanes: int
) -> Panel:
    """Lay out some bits of a tile so that neither of two layouts meets a bank twice."""
    size = type.bits // 8
    vector = [b for b in bits if b not in writers and b not in readers]
    vector = vector[: log2(max(_CHUNK_BYTES // size, 1))]
    order = list(dict.fromkeys([*vector, *(b for b in writers[:lanes] if b is not None), *bits]))
    terms = [size << order.index(bit) if bit in order else 0 for bit in range(count)]
    banks = [bit for bit in order[len(vector) :] if terms[bit] < ROW_BYTES]
    together = [bit for bit in readers[:lanes] if bit is not None][: len(banks)]
    spare = (terms[bit] for bit in banks if bit not in together)
    for bit in together:
        terms[bit] |= 0 if bit in banks else next(spare)
    return Panel(type, 0, tuple(terms))
