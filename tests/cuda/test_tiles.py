"""What only a GPU shows of tiles: a missing fence spoils large shapes, and only now and then."""

import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "tiles.py"
tiles = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
REPEATS = 20


def whole_numbers(torch, shape, dtype):
    """Their sums are exact in any order, even with the few bits that float8's have."""
    return torch.randint(-2, 3, shape, device="cuda").float().to(getattr(torch, dtype))


def repeatedly(torch, launch, out):
    """Give the result of a launch, which must have the same bits each time."""
    results = []
    for _ in range(REPEATS):
        out.fill_(torch.nan)
        launch()
        results[1:] = [out.clone()]
        assert torch.equal(results[0], out)
    return results[0]


@pytest.mark.parametrize(
    ("sizes", "tile", "dtype", "turned"),
    [
        ((4096, 4096, 4096), (128, 256, 64), "float16", ""),
        ((4000, 4104, 4072), (256, 128, 64), "bfloat16", "a"),
        ((4000, 4104, 4080), (128, 256, 128), "float8_e4m3fn", "b"),
        ((2000, 2064, 1008), (128, 128, 64), "float8_e5m2", ""),
        ((2047, 2049, 1001), (128, 128, 64), "float16", "b"),
        ((13, 8200, 4104), (16, 64, 128), "float16", ""),
        ((1001, 1003, 1005), (64, 128, 16), "float32", "ab"),
    ],
)
def test_large_products_repeat_exactly(device, torch, sizes, tile, dtype, turned):
    m, n, k = sizes
    a, b = (
        whole_numbers(torch, shape[::-1], dtype).T
        if name in turned
        else whole_numbers(torch, shape, dtype)
        for name, shape in (("a", (m, k)), ("b", (k, n)))
    )
    c = torch.empty((m, n), device="cuda")
    chosen = dict(zip(("rows", "columns", "depth"), tile, strict=True))
    launch = functools.partial(tiles.run_product, c, a, b, **chosen)
    assert torch.equal(repeatedly(torch, launch, c), (a.double() @ b.double()).float())


@pytest.mark.parametrize(
    ("size", "rows", "step", "causal"),
    [(128, 128, 128, True), (64, 256, 64, False), (80, 64, 64, True), (64, 32, 64, False)],
)
def test_attention_repeats_exactly(device, torch, size, rows, step, causal):
    out, q, k, v = torch.randn((4, 3, 7, 2001, size), device="cuda").half()
    launch = functools.partial(tiles.run_attention, out, q, k, v, causal, rows=rows, step=step)
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(q.float(), k.float(), v.float(), is_causal=causal)
    torch.testing.assert_close(
        repeatedly(torch, launch, out).float(), expected, rtol=2e-3, atol=2e-3
    )


@pytest.mark.parametrize("width", [1000, 32768, 50257, 200_000])
def test_softmax_repeats_exactly(device, torch, width):
    y, x = torch.randn((2, 300, width), device="cuda") * 10
    found = repeatedly(torch, functools.partial(tiles.run_softmax, y, x, rows=1), y)
    torch.testing.assert_close(found.double(), x.double().softmax(1), rtol=2e-5, atol=1e-37)


def test_arrays_of_over_four_gibibytes(device, torch):
    a = torch.zeros((2**22 + 100, 512), dtype=torch.float16, device="cuda")
    a[-300:], b = (whole_numbers(torch, shape, "float16") for shape in ((300, 512), (512, 512)))
    tiles.run_product(c := torch.ones_like(a), a, b, rows=128, columns=256, depth=64)
    assert torch.equal(c[-400:], a[-400:] @ b) and not c[:-400].any()


def test_a_graph_keeps_its_own_tensor_maps(queue):
    ones = queue.full((256, 256), 1, "float16")
    results = [queue.zeros((256, 256), "float32") for _ in range(2)]
    with queue.record() as graph:
        for number, c in enumerate(results, 1):
            size = xq.TileRange(c.shape, (128, 128))
            queue.parallel_for(size, tiles.product, c, ones[:, : 64 * number], ones, 64)
    graph.launch()
    assert [np.unique(c.numpy()).tolist() for c in results] == [[64], [128]]


def test_the_code_for_older_gpus(device, run_script):
    if int(device.arch.removeprefix("sm_")) < 89:
        pytest.skip("the device cannot run sm_89's code")
    run_script(
        """
        import sys, pytest
        from crossqueue_cuda.device import CudaDevice
        from crossqueue_cuda.target import PtxTarget

        CudaDevice.target = lambda device: PtxTarget("sm_89")
        chosen = "crossqueue.testing.test_tile_products", "--device", "cuda", "--require", "cuda"
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", *chosen]))
        """
    )
