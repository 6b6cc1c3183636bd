"""One kernel as it is being written: its parameters, its memory and its simplest control flow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.dialect import Dialect, IndexKind, Pointer
from crossqueue.compiler.gpu.survey import GpuFacts
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import (
    UNSIGNED,
    Builder,
    Module,
    Value,
    constant,
    quote,
    stored_type,
    table,
    type_name,
)
from crossqueue.compiler.target import Geometry

_ARRAY_ALIGNMENT = 16
_MAX_SHIFT = 2**29


class Cell(NamedTuple):
    """A thread's variable, which LLVM turns into registers."""

    type: Type
    pointer: Pointer


def word(number: int) -> Value:
    return constant(Type.U32, number)


def _round_up(number: int, step: int) -> int:
    return number + -number % step


def _local_memories(function: ir.Function) -> list[ir.Memory]:
    return [memory for memory in function.memories if memory.space == "local"]


def _outgrows_declarations(dialect: Dialect, function: ir.Function, geometry: Geometry) -> bool:
    """Say whether local memory may be too much to declare. Collectives add a word a thread."""
    most = _round_up(8 * geometry.threads, _ARRAY_ALIGNMENT) + sum(
        memory.count * memory.type.bits // 8 + memory.align + _ARRAY_ALIGNMENT
        for memory in _local_memories(function)
    )
    return dialect.max_declared_local_bytes is not None and most > dialect.max_declared_local_bytes


