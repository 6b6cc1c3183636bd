"""One work-item's statements, as one thread runs them."""

from __future__ import annotations

from collections.abc import Mapping

from crossqueue.compiler import ir
from crossqueue.compiler.gpu import atomics, batching
from crossqueue.compiler.gpu.alignment import Alignments
from crossqueue.compiler.gpu.collectives import Collectives
from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Cell, Frame
from crossqueue.compiler.gpu.reductions import Reductions
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import UNSIGNED, Value, constant, quote, struct_name, type_name
from crossqueue.compiler.traversal import assigned, expressions, walk


class ItemLowering:
    """Writes the kernel's body for the work-item whose `Id`s, by kind and dim, are given."""

    def __init__(
        self,
        frame: Frame,
        ids: Mapping[tuple[str, int], Value],
        group: Collectives,
        reductions: Reductions,
    ) -> None:
        self._frame = frame
        self._out = frame.out
        self._ids = ids
        self._group = group
        self._reductions = reductions
        self._cells: dict[str, Cell] = {}
        self._counters: dict[str, Value] = {}
        self._exits: dict[str, str] = {}
        self._outputs: dict[tuple[int, Type], Cell] = {}
        self._loaded: dict[int, Value] = {}
        """By the id of an assignment, what was loaded for it ahead of its pass."""
        self._alignments = Alignments([])

    def write(self) -> None:
        self._alignments = Alignments(self._frame.function.body)
        self._run(self._frame.function.body)

    def inline(self, routine: ir.Routine, arguments: list[Value]) -> list[Value]:
        """Write a routine's body in place of the kernel's, and give its results."""
        for var, argument in zip(routine.parameters, arguments, strict=True):
            self._cells[var.name] = self._frame.cell(var.type, argument)
        self._run(routine.body)
        return list(map(self._value, routine.results))

    def _run(self, body: list[ir.Stmt]) -> None:
        frame = self._frame
        for stmt in walk(body):
            var = assigned(stmt)
            if var is not None and var.name not in self._cells and not isinstance(stmt, ir.For):
                self._cells[var.name] = frame.cell(var.type, constant(var.type, 0))
        end = self._out.fresh("end")
        self._body(body, end)
        self._out.start(end)

    def _body(self, body: list[ir.Stmt], then: str) -> None:
        """Write statements, and end their last block with a jump."""
        for stmt in body:
            if isinstance(stmt, ir.Exit):
                then = self._exits[stmt.label]
                break
            self._statement(stmt)
        self._out.jump(then)

    def _statement(self, stmt: ir.Stmt) -> None:
        frame, out = self._frame, self._out
        match stmt:
            case ir.Assign(var, value):
                self._assign(var, self._loaded.get(id(stmt)) or self._value(value))
            case ir.Store(memory, offset, value):
                align = self._alignments.of(memory, offset)
                frame.store(self._element(memory, offset), self._value(value), align=align)
            case ir.Atomic(result, _, memory, offset, value, expected):
                pointer = self._element(memory, offset)
                compared = None if expected is None else self._value(expected)
                old = atomics.update(frame, stmt, pointer, self._value(value), compared)
                self._assign(result, old)
            case ir.Fence(order, scope):
                frame.dialect.scoped_fence(out, order, scope)
            case ir.Output(var, number):
                # A work-item that has failed may have skipped the assembly.
                output = frame.get(self._output(number, var.type))
                self._assign(var, out.value(var.type, f"freeze {output}"))
            case ir.Combine(reduction):
                self._reductions.combine(reduction, list(map(self._value, expressions(stmt))))
            case ir.If(condition, then, otherwise):
                first, after = out.fresh("then"), out.fresh("after")
                second = out.fresh("else") if otherwise else after
                out.branch(self._value(condition), first, second)
                out.start(first)
                self._body(then, after)
                if otherwise:
                    out.start(second)
                    self._body(otherwise, after)
                out.start(after)
            case ir.Block(label, body):
                after = self._exits[label] = out.fresh("after")
                self._body(body, after)
                out.start(after)
            case ir.Loop(label, body):
                top = out.fresh("loop")
                after = self._exits[label] = out.fresh("after")
                out.jump(top)
                out.start(top)
                self._body(body, top)
                out.start(after)
            case ir.For():
                self._count(stmt)
            case ir.Barrier():
                frame.dialect.barrier(out)
            case ir.Collective():
                self._assign(stmt.result, self._collective(stmt))
            case ir.Foreign():
                self._foreign(stmt)
            case _:
                raise AssertionError(f"{stmt} was not lowered")

    def _assign(self, var: ir.Var | None, value: Value) -> None:
        if var is not None:
            self._frame.set(self._cells[var.name], value)

    def _count(self, loop: ir.For) -> None:
        frame, out = self._frame, self._out
        start, stop = self._value(loop.start), self._value(loop.stop)
        first, top, latch = out.fresh("first"), out.fresh("for"), out.fresh("next")
        after = self._exits[loop.label] = out.fresh("after")
        before = "lt" if loop.step > 0 else "gt"
        counter = frame.cell(start.type, start)
        out.branch(frame.test(before, start, stop), first, after)
        out.start(first)
        if loads := self._early_loads(loop):
            self._batches(loop, loads, counter, stop)
        out.jump(top)
        out.start(top)
        index = self._counters[loop.var.name] = frame.get(counter)
        self._body(loop.body, latch)
        out.start(latch)
        following = frame.apply("add", index, loop.step, exact=True)
        frame.set(counter, following)
        if abs(loop.step) == 1:
            more = frame.test(before, following, stop)
        else:
            # The step past the end may overflow, so compare what is left instead.
            more = self._has_later_passes(loop, index, stop, 1)
        done = out.fresh("done")
        out.branch(more, top, done)
        out.start(done)
        self._after_last_turn(loop)
        out.jump(after)
        out.start(after)

    def _after_last_turn(self, loop: ir.For) -> None:
        """Write what follows a loop that has run to its end, and had at least one turn."""

    def _early_loads(self, loop: ir.For) -> list[tuple[ir.Assign, ir.Expr]]:
        return batching.early_loads(loop, self._frame.survey.written)

    def _has_later_passes(self, loop: ir.For, index: Value, stop: Value, count: int) -> Value:
        frame = self._frame
        left = frame.apply("sub", *((stop, index) if loop.step > 0 else (index, stop)))
        left = cast(self._out, left, UNSIGNED[left.type.bits])
        return frame.test("gt", left, count * abs(loop.step))

    def _batches(
        self, loop: ir.For, loads: list[tuple[ir.Assign, ir.Expr]], counter: Cell, stop: Value
    ) -> None:
        """Run a loop several passes at a time, their loads first. At least one pass is left."""
        frame, out, name = self._frame, self._out, loop.var.name
        top, batch, after = out.fresh("batches"), out.fresh("batch"), out.fresh("after")
        out.jump(top)
        out.start(top)
        index = frame.get(counter)
        out.branch(self._has_later_passes(loop, index, stop, batching.PASSES), batch, after)
        out.start(batch)
        passes = []
        for _ in range(batching.PASSES):
            self._counters[name] = index
            passes.append((index, {id(stmt): self._value(load) for stmt, load in loads}))
            index = frame.apply("add", index, loop.step, exact=True)
        frame.set(counter, index)
        for index, loaded in passes:
            self._counters[name], self._loaded = index, loaded
            for stmt in loop.body:
                self._statement(stmt)
        self._loaded = {}
        out.jump(top)
        out.start(after)

    def _collective(self, stmt: ir.Collective) -> Value:
        group, value = self._group, self._value(stmt.value)
        if stmt.source is not None:
            source = cast(self._out, self._value(stmt.source), Type.U32)
            exchange = group.broadcast if stmt.kind == "broadcast" else group.shuffle
            return exchange(value, source)
        if stmt.kind == "subgroup_ballot":
            return group.ballot(value)
        if stmt.op is None:
            return group.any(value) if stmt.kind == "subgroup_any" else group.all(value)
        if stmt.kind == "reduce":
            return group.reduce(stmt.op, value)
        if stmt.kind == "subgroup_reduce":
            return group.subgroup_reduce(stmt.op, value)
        scan = group.subgroup_scan if stmt.kind.startswith("subgroup") else group.scan
        return scan(stmt.op, value, inclusive=stmt.kind.endswith("inclusive_scan"))

    def _foreign(self, stmt: ir.Foreign) -> None:
        out, dialect = self._out, self._frame.dialect
        arguments = [
            self._generic(self._element(*part)) if isinstance(part, tuple) else self._value(part)
            for part in stmt.arguments
        ]
        result = "void" if stmt.result is None else type_name(stmt.result.type)
        if stmt.outputs:
            result = struct_name(stmt.outputs)
        if stmt.kind == "extern":
            convention = "" if stmt.text.startswith("llvm.") else dialect.function_convention
            name = out.call(
                result, stmt.text, *arguments, prefix=convention, attributes="convergent"
            )
        else:
            code = f"asm sideeffect {quote(stmt.text)}, {quote(stmt.constraints)}"
            call = f"call {result} {code}({', '.join(map(str, arguments))}) convergent"
            if result == "void":
                out.do(call)
                return
            name = out.let(call)
        if stmt.result is not None:
            self._assign(stmt.result, Value(stmt.result.type, name))
        for number, type in enumerate(stmt.outputs):
            part = out.value(type, f"extractvalue {result} {name}, {number}")
            self._frame.set(self._output(number, type), part)

    def _output(self, number: int, type: Type) -> Cell:
        """Give the place where assembly leaves one of its results."""
        if (number, type) not in self._outputs:
            self._outputs[number, type] = self._frame.cell(type)
        return self._outputs[number, type]

    def _generic(self, pointer: Pointer) -> Pointer:
        space = self._frame.dialect.generic_space
        if pointer.space == space:
            return pointer
        generic = Pointer("", space)
        return Pointer(self._out.let(f"addrspacecast {pointer} to {generic.llvm_type}"), space)

    def _element(self, memory: ir.Memory, offset: ir.Expr) -> Pointer:
        # LLVM makes an `or` of a constant term, and then cannot join neighbours into a vector.
        shift = 0
        while memory.space == "global" and memory.type.bits > 8:
            match offset:
                case ir.Binary(op="add", right=ir.Const(value=term)):
                    offset, shift = offset.left, shift + int(term)
                case _:
                    break
        return self._frame.element(memory, self._value(offset), shift)

    def _value(self, expr: ir.Expr) -> Value:
        frame, out = self._frame, self._out
        match expr:
            case ir.Var(type, name):
                if name in self._counters:
                    return self._counters[name]
                return frame.get(self._cells[name]) if name in self._cells else constant(type, 0)
            case ir.Const(type, number):
                return constant(type, number)
            case ir.Binary(_, op, left, right, exact, freedom):
                return ops.binary(out, op, self._value(left), self._value(right), exact, freedom)
            case ir.Slot(type, index, _, multiple):
                slot = frame.slot(index, type)
                # Clearing bits that are clear shows LLVM which rows it can load as vectors.
                return frame.apply("and", slot, -(multiple & -multiple)) if multiple > 1 else slot
            case ir.Id(kind, dim, type):
                return cast(out, self._ids[kind, dim], type)
            case ir.Load(type, memory, offset):
                align = self._alignments.of(memory, offset)
                return frame.load(self._element(memory, offset), type, align=align)
            case ir.Cast(type, value):
                return cast(out, self._value(value), type)
            case ir.Compare(op, left, right):
                return ops.compare(out, op, self._value(left), self._value(right))
            case ir.Unary(_, op, value):
                return ops.unary(out, op, self._value(value))
            case ir.Select(_, condition, if_true, if_false):
                return ops.select(out, *map(self._value, (condition, if_true, if_false)))
            case ir.Bitcast(type, value):
                return ops.bitcast(out, self._value(value), type)
            case ir.Math(_, name, arguments, freedom):
                return frame.math(name, freedom, [self._value(each) for each in arguments])
            case ir.Call():
                return self._call(expr.routine, [self._value(each) for each in expr.arguments])
        raise AssertionError(f"{expr} was not lowered")

    def _call(
        self, routine: ir.Routine, arguments: list[Value], inlining: str = "noinline"
    ) -> Value:
        frame, type = self._frame, routine.result.type
        is_new = routine not in frame.routines
        number = frame.routines.setdefault(routine, len(frame.routines))
        symbol = quote(f"xq_routine_{routine.name}" + f"_{number}" * (not inlining))
        head = f"{frame.dialect.function_convention} {type_name(type)} @{symbol}"
        if is_new:
            own = frame.for_routine(routine)
            inner = ItemLowering(own, {}, self._group, self._reductions)
            parameters = [Value(var.type, f"%given{n}") for n, var in enumerate(routine.parameters)]
            own.out.do(f"ret {inner.inline(routine, parameters)[0]}")
            own.out.define(
                f"internal {head}({', '.join(map(str, parameters))}) {inlining} nounwind"
            )
        return self._out.value(type, f"call {head}({', '.join(map(str, arguments))})")
