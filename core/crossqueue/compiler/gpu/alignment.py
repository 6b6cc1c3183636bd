"""Known-bits analysis of offsets, so that neighbouring accesses in a loop can become one vector.

LLVM finds this out for straight code, but loses it once it has rewritten a loop's counters.
"""

from __future__ import annotations

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import assigned, operands, subexpressions, walk

_ALL = 4
"""No vector is aligned to more elements than so many zero bits give."""
_LEAST_OF_BOTH = ("add", "sub", "or", "xor", "min", "max")


class Alignments:
    """How many low bits of each variable are always zero."""

    def __init__(self, body: list[ir.Stmt], *, always: bool = False) -> None:
        statements = list(walk(body))
        has_loops = always or any(isinstance(stmt, ir.For | ir.Loop) for stmt in statements)
        assignments = [
            (var.name, stmt)
            for stmt in (statements if has_loops else ())
            if (var := assigned(stmt)) is not None and var.type.is_integer
        ]
        self._zeros = {name: _ALL for name, _ in assignments}
        before: dict[str, int] = {}
        while self._zeros != before:
            before = self._zeros.copy()
            for name, stmt in assignments:
                if self._zeros[name]:
                    self._zeros[name] = min(self._zeros[name], self._given_by(stmt))

    def of(self, memory: ir.Memory, offset: ir.Expr) -> int:
        """Give the bytes that an element is known to be aligned to, or 0."""
        if memory.space != "global" or not (memory.align and self._zeros):
            return 0
        return min(memory.align, memory.type.bits // 8 << self.zeros_of(offset))

    def _given_by(self, stmt: ir.Stmt) -> int:
        if isinstance(stmt, ir.For):
            return min(self.zeros_of(stmt.start), _trailing(stmt.step))
        return self.zeros_of(stmt.value) if isinstance(stmt, ir.Assign) else 0

    def zeros_of(self, root: ir.Expr) -> int:
        found: dict[int, int] = {}
        for expr in subexpressions([root]):
            parts = [found[id(part)] for part in operands(expr)]
            found[id(expr)] = min(self._rule(expr, parts), _ALL) if expr.type.is_integer else 0
        return found[id(root)]

    def _rule(self, expr: ir.Expr, parts: list[int]) -> int:
        match expr:
            case ir.Const(value=number):
                return _trailing(int(number))
            case ir.Var(name=name):
                return self._zeros.get(name, 0)
            case ir.Slot(multiple_of=multiple):
                return _trailing(multiple)
            case ir.Cast():
                return parts[0]
            case ir.Select():
                return min(parts[1:])
            case ir.Binary(op="mul"):
                return sum(parts)
            case ir.Binary(op="and"):
                return max(parts)
            case ir.Binary(op="shl", right=ir.Const(value=count)):
                return parts[0] + int(count)
            case ir.Binary(op=op) if op in _LEAST_OF_BOTH:
                return min(parts)
        return 0


def _trailing(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else _ALL
