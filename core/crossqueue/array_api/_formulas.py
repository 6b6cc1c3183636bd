"""Elementary functions of complex numbers, after Kahan's "Branch cuts", and `nextafter`.

Each computes in its argument's precision, overflows only where its result does, and treats zeros,
infinities and NaN as Annex G of C99 does.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from crossqueue.language.kernel import func
from crossqueue.language.mathlib.pairs import exact_product, exact_sum
from crossqueue.language.primitives import select, unfused

_LN2, _LN10 = math.log(2), math.log(10)
_UP, _DOWN = 2.0**54, 2.0**-4
"""Scales that take a number away from the ends of its type's range, and have exact roots."""
_FLAT = 20.0
"""Past this, `exp(-x)` is lost beside `exp(x)` in either precision."""


@func
def nextafter(a: Any, b: Any) -> Any:
    word = (np.uint8, np.uint16, np.uint32, np.uint64)[min(a.dtype.itemsize // 2, 3)]
    bits, sign = a.view(word), word(1 << 8 * a.dtype.itemsize - 1)
    if a != a or b != b:
        return a + b
    if a == b:
        return b
    if a == 0:
        return (b.view(word) & sign | word(1)).view(a.dtype)
    return (bits + word(1) if (a < b) == (a > 0) else bits - word(1)).view(a.dtype)


@func
def _like(z: Any, real: Any, imag: Any) -> Any:
    return z.dtype.type(complex(real, imag))


@func
def _swapped(z: Any) -> Any:
    """Exchange the parts, which turns an odd hyperbolic function into its circular one."""
    return _like(z, z.imag, z.real)


@func
def _scaled(z: Any, factor: Any) -> Any:
    """Multiply by a real number. As a complex one its zero part would make NaN of an infinity."""
    return _like(z, z.real * factor, z.imag * factor)


@func
def _safe_scale(z: Any) -> Any:
    """Give a factor after which `abs(z)` neither overflows nor is subnormal."""
    size, limits = np.maximum(abs(z.real), abs(z.imag)), np.finfo(z.real.dtype)
    scale = select(size > limits.max * _DOWN, _DOWN, size.dtype.type(1))
    return select(size < limits.smallest_normal / _DOWN, _UP, scale)


@func
def cabs(z: Any) -> Any:
    return np.hypot(z.real, z.imag)


@func
def csign(z: Any) -> Any:
    x, y = z.real, z.imag
    if (np.isinf(x) and np.isfinite(y)) or (np.isinf(y) and np.isfinite(x)):
        return _like(z, np.sign(x) if np.isinf(x) else 0, np.sign(y) if np.isinf(y) else 0)
    z = _scaled(z, _safe_scale(z))
    size = cabs(z)
    return select(size == 0, 0, _like(z, z.real / size, z.imag / size))


@func
def cdivide(a: Any, b: Any) -> Any:
    above, below = _safe_scale(a), _safe_scale(b)
    return _scaled(_scaled(a, above) / _scaled(b, below), below / above)


@func
def creciprocal(z: Any) -> Any:
    return cdivide(z.dtype.type(1), z)


@func
def csqrt(z: Any) -> Any:
    scale = _safe_scale(z)
    return _scaled(np.sqrt(_scaled(z, scale)), 1 / np.sqrt(scale))


@func
def _cis(z: Any) -> Any:
    """Give the cosine and sine of `z.imag`. An infinite `z.real` is to stay so at any angle."""
    is_lost = np.isinf(z.real) & ~np.isfinite(z.imag)
    return select(is_lost, 1, np.cos(z.imag)), np.sin(z.imag)


@func
def cexp(z: Any) -> Any:
    x, y = z.real, z.imag
    cos, sin = _cis(z)
    # A small cosine can bring back into range what exp(x) alone would overflow.
    size = np.exp(select(x > _FLAT, x / 2, x))
    rest = select(x > _FLAT, size, 1)
    is_real = (y == 0) | ((x == -math.inf) & ~np.isfinite(y))
    return _like(z, size * cos * rest, select(is_real, np.copysign(0, y), size * sin * rest))


@func
def cexpm1(z: Any) -> Any:
    whole = cexp(z)
    if abs(z.real) < 1:
        half = np.sin(z.imag / 2)
        fall = 2 * half * half
        return _like(z, np.expm1(z.real) * (1 - fall) + (0 - fall), whole.imag)
    return _like(z, whole.real - 1, whole.imag)


@unfused
def _squares_plus(x: Any, y: Any, term: Any) -> Any:
    """Give `x*x + y*y + term` in twice the precision, since the three may cancel."""
    (first, first_error), (second, second_error) = exact_product(x, x), exact_product(y, y)
    total, error = exact_sum(first, term)
    return (total + second) + (error + first_error + second_error)


@func
def _log_abs(z: Any) -> Any:
    scale = _safe_scale(z)
    shift = select(scale > 1, math.log(_UP), select(scale < 1, math.log(_DOWN), 0 * scale))
    return np.log(cabs(_scaled(z, scale))) - shift


@func
def _log(z: Any, x: Any, term: Any) -> Any:
    """Give `log(z)`, where `abs(z)**2 - 1` is exactly `x*x + z.imag**2 + term`."""
    if 0.5 < z.real * z.real + z.imag * z.imag < 2:
        real = np.log1p(_squares_plus(x, z.imag, term)) / 2
    else:
        real = _log_abs(z)
    return _like(z, real, np.arctan2(z.imag, z.real))


@func
def clog(z: Any) -> Any:
    return _log(z, z.real, z.real.dtype.type(-1))


@func
def clog1p(z: Any) -> Any:
    return _log(_like(z, 1 + z.real, z.imag), z.real, 2 * z.real)


@func
def clog2(z: Any) -> Any:
    return _scaled(clog(z), 1 / _LN2)


@func
def clog10(z: Any) -> Any:
    return _scaled(clog(z), 1 / _LN10)


@func
def cpow(a: Any, b: Any) -> Any:
    # The language's power is exact for these, where it can be.
    if a == 0 or (b.imag == 0 and abs(b.real) < 100 and b.real == np.rint(b.real)):
        return a**b
    return cexp(b * clog(a))


@func
def _sinh_cosh(x: Any) -> Any:
    """Give both without a factor, and that factor, which is to come in last."""
    if abs(x) > _FLAT:
        root = np.exp(abs(x) / 2)
        return np.copysign(root / 2, x), root / 2, root
    return np.sinh(x), np.cosh(x), x.dtype.type(1)


@func
def csinh(z: Any) -> Any:
    x, y = z.real, z.imag
    (sinh, cosh, rest), (cos, sin) = _sinh_cosh(x), _cis(z)
    real = select((x == 0) & ~np.isfinite(y), x, sinh * cos * rest)
    return _like(z, real, select(y == 0, y, cosh * sin * rest))


@func
def ccosh(z: Any) -> Any:
    x, y = z.real, z.imag
    (sinh, cosh, rest), (cos, sin) = _sinh_cosh(x), _cis(z)
    imag = select((x == 0) & ~np.isfinite(y), x, sinh * sin * rest)
    return _like(z, cosh * cos * rest, select(y == 0, select(np.signbit(x), -y, y), imag))


@func
def ctanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if np.isinf(x):
        return _like(z, np.sign(x), np.copysign(0, y))
    tan = np.tan(y)
    secant2 = 1 + tan * tan
    if abs(x) > _FLAT and np.isfinite(y):
        decay = 2 * np.exp(-abs(x))
        return _like(z, np.sign(x), tan / secant2 * decay * decay)
    sinh = np.sinh(x)
    below = 1 + secant2 * sinh * sinh
    real = secant2 * np.sqrt(1 + sinh * sinh) * sinh / below
    return _like(z, select(x == 0, x, real), select(y == 0, y, tan / below))


@func
def csin(z: Any) -> Any:
    return _swapped(csinh(_swapped(z)))


@func
def ccos(z: Any) -> Any:
    return ccosh(_like(z, -z.imag, z.real))


@func
def ctan(z: Any) -> Any:
    return _swapped(ctanh(_swapped(z)))


@func
def _is_far(z: Any) -> Any:
    """Say whether 1 is lost beside a number."""
    far = 1 / np.finfo(z.real.dtype).eps
    return (abs(z.real) > far) | (abs(z.imag) > far)


@func
def _arc(z: Any) -> Any:
    """Give `base` and `height`, neither negative: `asin(z)` is `atan2(x, base) ± height * 1j`."""
    x, y = z.real, abs(z.imag)
    if _is_far(z):
        return y, _log_abs(z) + _LN2
    left, right = csqrt(_like(z, 1 - x, y)), csqrt(_like(z, 1 + x, y))
    base = select(x == 0, 1, left.real * right.real + left.imag * right.imag)
    return base, np.arcsinh(left.real * right.imag + left.imag * right.real)


@func
def casin(z: Any) -> Any:
    base, height = _arc(z)
    return _like(z, np.arctan2(z.real, base), np.copysign(height, z.imag))


@func
def cacos(z: Any) -> Any:
    base, height = _arc(z)
    return _like(z, np.arctan2(base, z.real), np.copysign(height, -z.imag))


@func
def casinh(z: Any) -> Any:
    return _swapped(casin(_swapped(z)))


@func
def cacosh(z: Any) -> Any:
    base, height = _arc(z)
    return _like(z, height, np.copysign(np.arctan2(base, z.real), z.imag))


@func
def catanh(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    if _is_far(z):
        half = np.hypot(x / 2, y / 2)
        real = select(np.isinf(half), 0, x / half / 4 / half)
        imag = select((y != y) | (half != half), math.nan, x.dtype.type(math.pi / 2))
    else:
        if x == 1 and y < np.finfo(y.dtype).eps:
            real = (_LN2 - np.log(y)) / 2
        else:
            real = select(x == 0, x, np.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4)
        imag = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return _like(z, np.copysign(real, z.real), np.copysign(imag, z.imag))


@func
def catan(z: Any) -> Any:
    return _swapped(catanh(_swapped(z)))
