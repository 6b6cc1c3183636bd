"""The entry point. The loader is loaded only once a platform or a handle is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from crossqueue.plugin import (
    ArgumentError,
    BackendInfo,
    DriverError,
    Handle,
    InteropHandles,
    MemoryKind,
    Target,
    UnsupportedError,
    hookimpl,
)
from crossqueue_opencl import api, handles, header
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import ContextBase, DeviceBase
from crossqueue_opencl.context import Context
from crossqueue_opencl.device import Device, Platform, find_platforms
from crossqueue_opencl.event import Event, ForeignEvent
from crossqueue_opencl.program import Kernel, Program
from crossqueue_opencl.queue import Queue

_KINDS = {
    Platform: handles.PLATFORM,
    DeviceBase: handles.DEVICE,
    ContextBase: handles.CONTEXT,
    Queue: handles.QUEUE,
    Event: handles.EVENT,
    Program: handles.PROGRAM,
    Kernel: handles.KERNEL,
}
_DEVICE_COUNTS = range(1, 1025)
_COMMAND_TYPES = range(header.COMMAND_NDRANGE_KERNEL, 0x1_0000)

_sub_devices: dict[int, Device] = {}
"""Those that others have made. We keep a reference to each, so its handle stays its own."""


@hookimpl
def describe_backend() -> BackendInfo:
    return BackendInfo(
        name="opencl",
        api_version=1,
        description="OpenCL devices that take SPIR-V",
        handle_attributes=("int_ptr", "svm_ptr"),
        generic=True,
    )


@hookimpl
def get_platforms() -> Sequence[Platform]:
    return find_platforms()


@hookimpl
def get_target(arch: str | None) -> Target:
    from crossqueue_opencl.target import for_architecture

    return for_architecture(arch)


@hookimpl
def make_platform(handle: Handle) -> Platform:
    _check(handle, handles.PLATFORM)
    return _platforms()[handle.value]


@hookimpl
def make_device(handle: Handle, platform: Platform | None) -> Device:
    _check(handle, handles.DEVICE)
    device = _device(handle.value)
    if platform not in (None, device.platform):
        raise ArgumentError(f"the device is of {device.platform.name}: give that platform, or none")
    return device


@hookimpl
def make_context(handle: Handle, devices: Sequence[Device] | None) -> Sequence[ContextBase]:
    def ask(what: int) -> bytes:
        return api.read_bytes(cl.clGetContextInfo, handle.value, what)

    _check(
        handle,
        handles.CONTEXT,
        lambda: api.as_number(ask(header.CONTEXT_NUM_DEVICES)) in _DEVICE_COUNTS,
    )
    members = api.as_words(ask(header.CONTEXT_DEVICES))
    for device in devices or ():
        if device.handle not in members:
            raise ArgumentError(f"{device.info.name} is not in the context: leave out devices=")
    return [_context(handle.value, device) for device in devices or list(map(_device, members))]


@hookimpl
def make_queue(handle: Handle, context: ContextBase | None, device: Device | None) -> Queue:
    def ask(what: int) -> int:
        return api.read_number(cl.clGetCommandQueueInfo, handle.value, what)

    _check(handle, handles.QUEUE, lambda: _is_known_device(ask(header.QUEUE_DEVICE)))
    own, properties = _device(ask(header.QUEUE_DEVICE)), ask(header.QUEUE_PROPERTIES)
    if properties & header.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ArgumentError("the cl_command_queue is out of order: give one that is in order")
    if device not in (None, own):
        raise ArgumentError(f"the queue is on {own.info.name}: give that device, or none")
    owner = _same_context(ask(header.QUEUE_CONTEXT), context, "queue")
    return Queue(_context(owner, own, context), handle.value, properties)


@hookimpl
def make_event(handle: Handle, context: ContextBase | None) -> Event:
    def ask(what: int) -> int:
        return api.read_number(cl.clGetEventInfo, handle.value, what)

    _check(handle, handles.EVENT, lambda: ask(header.EVENT_COMMAND_TYPE) in _COMMAND_TYPES)
    owner = _same_context(ask(header.EVENT_CONTEXT), context, "event")
    if context is None:
        first, *_ = api.read_words(cl.clGetContextInfo, owner, header.CONTEXT_DEVICES)
        context = _context(owner, _device(first))
    return ForeignEvent(context, handle.value)


@hookimpl
def make_program(handle: Handle, context: ContextBase | None) -> Program:
    def ask(what: int) -> int:
        return api.read_number(cl.clGetProgramInfo, handle.value, what)

    _check(handle, handles.PROGRAM, lambda: ask(header.PROGRAM_NUM_DEVICES) in _DEVICE_COUNTS)
    owner = _same_context(ask(header.PROGRAM_CONTEXT), context, "program")
    for device in api.read_words(cl.clGetProgramInfo, handle.value, header.PROGRAM_DEVICES):
        question = handle.value, device, header.PROGRAM_BUILD_STATUS
        if api.read_number(cl.clGetProgramBuildInfo, *question) == 0:
            return Program(_context(owner, _device(device), context), handle.value)
    raise ArgumentError("the cl_program has not been built: call clBuildProgram first")


@hookimpl
def make_kernel(handle: Handle, program: Program) -> Kernel:
    def is_its_own() -> bool:
        owner = api.read_number(cl.clGetKernelInfo, handle.value, header.KERNEL_PROGRAM)
        return owner == program.handle

    _check(handle, handles.KERNEL, is_its_own)
    if not is_its_own():
        raise ArgumentError(f"the cl_kernel {handle.value:#x} is not of this program: give its own")
    return program.wrap_kernel(handle.value)


@hookimpl
def make_memory(handle: Handle, nbytes: int, context: ContextBase) -> MemoryKind:
    handles.check_pointer(handle, nbytes, _platforms())
    return context.device.memory.classify(context.handle, handle.value, nbytes)


@hookimpl
def get_native(
    driver: Platform | DeviceBase | ContextBase | Queue | Event | Program | Kernel,
) -> int:
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(driver, cls))
    return handles.label(kind, driver.handle)


@hookimpl
def make_interop_handle(queue: Queue) -> InteropHandles:
    return InteropHandles(
        queue=get_native(queue),
        device=get_native(queue.context.device),
        context=get_native(queue.context),
    )


def _platforms() -> dict[int, Platform]:
    return {platform.handle: platform for platform in find_platforms()}


def _check(handle: Handle, kind: str, is_likely: Callable[[], bool] = lambda: False) -> None:
    listed = handles.DEVICE if _is_known_device(handle.value) else None
    listed = handles.PLATFORM if handle.value in _platforms() else listed
    handles.check(
        handle, kind, _platforms(), lambda: listed == kind or (not listed and is_likely())
    )


def _is_known_device(handle: int) -> bool:
    return handle in _sub_devices or any(handle in x.device_handles for x in find_platforms())


def _device(handle: int) -> Device:
    """Give the driver for what is surely a `cl_device_id`."""
    platform = _platforms()[api.read_number(cl.clGetDeviceInfo, handle, header.DEVICE_PLATFORM)]
    known = (*platform.devices(), *_sub_devices.copy().values())
    if found := next((device for device in known if device.handle == handle), None):
        return found
    try:
        device = Device(platform, handle)
    except UnsupportedError as error:
        raise ArgumentError(
            f"the OpenCL device {handle:#x} cannot be used, since {error}"
        ) from None
    cl.clRetainDevice(handle)
    return _sub_devices.setdefault(handle, device)


def _same_context(handle: int, given: ContextBase | None, what: str) -> int:
    if given is not None and given.handle != handle:
        raise ArgumentError(
            f"the {what} belongs to the context {handle:#x}, not to {given.handle:#x}: give its "
            "own context, or none"
        )
    return handle


def _context(handle: int, device: Device, given: ContextBase | None = None) -> ContextBase:
    if given is not None and given.device is device:
        return given
    try:
        return device.default_context() if device.has_default(handle) else Context(device, handle)
    except DriverError as error:
        raise ArgumentError(
            f"the context {handle:#x} has been released ({error.name}): keep a reference to it "
            "until its objects are wrapped"
        ) from None
