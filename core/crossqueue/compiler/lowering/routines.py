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

_LONG_IN_FLOAT32 = frozenset({"sin", "cos", "tan", "pow", "fmod"})
_OWN_SIZE = 100
"""About the statements in a target's own form of those, or of any float64 function."""


def is_approximated(target: Target, name: str, expr: ir.Math | ir.Binary | ir.Unary) -> bool:
    return expr.freedom == "fast" and expr.type is ir.Type.F32 and name in target.approximations


class Routines:
    """The routines that one kernel needs."""

    def __init__(self, target: Target, library: Library, body: list[ir.Stmt]) -> None:
        self._target = target
        self._library = library
        self._counts: Counter[ir.Routine] = Counter()
        self._wrappers: dict[tuple[str, ir.Type], ir.Routine] = {}
        self._inlines = True
        if target.max_inlined is not None:
            added = self._count(body) - sum(map(self._size, self._counts))
            self._inlines = added <= target.max_inlined

    def of(self, expr: ir.Expr) -> ir.Routine | None:
        """Give the routine that computes an expression from its arguments, if one is needed."""
        routine = self._routine(expr)
        return None if routine and self.is_own(routine) and self.is_inlined(routine) else routine

    def _routine(self, expr: ir.Expr) -> ir.Routine | None:
        if type(expr) is ir.Call:
            return expr.routine
        target = self._target
        if type(expr) is not ir.Math or expr.name == "fma":
            return None
        if target.interprets or is_approximated(target, expr.name, expr):
            return None
        if expr.name not in target.math:
            return self._library(expr.name, expr.type)
        if expr.type is ir.Type.F32 and expr.name not in _LONG_IN_FLOAT32:
            return None
        return self._wrappers.setdefault((expr.name, expr.type), _wrapper(expr))

    def is_own(self, routine: ir.Routine) -> bool:
        """Say whether a routine only wraps a function of the target's, and so is lowered."""
        return self._wrappers.get((routine.name, routine.result.type)) is routine

    def _size(self, routine: ir.Routine) -> int:
        return _OWN_SIZE if self.is_own(routine) else sum(1 for _ in walk(routine.body))

    def _count(self, body: list[ir.Stmt], copies: int = 1) -> int:
        """Count the calls in so many copies of a body, and give the statements that inlining them
        would add at the least.
        """
        total = 0
        for routine, calls in Counter(filter(None, map(self._routine, parts_of(body)))).items():
            self._counts[routine] += copies * calls
            total += copies * calls * self._size(routine)
            total += self._count([] if self.is_own(routine) else routine.body, copies * calls)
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


def _wrapper(call: ir.Math) -> ir.Routine:
    parameters = tuple(ir.Var(call.type, f"x_{n}") for n in range(len(call.arguments)))
    result = ir.Var(call.type, "result")
    body: list[ir.Stmt] = [ir.Assign(result, ir.Math(call.type, call.name, parameters))]
    return ir.Routine(call.name, parameters, body, result)
