"""Operators and conversions: Python's and NumPy's own, with the language's exceptions to them.

A weak number is Python's and a strong one is a NumPy scalar, so NumPy does the promoting. The
functions here step in only where Python or NumPy would raise, or would pass 64 bits. They run
with NumPy's warnings off.
"""

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler.frontend import kinds
from crossqueue.dtypes import FLOAT8_NAMES, DType
from crossqueue.language import lending

Operation: TypeAlias = Callable[[Any, Any], Any]
Conversion: TypeAlias = Callable[[Any], Any]

_LOW, _HIGH = -(2**63), 2**63 - 1
WEAK = (bool, int, float, complex)


class Fault(Exception):
    """A failed check. Whoever runs the kernel adds the line and the work-item."""


def _refuse_misfit(value: int, dtype: str) -> None:
    """An int wraps, but for a constant, which only the compiler can tell from another."""
    if (value, dtype) in getattr(lending.lent(), "misfits", ()):
        raise Fault(f"the int {value} does not fit {dtype}, which it is used as")


def _integer_conversion(kind: type[Any], low: int, high: int) -> Conversion:
    span = high - low + 1

    def convert(value: Any) -> Any:
        if type(value) is kind and kind is not int:
            return value
        if isinstance(value, (int, np.integer)):
            if type(value) is int and not low <= value <= high:
                _refuse_misfit(value, np.dtype(kind).name)
            return kind((int(value) - low) % span + low)
        number = float(value)
        return kind(0 if number != number else max(low, min(high, number)))

    return convert


to_int = _integer_conversion(int, _LOW, _HIGH)


