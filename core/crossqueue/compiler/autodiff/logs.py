"""What a replay loads. A reverse pass writes no argument, so it cannot see an item's own stores.

Where it needs such a value, an earlier launch runs the kernel over copies, and logs what those
loads give. Each work-item has a run of the log: of the greatest length that it can need, where the
slots tell that, and otherwise of what a launch before that one has counted.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Literal

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.accesses import CURSOR, Access
from crossqueue.compiler.autodiff.indices import Launch
from crossqueue.compiler.autodiff.kernels import Operand, Template, Word, Writer
from crossqueue.compiler.autodiff.model import Model
from crossqueue.compiler.autodiff.replay import Replay, State
from crossqueue.compiler.autodiff.slicing import sliced
from crossqueue.compiler.builder import I64, ONE, ZERO
from crossqueue.compiler.traversal import parts_of, touched

LOG, STARTS, TOTAL = (Operand("temporary", name) for name in ("log", "starts", "total"))
_U64 = ir.Type.U64
_TURNS = Word("turns")
"""The length of each item's run, or -1 if they were counted."""


def most_turns(launch: Launch, logged: Collection[Access]) -> int | None:
    """Bound how often a work-item makes some loads."""
    total = 0
    for access in logged:
        count = 1
        for counter, _ in access.loops:
            if counter is None or (ends := launch.ends(counter)) is None:
                return None
            count *= max((ends[1] - ends[0]) // abs(launch.indices.counters[counter].step) + 1, 0)
        total += count
    return total


class Loads:
    """The primal side of a reverse pass. `missing` then tells what else must be logged."""

    def __init__(self, writer: Writer, logged: Collection[Access]) -> None:
        self._writer = writer
        self._out = writer.out
        self._accesses = writer.model.accesses.of
        self._logged = logged
        self._unknown: dict[ir.Memory, Access] = {}

    def first_values(self, ids: list[ir.Expr]) -> State:
        if not self._logged:
            return {}
        out, writer = self._out, self._writer
        start, turns, item = out.variable(I64, "start"), writer.word(_TURNS), self._item(ids)
        counted = ir.Assign(start, ir.Load(I64, writer.memory(STARTS, I64), item))
        even = ir.Assign(start, out.binary("mul", item, turns))
        out.emit(ir.If(ir.Compare("lt", turns, ZERO), [counted], [even]))
        return {CURSOR.name: start}

    def _item(self, ids: list[ir.Expr]) -> ir.Expr:
        item: ir.Expr = ZERO
        for dim, place in enumerate(ids):
            extent = self._writer.word(Word("slot", dim), extent=True)
            item = self._out.binary("add", self._out.binary("mul", item, extent), place)
        return self._out.hold(item)

    def _advance(self, values: State) -> ir.Expr:
        place = values.get(CURSOR.name) or ZERO
        values[CURSOR.name] = self._out.hold(self._out.binary("add", place, ONE))
        return place

    def _stand_in(self, access: Access, var: ir.Var) -> None:
        memory = ir.Memory(self._out.name("unknown"), var.type, "constant")
        self._unknown[memory] = access
        self._out.emit(ir.Assign(var, ir.Load(var.type, memory, ZERO)))

    def missing(self, body: list[ir.Stmt]) -> set[Access]:
        loaded = (memory for part in parts_of(body) for memory in touched(part))
        return {self._unknown[memory] for memory in loaded if memory in self._unknown}

    def access(self, stmt: ir.Stmt, made: ir.Stmt, values: State) -> bool:
        out, access = self._out, self._accesses.get(id(stmt))
        match made:
            case ir.Assign(value=ir.Load()) if access in self._logged:
                word = out.hold(
                    ir.Load(_U64, self._writer.memory(LOG, _U64), self._advance(values))
                )
                out.emit(ir.Assign(made.var, _from_word(word, made.var.type)))
            case ir.Assign(value=ir.Load()) if access and access.follows_write:
                self._stand_in(access, made.var)
            case ir.Assign(value=ir.Load(memory=ir.Memory(space="global")) as load):
                out.emit(ir.Assign(made.var, replace(load, memory=self._as("value", load.memory))))
            case ir.Atomic(result=ir.Var() as result) if access and access not in self._logged:
                self._stand_in(access, result)
            case _:
                return access is not None
        return True

    def _as(self, role: Literal["value", "scratch"], memory: ir.Memory) -> ir.Memory:
        if memory.space != "global":
            return memory
        operand = Operand(role, self._writer.model.numbers[memory.slot])
        return self._writer.memory(operand, memory.type)


class _Recording(Loads):
    """Runs the kernel itself, with copies for what it both writes and reads."""

    def __init__(self, writer: Writer, logged: Collection[Access], counts: bool) -> None:
        super().__init__(writer, logged)
        self._counts = counts
        self.aliases: dict[ir.Memory, Hashable] = {}

    def access(self, stmt: ir.Stmt, made: ir.Stmt, values: State) -> bool:
        out, access = self._out, self._accesses.get(id(stmt))
        if access is None or (access.is_load and not access.follows_write):
            return super().access(stmt, made, values)
        memory = self._as("scratch", access.memory)
        self.aliases[memory] = access.aliases
        if isinstance(made, ir.Assign) and isinstance(made.value, ir.Load):
            out.emit(ir.Assign(made.var, replace(made.value, memory=memory)))
            if access in self._logged and (place := self._advance(values)) and not self._counts:
                out.emit(ir.Store(self._writer.memory(LOG, _U64), place, _to_word(made.var)))
        elif isinstance(made, ir.Atomic):
            out.emit(replace(made, memory=memory, result=None))
            super().access(stmt, made, values)
        elif isinstance(made, ir.Store):
            out.emit(replace(made, memory=memory))
        return True

    def finish(self, values: State) -> None:
        if self._counts:
            out, writer = self._out, self._writer
            start, count = out.variable(I64, "start"), values.get(CURSOR.name) or ZERO
            out.emit(ir.Atomic(start, "add", writer.memory(TOTAL, I64), ZERO, count))
            out.emit(ir.Store(writer.memory(STARTS, I64), self._item(writer.ids), start))


def recording(
    model: Model, logged: Collection[Access], *, counts: bool
) -> tuple[Template, set[Access]]:
    """Give the launch that fills the log or counts for it, and the atomics that it depends on."""
    writer = Writer(model, [Word("slot", dim) for dim in range(model.function.ndim)])
    primal = _Recording(writer, logged, counts)
    values = {} if counts else primal.first_values(writer.ids)
    Replay(writer.out, model.liveness, model.rules, primal, writer.ids, {}).run(model.body, values)
    primal.finish(values)
    body = sliced(writer.out.body, primal.aliases.get)
    missing = primal.missing(body)
    name = f"{model.kernel.name}_{'count' if counts else 'log'}"
    return writer.template(name, [] if missing else body), missing


def _to_word(value: ir.Expr) -> ir.Expr:
    if value.type.is_float:
        value = ir.Bitcast(ir.Type(f"uint{value.type.bits}"), value)
    return value if value.type is _U64 else ir.Cast(_U64, value)


def _from_word(word: ir.Expr, type: ir.Type) -> ir.Expr:
    plain = ir.Type(f"uint{type.bits}") if type.is_float else type
    value = word if plain is _U64 else ir.Cast(plain, word)
    return ir.Bitcast(type, value) if type.is_float else value
