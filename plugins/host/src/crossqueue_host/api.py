"""Bindings to the thread pool (pool/pool.h), and the errors that its statuses stand for."""

import ctypes
import os
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from crossqueue.plugin import (
    RAN_INLINE,
    BackendUnavailableError,
    DriverError,
    NativeCalls,
    OutOfMemoryError,
)

SUCCESS = 0
NOT_READY = 1
OUT_OF_MEMORY = 2
NO_THREAD = 3
FORKED = 4
MAX_THREADS = 1024

_Handle = c_uint64
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "xqh_initialise": (c_int, c_int, c_int),
    "xqh_kernel_create": (_Handle, c_void_p, c_void_p, c_void_p, c_int, c_int),
    "xqh_library_kernel_create": (_Handle,),
    "xqh_kernel_destroy": (None, _Handle),
    "xqh_queue_create": (_Handle,),
    "xqh_queue_destroy": (None, _Handle),
    "xqh_submit": (c_int, _Handle, _Handle, c_char_p, c_size_t),
    "xqh_copy": (c_int, _Handle, c_void_p, c_void_p, c_size_t),
    "xqh_fill": (c_int, _Handle, c_void_p, c_uint32, c_size_t),
    "xqh_record": (c_int, _Handle, _Handle),
    "xqh_wait_for": (c_int, _Handle, _Handle),
    "xqh_event_create": (_Handle, c_int),
    "xqh_event_destroy": (None, _Handle),
    "xqh_query": (c_int, _Handle),
    "xqh_wait": (c_int, _Handle, c_int64),
    "xqh_event_time_ns": (c_int64, _Handle),
    "xqh_allocate": (c_void_p, c_size_t),
    "xqh_free": (None, c_void_p),
}


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(Path(__file__).with_name("_pool.abi3.so")))
    except OSError as error:
        raise BackendUnavailableError(
            f"the host backend's thread pool did not load ({error}): install crossqueue-host again"
        ) from error
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


pool = _load()


def start() -> int:
    """Size the pool, which starts no thread yet, and give the size."""
    processors = len(os.sched_getaffinity(0))
    text = os.environ.get("CROSSQUEUE_NUM_THREADS", "").strip()
    try:
        threads = int(text) if text else min(processors, MAX_THREADS)
    except ValueError:
        threads = 0
    if not 1 <= threads <= MAX_THREADS:
        raise BackendUnavailableError(
            f"CROSSQUEUE_NUM_THREADS is {text!r}: set it to a whole number from 1 to "
            f"{MAX_THREADS}, or unset it to use this process's {processors} processors"
        )
    check("initialise", pool.xqh_initialise(threads, processors))
    return threads


def error_for(call: str, status: int) -> Exception:
    """Make the exception for a status of the pool's function `xqh_<call>`."""
    if status == OUT_OF_MEMORY:
        return OutOfMemoryError(f"the host ran out of memory in xqh_{call}: free some, and retry")
    name, detail = {
        NO_THREAD: ("XQH_NO_THREAD", "no thread could start: raise the limit on threads or memory"),
        FORKED: ("XQH_FORKED", "its work was pending when this process forked: use a new queue"),
    }[status]
    return DriverError(f"xqh_{call}", name, status, detail)


def check(call: str, status: int) -> None:
    """Raise if a call failed."""
    if status not in (SUCCESS, RAN_INLINE):
        raise error_for(call, status)


def created(call: str, handle: int) -> int:
    """Give a new object's handle, or raise if there is none."""
    if not handle:
        raise error_for(call, OUT_OF_MEMORY)
    return handle


def _address(name: str) -> int:
    return ctypes.cast(getattr(pool, name), c_void_p).value or 0


NATIVE_CALLS = NativeCalls(
    launch=_address("xqh_launch"),
    copy=_address("xqh_native_copy"),
    fill8=_address("xqh_native_fill8"),
    fill16=_address("xqh_native_fill16"),
    fill32=_address("xqh_native_fill32"),
    wait_for=_address("xqh_native_wait_for"),
    record=_address("xqh_record"),
    query=_address("xqh_query"),
    wait=_address("xqh_wait"),
    not_ready=NOT_READY,
    error=error_for,
)
