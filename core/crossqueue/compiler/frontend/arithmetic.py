"""Python's operators on numbers, as NumPy 2 defines them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import integers, kinds, reporting
from crossqueue.compiler.frontend.conversion import (
    convert,
    hold,
    operand,
    outcome,
    revealed,
    scalar,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.hiding import fits_a_slot, follow
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Literal,
    Number,
    Numeric,
    Scalar,
    Value,
    constant,
    describe,
    number,
)
from crossqueue.language import formulas
from crossqueue.language.kernel import Func

MAX_CONSTANT_BITS = 4096
_MAX_MULTIPLIED_POWER = 4

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
_STEPS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "&": "and", "|": "or", "^": "xor"}
_BOOL_STEPS = _STEPS | {"+": "or", "*": "and"}


def result_kind(name: str, operation: Callable[..., Any], *operands: Number) -> Kind:
    """Give the kind that NumPy gives, or refuse what it refuses."""
    kind = kinds.result(operation, *(value.kind for value in operands))
    if kind is None:
        names = " and ".join(str(value.kind) for value in operands)
        raise Refusal(
            f"{name} is not defined for {names}",
            "convert the operands first, with int(v), float(v) or v.real; "
            "on bools, use `not`, &, | and ^",
        )
    return kind


def fold(operation: Callable[..., Any], *operands: Number) -> Literal | None:
    """Compute now what is known now, unless Python raises where a kernel gives a value."""
    known = [value for value in operands if isinstance(value, Literal)]
    if len(known) < len(operands):
        return None
    try:
        with np.errstate(all="ignore"):
            value = constant(operation(*(each.present for each in known)))
    except (ArithmeticError, TypeError, ValueError):
        return None
    return follow(value, operation, *known) if isinstance(value, Literal) else None


def binary(unit: Unit, symbol: str, left: Value, right: Value) -> Numeric:
    """Apply one of `OPERATORS`."""

    def plainly(a: Value, b: Value) -> Number:
        return _binary(unit, symbol, number(a, symbol), number(b, symbol))

    result = lift(unit, plainly, left, right, promotes=True)
    assert isinstance(result, Numeric)
    return result


def _binary(unit: Unit, symbol: str, left: Number, right: Number) -> Number:
    kind = result_kind(symbol, OPERATORS[symbol], left, right)
    if folded := fold(_within_reason(symbol), left, right):
        return folded
    if symbol == "**" and kind is kinds.INT and isinstance(right, Literal) and right.value < 0:
        kind = kinds.FLOAT
    are_ints = all(value.kind in (kinds.INT, kinds.BOOL) for value in (left, right))
    if are_ints and symbol in ("/", "//", "%"):
        left, right = (revealed(unit, hold(unit, value)) for value in (left, right))
        if isinstance(right, Scalar) or right.value == 0:
            nonzero = integers.compare(unit, "ne", operand(unit, right, kinds.INT), 0)
            reporting.check(unit, nonzero, lambda: ["an int is divided by zero"])
        if symbol == "/":
            return _quotient(unit, left, right)
    if are_ints and symbol in ("<<", ">>"):
        right = hold(unit, right)
        is_valid = integers.compare(unit, "ge", operand(unit, right, kinds.INT), 0)
        reporting.check(unit, is_valid, lambda: ["an int is shifted by a negative count"])
    return apply(unit, symbol, kind, left, right)


@functools.cache
def _within_reason(symbol: str) -> Callable[[Any, Any], Any]:
    """Give an operator that refuses to make a vast integer."""

    def operation(left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = max(abs(left) - 1, 0).bit_length()
            growth = {"**": bits * right, "<<": bits + right, "*": bits + right.bit_length()}
            if growth.get(symbol, 0) > MAX_CONSTANT_BITS:
                raise Refusal(
                    f"this constant has more than {MAX_CONSTANT_BITS} bits",
                    "integers in a kernel have 64 bits at most: use a smaller one, or a float",
                )
        return OPERATORS[symbol](left, right)

    return operation


def _quotient(unit: Unit, left: Number, right: Number) -> Number:
    """Divide Python's ints, which rounds once however large they are."""
    plain = apply(unit, "/", kinds.FLOAT, left, right)
    assert isinstance(plain, Scalar)
    known = [value.value for value in (left, right) if isinstance(value, Literal)]
    if not unit.target.fp64 or not all(map(fits_a_slot, known)):
        return plain
    if isinstance(right, Literal) and int(right.value).bit_count() == 1:
        return plain
    sides = [enter(unit, value, kinds.INT) for value in (left, right)]

    def exactly() -> ir.Expr:
        quotient = leave(unit, unit.call(formulas.exact_quotient, *sides), kinds.FLOAT)
        return operand(unit, quotient, kinds.FLOAT)

    values = [side.real for side in sides]
    return Scalar(
        kinds.FLOAT, integers.unless_rounded(unit, ir.Type.F64, values, plain.real, exactly)
    )


