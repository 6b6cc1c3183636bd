"""Make one store of those that end both sides of a branch, where they write the same element.

Two stores under masks cost several times as much as a blend and a whole store.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import assigned, fresh_names, mapped, subexpressions, walk


def sink_stores(function: ir.Function) -> ir.Function:
    names = fresh_names(function.body, "stored")

    def rewrite(body: list[ir.Stmt]) -> list[ir.Stmt]:
        return list(itertools.chain.from_iterable(map(statement, body)))

    def statement(stmt: ir.Stmt) -> list[ir.Stmt]:
        stmt = mapped(stmt, rewrite)
        if not isinstance(stmt, ir.If):
            return [stmt]
        match stmt.then, stmt.otherwise:
            case [*_, ir.Store() as one], [*_, ir.Store() as other] if _agree(one, other, stmt):
                value = ir.Var(one.memory.type, next(names))
                stmt.then[-1] = ir.Assign(value, one.value)
                stmt.otherwise[-1] = ir.Assign(value, other.value)
                return [stmt, ir.Store(one.memory, one.offset, value)]
        return [stmt]

    return replace(function, body=rewrite(function.body))


def _agree(one: ir.Store, other: ir.Store, branch: ir.If) -> bool:
    if one.memory != other.memory or one.offset != other.offset:
        return False
    # An offset that the branch assigns would lose its stride after it.
    inside = set(map(assigned, walk([branch])))
    return not any(isinstance(e, ir.Var) and e in inside for e in subexpressions([one.offset]))
