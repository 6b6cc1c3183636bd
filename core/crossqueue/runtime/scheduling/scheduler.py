"""Runs commands in their turn: by a native wait where that is possible, else by holding them.

A command's dependencies are fixed when it is submitted. Where its buffers' data must move is
decided only when it is about to run, so that a command that fails or is skipped loses nothing.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence

from crossqueue.errors import DriverError, KernelError, UnsupportedError
from crossqueue.runtime import _native
from crossqueue.runtime._native import (
    Mode,
    QueueBase,
    RecordedEvent,
    Report,
    State,
    Submission,
    Use,
    await_native,
)
from crossqueue.runtime.commands.plan import Plan, TaskError
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.resources.timeline import lost_in_fork, mark_after
from crossqueue.runtime.scheduling import ordering, tracing, waiting
from crossqueue.runtime.scheduling.joins import Ending
from crossqueue.runtime.scheduling.scopes import Scope, active, giving_way, local
from crossqueue.runtime.support import forking, trace, workers
from crossqueue.runtime.support.failures import Failure

_BACKLOG = 4096

_stalled_at = 0


class HeldCommand(Ending):
    """One command on its way to a queue. Calling it resumes it on a worker."""

    def __init__(self, queue: QueueBase, plan: Plan) -> None:
        super().__init__(plan.name, plan.uses, Submission())
        self.queue = queue
        self.plan = plan
        self.calls_user = plan.calls_user
        self.producers = list(plan.producers)
        self._own = queue._natives[0]
        self._kept: list[object] = []
        self._reports: list[Report] = []
        self._waits: list[Submission] = []
        self._passed = 0
        self._claim = threading.Lock()

    def __call__(self) -> None:
        workers.run(self.resume)

    def submit(self, after: list[Submission]) -> None:
        plan, submission = self.plan, self.submission
        submission.initialises = plan.initialises
        submission.shared = plan.initialises or not self.queue._order
        submission.wanted = True  # Another thread may enqueue behind it before it has its event.
        submission.log = self.queue._failures
        # A task gets its arrays themselves, and a graph keeps them.
        self._kept = [use for use in plan.uses if not use.announce(not plan.on_host)]
        if plan.on_host:
            others = [*self.producers, self._own] if self._own.exposed else self.producers
            self.unrelated += [other.marker() for other in others]
        self.after += after
        submission.causes = _lost_inputs(plan.uses)
        try:
            ordering.enter(self, self.queue, is_marker=not (plan.calls or plan.uses))
        except BaseException:
            self.settle()
            raise
        try:
            self._waits = self.after + self.unrelated
            self._follow_native_parent()
            for earlier in self._waits:
                if not self._is_past(earlier, poll=True):
                    earlier.shared = earlier.wanted = True
            if not plan.never_blocks and any(use.synchronous for use in plan.uses):
                waiting.refuse_if_endless(self._waits)
            is_task = plan.on_host and plan.calls_user
            blocks = not is_task and (self.producers or self._own.exposed)
            if blocks:
                self._wait_for_turn()
            elif not self._is_ready():
                return
            on_worker = plan.on_host or (not blocks and self._must_download())
            if on_worker:
                self()
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                self.plan = Plan(self.name)
            self()
            raise
        if not on_worker:
            for waiter in self._run(inline=True):
                waiter()
        elif blocks:
            waiting.wait_until_issued(submission)

    def resume(self) -> workers.Job | None:
        """On a worker: run if nothing holds the command now, and give a job to go on with."""
        if not self._is_ready():
            return None
        following = None
        for waiter in self._run(inline=False):
            if following is None and isinstance(waiter, HeldCommand):
                following = waiter.resume
            else:
                waiter()
        return following

    def inherit(self) -> None:
        super().inherit()
        self._log_inherited()

    def settle(self) -> list[workers.Job]:
        self.plan = Plan(self.name)
        self._kept, self._waits, self.producers = [], [], []
        return super().settle()

    def _log_inherited(self) -> None:
        if self.submission.causes:
            self.queue._failures.add(self.submission.causes, False)

    def _follow_native_parent(self) -> None:
        """A native command's child comes between what its function enqueues before and after."""
        for scope in self.parents:
            if scope.native is not None and scope.thread is local.thread:
                if self.plan.on_host:
                    self._waits.append(scope.native.marker())
                elif scope.body not in self.after:
                    self.producers.append(scope.native)

    def _is_past(self, earlier: Submission, *, poll: bool = False) -> bool:
        """Say whether a submission has ended, or can be waited for natively."""
        other = earlier.native
        if other is None:
            return earlier.state != State.HELD
        if not self.plan.on_host and self._own.can_wait_for(other.context):
            return True
        if poll:
            with contextlib.suppress(DriverError):
                return await_native(earlier, 0)
        return False

    def _is_ready(self) -> bool:
        """Say whether all dependencies are past, or else have the first that is not resume this."""
        waits = self._waits
        passed = self._passed
        while passed < len(waits):
            earlier = waits[passed]
            self._passed = passed
            if earlier.subscribe(self):
                return False
            if not self._is_past(earlier):
                waiting.when_ended(earlier, self.resume)
                return False
            passed += 1
        return True

    def _wait_for_turn(self) -> None:
        for earlier in self._waits:
            waiting.wait_until_issued(earlier)
            if not self._is_past(earlier):
                await_native(earlier)

    def _must_download(self) -> bool:
        context = self._own.context
        return any(
            use.buffer is not None and use.buffer.must_download(context, use.mode)
            for use in self.plan.uses
        )

    def _run(self, *, inline: bool) -> Sequence[workers.Job]:
        """Run or skip the plan. Only on the submitting thread is a driver's error raised."""
        if not self._claim.acquire(blocking=False):
            return ()
        submission = self.submission
        try:
            if submission.inherit(self.after, submission.submitted):
                self._log_inherited()
                if not self.plan.initialises:
                    self.plan = Plan(self.name, on_host=self.plan.on_host)
            if self.plan.on_host:
                self._run_on_host()
            else:
                self._issue()
        except BaseException as error:
            if not inline:
                self._fail(error)
            else:
                self._end_without_running()
                raise
        return self._end()

    def _end(self) -> Sequence[workers.Job]:
        if self.scope is None or self.scope.body is None:
            return self.settle()
        self.scope.body.causes = self.submission.causes
        self.end_in_turn()
        return ()

    def _end_without_running(self) -> None:
        """Later commands count on this one to be after its dependencies, though it did not run."""
        if self.submission.state == State.HELD:
            self.unrelated = self._waits
            self.end_in_turn()
        else:
            for waiter in self.settle():
                waiter()

    def _fail(self, error: BaseException) -> None:
        if self.submission.state == State.HELD and not self.plan.on_host:
            for earlier in self._waits:
                with contextlib.suppress(Exception):
                    await_native(earlier)
        self._note_failure(error)

    def _note_failure(self, error: BaseException) -> None:
        failure = self.submission.failure = Failure(error, self.name, self.submission.submitted)
        self.submission.causes = (failure,)
        self.queue._failures.add([failure], True)

    def _make_calls(self, native: NativeQueue, *, enqueues: bool) -> None:
        plan = self.plan
        if plan.calls_user:
            self.scope = Scope(plan.uses, self, native if enqueues else None)
        with self.scope.entered() if self.scope else contextlib.nullcontext():
            for call in plan.calls:
                call(native)
                if enqueues and native.opened_reports:
                    self._reports += native.opened_reports
                    native.opened_reports = None

    def _run_on_host(self) -> None:
        plan, own = self.plan, self._own
        if not plan.calls:
            return
        own.context.check()
        context = own.context if plan.on_device else None
        for use in plan.uses:
            if use.buffer is not None:
                use.buffer.bring(context, use.mode)
        started = time.perf_counter()
        ran = False
        try:
            self._make_calls(own, enqueues=False)
            ran = True
        except TaskError as failed:
            self._note_failure(failed.error)
        finally:
            self._commit(context, complete=ran)
            if self.queue._profiling:
                self.submission.timing = time.perf_counter() - started
            if trace.enabled:
                tracing.host_command(plan, self.submission, self._waits, started)

    def _issue(self) -> None:
        buffers = [(use.buffer, use.mode) for use in self.plan.uses if use.buffer is not None]
        for state, mode in buffers:
            if state.must_download(self._own.context, mode):
                for earlier in self._waits:
                    await_native(earlier)
                state.bring(None, Mode.READ)
        own = self.queue._queue_after(self._waits)
        own.keep_up()
        others = [other for other in self.producers if other is not own]
        waits = self._waits + [other.marker() for other in others]
        # Marking takes the other native queue, so it is done before this one is taken.
        marks = [mark_after(earlier) for earlier in waits if earlier.native is not own]
        marks += [state.upload(own, mode) for state, mode in buffers]
        with own:
            pushed = self._enqueue(own, [mark for mark in dict.fromkeys(marks) if mark is not None])
        for other in others:
            other.join(pushed)

    def _enqueue(self, own: NativeQueue, marks: list[RecordedEvent]) -> Submission:
        plan, submission = self.plan, self.submission
        timed = self.queue._profiling or (
            trace.enabled and own.context.device.has("profiling") and own.driver.keeps_time
        )
        end = None
        ran = False
        try:
            # Such work may wait for more, so a wait for what came before must not cover it.
            if plan.calls_user or any(use.mode & Mode.UNORDERED for use in plan.uses):
                own.mark_tail()
            for mark in marks:
                own.wait_for(mark)
            issued = time.perf_counter()
            start = own.record(own.context.timer()) if timed else None
            self._act(own)
            ran = True
            if start is not None:
                end = own.record(own.context.timer())
                submission.timing = start, end
            if trace.enabled:
                tracing.native_command(plan, submission, self._waits, own, issued)
        except DriverError as error:
            own.noted(error)
            raise
        finally:
            # Whatever went wrong, part of the work may be in the native queue.
            self._commit(own.context, complete=ran)
            if self.scope is not None and self.scope.body is not None:
                body = self.scope.body  # The command itself goes on until its children have ended.
                body.timing, body.log = submission.timing, submission.log
                body.finish = functools.partial(_end_body, submission, submission.finish)
                submission = body
            submission.reports, self._reports = self._reports or None, []
            own.push(submission, [*self._kept, plan.resources], end)
        return submission

    def _act(self, own: NativeQueue) -> None:
        try:
            self._make_calls(own, enqueues=True)
        except (KernelError, TaskError) as error:
            self._note_failure(error.error if isinstance(error, TaskError) else error)

    def _commit(self, context: DeviceContext | None, *, complete: bool) -> None:
        succeeded = complete and self.submission.failure is None
        for use in self.plan.uses:
            if use.buffer is not None and use.mode & Mode.WRITE:
                use.buffer.commit(context, succeeded)


