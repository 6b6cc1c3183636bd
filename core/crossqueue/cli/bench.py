"""`crossqueue bench`: the main figures for one device, beside NumPy."""

import json
import math
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import crossqueue as xq
from crossqueue.cli import display
from crossqueue.cli.workloads import WORKLOADS, Workload

SIDES = {"cpu": 4096, "gpu": 8192, "accelerator": 4096}
"""An array of 64 or 256 MiB, so that a kernel's data does not stay in a cache."""
INTERPRETED_SIDE = 32
SAMPLES = 5
SAMPLE_SECONDS = 0.02
_BYTES_A_CELL = 64
"""Several times what a workload needs, to leave room for others on the device."""


def run(options: Namespace) -> None:
    queue = xq.Queue(options.device)
    device = queue.device
    side = options.size or _default_side(device)
    results = {}
    with display.progress() as bars:
        bar = bars.add_task("Measuring", total=len(WORKLOADS))
        for name, prepare in WORKLOADS.items():
            results[name] = _measure(name, prepare(queue, side), queue)
            bars.update(bar, advance=1, refresh=True)
    if options.json:
        header = {"version": xq.__version__, "device": device.selector, "name": device.name}
        print(json.dumps(header | {"size": side, "results": results}, indent=2))
        return
    print(f"{device.name} ({device.selector}), float32, arrays of {side} x {side}")
    headers = ["work", "time", "spread", "rate", "NumPy", "speed-up"]
    display.table(headers, [_row(name, result) for name, result in results.items()], left=1)
    print(f"Times are medians of {SAMPLES} samples. Every result agrees with NumPy's.")


def _default_side(device: xq.Device) -> int:
    if device._record.target.interprets:
        return INTERPRETED_SIDE
    return min(SIDES[device.type], math.isqrt(device.memory_bytes // _BYTES_A_CELL) // 64 * 64)


def _measure(name: str, work: Workload, queue: xq.Queue) -> dict[str, Any]:
    work.submit()  # This compiles.
    queue.wait()
    ours = _samples(work.submit, queue.wait)
    wrong = ~np.isclose(work.result(), work.in_numpy(), rtol=1e-4, atol=0)
    if wrong.mean() > work.may_differ:
        raise xq.Error(
            f"{name} on {queue.device.selector} differs from NumPy in {wrong.sum()} of "
            f"{wrong.size} numbers: please report this, with the output of "
            "`crossqueue ls --verbose`"
        )
    seconds = statistics.median(ours)
    return {
        "seconds": seconds,
        "spread": (max(ours) - min(ours)) / seconds,
        "rate": work.amount / seconds if work.unit else None,
        "unit": work.unit or None,
        "numpy_seconds": statistics.median(_samples(work.in_numpy, lambda: None)),
    }


def _samples(submit: Callable[[], object], wait: Callable[[], None]) -> list[float]:
    """Time one call, in batches that are long enough to hide the wait at their end."""
    samples: list[float] = []
    count = 1
    while len(samples) < SAMPLES:
        began = time.perf_counter()
        for _ in range(count):
            submit()
        wait()
        spent = time.perf_counter() - began
        if samples or spent >= SAMPLE_SECONDS:
            samples.append(spent / count)
        else:
            count *= 2
    return samples


def _row(name: str, result: dict[str, Any]) -> list[str]:
    return [
        name,
        display.seconds(result["seconds"]),
        f"{result['spread']:.0%}",
        f"{display.figure(result['rate'])} {result['unit']}" if result["unit"] else "",
        display.seconds(result["numpy_seconds"]),
        display.figure(result["numpy_seconds"] / result["seconds"]),
    ]
