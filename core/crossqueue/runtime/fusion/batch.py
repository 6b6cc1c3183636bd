"""Lazy evaluation: a queue's deferred commands, which run as few kernels when one is needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any

from crossqueue import forks
from crossqueue.errors import DependencyError
from crossqueue.language.kernel import Kernel, Launchable
from crossqueue.plugin.drivers import EventDriver
from crossqueue.runtime import _native
from crossqueue.runtime._native import BatchBase, Binding, Storage, Submission, View, uninterrupted
from crossqueue.runtime.commands.plan import Marker
from crossqueue.runtime.commands.specialise import Packer
from crossqueue.runtime.fusion import inlining, running
from crossqueue.runtime.scheduling import ordering, scopes
from crossqueue.runtime.scheduling.event import Event
from crossqueue.runtime.scheduling.submitter import Submitter
from crossqueue.runtime.support import failures, forking

MAX_COMMANDS = 256
"""Planning takes more than linear time, and the device is idle meanwhile."""
MAX_ORPHAN_BYTES = 64 << 20
"""Past this, and three arrays, a batch keeps no more alive that the program has dropped."""

_open: dict[Batch, None] = {}


class DeferredEvent(Event):
    """The end of a deferred launch, which is that of its whole batch."""

    __slots__ = ("_batch", "_end")

    _batch: Batch
    _end: Event

    def _ended_by(self) -> Event:
        self._batch.settle()
        if not hasattr(self, "_end"):
            raise DependencyError("the launch was deferred, and an error kept it from being made")
        return self._end

    def _current(self) -> Submission:
        return self._ended_by()._current()

    def _native(self) -> EventDriver | None:
        return self._ended_by()._native()

    def __repr__(self) -> str:
        return repr(self._end) if hasattr(self, "_end") else super().__repr__()


class Batch(BatchBase):
    """The deferred commands of one queue. It holds their memory, but for results not yet made."""

    _events: weakref.WeakSet[DeferredEvent] | None = None

    def __init__(self, queue: Submitter) -> None:
        BatchBase.__init__(self, MAX_COMMANDS, MAX_ORPHAN_BYTES)
        self._queue = queue
        _open[self] = None

    def new_event(self) -> DeferredEvent:
        # A submission that stays held keeps the launch path from taking the event for ended.
        event = _native.event_of(Submission(), self._queue._device_context, DeferredEvent)
        event._batch = self
        self._events = self._events or weakref.WeakSet()
        self._events.add(event)
        return event

    def settle(self, storage: Storage | None = None) -> None:
        """Submit the commands. Those very commands come here too, for their queue and arrays."""
        if self.runner != threading.get_ident():
            self._submit()
            if storage is not None and storage.deferred not in (None, self):
                storage.deferred.settle(storage)

    @uninterrupted
    def _submit(self) -> None:
        queue = self._queue
        with forks.postponed(), _native.completions.batch_lock:
            if self.runner:
                return
            self.runner = threading.get_ident()
            try:
                running.run(self, queue)
                if self._events:
                    earlier = [] if queue._records else ordering.awaited_by(queue)
                    end = queue._submit(Marker(), earlier)
                    for event in self._events:
                        event._end = end
            finally:
                queue._batch = None if queue._batch is self else queue._batch
                self.clear()
                _open.pop(self, None)


def settle_own() -> None:
    """Submit this thread's deferred commands, on every queue, even after an error on one."""
    thread = threading.get_ident()
    for batch in _open.copy():
        if thread in batch.threads and not batch.runner:
            try:
                batch.settle()
            finally:
                if batch.runner and _open:
                    settle_own()
            return


def _are_unshared(queue: Submitter, views: Sequence[View]) -> bool:
    context = queue._device_context
    return all(x._context is context and x.size and _native.is_deferrable(x) for x in views)


def _defer_launch(
    queue: Submitter,
    size: Any,
    kernel: Launchable,
    arguments: tuple[object, ...],
    binding: Binding | None,
) -> Event | None:
    shape = size if type(size) is tuple else (size,)
    target = queue._device_context.device.target
    views = [x for x in arguments if type(x) is _native.completions.array_class]
    # What a fastmath kernel rounds would depend on its neighbours.
    if not isinstance(kernel, Kernel) or kernel.options.fastmath or target.interprets:
        return None
    if not 0 < len(shape) <= 3 or not all(type(extent) is int for extent in shape):
        return None
    if len(views) + sum(isinstance(x, inlining.UNCHANGING) for x in arguments) < len(arguments):
        return None
    if not (any(view.shape == shape for view in views) and _are_unshared(queue, views)):
        return None
    packer = Packer._of(queue._device_context)
    packer._peeks = True
    call, arrays = packer._prepare(size, kernel, arguments, binding)
    work = inlining.inlined(kernel, binding, call, [slot for slot, _, _ in arrays], target)
    if work is None:
        return None
    modes = [(slot, mode) for slot, _, mode in arrays]
    launch = running.Launch(size, kernel, binding, call, modes, call.code.hidden_slots())
    with forks.postponed(), _native.completions.batch_lock:
        batch: Batch | None = _native.defer_launch(queue, work, shape, arguments, launch)
        return None if batch is None else batch.new_event()


@forking.in_child
def _after_fork() -> None:
    _native.completions.batch_lock = threading.RLock()


_native.completions.held_commands = scopes.active
_native.completions.has_failures = failures.any_uncollected
_native.completions.batch_lock = threading.RLock()
_native.completions.forks_postponed = forks.postponed
_native.completions.new_batch = Batch
_native.completions.defer_launch = _defer_launch
