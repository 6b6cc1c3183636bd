"""The HIP runtime's calls and errors, through AMD's bindings."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

from rocm.bindings import hip

from crossqueue.plugin import (
    ArgumentError,
    BackendUnavailableError,
    CompileError,
    DriverError,
    MemoryKind,
    NativeCalls,
    OutOfMemoryError,
    loaded_libraries,
)
from crossqueue.plugin.streams import Allocation, HandleKind, StreamApi
from crossqueue_hip import rocm

NULL_STREAM = 0
LEGACY_STREAM = 1
PER_THREAD_STREAM = 2

GRID_LIMITS = (
    "HIP takes fewer than 2**32 work-items along each dimension, fewer than 2**31 groups along "
    "the last, and at most 65,536 groups along the others: put the long dimension last"
)

_OLDEST_MAJOR = 6
_LAUNCH_END = 3
_POLL_SECONDS = 0.0001
_ARENA_BYTES = 2**64 - 1

_Error = hip.hipError_t

# ROCm 6 goes on answering other calls after one of these.
_FATAL = frozenset(
    {
        _Error.hipErrorAssert,
        _Error.hipErrorECCNotCorrectable,
        _Error.hipErrorIllegalAddress,
        _Error.hipErrorLaunchTimeOut,
    }
)

_BAD_CODE = frozenset(
    {
        _Error.hipErrorInvalidImage,
        _Error.hipErrorInvalidKernelFile,
        _Error.hipErrorNoBinaryForGpu,
        _Error.hipErrorSharedObjectInitFailed,
        _Error.hipErrorSharedObjectSymbolNotFound,
    }
)

_NATIVE_NAMES = {
    "launch": "hipModuleLaunchKernel",
    "record": "hipEventRecord",
    "is_capturing": "hipStreamIsCapturing",
    "get_current": "hipGetDevice",
    "set_current": "hipSetDevice",
}

_KINDS: dict[type, HandleKind] = {
    hip.ihipCtx_t: "context",
    hip.ihipStream_t: "stream",
    hip.ihipEvent_t: "event",
    hip.ihipModule_t: "module",
    hip.ihipModuleSymbol_t: "function",
}

_MEMORY_KINDS: dict[Any, MemoryKind] = {
    hip.hipMemoryType.hipMemoryTypeDevice: "device",
    hip.hipMemoryType.hipMemoryTypeHost: "host",
    hip.hipMemoryType.hipMemoryTypeManaged: "shared",
}


def error(name: str, status: int) -> Exception:
    """Make the exception for a call that failed."""
    # Keep our failure from a library that checks the thread's last error, as PyTorch does.
    hip.hipGetLastError()
    # After a fault, ROCm 7 fails every call, with a status that may also have a harmless meaning.
    fatal = status in _FATAL or bool(hip.hipGetDevice()[0])
    try:
        known = _Error(status)
    except ValueError:
        return DriverError(name, "an unknown error", status, fatal=fatal)
    if not fatal and known == _Error.hipErrorOutOfMemory:
        return OutOfMemoryError(f"{name} failed with {known.name}: free some device memory")
    if name == _NATIVE_NAMES["launch"] and known == _Error.hipErrorInvalidConfiguration:
        return ArgumentError(f"the range is too large: {GRID_LIMITS}")
    detail = str(hip.hipGetErrorString(known)[1])
    return DriverError(name, known.name, int(status), detail, fatal=fatal)


def _tolerate(name: str, status: int) -> Exception:
    """Take a failure for a call's answer, unless the device has faulted."""
    failure = error(name, status)
    if isinstance(failure, DriverError) and failure.fatal:
        raise failure
    return failure


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a binding, and give its first result, if it has one."""
    status, *results = function(*arguments)
    if status:
        raise error(function.__name__, status)
    return results[0] if results else None


def _load() -> ctypes.CDLL:
    try:
        return rocm.bind(hip, rocm.RUNTIME)
    except OSError as failure:
        raise BackendUnavailableError(
            f"AMD's HIP runtime did not load ({failure}): {rocm.INSTALL}"
        ) from failure


def _start() -> str:
    """Initialise the runtime, and give its version."""
    _, version = hip.hipRuntimeGetVersion()
    major, minor = divmod(version // 100_000, 100)
    if major < _OLDEST_MAJOR:
        raise BackendUnavailableError(f"HIP {major}.{minor} is too old: {rocm.INSTALL}")
    status, count = hip.hipGetDeviceCount()
    if status or count == 0:
        raise BackendUnavailableError(
            f"no AMD GPU is visible ({status.name}): check that rocminfo lists it, that this user "
            "may open /dev/kfd, and that none of ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and "
            "CUDA_VISIBLE_DEVICES hides it"
        )
    return f"HIP {major}.{minor}"


class HipApi(StreamApi):
    """A runtime that has started. What is current on a thread is a device's ordinal."""

    backend = "hip"
    default_streams = frozenset({NULL_STREAM, LEGACY_STREAM, PER_THREAD_STREAM})

    def __init__(self) -> None:
        self._library = _load()
        self.version = _start()
        addresses: dict[str, Any] = {
            field: self._address(name) for field, name in _NATIVE_NAMES.items()
        }
        self.native_calls = NativeCalls(
            **addresses,
            query=0,  # See `query_event`.
            not_ready=int(_Error.hipErrorNotReady),
            launch_end=_LAUNCH_END,
            error=lambda field, status: error(_NATIVE_NAMES.get(field, field), status),
        )

    def _address(self, name: str) -> int:
        return ctypes.cast(self._library[name], ctypes.c_void_p).value or 0

    def _call(self, name: str, *arguments: object) -> None:
        """Make a call that AMD's bindings get wrong."""
        if status := getattr(self._library, name)(*arguments):
            raise error(name, status)

    def second_copy(self) -> str | None:
        copies = loaded_libraries(rocm.RUNTIME)
        if len(copies) < 2:
            return None
        address = self._address("hipGetDevice")
        ours = [copy.path for copy in copies if address in copy.code]
        others = [copy.path for copy in copies if copy.path not in ours]
        return (
            f"this process has a second copy of the HIP runtime, {' and '.join(others)}, which "
            f"shares nothing with crossqueue's, {''.join(ours)}. To have only one, import the "
            "library that brings it before the first use of crossqueue or of rocm.bindings"
        )

    def find_stream(self, stream: int) -> int | None:
        """Give the device of a stream, or None for any other address, which HIP does not follow."""
        status, device = hip.hipStreamGetDevice(stream)
        if status:
            _tolerate("hipStreamGetDevice", status)
            return None
        return int(device)

    def kind_of(self, source: object) -> HandleKind | None:
        return _KINDS.get(type(source))

    def get_current(self) -> int:
        return int(call(hip.hipGetDevice))

    def set_current(self, value: int) -> None:
        call(hip.hipSetDevice, value)

    def exchange_capture_mode(self, mode: int) -> int:
        # AMD's binding takes this argument for an output only.
        swapped = ctypes.c_int(mode)
        self._call("hipThreadExchangeStreamCaptureMode", ctypes.byref(swapped))
        return swapped.value

    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        if kind == "host":
            flags = hip.hipHostMallocPortable | hip.hipHostMallocMapped
            pointer = call(hip.hipHostMalloc, nbytes, flags)
        elif kind == "shared":
            # Where the kernel's driver cannot migrate pages, this is pinned host memory.
            pointer = call(hip.hipMallocManaged, nbytes, hip.hipMemAttachGlobal)
        else:
            pointer = call(hip.hipMalloc, nbytes)
        return int(pointer)

    def free(self, pointer: int, kind: MemoryKind) -> None:
        call(hip.hipHostFree if kind == "host" else hip.hipFree, pointer)

    def find_allocation(self, pointer: int) -> Allocation | None:
        # An unknown address is an error in ROCm 6.0, and "unregistered" later.
        status, found = hip.hipPointerGetAttributes(pointer)
        kind = None if status else _MEMORY_KINDS.get(found.type)
        if status:
            _tolerate("hipPointerGetAttributes", status)
        if kind is None:
            return None
        status, start, size = hip.hipMemGetAddressRange(pointer)
        if status:
            _tolerate("hipMemGetAddressRange", status)
        elif size == _ARENA_BYTES:
            # HIP did not allocate this, but the HSA runtime beneath it knows it. Two copies of HIP
            # may share that one, and still order nothing between their streams.
            return None if self.second_copy() else Allocation(kind, found.device, None)
        # Registered host memory has a size but no start.
        end = None if status or start is None else int(start) + size
        return Allocation(kind, found.device, end)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        direction = hip.hipMemcpyKind.hipMemcpyDefault
        call(hip.hipMemcpyAsync, destination, source, nbytes, direction, stream)

    def fill(self, destination: int, value: int, width: int, count: int, stream: int) -> None:
        if width == 4:
            call(hip.hipMemsetD32Async, destination, ctypes.c_int32(value).value, count, stream)
        else:
            memset = hip.hipMemsetD16Async if width == 2 else hip.hipMemsetD8Async
            call(memset, destination, value, count, stream)

    def create_stream(self) -> int:
        return int(call(hip.hipStreamCreateWithFlags, hip.hipStreamNonBlocking))

    def destroy_stream(self, stream: int) -> None:
        call(hip.hipStreamDestroy, stream)

    def wait_event(self, stream: int, event: int) -> None:
        (status,) = hip.hipStreamWaitEvent(stream, event, 0)
        if status == _Error.hipErrorStreamCaptureIsolation:
            # ROCm 6 refuses an event whose stream has begun a capture since it was recorded.
            _tolerate("hipStreamWaitEvent", status)
            while not self.query_event(event):
                time.sleep(_POLL_SECONDS)
        elif status:
            raise error("hipStreamWaitEvent", status)

    def create_event(self, timing: bool) -> int:
        # `query_event` needs every event to tell the time.
        return int(call(hip.hipEventCreateWithFlags, hip.hipEventDefault))

    def destroy_event(self, event: int) -> None:
        call(hip.hipEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        call(hip.hipEventRecord, event, stream)

    def query_event(self, event: int) -> bool:
        # hipEventQuery ruins a capture that the event's stream has begun since it was recorded,
        # and follows that stream even after its destruction. Asking for the time does neither,
        # but is refused for somebody's event that keeps no time.
        status, _ = hip.hipEventElapsedTime(event, event)
        if status == _Error.hipErrorInvalidHandle:
            _tolerate("hipEventElapsedTime", status)
            (status,) = hip.hipEventQuery(event)
        if status == _Error.hipErrorNotReady:
            return False
        if status:
            raise error("hipEventQuery", status)
        return True

    def elapsed_milliseconds(self, start: int, end: int) -> float:
        return float(call(hip.hipEventElapsedTime, start, end))

    def is_capturing(self, stream: int) -> bool:
        # Where this fails, AMD's binding makes an enum of the output that was never written.
        state = ctypes.c_int()
        self._call("hipStreamIsCapturing", ctypes.c_void_p(stream), ctypes.byref(state))
        return bool(state.value)

    def begin_capture(self, stream: int) -> None:
        relaxed = hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
        call(hip.hipStreamBeginCapture, stream, relaxed)

    def end_capture(self, stream: int) -> int:
        status, graph = hip.hipStreamEndCapture(stream)
        if status == _Error.hipErrorStreamCaptureInvalidated and self.is_capturing(stream):
            # ROCm 6 leaves the stream in its ruined capture, until another one ends well.
            self.begin_capture(stream)
            self.destroy_graph(call(hip.hipStreamEndCapture, stream))
        if status:
            raise error("hipStreamEndCapture", status)
        return int(graph)

    def instantiate_graph(self, graph: int) -> int:
        return int(call(hip.hipGraphInstantiateWithFlags, graph, 0))

    def destroy_graph(self, graph: int) -> None:
        call(hip.hipGraphDestroy, graph)

    def launch_executable(self, executable: int, stream: int) -> None:
        call(hip.hipGraphLaunch, executable, stream)

    def destroy_executable(self, executable: int) -> None:
        call(hip.hipGraphExecDestroy, executable)

    def load_module(self, image: bytes) -> int:
        status, module = hip.hipModuleLoadData(image)
        if not status:
            return int(module)
        failure = _tolerate("hipModuleLoadData", status)
        if status in _BAD_CODE:
            raise CompileError(
                f"the code does not load: {failure}. AMD_LOG_LEVEL=1 makes HIP print the cause"
            )
        raise failure

    def unload_module(self, module: int) -> None:
        call(hip.hipModuleUnload, module)

    def find_function(self, module: int, name: str) -> int | None:
        status, function = hip.hipModuleGetFunction(module, name.encode())
        if status == _Error.hipErrorNotFound:
            _tolerate("hipModuleGetFunction", status)
            return None
        if status:
            raise error("hipModuleGetFunction", status)
        return int(function)

    def function_max_threads(self, function: int) -> int:
        attribute = hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        return int(call(hip.hipFuncGetAttribute, attribute, function))

    def function_local_bytes(self, function: int) -> int:
        attribute = hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return int(call(hip.hipFuncGetAttribute, attribute, function))

    def function_name(self, function: int) -> str:
        return str(call(hip.hipKernelNameRef, function) or "")
