"""Reductions of arrays. Each goes through the elements one by one, in C order."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ZERO
from crossqueue.compiler.frontend import (
    arithmetic,
    arrays,
    comparison,
    kinds,
    mathematics,
    reporting,
)
from crossqueue.compiler.frontend.conversion import (
    condition,
    convert,
    hold,
    known_object,
    scalar,
    working,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements
from crossqueue.compiler.frontend.ndarrays.creation import optional_kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    NONE,
    AnyArray,
    Array,
    ArrayValue,
    Literal,
    Number,
    Scalar,
    TileValue,
    Value,
    constant,
    describe,
    integer,
    number,
    python_object,
)

State: TypeAlias = tuple[Number, ...]
Finish: TypeAlias = Callable[[Unit, AnyArray, Kind], Value]
"""Reduces a whole array to a number of a kind."""


class Fold(NamedTuple):
    """How to reduce: a state for each position, and a way to join two."""

    take: Callable[..., State]
    """Gets the position's number in C order, and the element of each array."""
    join: Callable[[State, State], State]
    empty: Number | None = None
    """The result for no elements, if there is one."""


def folded(unit: Unit, name: str, fold: Fold, *parts: AnyArray) -> State:
    """Reduce arrays of one shape. Short ones are written out, and long ones looped over."""
    if any(elements.small_shape(unit, part) is None for part in parts):
        views = [part for part in parts if isinstance(part, Array)]
        assert len(views) == len(parts)
        return _in_a_loop(unit, name, fold, views)
    columns = [elements.load(unit, part).elements.flat for part in parts]
    states = (fold.take(constant(n), *row) for n, row in enumerate(zip(*columns, strict=True)))
    first = next(states, None) or (fold.empty and (fold.empty,))
    if not first:
        raise Refusal(f"{name}() of an empty array has no value", "give it at least one element")
    unit.spend(len(columns[0]))
    return functools.reduce(
        lambda a, b: tuple(hold(unit, each) for each in fold.join(a, b)),
        states,
        tuple(hold(unit, each) for each in first),
    )


def _in_a_loop(unit: Unit, name: str, fold: Fold, views: Sequence[Array]) -> State:
    shape = views[0].shape

    def taken(count: ir.Expr, *position: ir.Expr) -> State:
        found = (arrays.read(unit, arrays.at(unit, view, *position)) for view in views)
        return fold.take(Scalar(kinds.INT, count), *found)

    with unit.inside([]) as start:
        first = taken(ZERO, *[ZERO] * len(shape)) if fold.empty is None else (fold.empty,)
    state = tuple(_variable(unit, each.kind) for each in first)

    def keep(values: State) -> None:
        held = [hold(unit, scalar(unit, v, s.kind)) for v, s in zip(values, state, strict=True)]
        for var, value in zip(state, held, strict=True):
            for part, source in ((var.real, value.real), (var.imag, value.imag)):
                if isinstance(part, ir.Var) and source:
                    unit.emit(ir.Assign(part, source))

    def turn(*position: ir.Expr) -> None:
        count: ir.Expr = ZERO
        for place, extent in zip(position, shape, strict=True):
            count = unit.binary("add", unit.binary("mul", count, extent), place)
        keep(fold.join(state, taken(unit.hold(count), *position)))

    with unit.inside(start):
        keep(first)
    if fold.empty is None:
        size = scalar(unit, arrays.size(unit, shape), kinds.INT).real
        some = unit.hold(unit.compare("gt", size, ZERO))
        reporting.check(unit, some, lambda: [f"{name}() of an empty array has no value"], True)
        unit.emit(ir.If(some, start, []))
    else:
        unit.body += start
    arrays.each(unit, shape, turn)
    return state


def _variable(unit: Unit, kind: Kind) -> Scalar:
    type = unit.type_of(kind)
    return Scalar(kind, *(unit.variable(type, "total") for _ in range(1 + kind.is_complex)))


