"""Rearranging an array's elements: as a view where NumPy gives one, and else as a new array."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ONE
from crossqueue.compiler.frontend import arithmetic, arrays
from crossqueue.compiler.frontend.conversion import known_object
from crossqueue.compiler.frontend.ndarrays import creation, elements, indexing
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    AnyArray,
    Array,
    ArrayValue,
    Literal,
    Slice,
    Tuple,
    Value,
    constant,
)

_ALL = constant(-1)
_WHOLE = Slice(NONE, NONE, NONE)
_BACKWARDS = Slice(NONE, NONE, constant(-1))
_REST = constant(...)


def _reordered(function: Callable[..., Any]) -> Callable[..., Value]:
    """Give the translation of a function that permutes axes, which a view of any size allows."""

    def reorder(unit: Unit, a: Value, /, *arguments: Value, **keywords: Value) -> Value:
        array = elements.as_array(unit, a)
        given, named = _constants(unit, function, arguments, keywords)
        numbered = np.empty(range(len(array.shape)))
        order = list(elements.asked(function, numbered, *given, **named).shape)
        if isinstance(array, Array):
            return arrays.permuted(array, order)
        return array.view(array.elements.transpose(order))

    return reorder


def _flip(unit: Unit, m: Value, axis: Value = NONE) -> Value:
    array = elements.as_array(unit, m)
    axes = elements.axes_named(unit, np.flip, array, axis)
    keys = (_BACKWARDS if n in axes else _WHOLE for n in range(len(array.shape)))
    return indexing.item(unit, array, Tuple(tuple(keys)))


def _expand_dims(unit: Unit, a: Value, axis: Value) -> Value:
    array = elements.as_array(unit, a)
    outline = np.empty((0,) * len(array.shape))
    shape = elements.asked(np.expand_dims, outline, known_object(unit, axis, "the axis")).shape
    elements.require_small(shape)
    return indexing.item(unit, array, Tuple((*(NONE if n else _WHOLE for n in shape), _REST)))


def _squeeze(unit: Unit, a: Value, axis: Value = NONE) -> Value:
    array = elements.as_array(unit, a)
    shape, named = elements.required_shape(unit, array.shape), known_object(unit, axis, "the axis")
    elements.asked(np.squeeze, np.empty(shape), named)
    axes = elements.axes_named(unit, np.squeeze, array, axis)
    gone = [length == 1 and n in axes for n, length in enumerate(shape)]
    return indexing.item(unit, array, Tuple((*(constant(0) if g else _WHOLE for g in gone), _REST)))


def _constants(
    unit: Unit, function: Any, arguments: tuple[Value, ...], keywords: dict[str, Value]
) -> tuple[list[Any], dict[str, Any]]:
    what = f"this argument of {function.__name__}()"
    named = {name: known_object(unit, value, what) for name, value in keywords.items()}
    return [known_object(unit, value, what) for value in arguments], named


def reshape(unit: Unit, a: Value, shape: Value) -> Value:
    array, wanted = elements.as_array(unit, a), elements.shape_named(unit, shape)
    extents = elements.required_shape(unit, array.shape)
    wanted = elements.asked(np.reshape, np.empty(extents), wanted).shape
    elements.require_small(wanted)
    if _is_guessed(unit, array):
        return _unfollowed(unit, array, wanted, "this reshape")
    if isinstance(array, ArrayValue):
        return array.view(array.elements.reshape(wanted))
    strides = unit.lengths.fixed(*array.strides)
    if strides is None and len(extents) == 1:
        extents_, steps = arrays.in_c_order(wanted)
        scaled = (unit.hold(unit.binary("mul", step, array.strides[0])) for step in steps)
        return replace(array, shape=extents_, strides=tuple(scaled))
    if strides is not None:
        # NumPy never reads an array to see whether it can be reshaped in place.
        outline = np.lib.stride_tricks.as_strided(np.empty(1, "V0"), extents, strides)
        try:
            steps = tuple(ir.Const(I64, n) for n in outline.reshape(wanted, copy=False).strides)
        except ValueError:
            return ArrayValue(array.kind, elements.load(unit, array).elements.reshape(wanted))
        return replace(array, shape=arrays.in_c_order(wanted)[0], strides=steps)
    return _unfollowed(unit, array, wanted, "this reshape")


def _is_guessed(unit: Unit, array: AnyArray) -> bool:
    """Say whether NumPy may have laid out an array's axes in another order."""
    is_own = isinstance(array, ArrayValue) or array.memories[0].space == "private"
    return unit.aliasing.guesses_layouts and is_own and len(array.shape) > 1


def _unfollowed(unit: Unit, array: AnyArray, shape: tuple[int, ...], what: str) -> ArrayValue:
    copy = elements.load(unit, array)
    return elements.unfollowed(unit, copy.view(copy.elements.reshape(shape)), array, what)


