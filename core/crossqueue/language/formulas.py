"""Operators and functions that take several steps, written in the kernel language.

The compiler passes them strong numbers of one type, and never float16 or bfloat16. Each follows
NumPy's result, at the special values too.
"""

import math
from typing import Any

import numpy as np

from crossqueue.language.kernel import func
from crossqueue.language.primitives import bitcast, fma, select, unfused, wrap

_LAYOUTS = ((np.int32, 23, 127), (np.int64, 52, 1023))
"""For float32 and float64: the integer of that width, the fraction's bits, the exponent's bias."""


@unfused
def remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    rest = select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)
    return select(rest == 0, np.copysign(rest, b), rest)


@unfused
def floor_divide(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    quotient = (a - rest) / b
    quotient = select((rest != 0) & ((rest < 0) != (b < 0)), quotient - 1, quotient)
    # The division above may have rounded to just under a whole number.
    whole = np.floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    return select(b == 0, a / b, select(quotient == 0, np.copysign(quotient, a / b), whole))


@func
def truncated_remainder(a: Any, b: Any) -> Any:
    rest = a % b
    return select((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@func
def half_power(x: Any) -> Any:
    """Give `x ** 0.5`, which differs from the square root at -0.0 and at -infinity."""
    return select(x == -math.inf, math.inf, abs(np.sqrt(x)))


@func
def integer_power(base: Any, count: Any) -> Any:
    result = base.dtype.type(1)
    while count > 0:
        result = select(count & 1 != 0, result * base, result)
        base *= base
        count >>= 1
    return result


@func
def gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


@func
def _magnitude(x: Any) -> Any:
    bits = wrap(x, np.uint64 if x.dtype.itemsize == 8 else np.uint32)
    return select(x < 0, -bits, bits)


@unfused
def exact_quotient(a: Any, b: Any) -> Any:
    """Divide two int64 with one rounding, by long division to 55 bits and a last that sticks."""
    top, bottom = _magnitude(a), _magnitude(b)
    whole, rest, scale = top // bottom, top % bottom, np.float64(1)
    while (rest > 0) & (whole < 2**54):
        rest <<= 1
        whole, rest = 2 * whole + (rest >= bottom), select(rest >= bottom, rest - bottom, rest)
        scale *= 0.5
    size = np.float64(whole | (rest > 0)) * scale
    return select((a < 0) != (b < 0), -size, size)


@unfused
def _nearest(rounded: Any, error: Any) -> Any:
    """Round to a whole number what is `rounded` and a little `error` more."""
    whole = np.rint(rounded)
    is_false_tie = (abs(rounded - whole) == 0.5) & (error != 0)
    return np.copysign(select(is_false_tie, rounded + np.copysign(0.5, error), whole), rounded)


@unfused
def round_to_fraction(x: Any, scale: Any) -> Any:
    """Give Python's `round` to a multiple of `1 / scale`, which goes by the exact value of x."""
    product = x * scale
    return select(abs(product) < 2.0**53, _nearest(product, fma(x, scale, -product)) / scale, x)


@unfused
def round_to_multiple(x: Any, scale: Any) -> Any:
    ratio = x / scale
    return select(abs(ratio) < 2.0**53, _nearest(ratio, fma(-ratio, scale, x)) * scale, x)


@unfused
def half_fma(a: Any, b: Any, c: Any) -> Any:
    """Give a sum that is rounded to odd, so that rounding it to 16 bits is the only rounding."""
    product = a * b  # It has so few digits that it is exact.
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    bits = bitcast(total, np.int32)
    odd = select((error < 0) != (total < 0), bits - 1, bits) | 1
    return select(abs(error) > 0, bitcast(odd, np.float32), fma(a, b, c))


@half_fma.adjoint
def _half_fma_adjoint(a: Any, b: Any, c: Any, seed: Any) -> Any:
    return seed * b, seed * a, seed


@func
def bit_count(x: Any) -> Any:
    """Count the ones of `abs(x)`. LLVM knows these steps, and makes one instruction of them."""
    bits = _magnitude(x)
    width = 8 * bits.dtype.itemsize
    ones = 2**width - 1
    bits -= (bits >> 1) & (ones // 3)
    bits = (bits & (ones // 5)) + ((bits >> 2) & (ones // 5))
    return (((bits + (bits >> 4)) & (ones // 17)) * (ones // 255)) >> (width - 8)


@func
def bit_length(x: Any) -> Any:
    bits = _magnitude(x)
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return bit_count(bits)


@func
def sign(x: Any) -> Any:
    return select(x != x, x, x.dtype.type(x > 0) - x.dtype.type(x < 0))


@func
def fmin(a: Any, b: Any) -> Any:
    return select((a <= b) | (b != b), a, b)


@func
def fmax(a: Any, b: Any) -> Any:
    return select((a >= b) | (b != b), a, b)


@func
def logaddexp(a: Any, b: Any) -> Any:
    # Equal infinities have no difference.
    return np.maximum(a, b) + np.log1p(np.exp(select(a == b, 0.0, -abs(a - b))))


@func
def modf(x: Any) -> Any:
    whole = np.trunc(x)
    return np.copysign(select(np.isinf(x), 0.0, x - whole), x), whole


@func
def frexp(x: Any) -> Any:
    signed, digits, bias = _LAYOUTS[x.dtype == np.float64]
    is_subnormal = abs(x) < 2.0 ** (1 - bias)
    bits = bitcast(select(is_subnormal, x * 2.0**64, x), signed)
    exponent = ((bits >> digits) & (2 * bias + 1)) - (bias - 1)
    mantissa = bitcast(bits - (exponent << digits), x.dtype)
    is_ordinary = (x != 0) & np.isfinite(x)
    exponent = select(is_subnormal, exponent - 64, exponent)
    return select(is_ordinary, mantissa, x), select(is_ordinary, exponent, 0)


@unfused
def ldexp(x: Any, n: Any) -> Any:
    signed, digits, bias = _LAYOUTS[x.dtype == np.float64]
    mantissa, exponent = frexp(x)
    total = exponent + wrap(np.clip(n, -4 * bias, 4 * bias), signed)
    total = np.clip(total, -bias - digits - 2, bias + 2)
    # The first product is exact, so that a subnormal result is rounded only once.
    half = total >> 1
    first = bitcast((half + bias) << digits, x.dtype)
    return mantissa * first * bitcast((total - half + bias) << digits, x.dtype)


@frexp.adjoint
def _frexp_adjoint(x: Any, seed: Any) -> Any:
    return ldexp(seed[0], -frexp(x)[1])


@ldexp.adjoint
def _ldexp_adjoint(x: Any, n: Any, seed: Any) -> Any:
    return ldexp(seed, n), None


@func
def narrow(bits: Any) -> Any:
    """Round a float64, given as its bits, to float32 on a device that has no float64."""
    exponent = ((bits >> 52) & 0x7FF) - (1023 - 127)
    fraction = bits & (2**52 - 1)
    mantissa = fraction | 2**52
    dropped = 29 + np.clip(1 - exponent, 0, 26)
    kept = (mantissa + (1 << (dropped - 1)) - 1 + ((mantissa >> dropped) & 1)) >> dropped
    size = np.minimum((np.maximum(exponent - 1, 0) << 23) + kept, 0x7F800000)
    size = select((exponent == 0x7FF - (1023 - 127)) & (fraction != 0), 0x7FC00000, size)
    return bitcast(wrap(size | ((bits >> 32) & 2**31), np.uint32), np.float32)


@func
def complex_multiply(a: Any, b: Any) -> Any:
    real, imag = a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real
    return a.dtype.type(complex(real, imag))


@func
def complex_divide(a: Any, b: Any) -> Any:
    """Divide by Smith's method, which squares nothing and so does not overflow early."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = select(is_flat, b.real, b.imag), select(is_flat, b.imag, b.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = select(is_flat, a.real + a.imag * ratio, a.real * ratio + a.imag) * scale
    imag = select(is_flat, a.imag - a.real * ratio, a.imag * ratio - a.real) * scale
    is_zero = (b.real == 0) & (b.imag == 0)
    real, imag = select(is_zero, a.real / 0.0, real), select(is_zero, a.imag / 0.0, imag)
    return a.dtype.type(complex(real, imag))


@func
def complex_exp(z: Any) -> Any:
    size = np.exp(z.real)
    imag = select(z.imag == 0, z.imag, size * np.sin(z.imag))
    return z.dtype.type(complex(size * np.cos(z.imag), imag))


@func
def complex_log(z: Any) -> Any:
    return z.dtype.type(complex(np.log(abs(z)), np.arctan2(z.imag, z.real)))


@func
def complex_sqrt(z: Any) -> Any:
    large = np.sqrt(0.5 * abs(z) + 0.5 * abs(z.real))
    large = select(np.isinf(z.imag), math.inf, large)
    small = select((large == 0) | np.isinf(z.imag), large, abs(z.imag) / (2 * large))
    real, imag = select(z.real < 0, small, large), select(z.real < 0, large, small)
    return z.dtype.type(complex(real, np.copysign(imag, z.imag)))


@func
def complex_sin(z: Any) -> Any:
    return z.dtype.type(complex(np.sin(z.real) * np.cosh(z.imag), np.cos(z.real) * np.sinh(z.imag)))


@func
def complex_cos(z: Any) -> Any:
    real, imag = np.cos(z.real) * np.cosh(z.imag), -np.sin(z.real) * np.sinh(z.imag)
    return z.dtype.type(complex(real, imag))


@func
def _whole_power(a: Any, count: Any) -> Any:
    result, power, left = a.dtype.type(1), a, abs(count)
    is_first: Any = np.True_
    while left > 0:
        if left & 1:
            result, is_first = select(is_first, power, result * power), np.False_
        power *= power
        left >>= 1
    return select(count < 0, 1 / result, result)


@func
def complex_power(a: Any, b: Any) -> Any:
    """Multiply a small whole power out, as NumPy does, so that what can be exact is."""
    if a == 0 and b != 0:
        return a.dtype.type(select(b.real > 0, 0j, complex(math.nan, math.nan)))
    if b.imag == 0 and abs(b.real) <= 100 and b.real == np.rint(b.real):
        return _whole_power(a, np.int32(b.real))
    return complex_exp(b * complex_log(a))
