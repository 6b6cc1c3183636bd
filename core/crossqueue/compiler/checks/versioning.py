"""Loop versioning: give an inner loop a copy with no checks in it, beside the checked one.

An index that moves with the counter is tested once, at the loop's two ends. In a loop that writes
no memory, any other is clamped, and if one had to be, the checked copy does the work again.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import VARYING, Analysis
from crossqueue.compiler.builder import BOOL, I64, ONE, YES, ZERO, IrBuilder, negation
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.ranges import HIGHEST, LIMITS, Ranges
from crossqueue.compiler.traversal import (
    assigned,
    changed,
    mapped,
    operands,
    parts_of,
    renamed,
    subexpressions,
    synchronises,
    walk,
)

_MAX_STATEMENTS = 200
_MAX_EXPANDED = 24
_MAX_VERSIONS = 16
"""Each adds a loop to the kernel, and LLVM's time grows with the square of their number."""
_FEW_TURNS = 16
U64 = ir.Type.U64


def version_loops(function: ir.Function, *, predicts_branches: bool) -> ir.Function:
    loops = [s for s in walk(function.body) if isinstance(s, ir.For) and _is_worth_it(s)]
    if not loops:
        return function
    ids = {
        ir.Id(kind, dim): VARYING for kind in ("global", "local") for dim in range(function.ndim)
    }
    builder, analysis = IrBuilder(Ranges.within(function), "v"), Analysis(function, ids)
    liveness = analysis.liveness
    reads = Counter(var for each in liveness.reads.values() for var in each)
    chosen = {id(loop) for loop in loops[:_MAX_VERSIONS]}

    def rewrite(body: list[ir.Stmt]) -> list[ir.Stmt]:
        with builder.inside([]) as made:
            for stmt in body:
                if isinstance(stmt, ir.For) and id(stmt) in chosen:
                    is_ragged = not all(map(analysis.is_uniform, (stmt.start, stmt.stop)))
                    branches = predicts_branches and is_ragged
                    _Versions(builder, stmt, liveness, reads, branches).write()
                else:
                    made.append(mapped(stmt, rewrite))
        return made

    return replace(function, body=rewrite(function.body))


def _is_open(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Index) and (stmt.wraps or stmt.checks)


def _is_worth_it(loop: ir.For) -> bool:
    if isinstance(loop.start, ir.Const) and isinstance(loop.stop, ir.Const):
        if (loop.stop.value - loop.start.value) / loop.step <= _FEW_TURNS:
            return False
    statements = list(walk(loop.body))
    if any(isinstance(s, ir.Loop | ir.For | ir.Foreign) or synchronises(s) for s in statements):
        return False
    return len(statements) <= _MAX_STATEMENTS and any(map(_is_open, statements))


