"""Which elements one launch's work-items touch: whether two can meet, and whether all are met."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.arguments import Argument
from crossqueue.compiler.autodiff.indices import Launch, Linear
from crossqueue.compiler.checks.polynomials import FIRST_VARYING, latest


def constants_of(access: Access) -> tuple[int | None, ...]:
    """Give the index along each axis where that is a constant, and then the part."""
    along = (axis.get((), 0) if latest(axis) < 0 else None for axis in access.axes or ())
    return *along, access.part


def are_exclusive(launch: Launch, array: Argument, accesses: Sequence[Access]) -> bool:
    """Say whether no two work-items come to one element by some accesses to an array."""
    if math.prod(launch.size) <= 1:
        return True
    if array.may_repeat(launch.words) or any(each.axes is None for each in accesses):
        return False
    constants = [constants_of(each) for each in accesses]
    fixed = [None not in column for column in zip(*constants, strict=True)]
    components: dict[Hashable, list[Access]] = defaultdict(list)
    for access, own in zip(accesses, constants, strict=True):
        components[tuple(n for n, is_fixed in zip(own, fixed, strict=True) if is_fixed)].append(
            access
        )
    return all(_tell_the_item(launch, each) for each in components.values())


def _tell_the_item(launch: Launch, accesses: Sequence[Access]) -> bool:
    """Work out the item's ids from the element, one at a time, as the digits of a number are."""
    columns = zip(
        *([launch.linear(axis) for axis in each.axes or ()] for each in accesses), strict=True
    )
    axes = [list(column) for column in columns if all(column) and _wraps_alike(launch, column)]
    unknown = {FIRST_VARYING + dim for dim, extent in enumerate(launch.size) if extent > 1}
    while told := [n for n in unknown if any(_tells(launch, axis, n, unknown) for axis in axes)]:
        unknown -= set(told)
    return not unknown


def _wraps_alike(launch: Launch, axis: Sequence[Linear]) -> bool:
    """Say whether indices are equal only where they would be without their period."""
    periods = {each.period for each in axis} - {None}
    spans = [launch.span(each) for each in axis]
    width = max(high for _, high in spans) - min(low for low, _ in spans)
    return len(periods) <= 1 and all(period and width < period for period in periods)


def _tells(launch: Launch, axis: Sequence[Linear], id: int, unknown: set[int]) -> bool:
    ids = range(FIRST_VARYING, FIRST_VARYING + len(launch.size))
    settled = [n for n in ids if n == id or n not in unknown]
    if len({tuple(each.factors.get(n) for n in settled) for each in axis}) > 1:
        return False
    rests = [
        launch.span(
            each._replace(factors={n: f for n, f in each.factors.items() if n not in settled})
        )
        for each in axis
    ]
    width = max(high for _, high in rests) - min(low for low, _ in rests)
    return width < abs(axis[0].factors.get(id, 0))


def covers(launch: Launch, array: Argument, stores: Sequence[Access]) -> bool:
    """Say whether some stores, which every work-item makes, write all of an array."""
    shape = array.shape(launch.words)
    if not math.prod(shape):
        return True
    if array.dtype.names is not None or not math.prod(launch.size):
        return False
    components: dict[tuple[int, ...], set[Hashable]] = defaultdict(set)
    for store in stores:
        axes = [launch.linear(axis) for axis in store.axes or ()]
        sweeps = [_sweep(launch, axis, extent) for axis, extent in zip(axes, shape, strict=False)]
        used = [unknown for axis in axes if axis for unknown in axis.factors]
        if store.axes is not None and all(sweeps) and len(set(used)) == len(used):
            if all(counter in used for counter, _ in store.loops):
                fixed = tuple(n for n, axis in enumerate(axes) if axis and not axis.factors)
                components[fixed].add(
                    (
                        store.part,
                        *(axis and axis.offset for axis in axes if axis and not axis.factors),
                    )
                )
    parts = 1 + (array.dtype.kind == "c")
    return any(
        len(met) == parts * math.prod(shape[n] for n in fixed) for fixed, met in components.items()
    )


def _sweep(launch: Launch, axis: Linear | None, extent: int) -> bool:
    """Say whether an index is one valid number, or takes each value along its axis."""
    if axis is None or axis.period is not None or len(axis.factors) > 1:
        return False
    if not axis.factors:
        return 0 <= axis.offset < extent
    [(unknown, factor)] = axis.factors.items()
    if counter := launch.indices.counters.get(unknown):
        if abs(counter.step) != 1 or max(map(latest, counter[:2])) >= FIRST_VARYING:
            return False
        if (launch.number(counter.stop) - launch.number(counter.start)) * counter.step <= 0:
            return False
    return abs(factor) == 1 and launch.span(axis) == (0, extent - 1)


def footprint(launch: Launch, array: Argument, accesses: Sequence[Access]) -> tuple[int, int]:
    """Bound the bytes that some accesses touch, from the array's first element."""
    whole, spans = array.span(launch.words), []
    layout = array.shape(launch.words), array.strides(launch.words)
    for access in accesses:
        if access.axes is None:
            return whole
        low, high = 0, array.dtype.itemsize
        for axis, extent, stride in zip(access.axes, *layout, strict=True):
            linear, ends = launch.linear(axis), (0, extent - 1)
            if linear is not None and linear.period is None:
                first, last = launch.span(linear)
                ends = max(first, 0), min(last, extent - 1)
            reaches = [end * stride * array.unit for end in ends]
            low, high = low + min(reaches), high + max(reaches)
        spans.append((max(low, whole[0]), min(high, whole[1])))
    return (min(low for low, _ in spans), max(high for _, high in spans)) if spans else whole
