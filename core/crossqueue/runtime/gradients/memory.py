"""Where a reverse pass gets its arrays, and the values that it saves."""

from __future__ import annotations

from typing import Any

from crossqueue.dtypes import DType
from crossqueue.errors import GradientError
from crossqueue.runtime._native import Storage, View
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.gradients.places import Place

ALIGNMENT = 16
"""Memory that stands for other memory is aligned alike, and so takes the same code."""


class Allocator:
    """A queue's own pool. A framework has its own, and its own arrays for a rule to take."""

    def storage(self, queue: Queue, nbytes: int) -> Storage:
        return queue.empty(nbytes, "uint8")._storage

    def presented(self, queue: Queue, view: View) -> Any:
        """Give a view as the array that a rule takes."""
        if view._buffer is None and view._storage.queue is not None:
            return view._as(Array, 0)
        queue.copy(copy := self.empty(queue, view.shape, view.dtype), view)
        return copy._as(Array, 0)

    def empty(self, queue: Queue, shape: tuple[int, ...], dtype: DType) -> View:
        nbytes = dtype.itemsize
        for extent in shape:
            nbytes *= extent
        return View._over(self.storage(queue, nbytes), 0, shape, None, dtype)

    def like(self, queue: Queue, *places: Place) -> list[View]:
        """Give new views with the strides of some places, which overlap as those do."""
        origin = min(place.low for place in places) // ALIGNMENT * ALIGNMENT
        storage = self.storage(queue, max(place.high for place in places) - origin)
        return [place.over(storage, origin) for place in places]


def without_repeats(view: View) -> View:
    shape = tuple(
        [n if step else min(n, 1) for n, step in zip(view.shape, view.strides, strict=True)]
    )
    memory = view._storage if view._buffer is None else view._buffer
    return View._over(memory, view._offset, shape, view.strides, view.dtype)


class Value:
    """An array's contents at one time: the array itself, until something overwrites that."""

    def __init__(self, allocator: Allocator, queue: Queue, view: View, place: Place) -> None:
        self.place = place
        self.changed_at = ""
        """The line that overwrote it while the tape was not looking."""
        self._allocator = allocator
        self._queue = queue
        self._view = view._as(View, 0)
        self._is_packed = False

    def save(self) -> Any:
        """Take a copy, without any gaps, and give that command's event."""
        source, self._is_packed = self._view, not self.place.is_dense
        if self._is_packed:
            source = without_repeats(source)
            self._view = self._allocator.empty(self._queue, source.shape, source.dtype)
        else:
            [self._view] = self._allocator.like(self._queue, self.place)
        return self._queue.copy(self._view, source)

    def view(self) -> View:
        if self.changed_at:
            raise changed_outside(self.changed_at, self.place)
        if not self._is_packed:
            return self._view
        [view] = self._allocator.like(self._queue, self.place)
        self._queue.copy(without_repeats(view), self._view)
        return view


def changed_outside(line: str, place: Place) -> GradientError:
    return GradientError(
        f"{line}: this changes {shown(place)} in place, outside the tape, and the gradient depends "
        "on it: call gradient() first, change a copy, or move the line inside the `with` block"
    )


def shown(place: Place) -> str:
    return f"an array of {place.dtype}{list(place.shape)}"
