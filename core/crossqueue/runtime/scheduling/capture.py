"""Putting commands into a native graph: the queue's own, or one that another library captures."""

from __future__ import annotations

from collections.abc import Sequence

from crossqueue.errors import UnsupportedError
from crossqueue.runtime._native import FetchCall, QueueBase, State, Submission, uninterrupted
from crossqueue.runtime.commands.plan import Access, Plan, TaskError
from crossqueue.runtime.resources import reports
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.scheduling import ordering, waiting
from crossqueue.runtime.scheduling.scopes import Scope


def capture(native: NativeQueue, plan: Plan) -> None:
    """Make a plan's calls on a native queue that is capturing."""
    with native, Scope(plan.uses, None).entered():
        try:
            for call in plan.calls:
                call(native)
        except TaskError as failed:
            raise failed.error from None


def recorded(order: int = 0) -> Submission:
    submission = Submission()
    submission.order = order
    submission.settle(State.RECORDED)
    return submission


@uninterrupted
def into_others_graph(
    queue: QueueBase,
    own: NativeQueue,
    plan: Plan,
    accesses: Sequence[Access],
    after: list[Submission],
) -> Submission:
    """Such a graph keeps no events, so what the command follows must end first."""
    prints = not all(reports.is_brief(compiled, own.context) for compiled in plan.checks)
    if plan.on_host or prints or any(use.buffer is not None for use in plan.uses):
        raise UnsupportedError(
            f"{plan.name} cannot go into another library's graph: host tasks, buffers and kernels "
            "that print, or whose messages show over nine numbers, need the runtime at each run. "
            "Use arrays, or queue.record()"
        )
    if any(isinstance(call, FetchCall) for call in plan.calls):
        raise UnsupportedError(
            "a graph whose kernels make checks cannot be captured: capture its commands"
        )
    if any(each.state == State.RECORDED and each.order != queue._order for each in after):
        raise UnsupportedError(
            "a captured command cannot depend on another queue's: capture both on one queue"
        )
    waits = after + ordering.awaited_by(queue)
    for use in plan.uses:
        use.announce(False)
        hazards = ordering.pending(use)
        waits += hazards.after + hazards.unrelated
    for earlier in waits:
        waiting.wait(earlier)
    capture(own, plan)
    arrays = [view._storage for view, _ in accesses if view._storage.context is not None]
    own.context.captured.update({id(each): each for each in (*plan.resources, *arrays)})
    return recorded(queue._order)
