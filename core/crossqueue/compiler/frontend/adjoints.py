"""Calls of helpers that have their own derivative, in a kernel that is to be differentiated.

The helper is inlined, and its results then pass through a `Foreign` that stands for the rule. That
takes the differentiable inputs, the results, and whatever else the rule reads.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import parameters, statements
from crossqueue.compiler.frontend.conversion import common_kind, hold, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.ndarrays import elements
from crossqueue.compiler.frontend.unit import Scope, Unit, Variables, is_library
from crossqueue.compiler.frontend.values import (
    Array,
    ArrayValue,
    Compound,
    Literal,
    Mixed,
    Numeric,
    Record,
    Scalar,
    Static,
    Tuple,
    Value,
    describe,
    is_none,
    numeric,
)
from crossqueue.compiler.traversal import assigned, parts_of, touched, walk
from crossqueue.language.kernel import Func


class Rule(NamedTuple):
    """A helper's `adjoint`, translated for one call."""

    inputs: int
    seeds: tuple[ir.Var, ...]
    """One for each of the results."""
    reads: tuple[ir.Var, ...]
    body: list[ir.Stmt]
    gradients: tuple[ir.Expr | None, ...]
    """One for each of the inputs."""


class RuledHelpers:
    """Translates a unit's calls of helpers, and keeps the rules by their calls' `text`."""

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = {}
        self._is_in_rule = False

    def __call__(
        self, unit: Unit, helper: Func, arguments: list[Value], keywords: Variables, scope: Scope
    ) -> Value:
        if not is_library(helper):
            unit.guard(helper, "rule", helper.rule)
        if helper.rule is None or self._is_in_rule:
            return statements.inline(unit, helper, arguments, keywords, scope)
        self._is_in_rule = True
        try:
            return self._ruled(unit, helper, helper.rule, arguments, keywords, scope)
        finally:
            self._is_in_rule = False

    def _ruled(
        self,
        unit: Unit,
        helper: Func,
        rule: Func,
        arguments: list[Value],
        keywords: Variables,
        scope: Scope,
    ) -> Value:
        copies = {id(each): _copied(unit, each) for each in (*arguments, *keywords.values())}
        result = _copied(unit, statements.inline(unit, helper, arguments, keywords, scope))
        bound = parameters.bind(
            unit,
            helper,
            [copies[id(each)] for each in arguments],
            {name: copies[id(each)] for name, each in keywords.items()},
        )
        code = helper.function.__code__
        given = [bound[name] for name in code.co_varnames[: code.co_argcount]]
        given += [copies[id(each)] for each in arguments[code.co_argcount :]]
        named = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        seed, passed = (_with_floats(result, lambda x: unit.variable(x.type)) for _ in range(2))
        first, options = len(unit.memories), {name: bound[name] for name in named}
        with unit.inside([]) as body:
            made = statements.inline(unit, rule, [*given, seed], options, scope.child("rule"))
            wanted = given[0] if len(given) == 1 else Tuple(tuple(given))
            gradients = tuple(_matched(unit, helper, wanted, made))
        _require_pure(helper, body, unit.memories[first:])
        seeds, outputs = (
            [x for x in _floats(each) if isinstance(x, ir.Var)] for each in (seed, passed)
        )
        own = {*seeds, *map(assigned, walk(body))}
        used = itertools.chain(parts_of(body), filter(None, gradients))
        reads = tuple(dict.fromkeys(x for x in used if isinstance(x, ir.Var) and x not in own))
        inputs, text = _floats(wanted), f"rule {len(self.rules)}"
        self.rules[text] = Rule(len(inputs), tuple(seeds), reads, body, gradients)
        types = tuple(var.type for var in outputs)
        unit.costly += 1
        unit.body.append(
            ir.Foreign(None, "extern", text, (*inputs, *_floats(result), *reads), outputs=types)
        )
        unit.body += [ir.Output(var, number) for number, var in enumerate(outputs)]
        return passed


def _copied(unit: Unit, value: Value) -> Value:
    """Give a value as it is now, with each float of one type and in an atom."""
    if isinstance(value, Tuple | Record):
        return value.with_items(_copied(unit, item) for item in value.items)
    if isinstance(value, ArrayValue) or (
        isinstance(value, Array)
        and _is_inexact(value)
        and elements.small_shape(unit, value) is not None
    ):
        return elements.unwrapped(elements.load(unit, value))
    if isinstance(value, Mixed) and not any(
        isinstance(case.value, Static) for case in value.others
    ):
        value = scalar(unit, value, common_kind(value))
    return hold(unit, value)


def _is_inexact(value: Scalar | Array | ArrayValue) -> bool:
    return value.kind.is_float or value.kind.is_complex


def _with_floats(value: Value, change: Callable[[ir.Expr], ir.Expr]) -> Value:
    match value:
        case Tuple() | Record():
            return value.with_items([_with_floats(item, change) for item in value.items])
        case ArrayValue():
            items = [_with_floats(item, change) for item in value.elements.flat]
            return ArrayValue(value.kind, elements.arranged(items, value.elements.shape))
        case Scalar() if _is_inexact(value):
            return Scalar(value.kind, change(value.real), value.imag and change(value.imag))
    return value


def _floats(value: Value) -> list[ir.Expr]:
    found: list[ir.Expr] = []
    _with_floats(value, lambda part: found.append(part) or part)  # type: ignore[func-returns-value]
    return found


def _matched(unit: Unit, helper: Func, value: Value, gradient: Value) -> Iterator[ir.Expr | None]:
    """Give the part of a gradient that belongs to each of a value's floats."""
    if is_none(gradient) or isinstance(value, Literal | Static):
        yield from [None] * len(_floats(value))
    elif (
        isinstance(value, Compound)
        and isinstance(gradient, Compound)
        and len(value.items) == len(gradient.items)
    ):
        for pair in zip(value.items, gradient.items, strict=True):
            yield from _matched(unit, helper, *pair)
    elif isinstance(value, Scalar) and isinstance(gradient, Numeric):
        yield from _floats(hold(unit, scalar(unit, numeric(gradient, "a gradient"), value.kind)))
    elif (
        isinstance(value, ArrayValue)
        and (own := elements.value_of(unit, gradient).elements).shape == value.elements.shape
    ):
        for pair in zip(value.elements.flat, own.flat, strict=True):
            yield from _matched(unit, helper, *pair)
    else:
        raise Refusal(
            f"the adjoint of {helper.name} gives {describe(gradient)} as the gradient of "
            f"{describe(value)}",
            "have it return one gradient like each argument, or None where there is none. An array "
            "that is too large to be a value has none: pass its elements",
        )


def _require_pure(helper: Func, body: list[ir.Stmt], own: list[ir.Memory]) -> None:
    for stmt in walk(body):
        loads = touched(stmt.value) if isinstance(stmt, ir.Assign) else ()
        others = [*touched(stmt), *(memory for memory in loads if memory.space == "private")]
        if isinstance(stmt, ir.Combine) or any(memory not in own for memory in others):
            raise Refusal(
                f"the adjoint of {helper.name} writes an array, or reads a private one, that it "
                "did not make",
                "have it only compute the gradients, and return them",
            )
