"""The IR's arithmetic as LLVM instructions, on scalars or on vectors of any one width."""

from __future__ import annotations

import math
from collections.abc import Sequence

from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.text import (
    UNSIGNED,
    Builder,
    Value,
    constant,
    overload,
    type_name,
)
from crossqueue.compiler.ranges import LIMITS

_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_FOLDS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
# With nsz as well, LLVM would cancel `(a + b) - a`, and lose a NaN in `a`.
_FLAGS = {"": "", "fuse": " contract", "fast": " contract reassoc arcp"}
_BOOL_OPERATIONS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def like(model: Value, number: bool | int | float) -> Value:
    """Give a constant of another value's type and width."""
    return constant(model.type, number, model.width)


def splat(out: Builder, value: Value, width: int) -> Value:
    """Repeat a scalar in each lane. A value of that width is given back as it is."""
    if value.width == width:
        return value
    vector = type_name(value.type, width)
    first = out.let(f"insertelement {vector} poison, {value}, i32 0")
    shuffle = f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer"
    return out.value(value.type, shuffle, width)


def vector(out: Builder, values: Sequence[Value]) -> Value:
    """Put scalars side by side. One stays a scalar."""
    type, width, name = values[0].type, len(values), "poison"
    for lane, value in enumerate(values if width > 1 else ()):
        name = out.let(f"insertelement {type_name(type, width)} {name}, {value}, i32 {lane}")
    return Value(type, name, width) if width > 1 else values[0]


def lanes(out: Builder, value: Value) -> list[Value]:
    """Take a vector apart."""
    if value.width == 1:
        return [value]
    return [out.value(value.type, f"extractelement {value}, i32 {n}") for n in range(value.width)]


def repacked(out: Builder, value: Value, type: Type) -> Value:
    """Give the same bytes as so many numbers of another type as they make."""
    width = value.width * value.type.bits // type.bits
    if type_name(type, width) == value.llvm_type:
        return value._replace(type=type)
    return out.value(type, f"bitcast {value} to {type_name(type, width)}", width)


def convert(out: Builder, instruction: str, value: Value, type: Type) -> Value:
    """Write one of LLVM's conversions, such as `zext`."""
    text = f"{instruction} {value} to {type_name(type, value.width)}"
    return out.value(type, text, value.width)


def bitcast(out: Builder, value: Value, type: Type) -> Value:
    if Type.BOOL in (type, value.type) and type is not value.type:
        return from_memory(out, to_memory(out, value), type)
    if type_name(type) == type_name(value.type):
        return value._replace(type=type)
    return convert(out, "bitcast", value, type)


def to_memory(out: Builder, value: Value) -> Value:
    """Give a value as it is stored."""
    return convert(out, "zext", value, Type.U8) if value.type is Type.BOOL else value


def from_memory(out: Builder, stored: Value, type: Type) -> Value:
    """Give the value that was loaded as `stored_type(type)`."""
    if type is Type.BOOL:
        return compare(out, "ne", stored, like(stored, 0))
    return stored._replace(type=type)


def intrinsic(out: Builder, name: str, *arguments: Value) -> Value:
    """Call `llvm.NAME` for the type of its first argument, which is also its result's."""
    type, _, width = arguments[0]
    symbol = f"llvm.{name}.{overload(type, width)}"
    return Value(type, out.call(type_name(type, width), symbol, *arguments), width)


def fma(out: Builder, a: Value, b: Value, c: Value) -> Value:
    return intrinsic(out, "fma", a, b, c)


def select(out: Builder, condition: Value, if_true: Value, if_false: Value) -> Value:
    """Choose. The condition may be a scalar where the sides are vectors."""
    return out.value(if_true.type, f"select {condition}, {if_true}, {if_false}", if_true.width)


def compare(out: Builder, op: str, left: Value, right: Value) -> Value:
    if left.type.is_float:
        predicate = f"fcmp {_FLOAT_PREDICATES[op]}"
    elif op in ("eq", "ne"):
        predicate = f"icmp {op}"
    else:
        # SPIR-V cannot order bools.
        left, right = to_memory(out, left), to_memory(out, right)
        predicate = f"icmp {'s' if left.type.is_signed else 'u'}{op}"
    return out.value(Type.BOOL, f"{predicate} {left}, {right.name}", left.width)


