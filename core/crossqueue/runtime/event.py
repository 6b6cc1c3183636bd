"""Events: the user's view of a command."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from typing import Any

from crossqueue.backends import Backend
from crossqueue.errors import ArgumentError, UnsupportedError
from crossqueue.plugin.drivers import EventDriver
from crossqueue.runtime import _native, waiting
from crossqueue.runtime._native import Mark, State, Step, await_native
from crossqueue.runtime.lane import Lane, mark_after
from crossqueue.runtime.ownership import Owned
from crossqueue.runtime.place import Place


class Event(_native.EventBase):
    """The end of a command, to wait for, to `await`, or to name in `depends_on`.

    >>> import crossqueue as xq
    >>> event = xq.Queue().marker()
    >>> event.wait()
    >>> event.done
    True
    """

    __slots__ = ("_mark", "_on_host")

    _place: Place
    _mark: Mark
    _on_host: bool

    def __init__(self) -> None:
        raise ArgumentError("an Event comes from a queue's command, or from make_event")

    @property
    def backend(self) -> Backend:
        return self._place.device.backend

    @property
    def done(self) -> bool:
        """Whether the command has ended, be it by failing. This never blocks."""
        step = self._current()
        await_native(step, 0)
        return step.state == State.DONE

    @property
    def duration(self) -> float:
        """Wait, and give the seconds that the command took on the device's clock."""
        self.wait()
        timing = self._step.timing
        if timing is None:
            raise UnsupportedError("the command was not timed: use Queue(profiling=True)")
        if isinstance(timing, float):
            return timing
        return float(timing[1].driver.since(timing[0].driver))

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        if not self.done:
            loop = asyncio.get_running_loop()
            step = self._current()
            waiting.refuse_if_endless(step, asyncio.current_task())
            ended = asyncio.Event()

            def tell() -> None:
                with contextlib.suppress(RuntimeError):  # The loop has been closed meanwhile.
                    loop.call_soon_threadsafe(ended.set)

            waiting.when_ended(step, tell)
            yield from ended.wait().__await__()
        self.wait()

    def _current(self) -> Step:
        return self._step

    def _wait(self) -> None:
        step = self._current()
        _refuse_recorded(step)
        waiting.wait(step)
        if step.failure is not None:
            raise step.failure.collect()
        if step.causes:
            raise step.causes[0].skip_error()

    def _native(self) -> EventDriver | None:
        """Give the native event, which stays this command's for as long as `self` lives."""
        step = self._step
        if getattr(self, "_on_host", False) or step.state == State.RECORDED:
            return None
        if not hasattr(self, "_mark"):
            waiting.wait_until_issued(step)
            mark = step.mark or mark_after(step)
            if mark is None:
                ended = self._place.service.marker()
                mark = ended.mark
                await_native(ended)
            assert mark is not None
            self._mark = mark
        return self._mark.driver

    def __reduce__(self) -> Any:
        raise ArgumentError("an Event cannot be pickled: wait for it in its own process")

    def __repr__(self) -> str:
        step = self._step
        state = "failed" if step.causes else State(step.state).name.lower()
        return f"<Event on {self._place.device.selector}: {state}>"


class ForeignEvent(Event):
    """Somebody else's event. They may record it again, so each use asks the driver afresh."""

    __slots__ = ("_driver", "_handle")

    _driver: EventDriver
    _handle: Owned

    @classmethod
    def _over(cls, place: Place, driver: EventDriver, handle: Owned) -> ForeignEvent:
        # A step that stays held keeps the launch path from taking the event for ended.
        event: ForeignEvent = _native.event_of(Step(), place, cls)
        event._driver = driver
        event._handle = handle
        return event

    @property
    def done(self) -> bool:
        # A step for each poll would stay with the housekeeper until the event has ended.
        self._place.check()
        return Lane(self._place, None, None).wait_in_python(self._driver, 0)

    def _current(self) -> Step:
        self._place.check()
        step = Step()
        step.shared = step.wanted = True
        mark = Mark(self._driver, None, self._handle)
        Lane(self._place, None, None).push(step, None, mark)
        return step

    def _native(self) -> EventDriver:
        return self._driver

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ForeignEvent) and (
            self._handle.record.key == other._handle.record.key
        )

    def __hash__(self) -> int:
        return hash(self._handle.record.key)

    def __repr__(self) -> str:
        return f"<Event on {self._place.device.selector}: native {self._driver.handle:#x}>"


def steps_of(depends_on: Event | Iterable[Event] | None) -> list[Step]:
    """Check a `depends_on` argument, and give its steps."""
    if depends_on is None:
        return []
    events = list(depends_on) if isinstance(depends_on, Iterable) else [depends_on]
    for event in events:
        if not isinstance(event, Event):
            raise ArgumentError(
                f"depends_on takes a list of Events, and has a {type(event).__name__}: "
                "wrap a native event with make_event"
            )
    return [event._current() for event in events]


def _refuse_recorded(step: Step) -> None:
    if step.state == State.RECORDED:
        raise UnsupportedError(
            "this command was only recorded into a graph, so a wait for it would never end: "
            "wait for the graph's launch"
        )


_native.set_event_class(Event)
