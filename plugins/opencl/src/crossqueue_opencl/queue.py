"""In-order command queues. Each command is flushed, or it might not start until a wait."""

from __future__ import annotations

from ctypes import byref, c_void_p
from typing import cast

from crossqueue.plugin import (
    Call,
    EventDriver,
    KernelDriver,
    Launch,
    Location,
    NativeCalls,
    Operand,
    QueueDriver,
)
from crossqueue_opencl import api, header
from crossqueue_opencl.api import NO_EVENTS, Function, cl
from crossqueue_opencl.base import ContextBase, Counted
from crossqueue_opencl.event import Event
from crossqueue_opencl.memory import Memory
from crossqueue_opencl.program import Kernel


class Queue(Counted, QueueDriver):
    """A `cl_command_queue`."""

    kind = "CommandQueue"
    context: ContextBase

    def __init__(self, context: ContextBase, handle: int, properties: int) -> None:
        self.context = context
        self.native_calls = context.device.native_calls
        self.keeps_time = bool(properties & header.QUEUE_PROFILING_ENABLE)
        self._memory = context.device.memory
        self.hold(handle)

    def _enqueue(self, function: Function, *arguments: object) -> None:
        function(self.handle, *arguments, *NO_EVENTS)
        cl.clFlush(self.handle)

    def launch(self, kernel: KernelDriver, launch: Launch) -> None:
        cast(Kernel, kernel).set_arguments(launch)
        whole = [groups * items for groups, items in zip(launch.grid, launch.block, strict=True)]
        sizes = api.words(whole), api.words(launch.block)
        self._enqueue(cl.clEnqueueNDRangeKernel, kernel.handle, len(launch.size) or 1, 0, *sizes)

    def copy(self, destination: Location, source: Location, nbytes: int) -> None:
        if nbytes:
            self._enqueue(self._memory.copy, False, destination.address, source.address, nbytes)

    def fill(self, destination: Location, pattern: bytes, count: int) -> None:
        if count:
            size = len(pattern)
            self._enqueue(self._memory.fill, destination.address, pattern, size, size * count)

    def record(self, event: EventDriver) -> None:
        marker = c_void_p()
        cl.clEnqueueMarkerWithWaitList(self.handle, 0, None, byref(marker))
        cast(Event, event).renew(marker.value or 0)
        cl.clFlush(self.handle)

    def wait_for(self, event: EventDriver) -> None:
        cl.clEnqueueBarrierWithWaitList(self.handle, 1, api.words([event.handle]), None)


def native_calls(memory: Memory) -> NativeCalls:
    """Describe `Queue`'s methods, all but `record`, which gives an event a new handle."""
    op = Operand

    def call(function: Function, *arguments: Operand | int) -> Call:
        return Call(api.address_of(function), *arguments)

    def enqueue(function: Function, *arguments: Operand | int) -> tuple[Call, Call]:
        return call(function, op.QUEUE, *arguments, *NO_EVENTS), call(cl.clFlush, op.QUEUE)

    def fill(width: int) -> tuple[Call, Call]:
        return enqueue(memory.fill, op.DESTINATION, op.VALUE_AT, width, op.BYTES)

    def error(field: str, status: int) -> Exception:
        functions = {
            "launch": cl.clEnqueueNDRangeKernel,
            "copy": memory.copy,
            "wait_for": cl.clEnqueueBarrierWithWaitList,
        }
        return api.make_error(functions.get(field, memory.fill).__name__, status)

    return NativeCalls(
        set_value=api.address_of(cl.clSetKernelArg),
        set_pointer=api.address_of(memory.set_pointer),
        launch=enqueue(cl.clEnqueueNDRangeKernel, op.KERNEL, 3, 0, op.GLOBAL_SIZES, op.LOCAL_SIZES),
        copy=enqueue(memory.copy, 0, op.DESTINATION, op.SOURCE, op.BYTES),
        fill8=fill(1),
        fill16=fill(2),
        fill32=fill(4),
        wait_for=[call(cl.clEnqueueBarrierWithWaitList, op.QUEUE, 1, op.EVENT_AT, 0)],
        error=error,
        may_block=True,
    )
