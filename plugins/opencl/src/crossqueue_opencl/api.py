"""The loader's functions. Each raises one of crossqueue's errors where it fails."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, TypeAlias

from crossqueue.plugin import BackendUnavailableError, DriverError, OutOfMemoryError
from crossqueue_opencl.header import Status

Function: TypeAlias = Callable[..., Any]

LOADER = "libOpenCL.so.1"

_HANDLE = _ADDRESS = c_void_p
_ANSWER = (c_uint32, c_size_t, _ADDRESS, POINTER(c_size_t))
_EVENTS = (c_uint32, _ADDRESS, _ADDRESS)  # Those to wait for, and where the new one goes.
_ERROR = POINTER(c_int32)
_COPY = (c_int32, _HANDLE, c_uint32, _ADDRESS, _ADDRESS, c_size_t, *_EVENTS)
_FILL = (c_int32, _HANDLE, _ADDRESS, _ADDRESS, c_size_t, c_size_t, *_EVENTS)
_SET_POINTER = (c_int32, _HANDLE, c_uint32, _ADDRESS)
_ALLOCATE_ON = (_ADDRESS, _HANDLE, _HANDLE, _ADDRESS, c_size_t, c_uint32, _ERROR)
_COUNTED = ("Device", "Context", "CommandQueue", "Event", "Program", "Kernel")

SIGNATURES: dict[str, tuple[Any, ...]] = {
    **{f"cl{do}{kind}": (c_int32, _HANDLE) for do in ("Retain", "Release") for kind in _COUNTED},
    **{f"clGet{kind}Info": (c_int32, _HANDLE, *_ANSWER) for kind in ("Platform", *_COUNTED)},
    "clGetEventProfilingInfo": (c_int32, _HANDLE, *_ANSWER),
    "clGetProgramBuildInfo": (c_int32, _HANDLE, _HANDLE, *_ANSWER),
    "clGetKernelWorkGroupInfo": (c_int32, _HANDLE, _HANDLE, *_ANSWER),
    "clGetKernelArgInfo": (c_int32, _HANDLE, c_uint32, *_ANSWER),
    "clGetPlatformIDs": (c_int32, c_uint32, _ADDRESS, POINTER(c_uint32)),
    "clGetDeviceIDs": (c_int32, _HANDLE, c_uint64, c_uint32, _ADDRESS, POINTER(c_uint32)),
    "clGetExtensionFunctionAddressForPlatform": (_ADDRESS, _HANDLE, c_char_p),
    "clCreateContext": (_HANDLE, _ADDRESS, c_uint32, _ADDRESS, _ADDRESS, _ADDRESS, _ERROR),
    "clCreateCommandQueueWithProperties": (_HANDLE, _HANDLE, _HANDLE, _ADDRESS, _ERROR),
    "clCreateProgramWithIL": (_HANDLE, _HANDLE, c_char_p, c_size_t, _ERROR),
    "clCreateProgramWithSource": (_HANDLE, _HANDLE, c_uint32, _ADDRESS, _ADDRESS, _ERROR),
    "clBuildProgram": (c_int32, _HANDLE, c_uint32, _ADDRESS, c_char_p, _ADDRESS, _ADDRESS),
    "clCreateKernel": (_HANDLE, _HANDLE, c_char_p, _ERROR),
    "clSetKernelArg": (c_int32, _HANDLE, c_uint32, c_size_t, _ADDRESS),
    "clSetKernelArgSVMPointer": _SET_POINTER,
    "clSVMAlloc": (_ADDRESS, _HANDLE, c_uint64, c_size_t, c_uint32),
    "clSVMFree": (None, _HANDLE, _ADDRESS),
    "clEnqueueSVMMemcpy": _COPY,
    "clEnqueueSVMMemFill": _FILL,
    "clEnqueueSVMMigrateMem": (c_int32, _HANDLE, c_uint32, _ADDRESS, _ADDRESS, c_uint64, *_EVENTS),
    "clEnqueueNDRangeKernel": (
        c_int32, _HANDLE, _HANDLE, c_uint32, _ADDRESS, _ADDRESS, _ADDRESS, *_EVENTS,
    ),
    "clEnqueueMarkerWithWaitList": (c_int32, _HANDLE, *_EVENTS),
    "clEnqueueBarrierWithWaitList": (c_int32, _HANDLE, *_EVENTS),
    "clWaitForEvents": (c_int32, c_uint32, _ADDRESS),
    "clFlush": (c_int32, _HANDLE),
    "clFinish": (c_int32, _HANDLE),
}  # fmt: skip
"""Each function's result, and then its parameters."""

