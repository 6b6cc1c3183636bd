"""What events, programs and queues need of their device and context, with a context's memory."""

import ctypes
from abc import abstractmethod
from collections.abc import Mapping
from ctypes import c_size_t, c_void_p

from crossqueue.plugin import (
    ArgumentError,
    ContextDriver,
    DeviceDriver,
    DriverError,
    MemoryKind,
    OutOfMemoryError,
)
from crossqueue_level_zero import api, header, loader
from crossqueue_level_zero.api import ze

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


class DeviceBase(DeviceDriver):
    """A device's facts."""

    properties: header.DeviceProperties
    compute: header.DeviceComputeProperties
    compute_groups: list[int]
    """The ordinals of the queue groups that run kernels."""
    extensions: set[bytes]
    """The names of its driver's extensions."""

    @abstractmethod
    def shares_memory_with(self, handle: int) -> bool:
        """Say whether this device may use the memory of the device with that handle."""


class ContextBase(ContextDriver):
    """A context's handle and devices, and the memory that it allocates."""

    device: DeviceBase

    def __init__(
        self, handle: int, device: DeviceBase, siblings: Mapping[int, "ContextBase"]
    ) -> None:
        self.handle = handle
        self.device = device
        self.siblings = siblings
        """The driver for each of the context's devices, this one too, by the device's handle."""

    @abstractmethod
    def ended_event(self) -> int:
        """Give an event that has ended, and stays so."""

    @abstractmethod
    def query_events(self) -> None:
        """Have the host see the end of each event of ours that has ended."""

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        info = self.device.info
        if kind != "host" and nbytes > info.max_allocation_bytes:
            raise self._too_large(nbytes)
        # An ordinary allocation must be less than this limit, not equal to it.
        relaxed = (
            nbytes >= self.device.properties.maxMemAllocSize
            and header.RELAXED_ALLOCATION_LIMITS_EXP_NAME in self.device.extensions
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
        # A library that the memory was lent to may still have commands on it, and a plain free
        # waits for none.
        if header.MEMORY_FREE_POLICIES_EXT_NAME in self.device.extensions:
            ze.zeMemFreeExt(self.handle, _BLOCKING_FREE, handle)
        else:
            ze.zeMemFree(self.handle, handle)

    def check_foreign(self, address: int, nbytes: int) -> bool:
        self.classify(address, nbytes)
        # A SYCL library's next array may be of another context, and it numbers the devices in its
        # own way.
        return False

    def reaches_shared_memory_of(self, device: DeviceDriver) -> bool:
        return self.device.shares_memory_with(device.handle)

    def classify(self, address: int, nbytes: int) -> MemoryKind:
        """Give the kind of memory that others allocated, if this device can reach all of it."""
        properties, owner = header.MemoryAllocationProperties(), c_void_p()
        ze.zeMemGetAllocProperties(self.handle, address, properties, owner)
        if properties.type not in _KINDS:
            loader.refuse_if_copied(f"the memory at {address:#x}")
            raise ArgumentError(
                f"{address:#x} is not memory of this Level Zero context: use a queue on the "
                "context that allocated it (see make_context), or copy the data through NumPy"
            )
        kind = _KINDS[properties.type]
        if kind != "host" and owner.value and not self.device.shares_memory_with(owner.value):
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