def ravel(unit: Unit, a: Value) -> Value:
    """Give a view only of an array in C order with no gaps, as NumPy does."""
    array = elements.as_array(unit, a)
    if isinstance(array, ArrayValue):
        return reshape(unit, array, _ALL)
    shape, strides = elements.required_shape(unit, array.shape), unit.lengths.fixed(*array.strides)
    if strides is None or _is_guessed(unit, array):
        return _unfollowed(unit, array, (-1,), "this ravel")
    copy = flatten(unit, array)
    step = array.kind.dtype.itemsize * 8 // array.memories[0].type.bits if array.in_words else 1
    dense = unit.lengths.fixed(*arrays.in_c_order(shape)[1]) or ()
    is_dense = all(n == 1 or a == b * step for n, a, b in zip(shape, strides, dense, strict=True))
    return replace(array, shape=copy.shape, strides=(ir.Const(I64, step),)) if is_dense else copy


def flatten(unit: Unit, a: Value) -> ArrayValue:
    value = elements.value_of(unit, a)
    return ArrayValue(value.kind, value.elements.flatten())


def diagonal(unit: Unit, a: Value, offset: Value = constant(0)) -> Value:  # noqa: B008
    """NumPy's is a view that cannot be written."""
    array = elements.as_array(unit, a)
    copy = elements.load(unit, array)
    taken = elements.asked(np.diagonal, copy.elements, known_object(unit, offset, "the offset"))
    if isinstance(array, ArrayValue):
        return array.view(taken)
    return elements.unfollowed(unit, copy.view(taken), array, "this diagonal")


def _diag(unit: Unit, v: Value, k: Value = constant(0)) -> Value:  # noqa: B008
    if len(elements.as_array(unit, v).shape) == 2:
        return diagonal(unit, v, k)
    return _rearranged(np.diag)(unit, v, k)


def part(unit: Unit, array: AnyArray, which: int) -> Value:
    """Give the real or the imaginary parts."""
    kind = array.kind.part
    if not array.kind.is_complex and not which:
        return array
    if not array.kind.is_complex:
        zeros = elements.value_of(unit, creation.HANDLERS[np.zeros_like](unit, array))
        origins = unit.aliasing.unwritable(
            "the .imag of a real array cannot be written", "make the array complex"
        )
        return ArrayValue(kind, zeros.elements, origins)
    if isinstance(array, ArrayValue):
        parts = elements.mapped(lambda each: arithmetic.parts(each)[which], array.elements)
        return array.view(parts, kind)
    words = kind.type.bits // array.memories[0].type.bits
    scale = ONE if array.in_words else ir.Const(I64, 2)
    return replace(
        array,
        kind=kind,
        offset=arrays.part_offsets(unit, array)[which * words],
        strides=tuple(unit.hold(unit.binary("mul", each, scale)) for each in array.strides),
        in_words=words > 1,
    )


def _rearranged(function: Callable[..., Any], joins: bool = False) -> Callable[..., Value]:
    """Give the translation of a function that only moves elements, or puts zeros among them."""

    def rearrange(unit: Unit, a: Value, /, *arguments: Value, **keywords: Value) -> Value:
        given, named = _constants(unit, function, arguments, keywords)
        items: Any = [a]
        if joins:
            items = (
                a.items if isinstance(a, Tuple) else indexing.rows(unit, elements.as_array(unit, a))
            )
        values = [elements.value_of(unit, item) for item in items]
        if not joins and function is not np.roll:
            for each in (*given, *named.values()):
                elements.require_small([abs(elements.asked(operator.index, each))])

        def call(grids: list[Any]) -> Any:
            return elements.asked(function, grids if joins else grids[0], *given, **named)

        kind = elements.kind_of(call([elements.model(value) for value in values]).dtype)
        moved = call([value.elements for value in values])
        zero = Literal(kind, kind.cls(0))
        return elements.made(
            unit, kind, elements.mapped(lambda x: zero if type(x) is int else x, moved)
        )

    return rearrange


def _append(unit: Unit, arr: Value, values: Value, axis: Value = NONE) -> Value:
    return HANDLERS[np.concatenate](unit, Tuple((arr, values)), axis=axis)


HANDLERS: dict[Any, Callable[..., Value]] = {
    **{each: _reordered(each) for each in (np.transpose, np.swapaxes, np.moveaxis)},
    **{each: _rearranged(each) for each in (np.roll, np.tril, np.triu)},
    **{
        each: _rearranged(each, joins=True)
        for each in (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)
    },
    np.append: _append,
    np.flip: _flip,
    np.expand_dims: _expand_dims,
    np.squeeze: _squeeze,
    np.reshape: reshape,
    np.ravel: ravel,
    np.diagonal: diagonal,
    np.diag: _diag,
}
