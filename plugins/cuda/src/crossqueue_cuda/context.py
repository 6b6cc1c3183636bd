"""The primary context, which other libraries share, and contexts that users made."""

import importlib.util
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from cuda.bindings import driver

from crossqueue.plugin import CompiledKernel, DeviceDriver, DriverError, KernelDriver, ProgramDriver
from crossqueue.plugin.routines import Routine
from crossqueue.plugin.streams import StreamContext, StreamQueue
from crossqueue_cuda.api import CudaApi, call
from crossqueue_cuda.program import CudaProgram, build_image
from crossqueue_cuda.queue import CudaQueue


class CudaContext(StreamContext):
    """A context that somebody made with `cuCtxCreate`, and may destroy at any time.

    Any use of a destroyed context's handle is undefined, but any pointer may be asked about. So
    before anything else is made in the context, one byte is allocated as a witness.
    """

    api: CudaApi

    def __init__(self, api: CudaApi, device: DeviceDriver, capability: int, handle: int) -> None:
        super().__init__(api, device, handle, current_value=handle)
        self._capability = capability
        self._witness: tuple[int, int] | None = None
        """Its address, and its allocation's number."""
        self._lock = threading.Lock()
        self._closers: list[Callable[[], None]] = []

    def outside_capture(self) -> AbstractContextManager[object]:
        if self._witness is None:
            with super().outside_capture(), self._lock:
                if self._witness is None:
                    address = self.api.allocate(1, "device")
                    self._witness = address, self.api.allocation_id(address)
        return super().outside_capture()

    def is_alive(self) -> bool:
        witness = self._witness
        try:
            return witness is None or self.api.allocation_id(witness[0]) == witness[1]
        except DriverError:
            # The device has faulted, which the next call will report.
            return True

    def is_witnessed(self) -> bool:
        """Say whether the context is known to live. Without a witness, that is only assumed."""
        return self._witness is not None and self.is_alive()

    def wrap_stream(self, stream: int) -> StreamQueue:
        return CudaQueue(self, stream)

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> ProgramDriver:
        image = build_image(code, language, options, self._capability, self.api.version)
        return CudaProgram(self, self.load_module(image.binary).handle, image.ptx)

    def load(self, compiled: CompiledKernel) -> tuple[ProgramDriver, KernelDriver]:
        program, kernel = super().load(compiled)
        if compiled.code.derived:
            from crossqueue_cuda.tensor_maps import MappedKernel

            kernel = MappedKernel(self, kernel, compiled.code)
        return program, kernel

    def routines(self) -> Mapping[str, Routine]:
        if importlib.util.find_spec("nvmath") is None:
            return {}
        from crossqueue_cuda.libraries.catalogue import Catalogue

        catalogue = Catalogue(self, self.api.version)
        self._closers.append(catalogue.close)
        return catalogue

    def _close_libraries(self) -> None:
        while self._closers:
            self._closers.pop()()

    def release(self, owned: bool) -> None:
        if not self.is_alive():
            return
        self._close_libraries()
        if owned:
            call(driver.cuCtxDestroy, self.handle)
        elif self._witness is not None:
            with super().outside_capture(), self._lock:
                (address, _), self._witness = self._witness, None
                self.api.free(address, "device")


class PrimaryContext(CudaContext):
    """One retain of a device's primary context, which lasts until the process exits."""

    def __init__(self, api: CudaApi, device: DeviceDriver, capability: int) -> None:
        handle = int(call(driver.cuDevicePrimaryCtxRetain, device.handle))
        super().__init__(api, device, capability, handle)

    def release(self, owned: bool) -> None:
        self._close_libraries()
        call(driver.cuDevicePrimaryCtxRelease, self.device.handle)
