"""Contexts, and the memory that they allocate."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_size_t, c_void_p
from typing import TYPE_CHECKING

from crossqueue.plugin import (
    ArgumentError,
    CompiledKernel,
    ContextDriver,
    DriverError,
    Location,
    MemoryKind,
    OutOfMemoryError,
)
from crossqueue_level_zero import api, header
from crossqueue_level_zero.api import ze
from crossqueue_level_zero.event import Event, EventPools
from crossqueue_level_zero.program import Kernel, Program
from crossqueue_level_zero.queue import ImmediateList

if TYPE_CHECKING:
    from crossqueue_level_zero.device import Device

_ALIGNMENT = 64
_KINDS: dict[int, MemoryKind] = {
    header.MEMORY_TYPE_HOST: "host",
    header.MEMORY_TYPE_DEVICE: "device",
    header.MEMORY_TYPE_SHARED: "shared",
}
_RELAXED_LIMITS = header.RelaxedAllocationLimitsExpDesc(
    flags=header.RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
)
_BLOCKING_FREE = header.MemoryFreeExtDesc(
    freePolicy=header.DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE
)


class Context(ContextDriver):
    """A `ze_context_handle_t`, as one of its devices sees it."""

    device: Device

    def __init__(self, handle: int, device: Device, siblings: dict[int, Context]) -> None:
        self.handle = handle
        self.device = device
        self.siblings = siblings
        """The driver for each of the context's devices, this one too, by the device's handle."""
        self._events = EventPools(self)
        self._allocated: set[int] = set()

    @classmethod
    def for_each(cls, handle: int, devices: Sequence[Device]) -> list[Context]:
        """Give a driver for each device of one context."""
        siblings: dict[int, Context] = {}
        siblings.update({device.handle: cls(handle, device, siblings) for device in devices})
        return [siblings[device.handle] for device in devices]

    def release(self, owned: bool) -> None:
        self._events.release()
        if owned:
            ze.zeContextDestroy(self.handle)

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        address = self._allocate(nbytes, kind)
        self._allocated.add(address)
        return address

    def _allocate(self, nbytes: int, kind: MemoryKind) -> int:
        info = self.device.info
        if kind != "host" and nbytes > info.max_allocation_bytes:
            raise self._too_large(nbytes)
        # An ordinary allocation must be less than this limit, not equal to it.
        relaxed = (
            nbytes >= self.device.properties.maxMemAllocSize
            and header.RELAXED_ALLOCATION_LIMITS_EXP_NAME in self.device.platform.extensions
        )
        extension = ctypes.addressof(_RELAXED_LIMITS) if relaxed else None
        size = (max(nbytes, 1), _ALIGNMENT)
        try:
            if kind == "host":
                on_host = header.HostMemAllocDesc(pNext=extension)
                return api.create(ze.zeMemAllocHost, self.handle, on_host, *size)
            on_device = header.DeviceMemAllocDesc(pNext=extension)
            if kind == "shared":
                both = (on_device, header.HostMemAllocDesc())
                return api.create(
                    ze.zeMemAllocShared, self.handle, *both, *size, self.device.handle
                )
            return api.create(
                ze.zeMemAllocDevice, self.handle, on_device, *size, self.device.handle
            )
        except DriverError as error:
            if error.code == header.Result.ERROR_UNSUPPORTED_SIZE:
                raise self._too_large(nbytes) from error
            raise

    def _too_large(self, nbytes: int) -> OutOfMemoryError:
        info = self.device.info
        return OutOfMemoryError(
            f"{info.name} refuses {nbytes:,} bytes in one allocation, where its limit is "
            f"{info.max_allocation_bytes:,}: split the data into smaller arrays"
        )

    def free(self, handle: int, kind: MemoryKind) -> None:
        self._allocated.discard(handle)
        # A library that the memory was lent to may still have commands on it, and a plain free
        # waits for none.
        if header.MEMORY_FREE_POLICIES_EXT_NAME in self.device.platform.extensions:
            ze.zeMemFreeExt(self.handle, _BLOCKING_FREE, handle)
        else:
            ze.zeMemFree(self.handle, handle)

    def check_foreign(self, *locations: Location) -> None:
        """Refuse others' memory that this device cannot reach, which a command would fault on.

        DLPack names no context, and each library numbers the devices in its own way.
        """
        for handle, _, kind in locations:
            if kind == "device" and handle and handle not in self._allocated:
                self.classify(handle, 0)

    def classify(self, address: int, nbytes: int) -> MemoryKind:
        """Give the kind of memory that others allocated, if this device can reach all of it."""
        properties, owner = header.MemoryAllocationProperties(), c_void_p()
        ze.zeMemGetAllocProperties(self.handle, address, properties, owner)
        if properties.type not in _KINDS:
            raise ArgumentError(
                f"{address:#x} is not memory of this Level Zero context: use a queue on the "
                "context that allocated it (see make_context), or copy the data through NumPy"
            )
        kind = _KINDS[properties.type]
        if kind != "host" and owner.value and not self._shares_memory_with(owner.value):
            raise ArgumentError(
                f"the {kind} memory at {address:#x} belongs to another device than "
                f"{self.device.info.name}: use a queue on that device"
            )
        base, size = c_void_p(), c_size_t()
        ze.zeMemGetAddressRange(self.handle, address, base, size)
        available = (base.value or 0) + size.value - address
        if nbytes > available:
            raise ArgumentError(
                f"the array needs {nbytes:,} bytes at {address:#x}, but its allocation ends after "
                f"{available:,}: check the shape and the dtype"
            )
        return kind

    def _shares_memory_with(self, handle: int) -> bool:
        """A device's memory may be used by that device and by its sub-devices."""
        owner = self.device.platform.find_device(handle)
        return owner is not None and self.device in owner.with_descendants()

    def create_queue(self) -> ImmediateList:
        return ImmediateList.create(self)

    def create_event(self, timing: bool) -> Event:
        return self._events.create_event(timing)

    def load(self, compiled: CompiledKernel) -> tuple[Program, Kernel]:
        program = Program.load(self, compiled)
        try:
            return program, program.kernel(compiled.code.entry)
        except BaseException:
            program.release(owned=True)
            raise

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> Program:
        return Program.build(self, code, language, options)
