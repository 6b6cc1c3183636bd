"""What a kernel holds, as far as that decides the shape of its code."""

import functools
import math
import sys
from collections import Counter

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import (
    assigned,
    bodies,
    expressions,
    operands,
    orders,
    subexpressions,
    usual,
    walk,
)

MAX_UNROLLED_SIZE = 400
FOLDED = "dimension."
"""How the label begins, of a loop over one of the range's own dimensions."""
_LOOPS = ir.Loop | ir.For | ir.TileStmt


class CpuFacts:
    """The facts of a body of statements."""

    def __init__(self, body: list[ir.Stmt]) -> None:
        self.body = body
        self.statements = list(walk(body))
        parts = list(subexpressions(e for stmt in self.statements for e in expressions(stmt)))
        leaves = ir.Const | ir.Var | ir.Slot | ir.Id
        self.operations = [part for part in parts if not isinstance(part, leaves)]
        self.size = len(self.operations) + sum(
            not isinstance(stmt, ir.Assign) for stmt in self.statements
        )
        self.read = {part for part in parts if isinstance(part, ir.Var)}
        self.assignments = Counter(assigned(stmt) for stmt in self.statements)
        self.foreign = [stmt for stmt in self.statements if isinstance(stmt, ir.Foreign)]
        self.lent = frozenset(
            argument[0].name
            for stmt in self.foreign
            for argument in stmt.arguments
            if isinstance(argument, tuple)
        )
        """The memories whose addresses foreign code gets."""
        self.accessed = self.lent | {
            use.memory.name
            for use in (*self.statements, *parts)
            if isinstance(use, ir.Load | ir.Store | ir.TileLoad | ir.TileStore)
        }
        """The memories that are touched in any way but atomically."""
        self.orders = any(map(orders, self.statements))
        """Others may be meant to see its writes, or it theirs, while it runs."""
        self.has_loops = any(isinstance(stmt, _LOOPS) for stmt in self.statements)
        self.may_spin = any(
            isinstance(inner, ir.Atomic) and inner.result in self.read
            for loop in self.statements
            if isinstance(loop, ir.Loop)
            for inner in walk(loop.body)
        )
        """A loop may wait for a lock, which a lane that has left it must be able to give back."""
        self.has_float64 = any(part.type is ir.Type.F64 for part in self.operations)
        compared = Counter(
            part.left.type for part in self.operations if isinstance(part, ir.Compare)
        )
        self.mask_bits = 64 if compared[ir.Type.F64] > compared[ir.Type.F32] else 32
        """The width of the lanes that most conditions come from."""
        self.has_subgroups = any(map(is_subgroup_step, self.statements))
        self.has_barriers = any(map(waits, self.statements))

    @functools.cached_property
    def usual(self) -> "CpuFacts":
        """The facts without the rare branches, for choices that concern only speed."""
        is_all = not any(isinstance(stmt, ir.If) and stmt.rare for stmt in self.statements)
        return self if is_all else CpuFacts(usual(self.body))


def is_subgroup_step(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Collective) and stmt.kind.startswith("subgroup")


def waits(stmt: ir.Stmt) -> bool:
    """Say whether a statement itself waits for the whole group."""
    return isinstance(stmt, ir.Barrier | ir.Collective) and not is_subgroup_step(stmt)


def temporaries(survey: CpuFacts) -> set[str]:
    """Name the variables that one `Assign` gives a value, which only the rest of its list reads.

    No barrier comes between, so the value can stay in the register that it was computed in.
    """
    found: set[str] = set()
    strays: set[str] = set()
    visible: set[str] = set()

    def visit(body: list[ir.Stmt]) -> None:
        own = []
        for stmt in body:
            if survey.has_barriers and any(map(waits, walk([stmt]))):
                visible.clear()
            parts = subexpressions(expressions(stmt))
            strays.update({part.name for part in parts if isinstance(part, ir.Var)} - visible)
            for inner in bodies(stmt):
                visit(inner)
            if isinstance(stmt, ir.Assign) and survey.assignments[stmt.var] == 1:
                own.append(stmt.var.name)
                visible.add(stmt.var.name)
        found.update(own)
        visible.difference_update(own)

    visit(survey.body)
    return found - strays


def rounds(loop: ir.For) -> range | None:
    """Give a loop's counts, if its bounds are constants and a Python range can be measured."""
    if isinstance(loop.start, ir.Const) and isinstance(loop.stop, ir.Const):
        start, stop = int(loop.start.value), int(loop.stop.value)
        return range(start, stop, loop.step) if abs(stop - start) <= sys.maxsize else None
    return None


def is_folded(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.label.startswith(FOLDED)


def is_long_loop(stmt: ir.Stmt) -> bool:
    """Say whether this stays a loop. A short one is written out, and LLVM unrolls none."""
    if not isinstance(stmt, ir.Loop | ir.For) or is_folded(stmt):
        return False
    return most_operations([stmt]) > MAX_UNROLLED_SIZE or any(map(waits, walk(stmt.body)))


def most_operations(body: list[ir.Stmt]) -> float:
    """Bound the steps that one work-item takes, or give infinity."""
    total = 0.0
    for stmt in body:
        if isinstance(stmt, ir.Loop | ir.Foreign):
            return math.inf
        inside = 1 + sum(map(most_operations, bodies(stmt)))
        if isinstance(stmt, ir.For):
            counts = rounds(stmt)
            inside *= math.inf if counts is None else max(1, len(counts))
        total += inside + _steps_on_tiles(stmt)
        if isinstance(stmt, ir.Combine) and isinstance(stmt.reduction.op, ir.Fold):
            total += most_operations(stmt.reduction.op.step.body)
        for part in subexpressions(expressions(stmt)):
            total += (
                most_operations(part.routine.body)
                if type(part) is ir.Call
                else bool(operands(part))
            )
    return total


def _steps_on_tiles(stmt: ir.Stmt) -> float:
    match stmt:
        case ir.TileLoad() | ir.TileStore():
            return math.prod(stmt.shape)
        case ir.TileMap():
            return (1 + most_operations(stmt.routine.body)) * (1 << stmt.tile.bits)
        case ir.TileFold():
            return 1 << len(stmt.value.bits)
        case ir.TileProduct():
            return 1 << (stmt.tile.bits + stmt.depth_bits)
    return 0
