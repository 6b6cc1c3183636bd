"""Checks that IR keeps the rules of `ir`, so that a pass's mistake is found at that pass."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from crossqueue.compiler import ir, printing
from crossqueue.compiler.ir import Type
from crossqueue.compiler.ranges import LIMITS
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.traversal import (
    assigned,
    bodies,
    expressions,
    operands,
    routines,
    subexpressions,
    touched,
    walk,
)

_ON_FLOATS = {"add", "sub", "mul", "div", "min", "max", "copysign"}
_ON_BOOLS = {"and", "or", "xor", "not", "min", "max", "add", "mul"}
_ONLY_ON_FLOATS = {"copysign", "sqrt", "floor", "ceil", "trunc", "rint"}


class VerificationError(AssertionError):
    """The compiler has made IR that is not well formed."""


def verify(function: ir.Function, stage: str, *, low: bool, narrowed: bool = False) -> None:
    """Raise if a function breaks a rule. If `narrowed`, its offsets and counters may be int32."""
    whole = (Type.I64, Type.I32) if narrowed else (Type.I64,)
    _Verifier(stage, function, low, whole).body(function.body, ())
    steps = {fold.step: fold for fold in function.folds}
    for routine in routines(function.body, function.folds):
        slots = function.slots if routine in steps else 0
        verifier = _Verifier(stage, replace(routine.as_function(), slots=slots), low, whole)
        if fold := steps.get(routine):
            state = _types(fold.neutral)
            verifier.require(
                _types(routine.parameters) == 2 * state
                and _types(routine.results) == _types(fold.start or fold.neutral) == state,
                "the step does not fit its states",
            )
        verifier.require(
            not any(isinstance(s, ir.Report) for s in walk(routine.body)), "a routine reports"
        )
        verifier.body(routine.body, ())


def _types(values: Iterable[ir.Expr]) -> list[Type]:
    return [value.type for value in values]


class _Verifier:
    def __init__(
        self, stage: str, function: ir.Function, low: bool, whole: tuple[Type, ...]
    ) -> None:
        self._stage = stage
        self._function = function
        self._low = low
        self._whole = whole
        self._types: dict[str, Type] = {}
        self._at: list[ir.Stmt] = []
        self._outputs: tuple[Type, ...] = ()
        statements = list(walk(function.body))
        self._counters = {stmt.var.name for stmt in statements if isinstance(stmt, ir.For)}
        self._counting: list[str] = []
        self._indices = {stmt.var.name: stmt for stmt in statements if isinstance(stmt, ir.Index)}

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            shown = "".join(f", at `{printing.heading(stmt)}`" for stmt in self._at)
            raise VerificationError(
                f"after {self._stage}, in {self._function.name}: {problem}{shown}"
            )

    def body(self, body: list[ir.Stmt], labels: tuple[str, ...]) -> None:
        for stmt in body:
            self._at = [stmt]
            self.require(
                not isinstance(stmt, ir.Exit) or stmt is body[-1], "an exit does not end its list"
            )
            self._node(stmt)
            for part in subexpressions(expressions(stmt)):
                self._node(part)
                self._expression(part)
                if type(part) is ir.Load and not self._low:
                    is_whole = isinstance(stmt, ir.Assign) and stmt.value is part
                    self.require(is_whole, "a load is within an expression")
            if var := assigned(stmt):
                self._variable(var)
                self.require(
                    isinstance(stmt, ir.For) or var.name not in self._counters,
                    "a counter is assigned",
                )
                self.require(
                    self._indices.get(var.name, stmt) is stmt, "an index is assigned again"
                )
            self._statement(stmt, labels)
            own = (stmt.label,) if isinstance(stmt, ir.Block | ir.Loop | ir.For) else ()
            self._counting.append(stmt.var.name if isinstance(stmt, ir.For) else "")
            for inner in bodies(stmt):
                self.body(inner, labels + own)
            self._counting.pop()

    def _node(self, node: ir.Stmt | ir.Expr) -> None:
        if isinstance(node, ir.HIGH_NODES) or (
            type(node) is ir.Binary and node.op in ("floordiv", "mod")
        ):
            self.require(not self._low, f"a {type(node).__name__} was not lowered")
        for memory in touched(node):
            self.require(memory in self._function.memories, f"{memory.name} is not declared")
            if memory.space == "constant":
                self.require(isinstance(node, ir.Load), f"the table {memory.name} is not loaded")
                self.require(0 < len(memory.contents) == memory.count, "a table's count is wrong")

    def _variable(self, var: ir.Var) -> None:
        if self._types.get(var.name) is var.type:
            return
        self.require(re.fullmatch(r"\w+", var.name, re.ASCII), f"{var.name!r} is no name")
        self.require(
            self._types.setdefault(var.name, var.type) is var.type, f"{var.name} has two types"
        )

    def _same(self, type: Type, *parts: ir.Expr | None) -> None:
        for part in filter(None, parts):
            if part.type is not type:
                self.require(False, f"{printing.expression(part)} is {part.type}, not {type}")

    def _counts(self, *parts: ir.Expr | None) -> None:
        self.require(
            all(part.type in self._whole for part in parts if part),
            "an offset or a count is no int64",
        )

    def _statement(self, stmt: ir.Stmt, labels: tuple[str, ...]) -> None:
        match stmt:
            case ir.Assign():
                self._same(stmt.var.type, stmt.value)
            case ir.Index():
                self._counts(stmt.var, stmt.extent)
                self.require(
                    stmt.value.type is Type.I64 or (stmt.value.type is Type.U64 and not stmt.wraps),
                    "an index is of the wrong type",
                )
            case ir.Report():
                self._counts(*stmt.words)
            case ir.Store():
                self._counts(stmt.offset)
                self._same(stmt.memory.type, stmt.value)
            case ir.Atomic():
                self._counts(stmt.offset)
                self._same(stmt.memory.type, stmt.value, stmt.expected, stmt.result)
                self.require(
                    (stmt.op == "compare_exchange") == bool(stmt.expected),
                    "the operands do not fit",
                )
                self.require(stmt.op != "store" or not stmt.result, "a store has a result")
            case ir.Fence():
                self.require(stmt.order != "relaxed", "a fence is relaxed")
            case ir.Combine():
                self.require(stmt.reduction in self._function.reductions, "it is not declared")
                op = stmt.reduction.op
                state = (
                    _types(op.neutral) if isinstance(op, ir.Fold) else [stmt.reduction.working_type]
                )
                self.require(_types(expressions(stmt)) == state, f"it takes {', '.join(state)}")
            case ir.If():
                self._same(Type.BOOL, stmt.condition)
            case ir.For():
                self._counts(stmt.var)
                self._same(stmt.var.type, stmt.start, stmt.stop)
                self.require(stmt.step, "the step is 0")
            case ir.Exit():
                self.require(stmt.label in labels, "no statement around it has the label")
            case ir.Barrier() | ir.Collective():
                self.require(self._function.local_size, "there is no work-group")
                if isinstance(stmt, ir.Collective):
                    is_ballot = stmt.kind == "subgroup_ballot"
                    self._same(Type.BOOL if is_ballot else stmt.result.type, stmt.value)
                    self._same(Type.U64 if is_ballot else stmt.value.type, stmt.result)
                    self._counts(stmt.source)
            case ir.Foreign():
                self._counts(*(part[1] for part in stmt.arguments if isinstance(part, tuple)))
                self._outputs = stmt.outputs
            case ir.Output():
                given = self._outputs[stmt.number : stmt.number + 1]
                self.require(given == (stmt.var.type,), "the assembly has no such output")
            case ir.Block() | ir.Loop():
                pass
            case _:
                self._on_tiles(stmt)

    def _on_tiles(self, stmt: ir.TileStmt) -> None:
        self.require(self._function.tile_shape, "it is no tile kernel")
        for view in uses.read(stmt):
            named = [bit for bit in view.bits if bit is not None]
            count = view.tile.bits if view.tile else 31
            is_within = max(named, default=-1) < count and view.flips < 1 << count
            self.require(is_within and len(set(named)) == len(named), "a view's bits are wrong")
        given = [(view.type, len(view.bits)) for view in uses.read(stmt)]
        match stmt:
            case ir.TileLoad() | ir.TileStore():
                self._counts(stmt.offset, *stmt.extents, *stmt.strides, *stmt.origin)
                ranks = set(map(len, (stmt.extents, stmt.strides, stmt.origin, stmt.shape)))
                self.require(len(ranks) == 1, "the ranks differ")
                if isinstance(stmt, ir.TileLoad):
                    self._same(stmt.tile.type, stmt.fill)
                    given = [(stmt.tile.type, stmt.tile.bits)]
                wanted = [(stmt.memory.type, sum(map(views.log2, stmt.shape)))]
            case ir.TileMap():
                self._same(stmt.tile.type, stmt.routine.result)
                given += [(each.type, stmt.tile.bits) for each in stmt.scalars]
                wanted = [(each.type, stmt.tile.bits) for each in stmt.routine.parameters]
            case ir.TileFold():
                wanted = [(stmt.tile.type, max(given[0][1], stmt.tile.bits))]
            case ir.TileProduct():
                size, type = stmt.tile.bits + stmt.depth_bits, stmt.left.type
                wanted = [(type, size - stmt.column_bits), (type, size - stmt.row_bits)]
                wanted += [(stmt.tile.type, stmt.tile.bits)] * bool(stmt.addend)
            case ir.TileItem():
                wanted = [(stmt.var.type, 0)]
            case _:
                assert_never(stmt)
        self.require(given == wanted, "the tiles' types or sizes do not fit")

    def _expression(self, expr: ir.Expr) -> None:
        type = expr.type
        match expr:
            case ir.Const():
                self.require(
                    type.is_float or LIMITS[type][0] <= expr.value <= LIMITS[type][1],
                    "a constant does not fit",
                )
            case ir.Var():
                self._variable(expr)
                self.require(
                    expr.name not in self._counters or expr.name in self._counting,
                    "a counter is read outside its loop",
                )
            case ir.Slot():
                self.require(0 <= expr.index < self._function.slots, "there is no such slot")
            case ir.Id():
                self.require(0 <= expr.dim < self._function.ndim, "there is no such dimension")
            case ir.Unary() | ir.Binary():
                self._same(type, *operands(expr))
                is_defined = (
                    expr.op not in _ONLY_ON_FLOATS if type.is_integer else expr.op in _ON_BOOLS
                )
                if type.is_float:
                    is_defined = (
                        expr.op in _ON_FLOATS | _ONLY_ON_FLOATS | {"neg", "abs"}
                        and not type.is_narrow_float
                    )
                self.require(is_defined, f"{type} has no {expr.op}")
            case ir.Compare():
                self._same(expr.left.type, expr.right)
                self.require(not expr.left.type.is_narrow_float, "narrow floats are compared")
            case ir.Select():
                self._same(Type.BOOL, expr.condition)
                self._same(type, expr.if_true, expr.if_false)
            case ir.Cast():
                pass
            case ir.Bitcast():
                self.require(type.bits == expr.value.type.bits, "the widths differ")
            case ir.Math():
                self.require(type in (Type.F32, Type.F64), f"{type} has no {expr.name}")
                self._same(type, *expr.arguments)
            case ir.Call():
                given = [part.type for part in (expr, *expr.arguments)]
                wanted = [var.type for var in (expr.routine.result, *expr.routine.parameters)]
                self.require(given == wanted, "the call does not fit the routine")
            case ir.Address():
                self._counts(*operands(expr))
                self.require(
                    len(expr.indices) == len(expr.shape) == len(expr.strides), "the ranks differ"
                )
            case ir.Within():
                self._counts(*operands(expr))
            case ir.Pick():
                self._counts(expr.index)
                self._same(type, *expr.choices)
            case ir.Load():
                self._counts(expr.offset)
                self.require(type is expr.memory.type, "a load has another type than its memory")
            case _:
                assert_never(expr)
