"""Give each loop its own copies of the integers that outlive it.

Lanes that leave a loop at different times leave with different counts, so the variable is varying.
The lanes that are still in the loop agree on its copy, which can then be a scalar, and what it
indexes need not be gathered.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.traversal import fresh_names, mapped, rewritten, walk

_Copies: TypeAlias = dict[ir.Var, ir.Var]


def separate_counters(function: ir.Function) -> ir.Function:
    if not any(isinstance(stmt, ir.Loop | ir.For) for stmt in walk(function.body)):
        return function
    return replace(function, body=_Separation(function.body).body(function.body, {}, {}))


class _Separation:
    def __init__(self, body: list[ir.Stmt]) -> None:
        self._liveness = Liveness(body)
        self._names = fresh_names(body, "own")

    def body(
        self, body: list[ir.Stmt], copies: _Copies, labels: dict[str, _Copies]
    ) -> list[ir.Stmt]:
        """Rewrite statements. `labels` has the copies that are in use after each label's end."""
        result: list[ir.Stmt] = []
        for stmt in body:
            match stmt:
                case ir.Exit():
                    result += [*_moves(copies, labels[stmt.label]), stmt]
                case ir.If():
                    result.append(
                        mapped(
                            rewritten(stmt, copies), lambda side: self.body(side, copies, labels)
                        )
                    )
                case ir.Block(label, inner):
                    inner = self.body(inner, copies, {**labels, label: copies})
                    result.append(ir.Block(label, inner))
                case ir.Loop() | ir.For():
                    result.append(self._loop(result, stmt, copies, {**labels, stmt.label: copies}))
                case _:
                    result.append(rewritten(stmt, copies))
        return result

    def _loop(
        self,
        before: list[ir.Stmt],
        loop: ir.Loop | ir.For,
        outer: _Copies,
        labels: dict[str, _Copies],
    ) -> ir.Stmt:
        """Rewrite a loop, and the assignments just before it, which start its counters."""
        liveness = self._liveness
        outliving = liveness.members(liveness.writes[id(loop)] & liveness.after[id(loop)])
        wanted = {outer.get(var, var): var for var in outliving if var.type.is_integer}
        own = dict(outer)
        for place in reversed(range(len(before))):
            start = before[place]
            if not (wanted and isinstance(start, ir.Assign)):
                break
            if start.var in wanted:
                copy = own[wanted.pop(start.var)] = ir.Var(start.var.type, next(self._names))
                before[place : place + 1] = ir.Assign(copy, start.value), ir.Assign(start.var, copy)
        body = self.body(loop.body, own, labels)
        if isinstance(loop, ir.For) and not (body and isinstance(body[-1], ir.Exit)):
            body += _moves(own, outer)  # Any round may be the last.
        return replace(rewritten(loop, outer), body=body)


def _moves(source: _Copies, target: _Copies) -> list[ir.Stmt]:
    pairs = ((target.get(var, var), source.get(var, var)) for var in source)
    return [ir.Assign(new, old) for new, old in pairs if new != old]
