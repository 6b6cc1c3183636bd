"""The commands of a queue that the launch path could not take: where each goes, and who waits."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from crossqueue.errors import UnsupportedError
from crossqueue.language.kernel import Launchable
from crossqueue.runtime._native import (
    Binding,
    KernelCall,
    Mode,
    QueueBase,
    Submission,
    View,
    completions,
    event_of,
)
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.commands.launches import KernelLaunch
from crossqueue.runtime.commands.plan import Access, Command, Plan
from crossqueue.runtime.commands.specialise import Packer
from crossqueue.runtime.resources import foreign, native_queue
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.resources.pool import watchers_of
from crossqueue.runtime.scheduling import capture, ordering, scheduler, scopes
from crossqueue.runtime.scheduling.event import Event, submissions_of
from crossqueue.runtime.scheduling.snapshots import snapshot
from crossqueue.runtime.support import forking, trace
from crossqueue.runtime.support.failures import FailureLog

DependsOn: TypeAlias = Iterable[Event] | Event | None
Recorder: TypeAlias = Callable[[Command, Plan, list[Submission]], Submission]

_queues: weakref.WeakValueDictionary[int, Submitter] = weakref.WeakValueDictionary()
_observed_threads: set[int] = set()


def observe(observer: scopes.Observer | None) -> None:
    """Set this thread's observer. While any has one, no command is direct or is deferred."""
    scopes.local.thread.observer = observer
    if observer is None:
        _observed_threads.discard(threading.get_ident())
    else:
        _observed_threads.add(threading.get_ident())
    # Any thread may submit a deferred command, so its own thread's observer could miss it.
    completions.held_commands = _observed_threads or scopes.active
    for reference in _queues.valuerefs():
        if (queue := reference()) is not None:
            queue._choose_path()


@forking.in_child
def _after_fork() -> None:
    if _observed_threads:
        _observed_threads.clear()
        observe(scopes.local.thread.observer)


def _tell_watchers(accesses: Sequence[Access]) -> None:
    """A task's own work is part of the task, of which they were told."""
    for view, mode in accesses:
        if mode & Mode.WRITE and view._buffer is None and view._storage.watchers:
            if all(scope.is_block for scope in scopes.local.thread.scopes):
                for watcher in watchers_of(view._storage):
                    watcher.written(view)


class Submitter(QueueBase, Packer):
    # Without an instance's dict, Python finds a method faster.
    __slots__ = ("_recorder",)

    _device_context: DeviceContext

    def _start(self, native: NativeQueue, *, in_order: bool, profiling: bool) -> None:
        self._attach(native, in_order, FailureLog(self))
        self._profiling = profiling
        self._recorder: Recorder | None = None
        _queues[id(self)] = self
        self._choose_path()

    @property
    def _first(self) -> NativeQueue:
        return self._natives[0]

    def _record_with(self, recorder: Recorder | None) -> None:
        """Have a function take each command from now on, in place of the scheduler."""
        self._recorder = recorder
        self._set_recording(recorder is not None)
        self._choose_path()

    def _choose_path(self) -> None:
        self._direct = not (self._recorder or self._profiling or trace.enabled or _observed_threads)

    def _submit(
        self, command: Command, after: list[Submission], *, initialises: bool = False
    ) -> Event:
        context = self._device_context
        if not initialises:
            self._settle()
        plan = command.lower(context)
        if self._recorder is not None:
            if (observer := scopes.local.thread.observer) is not None:
                observer.before_command(self, plan, command.accesses, command)
            submission = self._recorder(command, plan, after)
            if observer is not None and observer.tape():
                observer.after_command(submission)
            return self._event(submission, plan)
        original = command
        if self._may_go_on_with_copies(plan, after):
            if copied := command.with_arrays(functools.partial(snapshot, context)):
                command, plan = copied, copied.lower(context)
        plan.initialises = initialises
        plan.description = str(command) if trace.enabled else ""
        return self._run(plan, command.accesses, after, original)

    def _run(
        self,
        plan: Plan,
        accesses: Sequence[Access],
        after: list[Submission],
        command: Command | None = None,
    ) -> Event:
        """`command` is as it was given, though the plan may read copies of its arrays."""
        own = self._first
        own.check()
        if any(other is not own and other.capturing() for other in plan.producers):
            raise UnsupportedError(
                "an array's stream is being captured into a graph, and this queue is not that "
                "stream: launch on crossqueue.queue_for(array)"
            )
        observer, given = scopes.local.thread.observer, command.accesses if command else accesses
        _tell_watchers(given)
        if observer is not None and observer.before_command(self, plan, given, command):
            plan, accesses = Plan(plan.name), ()
        if own.capturing():
            submission = capture.into_others_graph(self, own, plan, accesses, after)
            if observer is not None and observer.tape():
                observer.after_command(submission)
            return self._event(submission, plan)
        submission = scheduler.submit(self, plan, after)
        if observer is not None:
            observer.after_command(submission)
        event = self._event(submission, plan)
        if not plan.never_blocks:
            # Another library's own read of its array could raise nothing.
            spoilt = plan.producers and submission.tainted()
            if spoilt or any(use.synchronous for use in plan.uses):
                event.wait()
        return event

    def _event(self, submission: Submission, plan: Plan) -> Event:
        event = event_of(submission, self._device_context, Event)
        event._on_host = plan.on_host
        return event

    def _may_go_on_with_copies(self, plan: Plan, after: list[Submission]) -> bool:
        """Say whether a call would wait for a task only to let go of arrays that it reads."""
        modes = [use.mode for use in plan.uses if use.synchronous]
        if plan.never_blocks or not modes or any(mode & Mode.WRITE for mode in modes):
            return False
        return ordering.would_be_held(plan.uses, self, after)

    # The native part calls the rest.

    def _import(self, value: object) -> View:
        return foreign.view_of(value, self._first)

    def _new_native_queue(self) -> NativeQueue:
        return native_queue.create(self._device_context, timed=self._profiling)

    def _submit_launch(
        self,
        size: object,
        kernel: Launchable,
        arguments: tuple[object, ...],
        binding: Binding | None,
        call: KernelCall,
        arrays: Sequence[tuple[int, View, int]],
        depends_on: DependsOn,
    ) -> Event:
        launch = KernelLaunch(self, size, kernel, arguments, binding, (call, arrays))
        return self._submit(launch, submissions_of(depends_on))

    def _submit_copy(self, destination: View, source: View, depends_on: DependsOn) -> Event:
        return self._submit(transfers.Copy(destination, source), submissions_of(depends_on))

    def _submit_fill(
        self, destination: View, element: bytes, depends_on: DependsOn, initialises: bool
    ) -> Event:
        fill = transfers.Fill(destination, element)
        return self._submit(fill, submissions_of(depends_on), initialises=initialises)
