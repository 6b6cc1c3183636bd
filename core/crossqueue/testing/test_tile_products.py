"""Matrix products of tiles, in each type and at each size that has instructions of its own."""

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.dtypes import as_dtype
from crossqueue.testing._tiles import (
    Viewed,
    assert_same,
    check_operations,
    check_tiles,
    run_tiles,
    whole_numbers,
)


def fitted(device, shape, dtype="float16"):
    """Halve a product's rows, columns and depth until a GPU's local memory could hold its tiles."""
    rows, columns, depth = shape
    needed = 4 * rows * columns + 2 * (rows + columns) * depth * as_dtype(dtype).itemsize
    if device.type != "gpu" or needed <= device.max_local_bytes:
        return shape
    longest = shape.index(max(shape))
    return fitted(device, tuple(n // 2 if k == longest else n for k, n in enumerate(shape)), dtype)


def multiply(tile, c, a, b, depth: xq.Const):
    row, column = tile.origin
    rows, columns = tile.shape
    total = np.zeros(tile.shape, c.dtype)
    for k in range(0, a.shape[1], depth):
        left, right = xq.load(a, (row, k), (rows, depth)), xq.load(b, (k, column), (depth, columns))
        total += np.matmul(left, right, dtype=c.dtype)
    xq.store(c, tile.origin, total)


product, fast_product = xq.kernel(multiply), xq.kernel(fastmath=True)(multiply)


def operand(shape, dtype, layout, seed):
    """Give a matrix by rows, by "columns", or with "odd" addresses and strides."""
    if layout == "columns":
        return Viewed(whole_numbers(shape[::-1], dtype, seed), lambda a: a.T)
    if layout == "odd":
        return Viewed(whole_numbers((shape[0], shape[1] + 3), dtype, seed), lambda a: a[::-1, 1:-2])
    return Viewed(whole_numbers(shape, dtype, seed), lambda a: a)


def check_product(queue, shape, dtype, result, layouts=("rows", "rows"), kernel=product):
    rows, columns, depth = fitted(queue.device, shape, dtype)
    m, n = rows + 16, 2 * columns + 16
    # The edges are ragged but aligned. The long loop goes more than once round any pipeline.
    for k in (9 * depth + 16, 16):
        a, b = operand((m, k), dtype, layouts[0], 0), operand((k, n), dtype, layouts[1], 1)
        c, tiles = np.ones((m, n), result), xq.TileRange((m, n), (rows, columns))
        got = run_tiles(queue, tiles, kernel, c, a, b, depth)[0]
        left, right = (each.view(each.base).astype(np.float64) for each in (a, b))
        assert_same(got, (left @ right).astype(result), f"a depth of {k}")


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 16), (2, 64, 1), (16, 8, 16), (32, 32, 8), (64, 16, 32), (64, 128, 64), (128, 256, 64)],
    ids=str,
)
def test_shapes(queue, shape):
    check_product(queue, shape, "float16", "float32")


@pytest.mark.parametrize(
    ("dtype", "result", "shape"),
    [
        ("bfloat16", "float32", (32, 16, 16)),
        ("bfloat16", "float32", (128, 128, 32)),
        ("int8", "int32", (16, 32, 32)),
        ("int8", "int32", (128, 64, 128)),
        ("uint8", "int32", (64, 32, 32)),
        ("float8_e4m3fn", "float32", (64, 64, 64)),
        ("float8_e5m2", "float32", (32, 16, 32)),
        ("float32", "float32", (64, 64, 16)),
        pytest.param("float64", "float64", (32, 32, 8), marks=pytest.mark.needs("fp64")),
        ("int32", "int32", (16, 32, 8)),
        ("bool", "bool", (16, 16, 4)),
    ],
    ids=str,
)
def test_types(queue, dtype, result, shape):
    check_product(queue, shape, dtype, result)


@pytest.mark.parametrize(
    ("shape", "layouts"), [((16, 32, 8), ("rows", "rows")), ((64, 64, 32), ("rows", "columns"))]
)
def test_float32_with_fastmath(queue, shape, layouts):
    check_product(queue, shape, "float32", "float32", layouts, fast_product)


def test_float32_keeps_all_its_bits_without_fastmath(queue):
    a = np.random.default_rng(0).integers(2**23, 2**24, (80, 160)).astype(np.float32)
    b, tiles = np.eye(160, 144, 3, np.float32), xq.TileRange((80, 144), (64, 64))
    assert_same(run_tiles(queue, tiles, product, np.zeros((80, 144), "f4"), a, b, 16)[0], a @ b)


@pytest.mark.parametrize(
    ("dtype", "result", "left", "right"),
    [
        ("float16", "float32", "rows", "columns"),
        ("float16", "float32", "columns", "rows"),
        ("float16", "float32", "odd", "odd"),
        ("int8", "int32", "rows", "columns"),
        ("float8_e4m3fn", "float32", "rows", "columns"),
        ("float8_e5m2", "float32", "columns", "odd"),
    ],
)
def test_layouts(queue, dtype, result, left, right):
    check_product(queue, (64, 64, 64), dtype, result, (left, right))


