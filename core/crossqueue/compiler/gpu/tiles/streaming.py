"""Rematerialisation: a tile too large for registers is computed anew, in parts, by each reader.

A fold or a store of elementwise work on loads becomes a loop over the parts of a row. Its loads are
repeated, mostly out of the last cache.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ZERO
from crossqueue.compiler.gpu.tiles import pressure
from crossqueue.compiler.gpu.tiles.effects import Effects
from crossqueue.compiler.ranges import LIMITS
from crossqueue.compiler.tiles import fusion, uses, views
from crossqueue.compiler.traversal import mapped, renamed

_PART_BITS = 13
_WIDE_PART_BITS = 14
"""With wide elements. Then fewer blocks run at once, and their rows stay in the last cache."""
_OPERATIONS: dict[str, Any] = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}


class _Whole(Exception):
    """A tile cannot be computed in parts."""


def stream(function: ir.Function, register_bytes: int) -> ir.Function:
    """Do so if the tiles would leave a block no registers for all else."""
    found = uses.Uses(function.body)
    if pressure.peak(function.body, found, ()) < register_bytes:
        return function
    body = _Streamer(found, Effects(function, found)).body(function.body)
    fusion.drop_unused(body)
    return replace(function, body=body)


def _without(view: ir.View, cut: range, own: range, tile: ir.Tile | None) -> ir.View:
    """Give a view that lacks some bits, of a part that lacks its `own` bits of the tile's."""
    bits = (bit for place, bit in enumerate(view.bits) if place not in cut)
    kept = tuple(bit if bit is None or bit < own.stop else bit - len(own) for bit in bits)
    low = view.flips & (1 << own.start) - 1
    return ir.View(tile, kept, view.flips >> own.stop << own.start | low)


def _identity(op: str, type: ir.Type) -> ir.Const:
    low, high = (-math.inf, math.inf) if type.is_float else LIMITS[type]
    return ir.Const(type, {"sum": 0, "prod": 1, "min": high, "max": low}[op])


