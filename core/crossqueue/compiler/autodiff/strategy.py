"""How each load's adjoint gets to its array's shadow, with as few atomics as can be.

| the load | its adjoint |
|---|---|
| no other work-item loads that element | is added in place |
| of one element for all | is summed by a reduction |
| of a stencil | is gathered: each element's own work-item redoes the items that read it |
| any other | is added atomically |
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.collisions import are_exclusive, constants_of, covers
from crossqueue.compiler.autodiff.indices import Launch, Shift, is_uniform
from crossqueue.compiler.autodiff.model import Model
from crossqueue.compiler.checks.polynomials import key

_MAX_SUMS = 16
_MAX_GATHERED_STATEMENTS = 20_000
_SPARE_ITEMS = 4096
"""A gather visits all of an array, and so is not for one that is far larger than the range."""

Instance: TypeAlias = tuple[Shift, ...]
"""Where a load is, by the work-item's id along each dimension."""
Way: TypeAlias = Literal["plain", "atomic", "sum"] | Instance


class Request(NamedTuple):
    """What a reverse pass is for. Arguments go by their numbers among the launch's arrays."""

    wanted: frozenset[int]
    """Those whose contents before the launch need a gradient."""
    seeded: frozenset[int]
    """The written ones whose shadows are not known to be zero."""
    blank: frozenset[int] = frozenset()
    """The wanted ones whose shadows are zero, but would have to be filled with that."""


class Gathered(NamedTuple):
    number: int
    dims: tuple[int | None, ...]
    """The range's dimension for each of its axes whose index is no constant."""
    fits: bool
    """It has an element for each work-item of the gather."""
    overwrites: bool


class Strategy(NamedTuple):
    """All that shapes the code."""

    ways: tuple[tuple[Access, Way], ...]
    takes: tuple[tuple[Access, Literal["read", "clear", "exchange"]], ...]
    """What a write's reverse does with the shadow's element."""
    staged: frozenset[int]
    """The arguments whose adjoints are first summed apart: narrow ones, and those that overlap."""
    gathered: tuple[Gathered, ...]
    is_apart: bool
    """The gather is a launch of its own, over the elements. Otherwise they are the work-items."""
    always: frozenset[Instance]
    """The instances that every element has."""
    indices: tuple[tuple[int, Shift], ...]
    spent: frozenset[int]


def own_instance(model: Model) -> Instance:
    return tuple(Shift(dim, frozenset(), None) for dim in range(model.function.ndim))


def covered(model: Model, launch: Launch) -> frozenset[int]:
    """Give the arguments of which every element is overwritten."""
    found = {n for n, each in enumerate(model.arguments) if each.type is None}
    for number in {each.number for each in model.accesses.certain} - {None}:
        stores = [each for each in model.accesses.certain if each.number == number]
        if number is not None and covers(launch, model.arguments[number], stores):
            found.add(number)
    return frozenset(n for n, twin in enumerate(model.sharing.twins) if twin in found)


def grid_of(model: Model, launch: Launch, gathered: Collection[Gathered]) -> tuple[int, ...]:
    """Give the size of the gather."""
    grid = [0] * len(launch.size)
    for each in gathered:
        for dim, extent in zip(
            each.dims, model.arguments[each.number].shape(launch.words), strict=True
        ):
            if dim is not None:
                grid[dim] = max(grid[dim], extent)
    return tuple(grid)


