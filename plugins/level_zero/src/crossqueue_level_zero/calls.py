"""The calls that `queue.py` makes on an immediate list, as data for the core's launch path."""

import functools

from crossqueue.plugin import Call, NativeCalls, Operand
from crossqueue_level_zero import api, resets
from crossqueue_level_zero.header import Result

_NO_EVENTS = (0, 0, 0)
# The core tells which step failed, and not which of its calls.
_FUNCTIONS = {
    "launch": "zeKernelSetArgumentValue, zeKernelSetGroupSize or zeCommandListAppendLaunchKernel",
    "copy": "zeCommandListAppendMemoryCopy",
    "fill8": "zeCommandListAppendMemoryFill",
    "record": "zeEventHostReset or zeCommandListAppendBarrier",
    "wait_for": "zeCommandListAppendBarrier",
    "query": "zeEventQueryStatus or zeEventHostSynchronize",
}


def _call(name: str, *arguments: Operand | int) -> Call:
    return Call(api.address_of(name), *arguments)


def _barrier(*events: Operand | int) -> Call:
    return _call("zeCommandListAppendBarrier", Operand.QUEUE, *events)


def _fail(step: str, status: int) -> Exception:
    resets.unlock()  # No call is made after one that fails.
    return api.make_error(_FUNCTIONS.get(step, step), status)


@functools.cache
def for_immediate_list(*, exposed: bool, timed: bool) -> NativeCalls:
    """Give the calls for a list that others append to as well, or for one that is ours alone.

    A `timed` list records its events in Python, since each writes the clock to its own address.
    """

    def in_order(name: str, *arguments: Operand | int) -> list[Call]:
        barrier = _barrier(*_NO_EVENTS)
        command = _call(name, Operand.QUEUE, *arguments, *_NO_EVENTS)
        return [barrier, command, barrier] if exposed else [command, barrier]

    block = (Operand.BLOCK_X, Operand.BLOCK_Y, Operand.BLOCK_Z)
    pattern = (Operand.VALUE_AT, 1)
    slot = [_call("zeKernelSetArgumentValue", Operand.KERNEL, Operand.INDEX, 8, Operand.VALUE_AT)]
    reset = _call("zeEventHostReset", Operand.EVENT)
    record = [resets.LOCK, reset, resets.UNLOCK, _barrier(Operand.EVENT, 0, 0)]
    return NativeCalls(
        set_value=slot,
        set_pointer=slot,
        launch=[
            _call("zeKernelSetGroupSize", Operand.KERNEL, *block),
            *in_order("zeCommandListAppendLaunchKernel", Operand.KERNEL, Operand.GRID),
        ],
        copy=in_order(
            "zeCommandListAppendMemoryCopy", Operand.DESTINATION, Operand.SOURCE, Operand.BYTES
        ),
        fill8=in_order(
            "zeCommandListAppendMemoryFill", Operand.DESTINATION, *pattern, Operand.BYTES
        ),
        record=0 if timed else record,
        wait_for=[_barrier(0, 1, Operand.EVENT_AT)],
        query=api.address_of("zeEventQueryStatus"),
        wait=api.address_of("zeEventHostSynchronize"),
        not_ready=Result.NOT_READY,
        error=_fail,
    )
