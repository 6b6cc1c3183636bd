"""cuSOLVER's factorisations. A stack of small matrices takes a batched form, if there is one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvmath.bindings import cublas, cusolver
from nvmath.bindings import cusolverDn as dense

from crossqueue.plugin import Location, QueueDriver
from crossqueue.plugin.routines import Layout, Work
from crossqueue.plugin.streams import StreamContext
from crossqueue_cuda.libraries.blas import Blas
from crossqueue_cuda.libraries.library import Library, data_type

_BATCHED_SIDE = 256
_BATCH, _EIGEN_BATCH = 1 << 15, 1 << 9
"""The matrices of one call. Larger batches are refused, and the eigensolver's take much memory."""
_FEW_CALLS, _SMALL_MATRIX = 4, 64 * 64
"""For more and smaller matrices than these, a call for each is slower than the host."""
_MAX_ELEMENTS = 2**31 - 1
_WITH_BATCHED_EIGENSOLVER = 11701  # That of CUDA 12.6.

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_LOWER, _PLAIN = cublas.FillMode.LOWER, cublas.Operation.N
_NO_VECTORS, _VECTORS = cusolver.EigMode.NOVECTOR, cusolver.EigMode.VECTOR


class Solver(Library):
    def __init__(self, context: StreamContext, blas: Blas) -> None:
        super().__init__(context)
        self._blas, self._lock = blas, blas._lock
        self._handles: tuple[int, int] | None = None

    def _call(self, name: str, function: Callable[..., Any], *given: Any, **options: Any) -> Any:
        with self._context.outside_capture():  # Even a workspace's size depends on the device.
            return super()._call(name, function, *given, **options)

    def _opened(self) -> tuple[int, int]:
        """Give the handle, and the default parameters."""
        self._handles = self._handles or (dense.create(), dense.create_params())
        return self._handles

    def close(self) -> None:
        if self._handles:
            (handle, parameters), self._handles = self._handles, None
            dense.destroy_params(parameters)
            self._context.destroy(dense.destroy, handle)

    def gesv(self, a: Layout, pivots: Layout, *rest: Layout) -> Work | None:
        (count, n, _), (handle, _) = a.shape, self._opened()
        columns = rest[0].shape[2] if len(rest) > 1 else 0
        if n * max(n, columns) > _MAX_ELEMENTS:
            return None
        if count > 1 and n <= _BATCHED_SIDE:
            return self._gesv_batched((a, pivots, *rest), n, columns)
        nbytes = _typed(dense, "getrf_buffer_size", a)(handle, n, n, 0, n) * a.dtype.itemsize

        def solve(_: int, lu: int, swaps: int, *others: int) -> None:
            *solution, status, scratch = others
            _typed(dense, "getrf", a)(handle, n, n, lu, n, scratch, swaps, status)
            if solution:  # Its own status must not replace that of the factorisation.
                given = n, columns, lu, n, swaps, *solution, n, scratch
                _typed(dense, "getrs", a)(handle, _PLAIN, *given)

        return self._in_turn((a, pivots, *rest), max(nbytes, 4), solve)

    def _gesv_batched(self, operands: Sequence[Layout], n: int, columns: int) -> Work:
        a, handle, unused = operands[0], self._blas.handle(), np.zeros(1, np.int32)

        def solve(count: int, lus: int, swaps: int, *others: int) -> None:
            *solutions, status = others
            _typed(cublas, "getrf_batched", a)(handle, n, lus, n, swaps, status, count)
            if solutions:
                given = n, columns, lus, n, swaps, *solutions, n, unused.ctypes.data, count
                _typed(cublas, "getrs_batched", a)(handle, _PLAIN, *given)

        return _batched(operands, solve, lambda stream: cublas.set_stream(handle, stream))

    def potrf(self, a: Layout, status: Layout) -> Work | None:
        (count, n, _), (handle, _), kind = a.shape, self._opened(), data_type(a)
        if count == 1 or n > _BATCHED_SIDE:
            return self._generic("potrf", (a, status), lambda at: (_LOWER, n, kind, at, n, kind))

        def factorise(count: int, matrices: int, statuses: int) -> None:
            _typed(dense, "potrf_batched", a)(handle, _LOWER, n, matrices, n, statuses, count)

        return _batched((a, status), factorise, lambda stream: dense.set_stream(handle, stream))

    def heev(self, a: Layout, values: Layout, status: Layout, *, vectors: bool) -> Work | None:
        (count, n, _), kind, job = a.shape, data_type(a), _VECTORS if vectors else _NO_VECTORS

        def arguments(matrix: int, found: int) -> tuple[int, ...]:
            return job, _LOWER, n, kind, matrix, n, data_type(values), found, kind

        if count == 1 or n > _BATCHED_SIDE or cusolver.get_version() < _WITH_BATCHED_EIGENSOLVER:
            return self._generic("syevd", (a, values, status), arguments)
        return self._generic("syev_batched", (a, values, status), arguments, _EIGEN_BATCH)

    def gesvd(self, a: Layout, values: Layout, *rest: Layout) -> Work | None:
        (_, m, n), kind = a.shape, data_type(a)
        jobs = b"NN" if len(rest) == 1 else b"AA" if rest[0].shape[2] == m else b"SS"

        def arguments(matrix: int, found: int, u: int = 0, vh: int = 0) -> tuple[int, ...]:
            bases = kind, u, m, kind, vh, n
            return *jobs, m, n, kind, matrix, m, data_type(values), found, *bases, kind

        return self._generic("gesvd", (a, values, *rest), arguments)

    def geqrf(self, a: Layout, *rest: Layout) -> Work | None:
        (_, m, n), kind = a.shape, data_type(a)
        return self._generic(
            "geqrf", (a, *rest), lambda at, factors: (m, n, kind, at, m, kind, factors, kind)
        )

    def ungqr(self, q: Layout, factors: Layout, status: Layout) -> Work | None:
        (_, m, n), k, (handle, _) = q.shape, factors.shape[1], self._opened()
        name = "ungqr" if q.dtype.kind == "c" else "orgqr"
        if m * n > _MAX_ELEMENTS:
            return None
        room = _typed(dense, f"{name}_buffer_size", q)(handle, m, n, k, 0, m, 0)

        def expand(_: int, matrix: int, scales: int, info: int, scratch: int) -> None:
            _typed(dense, name, q)(handle, m, n, k, matrix, m, scales, scratch, room, info)

        return self._in_turn((q, factors, status), room * q.dtype.itemsize, expand)

    def _generic(
        self,
        name: str,
        operands: Sequence[Layout],
        arguments: Callable[..., tuple[int, ...]],
        batch: int = 1,
    ) -> Work | None:
        """Call the 64-bit interface. `arguments` takes the operands' addresses, but the status."""
        handles, (count, m, n) = self._opened(), operands[0].shape
        if batch == 1 and count > _FEW_CALLS and m * n < _SMALL_MATRIX:
            return None
        function, measure = getattr(dense, f"x{name}"), getattr(dense, f"x{name}_buffer_size")
        last = [min(count, batch)] if batch > 1 else []
        nbytes, host_bytes = measure(*handles, *arguments(*[0] * (len(operands) - 1)), *last)
        # The stream may use it after the call, so each problem has its own.
        on_host: list[Any] = []

        def call(count: int, *addresses: int) -> None:
            *others, status, scratch = addresses
            on_host.append(np.empty(host_bytes, np.uint8))
            rooms = scratch, nbytes, on_host[-1].ctypes.data, host_bytes
            function(*handles, *arguments(*others), *rooms, status, *[count][: len(last)])

        return self._in_turn(operands, nbytes, call, batch)

    def _in_turn(
        self, operands: Sequence[Layout], nbytes: int, call: Callable[..., None], batch: int = 1
    ) -> Work:
        """Give `call` each batch's count and addresses, and then the scratch's."""
        (handle, _), count, steps = self._opened(), operands[0].shape[0], _steps(operands)

        def enqueue(queue: QueueDriver, places: Sequence[Location]) -> None:
            dense.set_stream(handle, queue.handle)
            for first in range(0, count, batch):
                pairs = zip(places, (*steps, 0), strict=True)
                call(min(count - first, batch), *(at.address + first * step for at, step in pairs))

        return Work(nbytes, enqueue)


