"""Copies and fills within one context, for any strides. `native/strided.pxi` picks the launches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from crossqueue import language as xq
from crossqueue.dtypes import DType, filled_spans
from crossqueue.language.kernel import Kernel, func, kernel
from crossqueue.runtime import _native
from crossqueue.runtime._native import CopyCall, FillCall, View
from crossqueue.runtime.commands.launches import KernelLaunch
from crossqueue.runtime.commands.plan import Plan, joined, location
from crossqueue.runtime.commands.specialise import Packer
from crossqueue.runtime.resources.device_context import DeviceContext, on_host
from crossqueue.runtime.resources.foreign import hides_fields

_MAX_RANK = 8
_CACHE_BLOCK = 64
_TILE = 32
_TILE_ROWS = 8
"""A GPU's group has so many rows of work-items, each of which moves several rows of a tile."""
_SHORT_ROW = 16
_SHORT_COLUMN = 8


@func
def unravelled(number: Any, shape: Any) -> Any:
    """Give the index in a shape of the element that has a number in C order."""
    rest: Any = ()
    for extent in shape[:0:-1]:
        number, part = divmod(number, extent)
        rest = (part, *rest)
    return (number, *rest)


@kernel(unchecked=True)
def copy_strided(index: Any, destination: Any, source: Any) -> None:
    destination[index] = source[index]


@kernel(unchecked=True)
def copy_planes(number: Any, destination: Any, source: Any) -> None:
    plane = unravelled(number, destination.shape[:-2])
    to, start = destination[plane], source[plane]
    for row in range(to.shape[0]):
        for column in range(to.shape[1]):
            to[row, column] = start[row, column]


