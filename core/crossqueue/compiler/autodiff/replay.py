"""Running a body in normal form again, so that each value has a variable that never changes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import NamedTuple, Protocol, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.normal_form import turn_of
from crossqueue.compiler.builder import I64, ONE, ZERO, IrBuilder, zero
from crossqueue.compiler.frontend.adjoints import Rule
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.traversal import (
    assigned,
    changed,
    expressions,
    parts_of,
    walk,
    with_operands,
)

State: TypeAlias = MutableMapping[str, ir.Expr | None]
"""An atom for each variable's name. With none, it is zero."""


class Step(NamedTuple):
    """A statement that was replayed."""

    stmt: ir.Stmt
    made: ir.Stmt
    """The same, of atoms."""
    before: dict[str, ir.Expr | None]
    """For a branch or a loop, the values that it began with."""
    turns: ir.Expr = ZERO


class Primal(Protocol):
    """Says what a replay does about memory."""

    def access(self, stmt: ir.Stmt, made: ir.Stmt, values: State) -> bool:
        """Write the statements for an access to memory, or give False if this is none."""


class Replay:
    def __init__(
        self,
        out: IrBuilder,
        liveness: Liveness | None,
        rules: Mapping[str, Rule],
        primal: Primal,
        ids: list[ir.Expr],
        indices: Mapping[int, ir.Expr],
    ) -> None:
        """`indices` has simpler values for some `Index` statements, by their ids."""
        self.out = out
        self.reports = True
        self._liveness = liveness
        self._rules = rules
        self._primal = primal
        self._ids = ids
        self._indices = indices

    def live(self, stmt: ir.Stmt, *sides: str) -> list[ir.Var]:
        """List the variables that are live "before" or "after" a statement that mentions them."""
        own = dict.fromkeys((*parts_of_variables(stmt), *map(assigned, walk([stmt]))))
        if (liveness := self._liveness) is None or id(stmt) not in liveness.before:
            return [var for var in own if var]
        bits = 0
        for side in sides:
            bits |= getattr(liveness, side)[id(stmt)]
        return [var for var in own if var and liveness.bit(var) & bits]

    def changing(self, stmt: ir.Stmt, *sides: str) -> dict[str, ir.Type]:
        """Give those of them that it assigns."""
        written = {assigned(each) for each in walk([stmt]) if not isinstance(each, ir.For)}
        return {var.name: var.type for var in self.live(stmt, *sides) if var in written}

    def atoms(self, root: ir.Expr, values: State) -> ir.Expr:
        def value(expr: ir.Expr) -> ir.Expr:
            if type(expr) is ir.Var:
                return values.get(expr.name) or zero(expr.type)
            return self._ids[expr.dim] if type(expr) is ir.Id else expr

        return changed(root, value)

    def run(self, body: list[ir.Stmt], values: State) -> list[Step]:
        steps: list[Step] = []
        results: tuple[ir.Expr, ...] | None = None
        for stmt in body:
            made = with_operands(stmt, lambda part: self.atoms(part, values))
            if isinstance(made, ir.If | ir.Loop | ir.For):
                before = {var.name: values.get(var.name) for var in self.live(stmt, "before")}
                steps.append(Step(stmt, made, before, self._compound(stmt, made, values)))
                continue
            if isinstance(made, ir.Foreign):
                rule = self._rules.get(made.text)
                results = rule and expressions(made)[rule.inputs :]
            if isinstance(made, ir.Foreign | ir.Output) and results is not None:
                if isinstance(made, ir.Output):
                    values[made.var.name] = results[made.number]
            else:
                self._simple(stmt, made, values)
            steps.append(Step(stmt, made, {}))
        return steps

    def _simple(self, stmt: ir.Stmt, made: ir.Stmt, values: State) -> None:
        out, var = self.out, assigned(stmt)
        if isinstance(made, ir.Assign) and isinstance(made.value, ir.Var | ir.Const):
            values[made.var.name] = made.value
            return
        if var is not None:
            values[var.name] = fresh = out.variable(var.type, var.name.rpartition("_")[0])
            setattr(made, "var" if hasattr(made, "var") else "result", fresh)
        if isinstance(made, ir.Index) and id(stmt) in self._indices:
            made.value = self._indices[id(stmt)]
        is_wanted = self.reports if isinstance(made, ir.Report) else type(made) is not ir.Combine
        if is_wanted and not self._primal.access(stmt, made, values):
            out.emit(made)

    def _compound(self, stmt: ir.Stmt, made: ir.If | ir.Loop | ir.For, values: State) -> ir.Expr:
        out = self.out
        if isinstance(made, ir.If):
            branch(out, made, values, self.changing(stmt, "after"), self.run)
            return ZERO
        (work, ends), turns = turn_of(made), out.name("turns")
        carried = self.changing(stmt, "before", "after") | {turns: I64}

        def turn(counter: ir.Expr | None, state: State) -> ir.Expr | None:
            if isinstance(made, ir.For):
                state[made.var.name] = counter
            self.run(work, state)
            state[turns] = out.hold(ir.Binary(I64, "add", state[turns] or ZERO, ONE))
            return ends and self.atoms(ends, state)

        if not isinstance(made, ir.For):
            repeat(out, None, values, carried, turn)
            return values[turns] or ZERO
        repeat(out, (made.start, made.stop, made.step), values, carried, turn)
        if ends is not None:
            return values[turns] or ZERO
        distance = out.binary(
            "sub", *((made.stop, made.start) if made.step > 0 else (made.start, made.stop))
        )
        stride = ir.Const(I64, abs(made.step))
        return out.hold(
            out.binary(
                "floordiv", out.binary("add", distance, out.binary("sub", stride, ONE)), stride
            )
        )


