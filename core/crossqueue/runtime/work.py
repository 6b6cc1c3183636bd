"""What a command does, apart from when it does it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.plugin.drivers import Location
from crossqueue.runtime._native import Mode, Storage, View
from crossqueue.runtime.lane import Lane

if TYPE_CHECKING:
    from crossqueue.runtime.place import Place

Action: TypeAlias = Callable[[Lane], object]
Use: TypeAlias = tuple[View, int]
"""A view, and a `Mode`."""


class TaskError(Exception):
    """Carries what a user's function raised, to tell it from the runtime's own errors."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


@dataclass(slots=True)
class Work:
    """An action, and all that decides when it may run. It keeps alive what it refers to."""

    name: str
    action: Action | None = None
    """Enqueues on the lane that it is given, or does the work at once if `on_host`."""
    uses: Sequence[Use] = ()
    producers: Sequence[Lane] = ()
    """The streams of foreign arrays: it follows them, and they then follow it."""
    follows: Sequence[View] = ()
    """The arrays whose last writes it follows, on whichever queue."""
    checks: Sequence[tuple[CompiledKernel, Storage]] = ()
    """The kernels in it that may print or fail, each with its report's memory."""
    resources: Sequence[object] = ()
    """Code and temporary memory, which must live as long as any graph that captures it."""
    on_host: bool = False
    on_device: bool = False
    """Though it runs on the host, it wants its buffers on the queue's device."""
    calls_user: bool = False
    skippable: bool = True
    """False for an array's first contents: a failure before it must not leave those undefined."""

    @property
    def is_host_task(self) -> bool:
        return self.on_host and self.calls_user


def merged(uses: Iterable[Use]) -> list[Use]:
    """Give one use for each buffer. It discards only if all of its uses do, and cover it whole."""
    buffers: dict[object, Use] = {}
    arrays = []
    for view, mode in uses:
        ledger = view._ledger
        if ledger is None:
            arrays.append((view, mode))
            continue
        if view.nbytes < ledger.nbytes:
            mode &= ~Mode.DISCARD
        _, earlier = buffers.get(ledger, (view, mode))
        buffers[ledger] = view, (mode | earlier) & ~Mode.DISCARD | mode & earlier & Mode.DISCARD
    return [*arrays, *buffers.values()]


def producers_of(place: Place, views: Iterable[View]) -> list[Lane]:
    """Give the lanes that foreign arrays' libraries said they are working on."""
    streams = {
        view._storage.stream
        for view in views
        if view._storage is not None and view._storage.stream is not None and place.reaches(view)
    }
    return list(dict.fromkeys(map(place.stream_lane, streams)))


def placed(view: View, place: Place | None) -> View:
    """Give a buffer's view over its replica in a place, and any other view as it is."""
    if view._ledger is None:
        return view
    storage = view._ledger.replica(place).storage
    return View._over(storage, view._offset, view.shape, view.strides, view.dtype)


def location(view: View, place: Place) -> Location:
    """Say where a placed view's first element is, to a driver of the given place."""
    storage = view._storage
    if storage.place is None and storage.device == place.device._driver.info.dlpack is not None:
        return Location(storage.handle, view._offset, "pageable" if place.pageable else "device")
    known = storage.place is place or (storage.place is not None and not place.pageable)
    kind = storage.kind if known and place.reaches(view) else "pageable"
    return Location(storage.handle, view._offset, kind)


def in_turn(actions: Sequence[Action]) -> Action:
    def run(lane: Lane) -> None:
        for action in actions:
            action(lane)

    return run
