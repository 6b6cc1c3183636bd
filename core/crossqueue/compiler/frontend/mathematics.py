"""The functions of `math` and `cmath`, and NumPy's scalar functions.

Each is written once, for operands that are converted to a given kind. The three libraries differ
only in how they choose that kind.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from crossqueue.compiler.frontend import arithmetic, comparison, functions, kinds, tuples
from crossqueue.compiler.frontend.conversion import (
    condition,
    convert,
    hold,
    limit,
    make_tuple,
    operand,
    outcome,
    revealed,
    truth,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    Literal,
    Number,
    Scalar,
    Tuple,
    Value,
    describe,
    is_none,
    number,
    python_object,
)
from crossqueue.compiler.ranges import LIMITS
from crossqueue.language import formulas, primitives
from crossqueue.language.kernel import Func

_Step: TypeAlias = Callable[..., Number]
"""Takes the unit, the kind and the operands."""
_Handler: TypeAlias = Callable[..., Value]

_C_NAMES = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "erf", "erfc"),
    *("exp", "exp2", "expm1", "lgamma", "log", "log10", "log1p", "log2", "sin", "sinh", "tan"),
    *("tanh", "tgamma", "atan2", "fmod", "hypot", "pow"),
)
_MAX_DIGITS = 22
"""A float holds the powers of ten up to this one exactly."""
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
        if name == "fma":
            return number(
                functions.HANDLERS[primitives.fma](
                    unit, *(convert(unit, v, kind) for v in operands)
                ),
                name,
            )
        if name in _C_NAMES:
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


def _past_float8(kind: Kind) -> Kind:
    """Give a kind that holds a function's own constants: an 8-bit float may even lack infinity."""
    return kinds.FLOAT32 if kind.is_float8 else kind


def _scaled(factor: float) -> _Step:
    def step(unit: Unit, kind: Kind, value: Number) -> Number:
        wide = _past_float8(kind)
        product = arithmetic.apply(unit, "*", wide, value, Literal(kinds.FLOAT, factor))
        return convert(unit, product, kind)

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
    def handler(unit: Unit, x: Value, /) -> Value:
        value = number(x, f"{function.__name__}()")
        kind = _float_kind(function.__name__, [value])
        if value.kind.weak and (folded := arithmetic.fold(function, value)):
            return folded
        if value.kind.is_float:
            return convert(unit, _named(name)(unit, kind, value), kinds.INT)
        is_long = value.kind.type.bits == 64 and not value.kind.weak and unit.target.fp64
        if is_long and name in ("floor", "ceil"):
            # NumPy's integers have no such method, so Python makes floats of them.
            value = convert(unit, convert(unit, value, kinds.FLOAT), value.kind)
        return convert(unit, value, kinds.INT)

    return handler


def _builtin_round(unit: Unit, number: Value, ndigits: Value = NONE) -> Value:
    if is_none(ndigits):
        return _to_integer(round, "rint")(unit, number)
    return _to_digits(unit, number, ndigits)


def _to_digits(unit: Unit, x: Value, digits: Value) -> Value:
    value, count = number(x, "round()"), python_object(digits, "the number of digits")
    if not isinstance(count, int | np.integer) or abs(int(count)) > _MAX_DIGITS:
        raise Refusal(
            f"round() keeps -{_MAX_DIGITS} to {_MAX_DIGITS} digits here, not {describe(digits)}",
            "give it an int in that range",
        )
    if (
        value.kind.is_complex
        or value.kind is kinds.STRONG_BOOL
        or (value.kind.is_integral and count < 0)
    ):
        raise Refusal(
            f"{describe(value)} cannot be rounded to {count} digits", "convert it to a float first"
        )
    if value.kind.is_integral:
        return convert(unit, value, kinds.INT) if value.kind.weak else value
    scale, kind = Literal(kinds.FLOAT, float(10 ** abs(int(count)))), value.kind
    if kind.weak:
        formula = formulas.round_to_fraction if count >= 0 else formulas.round_to_multiple
        return arithmetic.through(unit, formula, kind, value, scale)
    there, back = ("*", "/") if count >= 0 else ("/", "*")
    whole = _named("rint")(unit, kind, arithmetic.apply(unit, there, kind, value, scale))
    return arithmetic.apply(unit, back, kind, whole, scale)


def _classify(name: str, result: Kind) -> _Handler:
    def handler(unit: Unit, x: Value, /) -> Value:
        value = hold(unit, number(x, f"{name}()"))
        if value.kind.is_integral:
            # The answer does not depend on the number, but is no more a constant than it is.
            answer = TRUE if name == "isfinite" else FALSE
            if isinstance(value, Scalar):
                return Scalar(result, condition(unit, answer))
            return convert(unit, answer, result)
        value, answers = convert(unit, value, _past_float8(value.kind)), []
        for part in arithmetic.parts(value)[: 1 + value.kind.is_complex]:
            size, endless = arithmetic.unary(unit, "abs", part), Literal(kinds.FLOAT, math.inf)
            op = {"isnan": "ne", "isinf": "eq", "isfinite": "lt"}[name]
            sides = (part, part) if name == "isnan" else (size, endless)
            answers.append(comparison.compare(unit, op, *sides))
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
    return lambda unit, kind, a, b: convert(unit, comparison.compare(unit, op, a, b), kind)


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


def _sign(unit: Unit, kind: Kind, value: Number) -> Number:
    value = hold(unit, value)
    sign = _formula(formulas.sign)(unit, kind, value)
    # Unlike NumPy, ml_dtypes keeps the sign of a zero.
    return _named("copysign")(unit, kind, sign, value) if kind.is_float8 else sign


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
    kind = value.kind.strong
    if not (is_none(a_min) or is_none(a_max)):
        kind = _past_float8(kind)  # ml_dtypes has no loop for this, so NumPy takes float32's.
    result: Value = convert(unit, value, kind)
    for function, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        if kind.is_integer and isinstance(bound, Scalar | Literal) and bound.kind is kinds.INT:
            bound = _within_reach(
                unit, revealed(unit, bound), kind, is_lower=function is np.maximum
            )
        result = result if is_none(bound) else HANDLERS[function](unit, result, bound)
    return result


def _within_reach(unit: Unit, bound: Number, kind: Kind, *, is_lower: bool) -> Value:
    """NumPy ignores a bound that no value of the type could pass."""
    (low, high), (least, most) = LIMITS[kind.type], LIMITS[kinds.INT.type]
    if isinstance(bound, Literal):
        return NONE if (bound.value <= low if is_lower else bound.value >= high) else bound
    limit(unit, bound, *((least, high) if is_lower else (low, most)), kind)
    end = Literal(kinds.INT, low if is_lower else min(high, most))
    return functions.HANDLERS[max if is_lower else min](unit, bound, end)


def _where(unit: Unit, condition: Value, x: Value, y: Value, /) -> Value:
    chosen = functions.select(unit, condition, number(x, "where()"), number(y, "where()"))
    return convert(unit, chosen, chosen.kind.strong)


def _round(unit: Unit, a: Value, decimals: Value | None = None) -> Value:
    value = number(a, "round()")
    if decimals is not None:
        return _to_digits(unit, convert(unit, value, value.kind.strong), decimals)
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
    "sign": _sign,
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
    round: _builtin_round,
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
