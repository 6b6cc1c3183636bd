"""How many bytes of tiles a kernel holds at once."""

from __future__ import annotations

from collections.abc import Collection

from crossqueue.compiler import ir
from crossqueue.compiler.tiles import uses


def nbytes(tile: ir.Tile) -> int:
    return tile.type.bits // 8 << tile.bits


def _is_passing(tile: ir.Tile, found: uses.Uses) -> bool:
    """Say whether the next statement on tiles uses up each element as soon as it is made."""
    if not (span := found.span(tile)):
        return False
    body, first, last = span
    if not all(isinstance(stmt, ir.Assign) for stmt in body[first + 1 : last]):
        return False
    if isinstance(body[first], ir.TileLoad):
        return isinstance(body[last], ir.TileMap)
    return isinstance(body[first], ir.TileMap) and isinstance(
        body[last], ir.TileFold | ir.TileStore
    )


def peak(body: list[ir.Stmt], found: uses.Uses, ignored: Collection[ir.Tile]) -> int:
    """Give the most that is alive between two statements."""
    ignored = {*ignored, *(tile for tile in list(found.makers) if _is_passing(tile, found))}
    most = 0
    exits: dict[str, frozenset[ir.Tile]] = {}
    heads: dict[str, frozenset[ir.Tile]] = {}

    def before(statements: list[ir.Stmt], live: frozenset[ir.Tile]) -> frozenset[ir.Tile]:
        nonlocal most
        for stmt in reversed(statements):
            match stmt:
                case ir.Exit():
                    live = exits[stmt.label]
                case ir.If():
                    live = before(stmt.then, live) | before(stmt.otherwise, live)
                case ir.Block():
                    exits[stmt.label] = live
                    live = before(stmt.body, live)
                case ir.Loop() | ir.For():
                    exits[stmt.label] = live
                    live |= before(stmt.body, live | heads.get(stmt.label, live))
                    heads[stmt.label] = live
                case _ if isinstance(stmt, ir.TileStmt):
                    read = (view.tile for view in uses.read(stmt))
                    live = (live - {uses.made(stmt)}).union(
                        t for t in read if t and t not in ignored
                    )
                    most = max(most, sum(map(nbytes, live)))
        return live

    for _ in range(2):  # The second time, each loop's end knows what its next turn reads.
        before(body, frozenset())
    return most
