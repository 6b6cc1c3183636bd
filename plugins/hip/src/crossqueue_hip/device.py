"""The platform and its devices."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from rocm.bindings import hip

from crossqueue.plugin import (
    ArgumentError,
    DeviceDriver,
    DeviceInfo,
    Target,
    UnsupportedError,
)
from crossqueue.plugin.streams import HandleKind, StreamContext, StreamPlatform
from crossqueue_hip.api import HipApi, call
from crossqueue_hip.context import HipContext

_DLPACK_ROCM = 10
_DLPACK_ROCM_HOST = 11
_FEATURES = frozenset(
    {"fp64", "host_memory", "shared_memory", "profiling", "native_stream", "graphs"}
)


class HipPlatform(StreamPlatform):
    """AMD's HIP runtime."""

    handle = 0
    name = "AMD HIP"
    api: HipApi

    def __init__(self) -> None:
        self.api = HipApi()
        self._devices = [HipDevice(self, ordinal) for ordinal in range(call(hip.hipGetDeviceCount))]

    def devices(self) -> Sequence[HipDevice]:
        return self._devices

    def wrap_context(self, handle: int) -> StreamContext:
        for device in self._devices:
            if device.default_context().handle == handle:
                return device.default_context()
        raise ArgumentError(
            f"{handle:#x} is no hip context: HIP has one for each device, "
            "which hipDevicePrimaryCtxRetain gives"
        )

    def current_context(self) -> StreamContext:
        return self._devices[self.api.get_current()].default_context()

    def context_of_stream(self, stream: int) -> StreamContext:
        ordinal = self.api.find_stream(stream)
        if ordinal is None:
            raise ArgumentError(
                f"{stream:#x} is no live hip stream: it was destroyed, or is another kind of handle"
            )
        return self._devices[ordinal].default_context()

    def kind_at(self, address: int) -> HandleKind | None:
        if any(device.default_context().handle == address for device in self._devices):
            return "context"
        return None if self.api.find_stream(address) is None else "stream"


class HipDevice(DeviceDriver):
    """A GPU, whose handle is its ordinal. `arch` has its modes, as in "gfx90a:xnack-"."""

    platform: HipPlatform

    def __init__(self, platform: HipPlatform, handle: int) -> None:
        self.platform = platform
        self.handle = handle
        properties = call(hip.hipGetDeviceProperties, handle)
        self.arch: str = properties.gcnArchName
        self.info = DeviceInfo(
            name=properties.name or self.arch,
            type="gpu",
            uuid=str(uuid.UUID(bytes=properties.uuid.bytes[:16].ljust(16, b"\0"))),
            compute_units=properties.multiProcessorCount,
            memory_bytes=properties.totalGlobalMem,
            max_allocation_bytes=properties.totalGlobalMem,
            driver_version=platform.api.version,
            features=_FEATURES,
            dlpack=(_DLPACK_ROCM, handle),
            dlpack_kinds=(("host", _DLPACK_ROCM_HOST),),
        )
        self._context = HipContext(platform.api, self, self.arch)

    def target(self) -> Target:
        from crossqueue_hip.target import AmdgpuTarget

        try:
            return AmdgpuTarget(self.arch)
        except ArgumentError as failure:
            raise UnsupportedError(f"{self.info.name} cannot run kernels: {failure}") from None

    def default_context(self) -> HipContext:
        return self._context
