"""Tile kernels' PTX: what it uses, that it assembles, and what it computes on the emulator."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from assemble import assemble

import crossqueue as xq

ROOT = Path(__file__).parents[2]
tiles = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "examples" / "tiles.py")))
fast_product = xq.kernel(fastmath=True)(tiles.product.function)


def arrays(count, shape, dtype="float16"):
    return [xq.Queue("host").empty(shape, dtype) for _ in range(count)]


def assembled(arch, size, kernel, *arguments):
    """Give the PTX, which must neither spill nor have its products serialised."""
    made = xq.compile(size, kernel, *arguments, backend="cuda", arch=arch)
    report = assemble(made.binary, made.entry, arch)
    assert " 0 bytes spill stores" in report and "Performance Loss" not in report, report
    return made.assembly


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90a", "sm_120"])
def test_the_examples_assemble(arch):
    is_hopper = arch == "sm_90a"
    wanted = ("wgmma.mma_async", "cp.async.bulk") if is_hopper else ("mma.sync", "cp.async.cg")
    square, heads = (512, 512), (2, 2, 512, 64)
    size = xq.TileRange(square, (128, 256 if is_hopper else 128))
    rows = xq.TileRange(heads, (1, 1, 128, 64))
    for ptx in (
        assembled(arch, size, tiles.layer, *arrays(3, square), *arrays(1, 512), 64),
        assembled(arch, rows, tiles.attention, *arrays(4, heads), 0.1, 64, True),
    ):
        assert all(each in ptx for each in wanted)
    ptx = assembled(arch, xq.TileRange(square, (4, 512)), tiles.softmax, *arrays(2, square))
    assert "ld.global.nc.v4" in ptx and "st.global.v4" in ptx


@pytest.mark.parametrize(
    ("arch", "dtype", "kernel", "name"),
    [
        ("sm_90a", "float8_e4m3fn", tiles.product, ".f32.e4m3.e4m3"),
        ("sm_89", "float8_e5m2", tiles.product, ".f32.e5m2.e5m2"),
        ("sm_120", "float8_e4m3fn", tiles.product, ".f32.e4m3.e4m3"),
        ("sm_80", "bfloat16", tiles.product, ".f32.bf16.bf16"),
        ("sm_90a", "float32", fast_product, ".f32.tf32.tf32"),
        ("sm_90a", "float32", tiles.product, None),
        ("sm_80", "float8_e4m3fn", tiles.product, None),
        ("sm_75", "float16", tiles.product, None),
    ],
)
def test_which_products_use_tensor_cores(arch, dtype, kernel, name):
    (c,), (a, b) = arrays(1, (256, 256), "float32"), arrays(2, (256, 256), dtype)
    ptx = assembled(arch, xq.TileRange(c.shape, (64, 64)), kernel, c, a, b.T, 32)
    assert name in ptx if name else "mma" not in ptx


def test_a_tile_that_does_not_fit_names_one_that_does():
    c, a, b = arrays(3, (512, 512))

    def compiled(rows, columns, depth):
        size = xq.TileRange(c.shape, (rows, columns))
        return xq.compile(size, tiles.product, c, a, b, depth, backend="cuda", arch="sm_89")

    with pytest.raises(xq.CompileError, match=r"of registers, .* as in \(256, 256\)"):
        compiled(256, 512, 16)
    with pytest.raises(xq.CompileError, match=r"131\d+ bytes of local memory, .* has 101376"):
        compiled(64, 64, 512)
    assert compiled(64, 64, 256).resources.local_bytes <= 101376


PRODUCTS = ["--pyargs", "crossqueue.testing.test_tile_products"]


@pytest.mark.parametrize(
    ("arch", "chosen"),
    [
        ("sm_90a", [*PRODUCTS, "--cases", "2"]),
        ("sm_90a", ["tests/test_examples.py", "-k", "any_number_of_tokens"]),
        ("sm_80", [*PRODUCTS, "--cases", "1", "-k", "not many_tiles and not all_its_bits"]),
    ],
)
def test_on_the_emulator(arch, chosen):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "emulated", "--device", "debug", *chosen]
    environment = os.environ | {"EMULATED_ARCH": arch, "CROSSQUEUE_DEVICE_SELECTOR": "debug"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout[-4000:]
