"""The form that is differentiated: no jumps, and one operation on floats to a statement.

A jump becomes a flag, which guards what it skipped. So a loop is left only by the last statement of
its turn, an `If` round an `Exit`, and there is no `Block`. Short loops are written out, so that a
stencil's offsets are constants.
"""

from __future__ import annotations

from collections.abc import Iterable

from crossqueue.compiler import ir
from crossqueue.compiler.builder import ATOMS, BOOL, NO, YES, IrBuilder, negation
from crossqueue.compiler.registers.promotion import keep_in_registers
from crossqueue.compiler.registers.propagation import own_variables, propagate
from crossqueue.compiler.traversal import assigned, changed, walk, with_operands

_MAX_TURNS = 9
_MAX_UNROLLED = 400
_MAX_GUARD_DEPTH = 12


def with_short_loops_unrolled(function: ir.Function) -> ir.Function:
    sizes: dict[int, int] = {}
    short = []
    for stmt in reversed(list(walk(function.body))):
        inside = [*getattr(stmt, "body", ()), *getattr(stmt, "then", ())]
        size = 1 + sum(sizes[id(each)] for each in (*inside, *getattr(stmt, "otherwise", ())))
        match stmt:
            case ir.For(start=ir.Const(value=start), stop=ir.Const(value=stop)):
                turns = len(range(int(start), int(stop), stmt.step)[: _MAX_TURNS + 1])
                if turns <= _MAX_TURNS and turns * size <= _MAX_UNROLLED:
                    short.append(stmt)
                    size *= turns
        sizes[id(stmt)] = size
    own = own_variables(short, function.body)
    chosen = {
        loop.label: own[loop.label]
        for loop in short
        if all(s.var in own[loop.label] for s in walk([loop]) if isinstance(s, ir.For | ir.Index))
    }
    return keep_in_registers(propagate(function, {}, chosen), on_cpu=True)


def turn_of(loop: ir.Loop | ir.For) -> tuple[list[ir.Stmt], ir.Expr | None]:
    """Split a loop's body into its work, and the variable that says if that turn was the last."""
    match loop.body[-1:]:
        case [ir.If(condition=ends, then=[ir.Exit()])]:
            return loop.body[:-1], ends
    return loop.body, None


def normalised(out: IrBuilder, body: list[ir.Stmt]) -> list[ir.Stmt]:
    return _Normaliser(out).body(body, 0)[0]


def _flag(label: str) -> ir.Var:
    return ir.Var(BOOL, f"left_{label}")


class _Normaliser:
    def __init__(self, out: IrBuilder) -> None:
        self._out = out

    def body(self, body: list[ir.Stmt], depth: int) -> tuple[list[ir.Stmt], set[str]]:
        """Give the statements, and the labels that they may jump to."""
        out = self._out
        made: list[ir.Stmt] = []
        current = outer = made
        left: set[str] = set()
        for stmt in body:
            with out.inside(current):
                jumps = self._statement(stmt, depth)
            left |= jumps
            if jumps and stmt is not body[-1]:
                if depth < _MAX_GUARD_DEPTH:
                    outer, depth = current, depth + 1
                with out.inside(outer):
                    out.emit(ir.If(out.hold(negation(self._any(left))), current := []))
        return made, left

    def _any(self, labels: Iterable[str]) -> ir.Expr:
        found: ir.Expr = NO
        for label in sorted(labels):
            found = self._out.binary("or", found, _flag(label))
        return found

    def _statement(self, stmt: ir.Stmt, depth: int) -> set[str]:
        out = self._out
        match stmt:
            case ir.Exit():
                out.emit(ir.Assign(_flag(stmt.label), YES))
                return {stmt.label}
            case ir.Block():
                body, left = self.body(stmt.body, depth)
                out.body += ir.Assign(_flag(stmt.label), NO), *body
                return left - {stmt.label}
            case ir.If():
                condition = out.hold(self._simple(stmt.condition))
                (then, left), (otherwise, more) = (
                    self.body(side, depth + 1) for side in (stmt.then, stmt.otherwise)
                )
                out.emit(ir.If(condition, then, otherwise, stmt.rare))
                return left | more
            case ir.Loop() | ir.For():
                loop = with_operands(stmt, lambda bound: out.hold(self._simple(bound)))
                body, left = self.body(stmt.body, depth + 1)
                loop.body = [*(ir.Assign(_flag(label), NO) for label in sorted(left)), *body]
                if left or isinstance(loop, ir.Loop):
                    with out.inside(loop.body):
                        out.emit(ir.If(out.hold(self._any(left)), [ir.Exit(loop.label)]))
                out.emit(loop)
                return left - {stmt.label}
            case ir.Assign(value=ir.Load()):
                out.emit(ir.Assign(stmt.var, with_operands(stmt.value, self._simple)))
            case ir.Report(kind="print") | ir.Fence():
                pass
            case _:
                made = with_operands(stmt, self._simple)
                if isinstance(made, ir.Store | ir.Atomic) and assigned(made) is None:
                    made.value = out.hold(made.value)
                out.emit(made)
        return set()

    def _simple(self, root: ir.Expr) -> ir.Expr:
        """Give an atom for a float, and for anything else an expression whose floats are atoms."""

        def held(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ATOMS) or not expr.type.is_float:
                return expr
            return self._out.hold(with_operands(expr, self._out.hold))

        return changed(root, held)
