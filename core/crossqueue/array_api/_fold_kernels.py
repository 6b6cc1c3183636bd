"""The kernels of a reduction's pass: blocked sums along or across memory, and a butterfly.

All take the same arguments, and ask `load` for each element once, a few at a time, since it may
store too. `outs` are the arrays of a state's numbers, or in the last pass the result. A work-item
folds up to `share` elements, of an axis that has `extent`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from crossqueue.language.intrinsics import (
    barrier,
    group_reduce,
    local_array,
    subgroup_shuffle_xor,
    subgroup_size,
)
from crossqueue.language.kernel import Const, func, kernel
from crossqueue.language.primitives import select, unrolled
from crossqueue.language.targeting import target
from crossqueue.runtime.commands.strided import unravelled

RUN = 16
"""A work-item joins so many elements before it joins their state to the rest, for accuracy."""
MAX_SHARE = 32 * RUN
BATCH = 4
"""A lane may load so many elements of a row at once."""


@func
def element(index: Any, array: Any) -> Any:
    """An array may lack a last axis along which it repeats."""
    return array[index[: array.ndim]]


@func
def elements(places: Any, array: Any) -> Any:
    return [element(index, array) for index in places]


@func
def stored(places: Any, *arrays: Any) -> Any:
    """Load the states that an earlier pass left."""
    return [tuple([array[index] for array in arrays]) for index in places]


@func
def _position(index: Any, weights: Any) -> Any:
    return np.int64(sum([index[axis] * weights[axis] for axis in range(len(index))]))


@func
def _states(places: Any, monoid: Any, load: Any, weights: Any, operands: Any) -> Any:
    values = load(places, *operands)
    if monoid.lift is None:
        return values
    positions = [_position(index, weights) for index in places]
    return [monoid.lift(values[k], positions[k], monoid.types) for k in range(len(places))]


@func
def _store(outs: Any, index: Any, monoid: Any, state: Any, divisor: Any) -> None:
    if monoid.finish is None:
        for number in unrolled(range(len(outs))):
            outs[number][index] = state[number]
    else:
        outs[0][index] = monoid.finish(state, divisor)


@func
def _fold_line(around: Any, first: Any, steps: Any, count: Any, identity: Any, source: Any) -> Any:
    """Fold `count` batches along the axis that lies between two parts of an index.

    `steps` has the distance between batches, a batch's size, and the distance within one.
    """
    (before, after), (step, batch, gap) = around, steps
    monoid, total, state, found = source[0], identity, identity, np.int32(0)
    # A constant bound lets a CPU run a small launch at once, on the thread that submits it.
    for number in range(MAX_SHARE if target.host else count):
        if target.host and number >= count:
            break
        start = first + number * step
        others = _states([(*before, start + k * gap, *after) for k in range(batch)], *source)
        for k in unrolled(range(batch)):
            if monoid.beats is not None:
                # Positions rise along a line, so a search compares none, and keeps a narrow one.
                wins = monoid.beats(others[k][0], state[0])
                state = select(wins, others[k][0], state[0]), state[1]
                found = select(wins, number * batch + k, found)
            else:
                state = monoid.join(state, others[k])
        if monoid.beats is None and number % (RUN // batch) == RUN // batch - 1:
            total, state = monoid.join(total, state), identity
    if monoid.beats is not None:
        index = (*before, first + int(found) // batch * step + int(found) % batch * gap, *after)
        return state[0], select(count > 0, _position(index, source[2]), state[1])
    return monoid.join(total, state)


@func
def _fold_lane(row: Any, part: Any, lanes: Any, given: Any, source: Any) -> Any:
    """Fold a lane's elements of a part of the last axis. It has runs of neighbours, or singles."""
    (identity, _, _, share, extent), (lane, width, batch, has_runs) = given, lanes
    first = _bounded(part * share * width)
    length = _bounded(min(extent - first, share * width))
    count, step = length // (width * batch), width * batch
    own, gap = (lane * batch, 1) if has_runs else (lane, width)
    total = _fold_line((row, ()), first + own, (step, batch, gap), count, identity, source)
    # In the loop this test would mask each load, which keeps some CPUs from prefetching.
    for k in range(batch):
        if np.int32(lane + k * width) < np.int32(length % step):
            index = (*row, _bounded(first + count * step) + lane + k * width)
            total = source[0].join(total, _states([index], *source)[0])
    return total


