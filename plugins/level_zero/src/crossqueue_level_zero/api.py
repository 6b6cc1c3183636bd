"""The loader's functions. Each raises one of crossqueue's errors where it fails."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, TypeAlias, TypeVar

from crossqueue.plugin import BackendUnavailableError, DriverError, OutOfMemoryError
from crossqueue_level_zero import header, loader
from crossqueue_level_zero.header import Result

Function: TypeAlias = Callable[..., int]
_Tagged = TypeVar("_Tagged", bound=header.Tagged)

FOR_EVER = 2**64 - 1
_ZEL_HANDLE_DRIVER = 0

_HANDLE = _ADDRESS = c_void_p
_HANDLES = POINTER(c_void_p)
_COUNT = POINTER(c_uint32)
_SIZE = POINTER(c_size_t)
_EVENTS = (_HANDLE, c_uint32, _HANDLES)  # The event to signal, and those to wait for.
_DEVICE_MEMORY = POINTER(header.DeviceMemAllocDesc)
_HOST_MEMORY = POINTER(header.HostMemAllocDesc)

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "zeInit": (c_uint32,),
    "zeDriverGet": (_COUNT, _HANDLES),
    "zeDriverGetApiVersion": (_HANDLE, _COUNT),
    "zeDriverGetProperties": (_HANDLE, POINTER(header.DriverProperties)),
    "zeDriverGetExtensionProperties": (_HANDLE, _COUNT, POINTER(header.DriverExtensionProperties)),
    "zeDeviceGet": (_HANDLE, _COUNT, _HANDLES),
    "zeDeviceGetSubDevices": (_HANDLE, _COUNT, _HANDLES),
    "zeDeviceGetProperties": (_HANDLE, POINTER(header.DeviceProperties)),
    "zeDeviceGetComputeProperties": (_HANDLE, POINTER(header.DeviceComputeProperties)),
    "zeDeviceGetModuleProperties": (_HANDLE, POINTER(header.DeviceModuleProperties)),
    "zeDeviceGetCommandQueueGroupProperties": (
        _HANDLE, _COUNT, POINTER(header.CommandQueueGroupProperties),
    ),
    "zeDeviceGetMemoryProperties": (_HANDLE, _COUNT, POINTER(header.DeviceMemoryProperties)),
    "zeDeviceGetMemoryAccessProperties": (_HANDLE, POINTER(header.DeviceMemoryAccessProperties)),
    "zeContextCreateEx": (_HANDLE, POINTER(header.ContextDesc), c_uint32, _HANDLES, _HANDLES),
    "zeContextDestroy": (_HANDLE,),
    "zeMemAllocDevice": (_HANDLE, _DEVICE_MEMORY, c_size_t, c_size_t, _HANDLE, _HANDLES),
    "zeMemAllocHost": (_HANDLE, _HOST_MEMORY, c_size_t, c_size_t, _HANDLES),
    "zeMemAllocShared": (
        _HANDLE, _DEVICE_MEMORY, _HOST_MEMORY, c_size_t, c_size_t, _HANDLE, _HANDLES,
    ),
    "zeMemFree": (_HANDLE, _ADDRESS),
    "zeMemFreeExt": (_HANDLE, POINTER(header.MemoryFreeExtDesc), _ADDRESS),
    "zeMemGetAllocProperties": (
        _HANDLE, _ADDRESS, POINTER(header.MemoryAllocationProperties), _HANDLES,
    ),
    "zeMemGetAddressRange": (_HANDLE, _ADDRESS, _HANDLES, _SIZE),
    "zeCommandQueueDestroy": (_HANDLE,),
    "zeCommandQueueExecuteCommandLists": (_HANDLE, c_uint32, _HANDLES, _HANDLE),
    "zeFenceCreate": (_HANDLE, POINTER(header.FenceDesc), _HANDLES),
    "zeFenceDestroy": (_HANDLE,),
    "zeFenceHostSynchronize": (_HANDLE, c_uint64),
    "zeFenceQueryStatus": (_HANDLE,),
    "zeFenceReset": (_HANDLE,),
    "zeCommandListCreate": (_HANDLE, _HANDLE, POINTER(header.CommandListDesc), _HANDLES),
    "zeCommandListCreateImmediate": (_HANDLE, _HANDLE, POINTER(header.CommandQueueDesc), _HANDLES),
    "zeCommandListDestroy": (_HANDLE,),
    "zeCommandListClose": (_HANDLE,),
    "zeCommandListReset": (_HANDLE,),
    "zeCommandListAppendBarrier": (_HANDLE, *_EVENTS),
    "zeCommandListAppendMemoryCopy": (_HANDLE, _ADDRESS, _ADDRESS, c_size_t, *_EVENTS),
    "zeCommandListAppendMemoryFill": (_HANDLE, _ADDRESS, _ADDRESS, c_size_t, c_size_t, *_EVENTS),
    "zeCommandListAppendWriteGlobalTimestamp": (_HANDLE, _ADDRESS, *_EVENTS),
    "zeCommandListAppendLaunchKernel": (_HANDLE, _HANDLE, POINTER(header.GroupCount), *_EVENTS),
    "zeEventPoolCreate": (_HANDLE, POINTER(header.EventPoolDesc), c_uint32, _HANDLES, _HANDLES),
    "zeEventPoolDestroy": (_HANDLE,),
    "zeEventCreate": (_HANDLE, POINTER(header.EventDesc), _HANDLES),
    "zeEventDestroy": (_HANDLE,),
    "zeEventHostReset": (_HANDLE,),
    "zeEventHostSignal": (_HANDLE,),
    "zeEventHostSynchronize": (_HANDLE, c_uint64),
    "zeEventQueryStatus": (_HANDLE,),
    "zeModuleCreate": (_HANDLE, _HANDLE, POINTER(header.ModuleDesc), _HANDLES, _HANDLES),
    "zeModuleDestroy": (_HANDLE,),
    "zeModuleBuildLogGetString": (_HANDLE, _SIZE, c_char_p),
    "zeModuleBuildLogDestroy": (_HANDLE,),
    "zeKernelCreate": (_HANDLE, POINTER(header.KernelDesc), _HANDLES),
    "zeKernelDestroy": (_HANDLE,),
    "zeKernelGetName": (_HANDLE, _SIZE, c_char_p),
    "zeKernelGetProperties": (_HANDLE, POINTER(header.KernelProperties)),
    "zeKernelSetArgumentValue": (_HANDLE, c_uint32, c_size_t, _ADDRESS),
    "zeKernelSetGroupSize": (_HANDLE, c_uint32, c_uint32, c_uint32),
}  # fmt: skip

# This came with version 1.10, so the loader may lack it.
LATER_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "zeInitDrivers": (_COUNT, _HANDLES, POINTER(header.InitDriverTypeDesc)),
}

# These came with version 1.9, so the loader or the driver may lack them.
QUERIES: dict[str, Any] = {
    "zeCommandListGetContextHandle": c_void_p,
    "zeCommandListGetDeviceHandle": c_void_p,
    "zeCommandListGetOrdinal": c_uint32,
    "zeCommandListIsImmediate": c_uint8,
    "zeCommandQueueGetOrdinal": c_uint32,
    "zeEventGetEventPool": c_void_p,
    "zeEventPoolGetContextHandle": c_void_p,
}


class _Functions:
    """Holds each function under its name, once the loader is loaded."""

    def __getattr__(self, name: str) -> Function:
        signature = SIGNATURES.get(name) or LATER_SIGNATURES.get(name)
        if signature is None:
            raise AttributeError(name)
        function = getattr(_loader(), name)
        function.argtypes = signature
        function.restype = c_uint32
        function.errcheck = _check
        setattr(self, name, function)
        return function  # type: ignore[no-any-return]


ze = _Functions()


@functools.cache
def _loader() -> ctypes.CDLL:
    library = loader.open_library()
    for name in SIGNATURES:
        if not hasattr(library, name):
            raise BackendUnavailableError(
                f"the Level Zero loader {loader.NAME} is too old, since it has no {name}: "
                "install version 1.8 or later"
            )
    return library


def address_of(name: str) -> int:
    return ctypes.cast(getattr(ze, name), c_void_p).value or 0


def _check(code: int, function: Any, arguments: object) -> int:
    if code in (Result.SUCCESS, Result.NOT_READY):
        return code
    raise make_error(function.__name__, code)


def make_error(call: str, code: int) -> DriverError | OutOfMemoryError:
    """Give the exception for a function's result."""
    names = {result.value: result.name for result in Result}
    name = f"ZE_RESULT_{names[code]}" if code in names else f"result {code:#x}"
    if code in (Result.ERROR_OUT_OF_DEVICE_MEMORY, Result.ERROR_OUT_OF_HOST_MEMORY):
        return OutOfMemoryError(f"{call} failed with {name}")
    fatal = code in (Result.ERROR_DEVICE_LOST, Result.ERROR_DEVICE_REQUIRES_RESET)
    return DriverError(call, name, code, fatal=fatal)


