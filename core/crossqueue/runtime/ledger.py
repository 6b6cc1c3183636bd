"""Where a buffer's data is valid, and the transfers that make it valid elsewhere."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from crossqueue.errors import ArgumentError
from crossqueue.plugin.drivers import Location
from crossqueue.runtime import _native, forking, trace
from crossqueue.runtime._native import Mark, Mode, Replica, Storage, await_native
from crossqueue.runtime.lane import Lane, mark_after
from crossqueue.runtime.place import Place
from crossqueue.runtime.pool import host_storage

_ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet()


class Ledger(_native.Ledger):
    """A buffer's replicas. In each method a place of None is the host.

    The scheduler calls these only once a command's dependencies are past. So no writer is
    running, though other readers may be. Data goes between two devices through the host.
    """

    def __init__(self, nbytes: int, home: Storage | None) -> None:
        self.nbytes = nbytes
        self.transfers = 0
        self.original: Any = None
        """The user's array, where its layout kept it from being the host's replica."""
        self._lock = threading.RLock()
        self._home = None if home is None else Replica(home, True)
        if self._home is not None:
            self.replicas.append(self._home)
        _ledgers.add(self)

    def check_open(self) -> None:
        if self.closed:
            raise ArgumentError("the buffer is closed: make a new one from its array")

    def replica(self, place: Any) -> Replica:
        """Give the memory in a place, allocating it the first time."""
        found = self.find(place)
        if found is None:
            self.check_open()
            if place is None or place.pageable:
                storage = host_storage(self.nbytes)
            else:
                storage = place.pool.allocate(self.nbytes, "device")
            with self._lock:
                found = self.find(place)
                if found is None:
                    self.replicas.append(found := Replica(storage, False))
        return found

    def must_download(self, place: Place | None, mode: int) -> bool:
        """Say whether the data is needed, and is only on another device."""
        if mode & Mode.DISCARD or not self.nbytes:
            return False
        valid = [replica for replica in self.replicas if replica.valid]
        return bool(valid) and self.find(place) not in valid and self.find(None) not in valid

    def bring(self, place: Place | None, mode: int) -> None:
        """Make a place's replica ready for a use, and wait until it is."""
        with self._lock:
            if self.must_download(place, mode):
                source = next(replica for replica in self.replicas if replica.valid)
                home: Any = source.storage.place
                host = self.replica(None)
                await_native(self._transfer(home.service, host, source))
                host.valid = True
            if place is None or place.pageable:
                return
            self.upload(place.service, mode)
        if (arrival := self.replica(place).arrival) is not None:
            await_native(arrival)

    def upload(self, lane: Lane, mode: int) -> Mark | None:
        """Enqueue the data's copy from the host, if needed, and give what else to wait for."""
        with self._lock:
            replica, host = self.replica(lane.place), self.find(None)
            wanted = self.nbytes and not replica.valid and not mode & Mode.DISCARD
            if wanted and host is not None and host.valid:
                replica.arrival = self._transfer(lane, replica, host)
                replica.valid = True
        arrival = replica.arrival
        return None if arrival is None or arrival.lane is lane else mark_after(arrival)

    def commit(self, place: Place | None, succeeded: bool) -> None:
        """Note a write. One that failed leaves the old data wherever it did not touch that."""
        replica = self.replica(place)
        if succeeded or replica.valid:
            self.written_at(replica)

    def write_back(self) -> None:
        """Make the memory that the buffer was made over hold its data."""
        if self._home is not None:
            home: Any = self._home.storage.place
            self.bring(home, Mode.READ)

    def close(self) -> None:
        self.closed = True
        self.original = self._home = None
        self.replicas.clear()

    def describe(self) -> str:
        places: list[Any] = [replica.storage.place for replica in self.replicas if replica.valid]
        names = [place.device.selector if place else "the host" for place in places]
        return "closed" if self.closed else f"on {', '.join(names)}" if names else "no contents"

    def _transfer(self, lane: Lane, destination: Replica, source: Replica) -> _native.Step:
        self.transfers += 1
        ends = destination.storage, source.storage
        to, start = (Location(storage.handle, 0, storage.kind) for storage in ends)
        name = f"transfer {'to' if destination.storage.place else 'from'} the device"
        with trace.span(name, "transfer", device=lane.place.device.selector, bytes=self.nbytes):
            return lane.run(lambda lane: lane.driver.copy(to, start, self.nbytes), ends)


@forking.in_child
def _after_fork() -> None:
    for ledger in _ledgers:
        ledger._lock = threading.RLock()
