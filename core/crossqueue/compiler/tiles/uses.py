"""Which statements read and assign each tile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import bodies, walk


def read(stmt: ir.Stmt) -> tuple[ir.View, ...]:
    """Give the views that a statement itself reads."""
    match stmt:
        case ir.TileMap():
            return stmt.operands
        case ir.TileProduct():
            return stmt.left, stmt.right, *filter(None, [stmt.addend])
        case ir.TileStore() | ir.TileFold() | ir.TileItem():
            return (stmt.value,)
    return ()


def made(stmt: ir.Stmt) -> ir.Tile | None:
    """Give the tile that a statement itself assigns."""
    return getattr(stmt, "tile", None)


def with_views(stmt: ir.Stmt, change: Callable[[ir.View], ir.View]) -> ir.Stmt:
    """Give a statement that reads other views."""
    match stmt:
        case ir.TileMap():
            return replace(stmt, operands=tuple(map(change, stmt.operands)))
        case ir.TileProduct():
            addend = stmt.addend and change(stmt.addend)
            return replace(stmt, left=change(stmt.left), right=change(stmt.right), addend=addend)
        case ir.TileStore() | ir.TileFold() | ir.TileItem():
            return replace(stmt, value=change(stmt.value))
    return stmt


def reads(stmt: ir.Stmt, tile: ir.Tile) -> bool:
    """Say whether a statement reads a tile, at any depth."""
    return any(view.tile == tile for inner in walk([stmt]) for view in read(inner))


def assigns(stmt: ir.Stmt, tile: ir.Tile | None) -> bool:
    """Say whether a statement assigns a tile, at any depth."""
    return tile is not None and any(made(inner) == tile for inner in walk([stmt]))


def leaves(stmt: ir.Stmt) -> bool:
    """Say whether a statement may jump past those that follow it."""
    inner = list(walk([stmt]))
    own = {each.label for each in inner if isinstance(each, ir.Block | ir.Loop | ir.For)}
    return any(isinstance(each, ir.Exit) and each.label not in own for each in inner)


def copy(tile: ir.Tile, view: ir.View) -> ir.TileMap:
    element = ir.Var(tile.type, "element")
    return ir.TileMap(tile, ir.Routine("copy", (element,), [], element), (view,))


def is_copy(stmt: ir.Stmt) -> bool:
    return (
        isinstance(stmt, ir.TileMap)
        and len(stmt.operands) == 1
        and stmt.routine.parameters == stmt.routine.results
        and not stmt.routine.body
    )


class Uses:
    """The statements of a body that read and that assign each tile, in their order."""

    def __init__(self, body: list[ir.Stmt]) -> None:
        self.readers: dict[ir.Tile, list[ir.Stmt]] = defaultdict(list)
        """A statement is listed once for each of its views."""
        self.makers: dict[ir.Tile, list[ir.Stmt]] = defaultdict(list)
        self.places: dict[int, tuple[tuple[list[ir.Stmt], int], ...]] = {}
        """By a statement's id: each list that it is within, outermost first, and where in that."""
        for stmt in self._visit(body, ()):
            for view in read(stmt):
                if view.tile:
                    self.readers[view.tile].append(stmt)
            if tile := made(stmt):
                self.makers[tile].append(stmt)

    def _visit(
        self, body: list[ir.Stmt], outer: tuple[tuple[list[ir.Stmt], int], ...]
    ) -> Iterator[ir.Stmt]:
        for position, stmt in enumerate(body):
            place = self.places[id(stmt)] = (*outer, (body, position))
            yield stmt
            for inner in bodies(stmt):
                yield from self._visit(inner, place)

    def around(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        """Give the statements that one is within, outermost first."""
        return [body[position] for body, position in self.places[id(stmt)][:-1]]

    def in_loop(self, stmt: ir.Stmt) -> bool:
        return any(isinstance(each, ir.For | ir.Loop) for each in self.around(stmt))

    def span(self, tile: ir.Tile) -> tuple[list[ir.Stmt], int, int] | None:
        """For a tile that one statement assigns, and only later ones of that list read: the list,
        and the positions of that statement and of the last that has a reader in it.
        """
        if len(self.makers[tile]) != 1:
            return None
        *outer, (body, first) = self.places[id(self.makers[tile][0])]
        last = first
        for reader in self.readers[tile]:
            place = self.places[id(reader)][len(outer) :]
            if not place or place[0][0] is not body or place[0][1] <= first:
                return None
            last = max(last, place[0][1])
        return body, first, last
