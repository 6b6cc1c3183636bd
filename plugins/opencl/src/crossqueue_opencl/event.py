"""Events. OpenCL makes one with each command, so ours is a place for the latest."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from _thread import LockType
from ctypes import byref, c_int32, sizeof

from crossqueue.plugin import DriverError, EventDriver
from crossqueue_opencl import api, header, waiters
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import ContextBase, Counted

_SPIN_SECONDS = 50e-6

_unfinished: set[ForeignEvent] = set()
"""Others' events, until they are seen to have ended well."""
_lock = threading.Lock()


class Event(EventDriver):
    """A `cl_event` of our own, which is 0 until it is first recorded."""

    _running: LockType | None = None

    def __init__(self, context: ContextBase) -> None:
        self.context = context
        self.handle = 0

    def renew(self, handle: int) -> None:
        earlier, self.handle, self._running = self.handle, handle, None
        if earlier:
            cl.clReleaseEvent(earlier)

    def release(self, owned: bool) -> None:
        self.renew(0)

    def state(self) -> int:
        state, what = c_int32(), header.EVENT_COMMAND_EXECUTION_STATUS
        cl.clGetEventInfo(self.handle, what, sizeof(state), byref(state), None)
        return state.value

    def has_ended(self) -> bool:
        if (state := self.state()) < 0:
            raise api.failed_command(state)
        return state == header.COMPLETE

    def query(self) -> bool:
        if not self.has_ended():
            return False
        # A driver may run the commands that follow a failed event, and say nothing.
        with _lock:
            for other in list(_unfinished):
                if other.context.handle == self.context.handle and other.has_ended():
                    _unfinished.discard(other)
        return True

    def wait(self, timeout: float) -> bool | None:
        deadline = time.monotonic() + min(timeout, _SPIN_SECONDS)
        while not self.has_ended():
            if time.monotonic() > deadline:
                running = self._running = self._running or waiters.watch(self.handle)
                if running is None:
                    return None
                if running.acquire(timeout=timeout):
                    running.release()
                break
            os.sched_yield()
        return self.query()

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
        self.hold(handle)
        _unfinished.add(self)
        # Until its queue is flushed, its command need not start, and no queue may wait for it.
        if self.state() == header.QUEUED:
            with contextlib.suppress(DriverError):  # The release of a queue flushes it too.
                cl.clFlush(api.read_number(cl.clGetEventInfo, handle, header.EVENT_COMMAND_QUEUE))

    def release(self, owned: bool) -> None:
        with _lock:
            _unfinished.discard(self)
        super().release(owned)
