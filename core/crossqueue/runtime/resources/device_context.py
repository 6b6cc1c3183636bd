"""One device in one native context: where memory, code and native queues live."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import weakref
from collections import deque

from crossqueue.compiler import warming
from crossqueue.errors import ArgumentError, BackendUnavailableError, UnsupportedError
from crossqueue.plugin.drivers import ContextDriver, EventDriver, MemoryKind
from crossqueue.runtime._native import (
    DeviceContextBase,
    RecordedEvent,
    Storage,
    TimelineBase,
    View,
    busy_queues,
)
from crossqueue.runtime.resources.inventory import DeviceRecord, inventory
from crossqueue.runtime.resources.pool import Pool
from crossqueue.runtime.support import failures, forking, ownership
from crossqueue.runtime.support.ownership import Key, OwnedHandle, ReleaseNode

DLPACK_CPU = 1
DLPACK_HOST_TYPES = (DLPACK_CPU, 3, 11)
"""Ordinary and pinned memory, which the host reaches and which no stream orders."""

_HELD_SHARE = 32
"""A native queue holds this fraction of the device's memory in other libraries' arrays."""

_numbers = itertools.count(1)
_device_contexts: weakref.WeakValueDictionary[tuple[DeviceRecord, int], DeviceContext] = (
    weakref.WeakValueDictionary()
)
defaults: list[DeviceContext] = []
_lock = threading.RLock()


class DeviceContext(DeviceContextBase):
    """There is one for each pair of a native context and a device, whoever wraps them."""

    pool: Pool

    def __init__(self, device: DeviceRecord, driver: ContextDriver, handle: OwnedHandle) -> None:
        info = device.info
        self.number = next(_numbers)
        self.pageable = "pageable_memory" in info.features
        self.has_fp64 = "fp64" in info.features
        self.streams = "native_stream" in info.features
        self.dlpack_type, self.dlpack_id = info.dlpack or (-1, -1)
        self.idle_events = []
        self.device = device
        self.driver = driver
        self.handle = handle
        self.info = device.plugin.info
        self.survives_fork = self.info.survives_fork
        self.is_default = device.driver.is_default(driver)
        self.max_held_bytes = info.memory_bytes // _HELD_SHARE
        self.fill_widths = sum({1, *info.fill_widths})
        self.fills_any_memory = info.fills_any_memory
        checks = type(driver).check_foreign is not ContextDriver.check_foreign
        self.trusted = set() if checks and not self.pageable else None
        self.pool = Pool(device, driver, handle.record)
        self.service: TimelineBase | None = None
        self.recent: deque[object] = deque(maxlen=64)
        """Borrowed queues and loaded code that are likely to be asked for again."""
        self.captured: dict[int, object] = {}
        """What graphs that other libraries captured may use at any time."""
        self.events: list[EventDriver] = []
        """All of its own, which last as long as it does."""
        self._idle_timers: list[EventDriver] = []

    def check(self) -> None:
        """Raise if the context can run nothing more."""
        if self.fault is not None:
            raise self.fault.with_traceback(None)

    def is_gone(self) -> bool:
        """Say whether the context's owner has destroyed it, and if so give up what ran in it."""
        if self.is_default or self.driver.is_alive():
            return False
        self.fault = ArgumentError("the native context was destroyed by its owner: wrap a live one")
        for each in list(busy_queues):
            if each.context is self:
                each.abort(failures.lost_to(self.fault))
                each.sweep()
        return True

    def allocate(self, nbytes: int, kind: MemoryKind) -> Storage:
        """Give memory on which nothing is pending, for the runtime's own use."""
        return self.pool.allocate(self, nbytes, kind)

    def new_event(self, timing: bool) -> EventDriver:
        driver = self.driver.create_event(timing)
        key = Key(self.device.backend, "event", driver.handle)
        ReleaseNode(key, driver.release, owned=True, parent=self.handle.record)
        self.events.append(driver)
        return driver

    def timer(self) -> RecordedEvent:
        """Give an event that tells the time, to be recorded."""
        try:
            driver = self._idle_timers.pop()
        except IndexError:
            driver = self.new_event(timing=True)
        return RecordedEvent(driver, self._idle_timers)

    def reaches(self, view: View) -> bool:
        """Say whether kernels here can use the memory of a view that is not a buffer's."""
        storage = view._storage
        home = storage.context
        if home is self:
            return True
        if self.pageable:
            return on_host(view)
        if home is not None:
            shared = home.device.backend == self.device.backend
            shared = shared and home.driver.handle == self.driver.handle
            if shared and storage.kind == "shared":
                return self.driver.reaches_shared_memory_of(home.device.driver)
            return shared and storage.kind == "host"
        if storage.device == self.device.info.dlpack is not None:
            self._check_foreign(view)
            return True
        return any(
            storage.device is not None and storage.device[0] == dlpack_type
            for _, dlpack_type in self.device.info.dlpack_kinds
        )

    def _check_foreign(self, view: View) -> None:
        storage = view._storage
        if self.trusted is None or storage.checked_in == self.number or not view.size:
            return
        if type(storage.tensor) not in self.trusted:
            low, high = view._span
            is_typical = self.driver.check_foreign(storage.handle + low, high - low)
            if is_typical and storage.tensor is not None:
                self.trusted.add(type(storage.tensor))
        storage.checked_in = self.number

    def check_reach(self, view: View) -> None:
        if self.reaches(view):
            return
        storage = view._storage
        home = storage.context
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


