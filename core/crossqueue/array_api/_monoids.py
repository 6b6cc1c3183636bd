"""What each reduction computes, as a monoid: a state for each element, and a way to join two.

A state is a tuple of numbers. Joins are associative and commutative but for rounding, so the
kernels may fold in any order.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossqueue.array_api._operands import refuse_float8
from crossqueue.dtypes import DType
from crossqueue.language.kernel import Func, func
from crossqueue.language.primitives import select


@dataclass(frozen=True, eq=False)
class Monoid:
    """The steps of a pass, as one constant. A launch finds its code sooner by identity."""

    lift: Func | None
    """`lift(value, position, types)` gives an element's state. None where states are read."""
    join: Func
    finish: Func | None
    """`finish(state, divisor)` gives the result. None where states are written."""
    types: tuple[Any, Any]
    """The scalar types that an element is converted to: that asked for, then that computed in."""
    operation: str | None
    """The language's name for the join, if it has one."""
    beats: Func | None
    """For a search, `beats(a, b)` says whether a later `a` takes the place of `b`."""


@func
def _converted(value: Any, types: Any) -> Any:
    asked, working = types
    if np.dtype(asked).kind in "bc":
        return working(asked(value))
    return working(asked(value.real))


@func
def _alone(value: Any, position: Any, types: Any) -> Any:
    return (_converted(value, types),)


@func
def _placed(value: Any, position: Any, types: Any) -> Any:
    return _converted(value, types), position


@func
def _moments(value: Any, position: Any, types: Any) -> Any:
    """Give a count, a pivot, the mean's distance from the pivot, and the squared deviations.

    The pivot is one of the elements, so the mean keeps its digits however far it is from 0.
    """
    pivot = _converted(value, types)
    zero = abs(pivot - pivot)  # NaN for an infinity, as its deviation is.
    return zero.dtype.type(1), pivot, pivot.dtype.type(0), zero


@func
def _add(a: Any, b: Any) -> Any:
    return (a[0] + b[0],)


@func
def _multiply(a: Any, b: Any) -> Any:
    return (a[0] * b[0],)


@func
def _is_less(a: Any, b: Any) -> Any:
    """Compare as NumPy does, which orders complex numbers by their real parts first."""
    if a.dtype.kind == "c":
        is_ordered = (a == a) & (b == b)
        return is_ordered & ((a.real < b.real) | ((a.real == b.real) & (a.imag < b.imag)))
    return a < b


@func
def _is_below(a: Any, b: Any) -> Any:
    return _is_less(a, b) | ((a != a) & (b == b))


@func
def _is_above(a: Any, b: Any) -> Any:
    return _is_less(b, a) | ((a != a) & (b == b))


@func
def _least(a: Any, b: Any) -> Any:
    return (select(_is_less(b[0], a[0]) | (b[0] != b[0]), b[0], a[0]),)


@func
def _greatest(a: Any, b: Any) -> Any:
    return (select(_is_less(a[0], b[0]) | (b[0] != b[0]), b[0], a[0]),)


@func
def _first(beats: Any, a: Any, b: Any) -> Any:
    takes_b = beats(b[0], a[0]) | (~beats(a[0], b[0]) & (b[1] < a[1]))
    return select(takes_b, b[0], a[0]), select(takes_b, b[1], a[1])


@func
def _first_least(a: Any, b: Any) -> Any:
    return _first(_is_below, a, b)


@func
def _first_greatest(a: Any, b: Any) -> Any:
    return _first(_is_above, a, b)


@func
def _pool(a: Any, b: Any) -> Any:
    """Join moments as Chan, Golub and LeVeque do, which for one element is as Welford does."""
    count = a[0] + b[0]
    pivot = select(a[0] == 0, b[1], a[1])
    gap = select(b[0] == 0, 0, (b[1] - pivot) + (b[2] - a[2]))
    shift = gap * (b[0] / select(count == 0, 1, count))
    spread = gap.real * a[0] * shift.real
    if gap.dtype.kind == "c":
        spread += gap.imag * a[0] * shift.imag
    return count, pivot, a[2] + shift, a[3] + b[3] + spread


@func
def _last(state: Any, divisor: Any) -> Any:
    return state[-1]


@func
def _ratio(state: Any, divisor: Any) -> Any:
    total = state[-1]
    if total.dtype.kind == "c":
        return total.dtype.type(complex(total.real / divisor, total.imag / divisor))
    return total / divisor


@func
def _root_of_ratio(state: Any, divisor: Any) -> Any:
    return np.sqrt(state[-1] / divisor)


_STEPS = {
    "sum": (_alone, _add, _last),
    "prod": (_alone, _multiply, _last),
    "mean": (_alone, _add, _ratio),
    "any": (_alone, _add, _last),
    "all": (_alone, _multiply, _last),
    "count_nonzero": (_alone, _add, _last),
    "min": (_alone, _least, _last),
    "max": (_alone, _greatest, _last),
    "argmin": (_placed, _first_least, _last),
    "argmax": (_placed, _first_greatest, _last),
    "var": (_moments, _pool, _ratio),
    "std": (_moments, _pool, _root_of_ratio),
}
_OPERATIONS = {_add: "sum", _multiply: "prod", _least: "min", _greatest: "max"}
_ORDERS = {_first_least: _is_below, _first_greatest: _is_above}


def working_dtype(dtype: DType) -> DType:
    """Give the type to compute in, which for 16-bit floats is float32."""
    refuse_float8("reductions, scans and products", dtype)
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype


def _types(name: str, dtype: DType) -> tuple[Any, Any]:
    return dtype.type, np.int64 if name == "count_nonzero" else working_dtype(dtype).type


@functools.cache
def monoid_of(name: str, dtype: DType, is_first: bool, is_last: bool) -> Monoid:
    """Give the steps for a pass of a reduction whose elements are converted to `dtype`."""
    lift, join, finish = _STEPS[name]
    types = _types(name, dtype)
    operation = _OPERATIONS.get(join) if np.dtype(types[1]).kind in "iuf" else None
    steps = lift if is_first else None, join, finish if is_last else None
    return _shared(*steps, types, operation, _ORDERS.get(join) if is_first else None)


_shared = functools.cache(Monoid)
"""Reductions whose passes are alike, as a sum's and a mean's first are, share the code."""


@functools.cache
def identity_of(name: str, dtype: DType) -> tuple[np.generic, ...]:
    """Give the state of no elements."""
    lift, join, _ = _STEPS[name]
    number = _types(name, dtype)[1]
    if join is _pool:
        zero = number(0)
        return zero.real, zero, zero, zero.real
    if join in (_add, _multiply):
        return (number(join is _multiply),)
    limit = _limit(np.dtype(number), is_upper=name.endswith("min"))
    return (limit, np.int64(2**63 - 1)) if lift is _placed else (limit,)


def _limit(dtype: DType, is_upper: bool) -> Any:
    if dtype.kind == "b":
        return np.bool_(is_upper)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if is_upper else np.iinfo(dtype).min)
    infinity = np.inf if is_upper else -np.inf
    return dtype.type(complex(infinity, infinity) if dtype.kind == "c" else infinity)