def apply(unit: Unit, symbol: str, kind: Kind, left: Number, right: Number) -> Number:
    """Apply an operator to numbers that are first converted to the kind of its result."""
    if symbol == "**":
        return _power(unit, kind, left, right)
    if kind.is_complex:
        return _complex(unit, symbol, scalar(unit, left, kind), scalar(unit, right, kind))
    if kind.is_float and symbol in ("//", "%"):
        formula = formulas.floor_divide if symbol == "//" else formulas.remainder
        return through(unit, formula, kind, left, right)
    a, b = operand(unit, left, kind), operand(unit, right, kind)
    if symbol in ("//", "%"):
        return Scalar(kind, integers.divide(unit, a, b, remainder=symbol == "%"))
    if symbol in ("<<", ">>"):
        return Scalar(kind, integers.shift(unit, "shl" if symbol == "<<" else "shr", a, b))
    step = (_BOOL_STEPS if kind.is_bool else _STEPS)[symbol]
    return outcome(unit, unit.binary(step, a, b), kind)


def enter(unit: Unit, value: Number, kind: Kind) -> Scalar:
    """Convert a number to a kind, and on to the strong kind that formulas compute it in."""
    if kind.type.is_narrow_float:
        return Scalar(kinds.FLOAT32, operand(unit, value, kind))
    converted = scalar(unit, value, kind)
    strong = kind.strong
    if converted.real.type is not kind.type:
        strong = kinds.FLOAT32.complex if kind.is_complex else kinds.FLOAT32
    return Scalar(strong, converted.real, converted.imag)


def leave(unit: Unit, value: Value, kind: Kind) -> Number:
    """Convert what a formula gave."""
    assert isinstance(value, Numeric)
    return convert(unit, value, kind)


def through(unit: Unit, formula: Func, kind: Kind, *operands: Number) -> Number:
    """Inline a formula whose operands and result are all of one kind."""
    return leave(unit, unit.call(formula, *(enter(unit, v, kind) for v in operands)), kind)


def library(unit: Unit, name: str, kind: Kind, *operands: Number) -> Number:
    """Apply one of C's math functions."""
    unit.costly += name != "fma"
    arguments = tuple(operand(unit, value, kind) for value in operands)
    freedom: ir.Freedom = "fast" if unit.freedom == "fast" else ""
    return outcome(
        unit, ir.Math(arguments[0].type, name, arguments, freedom, unit.location()), kind
    )


def _complex(unit: Unit, symbol: str, left: Scalar, right: Scalar) -> Number:
    if symbol in ("*", "/"):
        formula = formulas.complex_multiply if symbol == "*" else formulas.complex_divide
        return through(unit, formula, left.kind, left, right)
    assert left.imag is not None
    assert right.imag is not None
    real = unit.binary(_STEPS[symbol], left.real, right.real)
    return Scalar(left.kind, real, unit.binary(_STEPS[symbol], left.imag, right.imag))


