"""A trial of a function: an undo log of what its commands write, and a timed replay of them."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Self, cast

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.errors import OutOfMemoryError
from crossqueue.runtime import _native
from crossqueue.runtime._native import Mode, QueueBase, Specialisation, Submission, Use, View
from crossqueue.runtime.api import fusing, leases
from crossqueue.runtime.api.platform import chosen_device
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.plan import Access, Command, Plan
from crossqueue.runtime.commands.transfers import Copy
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.buffer_state import open_buffers
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.resources.inventory import DeviceRecord
from crossqueue.runtime.resources.pool import host_storage
from crossqueue.runtime.scheduling import scheduler, scopes, submitter, waiting

_BATCH_SECONDS = 0.002
"""Beside this much work, the cost of starting it and of waiting for it is under one percent."""
_BATCHES = 3
_LONG_SECONDS = 0.1
"""Runs that have taken so long need no other."""
_GRAPH_COMMANDS = 32


class NothingRuns(BaseException):
    """A queue is recording or being captured, so there is nothing to time."""


class _Saved(NamedTuple):
    queue: Queue
    view: View
    contents: View
    home: View | None
    """A buffer's data once it is closed."""


class _Lowered(Command):
    """A command that has run. Unlike the original, it puts off no buffer's write-back."""

    def __init__(self, plan: Plan, accesses: Sequence[Access]) -> None:
        self.name, self.plan = plan.name, plan
        self.accesses = [Access(_bare(view), mode) for view, mode in accesses]

    def _lower(self, context: DeviceContext) -> Plan:
        return Plan(self.name, self.plan.calls, (), (), self.plan.checks, self.plan.resources)

    def __str__(self) -> str:
        return self.name


