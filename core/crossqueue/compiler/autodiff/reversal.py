"""The reverse sweep. Each body is replayed and then undone, so no value is stored for later."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Hashable, Mapping

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.checkpoints import Checkpoints
from crossqueue.compiler.autodiff.normal_form import turn_of
from crossqueue.compiler.autodiff.replay import Replay, State, Step, branch, repeat
from crossqueue.compiler.autodiff.rules import adjoint_type, is_flat, pulled_back
from crossqueue.compiler.autodiff.shadows import Shadows
from crossqueue.compiler.builder import ATOMS, I64, NO, ONE, zero
from crossqueue.compiler.frontend.adjoints import Rule
from crossqueue.compiler.traversal import expressions, operands, walk


class Reversal:
    def __init__(
        self,
        replay: Replay,
        active: Collection[Hashable],
        rules: Mapping[str, Rule],
        shadows: Shadows,
        collected: Mapping[int, ir.Var],
    ) -> None:
        """The adjoints of the `collected` loads, by their ids, add up under those names."""
        self._out = replay.out
        self._replay = replay
        self._active = active
        self._rules = rules
        self._shadows = shadows
        self._collected = collected

    def run(self, body: list[ir.Stmt], values: State, adjoints: State) -> None:
        steps = self._replay.run(body, values)
        self._replay.reports = False  # The outermost replay has made every check.
        seeds: dict[int, ir.Expr | None] = {}
        for step in reversed(steps):
            match stmt := step.stmt:
                case ir.Assign():
                    assert isinstance(step.made, ir.Assign)
                    self._assignment(stmt, step.made, adjoints)
                case ir.Store() | ir.Atomic() | ir.Combine():
                    self._add(adjoints, stmt.value, self._shadows.take(stmt, step.made))
                case ir.Output():
                    seeds[stmt.number] = _taken(adjoints, stmt.var)
                case ir.Foreign():
                    self._own_rule(step, seeds, adjoints)
                    seeds = {}
                case ir.If():
                    self._branch(step, adjoints)
                case ir.Loop() | ir.For():
                    self._loop(step, adjoints)

    def _add(self, adjoints: State, operand: ir.Expr, share: ir.Expr | None) -> None:
        if share is not None and type(operand) is ir.Var and operand.name in self._active:
            self._accumulate(adjoints, operand, share)

    def _accumulate(self, adjoints: State, var: ir.Var, share: ir.Expr) -> None:
        out, earlier = self._out, adjoints.get(var.name)
        share = out.cast(adjoint_type(var.type), share)
        adjoints[var.name] = out.hold(
            out.binary("add", earlier, share) if earlier else share, "bar"
        )

    def _assignment(self, stmt: ir.Assign, made: ir.Assign, adjoints: State) -> None:
        if (seed := _taken(adjoints, stmt.var)) is None:
            return
        if id(stmt) in self._collected:
            self._accumulate(adjoints, self._collected[id(stmt)], seed)
        elif isinstance(made.value, ir.Load):
            self._shadows.add(stmt, made.value.offset, seed)
        elif isinstance(stmt.value, ATOMS):
            self._add(adjoints, stmt.value, seed)
        elif any(part.type.is_float for part in operands(stmt.value)) and not is_flat(stmt.value):
            shares = pulled_back(self._out, made.value, made.var, seed)
            for operand, share in zip(operands(stmt.value), shares, strict=True):
                self._add(adjoints, operand, share)

    def _own_rule(self, step: Step, seeds: Mapping[int, ir.Expr | None], adjoints: State) -> None:
        assert isinstance(step.stmt, ir.Foreign)
        if (rule := self._rules.get(step.stmt.text)) is None or not any(seeds.values()):
            return
        out, given = self._out, expressions(step.made)[rule.inputs + len(rule.seeds) :]
        values: State = {var.name: value for var, value in zip(rule.reads, given, strict=True)}
        is_seeded: ir.Expr = NO
        for number, var in enumerate(rule.seeds):
            seed = seeds.get(number) or zero(adjoint_type(var.type))
            values[var.name] = out.hold(out.cast(var.type, seed))
            is_seeded = out.binary("or", is_seeded, ir.Compare("ne", seed, zero(seed.type)))
        is_seeded = out.hold(is_seeded)
        self._replay.run(rule.body, values)
        for operand, gradient in zip(expressions(step.stmt), rule.gradients, strict=False):
            if gradient is not None:
                share = self._replay.atoms(gradient, values)
                self._add(adjoints, operand, out.select(is_seeded, share, zero(share.type)))

    def _carried(self, stmt: ir.Stmt, *sides: str) -> dict[str, ir.Type]:
        """Give the adjoints that may pass into the reverse of a statement, or out of it."""
        variables = [var for var in self._replay.live(stmt, *sides) if var.name in self._active]
        variables += [self._collected[id(s)] for s in walk([stmt]) if id(s) in self._collected]
        return {var.name: adjoint_type(var.type) for var in variables if var.type.is_float}

    def _branch(self, step: Step, adjoints: State) -> None:
        assert isinstance(step.made, ir.If)
        merged = self._carried(step.stmt, "before", "after")
        plain = ir.If(step.made.condition, step.made.then, step.made.otherwise)
        branch(
            self._out,
            plain,
            adjoints,
            merged,
            lambda side, own: self.run(side, dict(step.before), own),
        )

    def _loop(self, step: Step, adjoints: State) -> None:
        out, loop = self._out, step.made
        assert isinstance(loop, ir.Loop | ir.For)
        work = turn_of(loop)[0]
        checkpoints = Checkpoints(out, step.before, self._replay.changing(step.stmt, "before"))

        def at(turn: ir.Expr | None, state: State) -> State:
            values: State = ChainMap(state, step.before)
            if isinstance(loop, ir.For) and turn is not None:
                distance = out.binary("mul", turn, ir.Const(I64, loop.step))
                values[loop.var.name] = out.hold(out.binary("add", loop.start, distance))
            return values

        def advance(turn: ir.Expr | None, state: State) -> None:
            self._replay.run(work, at(turn, state))

        def undo(turn: ir.Expr | None, own: State) -> None:
            assert turn is not None
            self.run(work, at(turn, checkpoints.before(turn, advance)), own)

        counts = out.hold(out.binary("sub", step.turns, ONE)), ir.Const(I64, -1), -1
        repeat(out, counts, adjoints, self._carried(step.stmt, "before", "after"), undo)


def _taken(adjoints: State, var: ir.Var) -> ir.Expr | None:
    """A variable's earlier value has no share in the adjoint of the one that replaces it."""
    if (adjoint := adjoints.get(var.name)) is not None:
        adjoints[var.name] = None
    return adjoint