def _typed(library: Any, name: str, operand: Layout) -> Any:
    return getattr(library, _PREFIXES[operand.dtype.char] + name)


def _steps(operands: Sequence[Layout]) -> list[int]:
    return [math.prod(each.shape[1:]) * each.dtype.itemsize for each in operands]


def _batched(
    operands: Sequence[Layout], call: Callable[..., None], bind: Callable[[int], None]
) -> Work:
    """Give `call` each batch's count and addresses: for matrices, that of an array of pointers."""
    count, steps = operands[0].shape[0], _steps(operands)
    stacks = [number for number, each in enumerate(operands) if len(each.shape) == 3]
    pointers = np.empty((len(stacks), count), np.int64)

    def enqueue(queue: QueueDriver, places: Sequence[Location]) -> None:
        walks = [(place.address, step) for place, step in zip(places, steps, strict=False)]
        for row, number in enumerate(stacks):
            pointers[row] = walks[number][0] + np.arange(count) * steps[number]
            walks[number] = places[-1].address + row * pointers.strides[0], pointers.itemsize
        queue.copy(places[-1], Location(pointers.ctypes.data, 0, "pageable"), pointers.nbytes)
        bind(queue.handle)
        for first in range(0, count, _BATCH):
            call(min(count - first, _BATCH), *(start + first * step for start, step in walks))

    return Work(pointers.nbytes, enqueue)
