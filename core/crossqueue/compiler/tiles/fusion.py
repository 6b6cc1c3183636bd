"""Fewer statements on tiles: elementwise steps are joined, and sums go into their products.

Afterwards a copy is left only where two tiles must exist at once.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.tidying import eliminate_dead_code
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.tiles.uses import Uses
from crossqueue.compiler.traversal import assigned, bodies, mapped, parts_of, renamed, walk

_CHEAP = 8
"""A step of no more operations, on indices and scalars alone, is done again wherever it is read."""
_MAX_JOINED = 400
"""The statements of a joined routine."""


def fuse(function: ir.Function) -> ir.Function:
    body = _copied(function.body)
    fusion = _Fusion(body)
    for step in (fusion.forward, fusion.add_to_products, fusion.join_maps, fusion.coalesce):
        drop_unused(body)
        fusion.uses = Uses(body)
        for statements in [body, *(inner for stmt in walk(body) for inner in bodies(stmt))]:
            step(statements)
    drop_unused(body)
    return replace(function, body=eliminate_dead_code(body)[0])


def _copied(body: list[ir.Stmt]) -> list[ir.Stmt]:
    return [replace(s) if isinstance(s, ir.TileStmt) else mapped(s, _copied) for s in body]


def drop_unused(body: list[ir.Stmt]) -> None:
    makers, needed = Uses(body).makers, set()
    pending = [stmt for stmt in walk(body) if not uses.made(stmt)]
    while pending:
        for view in uses.read(pending.pop()):
            if view.tile and view.tile not in needed:
                needed.add(view.tile)
                pending += makers[view.tile]
    for statements in [body, *(inner for stmt in walk(body) for inner in bodies(stmt))]:
        statements[:] = [s for s in statements if (t := uses.made(s)) is None or t in needed]


def _size(routine: ir.Routine) -> int:
    parts = list(parts_of(routine.body))
    slow = sum(isinstance(part, ir.Math | ir.Call) for part in parts)
    return _CHEAP * slow + sum(not isinstance(part, ir.Var | ir.Const) for part in parts)


def _is_sum(stmt: ir.TileMap) -> bool:
    match stmt.routine.body:
        case [ir.Assign(var, ir.Binary(op="add", left=left, right=right))]:
            is_plain = len(stmt.operands) == 2 and var == stmt.routine.result
            return is_plain and {left, right} == set(stmt.routine.parameters)
    return False


class _Fusion:
    """Each step changes one list of statements in place, and leaves what is unused in it."""

    def __init__(self, body: list[ir.Stmt]) -> None:
        self.uses = Uses(body)
        self._suffixes = (f"j{n}" for n in itertools.count())

    def _movable(self, view: ir.View, body: list[ir.Stmt], to: int) -> ir.Stmt | None:
        """Give the statement that makes a view's tile, if it can as well run at its one reader."""
        span = view.tile and self.uses.span(view.tile)
        if not (view.tile and span) or span[0] is not body:
            return None
        maker = body[span[1]]
        if any(reader is not body[to] for reader in self.uses.readers[view.tile]):
            return None
        operands = [each.tile for each in uses.read(maker)]
        between = body[span[1] + 1 : to]
        return None if any(uses.assigns(s, tile) for s in between for tile in operands) else maker

    def _replace(self, body: list[ir.Stmt], position: int, stmt: ir.Stmt, gone: ir.Stmt) -> None:
        """Put a statement in the place of one, and of an earlier one that it has taken in."""
        old = body[position]
        body[position] = stmt
        self.uses.places[id(stmt)] = self.uses.places[id(old)]
        for tile in {view.tile for each in (old, gone) for view in uses.read(each) if view.tile}:
            others = [r for r in self.uses.readers[tile] if r is not old and r is not gone]
            self.uses.readers[tile] = others
        for view in uses.read(stmt):
            if view.tile:
                self.uses.readers[view.tile].append(stmt)
        if own := uses.made(stmt):
            self.uses.makers[own] = [stmt if m is old else m for m in self.uses.makers[own]]

    def forward(self, body: list[ir.Stmt]) -> None:
        """Read a tile in place of its copy, where neither is assigned again."""
        for position, stmt in enumerate(body):
            if isinstance(stmt, ir.TileMap) and uses.is_copy(stmt):
                (source,), span = stmt.operands, self.uses.span(stmt.tile)
                if span and source.tile and None not in source.bits and self.uses.span(source.tile):
                    _substitute(body, position + 1, span[2] + 1, stmt.tile, source)
                    self.uses = Uses(self.uses.places[id(stmt)][0][0])

    def add_to_products(self, body: list[ir.Stmt]) -> None:
        for position, stmt in enumerate(body):
            if not (isinstance(stmt, ir.TileMap) and _is_sum(stmt)):
                continue
            for view, other in (stmt.operands[::-1], stmt.operands):
                product = views.is_whole(view) and self._movable(view, body, position)
                if isinstance(product, ir.TileProduct) and not product.addend:
                    if other.tile and other.tile != view.tile:
                        joined = replace(product, tile=stmt.tile, addend=other)
                        self._replace(body, position, joined, product)
                        break

    def join_maps(self, body: list[ir.Stmt]) -> None:
        for position in range(len(body)):
            while isinstance(stmt := body[position], ir.TileMap):
                makers = (self._joinable(view, body, position) for view in stmt.operands)
                if (maker := next(filter(None, makers), None)) is None:
                    break
                self._replace(body, position, self._joined(stmt, maker), maker)

    def _joinable(self, view: ir.View, body: list[ir.Stmt], position: int) -> ir.TileMap | None:
        stmt = body[position]
        assert isinstance(stmt, ir.TileMap)
        if not (view.tile and self.uses.span(view.tile)):
            return None
        (maker,) = self.uses.makers[view.tile]
        if not isinstance(maker, ir.TileMap) or len(stmt.routine.body) > _MAX_JOINED:
            return None
        if not any(each.tile for each in maker.operands) and _size(maker.routine) <= _CHEAP:
            return maker
        # Under a broadcast, its work would be repeated.
        is_once = None not in view.bits and all(
            each == view for each in stmt.operands if each.tile == view.tile
        )
        return maker if is_once and self._movable(view, body, position) else None

    def _joined(self, stmt: ir.TileMap, maker: ir.TileMap) -> ir.TileMap:
        """Compute a map's operand within it. The frontend lets nothing change a map's scalars."""
        view = next(each for each in stmt.operands if each.tile == maker.tile)
        inner, suffix = maker.routine, next(self._suffixes)
        variables = (*inner.parameters, *filter(None, map(assigned, walk(inner.body))))
        names = {var: ir.Var(var.type, var.name + suffix) for var in variables}
        given: list[ir.View | ir.Expr] = [
            *(views.of(each, view.bits, view.flips) for each in maker.operands),
            *maker.scalars,
        ]
        parameters: dict[ir.View | ir.Expr, ir.Var] = {}
        for value, var in zip(given, inner.parameters, strict=True):
            names[var] = parameters.setdefault(value, names[var])
        outer = {}
        own: list[ir.View | ir.Expr] = [*stmt.operands, *stmt.scalars]
        for value, var in zip(own, stmt.routine.parameters, strict=True):
            outer[var] = names[inner.result] if value == view else parameters.setdefault(value, var)
        operands = tuple(each for each in parameters if isinstance(each, ir.View))
        scalars = tuple(each for each in parameters if not isinstance(each, ir.View))
        routine = ir.Routine(
            stmt.tile.name,
            tuple(parameters[each] for each in (*operands, *scalars)),
            renamed(inner.body, names, suffix) + renamed(stmt.routine.body, outer),
            outer.get(stmt.routine.result, stmt.routine.result),
        )
        return ir.TileMap(stmt.tile, routine, operands, scalars)

    def coalesce(self, body: list[ir.Stmt]) -> None:
        """Have a statement assign the tile that its own would only be copied to."""
        for position, stmt in enumerate(body):
            if not (isinstance(stmt, ir.TileMap) and uses.is_copy(stmt)):
                continue
            (view,), target = stmt.operands, stmt.tile
            span = view.tile and views.is_whole(view) and self.uses.span(view.tile)
            if not span or span[0] is not body or span[2] != position:
                continue
            maker, between = body[span[1]], body[span[1] + 1 : position]
            if isinstance(maker, ir.TileLoad) or any(
                uses.reads(s, target) or uses.assigns(s, target) or uses.leaves(s) for s in between
            ):
                continue
            assert isinstance(maker, ir.TileMap | ir.TileFold | ir.TileProduct)
            _substitute(body, span[1] + 1, position, maker.tile, views.whole(target))
            maker.tile = target
            body[position] = ir.Block("", [])
            self.uses = Uses(self.uses.places[id(maker)][0][0])


def _substitute(body: list[ir.Stmt], start: int, stop: int, old: ir.Tile, new: ir.View) -> None:
    def changed(view: ir.View) -> ir.View:
        return views.of(new, view.bits, view.flips) if view.tile == old else view

    for position in range(start, stop):
        body[position] = uses.with_views(body[position], changed)
        for inner in bodies(body[position]):
            _substitute(inner, 0, len(inner), old, new)
