"""Making and composing `ir.View`s."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from crossqueue.compiler import ir

Bits: TypeAlias = tuple[int | None, ...]


def log2(extent: int) -> int:
    return extent.bit_length() - 1


def whole(tile: ir.Tile) -> ir.View:
    return ir.View(tile, tuple(range(tile.bits)))


def is_whole(view: ir.View) -> bool:
    return view.tile is not None and view == whole(view.tile)


def moved(index: int, bits: Bits) -> int:
    """Move each bit of an index to the place that `bits` has for it."""
    return sum(1 << to for at, to in enumerate(bits) if to is not None and index >> at & 1)


def source(view: ir.View, index: int) -> int:
    """Give an element's index in the view's tile."""
    return moved(index, view.bits) ^ view.flips


def through(view: ir.View, bits: Iterable[int | None]) -> Bits:
    """Give the bits of the tile that some bits of a view are."""
    return tuple(None if bit is None else view.bits[bit] for bit in bits)


def of(view: ir.View, bits: Iterable[int | None], flips: int = 0) -> ir.View:
    """Give a view of a view."""
    return ir.View(view.tile, through(view, bits), source(view, flips))


def by_axis(shape: Sequence[int]) -> list[range]:
    """Give the bits of a flat index in C order that each axis has."""
    found, end = [], sum(map(log2, shape))
    for extent in shape:
        found.append(range(end - log2(extent), end))
        end -= log2(extent)
    return found


def joined(axes: Sequence[Iterable[int | None]]) -> Bits:
    """Give the bits of a flat index, from those of each axis."""
    return tuple(bit for axis in reversed(axes) for bit in axis)


def runs(bits: Bits) -> list[tuple[int, int, int]]:
    """Split a move of bits into runs: where each starts, where it goes, and its length."""
    found: list[tuple[int, int, int]] = []
    for at, to in enumerate(bits):
        if to is None:
            continue
        if found and (at - found[-1][0], to - found[-1][1]) == (found[-1][2],) * 2:
            found[-1] = (*found[-1][:2], found[-1][2] + 1)
        else:
            found.append((at, to, 1))
    return found


def shrunk(shape: Sequence[int], factor: float) -> tuple[int, ...]:
    """Halve a shape's longest extent until it has so many times fewer elements, or one."""
    extents = list(shape)
    while factor > 1 and max(extents) > 1:
        extents[extents.index(max(extents))] //= 2
        factor /= 2
    return tuple(extents)
