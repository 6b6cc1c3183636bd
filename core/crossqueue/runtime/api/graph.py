"""Commands that are recorded once and launched many times."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Hashable, Iterable

from crossqueue.errors import DriverError, UnsupportedError
from crossqueue.runtime import _native
from crossqueue.runtime._native import GraphBase, Mode, State, Submission, Use
from crossqueue.runtime.commands.plan import Access, Command, Plan, joined, merged
from crossqueue.runtime.resources import foreign, native_queue, reports
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.resources.pool import host_storage
from crossqueue.runtime.scheduling import capture
from crossqueue.runtime.scheduling.event import Event, submissions_of
from crossqueue.runtime.scheduling.submitter import DependsOn, Submitter
from crossqueue.runtime.support.ownership import Key, OwnedHandle


class Graph(GraphBase):
    """What `Queue.record` recorded. Its commands run in the order that they were given.

    >>> import crossqueue as xq
    >>> q = xq.Queue()
    >>> x = q.zeros(2)
    >>> with q.record() as graph:
    ...     _ = q.fill(x, 3)
    >>> print(graph)
    fill(float64[2], 3.0)
    >>> graph.launch().wait()
    >>> x.numpy()
    array([3., 3.])
    """

    _queue: Submitter

    def __init__(self, queue: Submitter) -> None:
        self._queue = queue
        self._commands: list[Command] = []
        self._parts: list[Plan] = []
        self._submissions: set[Submission] = set()
        self._after: list[Submission] = []
        self._plan: Plan | None = None
        self._capture: NativeQueue | None = None
        if queue._device_context.device.has("graphs"):
            # A native queue of its own, since others may use the queue's, or it may be one that a
            # driver cannot capture.
            self._capture = native_queue.create(queue._device_context)
            self._capture.graph_reports = reports.DeviceReports(queue._device_context)
            self._capture.driver.begin_capture()

    def _schedule(self, depends_on: DependsOn) -> Event:
        if self._plan is None:
            raise UnsupportedError(
                "the graph is not complete: launch it after its `with` block has ended well"
            )
        if self._queue._recorder is not None:
            raise UnsupportedError("a graph cannot be launched into another: record its commands")
        for view, _ in self._accesses:
            _native.settle_view(view)
        after = submissions_of(depends_on) + self._after
        if self._after:
            self._after = [
                each for each in self._after if each.state != State.DONE or each.tainted()
            ]
            self._allow_direct_launches(self._plan)
        return self._queue._run(self._plan, self._accesses, after)

    def _add(self, command: Command, plan: Plan, after: list[Submission]) -> Submission:
        if plan.on_host:
            raise UnsupportedError(
                f"{plan.name} runs Python on the host, so it cannot be recorded: "
                "submit it between launches of the graph"
            )
        if any(each.state == State.RECORDED and each not in self._submissions for each in after):
            raise UnsupportedError(
                "depends_on has an event of another graph's command, which never runs by itself: "
                "give that graph's launch to this one's `launch(depends_on=...)`"
            )
        if self._capture is not None:
            capture.capture(self._capture, plan)
        self._commands.append(command)
        self._parts.append(plan)
        self._after += [each for each in after if each.state != State.RECORDED]
        self._submissions.add(submission := capture.recorded())
        return submission

    def _abandon(self) -> None:
        if self._capture is not None:
            with contextlib.suppress(DriverError):
                self._capture.driver.end_capture().release(True)

    def _complete(self) -> None:
        parts, self._parts = self._parts, []
        plan = joined("graph", parts)
        if self._capture is not None:
            context = self._capture.context
            driver = self._capture.driver.end_capture()
            key = Key(context.device.backend, "graph", driver.handle)
            handle = OwnedHandle(key, driver.release, parent=context.handle)
            plan.calls = [lambda native: driver.launch(native.driver)]
            plan.resources = [*plan.resources, handle, self._capture]
            if plan.checks:
                fetch = self._capture.graph_reports.fetching()
                plan.calls = [*self._capture.graph_reports.clearing(), *plan.calls, fetch]
                self._idle_reports = fetch.idle
        self._report_count = len(plan.checks) if self._idle_reports is None else 1
        self._accesses = _net_accesses(self._commands)
        uses = [Use(view, mode) for view, mode in self._accesses]
        if not self._queue._order:
            # Launches share temporary memory. A byte that they all write stands for that.
            uses.append(Use(foreign.first_bytes(host_storage(1), 1), Mode.WRITE))
        self._plan = dataclasses.replace(
            plan,
            uses=uses,
            producers=list(dict.fromkeys(native for part in parts for native in part.producers)),
            calls_user=self._capture is None and any(part.calls_user for part in parts),
            description=f"{len(parts)} commands",
        )
        self._allow_direct_launches(self._plan)

    def _allow_direct_launches(self, plan: Plan) -> None:
        context = self._queue._device_context
        is_brief = all(reports.is_brief(compiled, context) for compiled in plan.checks)
        if self._queue._order and is_brief and not (self._after or plan.calls_user):
            kernels = [call.code for call in plan.calls if isinstance(call, _native.KernelCall)]
            self._scratch_bytes = max((x.compiled.code.scratch_bytes for x in kernels), default=0)
            self._keep, self._calls = plan.resources, list(plan.calls)

    def __str__(self) -> str:
        return "\n".join(map(str, self._commands))

    def __repr__(self) -> str:
        device = self._queue._device_context.device
        return f"<Graph of {len(self._commands)} commands on {device.selector}>"


def _net_accesses(commands: Iterable[Command]) -> list[Access]:
    """Give one access for each range. The whole discards a buffer only if its first use does."""
    net: dict[Hashable, Access] = {}
    for command in commands:
        for view, mode in merged(command.accesses):
            use = Use(view, mode)
            key = view._buffer or (
                use.low,
                use.high,
                use.synchronous,
                view._storage.stream,
                mode & (Mode.UNORDERED | Mode.ASSUMED),
            )
            _, earlier = net.setdefault(key, Access(view, mode))
            bare = view._as(type(view), mode & Mode.UNORDERED)
            net[key] = Access(bare, earlier | mode & ~Mode.DISCARD)
    return list(net.values())
