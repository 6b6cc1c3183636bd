"""A tile kernel's first argument, and `load` and `store`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from crossqueue import language
from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ONE, ZERO
from crossqueue.compiler.frontend import arrays
from crossqueue.compiler.frontend.conversion import index, make_tuple, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.ndarrays import elements
from crossqueue.compiler.frontend.tiles import making, shaping
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    Array,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    integer,
    numeric,
)
from crossqueue.compiler.signature import ArgumentType, ArrayType, TupleType, slot_count
from crossqueue.compiler.tiles import uses

_ZERO = constant(0)


class _Axis(NamedTuple):
    extent: ir.Expr
    stride: ir.Expr
    origin: ir.Expr
    length: int
    own: int | None
    """Its place among the view's axes, unless an index has fixed it."""


def first_argument(unit: Unit, places: Sequence[ir.Expr], shape: tuple[int, ...]) -> Value:
    """Give the `Tile` with an index."""
    pairs = zip(places, shape, strict=True)
    origin = (unit.binary("mul", place, ir.Const(I64, n), exact=True) for place, n in pairs)
    fields = [make_tuple(unit, list(map(integer, each))) for each in (places, origin)]
    return Tuple((*fields, constant(shape)), language.Tile)


def _array(unit: Unit, name: str, array: Value) -> Array:
    if unit.signature.tile_shape is None:
        raise Refusal(
            f"{name}() is for tile kernels, and this launch has no tiles",
            "launch the kernel over crossqueue.TileRange(shape, tile_shape)",
        )
    if not (isinstance(array, Array) and array.shape and array.memories[0].space == "global"):
        raise Refusal(
            f"{name}() takes an array that is an argument, or a view of one, not {describe(array)}",
            "pass the array first, then the origin",
        )
    if array.kind.is_complex:
        making.new(unit, array.kind, ())
    if array.in_words and array.memories[0].type is not array.kind.type:
        arrays.require_element(replace(array, shape=(), strides=()))
    return array


def _axes(unit: Unit, array: Array, origin: Value, shape: tuple[int, ...]) -> list[_Axis]:
    starts = origin.items if isinstance(origin, Tuple) else (origin,)
    ndim = len(array.shape)
    if len(starts) != ndim or len(shape) > ndim:
        raise Refusal(
            f"{describe(array)} does not go with an origin of {len(starts)} and a tile of shape "
            f"{shape}",
            f"give the origin {ndim} ints, and the tile at most {ndim} dimensions",
        )
    places = (unit.hold(index(unit, arrays.as_number(unit, v), "an origin")) for v in starts)
    lengths = (1,) * (ndim - len(shape)) + shape
    return list(map(_Axis, array.shape, array.strides, places, lengths, range(ndim)))


def _arguments(types: Sequence[ArgumentType], slot: int) -> Iterator[tuple[int, ArgumentType]]:
    for each in types:
        yield from _arguments(each.items, slot) if isinstance(each, TupleType) else [(slot, each)]
        slot += slot_count(each)


def _in_argument(
    unit: Unit, array: Array, memory: ir.Memory, axes: list[_Axis]
) -> list[tuple[int, _Axis]] | None:
    """Give each axis of a boxed argument, if a view only fixes and permutes some of them."""
    argument = dict(_arguments(unit.signature.arguments, unit.signature.ndim))[memory.slot]
    if not (isinstance(argument, ArrayType) and argument.boxed) or argument.dtype.kind == "c":
        return None
    offset, found = array.offset, list(axes)
    if isinstance(offset, ir.Address):
        parts = zip(offset.shape, offset.strides, offset.indices, strict=True)
        fixed = [_Axis(extent, stride, place, 1, None) for extent, stride, place in parts]
        kept = {axis[:2] for axis in axes}
        # A slice of a whole axis leaves an index of 0 along it.
        found += (axis for axis in fixed if axis[:2] not in kept or axis.origin != ZERO)
        offset = offset.base
    numbered = {}
    for axis in found:
        if not isinstance(axis.extent, ir.Slot):
            return None
        number = axis.extent.index - memory.slot - 1
        slot = axis.stride.index if isinstance(axis.stride, ir.Slot) else None
        is_last = axis.stride == ONE and number == argument.ndim - 1
        if not (is_last or slot == axis.extent.index + argument.ndim):
            return None
        numbered[number] = axis._replace(stride=ONE) if number == argument.dense_axis else axis
    if (
        offset != ZERO
        or sorted(numbered) != list(range(argument.ndim))
        or len(found) > len(numbered)
    ):
        return None
    return sorted(numbered.items(), key=lambda pair: (pair[0] == argument.dense_axis, pair[0]))


