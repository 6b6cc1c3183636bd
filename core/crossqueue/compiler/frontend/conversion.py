"""Changing a number's type, and holding values so that they can be used more than once."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import BOOL, I64, YES, negation, wrapped
from crossqueue.compiler.compiled import Limit
from crossqueue.compiler.frontend import kinds, reporting
from crossqueue.compiler.frontend.diagnostics import Misfit, Refusal
from crossqueue.compiler.frontend.hiding import Changing, follow
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    TRUE,
    Array,
    ArrayValue,
    Case,
    Literal,
    Mixed,
    Number,
    Numeric,
    Plain,
    Scalar,
    Static,
    Tuple,
    Value,
    describe,
    identity,
    number,
    python_object,
    remedy_for,
)
from crossqueue.compiler.ranges import LIMITS
from crossqueue.errors import one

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


def known_object(unit: Unit, value: Value, what: str) -> Any:
    """Give `python_object` of a value whose integers may come from the lengths of short axes."""

    def fixed(part: Value) -> Value:
        if isinstance(part, Tuple):
            return part.with_items(map(fixed, part.items))
        if isinstance(part, Scalar) and part.kind is kinds.INT:
            if found := unit.lengths.fixed(part.real):
                return Literal(kinds.INT, found[0])
            unit.aliasing.placement.fix_all_lengths()
        return part

    return python_object(fixed(value), what)


def cases(unit: Unit, value: Plain | Mixed) -> list[Case]:
    """List what a value may be, with the main case last."""
    if not isinstance(value, Mixed):
        return [Case(YES, value)]
    is_main: ir.Expr = YES
    for case in value.others:
        is_main = unit.binary("and", is_main, negation(case.when))
    return [*value.others, Case(is_main, value.main)]


def common_kind(value: Numeric) -> Kind:
    """Give the kind that a number's cases promote to, for what must have one type."""
    each = (
        [value.main, *(case.value for case in value.others)]
        if isinstance(value, Mixed)
        else [value]
    )
    found = [number.kind for number in each if not isinstance(number, Static)]
    if not found:
        raise Refusal("this takes a number, not a class", remedy_for(value))
    return functools.reduce(kinds.join, found)


def _collapse(unit: Unit, value: Mixed, kind: Kind, change: Callable[[Any], Number]) -> Scalar:
    """Turn each case into a number of one kind, by steps that are safe to take for all of them."""
    result = scalar(unit, change(value.main), kind)
    for when, case in value.others:
        changed = reporting.attempted(unit, lambda: scalar(unit, change(case), kind))  # noqa: B023
        if isinstance(changed, Refusal):
            reporting.refuse_when(unit, when, changed)
        elif not (value.has_image and _acts_as_image(unit, case, value.main, change)):
            imag = changed.imag and result.imag and unit.select(when, changed.imag, result.imag)
            result = Scalar(kind, unit.select(when, changed.real, result.real), imag)
    return result


def _acts_as_image(unit: Unit, case: Plain, main: Plain, change: Callable[[Any], Number]) -> bool:
    assert isinstance(main, Scalar)
    if not isinstance(case, Literal):
        return change(main) is main
    own, imaged = change(case), change(convert(unit, case, main.kind))
    return (
        isinstance(own, Literal)
        and isinstance(imaged, Literal)
        and identity(own) == identity(imaged)
    )


def convert(unit: Unit, value: Numeric, kind: Kind) -> Number:
    """Convert a number as `kind(value)` would. What is known while compiling stays so."""
    if isinstance(value, Mixed):
        return _collapse(unit, value, kind, lambda case: convert(unit, number(case, "this"), kind))
    if value.kind is kind:
        return value
    if value.kind.is_complex and not kind.is_complex:
        if kind.is_bool:
            return convert(unit, truth(unit, value), kind)
        raise Refusal(
            f"{describe(value)} cannot become {one(str(kind))}",
            "take its .real, its .imag or its abs()",
        )
    if isinstance(value, Literal):
        conversion = _constant_conversion(value.kind, kind)
        return follow(Literal(kind, conversion(value.present)), conversion, value)
    if value.kind is kinds.INT and kind.is_integer:
        limit(unit, value, *LIMITS[kind.type], kind)
    return recast(unit, value, kind)


def as_python(unit: Unit, value: Numeric) -> Number:
    """Give `value.item()`: one of Python's own numbers."""
    kind = common_kind(value)
    if kind.is_integral:
        return convert(unit, value, kinds.BOOL if kind.is_bool else kinds.INT)
    return convert(unit, value, kinds.COMPLEX if kind.is_complex else kinds.FLOAT)


def recast(unit: Unit, value: Scalar, kind: Kind) -> Scalar:
    """Convert a run-time number to a kind that has as many parts or more."""
    type = unit.type_of(kind)
    real = unit.cast(type, value.real)
    if not kind.is_complex:
        return Scalar(kind, real)
    return Scalar(kind, real, unit.cast(type, value.imag) if value.imag else ir.Const(type, 0.0))


def limit(unit: Unit, value: Scalar, low: int, high: int, kind: Kind) -> None:
    """If a value is a Python int argument, have each launch test that it is within bounds."""
    if not isinstance(value.real, ir.Slot) or value.real.index not in unit.parameters:
        return
    slot = value.real.index
    earlier = unit.limits.get(slot) or Limit(slot, *LIMITS[ir.Type.I64], "", "")
    if low > earlier.low or high < earlier.high:
        low, high = max(low, earlier.low), min(high, earlier.high)
        unit.limits[slot] = Limit(slot, low, high, unit.parameters[slot], kind.name)