class _Versions:
    def __init__(
        self,
        builder: IrBuilder,
        loop: ir.For,
        liveness: Liveness,
        reads: Counter[ir.Var],
        branches: bool,
    ) -> None:
        """If it `branches`, the loop ends at an index that would be clamped. That is cheaper in
        scalar code, as is likely where work-items differ in their numbers of turns.
        """
        self._branches = branches
        self._out, self._loop = builder, loop
        self._statements = list(walk([loop]))
        self._assignments = Counter(filter(None, map(assigned, self._statements)))
        own_reads = Counter(var for stmt in self._statements for var in liveness.reads[id(stmt)])
        before = set(liveness.members(liveness.before[id(loop)]))
        self._carried = [var for var in self._assignments if var in before]
        self._own = [v for v in self._assignments if v not in before and own_reads[v] == reads[v]]
        self._definitions: dict[ir.Var, ir.Expr] = {loop.var: loop.var}
        """What some of its own variables are, in terms of the counter and what does not change."""
        self._entry: ir.Expr = YES
        self._plain: set[int] = set()
        self._clamped: dict[int, ir.Expr] = {}
        self._worst: dict[tuple[ir.Expr, ir.Type], ir.Var] = {}
        self._doubt = builder.variable(BOOL, "doubt")

    def write(self) -> None:
        out, loop = self._out, self._loop
        indices = [stmt for stmt in self._statements if isinstance(stmt, ir.Index)]
        if all(index.var in self._own for index in indices):
            self._plan(indices)
        if not (self._plain or self._clamped):
            out.emit(loop)
            return
        checked = renamed([loop], {v: out.variable(v.type, v.name) for v in self._own}, "c")
        quick: list[ir.Stmt] = [replace(loop, body=self._unchecked(loop.body))]
        if not self._clamped:
            out.emit(ir.If(negation(self._entry), checked, quick, rare=True))
            return
        saved = [ir.Assign(out.variable(var.type, var.name), var) for var in self._carried]
        out.body += [*saved, ir.Assign(self._doubt, negation(self._entry))]
        doubt: ir.Expr = self._doubt
        for (last, type), worst in self._worst.items():
            quick.insert(0, ir.Assign(worst, ir.Const(type, 0)))
            doubt = out.binary("or", doubt, ir.Compare("gt", worst, out.cast(type, last)))
        out.emit(ir.If(negation(self._doubt), [*quick, ir.Assign(self._doubt, doubt)]))
        restored = [
            ir.Assign(var, each.var) for var, each in zip(self._carried, saved, strict=True)
        ]
        out.emit(ir.If(self._doubt, [*restored, *checked], rare=True))

    def _plan(self, indices: list[ir.Index]) -> None:
        out = self._out
        for stmt in self._loop.body:
            if isinstance(stmt, ir.Assign) and stmt.var.type is I64 and stmt.var in self._own:
                if self._assignments[stmt.var] == 1 and (value := self._expanded(stmt.value)):
                    self._definitions[stmt.var] = value
            elif isinstance(stmt, ir.Index) and _is_open(stmt):
                self._hoist(stmt)
        for index in indices if self._can_repeat() else ():
            extent = self._expanded(index.extent)
            if _is_open(index) and id(index) not in self._plain and extent is not None:
                if self._slope(extent) == 0:
                    self._clamped[id(index)] = out.binary("sub", extent, ONE)
                    self._require(out.compare("gt", extent, ZERO))
        # What is left may fail on a value that a clamped index loaded.
        if any(_is_open(i) and id(i) not in self._plain | self._clamped.keys() for i in indices):
            self._clamped = {}

    def _can_repeat(self) -> bool:
        labels = {s.label for s in self._statements if isinstance(s, ir.Block | ir.For)}
        return not any(isinstance(part, ir.Call) for part in parts_of([self._loop])) and all(
            isinstance(stmt, ir.Assign | ir.Index | ir.If | ir.Block | ir.For)
            or (isinstance(stmt, ir.Exit) and stmt.label in labels)
            or (isinstance(stmt, ir.Report) and stmt.kind == "fail")
            for stmt in self._statements
        )

    def _require(self, condition: ir.Expr) -> None:
        self._entry = self._out.hold(self._out.binary("and", self._entry, condition))

    def _hoist(self, index: ir.Index) -> None:
        out, loop = self._out, self._loop
        value, extent = self._expanded(index.value), self._expanded(index.extent)
        if value is None or extent is None or value.type is not I64 or self._slope(extent) != 0:
            return
        slope = self._slope(value)
        if slope is None or abs(slope) > HIGHEST:
            return
        last, turns = self._last_turn()
        low, high = (
            out.hold(changed(value, lambda part: end if part == loop.var else part))  # noqa: B023
            for end in ((loop.start, last) if slope * loop.step > 0 else (last, loop.start))
        )
        self._require(
            out.binary("and", out.compare("ge", low, ZERO), out.compare("lt", high, extent))
        )
        if LIMITS[I64] in (out.bounds(low), out.bounds(high)):  # It might wrap between the two.
            self._require(out.compare("le", low, high))
            if abs(slope) > 1:
                self._require(out.compare("le", turns, ir.Const(U64, HIGHEST // abs(loop.step))))
        self._plain.add(id(index))

    def _last_turn(self) -> tuple[ir.Expr, ir.Expr]:
        """Give the counter's last value and the steps to it, if the loop runs at all."""
        out, loop = self._out, self._loop
        end = out.hold(out.binary("sub", loop.stop, ir.Const(I64, 1 if loop.step > 0 else -1)))
        reach = out.binary("sub", *((end, loop.start) if loop.step > 0 else (loop.start, end)))
        turns = out.hold(
            out.binary("floordiv", out.cast(U64, reach), ir.Const(U64, abs(loop.step)))
        )
        if abs(loop.step) == 1:
            return end, turns
        covered = out.binary("mul", out.cast(I64, turns), ir.Const(I64, loop.step))
        return out.hold(out.binary("add", loop.start, covered)), turns

    def _expanded(self, root: ir.Expr) -> ir.Expr | None:
        """Give an integer in a form that is safe to evaluate before the loop, if it has one."""
        for part in subexpressions([root]):
            is_unknown = (
                isinstance(part, ir.Var)
                and part in self._assignments
                and part not in self._definitions
            )
            if is_unknown or isinstance(part, ir.Load | ir.Call):
                return None

        def expand(part: ir.Expr) -> ir.Expr:
            match part:
                case ir.Var():
                    return self._definitions.get(part, part)
                case ir.Within():
                    return part.value
                case ir.Binary(exact=True):
                    return replace(part, exact=False)
            return part

        made = changed(root, expand)
        return made if _size(made) <= _MAX_EXPANDED else None

    def _slope(self, expr: ir.Expr) -> int | None:
        """Give what an expanded integer gains when the counter gains one, if that is constant."""
        if expr == self._loop.var:
            return 1
        slopes = [self._slope(part) for part in operands(expr)]
        match expr, slopes:
            case ir.Binary(type=ir.Type.I64, op="add" | "sub" as op), [int(left), int(right)]:
                return left + right if op == "add" else left - right
            case ir.Binary(type=ir.Type.I64, op="mul", right=ir.Const(value=by)), [int(left), _]:
                return left * int(by)
        is_fixed = all(part != self._loop.var for part in subexpressions([expr]))
        return 0 if is_fixed else None

    def _unchecked(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        made: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Index) and id(stmt) in self._plain:
                made.append(replace(stmt, wraps=False, checks=False))
            elif isinstance(stmt, ir.Index) and id(stmt) in self._clamped:
                made += self._clamp(stmt, self._clamped[id(stmt)])
            elif isinstance(stmt, ir.Report) and self._clamped:
                return made + self._giving_up()
            else:
                made.append(mapped(stmt, self._unchecked))
        return made

    def _clamp(self, index: ir.Index, last: ir.Expr) -> list[ir.Stmt]:
        """Without its sign a negative index is a large one, so one maximum finds both kinds."""
        out = self._out
        is_narrow = out.fits(index.value, ir.Type.I32) and out.fits(last, ir.Type.I32)
        type = ir.Type.U32 if is_narrow else U64
        value, limit = out.variable(type, "index"), out.cast(type, last)
        made: list[ir.Stmt] = [ir.Assign(value, out.cast(type, index.value))]
        place: ir.Expr = value
        if self._branches:
            made.append(ir.If(ir.Compare("gt", value, limit), self._giving_up(), rare=True))
        else:
            worst = self._worst.setdefault((last, type), out.variable(type, "worst"))
            made.append(ir.Assign(worst, ir.Binary(type, "max", worst, value)))
            place = ir.Binary(type, "min", value, limit)
            place = ir.Cast(ir.Type.I32, place) if out.fits(last, ir.Type.I32) else place
        return [*made, ir.Assign(index.var, ir.Cast(I64, place))]

    def _giving_up(self) -> list[ir.Stmt]:
        return [ir.Assign(self._doubt, YES), ir.Exit(self._loop.label)]


def _size(expr: ir.Expr) -> int:
    return 1 + sum(map(_size, operands(expr)))
