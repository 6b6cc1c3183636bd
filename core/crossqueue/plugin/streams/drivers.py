"""Contexts, queues, events, graphs and programs over a `StreamApi`."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, cast

from crossqueue.errors import ArgumentError, UnsupportedError
from crossqueue.plugin.drivers import (
    ContextDriver,
    DeviceDriver,
    EventDriver,
    GraphDriver,
    KernelDriver,
    Launch,
    Location,
    MemoryKind,
    Parameter,
    ProgramDriver,
    QueueDriver,
    check_local_bytes,
)
from crossqueue.plugin.native import LAUNCH_BUFFER, LAUNCH_BUFFER_SIZE
from crossqueue.plugin.streams.api import Allocation, HandleKind, StreamApi

if TYPE_CHECKING:
    from crossqueue.compiler.compiled import CompiledKernel

_RELAXED_CAPTURE = 2
_MAX_GRID_X = 2**32 - 1

_LaunchFunction = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, *[ctypes.c_uint] * 7, *[ctypes.c_void_p] * 3
)


class _Current:
    """Makes a context current for a `with` block. A class, as a generator costs twice as much."""

    __slots__ = ("_api", "_earlier", "_wanted")

    def __init__(self, api: StreamApi, wanted: int) -> None:
        self._api = api
        self._wanted = wanted

    def __enter__(self) -> None:
        self._earlier = self._api.get_current()
        if self._earlier != self._wanted:
            self._api.set_current(self._wanted)

    def __exit__(self, *failure: object) -> None:
        # The block may be the user's code, which can have switched to anything. Where nothing was
        # current before, each turn pops one context that it pushed and left.
        while self._api.get_current() != self._earlier:
            self._api.set_current(self._earlier)


class _OutsideCapture(_Current):
    """Also puts the thread in the relaxed capture mode."""

    __slots__ = ("_mode",)

    def __enter__(self) -> None:
        self._mode = self._api.exchange_capture_mode(_RELAXED_CAPTURE)
        try:
            super().__enter__()
        except BaseException:
            self._api.exchange_capture_mode(self._mode)
            raise

    def __exit__(self, *failure: object) -> None:
        try:
            super().__exit__()
        finally:
            self._api.exchange_capture_mode(self._mode)


class StreamContext(ContextDriver):
    """A context on one device. `current_value` is what `StreamApi.set_current` takes for it.

    A subclass adds `build` and `release`.

    api: the vendor's calls.
    native_calls: those of `api`, with `current` filled in.
    """

    def __init__(
        self, api: StreamApi, device: DeviceDriver, handle: int, current_value: int
    ) -> None:
        self.api = api
        self.device = device
        self.handle = handle
        self.current_value = current_value
        self.native_calls = dataclasses.replace(api.native_calls, current=current_value)

    def current(self) -> AbstractContextManager[object]:
        return _Current(self.api, self.current_value)

    def outside_capture(self) -> AbstractContextManager[object]:
        """Make the context current for calls that belong to no stream.

        While any thread captures in the global mode, as PyTorch does, an allocation or a query
        would fail and ruin that capture, unless the calling thread is in the relaxed mode.
        """
        return _OutsideCapture(self.api, self.current_value)

    def destroy(self, call: Callable[[int], None], handle: int) -> None:
        """Destroy one of this context's objects, unless it has gone with the context."""
        self.api._made.pop(handle, None)
        if self.is_alive():
            with self.outside_capture():
                call(handle)

    def _note(self, handle: int, kind: HandleKind) -> int:
        self.api._made[handle] = kind, self
        return handle

    def find_reachable(self, pointer: int) -> Allocation:
        """Describe the allocation that a user's pointer lies in, or refuse it."""
        found = self.api.find_allocation(pointer)
        if found is None:
            raise ArgumentError(
                f"{pointer:#x} is not memory that {self.device.platform.name} allocated or "
                "registered, so the device cannot reach it: "
                f"{self.api.second_copy() or 'copy it with queue.array()'}"
            )
        platform: Any = self.device.platform  # A `StreamPlatform`, which imports this module.
        if found.kind == "device" and not platform.can_reach(self.device, found.device):
            raise ArgumentError(
                f"the memory at {pointer:#x} is on device {found.device}, which device "
                f"{self.device.handle} cannot reach: use a queue of that device, or copy it"
            )
        return found

    def check_foreign(self, address: int, nbytes: int) -> bool:
        found = self.find_reachable(address)
        if found.end is not None and address + nbytes > found.end:
            # An allocator may map one array from many pieces, as PyTorch's expandable one does.
            self.find_reachable(address + nbytes - 1)
        # A library is linked to one runtime, which is now known to be ours.
        return True

    def prepare_thread(self) -> None:
        self.api.exchange_capture_mode(_RELAXED_CAPTURE)

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        with self.outside_capture():
            return self.api.allocate(max(nbytes, 1), kind)

    def free(self, handle: int, kind: MemoryKind) -> None:
        self.destroy(functools.partial(self.api.free, kind=kind), handle)

    def create_queue(self) -> StreamQueue:
        with self.outside_capture():
            return self.wrap_stream(self._note(self.api.create_stream(), "stream"))

    def wrap_stream(self, stream: int) -> StreamQueue:
        """Give a driver for one of this context's streams."""
        return StreamQueue(self, stream)

    def create_event(self, timing: bool) -> StreamEvent:
        with self.outside_capture():
            return StreamEvent(self, self._note(self.api.create_event(timing), "event"))

    def load_module(self, image: bytes) -> StreamProgram:
        """Load code that the driver takes as it is."""
        with self.outside_capture():
            return StreamProgram(self, self._note(self.api.load_module(image), "module"))

    def load(self, compiled: CompiledKernel) -> tuple[ProgramDriver, KernelDriver]:
        program = self.load_module(compiled.code.binary)
        try:
            kernel = program.kernel(compiled.code.entry)
            kernel.allow_local_bytes(compiled.code.geometry.local_bytes)
            return program, kernel
        except BaseException:
            program.release(owned=True)
            raise


