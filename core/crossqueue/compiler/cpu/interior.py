"""A kernel as it is between a row's ends, where its tests for those ends have known answers.

A stencil's `if 0 < j < n - 1` costs a mask for each vector, and is true for all but two of them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Lanes, index
from crossqueue.compiler.cpu.survey import CpuFacts
from crossqueue.compiler.cpu.values import read_slot
from crossqueue.compiler.ir import Type
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.traversal import mapped, transformed

MAX_MARGIN = 64
"""A constant that is further from 0 is not taken for a row's end."""

_TRUE_IF_LESS = {"lt", "le", "ne"}
_TRUE_IF_GREATER = {"gt", "ge", "ne"}


class _Sum(NamedTuple):
    """An int64 that is a small constant, plus the column, a slot or nothing."""

    base: ir.Id | ir.Slot | None
    offset: int


class Interior:
    """The columns above each constant, and below each argument, that the column is compared to."""

    def __init__(self, function: ir.Function, survey: CpuFacts, liveness: Liveness) -> None:
        self._column = ir.Id("global", function.ndim - 1)
        self._settled = {var for var, count in survey.assignments.items() if count == 1}
        self._settled -= set(liveness.members(liveness.at_entry))
        self._sums: dict[ir.Var, _Sum | None] = {}
        self._constants: dict[ir.Var, ir.Const] = {}
        self._first = 0
        self._stops: dict[tuple[int, int], None] = {}
        self.differs = False
        self.function = replace(function, body=self._simplified(function.body))

    def columns(self, out: Lanes) -> tuple[Value, Value]:
        """Give the first column for which `function` may stand in, and the one after the last."""
        stop = read_slot(out, self._column.dim)
        for slot, offset in self._stops:
            # Clamping keeps the sum from wrapping, and adds no column.
            limit = out.math("max", read_slot(out, slot), -MAX_MARGIN * 2)
            limit = out.math("min", limit, out.math("add", stop, MAX_MARGIN * 2))
            stop = out.math("min", stop, out.math("add", limit, offset))
        return index(self._first), stop

    def _simplified(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        result = []
        for original in body:
            result.append(stmt := mapped(transformed(original, self._answered), self._simplified))
            if isinstance(stmt, ir.Assign) and stmt.var in self._settled:
                self._sums[stmt.var] = self._sum(stmt.value)
                if isinstance(value := self._value(stmt.value), ir.Const):
                    self._constants[stmt.var] = value
        return result

    def _answered(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Compare() if (less := self._order(expr.left, expr.right)) is not None:
                return ir.Const(Type.BOOL, expr.op in (_TRUE_IF_LESS if less else _TRUE_IF_GREATER))
            case ir.Binary(op="min" | "max"):
                if (less := self._order(expr.left, expr.right)) is not None:
                    return expr.left if less == (expr.op == "min") else expr.right
            case ir.Select() if isinstance(condition := self._value(expr.condition), ir.Const):
                return expr.if_true if condition.value else expr.if_false
        return expr

    def _order(self, first: ir.Expr, second: ir.Expr) -> bool | None:
        """Narrow the interior until two values differ in it, and say if the first is the less."""
        left, right = self._sum(first), self._sum(second)
        if not (left and right) or (left.base == self._column) == (right.base == self._column):
            return None
        column, end = (left, right) if left.base == self._column else (right, left)
        if isinstance(end.base, ir.Slot):
            if end.offset > 0 and not end.base.extent:
                return None  # The sum may wrap.
            self._stops[end.base.index, end.offset - column.offset] = None
        else:
            self._first = max(self._first, end.offset - column.offset + 1)
        self.differs = True
        return (column is left) == (end.base is not None)

    def _value(self, expr: ir.Expr) -> ir.Expr:
        return self._constants.get(expr, expr) if isinstance(expr, ir.Var) else expr

    def _sum(self, expr: ir.Expr) -> _Sum | None:
        found = None
        match expr:
            case ir.Var():
                return self._sums.get(expr)
            case ir.Const(type=Type.I64):
                found = _Sum(None, int(expr.value))
            case ir.Slot(type=Type.I64):
                return _Sum(expr, 0)
            case ir.Id() if expr == self._column:
                return _Sum(expr, 0)
            case ir.Binary(op="add" | "sub", right=ir.Const(value=step)):
                if inner := self._sum(expr.left):
                    offset = inner.offset + (int(step) if expr.op == "add" else -int(step))
                    found = _Sum(inner.base, offset)
        return found if found and abs(found.offset) <= MAX_MARGIN else None
