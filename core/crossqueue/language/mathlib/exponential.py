"""Exponentials, logarithms, powers and the hyperbolic functions."""

import math
from typing import Any

import numpy as np
from numpy import float64

from crossqueue.language.kernel import func
from crossqueue.language.mathlib import coefficients, pairs
from crossqueue.language.mathlib.floats import (
    Bits,
    Real,
    clamp,
    decompose,
    is_negative,
    polynomial,
    power_of_two,
    round_product,
    scale,
)
from crossqueue.language.mathlib.pairs import Pair
from crossqueue.language.primitives import fma, select

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
_EXP_LIMIT = (120.0, 800.0)  # Past this the result is 0 or infinity, even when halved.
_EXP2_LIMIT = (160.0, 1100.0)
_EXPM1_LIMIT = (89.0, 710.0)  # It overflows, but half of its power of two does not.
_LARGE = 2.0**60  # 1 is nothing beside it, and its square is finite.


@func
def reduce_exp(x: Real) -> tuple[Real, Bits]:
    """Give q and k, where exp(x) = (1 + q) * 2**k."""
    wide = x.dtype == float64
    ln2 = coefficients.LN2[wide]
    n, k = round_product(x, _LOG2_E)
    r = fma(n, -ln2[1], fma(n, -ln2[0], x))
    return r * r * polynomial(r, coefficients.EXP[wide]) + r, k


@func
def exp(x: Real) -> Real:
    limit = _EXP_LIMIT[x.dtype == float64]
    q, k = reduce_exp(clamp(x, -limit, limit))
    return scale(1 + q, k)


@func
def exp_of_pair(x: Pair) -> tuple[Pair, Bits]:
    """Give p and k, where exp(x) = p * 2**k, and p has a few more digits than one float."""
    high, low = x
    wide = high.dtype == float64
    ln2 = coefficients.LN2[wide]
    limited = clamp(high, -_EXP_LIMIT[wide], _EXP_LIMIT[wide])
    n, k = round_product(limited, _LOG2_E)
    head = fma(n, -ln2[0], limited)
    tail = fma(n, -ln2[1], select(limited == high, low, 0.0))
    r = head + tail
    total, error = pairs.ordered_sum(1.0, head)
    return (total, r * r * polynomial(r, coefficients.EXP[wide]) + (tail + error)), k


@func
def exp2(x: Real) -> Real:
    wide = x.dtype == float64
    x = clamp(x, -_EXP2_LIMIT[wide], _EXP2_LIMIT[wide])
    n, k = round_product(x, 1.0)
    r = x - n
    return scale(r * polynomial(r, coefficients.EXP2[wide]) + 1, k)


@func
def expm1(x: Real) -> Real:
    q, k = reduce_exp(clamp(x, -40.0, _EXPM1_LIMIT[x.dtype == float64]))
    half = power_of_two(k - 1, x)
    return select(abs(x) < 1 / _LARGE, x, 2 * (half * q + (half - 0.5)))


@func
def _half_exp(x: Real) -> Real:
    q, k = reduce_exp(clamp(x, 0.0, _EXP_LIMIT[x.dtype == float64]))
    return scale(1 + q, k - 1)


@func
def sinh(x: Real) -> Real:
    a = abs(x)
    z = a * a
    near = a * z * polynomial(z, coefficients.SINH[x.dtype == float64]) + a
    half = _half_exp(a)
    return np.copysign(select(a < 1, near, half - 0.25 / half), x)


@func
def cosh(x: Real) -> Real:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@func
def tanh(x: Real) -> Real:
    t = expm1(clamp(2 * abs(x), 0.0, 40.0))
    return np.copysign(t / (t + 2), x)


@func
def _log_parts(x: Real) -> tuple[Real, Real, Real]:
    """Give k, f and t, where log(x) = k * log(2) + f - t, f is exact, and t is far smaller."""
    m, k = decompose(x)
    f = m - 1
    s = f / (m + 1)
    z = s * s
    return k, f, s * (f - z * polynomial(z, coefficients.LOG[x.dtype == float64]))


@func
def _log_or_limit(x: Real, result: Real) -> Real:
    result = select(x < math.inf, result, x)
    return select(x > 0, result, select(x == 0, -math.inf, x.dtype.type(math.nan)))


@func
def log(x: Real) -> Real:
    k, f, t = _log_parts(x)
    return _log_or_limit(x, fma(k, _LN2, f - t))


@func
def _log_in_base(x: Real, base: Any) -> Real:
    two, two_low, e, e_low = base
    k, f, t = _log_parts(x)
    small = k * two_low + (f * e_low - t * e)
    return _log_or_limit(x, k * two + fma(f, e, small))


@func
def log2(x: Real) -> Real:
    return _log_in_base(x, coefficients.BASE_2[x.dtype == float64])


@func
def log10(x: Real) -> Real:
    return _log_in_base(x, coefficients.BASE_10[x.dtype == float64])


@func
def log1p(x: Real) -> Real:
    u, error = pairs.exact_sum(1.0, x)
    k, f, t = _log_parts(u)
    small = k * coefficients.LN2[x.dtype == float64][1] + (error / u - t)
    return select(x == 0, x, _log_or_limit(u, fma(k, _LN2, f + small)))


@func
def log_as_pair(x: Real) -> Pair:
    """Give the logarithm of a positive, finite number, with about 12 more bits than one float."""
    wide = x.dtype == float64
    m, k = decompose(x)
    s = pairs.divide((m - 1, 0.0), pairs.exact_sum(m, 1.0))
    z = pairs.multiply(s, s)
    third, third_low = coefficients.TWO_THIRDS[wide]
    series = z[0] * polynomial(z[0], coefficients.LOG_FINE[wide]) + third_low
    odd = pairs.multiply(pairs.multiply(z, s), pairs.ordered_sum(third, series))
    fraction = pairs.add((2 * s[0], 2 * s[1]), odd)
    high, low = pairs.add(pairs.times(coefficients.LN2[wide], k), fraction)
    return high, low


@func
def power(x: Real, y: Real) -> Real:
    a = abs(x)
    high, low = log_as_pair(a)
    p, k = exp_of_pair(pairs.times((_log_or_limit(a, high), low), y))
    result = select((a == 1) & (y == y), 1.0, scale(p[0] + p[1], k))

    whole = np.trunc(y) == y
    odd = whole & (np.trunc(0.5 * y) != 0.5 * y)
    result = select(is_negative(x) & odd, -result, result)
    result = select((x < 0) & (a < math.inf) & (np.trunc(y) != y), math.nan, result)
    return select((x == 1) | (y == 0), 1.0, result)


@func
def asinh(x: Real) -> Real:
    a = abs(x)
    large = a > _LARGE
    result = log1p(select(large, a, a + a * a / (1 + np.sqrt(a * a + 1))))
    return np.copysign(select(large, result + _LN2, result), x)


@func
def acosh(x: Real) -> Real:
    t = x - 1
    large = x > _LARGE
    result = log1p(select(large, t, t + np.sqrt(t * t + 2 * t)))
    return select(x < 1, math.nan, select(large, result + _LN2, result))


@func
def atanh(x: Real) -> Real:
    a = abs(x)
    return np.copysign(0.5 * log1p(2 * (a / (1 - a))), x)
