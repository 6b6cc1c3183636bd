"""A C mutex that keeps a reset of an event apart from a query by a thread that does not own it.

Intel's driver would otherwise remember the event's last end as its next one. The core's launch path
resets events with no Python, so it cannot take a lock of Python's.
"""

import contextlib
import ctypes
from collections.abc import Iterator

from crossqueue.plugin import Call

_PTHREAD_MUTEX_ERRORCHECK = 2

_c = ctypes.CDLL(None)
_mutex = (ctypes.c_uint64 * 8)()
_attributes = ctypes.c_uint64()
_c.pthread_mutexattr_init(ctypes.byref(_attributes))
_c.pthread_mutexattr_settype(ctypes.byref(_attributes), _PTHREAD_MUTEX_ERRORCHECK)
_c.pthread_mutex_init(_mutex, ctypes.byref(_attributes))

LOCK, UNLOCK = (
    Call(ctypes.cast(function, ctypes.c_void_p).value or 0, ctypes.addressof(_mutex))
    for function in (_c.pthread_mutex_lock, _c.pthread_mutex_unlock)
)


def unlock() -> None:
    """Let go of the mutex, if this thread has it."""
    _c.pthread_mutex_unlock(_mutex)


@contextlib.contextmanager
def locked() -> Iterator[None]:
    try:
        _c.pthread_mutex_lock(_mutex)
        yield
    finally:
        unlock()