EXTENSIONS: dict[str, tuple[Any, ...]] = {
    "clHostMemAllocINTEL": (_ADDRESS, _HANDLE, _ADDRESS, c_size_t, c_uint32, _ERROR),
    "clDeviceMemAllocINTEL": _ALLOCATE_ON,
    "clSharedMemAllocINTEL": _ALLOCATE_ON,
    "clMemBlockingFreeINTEL": (c_int32, _HANDLE, _ADDRESS),
    "clGetMemAllocInfoINTEL": (c_int32, _HANDLE, _ADDRESS, *_ANSWER),
    "clSetKernelArgMemPointerINTEL": _SET_POINTER,
    "clEnqueueMemcpyINTEL": _COPY,
    "clEnqueueMemFillINTEL": _FILL,
}

NO_EVENTS = (0, 0, 0)


class _Functions:
    """Holds each function under its name, once the loader is loaded."""

    def __getattr__(self, name: str) -> Function:
        if name not in SIGNATURES:
            raise AttributeError(name)
        function = _bound(name, address_of(getattr(_loader(), name)), SIGNATURES[name])
        setattr(self, name, function)
        return function


cl = _Functions()


@functools.cache
def _loader() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(LOADER)
    except OSError as error:
        raise BackendUnavailableError(
            f"the OpenCL loader cannot be loaded ({error}): install it, such as the package "
            "ocl-icd-libopencl1, and a driver for your device"
        ) from None
    for name in SIGNATURES:
        if not hasattr(library, name):
            raise BackendUnavailableError(
                f"the OpenCL loader {LOADER} is too old, since it has no {name}: install one for "
                "OpenCL 2.1 or later"
            )
    return library


@functools.cache
def extension(platform: int, name: str) -> Function:
    """Give a function of an extension that a platform has."""
    address = cl.clGetExtensionFunctionAddressForPlatform(platform, name.encode())
    if not address:
        raise make_error(name, Status.INVALID_OPERATION)
    return _bound(name, address, EXTENSIONS[name])


def _bound(name: str, address: int, signature: tuple[Any, ...]) -> Function:
    function: Any = ctypes.CFUNCTYPE(*signature)(address)
    function.__name__ = name
    if signature[0] is c_int32:
        function.errcheck = _check
    return function  # type: ignore[no-any-return]


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _check(code: int, function: Any, arguments: object) -> None:
    if code:
        raise make_error(function.__name__, code)


def make_error(call: str, code: int) -> DriverError | OutOfMemoryError:
    """Give the exception for a function's status."""
    if code in (Status.MEM_OBJECT_ALLOCATION_FAILURE, Status.OUT_OF_HOST_MEMORY):
        return OutOfMemoryError(f"{call} failed with {_name_of(code)}")
    return DriverError(call, _name_of(code), code)


def failed_command(code: int) -> DriverError:
    """Give the exception for an event's negative state."""
    detail = "after a command has failed, OpenCL does not say what its context does: use a new one"
    return DriverError("a command", _name_of(code), code, detail, fatal=True)


def _name_of(code: int) -> str:
    return next((f"CL_{each.name}" for each in Status if each == code), f"status {code}")


def create(function: Function, *arguments: object) -> int:
    """Call a function that gives a handle or an address, and whose last parameter gets a status."""
    status = c_int32()
    handle = function(*arguments, status)
    _check(status.value, function, arguments)
    return handle or 0


def list_handles(function: Function, *arguments: object) -> list[int]:
    """Call a function once for a count, and again for that many handles."""
    count = c_uint32()
    function(*arguments, 0, None, count)
    found = (c_size_t * count.value)()
    if count.value:
        function(*arguments, count, found, None)
    return list(found)


def read_bytes(function: Function, *arguments: object) -> bytes:
    """Call one of the `clGet...Info` once for a size, and again for the answer."""
    size = c_size_t()
    function(*arguments, 0, None, size)
    answer = ctypes.create_string_buffer(size.value)
    if size.value:
        function(*arguments, size, answer, None)
    return answer.raw


def as_number(answer: bytes) -> int:
    return int.from_bytes(answer, sys.byteorder)


def as_words(answer: bytes) -> list[int]:
    """Read an array of handles or of sizes."""
    return memoryview(answer).cast("Q").tolist()


def as_text(answer: bytes) -> str:
    return answer.partition(b"\0")[0].decode(errors="replace").strip()


def read_number(function: Function, *arguments: object) -> int:
    return as_number(read_bytes(function, *arguments))


def read_words(function: Function, *arguments: object) -> list[int]:
    return as_words(read_bytes(function, *arguments))


def read_text(function: Function, *arguments: object) -> str:
    return as_text(read_bytes(function, *arguments))


def words(values: Sequence[int]) -> ctypes.Array[c_size_t]:
    return (c_size_t * len(values))(*values)
