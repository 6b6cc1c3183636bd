"""Poisson's equation on a square, solved by conjugate gradients with a CSR matrix.

The dot products are reductions inside the kernels that make their operands. They stay on the
device, where the next kernel reads them: the host waits only to see whether it can stop.
"""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import crossqueue as xq

SIDE = 20


@xq.kernel
def multiply(row, matrix, p, ap, p_dot_ap):
    starts, columns, values = matrix
    total = 0.0
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * p[columns[k]]
    ap[row] = total
    p_dot_ap.combine(p[row] * total)


@xq.kernel
def advance(i, x, r, p, ap, r_dot_r, p_dot_ap, next_r_dot_r):
    step = r_dot_r[0] / p_dot_ap[0]
    x[i] += step * p[i]
    r[i] -= step * ap[i]
    next_r_dot_r.combine(r[i] * r[i])


@xq.kernel
def turn(i, p, r, r_dot_r, next_r_dot_r):
    p[i] = r[i] + next_r_dot_r[0] / r_dot_r[0] * p[i]


def solve(q, a, b, tolerance=1e-6):
    n = len(b)
    matrix = (q.array(a.indptr), q.array(a.indices), q.array(a.data))
    x, r, p, ap = q.zeros(n, b.dtype), q.array(b), q.array(b), q.empty(n, b.dtype)
    r_dot_r, next_r_dot_r, p_dot_ap = (q.full(1, b @ b, b.dtype) for _ in range(3))
    for iteration in range(1, n + 1):
        q.parallel_for(n, multiply, matrix, p, ap, xq.Reduction(p_dot_ap, "sum"))
        q.parallel_for(
            n, advance, x, r, p, ap, r_dot_r, p_dot_ap, xq.Reduction(next_r_dot_r, "sum")
        )
        if next_r_dot_r.item() <= tolerance**2 * (b @ b):
            return x.numpy(), iteration
        q.parallel_for(n, turn, p, r, r_dot_r, next_r_dot_r)
        r_dot_r, next_r_dot_r = next_r_dot_r, r_dot_r
    raise ArithmeticError(f"no convergence in {n} iterations")


line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE))
laplacian = scipy.sparse.kronsum(line, line, format="csr")
sources = np.random.default_rng(0).random(SIDE * SIDE, dtype=np.float32)

q = xq.Queue()
solution, iterations = solve(q, laplacian.astype(np.float32), sources)

np.testing.assert_allclose(solution, scipy.sparse.linalg.spsolve(laplacian, sources), rtol=1e-4)
print(f"{iterations} iterations on {q.device.name} agree with SciPy's direct solver.")
