"""Program slicing: keep only the statements that some effects depend on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import assigned, bodies, expressions, mapped, subexpressions


def sliced(body: list[ir.Stmt], scratch: Callable[[ir.Memory], Hashable | None]) -> list[ir.Stmt]:
    """A write is an effect, unless `scratch` names the memory: then only a load can need it.

    Unlike dead-code elimination this drops checks, loops and native calls whose values are unused.
    """
    needs: dict[int, list[ir.Stmt]] = defaultdict(list)
    writers: dict[Hashable, list[ir.Stmt]] = defaultdict(list)
    pending: list[ir.Stmt] = []

    def survey(statements: list[ir.Stmt], around: list[ir.Stmt]) -> None:
        call: list[ir.Stmt] = []
        for stmt in statements:
            needs[id(stmt)] += around + (call if type(stmt) is ir.Output else [])
            call = [stmt] if type(stmt) is ir.Foreign else call
            if isinstance(stmt, ir.Store | ir.Atomic) and (name := scratch(stmt.memory)):
                writers["memory", name].append(stmt)
            elif isinstance(stmt, ir.Store | ir.Atomic | ir.Combine | ir.Report):
                pending.append(stmt)
            elif type(stmt) is ir.Exit:
                needs[id(around[-1])].append(stmt)
            if var := assigned(stmt):
                writers[var.name].append(stmt)
            loops = [stmt] if isinstance(stmt, ir.Loop | ir.For) else around[-1:]
            for inner in bodies(stmt):
                survey(inner, [stmt, *loops])

    survey(body, [])
    kept: set[int] = set()
    while pending:
        if id(stmt := pending.pop()) not in kept:
            kept.add(id(stmt))
            pending += needs[id(stmt)]
            for part in subexpressions(expressions(stmt)):
                if type(part) is ir.Var:
                    pending += writers.pop(part.name, ())
                elif type(part) is ir.Load:
                    pending += writers.pop(("memory", scratch(part.memory)), ())

    def without(statements: list[ir.Stmt]) -> list[ir.Stmt]:
        return [mapped(stmt, without) for stmt in statements if id(stmt) in kept]

    return without(body)
