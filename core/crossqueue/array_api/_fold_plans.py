"""A reduction's passes. Each folds one axis, or shortens it, so together they make a tree.

An axis that runs along memory is folded by several lanes, which then join their states. Any other
is folded by single work-items, whose neighbours read the neighbouring elements.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import crossqueue.array_api._fold_kernels as kernels
from crossqueue.array_api._operands import Shape
from crossqueue.compiler.signature import MAX_RANK
from crossqueue.language.kernel import Kernel
from crossqueue.language.launching import NDRange
from crossqueue.runtime.resources.inventory import DeviceRecord

MIN_SHARE = 32
"""An axis is not cut so that work-items get fewer elements."""
MAX_SHARE = kernels.MAX_SHARE
VECTOR = 32
"""Fewer columns than this leave part of a CPU's two vectors, or of a sub-group, empty."""
GPU_MIN_ROW = 8
CPU_MIN_ROWS = (16, 128)
"""A shorter row is one work-item's. The second is for states of several numbers, which cost a CPU
more to join across lanes."""
CPU_MIN_BATCHED = 1 << 20
"""The elements from which a plain sum's loop is worth unrolling, which is slower to compile."""
GPU_GROUP = 256
GPU_ITEMS_PER_UNIT = 2048


class Pass(NamedTuple):
    """A launch, and how it sees its arrays."""

    kernel: Kernel
    size: Any
    shape: Shape
    strides: tuple[Shape, ...]
    """Each array's: in bytes for the feed's, and in elements for an earlier pass's states."""
    weights: Shape
    share: int
    extent: int
    """That of the axis which it folds."""
    out_shape: Shape
    out_strides: Shape
    """In elements."""
    batch: int = 1
    has_runs: bool = False
    """A lane's batch is of neighbours, which it can load as one."""


class _Axis(NamedTuple):
    extent: int
    strides: Shape
    weight: int
    """What a step adds to the position that `argmin` gives."""
    out: int
    """The result's stride, in elements: 0 if the axis is folded."""

    def span(self) -> tuple[Shape, int]:
        """Give the strides and the weight of an axis that would carry on where this one ends."""
        return tuple(self.extent * step for step in self.strides), self.extent * self.weight


_Planned: TypeAlias = tuple[Pass, list[_Axis]]
"""A pass, and the axes of the states that it leaves: none if it is the last."""


class _Work(NamedTuple):
    """What a plan depends on, besides the layout."""

    device: DeviceRecord
    has_positions: bool
    numbers: int
    """How many a state has."""
    itemsize: int
    """The widest element that is loaded or folded."""


def plan(shape: Shape, strides: tuple[Shape, ...], folded: Shape, *traits: Any) -> tuple[Pass, ...]:
    """Plan the folding of some axes, for arrays of one shape or none, into a result in C order."""
    work = _Work(*traits)
    weights = _c_strides([n if axis in folded else 1 for axis, n in enumerate(shape)])
    outs = _c_strides([1 if axis in folded else n for axis, n in enumerate(shape)])
    by_axis = [tuple(each[axis] for each in strides) for axis in range(len(shape))]
    axes = [
        _Axis(shape[axis], steps, weights[axis] * work.has_positions, 0)
        if axis in folded
        else _Axis(shape[axis], steps, 0, outs[axis])
        for axis, steps in enumerate(by_axis)
    ]
    passes: list[Pass] = []
    while axes or not passes:
        unit = _Axis(1, (0,) * (1 if passes else len(strides)), 0, 1)
        step, axes = _next_pass(_merged(axes), unit, work)
        passes.append(step)
    return tuple(passes)


