"""A memory pool's dealings with its driver. `native/pool.pxi` reuses the blocks."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from crossqueue.errors import DriverError, OutOfMemoryError
from crossqueue.plugin.drivers import ContextDriver, MemoryKind
from crossqueue.runtime import _native
from crossqueue.runtime._native import PoolBase, PoolBlock, Storage, await_native
from crossqueue.runtime.resources.inventory import DeviceRecord
from crossqueue.runtime.support import housekeeper, limits, ownership
from crossqueue.runtime.support.ownership import Key, OwnedHandle, ReleaseNode

_CACHE_LINE = 64
_IDLE_SHARE = 4
"""At most this fraction of the memory lies idle, so that other libraries have room."""
_RETURNED_SHARE = 32
_RETURNED_BLOCKS = 256
"""Exported blocks are freed once they are this fraction of the memory, or this many."""
_LIMIT_EVERY = 1 << 20
"""The process's limits can change, and are read again once this many more bytes are taken."""
_ODD_SIZE = -1

_overfull: set[Pool] = set()


class Pool(PoolBase):
    def __init__(self, device: DeviceRecord, driver: ContextDriver, parent: ReleaseNode) -> None:
        self._device = device
        self._driver = driver
        self._parent = parent
        self._pageable = device.has("pageable_memory")
        self._unmeasured = 0
        self.streams = device.has("native_stream")
        self.max_allocation = min(device.info.max_allocation_bytes, 1 << 60)
        self.max_returned_bytes = device.info.memory_bytes // _RETURNED_SHARE
        self.max_returned = _RETURNED_BLOCKS
        for on_host in (False, True):
            self.set_limit(on_host, device.info.memory_bytes // _IDLE_SHARE)

    def trim(self) -> None:
        """Free the idle memory."""
        self.retire(False)
        self._evict(everything=True)
        self._free_returned()
        ownership.flush()

    def shrink(self) -> bool:
        """Free what is past the limits, and say whether some of that is still in flight."""
        self._evict(everything=False)
        if self._returned_too_much():
            self._free_returned()
        return self._returned_too_much() or self.excess(False) > 0 or self.excess(True) > 0

    # The native part calls the next four.

    def check_size(self, nbytes: int, kind: MemoryKind) -> None:
        if kind != "host" or self._pageable or nbytes >> 60:
            raise OutOfMemoryError(
                f"{nbytes:,} bytes do not fit {self._device.selector}, where one allocation has at "
                f"most {self.max_allocation:,}: use a smaller array, or work in parts"
            )

    def retire(self, wait: bool) -> None:
        for busy in list(_native.busy_queues):
            if busy.context.pool is self:
                # An error here is for those who wait for the commands.
                with contextlib.suppress(DriverError):
                    if wait and (tail := busy.tail) is not None:
                        await_native(tail)
                    busy.sweep()

    def obtain(self, nbytes: int, rounded: int, kind: MemoryKind, size_class: int) -> PoolBlock:
        if self._is_on_host(kind):
            self._mind_the_process(rounded)
        try:
            return self._new_block(rounded, kind, size_class)
        except OutOfMemoryError:
            self.make_room()
        try:
            return self._new_block(max(nbytes, 1), kind, _ODD_SIZE)
        except OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"{self._device.selector} has no room for {nbytes:,} bytes of {kind} memory (it "
                f"has {self._device.info.memory_bytes:,} in all): drop arrays that are no longer "
                "needed"
            ) from error

    def make_room(self) -> None:
        """Wait for the commands that hold dropped memory, and give all idle memory back."""
        self.retire(True)
        self.trim()

    def became_overfull(self) -> None:
        self.overfull = True
        _overfull.add(self)
        housekeeper.wake()

    def _is_on_host(self, kind: MemoryKind) -> bool:
        return self._pageable or kind == "host"

    def _mind_the_process(self, nbytes: int) -> None:
        """Bound the host's idle memory by the process's limits, before it takes more."""
        self._unmeasured += nbytes
        if self._unmeasured >= _LIMIT_EVERY:
            self._unmeasured = 0
            allowance = limits.memory_allowance(self.idle_bytes(True))
            whole = self._device.info.memory_bytes
            self.set_limit(
                True, min(whole, whole if allowance is None else allowance) // _IDLE_SHARE
            )
            self._evict(everything=False)

    def _new_block(self, nbytes: int, kind: MemoryKind, size_class: int) -> PoolBlock:
        handle = self._driver.allocate(nbytes, kind)
        key = Key(self._device.backend, "memory", handle)
        release = functools.partial(free, self._driver, handle, kind)
        node = ReleaseNode(key, release, owned=True, parent=self._parent)
        return PoolBlock(node, handle, nbytes, size_class, self._is_on_host(kind))

    def _evict(self, *, everything: bool) -> None:
        for blocks in list(self.dropped.values()):
            with contextlib.suppress(IndexError):  # Another thread has taken the last.
                for _ in range(len(blocks)):
                    if not everything and self.excess(blocks[0].on_host) <= 0:
                        break
                    if (block := self.take_oldest(blocks)) is not None:
                        block.node.end()

    def _returned_too_much(self) -> bool:
        return (
            self.returned_bytes > self.max_returned_bytes or len(self.returned) >= _RETURNED_BLOCKS
        )

    def _free_returned(self) -> None:
        # A library that one was exported to may have work in flight on it. Only the driver's own
        # free waits for that, and CUDA's stalls every thread's launches meanwhile: so do it seldom.
        returned, self.returned = self.returned, []
        for block in returned:
            if block.is_idle():
                self.returned_bytes -= block.nbytes
                block.node.end()
            else:
                self.returned.append(block)


@housekeeper.chore
def _shrink_pools() -> bool:
    for pool in list(_overfull):
        _overfull.discard(pool)
        pool.overfull = False
        if pool.shrink():
            pool.overfull = True
            _overfull.add(pool)
    return bool(_overfull)


def free(driver: ContextDriver, handle: int, kind: MemoryKind, owned: bool) -> None:
    if owned:
        driver.free(handle, kind)


def host_storage(nbytes: int) -> Storage:
    """Allocate the host's ordinary memory, on a cache line's boundary."""
    try:
        block = np.empty(nbytes + _CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(
            f"the host has no room for {nbytes:,} bytes: use a smaller array, or work in parts"
        ) from None
    address = block.ctypes.data
    return Storage(address + -address % _CACHE_LINE, "pageable", None, block)


def watchers_of(storage: Storage) -> list[Any]:
    """Give the tapes that want to hear of writes to some memory, and forget those that are gone."""
    storage.watchers = [each for each in storage.watchers or () if each()] or None
    return [watcher for each in storage.watchers or () if (watcher := each())]


def note_export(storage: Storage, *, is_loan: bool = False) -> None:
    """Others may now use this memory, on queues that the core cannot see.

    A `Loan` tells when it ends. Any other export lasts as long as the memory.
    """
    for watcher in watchers_of(storage):
        watcher.shared(storage)
    if not is_loan:
        storage.exports |= 1 << 30
    if storage.block is not None:
        storage.block.exported = storage.block.node.spared = True
    elif isinstance(storage.owner, OwnedHandle):
        storage.owner.record.spared = True
