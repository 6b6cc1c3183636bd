"""A plan's launches, and the writing of one group's kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from crossqueue.language.intrinsics import repeated
from crossqueue.language.kernel import Func, Kernel
from crossqueue.language.primitives import unrolled
from crossqueue.runtime import _native
from crossqueue.runtime._native import Formula, View
from crossqueue.runtime.fusion.generation import Value, Writer
from crossqueue.runtime.fusion.grouping import Group
from crossqueue.runtime.fusion.nodes import Inlined, Node, Reduction, Region
from crossqueue.runtime.resources.inventory import DeviceRecord

_NAMES_SHOWN = 6

Member: TypeAlias = tuple[int, Node]
Argument: TypeAlias = Region | tuple[int, int] | int
"""An array; a command's number, and the place of a scalar among its operands; or an extent."""


class Step(NamedTuple):
    """One launch. With no `code`, it is the one command of its `members`, as that is by itself."""

    members: tuple[Member, ...]
    code: Kernel | Func | None
    """For a reduction, the helper that lists its elements."""
    size: Any
    arguments: tuple[tuple[int, View | int] | int, ...]
    """An array is its memory's number and its layout."""
    memories: frozenset[int]
    traffic: int
    """The bytes of its arrays."""
    passes: Callable[..., None] | None = None
    """A reduction's."""
    last_uses: frozenset[int] = frozenset()
    """The memories that no later step needs."""
    writes: frozenset[int] = frozenset()


def name_of(node: Node) -> str:
    return node.work.helper.name if isinstance(node.work, Inlined) else node.work.name


def step_of(group: Group, device: DeviceRecord) -> Step:
    number, node = group.members[-1]
    if len(group.members) > 1:
        step = _Fusion(group).step()
    else:
        arguments = [region or (number, n) for n, region in enumerate(node.operands)]
        step = _step(group.members, None, node.shape, arguments)
    return _with_passes(step, node, node.work, device) if isinstance(node.work, Reduction) else step


def _with_passes(step: Step, node: Node, work: Reduction, device: DeviceRecord) -> Step:
    """See a reduction's arrays as its passes take them."""
    given: list[Any] = list(step.arguments)
    places = [n for n, (_, x) in enumerate(given) if isinstance(x, View)]
    strides = tuple(given[n][1].strides for n in places[1:])
    itemsizes = tuple(region.dtype.itemsize for region in reversed(node.regions()))
    passes = work.passes(device, node.shape, strides, itemsizes)
    for n, layout in zip(places, passes.layouts, strict=True):
        memory, view = given[n]
        given[n] = memory, View._over(view._storage, view._offset, *layout, view.dtype)
    return step._replace(arguments=tuple(given), passes=passes.launch)


def _step(
    members: Sequence[Member], code: Kernel | Func | None, size: Any, given: Sequence[Argument]
) -> Step:
    regions = [x for x in given if isinstance(x, Region)]
    arguments = tuple((x.memory, x.phantom()) if isinstance(x, Region) else x for x in given)
    traffic = sum(region.count() * region.dtype.itemsize for region in regions)
    memories = frozenset(region.memory for region in regions)
    return Step(tuple(members), code, size, arguments, memories, traffic)


class Draft:
    """A kernel that is being written, with its arguments."""

    _writer: Writer

    def __init__(self) -> None:
        self._arguments: list[Argument] = []
        self._values: dict[Region, Value] = {}

    def _parameter(self, argument: Argument, *, is_constant: int = False) -> str:
        self._arguments.append(argument)
        return self._writer.parameter(is_constant=bool(is_constant))

    def _apply(
        self, number: int, node: Node, formula: Formula, value_of: Callable[[Region], Value]
    ) -> Region:
        pairs = zip(node.operands[1:], formula.operand_types, strict=True)
        operands = [
            value_of(region) if region else Value(self._parameter((number, n)), dtype)
            for n, (region, dtype) in enumerate(pairs, 1)
        ]
        result = node.regions()[0]
        self._values[result] = self._writer.applied(formula, operands, result.dtype)
        return result

    def _finished(self, members: Sequence[Member], size: Any, *, is_helper: bool = False) -> Step:
        names = list(Counter(name_of(node) for _, node in members))
        name = "_".join(["fused", *names[:_NAMES_SHOWN]])
        code = self._writer.helper(name) if is_helper else self._writer.kernel(name)
        return _step(members, code, size, self._arguments)