def _c_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _count(axes: Iterable[_Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    """Put axes in the order of memory, and make one of those that all arrays walk as one."""
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: -sum(map(abs, axis.strides))):
        if axis.extent == 1:
            continue
        if merged and merged[-1][1:] == (*axis.span(), axis.extent * axis.out):
            axis = axis._replace(extent=axis.extent * merged.pop().extent)
        merged.append(axis)
    return merged


def _next_pass(axes: list[_Axis], unit: _Axis, work: _Work) -> _Planned:
    folded = [axis for axis in axes if not axis.out]
    if not folded:
        return _pass(kernels.fold_singles, axes or [unit], axes or [unit], 1)
    device, last = work.device, axes[-1]
    if device.info.type == "cpu":
        share, min_row = MAX_SHARE, CPU_MIN_ROWS[work.numbers > 1]
    else:
        even = _count(axes) // (device.info.compute_units * GPU_ITEMS_PER_UNIT)
        share, min_row = min(_power_of_two(max(even, MIN_SHARE)), MAX_SHARE), GPU_MIN_ROW
        if len(folded) == 1 and _is_cached(axes, folded[0], device):
            return _rows_pass([axis for axis in axes if axis.out], folded[0], share, work)
    if not last.out and (last.extent >= min_row or len(axes) == 1):
        return _rows_pass(axes[:-1] or [unit], last, share, work)
    longest = max(folded, key=lambda axis: axis.extent)
    *outer, inner = [axis for axis in axes if axis is not longest]
    if inner.extent < VECTOR and longest.extent >= _group_size(work) * MIN_SHARE:
        if inner.span() == (longest.strides, longest.weight) and len(axes) < MAX_RANK:
            return _lanes_pass(outer, longest, inner, share, work)
        if inner.extent < VECTOR // 2:
            return _rows_pass([*outer, inner], longest, share, work)
    share = _column_share(device, inner.extent, share)
    if longest.extent <= min(2 * share, MAX_SHARE):
        share = longest.extent  # That spares a pass.
    left = [*outer, longest._replace(extent=-(-longest.extent // share)), inner]
    return _pass(kernels.fold_columns, [*outer, longest, inner], left, share)


def _is_cached(axes: Sequence[_Axis], row: _Axis, device: DeviceRecord) -> bool:
    """Say whether many rows share all that varies along one, as distances to a few points do."""
    others = [axis for axis in axes if axis is not row]
    is_shared = not any(
        a and b for x in others for a, b in zip(x.strides, row.strides, strict=True)
    )
    return is_shared and _count(others) >= device.info.compute_units * GPU_ITEMS_PER_UNIT // 4


def _rows_pass(others: list[_Axis], row: _Axis, share: int, work: _Work) -> _Planned:
    """Give a row a whole work-group, or on a GPU part of a sub-group if the row is short."""
    lanes = items = _group_size(work)
    is_cpu = work.device.info.type == "cpu"
    is_cached = not is_cpu and _is_cached(others, row, work.device)
    if is_cpu:
        lanes = items = min(items, _power_of_two(max(row.extent, VECTOR // 2)))
    elif is_cached:
        lanes = 1
    elif row.extent < 4 * items:
        wanted = max(row.extent // GPU_MIN_ROW, 1)
        lanes = _power_of_two(min(wanted, work.device.target.subgroup_size, items))
    elif row.extent > share * lanes:  # Smaller parts leave less of the device idle at the end.
        share = max(share // 4, MIN_SHARE)
    rows, parts = items // lanes, -(-row.extent // (share * lanes))
    size = NDRange((-(-_count(others) // rows) * rows, parts * lanes), (rows, lanes))
    left = [*others, row._replace(extent=parts)]
    step, states = _pass(kernels.fold_rows, [*others, row], left, share, size)
    if is_cpu:
        if len(row.strides) == work.numbers == 1 and _count([*others, row]) >= CPU_MIN_BATCHED:
            step = step._replace(batch=kernels.BATCH)
    elif not (is_cached or share % kernels.BATCH):
        is_packed = all(0 <= stride <= work.itemsize for stride in row.strides)
        has_runs = is_packed and (row.extent % kernels.BATCH == 0 or _count(others) == 1)
        step = step._replace(batch=kernels.BATCH, has_runs=has_runs)
    return step, states


def _lanes_pass(
    outer: list[_Axis], tall: _Axis, narrow: _Axis, share: int, work: _Work
) -> _Planned:
    """Read several narrow rows as one that fills its work-groups, in which the columns repeat."""
    items = _group_size(work)
    repeats = items // math.gcd(items, narrow.extent)
    flat = narrow._replace(extent=tall.extent * narrow.extent)
    wide = narrow._replace(extent=repeats * narrow.extent)
    share = _column_share(work.device, wide.extent, share)
    parts = -(-tall.extent // (repeats * share))
    size = NDRange((_count(outer) * parts, wide.extent), (1, items))
    left = [*outer, tall._replace(extent=parts), wide]
    step, _ = _pass(kernels.fold_lanes, [*outer, flat], left, share, size, more=True)
    return step, _states([*outer, tall._replace(extent=parts * repeats), narrow])


def _column_share(device: DeviceRecord, width: int, share: int) -> int:
    """A CPU walks down few rows of a wide array at a time, so that it can prefetch along each."""
    if device.info.type != "cpu":
        return share
    return min(MIN_SHARE * (4 if width <= 4 * VECTOR else 1), share)


def _group_size(work: _Work) -> int:
    """On a CPU a group is one step of two vectors. A larger one would read each line in parts."""
    target, is_cpu = work.device.target, work.device.info.type == "cpu"
    size = 2 * target.vector_lanes // (1 + (work.itemsize >= 8))
    return _power_of_two(min(size if is_cpu else GPU_GROUP, target.max_group_size))


def _power_of_two(number: int) -> int:
    return 1 << number.bit_length() - 1


def _states(axes: Sequence[_Axis]) -> list[_Axis]:
    """Give the same axes, of an array in C order."""
    pairs = zip(axes, _c_strides([axis.extent for axis in axes]), strict=True)
    return [_Axis(axis.extent, (stride,), 0, axis.out) for axis, stride in pairs]


def _pass(
    kernel: Kernel,
    read: Sequence[_Axis],
    written: Sequence[_Axis],
    share: int,
    size: NDRange | None = None,
    more: bool = False,
) -> _Planned:
    shape, strides, weights, _ = zip(*read, strict=True)
    out_shape, _, _, outs = zip(*written, strict=True)
    more = more or any(axis.extent > 1 and not axis.out for axis in written)
    step = Pass(
        kernel,
        size or out_shape,
        shape,
        tuple(zip(*strides, strict=True)),
        weights,
        share,
        shape[-1 - (kernel is kernels.fold_columns)],
        out_shape,
        _c_strides(out_shape) if more else outs,
    )
    return step, _states(written) if more else []
