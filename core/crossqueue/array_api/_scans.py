"""Cumulative sums and products, and differences."""

from __future__ import annotations

from typing import Any

import numpy as np

from crossqueue.array_api import _lines
from crossqueue.array_api._lines import around, ceil_div, checked_count, packed
from crossqueue.array_api._manipulation import concat, with_extent
from crossqueue.array_api._maps import apply, assign, converted
from crossqueue.array_api._monoids import working_dtype
from crossqueue.array_api._operands import (
    PYTHON_NUMBERS,
    array_of,
    array_on,
    checked_axis,
    launch,
    queue_of,
)
from crossqueue.array_api._scan_kernels import RUN, fold_spans, scan_rows, scan_spans, scan_tiles
from crossqueue.array_api._statistics import total_dtype
from crossqueue.array_api._steps import one_step
from crossqueue.array_api._types import narrowed, result_type
from crossqueue.errors import ArgumentError
from crossqueue.language import NDRange
from crossqueue.runtime.api.array import Array

__all__ = ["cumulative_prod", "cumulative_sum", "diff"]

_WALKED = 16
"""The longest row that one of a GPU's items walks alone."""
_TILE_BYTES = 256
"""What an item of a tile keeps in its registers."""
_GPU_SPAN, _CPU_SPAN = 32, 1 << 17
"""The least of a line that is worth an item."""


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Give the running sums along an axis, which have the same bits from run to run."""
    return _cumulative(np.add, array_of(x), axis, dtype, include_initial)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """Give the running products along an axis, which have the same bits from run to run."""
    return _cumulative(np.multiply, array_of(x), axis, dtype, include_initial)


@one_step
def _cumulative(
    combine: np.ufunc, x: Array, axis: int | None, dtype: Any, include_initial: bool
) -> Array:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"an array of shape {x.shape} has several axes: name one, with axis=")
    shape = x.shape or (1,)
    axis = checked_axis(0 if axis is None else axis, len(shape))
    dtype = total_dtype(x.dtype, dtype)
    outer, length, inner = around(shape, axis)
    added = int(bool(include_initial))
    out = x.queue.empty(with_extent(shape, axis, length + added), dtype)
    if not out.size:
        return out
    rest = (inner,) if inner > 1 else ()
    lines = out.reshape(outer, length + added, *rest)
    if added:
        assign(lines._sliced(np.s_[:, 0]), dtype.type(combine.identity))
    if length:
        source = x if np.can_cast(x.dtype, dtype) else converted(x, dtype)
        _scan(lines._sliced(np.s_[:, added:]), packed(source, (outer, length, *rest)), combine)
    return out


def _scan(out: Array, x: Array, combine: np.ufunc) -> None:
    """Scan along the second of two or three axes."""
    queue, (outer, length, *rest) = out.queue, x.shape
    device, lines, is_exact = queue.device, x.size // length, out.dtype.kind in "biu"
    kept = working_dtype(out.dtype)
    identity = kept.type(1) if combine is np.multiply else kept.type(0)
    if combine is np.add and not is_exact:
        identity = -identity
    if not _lines.uses_groups(device):
        # A CPU walks floats from end to end, and so gives NumPy's bits.
        spans = min(device.compute_units // lines, length // _CPU_SPAN) if is_exact else 1
    # No complex number is an identity for a product with infinities.
    elif rest or length <= _WALKED or (kept.kind == "c" and combine is np.multiply):
        spans = min(device.compute_units * 2048 // lines, length // _GPU_SPAN)
    else:
        _scan_in_groups(out, x, combine, identity)
        return
    span, prefixes = ceil_div(length, max(spans, 1)), None
    spans = ceil_div(length, span)
    if spans > 1:
        totals, prefixes = (queue.empty((outer, spans - 1, *rest), kept) for _ in range(2))
        launch(queue, totals.shape, fold_spans, totals, x, span, combine)
        _scan(prefixes, totals, combine)
    launch(queue, (outer, spans, *rest), scan_spans, out, x, span, combine, identity, prefixes)


def _scan_in_groups(out: Array, x: Array, combine: np.ufunc, identity: np.generic) -> None:
    queue, (rows, length), group = out.queue, x.shape, _lines.GROUP
    depth = ceil_div(_TILE_BYTES, RUN * max(identity.itemsize, 4))
    tile, lanes = group * depth * RUN, queue.device.subgroup_size
    if length <= tile // (2 if rows >= queue.device.compute_units else 16):
        size = NDRange(ceil_div(rows * lanes, group) * group, group)
        launch(queue, size, scan_rows, out, x, combine, identity)
        return
    tiles = ceil_div(length, tile)
    flags = queue.empty(1 + rows * tiles, np.uint32)
    assign(flags, 0)
    tickets, statuses = flags._sliced(np.s_[:1]), flags._sliced(np.s_[1:]).reshape(rows, tiles)
    board = tickets, statuses, queue.empty((rows, tiles, 2), identity.dtype)
    if rows == 1:  # Only of a vector does the compiler know that each run is aligned.
        out, x = out._sliced(0), x._sliced(0)
    size = NDRange(rows * tiles * group, group)
    launch(queue, size, scan_tiles, out, x, combine, identity, board, depth)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Array:
    """Give the differences between neighbours along an axis, taken `n` times."""
    queue = queue_of(x, prepend, append)
    x = array_on(queue, x)
    axis = checked_axis(axis, x.ndim)
    if (n := checked_count(n, "diff's n")) == 0 or prepend is not None or append is not None:
        x = _joined(x, axis, [part for part in (prepend, x, append) if part is not None])
    subtract, before = np.not_equal if x.dtype == bool else np.subtract, (slice(None),) * axis
    for _ in range(min(n, max(x.shape[axis], 1))):
        later, earlier = (x._sliced((*before, part)) for part in np.s_[1:, :-1])
        x = apply(subtract, x.dtype, later, earlier)
    return x


def _joined(x: Array, axis: int, parts: list[Any]) -> Array:
    """Join arrays along an axis of `x`, where a number stands for a slice full of it."""
    parts = [part if type(part) in PYTHON_NUMBERS else array_on(x.queue, part) for part in parts]
    # NumPy makes arrays of the numbers, so unsigned differences from 0 do not wrap.
    strong = [part if isinstance(part, Array) else type(part) for part in parts]
    dtype, shape = narrowed(result_type(*strong), x.queue), with_extent(x.shape, axis, 1)
    for number, part in enumerate(parts):
        if not isinstance(part, Array) or part.ndim == 0:
            parts[number] = x.queue.empty(shape, dtype)
            assign(parts[number], part)
    return concat(parts, axis=axis)
