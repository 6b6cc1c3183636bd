"""Platforms and their devices."""

from __future__ import annotations

import functools
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import Literal, cast

from crossqueue.plugin import (
    BackendUnavailableError,
    ContextDriver,
    DeviceDriver,
    DeviceInfo,
    DriverError,
    PlatformDriver,
    Target,
    UnsupportedError,
)
from crossqueue_opencl import api, header, memory, queue
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import DeviceBase
from crossqueue_opencl.context import Context

_SPIRV = {f"SPIR-V_1.{minor}" for minor in range(2, 7)}
_INTEL_EXTENSIONS = {
    "cl_intel_subgroups",
    "cl_intel_required_subgroup_size",
    "cl_ext_float_atomics",
}
# Without this, float32 division and square roots may be a few ULP from NumPy's. Intel's drivers
# take it without reporting the ability. One that cannot do it refuses to build.
_EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
# Without this, Intel's GPUs may address memory by unsigned 32-bit offsets from an argument, which
# large arrays and negative strides both leave.
_WIDE_OFFSETS = "-cl-intel-greater-than-4GB-buffer-required"


@functools.cache
def find_platforms() -> list[Platform]:
    """List the installed drivers. The objects are made once."""
    try:
        handles = api.list_handles(cl.clGetPlatformIDs)
    except DriverError as error:
        raise BackendUnavailableError(
            f"the OpenCL loader found no driver ({error.name}): install one for your device, and "
            "check /etc/OpenCL/vendors or OCL_ICD_VENDORS"
        ) from None
    # The loader's order follows that of a folder's entries, and lists a driver once for each.
    return sorted(map(Platform, dict.fromkeys(handles)), key=lambda platform: platform.name)


