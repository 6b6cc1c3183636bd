"""Find the loads that a loop should make for several passes at once.

A division, a square root or a math function branches to a slow path, and an assembler moves no load
across that branch. Each pass of such a loop would then begin by waiting for memory.
"""

from __future__ import annotations

from collections.abc import Collection

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.tiling import cost_of, is_slow
from crossqueue.compiler.traversal import assigned, expressions, subexpressions, walk

PASSES = 4
_MAX_LOADS = 6
"""Each takes a register for every pass in a batch."""
_MAX_COST = 200
"""A heavier pass hides the wait by itself."""
_MAX_STEP = 2**20


def early_loads(loop: ir.For, written: Collection[str]) -> list[ir.Assign]:
    """List loads that each pass is sure to make, and whose places and values no pass changes."""
    statements = list(walk(loop.body))
    if any(isinstance(stmt, ir.Exit | ir.For | ir.Loop | ir.Foreign) for stmt in statements):
        return []
    if abs(loop.step) > _MAX_STEP or cost_of(loop.body) > _MAX_COST:
        return []
    if not any(map(is_slow, subexpressions(e for stmt in statements for e in expressions(stmt)))):
        return []
    changing = set(map(assigned, statements))

    def is_foreseen(load: ir.Load) -> bool:
        memory, parts = load.memory, list(subexpressions([load.offset]))
        variables = {part for part in parts if isinstance(part, ir.Var)}
        return (
            memory.space == "global"
            and not (memory.overlaps or memory.name in written)
            and not any(isinstance(part, ir.Load) for part in parts)
            and loop.var in variables
            and variables.isdisjoint(changing)
        )

    found = [
        stmt
        for stmt in loop.body
        if isinstance(stmt, ir.Assign) and isinstance(stmt.value, ir.Load)
        if is_foreseen(stmt.value)
    ]
    return found if len(found) <= _MAX_LOADS else []