class _Planner:
    def __init__(
        self, model: Model, launch: Launch, request: Request, active: Collection[Hashable]
    ) -> None:
        self._model, self._launch, self._request = model, launch, request
        accesses = model.accesses.of.values()
        self._loads = [
            x for x in accesses if isinstance(x.stmt, ir.Assign) and x.stmt.var.name in active
        ]
        writes = [each for each in accesses if not each.is_load]
        shadowed = {x.aliases for x in self._loads} | {
            x.aliases for x in writes if x.number in request.seeded
        }
        self._writes = [
            each
            for each in writes
            if each.aliases in shadowed
            if each.memory.type.is_float or each.number is None or not self._is_record(each.number)
        ]
        groups = model.sharing.groups
        self._written = {groups[each.number] for each in writes if each.number is not None}
        self._ways: dict[Access, Way] = {}
        self._takes: dict[Access, Literal["read", "clear", "exchange"]] = {}
        self._staged: set[int] = set()
        self._spent = {n for n in request.seeded if model.arguments[n].type is None}
        self._is_pure = not any(each.follows_write for each in self._loads)
        """Each write's adjoint is in its shadow from the start."""

    def _is_record(self, number: int) -> bool:
        return self._model.arguments[number].dtype.names is not None

    def plan_writes(self) -> None:
        model, launch, groups = self._model, self._launch, self._model.sharing.groups
        whole, wanted = covered(model, launch), {groups[n] for n in self._request.wanted}
        sets: dict[Hashable, list[Access]] = defaultdict(list)
        for write in self._writes:
            self._takes[write] = "read"
            sets[write.aliases] += [write] * isinstance(write.stmt, ir.Store)
        for aliases, stores in sets.items():
            numbers = {each.number for each in stores if each.number is not None}
            contended = [
                each
                for each in stores
                if each.number is not None
                and not are_exclusive(launch, model.arguments[each.number], [each])
            ]
            repeats = bool(contended) or any(each.follows_write for each in stores)
            self._is_pure &= not repeats
            is_read = any(each.aliases == aliases for each in self._loads)
            if repeats or is_read or any(groups[n] in wanted and n not in whole for n in numbers):
                for store in stores:
                    is_shared = store in contended and store.memory.type.bits >= 32
                    self._takes[store] = "exchange" if is_shared else "clear"
            else:
                self._spent |= numbers

    def plan_loads(self) -> dict[int, dict[Access, Instance]]:
        """Choose among all ways but the gather. Give the arrays that one could serve."""
        model, launch, groups = self._model, self._launch, self._model.sharing.groups
        arrays: dict[int, list[Access]] = defaultdict(list)
        sums: set[Hashable] = set()
        for load in self._loads:
            name = load.memory, key(load.offset)
            if load.number is None:
                self._ways[load] = "plain"
            elif (
                is_uniform(load.offset)
                and groups[load.number] not in self._written
                and math.prod(launch.size) > 1
                and len(sums | {name}) <= _MAX_SUMS
            ):
                self._ways[load] = "sum"
                sums.add(name)
            else:
                arrays[load.number].append(load)
        stencils = {}
        for number, loads in arrays.items():
            is_written = groups[number] in self._written
            overlaps = any(groups[other] == groups[number] for other in arrays if other != number)
            if overlaps and not is_written:
                self._staged.add(number)
            is_own = not (overlaps and is_written) and are_exclusive(
                launch, model.arguments[number], loads
            )
            self._ways |= dict.fromkeys(loads, "plain" if is_own else "atomic")
            if not is_written and (instances := self._instances(number, loads)):
                stencils[number] = instances
        return stencils

    def _dims(self, load: Access) -> tuple[int | None, ...]:
        return tuple(shift and shift.dim for shift in map(self._launch.shift, load.axes or ()))

    def _instances(self, number: int, loads: Sequence[Access]) -> dict[Access, Instance] | None:
        launch, array = self._launch, self._model.arguments[number]
        dims, shape = self._dims(loads[0]), array.shape(launch.words)
        if self._is_record(number) or array.may_repeat(launch.words) or not launch.size:
            return None
        if sorted(dim for dim in dims if dim is not None) != list(range(len(launch.size))):
            return None
        if (
            math.prod(n for n, dim in zip(shape, dims, strict=True) if dim is not None)
            > 4 * math.prod(launch.size) + _SPARE_ITEMS
        ):
            return None
        for load in loads:
            places = zip(constants_of(load), dims, shape, strict=False)
            if self._dims(load) != dims or any(
                dim is None and (at is None or not 0 <= at < n) for at, dim, n in places
            ):
                return None
        return {x: tuple(sorted(filter(None, map(launch.shift, x.axes or ())))) for x in loads}

    def plan_gather(self, stencils: dict[int, dict[Access, Instance]]) -> Strategy:
        model, launch = self._model, self._launch
        instances = {
            x
            for own in stencils.values()
            for load, x in own.items()
            if self._ways[load] == "atomic"
        }
        is_apart = (
            self._is_pure and 0 < len(instances) * model.statements <= _MAX_GATHERED_STATEMENTS
        )
        if not is_apart:
            instances = {own_instance(model)}
        gathered = []
        for number, own in stencils.items():
            array, dims = model.arguments[number], self._dims(next(iter(own)))
            fixed = [
                n for n, dim in zip(array.shape(launch.words), dims, strict=True) if dim is None
            ]
            is_whole = len(set(map(constants_of, own))) == math.prod(fixed) * (
                1 + (array.dtype.kind == "c")
            )
            is_alone = model.sharing.groups.count(
                model.sharing.groups[number]
            ) == model.sharing.twins.count(number)
            made = Gathered(
                number, dims, False, is_whole and is_alone and number in self._request.blank
            )
            fills = made.overwrites and grid_of(model, launch, [made]) == tuple(launch.size)
            if instances.issuperset(own.values()) and (is_apart or fills):
                gathered.append(made)
                self._ways |= own
        grid = grid_of(model, launch, gathered) if is_apart else tuple(launch.size)
        for load, way in self._ways.items():
            if way == "atomic" and load.memory.type.is_narrow_float and load.number is not None:
                if model.sharing.groups[load.number] not in self._written:
                    self._staged.add(load.number)
        shifts = (
            (stmt, launch.shift(value)) for stmt, value in model.accesses.index_values.items()
        )
        return Strategy(
            tuple(self._ways.items()),
            tuple(self._takes.items()),
            frozenset(self._staged),
            tuple(each._replace(fits=grid_of(model, launch, [each]) == grid) for each in gathered),
            is_apart,
            frozenset(each for each in instances if all(self._is_certain(x, grid) for x in each)),
            tuple((stmt, shift) for stmt, shift in shifts if shift),
            frozenset(self._spent),
        )

    def _is_certain(self, shift: Shift, grid: Sequence[int]) -> bool:
        size, extent = self._launch.size[shift.dim], grid[shift.dim]
        if shift.period is None:
            return not shift.offset and size >= extent
        return self._launch.number(shift.period) == size >= extent


def choose(
    model: Model, launch: Launch, request: Request, active: Collection[Hashable]
) -> Strategy:
    planner = _Planner(model, launch, request, active)
    planner.plan_writes()
    return planner.plan_gather(planner.plan_loads())
