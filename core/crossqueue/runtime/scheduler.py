"""Orders commands: by a native wait where that is possible, and otherwise by holding them.

A command's dependencies are fixed when it is submitted. Where its buffers' data must move is
decided only when it is about to run, so that a command that fails or is skipped loses nothing.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from crossqueue.errors import DependencyError, DriverError, KernelError, UnsupportedError
from crossqueue.runtime import _native, failures, forking, lane, trace, waiting, workers
from crossqueue.runtime._native import Mark, Mode, State, Step, await_native
from crossqueue.runtime.failures import Failure
from crossqueue.runtime.lane import Lane
from crossqueue.runtime.reports import Reports
from crossqueue.runtime.work import TaskError, Work

if TYPE_CHECKING:
    from crossqueue.runtime.queue import Queue

_BACKLOG = 4096

active: set[Any] = set()
"""The commands and host accesses that are held, or running on the host."""
_stalled_at = 0


class Command:
    """One piece of work on its way to a queue. Calling it resumes it on a worker."""

    coroutine = None

    def __init__(self, queue: Queue, work: Work) -> None:
        self.queue = queue
        self.work = work
        self.name = work.name
        self.step = Step()
        self.after: list[Step] = []
        self.actor: waiting.Actor | None = None
        self.lane: Lane | None = None
        """The lane that a native command has taken, while its function runs."""
        self.submitter = waiting.local.actor.task
        self.submitted = next(failures.clock)
        self._passed = 0
        self._claim = threading.Lock()

    def __call__(self) -> None:
        workers.run(self.resume)

    def submit(self, after: list[Step]) -> None:
        queue, work, step = self.queue, self.work, self.step
        step.order = queue._order
        step.command = self
        step.shared = not queue._order
        step.wanted = True  # Another thread may enqueue behind it before it has its event.
        if work.checks:
            step.finish = Reports(self)
        try:
            active.add(self)
            self.after = after + _native.enrol(step, queue._frontier, work.uses)
        except BaseException:
            self._settle()
            raise
        try:
            for earlier in self.after:
                if not self._is_past(earlier, poll=True):
                    earlier.shared = earlier.wanted = True
                elif earlier.causes and earlier.state == State.DONE and not earlier.tainted():
                    self._forget(earlier)
            blocks = not work.is_host_task and (work.producers or queue._lanes[0].exposed)
            if blocks:
                self._wait_for_turn()
            elif not self._is_ready():
                return
            on_worker = work.on_host or (not blocks and self._must_download())
            if on_worker:
                self()
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                self.work = Work(work.name)
            self()
            raise
        if not on_worker:
            for waiter in self._run(inline=True):
                waiter()
        elif blocks:
            waiting.wait_until_issued(step)

    def resume(self) -> workers.Job | None:
        """On a worker: run if nothing holds the command now, and give a job to go on with."""
        if not self._is_ready():
            return None
        following = None
        for waiter in self._run(inline=False):
            if following is None and isinstance(waiter, Command):
                following = waiter.resume
            else:
                waiter()
        return following

    def _forget(self, failed: Step) -> None:
        """A failure that has been collected must not keep memory off the launch path for ever."""
        for view, _ in self.work.uses:
            if view._ledger is None and view._storage.birth is failed:
                view._storage.birth = None
            elif view._ledger is not None and view._ledger.writer is failed:
                view._ledger.writer = None

    def _is_past(self, earlier: Step, *, poll: bool = False) -> bool:
        """Say whether a step has ended, or can be waited for natively."""
        other: Any = earlier.lane
        if other is None:
            return earlier.state != State.HELD
        own = self.queue._lanes[0]
        if not self.work.on_host and (
            other.place is own.place
            or (
                other.place.device.backend == own.place.device.backend
                and own.driver.can_wait_for(other.place.driver)
            )
        ):
            return True
        if poll:
            with contextlib.suppress(DriverError):
                return await_native(earlier, 0)
        return False

    def _is_ready(self) -> bool:
        """Say whether all dependencies are past, or else have the first that is not resume this."""
        after = self.after
        passed = self._passed
        while passed < len(after):
            earlier = after[passed]
            self._passed = passed
            if earlier.subscribe(self):
                return False
            if not self._is_past(earlier):
                waiting.when_ended(earlier, self.resume)
                return False
            passed += 1
        return True

    def _wait_for_turn(self) -> None:
        for earlier in self.after:
            waiting.wait_until_issued(earlier)
            if not self._is_past(earlier):
                await_native(earlier)

    def _must_download(self) -> bool:
        place = self.queue._place
        return any(
            view._ledger is not None and view._ledger.must_download(place, mode)
            for view, mode in self.work.uses
        )

    def _run(self, *, inline: bool) -> Sequence[Any]:
        """Run or skip the work. Only on the submitting thread is a driver's error raised."""
        if not self._claim.acquire(blocking=False):
            return ()
        try:
            causes = {
                cause: None
                for earlier in self.after
                for cause in earlier.causes or ()
                if cause.stops(self.submitted)
            }
            if causes:
                self.step.causes = tuple(causes)
                self.queue._note_failure(*causes)
                if self.work.skippable:
                    self.work = Work(self.name, on_host=self.work.on_host)
            if self.work.on_host:
                self._run_on_host()
            else:
                self._issue()
        except BaseException as error:
            if not inline:
                self.fail(error)
            elif self.step.state == State.HELD:
                self._stand_in()
                raise
            else:
                for waiter in self._settle():
                    waiter()
                raise
        return self._settle()

    def _stand_in(self) -> None:
        """Later commands count on this step to be after its dependencies, though it did not run."""
        self.work = Work(self.name, on_host=True)
        self._passed = 0
        self._claim.release()
        if all(earlier.state == State.DONE for earlier in self.after):
            for waiter in self._settle():
                waiter()
        else:
            self()

    def fail(self, error: BaseException) -> None:
        step = self.step
        if step.state == State.HELD and not self.work.on_host:
            for earlier in self.after:
                with contextlib.suppress(Exception):
                    await_native(earlier)
        self.note_failure(error)

    def note_failure(self, error: BaseException) -> None:
        self.step.failure = Failure(error, self.name)
        self.step.causes = (self.step.failure,)
        self.queue._note_failure(self.step.failure, own=True)

    def _settle(self) -> Sequence[Any]:
        if self.step.state == State.HELD:
            self.step.finish = None
        self.after = []
        self.submitter = self.lane = self.work = None  # type: ignore[assignment]
        active.discard(self)
        return self.step.settle()

    def _run_on_host(self) -> None:
        work = self.work
        if work.action is None:
            return
        own = self.queue._lanes[0]
        own.place.check()
        place = own.place if work.on_device else None
        for view, mode in work.uses:
            if view._ledger is not None:
                view._ledger.bring(place, mode)
        started = time.perf_counter()
        ran = False
        try:
            with waiting.inside(self):
                work.action(own)
            ran = True
        except TaskError as failed:
            self.note_failure(failed.error)
        finally:
            self._commit(place, complete=ran)
            if self.queue._profiling:
                self.step.timing = time.perf_counter() - started
            if trace.enabled:
                trace.host_command(self, started)

    def _issue(self) -> None:
        work, step, queue = self.work, self.step, self.queue
        place = queue._place
        buffers = [(view._ledger, mode) for view, mode in work.uses if view._ledger is not None]
        for ledger, mode in buffers:
            if ledger.must_download(place, mode):
                for earlier in self.after:
                    await_native(earlier)
                ledger.bring(None, Mode.READ)
        own = queue._lane_after(self.after)
        own.keep_up()
        after = self.after + [other.marker() for other in work.producers if other is not own]
        # Marking takes the other lane, so it is done before this one is taken.
        marks = [lane.mark_after(earlier) for earlier in after if earlier.lane is not own]
        marks += [ledger.upload(own, mode) for ledger, mode in buffers]
        with own:
            self._enqueue(own, [mark for mark in marks if mark is not None])
        for other in work.producers:
            if other is not own:
                other.join(step)

    def _enqueue(self, own: Lane, marks: list[Mark]) -> None:
        work, step = self.work, self.step
        keep = work, marks, step.finish
        timed = self.queue._profiling or (trace.enabled and own.place.device.has("profiling"))
        end = None
        ran = False
        try:
            for mark in marks:
                own.driver.wait_for(mark.driver)
            issued = time.perf_counter()
            start = own.record(own.place.timer()) if timed else None
            if work.action is not None:
                self._act(own)
            ran = True
            if start is not None:
                end = own.record(own.place.timer())
                step.timing = start, end
            if trace.enabled:
                trace.native_command(self, own, issued)
        except DriverError as error:
            own.noted(error)
            raise
        finally:
            # Whatever went wrong, part of the work may be in the native queue.
            if not ran:
                step.finish = None
            self._commit(own.place, complete=ran)
            own.push(step, keep, end)

    def _act(self, own: Lane) -> None:
        work = self.work
        assert work.action is not None
        reports = self.step.finish
        try:
            if reports is not None:
                reports.clear(own)
            if work.calls_user:
                own.mark_tail()
                self.lane = own
                with waiting.inside(self):
                    work.action(own)
            else:
                work.action(own)
            if reports is not None:
                reports.fetch(own)
        except (KernelError, TaskError) as error:
            self.step.finish = None
            self.note_failure(error.error if isinstance(error, TaskError) else error)

    def _commit(self, place: Any, *, complete: bool) -> None:
        succeeded = complete and self.step.failure is None
        for view, mode in self.work.uses:
            if view._ledger is not None and mode & Mode.WRITE:
                view._ledger.commit(place, succeeded)


