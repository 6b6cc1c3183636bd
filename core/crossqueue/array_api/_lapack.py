"""Solvers and factorisations through a plugin's LAPACK, which works in place, by columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.array_api import _creation, _elementwise, _statistics
from crossqueue.array_api._manipulation import matrix_transpose
from crossqueue.array_api._maps import apply, assign
from crossqueue.array_api._operands import default_float, launch
from crossqueue.language.kernel import func, kernel
from crossqueue.plugin.routines import NAMES
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue

_ITERATIVE = ("heev", "gesvd")


class _DeclinedError(Exception):
    """The routine leaves this call to the default."""


def solve(queue: Queue, call: routines.Call) -> bool | None:
    """Do a function, wait, and say whether it succeeded. None leaves it to the host."""
    first, stack = NAMES[call.name], call.inputs[0].shape[:-2]
    if not (first and routines.has_native(queue, first)):
        return None
    # Libraries differ on NaN, and some never end, so NumPy decides.
    if first in _ITERATIVE and not _statistics.all(_elementwise.isfinite(call.inputs[0])):
        return None
    outputs = [out.reshape(-1, *out.shape[len(stack) :]) for out in call.outputs]
    try:
        status = _FUNCTIONS[call.name](*call.inputs, *outputs, **call.options)
    except _DeclinedError:
        return None
    return not status.numpy().any()


def _by_columns(like: Array, count: int, rows: int, columns: int) -> Array:
    return matrix_transpose(like.queue.empty((count, columns, rows), like.dtype))


def _copied(x: Array) -> Array:
    """Give a stack's matrices along one axis, packed by columns."""
    assign(copy := x.queue.empty(x.mT.shape, x.dtype), x.mT)
    return matrix_transpose(copy.reshape(-1, *copy.shape[-2:]))


def _run(name: str, *operands: Array, **options: Any) -> Array:
    """Give each problem's `info`."""
    status = operands[0].queue.zeros(len(operands[0]), np.int32)
    if not routines.enqueue(status.queue, routines.Call(name, (), (*operands, status), options)):
        raise _DeclinedError
    return status


def _pivots(lu: Array) -> Array:
    return lu.queue.empty(lu.shape[:2], np.int32)


def _solve(a: Array, b: Array, out: Array) -> Array:
    status = _run("gesv", lu := _copied(a), _pivots(lu), solution := _copied(b))
    assign(out, solution)
    return status


def _inv(a: Array, out: Array) -> Array:
    identity = _creation.eye(a.shape[-1], dtype=a.dtype, device=a.queue).mT
    return _solve(a, identity._restrided(out.shape, (0, *identity.strides)), out)


@kernel(unchecked=True)
def _split_diagonal(index: Any, signs: Any, logs: Any, lu: Any, pivots: Any, status: Any) -> None:
    matrix, i = index
    value = signs.dtype.type(lu[matrix, i, i])
    if signs.dtype.kind == "c":  # A complex quotient would overflow for a subnormal number.
        sign = complex(value.real / abs(value), value.imag / abs(value))
    else:
        sign = -1 if value < 0 else 1
    signs[index] = sign if pivots[index] == i + 1 else -sign
    logs[index] = np.log(abs(value))
    if status[matrix] != 0:  # What follows a zero pivot may be anything.
        signs[index], logs[index] = 0, -np.inf


def _signs_and_logs(a: Array) -> tuple[Array, Array, Array]:
    """They are in double precision, as NumPy's are."""
    status = _run("gesv", lu := _copied(a), pivots := _pivots(lu))
    queue, wide = a.queue, default_float(a.queue)
    signs = queue.empty(pivots.shape, np.promote_types(a.dtype, wide))
    logs = queue.empty(pivots.shape, wide)
    launch(queue, pivots.shape, _split_diagonal, signs, logs, lu, pivots, status)
    return _statistics.prod(signs, axis=1), _statistics.sum(logs, axis=1), status


def _slogdet(a: Array, sign: Array, logarithm: Array) -> Array:
    signs, logs, status = _signs_and_logs(a)
    assign(sign, signs)
    assign(logarithm, logs)
    return status


@func
def _from_logarithm(sign: Any, logarithm: Any) -> Any:
    return sign * np.exp(logarithm)


def _det(a: Array, out: Array) -> Array:
    signs, logs, status = _signs_and_logs(a)
    assign(out, apply(_from_logarithm, out.dtype, signs, logs))
    return status


def _cholesky(a: Array, out: Array, *, upper: bool) -> Array:
    # The upper factor is the transpose of the transpose's lower one.
    status = _run("potrf", factor := _copied(a.mT if upper else a))
    transposed = _creation.triu(factor.mT)
    assign(out, transposed if upper else transposed.mT)
    return status


def _eigh(a: Array, values: Array, vectors: Array | None = None) -> Array:
    status = _run("heev", found := _copied(a), values, vectors=vectors is not None)
    if vectors is not None:
        assign(vectors, found)
    return status


def _svdvals(a: Array, values: Array) -> Array:
    return _run("gesvd", _copied(a if a.shape[-2] >= a.shape[-1] else a.mT), values)


def _svd(a: Array, u: Array, values: Array, vh: Array) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return _svd(a.mT, vh.mT, values, u.mT)
    left, right = _by_columns(a, *u.shape), _by_columns(a, *vh.shape)
    status = _run("gesvd", _copied(a), values, left, right)
    assign(u, left)
    assign(vh, right)
    return status


def _qr(a: Array, q: Array, r: Array) -> Array:
    both, count = _copied(a), min(a.shape[-2:])
    _run("geqrf", both, factors := a.queue.empty((len(q), count), a.dtype))
    assign(r, _creation.tril(both.mT[..., : r.shape[1]]).mT)
    basis = a.queue.zeros(q.mT.shape, a.dtype).mT
    assign(basis[..., :count], both[..., :count])
    status = _run("ungqr", basis, factors)
    assign(q, basis)
    return status


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "solve": _solve,
    "inv": _inv,
    "det": _det,
    "slogdet": _slogdet,
    "cholesky": _cholesky,
    "eigh": _eigh,
    "eigvalsh": _eigh,
    "svd": _svd,
    "svdvals": _svdvals,
    "qr": _qr,
}