@func
def _tile(number: Any, side: Any, destination: Any, source: Any) -> Any:
    """Give a square tile's two planes, and its corner in them."""
    rows, columns = destination.shape[-2:]
    number, left = divmod(number, (columns + side - 1) // side)
    number, top = divmod(number, (rows + side - 1) // side)
    if destination.ndim == 2:
        return destination, source, top * side, left * side
    plane = unravelled(number, destination.shape[:-2])
    return destination[plane], source[plane], top * side, left * side


@kernel(unchecked=True)
def transpose_tiles(item: Any, destination: Any, source: Any) -> None:
    """Pass tiles through local memory, so that both loads and stores are coalesced."""
    to, start, top, left = _tile(item.group_id(0), _TILE, destination, source)
    y, x = divmod(item.local_id(0), _TILE)
    rows, columns = to.shape
    # The spare column spreads a column of the tile over all banks.
    tile = xq.local_array((_TILE, _TILE + 1), to.dtype)
    for k in xq.unrolled(range(0, _TILE, _TILE_ROWS)):
        if left + y + k < columns and top + x < rows:
            tile[y + k, x] = start[left + y + k, top + x]
    xq.barrier()
    for k in xq.unrolled(range(0, _TILE, _TILE_ROWS)):
        if top + y + k < rows and left + x < columns:
            to[top + y + k, left + x] = tile[x, y + k]


@kernel(unchecked=True)
def transpose_blocks(item: Any, destination: Any, source: Any) -> None:
    """Cache blocking, through a copy, since rows a power of two apart evict each other."""
    to, start, top, left = _tile(item.group_id(0), _CACHE_BLOCK, destination, source)
    rows, columns = min(to.shape[0] - top, _CACHE_BLOCK), min(to.shape[1] - left, _CACHE_BLOCK)
    block = xq.local_array((_CACHE_BLOCK, _CACHE_BLOCK + max(16 // to.itemsize, 1)), to.dtype)
    for column in range(columns):
        for row in range(rows):
            block[column, row] = start[left + column, top + row]
    for row in range(rows):
        for column in range(columns):
            to[top + row, left + column] = block[column, row]


@kernel(unchecked=True)
def fill_strided(index: Any, destination: Any, value: Any) -> None:
    destination[index] = value


@kernel(unchecked=True)
def fill_planes(number: Any, destination: Any, value: Any) -> None:
    to = destination[unravelled(number, destination.shape[:-2])]
    for row in range(to.shape[0]):
        for column in range(to.shape[1]):
            to[row, column] = value


def _transposing_launches(
    context: DeviceContext, destination: View, source: View
) -> list[tuple[object, Kernel, tuple[object, ...]]]:
    """Tile a simplified copy if its source runs fastest along another axis than the last."""
    shape, dtype, last = destination.shape, source.dtype, destination.ndim - 1
    steps = [abs(stride) or math.inf for stride in source.strides]
    fastest = min(reversed(range(last + 1)), key=steps.__getitem__)
    device = context.device
    if fastest == last or shape[last] <= _SHORT_ROW or (dtype == "c16" and not device.has("fp64")):
        return []
    word = dtype if dtype.kind == "c" else np.dtype(f"u{dtype.itemsize}")
    planes = [axis for axis in range(last) if axis != fastest]
    start = _permuted(source, [*planes, last, fastest], word)
    on_cpu = device.info.type == "cpu"
    if shape[fastest] <= _SHORT_COLUMN:
        # A CPU's vectors take such short rows apart faster than they gather.
        to = _permuted(destination, [*planes, last, fastest], word)
        return [(to.shape, copy_strided, (to, start))] if on_cpu else []
    side, group = (_CACHE_BLOCK, 1) if on_cpu else (_TILE, _TILE * _TILE_ROWS)
    local_bytes = side * (side * dtype.itemsize + 16)
    if group > device.target.max_group_size or local_bytes > device.target.max_local_bytes:
        return []
    to = _permuted(destination, [*planes, fastest, last], word)
    tiles = math.prod(to.shape[:-2]) * math.prod(-(-extent // side) for extent in to.shape[-2:])
    tiled = transpose_blocks if on_cpu else transpose_tiles
    return [(xq.NDRange(tiles * group, group), tiled, (to, start))]


def _permuted(view: View, axes: list[int], dtype: DType) -> View:
    shape, strides = ([each[axis] for axis in axes] for each in (view.shape, view.strides))
    return View._over(view._storage, view._offset, tuple(shape), tuple(strides), dtype, view._mode)


_native.completions.copy_kernels = copy_strided, copy_planes, _transposing_launches
_native.completions.fill_kernels = fill_strided, fill_planes


def copy(context: DeviceContext, destination: View, source: View) -> Plan:
    """Copy between placed views. One that the context cannot reach is on the host, in C order."""
    if destination.size == 0:
        return Plan("copy")
    if _overlap(destination, source):
        return _copy_through_temporary(context, destination, source)
    to, start = destination, source
    if hides_fields(to) and context.reaches(to) and context.reaches(start):
        return _copy_records(context, to, start, filled_spans(to.dtype))
    if hides_fields(to) and context.reaches(to):
        return _copy_through_temporary(context, destination, source)
    if not (to._contiguous and start._contiguous):
        to, start = _native.simplified(to, start)
    if to._contiguous and start._contiguous:
        return Plan("copy", [CopyCall(location(to, context), location(start, context), to.nbytes)])
    if not (context.reaches(to) and context.reaches(start)):
        return _copy_through_temporary(context, destination, source)
    if to.dtype.names is not None:
        return _copy_records(context, to, start, [(0, to.dtype.itemsize)])
    return _launched("copy", context, _native.copy_launches(context, to, start))


def fill(context: DeviceContext, destination: View, element: bytes) -> Plan:
    """Set each element of a placed view, which the context reaches, to the same bytes."""
    if destination.size == 0:
        return Plan("fill")
    view, _ = _native.simplified(destination, destination)
    start = location(view, context)
    width = 0 if hides_fields(view) else _native.fill_width(context, view, start.address, element)
    if width:
        return Plan("fill", [FillCall(start, element[:width], view.nbytes // width)])
    if view.dtype.names is not None:
        return _fill_records(context, view, element)
    return _launched("fill", context, _native.fill_launches(context, view, element))


def _copy_records(
    context: DeviceContext, destination: View, source: View, spans: Iterable[tuple[int, int]]
) -> Plan:
    """Copy some runs of each record's bytes, as the widest integers that their places allow."""
    views = destination, source
    places = [n for view in views for n in (view._storage.handle + view._offset, *view.strides)]
    parts = []
    for span in spans:
        width = math.gcd(8, *span, *places)
        for to, start in zip(*(_words(view, *span, width) for view in views), strict=True):
            launches = _native.copy_launches(context, *_native.simplified(to, start))
            parts.append(_launched("copy", context, launches))
    return joined("copy", parts)


def _words(view: View, start: int, end: int, width: int) -> Iterator[View]:
    """See a run of each record's bytes as a further axis, or word by word if there is no room."""
    storage, word = view._storage, np.dtype(f"u{width}")
    if view.ndim < _MAX_RANK:
        shape, strides = (*view.shape, (end - start) // width), (*view.strides, width)
        yield View._over(storage, view._offset + start, shape, strides, word)
    else:
        for at in range(start, end, width):
            yield View._over(storage, view._offset + at, view.shape, view.strides, word)


def _fill_records(context: DeviceContext, destination: View, element: bytes) -> Plan:
    """Broadcast one record, which may be too large to be a kernel's argument."""
    dtype, storage = destination.dtype, context.allocate(len(element), "device")
    given = _native.view_of_ndarray(np.frombuffer(element, dtype))
    upload = copy(context, View._over(storage, 0, (1,), None, dtype), given)
    repeated = View._over(storage, 0, destination.shape, (0,) * destination.ndim, dtype)
    plan = joined("fill", [upload, copy(context, destination, repeated)])
    plan.resources = [*plan.resources, storage, given]
    return plan


def _copy_through_temporary(context: DeviceContext, destination: View, source: View) -> Plan:
    storage = context.allocate(source.nbytes, "device")
    between = View._over(storage, 0, source.shape, None, source.dtype)
    plan = joined("copy", [copy(context, between, source), copy(context, destination, between)])
    plan.resources = [*plan.resources, storage]
    return plan


def _launched(
    name: str, context: DeviceContext, launches: Iterable[tuple[object, Kernel, tuple[object, ...]]]
) -> Plan:
    packer = Packer._of(context)
    return joined(name, [KernelLaunch(packer, *launch)._lower(context) for launch in launches])


def _overlap(first: View, second: View) -> bool:
    return on_host(first) == on_host(second) and _native.may_overlap(first, second)
