"""Norms, and what else is read off the singular values."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from crossqueue.array_api import _elementwise, _manipulation, _statistics
from crossqueue.array_api._maps import apply, converted
from crossqueue.array_api._operands import Axes, array_of, array_on, checked_axes, queue_of
from crossqueue.array_api._products import matmul
from crossqueue.array_api._solvers import REAL, inexact_dtype, matrices, svd, svdvals
from crossqueue.errors import ArgumentError
from crossqueue.language.kernel import func
from crossqueue.runtime.api.array import Array

_MATRIX_ORDERS = ("fro", "nuc", 1, 2, math.inf, -1, -2, -math.inf)


@func
def _flat_at_zero(size: Any) -> Any:
    """So a norm of zeros has a gradient of zeros."""
    return size if size != 0 else size.dtype.type(0)


@func
def _root_of_real_part(value: Any) -> Any:
    return np.sqrt(_flat_at_zero(value.real))


@func
def _is_nonzero(value: Any) -> Any:
    return value != 0


@func
def _power_of_magnitude(value: Any, exponent: Any) -> Any:
    return _flat_at_zero(abs(value)) ** exponent


@func
def _scaled_conjugate(value: Any, singular: Any, is_kept: Any) -> Any:
    return np.conjugate(value) * (1 / singular if is_kept else singular.dtype.type(0))


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """Give the norm of any order over some axes, or over all."""
    array = array_of(x)
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise ArgumentError(f"a vector norm's ord is a number or infinity, not {ord!r}")
    axes = checked_axes(axis, array.ndim)
    return _narrowed(_norm(_widened(array), axes, keepdims, ord), array)


def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Array:
    """Give the norm of each matrix. The orders 2, -2 and "nuc" wait, as `svdvals` does."""
    array = matrices("matrix_norm", x)
    wide = _widened(array)
    if ord is None or ord == "fro":
        norm = _norm(wide, (-2, -1), False, 2)
    elif ord not in _MATRIX_ORDERS:
        raise ArgumentError(f"a matrix norm's ord is one of {_MATRIX_ORDERS}, not {ord!r}")
    elif isinstance(ord, str):
        norm = _statistics.sum(svdvals(wide), axis=-1)
    else:
        along = -2 if abs(ord) == 1 else -1
        sizes = svdvals(wide) if abs(ord) == 2 else _norm(wide, (along,), False, 1)
        norm = _extreme(sizes, (-1,), False, ord)
    norm = _narrowed(norm, array)
    return norm._sliced((..., None, None)) if keepdims else norm


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Count each matrix's singular values above `rtol` times its greatest."""
    array = matrices("matrix_rank", x)
    return _statistics.sum(_kept(svdvals(_widened(array)), array, rtol), axis=-1)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Give each pseudo-inverse. Singular values up to `rtol` times the greatest count as 0."""
    array = matrices("pinv", x)
    u, values, vh = svd(_widened(array), full_matrices=False)
    by_column = (x._sliced((..., None, slice(None))) for x in (values, _kept(values, array, rtol)))
    scaled = apply(_scaled_conjugate, u.dtype, u, *by_column)
    v = _manipulation.matrix_transpose(_elementwise.conj(vh) if vh.dtype.kind == "c" else vh)
    return _narrowed(matmul(v, _manipulation.matrix_transpose(scaled)), array)


def _kept(values: Array, array: Array, rtol: object) -> Array:
    """Say which of some matrices' singular values count."""
    if rtol is None:
        rtol = max(array.shape[-2:]) * float(np.finfo(values.dtype).eps)
    if isinstance(rtol, int | float | np.floating):
        rtol = float(rtol)
    else:
        rtol = array_on(queue_of(values, rtol), rtol)._sliced((..., None))
    greatest = values._sliced((..., slice(1)))
    return _elementwise.greater(values, _elementwise.multiply(greatest, rtol))


def _norm(array: Array, axes: tuple[int, ...], keepdims: bool, order: float) -> Array:
    real = REAL[array.dtype]
    if math.isinf(order):
        return _extreme(_elementwise.abs(array), axes, keepdims, order)
    if order == 2:
        squares = _statistics.sum_of_products(array, array, array.dtype, axes, keepdims, True)
        return apply(_root_of_real_part, real, squares)
    if order in (0, 1):
        terms = apply(np.abs if order else _is_nonzero, real, array)
        return _statistics.sum(terms, axis=axes, keepdims=keepdims)
    powers = apply(_power_of_magnitude, real, array, real.type(order))
    total = _statistics.sum(powers, axis=axes, keepdims=keepdims)
    return apply(_power_of_magnitude, real, total, real.type(1 / order))


def _extreme(sizes: Array, axes: tuple[int, ...], keepdims: bool, order: float) -> Array:
    if order < 0:
        return _statistics.min(sizes, axis=axes, keepdims=keepdims)
    # The greatest of no magnitudes is 0, as their sum is.
    fold = _statistics.max if sizes.size else _statistics.sum
    return fold(sizes, axis=axes, keepdims=keepdims)


def _widened(array: Array) -> Array:
    dtype = inexact_dtype(array.queue, array.dtype)
    return array if array.dtype == dtype else converted(array, dtype)


def _narrowed(result: Array, operand: Array) -> Array:
    """Round what was computed from 16-bit floats to their type."""
    is_half = operand.dtype.kind not in "biu" and operand.dtype not in REAL
    return converted(result, operand.dtype) if is_half else result
