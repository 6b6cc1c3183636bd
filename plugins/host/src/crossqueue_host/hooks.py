"""The plugin's entry point. No thread starts, and LLVM does not load, until a kernel needs it."""

import functools
from collections.abc import Mapping, Sequence
from typing import cast

from crossqueue.plugin import (
    ArgumentError,
    BackendInfo,
    ContextDriver,
    DeviceDriver,
    EventDriver,
    Handle,
    InteropHandles,
    KernelDriver,
    MemoryKind,
    PlatformDriver,
    ProgramDriver,
    QueueDriver,
    Resource,
    Target,
    check_host_memory,
    hookimpl,
)
from crossqueue.plugin.routines import HostRoutine
from crossqueue_host.context import HostContext
from crossqueue_host.device import HostDevice, HostPlatform
from crossqueue_host.handles import find, is_handle
from crossqueue_host.program import HostKernel, HostProgram
from crossqueue_host.queue import HostEvent, HostQueue
from crossqueue_host.target import host_target


@hookimpl
def describe_backend() -> BackendInfo:
    return BackendInfo(
        name="host", api_version=1, description="The CPU, on a thread pool", survives_fork=True
    )


@functools.cache
def _platform() -> HostPlatform:
    return HostPlatform()


@hookimpl
def get_platforms() -> Sequence[PlatformDriver]:
    return [_platform()]


@hookimpl
def get_target(arch: str | None) -> Target:
    return host_target(arch)


@hookimpl
def make_platform(handle: Handle) -> PlatformDriver:
    return find(handle.value, HostPlatform)


@hookimpl
def make_device(handle: Handle) -> DeviceDriver:
    return find(handle.value, HostDevice)


@hookimpl
def make_context(handle: Handle) -> Sequence[ContextDriver]:
    return [find(handle.value, HostContext)]


@hookimpl
def make_queue(handle: Handle, context: ContextDriver | None) -> QueueDriver:
    queue = find(handle.value, HostQueue)
    _check_context(queue, context)
    return queue


@hookimpl
def make_event(handle: Handle, context: ContextDriver | None) -> EventDriver:
    event = find(handle.value, HostEvent)
    _check_context(event, context)
    return event


@hookimpl
def make_program(handle: Handle, context: ContextDriver | None) -> ProgramDriver:
    program = find(handle.value, HostProgram)
    _check_context(program, context)
    return program


@hookimpl
def make_kernel(handle: Handle, program: ProgramDriver) -> KernelDriver:
    kernel = find(handle.value, HostKernel)
    if kernel not in cast(HostProgram, program).kernels.values():
        raise ArgumentError(
            f"the kernel {kernel.name} does not belong to the program {program.handle:#x}: "
            "give its own program"
        )
    return kernel


@hookimpl
def make_memory(handle: Handle, nbytes: int) -> MemoryKind:
    pointer = handle.value
    if pointer == 0:
        raise ArgumentError("the pointer is null: give the address of the first element")
    if is_handle(pointer):
        raise ArgumentError(f"{pointer:#x} is an object's handle, not a pointer to memory")
    check_host_memory(pointer, nbytes)
    return "shared"


@hookimpl
def get_native(driver: PlatformDriver | DeviceDriver | Resource) -> int:
    return driver.handle


@hookimpl
def make_interop_handle(queue: QueueDriver) -> InteropHandles:
    context = queue.context
    return InteropHandles(queue=queue.handle, device=context.device.handle, context=context.handle)


@hookimpl
def get_routines() -> Mapping[str, HostRoutine]:
    from crossqueue.plugin.numpy_routines import ROUTINES

    return ROUTINES


def _check_context(
    found: HostQueue | HostEvent | HostProgram, context: ContextDriver | None
) -> None:
    if context is not None and context is not found.context:
        raise ArgumentError(
            f"the {found.kind} {found.handle:#x} belongs to the context {found.context.handle:#x}, "
            f"not to the context {context.handle:#x}: give its own context, or none"
        )
