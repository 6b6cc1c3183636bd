"""Python's builtin functions, casts, and the primitives of the language's own libraries."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import wrapped
from crossqueue.compiler.frontend import (
    arithmetic,
    comparison,
    kinds,
    merging,
    mixtures,
    records,
    reporting,
    tuples,
)
from crossqueue.compiler.frontend.conversion import (
    condition,
    convert,
    hold,
    make_tuple,
    operand,
    revealed,
    scalar,
    truth,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements, indexing, structured
from crossqueue.compiler.frontend.tiles import indexing as tile_indexing
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    NONE,
    Array,
    ArrayValue,
    Literal,
    Mixed,
    Number,
    Numeric,
    Record,
    Scalar,
    Static,
    Struct,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    integer,
    is_none,
    number,
    numeric,
    python_object,
    remedy_for,
)
from crossqueue.compiler.ranges import LIMITS
from crossqueue.dtypes import as_dtype
from crossqueue.errors import ArgumentError
from crossqueue.language import builtin, formulas, primitives
from crossqueue.language.kernel import Func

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
            return arithmetic.fold(int, value) or value
        return convert(unit, numeric(value, f"{kind}()"), kind)

    return cast


def _complex(unit: Unit, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return cast_to(kinds.COMPLEX)(unit, real)
    a, b = (convert(unit, numeric(part, "complex()"), kinds.FLOAT) for part in (real, imag))
    parts = (scalar(unit, part, kinds.FLOAT).real for part in (a, b))
    return arithmetic.fold(complex, a, b) or Scalar(kinds.COMPLEX, *parts)


def conjugate(unit: Unit, value: Number) -> Number:
    """Negate a complex number's imaginary part."""
    if isinstance(value, Literal):
        return Literal(value.kind, value.value.conjugate())
    assert value.imag is not None
    return Scalar(value.kind, value.real, unit.unary("neg", value.imag))


def _len(unit: Unit, value: Value, /) -> Value:
    helper = records.special(unit, value, "__len__")
    match value:
        case Tuple():
            return constant(len(value.items))
        case Array() | ArrayValue() | Struct() if shape := structured.shape_of(value):
            return integer(shape[0])
        case TileValue():
            return constant(value.shape[0])
        case Static(value=str() as known):
            return constant(len(known))
        case _ if helper and (length := records.operate(unit, helper, [value], "plain")):
            return length
    raise Refusal(f"{describe(value)} has no len() in a kernel", remedy_for(value))


def _type(_: Unit, value: Value, /) -> Static:
    match value:
        case Scalar() | Literal():
            return Static(value.kind.cls)
        case Tuple() | Record():
            return Static(value.cls)
        case Array() | ArrayValue() | TileValue():
            return Static(np.ndarray)
        case Static():
            return Static(type(value.value))
    raise Refusal(f"{describe(value)} has no class in a kernel", "test its .dtype or .ndim instead")


def _isinstance(unit: Unit, value: Value, classes: Value, /) -> Value:
    try:
        wanted = python_object(classes, "a class")
        return constant(issubclass(_type(unit, value).value, wanted))
    except TypeError:
        raise Refusal(f"{describe(classes)} is no class", "name one, or a tuple of them") from None


def items_of(unit: Unit, value: Value, name: str) -> tuple[Value, ...]:
    """Give the items of a tuple, a list or a short array."""
    if isinstance(value, Tuple):
        return value.items
    if isinstance(value, Array | ArrayValue | Struct):
        return tuple(indexing.rows(unit, value))
    if isinstance(value, TileValue):
        return tuple(tile_indexing.rows(unit, value))
    raise Refusal(f"{name} takes a tuple or an array, not {describe(value)}", remedy_for(value))


def _looped(unit: Unit, helper: Func, values: Value, *rest: Value) -> Value | None:
    """Leave to a loop in Python an array of any length, and items that are no numbers."""
    if isinstance(values, Tuple):
        if all(isinstance(each, Numeric) for each in (*values.items, *rest)):
            return None
    elif not isinstance(values, Array | ArrayValue | TileValue):
        return None
    return records.invoke(unit, helper, [values, *rest], {}, "plain")


def _truth(op: str, helper: Func) -> Callable[..., Value]:
    def fold(unit: Unit, values: Value, /) -> Value:
        looped = None if isinstance(values, Tuple) else _looped(unit, helper, values)
        return looped or tuples.combine(unit, op, items_of(unit, values, "this"))

    return fold


def _extreme(name: str, better: str, helper: Func) -> Callable[..., Value]:
    def extreme(unit: Unit, first: Value, /, *others: Value) -> Value:
        if not others and isinstance(first, Array | ArrayValue):
            return records.invoke(unit, helper, [first], {}, "plain")
        values = (first, *others) if others else items_of(unit, first, f"{name}()")
        if not values:
            raise Refusal(f"{name}() has an empty tuple", "give it at least one number")
        best: Value
        best, *rest = (numeric(value, f"{name}()") for value in values)
        for other in rest:
            best, other = hold(unit, best), hold(unit, other)
            wins = comparison.compare(unit, better, other, best)
            if type(wins) is Literal:
                best = other if wins.value else best
                continue
            if isinstance(best, Literal) and isinstance(other, Literal):
                # One is a changing global, and the result must stay as constant as that.
                best = arithmetic.fold(min if name == "min" else max, best, other) or best
                continue
            holds = unit.hold(scalar(unit, wins, kinds.BOOL).real)
            if isinstance(holds, ir.Const) and type(best if holds.value else other) is Literal:
                best = other if holds.value else best  # The constant cannot win, so need not fit.
                continue
            chosen = merging.either(unit, holds, other, best)
            best = _as_one_step(unit, name, chosen, best, other)
        return best

    return extreme


