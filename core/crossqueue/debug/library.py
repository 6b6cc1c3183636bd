"""Builtins, casts and math functions, where a kernel's differ from Python's and NumPy's own.

A kernel's `math` keeps its argument's float type and never raises, so it is C's library that
computes here.
"""

import ast
import cmath
import contextlib
import ctypes
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from crossqueue.compiler.frontend.calls import ELEMENTWISE
from crossqueue.debug import arithmetic, ndarrays, tiles
from crossqueue.debug.arithmetic import BINARY, Conversion, is_vast, joined, to_int
from crossqueue.dtypes import as_any_dtype, as_dtype
from crossqueue.language import primitives, random

Function: TypeAlias = Callable[..., Any]

_INTEGRAL = (int, np.integer, np.bool)
_UNARY = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "erf", "erfc"),
    *("exp", "exp2", "expm1", "fabs", "lgamma", "log10", "log1p", "log2", "sin", "sinh", "sqrt"),
    *("tan", "tanh"),
)
_BINARY = ("atan2", "copysign", "fmod", "pow")
_IN_LONG_DOUBLE = ("cbrt", "cos", "erfc", "lgamma", "sin", "tan", "tgamma")
"""In double, glibc's can be more than 4 ULP off."""


def _float_conversion(*values: Any) -> Conversion:
    """Give the cast to the type of a `math` function's result, to which integers add nothing."""
    return joined(0.0, *(value for value in values if not isinstance(value, _INTEGRAL)))


def _from_c(name: str, count: int) -> Function:
    is_long = name in _IN_LONG_DOUBLE
    real = ctypes.c_longdouble if is_long else ctypes.c_double
    native = ctypes.PYFUNCTYPE(real, *[real] * count)((name + "l" * is_long, ctypes.CDLL(None)))

    def apply(*values: Any) -> Any:
        convert = _float_conversion(*values)
        return convert(native(*(float(convert(value)) for value in values)))

    return apply


_natural_log, _hypot = _from_c("log", 1), _from_c("hypot", 2)


def _log(*values: Any) -> Any:
    convert = _float_conversion(*values)
    return functools.reduce(arithmetic.divide, [_natural_log(convert(v)) for v in values])


def _length(first: Any, *others: Any) -> Any:
    return functools.reduce(_hypot, others or [0], first)


def _scaled(factor: float) -> Function:
    def apply(value: Any) -> Any:
        convert = _float_conversion(value)
        is_float8 = np.dtype(type(convert(0))).itemsize == 1
        return convert(convert(value) * (np.float32 if is_float8 else convert)(factor))

    return apply


def _whole(function: Function) -> Function:
    def apply(value: Any) -> Any:
        if isinstance(value, np.integer) and function in (np.floor, np.ceil):
            value = arithmetic.conversion(value.dtype)(float(value))  # As Python has it.
        return to_int(value if isinstance(value, _INTEGRAL) else function(float(value)))

    return apply


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole(np.rint)(number)
    if type(number) is float:
        with contextlib.suppress(OverflowError):
            return round(number, ndigits)
        return number * math.inf
    return (
        arithmetic.to_decimals(number, ndigits) if isinstance(number, np.generic) else int(number)
    )


def _frexp(value: Any) -> tuple[Any, int]:
    mantissa, exponent = math.frexp(value)
    return _float_conversion(value)(mantissa), exponent


def _ldexp(value: Any, exponent: Any) -> Any:
    return _float_conversion(value)(np.ldexp(float(value), np.int64(to_int(exponent))))


def _fma(*values: Any) -> Any:
    convert = _float_conversion(*values)
    return convert(primitives.fma(*map(convert, values)))


def _of_complex(function: Function) -> Function:
    def apply(value: Any) -> Any:
        convert = joined(0j, 0 if isinstance(value, _INTEGRAL) else value)
        return convert(function(convert(value)))

    return apply


def _absolute(value: Any) -> Any:
    if type(value) is complex:
        return _hypot(value.real, value.imag)
    return to_int(abs(value)) if type(value) is int and not is_vast(value) else abs(value)


def _cast(kind: type[Any]) -> Function:
    convert = arithmetic.conversion(np.dtype(kind), kind is int)
    return lambda value=0: kind(value) if isinstance(value, str) else convert(value)