def _window(
    unit: Unit, array: Array, memory: ir.Memory, axes: list[_Axis]
) -> tuple[tuple[Any, ...], list[int]]:
    """Give the fields that a load and a store share, and the order that they put the axes in."""
    offset, numbers = array.offset, []
    if whole := _in_argument(unit, array, memory, axes):
        offset, numbers, axes = ZERO, [n for n, _ in whole], [axis for _, axis in whole]
    else:
        argument = dict(_arguments(unit.signature.arguments, unit.signature.ndim))[memory.slot]
        assert isinstance(argument, ArrayType)
        if argument.dense_axis is not None:
            slot = memory.slot + 1 + argument.ndim + argument.dense_axis
            axes = [
                axis._replace(stride=ONE) if getattr(axis.stride, "index", -1) == slot else axis
                for axis in axes
            ]
        axes = sorted(axes, key=lambda axis: axis.stride == ONE)
    extents, strides, origin, shape, own = zip(*axes, strict=True)
    order = [axis for axis in own if axis is not None]
    return (memory, offset, extents, strides, origin, shape, tuple(numbers)), order


def _for_each_memory(unit: Unit, array: Array, action: Callable[[ir.Memory], None]) -> None:
    arrays.access(unit, array, lambda memory, _: action(memory))


def _load(unit: Unit, array: Value, origin: Value, shape: Value, fill: Value = _ZERO) -> Value:
    source = _array(unit, "load", array)
    making.require_tile_shape(extents := elements.shape_named(unit, shape))
    axes = _axes(unit, source, origin, extents)
    padding = scalar(unit, numeric(arrays.as_number(unit, fill), "fill"), source.kind).real
    made = making.new(unit, source.kind, extents) if len(source.memories) > 1 else None
    found = []

    def load(memory: ir.Memory) -> None:
        window, order = _window(unit, source, memory, axes)
        tile = making.new(unit, source.kind, [axes[n].length for n in order], "loaded")
        unit.emit(ir.TileLoad(tile.tile, *window, padding))  # type: ignore[call-arg]
        found.append(replace(shaping.permuted(tile, np.argsort(order).tolist()), shape=extents))
        if order == sorted(order):
            unit.sharing.in_c_order.add(tile.tile)
        if made:
            unit.emit(uses.copy(made.tile, found[-1].view))

    _for_each_memory(unit, source, load)
    return making.unwrapped(unit, made or found[0])


def _store(unit: Unit, array: Value, origin: Value, value: Value) -> Value:
    target = _array(unit, "store", array)
    tile = making.converted(unit, shaping.as_tile(unit, value, target.kind), target.kind)
    axes = _axes(unit, target, origin, tile.shape)
    whole = TileValue(tile.kind, tile.view, tuple(axis.length for axis in axes))

    def store(memory: ir.Memory) -> None:
        window, order = _window(unit, target, memory, axes)
        unit.emit(ir.TileStore(shaping.permuted(whole, order).view, *window))

    _for_each_memory(unit, target, store)
    return NONE


HANDLERS: dict[Any, Callable[..., Value]] = {language.load: _load, language.store: _store}
