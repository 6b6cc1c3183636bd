"""Factorisations and solvers: their checks and shapes, around the plugin's routines."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from crossqueue.array_api import _lapack
from crossqueue.array_api._maps import assign, converted
from crossqueue.array_api._operands import (
    Shape,
    array_of,
    array_on,
    broadcast,
    common_shape,
    default_float,
    queue_of,
    refuse_float8,
)
from crossqueue.array_api._steps import one_step
from crossqueue.dtypes import DType
from crossqueue.errors import ArgumentError, LinAlgError
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.scheduling import waiting

_SINGLE = np.dtype(np.float32)
REAL = {np.dtype(of): np.dtype(to) for of, to in zip("fdFD", "fdfd", strict=True)}
COMPLEX = {np.dtype(of): np.dtype(to) for of, to in zip("fdFD", "FDFD", strict=True)}
"""The two dtypes of each precision that routines take."""

_SINGULAR = "is singular: regularise it, or use pinv"
_FAILURES = {
    "solve": _SINGULAR,
    "inv": _SINGULAR,
    "cholesky": "is not positive definite: add to its diagonal, or use eigh",
    "det": None,
    "slogdet": None,
}
_DIVERGED = "did not converge: look for NaN and infinity in it"
_OF_NO_ELEMENTS = {"det": (1,), "slogdet": (1, 0)}


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def solve(x1: Array, x2: Array, /) -> Array:
    """Give the `x` for which `x1 @ x` is `x2`, which is one vector, or else matrices."""
    queue = queue_of(x1, x2)
    a, b = square("solve", array_on(queue, x1)), array_on(queue, x2)
    left, right = a.shape, b.shape
    if right[-2:][:1] != left[-1:]:
        raise ArgumentError(
            f"solve needs one vector, or matrices, of {left[-1]} rows beside the shape {left}, "
            f"not the shape {right}: for a stack of vectors, pass x2[..., None]"
        )
    stack = common_shape(left[:-2], right[:-2])
    columns = b if len(right) > 1 else b._restrided((*right, 1), (*b.strides, b.dtype.itemsize))
    shape = stack + columns.shape[-2:]
    (out,) = _solved("solve", (a, columns), [(shape, None)], stack=stack)
    return out if len(right) > 1 else out._restrided(shape[:-1], out.strides[:-1])


def inv(x: Array, /) -> Array:
    """Give the inverse of each matrix."""
    a = square("inv", x)
    return _solved("inv", (a,), [(a.shape, None)])[0]


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """Give the triangular factor of each Hermitian positive-definite matrix."""
    a = square("cholesky", x)
    return _solved("cholesky", (a,), [(a.shape, None)], upper=bool(upper))[0]


def det(x: Array, /) -> Array:
    """Give the determinant of each matrix."""
    a = square("det", x)
    return _solved("det", (a,), [(a.shape[:-2], None)])[0]


def slogdet(x: Array, /) -> SlogdetResult:
    """Give each determinant's sign, and the logarithm of its magnitude."""
    a = square("slogdet", x)
    return SlogdetResult(*_solved("slogdet", (a,), [(a.shape[:-2], None), (a.shape[:-2], REAL)]))


def eigh(x: Array, /) -> EighResult:
    """Give each Hermitian matrix's rising eigenvalues, and its eigenvectors as columns."""
    a = square("eigh", x)
    return EighResult(*_solved("eigh", (a,), [(a.shape[:-1], REAL), (a.shape, None)]))


def eigvalsh(x: Array, /) -> Array:
    """Give each Hermitian matrix's rising eigenvalues."""
    a = square("eigvalsh", x)
    return _solved("eigvalsh", (a,), [(a.shape[:-1], REAL)])[0]


def eig(x: Array, /) -> EigResult:
    """Give each matrix's eigenvalues, and its eigenvectors as columns, both always complex."""
    a = square("eig", x)
    return EigResult(*_solved("eig", (a,), [(a.shape[:-1], COMPLEX), (a.shape, COMPLEX)]))


