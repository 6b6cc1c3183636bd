"""A seeded random tile kernel, with its arguments. Its oracle is CPython itself.

All values are whole numbers. Each expression carries a bound on their size, and is brought back
into a small range before a sum could round or a cast overflow. So any order of a sum is exact.
"""

import linecache
import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import crossqueue as xq
from crossqueue.testing._tiles import Viewed, whole_numbers

Shape: TypeAlias = tuple[int, ...]

TILES = xq.TileRange(3, 1)
_TYPES = ("float32", "float32", "float16", "int32", "int8")
_EXTENTS = (1, 2, 4, 8, 16, 16, 32, 32, 64)
_MOST_ELEMENTS = 2048
_TAME = 8
"""No variable holds more."""
_EXACT = {"float32": 2**24, "int32": 2**24, "float16": 2048, "int8": 127}
_PRODUCTS = (
    *[("h", "float16", "float32")] * 3,
    ("x", "float32", "float32"),
    ("n", "int8", "int32"),
)
"""An argument, its type, and that of its products."""
_LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "contiguous": lambda a: a,
    "unaligned": lambda a: a[:, 1:, 3:-2],
    "transposed": lambda a: a.mT,
    "reversed": lambda a: a[::-1, :, ::-2],
}


class Term(NamedTuple):
    """An expression's source."""

    text: str
    bound: int
    is_new: bool = True
    """It is no view of a variable, and can be written."""


class Variable(NamedTuple):
    name: str
    shape: Shape
    dtype: str


