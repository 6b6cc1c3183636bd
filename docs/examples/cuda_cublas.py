"""A cuBLAS product between two Python kernels, on buffers, with no wait on the host.

Needs an NVIDIA GPU and `pip install nvidia-cublas`.
"""

import ctypes

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

import crossqueue as xq

cublas = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
handle = ctypes.c_void_p()


def check(status):
    if status != 0:
        raise RuntimeError(f"cuBLAS failed with status {status}")


@xq.kernel
def centre(index, x):
    i, j = index
    x[i, j] -= 0.5


@xq.kernel
def relu(index, x):
    i, j = index
    x[i, j] = max(x[i, j], 0)


def gemm(ih, a, b, c):
    """Enqueue c = a @ b. cuBLAS stores columns first, so it is asked for c.T = b.T @ a.T."""
    (m, k), n = a.shape, b.shape[1]
    pa, pb, pc = (ctypes.c_void_p(ih.get_native_mem(x)) for x in (a, b, c))
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    check(cublas.cublasSetStream_v2(handle, ctypes.c_void_p(ih.get_native_queue())))
    check(cublas.cublasSgemm_v2(handle, 0, 0, n, m, k, one, pb, n, pa, k, zero, pc, n))


q = xq.Queue("cuda")
with xq.scoped_context(q):  # a cuBLAS handle belongs to the context that it is made in
    check(cublas.cublasCreate_v2(ctypes.byref(handle)))

rng = np.random.default_rng(0)
left, right = rng.random((300, 200), "float32"), rng.random((200, 100), "float32")
expected = np.maximum((left - 0.5) @ right, 0)

a, b, c = xq.Buffer(left), xq.Buffer(right), xq.Buffer.empty((300, 100), "float32")
q.parallel_for(a.shape, centre, a)
q.native_command(gemm, a.read(), b.read(), c.write(discard=True))
q.parallel_for(c.shape, relu, c)

np.testing.assert_allclose(c.numpy(), expected, atol=1e-4)
print("relu((a - 0.5) @ b) matches NumPy")

with xq.scoped_context(q):
    check(cublas.cublasDestroy_v2(handle))
