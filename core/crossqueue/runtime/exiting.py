"""At exit: let pending work end, print the errors that nobody collected, and release everything."""

from __future__ import annotations

import atexit
import contextlib

from crossqueue.errors import Error
from crossqueue.runtime import (
    failures,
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
