"""Contractions: their shapes and dtypes, and the choice between a routine and a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from crossqueue.array_api import _blas, _manipulation, _matmul_kernels, _types
from crossqueue.array_api._maps import assign, converted
from crossqueue.array_api._operands import (
    Shape,
    array_on,
    broadcast,
    checked_axes,
    checked_axis,
    common_shape,
    permuted,
    queue_of,
)
from crossqueue.array_api._statistics import sum_of_products
from crossqueue.array_api._steps import one_step
from crossqueue.errors import ArgumentError
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue

__all__ = ["matmul", "tensordot", "vecdot"]

_Layout: TypeAlias = tuple[Shape, Shape]
"""Extents and strides."""

_MAX_AXES = 7
"""A reduction over the terms needs one more. Copies in C order have fewer, once merged."""
_BRIEF_TERMS = 1 << 27
_BRIEF_BYTES = 1 << 26
"""A product within both takes a CPU a few milliseconds at most."""


def matmul(x1: Array, x2: Array, /) -> Array:
    """Multiply matrices, or stacks of them that broadcast. A vector is a row, or a column."""
    _, a, b = promoted(x1, x2)
    return _multiplied(a, b)


@one_step
def _multiplied(a: Array, b: Array) -> Array:
    queue = a.queue
    shape, layouts = _as_stacks(a.shape, a.strides, b.shape, b.strides, a.dtype.itemsize)
    if len(layouts[0][0]) > _MAX_AXES:
        stack = common_shape(a.shape[:-2], b.shape[:-2])
        wholes = [x if x.ndim == 1 else broadcast(x, stack + x.shape[-2:]) for x in (a, b)]
        return matmul(*[converted(x, x.dtype) for x in wholes])
    result = queue.empty(shape, a.dtype)
    a, b, out = a._restrided(*layouts[0]), b._restrided(*layouts[1]), result._restrided(*layouts[2])
    terms = out.size * a.shape[-1]
    if not terms:
        assign(result, 0)
        return result
    if routines.has_native(queue, "matmul") and _blas.multiply(queue, out, a, b):
        return result
    call = routines.Call("matmul", (a, b), (out,), {})
    is_brief = terms <= _BRIEF_TERMS and a.nbytes + b.nbytes + out.nbytes <= _BRIEF_BYTES
    if not routines.submit(queue, call, is_brief=is_brief, has_kernel=True):
        _matmul_kernels.multiply(queue, out, a, b)
    return result


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """Sum the products along an axis, with the first operand conjugated."""
    _, a, b = promoted(x1, x2)
    a, b = with_axis_last(a, axis), with_axis_last(b, axis)
    if a.shape[-1] != b.shape[-1]:
        raise ArgumentError(
            f"vecdot needs vectors of one length along axis {axis}, "
            f"not of {a.shape[-1]} and {b.shape[-1]}"
        )
    return sum_of_products(a, b, a.dtype, axis=-1, conjugate=True)


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """Sum the products over the last and the first so many axes, or over two lists of axes."""
    _, a, b = promoted(x1, x2)
    first, second = _paired_axes(axes, a.ndim, b.ndim)
    extents, others = [a.shape[n] for n in first], [b.shape[n] for n in second]
    if extents != others:
        raise ArgumentError(
            f"tensordot needs axes of equal extents, but {first} of {a.shape} have {extents}, "
            f"and {second} of {b.shape} have {others}"
        )
    a = permuted(a, [*(n for n in range(a.ndim) if n not in first), *first])
    b = permuted(b, [*second, *(n for n in range(b.ndim) if n not in second)])
    rows, columns = a.shape[: a.ndim - len(first)], b.shape[len(first) :]
    a = _manipulation.reshape(a, (math.prod(rows), math.prod(extents)))
    b = _manipulation.reshape(b, (math.prod(extents), math.prod(columns)))
    return _manipulation.reshape(matmul(a, b), rows + columns)


def promoted(x1: object, x2: object) -> tuple[Queue, Array, Array]:
    """Give two operands' queue, and each as an array of their common dtype."""
    queue = queue_of(x1, x2)
    a, b = array_on(queue, x1), array_on(queue, x2)
    if a.dtype == b.dtype:
        return queue, a, b
    dtype = _types.result_type(a, b)
    a, b = (x if x.dtype == dtype else converted(x, dtype) for x in (a, b))
    return queue, a, b


def with_axis_last(array: Array, axis: int) -> Array:
    last = checked_axis(axis, array.ndim)
    return permuted(array, [*range(last), *range(last + 1, array.ndim), last])


def _paired_axes(axes: Any, first_ndim: int, second_ndim: int) -> tuple[Shape, Shape]:
    if isinstance(axes, tuple | list) and len(axes) == 2 and all(n is not None for n in axes):
        first, second = (tuple(each) if np.iterable(each) else (each,) for each in axes)
        return checked_axes(first, first_ndim), checked_axes(second, second_ndim)
    if not isinstance(axes, int | np.integer) or axes < 0:
        raise ArgumentError(f"axes is a count, or a pair of lists of axes, not {axes!r}")
    count = min(int(axes), first_ndim + 1)
    last, leading = list(range(-count, 0)), list(range(count))
    return checked_axes(last, first_ndim), checked_axes(leading, second_ndim)


@functools.lru_cache(maxsize=512)
def _as_stacks(
    left: Shape, left_strides: Shape, right: Shape, right_strides: Shape, itemsize: int
) -> tuple[Shape, tuple[_Layout, ...]]:
    """Give a product's shape, and its operands and itself as stacks with the fewest equal axes."""
    if not (left and right):
        raise ArgumentError(
            f"matmul takes vectors and matrices, not the shapes {left} and {right}: scale with *"
        )
    if left[-1] != right[-2:][0]:
        raise ArgumentError(
            f"matmul cannot take the shapes {left} and {right}: the rows of the first have "
            f"{left[-1]} elements, and the columns of the second must too, not {right[-2:][0]}"
        )
    stack = common_shape(left[:-2], right[:-2])
    shape = stack + left[-2:-1] + right[1:][-1:]
    if len(left) == 1:
        left, left_strides = (1, *left), (left[0] * itemsize, *left_strides)
    if len(right) == 1:
        right, right_strides = (*right, 1), (*right_strides, itemsize)
    extents, lefts, rights = _merged(
        stack,
        _stack_strides(left, left_strides, stack),
        _stack_strides(right, right_strides, stack),
    )
    whole = (*extents, left[-2], right[-1])
    return shape, (
        (extents + left[-2:], lefts + left_strides[-2:]),
        (extents + right[-2:], rights + right_strides[-2:]),
        (whole, tuple(math.prod(whole[n + 1 :]) * itemsize for n in range(len(whole)))),
    )


def _stack_strides(shape: Shape, strides: Shape, stack: Shape) -> list[int]:
    own = [0 if n == 1 else step for n, step in zip(shape[:-2], strides, strict=False)]
    return [0] * (len(stack) - len(own)) + own


def _merged(stack: Shape, lefts: list[int], rights: list[int]) -> tuple[Shape, ...]:
    """Join neighbouring axes wherever both operands' strides allow. At least one axis is left."""
    axes: list[tuple[int, int, int]] = []
    for extent, left, right in zip(stack, lefts, rights, strict=True):
        if extent != 1:
            joins = axes and axes[-1][1:] == (left * extent, right * extent)
            axes.append((extent * axes.pop()[0] if joins else extent, left, right))
    return tuple(zip(*axes or [(1, 0, 0)], strict=True))
