"""A device's one context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rocm.bindings import hip

from crossqueue.plugin import ProgramDriver
from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_hip.api import call
from crossqueue_hip.program import HipProgram, build_code_object, read_signatures
from crossqueue_hip.queue import HipQueue

if TYPE_CHECKING:
    from crossqueue_hip.device import HipDevice


class HipContext(StreamContext):
    """HIP's name for a device, which hipCtxCreate gives too. It lives as long as the runtime.

    So retaining it allocates nothing, and releasing it frees nothing.
    """

    device: HipDevice

    def __init__(self, device: HipDevice) -> None:
        handle = int(call(hip.hipDevicePrimaryCtxRetain, device.handle))
        super().__init__(device.platform.api, device, handle, current_value=device.handle)

    def wrap_stream(self, stream: int) -> StreamQueue:
        return HipQueue(self, stream)

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> ProgramDriver:
        code_object = build_code_object(code, language, options, self.device.arch)
        signatures = read_signatures(code_object, self.device.arch)
        with self.outside_capture():
            return HipProgram(self, self.api.load_module(code_object), signatures)
