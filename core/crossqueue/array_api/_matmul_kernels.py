"""The portable matrix product.

Each kernel takes `out`, `a` and `b` as stacks of matrices, all with the same leading axes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from crossqueue.array_api._maps import assign
from crossqueue.array_api._monoids import working_dtype
from crossqueue.array_api._operands import launch
from crossqueue.array_api._statistics import sum_of_products
from crossqueue.language import Const, TileRange, func, kernel, load, store
from crossqueue.language.tiles import rounded_up
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue

_LEAST_SIDE = 16
"""A thinner matrix would be mostly padding as a tile."""
_LONG_SUM = 32
_CPU_SIDE, _CPU_DEPTH = 256, 128
_GPU_SIDE, _GPU_DEPTH_BYTES = 64, 64


def multiply(queue: Queue, out: Array, a: Array, b: Array) -> None:
    """Set `out` to the products of two stacks of its dtype, none of them empty."""
    *stack, rows, columns = out.shape
    depth, wide, is_gpu = a.shape[-1], working_dtype(out.dtype), _is_gpu(queue)
    is_thin = min(rows, columns) < _LEAST_SIDE
    # A reduction shares each sum among work-items, where blocks of `out` would be too few.
    if depth >= _LONG_SUM and (is_thin or (is_gpu and depth > _LONG_SUM * out.size)):
        terms = a._sliced((..., None)), b._sliced((..., None, slice(None), slice(None)))
        assign(out, sum_of_products(*terms, out.dtype, axis=-2))
    elif is_thin or depth < _LEAST_SIDE:
        launch(queue, out.shape, _by_elements, out, a, b, wide)
    else:
        side, step = (
            (_GPU_SIDE, _GPU_DEPTH_BYTES // out.dtype.itemsize)
            if is_gpu
            else (_CPU_SIDE, _CPU_DEPTH)
        )
        tiles = TileRange(out.shape, (*[1] * len(stack), _side(rows, side), _side(columns, side)))
        step = _side(depth, step)
        launch(queue, tiles, _by_tiles, out, a, b, wide, step, out.dtype.kind == "c")


def _side(extent: int, most: int) -> int:
    """Give the longest side of a tile that pads an extent by no more than a quarter."""
    (side,) = rounded_up((min(extent, most),))
    while side > _LEAST_SIDE and -extent % side > extent // 4:
        side //= 2
    return side


def _is_gpu(queue: Queue) -> bool:
    return queue.device.type == "gpu"


@kernel(unchecked=True, fastmath=True)
def _by_elements(index: Any, out: Any, a: Any, b: Any, wide: Const) -> None:
    stack, i, j = index[:-2], index[-2], index[-1]
    total = wide.type(0)
    for k in range(a.shape[-1]):
        total += wide.type(a[(*stack, i, k)]) * wide.type(b[(*stack, k, j)])
    out[index] = total


@func
def _product(tile: Any, a: Any, b: Any, wide: Any, step: int) -> Any:
    stack, (row, column), (rows, columns) = tile.origin[:-2], tile.origin[-2:], tile.shape[-2:]
    total = np.zeros((rows, columns), wide)
    for k in range(0, a.shape[-1], step):
        left, right = (
            load(a, (*stack, row, k), (rows, step)),
            load(b, (*stack, k, column), (step, columns)),
        )
        total += np.matmul(left, right, dtype=wide)
    return total


@kernel(unchecked=True)
def _by_tiles(
    tile: Any, out: Any, a: Any, b: Any, wide: Const, step: Const, is_complex: Const
) -> None:
    if not is_complex:
        store(out, tile.origin, _product(tile, a, b, wide, step))
        return
    part = out.real.dtype
    real = _product(tile, a.real, b.real, part, step) - _product(tile, a.imag, b.imag, part, step)
    store(out.real, tile.origin, real)
    imag = _product(tile, a.real, b.imag, part, step) + _product(tile, a.imag, b.real, part, step)
    store(out.imag, tile.origin, imag)
