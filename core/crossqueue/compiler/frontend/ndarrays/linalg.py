"""Products of arrays, and `np.linalg`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import linear
from crossqueue.compiler.builder import negation
from crossqueue.compiler.frontend import (
    arithmetic,
    comparison,
    functions,
    mathematics,
    reporting,
)
from crossqueue.compiler.frontend.conversion import (
    condition,
    convert,
    hold,
    known_object,
    working,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements, folding, shaping
from crossqueue.compiler.frontend.ndarrays.elements import Grid
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    NONE,
    AnyArray,
    Array,
    ArrayValue,
    Number,
    TileValue,
    Value,
    constant,
    integer,
    number,
)


class _Term:
    """A number whose operators write code, so that algorithms in Python can be run on it."""

    __slots__ = ("unit", "value")

    def __init__(self, unit: Unit, value: Value) -> None:
        unit.spend(1)
        self.unit = unit
        self.value = hold(unit, value)

    def _binary(self, symbol: str, other: _Term) -> _Term:
        return _Term(self.unit, arithmetic.binary(self.unit, symbol, self.value, other.value))

    def _compare(self, op: str, other: Value) -> _Term:
        return _Term(self.unit, comparison.compare(self.unit, op, self.value, other))

    __add__ = functools.partialmethod(_binary, "+")
    __sub__ = functools.partialmethod(_binary, "-")
    __mul__ = functools.partialmethod(_binary, "*")
    __truediv__ = functools.partialmethod(_binary, "/")

    def __neg__(self) -> _Term:
        return _Term(self.unit, arithmetic.unary(self.unit, "-", self.value))

    def __abs__(self) -> _Term:
        return _Term(self.unit, arithmetic.unary(self.unit, "abs", self.value))

    def __gt__(self, other: _Term) -> _Term:
        return self._compare("gt", other.value)

    def __eq__(self, other: object) -> Any:
        return self._compare("eq", constant(other))

    def conjugate(self) -> _Term:
        return _Term(self.unit, _conjugate(self.unit, number(self.value, "this")))

    def choose(self, if_true: _Term, if_false: _Term) -> _Term:
        return _Term(
            self.unit, functions.select(self.unit, self.value, if_true.value, if_false.value)
        )


def _conjugate(unit: Unit, value: Number) -> Number:
    return functions.conjugate(unit, value) if value.kind.is_complex else value


def _terms(unit: Unit, value: ArrayValue, kind: Kind) -> Grid:
    return elements.mapped(
        lambda each: _Term(unit, convert(unit, convert(unit, each, kind), working(kind))),
        value.elements,
    )


def _finished(unit: Unit, terms: object, kind: Kind, are_sums: bool = False) -> Value:
    def finish(term: object) -> Value:
        if not isinstance(term, _Term):
            return constant(0)  # NumPy gives its own 0 for a sum of nothing.
        return folding.from_zero(unit, number(term.value, "this")) if are_sums else term.value

    grid = terms if isinstance(terms, np.ndarray) else elements.arranged([terms], ())
    found = elements.mapped(finish, grid)
    return elements.unwrapped(elements.made(unit, kind, found))


def _product(function: Any, contracts: bool = True) -> Callable[..., Value]:
    """NumPy's loops over objects add from the left, so they are given ours."""

    def multiply(unit: Unit, a: Value, b: Value, /) -> Value:
        left, right = elements.as_array(unit, a), elements.as_array(unit, b)
        if contracts and len(left.shape) == len(right.shape) == 1:
            if elements.small_shape(unit, left) is elements.small_shape(unit, right) is None:
                assert isinstance(left, Array) and isinstance(right, Array)
                return _long_product(unit, function, left, right)
        values = [elements.load(unit, each) for each in (left, right)]
        like = np.asarray(elements.asked(function, *map(elements.model, values)))
        elements.require_small(like.shape)
        kind = elements.kind_of(like.dtype)
        terms = function(*(_terms(unit, v, kind) for v in values))
        return _finished(unit, terms, kind, are_sums=contracts)

    return multiply


def _long_product(unit: Unit, function: Any, left: Array, right: Array) -> Value:
    samples = (np.ones(1, each.kind.dtype) for each in (left, right))
    kind = elements.kind_of(elements.asked(function, *samples).dtype)
    (first,), (second,) = left.shape, right.shape

    def explain() -> reporting.Message:
        a, b = (reporting.show(integer(extent)) for extent in (first, second))
        return ["the lengths ", *a, " and ", *b, " of a product's vectors differ"]

    def term(x: Number, y: Number) -> Value:
        x, y = (convert(unit, convert(unit, each, kind), working(kind)) for each in (x, y))
        x = _conjugate(unit, x) if function.__name__ in ("vdot", "vecdot") else x
        return arithmetic.binary(unit, "*", x, y)

    reporting.check(unit, unit.compare("eq", first, second), explain, is_assertion=True)
    shape = (unit.hold(unit.binary("min", first, second)),)
    views = (replace(view, shape=shape) for view in (left, right))
    return convert(unit, folding.total(unit, "+", kind, term, *views), kind)


