"""Commands that are recorded once and launched many times."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from crossqueue.errors import DriverError, UnsupportedError
from crossqueue.runtime import waiting
from crossqueue.runtime._native import Mode, State, Step
from crossqueue.runtime.event import Event, steps_of
from crossqueue.runtime.lane import Lane
from crossqueue.runtime.ownership import Key, Owned
from crossqueue.runtime.work import Action, TaskError, Use, Work, in_turn

if TYPE_CHECKING:
    from crossqueue.runtime.queue import Queue


class Graph:
    """What `Queue.record` recorded. Its commands run in the order that they were given.

    >>> import crossqueue as xq
    >>> q = xq.Queue()
    >>> x = q.zeros(2)
    >>> with q.record() as graph:
    ...     _ = q.fill(x, 3)
    >>> graph.launch().wait()
    >>> x.numpy()
    array([3., 3.])
    """

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._parts: list[Work] = []
        self._steps: set[Step] = set()
        self._after: list[Step] = []
        self._work: Work | None = None
        self._last: Step | None = None
        self._capture: Lane | None = None
        if queue.device.has("graphs"):
            # A lane of its own, since others may use the queue's, or it may be one that a driver
            # cannot capture.
            self._capture = Lane.create(queue._place)
            self._capture.driver.begin_capture()

    def launch(self, depends_on: Iterable[Event] | None = ()) -> Event:
        """Run the commands on the queue that recorded them, and give an event for their end."""
        if self._work is None:
            raise UnsupportedError(
                "the graph is not complete: launch it after its `with` block has ended well"
            )
        if self._queue._graph is not None:
            raise UnsupportedError("a graph cannot be launched into another: record its commands")
        after = steps_of(depends_on) + self._after
        if self._last is not None and not self._queue._order:
            after.append(self._last)  # Launches share temporary memory.
        event = self._queue._submit(self._work, after)
        if event._step.state != State.RECORDED:
            self._last = event._step
        return event

    def _add(self, work: Work, after: list[Step]) -> Step:
        if work.on_host:
            raise UnsupportedError(
                f"{work.name} runs Python on the host, so it cannot be recorded: "
                "submit it between launches of the graph"
            )
        if any(step.state == State.RECORDED and step not in self._steps for step in after):
            raise UnsupportedError(
                "depends_on has an event of another graph's command, which never runs by itself: "
                "give that graph's launch to this one's `launch(depends_on=...)`"
            )
        if self._capture is not None and work.action is not None:
            self._record_natively(self._capture, work)
        self._parts.append(work)
        self._after += [step for step in after if step.state != State.RECORDED]
        step = Step()
        step.settle(State.RECORDED)
        self._steps.add(step)
        return step

    def _record_natively(self, lane: Lane, work: Work) -> None:
        assert work.action is not None
        with lane, waiting.inside(Recording(work)):
            try:
                work.action(lane)
            except TaskError as failed:
                raise failed.error from None

    def _abandon(self) -> None:
        if self._capture is not None:
            with contextlib.suppress(DriverError):
                self._capture.driver.end_capture().release(True)

    def _complete(self) -> None:
        parts = self._parts
        action: Action = in_turn([part.action for part in parts if part.action is not None])
        if self._capture is not None:
            place = self._capture.place
            driver = self._capture.driver.end_capture()
            key = Key(place.device.backend, "graph", driver.handle)
            kept = Owned(key, driver.release, parent=place.handle), self._capture

            def action(lane: Lane, _: object = kept) -> None:
                driver.launch(lane.driver)

        self._work = Work(
            "graph",
            action,
            uses=_net_uses(use for part in parts for use in part.uses),
            producers=list(dict.fromkeys(lane for part in parts for lane in part.producers)),
            follows=list({view._storage: view for part in parts for view in part.follows}.values()),
            checks=[check for part in parts for check in part.checks],
            resources=parts,
            calls_user=self._capture is None and any(part.calls_user for part in parts),
        )

    def __repr__(self) -> str:
        return f"<Graph of {len(self._parts)} commands on {self._queue.device.selector}>"


class Recording:
    """Stands for a command while its function is called for a graph."""

    lane = None
    submitted = math.inf

    def __init__(self, work: Work) -> None:
        self.work = work


def _net_uses(uses: Iterable[Use]) -> list[Use]:
    """Give one use for each memory. The whole discards a buffer only if its first use does."""
    net: dict[object, Use] = {}
    for view, mode in uses:
        memory = view._ledger or view._storage
        _, earlier = net.setdefault(memory, (view, mode))
        net[memory] = view, earlier | mode & ~Mode.DISCARD
    return list(net.values())
