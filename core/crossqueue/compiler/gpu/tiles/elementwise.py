"""A map's routine, applied to each of a thread's elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.frame import Frame, word
from crossqueue.compiler.gpu.tiles.quotients import Quick, by_reciprocals
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value, constant

Call: TypeAlias = Callable[[ir.Routine, list[Value]], Value]

_SHARERS = 4
"""So many elements must have one divisor, for its reciprocal to be worth taking."""
_BATCH = 8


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
    quick = by_reciprocals(routine, shared) if len(set(rows)) == len(rows) else None
    results: list[Value] = []
    for first in range(0, len(rows), _BATCH):
        batch = rows[first : first + _BATCH]
        values = _either(frame, call, routine, quick, batch) if quick else list(map(plain, batch))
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
    quick: Quick,
    rows: Sequence[tuple[Value, ...]],
) -> list[Value]:
    """Use the quick routine, unless each of its tests fails for some row."""
    cells = [frame.cell(plain.result.type, call(quick.routine, [*row])) for row in rows]
    with ExitStack() as doubts:
        for test in quick.tests:
            found = (call(test, [*row]) for row in rows)
            holds = functools.reduce(functools.partial(frame.apply, "and"), found)
            doubts.enter_context(frame.when(ops.unary(frame.out, "not", holds)))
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
