"""Dependence analysis within a work-item: which loads may see its own stores, and which not.

On the way, a load that repeats the last access to its element is replaced by that access's value.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.arguments import Argument, Sharing
from crossqueue.compiler.autodiff.indices import Indices
from crossqueue.compiler.autodiff.normal_form import turn_of
from crossqueue.compiler.builder import I64, ZERO, IrBuilder
from crossqueue.compiler.checks.polynomials import Polynomial, constant, key, latest, subtract
from crossqueue.compiler.checks.polynomials import add as plus
from crossqueue.compiler.ranges import LIMITS
from crossqueue.compiler.traversal import assigned, walk

CURSOR = ir.Var(I64, "cursor")
"""Where the next load is logged. It is assigned to itself after each one that may need that, and at
the end, where it is counted."""


@dataclass(eq=False, slots=True)
class Access:
    """A load, a store or an atomic."""

    stmt: ir.Assign | ir.Store | ir.Atomic
    memory: ir.Memory
    number: int | None
    """That of the argument, unless the memory is private."""
    aliases: Hashable
    """It is the same for all memories that may share an element."""
    offset: Polynomial
    axes: tuple[Polynomial, ...] | None
    """The index along each of the argument's own axes, where those can be told."""
    part: int
    """Which number of the element it is."""
    loops: tuple[tuple[int | None, bool], ...]
    """The counter of each loop around it, and whether that loop may end early."""
    follows_write: bool = False
    """The work-item may have written the element before."""

    @property
    def is_load(self) -> bool:
        return type(self.stmt) is ir.Assign


