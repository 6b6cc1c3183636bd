"""Division, shifts and comparisons of integers, where Python and the machine disagree."""

from collections.abc import Callable
from typing import Any

from crossqueue.compiler import ir
from crossqueue.compiler.builder import BOOL, I64, NO, ONE, ZERO, IrBuilder
from crossqueue.compiler.ranges import LIMITS

U64 = ir.Type.U64
EXACT_UP_TO = {ir.Type.F32: 2**24, ir.Type.F64: 2**53}
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def divide(builder: IrBuilder, left: ir.Expr, right: ir.Expr, remainder: bool) -> ir.Expr:
    """Give `left // right` or `left % right`, which are 0 for a divisor of 0."""
    builder.costly += not (isinstance(right, ir.Const) and int(right.value).bit_count() == 1)
    return builder.binary("mod" if remainder else "floordiv", left, right)


def unless_rounded(
    builder: IrBuilder,
    type: ir.Type,
    values: list[ir.Expr],
    usual: ir.Expr,
    careful: Callable[[], ir.Expr],
) -> ir.Expr:
    """Give `usual` if a float type holds some int64 values exactly, and else take more care."""
    is_large: ir.Expr = NO
    for value in values:
        for op, limit in (("gt", EXACT_UP_TO[type]), ("lt", -EXACT_UP_TO[type])):
            is_large = builder.binary("or", is_large, compare(builder, op, value, limit))
    if is_large == NO:
        return usual
    result = builder.variable(usual.type)
    with builder.inside([]) as body:
        exact = careful()
    builder.emit(
        ir.If(is_large, [*body, ir.Assign(result, exact)], [ir.Assign(result, usual)], rare=True)
    )
    return result


def count_steps(builder: IrBuilder, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    """Give `len(range(start, stop, step))` for held 64-bit values, or 0 if the step is 0."""
    rising, falling = (builder.hold(compare(builder, op, step, 0)) for op in ("gt", "lt"))
    some = builder.binary(
        "or",
        builder.binary("and", rising, compare(builder, "lt", start, stop)),
        builder.binary("and", falling, compare(builder, "gt", start, stop)),
    )
    (a, b), (c, d) = builder.bounds(start), builder.bounds(stop)
    longest = max(0 if rising == NO else d - a, 0 if falling == NO else b - c, 1)
    start, stop = builder.cast(I64, start), builder.cast(I64, stop)
    distance = builder.hold(
        builder.select(
            rising, builder.binary("sub", stop, start), builder.binary("sub", start, stop)
        )
    )
    if isinstance(step, ir.Const) and builder.bounds(distance) != LIMITS[I64]:
        if 0 < (size := abs(int(step.value))) <= 2**63 - longest:
            padded = builder.binary(
                "add", builder.binary("max", distance, ZERO), ir.Const(I64, size - 1)
            )
            return divide(builder, padded, ir.Const(I64, size), remainder=False)
    # Without a sign, no distance is too long.
    spare = builder.select(some, builder.binary("sub", distance, ONE), ZERO)
    if longest < 2**63:
        spare = ir.Within(spare, ZERO, ir.Const(I64, longest - 1))
    stride = builder.cast(U64, builder.unary("abs", step))
    later = divide(builder, builder.cast(U64, spare), stride, remainder=False)
    # No loop is so long that it would miss the rest.
    later = builder.cast(I64, builder.binary("min", later, ir.Const(U64, 2**63 - 2)))
    return builder.select(some, builder.binary("add", later, ONE), ZERO)


def shift(builder: IrBuilder, op: str, value: ir.Expr, count: ir.Expr) -> ir.Expr:
    """Shift as NumPy does: a count that is negative or too large shifts everything out."""
    type = value.type
    zero, last = ir.Const(type, 0), ir.Const(type, type.bits - 1)
    low, high = builder.bounds(count)
    if low >= 0 and high < type.bits:
        return builder.binary(op, value, count)
    count = builder.hold(count)
    valid = builder.binary(
        "and", builder.compare("ge", count, zero), builder.compare("le", count, last)
    )
    if op == "shr" and type.is_signed:
        return builder.binary(op, value, builder.select(valid, count, last))
    shifted = builder.binary(op, value, builder.binary("and", count, last))
    return builder.select(valid, shifted, zero)


def compare(builder: IrBuilder, op: Any, left: ir.Expr | int, right: ir.Expr | int) -> ir.Expr:
    """Compare integers of any two types by their values. At most one is a Python int."""
    if isinstance(left, int):
        assert not isinstance(right, int)
        return compare(builder, MIRRORED[op], right, left)
    if left.type is BOOL:
        left = builder.cast(ir.Type.U8, left)
    if isinstance(right, int):
        settled = builder.settle(op, builder.bounds(left), (right, right))
        return settled or ir.Compare(op, left, ir.Const(left.type, right))

    for type in (left.type, right.type, ir.Type.I32, I64):
        if type is not BOOL and builder.fits(left, type) and builder.fits(right, type):
            # Narrowing a 64-bit index would hide that it grows steadily from item to item.
            if LIMITS[type][1] >= min(max(LIMITS[left.type][1], LIMITS[right.type][1]), 2**63 - 1):
                return builder.compare(op, builder.cast(type, left), builder.cast(type, right))
    if left.type is U64:
        return compare(builder, MIRRORED[op], right, left)
    left = builder.hold(left)
    negative = builder.compare("lt", left, ir.Const(left.type, 0))
    unsigned = builder.compare(op, builder.cast(U64, left), right)
    return builder.select(negative, ir.Const(BOOL, op in ("lt", "le", "ne")), unsigned)
