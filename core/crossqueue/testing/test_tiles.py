"""Tile kernels: their ranges, loads and stores, control flow, aliasing and side effects."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import crossqueue as xq
from crossqueue import array_api as xp
from crossqueue.testing._tiles import (
    Viewed,
    assert_same,
    check_operations,
    check_tiles,
    run_tiles,
    whole_numbers,
)


@xq.kernel
def number(tile, out, places):
    flat = 0
    for index in tile.index:
        flat = flat * 10 + index
    xq.store(out, tile.origin, xq.load(out, tile.origin, tile.shape) + np.int32(flat + 1))
    for axis in xq.unrolled(range(len(tile.shape))):
        places[(*tile.index, axis)] = tile.origin[axis] * 1000 + tile.shape[axis]


@pytest.mark.parametrize(
    ("shape", "tile_shape"),
    [
        ((1000,), (256,)),
        ((3, 2), (1, 1)),
        ((5, 19, 33), (2, 8, 16)),
        ((3, 2, 9, 20), (1, 1, 8, 16)),
        ((3, 2, 5, 3, 17), (2, 1, 4, 2, 8)),
    ],
    ids=str,
)
def test_each_tile_of_a_range_runs_once(queue, shape, tile_shape):
    tiles = xq.TileRange(shape, tile_shape)
    places = np.zeros((*tiles.counts, len(shape)), np.int32)
    check_tiles(queue, tiles, number, whole_numbers(shape, "int32"), places)


@xq.kernel
def double(tile, y, x):
    xq.store(y, tile.origin, 2 * xq.load(x, tile.origin, tile.shape))


def test_more_tiles_than_processors(queue):
    x = whole_numbers((37 * 4 - 1, 31 * 32))
    check_tiles(queue, xq.TileRange(x.shape, (4, 32)), double, np.zeros_like(x), x)


def test_a_range_that_is_empty_or_differs_from_the_arrays(queue):
    x = whole_numbers((20, 64))
    for shape in ((0, 64), (20, 0), (1, 1), (100, 100)):
        check_tiles(queue, xq.TileRange(shape, (4, 32)), double, np.ones_like(x), x)


def test_in_place(queue):
    x = whole_numbers((21, 70))
    check_tiles(queue, xq.TileRange(x.shape, (8, 32)), double, x, x)


@xq.kernel
def shift(tile, y, x, source, target, fill):
    row, column = tile.origin
    block = xq.load(x, (row + source[0], column + source[1]), tile.shape, fill)
    xq.store(y, (row + target[0], column + target[1]), block)


ORIGINS = [
    *((0, 0), (1, 1), (-1, -3), (8, 16), (-8, -16), (-17, 5), (39, 47), (40, 0), (0, -200)),
    *((2**31 - 8, 0), (0, 2**32), (-(2**32), 0), (3, -(2**31) - 4), (2**62, -(2**62))),
]


@pytest.mark.parametrize(
    ("dtype", "columns"), [("float32", 48), ("float16", 48), ("int8", 45), ("int64", 47)]
)
def test_loads_pad_and_stores_clip_at_any_origin(queue, dtype, columns):
    x, tiles = whole_numbers((40, columns), dtype), xq.TileRange((40, columns), (16, 32))
    for origin in ORIGINS:
        check_tiles(queue, tiles, shift, np.full_like(x, 9), x, origin, (0, 0), 7)
        check_tiles(queue, tiles, shift, np.full_like(x, 9), x, (0, 0), origin, 0)


def broadcast(array):
    return (np if isinstance(array, np.ndarray) else xp).broadcast_to(array[3, :48], (40, 48))


VIEWS = {
    "inner": lambda a: a[8:48, 16:64],
    "unaligned": lambda a: a[1:41, 3:50],
    "transposed": lambda a: a[:48, 8:48].T,
    "reversed": lambda a: a[45:5:-1, 50:2:-1],
    "stepped": lambda a: a[::2, 1::2],
}


@pytest.mark.parametrize("name", [*VIEWS, "broadcast"])
def test_views_as_arguments(queue, name):
    x = whole_numbers((80, 96), "float16")
    source = Viewed(x, VIEWS.get(name, broadcast))
    target = Viewed(np.full_like(x, 9), VIEWS.get(name, VIEWS["inner"]))
    for origin in ((0, 0), (-3, 5)):
        tiles = xq.TileRange((48, 64), (16, 32))
        check_tiles(queue, tiles, shift, target, source, origin, (0, 0), 7)


def test_empty_arrays(queue):
    full, tiles = whole_numbers((40, 48)), xq.TileRange((40, 48), (16, 32))
    for shape in ((0, 48), (40, 0)):
        empty = np.zeros(shape, np.float32)
        check_tiles(queue, tiles, shift, full, empty, (0, 0), (0, 0), 7)
        check_tiles(queue, tiles, shift, empty, full, (0, 0), (0, 0), 7)


def test_views_made_in_the_kernel_and_axes_that_are_left_out(queue):
    @xq.kernel
    def gather(tile, out, x, order):
        (i,) = tile.index
        plane = x[order[i]]
        xq.store(out, (i, 0, 0, 0), xq.load(x, (i - 1, 2, -1), (16, 16), fill=5))
        xq.store(out[i, 1], (0, 0), xq.load(plane.T, (1, 0), (16, 16)))
        xq.store(out[i, 2].T, (-2, 3), xq.load(plane[2:9, ::-2], (0, 0), (8, 16), fill=-1))
        xq.store(out[i, 3, 1:-1, 2:], (0, 0), xq.load(x[:, i], (0, order[i]), (16, 16)))
        xq.store(out[i, 4, :, 3], (0,), xq.load(x, (i, 1, 0), (128,)))

    x, order = whole_numbers((3, 18, 20)), np.array([2, 0, 2], np.int32)
    check_tiles(queue, xq.TileRange(3, 1), gather, whole_numbers((3, 5, 15, 14)), x, order)


def test_fills(queue):
    @xq.kernel
    def pad(tile, out, flags, x, marks, fill):
        for n, value in enumerate((-np.inf, np.nan, 1.5, fill, x[0], tile.index[0])):
            xq.store(out, (n, tile.origin[0]), xq.load(x, tile.origin, tile.shape, fill=value))
        xq.store(flags, tile.origin, xq.load(marks, tile.origin, tile.shape, fill=True))

    x, marks = whole_numbers((150,), "float16"), whole_numbers((150,), bool)
    out, flags = np.zeros((6, 384), np.float32), np.zeros(384, bool)
    check_tiles(queue, xq.TileRange(384, 128), pad, out, flags, x, marks, 0.1)


def test_stores_convert_as_the_language_does(queue):
    @xq.kernel
    def convert(tile, x, n, small, unsigned, flags, halves, wrapped):
        values = xq.load(x, (0,), tile.shape)
        for out in (small, unsigned, flags, halves):
            xq.store(out, (0,), values)
        xq.store(wrapped, (0,), xq.load(n, (0,), tile.shape))

    x = np.float32([0, -0.9, 2.7, -2.7, 300, -300, 5e9, np.inf, -np.inf, np.nan])
    n = np.arange(10, dtype=np.int32) * 100 - 300
    outs = [np.zeros(10, each) for each in ("int8", "uint32", "bool", "float16", "int8")]
    got = run_tiles(queue, xq.TileRange(10, 128), convert, x, n, *outs)[2:]
    assert got[0].tolist() == [0, 0, 2, -2, 127, -128, 127, 127, -128, 0]
    assert got[1].tolist() == [0, 0, 2, 0, 300, 0, 2**32 - 1, 2**32 - 1, 0, 0]
    with np.errstate(over="ignore"):
        for ours, theirs in zip(got[2:], (x != 0, x.astype("f2"), n.astype("i1")), strict=True):
            assert_same(ours, theirs)


def test_a_tile_sees_its_own_earlier_stores_and_not_its_later_ones(queue):
    @xq.kernel
    def shuffle(tile, out, scratch):
        (i,) = tile.index
        before = xq.load(scratch, (i, 0, 0), (16, 16))
        xq.store(scratch, (i, 0, 0), before.T + 1)
        scratch[i, 3, 4] = scratch[i, 15, 2] + 50
        for k in range(3):
            xq.store(scratch, (i, 1, 0), xq.load(scratch, (i, 0, k), (16, 16)))
        xq.store(out, (i, 0, 0), before + 2 * xq.load(scratch, (i, 0, 0), (16, 16)))

    scratch = whole_numbers((3, 16, 16))
    check_tiles(queue, xq.TileRange(3, 1), shuffle, np.zeros_like(scratch), scratch)


def test_loops_with_break_continue_return_and_no_turns(queue):
    @xq.kernel
    def wander(tile, out, x, turns):
        (i,) = tile.index
        total, other = np.zeros((8, 32), np.float32), np.ones((8, 32), np.float32)
        for k in range(turns[i]):
            block = xq.load(x, (8 * k, i), (8, 32))
            if k == 1:
                continue
            if k + i == 9:
                return
            total, other = other + block, total.copy()
            if k == 4:
                break
        else:
            total -= 100
        while total.max() < 20:
            total += np.abs(other) + 1
        xq.store(out, (i, 0, 0), total - other if total.sum() % 2 else total * other)

    turns = np.array([0, 1, 2, 3, 9, 4, 9, 5], np.int32)
    out = np.full((8, 8, 32), 9, np.float32)
    check_tiles(queue, xq.TileRange(8, 1), wander, out, whole_numbers((40, 36)), turns)


class Moments(NamedTuple):
    first: Any
    second: Any

    def including(self, block):
        return Moments(self.first + block, self.second + block * block)


@xq.func
def larger(a, b):
    if a.sum() > b.sum():
        return a.copy(), 1
    return b.copy(), 2


def test_tiles_go_through_helpers_tuples_and_nested_loops(queue):
    @xq.kernel
    def moments(tile, out, x):
        (i,) = tile.index
        state = Moments(np.zeros((4, 32), np.int32), np.zeros((4, 32), np.int32))
        for row in range(0, x.shape[0], 4):
            for column in range(32 * i, -1, -32):
                state = state.including(xq.load(x, (row, column), (4, 32)))
        best, which = larger(state.first, -state.first)
        for n, result in enumerate((*state, best * which)):
            xq.store(out, (i, n, 0, 0), result)

    out = np.zeros((4, 3, 4, 32), np.int32)
    check_tiles(queue, xq.TileRange(4, 1), moments, out, whole_numbers((10, 100), "int32"))


@xq.func
def bump(array):
    array += 1
    return array


def test_names_and_views_share_their_tile(queue):
    def share(a, b):
        same, turned, row, half, own = a, a.T, a[3], a[:, 8:], a.copy()
        same += 1
        turned *= b[0]
        row -= 7
        half[...] = b[:, :8]
        bump(a)[5, 6] = 40
        b += b.T
        b[:8] = b[8:]
        return a, same, turned, row, half, own, b

    check_operations(queue, share, whole_numbers((2, 16, 16)), whole_numbers((2, 16, 16), seed=1))


def test_a_shared_tile_is_written_in_a_loop_and_a_branch(queue):
    def share(a, n):
        turned, before = a.T, a + 0
        for k in range(n[0] + 4):
            turned[k] += k
            if a[k, 0] > 0:
                a *= -1
        return a, turned, before

    check_operations(queue, share, whole_numbers((4, 16, 16)), whole_numbers((4, 1), "int32"))


def test_scalar_code_runs_once_for_a_tile(queue, capsys):
    @xq.kernel
    def tally(tile, x, visits, count, tickets, total):
        block = xq.load(x, tile.origin, tile.shape)
        visits[tile.index] += 1
        ticket = xq.atomic_add(count, 0, 1)
        xq.store(tickets, (ticket, 0), np.full(128, ticket + 1))
        total.combine(block.sum())
        assert block.max() < 5
        if tile.index[1] == 1:
            print(tile.index[0], int(block.sum()))

    x, total = whole_numbers((40, 90)), queue.zeros(1, "float32")
    arrays = np.zeros((3, 3), np.int32), np.zeros(1, np.int32), np.zeros((12, 128), np.int32)
    tiles = xq.TileRange(x.shape, (16, 32))
    _, visits, count, tickets = run_tiles(
        queue, tiles, tally, x, *arrays, xq.Reduction(total, "sum")
    )
    assert (visits == 1).all() and count[0] == 9 and total.item() == x.sum()
    assert tickets.T.tolist() == [[*range(1, 10), 0, 0, 0]] * 128
    sums = [f"{n} {int(x[16 * n : 16 * n + 16, 32:64].sum())}" for n in range(3)]
    assert capsys.readouterr().out.splitlines() == sums


def test_a_failure_names_its_tile(queue):
    @xq.kernel
    def inspect(tile, x, rows):
        block = xq.load(x, tile.origin, tile.shape)
        assert block.min() > -9, "too low"
        xq.store(x, tile.origin, block + block[rows[tile.index]])

    x, rows = whole_numbers((40, 90)), np.zeros((3, 3), np.int32)
    tiles = xq.TileRange(x.shape, (16, 32))
    rows[1, 2] = 16
    with pytest.raises(xq.KernelError, match=r"\(1, 2\): index 16 is out of bounds"):
        run_tiles(queue, tiles, inspect, x, rows)
    x[35, 40], rows[1, 2] = -9, -16
    with pytest.raises(xq.KernelError, match=r"\(2, 1\): assertion failed: too low"):
        run_tiles(queue, tiles, inspect, x, rows)


def test_keywords_and_graphs(queue):
    x = whole_numbers((37 * 4 - 1, 32))
    y, tiles = queue.array(x), xq.TileRange(x.shape, (4, 32))
    with queue.record() as graph:
        queue.parallel_for(tiles, double, x=y, y=y)
    graph.launch()
    graph.launch()
    assert_same(y.numpy(), 4 * x)


def test_a_rows_one_divisor_gives_numpys_bits(queue):
    @xq.kernel
    def divide(tile, out, x, divisors):
        each = xq.load(divisors, tile.origin[:1], tile.shape[:1])
        xq.store(out, tile.origin, xq.load(x, tile.origin, tile.shape) / each[:, None])

    generator = np.random.default_rng(0)
    odd = [0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1e-38, 3e38, -3, 2.0**-30, 2.0**60, 2 - 2**-23]
    divisors = np.array([*odd, *generator.uniform(0.01, 100, 20)], np.float32)
    x = generator.normal(size=(32, 1024)).astype(np.float32)
    x[:, 512:768] = generator.integers(0, 2**32, (32, 256), np.uint32).view(np.float32)
    x[:, 256:300], x[:, 900 : 900 + len(odd)] = -0.0, odd
    got = run_tiles(queue, xq.TileRange(x.shape, (2, 1024)), divide, np.ones_like(x), x, divisors)[
        0
    ]
    with np.errstate(all="ignore"):
        expected = x / divisors[:, None]
    numbers = ~np.isnan(expected)
    assert np.array_equal(got.view("uint32")[numbers], expected.view("uint32")[numbers])
    assert np.isnan(got[~numbers]).all()


def test_rows_that_are_too_long_for_registers(queue):
    @xq.kernel
    def centre(tile, out, x):
        rows = xq.load(x, tile.origin, tile.shape, fill=1)
        moved = rows - rows.min(axis=1, keepdims=True) + np.arange(2**16, dtype=np.int32)
        xq.store(out, tile.origin, moved + rows.sum(axis=1, keepdims=True, dtype=np.int32))

    x = whole_numbers((3, 50_257), "int32")
    tiles, out = xq.TileRange(x.shape, (2, 2**16)), np.zeros_like(x)
    expected = x - x.min(1)[:, None] + np.arange(50_257) + x.sum(1)[:, None] + (2**16 - 50_257)
    assert np.array_equal(run_tiles(queue, tiles, centre, out, x)[0], expected)
