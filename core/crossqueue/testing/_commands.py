"""Kernels and tasks that the tests of the runtime submit."""

import contextlib
import ctypes
import functools
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import crossqueue as xq
from crossqueue.plugin import Location
from crossqueue.runtime._native import CopyCall, await_native
from crossqueue.runtime.resources.native_queue import service

PATIENCE = 60.0
"""Seconds after which a test takes something for hung."""


@xq.kernel
def add(i: Any, total: Any, term: Any) -> None:
    total[i] += term[i]


@xq.kernel
def assign(i: Any, destination: Any, source: Any) -> None:
    destination[i] = source[i]


@xq.kernel
def increment(i: Any, x: Any) -> None:
    x[i] += 1


@xq.kernel
def refuse(i: Any, x: Any) -> None:
    assert x[i] < 0, "on purpose"
    x[i] = 0


@xq.kernel
def spin_then_fill(x: Any, value: Any, rounds: Any) -> None:
    state = np.uint32(rounds) | np.uint32(1)
    for _ in range(rounds):
        state ^= state << np.uint32(13)
        state ^= state >> np.uint32(17)
        state ^= state << np.uint32(5)
    # The state is never 0, but no compiler knows that.
    for i in range(len(x) if state != 0 else 0):
        x[i] = value


@functools.cache
def _slow_rounds(device: xq.Device) -> int:
    queue = xq.Queue(device)
    x = queue.empty(1, "int32")
    queue.single_task(spin_then_fill, x, 0, 1).wait()
    for power in range(10, 30):
        start = time.perf_counter()
        queue.single_task(spin_then_fill, x, 0, 2**power).wait()
        if time.perf_counter() - start > 0.02:
            break
    return int(2**power)


def slow_fill(queue: xq.Queue, x: Any, value: int, **options: Any) -> xq.Event:
    """Fill an int32 vector so late that whatever fails to wait for that reads the old values."""
    return queue.single_task(spin_then_fill, x, value, _slow_rounds(queue.device), **options)


def native_copy(ih: Any, destination: Any, source: Any) -> None:
    """A native command, as a vendor's library would enqueue one."""
    to, start = ih.get_native_mem(destination), ih.get_native_mem(source)
    native = ih._native_queue
    if native.context.pageable and not native.context.streams:
        ctypes.memmove(to, start, source.nbytes)
        return
    ends = Location(to, 0, "device"), Location(start, 0, "device")
    if native.context.streams:
        native.driver.copy(*ends, source.nbytes)
    else:
        await_native(service(native.context).run([CopyCall(*ends, source.nbytes)], ()))


def ready(queue: xq.Queue, values: Any) -> xq.Array:
    """Give an int32 array that no pending command has to fill."""
    return queue.array(np.array(values, "int32"))


def fail(*arguments: object) -> None:
    raise ZeroDivisionError("on purpose")


@contextlib.contextmanager
def held(queue: xq.Queue, *arguments: object) -> Iterator[xq.Event]:
    """Submit a host task that lasts until the `with` block ends."""
    released = threading.Event()

    def hold(*_: object) -> None:
        assert released.wait(PATIENCE), "a call blocked on a task that it should not wait for"

    try:
        yield queue.host_task(hold, *arguments)
    finally:
        released.set()


def eventually(condition: Any) -> bool:
    """Say whether a function comes to give true, as other threads go on."""
    deadline = time.monotonic() + PATIENCE / 4
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(condition())


def ends(event: xq.Event) -> bool:
    """Say whether a command comes to end, without collecting its error."""
    return eventually(lambda: event.done)