class StreamQueue(QueueDriver):
    """A stream. A subclass says what the default streams' handles mean."""

    context: StreamContext

    def __init__(self, context: StreamContext, handle: int) -> None:
        self.context = context
        self.handle = handle
        self.native_calls = context.native_calls
        self._api = context.api

    @property
    def dlpack_stream(self) -> int | None:
        return self.handle

    def launch(self, kernel: KernelDriver, launch: Launch) -> None:
        if max(launch.grid) > _MAX_GRID_X:
            # ctypes would silently drop the high bits.
            raise ArgumentError(f"a grid of {launch.grid} blocks is past the device's limit")
        kernel.allow_local_bytes(launch.local_bytes)
        calls = self.context.native_calls
        arguments = ctypes.create_string_buffer(launch.arguments)
        size = ctypes.c_size_t(len(launch.arguments))
        extra = (ctypes.c_void_p * 5)(
            LAUNCH_BUFFER,
            ctypes.addressof(arguments),
            LAUNCH_BUFFER_SIZE,
            ctypes.addressof(size),
            calls.launch_end,
        )
        with self.context.current():
            status = _LaunchFunction(cast(int, calls.launch))(
                kernel.handle,
                *launch.grid,
                *launch.block,
                launch.local_bytes,
                self.handle,
                None,
                extra if launch.arguments else None,
            )
        if status:
            raise calls.error("launch", status)

    def copy(self, destination: Location, source: Location, nbytes: int) -> None:
        blocks = "pageable" in (destination.kind, source.kind)
        with self.context.outside_capture() if blocks else self.context.current():
            self._api.copy(destination.address, source.address, nbytes, self.handle)

    def fill(self, destination: Location, pattern: bytes, count: int) -> None:
        value = int.from_bytes(pattern, sys.byteorder)
        with self.context.current():
            self._api.fill(destination.address, value, len(pattern), count, self.handle)

    def record(self, event: EventDriver) -> None:
        with self.context.current():
            self._api.record_event(event.handle, self.handle)

    def wait_for(self, event: EventDriver) -> None:
        with self.context.current():
            self._api.wait_event(self.handle, event.handle)

    def can_wait_for(self, context: ContextDriver) -> bool:
        return isinstance(context, StreamContext) and context.api is self._api

    def is_capturing(self) -> bool:
        with self.context.current():
            return self._api.is_capturing(self.handle)

    def begin_capture(self) -> None:
        if self.handle in self._api.default_streams and not self.thread_bound:
            raise UnsupportedError(
                "the default stream cannot be recorded: record on a queue with a stream of its own"
            )
        with self.context.current():
            self._api.begin_capture(self.handle)

    def end_capture(self) -> GraphDriver:
        with self.context.outside_capture():
            graph = self._api.end_capture(self.handle)
            try:
                return StreamGraph(self.context, self._api.instantiate_graph(graph))
            finally:
                self._api.destroy_graph(graph)

    def release(self, owned: bool) -> None:
        if owned and self.handle not in self._api.default_streams:
            self.context.destroy(self._api.destroy_stream, self.handle)


