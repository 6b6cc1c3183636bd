"""The portable examples run on each device. Each script checks its own result."""

import functools
import inspect
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import crossqueue as xq

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
PORTABLE = [
    "conjugate_gradients",
    "histogram",
    "monte_carlo",
    "nbody",
    "scan",
    "tiled_product",
    "transpose",
]


@pytest.mark.parametrize("name", PORTABLE)
def test_example(name, device, queue, monkeypatch, capsys):
    monkeypatch.setattr(xq, "Queue", lambda: queue)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    queue.wait()
    assert f" on {device.name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("inverse_heat", "conductivity.png"),
        ("lattice_boltzmann", "wake.png"),
        ("molecular_dynamics", "atoms.png"),
        ("path_tracer", "path_tracer.png"),
    ],
)
def test_example_with_a_picture(name, picture, queue, monkeypatch, tmp_path):
    monkeypatch.setattr(xq, "Queue", lambda: queue)
    monkeypatch.setattr(sys, "argv", [name, "--small"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    with Image.open(picture) as drawn:
        assert len(drawn.getcolors(2**24)) > 1


@pytest.fixture(scope="module")
def tiles():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "tiles.py")))


def test_the_tile_kernels(tiles, queue, monkeypatch, capsys):
    """Each launcher gets one small choice, since a search would compile them all."""
    choices = {"rows": 32, "columns": 32, "depth": 32, "step": 32}
    names = tiles.main.__globals__
    for name in [name for name in names if name.startswith("run_")]:
        launcher = names[name].__wrapped__
        wanted = inspect.getfullargspec(launcher).kwonlyargs
        chosen = {each: choices[each] for each in wanted}
        monkeypatch.setitem(names, name, functools.partial(launcher, **chosen))
    monkeypatch.setattr(xq, "Queue", lambda: queue)
    tiles.main()
    assert f" on {queue.device.name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rows", "step", "size", "causal"),
    [(64, 32, 64, True), (16, 64, 24, True), (64, 64, 32, False)],
)
def test_attention_over_any_number_of_tokens(tiles, queue, rows, step, size, causal):
    for tokens in (2, 64, 201):
        given = np.random.default_rng(0).normal(size=(3, 2, 2, tokens, size)).astype(np.float16)
        out = queue.empty(given.shape[1:], np.float16)
        tiles.run_attention(out, *map(queue.array, given), causal, rows=rows, step=step)
        expected = tiles.plain_attention(*given.astype(np.float64), causal)
        np.testing.assert_allclose(out.numpy(), expected, 2e-3, 2e-3)
