"""The kernels that carry out a strategy."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterator

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.collisions import constants_of
from crossqueue.compiler.autodiff.indices import Shift
from crossqueue.compiler.autodiff.kernels import Operand, Template, Word, Writer
from crossqueue.compiler.autodiff.logs import Loads
from crossqueue.compiler.autodiff.model import Model
from crossqueue.compiler.autodiff.replay import Replay, State, branch
from crossqueue.compiler.autodiff.reversal import Reversal
from crossqueue.compiler.autodiff.rules import adjoint_type
from crossqueue.compiler.autodiff.slicing import sliced
from crossqueue.compiler.autodiff.strategy import Gathered, Instance, Strategy
from crossqueue.compiler.builder import I64, ONE, YES, ZERO, zero
from crossqueue.compiler.checks.polynomials import Key, key, latest, subtract
from crossqueue.compiler.traversal import walk


def _staging(number: int, type: ir.Type) -> Operand:
    return Operand("temporary", ("staging", number, type))


class Adjoint:
    """Writes the gather over the elements, or the launch over the range that does all the rest."""

    def __init__(
        self,
        model: Model,
        strategy: Strategy,
        active: Collection[Hashable],
        seeded: Collection[int],
        logged: Collection[Access],
        *,
        over_elements: bool,
    ) -> None:
        kind = "grid" if over_elements else "slot"
        self._writer = Writer(model, [Word(kind, dim) for dim in range(model.function.ndim)])  # type: ignore[arg-type]
        self._out = self._writer.out
        self._model, self._strategy = model, strategy
        self._active, self._seeded = active, seeded
        self._over_elements = over_elements
        self._loads = Loads(self._writer, logged)
        self._ways = {id(load.stmt): (load, way) for load, way in strategy.ways}
        self._takes = {id(write.stmt): (write, how) for write, how in strategy.takes}
        self._collectors: dict[Hashable, ir.Var] = {}
        self.sums: list[tuple[Operand, Access]] = []

    def write(self) -> tuple[Template | None, set[Access]]:
        """Give the kernel, if it does anything, or else the loads that must be logged first."""
        strategy, adjoints = self._strategy, {}  # type: Strategy, State
        gathers = self._over_elements or not strategy.is_apart
        instances = dict.fromkeys(way for _, way in strategy.ways if isinstance(way, tuple))
        own = tuple(Shift(dim, frozenset(), None) for dim in range(self._model.function.ndim))
        self._clear_private_shadows()
        for instance in instances if self._over_elements else [own]:
            self._instance(instance, gathers, adjoints)
        for gathered in strategy.gathered if gathers else ():
            self._flush(gathered, adjoints)
        for (kind, *_), var in self._collectors.items():  # type: ignore[misc]
            if kind == "sum":
                reduction = ir.Reduction(f"{var.name}_sum", var.type, "sum", 0)
                self._writer.sums[reduction] = Operand("sum", (var.name, var.type))
                self._out.emit(ir.Combine(reduction, adjoints.get(var.name) or zero(var.type)))
        body = sliced(self._out.body, lambda memory: memory.space == "private" and memory.name)
        effects = (s for s in walk(body) if isinstance(s, ir.Store | ir.Atomic | ir.Combine))
        if not any(isinstance(s, ir.Combine) or s.memory.space == "global" for s in effects):
            return None, set()
        if missing := self._loads.missing(body):
            return None, missing
        return self._writer.template(f"{self._model.kernel.name}_adjoint", body), set()

    def _number(self, polynomial: Key) -> ir.Expr:
        terms = dict(polynomial)
        if latest(terms) < 0:
            return ir.Const(I64, terms.get((), 0))
        return self._writer.word(Word("polynomial", polynomial))

    def _moved(self, place: ir.Expr, offset: Key, origin: Key, period: Key | None) -> ir.Expr:
        out = self._out
        if offset == origin and period is None:
            return place
        moved = out.binary(
            "add", place, self._number(key(subtract(dict(offset), dict(origin)))), True
        )
        if period is not None:  # As a slot, it needs no division.
            moved = out.binary(
                "mod", moved, self._writer.word(Word("polynomial", period), extent=True)
            )
        return out.hold(moved)

    def _instance(self, instance: Instance, gathers: bool, adjoints: State) -> None:
        """Undo the work-item whose load at these shifts is of the element that has our ids."""
        out, places, nothing = self._out, self._writer.ids, frozenset()  # type: ignore[var-annotated]
        ids = [self._moved(places[dim], nothing, *rest) for dim, *rest in instance]  # type: ignore[arg-type]
        exists: ir.Expr = YES
        for dim, _, period in (
            instance if self._over_elements and instance not in self._strategy.always else ()
        ):
            size = self._writer.word(Word("slot", dim), extent=True)
            limit = (
                (ZERO, ids[dim], "le")
                if period is None
                else (places[dim], self._number(period), "lt")
            )
            for left, right, op in limit, (ids[dim], size, "lt"):
                exists = out.binary("and", exists, ir.Compare(op, left, right))  # type: ignore[arg-type]
        collected = {
            stmt: self._collector(load, way == "sum")
            for stmt, (load, way) in self._ways.items()
            if (way == "sum" and not self._over_elements) or (way == instance and gathers)
        }

        def undo(body: list[ir.Stmt], state: State) -> None:
            if not body:
                return
            indices = {}
            for stmt, (dim, offset, period) in self._strategy.indices:
                _, origin, own = instance[dim]
                if own is not None and own != period:
                    indices[stmt] = self._moved(ids[dim], offset, nothing, period)
                else:
                    is_element = offset == origin and own == period
                    indices[stmt] = self._moved(
                        places[dim], offset, origin, None if is_element else period
                    )
            model = self._model
            replay = Replay(out, model.liveness, model.rules, self._loads, ids, indices)
            own_state: State = {var.name: state.get(var.name) for var in collected.values()}
            reversal = Reversal(replay, self._active, model.rules, self, collected)
            reversal.run(body, self._loads.first_values(ids), own_state)
            state.update({var.name: own_state[var.name] for var in collected.values()})

        if exists is YES:
            undo(self._model.body, adjoints)
        else:
            merged = {var.name: var.type for var in collected.values()}
            branch(out, ir.If(out.hold(exists), self._model.body), adjoints, merged, undo)

    def _collector(self, load: Access, is_sum: bool) -> ir.Var:
        name = (
            ("sum", load.memory, key(load.offset))
            if is_sum
            else ("gather", load.number, constants_of(load))
        )
        if name not in self._collectors:
            var = self._collectors[name] = self._out.variable(
                adjoint_type(load.memory.type), "collector"
            )
            self.sums += [(Operand("temporary", (var.name, var.type)), load)] * is_sum
        return self._collectors[name]

    def _flush(self, gathered: Gathered, adjoints: State) -> None:
        out, array = self._out, self._model.arguments[gathered.number]
        assert array.type is not None
        multiple = max(16 * array.type.aligned // array.dtype.itemsize, 1)
        shape = tuple(ir.Slot(I64, array.slot + 1 + n, extent=True) for n in range(array.ndim))
        strides: list[ir.Expr] = [
            ir.Slot(I64, x.index + array.ndim, multiple_of=multiple) for x in shape
        ]
        if array.type.layout != "strided":
            strides[-1] = ONE
        is_inside: ir.Expr = YES
        for dim, extent in zip(gathered.dims, shape, strict=True):
            if dim is not None and not gathered.fits:
                is_inside = out.binary(
                    "and", is_inside, ir.Compare("lt", self._writer.ids[dim], extent)
                )
        loads = {
            constants_of(x): x
            for x, way in self._ways.values()
            if x.number == gathered.number and isinstance(way, tuple)
        }
        with out.inside([]) as body:
            for constants, load in loads.items():
                indices = tuple(
                    ir.Const(I64, at or 0) if dim is None else self._writer.ids[dim]
                    for dim, at in zip(gathered.dims, constants, strict=False)
                )
                offset: ir.Expr = ir.Address(ZERO, indices, shape, tuple(strides))
                offset = out.binary(
                    "mul", offset, ir.Const(I64, 1 + (array.dtype.kind == "c")), True
                )
                offset = out.binary("add", offset, ir.Const(I64, load.part), True)
                var = self._collector(load, False)
                _add(
                    self._writer,
                    *self._shadow(load, offset),
                    adjoints.get(var.name) or zero(var.type),
                    gathered.overwrites,
                )
        out.body += body if is_inside is YES else [ir.If(is_inside, body)]

    def _private_shadow(self, memory: ir.Memory) -> ir.Memory:
        return ir.Memory(
            f"{memory.name}_bar", adjoint_type(memory.type), "private", count=memory.count
        )

    def _clear_private_shadows(self) -> None:
        out = self._out
        for memory in dict.fromkeys(x.memory for x, _ in self._ways.values() if x.number is None):
            shadow, counter = self._private_shadow(memory), out.variable(I64, "n")
            clear: list[ir.Stmt] = [ir.Store(shadow, counter, zero(shadow.type))]
            out.emit(
                ir.For(out.name("clear"), counter, ZERO, ir.Const(I64, memory.count), 1, clear)
            )

    def _shadow(self, access: Access, offset: ir.Expr) -> tuple[ir.Memory, ir.Expr]:
        writer, type = self._writer, access.memory.type
        if access.number is None:
            return self._private_shadow(access.memory), offset
        if access.number not in self._strategy.staged:
            return writer.memory(Operand("shadow", access.number), type), offset
        first = writer.word(Word("first", (access.number, type)))
        memory = writer.memory(_staging(access.number, type), adjoint_type(type))
        return memory, self._out.binary("sub", offset, first, True)

    def add(self, stmt: ir.Stmt, offset: ir.Expr, adjoint: ir.Expr) -> None:
        load, way = self._ways[id(stmt)]
        if self._over_elements or way not in ("plain", "atomic"):
            return
        out, (memory, offset) = self._out, self._shadow(load, offset)
        if way == "plain":
            _add(self._writer, memory, offset, adjoint)
        else:
            update = ir.Atomic(None, "add", memory, offset, out.cast(memory.type, adjoint))
            out.emit(ir.If(ir.Compare("ne", adjoint, zero(adjoint.type)), [update]))

    def take(self, stmt: ir.Stmt, made: ir.Stmt) -> ir.Expr | None:
        out = self._out
        if isinstance(made, ir.Combine):
            reduction = made.reduction
            if (
                number := self._model.numbers[reduction.slot]
            ) not in self._seeded or reduction.op != "sum":
                return None
            steps = (
                out.binary("mul", ir.Slot(I64, slot), ir.Const(I64, n))
                for slot, n in reduction.strides
            )
            offset = functools.reduce(
                functools.partial(out.binary, "add"), steps, ir.Const(I64, reduction.offset)
            )
            memory = self._writer.memory(Operand("shadow", number), reduction.type)
            return out.hold(ir.Load(memory.type, memory, offset))
        if id(stmt) not in self._takes:
            return None
        assert isinstance(made, ir.Store | ir.Atomic)
        write, how = self._takes[id(stmt)]
        memory, offset = self._shadow(write, made.offset)
        adjoint = out.variable(memory.type, "bar")
        if how == "exchange":
            out.emit(ir.Atomic(adjoint, "exchange", memory, offset, zero(memory.type)))
        else:
            out.emit(ir.Assign(adjoint, ir.Load(memory.type, memory, offset)))
        if how == "clear" and not self._over_elements:
            out.emit(ir.Store(memory, offset, zero(memory.type)))
        return adjoint

    def additions(self) -> Iterator[Template]:
        """Give the launches that add the sums and the staged adjoints to the shadows."""
        model, name = self._model, f"{self._model.kernel.name}_adjoint_sum"
        if self.sums:
            writer = Writer(model, ())
            for operand, load in self.sums:
                offset = writer.word(Word("polynomial", key(load.offset)))
                _add_temporary(writer, operand, ZERO, load, offset)
            yield writer.template(name, writer.out.body)
        staged = (
            x
            for x, way in self._ways.values()
            if x.number in self._strategy.staged and way != "sum"
        )
        for load in {each.memory: each for each in staged}.values():
            assert load.number is not None
            writer = Writer(model, [Word("length", (load.number, load.memory.type))])
            [place], first = writer.ids, writer.word(Word("first", (load.number, load.memory.type)))
            offset = writer.out.binary("add", place, first, True)
            _add_temporary(writer, _staging(load.number, load.memory.type), place, load, offset)
            yield writer.template(name, writer.out.body)


def _add(
    writer: Writer, memory: ir.Memory, offset: ir.Expr, value: ir.Expr, overwrites: bool = False
) -> None:
    out = writer.out
    if not overwrites:
        value = out.binary(
            "add", out.cast(value.type, out.hold(ir.Load(memory.type, memory, offset))), value
        )
    out.emit(ir.Store(memory, offset, out.cast(memory.type, value)))


def _add_temporary(
    writer: Writer, operand: Operand, place: ir.Expr, load: Access, offset: ir.Expr
) -> None:
    """Where nothing was added up, the offset may be no element's."""
    out, type = writer.out, adjoint_type(load.memory.type)
    value = out.hold(ir.Load(type, writer.memory(operand, type), place))
    with out.inside([]) as body:
        _add(writer, writer.memory(Operand("shadow", load.number), load.memory.type), offset, value)
    out.emit(ir.If(ir.Compare("ne", value, zero(type)), body))
