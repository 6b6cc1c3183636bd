"""Views of tiles that keep all their elements, and tiles that are joined."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import arithmetic, arrays
from crossqueue.compiler.frontend.conversion import common_kind, known_object
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements
from crossqueue.compiler.frontend.tiles import making
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    Numeric,
    Scalar,
    TileValue,
    Tuple,
    Value,
    constant,
)
from crossqueue.compiler.tiles import views

_FIRST = constant(0)


def as_tile(unit: Unit, value: Value, kind: Kind | None = None) -> TileValue:
    """Give anything that NumPy would make an array of. Only a number takes the `kind`."""
    if isinstance(value := arrays.as_number(unit, value), Numeric):
        return making.filled(unit, (), value, kind or common_kind(value).strong)
    if isinstance(value, TileValue):
        return value
    return making.of_small(unit, elements.value_of(unit, value))


def outline(tile: TileValue) -> Any:
    """Give one of NumPy's arrays with a tile's shape, which takes no memory, to ask NumPy about."""
    return np.broadcast_to(np.ones((), tile.kind.dtype), tile.shape)


def permuted(tile: TileValue, order: Sequence[int]) -> TileValue:
    axes = views.by_axis(tile.shape)
    view = views.of(tile.view, views.joined([axes[n] for n in order]))
    return TileValue(tile.kind, view, tuple(tile.shape[n] for n in order))


def _asked(unit: Unit, function: Any, first: Any, *arguments: Value, **keywords: Value) -> Any:
    what = f"this argument of {function.__name__}()"
    given = [known_object(unit, value, what) for value in arguments]
    named = {name: known_object(unit, value, what) for name, value in keywords.items()}
    return elements.asked(function, first, *given, **named)


def _reordered(function: Any) -> Callable[..., Value]:
    def reorder(unit: Unit, a: TileValue, /, *arguments: Value, **keywords: Value) -> Value:
        numbered = np.empty(range(len(a.shape)))
        return permuted(a, _asked(unit, function, numbered, *arguments, **keywords).shape)

    return reorder


def _with_axes_of_one(function: Any) -> Callable[..., Value]:
    def change(unit: Unit, a: TileValue, /, *arguments: Value, **keywords: Value) -> Value:
        shape = _asked(unit, function, outline(a), *arguments, **keywords).shape
        making.require_tile_shape(shape)
        return making.unwrapped(unit, replace(a, shape=shape))

    return change


def reshape(unit: Unit, a: TileValue, shape: Value) -> Value:
    wanted = elements.asked(np.reshape, outline(a), elements.shape_named(unit, shape)).shape
    making.require_tile_shape(wanted)
    lengths = [[n for n in each if n > 1] for each in (a.shape, wanted)]
    if lengths[0] != lengths[1] and len(lengths[0]) > 1:
        a = _ravel(unit, a)
    return making.unwrapped(unit, replace(a, shape=wanted))


def _ravel(unit: Unit, a: TileValue) -> TileValue:
    if not is_in_c_order(unit, a):
        # Whether NumPy gives a view depends on how it laid the array out.
        source, a = a, making.copied(unit, a)
        unit.sharing.copied(a.tile, source.tile)
    return replace(a, shape=(math.prod(a.shape),))


def is_in_c_order(unit: Unit, a: TileValue) -> bool:
    return a.tile in unit.sharing.in_c_order and views.is_whole(a.view)


def _flip(unit: Unit, m: TileValue, axis: Value = NONE) -> Value:
    axes = views.by_axis(m.shape)
    flips = sum(1 << bit for n in elements.axes_named(unit, np.flip, m, axis) for bit in axes[n])
    return replace(m, view=views.of(m.view, views.joined(axes), flips))


def _joined(function: Any) -> Callable[..., Value | None]:
    def join(unit: Unit, parts: Value, /, axis: Value = _FIRST) -> Value | None:
        if not isinstance(parts, Tuple):
            return None
        tiles = [as_tile(unit, part) for part in parts.items]
        like = _asked(unit, function, list(map(outline, tiles)), axis)
        if like.size <= making.MAX_SMALL and not making.is_tile_shape(like.shape):
            return None
        making.require_tile_shape(like.shape)
        along = known_object(unit, axis, "the axis")
        if along is None:
            tiles = [replace(each, shape=(math.prod(each.shape),)) for each in tiles]
        elif function is np.stack:
            tiles = [replace(t, shape=np.expand_dims(outline(t), along).shape) for t in tiles]
        kind = elements.kind_of(like.dtype)
        return _side_by_side(unit, tiles, (along or 0) % like.ndim, like.shape, kind)

    return join


def _side_by_side(
    unit: Unit, tiles: list[TileValue], along: int, shape: tuple[int, ...], kind: Kind
) -> TileValue:
    ends, repeated = [0], []
    for tile in tiles:
        length = tile.shape[along]
        if ends[-1] % length:
            raise Refusal(
                f"a tile of length {length} cannot be joined at {ends[-1]}, which is no multiple",
                "put the longer tiles first",
            )
        ends.append(ends[-1] + length)
        axes: list[Sequence[int | None]] = [*views.by_axis(tile.shape)]
        axes[along] = [*axes[along], *[None] * views.log2(shape[along] // length)]
        repeated.append(TileValue(tile.kind, views.of(tile.view, views.joined(axes)), shape))

    def chosen(place: Scalar, *numbers: Scalar) -> Value:
        found = numbers[-1]
        for end, number in zip(ends[-2:0:-1], numbers[-2::-1], strict=True):
            is_before = unit.hold(ir.Compare("lt", place.real, ir.Const(place.real.type, end)))
            found = arithmetic.choose(unit, is_before, kind, number, found)
        return found

    return making.apply(unit, chosen, making.indices(shape, along), *repeated)


HANDLERS: dict[Any, Callable[..., Value | None]] = {
    **{each: _reordered(each) for each in (np.transpose, np.swapaxes, np.moveaxis)},
    **{each: _with_axes_of_one(each) for each in (np.expand_dims, np.squeeze)},
    **{each: _joined(each) for each in (np.concatenate, np.stack)},
    np.reshape: reshape,
    np.ravel: _ravel,
    np.flip: _flip,
}