class Trial:
    """Runs a function, and at the end of its `with` block undoes what that wrote."""

    def __init__(self) -> None:
        self.devices: set[DeviceRecord] = set()
        self.kernels: set[CompiledKernel] = set()
        self._outer = scopes.local.thread.observer
        self._began = 0
        self._old_buffers = set(open_buffers())
        self._own_queues: dict[Queue, Queue] = {}
        """For each that the function uses, one that waits for none of its tasks or errors."""
        self._saved: dict[Hashable, _Saved] = {}
        self._commands: list[_Lowered] = []
        self._reads_on_host = False
        self._submissions: list[Submission] = []

    def __enter__(self) -> Self:
        fusing.engine()()
        return self

    @_native.insistent
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self._restore()
        except Exception:
            if kind is not KeyboardInterrupt:
                raise
        finally:
            submitter.observe(self._outer)

    def run(self, function: Callable[[], object]) -> object:
        """Call the function, wait for its commands, and raise their first error."""
        self._began = _native.tick()
        submitter.observe(self)
        result = function()
        submitter.observe(None)
        self._wait()
        return result

    def keep(self) -> bool:
        """Let the run stand, unless it is inside another trial, which has not seen it."""
        if self._outer is None:
            self._saved.clear()
        return self._outer is None

    def seconds(self, function: Callable[[], object]) -> float:
        """Time the run that was made, whose kernels are compiled by now."""
        if (restores := self._restores_between_replays()) is None:
            return _shortest(lambda: self._time_call(function))
        [queue] = self._own_queues.values()
        total = self._time_replays(queue, [*restores, *self._commands])
        overhead = self._time_replays(queue, restores) if restores else 0
        # Where the restoring dwarfs the work, their difference is only noise.
        return max(total - overhead, total / 20)

    def before_command(
        self, queue: QueueBase, plan: Plan, accesses: Sequence[Access], command: Command | None
    ) -> bool:
        thread = scopes.local.thread
        if queue._records and thread.recording:
            return False  # The function's own graph, whose launch comes here too.
        if not all(scope.is_block for scope in thread.scopes):
            return False  # A native command's own work, which its arguments stand for.
        if queue._batch is not None and queue._batch.runner == threading.get_ident():
            return False  # Another thread deferred it.
        if queue._records or queue._natives[0].capturing():
            raise NothingRuns
        own = self._own_queue(cast("Queue", queue))
        self.devices.add(own._device_context.device)
        self.kernels.update(x.compiled for x in plan.resources if isinstance(x, Specialisation))
        for access in accesses:
            self._save(own, access)
        if plan.calls:
            self._commands.append(_Lowered(plan, accesses))
        return False

    def before_read(self, view: View) -> None:
        pass

    def tape(self) -> None:
        """A tape outside it sees only the run that stands."""

    def after_command(self, submission: Submission) -> None:
        self._submissions.append(submission)

    def before_host_access(self, access: Access | None = None) -> None:
        self._reads_on_host = True
        if access is not None and access.mode & Mode.WRITE:
            queue = next(iter(self._own_queues), None) or chosen_device(None).default_queue
            self._save(self._own_queue(queue), access)

    def _own_queue(self, queue: Queue) -> Queue:
        if queue not in self._own_queues:
            self._own_queues[queue] = Queue(queue.device, context=queue.context)
        return self._own_queues[queue]

    def _save(self, queue: Queue, access: Access) -> None:
        view, mode = _bare(access.view), access.mode
        if not (mode & Mode.WRITE and view.nbytes):
            return
        state, home = view._buffer, None
        key: Hashable = state
        if state is None:
            storage = view._storage
            is_new = Use(view, mode).made_at > self._began
            # The bytes of an array of objects are references, which must not come back.
            has_objects = getattr(getattr(storage.owner, "dtype", None), "hasobject", False)
            if (is_new and not mode & Mode.READ) or has_objects:
                return
            key = storage.handle + view._offset, view.shape, view.strides, view.dtype
        elif state.original is not None:
            home = _native.view_of_ndarray(state.original)
            view = View._over(state, 0, home.shape, None, home.dtype)
        else:
            if state._home is not None:
                home = foreign.first_bytes(state._home.storage, state.nbytes)
            view = foreign.first_bytes(state, state.nbytes)
        if key not in self._saved:
            contents = _room_for(queue, view)
            self._copy(queue, contents, view, [])
            self._saved[key] = _Saved(queue, view, contents, home)

    def _copy(self, queue: Queue, destination: View, source: View, after: list[Submission]) -> None:
        plan = Copy(destination, source).lower(queue._device_context)
        plan.initialises = True  # No failure may have it skipped.
        self._submissions.append(scheduler.submit(queue, plan, after))

    def _restore(self) -> None:
        """Undo the writes, the last first, since two views may overlap."""
        submitter.observe(None)
        for queue, view, contents, home in reversed(self._saved.values()):
            is_open = view._buffer is None or view._buffer.refusal is None
            if (target := view if is_open else home) is not None:
                self._copy(queue, target, contents, self._submissions.copy())
        try:
            self._wait()
        finally:
            # The function may have dropped its own buffers, which wrote the trial's data back.
            for _, view, _, home in self._saved.values():
                if (state := view._buffer) and home is not None and state.refusal is None:
                    if state not in self._old_buffers:
                        leases.write_back(state)

    def _wait(self) -> None:
        """Collect every error, whatever handler its queue has, and raise the earliest."""
        for submission in self._submissions:
            waiting.wait(submission)
        ended, self._submissions = self._submissions, []
        failures = {cause for each in ended for cause in each.causes or () if not cause.collected}
        if errors := [each.collect() for each in sorted(failures, key=lambda x: x.submitted)]:
            raise errors[0]

    def _restores_between_replays(self) -> list[Command] | None:
        """Give the copies that let each replay start from the same data, or None if none can."""
        if self._reads_on_host or len(self._own_queues) != 1 or not self._commands:
            return None
        [queue] = self._own_queues
        accesses = [access for command in self._commands for access in command.accesses]
        if any(view._buffer and view._buffer.refusal for view, _ in accesses):
            return None
        reads = [Use(view, mode) for view, mode in accesses if mode & Mode.READ]
        restores: list[Command] = [
            Copy(view, contents)
            for _, view, contents, _ in reversed(self._saved.values())
            if any(map(Use(view, Mode.WRITE).meets, reads))
        ]
        plans = [command.plan for command in self._commands]
        overlap = not queue.in_order and len(plans) > 1
        plans += [copy.lower(queue._device_context) for copy in restores]
        if overlap or any(x.on_host or x.calls_user or x.name == "graph" for x in plans):
            return None
        return restores

    def _time_call(self, function: Callable[[], object]) -> float:
        self._restore()
        start = time.perf_counter()
        self.run(function)
        return time.perf_counter() - start

    def _time_replays(self, queue: Queue, commands: Sequence[Command]) -> float:
        """Time commands as a graph, in which no launch waits for Python."""

        def batches(runs: int) -> Callable[[], float]:
            in_graph = max(1, min(runs, _GRAPH_COMMANDS // len(commands)))
            with queue.record() as graph:
                for command in [*commands] * in_graph:
                    queue._submit(command, [])
            launches = math.ceil(runs / in_graph)

            def batch() -> float:
                start = time.perf_counter()
                for _ in range(launches):
                    self._submissions.append(graph.launch()._submission)
                waiting.wait(self._submissions[-1])
                seconds = time.perf_counter() - start
                self._wait()
                return seconds / (launches * in_graph)

            return batch

        # A short run's first estimate is mostly the cost of waiting, so the count is raised again.
        runs = 1
        while (seconds := _shortest(batches(runs))) * runs < 0.8 * _BATCH_SECONDS:
            runs = math.ceil(_BATCH_SECONDS / seconds)
        return seconds


def _shortest(measure: Callable[[], float]) -> float:
    """Whatever else the machine does can only add to a time."""
    times = [measure()]
    while len(times) < _BATCHES and sum(times) < _LONG_SECONDS:
        times.append(measure())
    return min(times)


def _bare(view: View) -> View:
    bare = view._as(View, 0)
    bare._lease = None
    return bare


def _room_for(queue: Queue, view: View) -> View:
    if view._buffer is not None or queue._device_context.reaches(view):
        try:
            return queue._empty_for_host(view.shape, view.dtype, "device")
        except OutOfMemoryError:
            pass
    return View._over(host_storage(view.nbytes), 0, view.shape, None, view.dtype)
