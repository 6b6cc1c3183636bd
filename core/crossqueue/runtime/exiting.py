"""At exit: let pending work end, print the errors that nobody collected, and release everything."""

from __future__ import annotations

import atexit
import contextlib
import sys
from collections.abc import Callable

from crossqueue.errors import Error
from crossqueue.runtime import (
    failures,
    forking,
    housekeeper,
    lane,
    ownership,
    place,
    scheduler,
    trace,
    waiting,
)
from crossqueue.runtime._native import await_native
from crossqueue.runtime.access import HostAccess


@atexit.register
def _finish() -> None:
    try:
        _drain()
    except KeyboardInterrupt:
        return  # Work is still running, so nothing can be released.
    finally:
        failures.report_all()
        trace.write()
    housekeeper.stop()
    place.close_all()
    ownership.end_all()


def _finish_child() -> None:
    # The child's other threads still run, and what they hold up cannot be waited for.
    if not any(isinstance(command, HostAccess) for command in list(scheduler.active)):
        _drain()
    failures.report_all()


@forking.in_child
def _watch_for_exit() -> None:
    """A child that `multiprocessing` forks runs its finalisers, and none of `atexit`'s handlers."""
    util = sys.modules.get("multiprocessing.util")
    if util is not None:
        # It drops the finalisers that it has inherited, and then calls this.
        util.register_after_fork(_finish_child, _finalise_with)


def _finalise_with(function: Callable[[], None]) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=100)


def _drain() -> None:
    while scheduler.active:
        commands = list(scheduler.active)
        for command in commands:
            if isinstance(command, HostAccess) and command.actor is not None:
                command.end()  # Its thread will never leave the `with` block.
        for command in commands:
            if not isinstance(command, HostAccess) or command.actor is None:
                with contextlib.suppress(Error):
                    waiting.wait_until_issued(command.step)
    for busy in lane.busy():
        try:
            if not busy.place.is_gone() and (tail := busy.tail) is not None:
                await_native(tail)
        except Error as error:
            housekeeper.report("a command failed, and nothing waited for it", error)


if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
    _finalise_with(_finish_child)  # The child is the first to import crossqueue.
