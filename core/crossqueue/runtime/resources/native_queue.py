"""In-order native queues. A `Queue` has one, or several if it is out of order."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TypeAlias

from crossqueue.errors import ArgumentError, DriverError, UnsupportedError
from crossqueue.plugin.drivers import Location, QueueDriver
from crossqueue.plugin.hookspecs import Handle
from crossqueue.runtime import _native
from crossqueue.runtime._native import RecordedEvent, Report, Storage, Submission
from crossqueue.runtime.resources import reports
from crossqueue.runtime.resources.device_context import DeviceContext, defaults, device_context_of
from crossqueue.runtime.resources.timeline import Timeline, mark_after
from crossqueue.runtime.support import forking, housekeeper, trace
from crossqueue.runtime.support.ownership import Key, OwnedHandle

Call: TypeAlias = "Callable[[NativeQueue], object]"
"""Enqueues on the native queue that it is given."""

_known: weakref.WeakValueDictionary[tuple[int, Key], NativeQueue] = weakref.WeakValueDictionary()
_named: weakref.WeakValueDictionary[tuple[int, int], NativeQueue] = weakref.WeakValueDictionary()
"""Those that array libraries have named, by their contexts' numbers and the libraries'."""
_lock = threading.RLock()


class NativeQueue(Timeline):
    driver: QueueDriver

    def __init__(self, context: DeviceContext, driver: QueueDriver, handle: OwnedHandle) -> None:
        super().__init__(context, driver)
        self.handle = handle
        self.sources: dict[type, object] = {}
        """The users' stream objects that named it, which may be what keeps it alive."""
        self.anchor: tuple[RecordedEvent, float] | None = None
        """A timing event and the host's time at it, for the trace."""
        self.is_timed = False
        """It was made to take timing events."""
        self._is_lent = False
        self._scratch: list[Storage] = []
        if driver.thread_bound:
            self.thread = threading.get_ident()
        _known[context.number, handle.record.key] = self

    def check(self) -> None:
        """Raise if this thread cannot enqueue on it."""
        self.context.check()
        if self.thread and self.thread != threading.get_ident():
            raise ArgumentError(
                "this queue is another thread's per-thread stream: make one on this thread"
            )
        if self.stale:
            driver, self.handle = _create(self.context, self.is_timed)
            self._is_lent = False
            self.attach(self.context, driver)
            _known[self.context.number, self.handle.record.key] = self
            self.anchor = None
            self.scratch_bytes = 0
            housekeeper.start()

    def expose(self) -> None:
        """From now on, others may enqueue on it."""
        if self.context.streams and not self.exposed:
            with self:
                self.mark_tail()
                self.lend()
                self.exposed = True

    def lend(self) -> None:
        """Tell the driver that others get the handle, if only for one command."""
        if not self._is_lent:
            self.driver.expose()
            self.read_calls()
            self._is_lent = True

    def can_wait_for(self, other: DeviceContext) -> bool:
        """Say whether the driver itself can hold this queue for another context's work."""
        return other is self.context or (
            other.device.backend == self.context.device.backend
            and self.driver.can_wait_for(other.driver)
        )

    def marker(self) -> Submission:
        """Give a submission that ends when all that is in the native queue now has ended."""
        if self.capturing():
            raise UnsupportedError(
                "the stream is being captured into a graph, so a wait for it would never end: "
                "wait before the capture, or after it"
            )
        submission = Submission()
        with self:
            self.push(submission, None, self.record())
        return submission

    def join(self, submission: Submission) -> None:
        """Hold whatever anyone enqueues next, until another's issued submission has ended."""
        mark = None if submission.native is self else mark_after(submission)
        if mark is not None:
            with self:
                self.wait_for(mark)
                self.push(Submission(), None)

    def run(self, calls: Sequence[Call], keep: object) -> Submission:
        """Enqueue work of the runtime's own, which needs no scheduling."""
        submission = Submission()
        submission.shared = submission.wanted = True
        with self:
            try:
                for call in calls:
                    call(self)
            except DriverError as error:
                self.noted(error)
                raise
            finally:
                self.push(submission, [calls, keep])
        return submission

    def scratch(self, nbytes: int) -> int:
        """Give zeroed memory that its kernels share. It must be taken."""
        captured = self.capturing()
        if nbytes <= self.scratch_bytes and not captured:
            return self.scratch_address
        nbytes = nbytes if captured else max(nbytes, 2 * self.scratch_bytes, 1 << 16)
        storage = self.context.allocate(nbytes, "device")
        self.driver.fill(Location(storage.handle, 0, "device"), b"\0", nbytes)
        if captured:
            self.context.captured[id(storage)] = storage
        else:
            self._scratch.append(storage)
            self.scratch_address, self.scratch_bytes = storage.handle, nbytes
        return storage.handle

    # The native part calls these three, with it taken.

    def add_brief_reports(self) -> None:
        made, clearing = reports.brief_reports(self.context)
        clearing(self)
        self.idle_reports += made

    def fetched_report(self, compiled: reports.Reporter) -> Report:
        memory = reports.DeviceReports(self.context, 0)
        report = memory.copy(memory.add(compiled))
        report.kernels = tuple(memory.kernels)
        for call in memory.clearing():
            call(self)
        return report

    def captured_report(self, compiled: reports.Reporter) -> Report:
        context = self.context
        if self.graph_reports is not None:
            return Report(self.graph_reports.add(compiled), 0, None)
        if context.captured_reports is None:
            context.captured_reports = reports.CapturedReports(context, service(context))
        report: Report = context.captured_reports.add(compiled)
        return report


