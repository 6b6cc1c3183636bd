"""Gather and scatter.

Both see all the axes that are picked from as one, along which an index's place is a sum of
multiples. A scatter finds every place before it writes, and where places repeat the last value
wins: by one work-item's order, or else by an atomic maximum in a hash table.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from crossqueue import language as xq
from crossqueue.array_api._manipulation import moveaxis, reshape, to_be_moved
from crossqueue.array_api._operands import Shape, broadcast, launch, queue_of
from crossqueue.array_api._subscripts import Axis, Pick, Selection
from crossqueue.language.kernel import Const, func, kernel
from crossqueue.runtime.api.array import Array

LONG_RUN = 64
"""With so many elements to an index, a CPU's threads repay the search for repeated indices."""
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@func
def _checked(index: Any, axis: Any, extent: Any, failed: Any) -> Any:
    number = int(index)
    place = number + extent if number < 0 else number
    # NumPy would let an unsigned index of 2**63 or more count from the end.
    fits = 0 <= place < extent and (number >= 0 or index < 0)
    if failed is not None and not fits:
        failed[0] = 1
    assert fits, f"index {index} is out of bounds for axis {axis} with size {extent}"
    return place


@func
def _place(at: Any, failed: Any, start: Any, axes: Any, arrays: Any) -> Any:
    place = start
    for indices, (axis, extent, step) in zip(arrays, axes):  # noqa: B905
        number = _checked(indices[at], axis, extent, failed)
        place += number if step is None else number * step
    return place


@kernel(unchecked=True)
def _gather(
    index: Any, out: Any, x: Any, first: Const, start: Any, axes: Any, *arrays: Any
) -> None:
    last = first + out.ndim - x.ndim + 1
    place = _place(index[first:last], None, start, axes, arrays)
    out[index] = x[(*index[:first], place, *index[last:])]


@kernel(unchecked=True)
def _gather_along(index: Any, out: Any, x: Any, at: Const, indices: Any, axis: Any) -> None:
    place = _checked(indices[index], axis, x.shape[at], None)
    out[index] = x[(*index[:at], place, *index[at + 1 :])]


@kernel(unchecked=True)
def _locate(index: Any, places: Any, failed: Any, start: Any, axes: Any, *arrays: Any) -> None:
    places[index] = _place(index, failed, start, axes, arrays)


@kernel(unchecked=True)
def _elect(j: Any, places: Any, failed: Any, winners: Any, slots: Any, hashes: Any) -> None:
    """Leave in each place's slot the last of the indices that name it, by linear probing."""
    if failed[0]:
        return
    slot = place = places[j]
    if hashes:
        mixed = np.uint64(place) * _GOLDEN_RATIO
        slot = np.int64(mixed ^ mixed >> 32) & (len(winners) - 1)
    while (other := xq.atomic_compare_exchange(winners, slot, -1, j)) >= 0:
        if places[other] == place:
            xq.atomic_max(winners, slot, j)
            break
        slot = (slot + 1) & (len(winners) - 1)
    slots[j] = slot


@kernel(unchecked=True)
def _scatter(
    index: Any, x: Any, values: Any, at: Const, places: Any, failed: Any, winners: Any, slots: Any
) -> None:
    j = index[at]
    if not failed[0] and (winners is None or winners[slots[j]] == j):
        x[(*index[:at], places[j], *index[at + 1 :])] = values[index]


@kernel(unchecked=True)
def _scatter_in_order(_: Any, x: Any, values: Any, places: Any, failed: Any) -> None:
    if not failed[0]:
        for j in range(len(places)):
            x[places[j]] = values[j]


@kernel(unchecked=True)
def _set_where(index: Any, x: Any, mask: Any, values: Any, number: Any) -> None:
    if mask[index]:
        x[index] = values[index] if number is None else number


def gather(selection: Selection, picks: Sequence[Pick], shape: Shape) -> Array:
    """Copy what integer picks, which broadcast to a shape, select."""
    queue = queue_of(selection.origin)
    out: Array = queue.empty(selection.around(shape), selection.origin.dtype)
    if out.size:
        x, at, start, steps = _lined_up(selection, picks)
        middle, *packed = _packed(picks, shape, steps)
        size = (*x.shape[:at], *middle, *x.shape[at + 1 :])
        launch(queue, size, _gather, to_be_moved(reshape(out, size)), x, at, start, *packed)
    return out


def gather_along(x: Array, indices: Array, axis: int) -> Array:
    """Copy from each line along an axis what its own indices select. The other extents agree."""
    queue = queue_of(x, indices)
    out: Array = queue.empty(indices.shape, x.dtype)
    if out.size:
        sides = [
            _merged(
                [each._restrided(each.shape[part], each.strides[part]) for each in (x, indices)]
            )
            for part in (slice(axis), slice(axis + 1, None))
        ]
        lines, picked = (
            over(each, [*_axes(before), _axes(each)[axis], *_axes(after)])
            for each, before, after in zip((x, indices), *sides, strict=True)
        )
        to, at = to_be_moved(reshape(out, picked.shape)), sides[0][0].ndim
        launch(queue, to.shape, _gather_along, to, to_be_moved(lines), at, picked, axis)
    return out


