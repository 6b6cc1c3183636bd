"""Batching, as `vmap` asks for it: one kernel for many examples, whose arrays lie at strides."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ZERO, IrBuilder
from crossqueue.compiler.ranges import LIMITS, Ranges
from crossqueue.compiler.traversal import mapped, transformed

_FOLDS: dict[object, Any] = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_FEW_TILES = 128
"""An example with more fills a GPU by itself, and keeps its tensor copies if it goes alone."""


class Axis(NamedTuple):
    """`strides` has the bytes from one example's array to the next, by its address slot."""

    length: int
    strides: Mapping[int, int]


def realigned(function: ir.Function, axes: Sequence[Axis]) -> ir.Function:
    """Give a function that can be launched for each example in turn."""
    return _rewritten(function, axes, 0, lambda expr: expr, {})


def can_spread(function: ir.Function) -> bool:
    """Say whether it has reductions, each of which folds plain numbers into one."""
    slots = {each.slot for each in function.reductions}
    return 0 < len(slots) == len(function.reductions) and all(
        each.op in _FOLDS and each.start is None and each.type is not ir.Type.BOOL
        for each in function.reductions
    )


def spread(function: ir.Function) -> ir.Function:
    """Make each reduction a vector of its working type, with each work-item's own total."""
    out = IrBuilder(Ranges(), "s")
    totals = {each: out.variable(each.working_type, "total") for each in function.reductions}
    vectors = {r: ir.Memory(out.name("totals"), r.working_type, "global", r.slot) for r in totals}
    place: ir.Expr = ZERO
    for dim in range(function.ndim):
        rows = out.binary("mul", place, ir.Slot(I64, dim, extent=True), True)
        place = out.binary("add", rows, ir.Id("global", dim), True)

    def combined(stmt: ir.Stmt) -> ir.Stmt:
        if not isinstance(stmt, ir.Combine):
            return mapped(stmt, lambda body: list(map(combined, body)))
        total = totals[stmt.reduction]
        return ir.Assign(total, ir.Binary(total.type, _FOLDS[stmt.reduction.op], total, stmt.value))

    body: list[ir.Stmt] = [ir.Assign(var, _neutral(r.op, var.type)) for r, var in totals.items()]
    body += map(combined, function.body)
    body += (ir.Store(vectors[each], place, totals[each]) for each in totals)
    memories = [*function.memories, *vectors.values()]
    return replace(function, memories=memories, reductions=[], body=body)


def _neutral(op: object, type: ir.Type) -> ir.Const:
    low, high = LIMITS.get(type, (-math.inf, math.inf))
    number = {"sum": 0, "prod": 1, "min": high, "max": low}[str(op)]
    return ir.Const(type, float(number) if type.is_float else number)


def takes_one_launch(function: ir.Function, size: Sequence[int]) -> bool:
    """Say whether `batched` applies. A launch has one result for each reduction."""
    if function.tile_shape:
        return not function.reductions and len(size) < 3 and math.prod(size) < _FEW_TILES
    return not function.reductions and not (function.local_size and len(size) == 3)