def _range(*bounds: Any) -> Any:
    """Count by the bounds' own values, though what is yielded wraps as any int does."""
    numbers = range(*bounds)
    return _Wrapped(numbers) if is_vast(numbers.start) or is_vast(numbers.stop) else numbers


class _Wrapped:
    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __iter__(self) -> Iterator[int]:
        return map(to_int, self._numbers)

    def __reversed__(self) -> Iterator[int]:
        return map(to_int, reversed(self._numbers))


def _select(chosen: Any, if_true: Any, if_false: Any) -> Any:
    return joined(if_true, if_false)(if_true if chosen else if_false)


_REPLACEMENTS: dict[object, Function] = {
    **{getattr(math, name): _from_c(name, 1) for name in _UNARY},
    **{getattr(math, name): _from_c(name, 2) for name in _BINARY},
    **{getattr(math, name): _whole(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    **{
        getattr(cmath, name): _of_complex(getattr(np, name))
        for name in ("sqrt", "exp", "log", "sin", "cos")
    },
    **{getattr(math, name): getattr(cmath, name) for name in ("isnan", "isinf", "isfinite")},
    math.gamma: _from_c("tgamma", 1),
    math.log: _log,
    math.hypot: _length,
    math.degrees: _scaled(180 / math.pi),
    math.radians: _scaled(math.pi / 180),
    math.frexp: _frexp,
    math.modf: lambda value: tuple(map(_float_conversion(value), math.modf(value))),
    math.ldexp: _ldexp,
    math.gcd: lambda a, b: to_int(math.gcd(to_int(a), to_int(b))),
    cmath.phase: lambda z: _REPLACEMENTS[math.atan2](z.imag, z.real),
    int: _cast(int),
    abs: _absolute,
    round: _round,
    np.round: arithmetic.to_decimals,
    sum: lambda values, start=0: functools.reduce(BINARY[ast.Add], values, start),
    math.prod: lambda values, start=1: functools.reduce(BINARY[ast.Mult], values, start),
    **{getattr(operator, name): BINARY[op] for name, op in arithmetic.OPERATORS.items()},
    divmod: lambda a, b: (BINARY[ast.FloorDiv](a, b), BINARY[ast.Mod](a, b)),
    pow: arithmetic.power,
    range: _range,
    type: ndarrays.class_of,
    isinstance: lambda value, classes: issubclass(ndarrays.class_of(value), classes),
    np.dtype: as_any_dtype,
    np.clip: arithmetic.clip,
    np.where: lambda *operands: arithmetic.strong(_select(*operands)),
    # These give the same bits as plain Python, which is several times faster than a rewrite.
    **{helper: helper.function for helper in (random.bits, random.uniform, random.normal)},
}
if hasattr(math, "fma"):
    _REPLACEMENTS[math.fma] = _fma


def _astype(value: Any, dtype: Any, **keywords: Any) -> Any:
    if not isinstance(value, np.generic | int | float | complex):
        return value.astype(dtype, **keywords)
    return arithmetic.conversion(as_dtype(dtype))(value)


METHODS: dict[str, Function] = {
    "astype": _astype,
    "item": lambda value: to_int(value) if isinstance(value, np.integer) else value.item(),
}
"""Those of NumPy's scalars, each as a function of the scalar."""


def debugger() -> Function:
    """Give `breakpoint`, or in place of plain pdb, one that never steps into the interpreter."""
    import pdb

    is_plain = (
        sys.breakpointhook is sys.__breakpointhook__
        and os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace")
        and pdb.set_trace.__module__ == "pdb"  # pytest puts its own there.
    )
    if not is_plain:
        return breakpoint
    return pdb.Pdb(skip=["crossqueue.*", "numpy.*", "namedtuple_*", "contextlib"]).set_trace


def replacement(callee: Any) -> Function | None:
    """Give what to call in place of a function that the compiler accepted, or None for itself."""
    if callee in ndarrays.FUNCTIONS:
        return ndarrays.FUNCTIONS[callee]
    if isinstance(callee, np.ufunc):
        return ndarrays.elementwise(arithmetic.ufunc(callee), tiles.wrapping(callee))
    if isinstance(callee, type) and issubclass(callee, np.generic):
        return ndarrays.casting(callee, _cast(callee))
    found = _REPLACEMENTS.get(callee)
    if callee in ELEMENTWISE:
        return ndarrays.elementwise(found or callee, tiles.ELEMENTWISE.get(callee))
    return found
