"""Integer division of vectors, which no vector unit has."""

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Lanes, Mask
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value


def divide(out: Lanes, expr: ir.Binary, left: Value, right: Value, mask: Mask) -> Value:
    """Write div or rem. `left` is a vector, and the lanes that are off may hold anything."""
    op, type = expr.op, left.type
    if isinstance(expr.right, ir.Const):
        divisor = int(expr.right.value)
        if divisor > 0 and (type.bits < 64 or divisor.bit_count() == 1):
            return out.math(op, left, right)
    if type.bits < 64:
        return _through_float64(out, op, left, right, type)

    def by_lane() -> Value | None:
        return out.each_lane(mask, [left, right], type, lambda pair: out.math(op, *pair))

    has_wide_casts = out.machine.has_mask_registers or out.machine.is_arm
    carrier, limit = (Type.I64, 2**53) if has_wide_casts else (Type.I32, 2**31)
    both = out.math("or", left, right)._replace(type=Type.U64)
    fits = out.all(mask, out.test("lt", both, limit))
    return out.either(fits, lambda: _through_float64(out, op, left, right, carrier), by_lane)


def _through_float64(out: Lanes, op: str, left: Value, right: Value, carrier: Type) -> Value:
    """Below 2**53, a quotient that is not whole is further from whole than it is rounded by."""
    dividend, divisor = (cast(out, cast(out, side, carrier), Type.F64) for side in (left, right))
    ratio = out.math("div", dividend, divisor)
    whole = ops.convert(out, "fptosi" if carrier.is_signed else "fptoui", ratio, carrier)
    quotient = cast(out, whole, left.type)
    return quotient if op == "div" else out.math("sub", left, out.math("mul", quotient, right))
