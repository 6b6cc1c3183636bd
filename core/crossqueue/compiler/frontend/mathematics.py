"""The functions of `math` and `cmath`, and NumPy's scalar functions.

Each is written once, for operands that are converted to a given kind. The three libraries differ
only in how they choose that kind.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from crossqueue.compiler.frontend import arithmetic, functions, kinds, tuples
from crossqueue.compiler.frontend.conversion import (
    condition,
    convert,
    hold,
    make_tuple,
    operand,
    outcome,
    truth,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    TRUE,
    Literal,
    Number,
    Scalar,
    Tuple,
    Value,
    describe,
    is_none,
    number,
)
from crossqueue.language import formulas
from crossqueue.language.kernel import Func

_Step: TypeAlias = Callable[..., Number]
"""Takes the unit, the kind and the operands."""
_Handler: TypeAlias = Callable[..., Value]

_C_NAMES = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "erf", "erfc"),
    *("exp", "exp2", "expm1", "lgamma", "log", "log10", "log1p", "log2", "sin", "sinh", "tan"),
    *("tanh", "tgamma", "atan2", "fmod", "hypot", "pow"),
)
_COMPLEX = {
    "sqrt": formulas.complex_sqrt,
    "exp": formulas.complex_exp,
    "log": formulas.complex_log,
    "sin": formulas.complex_sin,
    "cos": formulas.complex_cos,
}


def _refuse_complex(name: str) -> Refusal:
    return Refusal(
        f"in a kernel, {name}() takes no complex number",
        f"work on its .real and .imag, or use NumPy's or cmath's {', '.join(_COMPLEX)}",
    )


def _named(name: str) -> _Step:
    """Give the step for one of C's functions, or for one of the IR's own."""

    def step(unit: Unit, kind: Kind, *operands: Number) -> Number:
        if kind.is_complex:
            if name not in _COMPLEX:
                raise _refuse_complex(name)
            return arithmetic.through(unit, _COMPLEX[name], kind, *operands)
        if kind.is_integral and name == "fmod":
            return arithmetic.through(unit, formulas.truncated_remainder, kind, *operands)
        if kind.is_integral and len(operands) == 1:
            return convert(unit, operands[0], kind)
        if name in _C_NAMES or name == "fma":
            return arithmetic.library(unit, name, kind, *operands)
        first, *others = (operand(unit, value, kind) for value in operands)
        made = unit.binary(name, first, others[0]) if others else unit.unary(name, first)
        return outcome(unit, made, kind)

    return step


def _formula(formula: Func, integers: bool = False) -> _Step:
    def step(unit: Unit, kind: Kind, *operands: Number) -> Number:
        if kind.is_complex:
            raise _refuse_complex(formula.name)
        if integers and not kind.is_integer:
            raise Refusal(f"{formula.name}() takes integers", "convert them with int(v)")
        return arithmetic.through(unit, formula, kind, *operands)

    return step


def _scaled(factor: float) -> _Step:
    def step(unit: Unit, kind: Kind, value: Number) -> Number:
        return arithmetic.apply(unit, "*", kind, value, Literal(kinds.FLOAT, factor))

    return step


def _numbers(name: str, values: tuple[Value, ...], count: int) -> list[Number]:
    if len(values) != count:
        raise Refusal(
            f"in a kernel, {name}() takes {count} number{'s' * (count > 1)}, not {len(values)}",
            "pass only its operands, and assign the result",
        )
    return [number(value, f"{name}()") for value in values]


def _float_kind(name: str, operands: list[Number]) -> Kind:
    """Give the kind of a `math` function's result, to which integers add nothing."""
    kind = kinds.FLOAT
    for value in operands:
        if value.kind.is_complex:
            raise _refuse_complex(f"math.{name}")
        kind = kinds.join(kind, value.kind) if value.kind.is_float else kind
    return kind


