"""The derivatives of reductions, scans, sorts and products. The compiler gives all the others."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.array_api import _elementwise, _solvers, _statistics
from crossqueue.array_api._indexing import take_along_axis
from crossqueue.array_api._lines import around, packed
from crossqueue.array_api._manipulation import flip, matrix_transpose, reshape
from crossqueue.array_api._maps import apply, converted
from crossqueue.array_api._monoids import working_dtype
from crossqueue.array_api._operands import (
    Axes,
    Shape,
    broadcast,
    checked_axes,
    checked_axis,
    common_shape,
    launch,
)
from crossqueue.array_api._products import matmul
from crossqueue.array_api._scans import cumulative_sum
from crossqueue.array_api._sorting import argsort
from crossqueue.array_api._steps import RULES, Rule
from crossqueue.dtypes import DType
from crossqueue.language.kernel import func, kernel
from crossqueue.runtime.api.array import Array

_sum, _where = _statistics.sum, _elementwise.where


def _conj(x: Array) -> Array:
    return _elementwise.conj(x) if x.dtype.kind == "c" else x


def _adjoint(x: Array) -> Array:
    return matrix_transpose(_conj(x))


def _fitting(x: Array) -> Callable[[Array], Array]:
    """Give what makes a gradient like an operand, which was converted and broadcast."""
    shape, dtype = x.shape, x.dtype

    def fit(gradient: Array) -> Array:
        added = gradient.ndim - len(shape)
        axes = [
            n
            for n, extent in enumerate(gradient.shape)
            if n < added or (shape[n - added] == 1 != extent)
        ]
        if axes:
            total = _sum(gradient, axis=axes, keepdims=True)
            gradient = reshape(total, total.shape[added:])
        return broadcast(gradient if gradient.dtype == dtype else converted(gradient, dtype), shape)

    return fit


def _kept(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


@func
def _times(seed: Any, factor: Any) -> Any:
    return seed if seed == 0 else seed * factor.conjugate()


def _scaled(seed: Array, factor: Array) -> Array:
    """As in a kernel, a seed of zero gives zero."""
    return apply(_times, np.result_type(seed.dtype, factor.dtype), seed, factor)


def _of_reduce(
    name: str,
    x: Array,
    axis: Axes,
    keepdims: bool,
    dtype: DType,
    result_dtype: Any = None,
    correction: float = 0.0,
) -> Rule:
    axes, fit = checked_axes(axis, x.ndim), _fitting(x)
    kept, count = _kept(x.shape, axes), math.prod(x.shape[n] for n in axes)

    def gradient(seed: Array, x: Any = None, result: Any = None) -> Array:
        # A count may be too large for 16 bits.
        seed = reshape(seed if name == "sum" else converted(seed, working_dtype(seed.dtype)), kept)
        match name:
            case "sum":
                return seed
            case "mean":
                return seed / max(count, 1)
            case "min" | "max":
                is_chosen = (x == reshape(result, kept)) | _elementwise.isnan(x)
                ties = _sum(is_chosen, axis=axes, keepdims=True)
                return _where(is_chosen, seed / converted(ties, seed.dtype), 0)
            case "prod":
                is_zero = x == 0
                rest = _statistics.prod(others := _where(is_zero, 1, x), axis=axes, keepdims=True)
                is_needed = _sum(is_zero, axis=axes, keepdims=True) == is_zero
                return _scaled(seed, _where(is_needed, rest / others, 0))
        x = converted(x, working_dtype(x.dtype))
        if name == "std":
            spread = converted(reshape(result, kept), seed.dtype)
            seed = _where(spread == 0, 0, seed / (2 * spread))
        scale = 2 / (count - correction) if count > correction else math.nan
        return _scaled(seed * scale, _conj(x - _statistics.mean(x, axis=axes, keepdims=True)))

    saved = {"prod": (0,), "var": (0,), "min": (0, 1), "max": (0, 1), "std": (0, 1)}.get(name, ())
    return Rule(name, lambda *given: [lambda: fit(gradient(*given))], saved)


def _of_sum_of_products(
    x1: Array, x2: Array, dtype: DType, axis: Axes, keepdims: bool = False, conjugate: bool = False
) -> Rule:
    shape, fits = common_shape(x1.shape, x2.shape), (_fitting(x1), _fitting(x2))
    kept = _kept(shape, checked_axes(axis, len(shape)))

    def gradients(seed: Array, a: Array, b: Array) -> list[Any]:
        seed = broadcast(reshape(seed, kept), shape)
        return [
            lambda: fits[0](_conj(_scaled(seed, b)) if conjugate else _scaled(seed, b)),
            lambda: fits[1](_scaled(seed, _conj(a) if conjugate else a)),
        ]

    return Rule("a sum of products", gradients, (0, 1))


def _of_multiplied(a: Array, b: Array) -> Rule:
    def gradients(seed: Array, a: Array, b: Array) -> list[Any]:
        left, right = (
            a._sliced(None) if a.ndim == 1 else a,
            b._sliced((..., None)) if b.ndim == 1 else b,
        )
        stack = common_shape(left.shape[:-2], right.shape[:-2])
        seed = reshape(seed, (*stack, left.shape[-2], right.shape[-1]))

        def by_right() -> Array:
            if right.ndim > 2:
                return _fitting(right)(matmul(_adjoint(left), seed))
            rows = math.prod(left.shape[:-1])  # One tall product needs no stack of results.
            tall = [reshape(x, (rows, x.shape[-1])) for x in (left, seed)]
            return matmul(_adjoint(tall[0]), tall[1])

        return [
            lambda: reshape(_fitting(left)(matmul(seed, _adjoint(right))), a.shape),
            lambda: reshape(by_right(), b.shape),
        ]

    return Rule("matmul", gradients, (0, 1))


@kernel(unchecked=True)
def _undo_products(index: Any, out: Any, x: Any, seed: Any) -> None:
    """Multiply the product of all before each element by what it adds to those after it."""
    outer, inner = index
    total = product = x.dtype.type(0)
    for k in range(x.shape[1] - 1, -1, -1):
        out[outer, k, inner] = total = seed[outer, k, inner] + total * product.conjugate()
        product = x[outer, k, inner]
    product = x.dtype.type(1)
    for k in range(x.shape[1]):
        out[outer, k, inner] *= product.conjugate()
        product *= x[outer, k, inner]


def _of_cumulative(
    combine: np.ufunc, x: Array, axis: int | None, dtype: Any, include_initial: bool
) -> Rule:
    shape, own, fit = x.shape or (1,), x.shape, _fitting(x)
    at = checked_axis(axis or 0, len(shape))

    def gradient(seed: Array, x: Any = None) -> Array:
        seed = seed._sliced((*[slice(None)] * at, slice(int(bool(include_initial)), None)))
        if combine is np.add:
            return flip(cumulative_sum(flip(seed, axis=at), axis=at), axis=at)
        lines = around(shape, at)
        x, seed = (packed(converted(each, working_dtype(seed.dtype)), lines) for each in (x, seed))
        out: Array = x.queue.empty(lines, x.dtype)
        launch(x.queue, lines[::2], _undo_products, out, x, seed)
        return out

    saved = () if combine is np.add else (0,)
    return Rule("a scan", lambda *given: [lambda: fit(reshape(gradient(*given), own))], saved)


def _of_along(x: Array, axis: int, descending: bool, gives_places: bool) -> Rule:
    def gradient(seed: Array, x: Array) -> Array:
        ranks = argsort(argsort(x, axis=axis, descending=descending), axis=axis)
        return take_along_axis(seed, ranks, axis=axis)

    return Rule("sort", lambda *given: [lambda: gradient(*given)], (0,))


def _of_compacted(mask: Array, values: Array | None = None) -> Rule:
    shape = values.shape if values is not None else ()

    def gradient(seed: Array, mask: Array) -> Array:
        made: Array = seed.queue.zeros(mask.shape, seed.dtype)
        made[mask != 0] = seed
        return reshape(made, shape)

    return Rule("a boolean index", lambda *given: [None, lambda: gradient(*given)], (0,))


def _of_solved(name: str, inputs: tuple[Array, ...], *_: object, **options: object) -> Rule:
    fits = [_fitting(each) for each in inputs]

    def of_solve(seed: Array, a: Array, solution: Array) -> list[Any]:
        by_right = _solvers.solve(_adjoint(a), seed)
        return [lambda: fits[0](-matmul(by_right, _adjoint(solution))), lambda: fits[1](by_right)]

    def of_inv(seed: Array, inverse: Array) -> list[Any]:
        return [lambda: fits[0](-matmul(matmul(_adjoint(inverse), seed), _adjoint(inverse)))]

    known: dict[str, Any] = {"solve": (of_solve, (0, 2)), "inv": (of_inv, (1,))}
    return Rule(f"linalg.{name}", *known.get(name, ()))


RULES.update(
    _reduce=_of_reduce,
    sum_of_products=_of_sum_of_products,
    _multiplied=_of_multiplied,
    _cumulative=_of_cumulative,
    _along=_of_along,
    compacted=_of_compacted,
    _solved=_of_solved,
    _transform=lambda *_, **options: Rule("an FFT"),
)
