"""The standard's extension for discrete Fourier transforms.

>>> import crossqueue.array_api as xp
>>> xp.fft.rfft(xp.asarray([1.0, 0, -1, 0])).numpy().tolist()
[0j, (2+0j), 0j]
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from crossqueue.array_api import _elementwise, _fourier, _manipulation
from crossqueue.array_api._maps import assign, converted
from crossqueue.array_api._operands import (
    Axes,
    DeviceLike,
    Shape,
    array_of,
    checked_axes,
    default_float,
    launch,
    queue_on,
)
from crossqueue.array_api._solvers import COMPLEX, REAL, inexact_dtype
from crossqueue.array_api._steps import one_step
from crossqueue.dtypes import DType, as_dtype
from crossqueue.errors import ArgumentError
from crossqueue.language.kernel import kernel
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.array import Array

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfftn", "rfft", "rfftfreq", "rfftn",
]  # fmt: skip

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_Ints: TypeAlias = Sequence[int] | None

_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_BRIEF_ELEMENTS = 1 << 19
"""So many take a CPU a few milliseconds."""


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Transform along an axis, which is first cut or padded to `n` elements."""
    return _transform(x, (n,), (axis,), norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Undo `fft`."""
    return _transform(x, (n,), (axis,), norm, inverse=True)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Transform real numbers, and give the frequencies that are not negative."""
    return _transform(x, (n,), (axis,), norm, real=True)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Undo `rfft`, and give `n` real numbers, by default an even count."""
    return _transform(x, (n,), (axis,), norm, real=True, inverse=True)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Give the real spectrum of a Hermitian signal, from the signal's first half."""
    array, opposite = array_of(x), _OPPOSITE[_checked_norm(norm)]
    array = _elementwise.conj(array) if array.dtype.kind == "c" else array
    return _transform(array, (n,), (axis,), opposite, real=True, inverse=True)


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Undo `hfft`."""
    opposite = _OPPOSITE[_checked_norm(norm)]
    return _elementwise.conj(_transform(x, (n,), (axis,), opposite, real=True))


def fftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: Norm = "backward") -> Array:
    """Transform along several axes, or all, which are first cut or padded to the extents `s`."""
    return _transform(*_with_extents(x, s, axes), norm)


def ifftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: Norm = "backward") -> Array:
    """Undo `fftn`."""
    return _transform(*_with_extents(x, s, axes), norm, inverse=True)


def rfftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: Norm = "backward") -> Array:
    """Do as `fftn` for real numbers, and halve the last of the axes as `rfft` does."""
    return _transform(*_with_extents(x, s, axes), norm, real=True)


def irfftn(x: Array, /, *, s: _Ints = None, axes: _Ints = None, norm: Norm = "backward") -> Array:
    """Undo `rfftn`, and give real numbers with the extents `s`."""
    return _transform(*_with_extents(x, s, axes), norm, real=True, inverse=True)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Give the frequency of each element of `fft`, for `n` samples that are `d` apart."""
    n = _checked_length(n)
    return _frequencies(n, n, (n + 1) // 2, d, dtype, device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: DeviceLike = None) -> Array:
    """Give the frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    n = _checked_length(n)
    return _frequencies(n, n // 2 + 1, n, d, dtype, device)


def fftshift(x: Array, /, *, axes: Axes = None) -> Array:
    """Roll a spectrum so that frequency 0 is in the middle."""
    return _shifted(array_of(x), axes, 1)


def ifftshift(x: Array, /, *, axes: Axes = None) -> Array:
    """Undo `fftshift`."""
    return _shifted(array_of(x), axes, -1)


def _shifted(array: Array, axes: Axes, sign: int) -> Array:
    chosen = checked_axes(axes, array.ndim)
    shifts = tuple(sign * (array.shape[axis] // 2) for axis in chosen)
    return _manipulation.roll(array, shifts, axis=chosen)


@kernel(unchecked=True)
def _count_cycles(i: int, out: Any, n: int, first_negative: int, step: float) -> None:
    out[i] = (i if i < first_negative else i - n) * step


def _frequencies(
    n: int, count: int, first_negative: int, spacing: Any, dtype: Any, device: DeviceLike
) -> Array:
    queue = queue_on(device)
    chosen = default_float(queue) if dtype is None else as_dtype(dtype)
    if chosen.kind in "biuc":
        raise ArgumentError(f"frequencies have a real floating-point dtype, not {chosen}")
    if isinstance(spacing, complex) or not hasattr(spacing, "__float__") or not spacing:
        raise ArgumentError(f"the spacing d is a real number other than 0, not {spacing!r}")
    out = queue.empty(count, chosen)
    launch(queue, count, _count_cycles, out, n, first_negative, 1 / (n * float(spacing)))
    return out


def _checked_norm(norm: object) -> str:
    if norm is not None and not (isinstance(norm, str) and norm in _OPPOSITE):
        raise ArgumentError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm or "backward"


def _checked_length(n: object) -> int:
    (length,) = (n,) if type(n) is int else _manipulation.integers((n,), "a transform's length")
    if length < 1:
        raise ArgumentError(f"a transform needs 1 point or more along each axis, not {length}")
    return length


def _with_extents(x: Array, s: Any, axes: _Ints) -> tuple[Array, Sequence[int | None], Shape]:
    array = array_of(x)
    if s is not None and not isinstance(s, tuple | list):
        raise ArgumentError(f"s is a tuple with an extent for each axis, not {s!r}")
    chosen = checked_axes(list(range(-len(s), 0)) if s and axes is None else axes, array.ndim)
    if s is None:
        return array, [None] * len(chosen), chosen
    if len(s) != len(chosen):
        raise ArgumentError(f"s needs an extent for each of the axes {chosen}, and is {s}")
    extents = [array.shape[axis] if n == -1 else n for n, axis in zip(s, chosen, strict=True)]
    return array, extents, chosen


@one_step
def _transform(
    x: Array,
    lengths: Sequence[int | None],
    axes: Shape,
    norm: str,
    *,
    real: bool = False,
    inverse: bool = False,
) -> Array:
    """With `real`, the side in space is real, and the other has half of the last axis."""
    array, norm = array_of(x), _checked_norm(norm)
    queue, axes = array.queue, checked_axes(axes, array.ndim)
    working = inexact_dtype(queue, array.dtype)
    if real and not axes:
        raise ArgumentError("a transform of real numbers needs an axis, and was given none")
    if real and not inverse and working.kind == "c":
        raise ArgumentError(f"this transform takes real numbers, not {working}: use fft or fftn")
    space = list(array.shape)
    if real and inverse:
        space[axes[-1]] = 2 * (space[axes[-1]] - 1)
    for n, axis in zip(lengths, axes, strict=True):
        space[axis] = _checked_length(space[axis] if n is None else n)
    spectrum = space.copy()
    if real:
        spectrum[axes[-1]] = space[axes[-1]] // 2 + 1
    sides = (
        (tuple(space), (REAL if real else COMPLEX)[working]),
        (tuple(spectrum), COMPLEX[working]),
    )
    if not axes:
        return converted(array, COMPLEX[working])
    source = _fitted(array, *sides[inverse])
    if source.size and routines.has_native(queue, "fft"):
        extents = {axis: space[axis] for axis in axes}
        if (made := _fourier.transformed(source, extents, norm, real, inverse)) is not None:
            return made
    out = queue.empty(*sides[not inverse])
    if out.size:
        options = {"axes": axes, "inverse": inverse, "norm": norm}
        call = routines.Call("fft", (source,), (out,), options)
        routines.submit(queue, call, is_brief=out.size <= _BRIEF_ELEMENTS)
    return out


def _fitted(array: Array, shape: Shape, dtype: DType) -> Array:
    """Give an array cut or padded with zeros to a shape, and of a dtype."""
    if array.shape != shape:
        array = array._restrided(tuple(map(min, array.shape, shape)), array.strides)
    if array.shape == shape:
        return array if array.dtype == dtype else converted(array, dtype)
    padded = array.queue.zeros(shape, dtype)
    assign(padded._restrided(array.shape, padded.strides), array)
    return padded
