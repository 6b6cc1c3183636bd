"""The driver API's calls and errors, through NVIDIA's bindings."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver

from crossqueue.plugin import (
    BackendUnavailableError,
    CompileError,
    DriverError,
    MemoryKind,
    NativeCalls,
    OutOfMemoryError,
    Parameter,
    loaded_libraries,
)
from crossqueue.plugin.streams import (
    Allocation,
    HandleKind,
    StreamApi,
    match_symbol,
)
from crossqueue_cuda.toolkit import version_text

NULL_STREAM = 0
LEGACY_STREAM = 1
PER_THREAD_STREAM = 2

_OLDEST_VERSION = 12040
_INSTALL_DRIVER = "install NVIDIA's driver, 550 or later"
_LOG_BYTES = 16384

_Result = driver.CUresult

_PointerAttributesFunction = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64
)
_ElapsedTimeFunction = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
_BUFFER_ID = (ctypes.c_int * 1)(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID)
_ALLOCATION = (ctypes.c_int * 5)(
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
)

# After one of these the driver refuses all further work. They are numbers, since older
# bindings lack some of the names: ECC and NVLink failures, a contained error, an illegal address,
# a timeout, an assertion, the other traps from 714 to 719, and a leak of tensor memory.
_STICKY = frozenset({214, 220, 226, 700, 702, 710, *range(714, 720), 721})

_BAD_CODE = frozenset(
    {
        _Result.CUDA_ERROR_INVALID_IMAGE,
        _Result.CUDA_ERROR_INVALID_PTX,
        _Result.CUDA_ERROR_INVALID_SOURCE,
        _Result.CUDA_ERROR_NO_BINARY_FOR_GPU,
        _Result.CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND,
        _Result.CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    }
)

_START_REMEDIES = {
    _Result.CUDA_ERROR_NO_DEVICE: "no NVIDIA GPU is visible: check nvidia-smi and "
    "CUDA_VISIBLE_DEVICES, and start a container with access to the GPU",
    _Result.CUDA_ERROR_NOT_INITIALIZED: "CUDA does not survive a fork: if the parent process used "
    "it, start this one with multiprocessing's 'spawn' method",
    _Result.CUDA_ERROR_STUB_LIBRARY: "libcuda.so.1 is the toolkit's stub: take its 'stubs' folder "
    "out of LD_LIBRARY_PATH",
    _Result.CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: "libcuda.so.1 and the kernel module differ in "
    "version: reboot, or install the driver again",
}

_NATIVE_NAMES = {
    "launch": "cuLaunchKernel",
    "copy": "cuMemcpyAsync",
    "fill8": "cuMemsetD8Async",
    "fill16": "cuMemsetD16Async",
    "fill32": "cuMemsetD32Async",
    "wait_for": "cuStreamWaitEvent",
    "record": "cuEventRecord",
    "query": "cuEventQuery",
    "is_capturing": "cuStreamIsCapturing",
    "get_current": "cuCtxGetCurrent",
    "set_current": "cuCtxSetCurrent",
    "exchange_mode": "cuThreadExchangeStreamCaptureMode",
}

_KINDS: dict[type, HandleKind] = {
    driver.CUdevice: "device",
    driver.CUcontext: "context",
    driver.CUstream: "stream",
    driver.CUevent: "event",
    driver.CUmodule: "module",
    driver.CUfunction: "function",
    driver.CUdeviceptr: "pointer",
}


def error(name: str, status: int) -> Exception:
    """Make the exception for a call that failed."""
    known, label = driver.cuGetErrorName(_as_result(status))
    if known != _Result.CUDA_SUCCESS or label is None:
        return DriverError(name, "an unknown error", int(status))
    detail = driver.cuGetErrorString(_as_result(status))[1].decode()
    if status == _Result.CUDA_ERROR_OUT_OF_MEMORY:
        return OutOfMemoryError(f"{name} failed with {label.decode()}: free some device memory")
    return DriverError(name, label.decode(), int(status), detail, fatal=status in _STICKY)


def _as_result(status: int) -> Any:
    try:
        return _Result(status)
    except ValueError:
        # The driver is newer than the bindings.
        return _Result.CUDA_ERROR_UNKNOWN


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a binding, and give its first result, if it has one."""
    status, *results = function(*arguments)
    if status:
        raise error(function.__name__, status)
    return results[0] if results else None


def parameter_place(function: int, index: int) -> tuple[int, int]:
    """Give the offset and the size of one of a kernel's parameters."""
    status, offset, size = driver.cuFuncGetParamInfo(function, index)
    if status:
        raise error("cuFuncGetParamInfo", status)
    return offset, size


