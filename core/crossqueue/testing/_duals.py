"""Forward-mode differentiation with dual numbers, for kernels that are run as plain Python.

`namespace` stands in for the modules that a kernel names. It shares no code with the compiler.
"""

import itertools
import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

_MARGIN = 1e-7


class IllConditioned(Exception):
    """Rounding could change the answer, so these data can judge nothing."""


def _binary(rule: Callable[["Dual", "Dual"], Any]) -> tuple[Any, Any]:
    """Make an operator and its reflection, which leave arrays to NumPy."""

    def method(a: Any, b: Any) -> Any:
        return NotImplemented if isinstance(b, np.ndarray) else rule(lift(a), lift(b))

    return method, lambda a, b: method(lift(b), a) if np.isscalar(b) else NotImplemented


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    def rule(a: "Dual", b: "Dual") -> bool:
        if a is not b:
            _keep_off(a - b, 0)
        return bool(compare(a.value, b.value))

    return _binary(rule)[0]


def _power(a: "Dual", b: "Dual") -> "Dual":
    value = a.value**b.value
    slope = b.value * a.value ** (b.value - 1) * a.slope
    return Dual(value, slope + value * np.log(a.value) * b.slope if b.varies else slope)


class Dual:
    """A number, and its derivatives by every input. A constant's `slope` is a plain zero."""

    def __init__(self, value: Any, slope: Any = 0.0) -> None:
        self.value, self.slope = np.float64(value), slope

    @property
    def varies(self) -> bool:
        return isinstance(self.slope, np.ndarray)

    __add__, __radd__ = _binary(lambda a, b: Dual(a.value + b.value, a.slope + b.slope))
    __sub__, __rsub__ = _binary(lambda a, b: Dual(a.value - b.value, a.slope - b.slope))
    __mul__, __rmul__ = _binary(
        lambda a, b: Dual(a.value * b.value, a.slope * b.value + a.value * b.slope)
    )
    __truediv__, __rtruediv__ = _binary(
        lambda a, b: Dual(a.value / b.value, (a.slope - a.value / b.value * b.slope) / b.value)
    )
    __floordiv__, __rfloordiv__ = _binary(lambda a, b: _stepped(np.floor, a / b))
    __mod__, __rmod__ = _binary(lambda a, b: a - a // b * b)
    __pow__, __rpow__ = _binary(_power)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.slope)

    def __abs__(self) -> "Dual":
        return -self if self < 0 else self

    def __int__(self) -> int:
        return int(_stepped(np.trunc, self).value)


def lift(number: Any) -> Dual:
    return number if isinstance(number, Dual) else Dual(number)


def _keep_off(number: Dual, kink: float) -> None:
    if number.varies and abs(number.value - kink) < _MARGIN:
        raise IllConditioned(f"{number.value} is at a kink")


def _stepped(step: Callable[[Any], Any], number: Dual) -> Dual:
    _keep_off(number, np.rint(2 * number.value) / 2)
    return Dual(step(number.value))


def _digamma(v: float) -> float:
    """The asymptotic series, after the recurrence has taken a positive `v` beyond 30."""
    far = v + 30
    series = sum(c / far ** (2 * k) for k, c in enumerate([1 / 12, -1 / 120, 1 / 252, -1 / 240], 1))
    return math.log(far) - 0.5 / far - series - sum(1 / (v + k) for k in range(30))


def _atan2(a: Dual, b: Dual) -> Dual:
    if b < 0:
        _keep_off(a, 0)
    slope = (b.value * a.slope - a.value * b.slope) / (a.value**2 + b.value**2)
    return Dual(np.arctan2(a.value, b.value), slope)


def _smooth(function: Any, derivative: Callable[[Any], Any]) -> Callable[[Dual], Dual]:
    return lambda a: Dual(function(a.value), derivative(a.value) * a.slope)


