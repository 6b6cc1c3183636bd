"""Views with other shapes and strides, and the copies that join, roll and tile arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from crossqueue.array_api._maps import assign, converted
from crossqueue.array_api._operands import (
    Axes,
    Shape,
    array_on,
    broadcast,
    checked_axes,
    checked_axis,
    common_shape,
    permuted,
    queue_of,
)
from crossqueue.array_api._types import any_array, result_type
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.runtime._native import ArrayBase
from crossqueue.runtime.api.array import Array, checked_shape
from crossqueue.runtime.scheduling import scopes

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "expand_dims", "flip",
    "matrix_transpose", "moveaxis", "permute_dims", "reshape", "roll", "squeeze", "stack", "tile",
    "unstack",
]  # fmt: skip


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """See arrays in the shape that they broadcast to."""
    operands = arrays_of(arrays)
    shape = common_shape(*[each.shape for each in operands])
    return tuple(broadcast_to(each, shape) for each in operands)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Give the shape that several broadcast to."""
    return common_shape(*[checked_shape(shape, 1)[0] for shape in shapes])


def broadcast_to(x: Array, /, shape: Shape) -> Array:
    """See an array in a larger shape. Where its elements repeat, the view cannot be assigned to."""
    x = any_array(x)
    shape, size = checked_shape(shape, 1)
    if size * x.dtype.itemsize >= 2**63:
        raise ArgumentError(f"the shape {shape} is too large: an array spans under 2**63 bytes")
    return broadcast(x, shape)


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have, or flattened if that is None."""
    parts = _some_arrays(arrays)
    if axis is None:
        parts = [reshape(part, (-1,)) for part in parts]
    first = parts[0]
    axis = checked_axis(0 if axis is None else axis, first.ndim)
    others = with_extent(first.shape, axis, 0)
    for part in parts:
        if part.ndim != first.ndim or with_extent(part.shape, axis, 0) != others:
            raise ArgumentError(
                f"cannot join the shapes {first.shape} and {part.shape} along axis {axis}: "
                "all other extents must be equal"
            )
    ends = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    dtype = first.dtype if all(part.dtype == first.dtype for part in parts) else result_type(*parts)
    out = first.queue.empty(with_extent(others, axis, ends[-1]), dtype)
    for part, start in zip(parts, ends, strict=False):
        if part.size:
            assign(out._restrided(part.shape, out.strides, start * out.strides[axis]), part)
    return out


def expand_dims(x: Array, /, axis: int | Sequence[int] = 0) -> Array:
    """See an array with new axes of one element, at these places of the result."""
    x = any_array(x)
    axes = _several(axis)
    ndim = x.ndim + len(axes)
    new = checked_axes(axes, ndim)
    return x._sliced(tuple(None if n in new else slice(None) for n in range(ndim)))


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """See an array backwards along some axes, by default all."""
    x = any_array(x)
    axes = checked_axes(axis, x.ndim)
    return x._sliced(tuple(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim)))


def matrix_transpose(x: Array, /) -> Array:
    """See an array with its last two axes swapped."""
    x = checked_matrices(x, "matrix_transpose")
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    """See an array with some axes in other places, and the rest in their order."""
    x = any_array(x)
    moved, places = (checked_axes(_several(axes), x.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise ArgumentError(
            f"cannot move the axes {source} to {destination}: give a place for each"
        )
    order = [n for n in range(x.ndim) if n not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permuted(x, order)


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """See an array with its axes in another order."""
    x = any_array(x)
    order = checked_axes(_several(axes), x.ndim)
    if len(order) != x.ndim:
        raise ArgumentError(f"the axes {axes} do not fit the shape {x.shape}: name each axis once")
    return permuted(x, order)


def reshape(x: Array, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Array:
    """Give the elements, in C order, in another shape: as a view where the strides allow one."""
    x = any_array(x)
    extents = _resolved(shape, x)
    if not copy:
        try:
            return ArrayBase.reshape(x, extents)
        except ArgumentError:
            if copy is not None:
                raise
    out = x.queue.empty(extents, x.dtype)
    assign(reshape(out, x.shape), x)
    return out


def roll(x: Array, /, shift: int | Sequence[int], *, axis: Axes = None) -> Array:
    """Shift the elements along some axes, or in C order, and bring those that leave back in."""
    x = any_array(x)
    shifts = integers(shift, "a shift")
    if axis is None:
        return reshape(roll(reshape(x, (-1,)), shifts, axis=0), x.shape)
    axes = [checked_axis(each, x.ndim) for each in _several(axis)]
    totals = [0] * x.ndim
    for n in range(*common_shape((len(shifts),), (len(axes),))):
        totals[axes[n % len(axes)]] += shifts[n % len(shifts)]
    moves = []
    for total, extent in zip(totals, x.shape, strict=True):
        by = total % max(extent, 1)
        wrapped = [(slice(by), slice(-by, None))] if by else []
        moves.append([(slice(by, None), slice(extent - by)), *wrapped])
    out = x.queue.empty(x.shape, x.dtype)
    for move in itertools.product(*moves):
        to, start = (tuple(pair[side] for pair in move) for side in (0, 1))
        assign(out._sliced(to), x._sliced(start))
    return out


def squeeze(x: Array, /, axis: Axes = None) -> Array:
    """See an array without some axes of one element, by default without all such."""
    x = any_array(x)
    single = [n for n, extent in enumerate(x.shape) if extent == 1]
    axes = single if axis is None else checked_axes(axis, x.ndim)
    if not set(axes) <= set(single):
        raise ArgumentError(
            f"cannot squeeze axis {axis} of the shape {x.shape}: its extent is not 1"
        )
    return permuted(x, [n for n in range(x.ndim) if n not in axes])


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    parts = _some_arrays(arrays)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ArgumentError(
                f"cannot stack the shapes {parts[0].shape} and {part.shape}: all must be equal"
            )
    axis = checked_axis(axis, parts[0].ndim + 1)
    index = (*[slice(None)] * axis, None)
    return concat([part._sliced(index) for part in parts], axis=axis)


def tile(x: Array, repetitions: int | Sequence[int], /) -> Array:
    """Repeat a whole array so many times along each axis."""
    x = any_array(x)
    counts = integers(repetitions, "a count of repetitions")
    if min(counts, default=0) < 0:
        raise ArgumentError(f"the repetitions {counts} cannot be negative")
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    out = x = reshape(x, shape)
    if 0 in counts or not x.size:
        counts = (1,) * (x.ndim - len(counts)) + counts
        return x.queue.empty(tuple(map(operator.mul, shape, counts)), x.dtype)
    # The last axis goes first, so that the largest copies move the longest runs.
    for axis, count in zip(range(x.ndim - 1, -1, -1), reversed(counts), strict=False):
        if count > 1:
            runs = reshape(out, (math.prod(shape[:axis]), 1, -1))
            shape = with_extent(shape, axis, shape[axis] * count)
            out = x.queue.empty(shape, x.dtype)
            assign(reshape(out, with_extent(runs.shape, 1, count)), runs)
    return converted(x, x.dtype) if out is x else out


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Give the views at each index of an axis, or a vector's elements as snapshots."""
    return tuple(moveaxis(x, (axis,), 0))


