"""Threads that make the driver's own wait, which nothing can interrupt, for threads that must be.

To poll instead would take a processor from a CPU's work. Intel's runtime even leaves one out, and
has the thread that waits take its place. Ctrl-C may land anywhere in `watch`, so that only uses
what is atomic, and only these threads count themselves.
"""

import _thread
import contextlib
import queue

from crossqueue.plugin import DriverError
from crossqueue_opencl import api
from crossqueue_opencl.api import cl

_LINGER_SECONDS = 1.0

_requests: queue.SimpleQueue[tuple[int, _thread.LockType]] = queue.SimpleQueue()
_idle: set[int] = set()


def watch(handle: int) -> _thread.LockType | None:
    """Give a lock that is released when a `cl_event` has ended, or None if no thread can start."""
    running = _thread.allocate_lock()
    running.acquire()
    cl.clRetainEvent(handle)
    _requests.put((handle, running))
    return running if _see_to_requests() else None


def _see_to_requests() -> bool:
    try:
        if not (_requests.empty() or _idle):
            _thread.start_new_thread(_serve, ())  # Python's exit does not wait for such a thread.
    except RuntimeError:
        return False
    return True


def _serve() -> None:
    me = _thread.get_ident()
    _idle.add(me)
    while True:
        try:
            handle, running = _requests.get(timeout=_LINGER_SECONDS)
        except queue.Empty:
            return
        finally:
            _idle.discard(me)
            _see_to_requests()
        with contextlib.suppress(DriverError):  # The event's state tells of a failure.
            cl.clWaitForEvents(1, api.words([handle]))
        cl.clReleaseEvent(handle)
        _idle.add(me)
        running.release()
