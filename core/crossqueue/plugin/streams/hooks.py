"""The hooks that cross the native boundary, with every check that is safe to make on a handle."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

from crossqueue.errors import ArgumentError, BackendMismatchError
from crossqueue.plugin.drivers import (
    ContextDriver,
    DeviceDriver,
    EventDriver,
    KernelDriver,
    MemoryKind,
    PlatformDriver,
    ProgramDriver,
    QueueDriver,
    Resource,
)
from crossqueue.plugin.hookspecs import Handle, InteropHandles, hookimpl
from crossqueue.plugin.process import read_memory
from crossqueue.plugin.streams.api import HandleKind, StreamApi
from crossqueue.plugin.streams.drivers import (
    StreamContext,
    StreamEvent,
    StreamKernel,
    StreamProgram,
)

_LOWEST_ADDRESS = 4096
_ADDRESS_END = 2**56

_KINDS: dict[type, HandleKind] = {
    PlatformDriver: "platform",
    DeviceDriver: "device",
    ContextDriver: "context",
    QueueDriver: "stream",
    EventDriver: "event",
    ProgramDriver: "module",
    KernelDriver: "function",
}


class _KnownHandle(int):
    """What `get_native` gives: an int that remembers its backend and its kind."""

    backend: str
    kind: HandleKind


class StreamPlatform(PlatformDriver):
    """The one platform of a stream API, which also knows what belongs to which context.

    api: the vendor's calls.
    """

    api: StreamApi

    @abstractmethod
    def devices(self) -> Sequence[DeviceDriver]:
        """List the devices: the same objects at each call."""

    @abstractmethod
    def wrap_context(self, handle: int) -> StreamContext:
        """Give a driver for a context. A primary one is its device's `default_context()`."""

    @abstractmethod
    def current_context(self) -> StreamContext:
        """Give the context that the vendor's runtime would use on this thread."""

    def usual_context(self, device: DeviceDriver) -> ContextDriver:
        """Give the context in which other libraries would use a device on this thread."""
        return device.default_context()

    @abstractmethod
    def context_of_stream(self, stream: int) -> StreamContext:
        """Give the context of a stream that is not one of the default streams."""

    def can_reach(self, device: DeviceDriver, owner: int) -> bool:
        """Say whether kernels on a device can use the device memory of the one named `owner`."""
        return device.handle == owner

    def kind_at(self, address: int) -> HandleKind | None:
        """Tell the kind of somebody's handle, where that needs no call that would follow it."""
        return None


