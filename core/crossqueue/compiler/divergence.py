"""Find a barrier that is sure to be reached by only a part of its group.

`analysis` tells what may diverge, which is no ground to refuse a kernel. Here the conditions that
depend on indices and constants alone are worked out for every item of a group.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler import ir
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.traversal import operands, subexpressions
from crossqueue.compiler.ufuncs import UFUNCS

_Values: TypeAlias = NDArray[Any]


class _Reach(NamedTuple):
    """The items that are sure to get to a place, and those that may."""

    sure: _Values
    may: _Values


def find_divergent(function: ir.Function) -> ir.Barrier | ir.Collective | None:
    """Give a barrier or a group's collective that diverges whenever it runs, if one is found."""
    if function.local_size is None:
        return None
    liveness = Liveness(function.body)
    with np.errstate(all="ignore"):
        for first_group in (False, True):
            group = _Group(function.local_size, liveness, first_group)
            group.run(function.body, _Reach(~group.nobody, ~group.nobody))
            if group.found:
                return group.found
    return None


class _Group:
    """Follows any group, or else the first, whose global indices are known too."""

    def __init__(self, shape: tuple[int, ...], liveness: Liveness, is_first: bool) -> None:
        self.found: ir.Barrier | ir.Collective | None = None
        self._local = np.indices(shape, np.int64).reshape(len(shape), -1)
        self.nobody = np.zeros(self._local.shape[1], bool)
        self._liveness = liveness
        self._is_first = is_first
        self._values: dict[str, _Values | None] = {}
        self._exits: dict[str, _Reach] = {}

    def run(self, body: list[ir.Stmt], reach: _Reach) -> _Reach:
        for stmt in body:
            match stmt:
                case ir.Assign():
                    self._values[stmt.var.name] = self._evaluate(stmt.value)
                    continue
                case ir.Exit():
                    self._exits[stmt.label] = _meet(self._exits[stmt.label], reach)
                    reach = _Reach(self.nobody, self.nobody)
                case ir.If():
                    reach = self._branch(stmt, reach)
                case ir.Block() | ir.Loop() | ir.For():
                    reach = self._labelled(stmt, reach)
                case ir.Collective() if stmt.kind.startswith("subgroup"):
                    pass
                case ir.Barrier() | ir.Collective():
                    # A later group could be whole here, so the first counts only if it is sure.
                    some = reach.sure if self._is_first else reach.may
                    if some.any() and not reach.may.all():
                        self.found = self.found or stmt
            self._forget(stmt)
        return reach

    def _forget(self, stmt: ir.Stmt) -> None:
        for var in self._liveness.members(self._liveness.writes[id(stmt)]):
            self._values[var.name] = None

    def _narrow(self, reach: _Reach, condition: _Values | None) -> _Reach:
        if condition is None:
            return _Reach(self.nobody, reach.may)
        return _Reach(reach.sure & condition, reach.may & condition)

    def _branch(self, stmt: ir.If, reach: _Reach) -> _Reach:
        condition = self._evaluate(stmt.condition)
        then = self.run(stmt.then, self._narrow(reach, condition))
        for inner in stmt.then:
            self._forget(inner)
        opposite = None if condition is None else ~condition
        return _meet(then, self.run(stmt.otherwise, self._narrow(reach, opposite)))

    def _labelled(self, stmt: ir.Block | ir.Loop | ir.For, reach: _Reach) -> _Reach:
        outer = self._exits.get(stmt.label)
        self._exits[stmt.label] = _Reach(self.nobody, self.nobody)
        inside = reach
        if isinstance(stmt, ir.For):
            enters = ir.Compare("lt" if stmt.step > 0 else "gt", stmt.start, stmt.stop)
            inside = self._narrow(reach, self._evaluate(enters))
        if not isinstance(stmt, ir.Block):
            self._forget(stmt)
        end = self.run(stmt.body, inside)
        exits = self._exits.pop(stmt.label)
        if outer is not None:
            self._exits[stmt.label] = outer
        if isinstance(stmt, ir.Block):
            return _meet(end, exits)
        return _Reach(self.nobody, reach.may)

    def _evaluate(self, root: ir.Expr) -> _Values | None:
        known: dict[int, _Values] = {}
        for expr in subexpressions([root]):
            if expr.type.is_float:
                return None
            value = self._apply(expr, [known[id(part)] for part in operands(expr)])
            if value is None:
                return None
            known[id(expr)] = value
        return known[id(root)]

    def _apply(self, expr: ir.Expr, parts: list[_Values]) -> _Values | None:
        match expr:
            case ir.Const():
                return np.array([int(expr.value) % 2**64], np.uint64).astype(expr.type.value)
            case ir.Var():
                return self._values.get(expr.name)
            case ir.Id() if expr.kind == "local" or self._is_first:
                place: _Values = self._local[expr.dim]
                return np.zeros_like(place) if expr.kind == "group" else place
            case ir.Unary() | ir.Binary() | ir.Compare() if expr.op in UFUNCS:
                return np.asarray(UFUNCS[expr.op](*parts))
            case ir.Within():
                return parts[0]
            case ir.Select():
                return np.where(parts[0], parts[1], parts[2])
            case ir.Cast():
                return parts[0].astype(expr.type.value)
            case _:
                return None


def _meet(left: _Reach, right: _Reach) -> _Reach:
    return _Reach(left.sure | right.sure, left.may | right.may)
