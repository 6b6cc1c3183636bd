"""cuBLAS's matrix product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from nvmath.bindings import cublas

from crossqueue.plugin import Location, QueueDriver
from crossqueue.plugin.routines import Layout, Work
from crossqueue.plugin.streams import StreamContext
from crossqueue_cuda.libraries.library import Library, data_type

_WORKSPACE, _SMALL_WORKSPACE = 32 << 20, 128 << 10
"""The first is what NVIDIA advises for Hopper. A graph keeps it, so a small product gets less."""
_SMALL_PRODUCT = 1 << 20
_TINY_PRODUCT, _LONG_STACK = 512, 1024
"""cuBLAS gives each matrix a whole tile, which is slower than a plain loop for so few terms."""

_FACTORS = {char: np.array([1, 0], char) for char in "fdFD"}


class Blas(Library):
    def __init__(self, context: StreamContext) -> None:
        super().__init__(context)
        self._handle = 0

    def handle(self) -> int:
        if not self._handle:
            with self._context.outside_capture():
                self._handle = handle = cublas.create()
                cublas.set_math_mode(handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        return self._handle

    def close(self) -> None:
        if self._handle:
            self._context.destroy(cublas.destroy, self._handle)
            self._handle = 0

    def matmul(self, a: Layout, b: Layout, out: Layout) -> Work | None:
        (count, rows, columns), depth = out.shape, a.shape[2]
        terms = rows * columns * depth
        if terms <= _TINY_PRODUCT and count >= _LONG_STACK:
            return None
        handle, kind = self.handle(), data_type(out)
        factors = _FACTORS.get(out.dtype.char, _FACTORS["f"])
        one, is_double = factors.ctypes.data, factors.dtype.char in "dD"
        compute = cublas.ComputeType.COMPUTE_64F if is_double else cublas.ComputeType.COMPUTE_32F
        nbytes = _WORKSPACE if terms > _SMALL_PRODUCT else _SMALL_WORKSPACE
        (turn_a, *steps_a), (turn_b, *steps_b) = _transposed(a), _transposed(b)

        def enqueue(queue: QueueDriver, places: Sequence[Location]) -> None:
            left, right, result, scratch = (place.address for place in places)
            cublas.set_stream(handle, queue.handle)
            cublas.set_workspace(handle, scratch, nbytes)
            # By columns the result is its transpose, which is the transposes' product in turn.
            cublas.gemm_strided_batched_ex_64(
                *(handle, turn_b, turn_a, columns, rows, depth, one),
                *(right, kind, *steps_b, left, kind, *steps_a, one + factors.itemsize),
                *(result, kind, columns, rows * columns, count, compute, cublas.GemmAlgo.DEFAULT),
            )

        return Work(nbytes, enqueue)


def _transposed(x: Layout) -> tuple[int, int, int]:
    """Give the operation, the leading dimension and the stride with which cuBLAS sees `x.mT`."""
    step, down, across = (stride // x.dtype.itemsize for stride in x.strides)
    if across == 1 and down >= x.shape[2]:
        return cublas.Operation.N, down, step
    return cublas.Operation.T, across, step
