"""Seeded random launches on overlapping arrays, with their gradients from dual numbers."""

import contextlib
import linecache
import math
import re
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.testing import _duals
from crossqueue.testing._random_gradient_source import ROW, TABLE, KernelSource

Arrays = dict[str, NDArray[Any]]
_GRIDS = ("out", "x", "y", "z", "spread")


@dataclass(frozen=True)
class Program:
    """Source text. Allocations have capital names, and a view is an expression of one."""

    kernels: str
    launches: str
    grid: tuple[int, ...]
    shapes: dict[str, tuple[int, ...]]
    """Of each allocation of floats."""
    outputs: list[str]
    sources: list[str]

    def define(self, namespace: dict[str, Any]) -> None:
        filename, text = "<random gradient>", self.kernels
        linecache.cache[filename] = (0, None, text.splitlines(keepends=True), filename)
        exec(compile(text, filename, "exec"), namespace)
        del linecache.cache[filename]


@dataclass(frozen=True)
class Case:
    seed: int
    program: Program
    before: Arrays
    weights: list[NDArray[Any]]
    """The seed of each output. That of a lone scalar is 1."""
    after: Arrays
    gradients: Arrays
    """By each source."""


def differences(got: Arrays, wanted: Arrays) -> list[str]:
    """Describe each array that is off by more than 1e-9 of an element, or 1e-11 near zero."""
    problems = []
    for name, right in wanted.items():
        found = got[name]
        if (found.shape, found.dtype) != (right.shape, right.dtype):
            problems.append(f"{name} is {found.dtype}{found.shape}, not {right.dtype}{right.shape}")
        elif len(wrong := np.argwhere(~np.isclose(found, right, rtol=1e-9, atol=1e-11))):
            at = tuple(wrong[0].tolist())
            problems.append(f"{name} at {at} is {found[at]}, not {right[at]}; {len(wrong)} differ")
    return problems


def make_case(seed: int) -> Case:
    """Draw data until they are well conditioned, and another program if that seems hopeless."""
    random, rng = Random(seed), np.random.default_rng(seed)
    for _ in range(30):
        program = _program(random)
        for _ in range(3):
            with contextlib.suppress(_duals.IllConditioned):
                return _case(seed, program, rng)
    raise AssertionError(f"seed {seed} gives no well-conditioned program")


def _case(seed: int, program: Program, rng: np.random.Generator) -> Case:
    floats = {name: rng.uniform(-1.5, 1.5, shape) for name, shape in program.shapes.items()}
    n = program.grid[0]
    integers = {
        "LINKS": rng.integers(rng.choice([0, -n]), n, (*program.grid, ROW)),
        "COUNT": rng.integers(0, ROW, program.grid),
        "ORDER": rng.permutation(n),
    }
    weights = [rng.uniform(-1, 1, eval(view, dict(floats)).shape) for view in program.outputs]
    if [each.shape for each in weights] == [()]:
        weights = [np.ones(())]
    after, gradients = differentiate(program, floats | integers, weights)
    # The answer must survive errors that are hundreds of times those of rounding.
    nudged = {name: a * (1 + rng.uniform(-1e-13, 1e-13, a.shape)) for name, a in floats.items()}
    nearby = differentiate(program, nudged | integers, weights)
    if differences(nearby[0], after) or differences(nearby[1], gradients):
        raise _duals.IllConditioned("the answer magnifies small errors")
    if not all((abs(a) < 1e4).all() for a in (*after.values(), *gradients.values())):
        raise _duals.IllConditioned("the answer is large")
    return Case(seed, program, floats | integers, weights, after, gradients)


def differentiate(
    program: Program, before: Arrays, weights: list[NDArray[Any]]
) -> tuple[Arrays, Arrays]:
    """Run the program on dual numbers, and give its memory afterwards and its gradients."""
    namespace = _duals.namespace() | {name: a.astype(object) for name, a in before.items()}
    positions, count = {}, 0
    for name, shape in program.shapes.items():
        positions[name] = count + np.arange(math.prod(shape)).reshape(shape)
        count += math.prod(shape)
    for name, position in positions.items():
        for at, k in np.ndenumerate(position):
            namespace[name][at] = _duals.Dual(before[name][at], np.eye(1, count, int(k))[0])
    program.define(namespace)
    with np.errstate(all="ignore"):
        exec(program.launches, namespace)
    total = _duals.Dual(0, np.zeros(count))
    for view, weight in zip(program.outputs, weights, strict=True):
        total += np.dot(eval(view, namespace).ravel(), weight.ravel().astype(object))
    value = np.vectorize(lambda number: _duals.lift(number).value, [np.float64])
    after = {name: value(namespace[name]) for name in program.shapes}
    return after, {view: np.asarray(total.slope[eval(view, positions)]) for view in program.sources}


