"""Integers as polynomials, by value numbering, and what one launch's numbers make of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, IrBuilder, wrapped
from crossqueue.compiler.checks.polynomials import (
    FIRST_VARYING,
    Key,
    Polynomial,
    add,
    constant,
    key,
    latest,
    multiply,
)
from crossqueue.compiler.ranges import LIMITS, Ranges
from crossqueue.compiler.registers.propagation import fold
from crossqueue.compiler.traversal import operands, subexpressions, with_operands

_MAX_TERMS = 8
_FAR = 2**62
_SMALL = 4
"""An offset up to this is compiled in, even if it comes from an argument."""


class Remainder(NamedTuple):
    value: Polynomial
    period: Polynomial
    is_index: bool
    """It is only an index that may count from the end."""


class Counter(NamedTuple):
    start: Polynomial
    stop: Polynomial
    step: int


class Linear(NamedTuple):
    """A number, plus multiples of work-items' ids and of loops' counters, modulo a period."""

    offset: int
    factors: dict[int, int]
    period: int | None = None


class Shift(NamedTuple):
    """A work-item's id plus an offset, modulo a period."""

    dim: int
    offset: Key
    period: Key | None


def is_uniform(polynomial: Polynomial) -> bool:
    return latest(polynomial) < FIRST_VARYING


class Indices:
    """Numbers a kernel's integers. Unknown `FIRST_VARYING + dim` is the work-item's id."""

    def __init__(self, ndim: int, known_slots: Mapping[int, int]) -> None:
        self.ndim = ndim
        self.uniforms: list[tuple[ir.Expr, tuple[Polynomial, ...]]] = []
        self.remainders: dict[int, Remainder] = {}
        self.counters: dict[int, Counter] = {}
        self._known_slots = known_slots
        self._varying = itertools.count(FIRST_VARYING + ndim)
        self._numbers: dict[Hashable, Polynomial] = {}
        self.sizes = [self.slot(dim) for dim in range(ndim)]

    def unknown(self) -> Polynomial:
        return {(next(self._varying),): 1}

    def slot(self, index: int) -> Polynomial:
        return self._made(ir.Slot(I64, index), ())

    def counter(self, start: Polynomial, stop: Polynomial, step: int) -> Polynomial:
        self.counters[latest(made := self.unknown())] = Counter(start, stop, step)
        return made

    def remainder(self, value: Polynomial, period: Polynomial, *, is_index: bool) -> Polynomial:
        sides = ir.Var(I64, "value"), ir.Var(I64, "period")
        made = self._made(ir.Binary(I64, "mod", *sides, exact=is_index), (value, period))
        if not is_uniform(made):
            self.remainders[latest(made)] = Remainder(value, period, is_index)
        return made

    def of(self, root: ir.Expr, variables: Mapping[str, Polynomial]) -> Polynomial:
        found: dict[int, Polynomial] = {}
        for expr in subexpressions([root]):
            if type(expr) is ir.Var and expr.name in variables:
                found[id(expr)] = variables[expr.name]
            elif type(expr) in (ir.Var, ir.Load) or expr.type not in LIMITS:
                found[id(expr)] = self.unknown()
            else:
                found[id(expr)] = self._made(expr, tuple(found[id(x)] for x in operands(expr)))
        return found[id(root)]

    def _made(self, expr: ir.Expr, parts: tuple[Polynomial, ...]) -> Polynomial:
        made = None
        match expr:
            case ir.Const():
                return constant(int(expr.value))
            case ir.Id():
                return {(FIRST_VARYING + expr.dim,): 1}
            case ir.Slot() if expr.index in self._known_slots:
                return constant(self._known_slots[expr.index])
            case ir.Within():
                return parts[0]
            case ir.Address():
                rank, made = len(expr.indices), parts[0]
                for index, stride in zip(parts[1:], parts[1 + 2 * rank :], strict=False):
                    made = add(made, multiply(index, stride))
            case ir.Binary(type=ir.Type.I64, op="add" | "sub"):
                made = add(parts[0], parts[1], 1 if expr.op == "add" else -1)
            case ir.Binary(type=ir.Type.I64, op="mul"):
                made = multiply(*parts)
            case ir.Binary(type=ir.Type.I64, op="mod", left=left) if left != ir.Var(I64, "value"):
                return self.remainder(parts[0], parts[1], is_index=False)
            case ir.Cast(type=ir.Type.I64) if expr.value.type is not ir.Type.U64:
                made = parts[0] if expr.value.type in LIMITS else None
        if made is not None and max(map(len, (made, *made)), default=0) <= _MAX_TERMS:
            return made
        if type(expr) is ir.Slot:
            form: ir.Expr = ir.Slot(expr.type, expr.index)
        else:
            form = with_operands(expr, lambda part: ir.Var(part.type, ""))
        name = form, *map(key, parts)
        if name not in self._numbers:
            is_plain = getattr(expr, "op", "") not in ("div", "rem", "mulhi")
            if is_plain and type(expr) is not ir.Bitcast and all(map(is_uniform, parts)):
                self._numbers[name] = {(len(self.uniforms),): 1}
                self.uniforms.append((form, parts))
            else:
                self._numbers[name] = self.unknown()
        return self._numbers[name]


