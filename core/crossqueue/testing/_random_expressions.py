"""Random expressions for random kernels. NumPy itself is asked for the type of each.

Every result is exact, so that runs can be compared bit for bit: functions that may be a few ULP
off are left out. Where paths merge, a value is taken to be of the kind that their types promote to.
That only guides the choice of operations, and what Python then refuses is a failure to compare.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Kind: TypeAlias = type[Any]

INTEGERS: list[Kind] = [
    np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64,
]  # fmt: skip
FLOATS: list[Kind] = [np.float16, np.float32, np.float64]
STRONG: list[Kind] = [np.bool, *INTEGERS, *FLOATS, np.int32, np.float32]
WEAK: list[Kind] = [bool, int, float]

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "&": operator.and_, "|": operator.or_,
    "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip
_SYMBOLS = [*OPERATORS, "+", "+", "+", "-", "-", "*"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!=", "<", ">"]
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg, "+": operator.pos, "not ": operator.not_, "abs": abs,
    "np.abs": np.abs, "np.sqrt": np.sqrt, "np.floor": np.floor, "np.rint": np.rint,
    "np.isnan": np.isnan, "np.isfinite": np.isfinite, "np.sign": np.sign,
}  # fmt: skip
_FRACTIONS = [0.1, 0.3, -0.7, 1.5, -2.5, 3.0, 7.25, 100.1, 1e-3, 0.0, 0.5, 1e30, "1e999"]


class Value(NamedTuple):
    text: str
    kind: Kind


def _either(first: Kind, second: Kind) -> Kind:
    """Give the kind to take a merged value for. A constant that it meets must fit on some path."""
    kind = join(first, second)
    return first if kind in INTEGERS and kind not in (first, second) else kind


@dataclass
class Scope:
    """What can be named at one place in a kernel."""

    variables: dict[str, Kind]
    """None of them is a constant, which the compiler would fold or refuse to narrow."""
    tables: dict[str, Kind]
    """Arrays of one dimension, any element of which may be read."""
    grids: dict[str, Kind]
    """Arrays of the range's shape, of which the item may read its own element."""
    coordinates: list[str]
    """The parts of `index`, where they have names."""
    fixed: set[str] = field(default_factory=set)
    """Variables that a loop carries, which stay floats or stay integers."""
    sums: set[str] = field(default_factory=set)
    """Those of them that are floats, and that the loop may assign."""

    def branch(self) -> "Scope":
        return replace(
            self,
            variables=dict(self.variables),
            tables=dict(self.tables),
            fixed=set(self.fixed),
            sums=set(self.sums),
        )


def spelt(kind: Kind) -> str:
    return kind.__name__ if kind in WEAK else f"np.{kind.__name__}"


def is_float(kind: Kind) -> bool:
    return kind is float or kind in FLOATS


def join(first: Kind, second: Kind) -> Kind:
    if first in WEAK and second in WEAK:
        return max(first, second, key=WEAK.index)
    return np.result_type(first(1), second(1)).type


def cast(value: Value, kind: Kind) -> Value:
    return Value(f"{spelt(kind)}({value.text})", kind)


def result_kind(function: Callable[..., Any], *operands: Value) -> Kind | None:
    """Give the type of a result, or None if NumPy refuses these operands."""
    try:
        with np.errstate(all="ignore"):
            return type(function(*(operand.kind(1) for operand in operands)))
    except TypeError:
        return None


