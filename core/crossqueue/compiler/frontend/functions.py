"""Python's builtin functions, casts, and the primitives of the language's own libraries."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import arithmetic, kinds, merging, reporting, tuples
from crossqueue.compiler.frontend.builder import wrapped
from crossqueue.compiler.frontend.conversion import (
    condition,
    convert,
    hold,
    make_tuple,
    operand,
    scalar,
    truth,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    NONE,
    Array,
    Literal,
    Number,
    Scalar,
    Static,
    Tuple,
    Value,
    constant,
    describe,
    integer,
    is_none,
    number,
    python_object,
    remedy_for,
)
from crossqueue.dtypes import as_dtype
from crossqueue.errors import ArgumentError
from crossqueue.language import primitives

_ZERO = Literal(kinds.INT, 0)


def kind_named(dtype: Value) -> Kind:
    """Give the strong kind that a dtype, a type or a name stands for."""
    try:
        return kinds.of_dtype(as_dtype(python_object(dtype, "a dtype")))
    except ArgumentError as error:
        problem, _, remedy = str(error).partition(": ")
        raise Refusal(problem, remedy) from None


def cast_to(kind: Kind) -> Callable[..., Value]:
    """Give the translation of a call of a number's class."""

    def cast(unit: Unit, value: Value = _ZERO, /) -> Value:
        if isinstance(value, Static) and isinstance(value.value, str):
            try:
                value = constant(kind.cls(value.value))
            except (ValueError, OverflowError) as error:
                raise Refusal(str(error), "write the number itself") from None
        if kind is kinds.INT and isinstance(value, Literal) and value.kind.is_integral:
            return Literal(kind, int(value.value))
        return convert(unit, number(value, f"{kind}()"), kind)

    return cast


