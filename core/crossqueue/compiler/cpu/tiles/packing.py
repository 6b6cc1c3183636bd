"""Operand packing: copies that give each statement its operands in a form that it can read.

A product's sides get its type and the order in which it reads them. A transposed operand is
turned over first. A statement that would overwrite what it has yet to read gets a copy of that.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.tiles.products import choose_blocking, stride
from crossqueue.compiler.cpu.tiles.transposes import crossing_bits
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.tiles.uses import Uses
from crossqueue.compiler.traversal import mapped, walk

MAX_UNPACKED_BYTES = 16 * 2**10
"""A right side of this size stays in the first cache, however far apart its rows are."""


class Packing:
    """A body with its copies."""

    def __init__(self, body: list[ir.Stmt], machine: Machine) -> None:
        self.orders: dict[ir.Tile, ir.View] = {}
        """For a tile that is packed as it is loaded: its view in the order of the load."""
        self._machine = machine
        self._uses = Uses(body)
        self._names = (f"packed.{n}" for n in itertools.count())
        self._changed: dict[int, ir.Stmt] = {}
        self._before: dict[int, list[ir.Stmt]] = defaultdict(list)
        self._after: dict[int, list[ir.Stmt]] = defaultdict(list)
        for stmt in walk(body):
            if isinstance(stmt, ir.TileProduct):
                self._changed[id(stmt)] = self._product(stmt)
        self.body = self._rewritten(body)

    def _rewritten(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        made: list[ir.Stmt] = []
        for stmt in body:
            own = mapped(self._changed.get(id(stmt), stmt), self._rewritten)
            for each in (*self._before[id(stmt)], own, *self._after[id(stmt)]):
                *copies, reader = self._upright(each)
                made += *copies, *self._apart(reader)
        return made

    def _upright(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        if not isinstance(stmt, ir.TileMap | ir.TileStore) or uses.is_copy(stmt):
            return [stmt]
        copies = {
            view: ir.Tile(view.type, next(self._names), len(view.bits))
            for view in uses.read(stmt)
            if None not in view.bits and crossing_bits(view, self._machine)
        }
        reader = uses.with_views(stmt, lambda v: views.whole(copies[v]) if v in copies else v)
        return [*(uses.copy(tile, view) for view, tile in copies.items()), reader]

    def _apart(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        tile = uses.made(stmt)
        if tile is None or tile not in overwritten(stmt):
            return [stmt]
        old = replace(tile, name=next(self._names))
        reader = uses.with_views(stmt, lambda v: replace(v, tile=old) if v.tile == tile else v)
        return [uses.copy(old, views.whole(tile)), reader]

    def _product(self, stmt: ir.TileProduct) -> ir.TileProduct:
        left, right, depth, columns = stmt.left, stmt.right, stmt.depth_bits, stmt.column_bits
        blocking = choose_blocking(stmt, self._machine)
        panel = views.log2(blocking.panel)
        has_rows = stride(left.bits[depth : depth + stmt.row_bits]) is not None
        if not (_is_plain(left, stmt) and has_rows and stride(left.bits[:depth]) in (0, 1)):
            left = self._packed(stmt, left, range(depth + stmt.row_bits))
        step = stride(right.bits[columns : columns + depth])
        is_near = step is not None and (
            step <= blocking.panel
            or (step << depth) * right.type.bits <= 8 * MAX_UNPACKED_BYTES
            or 1 << stmt.row_bits <= blocking.height
        )
        if not (_is_plain(right, stmt) and is_near and stride(right.bits[:panel]) in (0, 1)):
            order = [*range(panel), *range(columns, columns + depth), *range(panel, columns)]
            right = self._packed(stmt, right, order)
        return replace(stmt, left=left, right=right)

    def _packed(self, stmt: ir.TileProduct, view: ir.View, matrix: Sequence[int]) -> ir.View:
        """Give a view with the same elements, of a tile that has each matrix's bits in an order."""
        stack = range(len(matrix), len(view.bits))
        order = [*matrix, *(bit for bit in stack if view.bits[bit] is not None)]
        tile = ir.Tile(stmt.tile.type, next(self._names), len(order))
        source = views.of(view, order)
        if not (view.tile and self._uses.span(view.tile)):
            self._before[id(stmt)].append(_converted(tile, source))
        elif isinstance(maker := self._uses.makers[view.tile][0], ir.TileLoad) and (
            self._can_load(source, views.log2(choose_blocking(stmt, self._machine).panel))
        ):
            self._changed[id(maker)] = replace(maker, tile=tile)
            self.orders[tile] = ir.View(tile, tuple(map(source.bits.index, range(tile.bits))))
        else:
            # The product may be in a loop that its side is not made in.
            self._after[id(maker)].append(_converted(tile, source))
        bits = (order.index(bit) if bit in order else None for bit in range(len(view.bits)))
        return ir.View(tile, tuple(bits))

    def _can_load(self, view: ir.View, run_bits: int) -> bool:
        """Say whether a view is all that is read of a tile, and has its elements once, in runs."""
        assert view.tile
        is_all = len(view.bits) == view.tile.bits and None not in view.bits and not view.flips
        has_runs = stride(view.bits[:run_bits]) in (0, 1)
        return is_all and has_runs and len(self._uses.readers[view.tile]) == 1


def overwritten(stmt: ir.Stmt) -> set[ir.Tile]:
    """Give the operands that cannot share their memory with a statement's result."""
    tile, read = uses.made(stmt), uses.read(stmt)
    in_step = range(len(read)) if isinstance(stmt, ir.TileMap) else [2]  # A product's addend.
    return {
        view.tile
        for n, view in enumerate(read)
        if tile and view.tile
        if not (n in in_step and views.is_whole(view) and view.type.bits == tile.type.bits)
    }


def _is_plain(view: ir.View, stmt: ir.TileProduct) -> bool:
    return view.tile is not None and view.type is stmt.tile.type and not view.flips


def _converted(tile: ir.Tile, view: ir.View) -> ir.TileMap:
    if view.type is tile.type:
        return uses.copy(tile, view)
    narrow, wide = ir.Var(view.type, "narrow"), ir.Var(tile.type, "wide")
    routine = ir.Routine("widen", (narrow,), [ir.Assign(wide, ir.Cast(tile.type, narrow))], wide)
    return ir.TileMap(tile, routine, (view,))
