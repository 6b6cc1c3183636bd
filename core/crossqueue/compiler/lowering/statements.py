"""The walk that replaces each node of the high level, for one target."""

from __future__ import annotations

from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.builder import ATOMS, I64, IrBuilder
from crossqueue.compiler.lowering import division, reporting
from crossqueue.compiler.lowering.routines import Library, Routines, inline, is_approximated
from crossqueue.compiler.ranges import Ranges
from crossqueue.compiler.reports import Sites
from crossqueue.compiler.target import Target
from crossqueue.compiler.tidying import eliminate_dead_code
from crossqueue.compiler.traversal import mapped, operands, walk, with_operands


def lower(function: ir.Function, target: Target, library: Library) -> tuple[ir.Function, Sites]:
    """Give a function at the low level, and what it may report."""
    steps = [stmt for fold in function.folds for stmt in fold.step.body]
    maps = (stmt.routine for stmt in walk(function.body) if type(stmt) is ir.TileMap)
    steps += [stmt for routine in maps for stmt in routine.body]
    lowering = _Lowering(function, target, Routines(target, library, function.body + steps), {})
    reductions = lowering.reductions(function)
    body, sites = lowering.reporting.finish(lowering.body(function.body))
    body, used = eliminate_dead_code(body)
    memories = [m for m in function.memories if m.space == "global" or m.name in used]
    if sites.nbytes:
        memories += reporting.SHARED, reporting.FAILURE
    return replace(function, body=body, memories=memories, reductions=reductions), sites


class _Lowering:
    def __init__(
        self,
        function: ir.Function,
        target: Target,
        routines: Routines,
        lowered: dict[ir.Routine, ir.Routine],
    ) -> None:
        self._target = target
        self._routines = routines
        self._lowered = lowered
        self._out = IrBuilder(Ranges.within(function), "l")
        self._places: dict[str, ir.Expr] = {}
        """What stands for each index that needs no code."""
        self._reductions: dict[ir.Reduction, ir.Reduction] = {}
        self.reporting = reporting.Reporting(
            self._out, function, in_vectors="host" in target.traits
        )

    def reductions(self, function: ir.Function) -> list[ir.Reduction]:
        """Give a function's reductions with their folds lowered, as its `Combine`s then have."""
        for fold, stored in function.folds.items():
            low = replace(fold, step=self._step(fold.step, fold.step.name))
            self._reductions |= {each: replace(each, op=low) for each in stored}
        return [self._reductions.get(each, each) for each in function.reductions]

    def _step(self, step: ir.Routine, name: str) -> ir.Routine:
        inner = _Lowering(step.as_function(), self._target, self._routines, self._lowered)
        body, _ = eliminate_dead_code(inner.body(step.body), step.results)
        return ir.Routine(name, step.parameters, body, *step.results)

    def body(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        with self._out.inside([]) as made:
            for stmt in body:
                self._statement(stmt)
        return made

    def _statement(self, stmt: ir.Stmt) -> None:
        out = self._out
        made = with_operands(stmt, self._expression)
        match made:
            case ir.Index(wraps=False, checks=False):
                self._places[made.var.name] = out.cast(I64, made.value)
            case ir.Index():
                self.reporting.index(made, made.value, made.extent)
            case ir.Report():
                write = self.reporting.fail if made.kind == "fail" else self.reporting.print
                write(made.site, list(made.words))
            case ir.Combine() if made.reduction in self._reductions:
                out.body.append(replace(made, reduction=self._reductions[made.reduction]))
            case ir.TileMap():
                out.body.append(replace(made, routine=self._step(made.routine, out.name("map"))))
            case ir.Loop():
                before, top = self.reporting.escape(made)
                out.body += *before, ir.Loop(made.label, top + self.body(made.body))
            case _:
                self.reporting.write(stmt, mapped(made, self.body))

    def _expression(self, expr: ir.Expr) -> ir.Expr:
        if type(expr) is ir.Var:
            return self._places.get(expr.name, expr)
        if type(expr) is ir.Within:
            return self._expression(expr.value)
        known = {id(part): self._expression(part) for part in operands(expr)}
        made = expr
        if any(id(part) != key for key, part in known.items()):
            made = with_operands(expr, lambda part: known[id(part)])
        match made:
            case ir.Address():
                return self._offset(made)
            case ir.Binary(op="floordiv" | "mod"):
                for old, new in zip(operands(expr), operands(made), strict=True):
                    if not isinstance(new, ATOMS):
                        self._out.bounded(new, *self._out.bounds(old))
                return division.divide(self._out, made.left, made.right, made.op == "mod")
            case ir.Binary(op="div") | ir.Unary(op="sqrt"):
                return self._approximate(made)
            case ir.Math() | ir.Call():
                return self._call(made)
        return made

    def _offset(self, address: ir.Address) -> ir.Expr:
        out, offset = self._out, address.base
        for index, stride in zip(address.indices, address.strides, strict=True):
            offset = out.binary(
                "add", offset, out.binary("mul", index, stride, exact=True), exact=True
            )
        return offset

    def _approximate(self, expr: ir.Binary | ir.Unary) -> ir.Expr:
        if not is_approximated(self._target, expr.op, expr):
            return expr
        match expr:
            case ir.Binary(right=ir.Const()):
                return expr  # LLVM makes it a product.
            case ir.Binary(right=ir.Math(name="sqrt") as root):
                if is_approximated(self._target, "rsqrt", expr):
                    return replace(expr, op="mul", right=replace(root, name="rsqrt"))
        return ir.Math(expr.type, expr.op, operands(expr), "fast")

    def _call(self, expr: ir.Math | ir.Call) -> ir.Expr:
        routine = self._routines.of(expr)
        if routine is None:
            assert isinstance(expr, ir.Math)
            return (
                expr
                if is_approximated(self._target, expr.name, expr)
                else replace(expr, freedom="")
            )
        if routine not in self._lowered:
            inner = _Lowering(routine.as_function(), self._target, self._routines, self._lowered)
            body = routine.body if self._routines.is_own(routine) else inner.body(routine.body)
            name = f"{routine.name}_{len(self._lowered)}"
            self._lowered[routine] = ir.Routine(name, routine.parameters, body, routine.result)
        if self._routines.is_inlined(routine):
            return inline(self._out, self._lowered[routine], expr.arguments)
        return ir.Call(expr.type, self._lowered[routine], expr.arguments)