def _math(function: Any, step: _Step, count: int = 1) -> _Handler:
    def handler(unit: Unit, *values: Value) -> Value:
        operands = _numbers(function.__name__, values, count)
        kind = _float_kind(function.__name__, operands)
        folded = arithmetic.fold(function, *operands) if kind.weak else None
        return folded or step(unit, kind, *operands)

    return handler


def _cmath(function: Any) -> _Handler:
    def handler(unit: Unit, z: Value, /) -> Value:
        value = number(z, f"{function.__name__}()")
        kind = kinds.join(kinds.COMPLEX if value.kind.is_integral else value.kind, kinds.COMPLEX)
        return _named(function.__name__)(unit, kind, value)

    return handler


def _numpy(function: Any, step: _Step) -> _Handler:
    def handler(unit: Unit, *values: Value) -> Value:
        operands = _numbers(function.__name__, values, function.nin)
        kind = arithmetic.result_kind(f"{function.__name__}()", function, *operands)
        return arithmetic.fold(function, *operands) or step(unit, kind, *operands)

    return handler


def _log(unit: Unit, x: Value, base: Value | None = None, /) -> Value:
    natural = _math(math.log, _named("log"))
    if base is None:
        return natural(unit, x)
    operands = _numbers("log", (x, base), 2)
    kind = _float_kind("log", operands)
    top, bottom = (number(natural(unit, convert(unit, v, kind)), "log()") for v in operands)
    return arithmetic.binary(unit, "/", top, bottom)


def _hypot(unit: Unit, first: Value, /, *others: Value) -> Value:
    if not others:
        return HANDLERS[math.fabs](unit, first)
    for other in others:
        first = hold(unit, _math(math.hypot, _named("hypot"), 2)(unit, first, other))
    return first


def _to_integer(function: Any, name: str) -> _Handler:
    def handler(unit: Unit, x: Value, /, *digits: Value) -> Value:
        if digits and (function is not round or len(digits) > 1 or not is_none(digits[0])):
            raise Refusal(
                f"in a kernel, {function.__name__}() takes one number",
                "to keep two digits, write np.rint(v * 100) / 100",
            )
        value = number(x, f"{function.__name__}()")
        kind = _float_kind(function.__name__, [value])
        if value.kind.weak and (folded := arithmetic.fold(function, value)):
            return folded
        whole = _named(name)(unit, kind, value) if value.kind.is_float else value
        return convert(unit, whole, kinds.INT)

    return handler


def _classify(name: str, result: Kind) -> _Handler:
    def handler(unit: Unit, x: Value, /) -> Value:
        value = hold(unit, number(x, f"{name}()"))
        if value.kind.is_integral:
            # The answer does not depend on the number, but is no more a constant than it is.
            answer = TRUE if name == "isfinite" else FALSE
            if isinstance(value, Scalar):
                return Scalar(result, condition(unit, answer))
            return convert(unit, answer, result)
        answers = []
        for part in arithmetic.parts(value)[: 1 + value.kind.is_complex]:
            size, limit = arithmetic.unary(unit, "abs", part), Literal(kinds.FLOAT, math.inf)
            op = {"isnan": "ne", "isinf": "eq", "isfinite": "lt"}[name]
            sides = (part, part) if name == "isnan" else (size, limit)
            answers.append(arithmetic.compare(unit, op, *sides))
        return convert(unit, tuples.combine(unit, "and" if op == "lt" else "or", answers), result)

    return handler


def _split(formula: Func, second_is_float: bool) -> _Handler:
    def handler(unit: Unit, x: Value, /) -> Value:
        value = number(x, f"{formula.name}()")
        kind = _float_kind(formula.name, [value])
        pair = unit.call(formula, arithmetic.enter(unit, value, kind))
        assert isinstance(pair, Tuple)
        targets = kind, kind if second_is_float else kinds.INT
        parts = zip(pair.items, targets, strict=True)
        return make_tuple(unit, [arithmetic.leave(unit, part, each) for part, each in parts])

    return handler


