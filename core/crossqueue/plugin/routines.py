"""A vendor's matrix product, solvers and FFT, as the hook `get_routines` gives them.

A `Routine` is a thin binding to one of a device's libraries. The core gives it the layouts that
such libraries take, and builds the rest, such as `inv` and `det`, on it. No operand is empty, and
each is aligned to its elements. A star marks what may be overwritten, and must be for a result.

| name | operands | options |
|---|---|---|
| matmul | (m, k), (k, n), (m, n)* | |
| fft | source, result* | `lengths`, `inverse` |
| gesv | LU (n, n)*, int32 pivots from 1 (n)*, and if it is to solve, the solution (n, r)* | |
| potrf | (n, n)*, of which the lower triangle is read and written | |
| heev | vectors (n, n)*, of which the lower triangle is read, rising values (n)* | `vectors` |
| gesvd | (m, n)* with m >= n, falling values (n)*, and if wanted, U (m, n or m)*, Vh (n, n)* | |
| geqrf | (m, n)*, the reflectors' factors (k)* | |
| ungqr | reflectors that become Q (m, n)*, their factors (k)* | |

Each operand has one more axis, the first, which counts the problems. matmul's result is in C order.
Its inputs' matrices have a stride of one element, and another that spans a row or a column. Their
first stride is not negative.

An FFT has one to three axes, and no scaling. Its operands are in C order, and aligned to a complex
number. Where one is real, that has the `lengths`, and the other's last extent is n // 2 + 1. A real
result's source is Hermitian, and may be overwritten.

The others are LAPACK's, in float32, float64, complex64 or complex128. Their matrices are packed by
columns. They have one more operand, the last: an int32 for each problem, LAPACK's `info`.

A `HostRoutine` does a whole function: matmul, solve, inv, det, slogdet, cholesky, eigh, eigvalsh,
eig, eigvals, svd, svdvals, qr or fft. It gets NumPy's arrays, with any strides and any stack of
matrices: the inputs, and then the outputs that NumPy's function of that name has.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from crossqueue.dtypes import DType
from crossqueue.plugin.drivers import Location, QueueDriver

__all__ = ["HostRoutine", "Layout", "Routine", "Work"]

NAMES: dict[str, str | None] = {
    "matmul": "matmul",
    **dict.fromkeys(("solve", "inv", "det", "slogdet"), "gesv"),
    "cholesky": "potrf",
    **dict.fromkeys(("eigh", "eigvalsh"), "heev"),
    **dict.fromkeys(("eig", "eigvals")),
    **dict.fromkeys(("svd", "svdvals"), "gesvd"),
    "qr": "geqrf",
    "fft": "fft",
}
"""The namespace's functions, each with the `Routine` that it begins with, if any."""


class Layout(Protocol):
    """An operand that may have no memory yet: its `shape`, `strides` in bytes, and `dtype`."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...


class Work(NamedTuple):
    """One call of a routine, which is kept until it has ended, or as long as its graph.

    scratch_bytes: the workspace that it needs.
    enqueue: takes the queue, and the places of the operands and then of the scratch, as a native
        command's function. It is called on any thread, so it makes its context current. The queue
        may be capturing. A device without the feature "native_stream" must have done the work by
        the return.
    """

    scratch_bytes: int
    enqueue: Callable[[QueueDriver, Sequence[Location]], None]


class Routine(NamedTuple):
    """A routine that works on a native queue, as cuBLAS's, cuSOLVER's and cuFFT's do.

    library: what `crossqueue ls --verbose` calls it.
    prepare: takes a sequence of `Layout` and the options, and gives a `Work`. None leaves the call
        to the default.
    """

    library: str
    prepare: Callable[..., Work | None]


class HostRoutine(NamedTuple):
    """A routine that does its work before it returns, on NumPy arrays over the operands' memory.

    library: what `crossqueue ls --verbose` calls it.
    function: takes the operands and the options. It raises NumPy's `LinAlgError` for a bad matrix.
    accepts: says whether it takes these operands. None takes all.
    """

    library: str
    function: Callable[..., object]
    accepts: Callable[[Sequence[Layout]], bool] | None = None
