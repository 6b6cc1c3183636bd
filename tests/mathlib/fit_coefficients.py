"""Write the math library's coefficients.py. It needs mpmath.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to minimax, of
the lowest degree that meets its tolerance. Coefficients are rounded from the constant term up, and
the others are fitted again after each, so that they make up for its rounding.
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[2] / "core/crossqueue/language/mathlib/coefficients.py"
NODES = 120
mp.mp.prec = 500


def split(value, kind, count):
    """Give floats that add up to a value, the largest first."""
    parts = []
    for _ in range(count):
        parts.append(kind(float(value - mp.fsum(map(float, parts)))))
    return tuple(parts)


def fit(kind, function, low, high, weight, tolerance, pairs=0):
    """Give coefficients, the highest power's first, with weight * |error| under the tolerance.

    The tolerance is in units of the type's epsilon. The lowest `pairs` coefficients are pairs.
    """
    tolerance *= float(np.finfo(kind).eps)
    low, high = mp.mpf(low), mp.mpf(high)
    angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
    xs = [(low + high) / 2 + (high - low) / 2 * mp.cos(angle) for angle in angles]
    nodes = [(x, function(x), weight(x)) for x in xs]
    moments = [mp.fsum(w * w * x**k for x, _, w in nodes) for k in range(80)]
    targets = [mp.fsum(w * w * y * x**k for x, y, w in nodes) for k in range(40)]

    def solve(count, fixed):
        free = range(len(fixed), count)
        matrix = mp.matrix([[moments[i + j] for j in free] for i in free])
        rest = [targets[i] - mp.fdot(fixed, moments[i:]) for i in free]
        return [*fixed, *mp.lu_solve(matrix, rest)]

    def error(terms):
        return max(
            abs(w * (mp.fsum(c * x**k for k, c in enumerate(terms)) - y)) for x, y, w in nodes
        )

    count = next(n for n in range(2, 40) if error(solve(n, [])) < tolerance)
    fixed, rounded = [], []
    for power in range(count):
        parts = split(solve(count, fixed)[power], kind, 2 if power < pairs else 1)
        fixed.append(mp.fsum(map(float, parts)))
        rounded.insert(0, parts if power < pairs else parts[0])
    if pairs:
        return tuple(rounded[:-pairs]), tuple(rounded[-pairs:])
    return tuple(rounded)


def odd_tail(function):
    """Give P, where function(x) = x + x**3 * P(x**2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def tables(kind):
    """Yield each table's name, meaning and contents for one type."""
    wide = kind is np.float64
    eps = float(np.finfo(kind).eps)
    root2 = mp.sqrt(2)
    log_end = ((root2 - 1) / (root2 + 1)) ** 2 * 1.001

    def same(x):
        return x

    def square(x):
        return x * x

    def one(x):
        return 1

    def log_base(base):
        # The first part has so few bits that its product with any exponent is exact.
        unit = 2 ** (32 if wide else 16)
        coarse = mp.nint(mp.log(2, base) * unit) / unit
        two = kind(float(coarse)), kind(float(mp.log(2, base) - coarse))
        return two + split(1 / mp.log(base), kind, 2)

    yield "LN2", "In two parts.", split(mp.log(2), kind, 2)
    yield "HALF_PI", "In three parts.", split(mp.pi / 2, kind, 3)
    yield "TWO_THIRDS", "In two parts.", split(mp.mpf(2) / 3, kind, 2)
    yield "BASE_10", "log10(2) and log10(e), each in two parts.", log_base(10)
    yield "BASE_2", "log2(2) and log2(e), each in two parts.", log_base(2)
    bits, count = (48, 24) if wide else (20, 10)
    with mp.workprec(bits * (count + 2)):
        digits = [int(2 / mp.pi * 2 ** (bits * (n + 1))) % 2**bits for n in range(count)]
    meaning = "Its digits in base 2**20 or 2**48, each over the base."
    yield "TWO_OVER_PI", meaning, tuple(kind(digit / 2**bits) for digit in digits)

    def exp(r):
        return (mp.expm1(r) - r) / r**2

    def exp2(r):
        return (2**r - 1) / r

    yield "EXP", "exp(r) = 1 + r + r**2 P(r)", fit(kind, exp, -0.35, 0.35, abs, 0.2)
    yield "EXP2", "2**r = 1 + r P(r)", fit(kind, exp2, -0.5, 0.5, abs, 0.2)
    yield "SINH", "sinh(x) = x + x**3 P(x**2)", fit(kind, odd_tail(mp.sinh), 0, 1, same, 0.3)

    def log(z):
        return 2 * odd_tail(mp.atanh)(z)

    def log_fine(z):
        return (log(z) - mp.mpf(2) / 3) / z

    yield "LOG", "2 atanh(s) = 2s + s**3 P(s**2)", fit(kind, log, 0, log_end, same, 0.1)
    fine = fit(kind, log_fine, 0, log_end, square, 1e-4 if wide else 1e-3)
    yield "LOG_FINE", "2 atanh(s) = 2s + 2/3 s**3 + s**5 P(s**2)", fine
    yield "CBRT", "cbrt(m) to half the digits", fit(kind, mp.cbrt, 0.7, 1.42, one, eps**-0.5 / 8)

    def cos(z):
        return (mp.cos(mp.sqrt(z)) - 1) / z

    def sinc(z):
        return mp.sincpi(mp.sqrt(z))

    yield "SIN", "sin(r) = r + r**3 P(r**2)", fit(kind, odd_tail(mp.sin), 0, 0.63, same, 0.2)
    yield "COS", "cos(r) = 1 + r**2 P(r**2)", fit(kind, cos, 0, 0.63, same, 0.2)
    yield "TAN", "tan(r) = r + r**3 P(r**2)", fit(kind, odd_tail(mp.tan), 0, 0.63, same, 0.2)
    yield "ASIN", "asin(s) = s + s**3 P(s**2)", fit(kind, odd_tail(mp.asin), 0, 0.25, same, 0.1)
    yield "ATAN", "atan(q) = q + q**3 P(q**2)", fit(kind, odd_tail(mp.atan), 0, 1, same, 0.2)
    yield "SINC", "sin(pi d) = pi d P(d**2)", fit(kind, sinc, 0, 0.25, one, 1)

    def erf(z):
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1

    def erf_far(t):
        return mp.log(mp.erfc(1 + t))

    def erf_weight(t):
        return mp.erfc(1 + t) + 100 * eps

    def erfc(t):
        a = 3 * (1 + t) / (1 - t)
        return ((1 + 2 * a) * mp.erfc(a) * mp.exp(a * a) - 1) / ((1 + t) / 2)

    yield "ERF", "erf(x) = x + x P(x**2)", fit(kind, erf, 0, 1, one, 0.3)
    far = fit(kind, erf_far, 0, 5 if wide else 3, erf_weight, 0.2)
    yield "ERF_FAR", "erfc(1 + t) = exp(P(t))", far
    scaled = fit(kind, erfc, -1, 0.81 if wide else 0.55, lambda t: (1 + t) / 2, 0.15)
    yield "ERFC", "(1 + 2a) erfc(a) exp(a**2) = 1 + u P(2u - 1), where u = a / (a + 3)", scaled

    def gamma(d):
        return (mp.rgamma(1 + d) - 1) / d

    meaning = "1 / gamma(1 + d) = 1 + d P(d). The last coefficients are apart, and in two parts."
    yield "GAMMA", meaning, fit(kind, gamma, -0.5, 0.5, abs, 0.05, pairs=2)
    fine = fit(kind, gamma, -0.5, 0.5, abs, eps / 16, pairs=17 if wide else 10)
    yield "GAMMA_FINE", "The same, to twice the digits.", fine


def show(value):
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    return str(value)


def wrap(table):
    return textwrap.wrap(f"{show(table)},", 100, initial_indent=" " * 4, subsequent_indent=" " * 5)


def main():
    lines = [
        '"""Constants and polynomials, written by tests/mathlib/fit_coefficients.py.',
        "",
        "Each is a pair: float32's, then float64's. A polynomial starts with its highest power.",
        '"""',
        "",
        "# fmt: off",
    ]
    both = zip(tables(np.float32), tables(np.float64), strict=True)
    for (name, meaning, narrow), (_, _, wide) in both:
        lines += ["", f"# {meaning}", f"{name} = (", *wrap(narrow), *wrap(wide), ")"]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
