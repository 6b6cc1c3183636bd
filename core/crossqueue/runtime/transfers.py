"""Moving data between any two arrays, and reading it on the host."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.dtypes import DType
from crossqueue.errors import ArgumentError, ArgumentOverflowError
from crossqueue.runtime import _native, failures, foreign, strided, trace, waiting
from crossqueue.runtime._native import Mode, State, Step, View, await_native
from crossqueue.runtime.lane import Lane
from crossqueue.runtime.place import Place, on_host
from crossqueue.runtime.pool import host_storage
from crossqueue.runtime.work import Work, merged, placed, producers_of


def copy_work(place: Place, destination: View, source: View) -> Work:
    if destination.shape != source.shape or destination.dtype != source.dtype:
        raise ArgumentError(
            f"cannot copy {source.dtype} {source.shape} into {destination.dtype} "
            f"{destination.shape}: the shapes and dtypes must be equal. A kernel can convert"
        )
    _check_writable(destination)
    uses = merged([(source, Mode.READ), (destination, Mode.WRITE | Mode.DISCARD)])
    to, start = placed(destination, place), placed(source, place)
    outside = [view for view in (to, start) if not place.reaches(view)]
    if not outside or (len(outside) == 1 and on_host(outside[0]) and outside[0]._contiguous):
        work = strided.copy(place, to, start)
        work.producers = producers_of(place, (to, start))
    else:
        work = Work(
            "a copy through the host",
            lambda _: write(to, read(start, copy=False)),
            producers=[lane for view in (to, start) for lane in producer_of(view)],
            on_host=True,
            on_device=True,
        )
    work.uses = uses
    work.follows = [source] if source._ledger is None else []
    return work


def fill_work(place: Place, destination: View, value: object) -> Work:
    _check_writable(destination)
    view = placed(destination, place)
    place.check_reach(view)
    work = strided.fill(place, view, element_bytes(value, view.dtype))
    work.uses = merged([(destination, Mode.WRITE | Mode.DISCARD)])
    work.producers = producers_of(place, [view])
    return work


def element_bytes(value: Any, dtype: DType) -> bytes:
    """Convert a number as NumPy's assignment does."""
    try:
        if isinstance(value, str | bytes | View | None) or np.ndim(value) != 0:
            raise TypeError("it is not a number")
        element = np.empty((), dtype)
        element[()] = value
    except OverflowError as error:
        raise ArgumentOverflowError(f"{value!r} does not fit {dtype}") from error
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot fill an array of {dtype} with {value!r}: {error}") from error
    return element.tobytes()


def read(view: View, *, copy: bool = True) -> NDArray[Any]:
    """Give a placed view's contents as they are now, in the host's memory."""
    if on_host(view):
        array = _native.ndarray_of(view, False)
        return array.copy() if copy else array
    storage = host_storage(view.nbytes)
    result = View._over(storage, 0, view.shape, None, view.dtype)
    _copy_now(foreign.home_of(view), result, view)
    return _native.ndarray_of(result, True)


def write(view: View, data: NDArray[Any]) -> None:
    """Set a placed view's contents, and wait until that is done."""
    if on_host(view):
        np.copyto(_native.ndarray_of(view, True), data)
    else:
        source = _native.view_of_ndarray(np.asarray(data, order="C"))
        _copy_now(foreign.home_of(view), view, source)


def producer_of(view: View) -> list[Lane]:
    """Give the stream that a foreign array's library works on, on whichever device that is."""
    stream = view._storage.stream
    return [] if stream is None else [foreign.home_of(view).stream_lane(stream)]


def pending_writes(view: View) -> list[Step]:
    """List the commands that a read of an array must follow."""
    storage = view._storage
    steps = storage.writes.steps()
    if storage.birth is not None and (storage.birth.state != State.DONE or storage.birth.causes):
        steps.append(storage.birth)
    task = waiting.local.actor.task
    return steps if task is None else [step for step in steps if not _is_behind(step, task)]


def is_host_task(step: Step) -> bool:
    """Say whether a step is a host task that has not ended."""
    work = step.command and step.command.work
    return bool(work and work.is_host_task)


def _is_behind(step: Step, task: Any) -> bool:
    """A task's reads follow neither itself, nor later tasks, nor what others queued behind it."""
    command = step.command
    if command is None or command.submitter is task:
        return False
    if command.submitted > task.submitted and (
        is_host_task(step) or step.order == task.step.order != 0
    ):
        return True
    return waiting.own_blocker(step) is not None


def await_writes(view: View) -> None:
    """Wait until the host may read an array, and raise the error of a command that wrote it."""
    if view._storage.place is not None:
        view._storage.place.check()
    steps = pending_writes(view) + [lane.marker() for lane in producer_of(view)]
    task = waiting.local.actor.task
    if task is not None and task.lane is not None:
        steps.append(task.lane.marker())
    for step in steps:
        waiting.wait(step)
    for step in steps:
        failures.raise_first(step.causes)


def _copy_now(place: Place, destination: View, source: View) -> None:
    work = strided.copy(place, destination, source)
    if work.action is not None:
        with trace.span("transfer", "transfer", device=place.device.selector, bytes=source.nbytes):
            await_native(place.service.run(work.action, work))


def _check_writable(view: View) -> None:
    if view._mode == Mode.READ:
        raise ArgumentError(
            "the destination is a read accessor: pass the buffer, or buffer.write()"
        )
    if (view._ledger or view._storage).readonly:
        raise ArgumentError("the destination is read-only: pass a writable array")