class _Streamer:
    def __init__(self, found: uses.Uses, effects: Effects) -> None:
        self._uses = found
        self._effects = effects
        loads = (s for each in found.makers.values() for s in each if isinstance(s, ir.TileLoad))
        largest = max((load.tile for load in loads), key=pressure.nbytes, default=None)
        self._part_bits = _WIDE_PART_BITS if largest and largest.type.bits > 16 else _PART_BITS
        self._names = (f"part_{number}" for number in itertools.count())

    def body(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        made: list[ir.Stmt] = []
        for stmt in body:
            try:
                made += self._in_parts(stmt)
            except (_Whole, RecursionError):  # The second is for a chain of hundreds of steps.
                made.append(mapped(stmt, self.body))
        return made

    def _in_parts(self, sink: ir.Stmt) -> list[ir.Stmt]:
        if isinstance(sink, ir.TileFold):
            row = len(sink.value.bits) - sink.tile.bits
        elif isinstance(sink, ir.TileStore):
            row = views.log2(sink.shape[-1])
        else:
            raise _Whole
        count = len(sink.value.bits) - self._part_bits
        if not 0 < count <= row - 5:
            raise _Whole
        name, cut = next(self._names), range(row - count, row)
        loop = ir.For(name, ir.Var(I64, name), ZERO, ir.Const(I64, 1 << count), 1, [])
        self._sink, self._loop = sink, loop
        self._parts: dict[tuple[ir.Tile, range], ir.Tile] = {}
        part = self._part_of(sink.value, cut)
        if isinstance(sink, ir.TileStore):
            loop.body.append(replace(sink, value=part, **self._window(sink, cut)))
            is_past = ir.Compare("ge", self._window(sink, cut)["origin"][-1], sink.extents[-1])
            loop.body.insert(0, ir.If(is_past, [ir.Exit(name)]))
            return [loop]
        type = part.type
        totals, (a, b, c) = ir.Tile(type, name, self._part_bits), (ir.Var(type, n) for n in "abc")
        start = ir.Routine(f"{name}_start", (), [ir.Assign(c, _identity(sink.op, type))], c)
        step = ir.Assign(c, ir.Binary(type, _OPERATIONS[sink.op], a, b))
        routine = ir.Routine(f"{name}_step", (a, b), [step], c)
        loop.body.append(ir.TileMap(totals, routine, (views.whole(totals), part)))
        return [
            ir.TileMap(totals, start, ()),
            loop,
            replace(sink, value=views.whole(totals)),
        ]

    def _distance(self, bit: int) -> ir.Expr:
        return ir.Binary(I64, "mul", self._loop.var, ir.Const(I64, 1 << bit), exact=True)

    def _window(self, stmt: ir.TileLoad | ir.TileStore, cut: range) -> dict[str, Any]:
        """Give the origin and the shape of a part, whose `cut` bits are the top of some axis."""
        for axis, bits in enumerate(views.by_axis(stmt.shape)):
            if bits.stop == cut.stop and bits.start <= cut.start:
                origin, shape, left = [*stmt.origin], [*stmt.shape], cut.start - bits.start
                # An origin this far out is outside every array, and then the sum cannot wrap.
                start = ir.Binary(I64, "min", origin[axis], ir.Const(I64, 2**62))
                origin[axis] = ir.Binary(I64, "add", start, self._distance(left), exact=True)
                shape[axis] = 1 << left
                return {"origin": tuple(origin), "shape": tuple(shape)}
        raise _Whole

    def _cut_of(self, view: ir.View, cut: range) -> range:
        bits = views.through(view, cut)
        if set(bits) == {None}:
            return range(0)
        own = range(bits[0] or 0, (bits[0] or 0) + len(cut))
        if bits != tuple(own) or any(view.flips >> bit & 1 for bit in own):
            raise _Whole
        return own

    def _part_of(self, view: ir.View, cut: range) -> ir.View:
        """Add to the loop what computes its turn's part of a view."""
        own, tile = self._cut_of(view, cut), view.tile
        if tile is None and own:
            raise _Whole
        if tile is None or not own:
            # One that is assigned again may have changed since the statement that read it.
            if tile and not self._uses.span(tile):
                raise _Whole
            return _without(view, cut, own, tile)
        if (tile, own) not in self._parts:
            part = self._parts[tile, own] = ir.Tile(
                tile.type, next(self._names), tile.bits - len(own)
            )
            self._loop.body.append(self._made(tile, part, own))
        return _without(view, cut, own, self._parts[tile, own])

    def _made(self, tile: ir.Tile, part: ir.Tile, cut: range) -> ir.Stmt:
        maker = self._uses.makers[tile][0] if self._uses.span(tile) else None
        if isinstance(maker, ir.TileLoad) and not self._effects.is_written(maker.memory):
            return replace(maker, tile=part, **self._window(maker, cut))
        if not isinstance(maker, ir.TileMap):
            raise _Whole
        routine, operands, scalars = maker.routine, [], [*maker.scalars]
        for view, parameter in zip(maker.operands, maker.routine.parameters, strict=False):
            if view.tile is None and (own := self._cut_of(view, cut)):
                routine = _moved_on(routine, parameter, next(self._names))
                scalars.append(ir.Cast(ir.Type.I32, self._distance(own.start)))
                operands.append(_without(view, cut, range(0), None))
            else:
                operands.append(self._part_of(view, cut))
        return ir.TileMap(part, routine, tuple(operands), tuple(scalars))


def _moved_on(routine: ir.Routine, place: ir.Var, name: str) -> ir.Routine:
    """Give a routine that takes one more number, and adds it to one of its parameters."""
    distance, total = ir.Var(place.type, f"{name}_by"), ir.Var(place.type, name)
    first = ir.Assign(total, ir.Binary(place.type, "add", place, distance))
    result = total if routine.result == place else routine.result
    body = [first, *renamed(routine.body, {place: total})]
    return ir.Routine(name, (*routine.parameters, distance), body, result)
