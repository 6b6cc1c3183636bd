"""Math functions and routines: which are the target's own, which are called and which inlined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.builder import IrBuilder
from crossqueue.compiler.target import Target
from crossqueue.compiler.traversal import assigned, parts_of, renamed, walk

Library: TypeAlias = Callable[[str, ir.Type], ir.Routine]
"""Gives the portable form of a math function."""

_MAX_INLINED = 400
"""The statements that repeated copies may add, where a target has the choice."""


def is_approximated(target: Target, name: str, expr: ir.Math | ir.Binary | ir.Unary) -> bool:
    return expr.freedom == "fast" and expr.type is ir.Type.F32 and name in target.approximations


class Routines:
    """The routines that one kernel needs."""

    def __init__(self, target: Target, library: Library, body: list[ir.Stmt]) -> None:
        self._target = target
        self._library = library
        self._counts: Counter[ir.Routine] = Counter()
        self._inlines = True
        if target.calls_routines:
            self._inlines = self._count(body) - sum(map(_size, self._counts)) <= _MAX_INLINED

    def of(self, expr: ir.Expr) -> ir.Routine | None:
        """Give the routine that computes an expression from its arguments, if one is needed."""
        if type(expr) is ir.Call:
            return expr.routine
        target = self._target
        if type(expr) is not ir.Math or expr.name == "fma" or expr.name in target.math:
            return None
        if target.interprets or is_approximated(target, expr.name, expr):
            return None
        return self._library(expr.name, expr.type)

    def _count(self, body: list[ir.Stmt]) -> int:
        """Count the calls, and give the statements that inlining them would add at the least."""
        total = 0
        for routine in filter(None, map(self.of, parts_of(body))):
            self._counts[routine] += 1
            total += _size(routine) + self._count(routine.body)
        return total

    def is_inlined(self, routine: ir.Routine) -> bool:
        return self._inlines or self._counts[routine] == 1


def inline(out: IrBuilder, routine: ir.Routine, arguments: tuple[ir.Expr, ...]) -> ir.Expr:
    """Write a copy of a routine's body, and give its result."""
    variables = (*routine.parameters, *filter(None, map(assigned, walk(routine.body))))
    suffix = out.name("")
    names = {var: ir.Var(var.type, var.name + suffix) for var in variables}
    for parameter, argument in zip(routine.parameters, arguments, strict=True):
        out.emit(ir.Assign(names[parameter], argument))
    out.body += renamed(routine.body, names, suffix)
    return names[routine.result]


def _size(routine: ir.Routine) -> int:
    return sum(1 for _ in walk(routine.body))
