"""Call BLAS between two kernels on the host, as a native command. It needs SciPy.

SciPy publishes its BLAS as C function pointers. The product reads and writes the buffers' own
memory, and the queue orders it after the first kernel and before the second.
"""

import ctypes

import numpy as np
from scipy.linalg import cython_blas

import crossqueue as xq


def blas_function(name, parameters):
    """Unwrap a function from its capsule. Fortran takes every parameter by address."""
    capsule = cython_blas.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * parameters)(address)


dgemm = blas_function("dgemm", 13)


def product(ih, a, b, c):
    # BLAS sees each matrix transposed, so it is asked for b' a', which is c'.
    m, k, n = (ctypes.byref(ctypes.c_int(extent)) for extent in (*a.shape, b.shape[1]))
    one, zero = ctypes.byref(ctypes.c_double(1)), ctypes.byref(ctypes.c_double(0))
    left, right, result = (ih.get_native_mem(matrix) for matrix in (a, b, c))
    dgemm(b"N", b"N", n, m, k, one, right, n, left, k, zero, result, n)


@xq.kernel
def centre(index, matrix):
    matrix[index] -= 0.5


@xq.kernel
def relu(index, matrix):
    matrix[index] = max(matrix[index], 0.0)


random = np.random.default_rng(0)
inputs, weights = random.random((300, 200)), random.normal(size=(200, 100))
a, b = xq.Buffer(inputs.copy()), xq.Buffer(weights)
c = xq.Buffer.empty((300, 100), "float64")

queue = xq.Queue("host")
queue.parallel_for(a.shape, centre, a)
queue.native_command(product, a.read(), b.read(), c.write(discard=True))
queue.parallel_for(c.shape, relu, c)

np.testing.assert_allclose(c.numpy(), np.maximum((inputs - 0.5) @ weights, 0), atol=1e-12)
print("relu((inputs - 0.5) @ weights) agrees with NumPy")
