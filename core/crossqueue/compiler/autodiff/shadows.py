"""The reverse of each access to memory, which is an access to that memory's shadow."""

from __future__ import annotations

from collections.abc import Collection

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.kernels import Operand, Word, Writer
from crossqueue.compiler.autodiff.rules import adjoint_type
from crossqueue.compiler.autodiff.strategy import Strategy
from crossqueue.compiler.builder import I64, ZERO, IrBuilder, zero


def staging(access: Access) -> Operand:
    """Name the vector of zeros, as long as an array's span, in which its adjoints are summed."""
    return Operand("temporary", ("staging", access.number, access.memory.type))


def add_to(
    out: IrBuilder, memory: ir.Memory, offset: ir.Expr, value: ir.Expr, overwrites: bool = False
) -> None:
    if not overwrites:
        old = out.hold(ir.Load(memory.type, memory, offset))
        value = out.binary("add", out.cast(value.type, old), value)
    out.emit(ir.Store(memory, offset, out.cast(memory.type, value)))


def _private_shadow(memory: ir.Memory) -> ir.Memory:
    return ir.Memory(f"{memory.name}_bar", adjoint_type(memory.type), "private", count=memory.count)


class Shadows:
    """Unless it `updates`, it only reads them, as a gather must."""

    def __init__(
        self, writer: Writer, strategy: Strategy, seeded: Collection[int], *, updates: bool
    ) -> None:
        self._writer, self._out = writer, writer.out
        self._staged, self._seeded, self._updates = strategy.staged, seeded, updates
        self._ways = {id(load.stmt): (load, way) for load, way in strategy.ways}
        self._takes = {id(write.stmt): (write, how) for write, how in strategy.takes}
        for memory in dict.fromkeys(x.memory for x, _ in strategy.ways if x.number is None):
            shadow, counter = _private_shadow(memory), self._out.variable(I64, "n")
            clear: list[ir.Stmt] = [ir.Store(shadow, counter, zero(shadow.type))]
            count = ir.Const(I64, memory.count)
            self._out.emit(ir.For(self._out.name("clear"), counter, ZERO, count, 1, clear))

    def element(self, access: Access, offset: ir.Expr) -> tuple[ir.Memory, ir.Expr]:
        writer, type = self._writer, access.memory.type
        if access.number is None:
            return _private_shadow(access.memory), offset
        if access.number not in self._staged:
            return writer.memory(Operand("shadow", access.number), type), offset
        first = writer.word(Word("first", (access.number, type)))
        memory = writer.memory(staging(access), adjoint_type(type))
        return memory, self._out.binary("sub", offset, first, exact=True)

    def add(self, stmt: ir.Stmt, offset: ir.Expr, adjoint: ir.Expr) -> None:
        """Take the adjoint of a load's value."""
        out, (load, way) = self._out, self._ways[id(stmt)]
        if self._updates and way == "plain":
            add_to(out, *self.element(load, offset), adjoint)
        elif self._updates and way == "atomic":
            memory, offset = self.element(load, offset)
            update = ir.Atomic(None, "add", memory, offset, out.cast(memory.type, adjoint))
            out.emit(ir.If(ir.Compare("ne", adjoint, zero(adjoint.type)), [update]))

    def take(self, stmt: ir.Stmt, made: ir.Stmt) -> ir.Expr | None:
        """Give the adjoint of the value that a statement wrote."""
        if isinstance(made, ir.Combine):
            return self._of_result(made.reduction)
        if id(stmt) not in self._takes:
            return None
        assert isinstance(made, ir.Store | ir.Atomic)
        out, (write, how) = self._out, self._takes[id(stmt)]
        memory, offset = self.element(write, made.offset)
        adjoint = out.variable(memory.type, "bar")
        if how == "exchange":
            out.emit(ir.Atomic(adjoint, "exchange", memory, offset, zero(memory.type)))
        else:
            out.emit(ir.Assign(adjoint, ir.Load(memory.type, memory, offset)))
        if how == "clear" and self._updates:
            out.emit(ir.Store(memory, offset, zero(memory.type)))
        return adjoint

    def _of_result(self, reduction: ir.Reduction) -> ir.Expr | None:
        out, number = self._out, self._writer.model.numbers[reduction.slot]
        if number not in self._seeded or reduction.op != "sum":
            return None
        offset: ir.Expr = ir.Const(I64, reduction.offset)
        for slot, count in reduction.strides:
            step = out.binary("mul", ir.Slot(I64, slot), ir.Const(I64, count))
            offset = out.binary("add", offset, step)
        memory = self._writer.memory(Operand("shadow", number), reduction.type)
        return out.hold(ir.Load(memory.type, memory, offset))
