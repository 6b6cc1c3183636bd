"""Measures the math functions of a device against the C library's long double ones."""

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import crossqueue as xq

Floats = NDArray[Any]


@xq.kernel
def _exponentials(i: int, x: Any, y: Any, out: Any) -> None:
    out[0, i] = math.exp(x[0, i])
    out[1, i] = math.exp2(x[1, i])
    out[2, i] = math.expm1(x[2, i])
    out[3, i] = math.log(x[3, i])
    out[4, i] = math.log2(x[4, i])
    out[5, i] = math.log10(x[5, i])
    out[6, i] = math.log1p(x[6, i])
    out[7, i] = math.pow(x[7, i], y[7, i])


@xq.kernel
def _circular(i: int, x: Any, y: Any, out: Any) -> None:
    out[0, i] = math.sin(x[0, i])
    out[1, i] = math.cos(x[1, i])
    out[2, i] = math.tan(x[2, i])
    out[3, i] = math.asin(x[3, i])
    out[4, i] = math.acos(x[4, i])
    out[5, i] = math.atan(x[5, i])
    out[6, i] = math.atan2(x[6, i], y[6, i])


@xq.kernel
def _hyperbolic(i: int, x: Any, y: Any, out: Any) -> None:
    out[0, i] = math.sinh(x[0, i])
    out[1, i] = math.cosh(x[1, i])
    out[2, i] = math.tanh(x[2, i])
    out[3, i] = math.asinh(x[3, i])
    out[4, i] = math.acosh(x[4, i])
    out[5, i] = math.atanh(x[5, i])


@xq.kernel
def _algebraic(i: int, x: Any, y: Any, out: Any) -> None:
    out[0, i] = math.sqrt(x[0, i])
    out[1, i] = math.cbrt(x[1, i])
    out[2, i] = math.hypot(x[2, i], y[2, i])
    out[3, i] = math.fmod(x[3, i], y[3, i])


@xq.kernel
def _special(i: int, x: Any, y: Any, out: Any) -> None:
    out[0, i] = math.erf(x[0, i])
    out[1, i] = math.erfc(x[1, i])
    out[2, i] = math.gamma(x[2, i])
    out[3, i] = math.lgamma(x[3, i])


class _LongDouble(ctypes.c_longdouble):
    """ctypes would round a result of the base class to a Python float."""


def _from_libm(name: str) -> Callable[[Floats], Floats]:
    def evaluate(values: Floats) -> Floats:
        function = ctypes.CDLL("libm.so.6")[name]
        function.argtypes, function.restype = [ctypes.c_longdouble], _LongDouble
        results = [bytes(function(value)) for value in values.astype(float).tolist()]
        return np.frombuffer(b"".join(results), np.longdouble)

    return evaluate


class Case(NamedTuple):
    """A function, with the places where errors are likeliest."""

    name: str
    reference: Callable[..., Floats]
    spans: tuple[tuple[float, float], ...] = ((-2, 2),)
    points: tuple[float, ...] = (0, 1, -1)


_GROWTH = ((-1, 1), (-20, 20), (-110, 110), (-750, 750))
_LOGARITHM = ((0.5, 2), (0, 100))
_TURNS = ((-4, 4), (-100, 100), (1e4, 3e5), (1e11, 3e12))
# The last three lie unusually near a multiple of pi / 2: two as float32, and one as float64.
_QUARTERS = (
    *(n * math.pi / 2 for n in (1, 2, 3, 4, 29, 1001, 58285)),
    *(252.89820861816406, 16367173 * 2.0**72, 6381956970095103 * 2.0**797),
)
_UNIT = ((-1, 1),), (0, 0.5, -0.5, 1, -1)
_GAMMA = ((-6, 6), (-45, 45), (-190, 175))
_GAMMA_POINTS = (0, 1, 2, -1, -2, -7, -12, -17, -24, -25, -41, -180, 20, 24)
_LGAMMA_ZEROS = (
    *(-2.4570247382208006, -2.7476826467274127, -3.14358088834998, -3.955294284858598),
    *(-4.039361839740537, -4.991544640560048, -5.0082181683225935, -5.998607480080875),
)

FAMILIES = {
    "exponential": (
        _exponentials,
        [
            Case("exp", np.exp, _GROWTH, (0, 88.72283905206835, 709.782712893384)),
            Case("exp2", np.exp2, ((-1, 1), (-160, 160), (-1100, 1100)), (0, 128, 1024)),
            Case("expm1", np.expm1, _GROWTH, (0, 88.72283905206835, 709.782712893384)),
            Case("log", np.log, _LOGARITHM),
            Case("log2", np.log2, _LOGARITHM),
            Case("log10", np.log10, _LOGARITHM),
            Case("log1p", np.log1p, ((-1, 1), (0, 100))),
            Case("pow", np.power, ((0.5, 2), (-10, 100))),
        ],
    ),
    "circular": (
        _circular,
        [
            Case("sin", np.sin, _TURNS, _QUARTERS),
            Case("cos", np.cos, _TURNS, _QUARTERS),
            Case("tan", np.tan, _TURNS, _QUARTERS),
            Case("asin", np.arcsin, *_UNIT),
            Case("acos", np.arccos, *_UNIT),
            Case("atan", np.arctan),
            Case("atan2", np.arctan2),
        ],
    ),
    "hyperbolic": (
        _hyperbolic,
        [
            Case("sinh", np.sinh, _GROWTH, (0, 1, 89.41598623262831, 710.4758600739439)),
            Case("cosh", np.cosh, _GROWTH, (0, 1, 89.41598623262831, 710.4758600739439)),
            Case("tanh", np.tanh, _GROWTH[:2]),
            Case("asinh", np.arcsinh),
            Case("acosh", np.arccosh, ((1, 3),)),
            Case("atanh", np.arctanh, *_UNIT),
        ],
    ),
    "algebraic": (
        _algebraic,
        [
            Case("sqrt", np.sqrt, _LOGARITHM),
            Case("cbrt", np.cbrt, ((-8, 8),)),
            Case("hypot", np.hypot),
            Case("fmod", np.fmod, ((-2, 2), (-1e9, 1e9))),
        ],
    ),
    "special": (
        _special,
        [
            Case("erf", _from_libm("erfl"), ((-1.5, 1.5), (-7, 7))),
            Case("erfc", _from_libm("erfcl"), ((-2, 2), (-7, 11), (0, 28))),
            Case("gamma", _from_libm("tgammal"), _GAMMA, _GAMMA_POINTS),
            Case("lgamma", _from_libm("lgammal"), _GAMMA, _GAMMA_POINTS + _LGAMMA_ZEROS),
        ],
    ),
}


