"""Vector loads and stores through a view of a tile: runs, broadcasts, shuffles and gathers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Lanes, index
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value, stored_type
from crossqueue.compiler.tiles import views

MAX_SPREAD = 2
"""Lanes that lie within this many times their number are loaded with the gaps between them."""
OVERRUN_BYTES = 1024
"""How far past a tile's end such a load may go."""


class Elements(NamedTuple):
    """A view of the tile at an address. A vector's first index is a multiple of its width."""

    out: Lanes
    pointer: str
    view: ir.View

    def of(self, bits: Iterable[int | None]) -> Elements:
        return self._replace(view=views.of(self.view, bits))

    def after(self, offset: Value) -> Elements:
        """Give the same view, of the tile that would start so many elements later."""
        return self._replace(pointer=self.out.address(self.pointer, self.view.type, offset))

    def read(self, first: Value, width: int) -> Value:
        out, type = self.out, self.view.type
        base, offsets = self._locate(first, width)
        if self.view.tile is None:
            return out.math("add", out.numbers(type, offsets), cast(out, base, type))
        start, distinct = self.after(base), sorted(set(offsets))
        span = 1 << distinct[-1].bit_length()
        if span <= MAX_SPREAD * len(distinct):
            distinct = list(range(span))
        length = _run_length(distinct)
        parts = [
            out.load(start.after(index(offset)).pointer, stored_type(type), length)
            for offset in distinct[::length]
        ]
        value = _picked(out, _joined(out, parts), list(map(distinct.index, offsets)))
        return ops.from_memory(out, value, type)

    def write(self, first: Value, value: Value) -> None:
        out = self.out
        base, offsets = self._locate(first, value.width)
        start, ordered, stored = self.after(base), sorted(offsets), ops.to_memory(out, value)
        length = _run_length(ordered)
        for offset in ordered[::length]:
            lanes = list(map(offsets.index, range(offset, offset + length)))
            out.store(start.after(index(offset)).pointer, _picked(out, stored, lanes))

    def part(self, first: Value, count: int) -> Elements:
        """Give a view of so many elements from an index on, which is a multiple of the count."""
        bits = self.view.bits[: views.log2(count)]
        view = ir.View(self.view.tile, bits, self.view.flips & views.moved(count - 1, bits))
        return self.after(self._locate(first, count)[0])._replace(view=view)

    def offset(self, first: Value) -> Value:
        """Give an element's place in the tile."""
        return self._locate(first, 1)[0]

    def _locate(self, first: Value, width: int) -> tuple[Value, list[int]]:
        """Give the place of a vector's lowest element, and how far past it each lane's is."""
        out, bits, flips = self.out, self.view.bits, self.view.flips
        in_lanes = views.moved(width - 1, bits)
        base = index(0)
        for at, to, length in views.runs(bits):
            if 1 << (at + length) <= width:
                continue
            part = out.math("shr", first, at) if at else first
            if at + length < len(bits):
                part = out.math("and", part, (1 << length) - 1)
            part = out.math("shl", part, to) if to else part
            base = part if base == index(0) else out.math("add", base, part)
        if flips & ~in_lanes:
            base = out.math("xor", base, flips & ~in_lanes)
        return base, [views.moved(lane, bits) ^ (flips & in_lanes) for lane in range(width)]


def prefetch(out: Lanes, pointer: str) -> None:
    """Ask for the cache line at an address, which need not be valid."""
    read, keep, data = (Value(Type.I32, str(number)) for number in (0, 3, 1))
    out.call("void", "llvm.prefetch.p0", f"ptr {pointer}", read, keep, data)


def _run_length(offsets: list[int]) -> int:
    """Count the first of some sorted offsets that are neighbours. All runs are as long."""
    return next((n for n, offset in enumerate(offsets) if n != offset), len(offsets))


def _joined(out: Lanes, parts: list[Value]) -> Value:
    if len(parts) > 1 and parts[0].width == 1:
        return out.assemble(parts)
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [out.shuffle(low, range(2 * low.width), high) for low, high in pairs]
    return parts[0]


def _picked(out: Lanes, value: Value, lanes: list[int]) -> Value:
    if value.width == 1:
        return ops.splat(out, value, len(lanes))
    return value if lanes == list(range(value.width)) else out.shuffle(value, lanes)
