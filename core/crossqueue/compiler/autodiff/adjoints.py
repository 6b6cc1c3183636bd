"""The kernels that carry out a strategy."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.collisions import constants_of
from crossqueue.compiler.autodiff.kernels import Operand, Template, Word, Writer
from crossqueue.compiler.autodiff.logs import Loads
from crossqueue.compiler.autodiff.model import Model
from crossqueue.compiler.autodiff.replay import Replay, State, branch
from crossqueue.compiler.autodiff.reversal import Reversal
from crossqueue.compiler.autodiff.rules import adjoint_type
from crossqueue.compiler.autodiff.shadows import Shadows, add_to, staging
from crossqueue.compiler.autodiff.slicing import sliced
from crossqueue.compiler.autodiff.strategy import Gathered, Instance, Strategy, own_instance
from crossqueue.compiler.builder import I64, ONE, YES, ZERO, zero
from crossqueue.compiler.checks.polynomials import Key, key, latest, subtract
from crossqueue.compiler.traversal import walk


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
        dims = range(model.function.ndim)
        self._writer = Writer(model, [Word("grid" if over_elements else "slot", n) for n in dims])
        self._out = self._writer.out
        self._model, self._strategy, self._active = model, strategy, active
        self._over_elements = over_elements
        self._gathers = over_elements or not strategy.is_apart
        self._loads = Loads(self._writer, logged)
        self._shadows = Shadows(self._writer, strategy, seeded, updates=not over_elements)
        self._collectors: dict[Hashable, ir.Var] = {}
        self.sums: list[tuple[ir.Var, Access]] = []

    def write(self) -> tuple[Template | None, set[Access]]:
        """Give the kernel, if it does anything, or else the loads that must be logged first."""
        adjoints: State = {}
        instances = [way for _, way in self._strategy.ways if isinstance(way, tuple)]
        for instance in (
            dict.fromkeys(instances) if self._over_elements else [own_instance(self._model)]
        ):
            self._instance(instance, adjoints)
        for gathered in self._strategy.gathered if self._gathers else ():
            self._flush(gathered, adjoints)
        for var, _ in self.sums:
            reduction = ir.Reduction(f"{var.name}_sum", var.type, "sum", 0)
            self._writer.sums[reduction] = Operand("sum", (var.name, var.type))
            self._out.emit(ir.Combine(reduction, adjoints.get(var.name) or zero(var.type)))
        body = sliced(self._out.body, lambda memory: memory.space == "private" and memory.name)
        writes = (stmt for stmt in walk(body) if isinstance(stmt, ir.Store | ir.Atomic))
        if not (self.sums or any(stmt.memory.space == "global" for stmt in writes)):
            return None, set()
        if missing := self._loads.missing(body):
            return None, missing
        return self._writer.template(f"{self._model.kernel.name}_adjoint", body), set()

    def _moved(self, place: ir.Expr, offset: Key, origin: Key, period: Key | None) -> ir.Expr:
        out, writer, distance = self._out, self._writer, subtract(dict(offset), dict(origin))
        step: ir.Expr = ir.Const(I64, distance.get((), 0))
        if latest(distance) >= 0:
            step = writer.word(Word("polynomial", key(distance)))
        moved = out.binary("add", place, step, exact=True)
        if period is not None:  # As a slot, it needs no division.
            moved = out.binary("mod", moved, writer.word(Word("polynomial", period), extent=True))
        return out.hold(moved)

    def _exists(self, instance: Instance, ids: list[ir.Expr]) -> ir.Expr:
        writer, tests = self._writer, []
        for dim, _, period in instance:
            tests.append(ir.Compare("lt", ids[dim], writer.word(Word("slot", dim), extent=True)))
            if period is None:
                tests.append(ir.Compare("ge", ids[dim], ZERO))
            else:
                length = writer.word(Word("polynomial", period), extent=True)
                tests.append(ir.Compare("lt", writer.ids[dim], length))
        return self._all(tests)

    def _all(self, tests: Iterable[ir.Expr]) -> ir.Expr:
        found: ir.Expr = YES
        for test in tests:
            found = self._out.binary("and", found, test)
        return self._out.hold(found)

    def _indices(self, instance: Instance, ids: list[ir.Expr]) -> dict[int, ir.Expr]:
        """Work an instance's indices out from our own ids, so that the instances share loads."""
        found = {}
        for stmt, (dim, offset, period) in self._strategy.indices:
            place, (_, origin, own) = self._writer.ids[dim], instance[dim]
            if (offset, period) == (origin, own):
                found[stmt] = place
            elif own in (None, period):
                found[stmt] = self._moved(place, offset, origin, period)
            else:
                found[stmt] = self._moved(ids[dim], offset, frozenset(), period)
        return found

    def _instance(self, instance: Instance, adjoints: State) -> None:
        """Undo the work-item whose load at these shifts is of the element that has our ids."""
        out, model, places = self._out, self._model, self._writer.ids
        ids = [self._moved(places[x.dim], frozenset(), x.offset, x.period) for x in instance]
        collected = {
            id(load.stmt): self._collector(load, way == "sum")
            for load, way in self._strategy.ways
            if (way == "sum" and not self._over_elements) or (way == instance and self._gathers)
        }
        types = {var.name: var.type for var in collected.values()}

        def undo(body: list[ir.Stmt], state: State) -> None:
            if body:
                indices = self._indices(instance, ids)
                replay = Replay(out, model.liveness, model.rules, self._loads, ids, indices)
                own: State = {name: state.get(name) for name in types}
                reversal = Reversal(replay, self._active, model.rules, self._shadows, collected)
                reversal.run(body, self._loads.first_values(ids), own)
                state.update({name: own[name] for name in types})

        if not self._over_elements or instance in self._strategy.always:
            undo(model.body, adjoints)
        else:
            branch(out, ir.If(self._exists(instance, ids), model.body), adjoints, types, undo)

    def _collector(self, load: Access, is_sum: bool) -> ir.Var:
        name = load.memory, key(load.offset) if is_sum else constants_of(load)
        if name not in self._collectors:
            self._collectors[name] = self._out.variable(adjoint_type(load.memory.type), "collector")
            self.sums += [(self._collectors[name], load)] * is_sum
        return self._collectors[name]

    def _flush(self, gathered: Gathered, adjoints: State) -> None:
        out, array, ids = self._out, self._model.arguments[gathered.number], self._writer.ids
        assert array.type is not None
        multiple = max(16 * array.type.aligned // array.dtype.itemsize, 1)
        shape = tuple(ir.Slot(I64, array.slot + 1 + n, extent=True) for n in range(array.ndim))
        strides: list[ir.Expr] = [
            ir.Slot(I64, x.index + array.ndim, False, multiple) for x in shape
        ]
        if array.type.layout != "strided":
            strides[-1] = ONE
        loads = {
            constants_of(load): load
            for load, way in self._strategy.ways
            if load.number == gathered.number and isinstance(way, tuple)
        }
        parts = ir.Const(I64, 1 + (array.dtype.kind == "c"))
        with out.inside([]) as body:
            for constants, load in loads.items():
                axes = zip(gathered.dims, constants, strict=False)
                indices = tuple(
                    ir.Const(I64, n or 0) if dim is None else ids[dim] for dim, n in axes
                )
                offset = out.binary(
                    "mul", ir.Address(ZERO, indices, shape, tuple(strides)), parts, True
                )
                offset = out.binary("add", offset, ir.Const(I64, load.part), True)
                var = self._collector(load, False)
                total = adjoints.get(var.name) or zero(var.type)
                add_to(out, *self._shadows.element(load, offset), total, gathered.overwrites)
        ends = () if gathered.fits else zip(gathered.dims, shape, strict=True)
        is_inside = self._all(ir.Compare("lt", ids[dim], n) for dim, n in ends if dim is not None)
        out.body += body if is_inside is YES else [ir.If(is_inside, body)]


def additions(
    model: Model, strategy: Strategy, sums: Sequence[tuple[ir.Var, Access]]
) -> Iterator[Template]:
    """Give the launches that add the sums and the staged adjoints to the shadows."""
    name = f"{model.kernel.name}_adjoint_sum"
    if sums:
        writer = Writer(model, ())
        for var, load in sums:
            offset = writer.word(Word("polynomial", key(load.offset)))
            _add_temporary(writer, Operand("temporary", (var.name, var.type)), ZERO, load, offset)
        yield writer.template(name, writer.out.body)
    staged = (x for x, way in strategy.ways if x.number in strategy.staged and way != "sum")
    for load in {each.memory: each for each in staged}.values():
        array = load.number, load.memory.type
        writer = Writer(model, [Word("length", array)])
        moved = writer.out.binary("add", writer.ids[0], writer.word(Word("first", array)), True)
        _add_temporary(writer, staging(load), writer.ids[0], load, moved)
        yield writer.template(name, writer.out.body)


def _add_temporary(
    writer: Writer, operand: Operand, place: ir.Expr, load: Access, offset: ir.Expr
) -> None:
    """Where nothing was added up, the offset may be no element's."""
    out, type = writer.out, adjoint_type(load.memory.type)
    value = out.hold(ir.Load(type, writer.memory(operand, type), place))
    with out.inside([]) as body:
        add_to(out, writer.memory(Operand("shadow", load.number), load.memory.type), offset, value)
    out.emit(ir.If(ir.Compare("ne", value, zero(type)), body))
