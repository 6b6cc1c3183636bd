"""`ir.Cast`, on scalars or vectors, with no call into a run-time library."""

from __future__ import annotations

import math
from typing import NamedTuple

from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.operations import like
from crossqueue.compiler.llvm.text import Builder, Value, constant
from crossqueue.compiler.ranges import LIMITS

_LLVM_HALVES = {Type.F16: "half", Type.BF16: "bfloat"}


class _Format(NamedTuple):
    """A float with fewer exponents than float32."""

    fraction_bits: int
    bias: int
    overflow: int
    """The bits that follow the greatest number's: infinity's, or NaN's if it has no infinity."""
    nan: int

    @property
    def least(self) -> float:
        """The least subnormal number."""
        return 2.0 ** (1 - self.bias - self.fraction_bits)


_FORMATS = {
    Type.F8_E4M3: _Format(3, 7, 0x7F, 0x7F),
    Type.F8_E5M2: _Format(2, 15, 0x7C, 0x7E),
    Type.F16: _Format(10, 15, 0x7C00, 0x7E00),
}


def cast(out: Builder, value: Value, type: Type) -> Value:
    """Convert a value. Each conversion between float types rounds once, to the nearest."""
    source = value.type
    if source is type:
        return value
    if source.is_narrow_float:
        return cast(out, _widen(out, value), type)
    if type.is_narrow_float:
        if source is Type.F64:
            return _narrow(out, _round_to_odd(out, value), type)
        return _narrow(out, cast(out, value, Type.F32), type)
    if type is Type.BOOL:
        return ops.compare(out, "ne", value, like(value, 0))
    if source.is_float:
        if type.is_float:
            return ops.convert(out, "fpext" if type is Type.F64 else "fptrunc", value, type)
        return _saturate(out, value, type)
    if type.is_float:
        if source is Type.BOOL:
            one, zero = (constant(type, number, value.width) for number in (1, 0))
            return ops.select(out, value, one, zero)
        return ops.convert(out, "sitofp" if source.is_signed else "uitofp", value, type)
    if source is Type.BOOL or source.bits < type.bits:
        return ops.convert(out, "sext" if source.is_signed else "zext", value, type)
    if source.bits > type.bits:
        return ops.convert(out, "trunc", value, type)
    return value._replace(type=type)


def widened(out: Builder, op: str, left: Value, right: Value) -> Value:
    """Write an `ir.Binary`, through float32 if its sides are narrow floats."""
    type = Type.F32 if left.type.is_narrow_float else left.type
    return cast(out, ops.binary(out, op, cast(out, left, type), cast(out, right, type)), left.type)


def _saturate(out: Builder, value: Value, type: Type) -> Value:
    # `llvm.fptosi.sat` means this, but x86 takes its vectors apart.
    lowest, highest = LIMITS[type]
    result = ops.convert(out, "fptosi" if type.is_signed else "fptoui", value, type)
    for condition, number in (
        (ops.compare(out, "le", value, like(value, lowest)), lowest),
        (ops.compare(out, "ge", value, like(value, highest + 1)), highest),
        (ops.is_nan(out, value), 0),
    ):
        result = ops.select(out, condition, like(result, number), result)
    return result


def _with(out: Builder, op: str, value: Value, number: int | float) -> Value:
    return ops.binary(out, op, value, like(value, number))


def _round_to_odd(out: Builder, value: Value) -> Value:
    """Narrow a float64 so that rounding it again, to fewer bits, equals rounding it once."""
    nearest = ops.convert(out, "fptrunc", value, Type.F32)
    size = ops.unary(out, "abs", value)
    rounded_size = ops.unary(out, "abs", ops.convert(out, "fpext", nearest, Type.F64))
    above = ops.compare(out, "gt", rounded_size, size)
    inexact = ops.binary(out, "or", above, ops.compare(out, "lt", rounded_size, size))
    bits = ops.bitcast(out, nearest, Type.U32)
    bits = ops.binary(out, "sub", bits, cast(out, above, Type.U32))
    return ops.bitcast(out, ops.binary(out, "or", bits, cast(out, inexact, Type.U32)), Type.F32)


def _native_type(type: Type, width: int) -> str:
    return _LLVM_HALVES[type] if width == 1 else f"<{width} x {_LLVM_HALVES[type]}>"