def create(function: Function, *arguments: object) -> int:
    """Call a function whose last parameter receives a handle or an address, and give that."""
    handle = c_void_p()
    function(*arguments, handle)
    return handle.value or 0


def query(function: Function, handle: int, structure: type[_Tagged]) -> _Tagged:
    """Have a function fill in the properties of an object."""
    properties = structure()
    function(handle, properties)
    return properties


def list_items(function: Function, item: type[Any], *arguments: object) -> list[Any]:
    """Call a function once for a count, and again for that many handles or structures."""
    count = c_uint32()
    function(*arguments, count, None)
    if not count.value:
        return []
    items = (item * count.value)(*(item() for _ in range(count.value)))
    function(*arguments, count, items)
    return list(items[: count.value])


def read_text(function: Function, handle: int) -> str:
    """Call a function once for a size, and again for the text."""
    size = c_size_t()
    function(handle, size, None)
    text = ctypes.create_string_buffer(size.value + 1)
    function(handle, size, text)
    return text.value.decode(errors="replace")


def handle_array(handles: Sequence[int]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(handles))(*handles)


def ask(name: str, handle: int) -> int | None:
    """Ask about a handle. Give None where the loader or driver cannot tell."""
    function = getattr(_loader(), name, None)
    if function is None:
        return None
    answer: Any = QUERIES[name]()
    code = function(c_void_p(handle), ctypes.byref(answer))
    return int(answer.value or 0) if code == Result.SUCCESS else None


