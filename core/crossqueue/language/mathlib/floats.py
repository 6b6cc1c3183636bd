"""Taking floats apart and putting them together, and polynomials."""

from typing import Any, TypeAlias

import numpy as np
from numpy import float64

from crossqueue.language.kernel import func
from crossqueue.language.primitives import bitcast, select, wrap

Real: TypeAlias = Any
"""A float32 or a float64."""
Bits: TypeAlias = Any
"""An integer as wide as the floats beside it."""

SIGNED = (np.int32, np.int64)
FRACTION_BITS = (23, 52)
BIAS = (127, 1023)
SMALLEST_NORMAL = (2.0**-126, 2.0**-1022)
ROUNDER = (1.5 * 2.0**23, 1.5 * 2.0**52)
"""Adding this rounds a number to an integer, which then lies in the low bits of the sum."""

_ROUNDER_BITS = (0x4B400000, 0x4338000000000000)
_ROOT_HALF_BITS = (0x3F3504F3, 0x3FE6A09E667F3BCD)


@func
def polynomial(x: Real, table: Any) -> Real:
    total = x.dtype.type(table[0])
    for coefficient in table[1:]:
        total = total * x + coefficient
    return total


@func
def round_product(x: Real, factor: float) -> tuple[Real, Bits]:
    """Round a product to an integer, given both as a float and as an int.

    A cast would saturate, which SIMD instructions do not do.
    """
    wide = x.dtype == float64
    shifted = x * factor + ROUNDER[wide]
    return shifted - ROUNDER[wide], bitcast(shifted, SIGNED[wide]) - _ROUNDER_BITS[wide]


@func
def power_of_two(exponent: Bits, like: Real) -> Real:
    """Give a power of two that is a normal number."""
    wide = like.dtype == float64
    return bitcast((exponent + BIAS[wide]) << FRACTION_BITS[wide], like.dtype)


@func
def scale(x: Real, exponent: Bits) -> Real:
    """Multiply by a power of two, in two steps so that the result can overflow or be subnormal."""
    half = exponent >> 1
    return x * power_of_two(half, x) * power_of_two(exponent - half, x)


@func
def decompose(x: Real) -> tuple[Real, Real]:
    """Give m from sqrt(1/2) to sqrt(2), and an integer k, where a positive x is m * 2**k."""
    wide = x.dtype == float64
    subnormal = x < SMALLEST_NORMAL[wide]
    bits = bitcast(select(subnormal, x * 2.0**60, x), SIGNED[wide])
    exponent = (bits - _ROOT_HALF_BITS[wide]) >> FRACTION_BITS[wide]
    mantissa = bitcast(bits - (exponent << FRACTION_BITS[wide]), x.dtype)
    k = x.dtype.type(wrap(exponent, np.int32))
    return mantissa, select(subnormal, k - 60, k)


@func
def clamp(x: Real, low: float, high: float) -> Real:
    """Limit a number, and keep a NaN."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


@func
def is_negative(x: Real) -> Any:
    """Say whether the sign bit is set."""
    return bitcast(x, SIGNED[x.dtype == float64]) < 0
