"""The entry point. The loader is loaded only once a platform or a handle is asked for."""

from __future__ import annotations

from collections.abc import Sequence

from crossqueue.plugin import (
    ArgumentError,
    BackendInfo,
    Handle,
    InteropHandles,
    MemoryKind,
    Target,
    hookimpl,
)
from crossqueue_level_zero import api, handles
from crossqueue_level_zero.base import ContextBase, DeviceBase
from crossqueue_level_zero.context import Context
from crossqueue_level_zero.device import Device, Platform, find_platforms
from crossqueue_level_zero.event import Event
from crossqueue_level_zero.program import Kernel, Program
from crossqueue_level_zero.queue import CommandQueue, ImmediateList, Queue, own_lists

_KINDS = {
    Platform: handles.DRIVER,
    DeviceBase: handles.DEVICE,
    ContextBase: handles.CONTEXT,
    Event: handles.EVENT,
}


@hookimpl
def describe_backend() -> BackendInfo:
    return BackendInfo(
        name="level_zero",
        api_version=1,
        description="Intel GPUs",
    )


@hookimpl
def get_platforms() -> Sequence[Platform]:
    return find_platforms()


@hookimpl
def get_target(arch: str | None) -> Target:
    from crossqueue_level_zero.target import for_architecture

    return for_architecture(arch)


@hookimpl
def make_platform(handle: Handle) -> Platform:
    handles.check(handle, handles.DRIVER)
    for platform in find_platforms():
        if platform.handle == handle.value:
            return platform
    raise ArgumentError(
        f"{handle.value:#x} is not a Level Zero driver with a GPU: give a handle from zeInitDrivers"
    )


@hookimpl
def make_device(handle: Handle, platform: Platform | None) -> Device:
    handles.check(handle, handles.DEVICE)
    for candidate in find_platforms() if platform is None else [platform]:
        if device := candidate.find_device(handle.value):
            return device
    owner = "any Level Zero driver" if platform is None else platform.name
    raise ArgumentError(
        f"{handle.value:#x} is not a GPU of {owner}: give a handle from zeDeviceGet or "
        "zeDeviceGetSubDevices"
    )


@hookimpl
def make_context(handle: Handle, devices: Sequence[Device] | None) -> Sequence[Context]:
    handles.check(handle, handles.CONTEXT)
    if not devices:
        raise ArgumentError(
            "Level Zero does not tell a context's devices: give them as devices=[...]"
        )
    handles.check_origin(handle)
    drivers = Context.for_each(handle.value, devices)
    return [
        device.default_context() if device.is_default(driver) else driver
        for device, driver in zip(devices, drivers, strict=True)
    ]


@hookimpl
def make_queue(handle: Handle, context: ContextBase | None, device: Device | None) -> Queue:
    kind = handles.check(handle, handles.COMMAND_QUEUE, handles.COMMAND_LIST)
    if own := own_lists.get(handle.value):
        found = (own.handle, own.device.handle)
        context = context or own
        return ImmediateList(_place_queue(context, device, *found), handle.value)
    if kind is None:
        # A guess would crash the driver whenever it was wrong.
        raise ArgumentError(
            f"{handle.value:#x} may be a command queue or an immediate command list: give it as "
            f"an int or a ctypes pointer whose class is named {handles.COMMAND_QUEUE} or "
            f"{handles.COMMAND_LIST}"
        )
    handles.check_origin(handle)
    if kind == handles.COMMAND_QUEUE:
        context = _place_queue(_require(context, "queue"), device, None, None)
        ordinal = _compute_group(context, api.ask("zeCommandQueueGetOrdinal", handle.value))
        return CommandQueue(context, handle.value, ordinal)
    if api.ask("zeCommandListIsImmediate", handle.value) == 0:
        raise ArgumentError(
            f"the command list {handle.value:#x} is not immediate, so it runs nothing: give one "
            "from zeCommandListCreateImmediate, or a command queue"
        )
    native_context = api.ask("zeCommandListGetContextHandle", handle.value)
    native_device = api.ask("zeCommandListGetDeviceHandle", handle.value)
    context = _require(context or _find_default(native_context, native_device), "queue")
    context = _place_queue(context, device, native_context, native_device)
    _compute_group(context, api.ask("zeCommandListGetOrdinal", handle.value))
    return ImmediateList(context, handle.value)


