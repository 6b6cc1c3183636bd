"""Contexts, which make memory, queues, events and programs."""

from __future__ import annotations

from collections.abc import Sequence

from crossqueue.plugin import CompiledKernel, DeviceDriver, MemoryKind
from crossqueue_opencl import api, header
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import ContextBase, DeviceBase
from crossqueue_opencl.event import Event
from crossqueue_opencl.memory import Svm
from crossqueue_opencl.program import Kernel, Program
from crossqueue_opencl.queue import Queue


class Context(ContextBase):
    """A `cl_context`, on one of its devices."""

    def __init__(self, device: DeviceBase, handle: int) -> None:
        self.device = device
        self.hold(handle)

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        return self.device.memory.allocate(self.handle, max(nbytes, 1), kind)

    def free(self, handle: int, kind: MemoryKind) -> None:
        self.device.memory.free(self.handle, handle)

    def reaches_shared_memory_of(self, device: DeviceDriver) -> bool:
        return isinstance(self.device.memory, Svm)

    def create_queue(self) -> Queue:
        return self._create_queue(0)

    def create_timed_queue(self) -> Queue:
        return self._create_queue(header.QUEUE_PROFILING_ENABLE)

    def _create_queue(self, properties: int) -> Queue:
        listed = api.words([header.QUEUE_PROPERTIES, properties, 0])
        create = cl.clCreateCommandQueueWithProperties
        return Queue(self, api.create(create, self.handle, self.device.handle, listed), properties)

    def create_event(self, timing: bool) -> Event:
        return Event(self)

    def load(self, compiled: CompiledKernel) -> tuple[Program, Kernel]:
        return Program.load(self, compiled)

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> Program:
        return Program.build(self, code, language, options)
