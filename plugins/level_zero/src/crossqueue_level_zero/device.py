"""Drivers, which are the platforms, and their devices."""

from __future__ import annotations

import functools
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_uint32, c_void_p
from typing import cast

from crossqueue.plugin import (
    BackendUnavailableError,
    ContextDriver,
    DeviceDriver,
    DeviceInfo,
    DriverError,
    MemoryKind,
    PlatformDriver,
    Target,
)
from crossqueue_level_zero import api, header
from crossqueue_level_zero.api import ze
from crossqueue_level_zero.base import DeviceBase
from crossqueue_level_zero.context import Context, DriverContext

_DLPACK_ONEAPI = 14
_SPIRV_1_2 = 0x1_0002
_NO_GPU_REMEDY = (
    "install Intel's GPU driver (the package libze-intel-gpu1), check that this user may open "
    "/dev/dri/renderD*, and check ZE_AFFINITY_MASK"
)


@functools.cache
def find_platforms() -> list[Platform]:
    """List the drivers that have a GPU. The objects are made once."""
    try:
        handles = api.list_drivers()
    except DriverError as error:
        raise BackendUnavailableError(
            f"Level Zero found no GPU ({error}): {_NO_GPU_REMEDY}"
        ) from None
    platforms: list[Platform] = []
    for handle in handles:
        platform = Platform(handle, first_index=sum(len(other.devices()) for other in platforms))
        if platform.devices() or platform.unusable():
            platforms.append(platform)
    if not platforms:
        raise BackendUnavailableError(f"Level Zero found no GPU: {_NO_GPU_REMEDY}")
    return platforms


class Platform(PlatformDriver):
    """A `ze_driver_handle_t`."""

    def __init__(self, handle: int, first_index: int) -> None:
        self.handle = handle
        number = api.query(ze.zeDriverGetProperties, handle, header.DriverProperties).driverVersion
        # Intel's drivers pack their major, minor and build numbers so.
        self.version = f"{number >> 24}.{number >> 16 & 0xFF}.{number & 0xFFFF}"
        self.name = f"Level Zero {self.version}"
        extensions = api.list_items(
            ze.zeDriverGetExtensionProperties, header.DriverExtensionProperties, handle
        )
        self.extensions = {extension.name for extension in extensions}
        self._devices: list[Device] = []
        self._unusable: dict[str, str] = {}
        for device in api.list_items(ze.zeDeviceGet, c_void_p, handle):
            properties = api.query(ze.zeDeviceGetProperties, device, header.DeviceProperties)
            if properties.type != header.DEVICE_TYPE_GPU:
                continue
            if fault := self._find_fault(device):
                self._unusable[properties.name.decode(errors="replace")] = fault
            else:
                self._devices.append(Device(self, device, first_index + len(self._devices)))
        self._family = [device for root in self._devices for device in root.with_descendants()]
        self.default_contexts: dict[int, Context] = {}
        """The driver's own context for each device and sub-device by its handle, if it has one."""
        if self._family and (shared := api.find_default_context(handle)):
            contexts = DriverContext.for_each(shared, self._family)
            self.default_contexts = {context.device.handle: context for context in contexts}

    def _find_fault(self, device: int) -> str | None:
        version = c_uint32()
        ze.zeDriverGetApiVersion(self.handle, version)
        if version.value < header.API_VERSION_1_2:
            return (
                f"its driver has Level Zero {version.value >> 16}.{version.value & 0xFFFF}, "
                "which is too old: install one with 1.2 or later"
            )
        modules = api.query(ze.zeDeviceGetModuleProperties, device, header.DeviceModuleProperties)
        if modules.spirvVersionSupported < _SPIRV_1_2:
            return "its driver does not take SPIR-V 1.2: install a newer one, with its compiler"
        return None

    def devices(self) -> Sequence[Device]:
        return self._devices

    def unusable(self) -> Mapping[str, str]:
        return self._unusable

    def find_device(self, handle: int) -> Device | None:
        """Look among all devices and sub-devices. A wrong handle must not reach the driver."""
        return next((device for device in self._family if device.handle == handle), None)

    def create_context(self, devices: Sequence[DeviceDriver]) -> Sequence[Context]:
        handles = api.handle_array([device.handle for device in devices])
        handle = api.create(
            ze.zeContextCreateEx, self.handle, header.ContextDesc(), len(handles), handles
        )
        return Context.for_each(handle, cast("Sequence[Device]", devices))


