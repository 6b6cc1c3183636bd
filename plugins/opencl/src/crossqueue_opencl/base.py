"""What contexts, queues, events and programs need of each other and of their device."""

from __future__ import annotations

from crossqueue.plugin import ContextDriver, DeviceDriver, NativeCalls, Resource
from crossqueue_opencl.api import cl
from crossqueue_opencl.memory import Memory


class Counted(Resource):
    """Holds a reference of its own to an object, so others may release theirs at any time."""

    kind: str
    """As in the names of its `clRetain` and `clRelease`."""

    def hold(self, handle: int) -> None:
        getattr(cl, f"clRetain{self.kind}")(handle)
        self.handle = handle

    def release(self, owned: bool) -> None:
        for _ in range(1 + owned):
            getattr(cl, f"clRelease{self.kind}")(self.handle)


class DeviceBase(DeviceDriver):
    memory: Memory
    native_calls: NativeCalls
    build_options: list[str]
    """Those that crossqueue's own kernels need."""


class ContextBase(Counted, ContextDriver):
    kind = "Context"
    device: DeviceBase
