"""Shadow memory: each byte's gradient lies as that byte does, so views and overlaps are exact.

A shadow is zero until it is used, and is zero again once its array is overwritten. Neither costs
a fill, or any memory.
"""

from __future__ import annotations

import bisect
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from crossqueue.compiler.autodiff.derivative import Derivative, Request
from crossqueue.language.kernel import kernel
from crossqueue.runtime import _native
from crossqueue.runtime._native import Storage, View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.signatures import signature_of
from crossqueue.runtime.gradients import launches
from crossqueue.runtime.gradients.memory import ALIGNMENT, Allocator
from crossqueue.runtime.gradients.places import Intervals, Place

_low = operator.attrgetter("low")
_BYTE = np.dtype(np.uint8)


@kernel(unchecked=True)
def add_gradient(index: Any, total: Any, term: Any) -> None:
    total[index] += term[index]


@kernel(unchecked=True)
def copy(index: Any, destination: Any, source: Any) -> None:
    destination[index] = source[index]


class _Block:
    """The shadow of a run of places that overlap."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high
        self.live = Intervals()
        """The bytes that are not simply zero."""
        self.queue: Queue | None = None
        self.storage: Storage | None = None
        self.origin = 0
        self.is_borrowed = False
        """The memory is somebody else's, and is copied before it is written."""

    def bytes(self, low: int, high: int) -> View:
        assert self.storage is not None
        return View._over(self.storage, low - self.origin, (high - low,), None, _BYTE)

    def is_all_of(self, place: Place) -> bool:
        return (place.low, place.high) == (self.low, self.high) and place.is_dense


class Shadows:
    def __init__(self, allocator: Allocator, places: Iterable[Place]) -> None:
        self.allocator = allocator
        self._blocks: dict[int, list[_Block]] = defaultdict(list)
        for space, low, high in sorted(
            {(x.space, x.low, x.high) for x in places if x.low < x.high}
        ):
            blocks = self._blocks[space]
            if blocks and low < blocks[-1].high:
                blocks[-1].high = max(blocks[-1].high, high)
            else:
                blocks.append(_Block(low, high))

    def _block(self, place: Place) -> _Block:
        if place.low == place.high:
            return _Block(place.low, place.high)
        blocks = self._blocks[place.space]
        return blocks[len(blocks) > 1 and bisect.bisect_right(blocks, place.low, key=_low) - 1]

    def is_live(self, place: Place) -> bool:
        live = self._block(place).live
        return bool(live) and live.meets(place.low, place.high)

    def is_blank(self, place: Place) -> bool:
        """Say whether a place's shadow is zero, and may be overwritten rather than added to."""
        return place.is_dense and not self.is_live(place)

    def of(
        self, place: Place, queue: Queue, *, updates: bool = True, overwrites: bool = False
    ) -> View:
        """Give a place's shadow, where a queue reaches it."""
        block = self._block(place)
        gaps = () if overwrites else block.live.gaps(place.low, place.high)
        is_far = block.queue is None or block.queue._device_context is not queue._device_context
        if is_far or (block.is_borrowed and updates):
            old = block.storage and block.bytes(block.low, block.high)
            block.origin = block.low // ALIGNMENT * ALIGNMENT
            block.storage = self.allocator.storage(queue, block.high - block.origin)
            block.queue, block.is_borrowed = queue, False
            if old is not None:
                queue.copy(block.bytes(block.low, block.high), old)
        for gap in gaps:
            queue.fill(block.bytes(*gap), 0)
        if gaps or overwrites:
            block.live.set(place.low, place.high, True)
        assert block.storage is not None
        return place.over(block.storage, block.origin)

    def clear(self, place: Place, queue: Queue) -> None:
        if not place.is_dense:
            if self.is_live(place):
                queue.fill(self.of(place, queue), np.zeros((), place.dtype)[()])
            return
        block = self._block(place)
        block.live.set(place.low, place.high, False)
        if not block.live:
            block.queue = block.storage = None

    def read(self, place: Place, queue: Queue, *, is_last: bool) -> View:
        """Give a place's gradient in memory of its own: the shadow's, if that is done with."""
        block = self._block(place)
        shadow = self.of(place, queue, updates=False)
        if is_last and block.is_all_of(place) and not block.is_borrowed:
            block.live, block.queue, block.storage = Intervals(), None, None
            return shadow
        queue.copy(made := self.allocator.empty(queue, place.shape, place.dtype), shadow)
        return made

    def take(self, place: Place, queue: Queue) -> View:
        """Give the gradient of a place that is overwritten, and leave zeros."""
        gradient = self.read(place, queue, is_last=True)
        self.clear(place, queue)
        return gradient

    def add(
        self, place: Place, queue: Queue, gradient: View, *, is_given_away: bool = False
    ) -> None:
        """Add an array of a place's shape and dtype, which the queue reaches, to its shadow."""
        block, storage = self._block(place), gradient._storage
        is_alike = all(
            n == 1 or a == b
            for n, a, b in zip(place.shape, place.strides, gradient.strides, strict=True)
        )
        if not gradient.size:
            return
        if not block.live and block.is_all_of(place) and is_alike:
            block.queue, block.storage, block.origin = (
                queue,
                storage,
                place.address - gradient._offset,
            )
            block.is_borrowed = not is_given_away
            block.live.set(place.low, place.high, True)
        elif self.is_blank(place):
            queue.copy(self.of(place, queue, overwrites=True), gradient)
        elif place.dtype.names is None and not _native.repeats(shadow := self.of(place, queue)):
            total, term = _native.simplified(shadow, gradient)
            queue.parallel_for(total.shape or 1, add_gradient, *map(_with_an_axis, (total, term)))
        else:
            self._add_as_a_copy_would(place, queue, gradient)

    def _add_as_a_copy_would(self, place: Place, queue: Queue, gradient: View) -> None:
        """The compiler knows how to sum over repeats, and which of a record's fields are floats."""
        views = [_with_an_axis(each) for each in (gradient, self.of(place, queue))]
        key, constants, words = queue._pack(views[0].shape, copy, tuple(views))
        slots = [word - (word >> 63 << 64) for word in words]
        target = queue._device_context.device.target
        derivative = Derivative(copy, signature_of(key, constants), target, slots, copy.options)
        reverse = derivative.reverse(Request(frozenset([1]), frozenset([0])))
        if 0 in reverse.updated:
            views[0] = self.allocator.like(queue, Place.of(views[0], 0))[0]
            queue.copy(views[0], _with_an_axis(gradient))
        launches.run(
            queue,
            self.allocator,
            derivative,
            reverse,
            (),
            dict(enumerate(views)),
            views.__getitem__,
        )


def _with_an_axis(view: View) -> View:
    return view if view.ndim else View._over(view._storage, view._offset, (1,), None, view.dtype)
