"""Changing a number's type, and holding values so that they can be used more than once."""

import math
from typing import Any, TypeVar, cast

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.compiled import Limit
from crossqueue.compiler.frontend import kinds
from crossqueue.compiler.frontend.builder import BOOL, wrapped
from crossqueue.compiler.frontend.diagnostics import ConstantOverflowError, Refusal
from crossqueue.compiler.frontend.kinds import RANGES, Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    TRUE,
    Array,
    Literal,
    Number,
    Scalar,
    Static,
    Tuple,
    Value,
    describe,
    remedy_for,
)

Held = TypeVar("Held", bound=Value)


def hold(unit: Unit, value: Held, hint: str = "t") -> Held:
    """Compute a value now, so that using it again repeats no work."""
    if isinstance(value, Scalar):
        real = unit.hold(value.real, hint)
        imag = value.imag and unit.hold(value.imag, hint)
        if real is not value.real or imag is not value.imag:
            return cast(Held, Scalar(value.kind, real, imag))
    return value


def make_tuple(unit: Unit, items: list[Value], cls: Any = tuple) -> Tuple:
    """Make a tuple. Its items are always held, so that it never needs holding itself."""
    return Tuple(tuple(hold(unit, item) for item in items), cls)


def convert(unit: Unit, value: Number, kind: Kind) -> Number:
    """Convert a number as `kind(value)` would. What is known while compiling stays so."""
    if value.kind is kind:
        return value
    if value.kind.is_complex and not kind.is_complex:
        if kind.is_bool:
            return convert(unit, truth(unit, value), kind)
        raise Refusal(
            f"{describe(value)} cannot become a {kind}", "take its .real, its .imag or its abs()"
        )
    if isinstance(value, Literal):
        return Literal(kind, _convert_constant(value, kind))
    type = unit.type_of(kind)
    if value.kind is kinds.INT and kind.is_integer:
        limit(unit, value, *RANGES[type], kind)
    real = unit.cast(type, value.real)
    if not kind.is_complex:
        return Scalar(kind, real)
    return Scalar(kind, real, unit.cast(type, value.imag) if value.imag else ir.Const(type, 0.0))


def limit(unit: Unit, value: Scalar, low: int, high: int, kind: Kind) -> None:
    """If a value is a Python int argument, have each launch test that it is within bounds."""
    if not isinstance(value.real, ir.Slot) or value.real.index not in unit.parameters:
        return
    slot = value.real.index
    earlier = unit.limits.get(slot) or Limit(slot, *RANGES[ir.Type.I64], "", "")
    if low > earlier.low or high < earlier.high:
        low, high = max(low, earlier.low), min(high, earlier.high)
        unit.limits[slot] = Limit(slot, low, high, unit.parameters[slot], kind.name)


def _convert_constant(literal: Literal, kind: Kind) -> Any:
    value = literal.value
    if kind.is_integer:
        low, high = RANGES[kind.type]
        if literal.kind.is_float:
            real = float(value)
            value = 0 if math.isnan(real) else int(min(max(real, low), high))
        elif literal.kind.weak and not low <= value <= high:
            raise _misfit(literal, kind)
        return kind.cls(wrapped(kind.type, int(value)).value)
    try:
        with np.errstate(all="ignore"):
            return kind.cls(float(value) if literal.kind is kinds.INT else value)
    except OverflowError:
        raise _misfit(literal, kind) from None


def _misfit(literal: Literal, kind: Kind) -> Refusal:
    return Refusal(
        f"{describe(literal)} does not fit {kind.name}, which it is used as",
        "cast it, or the value that it meets, to a type that holds it, as in np.uint64(v)",
        ConstantOverflowError,
    )


def scalar(unit: Unit, value: Number, kind: Kind) -> Scalar:
    """Convert a number, and give its expressions even if it is known while compiling."""
    value = convert(unit, value, kind)
    if isinstance(value, Scalar):
        return value
    type = unit.type_of(kind)
    if kind.is_integral:
        if not RANGES[type][0] <= int(value.value) <= RANGES[type][1]:
            raise _misfit(value, kind)
        return Scalar(kind, wrapped(type, int(value.value)))
    parts = [value.value.real, value.value.imag] if kind.is_complex else [value.value]
    if type is not kind.type:
        with np.errstate(over="ignore"):
            parts = [np.float32(part) for part in parts]
    return Scalar(kind, *(ir.Const(type, float(part)) for part in parts))


def operand(unit: Unit, value: Number, kind: Kind) -> ir.Expr:
    """Convert a real number, and give it in the type that the kind's arithmetic is done in."""
    expr = scalar(unit, value, kind).real
    if not kind.is_half:
        return expr
    if isinstance(expr, ir.Const):
        return ir.Const(ir.Type.F32, expr.value)
    return ir.Cast(ir.Type.F32, expr)


def outcome(unit: Unit, expr: ir.Expr, kind: Kind) -> Scalar:
    """Give the result of arithmetic on operands, rounded to its kind."""
    return Scalar(kind, unit.cast(unit.type_of(kind), expr))


def working(kind: Kind) -> Kind:
    """Give the kind that a kind's arithmetic is done in."""
    return kinds.FLOAT32 if kind.is_half else kind


def truth(unit: Unit, value: Value) -> Number:
    """Give `bool(value)`."""
    match value:
        case Scalar():
            nonzero = _nonzero(unit, value.real)
            if value.imag:
                nonzero = unit.binary("or", nonzero, _nonzero(unit, value.imag))
            return Scalar(kinds.BOOL, nonzero)
        case Tuple():
            return TRUE if value.items else FALSE
        case Literal() | Static(value=None | str()):
            return TRUE if value.value else FALSE
        case Static() if callable(value.value) or isinstance(value.value, np.dtype):
            return TRUE
    remedy = remedy_for(value)
    if isinstance(value, Array):
        remedy = "test an element, its len(), or whether it `is None`"
    raise Refusal(f"{describe(value)} is neither true nor false", remedy)


def _nonzero(unit: Unit, expr: ir.Expr) -> ir.Expr:
    if expr.type in (ir.Type.F16, ir.Type.BF16):
        expr = ir.Cast(ir.Type.F32, expr)
    return unit.cast(BOOL, expr)


def condition(unit: Unit, value: Value) -> ir.Expr:
    """Give the expression for `bool(value)`."""
    return scalar(unit, truth(unit, value), kinds.BOOL).real


def index(unit: Unit, value: Value, what: str) -> ir.Expr:
    """Give the int64 for a value that must be an integer."""
    if isinstance(value, Scalar | Literal):
        if value.kind.is_integer or (value.kind is kinds.BOOL and what != "an index"):
            return scalar(unit, value, kinds.INT).real
        remedy = "convert it with int(v), and divide integers with // in place of /"
    else:
        remedy = remedy_for(value)
    raise Refusal(f"{what} must be an integer, not {describe(value)}", remedy)
