"""The platform and its devices. Listing them makes no context."""

from __future__ import annotations

import functools
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from cuda.bindings import driver

from crossqueue.plugin import (
    ArgumentError,
    BackendUnavailableError,
    ContextDriver,
    DeviceDriver,
    DeviceInfo,
    DriverError,
    Target,
)
from crossqueue.plugin.streams import HandleKind, StreamContext, StreamPlatform
from crossqueue_cuda.api import CudaApi, call, error
from crossqueue_cuda.context import CudaContext, PrimaryContext
from crossqueue_cuda.toolkit import version_text

_DLPACK_CUDA = 2
_DLPACK_CUDA_HOST = 3
_DLPACK_CUDA_MANAGED = 13
_NAME_BYTES = 256


class CudaPlatform(StreamPlatform):
    """NVIDIA's driver."""

    handle = 0
    name = "NVIDIA CUDA"
    api: CudaApi

    def __init__(self) -> None:
        self.api = CudaApi()
        count = call(driver.cuDeviceGetCount)
        if count == 0:
            raise BackendUnavailableError(
                "no NVIDIA GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES"
            )
        handles = [int(call(driver.cuDeviceGet, ordinal)) for ordinal in range(count)]
        self._devices = {handle: CudaDevice(self, handle) for handle in handles}
        self._contexts: WeakValueDictionary[int, CudaContext] = WeakValueDictionary()
        self._lock = threading.Lock()

    def devices(self) -> Sequence[CudaDevice]:
        return list(self._devices.values())

    def wrap_context(self, handle: int) -> StreamContext:
        device = self._devices[_ask(self.api.device_of_context, handle, "context")]
        if device.is_primary(handle):
            return device.default_context()
        with self._lock:
            known = self._contexts.get(handle)
            # The driver gives a destroyed context's address to new ones.
            if known is None or not known.is_alive():
                known = CudaContext(self.api, device, device.capability, handle)
                self._contexts[handle] = known
            return known

    def current_context(self) -> StreamContext:
        current = self.api.get_current()
        # With none current, CUDA's runtime takes the first device too.
        return self.wrap_context(current) if current else self.devices()[0].default_context()

    def usual_context(self, device: DeviceDriver) -> ContextDriver:
        current = self.api.get_current()
        context = self.wrap_context(current) if current else None
        return context if context and context.device is device else device.default_context()

    def context_of_stream(self, stream: int) -> StreamContext:
        find = functools.partial(call, driver.cuStreamGetCtx)
        return self.wrap_context(_ask(find, stream, "stream"))

    def kind_at(self, address: int) -> HandleKind | None:
        known = self._contexts.get(address)
        is_context = (
            address == self.api.get_current()
            or (known is not None and known.is_witnessed())
            or any(device.has_retained(address) for device in self._devices.values())
        )
        return "context" if is_context else None


def _ask(function: Callable[[int], Any], handle: int, kind: str) -> int:
    """Ask the driver about a user's handle, which it may not know."""
    try:
        return int(function(handle))
    except DriverError as failure:
        if failure.fatal:
            raise
        raise ArgumentError(f"{handle:#x} is no live cuda {kind}: {failure}") from failure


class CudaDevice(DeviceDriver):
    """A GPU, whose handle is its ordinal."""

    platform: CudaPlatform

    def __init__(self, platform: CudaPlatform, handle: int) -> None:
        self.platform = platform
        self.handle = handle
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        self.capability = 10 * major + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.info = self._describe()
        self._primary: PrimaryContext | None = None
        self._lock = threading.Lock()

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, attribute, self.handle))

    def _describe(self) -> DeviceInfo:
        features = {"fp64", "host_memory", "profiling", "native_stream", "graphs"}
        # Without this, touching managed memory while any kernel runs kills the process.
        if self._attribute("CONCURRENT_MANAGED_ACCESS"):
            features.add("shared_memory")
        name = call(driver.cuDeviceGetName, _NAME_BYTES, self.handle)
        memory = call(driver.cuDeviceTotalMem, self.handle)
        return DeviceInfo(
            name=name.partition(b"\0")[0].decode(),
            type="gpu",
            uuid=str(uuid.UUID(bytes=call(driver.cuDeviceGetUuid, self.handle).bytes)),
            compute_units=self._attribute("MULTIPROCESSOR_COUNT"),
            memory_bytes=memory,
            max_allocation_bytes=memory,
            driver_version=version_text(self.platform.api.version),
            features=frozenset(features),
            dlpack=(_DLPACK_CUDA, self.handle),
            dlpack_kinds=(("host", _DLPACK_CUDA_HOST), ("shared", _DLPACK_CUDA_MANAGED)),
        )

    def target(self) -> Target:
        from crossqueue_cuda.target import PtxTarget

        target = PtxTarget.for_capability(*divmod(self.capability, 10))
        # A device may be newer than the architecture that its code is for.
        most = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        target.max_local_bytes = max(most, target.max_declared_local_bytes)
        target.processors = self._attribute("MULTIPROCESSOR_COUNT")
        target.has_warpgroups = self.capability == 90
        return target

    def default_context(self) -> PrimaryContext:
        with self._lock:
            if self._primary is None:
                self._primary = PrimaryContext(self.platform.api, self, self.capability)
            return self._primary

    def is_default(self, context: ContextDriver) -> bool:
        return context is self._primary

    def has_retained(self, context: int) -> bool:
        return self._primary is not None and context == self._primary.handle

    def is_primary(self, context: int) -> bool:
        """Say whether a context is the primary one, without bringing that one to life."""
        if self._primary is not None:
            return context == self._primary.handle
        status, _, active = driver.cuDevicePrimaryCtxGetState(self.handle)
        if status:
            raise error("cuDevicePrimaryCtxGetState", status)
        if not active:
            return False
        primary = int(call(driver.cuDevicePrimaryCtxRetain, self.handle))
        call(driver.cuDevicePrimaryCtxRelease, self.handle)
        return context == primary
