"""A transpose through a tile in local memory, so that reads and writes both run along rows."""

import numpy as np

import crossqueue as xq

TILE = 16


@xq.kernel
def transpose(item, source, result):
    y, x = item.local_id(0), item.local_id(1)
    top, left = item.group_id(0) * TILE, item.group_id(1) * TILE
    rows, columns = source.shape
    # The spare column keeps a column of the tile from falling into one bank of a GPU's memory.
    tile = xq.local_array((TILE, TILE + 1), np.float32)

    if top + y < rows and left + x < columns:
        tile[y, x] = source[top + y, left + x]
    xq.barrier()
    if left + y < columns and top + x < rows:
        result[left + y, top + x] = tile[x, y]


matrix = np.random.default_rng(0).random((100, 75), dtype=np.float32)

q = xq.Queue()
result = q.empty(matrix.T.shape, np.float32)
whole_tiles = tuple(-(-extent // TILE) * TILE for extent in matrix.shape)
q.parallel_for(xq.NDRange(whole_tiles, (TILE, TILE)), transpose, q.array(matrix), result)

np.testing.assert_array_equal(result.numpy(), matrix.T)
print(f"The transpose on {q.device.name} equals NumPy's.")