@functools.cache
def _constant_conversion(source: Kind, kind: Kind) -> Callable[[Any], Any]:
    return lambda value: _convert_constant(Literal(source, value), kind)


def _convert_constant(literal: Literal, kind: Kind) -> Any:
    value = literal.value
    if kind.is_integer:
        low, high = LIMITS[kind.type]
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
    return Misfit(
        f"{describe(literal)} does not fit {kind.name}, which it is used as",
        "cast it, or the value that it meets, to a type that holds it, as in np.uint64(v)",
        literal.value,
        kind.name,
    )


def revealed(unit: Unit, value: Held) -> Held:
    """Give a literal that keeps changing as the run-time number that it is, so as not to pin it."""
    if isinstance(value, Changing) and (
        parts := unit.hiding.parts(value, unit.type_of(value.kind))
    ):
        return cast(Held, Scalar(value.kind, *parts))
    return value


def scalar(unit: Unit, value: Numeric, kind: Kind) -> Scalar:
    """Convert a number, and give its expressions even if it is known while compiling."""
    value = revealed(unit, convert(unit, value, kind))
    if isinstance(value, Scalar):
        return value
    type = unit.type_of(kind)
    if kind.is_integral:
        if not LIMITS[type][0] <= int(value.value) <= LIMITS[type][1]:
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
    if not kind.type.is_narrow_float:
        return expr
    if isinstance(expr, ir.Const):
        return ir.Const(ir.Type.F32, expr.value)
    return ir.Cast(ir.Type.F32, expr)


def outcome(unit: Unit, expr: ir.Expr, kind: Kind) -> Scalar:
    """Give the result of arithmetic on operands, rounded to its kind."""
    return Scalar(kind, unit.cast(unit.type_of(kind), expr))


def working(kind: Kind) -> Kind:
    """Give the kind that several steps of a kind's arithmetic are done in, with one rounding."""
    if kind.is_float8:  # ml_dtypes rounds each step, so its result depends on their order.
        raise Refusal(
            f"reductions, products of arrays and group functions do not take {kind}",
            "cast it first, as in np.float32(v) or a.astype(np.float32)",
        )
    return kinds.FLOAT32 if kind.is_half else kind


def truth(unit: Unit, value: Value) -> Number:
    """Give `bool(value)`."""
    match value:
        case Mixed():
            return _collapse(unit, value, kinds.BOOL, lambda case: truth(unit, case))
        case Changing():
            return (
                TRUE
                if follow(Literal(kinds.BOOL, bool(value.present)), bool, value).value
                else FALSE
            )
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
    if isinstance(value, Array | ArrayValue):
        remedy = "test its any() or all(), an element, its len(), or whether it `is None`"
    raise Refusal(f"{describe(value)} is neither true nor false", remedy)


def _nonzero(unit: Unit, expr: ir.Expr) -> ir.Expr:
    if expr.type.is_narrow_float:
        expr = ir.Cast(ir.Type.F32, expr)
    return unit.cast(BOOL, expr)


def condition(unit: Unit, value: Value) -> ir.Expr:
    """Give the expression for `bool(value)`."""
    return scalar(unit, truth(unit, value), kinds.BOOL).real


def whole(unit: Unit, value: Value, what: str) -> ir.Expr:
    """Give the int64, or if need be the uint64, for a value that must be an integer."""
    if isinstance(value, Scalar | Literal):
        if value.kind.is_integer or (value.kind is kinds.BOOL and what != "an index"):
            value = revealed(unit, value)
            high = int(value.value) if isinstance(value, Literal) else unit.bounds(value.real)[1]
            return scalar(
                unit, value, kinds.of_type(ir.Type.U64) if high >= 2**63 else kinds.INT
            ).real
        remedy = "convert it with int(v), and divide integers with // in place of /"
    else:
        remedy = remedy_for(value)
    raise Refusal(f"{what} must be an integer, not {describe(value)}", remedy)


def index(unit: Unit, value: Value, what: str) -> ir.Expr:
    """Give the int64 that is nearest to a value that must be an integer."""
    return scalar(unit, _nearest(unit, value, what), kinds.INT).real


def _nearest(unit: Unit, value: Value, what: str) -> Number:
    low, high = LIMITS[I64]
    if isinstance(value, Mixed):
        # Only the other cases can be refused at run time.
        if isinstance(value.main, Scalar) and not value.main.kind.is_integer:
            *others, last = sorted(
                cases(unit, value),
                key=lambda c: not isinstance(c.value, Static) and c.value.kind.is_integer,
            )
            value = Mixed(last.value, tuple(others))
        return _collapse(unit, value, kinds.INT, lambda case: _nearest(unit, case, what))
    value = revealed(unit, value)
    if isinstance(value, Literal) and value.kind.is_integer:
        return Literal(kinds.INT, min(max(int(value.value), low), high))
    exact = whole(unit, value, what)
    if exact.type is not I64:
        exact = unit.cast(I64, unit.binary("min", exact, ir.Const(exact.type, high)))
    return Scalar(kinds.INT, exact)