def is_nan(out: Builder, value: Value) -> Value:
    return compare(out, "ne", value, value)


def unary(out: Builder, op: str, value: Value) -> Value:
    type = value.type
    if op == "not":
        return binary(out, "xor", value, like(value, -1))
    if type.is_float:
        if op == "neg":
            return out.value(type, f"fneg {value}", value.width)
        return intrinsic(out, "fabs" if op == "abs" else op, value)
    if op == "abs" and not type.is_signed:
        return value
    negated = binary(out, "sub", like(value, 0), value)
    return negated if op == "neg" else binary(out, "max", value, negated)


def binary(
    out: Builder, op: str, left: Value, right: Value, exact: bool = False, freedom: str = ""
) -> Value:
    """Write an `ir.Binary`. The caller keeps a bad divisor out of lanes that are switched off."""
    type = left.type
    if type.is_float:
        if op in ("min", "max"):
            return _float_extreme(out, op, left, right)
        if op == "copysign":
            return intrinsic(out, op, left, right)
        instruction = f"f{op}{_FLAGS[freedom]}"
    elif type is Type.BOOL:
        instruction = _BOOL_OPERATIONS.get(op, op)
    elif op in ("min", "max"):
        return intrinsic(out, ("s" if type.is_signed else "u") + op, left, right)
    elif op == "mulhi":
        return _multiply_high(out, left, right)
    elif op in ("div", "rem"):
        instruction = ("s" if type.is_signed else "u") + op
    elif op == "shr":
        instruction = "ashr" if type.is_signed else "lshr"
    elif exact and op in ("add", "sub", "mul", "shl"):
        instruction = f"{op} {'nsw' if type.is_signed else 'nuw'}"
    else:
        instruction = op
    return out.value(type, f"{instruction} {left}, {right.name}", left.width)


def _float_extreme(out: Builder, op: str, left: Value, right: Value) -> Value:
    if left.type in out.module.features.minimum:
        return intrinsic(out, f"{op}imum", left, right)
    wins = compare(out, "lt" if op == "min" else "gt", left, right)
    return select(out, binary(out, "or", wins, is_nan(out, left)), left, right)


def _multiply_high(out: Builder, left: Value, right: Value) -> Value:
    type = left.type
    if type.bits < 64:
        wide = UNSIGNED[2 * type.bits]
        left, right = convert(out, "zext", left, wide), convert(out, "zext", right, wide)
        product = binary(out, "mul", left, right)
        return convert(out, "trunc", binary(out, "shr", product, like(product, type.bits)), type)

    # Long multiplication on 32-bit digits, since neither vector units nor SPIR-V have 128 bits.
    def digits(value: Value) -> tuple[Value, Value]:
        value = value._replace(type=Type.U64)
        low = binary(out, "and", value, like(value, 2**32 - 1))
        return low, binary(out, "shr", value, like(value, 32))

    def multiply_add(x: Value, y: Value, carry: Value) -> Value:
        return binary(out, "add", binary(out, "mul", x, y), carry)

    (a0, a1), (b0, b1) = digits(left), digits(right)
    _, carry = digits(binary(out, "mul", a0, b0))
    middle, upper = digits(multiply_add(a1, b0, carry))
    _, carry = digits(multiply_add(a0, b1, middle))
    return binary(out, "add", multiply_add(a1, b1, upper), carry)._replace(type=type)


def identity(op: str, type: Type, width: int = 1) -> Value:
    """Give the result of "sum", "prod", "min" or "max" over no values."""
    number: int | float
    if op in ("sum", "prod"):
        number = int(op == "prod")
    elif type.is_float:
        number = math.inf if op == "min" else -math.inf
    elif type is Type.BOOL:
        number = op == "min"
    else:
        lowest, highest = LIMITS[type]
        number = highest if op == "min" else lowest
    return constant(type, number, width)


def fold(out: Builder, op: str, left: Value, right: Value) -> Value:
    """Take one step of a "sum", "prod", "min" or "max", in a type that has arithmetic."""
    assert not left.type.is_narrow_float
    return binary(out, _FOLDS[op], left, right)