def arrays_of(operands: Sequence[object]) -> list[Array]:
    """Give operands that are only moved as arrays of one context."""
    queue = queue_of(*operands)
    return [each if isinstance(each, Array) else array_on(queue, each) for each in operands]


def as_words(array: Array) -> Array:
    """See real numbers as unsigned integers, so that one kernel moves all of their size."""
    dtype = array.dtype
    if dtype.kind in "uc" or dtype.names is not None:
        return array
    return array._restrided(array.shape, array.strides, 0, np.dtype(f"u{dtype.itemsize}"))


def to_be_moved(array: Array) -> Array:
    """Give `as_words`, unless a tape must see floats to follow them."""
    return array if array.dtype.kind not in "biu" and scopes.tape() else as_words(array)


def checked_matrices(x: object, name: str) -> Array:
    array = any_array(x)
    if array.ndim < 2:
        raise ArgumentError(f"{name} needs two dimensions or more, not the shape {array.shape}")
    return array


def integers(given: Any, noun: str) -> tuple[int, ...]:
    """Give an int, or a sequence of them, as a tuple."""
    try:
        return tuple(map(operator.index, _several(given)))
    except TypeError:
        raise ArgumentError(f"{noun} is an int, and {given!r} does not give one") from None


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _several(given: Any) -> tuple[Any, ...]:
    has_items = isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0
    return tuple(given) if has_items else (given,)


def _some_arrays(arrays: Any) -> list[Array]:
    if isinstance(arrays, Array):
        arrays = unstack(arrays)
    if not isinstance(arrays, Sequence | np.ndarray):
        raise ArgumentError(f"the arrays to join are a list or a tuple, not {one_of_type(arrays)}")
    if not len(arrays):
        raise ArgumentError("there is nothing to join: give at least one array")
    return arrays_of(list(arrays))


def _resolved(shape: Any, array: Array) -> Shape:
    """Give a new shape for an array, with its -1 worked out."""
    given = extents = integers(shape, "an extent")
    if given.count(-1) == 1 and (known := -math.prod(given)):
        extents = with_extent(given, given.index(-1), array.size // known)
    if min(extents, default=0) < 0 or math.prod(extents) != array.size:
        raise ArgumentError(
            f"cannot reshape {array.shape} into {given}: the extents must multiply to "
            f"{array.size}, and just one may be -1"
        )
    return extents
