"""A product that has been started and not waited for, and the stages that it still reads.

Other work goes on meanwhile, and a loop's only product may run on into the next turn.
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
        left = tile if isinstance(stmt, ir.TileLoad) else self.product.left.tile
        return is_simple and not uses.reads(stmt, tile) and uses.made(stmt) not in (tile, left)


def _asynchronous(plan: Plan, loop: ir.For) -> list[ir.TileProduct]:
    """Give a loop's products, if all are asynchronous and it has no branch."""
    products = [stmt for stmt in loop.body if isinstance(stmt, ir.TileProduct)]
    if any(bodies(stmt) or isinstance(stmt, ir.Exit) for stmt in loop.body):
        return []
    return products if all(plan.products[id(each)][0].is_asynchronous for each in products) else []


def lagging(plan: Plan, loop: ir.For) -> tuple[ir.TileProduct, list[ir.Tile]] | None:
    """Find the product that may stay in flight from turn to turn, and the turn's loads for it."""
    products = _asynchronous(plan, loop)
    if len(products) != 1 or not all(map(Flight(product := products[0], []).allows, loop.body)):
        return None
    is_in_place = product.addend == views.whole(product.tile)
    if not is_in_place or plan.layouts[product.tile] != plan.products[id(product)][1]:
        return None
    loads = []
    for view in (product.left, product.right):
        resident = plan.residents.get(view.tile) if view.tile else None
        if not (resident and resident.is_early):
            return None
        if plan.uses.places[id(resident.load)][-1][0] is loop.body:
            if resident.ring.stages < 2:
                return None
            loads.append(resident.load.tile)
    return product, list(dict.fromkeys(loads))


def in_turns(plan: Plan, loop: ir.For) -> list[ir.TileProduct]:
    """Give a loop's products, if the block's teams should take turns at the matrix units.

    A turn lasts from the last product to the start of the next first. So one team multiplies while
    the others do the elementwise work between, where left alone they would all do the same at once.
    """
    products, pipeline = _asynchronous(plan, loop), plan.unit.pipeline
    if len(products) < 2 or not (
        pipeline and plan.skeleton and plan.thread_bits > pipeline.team_bits
    ):
        return []
    # With one stage, a team that waits for its turn could hold what the other waits for.
    return products if all(ring.stages > 1 for ring in plan.early_rings if ring.is_in_loop) else []