class _Fusion(Draft):
    """Writes a group's kernel, which loads an element at most once, and stores it late."""

    def __init__(self, group: Group) -> None:
        super().__init__()
        self._group = group
        nodes = [node for _, node in group.members]
        self._folds = isinstance(nodes[-1].work, Reduction)
        accesses = [x for node in nodes for x in node.accesses() if x.is_pointwise]
        accesses.sort(key=lambda access: (not access.writes, -access.region.count()))
        whole = [x for node in nodes if isinstance(node.work, Inlined) for x in node.regions()]
        regions = [x for x in dict.fromkeys(a.region for a in accesses) if x not in group.registers]
        self._size: int | tuple[int, ...] = group.shape
        self._extents: list[str] = []
        self._arrays: dict[Region, str] = {}
        self._elements: dict[Region, str] = {}
        self._unstored: dict[Region, None] = {}
        if self._folds:
            self._writer = Writer(first="places")
            self._arguments += nodes[-1].regions()[0], (group.members[-1][0], 1)
            for region in regions:
                name = self._parameter(region)
                self._elements[region] = f"{name}[places[k][: {name}.ndim]]"
        else:
            self._take(
                regions, [x for x in dict.fromkeys(whole) if x not in group.registers], whole
            )

    def _take(self, pointwise: list[Region], whole: list[Region], calls: list[Region]) -> None:
        """Declare the arrays. A user's kernel needs its own index, and its arrays as they are."""
        squeezed = [region for region in pointwise if region not in whole]
        views = [region.phantom() for region in squeezed or pointwise[:1]]
        masks: list[int] = []
        if views:
            self._size, views, masks = _native.merged_axes(views, not calls)
        elif len(self._group.shape) == 1:
            (self._size,) = self._group.shape
        self._writer = Writer(1 if isinstance(self._size, int) else len(self._size))
        for region, view, mask in zip(squeezed, views, masks, strict=False):
            name = self._parameter(region._replace(shape=view.shape, strides=view.strides))
            self._elements[region] = f"{name}[{self._writer.axes(mask)}]"
        for region in whole:
            self._arrays[region] = self._parameter(region)
            self._elements[region] = f"{self._arrays[region]}[index]"

    def step(self) -> Step:
        group, writer = self._group, self._writer
        for number, node in group.members:
            if isinstance(node.work, Inlined):
                self._call(number, node, node.work)
            elif isinstance(node.work, Formula):
                self._unstored[self._apply(number, node, node.work, self._value)] = None
        last = group.members[-1][1]
        folded = writer.spread(self._value(last.regions()[1])).text if self._folds else ""
        for region in list(self._unstored):
            if region not in group.registers:
                self._store(region)
        writer.add(f"return {folded}")
        return self._finished(group.members, self._size, is_helper=self._folds)

    def _call(self, number: int, node: Node, kernel: Inlined) -> None:
        writer, texts = self._writer, []
        for n, region in enumerate(node.operands):
            if region is None:
                texts.append(self._parameter((number, n), is_constant=kernel.constants >> n & 1))
                continue
            if region not in self._arrays:
                self._extents = self._extents or [self._parameter(n) for n in node.shape]
                shape = ", ".join(self._extents)
                made = f"{writer.name(repeated)}(({shape},), {writer.name(region.dtype)})"
                self._arrays[region] = writer.kept(made, region.dtype).text
                self._elements[region] = f"{self._arrays[region]}[index]"
            if region in self._unstored:
                self._store(region)
            texts.append(self._arrays[region])
        for n, keyword in enumerate(kernel.keywords, len(texts) - len(kernel.keywords)):
            texts[n] = f"{keyword}={texts[n]}"
        index = f"({writer.axes(-1)},)" if kernel.takes_tuple else "index"
        writer.add(f"{writer.name(kernel.helper)}({index}, {', '.join(texts)})")
        for access in node.accesses():
            if access.writes:
                self._values.pop(access.region, None)

    def _value(self, region: Region) -> Value:
        if region not in self._values:
            load = self._writer.listed if self._folds else self._writer.kept
            self._values[region] = load(self._elements[region], region.dtype)
        return self._values[region]

    def _store(self, region: Region) -> None:
        del self._unstored[region]
        value = self._values[region]
        loop = (
            f"for k in {self._writer.name(unrolled)}(range(len(places))): " if self._folds else ""
        )
        self._writer.add(f"{loop}{self._elements[region]} = {value.text}{'[k]' * value.is_list}")