def _with(expr: ir.Expr, given: Iterator[ir.Expr]) -> ir.Expr:
    return with_operands(expr, lambda _: next(given))


class Launch:
    """Evaluates the polynomials for one launch's slots."""

    def __init__(self, indices: Indices, words: Sequence[int]) -> None:
        self.indices = indices
        self.words = words
        self.size = words[: indices.ndim]
        self._folder = IrBuilder(Ranges())
        self._values: dict[int, int] = {}

    def number(self, polynomial: Polynomial | Key) -> int:
        """Give the value of a uniform polynomial."""
        terms = dict(polynomial).items()
        total = sum(count * math.prod(map(self._value, term)) for term, count in terms)
        return int(wrapped(I64, total).value)

    def _value(self, unknown: int) -> int:
        # Each is made of earlier ones, so this order needs no recursion.
        for number in range(len(self._values), unknown + 1):
            form, parts = self.indices.uniforms[number]
            if isinstance(form, ir.Slot):
                made: ir.Expr = wrapped(form.type, self.words[form.index])
            else:
                given = (
                    wrapped(x.type, self.number(p))
                    for x, p in zip(operands(form), parts, strict=True)
                )
                made = fold(self._folder, _with(form, given))
            self._values[number] = self._folder.bounds(made)[0]
        return self._values[unknown]

    def linear(self, polynomial: Polynomial) -> Linear | None:
        """A remainder has no period if it changes nothing, and a `Linear` has never wrapped."""
        indices, last = self.indices, latest(polynomial)
        if polynomial == {(last,): 1} and last in indices.remainders:
            value, period, is_index = indices.remainders[last]
            inner = self.linear(value)
            if inner is None or not is_uniform(period) or (length := self.number(period)) <= 0:
                return None
            if inner.period is not None:
                return inner if is_index else None
            low, high = self.span(inner)
            return (
                inner if low >= 0 and (is_index or high < length) else inner._replace(period=length)
            )
        factors: dict[int, int] = {}
        for term, count in polynomial.items():
            own = term[-1] if term and term[-1] >= FIRST_VARYING else 0
            rest = {term[: len(term) - bool(own)]: count}
            if not is_uniform(rest) or (own and self.ends(own) is None):
                return None
            factors[own] = factors.get(own, 0) + self.number(rest)
        made = Linear(factors.pop(0, 0), {unknown: n for unknown, n in factors.items() if n})
        return made if max(map(abs, self.span(made))) < _FAR else None

    def ends(self, unknown: int) -> tuple[int, int] | None:
        """Bound an id or a counter."""
        if (dim := unknown - FIRST_VARYING) < len(self.size):
            return 0, self.size[dim] - 1
        if (counter := self.indices.counters.get(unknown)) is None:
            return None
        start, stop = self.linear(counter.start), self.linear(counter.stop)
        if start is None or stop is None or start.period or stop.period:
            return None
        if counter.step > 0:
            return self.span(start)[0], self.span(stop)[1] - 1
        return self.span(stop)[0] + 1, self.span(start)[1]

    def span(self, linear: Linear) -> tuple[int, int]:
        """Bound it, before its period is applied."""
        low = high = linear.offset
        for unknown, factor in linear.factors.items():
            reaches = [factor * end for end in self.ends(unknown) or ()]
            low, high = low + min(reaches), high + max(reaches)
        return low, high

    def shift(self, polynomial: Polynomial) -> Shift | None:
        """See an index as one that is different for each id along one dimension."""
        linear, indices = self.linear(polynomial), self.indices
        if linear is None or list(linear.factors.values()) != [1]:
            return None
        [unknown], period = linear.factors, None
        while latest(polynomial) in indices.remainders:
            polynomial, period, _ = indices.remainders[latest(polynomial)]
        dim, offset = unknown - FIRST_VARYING, add(polynomial, {(unknown,): -1})
        if dim >= indices.ndim or not is_uniform(offset):
            return None
        if abs(linear.offset) <= _SMALL:
            offset = constant(linear.offset)
        if linear.period is None:
            return Shift(dim, key(offset), None)
        if period is None or not self.size[dim] <= linear.period == self.number(period):
            return None
        return Shift(
            dim, key(offset), key(indices.sizes[dim] if linear.period == self.size[dim] else period)
        )