class Worst(NamedTuple):
    """A function's largest error in ULP, which is infinite for a wrong special value."""

    name: str
    ulps: float
    arguments: tuple[float, ...]
    result: float
    expected: float


def _special_values(dtype: Any) -> Floats:
    limits = np.finfo(dtype)
    extremes = [limits.smallest_subnormal, limits.tiny, limits.max, np.inf]
    positive = np.array([0, 0.5, 1, 2, 3, 2.0**limits.nmant + 1, *extremes], dtype)
    return np.concatenate([positive, -positive, [np.nan]], dtype=dtype)


def _samples(case: Case, dtype: Any, count: int, random: np.random.Generator) -> Floats:
    """Mix random bits, even spreads over the spans, and approaches to the points."""
    limits, share = np.finfo(dtype), count // 4
    points = np.array(case.points, dtype)
    neighbours = [points + steps * np.spacing(points) for steps in range(-2, 3)]
    bits = np.frombuffer(random.bytes(share * limits.bits // 8), dtype)
    offsets = random.choice([-1, 1], share) * 2 ** random.uniform(-limits.nmant, 0, share)
    centres = random.choice(points, share)
    approaches = centres + offsets * np.where(centres == 0, 1, centres)
    low, high = random.choice(np.array(case.spans), count).T
    parts = [*neighbours, bits, approaches, random.uniform(low, high)]
    return np.concatenate(parts, dtype=dtype)[:count]


def _arguments(case: Case, dtype: Any, count: int, random: np.random.Generator) -> Floats:
    """Give two rows of arguments, which start with every pair of special values."""
    x = _samples(case, dtype, count, random)
    y = random.permutation(_samples(case, dtype, count, random))
    if case.name == "pow":  # Aim results at the whole range of the type, some from whole powers.
        reach = 1.2 * np.finfo(dtype).maxexp
        y[::2] = (random.uniform(-reach, reach, count) / np.log2(abs(x)))[::2]
        y[::4] = np.rint(y[::4])
    else:  # Random bits seldom give two numbers of one size.
        y[::3] = (x * random.uniform(-4, 4, count))[::3]
    specials = np.reshape(np.meshgrid(*[_special_values(dtype)] * 2), (2, -1))
    rows = np.concatenate([specials, [x, y]], axis=1)
    return np.where(np.isnan(rows), dtype(np.nan), rows)  # C leaves signalling NaNs unspecified.


def ulp_errors(results: Floats, exact: Floats) -> Floats:
    """Give each error in units of the last place of the exact value, in the results' type."""
    limits = np.finfo(results.dtype)
    # An overflow counts as the power of two that follows the largest number.
    beyond = np.ldexp(np.longdouble(1), limits.maxexp)
    got, wanted = (
        np.clip(side.astype(np.longdouble), -beyond, beyond) for side in (results, exact)
    )
    _, exponent = np.frexp(np.clip(abs(wanted), limits.tiny, limits.max))
    errors = np.ldexp(abs(got - wanted), limits.nmant + 1 - exponent)
    wrong = np.signbit(results) != np.signbit(exact)
    wrong |= ((exact == 0) | np.isinf(exact)) & (results != exact)
    errors = np.where(wrong | np.isnan(errors), np.inf, errors)
    return np.where(np.isnan(results) & np.isnan(exact), 0, errors)


def measure(queue: Any, family: str, dtype: Any, count: int, seed: int = 0) -> Iterator[Worst]:
    """Run a family's functions on `count` samples each, and on the special values."""
    kernel, cases = FAMILIES[family]
    random = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        x, y = np.stack([_arguments(case, dtype, count, random) for case in cases], axis=1)
    out = queue.empty(x.shape, dtype)
    queue.parallel_for(x.shape[1], kernel, queue.array(x), queue.array(y), out)
    for case, results, *rows in zip(cases, out.numpy(), x, y, strict=True):
        rows = rows[: getattr(case.reference, "nin", 1)]
        with np.errstate(all="ignore"):
            exact = case.reference(*(row.astype(np.longdouble) for row in rows))
            errors = ulp_errors(results, exact)
        at = errors.argmax()
        arguments = tuple(float(row[at]) for row in rows)
        yield Worst(case.name, float(errors[at]), arguments, float(results[at]), float(exact[at]))
