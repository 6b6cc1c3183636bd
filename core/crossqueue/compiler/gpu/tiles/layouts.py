"""How a tile's elements are dealt out to threads.

A layout names, for each bit of a thread's number, the bit of an element's index that it decides.
With None, threads that differ in that bit hold the same elements. The index's other bits tell a
thread's own elements apart. Coalesced rows and every matrix instruction's fragments are all such.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import views

Layout: TypeAlias = tuple[int | None, ...]
Registers: TypeAlias = dict[int, Value]
"""A thread's own elements, by their indices with the layout's bits clear."""


def mask(bits: Iterable[int | None]) -> int:
    return sum(1 << bit for bit in bits if bit is not None)


def own_bits(layout: Layout, count: int) -> list[int]:
    """List those of an index's bits that no thread's bit decides."""
    return [bit for bit in range(count) if bit not in layout]


def combinations(bits: Iterable[int]) -> list[int]:
    """List the indices that have no other bits than these."""
    found = [0]
    for bit in bits:
        found += [index | 1 << bit for index in found]
    return found


@functools.lru_cache(maxsize=64)
def indices(layout: Layout, count: int) -> list[int]:
    """List the keys of `Registers`, for a tile of `count` bits."""
    return combinations(own_bits(layout, count))


def along(axis: range, layout: Layout) -> list[int]:
    """Give how far each bit of a thread's number moves it along an axis with some bits."""
    return [1 << bit - axis.start if bit is not None and bit in axis else 0 for bit in layout]


def padded(bits: Iterable[int | None], thread_bits: int) -> Layout:
    return (*bits, *[None] * thread_bits)[:thread_bits]


def coalesced(count: int, row: int, vector: range, lane_bits: int, thread_bits: int) -> Layout:
    """Give lanes neighbouring vectors, and each sub-group a stretch of its own.

    The low `row` bits run along memory. `vector` has those from a vector's end to a cache line's.
    Past a line, lanes take other rows if there are some, so that fewer share in each row's fold.
    """
    start = min(vector.start, max(count - thread_bits, 0))
    in_row = max(thread_bits - (count - row), vector.stop - start)
    lanes = range(start, min(start + min(in_row, lane_bits), count))
    rest = range(max(lanes.stop, count - (thread_bits - len(lanes))), count)
    return padded([*lanes, *rest], thread_bits)


def of_view(view: ir.View, layout: Layout) -> Layout | None:
    """Give a view's layout, given its tile's, unless some threads have none of it."""
    if view.flips & mask(layout) or any(b is not None and b not in view.bits for b in layout):
        return None
    return tuple(None if bit is None else view.bits.index(bit) for bit in layout)


def folded(layout: Layout, count: int) -> Layout:
    """Give the layout that is left once an index's low bits are gone."""
    return tuple(None if bit is None or bit < count else bit - count for bit in layout)


def serves(held: Layout, view: ir.View, wanted: Layout) -> bool:
    """Say whether each thread holds just what it wants of a view."""
    return views.through(view, wanted) == held and not view.flips & mask(held)
