"""Transforms through a plugin's FFT, which takes up to three packed axes, and does not scale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from crossqueue.array_api import _elementwise, _manipulation
from crossqueue.array_api._maps import apply, assign, converted
from crossqueue.array_api._operands import Shape, permuted
from crossqueue.language.kernel import func
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.array import Array

_MAX_AXES = 3


def transformed(
    source: Array, lengths: dict[int, int], norm: str, real: bool, inverse: bool
) -> Array | None:
    """Transform along the axes that have `lengths`. With `real`, the last named is the halved."""
    *others, last = lengths
    axes = [*sorted(others), last] if real else sorted(lengths)
    groups = [axes[max(end - _MAX_AXES, 0) : end] for end in range(len(axes), 0, -_MAX_AXES)]
    out: Array | None = source
    for group in reversed(groups) if inverse else groups:
        extents = tuple(lengths[axis] for axis in group)
        if out is not None:
            out = _along(out, group, extents, real and last in group, inverse)
    if out is None:
        return None
    count = math.prod(lengths.values())
    divisor = math.sqrt(count) if norm == "ortho" else count ** (inverse == (norm == "backward"))
    if not out._contiguous:
        out = converted(out, out.dtype)
    return out if divisor == 1 else apply(_scaled, out.dtype, out, out.real.dtype.type(1 / divisor))


@func
def _scaled(value: Any, factor: Any) -> Any:
    if value.dtype.kind == "c":  # A complex product would make NaN of an infinity.
        return complex(value.real * factor, value.imag * factor)
    return value * factor


def _along(x: Array, axes: list[int], lengths: Shape, real: bool, inverse: bool) -> Array | None:
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    x, spectral = permuted(x, order), np.promote_types(x.dtype, np.complex64)
    if (real and inverse) or not (x._contiguous and routines.is_aligned(x, spectral.itemsize)):
        x = converted(x, x.dtype)
    shape, dtype = x.shape, spectral
    if real and inverse:
        _make_hermitian(x, lengths)
        shape, dtype = (*shape[:-1], lengths[-1]), x.real.dtype
    elif real:
        shape = (*shape[:-1], lengths[-1] // 2 + 1)
    out = x.queue.empty(shape, dtype)
    stacks = tuple(_stack(each, len(axes)) for each in (x, out))
    read = 0 if real and inverse else 1
    options = {"lengths": lengths, "inverse": inverse}
    if not routines.enqueue(x.queue, routines.Call("fft", stacks[:read], stacks[read:], options)):
        return None
    return permuted(out, [order.index(axis) for axis in range(x.ndim)])


def _stack(x: Array, rank: int) -> Array:
    return _manipulation.reshape(x, (-1, *x.shape[-rank:]))


def _make_hermitian(spectrum: Array, lengths: Shape) -> None:
    """Drop what NumPy ignores: the imaginary sums at frequency 0, and at the highest even one."""
    half, is_odd = divmod(lengths[-1], 2)
    edges = spectrum._sliced((..., slice(1) if is_odd else slice(None, None, half)))
    if len(lengths) == 1:
        assign(edges.imag, 0)
        return
    axes = tuple(range(-len(lengths), -1))
    mirrored = _manipulation.roll(_manipulation.flip(edges, axis=axes), 1, axis=axes)
    assign(edges, edges * 0.5 + _elementwise.conj(mirrored) * 0.5)
