"""Each math function is within 4 ULP, and gives C's answers for special values."""

import math

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._accuracy import FAMILIES, measure

TYPES = [np.float32, pytest.param(np.float64, marks=pytest.mark.needs("fp64"))]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_worst_errors(queue, family, dtype):
    worst = list(measure(queue, family, dtype, 1000))
    assert [row for row in worst if row.ulps > (0 if row.name == "fmod" else 4)] == []


@xq.kernel
def landmarks(i, x, out):
    zero, one = x[0], x[1]
    out[0] = math.exp(zero)
    out[1] = math.cos(zero)
    out[2] = math.cosh(zero)
    out[3] = math.erfc(zero)
    out[4] = math.tanh(50 * one)
    out[5] = math.erf(50 * one)


@pytest.mark.parametrize("dtype", TYPES)
def test_limits_are_exactly_one(queue, dtype):
    out = queue.zeros(6, dtype)
    queue.parallel_for(1, landmarks, queue.array(np.array([0, 1], dtype)), out)
    assert out.numpy().tolist() == [1] * 6


@pytest.mark.parametrize("dtype", TYPES)
def test_so_many_calls_that_they_are_not_inlined(queue, dtype):
    @xq.func
    def ripple(v, turns):
        for k in range(turns):
            v = (v * v + 0.5) / (1 + abs(v)) - (v + 0.125) * 0.75 * (v - 1.5) / (v * v + 2) + k
            v = (v - 0.5) * (v + 0.25) / (3 + v * v) - (v + 1) / (abs(v) + 7) if v > 0.5 else -v
        return math.cos(v)

    @xq.kernel
    def waves(i, y, x, steps: xq.Const):
        for k in steps:
            if i % 3:
                y[i, k] = math.sin(x[i] + k) + ripple(x[i], i % 4) + math.sin(x[0]) + x[i] ** x[k]

    x, steps = np.linspace(0.1, 2, 37, dtype=dtype), tuple(range(16))
    y, expected = queue.zeros((37, 16), dtype), np.zeros((37, 16))
    queue.parallel_for(37, waves, y, queue.array(x), steps)
    for i in range(37):
        waves.function(i, expected, x, steps)
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-5)
