"""The CPU benchmark's kernels, for Numba. Its literals are float64 unless they are told."""

import functools
import math

import numba
import numpy as np
from numba import float32, prange


def triad(a, b, c, scale):
    for i in prange(a.size):
        a[i] = b[i] + scale * c[i]


def dot(out, x, y):
    total = float32(0)
    for i in prange(x.size):
        total += x[i] * y[i]
    out[0] = total


def stencil(out, u):
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            around = u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            out[i, j] = float32(0.2) * around


def functions(out, x):
    for i in prange(x.size):
        out[i] = math.exp(x[i]) * math.log(x[i]) + math.sin(x[i])


@numba.njit(inline="always")
def normal_cdf(x):
    return float32(0.5) + float32(0.5) * math.erf(x * float32(0.7071067811865476))


def black_scholes(call, price, strike, years, rate, volatility):
    for i in prange(call.size):
        spread = volatility * math.sqrt(years[i])
        drift = rate + float32(0.5) * volatility * volatility
        d1 = (math.log(price[i] / strike[i]) + drift * years[i]) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        call[i] = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)


def mandelbrot(out, limit):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            cx = -2.0 + 3.0 * j / out.shape[1]
            cy = -1.5 + 3.0 * i / out.shape[0]
            x = y = 0.0
            count = 0
            while count < limit and x * x + y * y <= 4.0:
                x, y = x * x - y * y + cx, 2.0 * x * y + cy
                count += 1
            out[i, j] = count


@functools.cache
def compiled(name, fastmath):
    return numba.njit(parallel=True, fastmath=fastmath)(globals()[name])


def prepare(fastmath, name, out, *inputs):
    """Give a function that runs one kernel, or None where Numba cannot say it."""
    if name not in globals():
        return None
    kernel = compiled(name, fastmath)
    arguments = [np.float32(value) if isinstance(value, float) else value for value in inputs]
    if name != "mandelbrot":
        return lambda: kernel(out, *arguments)

    def balanced():
        # Numba's manual advises small chunks where iterations differ in cost.
        with numba.parallel_chunksize(4):
            kernel(out, *arguments)

    return balanced
