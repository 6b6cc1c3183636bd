"""Cube roots, lengths and remainders."""

import math

import numpy as np
from numpy import float64

from crossqueue.language.kernel import func
from crossqueue.language.mathlib import coefficients, pairs
from crossqueue.language.mathlib.floats import (
    FRACTION_BITS,
    SIGNED,
    Real,
    decompose,
    polynomial,
    power_of_two,
    round_product,
)
from crossqueue.language.primitives import bitcast, fma, select

_CBRT_2 = 2 ** (1 / 3)
_SAFE_TO_SQUARE = (2.0**50, 2.0**500)
_RESCALE = (2.0**100, 2.0**600)


@func
def cbrt(x: Real) -> Real:
    a = abs(x)
    m, k = decompose(a)
    n, exponent = round_product(k, 1 / 3)
    left = k - 3 * n  # -1, 0 or 1
    cube = select(left < 0, 0.5 * m, m + left * m)
    root = polynomial(m, coefficients.CBRT[x.dtype == float64])
    root = select(left < 0, root * (1 / _CBRT_2), select(left > 0, root * _CBRT_2, root))

    # One step of Newton's method, with an exact residual, doubles the digits.
    square, error = pairs.exact_product(root, root)
    root -= fma(error, root, fma(square, root, -cube)) / (3 * square)
    return select((a > 0) & (a < math.inf), np.copysign(root * power_of_two(exponent, x), x), x)


@func
def hypot(x: Real, y: Real) -> Real:
    wide = x.dtype == float64
    swap = abs(y) > abs(x)
    large, small = abs(select(swap, y, x)), abs(select(swap, x, y))
    high, low = large > _SAFE_TO_SQUARE[wide], large < 1 / _SAFE_TO_SQUARE[wide]
    up, down = x.dtype.type(_RESCALE[wide]), x.dtype.type(1 / _RESCALE[wide])
    factor = select(high, down, select(low, up, 1.0))
    a, b = large * factor, small * factor
    result = np.sqrt(fma(a, a, b * b)) * select(high, up, select(low, down, 1.0))
    return select((large == math.inf) | (small == math.inf), math.inf, result)


@func
def fmod(x: Real, y: Real) -> Real:
    """Give the exact remainder, by long division with nearly a float's digits at each step."""
    wide = x.dtype == float64
    digits = FRACTION_BITS[wide]
    divisor = abs(y)
    mantissa, _ = decompose(divisor)
    rest = select((abs(x) < math.inf) & (divisor > 0), abs(x), math.nan)
    flipped = False
    while rest >= divisor:
        # The divisor times a power of two, such that the quotient is an exact integer.
        leading = bitcast(bitcast(rest, SIGNED[wide]) >> digits << digits, x.dtype)
        step = mantissa * leading * 2.0 ** (5 - digits)
        step = select(step > divisor, step, divisor)
        signed = fma(-np.rint(rest / step), step, rest)
        flipped = flipped != (signed < 0)
        rest = abs(signed)
    return np.copysign(select(flipped & (rest > 0), divisor - rest, rest), x)
