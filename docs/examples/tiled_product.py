"""A matrix product in which each work-group shares tiles of the inputs through local memory."""

import numpy as np

import crossqueue as xq

TILE = 16


@xq.kernel
def product(item, a, b, c):
    row, column = item.global_id(0), item.global_id(1)
    y, x = item.local_id(0), item.local_id(1)
    rows, depth = a.shape
    columns = b.shape[1]
    a_tile = xq.local_array((TILE, TILE), np.float32)
    b_tile = xq.local_array((TILE, TILE), np.float32)

    total = 0.0
    for start in range(0, depth, TILE):
        # Items past an edge still load a zero, and still reach the barriers.
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < depth else 0.0
        b_tile[y, x] = b[start + y, column] if start + y < depth and column < columns else 0.0
        xq.barrier()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        xq.barrier()

    if row < rows and column < columns:
        c[row, column] = total


def round_up(extent):
    return -(-extent // TILE) * TILE


rng = np.random.default_rng(0)
a = rng.random((45, 70), dtype=np.float32)
b = rng.random((70, 37), dtype=np.float32)

q = xq.Queue()
c = q.empty((45, 37), np.float32)
size = xq.NDRange((round_up(45), round_up(37)), (TILE, TILE))
q.parallel_for(size, product, q.array(a), q.array(b), c)

np.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)
print(f"The product on {q.device.name} agrees with NumPy's.")
