"""Rewrite index arithmetic in 32 bits wherever that gives the same answer.

A GPU's integers are 32 bits wide, so each 64-bit step takes two instructions and two registers.
In the result an offset, an `Id` and a `For`'s variable may be int32.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.operations import integer_limits
from crossqueue.compiler.traversal import assigned, walk

Bounds: TypeAlias = tuple[int, int]

_LOWEST, _HIGHEST = integer_limits(Type.I32)
_ANY = integer_limits(Type.I64)
_RING_OPERATIONS = ("add", "sub", "mul")


def narrow(function: ir.Function) -> ir.Function:
    return replace(function, body=_Narrowing(function).body(function.body))


def _fit(*bounds: Bounds) -> bool:
    return all(low >= _LOWEST and high <= _HIGHEST for low, high in bounds)


class _Narrowing:
    def __init__(self, function: ir.Function) -> None:
        self._function = function
        targets = (assigned(stmt) for stmt in walk(function.body))
        self._assignments = Counter(var.name for var in targets if var is not None)
        self._variables: dict[str, Bounds] = {}
        self._counters: dict[str, ir.Var] = {}
        # By id, since hashing an expression visits all of it. The function keeps each alive.
        self._bounds: dict[int, Bounds] = {}

    def body(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        return [self._statement(stmt) for stmt in body]

    def _statement(self, stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Assign(var, value):
                result = ir.Assign(var, self._same(value))
                if var.type is Type.I64 and self._assignments[var.name] == 1:
                    low, high = self._bounds_of(value)
                    self._variables[var.name] = min(low, 0), max(high, 0)
                return result
            case ir.Store(memory, offset, value):
                return ir.Store(memory, self._offset(memory, offset), self._same(value))
            case ir.Atomic():
                return replace(
                    stmt,
                    offset=self._offset(stmt.memory, stmt.offset),
                    value=self._same(stmt.value),
                    expected=stmt.expected and self._same(stmt.expected),
                )
            case ir.Combine():
                return replace(stmt, value=self._same(stmt.value))
            case ir.If(condition, then, otherwise):
                return ir.If(self._same(condition), self.body(then), self.body(otherwise))
            case ir.Block() | ir.Loop():
                return replace(stmt, body=self.body(stmt.body))
            case ir.For():
                return self._count(stmt)
            case ir.Collective():
                source = stmt.source and self._low(stmt.source)
                return replace(stmt, value=self._same(stmt.value), source=source)
            case ir.Foreign():
                arguments = tuple(
                    (part[0], self._same(part[1])) if isinstance(part, tuple) else self._same(part)
                    for part in stmt.arguments
                )
                return replace(stmt, arguments=arguments)
            case _:
                return stmt

    def _count(self, loop: ir.For) -> ir.For:
        starts, stops = self._bounds_of(loop.start), self._bounds_of(loop.stop)
        if _fit(starts, stops, (loop.step, loop.step)):
            var, rewrite = ir.Var(Type.I32, loop.var.name), self._low
        else:
            var, rewrite = loop.var, self._same
        start, stop = rewrite(loop.start), rewrite(loop.stop)
        self._counters[var.name] = var
        low, high = (starts[0], stops[1] - 1) if loop.step > 0 else (stops[0] + 1, starts[1])
        self._variables[var.name] = min(low, high), max(low, high)
        return ir.For(loop.label, var, start, stop, loop.step, self.body(loop.body))

    def _offset(self, memory: ir.Memory, offset: ir.Expr) -> ir.Expr:
        if memory.space == "global" and not self._function.small:
            return self._same(offset)
        narrowed = self._low(offset)
        if isinstance(offset, ir.Binary) and isinstance(narrowed, ir.Binary) and offset.op == "add":
            # A valid offset less an index fits too. Saying that the sum cannot wrap lets a loop
            # over that index step a pointer.
            sides = (offset.left, offset.right)
            if any(self._fits(side) and self._bounds_of(side)[0] >= 0 for side in sides):
                return replace(narrowed, exact=True)
        return narrowed

    def _same(self, expr: ir.Expr) -> ir.Expr:
        """Give an expression with the same type and value."""
        match expr:
            case ir.Var(name=name):
                counter = self._counters.get(name, expr)
                return expr if counter.type is expr.type else ir.Cast(expr.type, counter)
            case ir.Binary() if self._is_narrow(expr):
                return ir.Cast(Type.I64, self._low(expr))
            case ir.Binary(type, op, left, right, exact):
                return ir.Binary(type, op, self._same(left), self._same(right), exact)
            case ir.Compare(op, left, right):
                rewrite = self._low if self._fits(left) and self._fits(right) else self._same
                return ir.Compare(op, rewrite(left), rewrite(right))
            case ir.Cast(type, value) if type.is_float and self._fits(value):
                return ir.Cast(type, self._low(value))
            case ir.Unary() | ir.Cast() | ir.Bitcast():
                return replace(expr, value=self._same(expr.value))
            case ir.Select(type, condition, if_true, if_false):
                return ir.Select(type, *map(self._same, (condition, if_true, if_false)))
            case ir.Math(type, name, arguments):
                return ir.Math(type, name, tuple(map(self._same, arguments)))
            case ir.Load(type, memory, offset):
                return ir.Load(type, memory, self._offset(memory, offset))
            case _:
                return expr

    def _low(self, expr: ir.Expr) -> ir.Expr:
        """Give an int64's lower half, as an int32."""
        match expr:
            case ir.Const(value=value):
                return ir.Const(Type.I32, (int(value) - _LOWEST) % 2**32 + _LOWEST)
            case ir.Id() | ir.Slot():
                return replace(expr, type=Type.I32)
            case ir.Binary(_, op, left, right) if op in _RING_OPERATIONS or self._is_narrow(expr):
                exact = self._is_narrow(expr)
                return ir.Binary(Type.I32, op, self._low(left), self._low(right), exact)
        wide = self._same(expr)
        if isinstance(wide, ir.Cast) and wide.value.type is Type.I32:
            return wide.value
        return ir.Cast(Type.I32, wide)

    def _fits(self, expr: ir.Expr) -> bool:
        return expr.type is Type.I64 and _fit(self._bounds_of(expr))

    def _is_narrow(self, expr: ir.Binary) -> bool:
        """Say whether the same operation on int32 gives the same number."""
        if not (self._fits(expr) and self._fits(expr.left) and self._fits(expr.right)):
            return False
        return expr.op not in ("shl", "shr") or self._bounds_of(expr.right)[1] < 32

    def _bounds_of(self, expr: ir.Expr) -> Bounds:
        if isinstance(expr, ir.Var):
            return self._variables.get(expr.name, _ANY)
        if id(expr) not in self._bounds:
            low, high = self._find_bounds(expr)
            wraps = low < _ANY[0] or high > _ANY[1]
            self._bounds[id(expr)] = _ANY if wraps else (low, high)
        return self._bounds[id(expr)]

    def _find_bounds(self, expr: ir.Expr) -> Bounds:
        function = self._function
        longest = _HIGHEST if function.small else _ANY[1]
        match expr:
            case ir.Const(value=value):
                return int(value), int(value)
            case ir.Slot(extent=True):
                return 0, longest
            case ir.Id(kind, dim):
                group = function.local_size[dim] if function.local_size else 1
                counts = {"global": longest, "local": group, "group": longest // group}
                return 0, counts[kind] - 1
            case ir.Cast(value=value) if value.type is Type.BOOL:
                return 0, 1
            case ir.Cast(value=value) if value.type.is_integer:
                return integer_limits(value.type)
            case ir.Select(if_true=if_true, if_false=if_false):
                ends = (*self._bounds_of(if_true), *self._bounds_of(if_false))
                return min(ends), max(ends)
            case ir.Binary(_, op, left, right):
                return _combine(op, self._bounds_of(left), self._bounds_of(right))
        return _ANY


def _combine(op: str, left: Bounds, right: Bounds) -> Bounds:
    """Bound an operation's result, before it wraps."""
    match op:
        case "add":
            return left[0] + right[0], left[1] + right[1]
        case "sub":
            return left[0] - right[1], left[1] - right[0]
        case "mul":
            products = [a * b for a in left for b in right]
            return min(products), max(products)
        case "min":
            return min(left[0], right[0]), min(left[1], right[1])
        case "max":
            return max(left[0], right[0]), max(left[1], right[1])
        case "and" if left[0] >= 0 or right[0] >= 0:
            return 0, min(high for low, high in (left, right) if low >= 0)
        case "shr":
            count = min(max(right[0], 0), 63)
            return min(left[0], 0) >> count, max(left[1], 0) >> count
        case "div" if left[0] >= 0:
            return (0 if right[0] >= 0 else -left[1]), left[1] // max(right[0], 1)
        case "rem" if left[0] >= 0:
            return 0, min(left[1], max(-right[0], right[1], 1) - 1)
    return _ANY
