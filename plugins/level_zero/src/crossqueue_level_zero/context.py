"""Contexts, which make queues, events and programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from crossqueue.plugin import CompiledKernel
from crossqueue_level_zero.api import ze
from crossqueue_level_zero.base import ContextBase, DeviceBase
from crossqueue_level_zero.event import Event, EventPools
from crossqueue_level_zero.program import Kernel, Program
from crossqueue_level_zero.queue import ImmediateList


class Context(ContextBase):
    """A `ze_context_handle_t`, as one of its devices sees it."""

    def __init__(self, handle: int, device: DeviceBase, siblings: Mapping[int, Context]) -> None:
        super().__init__(handle, device, siblings)
        self._events = EventPools(self)

    @classmethod
    def for_each(cls, handle: int, devices: Sequence[DeviceBase]) -> list[Context]:
        """Give a driver for each device of one context."""
        siblings: dict[int, Context] = {}
        siblings.update({device.handle: cls(handle, device, siblings) for device in devices})
        return [siblings[device.handle] for device in devices]

    def release(self, owned: bool) -> None:
        self._events.release()
        if owned:
            ze.zeContextDestroy(self.handle)

    def create_queue(self) -> ImmediateList:
        return ImmediateList.create(self, timed=False)

    def create_timed_queue(self) -> ImmediateList:
        return ImmediateList.create(self, timed=True)

    def create_event(self, timing: bool) -> Event:
        return self._events.create_event(timing)

    def ended_event(self) -> int:
        return self._events.ended_event().handle

    def query_events(self) -> None:
        self._events.query_all()

    def load(self, compiled: CompiledKernel) -> tuple[Program, Kernel]:
        program = Program.load(self, compiled)
        try:
            return program, program.kernel(compiled.code.entry)
        except BaseException:
            program.release(owned=True)
            raise

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> Program:
        return Program.build(self, code, language, options)


class DriverContext(Context):
    """The driver's own default context, which other libraries share and nobody destroys."""

    def release(self, owned: bool) -> None:
        super().release(owned=False)
