"""Reductions along rows in one kernel with what uses their results, as in a softmax.

A GPU's lanes keep a row in their registers, so it is read once. Every array is seen in the shape of
the rows, in which one that has a value for each row repeats along the last axis.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from crossqueue.language.kernel import func
from crossqueue.language.launching import NDRange
from crossqueue.language.primitives import unrolled
from crossqueue.runtime import _native
from crossqueue.runtime._native import Formula
from crossqueue.runtime.commands.strided import unravelled
from crossqueue.runtime.fusion.generation import Writer
from crossqueue.runtime.fusion.grouping import Group
from crossqueue.runtime.fusion.nodes import Inlined, Node, Reduction, Region
from crossqueue.runtime.fusion.steps import Draft, Member, Step
from crossqueue.runtime.resources.inventory import DeviceRecord

_GROUP, _MAX_GROUP = 128, 512
_RUN = 4
"""The neighbours that a lane loads as one."""
_DEPTHS = 8, 16
"""A lane's share of a row that fits a sub-group, and of a longer one."""
_MAX_BYTES = 256
"""What a lane may load."""
_MAX_COST = 4000


class Lanes(NamedTuple):
    """How many a sub-group has, and how many may share a row."""

    subgroup: int
    most: int


def lanes_of(device: DeviceRecord) -> Lanes | None:
    """A CPU gains nothing, since a row is still in its cache for the next kernel."""
    if device.info.type == "cpu":
        return None
    most = min(device.target.max_group_size, _MAX_GROUP)
    return Lanes(device.target.subgroup_size, 1 << most.bit_length() - 1)


def runs_of(groups: Sequence[Group], lanes: Lanes | None) -> list[list[Group]]:
    """Cut a sequence of groups into those that can share a kernel."""
    runs: list[list[Group]] = []
    for group in groups:
        if lanes and runs and _can_share([*runs[-1], group], lanes):
            runs[-1].append(group)
        else:
            runs.append([group])
    return runs


def step_of(
    run: Sequence[Group], groups: Sequence[Group], dropped: Collection[int], lanes: Lanes
) -> Step:
    others = {memory for group in groups if group not in run for memory in group.accesses}
    return _Rows(run, set(dropped) - others, lanes).step()


def _can_share(run: Sequence[Group], lanes: Lanes) -> bool:
    shape, last = run[0].shape, run[-1]
    if not (isinstance(run[0].members[-1][1].work, Reduction) and shape and shape[-1] > 1):
        return False
    if last.shape not in (shape, shape[:-1], (*shape[:-1], 1)):
        return False
    for group in run:
        for _, (work, own, _) in group.members:
            is_along = isinstance(work, Reduction) and (own, work.axes) == (
                shape,
                (len(shape) - 1,),
            )
            if isinstance(work, Inlined | Reduction) and not is_along:
                return False
    later = [access for each in last.accesses.values() for access in each]
    for one, other in (pair for group in run[:-1] for pair in group.clashes(later)):
        if _widened(one.region, shape) != _widened(other.region, shape):
            return False
    nodes = [node for _, node in _members(run)]
    loaded, (_, depth, _) = _loaded(nodes), _geometry(shape[-1], lanes)
    arrays = {*loaded, *(node.regions()[0] for node in nodes)}
    slots = len(arrays) * (1 + 2 * len(shape)) + sum(2 * x.operands.count(None) for x in nodes)
    lines = [region for region in loaded if region.strides[-1]]
    return (
        all(abs(x.strides[-1]) == min(filter(None, map(abs, x.strides))) for x in lines)
        and depth * max(sum(max(x.dtype.itemsize, 4) for x in lines), 8) <= _MAX_BYTES
        and depth * sum(node.work.cost for node in nodes) <= _MAX_COST
        and slots <= last.max_slots
    )


def _widened(region: Region, shape: tuple[int, ...]) -> Region:
    if region.shape == shape:
        return region
    return region._replace(shape=shape, strides=(*region.strides[: len(shape) - 1], 0))


def _members(run: Sequence[Group]) -> list[Member]:
    """Give the commands in the rows' shape. A temporary that several groups compute comes once."""
    shape = run[0].shape
    members = [
        (number, Node(node.work, shape, tuple(x and _widened(x, shape) for x in node.operands)))
        for group in run
        for number, node in group.members
    ]
    return list(dict.fromkeys(members))


def _loaded(nodes: Sequence[Node]) -> list[Region]:
    """Give the regions that are read before they are written."""
    is_read: dict[Region, bool] = {}
    for node in nodes:
        result, *operands = node.regions()
        for region in operands:
            is_read.setdefault(region, True)
        is_read.setdefault(result, False)
    return [region for region in is_read if is_read[region]]