def _ldexp(unit: Unit, x: Value, i: Value, /) -> Value:
    value, exponent = _numbers("ldexp", (x, i), 2)
    if not exponent.kind.is_integral:
        raise Refusal(f"ldexp() takes an integer, not {describe(i)}", "convert it with int(v)")
    kind = _float_kind("ldexp", [value])
    operands = arithmetic.enter(unit, value, kind), convert(unit, exponent, kinds.INT)
    return arithmetic.leave(unit, unit.call(formulas.ldexp, *operands), kind)


def _gcd(unit: Unit, a: Value, b: Value, /) -> Value:
    operands = _numbers("gcd", (a, b), 2)
    kind = kinds.INT if all(value.kind.is_integral for value in operands) else kinds.FLOAT
    step = _formula(formulas.gcd, integers=True)
    return (kind is kinds.INT and arithmetic.fold(math.gcd, *operands)) or step(
        unit, kind, *operands
    )


def _operator(symbol: str) -> _Step:
    return lambda unit, kind, left, right: arithmetic.apply(unit, symbol, kind, left, right)


def _sign_operator(symbol: str) -> _Step:
    return lambda unit, kind, value: arithmetic.apply_unary(unit, symbol, kind, value)


def _comparison(op: str) -> _Step:
    return lambda unit, kind, a, b: convert(unit, arithmetic.compare(unit, op, a, b), kind)


def _logical(symbol: str) -> _Step:
    def step(unit: Unit, kind: Kind, left: Number, right: Number = TRUE) -> Number:
        return arithmetic.apply(unit, symbol, kind, truth(unit, left), truth(unit, right))

    return step


def _bound(name: str) -> _Step:
    def step(unit: Unit, kind: Kind, left: Number, right: Number) -> Number:
        if kind.is_bool:
            return arithmetic.apply(unit, "&" if name == "min" else "|", kind, left, right)
        return _named(name)(unit, kind, left, right)

    return step


def _square(unit: Unit, kind: Kind, value: Number) -> Number:
    value = hold(unit, convert(unit, value, kind))
    return arithmetic.apply(unit, "*", kind, value, value)


def _conjugate(unit: Unit, kind: Kind, value: Number) -> Number:
    value = convert(unit, value, kind)
    return functions.conjugate(unit, value) if kind.is_complex else value


def _bitwise_count(unit: Unit, kind: Kind, value: Number) -> Number:
    wide = kinds.INT if value.kind.is_bool else value.kind
    counted = unit.call(formulas.bit_count, arithmetic.enter(unit, value, wide))
    return arithmetic.leave(unit, counted, kind)


def _signbit(unit: Unit, kind: Kind, value: Number) -> Number:
    if value.kind.is_float:
        value = _named("copysign")(unit, value.kind, Literal(kinds.FLOAT, 1.0), value)
    return _comparison("lt")(unit, kind, value, Literal(kinds.INT, 0))


def _clip(unit: Unit, a: Value, a_min: Value, a_max: Value) -> Value:
    value = number(a, "clip()")
    result: Value = convert(unit, value, value.kind.strong)
    for function, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        result = result if is_none(bound) else HANDLERS[function](unit, result, bound)
    return result


def _where(unit: Unit, condition: Value, x: Value, y: Value, /) -> Value:
    chosen = functions.select(unit, condition, number(x, "where()"), number(y, "where()"))
    return convert(unit, chosen, chosen.kind.strong)


def _round(unit: Unit, a: Value, /) -> Value:
    value = number(a, "round()")
    if value.kind.is_integer:
        return convert(unit, value, value.kind.strong)
    return HANDLERS[np.rint](unit, value)


def _part(function: Any, which: int) -> _Handler:
    def handler(unit: Unit, val: Value) -> Value:
        value = number(val, f"{function.__name__}()")
        kind = arithmetic.result_kind(function.__name__, function, value)
        return convert(unit, arithmetic.parts(value)[which], kind)

    return handler


