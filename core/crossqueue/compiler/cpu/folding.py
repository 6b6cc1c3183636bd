"""Make a loop of a range's short last dimensions, which would leave most of a vector empty."""

from __future__ import annotations

from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.survey import FOLDED, CpuFacts
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.traversal import Names, fresh_names, renamed


def fold_short_dimensions(function: ir.Function) -> ir.Function:
    # An item that waits for another of its row would wait for ever.
    if not function.short_extents or CpuFacts(function.body).may_spin:
        return function
    ndim = function.ndim - len(function.short_extents)
    names = fresh_names(function.body, "folded")
    counters = [ir.Var(ir.Type.I64, next(names)) for _ in function.short_extents]
    ids: Names = {ir.Id("global", dim): var for dim, var in enumerate(counters, ndim)}
    liveness = Liveness(function.body)
    body: list[ir.Stmt] = [
        *(ir.Assign(var, ir.Const(var.type, 0)) for var in liveness.members(liveness.at_entry)),
        *renamed(function.body, ids),
    ]
    for var, extent in reversed(list(zip(counters, function.short_extents, strict=True))):
        start, stop = ir.Const(var.type, 0), ir.Const(var.type, extent)
        body = [ir.For(FOLDED + var.name, var, start, stop, 1, body)]
    return replace(function, ndim=ndim, short_extents=(), body=body)
