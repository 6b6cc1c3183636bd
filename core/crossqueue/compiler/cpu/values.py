"""Variables and expressions for a vector of work-items.

Only a varying value is a vector. A uniform or linear one is a scalar: that of the first lane,
whether or not that lane is on. A vector of int64 whose values are sure to fit is held as int32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import UNIFORM, Analysis, Stride
from crossqueue.compiler.cpu.integers import convert, divide
from crossqueue.compiler.cpu.lanes import Cell, Lanes, Mask, index
from crossqueue.compiler.cpu.memory import Line, Memories, Offsets
from crossqueue.compiler.cpu.survey import CpuFacts, temporaries
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value, constant
from crossqueue.compiler.ranges import HIGHEST, Ranges
from crossqueue.compiler.traversal import operands, subexpressions

Caller: TypeAlias = Callable[[ir.Routine, list[Value], Mask], Value]

_KEEP_NEIGHBOURS = ("add", "sub", "min", "max", "rem", "and", "xor")
_LOGIC = ("and", "or", "xor")
_NO, _YES = constant(Type.BOOL, False), constant(Type.BOOL, True)


def read_slot(out: Lanes, number: int, type: Type = Type.I64) -> Value:
    """Read from the row of slots, which each function has as `%slots`."""
    return out.load(out.address("%slots", Type.I64, index(number)), type)


def read_pointer(out: Lanes, number: int) -> str:
    return out.let(f"load ptr, ptr {out.address('%slots', Type.I64, index(number))}")


class Values:
    """Evaluates expressions, and holds the variables."""

    def __init__(
        self,
        out: Lanes,
        analysis: Analysis,
        bounds: Ranges,
        survey: CpuFacts,
        memories: Memories,
        place: Callable[[ir.Id], Value],
        call: Caller,
    ) -> None:
        self._out = out
        self._analysis = analysis
        self._bounds = bounds
        self._assignments = survey.assignments
        self._memories = memories
        self._place = place
        self._call = call
        self._temporaries = temporaries(survey)
        self._forwarded: dict[str, Value] = {}
        self._lines: dict[Value, Line] = {}
        self._cells: dict[str, Cell] = {}
        self._often_adjacent: set[str] = set()

    def stride(self, expr: ir.Expr) -> Stride:
        return UNIFORM if self._out.width == 1 else self._analysis.stride(expr)

    def cell(self, var: ir.Var) -> Cell:
        if var.name not in self._cells:
            self._cells[var.name] = self._new_cell(var)
        return self._cells[var.name]

    def move(self, var: ir.Var, count: int, which: Cell) -> None:
        """Give a variable that is not in use yet a value for each of `count` vectors."""
        if var.name not in self._temporaries:
            self._cells[var.name] = self._out.copies(self.cell(var), count, which)

    def _new_cell(self, var: ir.Var) -> Cell:
        out = self._out
        if self.stride(var) is not None:
            return out.cell(var.type)
        if var.type is Type.BOOL and self._assignments[var] > 1:
            return out.mask_cell()
        return out.cell(self._vector_type(var), out.width)

    def _vector_type(self, expr: ir.Expr) -> Type:
        return Type.I32 if self.fits(expr) else expr.type

    def forward(self, var: ir.Var, value: Value) -> bool:
        """Give a temporary its value, which needs no cell. Say whether this is a temporary."""
        if var.name in self._temporaries:
            self._forwarded[var.name] = value
        return var.name in self._temporaries

    def fits(self, expr: ir.Expr) -> bool:
        return self._bounds.fits(expr)

    def evaluate(self, root: ir.Expr, mask: Mask) -> Value:
        """Give a scalar if the expression has a stride, and otherwise a vector."""
        known: dict[int, Value] = {}
        for expr in subexpressions([root]):
            known[id(expr)] = self._apply(expr, [known[id(part)] for part in operands(expr)], mask)
        return known[id(root)]

    def each(self, expr: ir.Expr, mask: Mask, type: Type | None = None) -> Value:
        """Give a scalar if the expression is uniform, and otherwise a vector.

        It has the expression's own type, unless another that holds its values is asked for.
        """
        return self._unless_uniform(expr, self.evaluate(expr, mask), type or expr.type)

    def for_variable(self, var: ir.Var, expr: ir.Expr, mask: Mask) -> Value:
        """Evaluate an expression in the form in which a variable holds it."""
        if self.stride(var) is not None:
            return self.evaluate(expr, mask)
        if var.type.is_integer and self._is_often_adjacent(expr):
            self._often_adjacent.add(var.name)
        return self._out.spread(self.each(expr, mask, self._vector_type(var)))

    def offsets(self, expr: ir.Expr, mask: Mask) -> Offsets:
        return self._offsets(expr, self.evaluate(expr, mask))

    def _offsets(self, expr: ir.Expr, value: Value) -> Offsets:
        stride = self.stride(expr)
        if line := self._lines.get(value):
            return Offsets(value, stride, line=line)
        return Offsets(value, stride, stride is None and self._is_often_adjacent(expr))

    def _is_often_adjacent(self, root: ir.Expr) -> bool:
        """Guess whether this is an index that is clamped or wrapped at the edges alone."""
        found: set[int] = set()
        for expr in subexpressions([root]):
            inherits = isinstance(expr, ir.Select | ir.Cast) or (
                isinstance(expr, ir.Binary) and expr.op in _KEEP_NEIGHBOURS
            )
            if expr.type.is_integer and (
                self.stride(expr) == 1
                or (isinstance(expr, ir.Var) and expr.name in self._often_adjacent)
                or (inherits and any(id(part) in found for part in operands(expr)))
            ):
                found.add(id(expr))
        return id(root) in found

    def _unless_uniform(self, expr: ir.Expr, value: Value, type: Type) -> Value:
        stride, value = self.stride(expr), cast(self._out, value, type)
        return self._out.spread(value, stride) if stride else value

    def _apply(self, expr: ir.Expr, parts: list[Value], mask: Mask) -> Value:
        out = self._out
        match expr:
            case ir.Const():
                return constant(expr.type, expr.value)
            case ir.Var():
                return self._forwarded.get(expr.name) or out.get(self.cell(expr))
            case ir.Slot():
                return read_slot(out, expr.index, expr.type)
            case ir.Id():
                return self._place(expr)
            case ir.Load():
                return self._memories.load(expr.memory, self._offsets(expr.offset, parts[0]), mask)
            case ir.Call():
                pairs = zip(expr.arguments, parts, strict=True)
                arguments = [self._unless_uniform(part, value, part.type) for part, value in pairs]
                return self._call(expr.routine, arguments, mask)
        if self.stride(expr) is not None:
            return _operate(out, expr, parts)
        if expr.type is Type.BOOL and isinstance(expr, ir.Unary) and expr.op == "not":
            return out.invert(parts[0])
        if expr.type is Type.BOOL and isinstance(expr, ir.Binary) and expr.op in _LOGIC:
            return out.logic(expr.op, *parts)
        if expr.type is Type.BOOL and isinstance(expr, ir.Select):
            return self._choose_flags(*parts)
        narrow, firsts = self._is_narrow(expr), parts
        parts = [
            self._unless_uniform(part, value, Type.I32 if narrow and self.fits(part) else part.type)
            for part, value in zip(operands(expr), parts, strict=True)
        ]
        if isinstance(expr, ir.Cast):
            return convert(out, parts[0], self._vector_type(expr), mask)
        if isinstance(expr, ir.Binary) and expr.type.is_integer and expr.op in ("div", "rem"):
            return divide(out, expr, out.spread(parts[0]), parts[1], mask)
        result = _operate(out, expr, [out.spread(part) for part in parts])
        if narrow and isinstance(expr, ir.Compare):
            self._note_ends(expr, firsts, result)
        if isinstance(expr, ir.Binary) and expr.type is Type.I64:
            self._note_line(expr, firsts, result)
        return result

    def _choose_flags(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """Write a choice between bools as the `and` or the `or` that it mostly stands for."""
        out = self._out
        if if_false in (condition, _NO):
            return out.logic("and", condition, if_true)
        if if_true in (condition, _YES):
            return out.logic("or", condition, if_false)
        if if_false == _YES:
            return out.logic("or", out.invert(condition), if_true)
        sides = (
            out.logic("and", condition, if_true),
            out.logic("and", out.invert(condition), if_false),
        )
        return out.logic("or", *sides)

    def _note_line(self, expr: ir.Binary, firsts: list[Value], result: Value) -> None:
        """Follow values whose stride is known only at run time, as down an array's column."""
        out = self._out
        left, right = (
            self._lines.get(value) if stride is None else Line(value, index(stride))
            for value, stride in zip(firsts, map(self.stride, operands(expr)), strict=True)
        )
        if not (left and right):
            return
        if expr.op in ("add", "sub"):
            step = out.math(expr.op, left.step, right.step)
        elif expr.op == "mul" and self.stride(expr.right) == UNIFORM:
            step = out.math("mul", left.step, right.first)
        elif expr.op == "mul" and self.stride(expr.left) == UNIFORM:
            step = out.math("mul", left.first, right.step)
        else:
            return
        self._lines[result] = Line(out.math(expr.op, left.first, right.first), step)

    def _note_ends(self, expr: ir.Compare, firsts: list[Value], flags: Value) -> None:
        """Linear values that do not wrap are in order in all lanes if they are at both ends."""
        out, (left, right) = self._out, map(self.stride, operands(expr))
        if left is None or right is None or abs(left - right) > HIGHEST:
            return
        last = out.math("add", firsts[0], (left - right) * (out.width - 1))
        if expr.op in ("eq", "ne"):
            if abs(left - right) == 1:
                low = firsts[0] if left > right else last
                gap = out.math("sub", firsts[1], low)._replace(type=Type.U64)
                differ = out.test("ge", gap, out.width)
                out.note(flags, *((differ, _NO) if expr.op == "ne" else (_NO, differ)))
            return
        ends = [out.test(expr.op, side, firsts[1]) for side in (firsts[0], last)]
        out.note(flags, out.math("and", *ends), ops.unary(out, "not", out.math("or", *ends)))

    def _is_narrow(self, expr: ir.Expr) -> bool:
        """Say whether an operation gives the same result on its int64 operands as int32."""
        match expr:
            case ir.Binary():
                return expr.op != "mulhi" and self._bounds.is_narrow(expr)
            case ir.Compare():
                return self.fits(expr.left) and self.fits(expr.right)
            case ir.Select():
                return self.fits(expr)
        return isinstance(expr, ir.Cast)


def _operate(out: Lanes, expr: ir.Expr, parts: list[Value]) -> Value:
    match expr:
        case ir.Unary():
            return ops.unary(out, expr.op, parts[0])
        case ir.Binary():
            # A promise not to wrap holds only for the lanes that are on.
            return ops.binary(out, expr.op, parts[0], parts[1], freedom=expr.freedom)
        case ir.Compare():
            return ops.compare(out, expr.op, parts[0], parts[1])
        case ir.Select():
            return ops.select(out, *parts)
        case ir.Cast():
            return cast(out, parts[0], expr.type)
        case ir.Bitcast():
            return ops.bitcast(out, parts[0], expr.type)
        case _:
            assert isinstance(expr, ir.Math) and expr.name == "fma", expr
            return ops.fma(out, *parts)