def _angle(function: Any) -> _Handler:
    def handler(unit: Unit, z: Value, /) -> Value:
        value = number(z, "an angle")
        real, imag = arithmetic.parts(
            convert(unit, value, kinds.INT) if value.kind.is_bool else value
        )
        return HANDLERS[function](unit, imag, real)

    return handler


_ROUNDINGS = ("floor", "ceil", "trunc")
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "power": "**", "left_shift": "<<", "right_shift": ">>", "bitwise_and": "&",
    "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip
_COMPARISONS = {
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge",
}  # fmt: skip
_SIGN_OPERATORS = {"negative": "-", "positive": "+", "invert": "~", "absolute": "abs"}
_LOGICAL = {"logical_and": "&", "logical_or": "|", "logical_xor": "^", "logical_not": "^"}

_SHARED: dict[str, _Step] = {
    **{name: _named(name) for name in (*_C_NAMES, "sqrt", "copysign")},
    "fabs": _named("abs"),
    "degrees": _scaled(180 / math.pi),
    "radians": _scaled(math.pi / 180),
}
_NUMPY: dict[str, _Step] = {
    **{name: step for name, step in _SHARED.items() if hasattr(np, name)},
    **{name: _named(name) for name in (*_ROUNDINGS, "rint")},
    **{name: _operator(symbol) for name, symbol in _OPERATORS.items()},
    **{name: _sign_operator(symbol) for name, symbol in _SIGN_OPERATORS.items()},
    **{name: _comparison(op) for name, op in _COMPARISONS.items()},
    **{name: _logical(symbol) for name, symbol in _LOGICAL.items()},
    "rad2deg": _SHARED["degrees"],
    "deg2rad": _SHARED["radians"],
    "minimum": _bound("min"),
    "maximum": _bound("max"),
    "fmin": _formula(formulas.fmin),
    "fmax": _formula(formulas.fmax),
    "sign": _formula(formulas.sign),
    "logaddexp": _formula(formulas.logaddexp),
    "gcd": _formula(formulas.gcd),
    "square": _square,
    "conjugate": _conjugate,
    "signbit": _signbit,
    "bitwise_count": _bitwise_count,
}
_ARITIES = {"atan2": 2, "fmod": 2, "pow": 2, "copysign": 2}
_CLASSES = ("isnan", "isinf", "isfinite")

HANDLERS: dict[Any, _Handler] = {
    **{
        function: _math(function, step, _ARITIES.get(name, 1))
        for name, step in _SHARED.items()
        for function in [getattr(math, "gamma" if name == "tgamma" else name)]
    },
    **{getattr(math, name): _to_integer(getattr(math, name), name) for name in _ROUNDINGS},
    **{getattr(m, name): _classify(name, kinds.BOOL) for name in _CLASSES for m in (math, cmath)},
    **{getattr(cmath, name): _cmath(getattr(cmath, name)) for name in _COMPLEX},
    **{getattr(np, name): _numpy(getattr(np, name), step) for name, step in _NUMPY.items()},
    **{getattr(np, name): _classify(name, kinds.STRONG_BOOL) for name in _CLASSES},
    round: _to_integer(round, "rint"),
    math.log: _log,
    math.hypot: _hypot,
    math.frexp: _split(formulas.frexp, second_is_float=False),
    math.modf: _split(formulas.modf, second_is_float=True),
    math.ldexp: _ldexp,
    math.gcd: _gcd,
    cmath.phase: _angle(math.atan2),
    np.angle: _angle(np.arctan2),
    np.clip: _clip,
    np.where: _where,
    np.round: _round,
    np.real: _part(np.real, 0),
    np.imag: _part(np.imag, 1),
}
if _fma := getattr(math, "fma", None):  # Python 3.13 has it.
    HANDLERS[_fma] = _math(_fma, _named("fma"), 3)