def _geometry(length: int, lanes: Lanes) -> tuple[int, int, int]:
    """Give a row's lanes, each one's elements, and how many of those are neighbours."""
    few, many = (1 << (-(-length // depth) - 1).bit_length() for depth in _DEPTHS)
    width, run = min(max(min(few, lanes.subgroup), many), lanes.most), math.gcd(length, _RUN)
    return width, -(-length // (width * run)) * run, run


@func
def _place(item: Any, rows: Any, length: Any, depth: Any, run: Any) -> Any:
    """Give a lane's row and columns, and which of them exist. The others repeat the last."""
    count, runs = math.prod(rows), max(length // run, 1)
    own = [k * item.local_range(1) + item.local_id(1) for k in range(depth // run)]
    columns = [min(number, runs - 1) * run + k for number in own for k in range(run)]
    is_present = item.global_id(0) < count
    inside = [is_present & (number < runs) for number in own for _ in range(run)]
    return unravelled(min(item.global_id(0), max(count - 1, 0)), rows), columns, inside


@func
def _store(line: Any, columns: Any, inside: Any, values: Any, run: Any) -> None:
    for first in unrolled(range(0, len(columns), run)):
        if inside[first]:
            for k in unrolled(range(first, first + run)):
                line[columns[k]] = values[k]


class _Rows(Draft):
    """Writes the kernel, which loads all, then computes, and then stores."""

    def __init__(self, run: Sequence[Group], unseen: Collection[int], lanes: Lanes) -> None:
        super().__init__()
        self._writer, self._members, self._lanes = Writer(first="item"), _members(run), lanes
        self._shape = shape = run[0].shape
        nodes = [node for _, node in self._members]
        written = {
            _widened(access.region, shape)
            for group in run
            for memory, accesses in group.accesses.items()
            for access in accesses
            if access.writes and memory not in unseen
        }
        self._loaded = _loaded(nodes)
        self._stored = sorted(written, key=str)

    def step(self) -> Step:
        writer, length = self._writer, self._shape[-1]
        width, depth, run = _geometry(length, self._lanes)
        arrays = self._declare(depth, run)
        for region in self._loaded:
            load = writer.listed if region.strides[-1] else writer.kept
            text = arrays[region] + "[places[k]]" * bool(region.strides[-1])
            self._values[region] = load(text, region.dtype)
        for number, node in self._members:
            if isinstance(node.work, Formula):
                self._apply(number, node, node.work, self._values.__getitem__)
            elif isinstance(node.work, Reduction):
                self._fold(number, node, node.work)
        for region in self._stored:
            if region.strides[-1]:
                values = writer.spread(self._values[region]).text
                writer.add(
                    f"{writer.name(_store)}({arrays[region]}, places, inside, {values}, {run})"
                )
            else:
                value = self._values[region].text
                writer.add(f"if inside[0] and item.local_id(1) == 0: {arrays[region]} = {value}")
        height, count = max(min(_GROUP, self._lanes.most) // width, 1), math.prod(self._shape[:-1])
        size = NDRange((-(-count // height) * height, width), (height, width))
        return self._finished(self._members, size)

    def _declare(self, depth: int, run: int) -> dict[Region, str]:
        """Find the lane's place, and spell each array's part for its row: a line, or an element."""
        writer, regions = self._writer, list(dict.fromkeys(self._stored + self._loaded))
        regions.sort(key=lambda region: -region.count())
        outers = [x._replace(shape=x.shape[:-1], strides=x.strides[:-1]).phantom() for x in regions]
        size, views, masks = _native.merged_axes(outers, True) if outers else (1, [], [])
        rows = (size,) if isinstance(size, int) else size
        extents, length = ", ".join(map(self._parameter, rows)), self._parameter(self._shape[-1])
        call = f"{writer.name(_place)}(item, ({extents},), {length}, {depth}, {run})"
        writer.add(f"row, places, inside = {call}")
        arrays = {}
        for region, view, mask in zip(regions, views, masks, strict=True):
            shape, strides = view.shape, view.strides
            if region.strides[-1]:
                shape, strides = (*shape, region.shape[-1]), (*strides, region.strides[-1])
            name = self._parameter(region._replace(shape=shape, strides=strides))
            index = ", ".join(f"row[{axis}]" for axis in range(len(rows)) if mask >> axis & 1)
            arrays[region] = f"{name}[{index or '()'}]" if index or not shape else name
        return arrays

    def _fold(self, number: int, node: Node, work: Reduction) -> None:
        writer, (result, source) = self._writer, node.regions()
        values, divisor = writer.spread(self._values[source]), self._parameter((number, 1))
        call = f"{writer.name(work.of_lanes())}(item, {values.text}, places, inside, {divisor})"
        self._values[result] = writer.kept(
            f"{writer.name(result.dtype.type)}({call})", result.dtype
        )
