"""Giving each tile a layout: products and loads choose, and their neighbours follow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.tiles import layouts
from crossqueue.compiler.gpu.tiles.layouts import Layout
from crossqueue.compiler.gpu.tiles.products import Multiplier
from crossqueue.compiler.tiles import uses, views


def assign(
    statements: Sequence[ir.Stmt],
    in_panels: Collection[ir.Tile],
    products: Mapping[int, tuple[Multiplier, Layout]],
    coalesced: Callable[[ir.Stmt | None, int], Layout],
) -> dict[ir.Tile, Layout]:
    """`products` is by a statement's id. `coalesced` lays out so many bits for an access."""
    found: dict[ir.Tile, Layout] = {}

    def want(view: ir.View | None, layout: Layout | None) -> None:
        if view and view.tile and layout is not None and view.tile not in in_panels:
            # What a slice leaves out would pile up in each thread.
            if sum(bit is not None for bit in view.bits) == view.tile.bits:
                found.setdefault(view.tile, views.through(view, layout))

    def offered(view: ir.View) -> Layout | None:
        if view.tile is None or view.tile not in found or None in view.bits:
            return None
        return layouts.of_view(view, found[view.tile])

    def follow(stmt: ir.Stmt) -> None:
        if isinstance(stmt, ir.TileFold) and (layout := offered(stmt.value)) is not None:
            count = len(stmt.value.bits) - stmt.tile.bits
            found.setdefault(stmt.tile, layouts.folded(layout, count))
        elif isinstance(stmt, ir.TileMap):
            for layout in map(offered, stmt.operands):
                want(views.whole(stmt.tile), layout)
            for view in stmt.operands:
                want(view, found.get(stmt.tile))

    def spread() -> None:
        count = -1
        while count != (count := len(found)):
            for stmt in (*statements, *reversed(statements)):
                follow(stmt)

    for multiplier, layout in products.values():
        want(views.whole(multiplier.product.tile), layout)
    for multiplier, layout in products.values():
        want(multiplier.product.addend, layout)
    spread()
    for multiplier, layout in products.values():
        want(multiplier.product.left, multiplier.left_layout(layout))
    spread()
    seeds = [
        (view, stmt if isinstance(stmt, ir.TileLoad | ir.TileStore) else None)
        for stmt in statements
        for view in _subjects(stmt)
    ]
    seeds.sort(key=lambda seed: (-len(seed[0].bits), seed[1] is None))
    for view, access in seeds:
        if view.tile not in found:
            want(view, coalesced(access, len(view.bits)))
            spread()
    return found


def _subjects(stmt: ir.Stmt) -> tuple[ir.View, ...]:
    tile = uses.made(stmt)
    return (views.whole(tile),) if tile else uses.read(stmt)