def _complex(unit: Unit, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return cast_to(kinds.COMPLEX)(unit, real)
    a, b = (convert(unit, number(part, "complex()"), kinds.FLOAT) for part in (real, imag))
    parts = (scalar(unit, part, kinds.FLOAT).real for part in (a, b))
    return arithmetic.fold(complex, a, b) or Scalar(kinds.COMPLEX, *parts)


def conjugate(unit: Unit, value: Number) -> Number:
    """Negate a complex number's imaginary part."""
    if isinstance(value, Literal):
        return Literal(value.kind, value.value.conjugate())
    assert value.imag is not None
    return Scalar(value.kind, value.real, unit.unary("neg", value.imag))


def _len(_: Unit, value: Value, /) -> Value:
    match value:
        case Tuple():
            return constant(len(value.items))
        case Array(shape=(extent, *_)):
            return integer(extent)
        case Static(value=str() as known):
            return constant(len(known))
    raise Refusal(f"{describe(value)} has no len() in a kernel", remedy_for(value))


def _type(_: Unit, value: Value, /) -> Static:
    match value:
        case Scalar() | Literal():
            return Static(value.kind.cls)
        case Tuple():
            return Static(value.cls)
        case Static():
            return Static(type(value.value))
    raise Refusal(
        f"{describe(value)} has no class in a kernel", "test an array's .dtype or .ndim instead"
    )


def _isinstance(unit: Unit, value: Value, classes: Value, /) -> Value:
    try:
        wanted = python_object(classes, "a class")
        return constant(issubclass(_type(unit, value).value, wanted))
    except TypeError:
        raise Refusal(f"{describe(classes)} is no class", "name one, or a tuple of them") from None


def _items(value: Value, name: str) -> tuple[Value, ...]:
    if isinstance(value, Tuple):
        return value.items
    raise Refusal(f"{name}() takes a tuple here, not {describe(value)}", "write a for loop")


def _extreme(name: str, better: str) -> Callable[..., Value]:
    def extreme(unit: Unit, first: Value, /, *others: Value) -> Value:
        values = (first, *others) if others else _items(first, name)
        if not values:
            raise Refusal(f"{name}() has an empty tuple", "give it at least one number")
        best, *rest = (number(value, f"{name}()") for value in values)
        for other in rest:
            kind = kinds.join(best.kind, other.kind)
            best, other = hold(unit, best), hold(unit, other)
            wins = arithmetic.compare(unit, better, other, best)
            if isinstance(wins, Literal):
                best = other if wins.value else best
            elif kind.is_integer and all(_fits(unit, value, kind) for value in (best, other)):
                a, b = operand(unit, best, kind), operand(unit, other, kind)
                best = Scalar(kind, unit.binary(name, a, b))
            else:
                best = arithmetic.choose(unit, wins.real, kind, other, best)
        return merging.note_result(unit, unit.frame.node, best)

    return extreme


def _fits(unit: Unit, value: Number, kind: Kind) -> bool:
    return isinstance(value, Literal) or unit.fits(value.real, kind.type)


def _total(name: str, symbol: str, identity: int) -> Callable[..., Value]:
    first = constant(identity)

    def fold(unit: Unit, values: Value, /, start: Value = first) -> Value:
        total = number(start, f"{name}()")
        for value in _items(values, name):
            total = hold(unit, arithmetic.binary(unit, symbol, total, number(value, f"{name}()")))
        return total

    return fold


def _operator(symbol: str) -> Callable[..., Value]:
    return lambda unit, a, b, /: arithmetic.binary(
        unit, symbol, number(a, symbol), number(b, symbol)
    )


def _comparison(op: str) -> Callable[..., Value]:
    return lambda unit, a, b, /: arithmetic.compare(unit, op, number(a, op), number(b, op))


def _divmod(unit: Unit, x: Value, y: Value, /) -> Value:
    a, b = (hold(unit, number(value, "divmod()")) for value in (x, y))
    return make_tuple(unit, [arithmetic.binary(unit, symbol, a, b) for symbol in ("//", "%")])


def _pow(unit: Unit, base: Value, exp: Value) -> Value:
    return arithmetic.binary(unit, "**", number(base, "pow()"), number(exp, "pow()"))


def _print(
    unit: Unit, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE
) -> Value:
    between, last = (_text(sep, " "), _text(end, "\n"))
    message: reporting.Message = []
    for position, value in enumerate(values):
        message += [between if position else "", *reporting.show(value)]
    reporting.write(unit, [*message, last])
    return NONE


def _text(value: Value, default: str) -> str:
    text = default if is_none(value) else python_object(value, "print()'s sep or end")
    if not isinstance(text, str):
        raise Refusal(f"print()'s sep and end are strings, not {describe(value)}", "quote it")
    return text


def _breakpoint(unit: Unit) -> Value:
    if not unit.target.interprets:
        raise Refusal(
            "breakpoint() cannot stop compiled code",
            'launch on Queue("debug"), or put the call under `if crossqueue.target.debug:`',
        )
    return NONE


def bitcast(unit: Unit, value: Value, dtype: Value) -> Value:
    """Read a number's bits as another type."""
    source, kind = number(value, "view()"), kind_named(dtype)
    is_plain = all(each.is_integer or each.is_float for each in (source.kind, kind))
    if not is_plain or source.kind.type.bits != kind.type.bits:
        raise Refusal(
            f"the bits of {describe(source)} cannot be read as {kind}",
            "name an integer or a float type of the same width",
        )
    if isinstance(source, Literal) and not source.kind.weak:
        return constant(np.asarray(source.value).view(kind.dtype)[()])
    bits, type = scalar(unit, source, source.kind.strong).real, unit.type_of(kind)
    return Scalar(kind, bits if bits.type is type else ir.Bitcast(type, bits))


def _wrap(unit: Unit, value: Value, dtype: Value) -> Value:
    whole, kind = number(value, "this"), kind_named(dtype)
    if not whole.kind.is_integral:
        raise Refusal(f"this takes an integer, not {describe(whole)}", "convert it with int(v)")
    if isinstance(whole, Literal):
        return Literal(kind, kind.cls(wrapped(kind.type, int(whole.value)).value))
    return Scalar(kind, unit.cast(kind.type, whole.real))


def select(unit: Unit, chosen: Value, if_true: Value, if_false: Value, /) -> Number:
    """Choose between two numbers that have both been computed."""
    a, b = number(if_true, "this"), number(if_false, "this")
    kind, holds = kinds.join(a.kind, b.kind), truth(unit, chosen)
    if isinstance(holds, Literal):
        return convert(unit, a if holds.value else b, kind)
    return arithmetic.choose(unit, condition(unit, holds), kind, a, b)


def _mulhi(unit: Unit, left: Number, right: Number) -> Value:
    kind = kinds.join(left.kind, right.kind)
    return Scalar(kind, unit.binary("mulhi", operand(unit, left, kind), operand(unit, right, kind)))


def _fma(unit: Unit, left: Number, right: Number, addend: Number) -> Value:
    kind = kinds.join(kinds.join(left.kind, right.kind), kinds.join(addend.kind, kinds.FLOAT))
    return arithmetic.library(unit, "fma", kind.strong, left, right, addend)


HANDLERS: dict[Any, Callable[..., Value]] = {
    bool: lambda unit, value=FALSE, /: truth(unit, value),
    int: cast_to(kinds.INT),
    float: cast_to(kinds.FLOAT),
    complex: _complex,
    tuple: lambda _, value, /: Tuple(_items(value, "tuple")),
    len: _len,
    type: _type,
    isinstance: _isinstance,
    abs: lambda unit, value, /: arithmetic.unary(unit, "abs", number(value, "abs()")),
    min: _extreme("min", "lt"),
    max: _extreme("max", "gt"),
    sum: _total("sum", "+", 0),
    math.prod: _total("prod", "*", 1),
    all: lambda unit, values, /: tuples.combine(unit, "and", _items(values, "all")),
    any: lambda unit, values, /: tuples.combine(unit, "or", _items(values, "any")),
    divmod: _divmod,
    pow: _pow,
    **{function: _operator(symbol) for symbol, function in arithmetic.OPERATORS.items()},
    **{getattr(operator, op): _comparison(op) for op in ("eq", "ne", "lt", "le", "gt", "ge")},
    print: _print,
    breakpoint: _breakpoint,
    primitives.bitcast: bitcast,
    primitives.wrap: _wrap,
    primitives.select: select,
    primitives.mulhi: _mulhi,
    primitives.fma: _fma,
}
