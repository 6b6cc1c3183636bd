"""A map's routine, applied to each of a thread's elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.frame import Frame, word
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value, constant
from crossqueue.compiler.traversal import subexpressions, transformed

Call: TypeAlias = Callable[[ir.Routine, list[Value]], Value]

_SHARERS = 4
"""So many elements must have one divisor, for its reciprocal to be worth taking."""
_BATCH = 16
_REACH = 60
"""With both sides within so many powers of two from 1, no step of a quotient leaves the range."""


def mapped(
    frame: Frame, call: Call, routine: ir.Routine, rows: Sequence[tuple[Value, ...]]
) -> list[Value]:
    """Give a routine's result for each row of arguments."""
    type = routine.result.type
    match routine.body:
        case []:
            return [row[routine.parameters.index(routine.result)] for row in rows]
        case [ir.Assign(_, ir.Const(_, number))]:
            return [constant(type, number)] * len(rows)
        # Some targets round two numbers in one instruction.
        case [*rest, ir.Assign(var, ir.Cast(_, wide))] if (
            var == routine.result
            and type in frame.out.module.features.halves
            and wide.type is Type.F32
        ):
            result = ir.Var(Type.F32, f"{var.name}_wide")
            routine = ir.Routine(
                routine.name, routine.parameters, [*rest, ir.Assign(result, wide)], result
            )
    plain = functools.cache(lambda row: call(routine, [*row]))
    columns = zip(routine.parameters, zip(*rows, strict=True), strict=True)
    shared = {var for var, values in columns if _SHARERS * len(set(values)) <= len(rows)}
    quick = _by_reciprocals(routine, shared) if len(set(rows)) == len(rows) else None
    results: list[Value] = []
    for first in range(0, len(rows), _BATCH):
        batch = rows[first : first + _BATCH]
        values = _either(frame, call, routine, *quick, batch) if quick else list(map(plain, batch))
        if routine.result.type is not type:
            pairs = (ops.vector(frame.out, values[n : n + 2]) for n in range(0, len(values), 2))
            values = [
                each for pair in pairs for each in ops.lanes(frame.out, cast(frame.out, pair, type))
            ]
        results += values
    return results


def _either(
    frame: Frame,
    call: Call,
    plain: ir.Routine,
    quick: ir.Routine,
    test: ir.Routine,
    rows: Sequence[tuple[Value, ...]],
) -> list[Value]:
    """Use the quick routine, unless the test fails for some row."""
    cells = [frame.cell(plain.result.type, call(quick, [*row])) for row in rows]
    holds = functools.reduce(
        functools.partial(frame.apply, "and"), (call(test, [*row]) for row in rows)
    )
    with frame.when(ops.unary(frame.out, "not", holds)):
        # To keep this rare code short, it loops while the rows rotate through its registers.
        columns = [[*column] for column in zip(*rows, strict=True)]
        moving = {
            n: [frame.cell(v.type, v) for v in each]
            for n, each in enumerate(columns)
            if len(set(each)) > 1
        }
        with frame.stride(word(0), word(len(rows)), word(1)):
            row = [
                frame.get(moving[n][0]) if n in moving else each[0]
                for n, each in enumerate(columns)
            ]
            frame.set(cells[0], call(plain, row))
            for ring in (cells, *moving.values()):
                values = list(map(frame.get, ring))
                for cell, value in zip(ring, values[1:] + values[:1], strict=True):
                    frame.set(cell, value)
    return list(map(frame.get, cells))


def _by_reciprocals(
    routine: ir.Routine, shared: set[ir.Var]
) -> tuple[ir.Routine, ir.Routine] | None:
    """Give a routine that divides quickly by what many elements share, and its test.

    Given the rounded reciprocal, a product and two fused steps give the rounded quotient
    (Markstein, 1990). LLVM then takes each reciprocal once.
    """
    body: list[ir.Stmt] = []
    tests: list[ir.Expr] = []

    def is_shared(expr: ir.Expr) -> bool:
        return all(part in shared for part in subexpressions([expr]) if isinstance(part, ir.Var))

    def held(expr: ir.Expr) -> ir.Var:
        body.append(ir.Assign(var := ir.Var(expr.type, f"step_{len(body)}q"), expr))
        return var

    def divided(expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Binary(Type.F32, "div", a, b, freedom="") if is_shared(b) and not is_shared(a):
                a, b = held(a), held(b)
                inverse = held(ir.Binary(Type.F32, "div", ir.Const(Type.F32, 1.0), b))
                guess = held(ir.Binary(Type.F32, "mul", a, inverse))
                # With the signs this way round, a zero keeps its own.
                excess = ir.Math(Type.F32, "fma", (b, guess, ir.Unary(Type.F32, "neg", a)))
                tests.extend(_in_reach(a, b))
                return ir.Math(Type.F32, "fma", (ir.Unary(Type.F32, "neg", excess), inverse, guess))
        return expr

    for stmt in routine.body:
        if not isinstance(stmt, ir.Assign):
            return None
        shared = shared | {stmt.var} if is_shared(stmt.value) else shared - {stmt.var}
        body.append(transformed(stmt, divided))
    if not tests:
        return None
    quick = ir.Routine(f"{routine.name}_quick", routine.parameters, body[:], routine.result)
    holds = held(functools.reduce(functools.partial(ir.Binary, Type.BOOL, "and"), tests))
    return quick, ir.Routine(f"{routine.name}_test", routine.parameters, body, holds)


def _in_reach(a: ir.Var, b: ir.Var) -> list[ir.Expr]:
    low, high = (ir.Const(Type.F32, 2.0**n) for n in (-_REACH, _REACH))
    size = ir.Unary(Type.F32, "abs", a)
    is_zero = ir.Compare("eq", a, ir.Const(Type.F32, 0.0))
    return [
        ir.Compare("ge", b, low),
        ir.Compare("le", b, high),
        ir.Binary(Type.BOOL, "or", ir.Compare("ge", size, low), is_zero),
        ir.Compare("le", size, high),
    ]