def list_drivers() -> list[int]:
    """Start the GPU drivers, and give their handles.

    A process must not use both ways to do so. Other libraries take the newer where it works, which
    needs version 1.10 of the driver as well as of the loader.
    """
    if hasattr(_loader(), "zeInitDrivers"):
        gpus = header.InitDriverTypeDesc(flags=header.INIT_DRIVER_TYPE_FLAG_GPU)
        with contextlib.suppress(DriverError):
            if drivers := list_items(lambda *both: ze.zeInitDrivers(*both, gpus), c_void_p):
                return drivers
    ze.zeInit(header.INIT_FLAG_GPU_ONLY)
    return list_items(ze.zeDriverGet, c_void_p)


def find_default_context(driver: int) -> int | None:
    """Give the context over all a driver's devices that it has from version 1.14."""
    library = _loader()
    if not hasattr(library, "zeDriverGetDefaultContext"):
        return None
    # A loader that wraps the driver's handles forgets to wrap this one, and then crashes on it.
    unwrapped = c_void_p(driver)
    library.zelLoaderTranslateHandle(_ZEL_HANDLE_DRIVER, c_void_p(driver), ctypes.byref(unwrapped))
    if unwrapped.value != driver:
        return None
    library.zeDriverGetDefaultContext.restype = c_void_p
    context: int | None = library.zeDriverGetDefaultContext(c_void_p(driver))
    return context
