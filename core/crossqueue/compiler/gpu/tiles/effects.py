"""What a tile kernel does to memory, and which of its statements its loads depend on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from crossqueue.compiler import ir
from crossqueue.compiler.tiles.uses import Uses
from crossqueue.compiler.traversal import (
    assigned,
    expressions,
    mapped,
    subexpressions,
    touched,
    walk,
)

_Owner = ir.Memory | None
"""A memory, or None for all those that may overlap."""


def _owner(memory: ir.Memory) -> _Owner:
    return None if memory.overlaps else memory


class Effects:
    def __init__(self, function: ir.Function, uses: Uses) -> None:
        self._body = function.body
        self._uses = uses
        self._accesses: dict[_Owner, list[ir.Stmt | ir.Expr]] = defaultdict(list)
        for stmt in walk(function.body):
            for node in (stmt, *subexpressions(expressions(stmt))):
                for memory in touched(node):
                    self._accesses[_owner(memory)].append(node)

    def is_written(self, memory: ir.Memory) -> bool:
        return not all(isinstance(n, ir.Load | ir.TileLoad) for n in self._accesses[_owner(memory)])

    def is_contested(self, stmt: ir.Stmt) -> bool:
        """Say whether other threads of the block may touch what a statement writes."""
        is_tiled = isinstance(stmt, ir.TileStore)
        others = (
            node
            for memory in touched(stmt)
            for node in self._accesses[_owner(memory)]
            if node is not stmt and memory.space == "global"
        )
        if is_tiled:
            return self._uses.in_loop(stmt) or any(others)
        return any(isinstance(node, ir.Load | ir.TileLoad | ir.TileStore) for node in others)

    def slice(self, roots: Iterable[ir.Stmt]) -> list[ir.Stmt]:
        """List what decides whether some statements run, and with which numbers. They come too."""
        makers = defaultdict(list)
        for stmt in walk(self._body):
            if var := assigned(stmt):
                makers[var.name].append(stmt)
        found: dict[int, ir.Stmt] = {}
        pending = list(roots)
        while pending:
            if id(stmt := pending.pop()) not in found:
                found[id(stmt)] = stmt
                pending += self._uses.around(stmt)[-1:]
                for part in subexpressions(expressions(stmt)):
                    pending += makers.pop(part.name, ()) if isinstance(part, ir.Var) else ()
                if isinstance(stmt, ir.Block | ir.Loop | ir.For):
                    inner = walk(stmt.body)
                    pending += (
                        s for s in inner if isinstance(s, ir.Exit) and s.label == stmt.label
                    )
        return list(found.values())

    def skeleton(self, loads: Collection[ir.Stmt]) -> list[ir.Stmt] | None:
        """Give the kernel with only what some loads need, if other threads can run that alone."""
        needed = self.slice(loads)
        plain = (ir.Assign, ir.If, ir.Block, ir.Loop, ir.For, ir.Exit, ir.TileLoad)
        parts = subexpressions(expr for stmt in needed for expr in expressions(stmt))
        if not all(isinstance(stmt, plain) for stmt in needed) or any(map(self._may_differ, parts)):
            return None
        kept = set(map(id, needed))

        def pruned(body: list[ir.Stmt]) -> list[ir.Stmt]:
            return [mapped(stmt, pruned) for stmt in body if id(stmt) in kept]

        return pruned(self._body)

    def _may_differ(self, expr: ir.Expr) -> bool:
        """Say whether two copies of an expression may disagree, as where only one is fused."""
        if isinstance(expr, ir.Load):
            return self.is_written(expr.memory)
        return isinstance(expr, ir.Math | ir.Call) or bool(getattr(expr, "freedom", ""))

    def uneven_dimensions(self) -> set[int]:
        """Give the dimensions of the range along which some loop's length may differ."""
        bounds = [stmt for stmt in walk(self._body) if isinstance(stmt, ir.For)]
        values = defaultdict(list)
        for stmt in walk(self._body):
            if isinstance(stmt, ir.Assign):
                values[stmt.var.name].append(stmt.value)
        found, pending = set(), [expr for loop in bounds for expr in expressions(loop)]
        while pending:
            for part in subexpressions([pending.pop()]):
                if isinstance(part, ir.Id):
                    found.add(part.dim)
                elif isinstance(part, ir.Var):
                    pending += values.pop(part.name, ())
        return found
