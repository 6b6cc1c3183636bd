"""Telling one memory from another, and keeping the values that a reverse pass will read.

A value stays where it is until a command is about to overwrite it. The runtime tells of every
command that writes a storage with `watchers`, inside the tape or not. Memory that another library
can write gives no such warning. Its values are saved at once, and its contents are compared from
one use to the next.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from crossqueue.language.kernel import kernel
from crossqueue.runtime._native import Storage, View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.gradients.memory import Allocator, Value, without_repeats
from crossqueue.runtime.gradients.places import Place, Ranged
from crossqueue.runtime.scheduling.host_access import wait_for_array

_FOREIGN = 0
"""The space of all memory that crossqueue did not allocate, or had lent when it was first seen."""
_Key: TypeAlias = tuple[Place, Queue, int, int]
_EVERYWHERE = -(2**63), 2**64


@kernel(unchecked=True)
def note_difference(i: Any, differs: Any, one: Any, other: Any) -> None:
    if one[i] != other[i]:
        differs[0] = 1


class Watch:
    def __init__(self, allocator: Allocator, watcher: object) -> None:
        """`watcher` has the methods `written(view)` and `shared(storage)`."""
        self.allocator = allocator
        self._watcher = weakref.ref(watcher)
        self._numbers = itertools.count(1)
        self._spaces: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._shared = {_FOREIGN}
        self._lent: Ranged[int] = Ranged()
        self._held: dict[object, object] = {}
        """Shared memory, whose addresses must not come to mean other memory."""
        self._pending: dict[int, Ranged[_Key]] = defaultdict(Ranged)
        self._values: dict[_Key, Value] = {}
        self._prints: dict[int, Ranged[tuple[View, Place, View]]] = defaultdict(Ranged)

    def place(self, view: View) -> Place:
        return Place.of(view, self._space(view))

    def _space(self, view: View) -> int:
        if (buffer := view._buffer) is not None:
            self._held[buffer] = view._as(View, 0)
            self._shared.add(space := self.space_of(buffer))
            return space
        storage = view._storage
        if self._watcher not in (storage.watchers or ()):
            storage.watchers = [*(x for x in storage.watchers or () if x()), self._watcher]
        if storage.block is not None and (not storage.exports or storage in self._spaces):
            return self.space_of(storage)
        low, high = (storage.handle + view._offset + end for end in view._span)
        self._held.setdefault((low, high), storage)
        return next(iter(self._lent.meeting(low, high)), _FOREIGN)

    def space_of(self, owner: object) -> int:
        return self._spaces.get(owner) or self._spaces.setdefault(owner, next(self._numbers))

    def is_shared(self, place: Place) -> bool:
        return place.space in self._shared

    def share(self, storage: Storage) -> None:
        """Another library is about to get some memory."""
        space = self._spaces.get(storage)
        if space is not None and space not in self._shared and storage.block is not None:
            self._shared.add(space)
            self._held[storage] = storage
            self._lent.add(storage.handle, storage.handle + storage.block.nbytes, space)
            for value in self._overwritten(space, *_EVERYWHERE):
                value.save().wait()

    def keep(self, queue: Queue, view: View, place: Place, span: tuple[int, int]) -> Value:
        """Give an array's present contents, of which only some bytes from its first are read."""
        low, high = (place.address + end for end in span)
        key = place, queue, low, high
        if (value := self._values.get(key)) is None:
            value = self._values[key] = Value(self.allocator, queue, view, place)
            if self.is_shared(place):
                self._values.pop(key).save()
            else:
                self._pending[place.space].add(low, high, key)
        return value

    def _overwritten(self, space: int, low: int, high: int) -> Iterator[Value]:
        for key in (
            self._pending[space].meeting(low, high, removes=True) if space in self._pending else ()
        ):
            yield self._values.pop(key)

    def before_write(self, place: Place, span: tuple[int, int]) -> None:
        for value in self._overwritten(place.space, *(place.address + end for end in span)):
            value.save()

    def spoil(self, place: Place, line: str) -> None:
        for value in self._overwritten(place.space, place.low, place.high):
            value.changed_at = line

    def compare(
        self, queue: Queue, places: Iterable[Place]
    ) -> list[tuple[View, Place, Callable[[], bool]]]:
        """Give the shared arrays that meet some places, each with a test for a change."""
        found: list[tuple[View, Place, Callable[[], bool]]] = []
        for place in filter(self.is_shared, places):
            for view, own, before in self._prints[place.space].meeting(
                place.low, place.high, removes=True
            ):
                now, differs = self._bytes(queue, view), queue.zeros(1, np.int32)
                if before._context is not now._context:
                    before = self._bytes(queue, before)
                queue.parallel_for(now.size, note_difference, differs, before, now)
                found.append((view, own, functools.partial(_is_set, differs)))
        return found

    def remember(self, queue: Queue, arrays: Iterable[tuple[View, Place]]) -> None:
        """Note what some arrays hold, if they are shared, for the next comparison."""
        for place, view in {place: view for view, place in arrays}.items():
            if (
                self.is_shared(place)
                and place.is_inexact
                and not view._readonly
                and place.low < place.high
            ):
                self._prints[place.space].add(
                    place.low, place.high, (view, place, self._bytes(queue, view))
                )

    def _bytes(self, queue: Queue, view: View) -> View:
        view = without_repeats(view)
        copy = queue.zeros(view.shape, view.dtype)
        queue.copy(copy, view)
        return View._over(copy._storage, 0, (view.nbytes,), None, np.dtype(np.uint8))


def _is_set(flag: View) -> bool:
    wait_for_array(flag)
    return bool(transfers.read(flag)[0])