class StreamEvent(EventDriver):
    """An event. The core polls it, since the vendors' waits take no timeout."""

    context: StreamContext

    def __init__(self, context: StreamContext, handle: int) -> None:
        self.context = context
        self.handle = handle

    def query(self) -> bool:
        with self.context.outside_capture():
            return self.context.api.query_event(self.handle)

    def since(self, earlier: EventDriver) -> float:
        with self.context.outside_capture():
            return self.context.api.elapsed_milliseconds(earlier.handle, self.handle) / 1000

    def release(self, owned: bool) -> None:
        if owned:
            self.context.destroy(self.context.api.destroy_event, self.handle)


class StreamGraph(GraphDriver):
    """An executable graph."""

    def __init__(self, context: StreamContext, handle: int) -> None:
        self._context = context
        self.handle = handle

    def launch(self, queue: QueueDriver) -> None:
        with self._context.current():
            self._context.api.launch_executable(self.handle, queue.handle)

    def release(self, owned: bool) -> None:
        if owned:
            self._context.destroy(self._context.api.destroy_executable, self.handle)


class StreamProgram(ProgramDriver):
    """A module."""

    context: StreamContext

    def __init__(self, context: StreamContext, handle: int) -> None:
        self.context = context
        self.handle = handle

    def kernel(self, name: str) -> StreamKernel:
        # C would read a name only as far as a null, and might find another kernel.
        if not name or "\0" in name:
            raise KeyError(name)
        with self.context.outside_capture():
            function = self.context.api.find_function(self.handle, name)
        if function is None:
            raise KeyError(name)
        return StreamKernel(self.context, function, name)

    def release(self, owned: bool) -> None:
        if owned:
            self.context.destroy(self.context.api.unload_module, self.handle)


class StreamKernel(KernelDriver):
    """A function, which lives as long as its module."""

    def __init__(self, context: StreamContext, handle: int, name: str = "") -> None:
        self.handle = handle
        self._context = context
        if not name:
            with context.outside_capture():
                name = context.api.function_name(handle)
        self.name = name
        self._allowed_local_bytes = 0

    def allow_local_bytes(self, nbytes: int) -> None:
        if nbytes <= self._allowed_local_bytes:
            return
        context = self._context
        with context.outside_capture():
            declared = context.api.function_local_bytes(self.handle)
            check_local_bytes(self, context.device, declared, nbytes)
            context.api.allow_local_bytes(self.handle, nbytes)
        self._allowed_local_bytes = nbytes

    # Only a native kernel's launch needs these.

    @functools.cached_property
    def parameters(self) -> Sequence[Parameter] | None:  # type: ignore[override]
        with self._context.outside_capture():
            return self._context.api.function_parameters(self.handle)

    @functools.cached_property
    def max_group_size(self) -> int | None:  # type: ignore[override]
        with self._context.outside_capture():
            return self._context.api.function_max_threads(self.handle)
