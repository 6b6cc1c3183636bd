"""Rewrite index arithmetic in 32 bits wherever that gives the same answer.

A GPU's integers are 32 bits wide, so each 64-bit step takes two instructions and two registers.
In the result an offset, an `Id` and a `For`'s variable may be int32.
"""

from __future__ import annotations

from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.ir import Type
from crossqueue.compiler.ranges import LOWEST, Ranges, fit
from crossqueue.compiler.traversal import mapped, operands, with_operands

_RING_OPERATIONS = ("add", "sub", "mul")


def narrow(function: ir.Function) -> ir.Function:
    return replace(function, body=_Narrowing(function).body(function.body))


class _Narrowing:
    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._bounds = Ranges.within(function)
        self._counters: dict[str, ir.Var] = {}

    def body(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        return [self._statement(stmt) for stmt in body]

    def _statement(self, stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Store(memory, offset, value):
                return ir.Store(memory, self._offset(memory, offset), self._same(value))
            case ir.Atomic():
                return replace(
                    stmt,
                    offset=self._offset(stmt.memory, stmt.offset),
                    value=self._same(stmt.value),
                    expected=stmt.expected and self._same(stmt.expected),
                )
            case ir.For():
                return self._count(stmt)
            case ir.Collective():
                source = stmt.source and self._low(stmt.source)
                return replace(stmt, value=self._same(stmt.value), source=source)
            case _:
                return mapped(with_operands(stmt, self._same), self.body)

    def _count(self, loop: ir.For) -> ir.For:
        if fit(self._bounds.of(loop.start), self._bounds.of(loop.stop), (loop.step, loop.step)):
            var, rewrite = ir.Var(Type.I32, loop.var.name), self._low
        else:
            var, rewrite = loop.var, self._same
        start, stop = rewrite(loop.start), rewrite(loop.stop)
        self._counters[var.name] = var
        return ir.For(loop.label, var, start, stop, loop.step, self.body(loop.body))

    def _offset(self, memory: ir.Memory, offset: ir.Expr) -> ir.Expr:
        if memory.space == "global" and not self._function.small:
            return self._same(offset)
        narrowed = self._low(offset)
        if isinstance(offset, ir.Binary) and isinstance(narrowed, ir.Binary) and offset.op == "add":
            # A valid offset less an index fits too. Saying that the sum cannot wrap lets a loop
            # over that index step a pointer.
            sides = (offset.left, offset.right)
            if any(self._bounds.fits(side) and self._bounds.of(side)[0] >= 0 for side in sides):
                return replace(narrowed, exact=True)
        return narrowed

    def _same(self, expr: ir.Expr) -> ir.Expr:
        """Give an expression with the same type and value."""
        match expr:
            case ir.Var(name=name):
                counter = self._counters.get(name, expr)
                return expr if counter.type is expr.type else ir.Cast(expr.type, counter)
            case ir.Binary() if self._bounds.is_narrow(expr):
                return ir.Cast(Type.I64, self._low(expr))
            case ir.Compare(op, left, right):
                rewrite = (
                    self._low
                    if self._bounds.fits(left) and self._bounds.fits(right)
                    else self._same
                )
                return ir.Compare(op, rewrite(left), rewrite(right))
            case ir.Cast(type, value) if type.is_float and self._bounds.fits(value):
                return ir.Cast(type, self._low(value))
            case ir.Load(type, memory, offset):
                return ir.Load(type, memory, self._offset(memory, offset))
            case _:
                return with_operands(expr, self._same) if operands(expr) else expr

    def _low(self, expr: ir.Expr) -> ir.Expr:
        """Give an int64's lower half, as an int32."""
        match expr:
            case ir.Const(value=value):
                return ir.Const(Type.I32, (int(value) - LOWEST) % 2**32 + LOWEST)
            case ir.Id() | ir.Slot():
                return replace(expr, type=Type.I32)
            case ir.Binary(_, op, left, right) if op in _RING_OPERATIONS or self._bounds.is_narrow(
                expr
            ):
                exact = self._bounds.is_narrow(expr)
                return ir.Binary(Type.I32, op, self._low(left), self._low(right), exact)
        wide = self._same(expr)
        if isinstance(wide, ir.Cast) and wide.value.type is Type.I32:
            return wide.value
        return ir.Cast(Type.I32, wide)
