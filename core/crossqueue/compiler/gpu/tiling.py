"""Choose how many items of a range each thread takes, and which.

A light kernel waits on memory, and goes as fast as it has bytes in flight. So a thread takes enough
items to load 16 bytes at once from each array, and several rows where they share loads.
"""

from __future__ import annotations

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.dataflow import Coarsening, Dataflow, Element, constant_range
from crossqueue.compiler.gpu.dialect import Dialect
from crossqueue.compiler.gpu.interleaving import widest
from crossqueue.compiler.traversal import bodies, expressions, orders, subexpressions, walk

_BYTES_IN_FLIGHT = 16
_MAX_ITEMS = 16
_MAX_SCALAR_ITEMS = 8
_BUDGET = 640
"""The operations in a whole tile. A heavier body hides memory's latency by itself."""
_STENCIL_BUDGET = 2 * _BUDGET
"""The same where rows share loads, and with them much of their index arithmetic."""
_SLOW_OPERATION = 16
_LIGHT = 100


def choose(dialect: Dialect, function: ir.Function) -> Coarsening:
    if (cost := item_cost(function)) is None or (allowed := _affordable(cost, _BUDGET)) < 2:
        return Coarsening()

    # The same accesses of an item and of its neighbours show how each moves.
    probe = Dataflow(function, Coarsening(run=_MAX_ITEMS))
    first, beside = probe.add_item((0, 0, 0)), probe.add_item((1, 0, 0))
    pairs = zip(first, beside, strict=True)
    moving: list[tuple[str, Element, Element]] = [
        (a.kind, a.place, b.place) for a, b in pairs if a.place != b.place
    ]
    if not moving:
        return Coarsening()
    size = max(place.memory.type.bits // 8 for _, place, _ in moving)
    run = min(_run(moving, dialect.vector_bytes), allowed)
    wanted = run if run > 1 else min(max(_BYTES_IN_FLIGHT // size, 2), _MAX_SCALAR_ITEMS)

    loaded = {place for kind, place, _ in first if kind == "load"}
    loaded &= {place for _, place, _ in moving}
    shares_rows, shares_planes = (
        axis < function.ndim and any(access.place in loaded for access in probe.add_item(steps))
        for axis, steps in ((1, (0, 1, 0)), (2, (0, 0, 1)))
    )
    if shares_rows or shares_planes:
        wanted, allowed = max(4 * run, _MAX_SCALAR_ITEMS), _affordable(cost, _STENCIL_BUDGET)
    elif any(_step_bytes(here, beside) > _BYTES_IN_FLIGHT for _, here, beside in moving):
        # Such rows are in flight by themselves, and more of them would crowd the cache.
        return Coarsening()
    elif function.reductions:
        # The grid is cut short, and its threads wait for their loads at each pass.
        wanted *= 2
    more = min(wanted, allowed) // run
    if shares_planes:
        rows = 2 if shares_rows and more >= 4 else 1
        return Coarsening(run, rows=rows, planes=more // rows)
    if shares_rows or (function.ndim > 1 and run == 1):
        return Coarsening(run, rows=more)
    return Coarsening(run, runs=more, anchor=_anchor(probe, moving) if run == 1 else None)


def item_cost(function: ir.Function) -> int | None:
    """Count an item's operations, or give None if a `Dataflow` cannot hold them."""
    if function.ndim == 0 or function.local_size is not None:
        return None
    if any(memory.space in ("local", "private") for memory in function.memories):
        return None
    cost = cost_of(function.body)
    return cost if cost < _BUDGET else None


def is_light(function: ir.Function) -> bool:
    """Say whether an item has few operations, and calls no math function."""
    cost = item_cost(function)
    return (
        cost is not None
        and cost < _LIGHT
        and not any(
            isinstance(expr, ir.Math) and is_slow(expr)
            for stmt in walk(function.body)
            for expr in subexpressions(expressions(stmt))
        )
    )


def _affordable(cost: int, budget: int) -> int:
    """Give the most items, a power of two, that a budget pays for."""
    return min(1 << (budget // max(cost, 1)).bit_length() - 1, _MAX_ITEMS)


def _step_bytes(here: Element, beside: Element) -> int:
    """Give the distance between neighbouring items' accesses, or 0 if only a launch can tell."""
    if here.base is not beside.base:
        return 0
    return abs(beside.shift - here.shift) * here.memory.type.bits // 8


def _anchor(probe: Dataflow, moving: list[tuple[str, Element, Element]]) -> Element | None:
    """Find a store to consecutive elements. A warp that straddles lines writes them in parts."""
    if probe.function.reductions:
        return None  # Their order must not depend on an address.
    for kind, here, _ in moving:
        if kind == "store" and probe.graph.terms(here.base) == {(probe.origins[0],): 1}:
            return here
    return None


def _run(moving: list[tuple[str, Element, Element]], vector_bytes: int) -> int:
    """Count the neighbours whose accesses make whole vectors. With 1, a warp's accesses do."""
    streams = []
    for kind, here, beside in moving:
        if here.base is beside.base and kind != "atomic":
            streams.append((kind, here, abs(beside.shift - here.shift)))
        elif here.base is beside.base or kind != "atomic":
            return 1
    step_bytes = [_step_bytes(here, beside) for kind, here, beside in moving if kind != "atomic"]
    run = vector_bytes // max(step_bytes, default=vector_bytes + 1)
    run = 1 << max(run, 1).bit_length() - 1
    for kind, place, step in streams:
        if widest(place, vector_bytes) < run * step:
            return 1
        if kind == "store" and place.shift % (run * step) >= step:
            return 1
    return run


def cost_of(body: list[ir.Stmt]) -> int:
    """Count one item's operations. What a tile cannot hold is past any budget."""
    total = 0
    for stmt in body:
        passes = 1
        if isinstance(stmt, ir.For):
            numbers = constant_range(stmt)
            passes = _BUDGET if numbers is None else len(numbers[:_BUDGET])
            total += passes
        elif isinstance(stmt, ir.Loop | ir.Foreign) or _is_signal(stmt):
            return _BUDGET
        elif isinstance(stmt, ir.Combine) and isinstance(stmt.reduction.op, ir.Fold):
            total += cost_of(stmt.reduction.op.step.body)
        total += not isinstance(stmt, ir.Assign | ir.Block)
        total += sum(map(_weight, subexpressions(expressions(stmt))))
        total += passes * sum(map(cost_of, bodies(stmt)))
        if total >= _BUDGET:
            return _BUDGET
    return total


def _is_signal(stmt: ir.Stmt) -> bool:
    """Say whether work-items may hand data over by a statement, so that no load may pass it."""
    return orders(stmt) or (isinstance(stmt, ir.Atomic) and stmt.op in ("load", "store"))


def is_slow(expr: ir.Expr) -> bool:
    """Say whether a step is a routine of many instructions."""
    match expr:
        case ir.Binary(op="div" | "rem"):
            return expr.type.is_float or not isinstance(expr.right, ir.Const)
        case ir.Math(name=name):
            return name != "fma" and expr.freedom != "fast"
    return isinstance(expr, ir.Call) or (isinstance(expr, ir.Unary) and expr.op == "sqrt")


def _weight(expr: ir.Expr) -> int:
    if isinstance(expr, ir.Call):
        return _BUDGET
    if is_slow(expr):
        return _SLOW_OPERATION * (2 if isinstance(expr, ir.Math) else 1) * expr.type.bits // 32
    if isinstance(expr, ir.Cast):
        return int(not (expr.type.is_integer and expr.value.type.is_integer))
    return int(not isinstance(expr, ir.Const | ir.Var | ir.Slot | ir.Id))
