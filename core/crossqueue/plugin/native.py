"""A driver's C calls as data, which the core's launch path makes with no Python in between."""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

RAN_INLINE = -1
"""What `launch`, `copy` or a fill returns if the queue was idle and the work has already ended."""

LAUNCH_BUFFER = 1
LAUNCH_BUFFER_SIZE = 2
MAX_ARGUMENTS = 12

_STEP = struct.Struct(f"{1 + MAX_ARGUMENTS}Q{MAX_ARGUMENTS}B4x")


@enum.unique
class Operand(enum.Enum):
    """What the core puts in a `Call`'s argument, each time that it makes the call.

    In all but `query`: QUEUE, the queue's handle.

    In `launch`, `set_value` and `set_pointer`:
        KERNEL: the kernel's handle.
        GRID_X, GRID_Y, GRID_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, LOCAL_BYTES: as in `Launch`.
        GRID: the address of the grid's three `uint32_t`.
        LOCAL_SIZES, GLOBAL_SIZES: that of three `size_t`: the block, and the grid times the block,
            or the range itself under `Geometry.exact`.
        SLOTS, BYTES: the address and the size of all the arguments, good until the call returns.
        EXTRA: those as `{1, slots, 2, size_t *bytes, launch_end}`, or null if there are none.
    In `set_value` and `set_pointer`: INDEX, an argument's number; VALUE, its 8 bytes; VALUE_AT,
        their address.
    In `copy`: DESTINATION, SOURCE and BYTES.
    In a fill: DESTINATION and BYTES; VALUE or VALUE_AT, the pattern; COUNT, how often it repeats.
    In `record`, `wait_for` and `query`: EVENT, the event's handle; EVENT_AT, an array of it alone.
    """

    QUEUE = 1
    KERNEL = 2
    GRID_X = 3
    GRID_Y = 4
    GRID_Z = 5
    BLOCK_X = 6
    BLOCK_Y = 7
    BLOCK_Z = 8
    LOCAL_BYTES = 9
    GRID = 10
    LOCAL_SIZES = 11
    GLOBAL_SIZES = 12
    SLOTS = 13
    BYTES = 14
    EXTRA = 15
    INDEX = 16
    VALUE = 17
    VALUE_AT = 18
    DESTINATION = 19
    SOURCE = 20
    COUNT = 21
    EVENT = 22
    EVENT_AT = 23


class Call:
    """A call of a C function that takes up to 12 integers or pointers, and returns an `int` status.

    Each argument is an `Operand`, or an int that is passed as it is::

        Call(address_of_append_barrier, Operand.QUEUE, 0, 1, Operand.EVENT_AT)
    """

    __slots__ = ("_packed",)

    def __init__(self, address: int, *arguments: Operand | int) -> None:
        if not address or len(arguments) > MAX_ARGUMENTS:
            raise ValueError(
                f"a Call has a function's address and at most {MAX_ARGUMENTS} arguments, "
                f"not {address!r} and {len(arguments)}"
            )
        padded = arguments + (0,) * (MAX_ARGUMENTS - len(arguments))
        constants = (0 if isinstance(each, Operand) else each % 2**64 for each in padded)
        operands = (each.value if isinstance(each, Operand) else 0 for each in padded)
        self._packed = _STEP.pack(address, *constants, *operands)


Calls: TypeAlias = int | Sequence[Call]

_USUAL = {
    "launch": "KERNEL GRID_X GRID_Y GRID_Z BLOCK_X BLOCK_Y BLOCK_Z LOCAL_BYTES QUEUE 0 EXTRA",
    "set_value": "KERNEL INDEX 8 VALUE_AT",
    "set_pointer": "KERNEL INDEX VALUE",
    "copy": "DESTINATION SOURCE BYTES QUEUE",
    "fill8": "DESTINATION VALUE COUNT QUEUE",
    "fill16": "DESTINATION VALUE COUNT QUEUE",
    "fill32": "DESTINATION VALUE COUNT QUEUE",
    "record": "EVENT QUEUE",
    "wait_for": "QUEUE EVENT 0",
    "query": "EVENT",
}


@dataclass(frozen=True, kw_only=True)
class NativeCalls:
    """C functions that stand in for the methods of a queue and of its events.

    Each returns an `int` status that is 0 for success, never touches Python, and may be called with
    or without the GIL. With 0 for a field, the core calls the driver's method instead.

    Each of the first ten is a sequence of `Call`s, which are made in turn until one fails, or the
    address of one function that takes the operands in brackets.

    launch: (KERNEL, GRID_X, GRID_Y, GRID_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, LOCAL_BYTES, QUEUE, 0,
        EXTRA). It is for the kernels from `ContextDriver.load`.
    set_value: (KERNEL, INDEX, 8, VALUE_AT), for kernels with `holds_arguments`. It comes before
        `launch`, for each argument that has changed since the kernel's last launch.
    set_pointer: (KERNEL, INDEX, VALUE). It comes with `set_value`, for each of `Code.pointers` at
        every launch, since an address may have become another allocation's.
    copy: (DESTINATION, SOURCE, BYTES, QUEUE), for memory that the device reaches.
    fill8, fill16, fill32: (DESTINATION, VALUE, COUNT, QUEUE), by the bits of the pattern.
    record: (EVENT, QUEUE). Leave it out where each record gives the event a new handle.
    wait_for: (QUEUE, EVENT, 0).
    query: (EVENT). It returns `not_ready` until the event has ended.

    error: makes the exception for the name of one of these fields, and the status it returned.
    launch_end: the last word of EXTRA.
    wait: the address of `(void *event, int64_t timeout_ns)`, which blocks and then answers as
        `query`. Without it the core polls.
    may_block: a call may wait for other threads. The core takes that to be so unless the device has
        "pageable_memory", where it otherwise keeps the GIL.
    is_capturing: the address of `(void *queue, int *capturing)`.
    exchange_mode: that of `(int *mode)`, which swaps a mode of the calling thread. `query` is
        called in `relaxed_mode`, so that it does not spoil a graph that others are capturing.
    get_current: that of `(uintptr_t *value)`, which may fill in only the low half of a zeroed word.
    set_current: that of `(uintptr_t value)`, with `get_current`. The core has `current` be the
        thread's value during each call that takes a queue.
    """

    launch: Calls
    error: Callable[[str, int], Exception]
    set_value: Calls = 0
    set_pointer: Calls = 0
    copy: Calls = 0
    fill8: Calls = 0
    fill16: Calls = 0
    fill32: Calls = 0
    record: Calls = 0
    wait_for: Calls = 0
    query: Calls = 0
    not_ready: int = 1
    launch_end: int = 0
    wait: int = 0
    may_block: bool = False
    is_capturing: int = 0
    exchange_mode: int = 0
    relaxed_mode: int = 0
    get_current: int = 0
    set_current: int = 0
    current: int = 0

    def __post_init__(self) -> None:
        if bool(self.set_value) != bool(self.set_pointer):
            raise ValueError("NativeCalls has both set_value and set_pointer, or neither")

    @functools.cached_property
    def _steps(self) -> dict[str, bytes]:
        """Each field that has calls, as `runtime/native/calls.pxi` reads it."""
        found = {}
        for name, usual in _USUAL.items():
            if calls := getattr(self, name):
                if isinstance(calls, int):
                    words = (int(w) if w.isdigit() else Operand[w] for w in usual.split())
                    calls = [Call(calls, *words)]
                found[name] = b"".join(call._packed for call in calls) + bytes(8)
        return found
