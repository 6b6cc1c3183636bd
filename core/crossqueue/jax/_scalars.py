"""Numbers that change from one eager call to the next travel in an array, to spare compilations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64
from crossqueue.compiler.signature import ArgumentType, ScalarType, Signature, TupleType, slot_count
from crossqueue.compiler.traversal import mapped, transformed

_U64 = ir.Type.U64


class Scalars:
    """Watches the calls of a kernel that have one signature."""

    def __init__(self, signature: Signature, slots: Sequence[int]) -> None:
        found = list(_scalars(TupleType(signature.arguments, tuple), signature.ndim))
        self._first = {slot: slots[slot] for slot in found[3 * len(signature.steps) :]}
        self._changing: tuple[int, ...] = ()

    def changing(self, slots: Sequence[int]) -> tuple[int, ...]:
        """Give the slots of those that have ever differed from the first call's."""
        earlier = self._changing
        found = tuple([n for n, word in self._first.items() if slots[n] != word or n in earlier])
        self._changing = found
        return found


def _scalars(argument: ArgumentType, slot: int) -> Iterator[int]:
    if isinstance(argument, ScalarType):
        yield from range(slot, slot + slot_count(argument))
    elif isinstance(argument, TupleType):
        for item in argument.items:
            yield from _scalars(item, slot)
            slot += slot_count(item)


def loading(function: ir.Function, slots: Sequence[int]) -> ir.Function:
    """Have a function load some slots from a vector, whose address takes the first one's place."""
    memory = ir.Memory("changing_scalars", _U64, "global", slots[0])
    words = {slot: ir.Var(_U64, f"changing_scalar{slot}") for slot in slots}

    def loaded(expr: ir.Expr) -> ir.Expr:
        if not isinstance(expr, ir.Slot) or expr.index not in words:
            return expr
        bits = ir.Cast(ir.Type(f"uint{expr.type.bits}"), words[expr.index])
        return (ir.Bitcast if expr.type.is_float else ir.Cast)(expr.type, bits)

    def rewritten(body: list[ir.Stmt]) -> list[ir.Stmt]:
        return [mapped(transformed(stmt, loaded), rewritten) for stmt in body]

    loads = (ir.Load(_U64, memory, ir.Const(I64, n)) for n in range(len(slots)))
    body = [*map(ir.Assign, words.values(), loads), *rewritten(function.body)]
    return replace(function, memories=[*function.memories, memory], body=body)
