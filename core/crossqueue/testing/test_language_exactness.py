"""Rounding, `fastmath`, sums of 16-bit floats, Python's large ints, and globals that change."""

import dataclasses
import math
import operator
import threading
from fractions import Fraction

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.dtypes import as_dtype
from crossqueue.testing._language import check_kernel, check_results, pairs, run

RANDOM = np.random.default_rng(0)
LARGE = np.array([0, 1, -3, 2**53, 2**53 + 1, -(2**53) - 1, 10**18 + 7, 2**63 - 1, -(2**63)])
FLOATS = ["float32", pytest.param("float64", marks=pytest.mark.needs("fp64"))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_operation_rounds_by_itself(queue, dtype):
    def steps(a, b):
        z = np.complex64(a) * np.complex64(b + 1j)
        return np.sqrt(a * a - a * a), a * b + 1, 1 - a * b, a / b * b - a, np.sqrt(a) / b, z * z

    check_results(queue, steps, *(RANDOM.random((2, 200)) + 0.1).astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
def test_fma_rounds_once(queue, dtype):
    def exactly(a, b, c):
        exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
        close = type(a)(float(exact))
        near = close, *np.nextafter(close, np.array([-np.inf, np.inf], dtype))
        return (min(near, key=lambda v: (abs(Fraction(float(v)) - exact), v.tobytes()[0] & 1)),)

    a, b = (RANDOM.random((2, 300)) + 1).astype(dtype)
    c = np.where(np.arange(300) % 2, -a * b, RANDOM.choice([6e-8, -6e-8, 3], 300)).astype(dtype)
    # The product is halfway between two float16 numbers, and what is added is lost in a float32.
    a[0], b[0], c[0] = 24, 171, -6e-8
    check_results(queue, lambda a, b, c: (xq.fma(a, b, c),), a, b, c, reference=exactly)
    assert [xq.fma(*row) for row in zip(a, b, c, strict=True)] == [
        exactly(*row)[0] for row in zip(a, b, c, strict=True)
    ]


def test_fastmath_stays_within_its_bounds_and_keeps_nan_and_infinity(queue):
    def functions(i, out, x, y):
        a, b = x[i], y[i]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = a / b, np.sqrt(a), b / np.sqrt(a), np.exp(a)
        out[i, 4], out[i, 5], out[i, 6], out[i, 7] = np.log(a), np.log2(a), np.log10(a), np.sin(a)
        out[i, 8], out[i, 9], out[i, 10] = np.cos(a), (a + b) - a, math.isnan(a * b + 1)

    x = np.float32([np.nan, np.inf, -np.inf, 0, -1, *np.linspace(0.01, 3.14, 500)])
    y, exact = np.linspace(1, 9, len(x), dtype="float32"), np.zeros((len(x), 11))
    with np.errstate(all="ignore"):
        for i in range(len(x)):
            functions(i, exact, x.astype(float), y.astype(float))
    out = np.zeros(exact.shape, "float32")
    out, *_ = run(queue, len(x), xq.kernel(functions, fastmath=True), out, x, y)
    np.testing.assert_allclose(out[:, :4], exact[:, :4], rtol=6 * 2.0**-23)
    np.testing.assert_allclose(out[:, 4:], exact[:, 4:], rtol=3 * 2.0**-23, atol=2.0**-20)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_sums_of_16_bit_floats_are_kept_in_float32(queue, name):
    @xq.kernel
    def add_up(i, out, x):
        total, scaled, own, largest = 0.0, 0, x.dtype.type(0), 0.0
        for value in x:
            total += value
            scaled = scaled * 1 + value
            own += value
            largest = max(largest, value)
        out[0], out[1], out[2], out[3] = total, scaled, own, largest * 0.1

    @xq.kernel
    def reduce(i, total, x):
        total.combine(x[i] * np.float32(1.001))

    @xq.kernel
    def in_group(item, out, x):
        out[item.global_id(0)] = xq.group_reduce(x[0] * (4096 if item.global_id(0) == 0 else 1))

    dtype = as_dtype(name)
    ones, stalled = np.ones(5000, dtype), 2048 if name == "float16" else 256
    out, _ = run(queue, 1, add_up, np.zeros(4, "float32"), ones)
    assert out.tolist() == [5000, 5000, stalled, np.float32(ones[0] * 0.1)]
    total = queue.zeros(1, dtype)
    queue.parallel_for(5000, reduce, xq.Reduction(total, "sum"), queue.array(ones))
    assert total.numpy()[0] == dtype.type(5005)
    assert run(queue, xq.NDRange(33, 33), in_group, np.zeros(33, dtype), ones)[0][0] == 4128


def test_pythons_ints_compare_exactly_with_floats(queue):
    def compared(whole, step):
        n = int(whole)
        x = float(n) + float(step)
        orders = n == x, n != x, n < x, n <= x, x < n, x <= n
        return *orders, n > 2.0**53, x < 2**53 + 1, x == 2**64 + 1, x < 10**400, n == complex(x)

    steps = np.float32([0, 1, -2, 0.5, np.inf, np.nan])
    whole = LARGE if queue.device.has("fp64") else np.array([0, -3, 1000])
    check_results(queue, compared, *pairs(whole, steps))


@pytest.mark.needs("fp64")
def test_pythons_ints_divide_with_one_rounding(queue):
    a, b = RANDOM.integers(-(2**63), 2**63, (2, 300)) >> RANDOM.integers(0, 40, (2, 300))
    edges = pairs(LARGE, LARGE[1:])
    inputs = np.append(a, edges[0]), np.append(b, edges[1])
    check_results(queue, lambda a, b: (int(a) / int(b), int(a) / 3, 10**18 / int(b)), *inputs)


@pytest.mark.parametrize(
    "operation", [operator.truediv, operator.floordiv, operator.mod, divmod, operator.lshift]
)
def test_pythons_ints_fail_where_python_raises(queue, operation):
    @xq.kernel
    def apply(i, divisors, n):
        operation(7, int(divisors[i]))
        operation(i, n)

    bad, problem = (-1, "negative count") if operation is operator.lshift else (0, "by zero")
    run(queue, 2, apply, np.array([1, 2]), 3)
    for divisors, n in (([1, bad], 3), ([1, 2], bad)):
        with pytest.raises(xq.KernelError, match=problem):
            run(queue, 2, apply, np.array(divisors), n)


def test_ranges_and_slices_past_two_to_the_63(queue):
    @xq.kernel
    def walk(i, out, bounds):
        start, stop = bounds[i]
        for k in range(start, stop):
            out[i, 0] += 1
            out[i, 1] = k % 2**62
        for _ in range(stop, start, -2):
            out[i, 2] += 1
        for _ in range(2**63 - 1, 2**63 + 2):
            out[i, 3] += 1
        out[i, 4] = (
            len(bounds[:stop]) + 10 * len(bounds[start:]) + 100 * len(bounds[-(2**70) : 2**70])
        )

    bounds = np.uint64([[2**63 + 1, 2**63 + 4], [2**63 - 2, 2**63 + 2], [1, 3], [2**63 + 1, 2]])
    check_kernel(queue, 3, walk, np.zeros((4, 5), int), bounds)


@pytest.mark.needs("fp64")
def test_large_integers_round_as_in_python(queue):
    @xq.kernel
    def rounded(i, out, x):
        out[i] = math.ceil(x[i]), math.floor(x[i]), round(x[i])

    for x in (LARGE[:-2], np.uint64([2**53 + 1, 2**63 + 1025])):
        check_kernel(queue, len(x), rounded, np.zeros((len(x), 3), x.dtype), x)


@pytest.mark.needs("fp64")
def test_rounding_to_digits(queue):
    def digits(x):
        own, single = float(x), np.float32(x)
        return (
            round(x, 2),
            np.round(x, -1),
            round(single, 1),
            round(own, 2),
            round(own, ndigits=-1),
            round(own, 0),
        )

    x = np.array(
        [2.675, 1.005, 0.125, -7.126, 2e-5, -2e-5, 25, 35, 14.999999999999998, 1e22, np.inf]
    )
    check_results(queue, digits, np.append(x, RANDOM.integers(-9999, 9999, 200) / 1000))


def test_clip_takes_the_bounds_that_numpy_takes(queue):
    @xq.kernel
    def clip(i, out, x, low, high):
        out[i] = np.clip(x[i], -5, 300), np.clip(x[i], low, high), np.clip(x[i], 9, 2**70)

    for low, high in ((-5, 300), (8, 1000), (-(2**63), 100)):
        check_kernel(queue, 3, clip, np.zeros((3, 3), int), np.uint8([0, 7, 255]), low, high)


def test_a_whole_power_of_a_complex_number_is_exact(queue):
    @xq.kernel
    def power(i, out, z, count):
        out[i] = z[i] ** count, z[i] ** float(count), z[i] ** complex(count)

    for count in (2, 5, 0, -2):
        z = np.complex64([-1, 1j, -4, 1 + 1j, *[0] * (count >= 0)])
        check_kernel(queue, len(z), power, np.zeros((len(z), 3), z.dtype), z, count)


class Settings:
    step = 0
    gain = 1.0


def test_a_global_that_keeps_changing_keeps_its_meaning(queue):
    settings = Settings()

    @xq.kernel
    def apply(i, out, x):
        # Python works the first out beyond 64 bits, and the compiler needs the next two.
        out[i, 0] = settings.step * 2**70 % 1000003 + i
        out[i, 1] = x[i] * settings.gain if settings.step % 2 else (1, 2, 3)[settings.step % 3]
        out[i, 2] = x[i - settings.step % 4] + (i < settings.step) + math.floor(settings.gain)

    x = np.float32([1, 2, 3, 4])
    for step, gain in [*((n, n / 7) for n in range(9)), (2**65, 0.1), (3, 2), (4, np.float32(3))]:
        settings.step, settings.gain = step, gain
        check_kernel(queue, 4, apply, np.zeros((4, 3), "float32"), x)


def test_a_graph_and_a_held_launch_keep_the_globals_of_their_time(queue):
    @xq.kernel
    def note(i, out, given: xq.Const):
        out[i] = given.step

    settings, gate, out = Settings(), threading.Event(), queue.zeros(6, "int32")
    queue.host_task(gate.wait)
    try:
        for settings.step in range(5):
            queue.parallel_for(1, note, out[settings.step :], settings)
        with queue.record() as graph:
            queue.parallel_for(1, note, out[5:], settings)
        settings.step = 99
    finally:
        gate.set()
    graph.launch()
    assert out.numpy().tolist() == [0, 1, 2, 3, 4, 4]


def test_a_comparison_of_two_objects_sees_a_change(queue):
    options = dataclasses.make_dataclass("Options", ["gain"], unsafe_hash=True)
    now, default = options(1.0), options(1.0)

    @xq.kernel
    def is_default(i, out):
        out[i] = now == default, now != default, now in (None, default)

    for now.gain in (1.0, 3.0, 1.0):
        check_kernel(queue, 1, is_default, np.zeros((1, 3), bool))


def test_a_sum_of_halves_is_known_by_what_it_does(queue):
    @xq.func
    def add_luminance(total, value):
        return total + value

    @xq.kernel
    def add_up(i, out, x):
        helped, stepped, decayed, nearest = 0.0, 0.0, 1.0, 1e30
        for value in x:
            helped = add_luminance(helped, value)
            following = stepped - value
            stepped = following
            decayed = abs(decayed * (value * np.float16(0.9)))
            nearest = value if abs(value - 3) > abs(nearest) + 9 else nearest
        out[:] = helped, stepped, decayed, nearest

    x, plain = np.ones(3000, "float16"), np.zeros(4, "float32")
    with np.errstate(over="ignore"):
        add_up.function(0, plain, x)
    assert run(queue, 1, add_up, np.zeros(4, "float32"), x)[0].tolist() == [3000, -3000, *plain[2:]]


def test_a_changing_global_stays_a_constant_in_min_and_in_a_merge(queue):
    settings = Settings()

    @xq.kernel
    def sized(i, out):
        row = xq.private_array(min(settings.step, 4), "float32")
        out[i] = len(row) + max(settings.step, 1) * 10**20 // 10**19

    @xq.kernel
    def merged(i, x):
        x[i] += settings.step if i else x[i]

    for settings.step in (2, 3, 4, 5, 2):
        assert (
            run(queue, 1, sized, np.zeros(1, int))[0] == min(settings.step, 4) + 10 * settings.step
        )
        check_kernel(queue, 2, merged, np.uint8([5, 5]))
    settings.step = 300
    with pytest.raises(xq.KernelError, match="300 does not fit uint8"):
        run(queue, 2, merged, np.uint8([5, 5]))


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("float64", marks=pytest.mark.needs("fp64"))]
)
def test_a_long_loop_adds_and_multiplies_in_its_order(queue, dtype):
    @xq.kernel
    def fold(out, x):
        total = product = some = x[0]
        for j in range(1, len(x)):
            total += x[j]
        for j in range(1, len(x)):
            product *= x[j]
        for j in range(1, len(x)):
            some = some - x[j] if x[j] > 1 else some
        for j in range(len(x)):
            out[3] += x[j]
        out[0], out[1], out[2] = total, product, some

    x = (1 + np.random.default_rng(0).normal(size=1000) / 50).astype(dtype)
    out, expected = queue.zeros(4, dtype), np.zeros(4, dtype)
    queue.single_task(fold, out, queue.array(x))
    fold.function(expected, x)
    assert out.numpy().tolist() == expected.tolist()