def _program(random: Random) -> Program:
    pick = random.choice
    grid = pick([(5,), (7,), (16,), (19,), (37,), (70,), (5, 5), (3, 8), (6, 4), (3, 19)])
    margin = pick([0, 0, 1, 1, 2 if min(grid) > 4 else 1])
    kernels = [KernelSource(random, "first", grid, margin)]
    launches = pick([1, 1, 2, 2, 3])
    if launches > 1 and random.random() < 0.3:
        kernels.append(KernelSource(random, "second", grid, margin))

    shapes: dict[str, tuple[int, ...]] = {"R0": (*grid, ROW), "R1": (*grid, ROW)}
    shapes |= {"W0": (TABLE,), "W1": (TABLE,), "S0": (1,), "S1": (1,)}
    views, overlaps = _grids(random, grid, shapes)
    size = _size(random, grid, margin)
    lines, read, written = [], [], []
    for turn in range(launches):
        kernel, even, odd = kernels[turn % len(kernels)], turn % 2, 1 - turn % 2
        if turn == 0 or len(kernels) > 1:
            aliases = _aliases(random, grid)
        # Each launch reads what the one before it wrote.
        bound = dict(zip(_GRIDS, views, strict=True))
        bound |= {"rows": f"R{even}", "points": f"R{odd}", "bins": f"W{even}", "w": f"W{odd}"}
        bound |= {"total": f"S{even}", "c": f"S{odd}[0, ...]"}
        bound |= {"links": "LINKS", "count": "COUNT", "order": "ORDER"}
        bound |= {"gain": f"{random.uniform(0.3, 1.2):.4f}", "turns": str(random.randint(1, 4))}
        overlap = overlaps.get(bound["x"], bound["x"])
        bound |= {name: text.format(**bound, overlap=overlap) for name, text in aliases.items()}
        read += [bound[name] for name in kernel.parameters]
        written.append([bound[name] for name in kernel.written])
        bound["total"] = f'xq.Reduction({bound["total"]}, "sum")'
        arguments = ", ".join(bound[name] for name in kernel.parameters)
        lines.append(f"q.parallel_for({size}, {kernel.name}, {arguments})")
        if random.random() < 0.85:
            views = [views[k] for k in pick([(1, 0, 2, 3, 4), (1, 0, 3, 2, 4), (2, 0, 4, 3, 1)])]

    shapes = {name: shape for name, shape in shapes.items() if name in map(_allocation, read)}
    outputs = _some(random, [*written[-1], *(v for v in written[0] if random.random() < 0.3)])
    if random.random() < 0.2:
        outputs = list(dict.fromkeys(map(_allocation, outputs)))
    if (sums := [v for v in written[-1] if v.startswith("S")]) and random.random() < 0.4:
        outputs = [f"{sums[0]}[0, ...]"]
    passed = [view for view in read if _allocation(view) in shapes and "broadcast" not in view]
    sources = _some(random, pick([passed, list(shapes), [*shapes, *passed]]))
    if random.random() < 0.15:
        sources.append(f"{pick(list(shapes))}[::-2]")
    text = "\n\n".join(kernel.text for kernel in kernels) + "\n"
    return Program(text, "\n".join(lines), grid, shapes, outputs, sources)


def _allocation(view: str) -> str:
    return "".join(re.findall(r"[A-Z]\d", view)[:1])


def _some(random: Random, views: list[str]) -> list[str]:
    views = list(dict.fromkeys(views))
    return random.sample(views, random.choice([len(views), random.randint(1, len(views))]))


def _grids(
    random: Random, grid: tuple[int, ...], shapes: dict[str, tuple[int, ...]]
) -> tuple[list[str], dict[str, str]]:
    """Add allocations to `shapes`. Give views that share no element, and others that overlap."""
    (n, *rest), plain = grid, random.random() < 0.5
    layouts = [
        (grid, ["@"]),
        (grid, ["@[::-1]"]),
        (grid[::-1], ["@.T" if rest else "@"]),
        *[((n + 1, *rest), ["@[1:]"])] * 4,
        ((2 * n, *rest), ["@[::2]", "@[1::2]"]),
        ((2 * n, *rest), [f"@[:{n}]", f"@[:{n - 1}:-1]"]),
        ((*grid, 2), ["@[..., 0]", "@[..., 1]"]),
    ]
    views: list[str] = []
    while len(views) < len(_GRIDS):
        name = f"G{len(views)}"
        shapes[name], parts = layouts[0] if plain else random.choice(layouts)
        views += [part.replace("@", name) for part in parts]
    overlaps = {view: view.replace("[1:]", "[:-1]") for view in views if view.endswith("[1:]")}
    if random.random() < 0.4:
        random.shuffle(views)
    return views[: len(_GRIDS)], overlaps


def _aliases(random: Random, grid: tuple[int, ...]) -> dict[str, str]:
    """Choose parameters that share another's memory, in the ways that make no race."""
    aliases = {"u": random.choice(["{out}", "{out}", "{x}", "{y}", "{y}", "{z}"])}
    if random.random() < 0.45:
        parts = ["{x}[1:2]", "{y}[:1]", "{y}[..., :1]", "{c}"]
        broadcast = f"xp.broadcast_to({random.choice(parts)}, {grid})"
        aliases["y"] = random.choice(["{x}", "{x}[::-1]", "{overlap}", "{overlap}", broadcast])
    if random.random() < 0.2:
        aliases["z"] = "{out}"
    if random.random() < 0.2:
        aliases["c"] = f"{{x}}[{'1, ' * len(grid)}...]"
    return aliases


def _size(random: Random, grid: tuple[int, ...], margin: int) -> str:
    axes = []
    for n in grid:
        stop = n - margin
        usual = [f"range({margin}, {stop})"] * 8 if margin else [str(n)] * 6 + [str(n - 2)] * 2
        stepped = [f"range({margin}, {stop}, 2)", f"range({stop - 1}, {margin - 1}, -1)"]
        axes.append(random.choice(usual + stepped))
    return axes[0] if len(axes) == 1 else f"({', '.join(axes)})"