def _power(unit: Unit, kind: Kind, base: Number, exponent: Number) -> Number:
    if kind.is_integer:
        return _integer_power(unit, kind, base, exponent)
    converted = convert(unit, exponent, kind)
    known = converted.value if isinstance(converted, Literal) else math.nan
    most = 100 if kind.is_complex else _MAX_MULTIPLIED_POWER
    least = 1 - most if kind.is_complex else -1
    if known in range(least, most + 1):
        count = int(complex(known).real)
        wide = kinds.FLOAT32 if kind.type.is_narrow_float else kind
        product = _multiply_out(unit, wide, convert(unit, convert(unit, base, kind), wide), count)
        return convert(unit, product, kind)
    if kind.is_complex:
        return through(unit, formulas.complex_power, kind, base, exponent)
    if known == 0.5:
        return through(unit, formulas.half_power, kind, base)
    return library(unit, "pow", kind, base, exponent)


def _integer_power(unit: Unit, kind: Kind, base: Number, exponent: Number) -> Number:
    problem = "an integer cannot be raised to a negative power"
    if isinstance(exponent, Literal):
        if exponent.value < 0:
            raise Refusal(f"{problem}, such as {describe(exponent)}", "make the base a float")
        convert(unit, exponent, kind)
        return _multiply_out(unit, kind, scalar(unit, base, kind), int(exponent.value))
    count = hold(unit, scalar(unit, exponent, kind))
    valid = unit.compare("ge", count.real, ir.Const(count.real.type, 0))
    reporting.check(unit, valid, lambda: [f"{problem}, here ", *reporting.show(count)])
    return through(unit, formulas.integer_power, kind, base, count)


def _multiply_out(unit: Unit, kind: Kind, base: Number, count: int) -> Number:
    """Raise to a constant power by squaring."""
    one = constant(1)
    assert isinstance(one, Literal)
    if count == 0:
        return scalar(unit, one, kind)
    base = product = hold(unit, base)
    for bit in f"{abs(count):b}"[1:]:
        product = hold(unit, apply(unit, "*", kind, product, product))
        if bit == "1":
            product = hold(unit, apply(unit, "*", kind, product, base))
    return apply(unit, "/", kind, one, product) if count < 0 else product


def _invert(value: Any) -> Any:
    return ~int(value) if type(value) is bool else ~value  # Python 3.12 warns of ~True.


UNARY: dict[str, Callable[..., Any]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": _invert,
    "abs": abs,
}


def unary(unit: Unit, symbol: str, operand: Value) -> Numeric:
    """Apply one of `UNARY`."""

    def plainly(given: Value) -> Number:
        value = number(given, symbol if len(symbol) == 1 else f"{symbol}()")
        kind = result_kind(symbol, UNARY[symbol], value)
        return fold(UNARY[symbol], value) or apply_unary(unit, symbol, kind, value)

    result = lift(unit, plainly, operand)
    assert isinstance(result, Numeric)
    return result


def apply_unary(unit: Unit, symbol: str, kind: Kind, value: Number) -> Number:
    """Apply a unary operator whose result is of a given kind."""
    if symbol == "+" or (symbol == "abs" and kind.is_bool):
        return convert(unit, value, kind)
    if value.kind.is_complex:
        real, imag = parts(value)
        if symbol == "abs":
            return library(unit, "hypot", kind, real, imag)
        negated = (unit.unary("neg", operand(unit, part, kind.part)) for part in (real, imag))
        return Scalar(kind, *negated)
    step = {"-": "neg", "~": "not", "abs": "abs"}[symbol]
    return outcome(unit, unit.unary(step, operand(unit, value, kind)), kind)


def parts(value: Number) -> tuple[Number, Number]:
    """Give the real and the imaginary part of any number."""
    kind = value.kind.part
    if not value.kind.is_complex:
        return value, Literal(kind, kind.cls(0))
    if isinstance(value, Literal):
        return Literal(kind, value.value.real), Literal(kind, value.value.imag)
    assert value.imag is not None
    return Scalar(kind, value.real), Scalar(kind, value.imag)


def choose(unit: Unit, chosen: ir.Expr, kind: Kind, if_true: Number, if_false: Number) -> Scalar:
    """Choose between two numbers, as a kind, without a branch."""
    a, b = scalar(unit, if_true, kind), scalar(unit, if_false, kind)
    if a.imag is None or b.imag is None:
        return Scalar(kind, unit.select(chosen, a.real, b.real))
    chosen = unit.hold(chosen)
    return Scalar(kind, unit.select(chosen, a.real, b.real), unit.select(chosen, a.imag, b.imag))