def parts_of_variables(stmt: ir.Stmt) -> Iterable[ir.Var]:
    return (part for part in parts_of([stmt]) if type(part) is ir.Var)


def branch(
    out: IrBuilder,
    stmt: ir.If,
    state: State,
    merged: Mapping[str, ir.Type],
    follow: Callable[[list[ir.Stmt], State], object],
) -> None:
    """Write a branch like one whose condition is an atom, and merge some of a state after it."""
    made = ir.If(stmt.condition, [], [], stmt.rare)
    sides: list[tuple[list[ir.Stmt], State]] = []
    for side, body in (stmt.then, made.then), (stmt.otherwise, made.otherwise):
        sides.append((body, ChainMap({}, state)))
        with out.inside(body):
            follow(side, sides[-1][1])
    out.emit(made)
    for name, type in merged.items():
        first, second = (own.get(name) for _, own in sides)
        if first is not second:
            first = var = out.variable(type, "merged")
            for body, own in sides:
                body.append(ir.Assign(var, own.get(name) or zero(type)))
        state[name] = first


def repeat(
    out: IrBuilder,
    counts: tuple[ir.Expr, ir.Expr, int] | None,
    state: State,
    carried: Mapping[str, ir.Type],
    turn: Callable[[ir.Expr | None, State], ir.Expr | None],
) -> None:
    """Write a loop that carries some of a state. A turn may give the condition that ends it."""
    variables = {name: out.variable(type, "carried") for name, type in carried.items()}
    for name, var in variables.items():
        out.emit(ir.Assign(var, state.get(name) or zero(var.type)))
    label, counter = out.name("loop"), out.variable(I64, "n")
    loop = ir.For(label, counter, *counts, []) if counts else ir.Loop(label, [])
    inner: State = ChainMap({}, state)
    with out.inside(loop.body):
        for name, var in variables.items():
            inner[name] = now = out.variable(var.type, "now")
            out.emit(ir.Assign(now, var))
        ends = turn(counter if counts else None, inner)
        for name, var in variables.items():
            out.emit(ir.Assign(var, inner[name] or zero(var.type)))
        if ends is not None:
            out.emit(ir.If(ends, [ir.Exit(label)]))
    out.emit(loop)
    state.update(variables)
