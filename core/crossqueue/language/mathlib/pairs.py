"""Arithmetic on pairs of floats, whose unevaluated sum has twice the digits of one.

The steps recover rounding errors exactly, so a multiplication must not fuse with an addition.
"""

from typing import TypeAlias

from crossqueue.language.mathlib.floats import Real
from crossqueue.language.primitives import fma, unfused

Pair: TypeAlias = tuple[Real, Real]


@unfused
def ordered_sum(large: Real, small: Real) -> Pair:
    """Add exactly, where the first is zero or has the higher exponent."""
    total = large + small
    return total, small - (total - large)


@unfused
def exact_sum(a: Real, b: Real) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@unfused
def exact_product(a: Real, b: Real) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


@unfused
def add(a: Pair, b: Pair) -> Pair:
    total, error = exact_sum(a[0], b[0])
    high, low = ordered_sum(total, error + (a[1] + b[1]))
    return high, low


@unfused
def times(a: Pair, factor: Real) -> Pair:
    product = a[0] * factor
    return product, fma(a[1], factor, fma(a[0], factor, -product))


@unfused
def multiply(a: Pair, b: Pair) -> Pair:
    product, error = times(a, b[0])
    return product, fma(a[0], b[1], error)


@unfused
def divide(a: Pair, b: Pair) -> Pair:
    inverse = 1 / b[0]
    quotient = a[0] * inverse
    remainder = fma(-quotient, b[0], a[0]) + fma(-quotient, b[1], a[1])
    return quotient, remainder * inverse
