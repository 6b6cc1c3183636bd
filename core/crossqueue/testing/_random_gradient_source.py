"""The source of a random float64 kernel that is free of races, and whose values stay moderate.

| parameters       | shape           | an item may                                    |
|------------------|-----------------|------------------------------------------------|
| `x`, `y`         | the grid's      | read any element                               |
| `u`              | the grid's      | read its own, so this may be `out`             |
| `out`, `z`       | the grid's      | read and write its own, so they may be one     |
| `spread`         | the grid's      | read and write the one that `order` gives it   |
| `points`, `rows` | a row each      | read any of `points`; read and write its `rows`|
| `w`, `bins`      | `TABLE`         | read `w`; add to `bins` atomically             |
| `c`, `total`     | one number      | read `c`; combine into the sum `total`         |
| `links`, `count` | a row, one each | read indices of the first axis, and loop bounds|

`gain` is a float, and `turns` a small positive int.
"""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

ROW, TABLE = 4, 6
WRITTEN = ("out", "z", "spread", "rows", "bins", "total")
_READ = ("x", "y", "u", "points", "w", "c", "links", "count", "order", "gain", "turns")
_BOUNDARIES = ("shifted", "wrapped", "periodic", "extent", "clamped", "guarded", "mirrored")

# In a template, `$name` is a fresh draw from the rule of that name in `KernelSource._rule`.
_ARITHMETIC = (
    "($e + $e)", "($e - $e)", "($e * $e)", "($f * $e + $leaf)", "($leaf * $e)", "(-$e)",
    "($e / $positive)",
)  # fmt: skip
_SMOOTH = (
    *(f"math.{name}($e)" for name in ("sin", "cos", "tanh", "atan", "asinh", "erf", "erfc")),
    *(f"math.{name}($unit)" for name in ("tan", "asin", "acos", "atanh", "sinh", "cosh")),
    *(f"$module.{name}($unit)" for name in ("exp", "exp2", "expm1", "log1p")),
    *(f"$module.{name}($positive)" for name in ("sqrt", "cbrt", "log", "log2", "log10")),
    "math.acosh(1 + $positive)", "math.lgamma($positive)", "math.gamma(1.5 + $unit)",
    "math.radians($e)", "math.degrees(0.02 * $e)", "np.square($leaf)", "math.ldexp($e, -1)",
    "$module.hypot($e, $positive)", "math.atan2($e, $positive)", "math.atan2($positive, $e)",
    "np.logaddexp($unit, $leaf)", "xq.fma($e, $leaf, $e)", "(($leaf) ** 2)", "($unit ** 3)",
    "($positive ** $f)", "($positive ** -1)", "($positive ** 0.5)", "($positive ** $unit)",
    "(2.0 ** $unit)", "math.pow($positive, $unit)",
)  # fmt: skip
_KINKED = (
    "abs($e + $f)", "math.fabs($e + $f)", "min($e, $e + $f)", "max($e, $f)", "max($leaf, $e, $f)",
    *(f"np.{name}($e, $e + $f)" for name in ("minimum", "maximum", "fmin", "fmax")),
    *(f"(np.{name}($e + $f) * $leaf)" for name in ("floor", "ceil", "trunc", "rint", "sign")),
    "np.clip($e, $unit - 1, $positive)", "($e % 0.73)", "(($e + $f) % $positive)",
    "(($e + $f) % -$positive)", "(($e + $f) // $positive)", "math.fmod($e + $f, $positive)",
    "math.copysign($e + $f, $e + $f)", "math.modf($e + $f)[0]",
)  # fmt: skip
_CHOICES = ("($e if $test else $e)", "np.where($test, $e, $e)", "($e if $test else $f)")
# `@` is one value throughout, and the side that is not taken is NaN or infinite.
_GUARDED = (
    "np.where(@ > 0.2, np.sqrt(@), $e)",
    "np.where(@ < 0.2, $e, $leaf * np.log(@))",
    "np.where(@ > 0.3, $e / np.maximum(@, 0.0), $f)",
    "np.where(abs(@) < 0.8, np.sin(np.sqrt(1 - @ * @)), @)",
    "(math.sqrt(@) * $e if @ > 0.2 else $e)",
    "($e if @ < 0.2 else math.log(@))",
    "($e / max(@, 0.0) if @ > 0.3 else $leaf)",
)
_RANGES = (
    "range(3)", "range(1, 8, 3)", "range(4, 0, -1)", "range(5, -2, -3)", "range(turns)",
    "range(turns, -1, -2)", "range(0, 5, turns)", "range(i % 4)", "range(i % 3, 4)",
    "range(count[$own])", "range(count[$own], 5, 2)", "reversed(range(count[$own]))",
)  # fmt: skip