def _start() -> int:
    """Initialise the driver, and give its version."""
    try:
        version = int(call(driver.cuDriverGetVersion))
    except RuntimeError as failure:
        raise BackendUnavailableError(
            f"NVIDIA's driver library, libcuda.so.1, did not load: {_INSTALL_DRIVER}"
        ) from failure
    if version < _OLDEST_VERSION:
        raise BackendUnavailableError(
            f"the driver is for {version_text(version)}, and {version_text(_OLDEST_VERSION)} is "
            f"needed: {_INSTALL_DRIVER}"
        )
    (status,) = driver.cuInit(0)
    if status:
        remedy = _START_REMEDIES.get(status, "check that nvidia-smi works")
        if len(copies := loaded_libraries("cuda")) > 1:
            remedy += (
                f". This process has more than one copy of the driver, "
                f"{' and '.join(copy.path for copy in copies)}, and only the first may start"
            )
        raise BackendUnavailableError(f"cuInit failed with {status.name}: {remedy}")
    return version


def _address(name: str) -> int:
    flags = driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    return int(call(driver.cuGetProcAddress, name.encode(), _OLDEST_VERSION, int(flags)))


def _named(stream: int) -> int:
    """An environment variable can make the bindings take 0 for the per-thread stream."""
    return stream or LEGACY_STREAM


