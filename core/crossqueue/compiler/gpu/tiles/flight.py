"""A product that has been started and not waited for, and the stages that it still reads.

Other work goes on meanwhile, and a loop's last product may run on into the next turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.tiles.planning import Plan
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.traversal import bodies


class Flight(NamedTuple):
    product: ir.TileProduct
    releases: list[Callable[[], None]]

    def allows(self, stmt: ir.Stmt) -> bool:
        """Say whether a statement may run before the product has ended."""
        tile = self.product.tile
        if stmt is self.product:
            return all(view.tile != tile for view in (stmt.left, stmt.right))
        is_simple = isinstance(
            stmt, ir.Assign | ir.TileLoad | ir.TileMap | ir.TileFold | ir.TileProduct
        )
        left = self.product.left.tile
        return is_simple and not uses.reads(stmt, tile) and uses.made(stmt) not in (tile, left)


def lagging(plan: Plan, loop: ir.For) -> tuple[ir.TileProduct, list[ir.Tile]] | None:
    """Find the product that may stay in flight from turn to turn, and the turn's loads for it."""
    products = [stmt for stmt in loop.body if isinstance(stmt, ir.TileProduct)]
    if not products or any(bodies(stmt) or isinstance(stmt, ir.Exit) for stmt in loop.body):
        return None
    last = products[-1]
    multiplier, layout = plan.products[id(last)]
    if (
        not multiplier.is_asynchronous
        or plan.layouts[last.tile] != layout
        or plan.uses.span(last.tile)
    ):
        return None
    place = plan.uses.places[id(last)][-1][1]
    first = plan.uses.places[id(products[0])][-1][1]
    passed = (*loop.body[place + 1 :], *loop.body[: first + 1])
    if not all(map(Flight(last, []).allows, passed)):
        return None
    if last is products[0] and last.addend != views.whole(last.tile):
        return None
    loads = []
    for view in (last.left, last.right):
        resident = view.tile and plan.residents.get(view.tile)
        if not (resident and resident.is_early):
            if view is last.right or resident or last is products[0]:
                return None
        elif plan.uses.places[id(resident.load)][-1][0] is loop.body:
            span = plan.uses.span(resident.load.tile)
            if resident.ring.stages < 2 or (span and span[2] != place):
                return None
            loads.append(resident.load.tile)
    return last, list(dict.fromkeys(loads))
