"""A device's one context."""

from collections.abc import Sequence

from rocm.bindings import hip

from crossqueue.plugin import DeviceDriver, ProgramDriver
from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_hip.api import HipApi, call
from crossqueue_hip.program import HipProgram, build_code_object, read_signatures
from crossqueue_hip.queue import HipQueue


class HipContext(StreamContext):
    """HIP's name for a device, which hipCtxCreate gives too. It lives as long as the runtime.

    So retaining it allocates nothing, and releasing it frees nothing.
    """

    def __init__(self, api: HipApi, device: DeviceDriver, arch: str) -> None:
        handle = int(call(hip.hipDevicePrimaryCtxRetain, device.handle))
        super().__init__(api, device, handle, current_value=device.handle)
        self._arch = arch

    def wrap_stream(self, stream: int) -> StreamQueue:
        return HipQueue(self, stream)

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> ProgramDriver:
        code_object = build_code_object(code, language, options, self._arch)
        signatures = read_signatures(code_object, self._arch)
        return HipProgram(self, self.load_module(code_object).handle, signatures)