def _end_body(
    command: Submission, finish: Callable[[Submission], None] | None, body: Submission
) -> None:
    """What failed in the part of a command that it enqueued itself is the command's failure."""
    if body.failure is not None and command.causes is None:
        command.failure, command.causes = body.failure, body.causes
    if finish is not None:
        finish(body)


def _lost_inputs(uses: Sequence[Use]) -> tuple[Failure, ...] | None:
    """Give the failures that hold up no later command, unless it reads what they were to write."""
    lost = [
        cause
        for use in uses
        if use.mode & Mode.READ
        for writer in _native.accesses.hazards(use, use.mode & ~Mode.WRITE).after
        for cause in writer.causes or ()
        if not cause.blocking and not cause.collected
    ]
    return tuple(lost[:1]) or None


@_native.uninterrupted
def submit(queue: QueueBase, plan: Plan, after: list[Submission]) -> Submission:
    """Run a plan after some submissions, and after whatever its queue and its memory call for."""
    if any(earlier.state == State.RECORDED for earlier in after):
        raise UnsupportedError(
            "depends_on has an event of a recorded command, which never runs by itself: "
            "depend on the event of the graph's launch"
        )
    if len(active) > _stalled_at + _BACKLOG:
        _let_backlog_shrink()
    command = HeldCommand(queue, plan)
    with giving_way():
        command.submit(after)
    return command.submission


def _let_backlog_shrink() -> None:
    """Keep a submitter from outrunning the workers without bound, yet never block it for good."""
    global _stalled_at
    if local.thread.scopes:
        return
    while (before := len(active)) > _BACKLOG // 2:
        time.sleep(0.01)
        _native.allow_interrupt()
        if len(active) >= before:
            break
    _stalled_at = len(active) if len(active) > _BACKLOG // 2 else 0


@forking.in_child
def _after_fork() -> None:
    error = lost_in_fork()
    for held in list(active):
        submission = held.submission
        submission.failure = Failure(error, held.name, blocking=False)
        submission.causes = (submission.failure,)
        submission.settle()
    active.clear()
