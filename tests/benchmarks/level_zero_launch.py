"""What a launch costs on Level Zero, beside the same calls of the driver from C.

    . .rigs/level_zero/env.sh
    tests/rigs/level_zero/without_hardware sid pvc "$(which python)" \\
        tests/benchmarks/level_zero_launch.py

It needs the rigs for their header, and turns their validation layer off. Both contenders launch
one compiled kernel with the same arguments, each on a new immediate list of its own, and end with a
wait. They take turns, and the time is the thread's CPU time. Without hardware nothing runs, so no
result is checked.
"""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from ctypes import c_uint32, c_uint64, c_void_p
from pathlib import Path
from unittest import mock

import crossqueue as xq
from crossqueue_level_zero import hooks
from crossqueue_level_zero.queue import ImmediateList

ROUNDS = 101
LAUNCHES = 500
N = 256


@xq.kernel
def saxpy(i, a, x, y):
    y[i] += a * x[i]


def build_c():
    headers = Path(os.environ["ZE_RIG"], "sid/usr/include/level_zero")
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "launch.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-I", headers, source, "-o", library]
        subprocess.run([*command, "-l:libze_loader.so.1"], check=True)
        return ctypes.CDLL(library)


def observe_launch(device, *arguments):
    """Give the kernel and the launch that the core makes, by having a queue do it in Python."""
    with mock.patch("crossqueue_level_zero.calls.for_immediate_list", return_value=None):
        queue = xq.Queue(device)
    with mock.patch.object(ImmediateList, "launch") as launch:
        queue.parallel_for(N, saxpy, *arguments).wait()
    return launch.call_args.args


def from_c(library, context, kernel, launch):
    """Give a function that launches, and a function that releases what it uses."""
    commands, end = context.create_queue(), context.create_event(timing=False)
    handles = [c_void_p(each.handle) for each in (commands, kernel, end)]
    shape = [(c_uint32 * 3)(*extents) for extents in (launch.block, launch.grid)]
    # crossqueue sets each pointer at every launch, and a number only when it has changed.
    pointers = c_uint64(sum(1 << index for index in launch.locations))
    slots = (launch.arguments, len(launch.parameters), pointers)

    def run():
        if status := library.launch(*handles, *shape, *slots, LAUNCHES):
            raise RuntimeError(f"Level Zero gave {status:#x}")

    def release():
        commands.release(owned=True)
        end.release(owned=True)

    return run, release


def microseconds(run):
    start = time.thread_time()
    run()
    return (time.thread_time() - start) / LAUNCHES * 1e6


def main():
    os.environ.pop("ZE_ENABLE_VALIDATION_LAYER", None)
    queue = xq.Queue("level_zero:0")
    x, y = queue.zeros(N, "float32"), queue.zeros(N, "float32")
    platform = hooks.get_platforms()[0]
    context = platform.devices()[0].default_context()
    in_c, release = from_c(build_c(), context, *observe_launch(queue.device, 2.0, x, y))

    def in_crossqueue():
        for _ in range(LAUNCHES):
            queue.parallel_for(N, saxpy, 2.0, x, y)
        queue.wait()

    rounds = [(microseconds(in_c), microseconds(in_crossqueue)) for _ in range(ROUNDS)]
    release()
    print(f"{queue.device.name}, {platform.name}: {ROUNDS} rounds of {LAUNCHES} launches")
    for summary in (min, statistics.median):
        c, ours = map(summary, zip(*rounds, strict=True))
        print(f"{summary.__name__:6}  C {c:.2f} µs  crossqueue {ours:.2f} µs  ratio {ours / c:.2f}")


if __name__ == "__main__":
    main()
