"""A seeded random kernel, with its range and its arguments."""

import linecache
import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

import crossqueue as xq
from crossqueue.testing._random_expressions import STRONG, Kind, Scope, spelt
from crossqueue.testing._random_statements import (
    ATOMIC_KINDS,
    COMMUTING,
    FOLDS,
    Shared,
    StatementPosition,
    Statements,
)

_LARGE = 1000
_SPECIAL_FLOATS = [0.0, -0.0, 0.5, -1.5, 2.5, 255.5, 65504.0, 3e9, -1e19, 1e30, np.inf, np.nan]


@dataclass(frozen=True, eq=False)
class View:
    """An array argument, as a view of the memory that the test copies and compares."""

    memory: NDArray[Any]
    selection: tuple[slice, ...] = ()
    transposed: bool = False

    def of(self, memory: Any) -> Any:
        selected = memory[self.selection] if self.selection else memory
        return selected.T if self.transposed else selected


@dataclass(frozen=True)
class Case:
    """A kernel named `random_kernel`, and how to launch it. `total` may be a reduction's."""

    seed: int
    annotated: str
    """The source, with a mark where a loop is to add up halves."""
    size: int | tuple[int, ...]
    local_size: tuple[int, ...] | None
    arguments: dict[str, Any]
    total_op: str | None

    @property
    def source(self) -> str:
        return self.annotated.replace("HALF_SUM", "")

    def bind(self, copy: Callable[[NDArray[Any]], Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Copy each array's memory, and give the copies and the arguments that lie in them."""
        views = {name: view for name, view in self.arguments.items() if isinstance(view, View)}
        copies = {view: copy(view.memory) for view in dict.fromkeys(views.values())}
        memory = {name: copies[view] for name, view in views.items()}
        return memory, self.arguments | {name: v.of(copies[v]) for name, v in views.items()}

    def run(self, queue: xq.Queue) -> tuple[dict[str, NDArray[Any]], str]:
        """Launch the kernel, and give the memory of each array afterwards, and any failure."""
        filename = f"<random kernel {self.seed}>"
        linecache.cache[filename] = (0, None, self.source.splitlines(keepends=True), filename)
        namespace: dict[str, Any] = {"math": math, "np": np, "xq": xq}
        exec(compile(self.source, filename, "exec"), namespace)
        del linecache.cache[filename]

        memory, arguments = self.bind(queue.array)
        if self.total_op is not None:
            arguments["total"] = xq.Reduction(arguments["total"], self.total_op)
        size = self.size if self.local_size is None else xq.NDRange(self.size, self.local_size)
        failure = ""
        try:
            queue.parallel_for(size, namespace["random_kernel"], *arguments.values()).wait()
        except xq.KernelError as error:
            failure = str(error)
        return {name: array.numpy() for name, array in memory.items()}, failure


def make_case(seed: int) -> Case:
    random, data = Random(seed), _Data(seed)
    size, local_size = _ranges(random)
    group_size = math.prod(local_size or ())
    grids = {name: random.choice(STRONG) for name in ("in0", "in1", "in2", "out0", "out1")}
    overlapping = random.random() < 0.15
    if overlapping:
        grids["in2"] = grids["out0"]
    plain_index = len(size) == 1 and local_size is None and random.random() < 0.8
    tables = {name: random.choice(STRONG) for name in ("table0", "table1")}
    scalars: dict[str, Kind] = {"limit": float, "n": int, "scalar": random.choice(STRONG)}
    tiles = {"tile": random.choice(STRONG + ATOMIC_KINDS), "row": random.choice(STRONG)}
    shared = Shared(random.choice(COMMUTING), random.choice(ATOMIC_KINDS), tiles, group_size)

    coordinates = ["z", "y", "x"][-len(size) :]
    scope = Scope(scalars | dict.fromkeys(coordinates, int), dict(tables), grids, coordinates)
    place = StatementPosition(
        scope, [], None, together=local_size is not None, uniform=("n", "group")
    )
    if local_size is None:
        place.write("x = index" if plain_index else f"{', '.join(coordinates)}, = index")
    else:
        _write_prologue(place, local_size, tiles["tile"])
    # Many are short, since only short kernels take some of the compiler's fastest paths.
    longest = 8 if math.prod(size) > _LARGE else 24
    budget, risk = int(2 * (longest / 2) ** random.random()), random.choice([0, 0, 0, 0.2])
    statements = Statements(random, shared, budget, risk)
    statements.body(place)

    arguments = {
        "limit": random.choice([1000.5, 30000.0]),
        "n": random.randint(0, 100),
        "scalar": data.numbers(scalars["scalar"], (1,))[0],
        **{name: data.view(kind, size) for name, kind in grids.items()},
        **{name: data.view(kind, (random.randint(1, 23),)) for name, kind in tables.items()},
        "integers": View(np.zeros((statements.rows + 1, *size), np.int64)),
        "floats": View(np.zeros((statements.rows + 1, *size), np.float64)),
        "counters": data.view(shared.counters_kind, (random.randint(1, 7),)),
        "cells": data.view(shared.counters_kind, size),
        "total": View(data.numbers(shared.counters_kind, (1,))),
    }
    if overlapping:
        arguments["in2"] = arguments["out0"]
    if local_size is not None:
        arguments["board"] = data.view(tiles["row"], (math.prod(size) // group_size, group_size))
    parameters = ", ".join(["index" if local_size is None else "item", *arguments])
    kernel = "\n".join(["@xq.kernel", f"def random_kernel({parameters}):", *place.lines])
    text = "\n\n".join([*statements.helpers, kernel]) + "\n"
    launched = size[0] if plain_index else size
    reduces = "total.combine" in text or random.random() < 0.05
    total_op = random.choice(FOLDS) if reduces else None
    return Case(seed, text, launched, local_size, arguments, total_op)


def _ranges(random: Random) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Choose sizes that leave vectors, warps and blocks partly filled."""
    ndim = random.choice([1, 1, 2, 2, 3])
    roll = random.random()
    if roll < 0.03:  # Large enough for whole blocks with several items a thread, on a GPU.
        return [(1100,), (33, 68), (5, 9, 36)][ndim - 1], None
    if roll < 0.6:
        last = random.choice([1, 3, 7, 16, 17, 21, 37, *([64, 67, 131] if ndim == 1 else [])])
        return (*(random.randint(1, 3) for _ in range(ndim - 1)), last), None
    last = random.choice([1, 3, 4, 8, 9, 16, *([19, 32, 35, 64] if ndim == 1 else [])])
    local_size = (*(random.randint(1, 4 - ndim + 1) for _ in range(ndim - 1)), last)
    groups = [1] * ndim
    groups[random.randrange(ndim)] = random.randint(1, 3)
    return tuple(g * n for g, n in zip(groups, local_size, strict=True)), local_size


def _write_prologue(place: StatementPosition, local_size: tuple[int, ...], tile_kind: Kind) -> None:
    coordinates = ", ".join(place.scope.coordinates)
    place.write("lane = group = 0")
    for d, name in enumerate(place.scope.coordinates):
        place.write(f"{name} = item.global_id({d})")
        place.write(f"lane = lane * item.local_range({d}) + item.local_id({d})")
        place.write(f"group = group * item.group_range({d}) + item.group_id({d})")
    place.write(f"index = ({coordinates},)")
    place.write(f"tile = xq.local_array({math.prod(local_size)}, {spelt(tile_kind)})")
    place.write("row = board[group]")


class _Data:
    """Makes arguments: mostly small numbers, with the edges of each type among them."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def numbers(self, kind: Kind, shape: tuple[int, ...]) -> NDArray[Any]:
        rng = self._rng
        if kind is np.bool:
            return rng.random(shape) < 0.5
        if np.issubdtype(kind, np.floating):
            usual = rng.normal(0, 20, shape)
            odd = rng.choice(_SPECIAL_FLOATS, shape) * rng.choice([-1, 1], shape)
            with np.errstate(over="ignore"):
                return np.where(rng.random(shape) < 0.12, odd, usual).astype(kind)
        low, high = np.iinfo(kind).min, np.iinfo(kind).max
        small = rng.integers(max(low, -9), 20, shape, kind)
        anywhere = rng.integers(low, high, shape, kind, endpoint=True)
        edges = rng.choice(np.array([low, high, max(low, -1), 0], kind), shape)
        choices = rng.choice(3, shape, p=[0.6, 0.3, 0.1])
        return np.asarray(np.choose(choices, [small, anywhere, edges]))

    def view(self, kind: Kind, shape: tuple[int, ...]) -> View:
        rng = self._rng
        if rng.random() < 0.6:
            return View(self.numbers(kind, shape))
        transposed = bool(rng.random() < 0.3)
        shape = shape[::-1] if transposed else shape
        steps = [int(step) for step in rng.choice([1, 1, 2, -1, -3], len(shape))]
        whole = tuple(extent * abs(step) + 1 for extent, step in zip(shape, steps, strict=True))
        selection = tuple(slice(1, None, s) if s > 0 else slice(None, 0, s) for s in steps)
        return View(self.numbers(kind, whole), selection, transposed)