@_native.uninterrupted
def submit(queue: Queue, work: Work, after: list[Step]) -> Step:
    """Run work after some steps, and after whatever its queue and its memory call for."""
    own = queue._lanes[0]
    own.check()
    if any(other is not own and other.capturing() for other in work.producers):
        raise UnsupportedError(
            "an array's stream is being captured into a graph, and this queue is not that stream: "
            "launch on crossqueue.queue_for(array)"
        )
    if own.capturing():
        return _capture(queue, work, after)
    if any(earlier.state == State.RECORDED for earlier in after):
        raise UnsupportedError(
            "depends_on has an event of a recorded command, which never runs by itself: "
            "depend on the event of the graph's launch"
        )
    if work.on_host:
        others = [*work.producers, own] if own.exposed else work.producers
        after = after + [other.marker() for other in others]
    if len(active) > _stalled_at + _BACKLOG:
        _let_backlog_shrink()
    command = Command(queue, work)
    command.submit(after)
    return command.step


def _capture(queue: Queue, work: Work, after: list[Step]) -> Step:
    """Put work into the graph that another library is capturing, which keeps no events."""
    if work.on_host or work.checks or any(view._ledger is not None for view, _ in work.uses):
        raise UnsupportedError(
            f"{work.name} cannot go into another library's graph: host tasks, buffers and kernels "
            "that print or check need the runtime at each run. Use arrays, or queue.record()"
        )
    if any(each.state == State.RECORDED and each.order != queue._order for each in after):
        raise UnsupportedError(
            "a captured command cannot depend on another queue's: capture both on one queue"
        )
    own = queue._lanes[0]
    births = [view._storage.birth for view, _ in work.uses]
    for earlier in after + births + queue._frontier.steps():
        if earlier is not None:
            waiting.wait(earlier)
    with own:
        if work.action is not None:
            try:
                work.action(own)
            except TaskError as failed:
                raise failed.error from None
    arrays = [view._storage for view, _ in work.uses if view._storage.place is not None]
    own.place.captured.update({id(each): each for each in (*work.resources, *arrays)})
    step = Step()
    step.order = queue._order
    step.settle(State.RECORDED)
    return step


def _let_backlog_shrink() -> None:
    """Keep a submitter from outrunning the workers without bound, yet never block it for good."""
    global _stalled_at
    if waiting.local.actor.holds:
        return
    while (before := len(active)) > _BACKLOG // 2:
        time.sleep(0.01)
        _native.allow_interrupt()
        if len(active) >= before:
            break
    _stalled_at = len(active) if len(active) > _BACKLOG // 2 else 0


@forking.in_child
def _after_fork() -> None:
    error: DependencyError = lane.lost_in_fork()
    for command in list(active):
        step = command.step
        step.failure = Failure(error, command.name, blocking=False)
        step.causes = (step.failure,)
        step.settle()
    active.clear()