def _widen(out: Builder, value: Value) -> Value:
    if value.type is Type.F16 and Type.F16 in out.module.features.halves:
        native = _native_type(value.type, value.width)
        half = out.let(f"bitcast {value} to {native}")
        wide = constant(Type.F32, 0, value.width).llvm_type
        return out.value(Type.F32, f"fpext {native} {half} to {wide}", value.width)
    bits = ops.convert(out, "zext", value, Type.U32)
    if value.type is Type.BF16:
        return ops.bitcast(out, _with(out, "shl", bits, 16), Type.F32)
    format, width = _FORMATS[value.type], value.type.bits
    size = _with(out, "and", bits, 2 ** (width - 1) - 1)
    moved = _with(out, "shl", size, 23 - format.fraction_bits)
    normal = _with(out, "add", moved, (127 - format.bias) << 23)
    if value.type is Type.F16:
        special = _with(out, "or", moved, 0xFF << 23)
    else:  # NumPy keeps a NaN's payload, and ml_dtypes does not.
        special = like(size, 0x7FC0_0000)
        if format.overflow != format.nan:
            is_infinite = ops.compare(out, "eq", size, like(size, format.overflow))
            special = ops.select(out, is_infinite, like(size, 0xFF << 23), special)
    tiny = _with(out, "mul", ops.convert(out, "sitofp", size, Type.F32), format.least)
    is_special = ops.compare(out, "ge", size, like(size, format.overflow))
    is_tiny = ops.compare(out, "lt", size, like(size, 1 << format.fraction_bits))
    result = ops.select(out, is_special, special, normal)
    result = ops.select(out, is_tiny, ops.bitcast(out, tiny, Type.U32), result)
    sign = _with(out, "shl", _with(out, "and", bits, 2 ** (width - 1)), 32 - width)
    return ops.bitcast(out, ops.binary(out, "or", result, sign), Type.F32)


def _narrow(out: Builder, value: Value, type: Type) -> Value:
    if type in out.module.features.halves:
        if type is Type.F16:
            value = _keep_overflow(out, value)
        native = _native_type(type, value.width)
        half = out.let(f"fptrunc {value} to {native}")
        held = constant(type, 0, value.width).llvm_type
        return out.value(type, f"bitcast {native} {half} to {held}", value.width)
    bits = ops.bitcast(out, value, Type.U32)
    upper = _with(out, "shr", bits, 32 - type.bits)
    if type is Type.BF16:
        quiet = _with(out, "or", upper, 0x0040)
        result = ops.select(out, ops.is_nan(out, value), quiet, _drop_bits(out, bits, 16))
        return ops.convert(out, "trunc", result, type)
    format = _FORMATS[type]
    size = _with(out, "and", bits, 0x7FFF_FFFF)
    rebiased = _with(out, "sub", size, (127 - format.bias) << 23)
    normal = _drop_bits(out, rebiased, 23 - format.fraction_bits)
    # This power of two's last place is the least subnormal, so adding it does the rounding.
    exponent = 24 - format.bias - format.fraction_bits
    shifted = _with(out, "add", ops.bitcast(out, size, Type.F32), 2.0**exponent)
    tiny = _with(out, "sub", ops.bitcast(out, shifted, Type.U32), (127 + exponent) << 23)
    is_tiny = ops.compare(out, "lt", size, like(size, (128 - format.bias) << 23))
    result = ops.select(out, is_tiny, tiny, _with(out, "min", normal, format.overflow))
    result = ops.select(out, ops.is_nan(out, value), like(size, format.nan), result)
    result = ops.binary(out, "or", result, _with(out, "and", upper, 2 ** (type.bits - 1)))
    return ops.convert(out, "trunc", result, type)


def _keep_overflow(out: Builder, value: Value) -> Value:
    """LLVM 22 would take float16 to hold any integer of 11 significant bits, however large."""
    if out.module.features.fences:
        return ops.intrinsic(out, "arithmetic.fence", value)
    overflows = ops.compare(out, "ge", ops.unary(out, "abs", value), like(value, 65520))
    return ops.select(out, overflows, _with(out, "mul", value, math.inf), value)


def _drop_bits(out: Builder, bits: Value, count: int) -> Value:
    """Shift right, rounding to the nearest, and halves to even."""
    odd = _with(out, "and", _with(out, "shr", bits, count), 1)
    nudged = ops.binary(out, "add", _with(out, "add", bits, 2 ** (count - 1) - 1), odd)
    return _with(out, "shr", nudged, count)
