"""Memory as a tape knows it: by ranges of addresses, which keep nothing alive."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Iterator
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

    @classmethod
    def of(cls, view: View, space: int) -> Place:
        address = view._offset + (0 if view._buffer is not None else view._storage.handle)
        low, high = view._span
        return cls(
            space, address, view.shape, view.strides, view.dtype, address + low, address + high
        )

    @property
    def is_dense(self) -> bool:
        """Whether each byte of its range is in just one element."""
        covered = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride != covered:
                return not math.prod(self.shape)
            covered *= extent
        return True

    @property
    def is_inexact(self) -> bool:
        return self.dtype.kind not in "biu"

    def meets(self, other: Place) -> bool:
        return self.space == other.space and self.low < other.high and other.low < self.high

    def over(self, memory: Storage, origin: int) -> View:
        """See elements that lie alike in other memory, whose first byte stands for `origin`."""
        return View._over(memory, self.address - origin, self.shape, self.strides, self.dtype)


class Intervals:
    """A set of bytes."""

    def __init__(self) -> None:
        self._ends: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._ends)

    def set(self, low: int, high: int, is_member: bool) -> None:
        if low < high:
            first, last = bisect.bisect_left(self._ends, low), bisect.bisect_right(self._ends, high)
            self._ends[first:last] = [low] * (first % 2 != is_member) + [high] * (
                last % 2 != is_member
            )

    def meets(self, low: int, high: int) -> bool:
        first = bisect.bisect_right(self._ends, low)
        return low < high and (first % 2 == 1 or first < bisect.bisect_left(self._ends, high))

    def gaps(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        first, last = bisect.bisect_right(self._ends, low), bisect.bisect_left(self._ends, high)
        ends = [low] * (first % 2 == 0) + self._ends[first:last] + [high] * (last % 2 == 0)
        return zip(ends[::2], ends[1::2], strict=True) if low < high else iter(())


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