def eigvals(x: Array, /) -> Array:
    """Give each matrix's eigenvalues, always complex."""
    a = square("eigvals", x)
    return _solved("eigvals", (a,), [(a.shape[:-1], COMPLEX)])[0]


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Give each matrix's singular value decomposition, with the greatest value first."""
    a = matrices("svd", x)
    *stack, m, n = a.shape
    k = min(m, n)
    u, vh = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    results = [((*stack, *u), None), ((*stack, k), REAL), ((*stack, *vh), None)]
    return SVDResult(*_solved("svd", (a,), results))


def svdvals(x: Array, /) -> Array:
    """Give each matrix's singular values, the greatest first."""
    a = matrices("svdvals", x)
    return _solved("svdvals", (a,), [((*a.shape[:-2], min(a.shape[-2:])), REAL)])[0]


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Give each matrix as orthonormal columns times an upper triangle."""
    a = matrices("qr", x)
    if mode not in ("reduced", "complete"):
        raise ArgumentError(f"qr's mode is 'reduced' or 'complete', not {mode!r}")
    *stack, m, n = a.shape
    k = m if mode == "complete" else min(m, n)
    return QRResult(*_solved("qr", (a,), [((*stack, m, k), None), ((*stack, k, n), None)]))


def matrices(name: str, x: object) -> Array:
    """Give an operand that must have a matrix's two axes, at least."""
    array = array_of(x)
    if array.ndim < 2:
        raise LinAlgError(
            f"{name} takes a matrix or a stack of them, not the shape {array.shape}: reshape it"
        )
    return array


def square(name: str, x: object) -> Array:
    array = matrices(name, x)
    if array.shape[-1] != array.shape[-2]:
        raise LinAlgError(f"{name} takes square matrices, not the shape {array.shape}")
    return array


def inexact_dtype(queue: Queue, dtype: DType) -> DType:
    """Give the one of LAPACK's four types that values of a dtype are computed in."""
    if dtype in REAL:
        return dtype
    refuse_float8("linalg and fft", dtype)
    return default_float(queue) if dtype.kind in "biu" else _SINGLE


@one_step
def _solved(
    name: str,
    inputs: tuple[Array, ...],
    results: list[tuple[Shape, dict[DType, DType] | None]],
    stack: Shape | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    """Run a routine. A result is a shape, and `REAL`, `COMPLEX` or None for the inputs' dtype."""
    waiting.refuse_if_recording(f"linalg.{name}")
    queue, given, shape = inputs[0].queue, inputs[0].dtype, inputs[0].shape
    dtype = inexact_dtype(queue, given)
    if inputs[-1].dtype != given:
        given = dtype = np.promote_types(dtype, inexact_dtype(queue, inputs[-1].dtype))
    operands = [x if x.dtype == dtype else converted(x, dtype) for x in inputs]
    if stack:
        operands = [broadcast(x, stack + x.shape[-2:]) for x in operands]
    outputs = tuple([queue.empty(to, kind[dtype] if kind else dtype) for to, kind in results])
    if not (operands[0].size and operands[-1].size):
        _set_without_routine(name, outputs)
    else:
        call = routines.Call(name, tuple(operands), outputs, options)
        succeeded = _lapack.solve(queue, call)
        succeeded = routines.solve(queue, call) if succeeded is None else succeeded
        if not succeeded and (failure := _FAILURES.get(name, _DIVERGED)):
            which = "the matrix" if len(shape) == 2 else "a matrix in the stack"
            raise LinAlgError(f"{name}: {which} of shape {shape} {failure}")
    if given == dtype or given.kind in "biu":
        return outputs
    return tuple(converted(out, given) if out.dtype == dtype else out for out in outputs)


def _set_without_routine(name: str, outputs: tuple[Array, ...]) -> None:
    """Matrices with no elements still have determinants, and full bases."""
    for number, out in enumerate(outputs):
        if out.size and name in _OF_NO_ELEMENTS:
            assign(out, _OF_NO_ELEMENTS[name][number])
        elif out.size:
            assign(out, np.eye(out.shape[-1], dtype=out.dtype))
