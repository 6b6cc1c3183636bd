"""New arrays: of one value, and of values that follow from their indices."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from crossqueue.array_api._importing import asarray, from_dlpack, host_values
from crossqueue.array_api._manipulation import (
    arrays_of,
    checked_matrices,
    integers,
    reshape,
    to_be_moved,
    with_extent,
)
from crossqueue.array_api._maps import assign, converted
from crossqueue.array_api._operands import (
    PYTHON_NUMBERS,
    DeviceLike,
    Shape,
    broadcast,
    default_float,
    launch,
    queue_of,
    queue_on,
)
from crossqueue.array_api._types import any_array, kind_of, queue_like
from crossqueue.dtypes import as_dtype
from crossqueue.errors import ArgumentError
from crossqueue.language.kernel import kernel
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "from_dlpack", "full", "full_like",
    "linspace", "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip


@kernel(unchecked=True)
def _progression(i: Any, out: Any, first: Any, second: Any, step: Any) -> None:
    out[i] = first if i == 0 else second if i == 1 else first + i * step


@kernel(unchecked=True)
def _spaced(i: Any, out: Any, start: Any, stop: Any, step: Any, gaps: Any) -> None:
    # A step that has underflowed to 0 would lose the whole span.
    value = i * step + start if step != 0 else i / max(gaps, 1) * (stop - start) + start
    value = stop if 0 < i == gaps else value
    out[i] = np.floor(value) if np.issubdtype(out.dtype, np.integer) else value


@kernel(unchecked=True)
def _band(index: Any, out: Any, x: Any, lowest: Any, highest: Any) -> None:
    value = x[index]
    out[index] = value if lowest <= index[2] - index[1] <= highest else x.dtype.type(0)


def empty(shape: int | Shape, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Make an array with any contents."""
    queue = queue_on(device)
    return queue.empty(shape, default_float(queue) if dtype is None else dtype)


def zeros(shape: int | Shape, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Make an array of zeros."""
    queue = queue_on(device)
    return queue.zeros(shape, default_float(queue) if dtype is None else dtype)


def ones(shape: int | Shape, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Make an array of ones."""
    return full(shape, 1.0, dtype=dtype, device=device)


def full(
    shape: int | Shape, fill_value: Any, *, dtype: Any = None, device: DeviceLike = None
) -> Array:
    """Make an array of one value, by default of that value's dtype."""
    if type(fill_value) in PYTHON_NUMBERS or isinstance(fill_value, np.generic):
        queue = queue_on(device)
        dtype = host_values(fill_value, None, queue).dtype if dtype is None else dtype
        return queue.full(shape, fill_value, dtype)
    value = asarray(fill_value, dtype=dtype, device=device)
    assign(out := value.queue.empty(shape, value.dtype), value)
    return out


def empty_like(x: Array, /, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Make an array with any contents, and another's shape, dtype and queue."""
    return empty(**_like(x, dtype, device))


def zeros_like(x: Array, /, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Make an array of zeros, with another's shape, dtype and queue."""
    return zeros(**_like(x, dtype, device))


def ones_like(x: Array, /, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Make an array of ones, with another's shape, dtype and queue."""
    return ones(**_like(x, dtype, device))


def full_like(
    x: Array, /, fill_value: Any, *, dtype: Any = None, device: DeviceLike = None
) -> Array:
    """Make an array of one value, with another's shape, dtype and queue."""
    return full(fill_value=fill_value, **_like(x, dtype, device))


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: DeviceLike = None
) -> Array:
    """Make the numbers from `start`, in steps, up to but without `stop`."""
    queue = queue_on(device)
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (_number(each, queue, numbers.Real) for each in given)
    exact = all(isinstance(each, int) for each in (start, stop, step))
    if not step or not (exact or math.isfinite((stop - start) / step)):
        raise ArgumentError(f"steps of {step} from {start} do not come to an end at {stop}")
    count = max(-((start - stop) // step) if exact else math.ceil((stop - start) / step), 0)
    if not count and stop != start and (stop > start) == (step > 0):
        count = 1
    dtype = as_dtype(("int64" if exact else default_float(queue)) if dtype is None else dtype)
    if dtype.kind == "b" and count > 2:
        raise ArgumentError(f"there are only two bools, not {count}: use an integer dtype")
    out = queue.empty(count, dtype)
    if count:
        # As in NumPy, the step is what lies between the first two once they are rounded.
        pair = host_values([start, start + step if count > 1 else start], dtype, queue)
        pair = pair.astype(dtype if dtype.kind in "iu" else np.promote_types(dtype, np.float32))
        with np.errstate(all="ignore"):
            launch(queue, count, _progression, out, *pair, pair[1] - pair[0])
    return out


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Array:
    """Make so many evenly spaced numbers from `start` to `stop`."""
    queue = queue_on(device)
    ends = [_number(each, queue, numbers.Complex) for each in (start, stop)]
    wide = np.result_type(default_float(queue), *[type(each)() for each in ends])
    dtype = wide if dtype is None else as_dtype(dtype)
    if wide.kind == "c" != kind_of(dtype):
        raise ArgumentError(f"{dtype} cannot hold {start} to {stop}: use a complex dtype")
    out = queue.empty(integers([num], "num"), dtype)
    if out.size:
        start, stop = host_values(ends, wide, queue)
        gaps = out.size - bool(endpoint)
        with np.errstate(all="ignore"):
            step = (stop - start) / max(gaps, 1)
        launch(queue, out.size, _spaced, out, start, stop, step, gaps)
    return out


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: DeviceLike = None,
) -> Array:
    """Make a matrix of zeros with ones on the diagonal that is `k` above the main one."""
    (k,) = integers([k], "k")
    out = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    corner = out._sliced((slice(max(-k, 0), None), slice(max(k, 0), None)))
    assign(corner._restrided((min(corner.shape),), (sum(corner.strides),)), 1)
    return out


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    """Make a grid's coordinates from those along each axis. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    vectors, axes = arrays_of(arrays), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(vectors[axis].size for axis in axes)
    lines = [
        reshape(vector, with_extent((1,) * len(axes), axis, vector.size))
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    return tuple(converted(broadcast(line, shape), line.dtype) for line in lines)


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Copy matrices with zeros above the diagonal that is `k` above the main one."""
    return _banded(checked_matrices(x, "tril"), -math.inf, *integers([k], "k"))


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Copy matrices with zeros below the diagonal that is `k` above the main one."""
    return _banded(checked_matrices(x, "triu"), *integers([k], "k"), math.inf)


def _banded(x: Array, *diagonals: float) -> Array:
    out = x.queue.empty(x.shape, as_dtype(x.dtype))
    if out.size:
        rows, columns = x.shape[-2:]
        to, start = (to_be_moved(reshape(each, (-1, rows, columns))) for each in (out, x))
        limits = [min(max(diagonal, -rows), columns) for diagonal in diagonals]
        launch(queue_of(x), to.shape, _band, to, start, *limits)
    return out


def _like(x: object, dtype: Any, device: DeviceLike) -> dict[str, Any]:
    array = any_array(x)
    dtype = array.dtype if dtype is None else dtype
    return {"shape": array.shape, "dtype": dtype, "device": queue_like(array, device)}


def _number(value: Any, queue: Queue, kind: type) -> Any:
    """Give any library's scalar as Python's."""
    number = queue._number(value)
    number = number.item() if isinstance(number, np.generic) else number
    if not isinstance(number, kind):
        raise ArgumentError(f"{value!r} is not a {kind.__name__.lower()} number, as it must be")
    return number