def _find_default(native_context: int | None, native_device: int | None) -> Context | None:
    """Give a device's driver for a context, if that is its driver's default one."""
    found = (platform.default_contexts.get(native_device or 0) for platform in find_platforms())
    return next((each for each in found if each and each.handle == native_context), None)


def _compute_group(context: ContextBase, ordinal: int | None) -> int:
    """Give a queue's group, which is taken to be the usual one where the driver does not tell."""
    groups = context.device.compute_groups
    if ordinal is None:
        return groups[0]
    if ordinal not in groups:
        raise ArgumentError(
            f"the queue is of the group {ordinal}, which runs no kernels: create it with the "
            f"ordinal {groups[0]}"
        )
    return ordinal


def _place_queue(
    context: ContextBase,
    device: Device | None,
    native_context: int | None,
    native_device: int | None,
) -> ContextBase:
    """Give the driver for a queue's device, from what was said and what the driver tells."""
    _check_context("queue", native_context, context)
    if native_device is None:
        if device is None and len(context.siblings) > 1:
            raise ArgumentError(
                "the context has several devices, and Level Zero does not tell which is the "
                "queue's: give it as device=..."
            )
        return context
    if native_device not in (context.siblings if device is None else [device.handle]):
        raise ArgumentError(
            f"the queue belongs to the device {native_device:#x}: give that device, from "
            "make_device, and a context that has it"
        )
    return context.siblings[native_device]


@hookimpl
def make_event(handle: Handle, context: Context | None) -> Event:
    handles.check(handle, handles.EVENT)
    known = _require(context, "event")
    handles.check_origin(handle)
    # A counter-based event has no pool.
    if pool := api.ask("zeEventGetEventPool", handle.value):
        _check_context("event", api.ask("zeEventPoolGetContextHandle", pool), known)
    return Event(known, handle.value)


@hookimpl
def make_program(handle: Handle, context: Context | None) -> Program:
    handles.check(handle, handles.MODULE)
    known = _require(context, "module")
    _check_context("module", handles.check_origin(handle), known)
    return Program(known, handle.value)


@hookimpl
def make_kernel(handle: Handle, program: Program) -> Kernel:
    handles.check(handle, handles.KERNEL)
    if (module := handles.check_origin(handle)) not in (None, program.handle):
        raise ArgumentError(
            f"the kernel belongs to the module {module:#x}, not to {program.handle:#x}: give its "
            "own module as program=..."
        )
    return program.wrap_kernel(handle.value)


@hookimpl
def make_memory(handle: Handle, nbytes: int, context: Context) -> MemoryKind:
    handles.check(handle, "pointer")
    return context.classify(handle.value, nbytes)


def _check_context(what: str, native_context: int | None, context: ContextBase) -> None:
    if native_context not in (None, context.handle):
        raise ArgumentError(
            f"the {what} belongs to the context {native_context:#x}, not to {context.handle:#x}: "
            "give its own context, from make_context"
        )


def _require(context: ContextBase | None, what: str) -> ContextBase:
    if context is None:
        raise ArgumentError(
            f"Level Zero does not tell the context of this {what}: give it as context=..."
        )
    return context


@hookimpl
def get_native(
    driver: Platform | DeviceBase | ContextBase | Queue | Event | Program | Kernel,
) -> int:
    if isinstance(driver, Queue):
        return handles.label(driver.kind, driver.handle)
    if isinstance(driver, Program):
        return handles.label(handles.MODULE, driver.handle, driver.context.handle)
    if isinstance(driver, Kernel):
        return handles.label(handles.KERNEL, driver.handle, driver.module)
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(driver, cls))
    return handles.label(kind, driver.handle)


@hookimpl
def make_interop_handle(queue: Queue) -> InteropHandles:
    return InteropHandles(
        queue=get_native(queue),
        device=get_native(queue.context.device),
        context=get_native(queue.context),
    )