def total(
    unit: Unit, symbol: str, kind: Kind, term: Callable[..., Value], *parts: AnyArray
) -> Number:
    """Add or multiply a term for each position, in the type that a kind's arithmetic is done in."""
    wide = working(kind)
    fold = Fold(
        lambda _, *found: (convert(unit, number(term(*found), "this"), wide),),
        lambda a, b: (arithmetic.apply(unit, symbol, wide, a[0], b[0]),),
        Literal(wide, wide.cls(symbol == "*")),
    )
    found = folded(unit, "sum", fold, *parts)[0]
    return from_zero(unit, found) if symbol == "+" else found


def from_zero(unit: Unit, summed: Number) -> Number:
    """NumPy's sums start at 0, and so are never -0.0."""
    kind = summed.kind
    if kind.is_integral:
        return summed
    return arithmetic.apply(unit, "+", kind, summed, Literal(kind, kind.cls(0)))


def _totalling(symbol: str) -> Finish:
    def finish(unit: Unit, array: AnyArray, kind: Kind) -> Value:
        return total(unit, symbol, kind, lambda each: convert(unit, each, kind), array)

    return finish


def _mean(unit: Unit, array: AnyArray, kind: Kind) -> Value:
    summed = number(_totalling("+")(unit, array, kind), "mean()")
    return arithmetic.binary(unit, "/", summed, arrays.size(unit, array.shape))


def _variance(unit: Unit, array: AnyArray, kind: Kind, ddof: int) -> Value:
    own = kinds.join(working(kind), array.kind) if array.kind.is_complex else working(kind)
    mean = hold(unit, _mean(unit, array, own))

    def term(each: Number) -> Value:
        return squared(
            unit, number(arithmetic.binary(unit, "-", convert(unit, each, own), mean), "-")
        )

    count = scalar(unit, arrays.size(unit, array.shape), kinds.INT).real
    if ddof:
        count = unit.binary("max", unit.binary("sub", count, ir.Const(I64, ddof)), ZERO)
    return arithmetic.binary(unit, "/", total(unit, "+", kind, term, array), integer(count))


def squared(unit: Unit, value: Number) -> Value:
    """Give the square of a number's magnitude."""
    parts = arithmetic.parts(hold(unit, value))[: 1 + value.kind.is_complex]
    squares = [arithmetic.binary(unit, "*", part, part) for part in parts]
    return functools.reduce(lambda a, b: arithmetic.binary(unit, "+", a, b), squares)


def extreme(unit: Unit, function: Any, term: Callable[[Number], Value], array: AnyArray) -> Value:
    """Give the least or the greatest of a term for each element, by `np.minimum` or the like."""
    fold = Fold(
        lambda _, each: (number(term(each), "this"),),
        lambda a, b: (number(mathematics.HANDLERS[function](unit, a[0], b[0]), "this"),),
    )
    return folded(unit, function.__name__[:3], fold, array)[0]


def _extreme(function: Any) -> Finish:
    return lambda unit, array, _: extreme(unit, function, lambda each: each, array)


def _place(name: str, op: str) -> Finish:
    def finish(unit: Unit, array: AnyArray, _: Kind) -> Value:
        def join(best: State, other: State) -> State:
            # The first NaN wins, as in NumPy.
            is_number = condition(unit, comparison.compare(unit, "eq", best[0], best[0]))
            stays = condition(unit, comparison.compare(unit, op, best[0], other[0]))
            wins = unit.hold(unit.select(stays, ir.Const(stays.type, False), is_number))
            pairs = zip(other, best, strict=True)
            return tuple(arithmetic.choose(unit, wins, a.kind, a, b) for a, b in pairs)

        return folded(unit, name, Fold(lambda n, each: (each, n), join), array)[1]

    return finish


def _counted(unit: Unit, array: AnyArray, kind: Kind) -> Value:
    return total(unit, "+", kind, lambda each: convert(unit, each, kinds.STRONG_BOOL), array)


