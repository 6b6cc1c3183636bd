"""The CPU benchmark's work in NumPy. In float64, these also give the right answers."""

import math

import numpy as np

try:
    from scipy.special import erf
except ImportError:
    erf = np.vectorize(math.erf)


def triad(a, b, c, scale):
    np.multiply(c, scale, out=a)
    a += b


def dot(out, x, y):
    out[0] = x @ y


def stencil(out, u):
    out[1:-1, 1:-1] = 0.2 * (
        u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    )


def functions(out, x):
    np.add(np.exp(x) * np.log(x), np.sin(x), out=out)


def normal_cdf(x):
    return 0.5 + 0.5 * erf(x * 0.7071067811865476)


def black_scholes(call, price, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility**2) * years) / spread
    call[:] = price * normal_cdf(d1) - strike * np.exp(-rate * years) * normal_cdf(d1 - spread)


def mandelbrot(out, limit):
    i, j = np.indices(out.shape).reshape(2, -1)
    c = (-2 + 3 * j / out.shape[1]) + 1j * (-1.5 + 3 * i / out.shape[0])
    z, places, counts = np.zeros_like(c), np.arange(c.size), out.reshape(-1)
    counts[:] = limit
    for count in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        if not inside.all():
            counts[places[~inside]] = count
            z, c, places = z[inside], c[inside], places[inside]
        z = z * z + c


def nbody(pull, x):
    for i in range(len(x)):
        gap = x - x[i]
        square = gap * gap + 0.01
        pull[i] = (gap / (square * np.sqrt(square))).sum()


def product(c, a, b):
    np.matmul(a, b, out=c)


def prepare(name, out, *inputs):
    return lambda: globals()[name](out, *inputs)
