"""Tells what a handle is before it is followed, since the loader and most drivers do not.

Its kind may be in its Python type: ours, pyopencl's, or a ctypes pointer that is named as in C.
Every object of a driver starts with the address of that driver's table of functions (cl_khr_icd).
"""

from collections.abc import Callable, Iterable

from crossqueue.plugin import ArgumentError, DriverError, Handle, HandleKinds, read_memory

PLATFORM = "cl_platform_id"
DEVICE = "cl_device_id"
CONTEXT = "cl_context"
QUEUE = "cl_command_queue"
EVENT = "cl_event"
PROGRAM = "cl_program"
KERNEL = "cl_kernel"
POINTER = "pointer"

_MEMORY_OBJECT = "cl_mem"
_PYOPENCL = {
    "Platform": PLATFORM,
    "Device": DEVICE,
    "Context": CONTEXT,
    "CommandQueue": QUEUE,
    "Event": EVENT,
    "Program": PROGRAM,
    "_Program": PROGRAM,
    "Kernel": KERNEL,
    "SVMPointer": POINTER,
    "MemoryObjectHolder": _MEMORY_OBJECT,
    "Sampler": "cl_sampler",
}
_KINDS = HandleKinds(set(_PYOPENCL.values()) - {POINTER})

label = _KINDS.label


def _check_kind(handle: Handle, wanted: str) -> bool:
    """Refuse a handle that is null or of another kind, and say whether its type vouches for it."""
    theirs = (
        x.__name__ for x in type(handle.source).__mro__ if x.__module__.startswith("pyopencl")
    )
    kind = next((_PYOPENCL[name] for name in theirs if name in _PYOPENCL), None)
    if kind == _MEMORY_OBJECT and wanted == POINTER:
        raise _no_address(handle)
    return _KINDS.check(handle, wanted, kind=kind) is not None


def check(
    handle: Handle, wanted: str, platforms: Iterable[int], is_likely: Callable[[], bool]
) -> None:
    """Refuse what is not such an object of one of the platforms.

    `is_likely` must ask the driver only for a field that it holds in the object itself.
    """
    is_typed = _check_kind(handle, wanted)
    if not _is_object(handle.value, platforms):
        raise ArgumentError(
            f"{handle.value:#x} is no {wanted} of a driver that the OpenCL loader lists: if "
            "another library brought a copy of a driver, have both use one, as by OCL_ICD_VENDORS"
        )
    try:
        if is_typed or is_likely():
            return
    except DriverError:
        pass
    raise ArgumentError(
        f"{handle.value:#x} is not known to be the {wanted} that is wanted: check its kind. A "
        "sub-device, or a queue on one that is new here, needs a typed handle, such as pyopencl's"
    )


def check_pointer(handle: Handle, nbytes: int, platforms: Iterable[int]) -> None:
    """Refuse an object, such as a `cl_mem`, in place of an address, and what is too short."""
    if not _check_kind(handle, POINTER):
        if _is_object(handle.value, platforms):
            raise _no_address(handle)
    elif nbytes > (size := getattr(handle.source, "size", None) or nbytes):
        raise ArgumentError(
            f"the array needs {nbytes:,} bytes, but its allocation has {size:,}: check the shape "
            "and the dtype"
        )


def _is_object(address: int, platforms: Iterable[int]) -> bool:
    return read_memory(address, 8) in [read_memory(platform, 8) for platform in platforms]


def _no_address(handle: Handle) -> ArgumentError:
    return ArgumentError(
        f"{handle.value:#x} is an OpenCL object, such as a cl_mem, and not an address: allocate "
        "the data as SVM, as with pyopencl.tools.SVMAllocator"
    )