@functools.cache
def conversion(dtype: DType, weak: bool = False) -> Conversion:
    """Give the cast to a type. Integers wrap, and floats saturate to integers, NaN to 0."""
    if weak:
        casts: dict[str, Conversion] = {"b": bool, "i": to_int, "f": float, "c": complex}
        return casts[dtype.kind]
    kind = dtype.type
    if dtype.kind in "iu":
        return _integer_conversion(kind, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lambda value: value if type(value) is kind else kind(value)


def dtype_of(value: Any) -> DType:
    """Give the type that a number is held in, which for a weak one has 64 bits."""
    return np.dtype(type(value))


def joined(*values: Any) -> Conversion:
    """Give the cast to the type that these numbers promote to."""
    return _joined(tuple(map(type, values)))


@functools.cache
def _joined(classes: tuple[type, ...]) -> Conversion:
    kind = functools.reduce(kinds.join, filter(None, map(kinds.of_class, classes)))
    return conversion(kind.dtype, kind.weak)


def narrowed(values: tuple[Any, ...]) -> list[Any]:
    """Wrap each weak integer to the type that the values promote to."""
    convert = joined(*values)
    return [convert(value) if type(value) is int else value for value in values]


def _in_64_bits(operation: Operation, left: Any, right: Any) -> Any:
    """Work out as machine numbers do what Python or NumPy refuses."""
    if type(left) in WEAK and type(right) in WEAK:
        convert = conversion(np.result_type(type(left), type(right), np.int64))
        return operation(convert(left), convert(right)).item()
    return operation(*narrowed((left, right)))


def is_vast(value: Any) -> bool:
    """An int past 64 bits is a constant, and what the compiler makes of it stays exact."""
    return type(value) is int and not _LOW <= value <= _HIGH


def _wrapping(operation: Operation) -> Operation:
    def apply(left: Any, right: Any) -> Any:
        try:
            result = operation(left, right)
        except (OverflowError, ZeroDivisionError):
            if type(left) in (bool, int) and type(right) in (bool, int) and not right:
                raise Fault("an int is divided by zero") from None
            return _in_64_bits(operation, left, right)
        is_wrapped = is_vast(result) and not (is_vast(left) or is_vast(right))
        return to_int(result) if is_wrapped else result

    return apply


def _shifting(operation: Operation) -> Operation:
    wrapping = _wrapping(operation)

    def apply(left: Any, right: Any) -> Any:
        if type(right) is int and not 0 <= right < 64 and not (is_vast(left) and right > 0):
            if right < 0 and type(left) in WEAK:
                raise Fault("an int is shifted by a negative count")
            return _in_64_bits(operation, left, right)
        return wrapping(left, right)

    return apply


divide = _wrapping(operator.truediv)


def start_sum(value: Any) -> Any:
    """Give a loop's variable that is about to add up 16-bit floats."""
    return np.float32(value) if type(value) in (bool, int, float) else value


def power(base: Any, exp: Any) -> Any:
    """Raise to a power. The parameters are named as `pow` names them."""
    is_plain = all(isinstance(each, np.generic | int | float | complex) for each in (base, exp))
    if not is_plain or (is_vast(base) and type(exp) is int):
        return base**exp
    convert = joined(base, exp)
    if dtype_of(convert(0)).kind not in "iu":
        return _in_64_bits(operator.pow, base, exp)
    base, exp = map(int, narrowed((base, exp)))
    if exp < 0:
        raise Fault(f"an integer cannot be raised to a negative power, here {exp}")
    return convert(pow(base, exp, 2**64))


def constant_power(base: Any, exp: Any) -> Any:
    """Raise to a power that the compiler knows, which can then choose the type as Python does."""
    is_fraction = type(base) in (bool, int) and type(exp) is int and exp < 0
    return power(float(base) if is_fraction else base, exp)


def chain(value: Any, *steps: Any) -> Any:
    """Apply operations from the left. Each is followed by its second operand."""
    for operation, operand in zip(steps[::2], steps[1::2], strict=True):
        value = operation(value, operand)
    return value


def invert(value: Any) -> Any:
    return ~int(value) if type(value) is bool else ~value


def negate(value: Any) -> Any:
    return to_int(-value) if type(value) is int and not is_vast(value) else -value


def to_decimals(a: Any, decimals: Any = None) -> Any:
    if decimals is None or isinstance(a, int | np.integer | np.bool):
        return np.round(a)
    value, scale = strong(a), float(10 ** abs(int(decimals)))
    return np.rint(value * scale) / scale if decimals >= 0 else np.rint(value / scale) * scale


def ufunc(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        try:
            return function(*values)
        except OverflowError:
            return function(*narrowed(values))

    return apply


def strong(value: Any) -> Any:
    return np.asarray(value)[()]


def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    a = strong(a)
    if a.dtype.name in FLOAT8_NAMES and a_min is not None and a_max is not None:
        a = a.astype(np.float32)
    for function, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        if type(bound) is int and isinstance(a, np.integer):
            limits = np.iinfo(a.dtype)
            bound = max(bound, limits.min) if function is np.maximum else min(bound, limits.max)
        a = a if bound is None else ufunc(function)(a, bound)
    return a


def gathered(value: Any, dtype: DType) -> NDArray[Any]:
    """Make an array of a type from a number, an array, or tuples and lists of them."""
    if isinstance(value, tuple | list):
        return np.array([gathered(item, dtype) for item in value], dtype)
    convert = conversion(dtype)
    if not isinstance(value, np.ndarray):
        return np.array(convert(value), dtype)
    made = np.empty_like(value, dtype)
    made.flat[:] = [convert(each) for each in value.flat]
    return made


OPERATORS: dict[str, type[ast.operator]] = {
    "add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "truediv": ast.Div, "floordiv": ast.FloorDiv,
    "mod": ast.Mod, "pow": ast.Pow, "lshift": ast.LShift, "rshift": ast.RShift,
    "and_": ast.BitAnd, "or_": ast.BitOr, "xor": ast.BitXor,
}  # fmt: skip
BINARY: dict[type[ast.operator], Operation] = {
    ast.Add: _wrapping(operator.add),
    ast.Sub: _wrapping(operator.sub),
    ast.Mult: _wrapping(operator.mul),
    ast.Div: divide,
    ast.FloorDiv: _wrapping(operator.floordiv),
    ast.Mod: _wrapping(operator.mod),
    ast.Pow: power,
    ast.MatMult: operator.matmul,
    ast.LShift: _shifting(operator.lshift),
    ast.RShift: _shifting(operator.rshift),
    ast.BitAnd: _wrapping(operator.and_),
    ast.BitOr: _wrapping(operator.or_),
    ast.BitXor: _wrapping(operator.xor),
}
