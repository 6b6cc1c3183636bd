"""Atomic accesses, lane by lane, and fences.

A locked instruction is slow, and far slower where threads fight over a histogram's few cache
lines. So where a kernel does nothing to an array but fold values into it, each call folds into
bins of its own for the first elements, and updates the array once at its end.
"""

from __future__ import annotations

from collections import defaultdict

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Lanes, Mask, index
from crossqueue.compiler.cpu.memory import Memories
from crossqueue.compiler.cpu.survey import CpuFacts
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import widened
from crossqueue.compiler.llvm.text import LLVM_ORDERS, UNSIGNED, Value, constant, unwritten

BINS = 4096
MAX_BINNED_ARRAYS = 4
_FOLDS = ("add", "min", "max", "and", "or", "xor")


class Atomics:
    """Writes a kernel's atomic statements."""

    def __init__(self, out: Lanes, memories: Memories, survey: CpuFacts, is_range: bool) -> None:
        self._out = out
        self._memories = memories
        self._bins = {
            memory: (op, out.array(memory.type, BINS))
            for memory, op in _only_folded(survey)[
                : MAX_BINNED_ARRAYS if is_range and not survey.orders else 0
            ]
        }

    def clear_bins(self) -> None:
        out = self._out
        for memory, (op, bins) in self._bins.items():
            with out.count(index(0), index(BINS), out.width) as first:
                neutral = _neutral(op, memory.type, out.width)
                out.store(out.address(bins, memory.type, first), neutral)

    def flush_bins(self) -> None:
        for memory in self._bins:
            with self._out.count(index(0), index(BINS), self._out.width) as first:
                self._flush_vector(memory, first)

    def _flush_vector(self, memory: ir.Memory, first: Value) -> None:
        """Pass on the bins that changed. The others may lie past the array's end."""
        out, type = self._out, memory.type
        op, bins = self._bins[memory]
        base = self._memories.bases[memory.name]()
        held = out.load(out.address(bins, type, first), type, out.width)
        changed = out.test("ne", _bits(out, held), _bits(out, _neutral(op, type, out.width)))
        with out.when(out.any(changed)):
            out.each_lane(
                changed,
                [out.spread(first, 1), held],
                None,
                lambda lane: _update_shared(out, op, out.address(base, type, lane[0]), lane[1:]),
            )

    def update(self, stmt: ir.Atomic, operands: list[Value], mask: Mask) -> Value | None:
        """Update with an offset, a value and perhaps an expected one. Give the old values."""
        out, memory = self._out, stmt.memory
        base = self._memories.bases[memory.name]()
        order = "monotonic" if stmt.scope == "group" else LLVM_ORDERS[stmt.order]

        def one(lane: list[Value]) -> Value:
            offset, *values = lane

            def own(start: str) -> Value:
                return _update_own(out, stmt.op, out.address(start, memory.type, offset), values)

            def shared() -> Value:
                pointer = out.address(base, memory.type, offset)
                return _update_shared(out, stmt.op, pointer, values, order)

            if memory.space == "local":
                return own(base)  # One thread runs a whole group.
            if memory not in self._bins:
                return shared()
            binned = out.test("lt", offset._replace(type=Type.U64), BINS)
            return out.either(binned, lambda: own(self._bins[memory][1]), shared)

        return out.each_lane(mask, operands, memory.type if stmt.result else None, one)

    def fence(self, stmt: ir.Fence) -> None:
        if stmt.scope != "group":  # One thread runs a whole group.
            self._out.do(f"fence {LLVM_ORDERS[stmt.order]}")


def _only_folded(survey: CpuFacts) -> list[tuple[ir.Memory, str]]:
    """List the arrays that are only updated, with one operation, and with no old value used."""
    uses: dict[ir.Memory, set[str]] = defaultdict(set)
    for stmt in survey.statements:
        if isinstance(stmt, ir.Atomic):
            is_private = stmt.result not in survey.read and stmt.scope != "system"
            uses[stmt.memory].add(stmt.op if is_private else "exchange")
    return [
        (memory, op)
        for memory, (op, *others) in uses.items()
        if not others
        and op in _FOLDS
        and not memory.type.is_narrow_float
        and memory.space == "global"
        and not memory.overlaps
        and memory.name not in survey.accessed
    ]


def _neutral(op: str, type: Type, width: int) -> Value:
    if op in ("min", "max"):
        return ops.identity(op, type, width)
    return constant(type, -1 if op == "and" else -0.0, width)


def _bits(out: Lanes, value: Value) -> Value:
    return ops.bitcast(out, value, UNSIGNED[value.type.bits])


def _updated(out: Lanes, op: str, old: Value, values: list[Value]) -> Value:
    if op == "load":
        return old
    if op in ("exchange", "store"):
        return values[0]
    if op == "compare_exchange":
        same = out.test("eq", _bits(out, old), _bits(out, values[1]))
        return ops.select(out, same, values[0], old)
    return widened(out, op, old, values[0])


def _update_own(out: Lanes, op: str, pointer: str, values: list[Value]) -> Value:
    old = out.load(pointer, values[0].type)
    out.store(pointer, _updated(out, op, old, values))
    return old


def _update_shared(
    out: Lanes, op: str, pointer: str, values: list[Value], order: str = "monotonic"
) -> Value:
    value, type = values[0], values[0].type
    if op == "load":
        return ops.bitcast(out, _load(out, pointer, type, order), type)
    if op == "store":
        out.do(f"store atomic {value}, ptr {pointer} {order}, align {type.bits // 8}")
        return value
    if op == "compare_exchange":
        found = _swap_if(out, pointer, _bits(out, values[1]), _bits(out, value), order)
        return ops.bitcast(out, found, type)
    if op not in ("min", "max") and not type.is_narrow_float:
        name = "xchg" if op == "exchange" else "fadd" if type.is_float else op
        return out.value(type, f"atomicrmw {name} ptr {pointer}, {value} {order}")
    retry, done = out.fresh("retry"), out.fresh("updated")
    out.enter(retry)
    seen = _load(out, pointer, type, "monotonic")
    old = ops.bitcast(out, seen, type)
    wanted = _bits(out, _updated(out, op, old, values))
    if order == "monotonic":
        # An extreme seldom changes, and then a read is enough.
        out.leave_unless(out.test("ne", wanted, seen), done)
    out.branch(out.test("eq", _swap_if(out, pointer, seen, wanted, order), seen), done, retry)
    out.start(done)
    return old


def _load(out: Lanes, pointer: str, type: Type, order: str) -> Value:
    text = f"load atomic i{type.bits}, ptr {pointer} {order}, align {type.bits // 8}"
    return out.value(UNSIGNED[type.bits], text)


def _swap_if(out: Lanes, pointer: str, expected: Value, wanted: Value, order: str) -> Value:
    pair = out.let(f"cmpxchg ptr {pointer}, {expected}, {wanted} {order} {unwritten(order)}")
    return out.value(wanted.type, f"extractvalue {{{wanted.llvm_type}, i1}} {pair}, 0")