class Device(DeviceBase):
    """A `ze_device_handle_t`. A sub-device has no `index`."""

    platform: Platform

    def __init__(self, platform: Platform, handle: int, index: int | None) -> None:
        self.platform = platform
        self.handle = handle
        self.properties = api.query(ze.zeDeviceGetProperties, handle, header.DeviceProperties)
        self.compute = api.query(
            ze.zeDeviceGetComputeProperties, handle, header.DeviceComputeProperties
        )
        self.modules = api.query(
            ze.zeDeviceGetModuleProperties, handle, header.DeviceModuleProperties
        )
        self.compute_groups = self._find_compute_groups()
        self.extensions = platform.extensions
        self.info = self._describe(index)
        parts = api.list_items(ze.zeDeviceGetSubDevices, c_void_p, handle)
        self._parts = [Device(platform, part, None) for part in parts]
        self._lock = threading.Lock()
        self._context: Context | None = None

    def _find_compute_groups(self) -> list[int]:
        groups = api.list_items(
            ze.zeDeviceGetCommandQueueGroupProperties,
            header.CommandQueueGroupProperties,
            self.handle,
        )
        computes = header.COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
        return [n for n, group in enumerate(groups) if group.flags & computes]

    def _describe(self, index: int | None) -> DeviceInfo:
        properties = self.properties
        memories = api.list_items(
            ze.zeDeviceGetMemoryProperties, header.DeviceMemoryProperties, self.handle
        )
        memory_bytes = sum(memory.totalSize for memory in memories)
        relaxed = header.RELAXED_ALLOCATION_LIMITS_EXP_NAME in self.extensions
        access = api.query(
            ze.zeDeviceGetMemoryAccessProperties, self.handle, header.DeviceMemoryAccessProperties
        )
        capabilities: dict[MemoryKind, int] = {
            "device": access.deviceAllocCapabilities,
            "host": access.hostAllocCapabilities,
            "shared": access.sharedSingleDeviceAllocCapabilities,
        }
        usable, atomic = header.MEMORY_ACCESS_CAP_FLAG_RW, header.MEMORY_ACCESS_CAP_FLAG_ATOMIC
        features = {
            "fp64": self.modules.flags & header.DEVICE_MODULE_FLAG_FP64,
            "host_memory": capabilities["host"] & usable,
            "shared_memory": capabilities["shared"] & usable,
            "profiling": properties.timerResolution,
            "native_stream": True,
        }
        subslices = properties.numSlices * properties.numSubslicesPerSlice
        return DeviceInfo(
            name=properties.name.decode(errors="replace"),
            type="gpu",
            # The least significant byte comes first.
            uuid=str(uuid.UUID(bytes=bytes(properties.uuid)[::-1])),
            compute_units=subslices * properties.numEUsPerSubslice,
            memory_bytes=memory_bytes,
            max_allocation_bytes=max(properties.maxMemAllocSize, memory_bytes if relaxed else 0),
            driver_version=self.platform.version,
            features=frozenset(name for name, present in features.items() if present),
            dlpack=None if index is None else (_DLPACK_ONEAPI, index),
            # For a longer pattern, Intel's driver takes memory that an immediate list never frees.
            fill_widths=(1,),
            kinds_without_atomics=frozenset(
                kind for kind, flags in capabilities.items() if not flags & atomic
            ),
        )

    def target(self) -> Target:
        from crossqueue_level_zero.target import for_device

        return for_device(self.compute, fp64="fp64" in self.info.features)

    def default_context(self) -> Context:
        if shared := self.platform.default_contexts.get(self.handle):
            return shared
        with self._lock:
            if self._context is None:
                (self._context,) = self.platform.create_context([self])
            return self._context

    def is_default(self, context: ContextDriver) -> bool:
        default = self.platform.default_contexts.get(self.handle, self._context)
        return default is not None and context.handle == default.handle

    def shares_memory_with(self, handle: int) -> bool:
        """A device's memory may be used by that device and by its sub-devices."""
        owner = self.platform.find_device(handle)
        return owner is not None and self in owner.with_descendants()

    def sub_devices(self) -> Sequence[Device]:
        return self._parts

    def with_descendants(self) -> Iterator[Device]:
        """Give this device, and its sub-devices at every depth."""
        yield self
        for part in self._parts:
            yield from part.with_descendants()
