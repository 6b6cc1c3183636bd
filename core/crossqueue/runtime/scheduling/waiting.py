"""Blocking on submissions, and telling when that could never end."""

from __future__ import annotations

import heapq
import itertools
import threading
from collections.abc import Callable, Iterable

from crossqueue.errors import DependencyError, UnsupportedError
from crossqueue.runtime._native import (
    State,
    Submission,
    allow_interrupt,
    await_native,
    catch_up,
    uninterrupted,
)
from crossqueue.runtime.resources.timeline import Timeline
from crossqueue.runtime.scheduling.scopes import giving_way, local
from crossqueue.runtime.support import failures, forking, workers

_SLICE = 0.002
_MAX_ERRORS = 20


def refuse_if_recording(what: str) -> None:
    if local.thread.recording:
        raise UnsupportedError(
            f"{what} would wait while commands are only being recorded: "
            "move it out of the `with queue.record()` block"
        )
    if (observer := local.thread.observer) is not None:
        observer.before_host_access()


def wait(submission: Submission) -> None:
    """Block until a submission has ended."""
    wait_until_issued(submission)
    await_native(submission)


def wait_until_issued(submission: Submission) -> None:
    """Block until a submission is in its native queue, or has ended."""
    if submission.state != State.HELD:
        return
    signal = threading.Lock()
    signal.acquire()
    thread = local.thread
    earlier, thread.awaiting = thread.awaiting, submission
    try:
        refuse_if_endless([submission])
        if submission.subscribe(signal.release):
            with giving_way():
                while not signal.acquire(timeout=0.05):
                    allow_interrupt()
                    catch_up()
                    workers.help_if_starved()
    finally:
        thread.awaiting = earlier


def refuse_if_endless(submissions: Iterable[Submission], coroutine: object = None) -> None:
    if local.thread.scopes and (blocker := own_blocker(submissions, coroutine)):
        raise DependencyError(
            f"this wait would never end, since it depends on {blocker}, which this thread is "
            "still inside: wait after leaving it"
        )


def own_blocker(
    submissions: Iterable[Submission], coroutine: object = None, *, bodies: bool = True
) -> str | None:
    """Name the calling thread's own task or host access that some submissions depend on, if any.

    This is a depth-first search of the wait-for graph. While a `coroutine` awaits, the thread's
    other coroutines may leave theirs. Without `bodies`, only a wait for the very end of one counts,
    and what is found not to wait is not searched again.
    """
    me = local.thread
    inside = [
        each for each in me.scopes if coroutine is None or each.coroutine in (None, coroutine)
    ]
    inside += me.joined
    if not inside:
        return None
    holders = [scope.holder for scope in inside if scope.holder is not None]
    seen: set[Submission] = set()
    free = set() if bodies else inside[-1].free
    stack: list[Submission | None] = list(submissions)
    while stack:
        current = stack.pop()
        if current is None or current.state != State.HELD or current in seen or current in free:
            continue
        seen.add(current)
        held = current.held
        if held is not None and current is held.submission:
            for holder in holders:
                if held is holder.root or held.directly_follows(holder.root or holder):
                    return holder.name
        scope = None if held is None else held.scope
        if held is None or scope is None:
            stack += current.after or ()
            continue
        is_body, thread = current is scope.body, scope.thread
        if scope in inside and (bodies or not is_body):
            return held.name
        if thread is not None and thread is not me:
            stack.append(thread.awaiting)
        if not is_body:
            stack += scope.children.submissions()
    if not bodies:
        inside[-1].note_free(seen)
    return None


_watched: dict[Timeline, list[tuple[int, int, Submission, workers.Job]]] = {}
_tickets = itertools.count()
_lock = threading.Lock()


@uninterrupted
def when_ended(submission: Submission, job: workers.Job) -> None:
    """Run a job on a worker once a submission has ended."""
    if submission.subscribe(lambda: when_ended(submission, job)):
        return
    native = submission.native
    if native is None:
        workers.run(job)
        return
    with _lock:
        first = native not in _watched
        heapq.heappush(
            _watched.setdefault(native, []), (submission.position, next(_tickets), submission, job)
        )
    if first:
        workers.run(lambda: _watch(native))


def _watch(native: Timeline) -> Callable[[], object] | None:
    """Wait for a native queue's watched submissions in their order, on one thread."""
    heap = _watched[native]
    errors = 0
    while True:
        try:
            native.context.driver.prepare_thread()
            # In slices, since an earlier submission may come to be watched meanwhile.
            await_native(heap[0][2], _SLICE)
        except Exception as error:
            errors += 1
            if errors > _MAX_ERRORS:
                native.context.fault = native.context.fault or error
                native.abort(failures.lost_to(error))
        jobs = []
        with _lock:
            while heap and heap[0][2].state != State.ISSUED:
                jobs.append(heapq.heappop(heap)[3])
            finished = not heap
            if finished:
                del _watched[native]
        errors = 0 if jobs else errors
        own = jobs.pop() if finished else None
        while jobs:
            workers.run(jobs.pop(0))
        if finished:
            return own


@forking.in_child
def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _watched.clear()
