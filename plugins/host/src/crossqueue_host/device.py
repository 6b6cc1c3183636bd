"""The one platform, and its one device: all the processors that the process may use."""

import os
import platform
import uuid
from collections.abc import Sequence
from pathlib import Path

from crossqueue.plugin import ContextDriver, DeviceDriver, DeviceInfo, PlatformDriver, Target
from crossqueue_host import api
from crossqueue_host.context import HostContext
from crossqueue_host.handles import Registered
from crossqueue_host.target import host_target

_DLPACK_CPU = 1
_FEATURES = frozenset({"fp64", "host_memory", "shared_memory", "profiling", "pageable_memory"})


class HostPlatform(Registered, PlatformDriver):
    kind = "platform"
    name = "Host"

    def __init__(self) -> None:
        self.device = HostDevice(self, api.start())
        self.register()

    def devices(self) -> Sequence[DeviceDriver]:
        return [self.device]

    def create_context(self, devices: Sequence[DeviceDriver]) -> Sequence[ContextDriver]:
        return [HostContext(self.device)]


class HostDevice(Registered, DeviceDriver):
    kind = "device"

    def __init__(self, owner: HostPlatform, threads: int) -> None:
        name = _processor_name()
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.platform = owner
        self.info = DeviceInfo(
            name=name,
            type="cpu",
            uuid=str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{platform.node()} {name}")),
            compute_units=threads,
            memory_bytes=memory,
            max_allocation_bytes=memory,
            features=_FEATURES,
            dlpack=(_DLPACK_CPU, 0),
            dlpack_kinds=(("host", _DLPACK_CPU), ("shared", _DLPACK_CPU)),
        )
        self._context = HostContext(self)
        self.register()

    def target(self) -> Target:
        return host_target(None)

    def default_context(self) -> ContextDriver:
        return self._context


def _processor_name() -> str:
    with Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            key, _, value = line.partition(":")
            if key.strip() == "model name":
                return " ".join(value.split())
    return f"{platform.machine()} CPU"  # Arm's kernels name no model.
