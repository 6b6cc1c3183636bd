"""Subscripts of any array: views, fields, and NumPy's indexing by arrays of integers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ZERO
from crossqueue.compiler.frontend import arrays
from crossqueue.compiler.frontend.arrays import Axis
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.ndarrays import elements, structured
from crossqueue.compiler.frontend.ndarrays.elements import Grid
from crossqueue.compiler.frontend.tiles import making
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    AnyArray,
    Array,
    ArrayValue,
    Scalar,
    Slice,
    Static,
    Struct,
    Tuple,
    Value,
    describe,
    is_none,
)

_MAX_PICKED = 16
"""A larger value that is indexed at run time goes to memory."""


def item(unit: Unit, whole: AnyArray | Struct, key: Value) -> Value:
    """Give `whole[key]`."""
    if isinstance(key, Static) and isinstance(key.value, str):
        return arrays.as_number(unit, _field(whole, key.value))
    if _is_advanced(key):
        array = _plain(whole)
        gathered = _gathered(unit, array, key, lambda view: elements.load(unit, view).elements)
        return elements.unwrapped(elements.made(unit, array.kind, gathered))
    view = _view(unit, whole, arrays.resolved(unit, whole, structured.shape_of(whole), key))
    is_copied = any(map(elements.is_array, arrays.subscripts(key)))
    if is_copied and isinstance(view, AnyArray | Struct) and structured.shape_of(view):
        return structured.by_field(view, lambda part: _copied(unit, part))
    is_kept = any(map(arrays.is_ellipsis, arrays.subscripts(key)))
    return view if is_kept else arrays.as_number(unit, view)


def _copied(unit: Unit, view: AnyArray) -> ArrayValue:
    """An index that is an array has NumPy copy what it takes, even if it has no dimensions."""
    if elements.small_shape(unit, view) is None:
        raise Refusal(
            "an index that is a 0-dimensional array takes a copy, and this is too large for one",
            "index with its element, as in a[j[()]]",
        )
    return elements.load(unit, view)


def row(unit: Unit, whole: AnyArray | Struct, position: ir.Expr) -> Value:
    """Give `whole[position]`, where that is sure to be within it."""
    return arrays.as_number(unit, _view(unit, whole, [Axis(position)]))


def rows(unit: Unit, whole: AnyArray | Struct) -> list[Value]:
    """Give the items along a short first axis."""
    if not (shape := structured.shape_of(whole)):
        raise Refusal(f"{describe(whole)} has no items", "use its one element, a[()]")
    (count,) = elements.required_shape(unit, shape[:1])
    return [row(unit, whole, ir.Const(I64, n)) for n in range(count)]


def target(unit: Unit, whole: AnyArray | Struct, key: Value) -> Array | Struct | Grid:
    """Give what an assignment to `whole[key]` writes: a view, or one for each element."""
    memory = structured.by_field(whole, lambda part: elements.in_memory(unit, part))
    assert isinstance(memory, Array | Struct)
    if isinstance(key, Static) and isinstance(key.value, str):
        view = _field(memory, key.value)
    elif _is_advanced(key):
        return _gathered(
            unit,
            _plain(memory),
            key,
            lambda view: elements.cells(unit, view, elements.required_shape(unit, view.shape)),
        )
    else:
        view = _view(unit, memory, arrays.resolved(unit, whole, structured.shape_of(memory), key))
    assert isinstance(view, Array | Struct)
    return view


def _field(whole: Value, name: str) -> Value:
    if not isinstance(whole, Struct):
        raise Refusal(f"{describe(whole)} has no fields", "index it with integers")
    return structured.field(whole, name)


def _plain(whole: AnyArray | Struct) -> AnyArray:
    if isinstance(whole, Struct):
        raise Refusal(
            "a structured array cannot be indexed by a list or an array",
            f"take a field first, as in p[{whole.cls.names[0]!r}][indices]",
        )
    return whole


def _view(unit: Unit, whole: AnyArray | Struct, axes: list[Axis]) -> Value:
    def of(array: AnyArray) -> Value:
        if isinstance(array, Array):
            return arrays.viewed(unit, array, axes)
        return _view_of_value(unit, array, axes)

    return structured.by_field(whole, of)


def _view_of_value(unit: Unit, value: ArrayValue, axes: list[Axis]) -> AnyArray:
    flat = value.elements.ravel()
    outline = Array(value.kind, (), ZERO, ZERO, *arrays.in_c_order(value.elements.shape))
    view = arrays.viewed(unit, outline, axes)
    shape, strides = unit.lengths.fixed(*view.shape), unit.lengths.fixed(*view.strides)
    is_dynamic = not isinstance(view.offset, ir.Const)
    if shape is None or strides is None or (is_dynamic and not 0 < flat.size <= _MAX_PICKED):
        if any(isinstance(origin, Refusal) for origin in value.origins):
            copy = elements.stored(unit, elements.load(unit, value), (unit.frame.node, "copy"))
            return value.view(elements.load(unit, arrays.viewed(unit, copy, axes)).elements)
        return arrays.viewed(unit, elements.in_memory(unit, value), axes)
    steps = np.tensordot(np.array(strides, int), np.indices(shape), 1)
    layout = arrays.viewed(unit, replace(outline, strides=elements.strides_of(value)), axes).strides
    if isinstance(view.offset, ir.Const):
        found = flat[np.ravel(steps) + int(view.offset.value)].reshape(shape)
        return value.view(elements.laid_out(found, layout))

    def picked(step: int) -> Scalar:
        place = unit.binary("add", view.offset, ir.Const(I64, int(step)), exact=True)
        parts = zip(*((each.real, each.imag) for each in flat), strict=True)
        return Scalar(
            value.kind, *(p[0] and unit.hold(ir.Pick(p[0].type, place, p)) for p in parts)
        )

    found = elements.arranged([picked(step) for step in np.ravel(steps)], shape)
    return value.view(elements.laid_out(found, layout))


def _selects(key: Value) -> bool:
    if isinstance(key, Array | ArrayValue):
        return bool(key.shape)
    return isinstance(key, Tuple) and key.cls is list


def _is_advanced(key: Value) -> bool:
    return any(map(_selects, arrays.subscripts(key)))


def _gathered(unit: Unit, whole: AnyArray, key: Value, take: Callable[[Any], Grid]) -> Grid:
    """Take a view for each position of the index arrays, and stack those by NumPy's rules."""
    keys: list[Any] = list(arrays.subscripts(key))
    chosen = {n: elements.value_of(unit, each) for n, each in enumerate(keys) if _selects(each)}
    for indices in chosen.values():
        if not indices.kind.is_integer and indices.elements.size:
            raise Refusal(
                f"{describe(indices)} cannot be an index",
                "index with integers. In place of a mask, use np.where(mask, a, b)",
            )
    outer = making.common_shape([each.elements.shape for each in chosen.values()])
    elements.require_small(outer)
    if 0 in outer:
        raise Refusal("an empty array cannot be an index in a kernel", "leave this out")
    parts = []
    for position in np.ndindex(outer):
        for n, indices in chosen.items():
            keys[n] = np.broadcast_to(indices.elements, outer)[position]
        axes = arrays.resolved(unit, whole, whole.shape, Tuple(tuple(keys)))
        parts.append(take(_view(unit, whole, axes)))
        elements.require_small(outer + parts[0].shape)
    stacked: Grid = np.stack(parts).reshape(outer + parts[0].shape)
    places = [n for n, each in enumerate(keys) if not _is_basic(each)]
    if places[-1] - places[0] >= len(places):
        return stacked
    # Indices that stand side by side leave their axes where they were.
    before = next(n for n, axis in enumerate(axes) if axis.length is None)
    return np.moveaxis(stacked, range(len(outer)), range(before, before + len(outer)))


def _is_basic(key: Value) -> bool:
    return isinstance(key, Slice) or is_none(key) or arrays.is_ellipsis(key)