@dataclass(frozen=True)
class _Scope:
    """The names that a statement can use."""

    indent: int = 1
    variables: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    """Floats that are only read."""
    counters: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """Ints that index a row."""
    vectors: tuple[str, ...] = ()
    loops: int = 0
    in_helper: bool = False

    def inner(self, loops: int = 0) -> "_Scope":
        return replace(self, indent=self.indent + 1, loops=self.loops + loops)


class KernelSource:
    """Writes a kernel whose items stay `margin` away from the edges of a grid."""

    def __init__(self, random: Random, name: str, shape: tuple[int, ...], margin: int) -> None:
        self.name, self._random, self._shape, self._margin = name, random, shape, margin
        self._axes = "ij"[: len(shape)]
        self._numbers = itertools.count()
        self._lines: list[str] = []
        self._helpers: dict[str, str] = {}
        self.style = random.choice(["map", "stencil", "stencil", *["general"] * 5])
        self._boundaries = random.sample(_BOUNDARIES, random.choice([1, 1, 2, 7]))
        if margin and random.random() < 0.6:
            self._boundaries = ["shifted"]
        self._budget = random.randint(3, 12)
        if self.style == "general":
            self._general()
        else:
            self._pure()
        body = "\n".join(self._lines)
        used = {*re.findall(r"\w+", body), random.choice(["x", "x", "y", "w"])}
        self.parameters = [each for each in (*WRITTEN, *_READ) if each in used]
        self.written = [each for each in WRITTEN if each in used]
        index, unpack = ("i", "") if len(shape) == 1 else ("index", "    i, j = index\n")
        head = f"@xq.kernel\ndef {name}({', '.join([index, *self.parameters])}):\n{unpack}"
        helpers = [text for helper, text in self._helpers.items() if helper in used]
        self.text = "\n\n".join([*helpers, head + body])

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def _fill(self, template: str, scope: _Scope, depth: int) -> str:
        return re.sub(r"\$([a-z]+)", lambda hole: self._rule(hole[1], scope, depth), template)

    def _write(self, scope: _Scope, *templates: str) -> None:
        for template in templates:
            line = self._fill(template, scope, self._random.choice([1, 1, 2]))
            self._lines.append("    " * scope.indent + line)

    def _rule(self, name: str, scope: _Scope, depth: int) -> str:
        pick = self._random.choice
        options: tuple[str, ...]
        match name:
            case "e":
                return self._expression(scope, depth)
            case "f":
                return f"{self._random.uniform(0.1, 0.9) * pick([1, 1, -1]):.4f}"
            case "leaf":
                options = (self._leaf(scope),)
            case "near":
                options = (self._neighbour(pick("xxy"), scope),)
            case "own":
                options = (", ".join(self._axes),)
            case "module":
                options = ("math", "np")
            case "unit":
                options = ("(0.8 * math.sin($e))", "(0.8 * math.tanh($e))")
            case "positive":
                options = ("(1.5 + math.cos($e))", "(0.6 + ($leaf) ** 2)")
            case "test":
                options = ("$less",) * 5 + ("($less and $less)", "($less or not $less)")
                options += ("-0.6137 < $leaf <= 0.7219",)
                if not scope.in_helper:
                    options += ("i % 3 == 1", "count[$own] > 1")
                options += tuple(f"{k} % 2 == 0" for k in scope.counters)
            case "less":
                options = ("$leaf < $f", "$leaf > $leaf + $f", "$leaf * $leaf >= $f")
            case "column":
                options = (*scope.columns * 4, *(f"{k} % {ROW}" for k in scope.counters), "0", "-1")
                options += ("2", f"i % {ROW}", "count[$own]", "int(2 + 1.9 * math.sin($near))")
            case "place":
                options = ("out[$own]",) * 4 + ("z[$own]", "rows[$own, $column]")
                options += (f"spread[{', '.join(['order[i]', *self._axes[1:]])}]",)
            case "vector":
                options = (*scope.vectors * 3, "points[$own]", f"w[1:{ROW + 1}]")
            case _:
                raise KeyError(name)
        return self._fill(pick(options), scope, depth)

    def _expression(self, scope: _Scope, depth: int) -> str:
        random = self._random
        if depth <= 0:
            return self._rule("leaf", scope, 0)
        general = self.style == "general" and not scope.in_helper
        calls = tuple(f"{name}($e, $leaf)" for name in self._helpers if general)
        others = ("($unit ** turns)", "np.where(i > 1, np.divide($e, i - 1), $e)", *calls * 3)
        groups = [_ARITHMETIC, _SMOOTH, _KINKED, _CHOICES, _GUARDED, others]
        weights = [8, 6, 2.5, 1, 1, 2 * general]
        template = random.choice(random.choices(groups, weights)[0])
        template = template.replace("@", self._rule("leaf", scope, 0))
        return self._fill(template, scope, depth - 1)

    def _leaf(self, scope: _Scope) -> str:
        pick, names = self._random.choice, scope.variables + scope.values
        if scope.in_helper or (names and self._chance(0.5)):
            return pick(names)
        if self.style == "map":
            return pick(["x[$own]", "x[$own]", "y[$own]", "u[$own]"])
        if self.style == "stencil" or self._chance(0.35):
            return "$near"
        gathered = ", ".join(["links[$own, $column]", *self._axes[1:]])
        options = ["x[$own]", "u[$own]", "u[$own]", "out[$own]", f"x[{gathered}]", f"y[{gathered}]"]
        options += ["w[$column]", "c[()]", "gain", f"points[{gathered}, $column]"]
        options += [f"x[{', '.join(pick(['0', '1', '-1']) for _ in self._axes)}]"]
        return pick(options + [f"{vector}[$column]" for vector in scope.vectors * 4])

    def _neighbour(self, array: str, scope: _Scope) -> str:
        random, indices, guards = self._random, [], []
        for axis, (i, n) in enumerate(zip(self._axes, self._shape, strict=True)):
            boundary, extent = random.choice(self._boundaries), f"{array}.shape[{axis}]"
            reach = self._margin if boundary == "shifted" else 2
            step = random.randint(-reach, reach) * (len(self._shape) == 1 or self._chance(0.7))
            moved = f"{i} {'-' if step < 0 else '+'} {abs(step)}"
            if scope.counters and self._chance(0.4):
                moved, step = f"{i} + {random.choice(scope.counters)}", 1
                boundary = random.choice(["periodic", "extent"])
            forms = {
                "wrapped": f"{i} - {abs(step)}",
                "periodic": f"({moved}) % {n}",
                "extent": f"({moved}) % {extent}",
                "clamped": f"max({moved}, 0)" if step < 0 else f"min({moved}, {extent} - 1)",
                "mirrored": random.choice([f"{n - 1} - {i}", f"-1 - {i}", f"{i} // 2"]),
            }
            indices.append(forms.get(boundary, moved) if step else i)
            if step and boundary == "guarded":
                guards.append(f"{moved} >= 0" if step < 0 else f"{moved} < {extent}")
        element = f"{array}[{', '.join(indices)}]"
        return f"({element} if {' and '.join(guards)} else $f)" if guards else element

    def _pure(self) -> None:
        """Write straight-line code that stores each output once."""
        scope, pick = _Scope(), self._random.choice
        for _ in range(self._random.randint(0, 3)):
            scope = self._define(scope)
        terms = ["$f * $leaf", "$f * $leaf", "$e", "$e", "gain * $leaf", "w[1] * $leaf"]
        terms = self._random.sample([*terms, "c[()] * $leaf"], self._random.randint(1, 4))
        update = pick(["=", "=", "=", "=", "+=", "*="])
        self._write(scope, f"out[$own] {update} {' + '.join([*terms, *scope.variables])}")
        if self._chance(0.3):
            self._write(scope, pick(["z[$own] = $e", "total.combine($e)"]))

    def _general(self) -> None:
        for _ in range(self._random.choice([0, 0, 1, 2])):
            self._helper()
        scope = self._define(self._define(_Scope()))
        while self._budget > 0:
            scope = self._statement(scope)
        sums = [f"{vector} @ $vector" for vector in scope.vectors]
        terms = " + ".join(f"$f * ({term})" for term in (*scope.variables, *sums))
        # A plain store would hide every earlier one.
        stored = any(line.lstrip().startswith("out[") for line in self._lines)
        self._write(scope, f"out[$own] {'+=' if stored or self._chance(0.2) else '='} {terms}")

    def _helper(self) -> None:
        name, scope = self._fresh(f"{self.name}_helper"), _Scope(1, ("a", "b"), in_helper=True)
        bodies = [
            ["if $test:", "    return $e", "a = $e", "if $test:", "    return $f"],
            ["for _ in range(3):", "    a = 0.5 * a + $unit", "    if $test:", "        return $e"],
            ["if a < b + $f:", "    a, b = b, $e", "elif $test:", "    return a"],
        ]
        self._write(scope, *self._random.choice(bodies), "return a * $unit + b")
        self._helpers[name] = "\n".join([f"@xq.func\ndef {name}(a, b):", *self._lines])
        self._lines = []

    def _statement(self, scope: _Scope) -> _Scope:
        self._budget -= 1
        nests = scope.indent < 4 and self._budget > 0
        loops = nests and scope.loops < 2
        weights: dict[Callable[[_Scope], _Scope | None], float] = {
            self._define: 1,
            self._assign: 4,
            self._store: 4,
            self._vector: 1.5,
            self._leave: 3 if scope.loops else 0.5,
            self._branch: 2.5 * nests,
            self._for: 3 * loops,
            self._while: 1 * loops,
            self._recurrence: 0.4 * (not scope.loops and max(self._shape) < 20),
        }
        return self._random.choices(list(weights), list(weights.values()))[0](scope) or scope

    def _block(self, scope: _Scope) -> None:
        outer = scope.variables
        for _ in range(self._random.randint(1, 3 if self._budget > 2 else 1)):
            scope = self._statement(scope)
        if self._chance(0.6) or scope.variables != outer:
            target, last = self._random.choice(outer), scope.variables[-1]
            self._write(scope, f"{target} += math.sin({last}) * $leaf")

    def _define(self, scope: _Scope) -> _Scope:
        name = self._fresh("v")
        self._write(scope, f"{name} = {self._random.choice(['$e'] * 6 + ['$leaf', '$f'])}")
        return replace(scope, variables=(*scope.variables, name))

    def _assign(self, scope: _Scope) -> None:
        a, b = self._random.sample(scope.variables, 2)
        t = self._fresh("t")
        options = [
            [f"{a} = $e"], [f"{a} += $f * $e"], [f"{a} -= $unit"], [f"{a} *= $unit"],
            [f"{a} /= $positive"], [f"{a} = $f * {a} + math.sin({b} * $leaf)"],
            [f"{a}, {b} = {b}, {a}"], [f"{a}, {b} = {b}, {a} * $unit"],
            [f"{t} = np.log({b})", f"{a} = {t} * $leaf if {b} > 0.2 else {a}"],
            [f"{t} = np.sqrt({b})", f"if {b} > 0.2:", f"    {a} += {t}"],
        ]  # fmt: skip
        self._write(scope, *self._random.choice(options))

    def _store(self, scope: _Scope) -> None:
        place, a = self._rule("place", scope, 0), self._random.choice(scope.variables)
        k, row = self._fresh("k"), "rows[$own"
        options = [
            [f"{place} = $e"], [f"{place} += $e"], [f"{place} *= $unit"],
            [f"{place} = $e", f"{a} += math.sin({place}) * $leaf"],
            [f"{place} = math.sin({place}) * $leaf + {a}"],
            [f"{place}, {a} = {a}, {place}"],
            ["if $test:", f"    {place} = $e"],
            [f"for {k} in range(1, {ROW}):", f"    {row}, {k}] = math.sin({row}, {k} - 1]) * $e"],
            [f"for {k} in range({ROW - 1}, 0, -1):",
             f"    {row}, {k} - 1] -= {row}, {k}] * $unit"],
            [self._random.choice([f"{row}] *= $unit", f"{row}] = np.sin({row}]) * $vector"])],
            ["xq.atomic_add(bins, $column, $e)"], ["total.combine($e)"],
        ]  # fmt: skip
        self._write(scope, *self._random.choice(options))

    def _vector(self, scope: _Scope) -> _Scope:
        pick = self._random.choice
        a, k = pick(scope.variables), self._fresh("k")
        each = f"for {k} in range({ROW}):"
        if scope.vectors:
            p = pick(scope.vectors)
            options = [
                [f"{p}[$column] = $e"], [f"{p}[$column] += {p}[$column] * $unit"],
                [each, f"    {p}[{k}] = math.sin({p}[{k} - 1]) * $leaf"], [f"{p} *= $unit"],
                [f"{p}[:] = np.tanh(np.roll({p}, 1) + $vector)"],
                [f"{p}[:] = np.where({p} > 0.2, np.sqrt({p}), $vector)"],
                [f"{p}[:] = np.sin(np.outer({p}, $vector) @ $vector)"],
                [f"{a} = {pick([f'np.dot({p}, $vector)', f'{p}.sum()', f'{p}.max()'])}"],
                [f"{a} += np.linalg.norm({p} + $f) * np.cumsum($vector)[$column]"],
            ]  # fmt: skip
            self._write(scope, *pick(options))
            return scope
        p = self._fresh("p")
        options = [
            [f"{p} = np.array([$e, $leaf, $f, $leaf])"],
            [f"{p} = $vector * $leaf"],
            [f"{p} = np.zeros({ROW})", f"{p}[$column] = $e"],
            [f"{p} = xq.private_array({ROW}, np.float64)", each, f"    {p}[{k}] = w[{k}] * $e"],
        ]
        self._write(scope, *pick(options))
        scope = self._vector(replace(scope, vectors=(p,)))
        self._write(scope, f"{a} += $f * {p}[$column]")
        return scope

    def _leave(self, scope: _Scope) -> None:
        word = self._random.choice(["return", *["break", "continue"] * 3 * scope.loops])
        self._write(scope, "if $test:")
        if word == "return" and self._chance(0.7):
            self._write(scope.inner(), "out[$own] = $e")
        self._write(scope.inner(), word)

    def _branch(self, scope: _Scope) -> None:
        for head in ["if $test:", "elif $test:", "else:"]:
            if head.startswith("if") or self._chance(0.5):
                self._write(scope, head)
                self._block(scope.inner())

    def _for(self, scope: _Scope) -> None:
        k, inner = self._fresh("k"), scope.inner(loops=1)
        if self._chance(0.1):
            self._write(scope, f"for {k} in points[$own]:")
            inner = replace(inner, values=(*scope.values, k, k))
        elif self._chance(0.25):
            self._write(scope, f"for {k} in range({ROW}):")
            inner = replace(inner, counters=(*scope.counters, k), columns=(*scope.columns, k))
        else:
            ranges = (*_RANGES, *(f"range({outer} % {ROW})" for outer in scope.counters * 4))
            self._write(scope, f"for {k} in {self._random.choice(ranges)}:")
            inner = replace(inner, counters=(*scope.counters, k))
        self._loop_body(scope, inner)

    def _while(self, scope: _Scope) -> None:
        t = self._fresh("t")
        inner = replace(scope.inner(loops=1), values=(*scope.values, t))
        advance = f"    {t} += 0.6 + 0.3 * $unit"
        if self._chance(0.7):
            self._write(scope, f"{t} = $unit", f"while {t} < 0.7 + $f:", advance)
        else:
            self._write(scope, f"{t} = $unit", "while True:", advance)
            self._write(inner, f"if {t} > 1.3 + $f:", "    break")
        self._loop_body(scope, inner)

    def _loop_body(self, scope: _Scope, inner: _Scope) -> None:
        self._block(inner)
        if self._chance(0.25):
            self._write(inner, "if $test:", "    break")
            self._write(scope, "else:")
            self._assign(scope.inner())

    def _recurrence(self, scope: _Scope) -> None:
        """Write a pendulum: over many turns it neither forgets its start nor magnifies errors."""
        a, b = self._random.sample(scope.variables, 2)
        turns = self._random.choice(["100", "130", "100 + turns", "97 + 11 * count[$own]"])
        self._write(scope, f"for _ in range({turns}):")
        self._write(scope.inner(), f"{a} += 0.02 * {b}", f"{b} -= 0.02 * math.sin({a} + $near)")
