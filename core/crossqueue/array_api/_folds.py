"""A reduction as commands: its own passes, and the forms that it takes inside fused kernels."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossqueue.array_api._fold_kernels import elements, join_lanes, stored
from crossqueue.array_api._fold_plans import plan
from crossqueue.array_api._monoids import Monoid, identity_of, monoid_of, working_dtype
from crossqueue.array_api._operands import Shape, launch
from crossqueue.dtypes import DType
from crossqueue.language.intrinsics import subgroup_lane, subgroup_shuffle
from crossqueue.language.kernel import Func, func
from crossqueue.language.primitives import select, unrolled
from crossqueue.runtime._native import Formula
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.fusion.nodes import Passes, Reduction
from crossqueue.runtime.resources.inventory import DeviceRecord


@dataclass(frozen=True, eq=False)
class _Form:
    """All that is compiled into a pass, as one constant."""

    monoid: Monoid
    load: Func
    batch: int
    has_runs: bool


_form = functools.lru_cache(maxsize=4096)(_Form)


class Fold(Reduction):
    """Reduces elements that are converted to `dtype`, into a result in C order."""

    def __init__(self, name: str, axes: Shape, dtype: DType) -> None:
        self.name, self.axes, self.dtype = name, axes, dtype

    def divisor(self, value: float) -> np.generic:
        return _divisor_dtype(self.dtype).type(value)  # type: ignore[no-any-return]

    def passes(self, device: DeviceRecord, shape: Shape, strides: Any, itemsizes: Shape) -> Passes:
        return _passes(self, device, shape, strides, itemsizes)

    def launch(self, queue: Queue, load: Func | None, out: Array, divisor: Any, *feed: Any) -> None:
        """The feed's arrays have one shape, and elements."""
        arrays = [x for x in feed if type(x) is Array]
        given = tuple([array.strides for array in arrays]), (arrays[0].itemsize, out.itemsize)
        layouts, run = _passes(self, queue._device_context.device, arrays[0].shape, *given)
        out, *views = [x._restrided(*to) for x, to in zip((out, *arrays), layouts, strict=True)]
        run(queue, load, out, divisor, *views, *feed[len(views) :])

    def of_few(self, count: int, given: DType, dtype: DType) -> Formula:
        return _formula(self.name, self.dtype, count, given, dtype)

    def of_lanes(self) -> Func:
        return _lanes_helper(self.name, self.dtype)


fold_of = functools.cache(Fold)


def _divisor_dtype(dtype: DType) -> DType:
    is_double = working_dtype(dtype).char in "dD"
    return np.dtype(np.float64 if is_double else np.float32)


@functools.lru_cache(maxsize=1024)
def _passes(
    fold: Fold, device: DeviceRecord, shape: Shape, strides: tuple[Shape, ...], itemsizes: Shape
) -> Passes:
    name, dtype = fold.name, fold.dtype
    identity = identity_of(name, dtype)
    work = device, name.startswith("arg"), len(identity), max(dtype.itemsize, itemsizes[0])
    first, *later = steps = plan(shape, strides, fold.axes, *work)
    monoids = [monoid_of(name, dtype, step is first, step is steps[-1]) for step in steps]
    forms = [_form(x, stored, y.batch, y.has_runs) for x, y in zip(monoids[1:], later, strict=True)]
    # What each pass but the last leaves, and how the next sees it.
    states = [
        [(part.dtype, step.shape, _in_bytes(step.strides[0], part.itemsize)) for part in identity]
        for step in later
    ]

    def run(queue: Queue, load: Func | None, out: Array, divisor: Any, *operands: Any) -> None:
        step, form = first, _form(monoids[0], load or elements, first.batch, first.has_runs)
        for following, its_form, parts in zip(later, forms, states, strict=True):
            outs = tuple([queue.empty(step.out_shape, part[0]) for part in parts])
            given = identity, divisor, step.weights, step.share, step.extent
            launch(queue, step.size, step.kernel, form, given, outs, *operands)
            operands = tuple([x._restrided(*y[1:]) for x, y in zip(outs, parts, strict=True)])
            step, form = following, its_form
        given = identity, divisor, step.weights, step.share, step.extent
        launch(queue, step.size, step.kernel, form, given, (out,), *operands)

    result = steps[-1].out_shape, _in_bytes(steps[-1].out_strides, itemsizes[1])
    # Without a last axis that repeats, the compiler loads one element for all lanes.
    ranks = [len(x) - (x[-1] == 0 and first.shape[-1] > 1) for x in first.strides]
    feed = [(first.shape[:rank], x[:rank]) for rank, x in zip(ranks, first.strides, strict=True)]
    return Passes((result, *feed), run)


def _in_bytes(strides: Shape, itemsize: int) -> Shape:
    return tuple(stride * itemsize for stride in strides)


@functools.cache
def _formula(name: str, dtype: DType, count: int, given: DType, result: DType) -> Formula:
    monoid: Any = monoid_of(name, dtype, True, True)
    identity = identity_of(name, dtype)

    @func
    def fold(divisor: Any, *values: Any) -> Any:
        state = identity
        for k in unrolled(range(len(values))):
            state = monoid.join(state, monoid.lift(values[k], np.int64(k), monoid.types))
        return monoid.finish(state, divisor)

    return Formula(name, fold, (_divisor_dtype(dtype), *[given] * count), result, 2 * count)


@functools.cache
def _lanes_helper(name: str, dtype: DType) -> Func:
    monoid: Any = monoid_of(name, dtype, True, True)
    identity = identity_of(name, dtype)

    @func
    def fold(item: Any, values: Any, columns: Any, inside: Any, divisor: Any) -> Any:
        state = identity
        for k in unrolled(range(len(values))):
            other = monoid.lift(values[k], np.int64(columns[k]), monoid.types)
            other = tuple([select(inside[k], *pair) for pair in zip(other, identity, strict=True)])
            state = monoid.join(state, other)
        result = monoid.finish(join_lanes(item, monoid, state), divisor)
        # Lanes join in different orders, so all take the bits that one of them has.
        return subgroup_shuffle(result, subgroup_lane() & -item.local_range(1))

    return fold
