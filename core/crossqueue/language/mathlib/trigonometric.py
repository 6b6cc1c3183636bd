"""The circular functions and their inverses."""

import math

import numpy as np
from numpy import float64

from crossqueue.language.kernel import func
from crossqueue.language.mathlib import coefficients, pairs
from crossqueue.language.mathlib.floats import Bits, Real, is_negative, polynomial, round_product
from crossqueue.language.mathlib.pairs import Pair
from crossqueue.language.primitives import fma, select

_HUGE = (2.0**17, 2.0**40)  # Up to here three parts of pi / 2 are enough.
_DIGIT_BITS = (20, 48)  # A digit times a number leaves a pair a few bits to spare.


@func
def _without_turns(quarters: Real) -> Real:
    return quarters - 4 * np.rint(0.25 * quarters)


@func
def _reduce_huge(a: Real) -> tuple[Pair, Bits]:
    """Give r and n, where a = r + n * pi / 2 but for whole turns.

    This is Payne and Hanek's reduction, with one digit of 2 / pi at a time. Each product is exact,
    and so is the sum for as long as later terms could cancel it. As one short loop it costs the
    compiler little, which matters more than the speed of so rare a path.
    """
    wide = a.dtype == float64
    digits = coefficients.TWO_OVER_PI[wide]
    high = low = quarters = a.dtype.type(0)
    for position in range(len(digits)):
        product, error = pairs.exact_product(a, a.dtype.type(digits[position]))
        high, low = pairs.add((high, low), (_without_turns(product), _without_turns(error)))
        whole = np.rint(high)
        high, low = pairs.ordered_sum(high - whole, low)
        quarters += whole
        a *= 2.0 ** -_DIGIT_BITS[wide]
    return pairs.multiply((high, low), coefficients.HALF_PI[wide]), round_product(quarters, 1.0)[1]


@func
def _shifted_sine(a: Real, quarters: int) -> Real:
    """Give sin(a + quarters * pi / 2), where `a` is not negative."""
    wide = a.dtype == float64
    half_pi = coefficients.HALF_PI[wide]
    n, quadrant = round_product(a, 2 / math.pi)
    r = fma(n, -half_pi[2], fma(n, -half_pi[1], fma(n, -half_pi[0], a)))
    if (a > _HUGE[wide]) & (a < math.inf):
        reduced, quadrant = _reduce_huge(a)
        r = reduced[0] + reduced[1]

    z = r * r
    sine = r * z * polynomial(z, coefficients.SIN[wide]) + r
    cosine = z * polynomial(z, coefficients.COS[wide]) + 1
    quadrant += quarters
    result = select(quadrant & 1 != 0, cosine, sine)
    return select(quadrant & 2 != 0, -result, result)


@func
def sin(x: Real) -> Real:
    result = _shifted_sine(abs(x), 0)
    return select(is_negative(x), -result, result)


@func
def cos(x: Real) -> Real:
    return _shifted_sine(abs(x), 1)


@func
def tan(x: Real) -> Real:
    wide = x.dtype == float64
    half_pi = coefficients.HALF_PI[wide]
    a = abs(x)
    n, quadrant = round_product(a, 2 / math.pi)
    # The tangent would magnify the rounding of the reduced angle, so that is kept as a pair.
    product, product_error = pairs.exact_product(n, -half_pi[1])
    total, error = pairs.exact_sum(fma(n, -half_pi[0], a), product)
    reduced = (total, error + fma(n, -half_pi[2], product_error))
    if (a > _HUGE[wide]) & (a < math.inf):
        reduced, quadrant = _reduce_huge(a)
    r, low = pairs.exact_sum(reduced[0], reduced[1])

    z = r * r
    result = r + (z * (r * polynomial(z, coefficients.TAN[wide]) + low) + low)
    result = select(quadrant & 1 != 0, -1 / result, result)
    return select(is_negative(x), -result, result)


@func
def _from_quarters(quarters: int, angle: Real) -> Real:
    """Give quarters * pi / 2 - angle."""
    half_pi = coefficients.HALF_PI[angle.dtype == float64]
    return quarters * half_pi[0] - (angle - quarters * half_pi[1])


@func
def _small_asin(a: Real) -> Real:
    """Give asin(a) up to a half, and acos(a) / 2 past it."""
    near = a <= 0.5
    z = select(near, a * a, 0.5 - 0.5 * a)
    s = select(near, a, np.sqrt(z))
    return s * z * polynomial(z, coefficients.ASIN[a.dtype == float64]) + s


@func
def asin(x: Real) -> Real:
    angle = _small_asin(abs(x))
    return np.copysign(select(abs(x) <= 0.5, angle, _from_quarters(1, 2 * angle)), x)


@func
def acos(x: Real) -> Real:
    angle = _small_asin(abs(x))
    far = select(x < 0, _from_quarters(2, 2 * angle), 2 * angle)
    return select(abs(x) <= 0.5, _from_quarters(1, np.copysign(angle, x)), far)


@func
def _small_atan(q: Real) -> Real:
    z = q * q
    return q * z * polynomial(z, coefficients.ATAN[q.dtype == float64]) + q


@func
def atan(x: Real) -> Real:
    a = abs(x)
    angle = _small_atan(select(a > 1, 1 / a, a))
    return np.copysign(select(a > 1, _from_quarters(1, angle), angle), x)


@func
def atan2(y: Real, x: Real) -> Real:
    steep = abs(y) > abs(x)
    small, large = abs(select(steep, x, y)), abs(select(steep, y, x))
    # Equal sides may be two zeros or two infinities, which do not divide.
    q = select(small == large, x.dtype.type(large != 0), small / large)
    angle = _small_atan(q)
    angle = select(steep, _from_quarters(1, angle), angle)
    return np.copysign(select(is_negative(x), _from_quarters(2, angle), angle), y)