def create(context: DeviceContext, *, timed: bool = False) -> NativeQueue:
    context.check()
    timed = timed or (trace.enabled and context.device.has("profiling"))
    native = NativeQueue(context, *_create(context, timed))
    native.is_timed = timed
    return native


def _create(context: DeviceContext, timed: bool) -> tuple[QueueDriver, OwnedHandle]:
    driver = context.driver.create_timed_queue() if timed else context.driver.create_queue()
    # A destroyed stream's address may have been reused.
    if _named.pop((context.number, driver.handle), None) is not None:
        _native.forget_streams()
    return driver, OwnedHandle(_key(context, driver), driver.release, parent=context.handle)


def _key(context: DeviceContext, driver: QueueDriver) -> Key:
    thread = threading.get_ident() if driver.thread_bound else None
    return Key(context.device.backend, "queue", driver.handle, (context.driver.handle, thread))


def service(context: DeviceContext) -> NativeQueue:
    """Give a context's native queue for the transfers that their caller waits for."""
    if not isinstance(context.service, NativeQueue):
        context.service = create(context)
    return context.service


def names_streams(context: DeviceContext) -> bool:
    """Say whether DLPack has numbers for a context's queues."""
    return context.streams and service(context).driver.dlpack_stream is not None


def borrow(context: DeviceContext, driver: QueueDriver) -> NativeQueue:
    """Give the one object for a native queue that others can see."""
    key = _key(context, driver)
    with _lock:
        native = _known.get((context.number, key))
        if native is None:
            handle = OwnedHandle(key, driver.release, owned=False, parent=context.handle)
            native = NativeQueue(context, driver, handle)
        elif native.driver is not driver:
            driver.release(False)
    native.expose()
    return native


def native_for_stream(context: DeviceContext, stream: int) -> NativeQueue:
    """Give the native queue that an array library's stream number names on a context's device."""
    # What a default stream's number names depends on the thread's context.
    if (native := _named.get((context.number, stream))) is not None and native.is_current():
        return native
    device = context.device
    call = functools.partial(device.plugin.call, "make_queue", device=device.driver)
    try:
        driver = call(handle=Handle(stream, stream), context=None)
    except ArgumentError:
        driver = call(handle=Handle(stream, stream), context=context.driver)
    native = borrow(device_context_of(device, driver.context), driver)
    if stream != driver.handle:
        native.alias = stream
    remember(native, stream)
    return native


def is_lasting(native: NativeQueue) -> bool:
    """Say whether a borrowed native queue can be kept without putting off a release."""
    record = native.handle.record
    return native.context.is_default and not record.owned and not record.owners


def remember(native: NativeQueue, number: int) -> None:
    """Keep a borrowed native queue for a while, if it can be."""
    context = native.context
    if context.is_default and not native.thread:
        _named[context.number, number] = native
    with _lock:
        if is_lasting(native) and native not in context.recent:
            context.recent.append(native)
        elif not is_lasting(native) and native in context.recent:
            context.recent.remove(native)
            _native.forget_streams()


def named_queue(backend: str, stream: int) -> NativeQueue | None:
    """Give the native queue that a number has named before, in the thread's current context."""
    for context in defaults:
        native = _named.get((context.number, stream))
        if native is not None and context.device.backend == backend and native.is_current():
            return native
    return None


@forking.in_child
def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
