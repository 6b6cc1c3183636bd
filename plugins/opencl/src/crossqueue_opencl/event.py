"""Events. OpenCL makes one with each command, so ours is a place for the latest."""

from __future__ import annotations

import os
import threading
import time
from ctypes import byref, c_int32, sizeof

from crossqueue.plugin import EventDriver
from crossqueue_opencl import api, header, waiters
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import ContextBase, Counted

_SPIN_SECONDS = 50e-6


class Event(EventDriver):
    """A `cl_event` of our own, which is 0 until it is first recorded."""

    _awaited: threading.Event | None = None

    def __init__(self, context: ContextBase) -> None:
        self.context = context
        self.handle = 0

    def renew(self, handle: int) -> None:
        earlier, self.handle, self._awaited = self.handle, handle, None
        if earlier:
            cl.clReleaseEvent(earlier)

    def release(self, owned: bool) -> None:
        self.renew(0)

    def query(self) -> bool:
        state, what = c_int32(), header.EVENT_COMMAND_EXECUTION_STATUS
        cl.clGetEventInfo(self.handle, what, sizeof(state), byref(state), None)
        if state.value < 0:
            raise api.failed_command(state.value)
        return state.value == 0

    def wait(self, timeout: float) -> bool | None:
        deadline = time.monotonic() + min(timeout, _SPIN_SECONDS)
        while not self.query():
            if time.monotonic() > deadline:
                break
            os.sched_yield()
        else:
            return True
        awaited = self._awaited = self._awaited or waiters.watch(self.handle)
        return awaited and awaited.wait(timeout) and self.query()

    def since(self, earlier: EventDriver) -> float:
        start, end = (
            api.read_number(cl.clGetEventProfilingInfo, each.handle, header.PROFILING_COMMAND_END)
            for each in (earlier, self)
        )
        return (end - start) / 1e9


class ForeignEvent(Counted, Event):
    kind = "Event"

    def __init__(self, context: ContextBase, handle: int) -> None:
        self.context = context
        # Until its queue is flushed, its command need not start, and no queue may wait for it.
        if queue := api.read_number(cl.clGetEventInfo, handle, header.EVENT_COMMAND_QUEUE):
            cl.clFlush(queue)
        self.hold(handle)
