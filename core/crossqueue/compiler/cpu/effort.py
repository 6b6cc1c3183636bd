"""How hard LLVM may work on a kernel.

Its optimiser and its register allocator take time that grows with the square of a function's
branches, stores and live values. So each gets only kernels up to a weight at which that is a few
seconds, and what is left for heavier ones takes time in proportion to their size.
"""

from __future__ import annotations

from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.survey import is_folded, is_long_loop, rounds, waits
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.traversal import (
    bodies,
    expressions,
    operands,
    routines,
    subexpressions,
    walk,
)

MAX_VECTOR_WEIGHT = 6_000
MAX_OPTIMISED_WEIGHT = 24_000
MAX_VECTOR_LINES = 40_000
MAX_SELECTS = 5_000
"""LLVM's time for merging the registers of selects grows with the square of their number."""
_LINES_PER_GATHER = 160
_WEIGHTS = {
    **dict.fromkeys((ir.Loop, ir.For, ir.Atomic, ir.Foreign), 24),
    **dict.fromkeys((ir.Store, ir.Fence, ir.Barrier, ir.Collective), 8),
    **dict.fromkeys((ir.If, ir.Exit, ir.Combine), 4),
}
"""What a statement costs LLVM, where an operation costs 1."""


class Effort(NamedTuple):
    """The choices that trade a kernel's speed for the time that it takes to compile."""

    passes: tuple[str, ...]
    level: int
    vectors: bool = False
    unrolls: bool = False
    """Short loops are written out."""


FULL = Effort(("O2",), 2, vectors=True, unrolls=True)
ROLLED = FULL._replace(unrolls=False)
ON_TILES = ROLLED._replace(passes=("sroa", "instruction_combine", "simplify_cfg", "loop_rotate"))
"""Loops over tiles are written as they should run, so a whole pipeline would only cost time."""
LIGHT = Effort(("sroa", "simplify_cfg"), 1)
NONE = Effort((), 0)


def choose_effort(function: ir.Function) -> Effort:
    weights = [_weigh(routine.body, unrolled=True) for routine in routines(function.body)]
    # Each statement on tiles is a function of its own, and their times only add up.
    called = max(weights, default=0) if function.tile_shape else sum(weights)
    weight = _weigh(function.body, unrolled=False) + called
    if weight > MAX_OPTIMISED_WEIGHT:
        return NONE
    allowance = MAX_VECTOR_WEIGHT - _crossings(function.body)
    if weight > allowance:
        return LIGHT
    if function.tile_shape:
        return ON_TILES
    return FULL if _weigh(function.body, unrolled=True) + called <= allowance else ROLLED


def lower_effort(effort: Effort, text: str) -> Effort | None:
    """Give less effort, if the code came out far heavier than its weight said, as gathers do."""
    if not effort.vectors:
        return NONE if effort.passes and text.count(" = select ") > MAX_SELECTS else None
    if effort is ON_TILES:
        text = max(text.split("\ndefine "), key=len)
    gathers = text.count("llvm.masked.gather") + text.count("llvm.masked.scatter")
    return LIGHT if text.count("\n") + _LINES_PER_GATHER * gathers > MAX_VECTOR_LINES else None


def _weigh(body: list[ir.Stmt], unrolled: bool) -> int:
    total = 0
    for stmt in body:
        inside = sum(_weigh(part, unrolled) for part in bodies(stmt))
        if unrolled and isinstance(stmt, ir.For) and not (is_long_loop(stmt) or is_folded(stmt)):
            total += inside * len(rounds(stmt) or ())
        else:
            total += inside + _WEIGHTS.get(type(stmt), 0)
            total += sum(bool(operands(part)) for part in subexpressions(expressions(stmt)))
    return total


def _crossings(body: list[ir.Stmt]) -> int:
    """Count the values that live across each barrier, since vector code reloads them there."""
    barriers = list(filter(waits, walk(body)))
    if not barriers:
        return 0
    after = Liveness(body).after
    return sum(after[id(barrier)].bit_count() for barrier in barriers)