@func
def _bounded(number: Any) -> Any:
    """Show the compiler that sums with a number cannot be negative indices."""
    return number & (2**50 - 1)


@func
def join_lanes(item: Any, monoid: Any, state: Any) -> Any:
    """Give the first lane of each sub-group the state of all the lanes of its group's row."""
    rows, lanes, width = item.local_range(0), item.local_range(1), subgroup_size()
    if target.host and rows == 1 and monoid.operation is not None:
        return (group_reduce(state[0], monoid.operation),)
    for step in unrolled(range(8)):
        if 2**step < min(lanes, width):
            other = tuple([subgroup_shuffle_xor(part, 2**step) for part in state])
            state = monoid.join(state, other)
    if lanes > width:
        row, (place, lane) = item.local_id(0), divmod(item.local_id(1), width)
        tiles = [local_array((rows, lanes // width), part.dtype) for part in state]
        if lane == 0:
            for number in unrolled(range(len(state))):
                tiles[number][row, place] = state[number]
        barrier()
        state, *others = stored([(row, place) for place in range(lanes // width)], *tiles)
        for number in unrolled(range(len(others))):
            state = monoid.join(state, others[number])
    return state


@kernel(unchecked=True)
def fold_rows(item: Any, form: Const, given: Any, outs: Any, *operands: Any) -> None:
    """Fold a part of the last axis with the lanes of one row of a work-group."""
    identity, divisor, weights, _, _ = given
    lanes, lane, part = item.local_range(1), item.local_id(1), item.group_id(1)
    rows = outs[0].shape[:-1]
    row = unravelled(item.global_id(0), rows)
    is_present = item.local_range(0) == 1 or item.global_id(0) < math.prod(rows)
    total, source = identity, (form.monoid, form.load, weights, operands)
    if is_present:
        total = _fold_lane(row, part, (lane, lanes, form.batch, form.has_runs), given, source)
    total = join_lanes(item, form.monoid, total)
    if is_present and lane == 0:
        _store(outs, (*row, part), form.monoid, total, divisor)


@kernel(unchecked=True)
def fold_lanes(item: Any, form: Const, given: Any, outs: Any, *operands: Any) -> None:
    """Fold a part of the last axis with several groups' lanes, and leave their states apart."""
    _, divisor, weights, _, _ = given
    index = (*unravelled(item.global_id(0), outs[0].shape[:-1]), item.global_id(1))
    source, lanes = (form.monoid, form.load, weights, operands), max(_bounded(outs[0].shape[-1]), 1)
    total = _fold_lane(index[:-2], index[-2], (index[-1], lanes, form.batch, False), given, source)
    _store(outs, index, form.monoid, total, divisor)


@kernel(unchecked=True)
def fold_columns(index: Any, form: Const, given: Any, outs: Any, *operands: Any) -> None:
    """Fold a part of the last axis but one."""
    identity, divisor, weights, share, extent = given
    first, source = _bounded(index[-2] * share), (form.monoid, form.load, weights, operands)
    count = min(extent - first, share)
    total = _fold_line((index[:-2], index[-1:]), first, (1, 1, 0), count, identity, source)
    _store(outs, index, form.monoid, total, divisor)


@kernel(unchecked=True)
def fold_singles(index: Any, form: Const, given: Any, outs: Any, *operands: Any) -> None:
    """Give the results of single elements, where no axis is left to fold."""
    identity, divisor, weights, _, _ = given
    (state,) = _states([index], form.monoid, form.load, weights, operands)
    state = form.monoid.join(identity, state)
    _store(outs, index, form.monoid, state, divisor)
