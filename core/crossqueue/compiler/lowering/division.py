"""NumPy's `//` and `%` on integers, from the machine's division, which truncates and may trap."""

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, IrBuilder

U32 = ir.Type.U32
U64 = ir.Type.U64


def divide(builder: IrBuilder, left: ir.Expr, right: ir.Expr, remainder: bool) -> ir.Expr:
    """Give `left // right` or `left % right`, which are 0 for a divisor of 0."""
    type = left.type
    zero, one = ir.Const(type, 0), ir.Const(type, 1)
    low, high = builder.bounds(right)
    if low == high and low & (low - 1) == 0:
        if low == 0:
            return zero
        if remainder:
            return builder.binary("and", left, ir.Const(type, low - 1))
        return builder.binary("shr", left, ir.Const(type, low.bit_length() - 1))

    left, right = builder.hold(left), builder.hold(right)
    # The machine traps on 0, and on the least integer over -1. Both are divided by 1 instead.
    by_zero = builder.hold(builder.compare("eq", right, zero))
    if low >= 0:
        divisor = builder.hold(right if low else builder.binary("max", right, one))
        value = _divide_by_positive(builder, left, divisor, remainder)
        return value if remainder else builder.select(by_zero, zero, value)

    by_minus_one = builder.hold(builder.compare("eq", right, ir.Const(type, -1)))
    divisor = builder.hold(builder.select(builder.binary("or", by_zero, by_minus_one), one, right))
    rest = builder.hold(builder.binary("rem", left, divisor))
    signs_differ = builder.compare("lt", builder.binary("xor", rest, divisor), zero)
    rounded_up = builder.binary("and", builder.compare("ne", rest, zero), signs_differ)
    if remainder:
        return builder.select(rounded_up, builder.binary("add", rest, divisor), rest)
    quotient = builder.binary("div", left, divisor)
    floored = builder.binary("sub", quotient, builder.cast(type, rounded_up))
    negated = builder.unary("neg", left)
    return builder.select(by_zero, zero, builder.select(by_minus_one, negated, floored))


def _divide_by_positive(
    builder: IrBuilder, left: ir.Expr, right: ir.Expr, remainder: bool
) -> ir.Expr:
    type = left.type
    op = "rem" if remainder else "div"
    low, high = builder.bounds(left)
    if low >= 0:
        return _narrowly(builder, op, left, right)
    # For a negative n, n // d is ~(~n // d), and n % d is d + ~(~n % d).
    sign = builder.hold(builder.binary("shr", left, ir.Const(type, type.bits - 1)))
    folded = builder.bounded(ir.Binary(type, "xor", left, sign), 0, max(~low, high))
    unfolded = builder.binary("xor", _narrowly(builder, op, folded, right), sign)
    if not remainder:
        return builder.bounded(unfolded, low, max(high, 0))
    rest = ir.Binary(type, "add", unfolded, builder.binary("and", right, sign))
    return builder.bounded(rest, 0, builder.bounds(right)[1] - 1)


def _narrowly(builder: IrBuilder, op: str, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """Divide numbers that are not negative, in 32 bits if they fit: that is much faster."""
    if left.type in (I64, U64) and builder.fits(left, U32) and builder.fits(right, U32):
        narrow = builder.binary(op, builder.cast(U32, left), builder.cast(U32, right))
        return builder.cast(left.type, narrow)
    return builder.binary(op, left, right)
