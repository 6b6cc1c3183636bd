"""Subscripts of tiles, and writes to them."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ONE, YES, ZERO
from crossqueue.compiler.frontend import arrays, kinds
from crossqueue.compiler.frontend.arrays import Axis
from crossqueue.compiler.frontend.conversion import scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lifetimes import lifetimes
from crossqueue.compiler.frontend.ndarrays import elements, indexing
from crossqueue.compiler.frontend.tiles import making, shaping
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    ArrayValue,
    Numeric,
    Scalar,
    TileValue,
    Tuple,
    Value,
    describe,
    integer,
    leaves,
    numeric,
)
from crossqueue.compiler.tiles import views


class Part(NamedTuple):
    """What a subscript names. Where no view can take an axis's part, that axis is kept whole."""

    tile: TileValue
    masks: dict[int, Axis]
    """Those axes, with what is wanted of each."""


def _known(axis: Axis, extent: int) -> range | None:
    parts = axis.start or ZERO, axis.length or ONE, axis.step
    known = [int(part.value) for part in parts if isinstance(part, ir.Const)]
    if len(known) < len(parts):
        return None
    start, length, step = known
    places = range(start, start + length * step, step)
    return places if places and 0 <= start < extent else None


def _bits_of(places: range) -> range | None:
    """Give the bits in which some places differ, if they take every value of them in order."""
    low = views.log2(abs(places.step)) if len(places) > 1 else 0
    bits = range(low, low + views.log2(len(places)))
    expected = (places[0] ^ n << low for n in range(1 << len(bits)))
    return bits if list(places) == list(expected) else None


def part(unit: Unit, tile: TileValue, key: Value) -> Part:
    keys = [arrays.as_number(unit, each) for each in arrays.subscripts(key)]
    if any(elements.is_array(each) or isinstance(each, Tuple) for each in keys):
        raise Refusal(
            "a tile is indexed by ints, slices and None, and not by an array",
            "in place of a mask, use np.where(mask, a, b)",
        )
    extents = tuple(ir.Const(I64, n) for n in tile.shape)
    axes = arrays.resolved(unit, tile, extents, Tuple(tuple(keys)))
    named = sum(axis.start is not None for axis in axes)
    own = iter(views.by_axis(tile.shape))
    kept: list[range] = []
    masks, flips = {}, 0
    for axis in (*axes, *(Axis(ZERO, extent) for extent in extents[named:])):
        bits = range(0) if axis.start is None else next(own)
        places = _known(axis, 1 << len(bits))
        if places is None or (taken := _bits_of(places)) is None:
            masks[len(kept)] = axis
            kept.append(bits)
            continue
        flips |= places[0] << bits.start
        kept += [bits[taken.start : taken.stop]] * (axis.length is not None)
    view = views.of(tile.view, views.joined(kept), flips)
    return Part(TileValue(tile.kind, view, tuple(1 << len(bits) for bits in kept)), masks)


def item(unit: Unit, tile: TileValue, key: Value) -> Value:
    """Give `tile[key]`."""
    keys = arrays.subscripts(key)
    is_small = math.prod(tile.shape) <= making.MAX_SMALL
    if is_small and any(elements.is_array(each) or isinstance(each, Tuple) for each in keys):
        return indexing.item(unit, making.as_small(unit, tile), _with_small(unit, key))
    found, masks = part(unit, tile, key)
    if any(axis.length is not None for axis in masks.values()):
        if not is_small:
            raise Refusal(
                f"this slice of {describe(tile)} is no tile",
                "give it constant bounds, and a length that is a power of two and divides its "
                "start, as in t[32:64]. Or mask the whole tile with np.where",
            )
        unit.sharing.lend(tile.tile, "a slice of it that is no tile")
        return indexing.item(unit, making.as_small(unit, tile), key)
    if masks:
        found = _picked(unit, found, masks)
        unit.sharing.copied(found.tile, tile.tile)
    return making.unwrapped(unit, found)


def _with_small(unit: Unit, key: Value) -> Value:
    if isinstance(key, Tuple):
        return key.with_items(_with_small(unit, each) for each in key.items)
    return making.as_small(unit, key) if isinstance(key, TileValue) else key


def rows(unit: Unit, tile: TileValue) -> list[Value]:
    if tile.shape[0] > making.MAX_SMALL:
        raise Refusal(
            f"{describe(tile)} has over {making.MAX_SMALL} items to take one by one",
            "use NumPy's operations on the whole tile, such as its sum() or max()",
        )
    return [item(unit, tile, integer(ir.Const(I64, n))) for n in range(tile.shape[0])]


def _is_named(unit: Unit, masks: dict[int, Axis], places: tuple[Scalar, ...]) -> ir.Expr:
    holds: ir.Expr = YES
    for axis, place in zip(masks.values(), places, strict=True):
        assert axis.start is not None and isinstance(axis.step, ir.Const)
        ends, step = (unit.cast(I64, place.real), axis.start), int(axis.step.value)
        distance = unit.hold(unit.binary("sub", *(ends if step > 0 else ends[::-1])))
        stride = ir.Const(I64, abs(step))
        tests = (
            unit.compare("ge", distance, ZERO),
            unit.compare("lt", unit.binary("floordiv", distance, stride), axis.length or ONE),
            unit.compare("eq", unit.binary("mod", distance, stride), ZERO),
        )
        for test in tests[: 2 + (abs(step) > 1)]:
            holds = unit.binary("and", holds, test)
    return holds