class CudaApi(StreamApi):
    """A driver that has started."""

    backend = "cuda"
    default_streams = frozenset({NULL_STREAM, LEGACY_STREAM, PER_THREAD_STREAM})

    def __init__(self) -> None:
        self.version = _start()
        self._limit_lock = threading.Lock()
        addresses: dict[str, Any] = {field: _address(name) for field, name in _NATIVE_NAMES.items()}
        self.native_calls = NativeCalls(
            **addresses,
            relaxed_mode=int(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED),
            not_ready=int(_Result.CUDA_ERROR_NOT_READY),
            error=lambda field, status: error(_NATIVE_NAMES.get(field, field), status),
        )
        # The binding of this one says that all memory is on device 0 (seen in cuda-bindings 13.3).
        self._pointer_attributes = _PointerAttributesFunction(_address("cuPointerGetAttributes"))
        # CUDA 13's binding of this one needs driver 570.
        self._elapsed_time = _ElapsedTimeFunction(_address("cuEventElapsedTime"))

    def second_copy(self) -> str | None:
        copies = loaded_libraries("cuda")
        others = [copy.path for copy in copies if len(copies) > 1 and self._runs_apart(copy.path)]
        if not others:
            return None
        return (
            f"this process has a second copy of NVIDIA's driver, {' and '.join(others)}, which "
            "shares nothing with crossqueue's. To have only one, take libcuda out of the folders "
            "of the library that brings it"
        )

    def _runs_apart(self, path: str) -> bool:
        """Say whether a libcuda has a state of its own. That of WSL only forwards to another."""
        try:
            exchange = ctypes.CDLL(path, os.RTLD_NOLOAD).cuThreadExchangeStreamCaptureMode
        except (OSError, AttributeError):
            return False
        mark = int(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        earlier, mode = self.exchange_capture_mode(mark), ctypes.c_int(mark)
        try:
            # One that fails has not started, and so has made no handles.
            if exchange(ctypes.byref(mode)):
                return False
            seen = mode.value
            exchange(ctypes.byref(mode))
            return seen != mark
        finally:
            self.exchange_capture_mode(earlier)

    def device_of_context(self, context: int) -> int:
        """Give a context's device, or raise if the address is not a live context's."""
        # The driver checks the handle in this call. In the others it would follow it.
        call(driver.cuCtxGetApiVersion, context)
        call(driver.cuCtxPushCurrent, context)
        try:
            return int(call(driver.cuCtxGetDevice))
        finally:
            call(driver.cuCtxPopCurrent)

    def kind_of(self, source: object) -> HandleKind | None:
        return _KINDS.get(type(source))

    def get_current(self) -> int:
        return int(call(driver.cuCtxGetCurrent))

    def set_current(self, value: int) -> None:
        # This replaces the top of the thread's stack, and a null context pops it.
        call(driver.cuCtxSetCurrent, value)

    def exchange_capture_mode(self, mode: int) -> int:
        return int(call(driver.cuThreadExchangeStreamCaptureMode, driver.CUstreamCaptureMode(mode)))

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        if kind == "host":
            flags = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
            return int(call(driver.cuMemHostAlloc, nbytes, flags))
        if kind == "shared":
            attach = driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL
            return int(call(driver.cuMemAllocManaged, nbytes, int(attach)))
        return int(call(driver.cuMemAlloc, nbytes))

    def free(self, pointer: int, kind: MemoryKind) -> None:
        call(driver.cuMemFreeHost if kind == "host" else driver.cuMemFree, pointer)

    def _attributes(self, pointer: int, attributes: ctypes.Array[ctypes.c_int]) -> list[int]:
        count = len(attributes)
        values = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(values)
        places = (ctypes.c_void_p * count)(*range(first, first + ctypes.sizeof(values), 8))
        # Unlike its singular twin, this call answers with zeros for an address it does not know.
        status = self._pointer_attributes(count, attributes, places, pointer)
        if status:
            raise error("cuPointerGetAttributes", status)
        return list(values)

    def allocation_id(self, pointer: int) -> int:
        """Give the number that an allocation alone ever has, or 0 if there is none there."""
        return self._attributes(pointer, _BUFFER_ID)[0]

    def find_allocation(self, pointer: int) -> Allocation | None:
        place, managed, device, start, size = self._attributes(pointer, _ALLOCATION)
        if not place:
            return None
        kind: MemoryKind = "host" if place == driver.CUmemorytype.CU_MEMORYTYPE_HOST else "device"
        return Allocation("shared" if managed else kind, device, start + size if size else None)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        call(driver.cuMemcpyAsync, destination, source, nbytes, _named(stream))

    def fill(self, destination: int, value: int, width: int, count: int, stream: int) -> None:
        memset = {1: driver.cuMemsetD8Async, 2: driver.cuMemsetD16Async, 4: driver.cuMemsetD32Async}
        call(memset[width], destination, value, count, _named(stream))

    def create_stream(self) -> int:
        return int(call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def destroy_stream(self, stream: int) -> None:
        call(driver.cuStreamDestroy, stream)

    def wait_event(self, stream: int, event: int) -> None:
        call(driver.cuStreamWaitEvent, _named(stream), event, 0)

    def create_event(self, timing: bool) -> int:
        flags = driver.CUevent_flags
        chosen = flags.CU_EVENT_DEFAULT if timing else flags.CU_EVENT_DISABLE_TIMING
        return int(call(driver.cuEventCreate, int(chosen)))

    def destroy_event(self, event: int) -> None:
        call(driver.cuEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        call(driver.cuEventRecord, event, _named(stream))

    def query_event(self, event: int) -> bool:
        (status,) = driver.cuEventQuery(event)
        if status and status != _Result.CUDA_ERROR_NOT_READY:
            raise error("cuEventQuery", status)
        return not status

    def elapsed_milliseconds(self, start: int, end: int) -> float:
        milliseconds = ctypes.c_float()
        if status := self._elapsed_time(ctypes.byref(milliseconds), start, end):
            raise error("cuEventElapsedTime", status)
        return milliseconds.value

    def is_capturing(self, stream: int) -> bool:
        return bool(int(call(driver.cuStreamIsCapturing, _named(stream))))

    def begin_capture(self, stream: int) -> None:
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call(driver.cuStreamBeginCapture, stream, relaxed)

    def end_capture(self, stream: int) -> int:
        return int(call(driver.cuStreamEndCapture, stream))

    def instantiate_graph(self, graph: int) -> int:
        return int(call(driver.cuGraphInstantiate, graph, 0))

    def destroy_graph(self, graph: int) -> None:
        call(driver.cuGraphDestroy, graph)

    def launch_executable(self, executable: int, stream: int) -> None:
        call(driver.cuGraphLaunch, executable, _named(stream))

    def destroy_executable(self, executable: int) -> None:
        call(driver.cuGraphExecDestroy, executable)

    def load_module(self, image: bytes) -> int:
        log = bytearray(_LOG_BYTES)
        options = [
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        # The driver reads PTX up to a null.
        status, module = driver.cuModuleLoadDataEx(image + b"\0", 2, options, [log, len(log)])
        failure = error("cuModuleLoadDataEx", status) if status else None
        if status in _BAD_CODE:
            text = log.partition(b"\0")[0].decode(errors="replace")
            if status == _Result.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
                text += (
                    f"\nThe PTX is newer than this driver, which is for "
                    f"{version_text(self.version)}: build a cubin (-arch=sm_...), or update it"
                )
            raise CompileError(f"the code does not load: {failure}\n{text}".strip())
        if failure is not None:
            raise failure
        return int(module)

    def unload_module(self, module: int) -> None:
        call(driver.cuModuleUnload, module)

    def find_function(self, module: int, name: str) -> int | None:
        status, function = driver.cuModuleGetFunction(module, name.encode())
        if status == _Result.CUDA_ERROR_NOT_FOUND:
            symbol = match_symbol(name, self._symbols(module))
            return None if symbol is None else self.find_function(module, symbol)
        if status:
            raise error("cuModuleGetFunction", status)
        return int(function)

    def _symbols(self, module: int) -> list[str]:
        count = call(driver.cuModuleGetFunctionCount, module)
        functions = call(driver.cuModuleEnumerateFunctions, count, module) if count else []
        return [self.function_name(int(function)) for function in functions]

    def function_max_threads(self, function: int) -> int:
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        return int(call(driver.cuFuncGetAttribute, attribute, function))

    def function_local_bytes(self, function: int) -> int:
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return int(call(driver.cuFuncGetAttribute, attribute, function))

    def allow_local_bytes(self, function: int, nbytes: int) -> None:
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self._limit_lock:
            if call(driver.cuFuncGetAttribute, attribute, function) < nbytes:
                call(driver.cuFuncSetAttribute, function, attribute, nbytes)

    def function_name(self, function: int) -> str:
        return str(call(driver.cuFuncGetName, function).decode())

    def function_module(self, function: int) -> int:
        return int(call(driver.cuFuncGetModule, function))

    def function_parameters(self, function: int) -> Sequence[Parameter]:
        parameters: list[Parameter] = []
        try:
            while True:
                parameters.append(Parameter(*parameter_place(function, len(parameters))))
        except DriverError as failure:
            # The first index that is refused is the only sign of their number.
            if failure.code != _Result.CUDA_ERROR_INVALID_VALUE:
                raise
        return parameters
