"""Time kernels' first calls in a new process, for gpu_kernels.py.

The process imports its library and fills its arrays, and says so. Then for each line of input it
times a new kernel, from the call until the result is there, and prints the seconds. No library's
import is timed, nor the start of the driver, during which crossqueue imports its compiler.
"""

import sys
import time
import warnings

import numpy as np

SIZE = 4096
A, B = np.random.default_rng(0).random((2, SIZE), "float32")
EXPECTED = A + 3 * B, A * B + 3


def crossqueue():
    import crossqueue as xq

    @xq.kernel
    def triad(i, a, b, c, s):
        c[i] = a[i] + s * b[i]

    @xq.kernel
    def product(i, a, b, c, s):
        c[i] = a[i] * b[i] + s

    def call(kernel):
        queue.parallel_for(SIZE, kernel, a, b, c, 3.0).wait()

    queue = xq.Queue("cuda")
    a, b, c = queue.array(A), queue.array(B), queue.array(A)
    queue.wait()
    return (triad, product), call, c.numpy


def triton():
    global tl  # Triton looks names up in a kernel's globals.
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def triad(a, b, c, s, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(a + i, mask=i < n) + s * tl.load(b + i, mask=i < n)
        tl.store(c + i, value, mask=i < n)

    @triton.jit
    def product(a, b, c, s, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(a + i, mask=i < n) * tl.load(b + i, mask=i < n) + s
        tl.store(c + i, value, mask=i < n)

    def call(kernel):
        kernel[(SIZE // 1024,)](a, b, c, 3.0, SIZE, BLOCK=1024)
        torch.cuda.synchronize()

    a, b, c = (torch.from_numpy(values).cuda() for values in (A, B, A))
    return (triad, product), call, lambda: c.cpu().numpy()


def numba_cuda():
    global cuda
    np.row_stack = np.vstack  # numba-cuda 0.30 needs this name, which NumPy 2.5 dropped.
    from numba import cuda

    warnings.filterwarnings("ignore", ".*Grid size")  # Numba's advice against a small grid

    @cuda.jit(cache=True)
    def triad(a, b, c, s):
        i = cuda.grid(1)
        if i < c.size:
            c[i] = a[i] + s * b[i]

    @cuda.jit(cache=True)
    def product(a, b, c, s):
        i = cuda.grid(1)
        if i < c.size:
            c[i] = a[i] * b[i] + s

    def call(kernel):
        kernel[SIZE // 256, 256](a, b, c, np.float32(3))
        cuda.synchronize()

    a, b, c = map(cuda.to_device, (A, B, A))
    return (triad, product), call, c.copy_to_host


LIBRARIES = {"crossqueue": crossqueue, "Triton": triton, "numba-cuda": numba_cuda}

if __name__ == "__main__":
    kernels, call, result = LIBRARIES[sys.argv[1]]()
    print("ready", flush=True)
    for _, kernel, expected in zip(sys.stdin, kernels, EXPECTED, strict=False):
        start = time.perf_counter()
        call(kernel)
        seconds = time.perf_counter() - start
        np.testing.assert_allclose(result(), expected, rtol=1e-6)
        print(seconds, flush=True)
