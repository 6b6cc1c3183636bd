"""Comparing numbers. Integers of any types compare exactly, and so do Python's ints and floats."""

import math
import operator

from crossqueue.compiler import ir
from crossqueue.compiler.builder import BOOL, I64, wrapped
from crossqueue.compiler.frontend import integers, kinds
from crossqueue.compiler.frontend.arithmetic import fold, parts
from crossqueue.compiler.frontend.conversion import convert, operand, revealed, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import Literal, Number, Numeric, Scalar, Value, number


def compare(unit: Unit, op: str, left: Value, right: Value) -> Numeric:
    """Compare numbers by the IR's name for the operator."""

    def plainly(a: Value, b: Value) -> Number:
        return _compare(unit, op, number(a, "a comparison"), number(b, "a comparison"))

    result = lift(unit, plainly, left, right, promotes=True)
    assert isinstance(result, Numeric)
    return result


def _compare(unit: Unit, op: str, left: Number, right: Number) -> Number:
    kind = kinds.BOOL if left.kind.weak and right.kind.weak else kinds.STRONG_BOOL
    common = kinds.join(left.kind, right.kind)
    if common.is_complex and op not in ("eq", "ne"):
        raise Refusal("complex numbers have no order", "compare their abs(), .real or .imag")
    if folded := fold(getattr(operator, op), left, right):
        return folded
    if left.kind.is_integral and right.kind.is_integral:
        left, right = revealed(unit, left), revealed(unit, right)
        sides = [int(v.value) if isinstance(v, Literal) else v.real for v in (left, right)]
        if isinstance(left, Literal) and isinstance(right, Literal):
            return Literal(kind, kind.cls(getattr(operator, op)(*sides)))
        return Scalar(kind, integers.compare(unit, op, *sides))
    if common.is_complex:
        both = (v if common.weak else convert(unit, v, common) for v in (left, right))
        pairs = zip(*map(parts, both), strict=True)
        real, imag = (scalar(unit, _compare(unit, op, a, b), kind).real for a, b in pairs)
        return Scalar(kind, unit.binary("and" if op == "eq" else "or", real, imag))
    if common.weak and left.kind is kinds.INT:
        return Scalar(kind, _with_float(unit, op, left, right))
    if common.weak and right.kind is kinds.INT:
        return Scalar(kind, _with_float(unit, integers.MIRRORED[op], right, left))
    return Scalar(kind, unit.compare(op, operand(unit, left, common), operand(unit, right, common)))


def _with_float(unit: Unit, op: str, whole: Number, real: Number) -> ir.Expr:
    """Rounding keeps the order, so it can only make the two look equal."""
    whole, x = revealed(unit, whole), unit.hold(operand(unit, real, kinds.FLOAT))
    if isinstance(whole, Literal):
        huge = abs(whole.value) >= 2**1024 - 2**970
        nearest = math.inf * (1 if whole.value > 0 else -1) if huge else float(whole.value)
        rounded = operand(unit, Literal(kinds.FLOAT, nearest), kinds.FLOAT)
        assert isinstance(rounded, ir.Const)
        if_tied = wrapped(BOOL, getattr(operator, op)(whole.value, rounded.value))
        if rounded.value == whole.value:
            return unit.compare(op, rounded, x)
        return unit.select(unit.compare("eq", rounded, x), if_tied, unit.compare(op, rounded, x))
    n = unit.hold(whole.real)
    plain = unit.compare(op, unit.cast(x.type, n), x)
    if isinstance(x, ir.Const) and not integers.EXACT_UP_TO[x.type] <= abs(x.value) <= 2**63:
        return plain

    def exactly() -> ir.Expr:
        is_past = unit.compare("ge", x, ir.Const(x.type, 2.0**63))
        if_past = wrapped(BOOL, getattr(operator, op)(0, 1))
        if_tied = unit.select(is_past, if_past, unit.compare(op, n, ir.Cast(I64, x)))
        return unit.select(unit.compare("eq", unit.cast(x.type, n), x), if_tied, plain)

    return integers.unless_rounded(unit, x.type, [n], plain, exactly)
