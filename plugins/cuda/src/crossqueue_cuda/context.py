"""The primary context, which other libraries share, and contexts that users made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cuda.bindings import driver

from crossqueue.plugin import ProgramDriver
from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_cuda.api import call
from crossqueue_cuda.program import build_image
from crossqueue_cuda.queue import CudaQueue

if TYPE_CHECKING:
    from crossqueue_cuda.device import CudaDevice


class CudaContext(StreamContext):
    """A context that somebody made with `cuCtxCreate`."""

    device: CudaDevice

    def __init__(self, device: CudaDevice, handle: int) -> None:
        super().__init__(device.platform.api, device, handle, current_value=handle)

    def wrap_stream(self, stream: int) -> StreamQueue:
        return CudaQueue(self, stream)

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> ProgramDriver:
        return self.load_module(build_image(code, language, options, self.device.capability))

    def release(self, owned: bool) -> None:
        if owned:
            call(driver.cuCtxDestroy, self.handle)


class PrimaryContext(CudaContext):
    """One retain of a device's primary context."""

    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device, int(call(driver.cuDevicePrimaryCtxRetain, device.handle)))

    def release(self, owned: bool) -> None:
        call(driver.cuDevicePrimaryCtxRelease, self.device.handle)
