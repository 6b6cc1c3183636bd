"""The error and gamma functions."""

import math
from typing import Any

import numpy as np
from numpy import float64

from crossqueue.language.kernel import func
from crossqueue.language.mathlib import coefficients, pairs
from crossqueue.language.mathlib.exponential import exp_of_pair, log, log1p, log_as_pair, reduce_exp
from crossqueue.language.mathlib.floats import Real, clamp, polynomial, power_of_two, scale
from crossqueue.language.mathlib.pairs import Pair
from crossqueue.language.primitives import fma, select

_ERF_LIMIT = (4.0, 6.0)  # From here it rounds to 1.
_ERFC_LIMIT = (10.2, 27.4)  # From here it rounds to 0.
_GAMMA_LIMITS = ((-42.0, 36.0), (-186.0, 172.0))  # Outside them it rounds to 0, or overflows.
_GAMMA_SHRINK = (2.0**-70, 2.0**-200)  # It keeps the product of all the factors finite.
_TINY = 2.0**-60  # Below this, gamma(x) rounds as 1 / x does.
_STIRLING_FROM = 24.0
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@func
def erf(x: Real) -> Real:
    wide = x.dtype == float64
    a = abs(x)
    near = a * polynomial(a * a, coefficients.ERF[wide]) + a
    t = select(a > _ERF_LIMIT[wide], _ERF_LIMIT[wide], a) - 1
    q, k = reduce_exp(polynomial(t, coefficients.ERF_FAR[wide]))
    far = 1 - (1 + q) * power_of_two(k, x)
    return np.copysign(select(a < 1, near, far), x)


@func
def erfc(x: Real) -> Real:
    wide = x.dtype == float64
    a = select(abs(x) > _ERFC_LIMIT[wide], _ERFC_LIMIT[wide], abs(x))
    u = a / (a + 3)
    fitted = pairs.ordered_sum(1.0, u * polynomial(2 * u - 1, coefficients.ERFC[wide]))
    ratio = pairs.divide(fitted, pairs.exact_sum(1.0, 2 * a))
    gaussian, k = exp_of_pair(pairs.exact_product(a, -a))
    high, low = pairs.multiply(pairs.ordered_sum(gaussian[0], gaussian[1]), ratio)
    result = scale(high + low, k)
    return select(x < 0, 2 - result, result)


@func
def _gamma_fraction(x: Real, table: Any, unit: Real) -> tuple[Pair, Pair]:
    """Give gamma(x) as a numerator and a denominator, by its recurrence from near 1.

    The product of the recurrence's factors, all of which are exact, starts at `unit`. It is in the
    numerator where x is above a half.
    """
    n = np.rint(x)
    d = x - n
    series = (polynomial(d, table[0]), x.dtype.type(0))
    for coefficient in table[1]:
        series = pairs.add(pairs.times(series, d), coefficient)
    inverse = pairs.add(pairs.times(series, d), (1.0, 0.0))

    positive = n > 0
    product = (unit, x.dtype.type(0))
    factor = select(positive, x - 1, x)
    left = abs(n - 1)
    while left > 0:
        product = pairs.times(product, factor)
        factor = select(positive, factor - 1, factor + 1)
        left -= 1

    below = pairs.multiply(product, inverse)
    return (
        (select(positive, product[0], 1.0), select(positive, product[1], 0.0)),
        (select(positive, inverse[0], below[0]), select(positive, inverse[1], below[1])),
    )


@func
def tgamma(x: Real) -> Real:
    wide = x.dtype == float64
    lowest, highest = _GAMMA_LIMITS[wide]
    # Far to the left only the sign of the zero matters, and that repeats with a period of 2.
    near = select(x < lowest, (x - 2 * np.ceil(0.5 * x)) + lowest, x)
    near = clamp(near, lowest - 2, highest)
    shrink, one = _GAMMA_SHRINK[wide], x.dtype.type(1)
    unit = select(abs(x) > 20, shrink, one)
    above, below = _gamma_fraction(near, coefficients.GAMMA[wide], unit)
    high, low = pairs.divide(above, below)
    result = (high + low) * select(x > 20, 1 / shrink, unit)
    result = select((x < 0) & (np.rint(x) == x), math.nan, result)
    return select(abs(x) < _TINY, 1 / x, result)


@func
def _lgamma_near(x: Real) -> Real:
    """The logarithm is 0 twice between each two negative integers, and at 1 and 2.

    It is accurate there since the fraction has twice the digits, and its difference from 1 is
    taken before it is rounded.
    """
    above, below = _gamma_fraction(x, coefficients.GAMMA_FINE[x.dtype == float64], x.dtype.type(1))
    sign = np.copysign(x.dtype.type(1), below[0])
    below = (sign * below[0], sign * below[1])
    difference = pairs.add(above, (-below[0], -below[1]))
    grows = difference[0] >= 0
    smaller = (select(grows, below[0], above[0]), select(grows, below[1], above[1]))
    high, low = pairs.divide(difference, smaller)
    result = log1p(abs(high + low))
    return select(below[0] == 0, math.inf, select(grows, result, -result))


@func
def lgamma(x: Real) -> Real:
    a = abs(x)
    high, low = log_as_pair(a)

    # Stirling's series, which for a negative number is reflected through sin(pi x).
    d = x - np.rint(x)
    sine = abs(d) * polynomial(d * d, coefficients.SINC[x.dtype == float64])
    small = a * low + (polynomial(1 / (a * a), _STIRLING) / a + _HALF_LOG_TWO_PI)
    rest = select(x < 0, -small - log(sine), small) - 0.5 * high
    result = select((x < 0) & (d == 0), math.inf, fma(x, high - 1, rest))

    result = select(a < _TINY, -high, result)
    if (a >= _TINY) & (a < _STIRLING_FROM):
        result = _lgamma_near(x)
    return select((a == 0) | (a == math.inf), math.inf, result)
