"""The parts of a native queue's timeline that need no speed, and its upkeep."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterable

import numpy as np

from crossqueue.errors import DependencyError, DriverError
from crossqueue.plugin.drivers import EventDriver, QueueDriver
from crossqueue.runtime import _native
from crossqueue.runtime._native import RecordedEvent, State, Storage, Submission, Use
from crossqueue.runtime.resources import reports
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.support import failures, forking, housekeeper

_SWEEP_SHARE = 50
"""Sweeping the access map takes at most this fraction of the time."""

_timelines: weakref.WeakSet[Timeline] = weakref.WeakSet()
_finishing = threading.RLock()
_next_sweep = 0.0
_spoilt: dict[tuple[int, int, int], weakref.ref[object]] = {}


class Timeline(_native.TimelineBase):
    """Submissions that end in order. With no driver, it follows somebody else's event."""

    context: DeviceContext

    def __init__(self, context: DeviceContext, driver: QueueDriver | None = None) -> None:
        self.attach(context, driver)
        _timelines.add(self)
        housekeeper.start()

    # The native part calls these.

    def noted(self, error: Exception) -> Exception:
        if isinstance(error, DriverError) and error.fatal:
            self.context.fault = error
            self.abort(failures.lost_to(error))
        return error

    def became_busy(self) -> None:
        if housekeeper.resting:
            housekeeper.wake()

    def wait_in_python(self, event: EventDriver, timeout: float) -> bool:
        try:
            ended = event.wait(timeout) if timeout else event.query()
            if ended is not None:
                return ended
            start = time.monotonic()
            while not event.query():
                waited = time.monotonic() - start
                if waited > timeout:
                    return False
                time.sleep(min(waited / 16, 0.0005))
        except DriverError as error:
            self.noted(error)
            raise
        return True

    def run_finish(self, submission: Submission) -> None:
        with _finishing:
            if submission.finish is not None and submission.state == State.ISSUED:
                try:
                    submission.finish(submission)
                finally:
                    submission.finish = None

    def read_reports(self, submission: Submission) -> None:
        with _finishing:
            try:
                reports.read(submission)
            finally:
                submission.reports = None

    def ended_badly(self, kept: list[object]) -> None:
        forget_with_owners(use for use in kept if isinstance(use, Use))


def forget_with_owners(uses: Iterable[Use]) -> None:
    """Have a failure's mark on memory go with that memory, or its address's next user would fail.

    A pool sees to that for its own. Memory whose end cannot be seen keeps the mark until the
    failure is collected, since a wrapper's end says nothing of the data's.
    """
    for use in uses:
        owner = _numpy_owner(use)
        key = id(owner), use.low, use.high
        if owner is not None and key not in _spoilt:
            _spoilt[key] = weakref.ref(owner, lambda _, key=key: _forget(key))  # type: ignore[misc]


def _numpy_owner(use: Use) -> object:
    """Give the NumPy array that allocated a use's memory, if one did."""
    holder = use.keep
    if use.buffer is not None:
        at_home = (each.storage for each in use.buffer.replicas if each.storage.handle == use.low)
        holder = next(at_home, None)
    while isinstance(holder, Storage):
        holder = holder.owner
    while isinstance(holder, np.ndarray) and not holder.flags.owndata:
        holder = holder.base
    return holder if isinstance(holder, np.ndarray) else None


def _forget(key: tuple[int, int, int]) -> None:
    _spoilt.pop(key, None)
    _native.accesses.forget(*key[1:])


def mark_after(submission: Submission) -> RecordedEvent | None:
    """Give a native event that ends with an issued submission or later, or None if it has ended."""
    native = submission.native
    marked = None if native is None else native.cover(submission)
    return None if marked is None else marked.mark


def busy() -> list[Timeline]:
    return list(_native.busy_queues)


@housekeeper.chore
def sweep_all() -> bool:
    """Let go of what ended commands kept alive, even if the user never calls again."""
    global _next_sweep
    timelines = busy()
    for timeline in timelines:
        # Whoever waits for it next will meet the same error.
        with contextlib.suppress(Exception):
            # Each call into a driver passes the GIL to and fro, which a busy submitter would feel.
            if not timeline.is_hurried() and not timeline.context.is_gone():
                timeline.context.driver.prepare_thread()
                timeline.sweep()
    # One more round spares a loop of launches and waits from waking the housekeeper each time.
    if timelines or _native.busy_queues or (start := time.monotonic()) < _next_sweep:
        return True
    _native.accesses.sweep()
    failures.let_go_of_collected()
    _next_sweep = start + _SWEEP_SHARE * (time.monotonic() - start)
    return False


def _before_fork() -> None:
    """The child must not take commands that have ended for lost ones."""
    for timeline in busy():
        if timeline.context.survives_fork:
            with contextlib.suppress(Exception):
                timeline.sweep()


def lost_in_fork() -> DependencyError:
    return DependencyError(
        "the command was pending when this process was forked, so it runs in the parent alone: "
        "wait for it before forking"
    )


@forking.in_child
def _after_fork() -> None:
    global _finishing
    _finishing = threading.RLock()
    for timeline in list(_timelines):
        timeline.forget_parent()
        timeline.abort(failures.lost_to(lost_in_fork()))
    _native.busy_queues.clear()


os.register_at_fork(before=_before_fork)