def batched(
    function: ir.Function, slots: Sequence[int], axes: Sequence[Axis]
) -> tuple[ir.Function, list[int]]:
    """Give a function over all the examples, and its slots.

    They are a further first dimension of the range. Where it has three, they share its first.
    """
    count, shift = math.prod(axis.length for axis in axes), int(function.ndim < 3)
    out = IrBuilder(Ranges(), "b")
    example: ir.Expr = ir.Id("group" if function.local_size else "global", 0)
    replaced: dict[ir.Expr, ir.Expr] = {}
    if not shift:
        example, replaced[ir.Id("global", 0)] = _divided(out, example, slots[0], count)
    places = []
    for number in range(len(axes) - 1, 0, -1):
        outer = math.prod(axis.length for axis in axes[:number])
        example, place = _divided(out, example, axes[number].length, outer)
        places.append(place)
    places.append(ir.Within(example, ZERO, ir.Const(I64, axes[0].length - 1)))

    starts: dict[str, ir.Expr] = {}
    for memory in (each for each in function.memories if each.space == "global"):
        start: ir.Expr = ZERO
        for axis, place in zip(axes, reversed(places), strict=True):
            stride = ir.Const(I64, axis.strides.get(memory.slot, 0) * 8 // memory.type.bits)
            start = out.binary("add", start, out.binary("mul", place, stride, True), True)
        if start != ZERO:
            starts[memory.name] = start

    def renumbered(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Slot):
            is_shared = expr.index + shift == 0
            return ir.Const(I64, slots[0]) if is_shared else replace(expr, index=expr.index + shift)
        if isinstance(expr, ir.Id):
            return replaced.get(expr) or replace(expr, dim=expr.dim + shift)
        return expr

    made = _rewritten(function, axes, shift, renumbered, starts)
    slots = [count, *slots] if shift else [count * slots[0], *slots[1:]]
    spans = (axis.length * stride for axis in axes for stride in axis.strides.values())
    most = max(math.prod(max(extent, 1) for extent in slots[: function.ndim + shift]), *spans)
    made.ndim += shift
    made.slots += shift
    made.body = [*out.body, *made.body]
    made.small &= most < 2**31
    made.local_size = function.local_size and (1, *function.local_size)
    made.tile_shape = function.tile_shape and (1, *function.tile_shape)
    return made, slots


def _divided(out: IrBuilder, whole: ir.Expr, length: int, most: int) -> tuple[ir.Expr, ir.Expr]:
    """Give a quotient that is below `most`, and the remainder."""
    divisor = ir.Const(I64, length)
    quotient = out.hold(out.binary("floordiv", whole, divisor), "example")
    rest = out.binary("sub", whole, out.binary("mul", quotient, divisor, True), True)
    return (
        ir.Within(quotient, ZERO, ir.Const(I64, most - 1)),
        out.hold(ir.Within(rest, ZERO, ir.Const(I64, length - 1)), "place"),
    )


def _rewritten(
    function: ir.Function,
    axes: Sequence[Axis],
    shift: int,
    change: Callable[[ir.Expr], ir.Expr],
    starts: Mapping[str, ir.Expr],
) -> ir.Function:
    """Move each global memory's slot by `shift`, and each access to it by its start."""
    memories = {each.name: each for each in function.memories}
    for name, memory in memories.items():
        if memory.space == "global":
            align = math.gcd(memory.align, *(axis.strides.get(memory.slot, 0) for axis in axes))
            is_more = memory.align and align * 8 > memory.type.bits
            memories[name] = replace(memory, slot=memory.slot + shift, align=align * bool(is_more))

    def place(memory: ir.Memory, offset: ir.Expr) -> tuple[ir.Memory, ir.Expr]:
        if memory.name in starts:
            offset = ir.Binary(I64, "add", starts[memory.name], offset, exact=True)
        return memories[memory.name], offset

    def moved(node: Any) -> Any:
        if isinstance(node, ir.Foreign):
            parts = (place(*part) if isinstance(part, tuple) else part for part in node.arguments)
            return replace(node, arguments=tuple(parts))
        if not hasattr(node, "memory"):
            return node
        if hasattr(node, "axes") and node.memory.name in starts:
            node = replace(node, axes=())  # A window no longer lies in a whole argument.
        memory, offset = place(node.memory, node.offset)
        return replace(node, memory=memory, offset=offset)

    def rewritten(body: list[ir.Stmt]) -> list[ir.Stmt]:
        changed = (transformed(stmt, lambda expr: moved(change(expr))) for stmt in body)
        return [mapped(moved(stmt), rewritten) for stmt in changed]

    return replace(function, memories=[*memories.values()], body=rewritten(function.body))