def scatter(
    selection: Selection, picks: Sequence[Pick], shape: Shape, values: Array, *, repeats: bool
) -> None:
    """Write values, which lie apart from the array, where picks select. `repeats` if those may."""
    queue, count = queue_of(selection.origin), math.prod(shape)
    values = broadcast(values, selection.around(shape))
    if not values.size:
        return
    x, at, start, steps = _lined_up(selection, picks)
    values = to_be_moved(reshape(values, (*x.shape[:at], count, *x.shape[at + 1 :])))
    middle, *packed = _packed(picks, shape, steps)
    places, failed = queue.empty(count, np.int64), queue.zeros(1, np.int32)
    launch(queue, middle, _locate, reshape(places, middle), failed, start, *packed)
    on_cpu, winners, slots = queue.device.type == "cpu", None, None
    if repeats and count > 1 and on_cpu and values.size < LONG_RUN * count:
        x, values = moveaxis(x, at, 0), moveaxis(values, at, 0)
        launch(queue, 1, _scatter_in_order, x, values, places, failed)
        return
    if repeats and count > 1 and (on_cpu or values.strides[at]):
        room = min(x.shape[at], 1 << (2 * count - 1).bit_length())
        winners = queue.full(room, -1, np.int32 if count < 2**31 else np.int64)
        slots = queue.empty(count, np.int64)
        launch(queue, count, _elect, places, failed, winners, slots, room < x.shape[at])
    launch(queue, values.shape, _scatter, x, values, at, places, failed, winners, slots)


def set_where(selection: Selection, mask: Array, values: Array | np.generic) -> None:
    """Write values that are the same for every true element of the one pick, a mask."""
    origin, before, (pick,), after = selection
    operands = [(origin, [*before, *pick.source, *after])]
    operands.append((mask, [*_still(before), *_axes(mask), *_still(after)]))
    if isinstance(values, Array):
        axes, at = _axes(broadcast(values, selection.around((1,)))), len(before)
        operands.append((values, [*axes[:at], *_still(pick.source), *axes[at + 1 :]]))
    own = operands[0][1]
    if all(extent for extent, _ in own):
        order = sorted((n for n in range(len(own)) if own[n][0] > 1), key=lambda n: -abs(own[n][1]))
        arrays = [over(array, [axes[n] for n in order]) for array, axes in operands]
        x, mask, *rest = (each if each.ndim else each._sliced(None) for each in _merged(arrays))
        x = to_be_moved(x)
        given = (
            (to_be_moved(rest[0]), None) if rest else (None, cast(np.generic, values).view(x.dtype))
        )
        launch(queue_of(origin), x.shape, _set_where, x, mask, *given)


def _merged(arrays: Sequence[Array]) -> list[Array]:
    """See arrays of one shape in as few axes as keep the order of their elements."""
    sides = _joined([_axes(array) for array in arrays])
    return [over(array, axes) for array, axes in zip(arrays, sides, strict=True)]


def _joined(sides: Sequence[Sequence[Axis]]) -> list[list[Axis]]:
    joined: list[list[Axis]] = [[] for _ in sides]
    for axes in zip(*sides, strict=True):
        if axes[0][0] > 1:
            pairs = list(zip(joined, axes, strict=True))
            joins = all(own and own[-1][1] == n * stride for own, (n, stride) in pairs)
            for own, (n, stride) in pairs:
                own.append((own.pop()[0] * n if joins else n, stride))
    return joined


def _lined_up(selection: Selection, picks: Sequence[Pick]) -> tuple[Array, int, int, list[int]]:
    """See the picked axes as one. Give the view, that axis, index 0's place, and the steps."""
    origin = selection.origin
    axes = [(n, stride if n > 1 else 0) for pick in picks for n, stride in pick.source]
    unit = math.gcd(*[stride for _, stride in axes]) or origin.dtype.itemsize
    reaches = [(n - 1) * stride // unit for n, stride in axes]
    start = -sum(min(reach, 0) for reach in reaches)
    before, after = (_joined([side])[0] for side in (selection.before, selection.after))
    x = over(origin, [*before, (sum(map(abs, reaches)) + 1, unit), *after], -start * unit)
    return to_be_moved(x), len(before), start, [stride // unit for _, stride in axes]


def _packed(picks: Sequence[Pick], shape: Shape, steps: Sequence[int]) -> tuple[Any, ...]:
    """Give the shape in which kernels walk the picks, and the picks as their arguments."""
    arrays = _merged([broadcast(cast(Array, pick.indices), shape) for pick in picks])
    arrays = [array if array.ndim else array._sliced(None) for array in arrays]
    axes = tuple(
        (pick.axis, pick.source[0][0], None if step == 1 else step)
        for pick, step in zip(picks, steps, strict=True)
    )
    return arrays[0].shape if arrays else (1,), axes, *arrays


def _axes(array: Array) -> list[Axis]:
    return list(zip(array.shape, array.strides, strict=True))


def _still(axes: Sequence[Axis]) -> list[Axis]:
    return [(extent, 0) for extent, _ in axes]


def over(array: Array, axes: Sequence[Axis], offset: int = 0) -> Array:
    return array._restrided(tuple(n for n, _ in axes), tuple(step for _, step in axes), offset)