def test_many_tiles_and_no_depth(queue):
    tiles = xq.TileRange((24 * 16, 24 * 8), (16, 8))
    for depth in (48, 0):
        a, b = whole_numbers((24 * 16, depth), "float16"), whole_numbers((depth, 24 * 8), "float16")
        got = run_tiles(queue, tiles, product, np.ones(tiles.shape, np.float32), a, b, 16)[0]
        assert_same(got, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("size", [16, 64])
def test_operands_that_are_transposed_padded_or_computed_in_the_kernel(queue, size):
    @xq.kernel
    def mixed(tile, c, a, b, bias):
        row, column = tile.origin
        size = tile.shape[0]
        total = xq.load(c, tile.origin, tile.shape)
        for k in range(-8, a.shape[0], 32):
            left = xq.load(a, (k, row), (32, size), fill=1)
            right = xq.load(b, (column, k), (size, 32))
            total += np.matmul(left.T, right.T, dtype=np.float32)
            scaled = (right * xq.load(bias, (k,), (32,))).astype(np.float16)
            total -= np.matmul(np.maximum(left, 0).T, scaled.T, dtype=np.float32)
        xq.store(c, tile.origin, total - total.max(axis=1, keepdims=True) + total.sum(axis=0))

    a, b = whole_numbers((112, 80), "float16"), whole_numbers((72, 112), "float16")
    tiles, bias = xq.TileRange((80, 72), (size, size)), whole_numbers((112,), "int8")
    check_tiles(queue, tiles, mixed, whole_numbers((80, 72)), a, b, bias)


def test_a_loop_of_products_that_skips_and_stops(queue):
    @xq.kernel
    def sparse(tile, c, a, b, blocks):
        (i,) = tile.index
        total = np.zeros((64, 32), np.float32)
        for k in blocks[i]:
            if k == -1:
                continue
            if k == -2:
                break
            if k == -3:
                return
            left, right = xq.load(a, (0, 32 * k), (64, 32)), xq.load(b, (32 * k, 0), (32, 32))
            total = np.matmul(left, right, dtype=np.float32) + total
        xq.store(c, (i, 0, 0), total)

    blocks = np.int32([[3, 0, 1, 2, 3], [-2, 1, 1, 1, 1], [2, -1, 0, -2, 1], [0, 1, -3, 0, 0]])
    a, b = whole_numbers((64, 112), "float16"), whole_numbers((112, 32), "float16")
    check_tiles(queue, xq.TileRange(4, 1), sparse, whole_numbers((4, 64, 32)), a, b, blocks)


@pytest.mark.parametrize("size", [16, 64])
def test_chains(queue, size):
    def chain(a, b):
        first = np.matmul(a, b, dtype=np.float32)
        narrow = np.clip(first, -8, 8).astype(np.float16)
        on_the_left = np.matmul(narrow, a, dtype=np.float32)
        on_the_right = np.matmul(b, narrow, dtype=np.float32)
        return on_the_left, on_the_right, np.matmul(narrow.T, narrow, dtype=np.float32) + first.T

    a, b = whole_numbers((2, size, 32), "float16"), whole_numbers((2, 32, size), "float16")
    check_operations(queue, chain, a, b)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_batches_and_vectors(queue, dtype):
    def products(a, b, v):
        batches = a @ b, a @ b[0], a[1] @ b, a[:, None] @ b
        vectors = a[0] @ v, v @ b[1], a @ v, v @ v, np.dot(a[0], b[0]), np.outer(v, v)
        return *batches, *vectors, np.dot(a.ravel(), b.ravel())

    shapes = (2, 2, 16, 32), (2, 2, 32, 16), (2, 32)
    check_operations(queue, products, *(whole_numbers(shape, dtype) for shape in shapes))


def test_operands_promote_and_halves_round_once(queue):
    def products(h, f, n):
        wide = h.astype(np.float32)
        f @= f
        return h @ h, h @ f, n @ h, np.matmul(n, n, dtype=np.float32), (wide @ wide).astype(h.dtype)

    h, f, n = (whole_numbers((2, 32, 32), each) for each in ("float16", "float32", "int8"))
    check_operations(queue, products, abs(h) * 7 + 1, f, n)


def test_padding_hides_what_lies_beyond_a_view(queue):
    a, b = np.full((80, 64), np.nan, np.float16), np.full((64, 144), np.inf, np.float16)
    a[:, :40], b[:40] = whole_numbers((80, 40)), whole_numbers((40, 144))
    a[5, 6] = np.nan
    left, right = Viewed(a, lambda a: a[:, :40]), Viewed(b, lambda b: b[:40])
    rows, columns, depth = fitted(queue.device, (64, 128, 64))
    tiles = xq.TileRange((80, 144), (rows, columns))
    check_tiles(queue, tiles, product, np.zeros((80, 144), np.float32), left, right, depth)