def _as_one_step(unit: Unit, name: str, chosen: Value, *sides: Value) -> Value:
    """Give the lesser or the greater of two integers in a form that range analysis can bound."""
    main = chosen.main if isinstance(chosen, Mixed) and chosen.has_image else chosen
    if not (isinstance(main, Scalar) and main.kind.is_integer):
        return chosen
    parts = []
    low, high = LIMITS[main.kind.type]
    for side in sides:
        for case in mixtures.alternatives(revealed(unit, side)):
            if isinstance(case, Scalar) and not unit.fits(case.real, main.kind.type):
                return chosen
            if isinstance(case, Literal) and not low <= case.value <= high:
                return chosen
        parts.append(scalar(unit, numeric(side, name), main.kind).real)
    step = hold(unit, Scalar(main.kind, unit.binary(name, parts[0], parts[1])))
    return dataclasses.replace(chosen, main=step) if isinstance(chosen, Mixed) else step


def _total(name: str, symbol: str, identity: int, helper: Func) -> Callable[..., Value]:
    first = constant(identity)

    def fold(unit: Unit, values: Value, /, start: Value = first) -> Value:
        if looped := _looped(unit, helper, values, start):
            return looped
        total = numeric(start, f"{name}()")
        for value in items_of(unit, values, f"{name}()"):
            total = hold(unit, arithmetic.binary(unit, symbol, total, numeric(value, f"{name}()")))
        return total

    return fold


def _operator(symbol: str) -> Callable[..., Value]:
    return lambda unit, a, b, /: arithmetic.binary(unit, symbol, a, b)


def _comparison(op: str) -> Callable[..., Value]:
    return lambda unit, a, b, /: comparison.compare(unit, op, a, b)


def _divmod(unit: Unit, x: Value, y: Value, /) -> Value:
    a, b = (hold(unit, numeric(value, "divmod()")) for value in (x, y))
    return make_tuple(unit, [arithmetic.binary(unit, symbol, a, b) for symbol in ("//", "%")])


def _pow(unit: Unit, base: Value, exp: Value) -> Value:
    return arithmetic.binary(unit, "**", numeric(base, "pow()"), numeric(exp, "pow()"))


def _print(
    unit: Unit, *values: Value, sep: Value = NONE, end: Value = NONE, flush: Value = NONE
) -> Value:
    between, last = (_text(sep, " "), _text(end, "\n"))
    message: reporting.Message = []
    for position, value in enumerate(values):
        message += [between if position else "", *reporting.show(shown(unit, value))]
    reporting.write(unit, [*message, last])
    return NONE


def shown(unit: Unit, value: Value) -> Value:
    """Give a value as it is now, for a message."""
    if isinstance(value, Tuple | Record):
        return value.with_items([shown(unit, item) for item in value.items])
    if isinstance(value, Array | ArrayValue | TileValue):
        return elements.value_of(unit, value)
    return revealed(unit, hold(unit, value))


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
    whole, kind = revealed(unit, number(value, "this")), kind_named(dtype)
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


def _fma(unit: Unit, a: Value, b: Value, c: Value) -> Value:
    operands = [number(value, "fma()") for value in (a, b, c)]
    kind = functools.reduce(kinds.join, [value.kind for value in operands] + [kinds.FLOAT])
    if kind.is_complex:
        raise Refusal("fma() takes no complex number", "write a * b + c")
    if kind.type.is_narrow_float:
        numbers = (arithmetic.enter(unit, value, kind) for value in operands)
        return arithmetic.leave(unit, unit.call(formulas.half_fma, *numbers), kind)
    return arithmetic.library(unit, "fma", kind, *operands)


HANDLERS: dict[Any, Callable[..., Value]] = {
    bool: lambda unit, value=FALSE, /: truth(unit, value),
    int: cast_to(kinds.INT),
    float: cast_to(kinds.FLOAT),
    complex: _complex,
    tuple: lambda unit, value, /: Tuple(items_of(unit, value, "tuple()")),
    list: lambda unit, value, /: Tuple(items_of(unit, value, "list()"), list),
    dataclasses.replace: records.replaced,
    len: _len,
    type: _type,
    isinstance: _isinstance,
    abs: lambda unit, value, /: arithmetic.unary(unit, "abs", value),
    min: _extreme("min", "lt", builtin.least),
    max: _extreme("max", "gt", builtin.greatest),
    sum: _total("sum", "+", 0, builtin.total),
    math.prod: _total("prod", "*", 1, builtin.product),
    all: _truth("and", builtin.every),
    any: _truth("or", builtin.some),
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

OF_PLAIN_NUMBERS = (
    type,
    isinstance,
    primitives.bitcast,
    primitives.wrap,
    primitives.select,
    primitives.fma,
)
"""Those whose translations take no mixed number."""
