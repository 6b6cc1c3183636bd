"""The reductions: their result types, their empty cases and their errors."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

import numpy as np

from crossqueue.array_api import _maps
from crossqueue.array_api._fold_kernels import element
from crossqueue.array_api._folds import Fold, fold_of
from crossqueue.array_api._monoids import working_dtype
from crossqueue.array_api._operands import (
    Axes,
    Shape,
    array_of,
    broadcast,
    checked_axes,
    checked_axis,
    common_shape,
    default_float,
    queue_of,
)
from crossqueue.array_api._steps import one_step
from crossqueue.dtypes import DType, as_dtype
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.language.kernel import func
from crossqueue.runtime._native import defer_reduction
from crossqueue.runtime.api.array import Array

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]

_BOOL, _INT64, _UINT64 = np.dtype(np.bool_), np.dtype(np.int64), np.dtype(np.uint64)
_OF_NOTHING: dict[str, float] = {"sum": 0, "prod": 1, "any": False, "all": True, "count_nonzero": 0}
_OF_NOTHING |= dict.fromkeys(("mean", "var", "std"), math.nan)


def sum(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """Add up elements, after converting them to `dtype`. Integers are widened to 64 bits."""
    x = array_of(x)
    return _reduce("sum", x, axis, keepdims, total_dtype(x.dtype, dtype))


def prod(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """Multiply elements, after converting them to `dtype`. Integers are widened to 64 bits."""
    x = array_of(x)
    return _reduce("prod", x, axis, keepdims, total_dtype(x.dtype, dtype))


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Give the least element, or NaN if there is one."""
    x = array_of(x)
    return _reduce("min", x, axis, keepdims, x.dtype)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Give the greatest element, or NaN if there is one."""
    x = array_of(x)
    return _reduce("max", x, axis, keepdims, x.dtype)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Give the index of the first NaN, or else of the first least element."""
    return _search("argmin", array_of(x), axis, keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Give the index of the first NaN, or else of the first greatest element."""
    return _search("argmax", array_of(x), axis, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Say whether no element is zero."""
    return _reduce("all", array_of(x), axis, keepdims, _BOOL)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Say whether some element is not zero."""
    return _reduce("any", array_of(x), axis, keepdims, _BOOL)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Count the elements that are not zero."""
    return _reduce("count_nonzero", array_of(x), axis, keepdims, _BOOL, _INT64)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Give the arithmetic mean, which for integers has the default float type."""
    x = array_of(x)
    return _reduce("mean", x, axis, keepdims, _inexact_dtype(x))


def var(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """Give the squared deviations from the mean, summed and divided by `count - correction`."""
    return _spread("var", array_of(x), axis, keepdims, correction)


def std(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """Give the square root of `var`."""
    return _spread("std", array_of(x), axis, keepdims, correction)


def total_dtype(dtype: DType, asked: Any = None) -> DType:
    """Give the type of a sum or a product."""
    if asked is not None:
        return as_dtype(asked)
    return _UINT64 if dtype.kind == "u" else _INT64 if dtype.kind in "bi" else dtype


@func
def _products(places: Any, first: Any, second: Any, zero: Any) -> Any:
    number = zero.dtype.type
    return [number(element(at, first)) * number(element(at, second)) for at in places]


@func
def _conjugate_products(places: Any, first: Any, second: Any, zero: Any) -> Any:
    number = zero.dtype.type
    return [number(element(at, first).conjugate()) * number(element(at, second)) for at in places]


@one_step
def sum_of_products(
    x1: Array, x2: Array, dtype: DType, axis: Axes, keepdims: bool = False, conjugate: bool = False
) -> Array:
    """Give `sum(x1 * x2)` in `dtype` without storing the products. `conjugate` applies to `x1`."""
    queue, shape = queue_of(x1, x2), common_shape(x1.shape, x2.shape)
    axes = checked_axes(axis, len(shape))
    result = queue.empty(_reduced_shape(shape, axes, keepdims), dtype)
    if 0 in shape:
        return _filled(result, 0)
    working, arrays = working_dtype(dtype), (broadcast(x1, shape), broadcast(x2, shape))
    load = _conjugate_products if conjugate and x1.dtype.kind == "c" else _products
    fold = fold_of("sum", axes, working)
    fold.launch(queue, load, result, fold.divisor(1), *arrays, working.type(0))
    return result


def _inexact_dtype(x: Array) -> DType:
    return default_float(queue_of(x)) if x.dtype.kind in "biu" else x.dtype


def _search(name: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    axis = axis if axis is None else checked_axis(axis, x.ndim)
    return _reduce(name, x, axis, keepdims, x.dtype, _INT64)


def _spread(name: str, x: Array, axis: Axes, keepdims: bool, correction: float) -> Array:
    if not isinstance(correction, numbers.Real):
        raise ArgumentError(
            f"{name}'s correction is an int or a float, not {one_of_type(correction)}"
        )
    dtype = _inexact_dtype(x)
    return _reduce(name, x, axis, keepdims, dtype, dtype.type(0).real.dtype, float(correction))


def _reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else extent for axis, extent in enumerate(shape)])
    return tuple([extent for axis, extent in enumerate(shape) if axis not in axes])


def _filled(result: Array, value: Any) -> Array:
    _maps.assign(result, value)
    return result


@one_step
def _reduce(
    name: str,
    x: Array,
    axis: Axes,
    keepdims: bool,
    dtype: DType,
    result_dtype: DType | None = None,
    correction: float = 0.0,
) -> Array:
    """Reduce elements that are converted to `dtype`, which is the result's too unless told."""
    queue, axes = x.queue, axis if axis is None or type(axis) is int else checked_axes(axis, x.ndim)
    fold, shape, count, divisor = _outline(name, x.shape, axes, bool(keepdims), dtype, correction)
    result_dtype = dtype if result_dtype is None else result_dtype
    if not count:
        is_complex_mean = name == "mean" and dtype.kind == "c"
        value = complex(math.nan, math.nan) if is_complex_mean else _OF_NOTHING[name]
        return _filled(queue.empty(shape, result_dtype), value)
    if 0 in shape:
        return queue.empty(shape, result_dtype)
    result = defer_reduction(queue, fold, x, shape, result_dtype, divisor)
    if result is None:
        fold.launch(queue, None, result := queue.empty(shape, result_dtype), divisor, x)
    return result


@functools.lru_cache(maxsize=1024)
def _outline(
    name: str, shape: Shape, axis: Axes, keepdims: bool, dtype: DType, correction: float
) -> tuple[Fold, Shape, int, np.generic]:
    """Give a reduction's fold, its result's shape, the elements of each result, and its divisor."""
    axes = checked_axes(axis, len(shape))
    count, fold = math.prod([shape[axis] for axis in axes]), fold_of(name, axes, dtype)
    if not count and name not in _OF_NOTHING:
        raise ArgumentError(
            f"{name} has no value for no elements, and an array of shape {shape} has none along "
            f"the axes {axes}: test its size first"
        )
    divisor = fold.divisor(count - correction if count > correction else math.nan)
    return fold, _reduced_shape(shape, axes, keepdims), count, divisor
