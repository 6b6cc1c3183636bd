"""Operators, casts and functions give NumPy's values and types, but for the listed exceptions."""

import cmath
import math

import ml_dtypes
import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._language import check_kernel, check_results, pairs, run, samples

fp64 = pytest.mark.needs("fp64")
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, pytest.param(np.float64, marks=fp64)]
COMPLEX = [np.complex64, pytest.param(np.complex128, marks=fp64)]


@pytest.mark.parametrize(
    ("left", "right"),
    [("int8", "int8"), ("uint16", "int8"), ("int32", "int32"), ("uint32", "uint32"),
     ("int64", "int64"), ("uint64", "uint8"), ("bool", "int16")],
)  # fmt: skip
def test_integer_operators(queue, left, right):
    def operators(a, b):
        return (
            *(a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, a << b, a >> b),
            *(a < b, a <= b, a == b, a != b, -b, ~b, abs(b), not a, b**3, b ** (b & 7)),
            *(b // 4, b % 4, b // 7, b % 7, 100 // b, 100 % b, b << 3, b >> 3, *divmod(a, b)),
            *(np.minimum(a, b), np.maximum(a, b), np.sign(b), np.fmod(a, b), np.clip(b, 2, 9)),
        )

    check_results(queue, operators, *pairs(samples(left), samples(right)))


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_the_least_integer_is_its_own_negation_whatever_uses_it(queue, dtype):
    top = np.iinfo(dtype).bits - 1

    def uses(a):
        return (
            *(np.int64(-a), np.int64(abs(a)), -a < 0, abs(a) < 0, -a % 5, -a // 5, np.float32(-a)),
            *(-a >> top, (a * -1) >> top, (~a + 1) >> top, np.sign(-a), -1 if -a < 0 else 0),
        )

    check_results(queue, uses, samples(dtype))


def test_integers_of_any_two_types_compare_by_value(queue):
    def comparisons(a, b):
        return a < b, a == b, b <= a, a > 2**64, b < -1, np.int8(a) > 1000, a != -(2**70)

    check_results(queue, comparisons, *pairs(samples("int64"), samples("uint64")))


def test_bools(queue):
    def operators(a, b):
        weak = bool(a) + bool(b), bool(a) & bool(b), -bool(a), bool(a) * 3
        logical = np.logical_and(a, b), np.logical_xor(a, b), np.logical_not(a)
        return (
            a + b,
            a * b,
            a & b,
            a | b,
            a ^ b,
            ~a,
            a < b,
            a + 1,
            np.maximum(a, b),
            *weak,
            *logical,
        )

    check_results(queue, operators, *pairs(samples("bool"), samples("bool")))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators(queue, dtype):
    def operators(a, b):
        return (
            *(a + b, a - b, a * b, a / b, a // b, a % b, -a, abs(a), a**2, a * 0.1, 3 - a, a / 3),
            *(a < b, a <= b, a == b, a != b, a > 0.1, bool(a), min(a, b), max(a, b)),
            *(np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), np.sqrt(a), np.copysign(a, b)),
            *(np.isnan(a), np.isinf(a), np.isfinite(a), np.signbit(a), np.square(a)),
            *(np.minimum(a, b) + 0, np.maximum(a, b) + 0, np.fmin(a, b) + 0, np.fmax(a, b) + 0),
            *(np.sign(a) + 0, np.fmod(a, b), np.round(a)),
        )

    check_results(queue, operators, *pairs(samples(dtype), samples(dtype)))


@fp64
def test_mixed_types_promote_as_in_numpy(queue):
    def mixed(n, x):
        small, wide, half = np.int8(n), np.uint64(n), np.float16(x)
        return (
            *(n + x, small + x, small + half, n / n, small / 3, n * 0.5, wide + n, half + x),
            *(int(n) + x, float(x) + half, int(n) / 3, float(x) - 1, n < x, np.sqrt(small)),
            *(np.add(int(n), 1), np.floor(n), x.astype(np.float64), x.view(np.int32), n.item()),
        )

    check_results(queue, mixed, *pairs(samples("int32"), samples("float32")))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_numbers(queue, dtype):
    def operators(a, b):
        return (
            *(a + b, a - b, a * b, a / b, -a, a * 2, a + 1j, a.real * 1j, a**2, a**-3, abs(a)),
            *(a == b, a != b, a.real, a.imag, a.conjugate(), np.conj(a), np.angle(a), bool(a)),
            *(np.sqrt(a), np.exp(a), np.log(a), np.sin(a), np.cos(a), a**b, np.isnan(a / 0)),
        )

    check_results(queue, operators, *pairs(samples(dtype), samples(dtype)), ulps=32)


def test_math_and_cmath_keep_their_arguments_type(queue):
    def functions(x):
        z = x + 1j
        return (
            *(math.exp(x), math.sqrt(x), math.log(x), math.log(x, 3), math.pow(x, 2), x**0.5),
            *(x**1.7, 2**x, math.hypot(x, 2, x), math.degrees(x), math.atan2(1, x), math.fabs(x)),
            *(cmath.exp(z), cmath.phase(z), np.logaddexp(x, 1), math.isnan(x)),
        )

    def reference(x):
        z = x + 1j
        return (
            *(np.exp(x), np.sqrt(x), np.log(x), np.log(x) / math.log(3), x * x, np.power(x, 0.5)),
            *(x**1.7, 2**x, np.hypot(np.hypot(x, 2), x), np.degrees(x), np.arctan2(1, x), abs(x)),
            *(np.exp(z), np.angle(z), np.logaddexp(x, 1), math.isnan(x)),
        )

    x = np.float32([0, 0.1, 1, 2.5, 30, -1, -0.5])
    check_results(queue, functions, x, ulps=8, reference=reference)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_taking_floats_apart(queue, dtype):
    def functions(x, n):
        return *math.frexp(x), *math.modf(x), math.ldexp(x, n), math.gcd(n, 360)

    def reference(x, n):
        mantissa, exponent = np.frexp(x)
        return mantissa, int(exponent), *np.modf(x), np.ldexp(x, n), math.gcd(n, 360)

    limits = np.finfo(dtype)
    x = np.append(samples(dtype), [limits.max, limits.tiny, limits.smallest_subnormal * 5])
    n = np.int32([0, 1, -1, -3, 100, -140, -150, 260, 1030, -1070, 2090, 2**31 - 1, -(2**31)])
    check_results(queue, functions, *pairs(x, n), reference=reference)


def test_a_float_saturates_to_an_integer_and_nan_is_zero(queue):
    def casts(x):
        rounded = math.floor(x), math.ceil(x), math.trunc(x), round(x)
        return np.int8(x), np.uint8(x), np.int32(x), np.uint64(x), int(x), *rounded

    def saturate(x, kind):
        limits = np.iinfo(kind)
        return kind(0 if np.isnan(x) else min(max(float(x), limits.min), limits.max))

    def reference(x):
        rounded = (saturate(step(x), int) for step in (np.floor, np.ceil, np.trunc, np.rint))
        return *(saturate(x, k) for k in (np.int8, np.uint8, np.int32, np.uint64, int)), *rounded

    x = np.append(samples("float32"), np.float32([3e9, -3e9, 1e19, 1e30, -1e30, 127.5]))
    check_results(queue, casts, x, reference=reference)


def test_python_integers_floor_and_wrap(queue):
    @xq.kernel
    def weak(i, out, a, b, large):
        out[0], out[1], out[2], out[3] = a // b, a % b, -a // -b, -a % -b
        out[4], out[5], out[6], out[7] = (
            a // (i + 9),
            a % (i - 9),
            large * 4 + 1,
            (large * 2) // (i - 1),
        )
        out[8], out[9] = 1 << (b * 40), b**62

    (out,) = run(queue, 1, weak, np.zeros(10, np.int64), -7, 2, 2**62)
    assert out.tolist() == [-4, 1, -4, -1, -1, -7, 1, -(2**63), 0, 2**62]


def test_python_numbers_are_weak_and_numpy_scalars_are_strong(queue):
    @xq.kernel
    def weak(i, out, x, small, a, n, strong):
        out[i, 0] = (x[i] * a + i).dtype == np.float32
        out[i, 1] = (x[i] / len(x) - n).dtype == np.float32
        out[i, 2] = (small[i] + n + i).dtype == np.int8
        out[i, 3] = (small[i] + strong).dtype == np.int16
        out[i, 4] = isinstance(a * n, float) and type(i // n) is int

    arrays = np.zeros((3, 5), bool), np.ones(3, np.float32), np.ones(3, np.int8)
    assert run(queue, 3, weak, *arrays, 0.5, 3, np.int16(1))[0].all()


def test_each_kind_of_scalar_argument_arrives_whole(queue):
    @xq.kernel
    def store(i, out, *values):
        for n, value in enumerate(values):
            out[n] = value

    strong = np.int8(-3), np.uint16(65535), np.float16(0.1), np.float32(0.1), np.True_
    weak = True, -(2**20), 0.1, -0.0, 1e-40, 1e-46, 1 + 2**-24, 1 + 3 * 2**-24, 1e39, math.nan
    others = np.complex64(1.5 - 2j), 0.1 + 0.7j
    check_kernel(queue, 1, store, np.zeros(17, np.complex64), *strong, *weak, *others)


def test_an_int_argument_that_does_not_fit_raises_and_the_queue_goes_on(queue):
    @xq.kernel
    def add(i, x, amount):
        x[i] += amount

    x = queue.zeros(4, "uint8")
    for amount in (256, -1):
        with pytest.raises(OverflowError, match=f"'amount' .* uint8, which cannot hold {amount}"):
            queue.parallel_for(4, add, x, amount)
    queue.parallel_for(4, add, x, 255)
    assert x.numpy().tolist() == [255] * 4


def test_random_numbers_have_philoxs_bits_everywhere(queue):
    # Random123's known answer for a zero key and counter.
    assert xq.random.bits(0, 0) == 0x6627E8D5

    def draws(seed, counter):
        stream = xq.random
        return stream.bits(seed, counter), stream.uniform(7, counter), stream.normal(seed, 3)

    check_results(queue, draws, *pairs(np.int64([0, 1, -5, 2**62]), np.uint64([0, 9, 2**63 + 1])))


def test_random_numbers_have_their_distributions():
    count = 2000
    uniform = np.sort([xq.random.uniform(1, n) for n in range(count)])
    normal = np.sort([(1 + math.erf(xq.random.normal(1, n) / 2**0.5)) / 2 for n in range(count)])
    for values in (uniform, normal):
        # Kolmogorov and Smirnov's bound at the 1% level.
        assert abs(values - (np.arange(count) + 0.5) / count).max() < 1.63 / count**0.5


def test_bits_are_counted(queue):
    def counts(a, b, c, d):
        strong = (a.bit_count(), b.bit_count(), c.bit_count(), d.bit_count())
        weak = (int(c).bit_count(), int(c).bit_length(), int(b).bit_length(), (9).bit_length())
        return (*strong, *weak, np.bitwise_count(a), np.bitwise_count(d), np.bitwise_count(a > 0))

    types = ("int8", "uint32", "int64", "uint64")
    check_results(queue, counts, *(np.resize(samples(dtype), 17) for dtype in types))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_an_integer_of_few_significant_bits_overflows_float16(queue, dtype):
    def overflowing(k, h):
        large = (k & 3) << 15
        direct, staged = np.float16(large), np.float16(np.float32(large))
        return np.float32(direct), np.float32(staged), direct - h, np.isinf(direct), direct > h

    halves = np.array([1, 2, np.inf, 65504, np.inf, 3], np.float16)
    check_results(queue, overflowing, np.arange(6, dtype=dtype), halves)
