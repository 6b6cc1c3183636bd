"""Blocking on steps, and telling when that could never end."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from crossqueue.errors import DependencyError, UnsupportedError
from crossqueue.runtime import forking, workers
from crossqueue.runtime._native import State, Step, allow_interrupt, await_native, uninterrupted
from crossqueue.runtime.lane import Lane

_SLICE = 0.002
_MAX_ERRORS = 20


class Actor:
    """What one thread holds up, and what it waits for."""

    def __init__(self) -> None:
        self.holds = 0
        """How many tasks and host accesses it is inside."""
        self.task: Any = None
        self.awaiting: Step | None = None
        self.recording = 0


class _Local(threading.local):
    def __init__(self) -> None:
        self.actor = Actor()


local = _Local()


def refuse_if_recording(what: str) -> None:
    if local.actor.recording:
        raise UnsupportedError(
            f"{what} would wait while commands are only being recorded: "
            "move it out of the `with queue.record()` block"
        )


def wait(step: Step) -> None:
    """Block until a step has ended."""
    wait_until_issued(step)
    await_native(step)


def wait_until_issued(step: Step) -> None:
    """Block until a step is in its native queue, or has ended."""
    if step.state != State.HELD:
        return
    signal = threading.Lock()
    signal.acquire()
    actor = local.actor
    earlier, actor.awaiting = actor.awaiting, step
    try:
        refuse_if_endless(step)
        if step.subscribe(signal.release):
            while not signal.acquire(timeout=0.05):
                allow_interrupt()
                workers.help_if_starved()
    finally:
        actor.awaiting = earlier


def refuse_if_endless(step: Step, coroutine: object = None) -> None:
    if local.actor.holds and (blocker := own_blocker(step, coroutine)):
        raise DependencyError(
            f"this wait would never end, since it depends on {blocker}, which this thread is "
            "still inside: wait after leaving it"
        )


def running_coroutine() -> object:
    """Give the asyncio task that is running on this thread, if any."""
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        return None


def own_blocker(step: Step, coroutine: object = None) -> str | None:
    """Name the calling thread's own task or host access that a step depends on, if any.

    While a `coroutine` awaits, the thread's other coroutines may leave theirs.
    """
    me = local.actor
    seen = set()
    steps: list[Step | None] = [step]
    while steps:
        current = steps.pop()
        command = None if current is None else current.command
        if command is None or current in seen:
            continue
        seen.add(current)
        if command.actor is me and (coroutine is None or command.coroutine in (None, coroutine)):
            return str(command.name)
        steps += command.after if command.actor is None else [command.actor.awaiting]
    return None


@contextlib.contextmanager
def inside(command: Any) -> Iterator[None]:
    """Note that the calling thread runs a task, and so holds it up."""
    actor = command.actor = local.actor
    earlier = actor.task
    actor.holds += 1
    actor.task = command
    try:
        yield
    finally:
        actor.holds -= 1
        actor.task = earlier


_watched: dict[Lane, list[tuple[int, int, Step, workers.Job]]] = {}
_tickets = itertools.count()
_lock = threading.Lock()


@uninterrupted
def when_ended(step: Step, job: workers.Job) -> None:
    """Run a job on a worker once a step has ended."""
    if step.subscribe(lambda: when_ended(step, job)):
        return
    lane: Any = step.lane
    if lane is None:
        workers.run(job)
        return
    with _lock:
        first = lane not in _watched
        heapq.heappush(_watched.setdefault(lane, []), (step.position, next(_tickets), step, job))
    if first:
        workers.run(lambda: _watch(lane))


def _watch(lane: Lane) -> Callable[[], object] | None:
    """Wait for a lane's watched steps in their order, on one thread."""
    heap = _watched[lane]
    errors = 0
    while True:
        try:
            lane.place.driver.prepare_thread()
            # In slices, since an earlier step may come to be watched meanwhile.
            await_native(heap[0][2], _SLICE)
        except Exception as error:
            errors += 1
            if errors > _MAX_ERRORS:
                lane.place.fault = lane.place.fault or error
                lane.abort(error)
        jobs = []
        with _lock:
            while heap and heap[0][2].state != State.ISSUED:
                jobs.append(heapq.heappop(heap)[3])
            finished = not heap
            if finished:
                del _watched[lane]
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
