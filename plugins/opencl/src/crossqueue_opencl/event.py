"""Events. OpenCL makes one with each command, so ours is a place for the latest."""

from __future__ import annotations

from ctypes import byref, c_int32, sizeof

from crossqueue.plugin import EventDriver
from crossqueue_opencl import api, header
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import ContextBase, Counted


class Event(EventDriver):
    """A `cl_event` of our own, which is 0 until it is first recorded."""

    def __init__(self, context: ContextBase) -> None:
        self.context = context
        self.handle = 0

    def renew(self, handle: int) -> None:
        earlier, self.handle = self.handle, handle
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
