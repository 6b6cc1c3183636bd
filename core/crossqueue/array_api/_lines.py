"""Seeing an array as lines along one axis, which is how scans, sorts and compactions take it."""

from __future__ import annotations

import math
import operator
from typing import Any

from crossqueue.array_api._manipulation import reshape, to_be_moved, with_extent
from crossqueue.array_api._operands import Shape, launch
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.language.kernel import kernel
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.platform import Device

GROUP = 256
"""The work-items in a group, for the kernels that have groups."""


def uses_groups(device: Device) -> bool:
    """Say whether sub-groups should share a line, as on a GPU, or each item walk its own."""
    return device.type != "cpu" and device.max_group_size >= GROUP


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def checked_count(count: Any, what: str) -> int:
    try:
        number = operator.index(count)
    except TypeError:
        raise ArgumentError(f"{what} must be an int, not {one_of_type(count)}") from None
    if number < 0:
        raise ArgumentError(f"{what} must be 0 or more, not {number}")
    return number


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """Give the shape with the axes before one merged, and those after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def packed(array: Array, shape: Shape) -> Array:
    """Give the elements in C order with no gaps, in a shape of the same size: a view if it can."""
    return reshape(array, shape, copy=None if array._contiguous else True)


@kernel(unchecked=True)
def _gather(index: Any, out: Any, x: Any, sources: Any) -> None:
    if out.ndim == 2:
        out[index] = x[index[0], sources[index]]
    else:
        out[index] = x[index[0], sources[index[:2]], index[2]]


def gathered(x: Array, axis: int, sources: Array) -> Array:
    """Take elements along an axis, at indices known to be good: one row of them, or one a line."""
    outer, length, inner = around(x.shape, axis)
    count = sources.shape[-1]
    out = x.queue.empty(with_extent(x.shape, axis, count), x.dtype)
    if out.size:
        rest = (inner,) if inner > 1 else ()
        size = (outer, count, *rest)
        if sources.ndim == 1:
            sources = sources._restrided(size[:2], (0, *sources.strides))
        lines = to_be_moved(packed(x, (outer, length, *rest)))
        launch(x.queue, size, _gather, to_be_moved(out.reshape(size)), lines, sources)
    return out
