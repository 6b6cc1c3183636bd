"""A product through a plugin's BLAS, which takes one stack of matrices by rows or by columns."""

from __future__ import annotations

import math

from crossqueue.array_api._maps import converted
from crossqueue.array_api._operands import broadcast
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue

_FEW_CALLS = 8
"""With more calls than this, it is quicker to write out the repeats of a broadcast."""


def multiply(queue: Queue, out: Array, a: Array, b: Array) -> bool:
    """Set `out` to the products of two merged stacks, unless the routine declines."""
    if out.dtype.kind in "biu" or out.dtype.itemsize == 1:
        return False
    a, b = _legible(a), _legible(b)
    if out.ndim > 3 and math.prod(out.shape[:-3]) > _FEW_CALLS:
        a, b, out = (x if x._contiguous else converted(x, x.dtype) for x in (a, b, out))
        a, b, out = (x.reshape(-1, *x.shape[-2:]) for x in (a, b, out))
    if out.ndim > 3:
        parts = ([x._sliced(n) for x in (out, a, b)] for n in range(len(out)))
        return all(multiply(queue, *part) for part in parts)
    (count, rows, depth), (step, down, across) = a.shape, a.strides
    # A stack times one matrix is one tall product.
    if count > 1 and not b.strides[0] and step == rows * down and across == a.dtype.itemsize:
        a = a._restrided((1, count * rows, depth), (0, down, across))
        b, out = b._sliced(slice(1)), out.reshape(1, count * rows, -1)
    return routines.enqueue(queue, routines.Call("matmul", (a, b), (out,), {}))


def _legible(x: Array) -> Array:
    """Give a stack with strides that BLAS takes, which are its own if they can be."""
    (rows, columns), (*stack, down, across), item = x.shape[-2:], x.strides, x.dtype.itemsize
    if min(stack) >= 0 and routines.is_aligned(x, item) and not math.gcd(*x.strides) % item:
        if (across == item or columns == 1) and (down >= columns * item or rows == 1):
            return x._restrided(x.shape, (*stack, down if rows > 1 else columns * item, item))
        if (down == item or rows == 1) and (across >= rows * item or columns == 1):
            return x._restrided(x.shape, (*stack, item, across if columns > 1 else rows * item))
    shape = (*routines.distinct(x).shape[:-2], rows, columns)
    return _legible(broadcast(converted(x._restrided(shape, x.strides), x.dtype), x.shape))
