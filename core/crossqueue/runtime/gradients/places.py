"""Memory as a tape knows it: by ranges of addresses, which keep nothing alive."""

from __future__ import annotations

import bisect
import operator
from typing import Generic, NamedTuple, TypeVar

from crossqueue.dtypes import DType
from crossqueue.runtime._native import Storage, View

_T = TypeVar("_T")
_low = operator.itemgetter(0)


class Place(NamedTuple):
    """A view's elements. Addresses of one `space` name the same memory throughout a tape."""

    space: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    low: int
    high: int
    is_dense: bool
    """Each byte of its range is in just one element."""

    @classmethod
    def of(cls, view: View, space: int) -> Place:
        address = view._offset + (0 if view._buffer is not None else view._storage.handle)
        low, high = view._span
        layout = view.shape, view.strides, view.dtype
        is_dense = view._contiguous or _is_dense(*layout)
        return cls(space, address, *layout, address + low, address + high, is_dense)

    @property
    def is_inexact(self) -> bool:
        return self.dtype.kind not in "biu"

    def meets(self, other: Place) -> bool:
        return self.space == other.space and self.low < other.high and other.low < self.high

    def over(self, memory: Storage, origin: int) -> View:
        """See elements that lie alike in other memory, whose first byte stands for `origin`."""
        return View._over(memory, self.address - origin, self.shape, self.strides, self.dtype)


def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> bool:
    covered = dtype.itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride != covered:
            return False
        covered *= extent
    return True


class Intervals(list[int]):
    """A set of bytes, as the ends of its runs. Most often it has one run, or none."""

    def set(self, low: int, high: int, is_member: bool) -> None:
        if not self or (low <= self[0] and self[-1] <= high):
            self[:] = (low, high) if is_member and low < high else ()
        elif low < high:
            first, last = bisect.bisect_left(self, low), bisect.bisect_right(self, high)
            self[first:last] = [low] * (first % 2 != is_member) + [high] * (last % 2 != is_member)

    def meets(self, low: int, high: int) -> bool:
        first = bisect.bisect_right(self, low)
        return low < high and (first % 2 == 1 or (first < len(self) and self[first] < high))

    def gaps(self, low: int, high: int) -> list[tuple[int, int]]:
        first, last = bisect.bisect_right(self, low), bisect.bisect_left(self, high)
        if low == high or (first == last and first % 2):
            return []
        ends = [low] * (first % 2 == 0) + self[first:last] + [high] * (last % 2 == 0)
        return list(zip(ends[::2], ends[1::2], strict=True))


class Ranged(Generic[_T]):
    """Things that are found by their ranges, which may overlap."""

    def __init__(self) -> None:
        # By the bits of their length, which bound how far back a search goes.
        self._classes: dict[int, list[tuple[int, int, _T]]] = {}

    def add(self, low: int, high: int, item: _T) -> None:
        alike = self._classes.setdefault((high - low).bit_length(), [])
        bisect.insort(alike, (low, high, item), key=_low)

    def meeting(self, low: int, high: int, *, removes: bool = False) -> list[_T]:
        found = []
        for bits, alike in self._classes.items() if low < high else ():
            first = bisect.bisect_left(alike, low - (1 << bits), key=_low)
            last = bisect.bisect_left(alike, high, key=_low)
            found += [item for _, end, item in alike[first:last] if end > low]
            if removes:
                alike[first:last] = [each for each in alike[first:last] if each[1] <= low]
        return found