def on_host(view: View) -> bool:
    """Say whether the host can follow the pointer of a view that is not a buffer's."""
    storage = view._storage
    if storage.context is not None:
        return storage.kind != "device" or storage.context.pageable
    return storage.device is None or storage.device[0] in DLPACK_HOST_TYPES


def migrates(view: View) -> bool:
    """Say whether a view is in a device's shared memory, which its driver knows as that device's.

    Another device's copy must not be given it as the host's ordinary memory.
    """
    home = view._storage.context
    return home is not None and view._storage.kind == "shared" and not home.pageable


def device_context_of(
    device: DeviceRecord, driver: ContextDriver, *, created: bool = False
) -> DeviceContext:
    """Give the one context for a context driver. `created` says that the handle is the core's."""
    if device.platform.inventory.forked:
        raise BackendUnavailableError(f"{device.backend} is unavailable: {forking.LOST}")
    with _lock:
        context = _device_contexts.get((device, driver.handle))
        if context is not None and context.driver is not driver and context.is_gone():
            context.handle.record.end()  # A new context has taken the old one's address.
        elif context is not None:
            if context.driver is not driver:
                driver.release(False)
            return context
        key = Key(device.backend, "context", driver.handle)
        first = ownership.find(key)
        if first is None:
            handle = OwnedHandle(key, driver.release, owned=False)
        else:
            handle = OwnedHandle(
                key._replace(scope=device), driver.release, owned=False, parent=first
            )
        context = _device_contexts[device, driver.handle] = DeviceContext(device, driver, handle)
        if context.is_default:
            defaults.append(context)
        if first is None and (created or context.is_default):
            handle.record.own()
        return context


@functools.cache
def default_context(device: DeviceRecord) -> DeviceContext:
    inventory(device.backend)
    with warming.meanwhile() if device.info.type == "gpu" else contextlib.nullcontext():
        driver = device.driver.default_context()
    return device_context_of(device, driver)


def close_all() -> None:
    """At exit: refuse all further use, since the native objects are about to go."""
    for context in list(_device_contexts.values()):
        context.fault = BackendUnavailableError(
            "the interpreter is exiting, and crossqueue has released its devices: "
            "register exit handlers after importing crossqueue"
        )


@forking.in_child
def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for context in list(_device_contexts.values()):
        # New lists, since marks that the parent recorded will go back to the old ones.
        context.idle_events = []
        context._idle_timers = []
        if not context.survives_fork:
            context.fault = BackendUnavailableError(
                f"{context.device.backend} is unavailable: {forking.LOST}"
            )
