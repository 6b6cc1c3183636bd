"""Contexts. All of them share one address space and one pool, so a context only groups objects."""

from collections.abc import Sequence

from crossqueue.plugin import (
    CompiledKernel,
    ContextDriver,
    DeviceDriver,
    EventDriver,
    KernelDriver,
    MemoryKind,
    OutOfMemoryError,
    ProgramDriver,
    QueueDriver,
)
from crossqueue_host.api import pool
from crossqueue_host.handles import Registered
from crossqueue_host.library import LibraryProgram
from crossqueue_host.program import CompiledProgram
from crossqueue_host.queue import HostEvent, HostQueue


class HostContext(Registered, ContextDriver):
    kind = "context"

    def __init__(self, device: DeviceDriver) -> None:
        self.device = device
        self.register()

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        # Linux may promise more than it has, and kill the process when the pages are touched.
        limit = self.device.info.max_allocation_bytes
        address: int | None = pool.xqh_allocate(nbytes) if nbytes <= limit else None
        if address is None:
            raise OutOfMemoryError(
                f"the host cannot allocate {nbytes:,} bytes (it has {limit:,} in all): "
                "use smaller arrays, or free some"
            )
        return address

    def free(self, handle: int, kind: MemoryKind) -> None:
        pool.xqh_free(handle)

    def create_queue(self) -> QueueDriver:
        return HostQueue(self)

    def create_event(self, timing: bool) -> EventDriver:
        return HostEvent(self, timing)

    def load(self, compiled: CompiledKernel) -> tuple[ProgramDriver, KernelDriver]:
        program = CompiledProgram(self, compiled)
        return program, program.kernel(compiled.code.entry)

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> ProgramDriver:
        return LibraryProgram(self, code, language, options)
