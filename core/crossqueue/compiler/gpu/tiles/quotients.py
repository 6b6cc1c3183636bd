"""Exact division by what many elements share, through its reciprocal.

Given the rounded reciprocal, a product and two fused steps give the rounded quotient (Markstein,
1990), unless a step leaves the range of normal numbers. LLVM takes each reciprocal once.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import subexpressions, transformed

F32 = ir.Type.F32
_LEAST_DIVISOR, _GREATEST_DIVISOR, _LEAST_QUOTIENT = (
    ir.Const(F32, 2.0**exponent) for exponent in (-30, 60, -60)
)


class Quick(NamedTuple):
    routine: ir.Routine
    tests: tuple[ir.Routine, ...]
    """Its result is right where one of these holds. The first is cheaper, but fails for zeros."""


def by_reciprocals(routine: ir.Routine, shared: set[ir.Var]) -> Quick | None:
    """Rewrite the divisions by what depends only on some parameters, if there are any."""
    body: list[ir.Stmt] = []
    divisions: list[tuple[ir.Var, ir.Var, ir.Var]] = []

    def is_shared(expr: ir.Expr) -> bool:
        return all(part in shared for part in subexpressions([expr]) if isinstance(part, ir.Var))

    def held(expr: ir.Expr) -> ir.Var:
        body.append(ir.Assign(var := ir.Var(expr.type, f"step_{len(body)}q"), expr))
        return var

    def divided(expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Binary(ir.Type.F32, "div", a, b, freedom=""):
                if is_shared(b) and not is_shared(a):
                    a, b = held(a), held(b)
                    inverse = held(ir.Binary(F32, "div", ir.Const(F32, 1.0), b))
                    guess = held(ir.Binary(F32, "mul", a, inverse))
                    # With the signs this way round, a zero keeps its own.
                    excess = ir.Math(F32, "fma", (b, guess, ir.Unary(F32, "neg", a)))
                    quotient = ir.Math(F32, "fma", (ir.Unary(F32, "neg", excess), inverse, guess))
                    divisions.append((a, b, held(quotient)))
                    return divisions[-1][2]
        return expr

    for stmt in routine.body:
        if not isinstance(stmt, ir.Assign):
            return None
        made = transformed(stmt, divided)
        shared = shared | {stmt.var} if is_shared(stmt.value) else shared - {stmt.var}
        body.append(made)
    if not divisions:
        return None
    name, parameters, holds = routine.name, routine.parameters, ir.Var(ir.Type.BOOL, "holds_q")
    tests = (
        ir.Routine(f"{name}_test", parameters, [*body, ir.Assign(holds, test)], holds)
        for test in (_all_exact(divisions, takes_zero) for takes_zero in (False, True))
    )
    return Quick(ir.Routine(f"{name}_quick", parameters, body, routine.result), tuple(tests))


def _all_exact(divisions: list[tuple[ir.Var, ir.Var, ir.Var]], takes_zero: bool) -> ir.Expr:
    tests: list[ir.Expr] = []
    for a, b, quotient in divisions:
        # A step that overflows leaves NaN, which fails this too.
        holds: ir.Expr = ir.Compare("ge", ir.Unary(F32, "abs", quotient), _LEAST_QUOTIENT)
        if takes_zero:
            holds = ir.Binary(ir.Type.BOOL, "or", holds, ir.Compare("eq", a, ir.Const(F32, 0.0)))
        tests += ir.Compare("ge", b, _LEAST_DIVISOR), ir.Compare("le", b, _GREATEST_DIVISOR), holds
    return functools.reduce(functools.partial(ir.Binary, ir.Type.BOOL, "and"), tests)