class StreamPlugin(ABC):
    """A plugin object. A subclass adds `describe_backend`, `get_target` and `open_platform`."""

    @abstractmethod
    def open_platform(self) -> StreamPlatform:
        """Load the vendor's library, or raise `BackendUnavailableError`."""

    @functools.cached_property
    def _platform(self) -> StreamPlatform:
        return self.open_platform()

    @hookimpl
    def get_platforms(self) -> Sequence[PlatformDriver]:
        return [self._platform]

    @hookimpl
    def make_platform(self, handle: Handle) -> PlatformDriver:
        self._check_kind(handle, "platform")
        if handle.value != self._platform.handle:
            raise ArgumentError(
                f"{self._platform.name} is one platform, whose handle is {self._platform.handle}, "
                f"not {handle.value}"
            )
        return self._platform

    @hookimpl
    def make_device(self, handle: Handle) -> DeviceDriver:
        self._check_kind(handle, "device")
        devices = {device.handle: device for device in self._platform.devices()}
        if handle.value not in devices:
            raise ArgumentError(
                f"{self._platform.name} has no device {handle.value}: "
                f"its devices are {', '.join(map(str, devices))}"
            )
        return devices[handle.value]

    @hookimpl
    def make_context(
        self, handle: Handle, devices: Sequence[DeviceDriver] | None
    ) -> Sequence[ContextDriver]:
        context = self._platform.wrap_context(self._address(handle, "context"))
        given = [device.handle for device in devices or [context.device]]
        if given != [context.device.handle]:
            raise ArgumentError(
                f"the context {handle.value:#x} is on device {context.device.handle} alone, "
                f"not on {given}: leave `devices` out"
            )
        return [context]

    @hookimpl
    def make_queue(
        self, handle: Handle, context: ContextDriver | None, device: DeviceDriver | None
    ) -> QueueDriver:
        platform = self._platform
        if handle.value in platform.api.default_streams:
            self._check_kind(handle, "stream")
            self._check_runtime(handle, "stream")
            if context is None and device is not None:
                context = platform.usual_context(device)
            return self._given_or_current(context).wrap_stream(handle.value)

        own = platform.context_of_stream(self._address(handle, "stream"))
        if device is not None and device.handle != own.device.handle:
            raise ArgumentError(
                f"the stream {handle.value:#x} is on device {own.device.handle}, "
                f"not on device {device.handle}: leave `device` out"
            )
        if context is not None and context.handle == own.handle:
            own = cast(StreamContext, context)
        elif context is not None:
            raise ArgumentError(
                f"the stream {handle.value:#x} belongs to the context {own.handle:#x} on device "
                f"{own.device.handle}, not to the context {context.handle:#x}: give its own "
                "context, or none"
            )
        return own.wrap_stream(handle.value)

    @hookimpl
    def make_event(self, handle: Handle, context: ContextDriver | None) -> EventDriver:
        event = self._address(handle, "event")
        return StreamEvent(self._context_of(event, context), event)

    @hookimpl
    def make_program(self, handle: Handle, context: ContextDriver | None) -> ProgramDriver:
        module = self._address(handle, "module")
        return StreamProgram(self._context_of(module, context), module)

    @hookimpl
    def make_kernel(self, handle: Handle, program: ProgramDriver) -> KernelDriver:
        function = self._address(handle, "function")
        context = cast(StreamContext, program.context)
        with context.outside_capture():
            module = context.api.function_module(function)
        if module not in (None, program.handle):
            raise ArgumentError(
                f"the function {function:#x} belongs to the module {module:#x}, "
                f"not to the program {program.handle:#x}: give its own program"
            )
        return StreamKernel(context, function)

    @hookimpl
    def make_memory(self, handle: Handle, nbytes: int, context: ContextDriver) -> MemoryKind:
        self._check_kind(handle, "pointer")
        pointer = handle.value
        if not 0 < pointer < _ADDRESS_END:
            raise ArgumentError(f"the pointer {pointer:#x} is null or no address")
        found = cast(StreamContext, context).find_reachable(pointer)
        if found.end is not None and pointer + nbytes > found.end:
            raise ArgumentError(
                f"the array needs {nbytes} bytes at {pointer:#x}, but the allocation ends after "
                f"{found.end - pointer}: check the shape and the dtype"
            )
        return found.kind

    @hookimpl
    def get_native(self, driver: PlatformDriver | DeviceDriver | Resource) -> int:
        kind = next(kind for base, kind in _KINDS.items() if isinstance(driver, base))
        return self._known(driver.handle, kind)

    @hookimpl
    def make_interop_handle(self, queue: QueueDriver) -> InteropHandles:
        return InteropHandles(
            queue=self._known(queue.handle, "stream"),
            device=self._known(queue.context.device.handle, "device"),
            context=self._known(queue.context.handle, "context"),
        )

    def _known(self, value: int, kind: HandleKind) -> int:
        handle = _KnownHandle(value)
        handle.backend = self._platform.api.backend
        handle.kind = kind
        return handle

    def _given_or_current(self, context: ContextDriver | None) -> StreamContext:
        if context is None:
            return self._platform.current_context()
        return cast(StreamContext, context)

    def _made(self, address: int) -> tuple[HandleKind, StreamContext] | None:
        made = self._platform.api._made.get(address)
        return made if made is not None and made[1].is_alive() else None

    def _context_of(self, address: int, given: ContextDriver | None) -> StreamContext:
        """Give the context of an event or a module. It is known only if crossqueue made them."""
        made = self._made(address)
        if made is None:
            return self._given_or_current(given)
        kind, own = made
        if given is not None and given.handle != own.handle:
            raise ArgumentError(
                f"the {kind} {address:#x} belongs to the context {own.handle:#x} on device "
                f"{own.device.handle}, not to the context {given.handle:#x}: give its own "
                "context, or none"
            )
        return own if given is None else cast(StreamContext, given)

    def _check_runtime(self, handle: Handle, wanted: HandleKind) -> None:
        """Refuse a bare number, if it may come from another copy of the vendor's library."""
        api = self._platform.api
        source = handle.source
        if isinstance(source, _KnownHandle) or api.kind_of(source) or self._made(handle.value):
            return
        if (cause := api.second_copy()) is not None:
            raise ArgumentError(
                f"the {api.backend} {wanted} {handle.value:#x} may be another runtime's: {cause}"
            )

    def _check_kind(self, handle: Handle, wanted: HandleKind) -> None:
        api = self._platform.api
        source = handle.source
        if isinstance(source, _KnownHandle) and source.backend != api.backend:
            raise BackendMismatchError(
                f"the {source.kind} {handle.value:#x} is a handle of the {source.backend} backend, "
                f"not of {api.backend}"
            )
        kind = source.kind if isinstance(source, _KnownHandle) else api.kind_of(source)
        _expect(api, handle.value, wanted, kind)

    def _address(self, handle: Handle, wanted: HandleKind) -> int:
        """Refuse what cannot be an object's address, since the driver follows it unchecked."""
        self._check_kind(handle, wanted)
        api = self._platform.api
        value = handle.value
        if value == 0:
            raise ArgumentError(f"the {api.backend} {wanted} handle is null")
        if not _LOWEST_ADDRESS <= value < _ADDRESS_END or value % 8:
            raise ArgumentError(f"{value:#x} is no {api.backend} {wanted} handle: it is no address")
        found = api.find_allocation(value)
        if found is not None and found.kind == "device":
            raise ArgumentError(
                f"{value:#x} is no {api.backend} {wanted} handle: it points to device memory"
            )
        made = self._made(value)
        if made is None and read_memory(value, 1) is None:
            raise ArgumentError(
                f"{value:#x} is no {api.backend} {wanted} handle: nothing is at that address"
            )
        self._check_runtime(handle, wanted)
        _expect(api, value, wanted, made[0] if made else self._platform.kind_at(value))
        return value


def _expect(api: StreamApi, value: int, wanted: HandleKind, kind: HandleKind | None) -> None:
    if kind not in (None, wanted):
        raise ArgumentError(
            f"a {api.backend} {wanted} handle is needed, but {value:#x} is of the "
            f"wrong kind: {kind}"
        )
