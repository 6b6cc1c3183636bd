"""JAX's platforms as crossqueue's contexts, and what a call needs there to wait for its kernel."""

from __future__ import annotations

import atexit
import ctypes
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.backend import backends, get_default_device

from crossqueue.errors import UnsupportedError
from crossqueue.jax import _handler
from crossqueue.plugin.drivers import Location
from crossqueue.plugin.native import NativeCalls
from crossqueue.runtime._native import CopyCall, FillCall, await_native
from crossqueue.runtime.resources import foreign, native_queue
from crossqueue.runtime.resources.device_context import DeviceContext, default_context
from crossqueue.runtime.resources.inventory import DeviceRecord

TARGETS = {True: "crossqueue_launch", False: "crossqueue_launch_and_wait"}
"""XLA's names for the handler, by whether it may capture the call into a graph."""

_STATIONS = 16
_REPORT_BYTES = 2048
"""Enough for any kernel that does not print."""

atexit.register(_handler.close)  # It runs before the runtime's own, which unloads the code.


def default_platform() -> str:
    return _platform_of(get_default_device().client)


@functools.cache
def _platform_of(client: object) -> str:
    return next(str(name) for name, each in backends().items() if each is client)


@functools.cache
def contexts_of(platform: str) -> dict[int, DeviceContext]:
    """Give the contexts of a platform's devices by XLA's ordinals, or one by -1 for the host."""
    if platform not in backends():
        raise UnsupportedError(
            f"JAX has no {platform} device here, and a kernel is compiled for the device that runs "
            "it: lower the function for a platform of this process"
        )
    found = {}
    for device in jax.local_devices(backend=platform):
        with jax.ensure_compile_time_eval():
            probe: Any = jax.device_put(np.zeros(1, np.float32), device)
        try:
            kind, number = probe.__dlpack_device__()
        except BufferError as error:
            raise UnsupportedError(f"no backend drives JAX's {platform} devices") from error
        context = default_context(foreign.find_device((int(kind), int(number))))
        found[-1 if context.pageable else device.local_hardware_id] = context
    for may_be_captured, name in TARGETS.items():
        xla_name = platform if platform == "cpu" else platform.upper()
        jax.ffi.register_ffi_target(name, _handler.capsule(may_be_captured), xla_name)
    return found


def device_of(platform: str) -> DeviceRecord:
    """Give the device for which a platform's kernels are translated."""
    return next(iter(contexts_of(platform).values())).device


def calls_of(context: DeviceContext, waits: bool) -> NativeCalls:
    """Give the C functions that launch on XLA's stream, and that wait for it if need be."""
    calls = native_queue.service(context).driver.native_calls
    if calls is None or calls.set_value:
        lacks = "a `NativeCalls.launch` that takes the arguments"
    elif not (context.pageable or native_queue.names_streams(context)):
        lacks = "a `QueueDriver.dlpack_stream`"
    elif waits and not (calls.record and calls.query):
        lacks = "`NativeCalls.record` and `query`, by which a kernel's checks are awaited"
    else:
        return calls
    raise UnsupportedError(
        f"XLA cannot run this kernel on {context.device.selector}: it lacks {lacks}"
    )


class Station(NamedTuple):
    """What one call has to itself until its kernel has ended. A report is zero between calls."""

    queue: int
    """For a device on which XLA has no stream."""
    event: int
    shared: int
    failure: int
    """The two addresses of a report. The host can read this one."""


class Stations:
    """Those of one context, for reports of one size."""

    def __init__(self, context: DeviceContext, nbytes: int, count: int) -> None:
        self._context, self._nbytes = context, nbytes
        shared, failure = (context.allocate(nbytes * count, kind) for kind in ("device", "host"))
        queues = [native_queue.create(context) for _ in range(count * context.pageable)]
        self._kept = shared, failure, queues
        self.all = [
            Station(
                queues[n].driver.handle if queues else 0,
                context.new_event(timing=False).handle,
                shared.handle + n * nbytes,
                failure.handle + n * nbytes,
            )
            for n in range(count)
        ]
        self._clear(self.all[0], nbytes * count)
        self.address = _handler.stations_at([*self.all])

    def take_report(self, number: int, prints: bool) -> bytes:
        """Give what a kernel that has ended wrote, and clear it."""
        station = self.all[number]
        if prints:
            places = Location(station.failure, 0, "host"), Location(station.shared, 0, "device")
            self._run(CopyCall(*places, self._nbytes))
        report = ctypes.string_at(station.failure, self._nbytes)
        self._clear(station, self._nbytes)
        return report

    def _clear(self, station: Station, nbytes: int) -> None:
        ctypes.memset(station.failure, 0, nbytes)
        self._run(FillCall(Location(station.shared, 0, "device"), b"\0", nbytes))

    def _run(self, call: CopyCall | FillCall) -> None:
        await_native(native_queue.service(self._context).run([call], None))


def stations_for(context: DeviceContext, report_bytes: int) -> Stations:
    return _stations(context, max(report_bytes, _REPORT_BYTES))


@functools.cache
def _stations(context: DeviceContext, nbytes: int) -> Stations:
    return Stations(context, nbytes, _STATIONS if nbytes == _REPORT_BYTES else 1)
