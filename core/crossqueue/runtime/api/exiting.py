"""At exit: let pending work end, print the errors that nobody collected, and release everything."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
from collections.abc import Callable
from typing import TypeGuard

from crossqueue.errors import Error
from crossqueue.runtime._native import await_native, tick
from crossqueue.runtime.api import leases
from crossqueue.runtime.resources import device_context, reports, timeline
from crossqueue.runtime.scheduling import waiting
from crossqueue.runtime.scheduling.host_access import HostAccess
from crossqueue.runtime.scheduling.scopes import Held, active
from crossqueue.runtime.support import failures, forking, housekeeper, ownership, trace


@atexit.register
def _finish() -> None:
    try:
        _drain()
    except KeyboardInterrupt:
        return  # Work is still running, so nothing can be released.
    finally:
        failures.report_all()
        reports.print_unheeded(0)
        trace.write()
    housekeeper.stop()
    # A daemon thread may be in the middle of a driver's call, and would crash the process.
    if not active and all(map(_is_ours, threading.enumerate())):
        device_context.close_all()
        ownership.end_all()


def _is_ours(thread: threading.Thread) -> bool:
    return thread is threading.main_thread() or thread.name.startswith("crossqueue-")


def _finish_child() -> None:
    # The child's other threads still run, and what they hold up cannot be waited for.
    if not any(_is_threads_own(command) for command in list(active)):
        _drain()
    failures.report_all()
    trace.write()


@forking.in_child
def _watch_for_exit() -> None:
    """A child that `multiprocessing` forks runs its finalisers, and none of `atexit`'s handlers."""
    util = sys.modules.get("multiprocessing.util")
    if util is not None:
        # It drops the finalisers that it has inherited, and then calls this.
        util.register_after_fork(_finish_child, _finalise_with)


def _finalise_with(function: Callable[[], None]) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=100)


def _is_threads_own(command: Held) -> TypeGuard[HostAccess]:
    """Say whether it is a host access outside any task."""
    return isinstance(command, HostAccess) and command.submitter is None


def _drain() -> None:
    """Wait for what is pending, and for what its tasks submit, but not for daemon threads' next."""
    now = tick()
    while commands := [
        each for each in list(active) if each.submission.submitted < now or each.submitter
    ]:
        for command in commands:
            if _is_threads_own(command) and command.scope is not None:
                command.__exit__()  # Its thread may never leave the `with` block.
        for command in commands:
            with contextlib.suppress(Error):
                waiting.wait_until_issued(command.submission)
    with contextlib.suppress(Error):
        leases.write_back_mapped()
    for busy in timeline.busy():
        try:
            if not busy.context.is_gone() and (tail := busy.tail) is not None:
                await_native(tail)
        except Error as error:
            housekeeper.report("a command failed, and nothing waited for it", error)


if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
    _finalise_with(_finish_child)  # The child is the first to import crossqueue.
