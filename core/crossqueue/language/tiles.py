"""Tile kernels: their range, their first argument, and their loads and stores."""

import functools
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from crossqueue.errors import ArgumentError
from crossqueue.language import lending
from crossqueue.language.launching import MAX_AXES, as_int, axes_of

MAX_ELEMENTS = 2**18
"""Of one tile."""


class Tile(NamedTuple):
    """A tile kernel's first argument. Each field has an int for each dimension of the range.

    >>> Tile.at((2, 1), (64, 128)).origin
    (128, 128)
    """

    index: tuple[int, ...]  # type: ignore[assignment]
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    """Known while compiling."""

    @classmethod
    def at(cls, index: tuple[int, ...], shape: tuple[int, ...]) -> "Tile":
        """Give the tile with an index."""
        return cls(index, tuple(map(operator.mul, index, shape)), shape)


@dataclass(frozen=True, init=False, slots=True)
class TileRange:
    """Runs a kernel once for each tile that covers `shape`. A tile's extents are powers of two.

    >>> TileRange((1000, 512), (128, 256)).counts
    (8, 2)
    """

    shape: tuple[int, ...]
    tile_shape: tuple[int, ...]
    counts: tuple[int, ...] = field(repr=False)
    """The tiles along each dimension."""

    def __init__(self, shape: int | tuple[int, ...], tile_shape: int | tuple[int, ...]) -> None:
        whole, tile = _ints(shape, "a TileRange's shape"), _ints(tile_shape, "a tile's shape")
        object.__setattr__(self, "counts", _counts(whole, tile))
        object.__setattr__(self, "shape", whole)
        object.__setattr__(self, "tile_shape", tile)


def _ints(size: Any, what: str) -> tuple[int, ...]:
    parts = size if isinstance(size, tuple | list) else (size,)
    try:
        return tuple([part if type(part) is int else as_int(part) for part in parts])
    except TypeError:
        raise ArgumentError(
            f"{what} is an int or a tuple of up to {MAX_AXES} ints, not {size!r}"
        ) from None


@functools.lru_cache(maxsize=256)
def _counts(whole: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    axes_of(whole)
    if len(whole) != len(tile):
        raise ArgumentError(
            f"the shape {whole} and the tile's shape {tile} differ in their dimensions"
        )
    if (rounded := rounded_up(tile)) != tile:
        raise ArgumentError(
            f"a tile's extents are powers of two, unlike those of {tile}: use {rounded}, since "
            "loads pad and stores clip"
        )
    if max(tile) >= 2**31:
        raise ArgumentError(f"a tile's extents are below 2**31, unlike those of {tile}")
    return tuple(-(-n // step) for n, step in zip(whole, tile, strict=True))


def rounded_up(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Give the least shape of a tile that covers one."""
    return tuple(1 << max(extent - 1, 0).bit_length() for extent in shape)


def load(array: Any, origin: Any, shape: Any, fill: Any = 0) -> Any:
    """Give a new tile with the elements from `origin` on, and `fill` past the array's edges.

    `origin` has an int for each axis, and a negative one lies before the edge. `shape` may leave
    out the first axes, of which one element is then taken.

    >>> load(np.arange(5), (3,), (4,), fill=-1).tolist()
    [3, 4, -1, -1]
    """
    if (own := getattr(lending.lent(), "load", None)) is not None:
        return own(array, origin, shape, fill)
    tile = np.full(shape, fill, array.dtype)
    there, here = overlap(array.shape, origin, tile.shape)
    tile[(None,) * (array.ndim - tile.ndim)][here] = array[there]
    return tile


def store(array: Any, origin: Any, value: Any) -> None:
    """Write a tile from `origin` on, as the array's type, without what lies past its edges.

    >>> x = np.zeros(3, int)
    >>> store(x, (1,), np.full(4, 2.5))
    >>> x.tolist()
    [0, 2, 2]
    """
    if (own := getattr(lending.lent(), "store", None)) is not None:
        own(array, origin, value)
        return
    tile = np.asarray(value)
    there, here = overlap(array.shape, origin, tile.shape)
    array[there] = tile[(None,) * (array.ndim - tile.ndim)][here]


def overlap(
    extents: tuple[int, ...], origin: Any, shape: tuple[int, ...]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Give what an array and a tile have in common: as a part of the one, and of the other."""
    there, here = [], []
    starts = map(int, origin if isinstance(origin, tuple | list) else (origin,))
    lengths = (1,) * (len(extents) - len(shape)) + shape
    for extent, start, length in zip(extents, starts, lengths, strict=True):
        first = max(start, 0)
        last = max(min(start + length, extent), first)
        there.append(slice(first, last))
        here.append(slice(first - start, last - start))
    return tuple(there), tuple(here)
