"""The portable examples run on each device. Each script checks its own result."""

import runpy
from pathlib import Path

import pytest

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
    # The selector is read once in a process, so the script is handed the test's queue instead.
    monkeypatch.setattr(xq, "Queue", lambda: queue)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    queue.wait()
    assert f" on {device.name}" in capsys.readouterr().out