class Platform(PlatformDriver):
    """A `cl_platform_id`."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self.name = api.read_text(cl.clGetPlatformInfo, handle, header.PLATFORM_NAME)
        self.vendor = api.read_text(cl.clGetPlatformInfo, handle, header.PLATFORM_VENDOR)
        self._devices: list[Device] = []
        self._unusable: dict[str, str] = {}
        try:
            self.device_handles = api.list_handles(
                cl.clGetDeviceIDs, handle, header.DEVICE_TYPE_ALL
            )
        except DriverError as error:
            self.device_handles = []
            if error.code != header.Status.DEVICE_NOT_FOUND:
                self._unusable[f"the devices of {self.name}"] = str(error)
        for device in self.device_handles:
            try:
                self._devices.append(Device(self, device))
            except (UnsupportedError, DriverError) as error:
                name = api.read_text(cl.clGetDeviceInfo, device, header.DEVICE_NAME)
                self._unusable[f"{name} ({self.name})"] = str(error)

    def devices(self) -> Sequence[Device]:
        return self._devices

    def unusable(self) -> Mapping[str, str]:
        return self._unusable

    def create_context(self, devices: Sequence[DeviceDriver]) -> Sequence[Context]:
        properties = api.words([header.CONTEXT_PLATFORM, self.handle, 0])
        handles = api.words([device.handle for device in devices])
        handle = api.create(cl.clCreateContext, properties, len(handles), handles, None, None)
        return [Context(cast(Device, device), handle) for device in devices]


class Device(DeviceBase):
    """A `cl_device_id`. One that is of no use raises `UnsupportedError`, with the reason."""

    platform: Platform

    def __init__(self, platform: Platform, handle: int) -> None:
        self.platform = platform
        self.handle = handle
        self._extensions = set(self._text(header.DEVICE_EXTENSIONS).split())
        has_usm = memory.USM_EXTENSION in self._extensions
        found = memory.choose(platform.handle, handle, self._number, has_usm)
        lacks = {
            "it is not available": not self._number(header.DEVICE_AVAILABLE),
            "its driver takes no SPIR-V 1.2": _SPIRV.isdisjoint(
                self._text(header.DEVICE_IL_VERSION).split()
            ),
            "its memory has no addresses (SVM or Intel's USM)": found is None,
            "its addresses do not have 64 bits": self._number(header.DEVICE_ADDRESS_BITS) != 64,
            "it flushes subnormal float32 numbers to zero": not (
                self._number(header.DEVICE_SINGLE_FP_CONFIG) & header.FP_DENORM
            ),
        }
        if found is None or any(lacks.values()):
            raise UnsupportedError(
                ", and ".join(reason for reason, holds in lacks.items() if holds)
            )
        self.memory = found
        self.info = self._describe()
        self.native_calls = queue.native_calls(found)
        self._is_intels = platform.vendor.startswith("Intel")
        self.build_options = [_EXACT_DIVISION]
        if self._is_intels and self.info.type == "gpu":
            self.build_options.append(_WIDE_OFFSETS)
        self._lock = threading.Lock()
        self._context: Context | None = None

    def _bytes(self, what: int) -> bytes:
        """Give nothing for a question that is newer than the driver."""
        try:
            return api.read_bytes(cl.clGetDeviceInfo, self.handle, what)
        except DriverError as error:
            if error.code != header.Status.INVALID_VALUE:
                raise
            return b""

    def _number(self, what: int) -> int:
        return api.as_number(self._bytes(what))

    def _text(self, what: int) -> str:
        return api.as_text(self._bytes(what))

    def _describe(self) -> DeviceInfo:
        name, kinds, flags = (
            self._text(header.DEVICE_NAME),
            self.memory.kinds,
            self._number(header.DEVICE_TYPE),
        )
        features = {"profiling", "native_stream"} | {f"{x}_memory" for x in kinds - {"device"}}
        if self._number(header.DEVICE_DOUBLE_FP_CONFIG):
            features.add("fp64")
        type: Literal["cpu", "gpu", "accelerator"] = "accelerator"
        if flags & (header.DEVICE_TYPE_CPU | header.DEVICE_TYPE_GPU):
            type = "gpu" if flags & header.DEVICE_TYPE_GPU else "cpu"
        return DeviceInfo(
            name=name,
            type=type,
            uuid=str(self._uuid(name)),
            compute_units=self._number(header.DEVICE_MAX_COMPUTE_UNITS),
            memory_bytes=self._number(header.DEVICE_GLOBAL_MEM_SIZE),
            max_allocation_bytes=self._number(header.DEVICE_MAX_MEM_ALLOC_SIZE),
            driver_version=self._text(header.DRIVER_VERSION),
            features=frozenset(features),
            # DLPack's type for OpenCL stands for a `cl_mem`, so only a CPU's memory has a name.
            dlpack=(1, 0) if "pageable" in kinds else None,
            # PoCL 7.1 crashes when it is to fill memory that it did not allocate.
            fills_any_memory=False,
            kinds_without_atomics=self.memory.without_atomics,
        )

    def _uuid(self, name: str) -> uuid.UUID:
        listed = self.platform.device_handles
        if "cl_khr_device_uuid" in self._extensions and self.handle in listed:
            return uuid.UUID(bytes=self._bytes(header.DEVICE_UUID_KHR))
        place = listed.index(self.handle) if self.handle in listed else self.handle
        return uuid.uuid5(uuid.NAMESPACE_OID, f"{self.platform.name}/{name}/{place}")

    def target(self) -> Target:
        from crossqueue_opencl import target

        x, y, *_ = api.as_words(self._bytes(header.DEVICE_MAX_WORK_ITEM_SIZES))
        sizes = []
        if self._is_intels and self._extensions >= _INTEL_EXTENSIONS:
            sizes = api.as_words(self._bytes(header.DEVICE_SUB_GROUP_SIZES_INTEL))
        return target.for_device(
            self.platform.name if self.info.type == "cpu" else None,
            fp64="fp64" in self.info.features,
            max_group_size=min(self._number(header.DEVICE_MAX_WORK_GROUP_SIZE), x, y),
            max_local_bytes=self._number(header.DEVICE_LOCAL_MEM_SIZE),
            max_argument_bytes=self._number(header.DEVICE_MAX_PARAMETER_SIZE),
            intel_subgroup_sizes=sizes,
        )

    def default_context(self) -> Context:
        with self._lock:
            if self._context is None:
                (self._context,) = self.platform.create_context([self])
            return self._context

    def is_default(self, context: ContextDriver) -> bool:
        return self.has_default(context.handle)

    def has_default(self, handle: int) -> bool:
        return self._context is not None and handle == self._context.handle