class _Source:
    """Writes each expression from the top down, for the shape and the type that it is to have."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._lines = ["@xq.kernel", "def random_kernel(tile, out, scratch, x, h, n):"]
        self._indent = 1
        self._counters = ["i"]
        self._shared: set[str] = set()
        self.variables: list[Variable] = []

    def kernel(self) -> str:
        self._write("(i,) = tile.index")
        self._define()
        for _ in range(self._random.randint(2, 5)):
            steps = self._define, self._accumulate, self._alias, self._statement
            self._random.choices(steps, (3, 1, 2, 3))[0]()
        self._statement()
        for number, variable in enumerate(self.variables):
            self._write(f"xq.store(out, (i, {number}, 0, 0, 0), {variable.name})")
        return "\n".join(self._lines) + "\n"

    def _write(self, line: str) -> None:
        self._lines.append("    " * self._indent + line)

    def _declare(self, shape: Shape, dtype: str, text: str) -> None:
        self.variables.append(Variable(f"v{len(self.variables)}", shape, dtype))
        self._write(f"{self.variables[-1].name} = {text}")

    def _define(self) -> None:
        shape, dtype = self._shape(), self._random.choice(_TYPES)
        if self.variables and self._random.random() < 0.5:
            _, shape, own = self._random.choice(self.variables)
            dtype = self._random.choice((own, dtype))
        self._declare(shape, dtype, self._own(shape, dtype))

    def _accumulate(self) -> None:
        """Write the loop of a matrix product, which a GPU's code pipelines."""
        rows, depth = (self._random.choice((16, 32, 64)) for _ in range(2))
        shape, name = (rows, self._random.choice((8, 16, 32))), f"v{len(self.variables)}"
        array, given, dtype = self._random.choice(_PRODUCTS)
        self._counters.append("k")
        operands = []
        for own, origin in (((rows, depth), ("16 * i", "16 * k")), ((depth, shape[1]), ("k", "0"))):
            forms = (
                f"xq.load({array}, (i, {', '.join(origin)}), {own})",
                f"xq.load({array}, (1, {', '.join(origin[::-1])}), {own[::-1]}).T",
                self._within(self._tile(own, given, 1), _TAME).text,
            )
            operands.append(self._random.choice(forms))
        self._counters.pop()
        self._declare(shape, dtype, f"np.zeros({shape}, np.{dtype})")
        self._write(f"for k in range({self._random.choice(('i', '3 * i', '2'))}):")
        self._write(f"    {name} += np.matmul({', '.join(operands)}, dtype=np.{dtype})")
        self._write(f"{name} %= 7")

    def _alias(self) -> None:
        name, shape, dtype = self._random.choice(self.variables)
        self._shared |= {name, f"v{len(self.variables)}"}
        if len(shape) == 2 and self._random.random() < 0.4:
            self._declare(shape[::-1], dtype, f"{name}.T")
        else:
            subscript, part = self._part(shape, at_run_time=False)
            self._declare(part, dtype, name + subscript)

    def _statement(self, depth: int = 2) -> None:
        name, shape, dtype = self._random.choice(self.variables)
        twins = [v.name for v in self.variables if v[1:] == (shape, dtype) and v.name != name]
        kinds = ["update", "part", "reload"] + ["loop", "loop", "loop", "branch"] * bool(depth)
        # The compiler often refuses to write a view of a tile that is one of several.
        if name not in self._shared or self._random.random() < 0.2:
            kinds += ["assign", "assign"] + ["swap", "swap"] * bool(twins)
        match self._random.choice(kinds):
            case "assign":
                self._write(f"{name} = {self._own(shape, dtype)}")
            case "swap":
                twin = self._random.choice(twins)
                self._write(f"{name}, {twin} = {twin}, {self._random.choice((name, f'-{name}'))}")
            case "reload":
                shift = self._random.choice(("0", "1", "-16", self._counters[-1]))
                self._write(f"xq.store(scratch, (i, 0, 0, 0), {name})")
                self._write(f"{name}[...] = xq.load(scratch, (i, 0, 0, {shift}), {shape})")
            case "update":
                operand = self._within(self._tile(self._narrower(shape), dtype, 2), _TAME)
                self._write(f"{name} {self._random.choice('+-*')}= {operand.text}")
                self._write(f"{name} %= 7")
            case "part":
                subscript, part = self._part(shape)
                value = self._within(self._tile(self._narrower(part), dtype, 2), _TAME)
                self._write(f"{name}{subscript} = {value.text}")
            case "loop":
                counter = f"k{len(self._counters)}"
                self._write(f"for {counter} in range({self._random.choice(('i', 'i + 2', '3'))}):")
                self._counters.append(counter)
                self._block(depth, self._random.choice(("", "", "break", "continue")))
                self._counters.pop()
            case _:
                self._write(f"if {self._condition()}:")
                self._block(depth)
                if self._random.random() < 0.5:
                    self._write("else:")
                    self._block(depth)

    def _block(self, depth: int, jump: str = "") -> None:
        self._indent += 1
        self._statement(depth - 1)
        if jump:
            self._write(f"if {self._condition()}:")
            self._write(f"    {jump}")
        if jump or self._random.random() < 0.3:
            self._statement(0)
        self._indent -= 1

    def _condition(self) -> str:
        name = self._random.choice(self.variables).name
        return self._random.choice(
            (
                f"{self._counters[-1]} == 1",
                f"{name}.sum(dtype=np.int32) % 2 == 0",
                f"{name}.argmax() % 3 > 0",
                f"({name} > {self._counters[-1]} + 3).any()",
            )
        )

    def _shape(self) -> Shape:
        shape: Shape = (self._random.choice((1, 2, 4)),) * (self._random.random() < 0.2)
        for _ in range(self._random.choice((1, 2, 2, 2, 2))):
            shape += (self._extent(shape),)
        return shape

    def _extent(self, *others: Shape) -> int:
        """Draw an extent that can be added to each of some shapes."""
        room = _MOST_ELEMENTS // max(map(math.prod, others))
        return min(self._random.choice(_EXTENTS), max(room, 1))

    def _narrower(self, shape: Shape) -> Shape:
        """Draw a shape that broadcasts to another."""
        if self._random.random() < 0.5:
            return shape
        kept = shape[self._random.randrange(len(shape)) :]
        return tuple(self._random.choice((1, extent)) for extent in kept)

    def _part(self, shape: Shape, at_run_time: bool = True) -> tuple[str, Shape]:
        axis = self._random.randrange(len(shape))
        before, extent, after = shape[:axis], shape[axis], shape[axis + 1 :]
        if len(shape) > 1 and self._random.random() < 0.4:
            return f"[{':, ' * axis}{self._index(extent, at_run_time)}]", before + after
        length = max(extent // self._random.choice((1, 2, 2, 4)), 1)
        start = self._random.randrange(0, extent, length)
        return f"[{':, ' * axis}{start}:{start + length}]", (*before, length, *after)

    def _index(self, extent: int, at_run_time: bool = True) -> str:
        if at_run_time and self._random.random() < 0.5:
            return f"({self._random.choice(self._counters)} * 5 + 1) % {extent}"
        return str(self._random.randrange(-extent, extent))

    def _own(self, shape: Shape, dtype: str) -> str:
        term = self._within(self._tile(shape, dtype, 3), _TAME)
        return term.text if term.is_new else f"{term.text}.copy()"

    def _within(self, term: Term, bound: int) -> Term:
        if term.bound <= bound:
            return term
        form = self._random.choice(("({} % 7 - 3)", "({} % 5)", "np.clip({}, -8, 8)"))
        return Term(form.format(term.text), _TAME)

    def _cast(self, term: Term, given: str, dtype: str) -> Term:
        if given == dtype:
            return term
        term = self._within(term, _EXACT[dtype])
        return Term(f"{term.text}.astype(np.{dtype})", term.bound)

    def _tile(self, shape: Shape, dtype: str, depth: int) -> Term:
        if not depth:
            return self._leaf(shape, dtype)
        makers = [self._binary, self._binary, self._choice, self._product, self._product]
        makers += [self._reduction, self._rearranged, self._rearranged, self._converted]
        return self._random.choice(makers)(shape, dtype, self._random.randrange(depth))

    def _leaf(self, shape: Shape, dtype: str) -> Term:
        same = [each for each in self.variables if each.shape == shape]
        alike = [each for each in self.variables if math.prod(each.shape) == math.prod(shape)]
        chance, counter = self._random.random(), self._random.choice(self._counters)
        if alike and chance < 0.65:
            name, own, given = self._random.choice(same or alike)
            text = name if own == shape else f"{name}.reshape({shape})"
            return self._cast(Term(text, _TAME, is_new=False), given, dtype)
        if chance > 0.95:
            return Term(f"np.full({shape}, {counter}, np.{dtype})", _TAME)
        if chance > 0.88:
            text = f"np.arange({math.prod(shape)}, dtype=np.int32).reshape({shape})"
            return self._cast(Term(text, math.prod(shape)), "int32", dtype)
        name, given = self._random.choice((("x", "float32"), ("h", "float16"), ("n", "int8")))
        starts = ("0", "0", "0", "16", "-3", "5", f"16 * {counter}", f"{counter} - 1")
        origin = f"({self._random.choice(('0', 'i'))}, {', '.join(self._random.sample(starts, 2))})"
        fill = self._random.choice(("", "", ", fill=3"))
        return self._cast(Term(f"xq.load({name}, {origin}, {shape}{fill})", 4), given, dtype)

    def _binary(self, shape: Shape, dtype: str, depth: int) -> Term:
        most = math.isqrt(_EXACT[dtype])
        shapes = self._random.sample([shape, self._narrower(shape)], 2)
        a, b = (self._within(self._tile(each, dtype, depth), most) for each in shapes)
        form, bound = self._random.choice(
            (
                ("({} + {})", a.bound + b.bound),
                ("({} - {})", a.bound + b.bound),
                ("({} * {})", a.bound * b.bound),
                ("np.maximum({}, {})", max(a.bound, b.bound)),
                ("(abs({}) - 2 * {})", a.bound + 2 * b.bound),
            )
        )
        return Term(form.format(a.text, b.text), bound)

    def _choice(self, shape: Shape, dtype: str, depth: int) -> Term:
        test = self._tile(self._narrower(shape), self._random.choice(_TYPES), 0)
        a, b = self._tile(shape, dtype, depth), self._tile(self._narrower(shape), dtype, 0)
        return Term(f"np.where({test.text} > 0, {a.text}, {b.text})", max(a.bound, b.bound))

    def _converted(self, shape: Shape, dtype: str, depth: int) -> Term:
        given = self._random.choice(_TYPES)
        return self._cast(self._tile(shape, given, depth), given, dtype)

    def _product(self, shape: Shape, dtype: str, depth: int) -> Term:
        inner = self._extent(shape[:-1], shape[:-2] + shape[-1:])
        batch = self._random.choice((shape[:-2], ()))
        shapes = [(*shape[:-1], inner), (*batch, inner, shape[-1])]
        if len(shape) == 1 and self._random.random() < 0.5:
            shapes = [(*shape, inner), (inner,)]
        given = self._random.choice(("float16", "float16", "float32", "int8"))
        a, b = (self._within(self._tile(each, given, depth), 64) for each in shapes)
        wide = "int32" if given == "int8" else "float32"
        text = f"np.matmul({a.text}, {b.text}, dtype=np.{wide})"
        return self._cast(Term(text, a.bound * b.bound * inner), wide, dtype)

    def _reduction(self, shape: Shape, dtype: str, depth: int) -> Term:
        axis, extent = self._random.randint(0, len(shape)), self._extent(shape)
        whole, options = (*shape[:axis], extent, *shape[axis:]), f"axis={axis}"
        if 1 in shape:
            axis = shape.index(1)
            whole = (*shape[:axis], extent, *shape[axis + 1 :])
            options = f"axis={axis}, keepdims=True"
        elif len(shape) == 3 or self._random.random() < 0.2:
            axis = self._random.randrange(len(shape))
            term = self._within(self._tile(shape, "int32", depth), 64)
            text = f"{term.text}.cumsum(axis={axis}).astype(np.int32)"
            return self._cast(Term(text, term.bound * shape[axis]), "int32", dtype)
        term = self._within(self._tile(whole, dtype, depth), 64)
        match self._random.choice(("sum", "sum", "max", "min", "argmin")):
            case "sum":
                text = f"{term.text}.sum({options}, dtype=np.float32)"
                return self._cast(Term(text, term.bound * extent), "float32", dtype)
            case "argmin":
                return self._cast(Term(f"{term.text}.argmin({options})", extent), "int64", dtype)
            case name:
                return Term(f"{term.text}.{name}({options})", term.bound)

    def _rearranged(self, shape: Shape, dtype: str, depth: int) -> Term:
        axis = self._random.randrange(len(shape))
        before, extent, after = shape[:axis], shape[axis], shape[axis + 1 :]
        forms = [
            ("{}.T", shape[::-1]),
            ("{}.T", shape[::-1]),
            (f"np.flip({{}}, {axis})", shape),
            (f"{{}}.reshape({shape})", tuple(self._random.sample(shape, len(shape)))),
            (f"np.broadcast_to({{}}, {shape})", self._narrower(shape)),
        ]
        if math.prod(shape) < _MOST_ELEMENTS:
            forms.append((f"{{}}[{':, ' * axis}{extent}:]", (*before, 2 * extent, *after)))
        if len(shape) < 3:
            more = self._extent(shape)
            forms.append(
                (f"{{}}[{':, ' * axis}{self._index(more)}]", (*before, more, *shape[axis:]))
            )
        if extent > 1 and self._random.random() < 0.15:
            a, b = (self._tile((*before, extent // 2, *after), dtype, depth) for _ in range(2))
            return Term(f"np.concatenate(({a.text}, {b.text}), {axis})", max(a.bound, b.bound))
        form, given = self._random.choice(forms)
        term = self._tile(given, dtype, depth)
        return Term(form.format(term.text), term.bound, is_new=False)


@dataclass(frozen=True)
class TileCase:
    """A kernel for `TILES`. Each tile stores each of its variables in the first argument."""

    seed: int
    source: str
    layouts: tuple[str, ...]
    kernel: xq.Kernel
    arguments: tuple[Any, ...]


def make_tile_case(seed: int) -> TileCase:
    """Give the same case for a seed on every machine."""
    random = Random(seed)
    writer = _Source(random)
    source, filename = writer.kernel(), f"<random tile kernel {seed}>"
    names: dict[str, Any] = {"np": np, "xq": xq}
    linecache.cache[filename] = (0, None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), names)
    del linecache.cache[filename]

    layouts = tuple(random.choices(list(_LAYOUTS), (4, 1, 1, 1), k=3))
    inputs = [
        Viewed(whole_numbers((4, 48, 80), dtype, seed), _LAYOUTS[layout])
        for dtype, layout in zip(("float32", "float16", "int8"), layouts, strict=True)
    ]
    room = random.choice(((4, 64, 64), (4, 63, 61)))
    out = np.full((*TILES.counts, len(writer.variables), *room), 99, np.float32)
    scratch = whole_numbers((*TILES.counts, *room), random.choice(_TYPES))
    return TileCase(seed, source, layouts, names["random_kernel"], (out, scratch, *inputs))
