"""Shows commands in the trace, each on its thread's or its native queue's track."""

from __future__ import annotations

import time
from collections.abc import Sequence

from crossqueue.runtime._native import Submission
from crossqueue.runtime.commands.plan import Plan
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.support import trace


def host_command(
    plan: Plan, submission: Submission, after: Sequence[Submission], start: float
) -> None:
    labels = plan.name, plan.description
    _show(labels, submission, after, trace.thread_track(), start, time.perf_counter())


def native_command(
    plan: Plan,
    submission: Submission,
    after: Sequence[Submission],
    native: NativeQueue,
    issued: float,
) -> None:
    """Show a command that was just issued, once its device has told its times."""
    labels = plan.name, plan.description
    track = trace.track_of(native, f"queue on {native.context.device.selector}")
    if isinstance(submission.timing, tuple) and (native.anchor is None or native.tail is None):
        native.anchor = submission.timing[0], issued
    anchor = native.anchor

    def show(ended: Submission) -> None:
        start = end = issued
        if isinstance(ended.timing, tuple) and anchor is not None:
            start, end = (anchor[1] + mark.driver.since(anchor[0].driver) for mark in ended.timing)
        _show(labels, ended, after, track, start, end)

    submission.finish = show


def _show(
    labels: tuple[str, str],
    submission: Submission,
    after: Sequence[Submission],
    track: int,
    start: float,
    end: float,
) -> None:
    name, description = labels
    details: dict[str, object] = {"command": description}
    details |= {"failed": True} if submission.causes else {}
    trace.add_slice(name, "command", track, start, end, details)
    submission.shown = track, start
    for earlier in after:
        if earlier.shown is not None and earlier.shown[0] != track:
            trace.add_arrow(earlier.shown, submission.shown)
