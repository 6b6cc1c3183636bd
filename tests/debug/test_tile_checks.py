"""Races between tiles are found as those between work-items are, without a loop over elements."""

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.debug import algebra, arithmetic, races

TILES = xq.TileRange((32, 32), (16, 16))


@xq.kernel
def move(tile, y, x, source, target):
    row, column = tile.origin
    block = xq.load(x, (row, column * source // 16), tile.shape)
    xq.store(y, (row, column * target // 16), block)


def failure(queue, *arguments):
    with pytest.raises(xq.KernelError) as caught:
        queue.parallel_for(*arguments).wait()
    return str(caught.value)


def test_stores_that_overlap(debug):
    message = failure(debug, TILES, move, np.zeros((32, 32)), np.zeros((32, 32)), 16, 15)
    assert "tile (0, 1): data race: it writes y[0, 15], which tile (0, 0) wrote at" in message
    assert "xq.store(y, " in message and "give each tile its own elements" in message


def test_a_load_and_another_tiles_store(debug):
    x = np.zeros((32, 34), np.float32)
    message = failure(debug, TILES, move, x, x, 15, 16)
    assert "it reads x[0, 15], which tile (0, 0) wrote through y" in message
    message = failure(debug, TILES, move, x[:, :32], x[:, 1:], 16, 16)
    assert "it writes y[0, 16], which tile (0, 0) read through x" in message


def test_what_lies_past_an_edge_or_between_elements_is_no_race(debug):
    x, other = np.arange(32.0 * 64).reshape(32, 64), np.zeros((32, 20))
    debug.parallel_for(TILES, move, x, x, 16, 16)
    debug.parallel_for(TILES, move, x[:, ::2], x[::-1, 1::2], 3, 16)
    debug.parallel_for(TILES, move, other[:, :8], other[:, 8:], 0, 8)


@pytest.mark.parametrize(
    ("how", "verb"), [(0, "it reads"), (1, "it writes"), (2, "it atomically updates")]
)
def test_a_store_and_another_tiles_number(debug, how, verb):
    @xq.kernel
    def touch(tile, x, how, storer):
        if tile.index[0] == storer:
            xq.store(x, (0,), np.ones(128))
        elif how == 0:
            assert x[70] >= 0
        elif how == 1:
            x[70] = 2
        else:
            xq.atomic_add(x, 70, 1)

    tiles, x = xq.TileRange(2, 1), np.zeros(128)
    assert f"tile 1: data race: {verb} x[70]" in failure(debug, tiles, touch, x, how, 0)
    assert "tile 1: data race: it writes x[70]" in failure(debug, tiles, touch, x, how, 1)


def test_a_release_orders_tiles(debug):
    @xq.kernel
    def add(tile, total, lock, order: xq.Const):
        while xq.atomic_exchange(lock, 0, 1, order="acquire"):
            pass
        xq.store(total, (0,), xq.load(total, (0,), (128,)) + 1)
        xq.atomic_store(lock, 0, 0, order=order)

    tiles, total = xq.TileRange(3, 1), np.zeros(128)
    debug.parallel_for(tiles, add, total, np.zeros(1, np.int32), "release")
    assert (total == 3).all()
    assert "data race" in failure(debug, tiles, add, total, np.zeros(1, np.int32), "relaxed")


def test_whole_tiles_take_no_step_for_each_element(debug, monkeypatch):
    @xq.kernel
    def mix(tile, x):
        a = xq.load(x, tile.origin, tile.shape)
        total = np.zeros(tile.shape, np.float32)
        total += np.matmul(a, a.T, dtype=np.float32) - a.sum(axis=0) * a.mean() + a.std()
        total[8:] = np.where(a > 0, np.exp(a), abs(a) ** 2).astype(np.int8)[:8]
        xq.store(x, tile.origin, xq.fma(np.clip(-total, 0, 9), total, np.linalg.norm(a)))

    def only_numbers(value, dtype):
        assert not np.ndim(value)
        return gathered(value, dtype)

    gathered = arithmetic.gathered
    monkeypatch.setattr(arithmetic, "gathered", only_numbers)
    for owner, name in ((algebra, "mapped"), (algebra, "_along"), (algebra, "_objects")):
        monkeypatch.setattr(owner, name, None)
    for name in ("read", "write"):
        monkeypatch.setattr(races.History, name, None)
    debug.parallel_for(TILES, mix, np.ones((32, 32), np.float16))
