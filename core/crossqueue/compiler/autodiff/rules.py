"""The partial derivatives of the IR's operations on floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.builder import IrBuilder, zero
from crossqueue.compiler.traversal import operands

_STEPS = ("floor", "ceil", "trunc", "rint")
_CHOICES = ("min", "max")
"""The side that is not chosen gets zero, even of an infinite seed."""
_DIGAMMA_SHIFT = 10
_BERNOULLI = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _operator(op: str, *, reflected: bool = False) -> Callable[[Term, Number], Term]:
    def apply(term: Term, other: Number) -> Term:
        sides = term.expr, term.like(other)
        return term.of(term.out.binary(op, *(sides[::-1] if reflected else sides)))

    return apply


class Term:
    """A float in the IR, with Python's operators. Each step is written out as it is taken."""

    def __init__(self, out: IrBuilder, expr: ir.Expr) -> None:
        self.out = out
        self.expr = out.hold(expr, "d")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)

    def __neg__(self) -> Term:
        return self.of(self.out.unary("neg", self.expr))

    def of(self, expr: ir.Expr) -> Term:
        return Term(self.out, expr)

    def like(self, other: Number) -> ir.Expr:
        return other.expr if isinstance(other, Term) else ir.Const(self.expr.type, float(other))

    def apply(self, name: str, *others: Number) -> Term:
        if name in (*_STEPS, "sqrt"):
            return self.of(self.out.unary(name, self.expr))
        arguments = self.expr, *map(self.like, others)
        return self.of(ir.Math(self.expr.type, name, arguments, self.out.freedom))

    def choose(self, op: Any, other: Number, if_true: Number, if_false: Number) -> Term:
        holds = ir.Compare(op, self.expr, self.like(other))
        return self.of(self.out.select(holds, self.like(if_true), self.like(if_false)))

    def sign(self) -> Term:
        return self.of(self.out.binary("copysign", self.like(1), self.expr))


Number: TypeAlias = Term | float


def _shares(op: str, a: Term, b: Term) -> tuple[Term, Term]:
    """The two sides of a tie have half each."""
    first = a.choose(op, b, 1, a.choose("eq", b, 0.5, 0))
    return first, 1 - first


def _digamma(x: Term) -> Term:
    """Reflect a small number, step it upwards, and sum the asymptotic series."""
    y = x.choose("lt", 0.5, 1 - x, x)
    far = y + _DIGAMMA_SHIFT
    total, power = far.apply("log") - 0.5 / far, 1 / (far * far)
    series: Number = 0.0
    for coefficient in reversed(_BERNOULLI):
        series = power * (series + coefficient)
    for step in range(_DIGAMMA_SHIFT):
        total -= 1 / (y + step)
    cotangent = math.pi / (math.pi * (x - x.apply("rint"))).apply("tan")
    return total - series - x.choose("lt", 0.5, cotangent, 0)


def _gaussian(x: Term) -> Term:
    return 2 / math.sqrt(math.pi) * (-(x * x)).apply("exp")


def _atan2(_: Term, y: Term, x: Term) -> tuple[Term, Term]:
    size = x.apply("hypot", y)
    return x / size / size, -y / size / size


RULES: dict[str, Callable[..., Any]] = {
    "add": lambda r, a, b: (1, 1),
    "sub": lambda r, a, b: (1, -1),
    "mul": lambda r, a, b: (b, a),
    "div": lambda r, a, b: (inverse := 1 / b, -r * inverse),
    "fma": lambda r, a, b, c: (b, a, 1),
    "neg": lambda r, x: -1,
    "abs": lambda r, x: x.choose("eq", 0, 0, x.sign()),
    "min": lambda r, a, b: _shares("lt", a, b),
    "max": lambda r, a, b: _shares("gt", a, b),
    "copysign": lambda r, a, b: (a.sign() * b.sign(), 0),
    "fmod": lambda r, a, b: (1, ((r - a) / b).apply("rint")),
    "sqrt": lambda r, x: 0.5 / r,
    "cbrt": lambda r, x: 1 / (3 * r * r),
    "hypot": lambda r, a, b: (r.choose("eq", 0, 0, a / r), r.choose("eq", 0, 0, b / r)),
    "pow": lambda r, a, b: (
        b.choose("eq", 0, 0, b * a.apply("pow", b - 1)),
        a.choose("eq", 0, 0, r * a.apply("log")),
    ),
    "exp": lambda r, x: r,
    "exp2": lambda r, x: r * math.log(2),
    "expm1": lambda r, x: x.apply("exp"),
    "log": lambda r, x: 1 / x,
    "log2": lambda r, x: 1 / math.log(2) / x,
    "log10": lambda r, x: 1 / math.log(10) / x,
    "log1p": lambda r, x: 1 / (1 + x),
    "sin": lambda r, x: x.apply("cos"),
    "cos": lambda r, x: -x.apply("sin"),
    "tan": lambda r, x: 1 + r * r,
    "asin": lambda r, x: 1 / ((1 - x) * (1 + x)).apply("sqrt"),
    "acos": lambda r, x: -1 / ((1 - x) * (1 + x)).apply("sqrt"),
    "atan": lambda r, x: 1 / (1 + x * x),
    "atan2": _atan2,
    "sinh": lambda r, x: x.apply("cosh"),
    "cosh": lambda r, x: x.apply("sinh"),
    "tanh": lambda r, x: (1 - r) * (1 + r),
    "asinh": lambda r, x: 1 / x.apply("hypot", 1),
    "acosh": lambda r, x: 1 / ((x - 1).apply("sqrt") * (x + 1).apply("sqrt")),
    "atanh": lambda r, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda r, x: _gaussian(x),
    "erfc": lambda r, x: -_gaussian(x),
    "lgamma": lambda r, x: _digamma(x),
    "tgamma": lambda r, x: r * _digamma(x),
}
"""By the result and the operands. The roundings have none, since they are flat."""


def adjoint_type(type: ir.Type) -> ir.Type:
    return ir.Type.F32 if type.is_narrow_float else type


def is_flat(expr: ir.Expr) -> bool:
    return type(expr) is ir.Unary and expr.op in _STEPS


def pulled_back(
    out: IrBuilder, expr: ir.Expr, result: ir.Expr, seed: ir.Expr
) -> list[ir.Expr | None]:
    """Give each operand's share of the adjoint of an operation on atoms."""
    match expr:
        case ir.Select():
            sides = (seed, zero(seed.type)), (zero(seed.type), seed)
            return [None, *(out.select(expr.condition, *each) for each in sides)]
        case ir.Cast():
            return [out.cast(adjoint_type(expr.value.type), seed)]
    assert isinstance(expr, ir.Unary | ir.Binary | ir.Math)
    out.freedom = expr.freedom
    name = expr.name if isinstance(expr, ir.Math) else expr.op
    partials = RULES[name](*(Term(out, each) for each in (result, *operands(expr))))
    shares = [
        each.choose("eq", 0, 0, each * Term(out, seed)).expr
        if name in _CHOICES
        else _scaled(Term(out, seed), each)
        for each in (partials if isinstance(partials, tuple) else (partials,))
    ]
    out.freedom = ""
    return shares


def _scaled(seed: Term, partial: Number) -> ir.Expr | None:
    """A seed of zero gives zero. So a value that was computed but not chosen adds no NaN."""
    if not isinstance(partial, Term):
        return None if partial == 0 else (seed if partial == 1 else -seed).expr
    if isinstance(partial.expr, ir.Const) and math.isfinite(partial.expr.value):
        return (seed * partial).expr
    return seed.choose("eq", 0, 0, seed * partial).expr
