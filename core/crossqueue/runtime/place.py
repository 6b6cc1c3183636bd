"""One device in one native context: where memory, code and native queues live."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeAlias

from crossqueue.errors import ArgumentError, BackendUnavailableError, UnsupportedError
from crossqueue.language.kernel import Kernel
from crossqueue.plugin.drivers import ContextDriver, EventDriver, QueueDriver
from crossqueue.plugin.hookspecs import Handle
from crossqueue.runtime import forking, ownership
from crossqueue.runtime._native import Mark, Space, View
from crossqueue.runtime.device import Device
from crossqueue.runtime.lane import Lane, busy
from crossqueue.runtime.ownership import Key, Owned, Record
from crossqueue.runtime.pool import Pool

if TYPE_CHECKING:
    from crossqueue.runtime.specialise import Loaded

DLPACK_CPU = 1
DLPACK_HOST_TYPES = (DLPACK_CPU, 3, 11)
"""Ordinary and pinned memory, which the host reaches and which no stream orders."""

_Specialised: TypeAlias = "weakref.WeakKeyDictionary[Kernel, set[Hashable]]"

_numbers = itertools.count(1)
_places: weakref.WeakValueDictionary[tuple[Device, int], Place] = weakref.WeakValueDictionary()
_defaults: list[Place] = []
_lock = threading.RLock()


class Place(Space):
    """There is one for each pair of a native context and a device, whoever wraps them."""

    def __init__(self, device: Device, driver: ContextDriver, handle: Owned) -> None:
        info = device._driver.info
        self.number = next(_numbers)
        self.pageable = "pageable_memory" in info.features
        self.streams = "native_stream" in info.features
        self.dlpack_type, self.dlpack_id = info.dlpack or (-1, -1)
        self.idle_events = []
        self.device = device
        self.driver = driver
        self.handle = handle
        self.info = device._plugin.info
        self.survives_fork = self.info.survives_fork
        self.is_default = device._driver.is_default(driver)
        self.pool = Pool(self)
        self.lanes: weakref.WeakValueDictionary[Key, Lane] = weakref.WeakValueDictionary()
        self.named: weakref.WeakValueDictionary[int, Lane] = weakref.WeakValueDictionary()
        """The lanes that array libraries have named, by their numbers for them."""
        self.programs: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
        self.recent: deque[object] = deque(maxlen=64)
        """Borrowed queues and loaded code that are likely to be asked for again."""
        self.captured: dict[int, object] = {}
        """What graphs that other libraries captured may use at any time."""
        self._idle_timers: list[EventDriver] = []
        self.specialised: _Specialised = weakref.WeakKeyDictionary()
        """The keys under which kernels hold code of this place."""
        weakref.finalize(self, _forget, self.specialised)

    def check(self) -> None:
        """Raise if the context can run nothing more."""
        if self.fault is not None:
            raise self.fault.with_traceback(None)

    def is_gone(self) -> bool:
        """Say whether the context's owner has destroyed it, and if so give up what ran in it."""
        if self.is_default or self.driver.is_alive():
            return False
        self.fault = ArgumentError("the native context was destroyed by its owner: wrap a live one")
        for each in busy():
            if each.place is self:
                each.abort(self.fault)
                each.sweep()
        return True

    @functools.cached_property
    def service(self) -> Lane:
        """The lane for transfers that the caller waits for."""
        return Lane.create(self)

    def new_event(self, timing: bool) -> EventDriver:
        driver = self.driver.create_event(timing)
        key = Key(self.device.backend, "event", driver.handle)
        Record(key, driver.release, owned=True, parent=self.handle.record)
        return driver

    def timer(self) -> Mark:
        """Give an event that tells the time, to be recorded."""
        try:
            driver = self._idle_timers.pop()
        except IndexError:
            driver = self.new_event(timing=True)
        return Mark(driver, self._idle_timers)

    def borrow(self, driver: QueueDriver) -> Lane:
        """Give the lane for a native queue of this place that others can see."""
        key = Lane.key(self, driver)
        with _lock:
            lane = self.lanes.get(key)
            if lane is None:
                handle = Owned(key, driver.release, owned=False, parent=self.handle)
                lane = self.lanes[key] = Lane(self, driver, handle)
            elif lane.driver is not driver:
                driver.release(False)
        lane.expose()
        return lane

    def stream_lane(self, stream: int) -> Lane:
        """Give the lane that an array library's stream number names on this device."""
        # What a default stream's number names depends on the thread's context.
        if (lane := self.named.get(stream)) is not None and lane.is_current():
            return lane
        call = functools.partial(self.device._plugin.call, "make_queue", device=self.device._driver)
        try:
            driver = call(handle=Handle(stream, stream), context=None)
        except ArgumentError:
            driver = call(handle=Handle(stream, stream), context=self.driver)
        lane = place_of(self.device, driver.context).borrow(driver)
        if stream != driver.handle:
            lane.alias = stream
        lane.place.remember(lane, stream)
        return lane

    def remember(self, lane: Lane, number: int) -> None:
        """Keep a borrowed lane for a while, unless that would put off a release."""
        assert lane.handle is not None
        record = lane.handle.record
        if self.is_default and not lane.thread:
            self.named[number] = lane
        wanted = self.is_default and not record.owned and not record.owners
        with _lock:
            if wanted and lane not in self.recent:
                self.recent.append(lane)
            elif not wanted and lane in self.recent:
                self.recent.remove(lane)

    def reaches(self, view: View) -> bool:
        """Say whether kernels here can use the memory of a view that is not a buffer's."""
        storage = view._storage
        home: Any = storage.place
        if home is self:
            return True
        if self.pageable:
            return on_host(view)
        if home is not None:
            shared = home.device.backend == self.device.backend
            shared = shared and home.driver.handle == self.driver.handle
            return shared and storage.kind != "device"
        return storage.device == self.device._driver.info.dlpack is not None or any(
            storage.device is not None and storage.device[0] == dlpack_type
            for _, dlpack_type in self.device._driver.info.dlpack_kinds
        )

    def check_reach(self, view: View) -> None:
        if self.reaches(view):
            return
        storage = view._storage
        home: Any = storage.place
        if home is not None and home.device is self.device:
            where = f"belongs to another context of {home.device.selector}"
        elif home is not None:
            where = f"is on {home.device.selector}"
        elif on_host(view):
            where = "is in the host's memory"
        else:
            where = f"is on the DLPack device {storage.device}"
        raise ArgumentError(
            f"the array {where}, which this queue of {self.device.selector} cannot reach: "
            "copy it over with queue.array(), or keep the data in a Buffer"
        )

    def require(self, feature: str, what: str) -> None:
        if not self.device.has(feature):
            raise UnsupportedError(f"{self.device.selector} has no {what}")


