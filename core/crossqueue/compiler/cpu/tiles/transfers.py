"""Loads and stores of tiles: clipped to the array, and in vectors where its rows are dense."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import CACHE_LINE, index
from crossqueue.compiler.cpu.tiles.elements import Elements, prefetch
from crossqueue.compiler.cpu.tiles.procedures import Procedure
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value

MAX_WIDTH = 32
PREFETCHED_BYTES = 2048
"""How far ahead the rows are asked for. A processor's own prefetcher is lost at each row's end."""


class _Axis(NamedTuple):
    """The indices from `low` up to `high` are in the array too."""

    length: int
    step: int
    """The stride in the tile."""
    stride: Value
    low: Value
    high: Value


class Window:
    """The part of an array that a tile lies over."""

    def __init__(
        self,
        out: Procedure,
        stmt: ir.TileLoad | ir.TileStore,
        base: str,
        evaluate: Callable[[ir.Expr], Value],
    ) -> None:
        self._out = out
        self._type = stmt.memory.type
        self._axes: list[_Axis] = []
        offset = evaluate(stmt.offset)
        for axis, length in enumerate(stmt.shape):
            extent, stride = evaluate(stmt.extents[axis]), evaluate(stmt.strides[axis])
            # Clamping keeps what follows from wrapping, and a tile that is outside stays so.
            origin = out.math("min", out.math("max", evaluate(stmt.origin[axis]), -length), extent)
            low = out.math("max", out.math("sub", index(0), origin), 0)
            high = out.math("min", out.math("sub", extent, origin), length)
            self._axes.append(_Axis(length, math.prod(stmt.shape[axis + 1 :]), stride, low, high))
            offset = out.math("add", offset, out.math("mul", origin, stride))
        self._corner = out.address(base, self._type, offset)
        self._axes = self._axes or [_Axis(1, 1, index(1), index(0), index(1))]
        self._axes.sort(key=lambda axis: axis.length > 1)

    def load(self, tile: Elements, fill: Value) -> None:
        """Fill a tile, which may have a wider type than the array."""
        out, type = self._out, tile.view.type
        count = math.prod(axis.length for axis in self._axes)
        lengths = (out.math("sub", axis.high, axis.low) for axis in self._axes)
        covered = functools.reduce(functools.partial(out.math, "mul"), lengths)
        with out.when(out.test("lt", covered, count)):
            fills = ops.splat(out, cast(out, fill, type), min(count, MAX_WIDTH))
            with out.count(index(0), index(count), fills.width) as first:
                out.store(tile.after(first).pointer, fills)

        def move(pointer: str, first: Value, width: int) -> None:
            tile.write(first, cast(out, out.load(pointer, self._type, width), type))

        self._visit(move)

    def store(self, tile: Elements) -> None:
        self._visit(lambda pointer, first, width: self._out.store(pointer, tile.read(first, width)))

    def _visit(self, move: Callable[[str, Value, int], None]) -> None:
        """Call `move` with an address in the array, an index in the tile, and a width."""
        out, row = self._out, self._axes[-1]
        width = min(row.length, MAX_WIDTH, CACHE_LINE * 8 // self._type.bits)
        start = stop = row.high
        if width > 1:
            aligned = out.math("and", out.math("add", row.low, width - 1), -width)
            start = out.math("min", aligned, row.high)
            stop = out.math("max", out.math("and", row.high, -width), start)
            stop = ops.select(out, out.test("eq", row.stride, 1), stop, start)
            with self._columns(start, stop, width) as (pointer, first, column):
                place = out.address(pointer, self._type, column)
                self._prefetch(place)
                move(place, out.math("add", first, column), width)
        # One loop takes what is left on both sides of the vectors.
        skipped = out.math("sub", stop, start)
        with self._columns(row.low, out.math("sub", row.high, skipped), 1) as (pointer, first, n):
            column = ops.select(out, out.test("lt", n, start), n, out.math("add", n, skipped))
            place = out.address(pointer, self._type, out.math("mul", column, row.stride))
            move(place, out.math("add", first, column), 1)

    def _prefetch(self, place: str) -> None:
        if len(self._axes) < 2:
            return
        out, (outer, row) = self._out, self._axes[-2:]
        rows = max(1, PREFETCHED_BYTES * 8 // (row.length * self._type.bits))
        if rows < outer.length:
            prefetch(out, out.address(place, self._type, out.math("mul", outer.stride, rows)))

    @contextlib.contextmanager
    def _columns(self, start: Value, stop: Value, step: int) -> Iterator[tuple[str, Value, Value]]:
        """Loop over a part of each row. Give the row's address and first index, and the column."""
        out, pointer, first = self._out, self._corner, index(0)
        condition = out.test("lt", start, stop)
        for axis in self._axes[:-1]:
            if axis.length == 1:
                condition = out.math("and", condition, out.test("lt", axis.low, axis.high))
        with out.when(condition), contextlib.ExitStack() as loops:
            for axis in self._axes[:-1]:
                if axis.length > 1:
                    n = loops.enter_context(out.count(axis.low, axis.high))
                    pointer = out.address(pointer, self._type, out.math("mul", n, axis.stride))
                    first = out.math("add", first, out.math("mul", n, axis.step))
            yield pointer, first, loops.enter_context(out.count(start, stop, step))
