"""The Triton and numba-cuda side of gpu_kernels.py, written as their manuals advise."""

import math

import numpy as np
import triton
import triton.language as tl

np.row_stack = np.vstack  # numba-cuda 0.30 needs this name, which NumPy 2.5 dropped.

from numba import cuda, float32, int32  # noqa: E402

TILE = 16


@triton.jit
def triton_stream(a, b, c, s, n, OP: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(a + i, mask=i < n)
    if OP == "scale":
        value = s * value
    if OP == "add":
        value = value + tl.load(b + i, mask=i < n)
    if OP == "triad":
        value = value + s * tl.load(b + i, mask=i < n)
    tl.store(c + i, value, mask=i < n)


@triton.jit
def triton_five_point(u, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (i > 0) & (i < n - 1) & (j > 0) & (j < n - 1)
    p = u + i * n + j
    total = tl.load(p, mask=inside) + tl.load(p - n, mask=inside) + tl.load(p + n, mask=inside)
    total += tl.load(p - 1, mask=inside) + tl.load(p + 1, mask=inside)
    tl.store(out + i * n + j, 0.2 * total, mask=inside)


@triton.jit
def triton_total(a, b, out, n, DOT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(a + i, mask=i < n, other=0.0)
    if DOT:
        value = value * tl.load(b + i, mask=i < n, other=0.0)
    tl.atomic_add(out, tl.sum(value, axis=0), sem="relaxed")


@cuda.jit
def copy(a, b, c, s):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i]


@cuda.jit
def scale(a, b, c, s):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = s * a[i]


@cuda.jit
def add(a, b, c, s):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


@cuda.jit
def triad(a, b, c, s):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + s * b[i]


@cuda.jit
def five_point(u, out):
    j, i = cuda.grid(2)
    n, m = u.shape
    if 0 < i < n - 1 and 0 < j < m - 1:
        out[i, j] = float32(0.2) * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@cuda.jit
def seven_point(u, out):
    k, j, i = cuda.grid(3)
    n, m, p = u.shape
    if 0 < i < n - 1 and 0 < j < m - 1 and 0 < k < p - 1:
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        around += u[i, j, k - 1] + u[i, j, k + 1]
        out[i, j, k] = float32(0.4) * u[i, j, k] + float32(0.1) * around


@cuda.jit
def tiled_product(a, b, c):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row, column] = total


@cuda.jit
def n_body(bodies, pull):
    i = cuda.grid(1)
    if i >= bodies.shape[0]:
        return
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = float32(0)
    for j in range(bodies.shape[0]):
        dx, dy, dz = bodies[j, 0] - x, bodies[j, 1] - y, bodies[j, 2] - z
        inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
        weight = bodies[j, 3] * inverse * inverse * inverse
        ax += dx * weight
        ay += dy * weight
        az += dz * weight
    pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az


@cuda.jit
def histogram(x, counts):
    i = cuda.grid(1)
    if i < x.size:
        cuda.atomic.add(counts, x[i], 1)


@cuda.jit
def local_histogram(x, counts):
    own = cuda.shared.array(256, int32)
    slot = cuda.threadIdx.x
    own[slot] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.add(own, x[i], 1)
    cuda.syncthreads()
    cuda.atomic.add(counts, slot, own[slot])


@cuda.jit
def csr_product(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < y.size:
        total = float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
