"""The objects through which the core drives a backend.

A driver object only translates. The core validates arguments, orders commands, pools memory and
events, and keeps each object alive until its last command has ended. Methods may be called on any
thread, though never two at once on one queue. None may leave the thread's current context
changed, and one that blocks must release the GIL. A failure is a `DriverError`, an
`OutOfMemoryError`, or one of the other errors where it names the cause better.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from crossqueue.errors import ArgumentError, UnsupportedError

if TYPE_CHECKING:
    from crossqueue.compiler.compiled import CompiledKernel
    from crossqueue.compiler.target import Target
    from crossqueue.plugin.native import NativeCalls

MemoryKind: TypeAlias = Literal["device", "host", "shared", "pageable"]
"""The three kinds that a context allocates, and ordinary host memory, whose handle is a pointer."""


class Location(NamedTuple):
    """A place in memory. Opaque handles do not work, since a kernel gets only a view's address.

    handle: the address of an allocation.
    offset: in bytes.
    kind: the allocation's `MemoryKind`.
    """

    handle: int
    offset: int
    kind: MemoryKind

    @property
    def address(self) -> int:
        """The handle plus the offset."""
        return self.handle + self.offset


class Parameter(NamedTuple):
    """Where one of a kernel's parameters lies in its argument block.

    offset, size: in bytes.
    kind: given where the driver tells it. A word is a 64-bit integer or a pointer. In the `Launch`
        of a kernel from `ContextDriver.load`, it is "pointer" or None.
    """

    offset: int
    size: int
    kind: Literal["pointer", "int", "float", "word"] | None = None


class Launch(NamedTuple):
    """One run of a kernel.

    size: the range, slowest dimension first.
    grid, block: the groups, and the work-items of each, as (x, y, z). x is the last dimension.
    arguments: all the parameters, packed. An array's holds `Location.address`.
    parameters: where each lies in `arguments`.
    locations: the memory behind each array, by the number of its parameter.
    local_size: the work-group's shape, in an ND-range launch.
    local_bytes: local memory for each group, beside what the code declares. A native kernel has
        some only if its `KernelDriver.allow_local_bytes` agreed.
    """

    size: tuple[int, ...]
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: bytes
    parameters: Sequence[Parameter]
    locations: dict[int, Location]
    local_size: tuple[int, ...] | None = None
    local_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """What `Device` shows of a device.

    name, uuid, driver_version: for users to read.
    compute_units: its processors, by which the core shares work out.
    memory_bytes: all its memory, by which the core sizes its pool.
    type: the default choice takes a "gpu" first, then a "cpu", and then an "accelerator".
    max_allocation_bytes: the most that one call of `ContextDriver.allocate` can give.
    features: any of "fp64", "host_memory", "shared_memory", "profiling", "native_stream" (others
        can enqueue work on its queues), "graphs" and "pageable_memory" (all its memory is the
        host's).
    dlpack: DLPack's device type and id for its device memory. With None, the conformance suite
        takes the device to lack "dlpack".
    dlpack_kinds: DLPack's device types for its host and shared memory, where it has types for them.
    fill_widths: the bytes of the patterns that `QueueDriver.fill` takes: 1, and any of 2 and 4.
        Kernels do the other fills.
    fills_any_memory: clear it if `QueueDriver.fill` takes only what its own context allocated.
    kinds_without_atomics: the core refuses a launch that would use atomics on such memory.
    """

    name: str
    type: Literal["cpu", "gpu", "accelerator"]
    uuid: str
    compute_units: int
    memory_bytes: int
    max_allocation_bytes: int
    driver_version: str = ""
    features: frozenset[str] = frozenset()
    dlpack: tuple[int, int] | None = None
    dlpack_kinds: tuple[tuple[MemoryKind, int], ...] = ()
    fill_widths: tuple[int, ...] = (1, 2, 4)
    fills_any_memory: bool = True
    kinds_without_atomics: frozenset[MemoryKind] = frozenset()


class Resource:
    """A driver object that the core releases.

    handle: the native handle.
    """

    handle: int

    def release(self, owned: bool) -> None:
        """Free what this object made for itself, and destroy the native handle too if `owned`.

        The core calls this once, after the object's children and commands have ended, and never
        from a finaliser.
        """


class PlatformDriver(ABC):
    """One installed driver.

    handle: the native handle.
    name: for users to read.
    """

    handle: int
    name: str

    @abstractmethod
    def devices(self) -> Sequence[DeviceDriver]:
        """List the devices, in the vendor's order. The core asks once."""

    def unusable(self) -> Mapping[str, str]:
        """Give the devices that `devices` leaves out, by name, each with the reason."""
        return {}

    def create_context(self, devices: Sequence[DeviceDriver]) -> Sequence[ContextDriver]:
        """Make a context over some devices, and give a driver for each, in their order.

        Where drivers share one new handle, only the last to be released is `owned`. By default
        these are the devices' default contexts.
        """
        return [device.default_context() for device in devices]


class DeviceDriver(ABC):
    """One device.

    handle: the native handle. Devices of one backend with equal handles are the same device.
    platform: the one that lists it.
    info: its name, its sizes and its features.
    """

    handle: int
    platform: PlatformDriver
    info: DeviceInfo

    @abstractmethod
    def target(self) -> Target:
        """Give the code generator for this device, which also holds its limits."""

    @abstractmethod
    def default_context(self) -> ContextDriver:
        """Give the same context at each call. The core releases it at exit alone, if ever."""

    def is_default(self, context: ContextDriver) -> bool:
        """Say whether this is `default_context()`. Override it to avoid making that context."""
        return context is self.default_context()

    def sub_devices(self) -> Sequence[DeviceDriver]:
        """List the parts that the device can be split into."""
        return ()


class ContextDriver(Resource, ABC):
    """A native context, as one of its devices sees it.

    handle: the native handle, which the drivers for its other devices share.
    device: that device.
    """

    device: DeviceDriver

    def current(self) -> AbstractContextManager[object]:
        """Make the context current on this thread for a `with` block, if it is not already."""
        return contextlib.nullcontext()

    def is_alive(self) -> bool:
        """Say false once the owner of a wrapped context has destroyed it, if that can be told."""
        return True

    def prepare_thread(self) -> None:
        """Set up the calling thread, which is one of the core's own, to use this context."""

    @abstractmethod
    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        """Allocate memory aligned to 64 bytes or more, and give its address, which is its handle.

        The host can follow the addresses of host and shared memory.
        """

    @abstractmethod
    def free(self, handle: int, kind: MemoryKind) -> None:
        """Free memory, which no command uses."""

    def check_foreign(self, address: int, nbytes: int) -> bool:
        """Raise `ArgumentError` unless the device reaches memory that DLPack says is on it.

        DLPack names no context, and no copy of a driver. The core asks before a command uses
        another library's array. After True, it asks no more about arrays of that library's type.
        """
        return True

    def reaches_shared_memory_of(self, device: DeviceDriver) -> bool:
        """Say whether kernels can use the shared memory of another device of the native context."""
        return True

    @abstractmethod
    def create_queue(self) -> QueueDriver:
        """Make an in-order queue."""

    def create_timed_queue(self) -> QueueDriver:
        """Make one that will be given timing events, if that takes another kind of queue."""
        return self.create_queue()

    @abstractmethod
    def create_event(self, timing: bool) -> EventDriver:
        """Make an event, which can tell the time if `timing`."""

    @abstractmethod
    def load(self, compiled: CompiledKernel) -> tuple[ProgramDriver, KernelDriver]:
        """Load what the device's target generated."""

    def build(self, code: bytes, language: str | None, options: Sequence[str]) -> ProgramDriver:
        """Build or load the user's own native code. A `CompileError` carries the log."""
        raise UnsupportedError(f"{self.device.info.name} builds no native programs")


class QueueDriver(Resource, ABC):
    """An in-order queue. Each method enqueues a command, and need not wait for it.

    The core never flushes, and may only poll an event. So where the driver holds commands back in
    batches, the method must submit them.

    handle: the native handle.
    context: the one that it belongs to.
    native_calls: C functions for the core's launch path to call in place of these methods.
    thread_bound: the handle names another queue on each thread.
    keeps_time: it takes timing events, if its device has the feature "profiling".
    """

    context: ContextDriver
    native_calls: NativeCalls | None = None
    thread_bound: bool = False
    keeps_time: bool = True

    @property
    def dlpack_stream(self) -> int | None:
        """The `stream` by which DLPack names this queue, where it has such a convention."""
        return None

    @abstractmethod
    def launch(self, kernel: KernelDriver, launch: Launch) -> None:
        """Run a kernel. A `KernelError` from here becomes the command's asynchronous error."""

    @abstractmethod
    def copy(self, destination: Location, source: Location, nbytes: int) -> None:
        """Copy bytes between places that do not overlap. At most one of them is pageable,
        unless the device has the feature "pageable_memory"."""

    @abstractmethod
    def fill(self, destination: Location, pattern: bytes, count: int) -> None:
        """Repeat a pattern, whose length is one of `DeviceInfo.fill_widths`."""

    @abstractmethod
    def record(self, event: EventDriver) -> None:
        """Have an event end when all that is enqueued so far has ended.

        The core records an event again only after it has ended, and all waits for it have too.
        Where the driver makes a native event with each command, this gives `event` a new `handle`.
        """

    @abstractmethod
    def wait_for(self, event: EventDriver) -> None:
        """Hold later commands, not the host, until an event has ended."""

    def can_wait_for(self, context: ContextDriver) -> bool:
        """Say whether `wait_for` takes the events of a context of this backend."""
        return context.handle == self.context.handle

    def expose(self) -> None:
        """Hear that others may enqueue from now on. The core then reads `native_calls` again."""

    def is_capturing(self) -> bool:
        """Say whether commands now go into somebody's graph, and do not run."""
        return False

    def begin_capture(self) -> None:
        """Put later commands into a graph. Only for a device with the feature "graphs"."""
        raise UnsupportedError(f"{self.context.device.info.name} has no native graphs")

    def end_capture(self) -> GraphDriver:
        """Stop capturing, even if that fails, and give the graph."""
        raise UnsupportedError(f"{self.context.device.info.name} has no native graphs")


class EventDriver(Resource, ABC):
    """A point in a queue.

    handle: the native handle, which `QueueDriver.record` may change.
    context: the one that it belongs to.
    """

    context: ContextDriver

    @abstractmethod
    def query(self) -> bool:
        """Say whether the event has ended."""

    def wait(self, timeout: float) -> bool | None:
        """Block until the event has ended or `timeout` seconds have passed, and say which.

        The default, None, has the core poll `query`.
        """
        return None

    def since(self, earlier: EventDriver) -> float:
        """Give the seconds between two timing events of one queue that have ended."""
        raise UnsupportedError(f"{self.context.device.info.name} has no profiling clock")


class GraphDriver(Resource, ABC):
    """Captured commands, ready to run.

    handle: the native handle.
    """

    @abstractmethod
    def launch(self, queue: QueueDriver) -> None:
        """Enqueue all of them."""


class ProgramDriver(Resource):
    """A loaded module.

    handle: the native handle.
    context: the one that it belongs to.
    """

    context: ContextDriver

    def kernel(self, name: str) -> KernelDriver:
        """Give a function of the module, or raise `KeyError`."""
        raise KeyError(name)


class Relocation(NamedTuple):
    """A part of what `KernelDriver.derive` gives that holds an array's address.

    slot: where the array's address is among the launch's slots.
    offset, size: of the part, in bytes. It has at most 256.
    move: the address of `int (void *part, void *address)`, which puts another address in a copy of
        the part that is aligned to 256 bytes. It gives 0 for success, and never touches Python.
    """

    slot: int
    offset: int
    size: int
    move: int


class KernelDriver(Resource):
    """A function of a loaded module.

    handle: the native handle.
    name: for messages and profiles.
    parameters: a native kernel's signature, where the driver tells it.
    max_group_size: a limit below the device's, where this kernel has one.
    holds_arguments: its arguments are set before a launch, for all queues. The core then makes one
        launch of it at a time.
    """

    name: str = ""
    parameters: Sequence[Parameter] | None = None
    max_group_size: int | None = None
    holds_arguments: bool = False

    def derive(self, slots: bytes) -> bytes:
        """Give the bytes that follow all a launch's slots, given those of its range and arguments.

        Only a queue with `NativeCalls` asks, and only where `Code.derived` is set.
        """
        return b""

    def relocations(self) -> Sequence[Relocation]:
        """List the addresses within what `derive` gives, for launches that run with no Python."""
        raise UnsupportedError(
            f"kernel {self.name} has derived arguments, which take Python at each launch, since "
            "its backend has no `KernelDriver.relocations`: launch it on a queue"
        )

    def allow_local_bytes(self, nbytes: int) -> None:
        """Get ready for launches with this `Launch.local_bytes`, or raise if it cannot be had."""
        if nbytes:
            raise UnsupportedError(
                f"kernel {self.name} cannot be given {nbytes} bytes of local memory, since its "
                "backend has no `KernelDriver.allow_local_bytes`: have the kernel declare its own"
            )


def check_local_bytes(kernel: KernelDriver, device: DeviceDriver, declared: int, more: int) -> None:
    """Refuse a launch that would give a kernel more local memory than the device has."""
    most = device.target().max_local_bytes
    if declared + more > most:
        raise ArgumentError(
            f"kernel {kernel.name} declares {declared} bytes of local memory and is to get {more} "
            f"more, but a work-group of {device.info.name} has {most}: ask for less"
        )
