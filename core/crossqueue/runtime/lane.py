"""In-order native queues. A `Queue` has one, or several if it is out of order."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from crossqueue.errors import ArgumentError, DependencyError, DriverError, UnsupportedError
from crossqueue.plugin.drivers import EventDriver, Location, QueueDriver
from crossqueue.runtime import _native, forking, housekeeper
from crossqueue.runtime._native import Mark, State, Step, Storage
from crossqueue.runtime.failures import Failure
from crossqueue.runtime.ownership import Key, Owned

if TYPE_CHECKING:
    from crossqueue.runtime.place import Place
    from crossqueue.runtime.queue import Queue

_lanes: weakref.WeakSet[Lane] = weakref.WeakSet()
_finishing = threading.RLock()


class Lane(_native.Lane):
    """A native queue, with the parts of its timeline that need no speed."""

    place: Place

    def __init__(self, place: Place, driver: QueueDriver | None, handle: Owned | None) -> None:
        self.attach(place, driver)
        self.handle = handle
        self.sources: dict[type, object] = {}
        """The users' stream objects that named it, which may be what keeps it alive."""
        self.anchor: tuple[Mark, float] | None = None
        """A timing event and the host's time at it, for the trace."""
        self._queue: weakref.ref[Queue] | None = None
        self._scratch: list[Storage] = []
        if driver is not None and driver.thread_bound:
            self.thread = threading.get_ident()
        _lanes.add(self)
        housekeeper.start()

    @classmethod
    def create(cls, place: Place) -> Lane:
        place.check()
        driver = place.driver.create_queue()
        place.named.pop(driver.handle, None)  # A destroyed stream's address has been reused.
        handle = Owned(cls.key(place, driver), driver.release, parent=place.handle)
        lane = place.lanes[handle.record.key] = cls(place, driver, handle)
        return lane

    @staticmethod
    def key(place: Place, driver: QueueDriver) -> Key:
        thread = threading.get_ident() if driver.thread_bound else None
        return Key(place.device.backend, "queue", driver.handle, (place.driver.handle, thread))

    @property
    def queue(self) -> Queue | None:
        """The queue that was made last over it, while that lives."""
        return None if self._queue is None else self._queue()

    @queue.setter
    def queue(self, queue: Queue) -> None:
        self._queue = weakref.ref(queue)

    def check(self) -> None:
        """Raise if this thread cannot enqueue on the lane."""
        self.place.check()
        if self.thread and self.thread != threading.get_ident():
            raise ArgumentError(
                "this queue is another thread's per-thread stream: make one on this thread"
            )
        if self.stale and self.driver is not None:
            self.adopt(Lane.create(self.place))

    def adopt(self, other: Lane) -> None:
        """Take over another lane's native queue."""
        assert other.handle is not None
        self.attach(self.place, other.driver)
        self.handle = other.handle
        self.place.lanes[other.handle.record.key] = self
        self.anchor = None
        self.scratch_bytes = 0
        housekeeper.start()

    def expose(self) -> None:
        """From now on, others may enqueue on it."""
        if self.place.streams and not self.exposed:
            with self:
                self.mark_tail()
                self.exposed = True

    def marker(self) -> Step:
        """Give a step that ends when all that is in the native queue now has ended."""
        if self.capturing():
            raise UnsupportedError(
                "the stream is being captured into a graph, so a wait for it would never end: "
                "wait before the capture, or after it"
            )
        step = Step()
        with self:
            self.push(step, None, self.record())
        return step

    def join(self, step: Step) -> None:
        """Hold whatever is enqueued next, by anyone, until another lane's issued step has ended."""
        mark = None if step.lane is self else mark_after(step)
        if mark is not None:
            with self:
                self.driver.wait_for(mark.driver)
                self.push(Step(), mark)

    def run(self, action: Callable[[Lane], object], keep: object) -> Step:
        """Enqueue work of the runtime's own, which needs no scheduling."""
        step = Step()
        step.shared = step.wanted = True
        with self:
            try:
                action(self)
            except DriverError as error:
                self.noted(error)
                raise
            finally:
                self.push(step, (action, keep))
        return step

    def scratch(self, nbytes: int) -> int:
        """Give zeroed memory that kernels on this lane share. The lane must be taken."""
        captured = self.capturing()
        if nbytes <= self.scratch_bytes and not captured:
            return self.scratch_address
        nbytes = nbytes if captured else max(nbytes, 2 * self.scratch_bytes, 1 << 16)
        storage = self.place.pool.allocate(nbytes, "device")
        self.driver.fill(Location(storage.handle, 0, "device"), b"\0", nbytes)
        if captured:
            self.place.captured[id(storage)] = storage
        else:
            self._scratch.append(storage)
            self.scratch_address, self.scratch_bytes = storage.handle, nbytes
        return storage.handle

    def abort(self, error: BaseException) -> None:
        """Fail all that is in flight, since it will never end."""
        for step in self.pending():
            step.finish = None
            step.failure = Failure(error, "a command", blocking=False)
            step.causes = (step.failure,)
        if self.tail is not None:
            self.retire(self.tail)

    # The launch path calls the rest.

    def noted(self, error: Exception) -> Exception:
        if isinstance(error, DriverError) and error.fatal:
            self.place.fault = error
            self.abort(error)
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

    def run_finish(self, step: Step) -> None:
        with _finishing:
            if step.finish is not None and step.state == State.ISSUED:
                try:
                    step.finish(step)
                finally:
                    step.finish = None


def mark_after(step: Step) -> Mark | None:
    """Give a native event that ends with an issued step or after it, or None if it has ended."""
    lane = step.lane
    marked = None if lane is None else lane.cover(step)
    return None if marked is None else marked.mark


def busy() -> list[Lane]:
    return list(_native.busy_lanes)


@housekeeper.chore
def sweep_all() -> bool:
    """Let go of what ended commands kept alive, even if the user never calls again."""
    lanes = busy()
    for lane in lanes:
        # Whoever waits for the lane next will meet the same error.
        with contextlib.suppress(Exception):
            # Each call into a driver passes the GIL to and fro, which a busy submitter would feel.
            if not lane.is_hurried() and not lane.place.is_gone():
                lane.place.driver.prepare_thread()
                lane.sweep()
    # One more round spares a loop of launches and waits from waking the housekeeper each time.
    return bool(lanes or _native.busy_lanes)


def _before_fork() -> None:
    """The child must not take commands that have ended for lost ones."""
    for lane in busy():
        if lane.place.survives_fork:
            with contextlib.suppress(Exception):
                lane.sweep()


def lost_in_fork() -> DependencyError:
    return DependencyError(
        "the command was pending when this process was forked, so it runs in the parent alone: "
        "wait for it before forking"
    )


@forking.in_child
def _after_fork() -> None:
    global _finishing
    _finishing = threading.RLock()
    for lane in list(_lanes):
        lane.forget_parent()
        lane.abort(lost_in_fork())
    _native.busy_lanes.clear()


os.register_at_fork(before=_before_fork)
