"""Tile kernels whose faults only a GPU's code shows. They run on the emulator."""

import os

import numpy as np
import pytest

import crossqueue as xq


def test_stores_of_two_widths_do_not_race_for_their_staging(run_script):
    source = f"""
        import sys
        sys.path.insert(0, {os.path.dirname(__file__)!r})
        import emulated
        import numpy as np
        import crossqueue as xq
        from crossqueue.testing._tiles import check_tiles, whole_numbers

        @xq.kernel
        def both(tile, narrow, wide, a, b):
            total = np.zeros((64, 64), np.float32)
            for k in range(0, a.shape[1], 32):
                left = xq.load(a, (0, k), (64, 32))
                right = xq.load(b, (k, tile.origin[0]), (32, 64))
                total += np.matmul(left, right, dtype=np.float32)
            xq.store(narrow, (0, tile.origin[0]), total)
            xq.store(wide, (0, tile.origin[0]), total)

        emulated.install("sm_90a")
        outs = np.zeros((64, 512), "float16"), np.zeros((64, 512), "float32")
        a, b = whole_numbers((64, 64), "float16"), whole_numbers((64, 512), "float16")
        check_tiles(xq.Queue("debug"), xq.TileRange(512, 64), both, *outs, a, b)
    """
    run_script(source)


def compile_for_hopper(kernel):
    x = np.zeros(64, np.float32)
    return xq.compile(xq.TileRange(1, 1), kernel, x, x.copy(), backend="cuda", arch="sm_90a")


def test_a_chain_too_long_to_stream_is_refused():
    @xq.kernel
    def chain(tile, y, x):
        a = b = xq.load(x, (0,), (65536,))
        for _ in xq.unrolled(range(600)):
            a, b = np.minimum(a, b) + 1, np.maximum(a, b) - 1
        xq.store(y, (0,), a + b - a.max())

    with pytest.raises(xq.CompileError, match="bytes of registers"):
        compile_for_hopper(chain)


def test_a_refusal_names_the_tile_that_is_too_large():
    @xq.kernel
    def outer(tile, y, x):
        row = xq.load(x, (0,), (512,))
        xq.store(y, (0,), (row[:, None] @ row[None]).max(axis=0))

    with pytest.raises(xq.CompileError, match="as in 65536 for the 262144 of the largest"):
        compile_for_hopper(outer)
