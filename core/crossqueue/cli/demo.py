"""`crossqueue demo`: heat diffusion on the selected device, checked against NumPy."""

import functools
import os
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import crossqueue as xq
from crossqueue.cli import display, heat, pictures

NATIVE = 1536, 400
INTERPRETED = 96, 12
"""The default size and steps."""
COLD, SPAN = 300.0, 1000.0
"""In kelvin. Heat that spread into zeros would soon be subnormal, which a CPU is slow at."""
_UPDATES = 10


def run(options: Namespace) -> None:
    _check_output(options.output, options.image)
    queue = xq.Queue(options.device)
    device = queue.device
    size, steps = INTERPRETED if device._record.target.interprets else NATIVE
    size, steps = options.size or size, options.steps or steps
    picture = pictures.read(options.image, size) if options.image else pictures.scene(size)
    start = COLD + SPAN * picture
    rows, columns = start.shape
    print(f"Heat diffusion, {columns} x {rows} cells, {steps} steps, on {device.name}", flush=True)

    step = functools.partial(queue.parallel_for, start.shape, heat.diffuse)
    grids = [queue.array(start), queue.array(start)]
    began = time.perf_counter()
    step(*grids).wait()
    first_call = time.perf_counter() - began
    result, ours = _simulate(device.selector, step, queue.wait, grids, steps)
    grids_in_numpy = [start.copy(), start.copy()]
    wanted, theirs = _simulate("NumPy", heat.diffuse_in_numpy, lambda: None, grids_in_numpy, steps)

    end = result.numpy()
    difference = float(np.abs(end - wanted).max())
    # Another order of sums may change each step's last bit, and diffusion never amplifies one.
    if not difference <= 2 * np.spacing(start.max()) * steps:
        raise xq.Error(
            f"the result on {device.selector} is up to {difference:.3g} K from NumPy's: "
            "please report this, with the output of `crossqueue ls --verbose`"
        )
    display.table(
        ["", "time", "million cells/s"],
        [
            [name, display.seconds(spent), display.figure(start.size * steps / spent / 1e6)]
            for name, spent in ((device.selector, ours), ("NumPy", theirs))
        ],
        left=1,
    )
    print(f"Speed-up: {display.figure(theirs / ours)} times NumPy", end="")
    print(f", after a first call of {display.seconds(first_call)}")
    print(f"The result agrees with NumPy's: the largest difference is {difference:.2g} K")
    pictures.write(options.output, picture, (end - COLD) / SPAN)
    print(f"Wrote {options.output}: the start on the left, and the end on the right")


def _check_output(output: Path, image: Path | None) -> None:
    """Refuse before the work, and not after it."""
    if image and image.exists() and output.exists() and output.samefile(image):
        problem = "it is the picture to be read"
    elif output.is_dir():
        problem = "it is a folder"
    elif output.suffix.lower() != ".png":
        problem = "the result is a PNG, so its name must end in .png"
    elif not output.parent.is_dir():
        problem = "its folder does not exist"
    elif not os.access(output if output.exists() else output.parent, os.W_OK):
        problem = "permission is denied"
    else:
        return
    raise xq.ArgumentError(f"will not write {str(output)!r}: {problem}. Name another with --output")


def _simulate(
    name: str,
    step: Callable[[Any, Any], object],
    wait: Callable[[], None],
    grids: list[Any],
    steps: int,
) -> tuple[Any, float]:
    """Give the last grid, and the seconds that the steps took without the drawing of the bar."""
    new, old = grids
    spent, batch = 0.0, min(-(-steps // _UPDATES), 1000)
    with display.progress() as bars:
        bar = bars.add_task(f"{name:<12}", total=steps)
        for first in range(0, steps, batch):
            count = min(batch, steps - first)
            began = time.perf_counter()
            for _ in range(count):
                step(new, old)
                new, old = old, new
            wait()
            spent += time.perf_counter() - began
            bars.update(bar, advance=count, refresh=True)
    return old, spent
