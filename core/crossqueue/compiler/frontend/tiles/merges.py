"""Tiles where paths meet: each path copies its own to one new variable."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from crossqueue.compiler import ir
from crossqueue.compiler.frontend.tiles import making
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    ArrayValue,
    Compound,
    Partial,
    Scalar,
    TileValue,
    Value,
)
from crossqueue.compiler.tiles import uses, views


def hole(tile: TileValue) -> TileValue:
    """Give the pattern for any tile of one's type and shape."""
    nameless = ir.Tile(tile.view.type, "", views.log2(math.prod(tile.shape)))
    return TileValue(tile.kind, views.whole(nameless), tile.shape)


def is_hole(value: Value | None) -> bool:
    return isinstance(value, TileValue) and not value.tile.name


def with_holes(value: Value) -> Value:
    if isinstance(value, Compound):
        return value.with_items(map(with_holes, value.items))
    return hole(value) if isinstance(value, TileValue) else value


def pattern(tile: TileValue, other: TileValue | ArrayValue) -> TileValue | None:
    """Give the pattern that holds two arrays, if they are alike."""
    shape = other.shape if isinstance(other, TileValue) else other.elements.shape
    if (tile.kind, tile.shape) != (other.kind, shape):
        return None
    return tile if tile == other else hole(tile)


def renewed(known: Value, entering: Value | None) -> Value:
    """Give a pattern from an earlier pass, with the tiles that this pass has in their places."""
    if isinstance(known, Compound) and known.is_like(entering):
        return known.with_items(map(renewed, known.items, entering.items))
    is_stale = isinstance(known, TileValue) and not is_hole(known)
    return entering if is_stale and entering else known


def sources(unit: Unit, pattern: Value, value: Value | None) -> Iterator[TileValue | None]:
    """Give what a value has for each of a pattern's holes that is a tile's."""
    value = value.value if isinstance(value, Partial) else value
    if isinstance(pattern, Partial):
        yield from sources(unit, pattern.value, value)
    elif isinstance(pattern, Compound):
        for position, item in enumerate(pattern.items):
            inner = value.items[position] if isinstance(value, Compound) else None
            yield from sources(unit, item, inner)
    elif is_hole(pattern):
        if isinstance(value, ArrayValue):
            value = making.of_small(unit, value)
            unit.sharing.lend(value.tile, "a small array that it is on another path")
        yield value if isinstance(value, TileValue) else None


def arrive(
    unit: Unit, merged: Sequence[TileValue], given: Sequence[TileValue | None], circular: bool
) -> None:
    targets, moves = {each.tile for each in merged}, []
    for target, source in zip(merged, given, strict=True):
        if source and source != target:
            unit.sharing.copied(target.tile, source.tile, round_a_loop=circular)
            is_awaited = source.tile in targets and source.tile != target.tile
            moves.append((target, making.copied(unit, source) if is_awaited else source))
    unit.body += (uses.copy(target.tile, source.view) for target, source in moves)


def choose(
    unit: Unit, target: TileValue, tests: Sequence[ir.Expr], given: Sequence[TileValue | None]
) -> None:
    """Assign the first of some tiles whose test holds. The last has none."""
    tiles = [each or next(filter(None, given)) for each in given]

    def chosen(*numbers: Scalar) -> Scalar:
        found = numbers[-1].real
        for test, number in reversed(list(zip(tests, numbers, strict=False))):
            found = unit.hold(unit.select(test, number.real, found))
        return Scalar(target.kind, found)

    making.apply(unit, chosen, *tiles, into=target)
    for source in tiles:
        unit.sharing.copied(target.tile, source.tile)
