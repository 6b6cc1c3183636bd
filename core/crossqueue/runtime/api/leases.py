"""When a buffer's data goes back to the memory that it was made over."""

from __future__ import annotations

import gc
import sys
import threading
import warnings
from collections.abc import Callable
from typing import TypeVar, cast

from crossqueue.errors import Error
from crossqueue.runtime import _native
from crossqueue.runtime._native import Mode, View
from crossqueue.runtime.resources import footprints, foreign
from crossqueue.runtime.resources.buffer_state import BufferState, open_buffers
from crossqueue.runtime.scheduling import ordering, waiting
from crossqueue.runtime.scheduling.host_access import HostAccess, is_lent, pending_for_host

_V = TypeVar("_V", bound=View)


class Lease:
    """The user's hold on a buffer, which its parts and accessors share, and its commands do not."""

    __slots__ = ("_state",)

    def __init__(self, state: BufferState) -> None:
        self._state = state
        if _native.note_collection not in gc.callbacks:
            gc.callbacks.append(_native.note_collection)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        state = self._state
        if is_finalizing() or not state.owes_write_back():
            return
        try:
            reason = _reason_not_to_wait()
            if reason is None:
                write_back(state)
                return
        except Error as error:
            reason = f"and that failed ({error})"
        state.last_read = _native.tick()
        warnings.warn(
            f"a Buffer with writes that nobody had read was dropped {reason}, so its array may "
            "not have them: close it, or use it in a `with` block",
            RuntimeWarning,
            stacklevel=2,
        )


def leased(buffer: _V, elements: View) -> _V:
    """Have a new buffer write back when it is dropped, and know the others over its elements."""
    state = buffer._buffer
    assert state is not None
    buffer._lease = Lease(state)
    # One over a task's own array is that task's work, and no rival of the buffer that lent it.
    if elements.size and not is_lent(elements):
        with ordering.locked():
            state.footprint = footprints.footprint_of(elements)
            state.footprint.add(state)
    return buffer


def settle_others(elements: View) -> None:
    """Write back the open buffers that a new one is about to share some elements with."""
    if not elements.size or is_lent(elements):
        return
    with ordering.locked():
        others = cast("list[BufferState]", list(footprints.footprint_of(elements).sole_members()))
    for state in others:
        if state.owes_write_back():
            waiting.refuse_if_recording("a second buffer over the same memory")
            write_back(state)


def close(buffer: View) -> None:
    with HostAccess(buffer, Mode.READ | Mode.WRITE, _close, closes=True):
        pass


def write_back_mapped() -> None:
    """At exit, settle the buffers over memory that may outlive the process, such as a file's."""
    for state in open_buffers():
        if state.owes_write_back() and state.is_mapped():
            write_back(state)


def _close(access: HostAccess) -> None:
    _settle(access)
    with ordering.locked():
        access.state.close()
    access.raise_failure()


def write_back(state: BufferState) -> None:
    """A writer's error stays for its event or its queue to raise."""
    with HostAccess(foreign.first_bytes(state, state.nbytes), Mode.READ, _settle):
        pass


def _settle(access: HostAccess) -> None:
    state = access.state
    # A buffer that works on a copy is ordered by that copy's addresses.
    if state.original is not None and state.last_write:
        writers, others = pending_for_host(foreign.bytes_of(state.original), writes=True)
        for submission in writers + others:
            waiting.wait(submission)
    state.write_back(access.submission.submitted)


def _reason_not_to_wait() -> str | None:
    if _native.is_collecting():
        return "by the cycle collector, which cannot wait"
    if _native.in_runtime() or threading.current_thread().name.startswith("crossqueue-"):
        return "inside the runtime, which cannot wait"
    return None
