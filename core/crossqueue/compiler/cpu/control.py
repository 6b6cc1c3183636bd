"""Statements for a vector of work-items.

Uniform control flow becomes branches. Where it diverges, all lanes go through every part that any
needs, under a mask. Code that touches memory runs only while some lane is on: once none is, control
jumps to the nearest place where others wait.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import Analysis, Stride
from crossqueue.compiler.cpu import foreign
from crossqueue.compiler.cpu.atomics import Atomics
from crossqueue.compiler.cpu.effort import Effort
from crossqueue.compiler.cpu.lanes import Cell, Lanes, Mask
from crossqueue.compiler.cpu.memory import Memories
from crossqueue.compiler.cpu.reductions import Reductions, Step
from crossqueue.compiler.cpu.survey import (
    CpuFacts,
    is_folded,
    is_long_loop,
    most_operations,
    rounds,
)
from crossqueue.compiler.cpu.values import Caller, Values
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import UNSIGNED, Value, constant
from crossqueue.compiler.ranges import HIGHEST, Ranges
from crossqueue.compiler.traversal import expressions

MAX_UNGUARDED_SIZE = 12
"""Testing for an empty mask costs about as much as this many operations."""
MIN_SPECIAL_CASE_SIZE = 40
MAX_UNMASKED_SIZE = 120
"""How many operations of a kernel may be written again, with no mask."""
MAX_UNFOLDED_SIZE = 1000
STATEMENTS_PER_BLOCK = 64
"""LLVM's time for a block grows with the square of its stores, so a heavy kernel's are cut."""


class Synchroniser(Protocol):
    """What lets the vectors of a work-group wait for each other."""

    def assigned(self, var: ir.Var, cell: Cell) -> None:
        """Note that a variable has a new value."""

    def synchronise(self, stmt: ir.Barrier | ir.Collective, body: Body) -> None:
        """Write a statement that involves other work-items."""


@dataclass(slots=True)
class _Label:
    end: str
    diverges: bool
    parked: Cell | None
    """The lanes that wait at the end, unless they are sure to be all that entered."""


class Body:
    """Writes what one vector of work-items does."""

    def __init__(
        self,
        out: Lanes,
        function: ir.Function,
        survey: CpuFacts,
        analysis: Analysis,
        effort: Effort,
        place: Callable[[ir.Id], Value],
        call: Caller,
        step: Step,
    ) -> None:
        self.out = out
        self.analysis = analysis
        self.effort = effort
        self.memories = Memories(out, function.small, survey.lent)
        self.values = Values(
            out, analysis, Ranges.within(function), survey, self.memories, place, call
        )
        self.atomics = Atomics(out, self.memories, survey, function.ndim > 0)
        in_runs = not (survey.has_loops or function.local_size)
        self.reductions = Reductions(out, function, step, in_runs)
        self.group: Synchroniser | None = None
        self.tiles: Callable[[ir.TileStmt], None] | None = None
        """What writes the statements on tiles."""
        self._function = function
        self._place = place
        self._call = call
        self._mask = out.mask_cell()
        self._all_on = True
        self._written = 0
        self._copy_allowance = 0 if out.machine.has_mask_registers else MAX_UNMASKED_SIZE
        self._labels: dict[str, _Label] = {}
        self._outputs: dict[tuple[int, Type], str] = {}
        self._meeting = ""
        """Where to go once no lane is on."""
        self._awaited = 0
        """The variables that waiting lanes will read."""
        self._control: list[Cell] = []
        """The masks and counters of the statements that are open."""

    def write(self, mask: Mask) -> None:
        """Write the kernel's body, for the given lanes."""
        liveness = self.analysis.liveness
        self._all_on = mask is None
        self.out.set(self._mask, mask or self._lanes(True))
        self._clear(liveness.at_entry)
        self._statements(self._function.body)

    def variant(self, function: ir.Function, ids: Mapping[ir.Id, Stride]) -> Body:
        """Give the writer of another body, which has this one's memories and reductions."""
        other, survey = copy.copy(self), CpuFacts(function.body)
        other._function, other.analysis = function, Analysis(function, ids)
        other.values = Values(
            self.out,
            other.analysis,
            Ranges.within(function),
            survey,
            self.memories,
            self._place,
            self._call,
        )
        return other

    def mask(self) -> Mask:
        return None if self._all_on else self.out.get(self._mask)

    def assign(self, var: ir.Var, value: Value) -> None:
        if self.values.forward(var, value):
            return
        out, cell = self.out, self.values.cell(var)
        if cell.width > 1:
            value = out.spread(cast(out, value, cell.type))
            if self._awaited & self.analysis.liveness.bit(var):
                value = out.keep(self.mask(), value, out.get(cell))
        out.set(cell, value)
        if self.group:
            self.group.assigned(var, cell)

    def live_variables(self, stmt: ir.Stmt) -> list[ir.Var]:
        """List the variables that some lane may read after the statement that is being written."""
        liveness = self.analysis.liveness
        return list(liveness.members(liveness.after[id(stmt)] | self._awaited))

    def control_cells(self) -> list[Cell]:
        """List all else that the code after this place needs."""
        return self._control if self._all_on else [*self._control, self._mask]

    def resume(self) -> None:
        """Restore what needed no saving, at a place that other vectors' code jumps to."""
        if self._all_on:
            self.out.set(self._mask, self._lanes(True))

    def _lanes(self, on: bool) -> Value:
        return constant(Type.BOOL, on, self.out.width)

    def _clear(self, variables: int) -> None:
        for var in self.analysis.liveness.members(variables):
            cell = self.values.cell(var)
            self.out.set(cell, constant(cell.type, 0, cell.width))
            if self.group:
                self.group.assigned(var, cell)

    def _diverges(self, stmt: ir.Stmt) -> bool:
        return self.out.width > 1 and self.analysis.diverges(stmt)

    def _loses_lanes(self, stmt: ir.Stmt) -> bool:
        return self.out.width > 1 and self.analysis.loses_lanes(stmt)

    def _statements(self, body: list[ir.Stmt]) -> None:
        for place, stmt in enumerate(body):
            all_on, depth = self._all_on, len(self._control)
            loses_lanes = self._loses_lanes(stmt)
            has_copy = False
            if all_on and isinstance(stmt, ir.If) and self._diverges(stmt):
                has_copy = self._with_copy(stmt, body[place + 1 :] if loses_lanes else [])
            if not has_copy:
                self._statement(stmt)
            self._all_on = all_on and not loses_lanes
            del self._control[depth:]
            if has_copy and loses_lanes:
                return

    def _with_copy(self, stmt: ir.If, rest: list[ir.Stmt]) -> bool:
        """Write a guard and the statements after it, with a copy for when all lanes pass it.

        The copy needs no masks, which make loads and stores slow where there are no mask
        registers. Write nothing, and say so, if it would not pay.
        """
        out = self.out
        passes_if = not (stmt.rare or (stmt.then and isinstance(stmt.then[-1], ir.Exit)))
        usual = [*(stmt.then if passes_if else stmt.otherwise), *rest]
        if len(usual) > self._copy_allowance:
            return False
        survey = CpuFacts(usual)
        has_atomics = any(isinstance(each, ir.Atomic) for each in survey.statements)
        if survey.size > self._copy_allowance or not (survey.accessed or has_atomics):
            return False
        if survey.has_barriers or (rest and CpuFacts([stmt]).has_barriers):
            return False
        self._copy_allowance -= survey.size
        condition = self.values.evaluate(stmt.condition, None)
        mixed, end, depth = out.fresh("mixed"), out.fresh("endif"), len(self._control)
        out.leave_unless(out.all(None, condition if passes_if else out.invert(condition)), mixed)
        self._statements(usual)
        out.jump(end)
        out.start(mixed)
        self._all_on = True
        self._divergent_if(stmt, condition)
        del self._control[depth:]
        self._statements(rest)
        out.enter(end)
        return True

    def _statement(self, stmt: ir.Stmt) -> None:
        values = self.values
        self._written += 1
        if not self.effort.vectors and self._written % STATEMENTS_PER_BLOCK == 0:
            self.out.cut_block()
        match stmt:
            case ir.Assign():
                self.assign(stmt.var, values.for_variable(stmt.var, stmt.value, self.mask()))
            case ir.Store():
                mask = self.mask()
                offsets = values.offsets(stmt.offset, mask)
                self.memories.store(stmt.memory, offsets, values.each(stmt.value, mask), mask)
            case ir.Combine():
                mask = self.mask()
                operands = [values.each(expr, mask) for expr in expressions(stmt)]
                self.reductions.combine(stmt.reduction, operands, mask)
            case ir.Atomic():
                mask = self.mask()
                operands = [values.each(expr, mask) for expr in expressions(stmt)]
                self._give(stmt.result, self.atomics.update(stmt, operands, mask))
            case ir.Fence():
                self.atomics.fence(stmt)
            case ir.Foreign():
                result = foreign.call(
                    self.out, values, self.memories, stmt, self.mask(), self._output
                )
                self._give(stmt.result, result)
            case ir.Output(var, number):
                place = self._output(number, var.type)
                self.assign(var, self.out.freeze(self.out.load(place, var.type, self.out.width)))
            case ir.Barrier() | ir.Collective():
                assert self.group, "only a work-group has barriers"
                self.group.synchronise(stmt, self)
            case ir.If() if self._diverges(stmt):
                self._divergent_if(stmt, values.evaluate(stmt.condition, self.mask()))
            case ir.If():
                self._uniform_if(stmt)
            case ir.Block() | ir.Loop() | ir.For():
                self._labelled(stmt)
            case ir.Exit():
                label = self._labels[stmt.label]
                if label.diverges:
                    self._park(label)
                self.out.jump(self._meeting if label.diverges else label.end)
                self.out.start(self.out.fresh("unreachable"))
            case _:
                assert self.tiles and isinstance(stmt, ir.TileStmt), f"{stmt} was not lowered"
                self.tiles(stmt)

    def _output(self, number: int, type: Type) -> str:
        """Give the place where assembly leaves one of its results, for each lane."""
        if (number, type) not in self._outputs:
            self._outputs[number, type] = self.out.array(type, self.out.width)
        return self._outputs[number, type]

    def _give(self, var: ir.Var | None, value: Value | None) -> None:
        if var and value:
            self.assign(var, value)

    def _hold(self, value: Value) -> Cell:
        """Keep a value until the end of the present statement."""
        self._control.append(self.out.cell_of(value))
        return self._control[-1]

    def _park(self, label: _Label) -> None:
        """Have the lanes that are on wait at a label's end."""
        out = self.out
        if label.parked:
            out.set(label.parked, out.logic("or", out.get(label.parked), out.get(self._mask)))
        out.set(self._mask, self._lanes(False))

    @contextlib.contextmanager
    def _apart(self, meeting: str, awaited: int) -> Iterator[None]:
        """Write code during which other lanes wait at `meeting`, and need some variables there."""
        outer = self._meeting, self._awaited
        self._meeting = meeting
        self._awaited |= awaited
        yield
        self._meeting, self._awaited = outer

    def _forget_old_values(self, stmt: ir.Stmt) -> None:
        """Keep blends in a divergent statement from depending on the last vector's values."""
        liveness = self.analysis.liveness
        blended = liveness.writes[id(stmt)] & self.analysis.awaited(stmt)
        self._clear(blended & ~(liveness.before[id(stmt)] | self._awaited))

    def _rejoin(self, waiting: Cell, stmt: ir.Stmt) -> None:
        """End a divergent statement. Unless it loses lanes, `waiting` is all that entered it."""
        out = self.out
        if not self._loses_lanes(stmt):
            out.set(self._mask, out.get(waiting))
            return
        mask = out.logic("or", out.get(self._mask), out.get(waiting))
        out.set(self._mask, mask)
        out.leave_unless(out.any(mask), self._meeting)

    def _uniform_if(self, stmt: ir.If) -> None:
        out, all_on = self.out, self._all_on
        otherwise, end = out.fresh("else"), out.fresh("endif")
        out.leave_unless(self.values.evaluate(stmt.condition, self.mask()), otherwise, stmt.rare)
        self._statements(stmt.then)
        out.jump(end)
        out.start(otherwise)
        self._all_on = all_on
        self._statements(stmt.otherwise)
        out.enter(end)

    def _divergent_if(self, stmt: ir.If, condition: Value) -> None:
        out, liveness, mask = self.out, self.analysis.liveness, self.mask()
        self._forget_old_values(stmt)
        waiting = self._hold(out.get(self._mask))
        others = self._hold(out.within(mask, out.invert(condition)))
        self._side(
            stmt.then, out.within(mask, condition), liveness.before_otherwise[id(stmt)], stmt.rare
        )
        if self._loses_lanes(stmt):
            out.set(waiting, out.get(self._mask))
        self._side(stmt.otherwise, out.get(others), liveness.after[id(stmt)])
        self._rejoin(waiting, stmt)

    def _side(self, body: list[ir.Stmt], mask: Value, awaited: int, rare: bool = False) -> None:
        """Write one side of a divergent `If`, for lanes of which there may be none."""
        out = self.out
        out.set(self._mask, mask)
        self._all_on = False
        end = out.fresh("meet")
        leaves = body[-1] if body and isinstance(body[-1], ir.Exit) else None
        rest = body[:-1] if leaves else body
        with self._apart(end, awaited):
            if rare or not _is_harmless(rest):
                out.leave_unless(out.any(mask), end, rare or _is_special_case(rest))
            self._statements(rest)
            if leaves:
                self._park(self._labels[leaves.label])
        out.enter(end)

    def _labelled(self, stmt: ir.Block | ir.Loop | ir.For) -> None:
        out, outer = self.out, self._labels
        label = _Label(out.fresh("end"), self._diverges(stmt), None)
        self._labels = {**outer, stmt.label: label}
        if not label.diverges:
            self._inside(stmt, label)
        else:
            self._forget_old_values(stmt)
            if self._loses_lanes(stmt):
                waiting = label.parked = self._hold(self._lanes(False))
            else:
                waiting = self._hold(out.get(self._mask))
            with self._apart(label.end, self.analysis.awaited(stmt)):
                self._inside(stmt, label)
            self._rejoin(waiting, stmt)
        self._labels = outer

    def _inside(self, stmt: ir.Block | ir.Loop | ir.For, label: _Label) -> None:
        out = self.out
        if isinstance(stmt, ir.Block):
            self._statements(stmt.body)
            out.enter(label.end)
            return
        if isinstance(stmt, ir.For) and self._unrolls(stmt):
            counter = self.values.cell(stmt.var)
            for count in rounds(stmt) or ():
                out.set(counter, constant(counter.type, count, counter.width))
                self._statements(stmt.body)
            out.enter(label.end)
            return
        stop = self._begin_count(stmt, label) if isinstance(stmt, ir.For) else None
        self._all_on &= not (label.diverges or self._loses_lanes(stmt))
        head = out.fresh("loop")
        out.enter(head)
        self._statements(stmt.body)
        if isinstance(stmt, ir.For) and stop:
            self._count_on(stmt, stop, label)
        out.jump(head)
        out.start(label.end)

    def _unrolls(self, loop: ir.For) -> bool:
        if not self.effort.unrolls:
            return False
        if is_folded(loop):
            # Copies of scalar code share their addresses. Those of vector code only cost time.
            return self.out.width == 1 and most_operations([loop]) <= MAX_UNFOLDED_SIZE
        return not is_long_loop(loop)

    def _begin_count(self, stmt: ir.For, label: _Label) -> Cell:
        out, values, mask = self.out, self.values, self.mask()
        start = values.for_variable(stmt.var, stmt.start, mask)
        # Vectors of int32 serve only if the counter, the limit and the step all fit.
        fit = values.fits(stmt.var) and values.fits(stmt.stop) and abs(stmt.step) <= HIGHEST
        is_narrow = fit and (values.stride(stmt.var), values.stride(stmt.stop)) != (0, 0)
        stop = self._hold(values.each(stmt.stop, mask, Type.I32 if is_narrow else None))
        self._control.append(values.cell(stmt.var))
        out.set(values.cell(stmt.var), start)
        current, limit = self._bounds(stmt, stop)
        self._stay_if(out.test("lt" if stmt.step > 0 else "gt", current, limit), label)
        return stop

    def _count_on(self, stmt: ir.For, stop: Cell, label: _Label) -> None:
        out, counter = self.out, self.values.cell(stmt.var)
        current, limit = self._bounds(stmt, stop)
        out.set(counter, out.math("add", out.get(counter), stmt.step))
        if abs(stmt.step) == 1:
            self._stay_if(out.test("ne", out.math("add", current, stmt.step), limit), label)
            return
        # The next value may wrap, but the distance that is left cannot.
        distance = out.math("sub", *((limit, current) if stmt.step > 0 else (current, limit)))
        distance = distance._replace(type=UNSIGNED[distance.type.bits])
        self._stay_if(out.test("gt", distance, abs(stmt.step)), label)

    def _bounds(self, stmt: ir.For, stop: Cell) -> tuple[Value, Value]:
        """Give the counter and its limit, as two scalars or as two vectors."""
        current, limit = self.values.each(stmt.var, None, stop.type), self.out.get(stop)
        if current.width == limit.width:
            return current, limit
        return self.out.spread(current), self.out.spread(limit)

    def _stay_if(self, condition: Value, label: _Label) -> None:
        """Send the lanes that fail a condition to the end of a loop."""
        out = self.out
        if condition.width > 1:
            mask = out.get(self._mask)
            staying = out.within(mask, condition)
            out.set(self._mask, out.logic("xor", mask, staying))
            self._park(label)
            out.set(self._mask, staying)
            condition = out.any(staying)
        out.leave_unless(condition, label.end)


def _is_special_case(body: list[ir.Stmt]) -> bool:
    """Guess that a long computation on one side of a branch is for unusual values.

    Its spills then stay out of the usual path. If the guess is wrong, its length dwarfs the cost.
    """
    return len(body) >= MIN_SPECIAL_CASE_SIZE and all(isinstance(s, ir.Assign) for s in body)


def _is_harmless(body: list[ir.Stmt]) -> bool:
    """Say whether some statements are cheap, and safe to run with no lane on."""
    if len(body) > MAX_UNGUARDED_SIZE or not all(isinstance(stmt, ir.Assign) for stmt in body):
        return False
    operations = CpuFacts(body).operations
    return len(operations) <= MAX_UNGUARDED_SIZE and not any(
        isinstance(expr, ir.Load | ir.Call)
        or (isinstance(expr, ir.Binary) and expr.op in ("div", "rem"))
        for expr in operations
    )
