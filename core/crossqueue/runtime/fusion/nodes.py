"""Deferred commands as plain values, with no memory in them, so that a plan can be looked up."""

from __future__ import annotations

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from crossqueue.dtypes import DType
from crossqueue.language.kernel import Func
from crossqueue.runtime._native import Formula, Storage, View
from crossqueue.runtime.resources.inventory import DeviceRecord


class Region(NamedTuple):
    """A view of one of a batch's memories, which are numbered in the order of their first use."""

    memory: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def span(self) -> tuple[int, int]:
        reaches = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + self.dtype.itemsize

    def plain(self) -> Region:
        """Give it with no step along an axis of one element, so that equal views compare equal."""
        steps = zip(self.shape, self.strides, strict=True)
        return self._replace(strides=tuple(step * (n > 1) for n, step in steps))

    def count(self) -> int:  # type: ignore[override]
        """Count its elements, and each that repeats once."""
        return math.prod(n for n, step in zip(self.shape, self.strides, strict=True) if step)

    def phantom(self) -> View:
        """Give a view with its layout, and no memory."""
        return View._over(Storage(0, "device", None, None), *self[1:])


class Access(NamedTuple):
    region: Region
    writes: bool
    is_pointwise: bool
    """Each work-item touches only the element at its own index."""


@dataclass(frozen=True, eq=False)
class Inlined:
    """A range kernel that cannot fail, as a helper that a fused kernel calls."""

    helper: Func
    writes: tuple[bool, ...]
    """For each array among its arguments."""
    pointwise: tuple[bool, ...]
    constants: int
    """Bit `n` is set where argument `n` is a `Const`."""
    keywords: tuple[str, ...]
    """The names by which the last arguments are passed."""
    takes_tuple: bool
    cost: int


class Passes(NamedTuple):
    """A reduction by itself."""

    layouts: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    """The shape and the strides in which it takes its result, and each of the feed's arrays."""
    launch: Callable[..., None]
    """Takes a queue, `load`, the result, the divisor, and the feed: its arrays, then its numbers.

    It folds the one array, or else what `load(indices, *feed)` lists.
    """


class Reduction(ABC):
    """A fold along some axes, in the three forms that a plan chooses among."""

    name: str
    axes: tuple[int, ...]
    cost = 4

    @abstractmethod
    def passes(
        self, device: DeviceRecord, shape: tuple[int, ...], strides: Any, itemsizes: tuple[int, ...]
    ) -> Passes:
        """Plan for a feed's arrays, given the sizes of its elements and of the result's."""

    @abstractmethod
    def of_few(self, count: int, given: DType, dtype: DType) -> Formula:
        """Give a formula of the divisor and so many elements, in C order."""

    @abstractmethod
    def of_lanes(self) -> Func:
        """Give `fold(item, values, columns, inside, divisor)`, for all the lanes of a row."""


class Node(NamedTuple):
    """A command. Among its `operands`, None stands for anything but an array.

    A formula's first is its result. A reduction has its result, its divisor, and what it folds.
    """

    work: Formula | Inlined | Reduction
    shape: tuple[int, ...]
    operands: tuple[Region | None, ...]

    def regions(self) -> list[Region]:
        return [region for region in self.operands if region is not None]

    def accesses(self) -> list[Access]:
        regions, work = self.regions(), self.work
        if isinstance(work, Inlined):
            traits = zip(regions, work.writes, work.pointwise, strict=True)
            return [Access(x, writes, own and x.shape == self.shape) for x, writes, own in traits]
        folds = isinstance(work, Reduction)
        return [Access(region, n == 0, n > 0 or not folds) for n, region in enumerate(regions)]


def unrolled(node: Node, limit: int) -> Node:
    """Make a reduction of few elements a formula of its operand's slices. Others stay."""
    if not isinstance(work := node.work, Reduction):
        return node
    (result, source), axes = node.regions(), sorted(work.axes)
    extents = [source.shape[axis] for axis in axes]
    if math.prod(extents) > limit:
        return node
    keeps = len(result.shape) == len(source.shape)
    strides = [
        0 if n in axes else x for n, x in enumerate(source.strides) if keeps or n not in axes
    ]
    first = source._replace(shape=result.shape, strides=tuple(strides))
    steps = [source.strides[axis] for axis in axes]
    slices = [
        first._replace(offset=source.offset + sum(map(operator.mul, index, steps)))
        for index in itertools.product(*map(range, extents))
    ]
    formula = work.of_few(len(slices), source.dtype, result.dtype)
    return Node(formula, result.shape, (result, None, *slices))


def seen_through(node: Node, view: Region) -> Node | None:
    """Give the formula that computes a view of another's result, from views of its operands.

    There is none where a step through the view is not one step along one axis of them all.
    """
    result, *operands = regions = node.regions()
    if view.dtype != result.dtype or min(result.strides, default=0) < 0:
        return None
    axes = _merged_axes(regions)
    offsets, reaches, left = [each.offset for each in operands], [], view.offset - result.offset
    for _, (unit, *steps) in axes:
        start, left = divmod(left, unit)
        offsets = [offset + start * step for offset, step in zip(offsets, steps, strict=True)]
        reaches.append([start, start])
    columns = []
    for extent, stride in zip(view.shape, view.strides, strict=True):
        along = next((n for n, (_, steps) in enumerate(axes) if steps[0] <= abs(stride)), None)
        if along is None:
            columns.append([0] * len(operands))
            left = left or stride
            continue
        unit, *steps = axes[along][1]
        count, rest = divmod(stride, unit)
        left = left or rest
        reaches[along][count > 0] += count * (extent - 1)
        columns.append([count * step for step in steps])
    if left or any(a < 0 or b >= n for (a, b), (n, _) in zip(reaches, axes, strict=True)):
        return None
    moved = iter(
        Region(each.memory, offset, view.shape, tuple(column[n] for column in columns), each.dtype)
        for n, (each, offset) in enumerate(zip(operands, offsets, strict=True))
    )
    return Node(node.work, view.shape, (view, *(x and next(moved) for x in node.operands[1:])))


def _merged_axes(regions: Sequence[Region]) -> list[tuple[int, list[int]]]:
    """Give each axis's extent and every region's step, the first one's longest step first."""
    columns = zip(regions[0].shape, *(each.strides for each in regions), strict=True)
    axes: list[tuple[int, list[int]]] = []
    for extent, *steps in sorted(columns, key=lambda column: -column[1]):
        if axes and axes[-1][1] == [extent * step for step in steps]:
            axes[-1] = axes[-1][0] * extent, steps
        elif extent > 1:
            axes.append((extent, steps))
    return axes
