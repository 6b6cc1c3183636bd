"""Threads that make the driver's own wait, which nothing can interrupt, for threads that must be.

To poll instead would take a processor from a CPU's work. Intel's runtime even leaves one out, and
has the thread that waits take its place.
"""

import _thread
import contextlib
import queue
import threading

from crossqueue.plugin import DriverError
from crossqueue_opencl import api
from crossqueue_opencl.api import cl

_LINGER_SECONDS = 1.0

_requests: queue.SimpleQueue[tuple[int, threading.Event]] = queue.SimpleQueue()
_idle = threading.Semaphore(0)


def watch(handle: int) -> threading.Event | None:
    """Give a flag that is set when a `cl_event` has ended, or None if no thread can start."""
    if not _idle.acquire(blocking=False):
        try:
            _thread.start_new_thread(_serve, ())  # Python's exit does not wait for such a thread.
        except RuntimeError:
            return None
    cl.clRetainEvent(handle)
    _requests.put((handle, ended := threading.Event()))
    return ended


def _serve() -> None:
    while True:
        try:
            handle, ended = _requests.get(timeout=_LINGER_SECONDS)
        except queue.Empty:
            if _idle.acquire(blocking=False):
                return
            continue
        with contextlib.suppress(DriverError):  # The event's state tells of a failure.
            cl.clWaitForEvents(1, api.words([handle]))
        cl.clReleaseEvent(handle)
        _idle.release()
        ended.set()