class Expressions:
    """Writes expressions. `call` writes a call of a helper, or gives None if there are enough."""

    def __init__(self, random: Random, call: Callable[[Scope], Value | None], risk: float) -> None:
        """`risk` is how often to write an index or a divisor that may be bad."""
        self._risk = risk
        self._random = random
        self._call = call

    def value(self, scope: Scope, depth: int = 2) -> Value:
        if depth <= 0:
            return self._leaf(scope)
        forms = {
            self._binary: 10, self._function: 3, self._math: 2, self._cast: 3, self._choice: 3,
            self._lookup: 2, self.comparison: 1, self._special: 1, self._helper: 1,
            self._neighbour: 3, self._part: 1,
        }  # fmt: skip
        while True:
            (form,) = self._random.choices(list(forms), list(forms.values()))
            made = form(scope, depth - 1)
            if made is not None:
                return made

    def typed(self, scope: Scope, kind: Kind, depth: int = 2) -> Value:
        value = self.value(scope, depth)
        return value if value.kind is kind else cast(value, kind)

    def position(self, scope: Scope, extent: object, depth: int = 1) -> str:
        """Write an integer from 0 up to `extent`, which is at most 100."""
        value = self.value(scope, depth)
        return f"{(cast(value, int) if is_float(value.kind) else value).text} % {extent}"

    def index(self, scope: Scope, extent: object, depth: int = 1) -> str:
        """Write an index along an axis, from either end."""
        position, roll = self.position(scope, extent, depth), self._random.random()
        if self._is_rash():
            return f"int({position}) {self._random.choice(['+ 1', '* -2', '- 7', '+ n'])}"
        return position if roll < 0.7 else f"int({position}) - {extent if roll < 0.85 else 1}"

    def _is_rash(self) -> bool:
        return self._random.random() < self._risk

    def operand(self, symbol: str, value: Value) -> Value:
        """Write the right side of an operator, for which Python's ints mostly do not raise."""
        if self._is_rash() or (is_float(value.kind) and self._random.random() < 0.3):
            return value
        kind = join(value.kind, int)
        if symbol in ("<<", ">>"):
            return Value(f"({value.text} % 70)", kind)
        if symbol in ("/", "//", "%") and value.kind is not np.bool:
            return Value(f"({value.text} or 1)", kind)
        return value

    def condition(self, scope: Scope, depth: int = 1) -> str:
        roll = self._random.random()
        if roll < 0.25 and depth > 0:
            word = self._random.choice(["and", "or", "and not"])
            return f"({self.condition(scope, depth - 1)} {word} {self.condition(scope, depth - 1)})"
        if roll < 0.55:
            return f"{self.position(scope, self._random.choice([2, 3, 5]), depth)} == 1"
        if roll < 0.62:
            return self.value(scope, depth).text
        if roll < 0.72 and scope.coordinates:
            axis, name = self._random.choice(list(enumerate(scope.coordinates)))
            margin = self._random.randint(0, 3)
            return f"{margin} <= {self._affine(scope, name)} < in0.shape[{axis}] - {margin}"
        return self.comparison(scope, depth).text

    def comparison(self, scope: Scope, depth: int) -> Value:
        left, right = self._operands(scope, depth)
        text = f"{left.text} {self._random.choice(_COMPARISONS)} {right.text}"
        kind = bool if left.kind in WEAK and right.kind in WEAK else np.bool
        if self._random.random() < 0.15:
            last = self._leaf(scope)
            text += f" {self._random.choice(_COMPARISONS)} {last.text}"
            return Value(f"({text})", kind if last.kind in WEAK else np.bool)
        return Value(f"({text})", kind)

    def literal(self, partner: Kind, merges: bool = False) -> Value:
        """Write a constant that fits the type of its partner, and if it `merges`, an int64 too."""
        roll = self._random.random()
        if roll < (0.6 if is_float(partner) else 0.1):
            return Value(f"({self._random.choice(_FRACTIONS)})", float)
        if roll > 0.7 and (partner is int or partner in INTEGERS):
            limits = np.iinfo(partner)
            anywhere = self._random.randint(limits.min, limits.max)
            number = self._random.choice([limits.min, limits.max, max(-1, limits.min), anywhere])
            return Value(f"({min(number, 2**63 - 1) if merges else number})", int)
        powers = [] if is_float(partner) else [1, 2, 4, 8, 16, 32, 64]
        return Value(str(self._random.choice([0, 3, 5, 7, 31, 63, 100, *powers])), int)

    def own(self, scope: Scope, array: str, row: object = None) -> str:
        """Write the item's own element of an array, or of one of its rows."""
        prefix = [] if row is None else [str(row)]
        roll = self._random.random()
        if scope.coordinates and roll < 0.7:
            return f"{array}[{', '.join(prefix + scope.coordinates)}]"
        parts = scope.coordinates if scope.coordinates and roll < 0.85 else ["index"]
        return array + "".join(f"[{part}]" for part in prefix + parts)

    def _leaf(self, scope: Scope) -> Value:
        if self._random.random() < 0.35:
            name, kind = self._random.choice(list(scope.grids.items()))
            return Value(self.own(scope, name), kind)
        variables = list(scope.variables.items())
        return Value(*self._random.choice(variables + variables[-3:] * 2))

    def _operands(self, scope: Scope, depth: int, merges: bool = False) -> tuple[Value, Value]:
        left = self.value(scope, depth)
        roll = self._random.random()
        if roll < 0.3:
            right = self.literal(left.kind, merges)
        elif roll < 0.5:  # Without this, most results would soon be float64.
            right = self.typed(scope, left.kind, depth)
        else:
            right = self.value(scope, self._random.randint(0, depth))
        return (right, left) if self._random.random() < 0.3 else (left, right)

    def _binary(self, scope: Scope, depth: int) -> Value | None:
        left, right = self._operands(scope, depth)
        symbol = self._random.choice(_SYMBOLS)
        right = self.operand(symbol, right)
        kind = result_kind(OPERATORS[symbol], left, right)
        if kind is None:
            return None
        return Value(f"({left.text} {symbol} {right.text})", kind)

    def _part(self, scope: Scope, depth: int) -> Value:
        kind = self._random.choice([np.complex64, np.complex128])
        text = f"{spelt(kind)}({self._complex(scope, depth + 1)})"
        if self._random.random() < 0.4:
            power = self._random.choice(["2", "3", "(n % 2 + 2)"])
            divided = f"{text} / {spelt(kind)}({self._complex(scope, 0)})"
            # NumPy gives a power of any zero one sign.
            text = self._random.choice([f"({text} ** {power} + 0)", f"({divided})"])
        return Value(f"{text}.{self._random.choice(['real', 'imag'])}", type(kind(0).real))

    def _complex(self, scope: Scope, depth: int) -> str:
        if depth <= 0:
            parts = f"complex({self._leaf(scope).text}, {self._leaf(scope).text})"
            return self._random.choice([parts, f"np.complex64({parts})", f"np.complex128({parts})"])
        left, right = self._complex(scope, depth - 1), self._complex(scope, 0)
        other = self._random.choice([right, right, "0j", "(0.1 - 2j)", self._leaf(scope).text])
        chosen = f"({left} if {self.condition(scope, 0)} else {other})"
        symbol = self._random.choice("+-**")
        return self._random.choice(
            [f"({left} {symbol} {other})", f"({chosen} {symbol} {right})", f"{left}.conjugate()"]
        )

    def _function(self, scope: Scope, depth: int) -> Value | None:
        operand = self.value(scope, depth)
        if operand.kind in (int, np.bool, *INTEGERS) and self._random.random() < 0.2:
            return Value(f"(~{operand.text})", operand.kind)
        name = self._random.choice(list(_FUNCTIONS))
        kind = result_kind(_FUNCTIONS[name], operand)
        return None if kind is None else Value(f"({name}({operand.text}))", kind)

    def _math(self, scope: Scope, depth: int) -> Value | None:
        operand = self.value(scope, depth)
        if operand.kind is np.bool:
            return None
        own = operand.kind if is_float(operand.kind) else float
        kinds: dict[str, Kind] = {
            "math.sqrt": own, "math.fabs": own, "math.isnan": bool, "math.isinf": bool,
        }  # fmt: skip
        if is_float(operand.kind):
            kinds |= dict.fromkeys(["math.floor", "math.ceil", "math.trunc", "round"], int)
        name = self._random.choice(list(kinds))
        return Value(f"{name}({operand.text})", kinds[name])

    def _cast(self, scope: Scope, depth: int) -> Value:
        return cast(self.value(scope, depth), self._random.choice(STRONG + WEAK))

    def _choice(self, scope: Scope, depth: int) -> Value:
        left, right = self._operands(scope, depth, merges=True)
        if self._random.random() < 0.3:  # Of any size, whatever the other's type.
            left, right = self.value(scope, depth), self.literal(self._random.choice([int, float]))
        kind = _either(left.kind, right.kind)
        form = self._random.choice(["if", "if", "min", "max", "and", "or", "tuple"])
        if form == "if":
            return Value(f"({left.text} if {self.condition(scope, 0)} else {right.text})", kind)
        if form == "tuple":
            return Value(f"({left.text}, {right.text})[{self.index(scope, 2, 0)}]", kind)
        if form in ("min", "max"):
            return Value(f"{form}({left.text}, {right.text})", kind)
        first = self._leaf(scope)  # A constant here would decide the matter while compiling.
        second = self.value(scope, depth)
        return Value(f"({first.text} {form} {second.text})", _either(first.kind, second.kind))

    def _lookup(self, scope: Scope, depth: int) -> Value:
        name, kind = self._random.choice(list(scope.tables.items()))
        if self._random.random() < 0.15:
            return Value(f"{name}[{self._random.choice([0, -1])}]", kind)
        return Value(f"{name}[{self.index(scope, f'len({name})', depth)}]", kind)

    def _affine(self, scope: Scope, name: str) -> str:
        """Write a function of a coordinate of the kind that compilers treat specially."""
        step, other = self._random.randint(1, 3), self._random.choice(scope.coordinates)
        forms = [
            name, f"{name} + {step}", f"{name} - {step}", f"{name} + n % 3", f"{step} * {name}",
            f"{step * 7} - {name}", f"{name} // {step + 1}", f"{name} + {other}", f"{name} ^ 1",
            f"int(np.int8({name}) + 120) - 120", f"int(np.uint32({name}) - {step})",
        ]  # fmt: skip
        return f"({self._random.choice(forms)})"

    def _neighbour(self, scope: Scope, depth: int) -> Value | None:
        """Read another item's element, as a stencil does, of an array that nobody writes."""
        if not scope.coordinates:
            return None
        name, parts = self._random.choice(["in0", "in1"]), list(scope.coordinates)
        axis = self._random.randrange(len(parts))
        moved, extent = self._affine(scope, parts[axis]), f"{name}.shape[{axis}]"
        clamped, wrapped = f"min(max({moved}, 0), {extent} - 1)", f"{moved} % {extent}"
        parts[axis] = self._random.choice([moved, moved, clamped, wrapped, f"{parts[axis]} - 1"])
        element = Value(f"{name}[{', '.join(parts)}]", scope.grids[name])
        if parts[axis] != moved or self._is_rash():
            return element
        outside = self.literal(element.kind, merges=True)
        least = self._random.choice(["0", "0", f"-{extent}"])
        text = f"({element.text} if {least} <= {moved} < {extent} else {outside.text})"
        return Value(text, join(element.kind, outside.kind))

    def _special(self, scope: Scope, depth: int) -> Value | None:
        left, right, third = (self.value(scope, depth) for _ in range(3))
        form = self._random.choice(["multiply-add", "power", "extreme"])
        if form == "multiply-add":
            kind = self._random.choice([*FLOATS, float])
            a, b, c = (cast(value, kind).text for value in (left, right, third))
            fused, apart = f"xq.fma({a}, {b}, {c})", f"({a} * {b} {self._random.choice('+-')} {c})"
            return Value(self._random.choice([fused, apart, f"({a} * {a} - {b} * {b})"]), kind)
        if form == "power":
            integer = left.kind is int or left.kind in INTEGERS
            text = f"({cast(left, left.kind).text} ** {self._random.randint(2, 5)})"
            return Value(text, left.kind) if integer else None
        if left.kind in WEAK or right.kind in WEAK:
            return None
        kind = join(left.kind, right.kind)
        text = f"np.{self._random.choice(['minimum', 'maximum'])}({left.text}, {right.text})"
        # Of 0.0 and -0.0 either may be chosen, and adding 0.0 makes them one.
        return Value(f"({text} + 0.0)" if is_float(kind) else text, kind)

    def _helper(self, scope: Scope, depth: int) -> Value | None:
        return self._call(scope)
