"""Stable sorts along an axis: by radix, or for short rows by enumeration."""

from __future__ import annotations

from typing import Any

import numpy as np

from crossqueue.array_api import _lines
from crossqueue.array_api._lines import ceil_div, gathered, packed
from crossqueue.array_api._manipulation import as_words
from crossqueue.array_api._maps import apply, assign
from crossqueue.array_api._operands import array_of, checked_axis, launch, permuted, refuse_float8
from crossqueue.array_api._scans import cumulative_sum
from crossqueue.array_api._sort_kernels import (
    Order,
    count_spans,
    count_tiles,
    enumerate_rows,
    scatter_spans,
    scatter_tiles,
)
from crossqueue.array_api._steps import one_step
from crossqueue.dtypes import DType
from crossqueue.language import NDRange
from crossqueue.language.kernel import func
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.platform import Device

__all__ = ["argsort", "sort"]

_ENUMERATED = 32
"""The longest row that is sorted by enumeration, for each byte of an element."""
_CPU_SPAN = 1 << 15
"""The least of a row that is worth a thread."""
_DEPTH, _ITEM_BYTES = 16, 96
"""The most that an item of a tile holds. More would take so many registers that few groups run."""
_LOCAL_BYTES = 48 << 10
"""What a tile may take, so that several fit a compute unit."""
_NARROW = (1 << 32) - 1
"""The longest row whose indices and counts are kept in 32 bits."""


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Give a copy that is sorted along an axis, always stably, with NaN as the greatest."""
    return _along(array_of(x), axis, descending, gives_places=False)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Give the indices that sort along an axis, always stably, with NaN as the greatest."""
    return _along(array_of(x), axis, descending, gives_places=True)


@one_step
def _along(x: Array, axis: int, descending: bool, gives_places: bool) -> Array:
    axis = checked_axis(axis, x.ndim)
    out = x.queue.empty(x.shape, np.int64 if gives_places else x.dtype)
    if not x.size:
        return out
    axes = [*range(axis), *range(axis + 1, x.ndim), axis]
    shape, moved = (x.size // x.shape[axis], x.shape[axis]), permuted(out, axes)
    is_last = all(extent == 1 for extent in x.shape[axis + 1 :])
    result = out.reshape(shape) if is_last else x.queue.empty(shape, out.dtype)
    values, places = (None, result) if gives_places else (result, None)
    sort_rows(values, places, packed(permuted(x, axes), shape), descending)
    if not is_last:
        assign(moved, result.reshape(moved.shape))
    return out


def sort_rows(out: Array | None, places: Array | None, x: Array, descending: bool = False) -> None:
    """Write a matrix's sorted rows, their elements' former indices, or both. All are in C order."""
    refuse_float8("sorts and sets", x.dtype)
    if x.dtype.kind == "c":
        _sort_complex(out, places, x, descending)
        return
    queue, order = x.queue, _order(x.dtype, descending)
    x, out = as_words(x), None if out is None else as_words(out)
    if x.shape[1] > _ENUMERATED * x.dtype.itemsize:
        _sort_by_radix(out, places, x, order)
    else:
        out = queue.empty(x.shape, x.dtype) if out is None else out
        launch(queue, x.shape, enumerate_rows, out, places, x, order)


def _order(dtype: DType, descending: bool) -> Order:
    word, width = np.dtype(f"u{dtype.itemsize}").type, 8 * dtype.itemsize
    flip = (1 << width - 1 if dtype.kind == "i" else 0) ^ ((1 << width) - 1 if descending else 0)
    return Order(
        word(flip), None if dtype.kind in "biu" else np.array(np.inf, dtype).view(word)[()]
    )


@func
def nan_class(value: Any) -> Any:
    """Give the first of the keys that NumPy orders complex numbers by."""
    return 2 * np.isnan(value.real) + np.isnan(value.imag)


def _sort_complex(out: Array | None, places: Array | None, x: Array, descending: bool) -> None:
    """Sort by NumPy's three keys, the least significant first."""
    part, so_far = np.dtype(f"f{x.dtype.itemsize // 2}"), None
    for key, dtype in ((np.imag, part), (np.real, part), (nan_class, np.dtype(np.uint8))):
        step = x.queue.empty(x.shape, np.int64)
        sort_rows(None, step, apply(key, dtype, x), descending)
        x, so_far = gathered(x, 1, step), step if so_far is None else gathered(so_far, 1, step)
    for destination, result in ((out, x), (places, so_far)):
        if destination is not None:
            assign(destination, result)


def _sort_by_radix(out: Array | None, places: Array | None, x: Array, order: Order) -> None:
    """Sort by each digit in turn: count each span's digits, scan the counts, and scatter."""
    queue, (rows, length), device = x.queue, x.shape, x.queue.device
    bits = _lines.GROUP.bit_length() - 1
    narrow = np.dtype(np.uint32 if length <= _NARROW else np.int64)
    share = _depth(device, length, x.dtype.itemsize + (0 if places is None else narrow.itemsize))
    if share:
        group, count, scatter = _lines.GROUP, count_tiles, scatter_tiles
    else:
        group, count, scatter = 1, count_spans, scatter_spans
        share = max(ceil_div(length, ceil_div(2 * device.compute_units, rows)), _CPU_SPAN)
    spans, shifts = ceil_div(length, group * share), range(0, 8 * x.dtype.itemsize, bits)
    size, ends = NDRange(rows * spans * group, group), None

    # The passes write to two arrays in turn, so that the last writes to the first.
    keys = [queue.empty(x.shape, x.dtype) if each is None else each for each in (out, None)]
    indices = [queue.empty(x.shape, narrow) for _ in range(0 if places is None else 2)]
    for left, shift in zip(reversed(range(len(shifts))), map(x.dtype.type, shifts), strict=True):
        if spans > 1:
            counts = queue.empty((rows, 1 << bits, spans), narrow)
            launch(queue, size, count, counts, x, order, shift, bits, share)
            ends = cumulative_sum(counts.reshape(rows, -1), axis=1, dtype=narrow)
        turn = left % 2
        moved = None if places is None else (indices[turn] if left else places, indices[1 - turn])
        written = keys[turn] if left else out
        launch(queue, size, scatter, (written, x), moved, order, shift, ends, bits, share)
        x = keys[turn]


def _depth(device: Device, length: int, itemsize: int) -> int:
    """Give how many elements each item of a tile holds, or 0 where tiles are not to be used."""
    group = _lines.GROUP
    if not _lines.uses_groups(device):
        return 0
    counters = 4 * group // device.subgroup_size + 12
    room = (min(device.max_local_bytes, _LOCAL_BYTES) // group - counters) // itemsize
    needed = 1 << (ceil_div(length, group) - 1).bit_length()
    return max(min(room, needed, _DEPTH, _ITEM_BYTES // itemsize), 0)
