"""Arguments that random samples never meet, and the measure of error itself."""

import math
from fractions import Fraction

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._accuracy import ulp_errors


@xq.kernel
def circular(i, x, out):
    out[0, i] = math.sin(x[i])
    out[1, i] = math.cos(x[i])
    out[2, i] = math.tan(x[i])


def half_pi(bits):
    """Sum Euler's series, 1 + 1/3 (1 + 2/5 (1 + ...)), of which each term adds a bit."""
    total = 0
    for n in range(bits, 0, -1):
        total = 2**bits + total * n // (2 * n + 1)
    return Fraction(total, 2**bits)


def nearest_to_quarter_turns(dtype):
    """Give the closest numbers of each exponent, which a continued fraction's denominators are."""
    limits, quarter = np.finfo(dtype), half_pi(1400)
    digits = limits.nmant + 1
    for exponent in range(-digits, limits.maxexp - digits + 1):
        above, below = (Fraction(2) ** exponent / quarter % 1).as_integer_ratio()
        earlier, mantissa = 0, 1
        while mantissa < 2**digits:
            yield math.ldexp(mantissa, exponent)
            whole, rest = divmod(below, above)
            earlier, mantissa, above, below = mantissa, whole * mantissa + earlier, rest, above


@pytest.mark.needs("native_code")
@pytest.mark.parametrize(
    ("dtype", "closest"),
    [(np.float32, 1.7e-9), pytest.param(np.float64, 4.7e-19, marks=pytest.mark.needs("fp64"))],
)
def test_the_numbers_nearest_to_multiples_of_half_pi(queue, dtype, closest):
    x = np.fromiter(nearest_to_quarter_turns(dtype), dtype)
    exact = np.array([function(x.astype(np.longdouble)) for function in (np.sin, np.cos, np.tan)])
    assert abs(exact[1]).min() < closest
    out = queue.empty(exact.shape, dtype)
    queue.parallel_for(len(x), circular, queue.array(x), out)
    assert ulp_errors(out.numpy(), exact).max() <= 4


def test_the_measure_of_error():
    largest = float(np.finfo(np.float32).max)
    cases = [
        (1 + 3 * 2**-23, 1, 3),
        (1, 1 - 2**-25, 0.5),
        (2**-149, 3 * 2**-149, 2),
        (math.inf, largest, 1),
        (math.inf, 1e300, 0),
        (math.nan, math.nan, 0),
        (-0.0, 0.0, math.inf),
        (2**-149, 0.0, math.inf),
        (largest, math.inf, math.inf),
        (math.nan, 1, math.inf),
        (1, math.nan, math.inf),
    ]
    results, exact, errors = np.array(cases, np.longdouble).T
    assert ulp_errors(results.astype(np.float32), exact).tolist() == errors.tolist()
