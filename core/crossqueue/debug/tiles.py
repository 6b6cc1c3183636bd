"""The language's arithmetic on whole arrays at once, for tile kernels.

Each function here gives what its namesake in `arithmetic` or `algebra` gives element by element,
except that sums and products take NumPy's order.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler import linear
from crossqueue.debug import algebra, arithmetic
from crossqueue.debug.arithmetic import Fault
from crossqueue.dtypes import DType, as_dtype
from crossqueue.language import lending, primitives

Function: TypeAlias = Callable[..., Any]

_SMALL = 64
"""An array of up to so many elements may be no tile, and then its sums have a fixed order."""


def is_running() -> bool:
    """Say whether this thread is in a tile kernel."""
    return getattr(lending.lent(), "is_tiled", False)


def converted(value: Any, dtype: DType) -> NDArray[Any]:
    """Make a new array of a type. Integers wrap, and floats saturate to integers, NaN to 0."""
    if not isinstance(value, np.ndarray) or value.dtype.kind == "c" or not is_running():
        return arithmetic.gathered(value, dtype)
    if dtype.kind not in "iu" or value.dtype.kind in "biu":
        return value.astype(dtype)
    wide, limits = value.astype(np.float64), np.iinfo(dtype)
    made = wide.astype(dtype)
    made[wide <= limits.min] = limits.min
    made[wide >= limits.max] = limits.max
    made[np.isnan(wide)] = 0
    return made


def _samples(operands: tuple[Any, ...]) -> list[Any]:
    """Put a number of its type in the place of each array."""
    return [each.dtype.type(1) if isinstance(each, np.ndarray) else each for each in operands]


def _promoted(*operands: Any) -> list[NDArray[Any]]:
    dtype = np.asarray(arithmetic.joined(*_samples(operands))(0)).dtype
    return [converted(each, dtype) for each in operands]


def wrapping(function: Function) -> Function:
    """Have one of NumPy's functions wrap a weak integer that the others' type cannot hold."""

    def apply(*operands: Any) -> Any:
        try:
            return function(*operands)
        except OverflowError:
            narrowed = arithmetic.narrowed(tuple(_samples(operands)))
            pairs = zip(operands, narrowed, strict=True)
            return function(*(new if type(old) is int else old for old, new in pairs))

    return apply


def power(base: Any, exp: Any) -> Any:
    base, exp = _promoted(base, exp)
    if exp.dtype.kind == "i" and exp.min(initial=0) < 0:
        raise Fault(f"an integer cannot be raised to a negative power, here {exp[exp < 0][0]}")
    return np.power(base, exp)


def _where(chosen: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(chosen, *_promoted(if_true, if_false))[()]


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    a = np.asarray(a)
    for function, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        if type(bound) is int and a.dtype.kind in "iu":
            limits = np.iinfo(a.dtype)
            bound = max(bound, limits.min) if function is np.maximum else min(bound, limits.max)
        a = a if bound is None else wrapping(function)(a, bound)
    return a


def _round(a: Any, decimals: Any = None) -> Any:
    return np.round(a).copy() if a.dtype.kind in "biu" else arithmetic.to_decimals(a, decimals)


def _fma(*operands: Any) -> Any:
    dtype = np.asarray(primitives.fma(*_samples(operands))).dtype
    if dtype.kind in "biuc" or dtype.itemsize > 4:
        return algebra.mapped(primitives.fma, *operands)
    a, b, c = (converted(each, dtype).astype(np.float64) for each in operands)
    # The product is exact. Rounding the sum to odd keeps the second rounding right.
    product = a * b
    total = np.asarray(product + c)
    part = total - product
    error = (product - (total - part)) + (c - part)
    is_even = total.view(np.int64) & 1 == 0
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(is_even & (abs(error) > 0), odd, total).astype(dtype)[()]


ELEMENTWISE: dict[object, Function] = {
    np.where: _where,
    np.clip: _clip,
    np.round: _round,
    primitives.fma: _fma,
}


def _working(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype.kind not in "biuc" and dtype.itemsize < 4 else dtype


def _reduction(function: Function) -> Function:
    def reduce(a: Any, axis: Any = None, dtype: Any = None, **keywords: Any) -> Any:
        given = None if dtype is None else as_dtype(dtype)
        result = function(np.ones(1, a.dtype), dtype=given).dtype
        terms = converted(a, result) if function in (np.sum, np.prod, np.mean) else a
        working = _working(result)
        found = function(terms.astype(working, copy=False), axis, working, **keywords)
        return converted(np.asarray(found), result)[()]

    return reduce


def _running(function: Function) -> Function:
    def accumulate(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        if not is_running():
            return function(a, axis, dtype)
        a, given = np.asarray(a), None if dtype is None else as_dtype(dtype)
        result = function(np.ones(1, a.dtype), dtype=given).dtype
        return function(converted(a, result), axis, _working(result)).astype(result)

    return accumulate


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    result = np.linalg.norm(np.ones(1, x.dtype)).dtype
    return np.linalg.norm(x.astype(_working(result)), ord, axis, keepdims).astype(result)[()]


def _product(function: Function) -> Function:
    def multiply(a: Any, b: Any, dtype: DType | None = None) -> Any:
        a, b = np.asarray(a), np.asarray(b)
        if dtype is None:
            dtype = function(np.ones(1, a.dtype), np.ones(1, b.dtype)).dtype
        left, right = (converted(each, dtype).astype(_working(dtype)) for each in (a, b))
        return np.asarray(function(left, right)).astype(dtype)[()]

    return multiply


def _in_any_order(function: Function, ordered: Function) -> Function:
    @functools.wraps(ordered)
    def apply(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())
        is_large = any(isinstance(each, np.ndarray) and each.size > _SMALL for each in given)
        return (function if is_large and is_running() else ordered)(*arguments, **keywords)

    return apply


_PRODUCTS = (*linear.CONTRACTIONS, np.outer, np.linalg.outer)
_UNORDERED: dict[object, Function] = {
    **{each: _reduction(each) for each in (np.sum, np.prod, np.mean, np.var, np.std)},
    **{each: _product(each) for each in _PRODUCTS},
    np.linalg.norm: _norm,
}
FUNCTIONS: dict[object, Function] = {
    **algebra.FUNCTIONS,
    **{each: _in_any_order(own, algebra.FUNCTIONS[each]) for each, own in _UNORDERED.items()},
    **{each: _running(each) for each in (np.cumsum, np.cumprod)},
}
"""Those of `algebra`, for any kernel."""
