"""What vector units lack for integers: division, and on most, conversions of 64 bits."""

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Lanes, Mask
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value


def convert(out: Lanes, value: Value, type: Type, mask: Mask) -> Value:
    """Cast a vector. Between floats and 64-bit integers, go by int32 when all lanes fit it."""
    source = value.type
    integer = type if source.is_float else source
    crosses = source.is_float != type.is_float and integer.bits == 64
    if out.machine.converts_int64 or not crosses or source.is_narrow_float:
        return cast(out, value, type)
    if source.is_float:
        size = ops.unary(out, "abs", value) if type.is_signed else value
        fits = out.test("lt", size, 2**31)
        if not type.is_signed:
            fits = out.logic("and", fits, out.test("ge", value, 0))
        narrow = ops.convert(out, "fptosi", value, Type.I32)
    else:
        shifted = out.math("add", value, 2**31 if source.is_signed else 0)._replace(type=Type.U64)
        fits = out.test("eq", out.math("shr", shifted, 32 if source.is_signed else 31), 0)
        narrow = cast(out, value, Type.I32)
    return out.either(
        out.all(mask, fits), lambda: cast(out, narrow, type), lambda: cast(out, value, type)
    )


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

    carrier, limit = (Type.I64, 2**53) if out.machine.converts_int64 else (Type.I32, 2**31)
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