class Accesses:
    """Follows a body in normal form."""

    def __init__(
        self,
        out: IrBuilder,
        body: list[ir.Stmt],
        indices: Indices,
        arguments: Sequence[Argument],
        sharing: Sharing,
    ) -> None:
        self.of: dict[int, Access] = {}
        """By the id of its statement."""
        self.index_values: dict[int, Polynomial] = {}
        """What each `Index` gives, by its id."""
        self._out = out
        self._indices = indices
        self._arguments = arguments
        self._groups = sharing.groups
        self._numbers = {each.slot: number for number, each in enumerate(arguments)}
        self._values: ChainMap[str, Polynomial] = ChainMap()
        self._loops: tuple[tuple[int | None, bool], ...] = ()
        self._writes: dict[Hashable, list[Access]] = defaultdict(list)
        self._known: dict[Hashable, tuple[Access, ir.Expr]] = {}
        self.body, self.certain = self._follow(body)
        """The new statements, and the stores that every work-item makes."""
        self.body = [*self._with_cursor(self.body), ir.Assign(CURSOR, CURSOR)]

    def _follow(self, body: list[ir.Stmt]) -> tuple[list[ir.Stmt], list[Access]]:
        certain: list[Access] = []
        with self._out.inside([]) as made:
            for stmt in body:
                match stmt:
                    case ir.If():
                        certain += self._branch(stmt)
                    case ir.Loop() | ir.For():
                        certain += self._loop(stmt)
                    case ir.Assign(value=ir.Load() as load) if load.memory.space != "constant":
                        self._load(stmt, load)
                    case ir.Store() | ir.Atomic():
                        certain += self._write(stmt)
                    case _:
                        self._compute(stmt)
        return made, certain

    def _form(self, expr: ir.Expr) -> Polynomial:
        return self._indices.of(expr, self._values)

    def _compute(self, stmt: ir.Stmt) -> None:
        self._out.emit(stmt)
        if (var := assigned(stmt)) is None or var.type not in LIMITS:
            return
        if isinstance(stmt, ir.Assign | ir.Index):
            form = self._form(stmt.value)
        else:
            form = self._indices.unknown()
        if isinstance(stmt, ir.Index):
            if stmt.wraps:
                form = self._indices.remainder(form, self._form(stmt.extent), is_index=True)
            self.index_values[id(stmt)] = form
        self._values[var.name] = form

    def _forget(self, stmt: ir.Stmt) -> None:
        """Drop what some statements may change."""
        for inner in walk([stmt]):
            if (var := assigned(inner)) and var.type in LIMITS:
                self._values[var.name] = self._indices.unknown()
        written = {
            self._aliases(s.memory) for s in walk([stmt]) if isinstance(s, ir.Store | ir.Atomic)
        }
        self._known = {k: v for k, v in self._known.items() if v[0].aliases not in written}

    def _branch(self, stmt: ir.If) -> list[Access]:
        values, known, writes = self._values, self._known, self._writes
        sides, later = [], []
        for side in (stmt.then, stmt.otherwise):
            self._values, self._known = values.new_child(), dict(known)
            self._writes = defaultdict(list, {name: each.copy() for name, each in writes.items()})
            sides.append(self._follow(side))
            later += [
                x for name, each in self._writes.items() for x in each[len(writes.get(name, ())) :]
            ]
        self._values, self._known, self._writes = values, known, writes
        for access in later:
            writes[access.aliases].append(access)
        self._forget(stmt)
        (then, first), (otherwise, second) = sides
        self._out.emit(ir.If(stmt.condition, then, otherwise, stmt.rare))
        both = {(each.memory, key(each.offset)) for each in second}
        return [each for each in first if (each.memory, key(each.offset)) in both]

    def _loop(self, loop: ir.Loop | ir.For) -> list[Access]:
        indices, first, counter = self._indices, len(self.of), None
        ends = [self._form(x) for x in (loop.start, loop.stop)] if isinstance(loop, ir.For) else []
        start = latest(indices.unknown())
        self._forget(loop)
        known, outer, ends_early = self._known, self._loops, turn_of(loop)[1] is not None
        if isinstance(loop, ir.For):
            self._values[loop.var.name] = indices.counter(ends[0], ends[1], loop.step)
            counter = latest(self._values[loop.var.name])
        self._known, self._loops = dict(known), (*outer, (counter, ends_early))
        body, certain = self._follow(loop.body)
        self._known, self._loops = known, outer
        self._forget(loop)
        self._out.emit(replace(loop, body=body))
        inside = list(self.of.values())[first:]
        writes = [each for each in inside if not each.is_load]
        for access in inside:
            access.follows_write |= any(
                _meet_across_turns(access, x, counter, start) for x in writes
            )
        return [] if ends_early else certain

    def _aliases(self, memory: ir.Memory) -> Hashable:
        if memory.space != "global":
            return memory.name
        return self._groups[self._numbers[memory.slot]], memory.type

    def _access(
        self, stmt: ir.Assign | ir.Store | ir.Atomic, memory: ir.Memory, offset: ir.Expr
    ) -> Access:
        number = self._numbers[memory.slot] if memory.space == "global" else None
        axes, part = (None, 0) if number is None else self._by_axis(offset, self._arguments[number])
        flat = self._form(offset)
        access = Access(stmt, memory, number, self._aliases(memory), flat, axes, part, self._loops)
        earlier = self._writes[access.aliases]
        access.follows_write = number is None or any(_may_meet(access, each) for each in earlier)
        return access

    def _by_axis(
        self, offset: ir.Expr, array: Argument
    ) -> tuple[tuple[Polynomial, ...] | None, int]:
        own = [self._indices.slot(array.slot + 1 + n) for n in range(2 * array.ndim)]
        extents, strides, part = own[: array.ndim], own[array.ndim :], 0
        for op in ("add", "mul") if array.dtype.kind == "c" or array.dtype.names else ():
            match offset:
                case ir.Binary(right=ir.Const(value=number)) if offset.op == op:
                    offset, part = offset.left, part + int(number) * (op == "add")
        if not array.ndim:
            return (), part + int(offset.value) if isinstance(offset, ir.Const) else part
        if not isinstance(offset, ir.Address):
            return None, 0
        parts = offset.indices, offset.shape, offset.strides
        terms = [[*map(self._form, term)] for term in zip(*parts, strict=True)]
        if array.dtype.names is not None:  # The other axes lie within a record.
            is_whole = [extent for _, extent, _ in terms[: array.ndim]] == extents
            is_whole &= all(latest(extent) < 0 for _, extent, _ in terms[array.ndim :])
            is_whole &= all(latest(extent) >= 0 for extent in extents)
            return tuple(index for index, _, _ in terms[: array.ndim]) if is_whole else None, 0
        if offset.base != ZERO:
            return None, 0
        if array.type and array.type.layout != "strided":
            strides[-1] = constant(1)
        axes: list[Polynomial] = [{} for _ in extents]
        for index, extent, stride in terms:
            found = [n for n in range(array.ndim) if stride == strides[n]]
            found = found if len(found) == 1 else [n for n in found if extent == extents[n]]
            if index and len(found) != 1:
                return None, 0
            for axis in found:
                axes[axis] = plus(axes[axis], index)
        return tuple(axes), part

    def _load(self, stmt: ir.Assign, load: ir.Load) -> None:
        own = ir.Assign(self._out.variable(load.type, "element"), load)
        access = self._access(own, load.memory, load.offset)
        name = load.memory, key(access.offset)
        if name not in self._known:
            self._compute(own)
            self.of[id(own)], self._known[name] = access, (access, own.var)
        self._compute(ir.Assign(stmt.var, self._known[name][1]))

    def _write(self, stmt: ir.Store | ir.Atomic) -> list[Access]:
        self._compute(held := ir.Assign(self._out.variable(stmt.memory.type, "stored"), stmt.value))
        stmt = replace(stmt, value=held.var)
        access = self.of[id(stmt)] = self._access(stmt, stmt.memory, stmt.offset)
        self._compute(stmt)
        self._writes[access.aliases].append(access)
        self._known = {k: v for k, v in self._known.items() if not _may_meet(access, v[0])}
        if isinstance(stmt, ir.Atomic):
            return []
        self._known[stmt.memory, key(access.offset)] = access, held.var
        return [access]

    def _with_cursor(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        made: list[ir.Stmt] = []
        for stmt in body:
            for name in ("then", "otherwise", "body"):
                if hasattr(stmt, name):
                    setattr(stmt, name, self._with_cursor(getattr(stmt, name)))
            made.append(stmt)
            if (access := self.of.get(id(stmt))) and access.is_load and access.follows_write:
                made.append(ir.Assign(CURSOR, CURSOR))
        return made


def _pairs(one: Access, other: Access) -> Iterable[tuple[Polynomial, Polynomial]]:
    """Give pairs of numbers, all of which are equal if two accesses to a memory meet."""
    yield one.offset, other.offset
    if one.axes is not None and other.axes is not None:
        yield from zip(one.axes, other.axes, strict=True)


def _differ(one: Polynomial, other: Polynomial) -> bool:
    return list(subtract(one, other)) == [()]


def _may_meet(one: Access, other: Access) -> bool:
    if one.memory != other.memory:
        return one.aliases == other.aliases
    return not any(_differ(*pair) for pair in _pairs(one, other))


def _meet_across_turns(one: Access, other: Access, counter: int | None, start: int) -> bool:
    """The unknowns from `start` on may change from turn to turn."""
    if one.memory != other.memory:
        return one.aliases == other.aliases
    for first, second in _pairs(one, other):
        changing = [term for term in first if term and term[-1] > start]
        if (changing == [(counter,)] and first == second) or (
            not changing and _differ(first, second)
        ):
            return False
    return True