def along(
    unit: Unit, finish: Finish, array: AnyArray, kind: Kind, axes: list[int], keepdims: Value
) -> Value:
    """Reduce some axes of an array, whose others are short."""
    kept = [n for n in range(len(array.shape)) if n not in axes]
    shape = elements.required_shape(unit, [array.shape[n] for n in kept])
    results = []
    for position in np.ndindex(shape):
        part: AnyArray
        if isinstance(array, Array):
            places = (ir.Const(I64, n) for n in position)
            part = arrays.at(unit, arrays.permuted(array, kept + axes), *places)
        else:
            part = array.view(array.elements.transpose(kept + axes)[(*position, ...)])
        results.append(finish(unit, part, kind))
    grid = elements.arranged(results, shape)
    if python_object(keepdims, "keepdims"):
        grid = np.expand_dims(grid, axes)
    return elements.unwrapped(elements.made(unit, kind, grid))


def result_kind(function: Any, array: AnyArray | TileValue, dtype: Value = NONE) -> Kind:
    named = {} if (kind := optional_kind(dtype)) is None else {"dtype": kind.dtype}
    sample = elements.asked(function, np.ones(1, array.kind.dtype), **named)
    return elements.kind_of(np.asarray(sample).dtype)


def _typed(function: Any, finish: Finish) -> Callable[..., Value]:
    def reduce(
        unit: Unit, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE
    ) -> Value:
        array = elements.as_array(unit, a)
        axes = elements.axes_named(unit, function, array, axis)
        return along(unit, finish, array, result_kind(function, array, dtype), axes, keepdims)

    return reduce


def _untyped(function: Any, finish: Finish) -> Callable[..., Value]:
    def reduce(unit: Unit, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
        array = elements.as_array(unit, a)
        axes = elements.axes_named(unit, function, array, axis)
        return along(unit, finish, array, result_kind(function, array), axes, keepdims)

    return reduce


def _spread(function: Any) -> Callable[..., Value]:
    def reduce(
        unit: Unit,
        a: Value,
        axis: Value = NONE,
        dtype: Value = NONE,
        *,
        ddof: Value = FALSE,
        keepdims: Value = FALSE,
    ) -> Value:
        lost = elements.asked(operator.index, known_object(unit, ddof, "ddof"))
        if abs(lost) >= 2**31:
            raise Refusal(f"ddof is {describe(ddof)}", "give it 0 or 1")

        def finish(unit: Unit, array: AnyArray, kind: Kind) -> Value:
            variance = _variance(unit, array, kind, lost)
            return mathematics.HANDLERS[np.sqrt](unit, variance) if function is np.std else variance

        return _typed(function, finish)(unit, a, axis, dtype, keepdims=keepdims)

    return reduce


def _running(function: Any, symbol: str) -> Callable[..., Value]:
    def accumulate(unit: Unit, a: Value, axis: Value = NONE, dtype: Value = NONE) -> Value:
        value, named = elements.value_of(unit, a), known_object(unit, axis, "the axis")
        kind = result_kind(function, value, dtype)
        elements.asked(function, elements.model(value), named)
        results = elements.made(unit, kind, value.elements).elements
        results = results.flatten() if named is None or not results.ndim else results
        lines = np.moveaxis(results, named or 0, -1)
        for position in np.ndindex(lines.shape[:-1]):
            sums = itertools.accumulate(
                lines[position], lambda x, y: hold(unit, arithmetic.apply(unit, symbol, kind, x, y))
            )
            lines[position] = elements.arranged(list(sums), lines.shape[-1:])
        return ArrayValue(kind, results)

    return accumulate


HANDLERS: dict[Any, Callable[..., Value]] = {
    np.sum: _typed(np.sum, _totalling("+")),
    np.prod: _typed(np.prod, _totalling("*")),
    np.mean: _typed(np.mean, _mean),
    np.var: _spread(np.var),
    np.std: _spread(np.std),
    np.any: _untyped(np.any, _totalling("+")),
    np.all: _untyped(np.all, _totalling("*")),
    np.count_nonzero: _untyped(np.count_nonzero, _counted),
    **{each: _untyped(each, _extreme(np.minimum)) for each in (np.min, np.amin)},
    **{each: _untyped(each, _extreme(np.maximum)) for each in (np.max, np.amax)},
    np.argmin: _untyped(np.argmin, _place("argmin", "le")),
    np.argmax: _untyped(np.argmax, _place("argmax", "ge")),
    np.cumsum: _running(np.cumsum, "+"),
    np.cumprod: _running(np.cumprod, "*"),
}
