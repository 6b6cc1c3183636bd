"""The debug backend's hooks."""

from collections.abc import Sequence

from crossqueue.debug import drivers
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


@hookimpl
def describe_backend() -> BackendInfo:
    return BackendInfo(
        name="debug",
        api_version=1,
        description="Runs kernels as Python, and checks indices, races and barriers",
        survives_fork=True,
        lacks=frozenset({"large_ranges", "native_code"}),
    )


@hookimpl
def get_platforms() -> Sequence[PlatformDriver]:
    return [drivers.the_platform()]


@hookimpl
def get_target() -> Target:
    return drivers.DebugTarget()


@hookimpl
def make_platform(handle: Handle) -> PlatformDriver:
    return drivers.find(handle.value, drivers.DebugPlatform)


@hookimpl
def make_device(handle: Handle) -> DeviceDriver:
    return drivers.find(handle.value, drivers.DebugDevice)


@hookimpl
def make_context(handle: Handle) -> Sequence[ContextDriver]:
    return [drivers.find(handle.value, drivers.DebugContext)]


@hookimpl
def make_queue(handle: Handle, context: ContextDriver | None) -> QueueDriver:
    queue = drivers.find(handle.value, drivers.DebugQueue)
    _check_context(queue, context)
    return queue


@hookimpl
def make_event(handle: Handle, context: ContextDriver | None) -> EventDriver:
    event = drivers.find(handle.value, drivers.DebugEvent)
    _check_context(event, context)
    return event


@hookimpl
def make_program(handle: Handle, context: ContextDriver | None) -> ProgramDriver:
    program = drivers.find(handle.value, drivers.DebugProgram)
    _check_context(program, context)
    return program


@hookimpl
def make_kernel(handle: Handle, program: ProgramDriver) -> KernelDriver:
    kernel = drivers.find(handle.value, drivers.DebugKernel)
    if kernel.program is not program:
        raise ArgumentError(f"kernel {handle.value:#x} is not of that program: pass its own")
    return kernel


@hookimpl
def make_memory(handle: Handle, nbytes: int) -> MemoryKind:
    if not handle.value:
        raise ArgumentError("the pointer is null: pass the address of host memory")
    check_host_memory(handle.value, nbytes)
    return "pageable"


@hookimpl
def get_native(driver: PlatformDriver | DeviceDriver | Resource) -> int:
    return driver.handle


@hookimpl
def make_interop_handle(queue: QueueDriver) -> InteropHandles:
    context = queue.context
    return InteropHandles(queue=queue.handle, device=context.device.handle, context=context.handle)


def _check_context(
    driver: QueueDriver | EventDriver | ProgramDriver, context: ContextDriver | None
) -> None:
    if context is not None and context is not driver.context:
        raise ArgumentError(
            f"handle {driver.handle:#x} belongs to another context than the one given: "
            f"pass its own, or none"
        )