class Frame:
    """One kernel as it is being written, through the builder `out`.

    entry: its symbol, whose prefix keeps it clear of reserved words and of library functions.
    block: the block's shape, where it is known.
    routines: the routines that the module defines, numbered.
    derived: the parameters that follow the slots, for `Code.derived`.
    attributes: the kernel's, beside `Dialect.kernel_attributes`.
    """

    def __init__(
        self, dialect: Dialect, function: ir.Function, survey: GpuFacts, geometry: Geometry
    ) -> None:
        self.dialect = dialect
        self.function = function
        self.entry = f"xq_{function.name}"
        self.geometry = geometry
        self.out = Builder(Module(dialect.instructions))
        self.index_type = Type.I32 if function.small else Type.I64
        self.block = geometry.block
        if geometry.one_row or (self.block is None and function.ndim <= 1 and not geometry.exact):
            self.block = (geometry.threads, 1, 1)
        self.local_bytes = 0
        self.asks_for_local_memory = _outgrows_declarations(dialect, function, geometry)
        self.survey = survey
        self.routines: dict[ir.Routine, int] = {}
        self.derived: list[str] = []
        self.attributes: set[str] = set()
        self._slot_count = function.slots + bool(function.reductions)
        # The attributes of each parameter that is a pointer.
        self._addresses: dict[int, str] = {r.slot: "" for r in function.reductions}
        if function.reductions:
            self._addresses[function.slots] = ""
        self._arrays: dict[str, Pointer] = {}
        for memory in function.memories:
            self._arrays[memory.name] = self._declare(memory)

    def _declare(self, memory: ir.Memory) -> Pointer:
        if memory.space == "local":
            return self.local_array(memory.name, memory.type, memory.count, memory.align)
        if memory.space == "private":
            array = f"[{max(memory.count, 1)} x {type_name(stored_type(memory.type))}]"
            return self._stack(f"{array}, align {_ARRAY_ALIGNMENT}")
        if memory.space == "constant":
            space = self.dialect.constant_space or self.dialect.global_space
            return Pointer(table(self.out.module, memory, space), space)
        slot = self.function.slot_of(memory)
        self._slot_count = max(self._slot_count, slot + 1)
        # The fields of a structured array have one parameter.
        sharers = [other for other in self.function.memories if other.slot == memory.slot]
        align = max(other.align for other in sharers)
        attributes = f"align {align}" if align else ""
        if not (self.survey.orders or any(other.overlaps for other in sharers)):
            if self.survey.written.isdisjoint(other.name for other in sharers):
                attributes += " noalias readonly"
            elif not self.survey.communicates:
                # `noalias` would let LLVM move an access across a barrier.
                attributes += " noalias"
        self._addresses[slot] = attributes
        return self.address(slot)

    def share(self, slot: int) -> None:
        """Let threads store to each other's elements of an argument, after a barrier."""
        self._addresses[slot] = self._addresses[slot].removesuffix(" noalias")

    def local_array(self, name: str, type: Type, count: int, align: int = 0) -> Pointer:
        space, align = self.dialect.local_space, max(align, _ARRAY_ALIGNMENT)
        start = _round_up(self.local_bytes, align)
        self.local_bytes = start + _round_up(count * type.bits // 8, _ARRAY_ALIGNMENT)
        if self.asks_for_local_memory:
            whole = Pointer(f"@{quote(f'{self.entry}_local')}", space)
            align = max([_ARRAY_ALIGNMENT, *(m.align for m in _local_memories(self.function))])
            self.out.module.add(
                f"{whole.name} = external addrspace({space}) global [0 x i8], align {align}"
            )
            return Pointer(f"getelementptr (i8, {whole}, i32 {start})", space)
        symbol = f"@{quote(f'{self.entry}_local_{name}')}"
        # An atomic on 16 bits may take the whole word that they lie in.
        count = _round_up(max(count, 1), 2 if type.bits == 16 else 1)
        array = f"[{count} x {type_name(stored_type(type))}]"
        self.out.module.add(
            f"{symbol} = internal addrspace({space}) global {array} undef, align {align}"
        )
        return Pointer(symbol, space)

    def _stack(self, what: str) -> Pointer:
        space = self.dialect.private_space
        return Pointer(self.out.alloca(f"{what}, addrspace({space})" if space else what), space)

    def for_routine(self, routine: ir.Routine) -> Frame:
        """Begin another function of the same module."""
        function = routine.as_function()
        frame = Frame(self.dialect, function, GpuFacts(function), self.geometry)
        frame.out, frame.routines = Builder(self.out.module), self.routines
        return frame

    def finish(self) -> str:
        """End the kernel, and give the whole module."""
        self.dialect.conclude(self.out)
        self.out.do("ret void")
        slots = (
            f"{self.address(slot).llvm_type} {self._addresses[slot]} %slot{slot}"
            if slot in self._addresses
            else f"i64 %slot{slot}"
            for slot in range(self._slot_count)
        )
        parameters = ", ".join([*slots, *self.derived])
        dialect, module = self.dialect, self.out.module
        attributes = dialect.kernel_attributes(module, self.geometry.threads, self.block)
        self.out.define(
            f"{dialect.calling_convention} void @{quote(self.entry)}({parameters}) "
            f"{' '.join(['convergent nounwind', *sorted(self.attributes)])} {attributes}"
        )
        return str(module)

    # Parameters and the thread's place

    @property
    def pointers(self) -> tuple[int, ...]:
        return tuple(sorted(self._addresses))

    def address(self, slot: int) -> Pointer:
        return Pointer(f"%slot{slot}", self.dialect.global_space)

    def slot(self, index: int, type: Type) -> Value:
        if index in self._addresses:
            bits = self.out.value(Type.U64, f"ptrtoint {self.address(index)} to i64")
        else:
            bits = Value(Type.U64, f"%slot{index}")
        return self.from_bits(bits, type)

    def to_bits(self, value: Value, type: Type) -> Value:
        """Put a value in the low bytes of an unsigned integer."""
        return cast(self.out, ops.bitcast(self.out, value, UNSIGNED[value.type.bits]), type)

    def from_bits(self, bits: Value, type: Type) -> Value:
        return ops.bitcast(self.out, cast(self.out, bits, UNSIGNED[type.bits]), type)

    def index(self, kind: IndexKind, axis: int) -> Value:
        """Give `Dialect.index`, as a constant where it is one."""
        if self.block is not None:
            if kind == "threads":
                return word(self.block[axis])
            if kind == "thread" and self.block[axis] == 1:
                return word(0)
        if axis >= max(self.function.ndim, 1):
            return word(int(kind in ("threads", "blocks")))
        return self.dialect.index(self.out, kind, axis)

    def flat_index(self, kind: IndexKind) -> Value:
        """Number the "thread" within its block, or the "block" within the grid."""
        flat = self.index(kind, 2)
        for axis in (1, 0):
            size = self.index("threads" if kind == "thread" else "blocks", axis)
            flat = self.apply("add", self.apply("mul", flat, size), self.index(kind, axis))
        return flat

    # Arithmetic, where a Python int stands for a constant of the other side's type

    def apply(self, op: str, left: Value, right: Value | int, exact: bool = False) -> Value:
        right = ops.like(left, right) if isinstance(right, int) else right
        return ops.binary(self.out, op, left, right, exact)

    def test(self, op: str, left: Value, right: Value | int) -> Value:
        right = ops.like(left, right) if isinstance(right, int) else right
        return ops.compare(self.out, op, left, right)

    def math(self, name: str, freedom: str, arguments: list[Value]) -> Value:
        if freedom == "fast":
            return self.dialect.approximate(self.out, name, arguments)
        if name == "fma":
            return ops.fma(self.out, *arguments)
        return self.dialect.call_math(self.out, name, arguments)

    # Memory

    def array(self, memory: ir.Memory) -> Pointer:
        return self._arrays[memory.name]

    def element(self, memory: ir.Memory, base: Value, shift: int) -> Pointer:
        """Give the address at a valid offset, `base + shift`, in a form that shows neighbours."""
        array = self.array(memory)
        if base.type is Type.I32 and (memory.type.bits == 8 or abs(shift) > _MAX_SHIFT):
            # The offset fits an int32, but its base alone might not.
            return self.advance(array, memory.type, self.apply("add", base, shift))
        row = self.advance(array, memory.type, base)
        return self.advance(row, memory.type, constant(base.type, shift)) if shift else row

    def advance(self, pointer: Pointer, type: Type, offset: Value) -> Pointer:
        """Move a pointer by a signed number of elements."""
        element = type_name(stored_type(type))
        return Pointer(self.out.let(f"getelementptr {element}, {pointer}, {offset}"), pointer.space)

    def load(
        self, pointer: Pointer, type: Type, width: int = 1, volatile: bool = False, align: int = 0
    ) -> Value:
        """Load a scalar, or a vector that is aligned to its size, or else to `align`."""
        stored = stored_type(type)
        alignment = max(type.bits // 8 * width, align)
        instruction = "load volatile" if volatile else "load"
        text = f"{instruction} {type_name(stored, width)}, {pointer}, align {alignment}"
        return ops.from_memory(self.out, self.out.value(stored, text, width), type)

    def store(self, pointer: Pointer, value: Value, volatile: bool = False, align: int = 0) -> None:
        instruction = "store volatile" if volatile else "store"
        alignment = max(value.type.bits // 8 * value.width, align)
        stored = ops.to_memory(self.out, value)
        self.out.do(f"{instruction} {stored}, {pointer}, align {alignment}")

    def cell(self, type: Type, initial: Value | None = None) -> Cell:
        cell = Cell(type, self._stack(type_name(type)))
        if initial is not None:
            self.set(cell, initial)
        return cell

    def get(self, cell: Cell) -> Value:
        return self.out.value(cell.type, f"load {type_name(cell.type)}, {cell.pointer}")

    def set(self, cell: Cell, value: Value) -> None:
        self.out.do(f"store {value}, {cell.pointer}")

    # Control flow

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        """Run a block only if a condition holds. None always does."""
        if condition is None:
            yield
            return
        then, after = self.out.fresh("then"), self.out.fresh("after")
        self.out.branch(condition, then, after)
        self.out.start(then)
        yield
        self.out.jump(after)
        self.out.start(after)

    @contextmanager
    def stride(
        self, start: Value, stop: Value, step: Value, unroll: bool = False, seldom: bool = False
    ) -> Iterator[Value]:
        """Count unsigned numbers from `start` to below `stop`, with no overflow.

        A loop that `seldom` repeats hides its step, or LLVM would spend a register on each of the
        body's addresses in order to step them too.
        """
        out = self.out
        top, after = out.fresh("stride"), out.fresh("after")
        counter = self.cell(start.type, start)
        out.branch(self.test("lt", start, stop), top, after)
        out.start(top)
        index = self.get(counter)
        yield index
        left = self.apply("sub", stop, index)
        self.set(
            counter, self.apply("add", index, self.apply("min", step, left) if seldom else step)
        )
        more = self.test("lt", step, left)
        hint = "" if unroll else f", !llvm.loop {self._rolled_loop()}"
        out.do(f"br {more}, label %{top}, label %{after}{hint}")
        out.start(after)

    def _rolled_loop(self) -> str:
        # Low numbers are left to a dialect's own metadata.
        name = "!" + str(1000 + int(self.out.fresh().rpartition(".")[2]))
        self.out.module.add(f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.disable"}}}}')
        return name