_sqrt = _smooth(np.sqrt, lambda v: 0.5 / np.sqrt(v))
_exp = _smooth(np.exp, np.exp)
_log = _smooth(np.log, lambda v: 1 / v)
_RULES: dict[str, Callable[..., Any]] = {
    "sqrt": _sqrt,
    "cbrt": _smooth(np.cbrt, lambda v: np.cbrt(v) / (3 * v)),
    "exp": _exp,
    "exp2": lambda a: 2.0**a,
    "expm1": _smooth(np.expm1, np.exp),
    "log": _log,
    "log2": lambda a: _log(a) / math.log(2),
    "log10": lambda a: _log(a) / math.log(10),
    "log1p": _smooth(np.log1p, lambda v: 1 / (1 + v)),
    "sin": _smooth(np.sin, np.cos),
    "cos": _smooth(np.cos, lambda v: -np.sin(v)),
    "tan": _smooth(np.tan, lambda v: np.cos(v) ** -2),
    "sinh": _smooth(np.sinh, np.cosh),
    "cosh": _smooth(np.cosh, np.sinh),
    "tanh": _smooth(np.tanh, lambda v: np.cosh(v) ** -2),
    "asin": _smooth(np.arcsin, lambda v: (1 - v * v) ** -0.5),
    "acos": _smooth(np.arccos, lambda v: -((1 - v * v) ** -0.5)),
    "atan": _smooth(np.arctan, lambda v: 1 / (1 + v * v)),
    "asinh": _smooth(np.arcsinh, lambda v: (v * v + 1) ** -0.5),
    "acosh": _smooth(np.arccosh, lambda v: (v * v - 1) ** -0.5),
    "atanh": _smooth(np.arctanh, lambda v: 1 / (1 - v * v)),
    "erf": _smooth(math.erf, lambda v: 2 * np.exp(-v * v) / math.sqrt(math.pi)),
    "erfc": _smooth(math.erfc, lambda v: -2 * np.exp(-v * v) / math.sqrt(math.pi)),
    "gamma": _smooth(math.gamma, lambda v: math.gamma(v) * _digamma(v)),
    "lgamma": _smooth(math.lgamma, _digamma),
    "degrees": lambda a: a * (180 / math.pi),
    "radians": lambda a: a * (math.pi / 180),
    "square": lambda a: a * a,
    "fabs": abs,
    "sign": lambda a: Dual(int(a > 0) - int(a < 0)),
    "floor": lambda a: _stepped(np.floor, a),
    "ceil": lambda a: _stepped(np.ceil, a),
    "trunc": lambda a: _stepped(np.trunc, a),
    "rint": lambda a: _stepped(np.rint, a),
    "modf": lambda a: (a - int(a), Dual(int(a))),
    "ldexp": lambda a, b: a * 2.0**b,
    "fmod": lambda a, b: a - int(a / b) * b,
    "copysign": lambda a, b: -abs(a) if b < 0 else abs(a),
    "pow": _power,
    "divide": operator.truediv,
    "hypot": lambda a, b: _sqrt(a * a + b * b),
    "atan2": _atan2,
    "logaddexp": lambda a, b: _log(_exp(a) + _exp(b)),
    "minimum": min,
    "maximum": max,
    "fmin": min,
    "fmax": max,
    "clip": lambda a, low, high: min(max(a, low), high),
    "fma": lambda a, b, c: a * b + c,
}


def _elementwise(rule: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if any(isinstance(each, np.ndarray) for each in operands):
            return np.frompyfunc(apply, len(operands), 1)(*operands)
        return rule(*map(lift, operands))

    return apply


class _Sum:
    def __init__(self, out: Any, op: str) -> None:
        assert op == "sum"
        self._out = out
        out[0] = 0.0

    def combine(self, value: Any) -> None:
        self._out[0] += value


def _atomic_add(array: Any, index: Any, value: Any) -> None:
    array[index] += value


def _parallel_for(size: Any, kernel: Callable[..., None], *arguments: Any) -> None:
    axes = size if isinstance(size, tuple) else (size,)
    for index in itertools.product(*(a if isinstance(a, range) else range(a) for a in axes)):
        kernel(index if isinstance(size, tuple) else index[0], *arguments)


def namespace() -> dict[str, Any]:
    """Give `math`, `np`, `xp`, `xq` and a queue `q`, for object arrays of dual numbers."""
    functions = {name: _elementwise(rule) for name, rule in _RULES.items()}
    numpy = SimpleNamespace(
        **functions,
        float64=object,
        array=lambda items: np.array(items, object),
        zeros=lambda shape: np.full(shape, 0.0, object),
        where=np.frompyfunc(lambda test, a, b: a if test else b, 3, 1),
        dot=np.dot,
        outer=np.outer,
        roll=np.roll,
        cumsum=np.cumsum,
        linalg=SimpleNamespace(norm=lambda v: _sqrt(lift(v @ v))),
    )
    crossqueue = SimpleNamespace(
        kernel=lambda function: function,
        func=lambda function: function,
        fma=functions["fma"],
        private_array=np.empty,
        atomic_add=_atomic_add,
        Reduction=_Sum,
    )
    queue = SimpleNamespace(parallel_for=_parallel_for)
    return {"math": numpy, "np": numpy, "xp": np, "xq": crossqueue, "q": queue}
