"""In-order queues, on an immediate command list or on somebody's command queue.

Level Zero lets commands overlap, so a barrier follows each of ours. Where others append too, one
also goes before it.
"""

from __future__ import annotations

import collections
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, cast

from crossqueue.plugin import (
    ContextDriver,
    EventDriver,
    KernelDriver,
    Launch,
    Location,
    QueueDriver,
)
from crossqueue_level_zero import api, calls, handles, header, resets
from crossqueue_level_zero.api import ze
from crossqueue_level_zero.base import ContextBase
from crossqueue_level_zero.event import Event
from crossqueue_level_zero.header import Result
from crossqueue_level_zero.program import Kernel

_NO_EVENTS = (None, 0, None)


class Queue(QueueDriver):
    """The commands, whichever kind of list they go into."""

    context: ContextBase
    kind: str
    exposed = True
    """Others have the handle, and may append commands with no barrier after them."""

    def __init__(self, context: ContextBase, handle: int) -> None:
        self.context = context
        self.handle = handle

    @abstractmethod
    def _submit(self, append: Callable[..., object], *arguments: object) -> None:
        """Have `append(command_list, *arguments)` write commands, and start them."""

    def _in_order(
        self,
        command_list: int,
        signal: int | None,
        append: Callable[..., object],
        *arguments: object,
    ) -> None:
        if self.exposed:
            ze.zeCommandListAppendBarrier(command_list, *_NO_EVENTS)
        append(command_list, *arguments)
        ze.zeCommandListAppendBarrier(command_list, signal, 0, None)

    def launch(self, kernel: KernelDriver, launch: Launch) -> None:
        self._submit(self._in_order, None, cast(Kernel, kernel).append, launch)

    def copy(self, destination: Location, source: Location, nbytes: int) -> None:
        if nbytes:
            events: tuple[object, ...] = _NO_EVENTS
            if source.kind == "pageable":
                # Given no event to wait for, Intel's drivers may read ordinary memory during the
                # call, before earlier commands have written it.
                events = (None, 1, api.handle_array([self.context.ended_event()]))
            arguments = (destination.address, source.address, nbytes, *events)
            self._submit(self._in_order, None, ze.zeCommandListAppendMemoryCopy, *arguments)

    def fill(self, destination: Location, pattern: bytes, count: int) -> None:
        if count:
            size = len(pattern)
            arguments = (destination.address, pattern, size, size * count, *_NO_EVENTS)
            self._submit(self._in_order, None, ze.zeCommandListAppendMemoryFill, *arguments)

    def record(self, event: EventDriver) -> None:
        with resets.locked():
            ze.zeEventHostReset(event.handle)
        if timestamp := cast(Event, event).timestamp:
            write = ze.zeCommandListAppendWriteGlobalTimestamp
            self._submit(self._in_order, event.handle, write, timestamp, *_NO_EVENTS)
        else:
            # With no events to wait for, a barrier waits for all earlier commands.
            self._submit(ze.zeCommandListAppendBarrier, event.handle, 0, None)

    def wait_for(self, event: EventDriver) -> None:
        self._submit(ze.zeCommandListAppendBarrier, None, 1, api.handle_array([event.handle]))

    def can_wait_for(self, context: ContextDriver) -> bool:
        # An event's pool is visible to the devices that its context was described with.
        visible = cast(ContextBase, context).siblings
        return context.handle == self.context.handle and self.context.device.handle in visible


class ImmediateList(Queue):
    """An immediate `ze_command_list_handle_t`."""

    kind = handles.COMMAND_LIST

    def __init__(
        self, context: ContextBase, handle: int, *, exposed: bool = True, timed: bool = False
    ) -> None:
        super().__init__(context, handle)
        self.exposed = exposed
        self.keeps_time = timed
        self.native_calls = calls.for_immediate_list(exposed=exposed, timed=timed)

    @classmethod
    def create(cls, context: ContextBase, *, timed: bool) -> ImmediateList:
        device = context.device
        description = header.CommandQueueDesc(
            ordinal=device.compute_groups[0], mode=header.COMMAND_QUEUE_MODE_ASYNCHRONOUS
        )
        handle = api.create(
            ze.zeCommandListCreateImmediate, context.handle, device.handle, description
        )
        own_lists[handle] = context
        return cls(context, handle, exposed=False, timed=timed)

    def expose(self) -> None:
        self.exposed = True
        self.native_calls = calls.for_immediate_list(exposed=True, timed=self.keeps_time)

    def _submit(self, append: Callable[..., object], *arguments: object) -> None:
        append(self.handle, *arguments)

    def release(self, owned: bool) -> None:
        # In Intel's drivers from 26.18, an event points to the list that signals it until the host
        # has seen it end, and that or a reset writes through the pointer.
        self.context.query_events()
        if owned:
            own_lists.pop(self.handle, None)
            ze.zeCommandListDestroy(self.handle)


own_lists: dict[int, ContextBase] = {}
"""The context of each immediate list that we made and have not destroyed."""


class _Batch(NamedTuple):
    command_list: int
    fence: int


class CommandQueue(Queue):
    """A `ze_command_queue_handle_t`. Each command goes to it in a command list of its own."""

    kind = handles.COMMAND_QUEUE

    def __init__(self, context: ContextBase, handle: int, ordinal: int) -> None:
        super().__init__(context, handle)
        self._ordinal = ordinal
        self._running: collections.deque[_Batch] = collections.deque()

    def _submit(self, append: Callable[..., object], *arguments: object) -> None:
        batch = self._take_batch()
        try:
            append(batch.command_list, *arguments)
            ze.zeCommandListClose(batch.command_list)
            lists = api.handle_array([batch.command_list])
            ze.zeCommandQueueExecuteCommandLists(self.handle, 1, lists, batch.fence)
        except BaseException:
            _destroy(batch)
            raise
        self._running.append(batch)

    def _take_batch(self) -> _Batch:
        if self._running and ze.zeFenceQueryStatus(self._running[0].fence) == Result.SUCCESS:
            batch = self._running.popleft()
            ze.zeFenceReset(batch.fence)
            ze.zeCommandListReset(batch.command_list)
            return batch
        device = self.context.device
        description = header.CommandListDesc(commandQueueGroupOrdinal=self._ordinal)
        return _Batch(
            api.create(ze.zeCommandListCreate, self.context.handle, device.handle, description),
            api.create(ze.zeFenceCreate, self.handle, header.FenceDesc()),
        )

    def release(self, owned: bool) -> None:
        while self._running:
            batch = self._running.popleft()
            # The commands have ended, but the fence follows a moment after their last event.
            ze.zeFenceHostSynchronize(batch.fence, api.FOR_EVER)
            _destroy(batch)
        if owned:
            ze.zeCommandQueueDestroy(self.handle)


def _destroy(batch: _Batch) -> None:
    ze.zeFenceDestroy(batch.fence)
    ze.zeCommandListDestroy(batch.command_list)