def _forget(specialised: _Specialised) -> None:
    """A kernel is often a global, and would keep the code of every context that ever ran it."""
    for kernel, keys in list(specialised.items()):
        kernel.latest = None
        for key in keys:
            kernel.specialisations.pop(key, None)


def named_lane(backend: str, stream: int) -> Lane | None:
    """Give the lane that a stream's number has named before, in the thread's current context."""
    for place in _defaults:
        lane = place.named.get(stream)
        if lane is not None and place.device.backend == backend and lane.is_current():
            return lane
    return None


def on_host(view: View) -> bool:
    """Say whether the host can follow the pointer of a view that is not a buffer's."""
    storage = view._storage
    if storage.place is not None:
        return storage.kind != "device" or storage.place.pageable
    return storage.device is None or storage.device[0] in DLPACK_HOST_TYPES


def place_of(device: Device, driver: ContextDriver, *, created: bool = False) -> Place:
    """Give the one place for a context driver. `created` says that the handle is the core's."""
    if device.platform._inventory.forked:
        raise BackendUnavailableError(f"{device.backend} is unavailable: {forking.LOST}")
    with _lock:
        place = _places.get((device, driver.handle))
        if place is not None and place.driver is not driver and place.is_gone():
            place.handle.record.end()  # A new context has taken the old one's address.
        elif place is not None:
            if place.driver is not driver:
                driver.release(False)
            return place
        key = Key(device.backend, "context", driver.handle)
        first = ownership.find(key)
        if first is None:
            handle = Owned(key, driver.release, owned=False)
        else:
            handle = Owned(key._replace(scope=device), driver.release, owned=False, parent=first)
        place = _places[device, driver.handle] = Place(device, driver, handle)
        if place.is_default:
            _defaults.append(place)
        if first is None and (created or place.is_default):
            handle.record.own()
        return place


def close_all() -> None:
    """At exit: refuse all further use, since the native objects are about to go."""
    for place in list(_places.values()):
        place.fault = BackendUnavailableError(
            "the interpreter is exiting, and crossqueue has released its devices: "
            "register exit handlers after importing crossqueue"
        )


@forking.in_child
def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for place in list(_places.values()):
        # New lists, since marks that the parent recorded will go back to the old ones.
        place.idle_events = []
        place._idle_timers = []
        if not place.survives_fork:
            place.fault = BackendUnavailableError(
                f"{place.device.backend} is unavailable: {forking.LOST}"
            )