def _trace(unit: Unit, a: Value, offset: Value = constant(0)) -> Value:  # noqa: B008
    taken = shaping.diagonal(unit, elements.value_of(unit, a), offset)
    return folding.HANDLERS[np.sum](unit, taken, constant(-1))


def norm_asked(
    unit: Unit, array: AnyArray | TileValue, ord: Value, axis: Value
) -> tuple[Any, Kind]:
    """Check the arguments of a norm, and give its order and the kind of its result."""
    order = known_object(unit, ord, "a norm's order")
    named = known_object(unit, axis, "the axis")
    like = elements.asked(
        np.linalg.norm, np.ones((1,) * len(array.shape), array.kind.dtype), order, named
    )
    is_matrix = np.size(named) == 2 or (named is None and len(array.shape) == 2)
    if order not in ((None, "fro") if is_matrix else (None, 1, 2, math.inf, -math.inf)):
        raise Refusal(
            f"a kernel has no norm of the order {order!r} for this",
            "use 1, 2 or np.inf for a vector, and Frobenius's for a matrix",
        )
    return order, elements.kind_of(like.dtype)


def _norm(
    unit: Unit, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = FALSE
) -> Value:
    array = elements.as_array(unit, x)
    order, result = norm_asked(unit, array, ord, axis)

    def finish(unit: Unit, part: AnyArray, kind: Kind) -> Value:
        own = part.kind if part.kind.is_complex else working(kind)

        def size(each: Number) -> Value:
            return arithmetic.unary(unit, "abs", convert(unit, each, own))

        if order == 1:
            return folding.total(unit, "+", kind, size, part)
        if order in (math.inf, -math.inf):
            return folding.extreme(unit, np.maximum if order > 0 else np.minimum, size, part)
        squares = folding.total(
            unit, "+", kind, lambda each: folding.squared(unit, convert(unit, each, own)), part
        )
        return mathematics.HANDLERS[np.sqrt](unit, squares)

    axes = elements.axes_named(unit, np.linalg.norm, array, axis)
    return folding.along(unit, finish, array, result, axes, keepdims)


def _square_system(unit: Unit, function: Any, *operands: Value) -> tuple[Kind, list[Grid]]:
    values = [elements.value_of(unit, each) for each in operands]
    models = [elements.model(value) for value in values]
    shape = models[0].shape
    if len(shape) != 2 or shape[0] != shape[1] or not 0 < shape[0] <= linear.MAX_ORDER:
        raise Refusal(
            f"{function.__name__}() takes a square matrix of up to {linear.MAX_ORDER} rows in a "
            f"kernel, and this has the shape {shape}",
            "take one matrix at a time, and write a larger elimination as loops",
        )
    models[0] = np.eye(shape[0], dtype=models[0].dtype)
    kind = elements.kind_of(elements.asked(function, *models).dtype)
    return kind, [_terms(unit, value, kind) for value in values]


def _det(unit: Unit, a: Value) -> Value:
    kind, (matrix,) = _square_system(unit, np.linalg.det, a)
    return _finished(unit, linear.determinant(matrix.tolist(), _Term.choose), kind)


def _solved(unit: Unit, kind: Kind, matrix: Grid, right: Grid) -> Value:
    if right.ndim > 2:
        raise Refusal(
            f"solve() takes a vector or a matrix in a kernel, not the shape {right.shape}",
            "solve one system at a time",
        )

    def refuse(is_zero: _Term) -> None:
        holds = negation(condition(unit, is_zero.value))
        reporting.check(unit, holds, lambda: ["the matrix is singular"])

    columns = right[:, None] if right.ndim == 1 else right
    rows = linear.solution(matrix.tolist(), columns.tolist(), _Term.choose, refuse)
    return _finished(unit, elements.arranged([x for row in rows for x in row], right.shape), kind)


def _solve(unit: Unit, a: Value, b: Value) -> Value:
    kind, (matrix, right) = _square_system(unit, np.linalg.solve, a, b)
    return _solved(unit, kind, matrix, right)


def _inv(unit: Unit, a: Value) -> Value:
    kind, (matrix,) = _square_system(unit, np.linalg.inv, a)
    identity = elements.known(unit, np.eye(len(matrix), dtype=kind.dtype))
    return _solved(unit, kind, matrix, _terms(unit, identity, kind))


HANDLERS: dict[Any, Callable[..., Value]] = {
    **{each: _product(each) for each in linear.CONTRACTIONS},
    **{each: _product(each, contracts=False) for each in linear.SPREADS},
    np.trace: _trace,
    np.linalg.norm: _norm,
    np.linalg.det: _det,
    np.linalg.inv: _inv,
    np.linalg.solve: _solve,
}
