"""Events, and the pools that they come from."""

from __future__ import annotations

import contextlib
import threading
from ctypes import c_uint64, sizeof
from typing import NamedTuple, cast

from crossqueue.plugin import DriverError, EventDriver, UnsupportedError
from crossqueue_level_zero import api, header, resets
from crossqueue_level_zero.api import ze
from crossqueue_level_zero.base import ContextBase
from crossqueue_level_zero.header import Result

_POOL_SIZE = 256


class Event(EventDriver):
    """A `ze_event_handle_t`."""

    context: ContextBase
    timestamp = 0
    """For a timing event, the address to which the device writes its clock."""

    def __init__(self, context: ContextBase, handle: int) -> None:
        self.context = context
        self.handle = handle

    def release(self, owned: bool) -> None:
        if owned:
            ze.zeEventDestroy(self.handle)

    def query(self) -> bool:
        return ze.zeEventQueryStatus(self.handle) == Result.SUCCESS

    def wait(self, timeout: float) -> bool:
        nanoseconds = int(min(max(timeout * 1e9, 0), api.FOR_EVER))
        return ze.zeEventHostSynchronize(self.handle, nanoseconds) == Result.SUCCESS

    def since(self, earlier: EventDriver) -> float:
        addresses = (cast(Event, earlier).timestamp, self.timestamp)
        if not all(addresses):
            raise UnsupportedError("only the events of a profiling queue tell the time")
        start, end = (c_uint64.from_address(address).value for address in addresses)
        properties = self.context.device.properties
        # The clock has only so many bits, and may have wrapped around.
        return float((end - start) % 2**properties.timestampValidBits / properties.timerResolution)


class _Place(NamedTuple):
    pool: int
    number: int
    timestamp: int


class _PooledEvent(Event):
    """An event of our own, which gives its place back."""

    def __init__(self, context: ContextBase, place: _Place, pools: EventPools) -> None:
        # With the host's scope, the host sees what was written before the event, and the device
        # sees after a wait what the host or a peer wrote.
        scope = header.EVENT_SCOPE_FLAG_HOST
        description = header.EventDesc(index=place.number, signal=scope, wait=scope)
        super().__init__(context, api.create(ze.zeEventCreate, place.pool, description))
        self.timestamp = place.timestamp
        self.place = place
        self._pools = pools

    def release(self, owned: bool) -> None:
        if owned:
            self._pools.destroy_event(self)


class EventPools:
    """The event pools of one context, which grow by one pool at a time."""

    def __init__(self, context: ContextBase) -> None:
        self._context = context
        self._lock = threading.RLock()  # One pool must not make two events at once.
        self._pools: list[int] = []
        self._timestamps: list[int] = []
        self._vacant: dict[bool, list[_Place]] = {False: [], True: []}
        self._live: set[_PooledEvent] = set()
        self._ended: Event | None = None

    def create_event(self, timing: bool) -> Event:
        with self._lock:
            vacant = self._vacant[timing]
            if not vacant:
                vacant.extend(self._add_pool(timing))
            event = _PooledEvent(self._context, vacant.pop(), self)
            self._live.add(event)
            return event

    def destroy_event(self, event: _PooledEvent) -> None:
        with self._lock:
            self._live.remove(event)
            ze.zeEventDestroy(event.handle)
            self._vacant[bool(event.timestamp)].append(event.place)

    def query_all(self) -> None:
        # Where a query fails, the device is lost and no event is used again.
        with self._lock, contextlib.suppress(DriverError):
            for event in self._live:
                with resets.locked():
                    event.query()

    def ended_event(self) -> Event:
        with self._lock:
            if self._ended is None:
                event = self.create_event(timing=False)
                ze.zeEventHostSignal(event.handle)
                self._ended = event
            return self._ended

    def _add_pool(self, timing: bool) -> list[_Place]:
        context = self._context
        description = header.EventPoolDesc(
            flags=header.EVENT_POOL_FLAG_HOST_VISIBLE, count=_POOL_SIZE
        )
        devices = api.handle_array(list(context.siblings))
        pool = api.create(ze.zeEventPoolCreate, context.handle, description, len(devices), devices)
        self._pools.append(pool)
        if not timing:
            return [_Place(pool, number, 0) for number in range(_POOL_SIZE)]
        # A pool's own kernel timestamps have 32 bits, which wrap within minutes.
        step = sizeof(c_uint64)
        first = context.allocate(_POOL_SIZE * step, "host")
        self._timestamps.append(first)
        return [_Place(pool, number, first + number * step) for number in range(_POOL_SIZE)]

    def release(self) -> None:
        """Destroy the pools, whose other events are all gone."""
        if self._ended is not None:
            self._ended.release(owned=True)
            self._ended = None
        self._vacant = {False: [], True: []}
        while self._pools:
            ze.zeEventPoolDestroy(self._pools.pop())
        while self._timestamps:
            self._context.free(self._timestamps.pop(), "host")