def _picked(unit: Unit, tile: TileValue, masks: dict[int, Axis]) -> TileValue:
    """Take one place along some axes, as the greatest bits once all others are zero."""
    word = kinds.of_type(ir.Type(f"uint{tile.view.type.bits}"))

    def bits_or_zero(number: Scalar, *places: Scalar) -> Scalar:
        bits, zero = ir.Bitcast(word.type, number.real), ir.Const(word.type, 0)
        return Scalar(word, unit.select(_is_named(unit, masks, places), bits, zero))

    masked = making.apply(unit, bits_or_zero, tile, *(making.indices(tile.shape, n) for n in masks))
    kept = [n for n in range(len(tile.shape)) if n not in masks]
    folded = making.new(unit, word, [tile.shape[n] for n in kept])
    unit.emit(ir.TileFold(folded.tile, "max", shaping.permuted(masked, [*kept, *masks]).view))
    return making.apply(
        unit, lambda x: Scalar(tile.kind, ir.Bitcast(tile.view.type, x.real)), folded
    )


def assign(
    unit: Unit, target: Part, source: Value, combine: Callable[..., Value] | None = None
) -> None:
    """Write a part of a tile: with a source's elements, or a function of the old ones and those."""
    (tile, masks), variable = target, target.tile.tile
    flat = TileValue(tile.kind, views.whole(variable), (1 << variable.bits,))
    back = tuple(tile.view.bits.index(b) if b in tile.view.bits else None for b in flat.view.bits)
    others = sum(1 << bit for bit, own in enumerate(back) if own is None)
    if None in tile.view.bits:
        raise Refusal("a tile that was broadcast cannot be written", "take a .copy() of it")

    def in_variable(value: TileValue) -> TileValue:
        view = views.of(value.view, back, views.moved(tile.view.flips, back))
        return replace(flat, kind=value.kind, view=view)

    def element(old: Scalar, new: Value, place: Scalar, *places: Scalar) -> Value:
        new = numeric(combine(old, new) if combine else new, "a tile's element")
        holds, type = _is_named(unit, masks, places), place.real.type
        if others:
            rest = unit.binary("and", place.real, ir.Const(type, others))
            is_within = ir.Compare("eq", rest, ir.Const(type, tile.view.flips & others))
            holds = unit.binary("and", holds, is_within)
        return Scalar(tile.kind, unit.select(holds, scalar(unit, new, tile.kind).real, old.real))

    source = arrays.as_number(unit, source)
    if masks and _by_rows(unit, target, source, combine):
        return
    if not isinstance(source, Numeric):
        source = in_variable(_spread(shaping.as_tile(unit, source), target))
    places = (in_variable(making.indices(tile.shape, axis)) for axis in masks)
    making.apply(unit, element, flat, source, making.indices(flat.shape), *places, into=flat)
    unit.sharing.written(variable, _holders(unit), unit.places())


def _by_rows(unit: Unit, target: Part, source: Value, combine: Callable[..., Value] | None) -> bool:
    """Write an array to a slice that is no tile, a place at a time. Say whether it was one."""
    tile, masks = target
    axes = [n for n in range(len(tile.shape)) if n not in masks or masks[n].length is not None]
    if isinstance(source, Numeric) or not any(n in masks for n in axes):
        return False
    if isinstance(source, TileValue):
        if math.prod(source.shape) > making.MAX_SMALL:
            return False
        source = making.as_small(unit, source)
    given = elements.value_of(unit, source)
    for position, axis in enumerate(reversed(axes[len(axes) - given.elements.ndim :]), 1):
        if axis in masks and (length := given.elements.shape[-position]) != 1:
            start, count, step = masks[axis]
            assert start is not None and count is not None
            arrays.require_length(unit, count, length, "values")
            for n in range(length):
                place = unit.hold(
                    unit.binary("add", start, unit.binary("mul", step, ir.Const(I64, n)))
                )
                row = ArrayValue(given.kind, given.elements.take([n], -position))
                assign(unit, Part(tile, masks | {axis: Axis(place, ONE)}), row, combine)
            return True
    return False


def _spread(source: TileValue, target: Part) -> TileValue:
    """Broadcast a source to a part, along whose masked axes it cannot vary."""
    tile, masks = target
    lengths = [1 if axis in masks else n for axis, n in enumerate(tile.shape)]
    shown = tuple(n for axis, n in enumerate(lengths) if axis not in masks or masks[axis].length)
    while len(source.shape) > len(shown) and source.shape[0] == 1:
        source = replace(source, shape=source.shape[1:])
    return making.broadcast(
        replace(making.broadcast(source, shown), shape=tuple(lengths)), tile.shape
    )


def _holders(unit: Unit) -> dict[ir.Tile, str]:
    """Give the tiles that a variable or an unfinished expression holds, and may be read later."""
    found: dict[ir.Tile, str] = {}
    for frame in unit.frames:
        # What the present call or write has taken for itself is its own business.
        own = set(ast.walk(frame.statement if frame is unit.frame else frame.node))
        wanted = lifetimes(frame.tree).beyond(frame.statement, own)
        found |= {tile: ast.unparse(node) for node, tile in frame.operands if node not in own}
        for name, value in frame.variables.items():
            if wanted is None or name in wanted:
                found |= {leaf.tile: name for leaf in leaves(value) if isinstance(leaf, TileValue)}
    return found
