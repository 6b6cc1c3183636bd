"""The two ways in which OpenCL gives memory an address: SVM, and Intel's USM."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from crossqueue.plugin import (
    ArgumentError,
    DriverError,
    MemoryKind,
    OutOfMemoryError,
    check_host_memory,
)
from crossqueue_opencl import api, header
from crossqueue_opencl.api import Function, cl

USM_EXTENSION = "cl_intel_unified_shared_memory"

_ALIGNMENT = 128
_USM_CAPABILITIES: dict[MemoryKind, int] = {
    "host": header.DEVICE_HOST_MEM_CAPABILITIES_INTEL,
    "device": header.DEVICE_DEVICE_MEM_CAPABILITIES_INTEL,
    "shared": header.DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL,
}
_USM_KINDS: dict[int, MemoryKind] = {
    header.MEM_TYPE_HOST_INTEL: "host",
    header.MEM_TYPE_DEVICE_INTEL: "device",
    header.MEM_TYPE_SHARED_INTEL: "shared",
}


class Memory(ABC):
    """One device's allocator, and the functions that take its addresses."""

    kinds: frozenset[MemoryKind]
    """Those that it allocates, and "pageable" if the device reaches all of the host's memory."""
    without_atomics: frozenset[MemoryKind] = frozenset()
    set_pointer: Function
    copy: Function
    fill: Function

    @abstractmethod
    def allocate(self, context: int, nbytes: int, kind: MemoryKind) -> int: ...

    @abstractmethod
    def free(self, context: int, address: int) -> None: ...

    @abstractmethod
    def classify(self, context: int, address: int, nbytes: int) -> MemoryKind:
        """Give the kind of memory that others allocated, if the device can reach all of it."""


def choose(platform: int, device: int, ask: Callable[[int], int], has_usm: bool) -> Memory | None:
    """Take SVM, which every binding has, unless only USM has memory that the host can reach."""
    svm = ask(header.DEVICE_SVM_CAPABILITIES)
    usm = None
    if has_usm and ask(_USM_CAPABILITIES["device"]) & header.UNIFIED_SHARED_MEMORY_ACCESS_INTEL:
        usm = Usm(platform, device, {kind: ask(what) for kind, what in _USM_CAPABILITIES.items()})
    if svm & header.DEVICE_SVM_FINE_GRAIN_BUFFER or (svm and usm is None):
        is_cpu = ask(header.DEVICE_TYPE) & header.DEVICE_TYPE_CPU
        return Svm(device, svm, usm, is_cpu=bool(is_cpu))
    return usm


class Svm(Memory):
    def __init__(self, device: int, capabilities: int, usm: Usm | None, *, is_cpu: bool) -> None:
        self._device = device
        self._usm = usm
        kinds: set[MemoryKind] = {"device"}
        if capabilities & header.DEVICE_SVM_FINE_GRAIN_BUFFER:
            kinds |= {"host", "shared"}
        if capabilities & header.DEVICE_SVM_FINE_GRAIN_SYSTEM and is_cpu:
            kinds.add("pageable")
        self.kinds = frozenset(kinds)
        self.set_pointer = cl.clSetKernelArgSVMPointer
        self.copy, self.fill = cl.clEnqueueSVMMemcpy, cl.clEnqueueSVMMemFill

    def allocate(self, context: int, nbytes: int, kind: MemoryKind) -> int:
        # The host may touch coarse-grained memory only while it is mapped.
        is_fine = kind != "device" or "pageable" in self.kinds
        flags = header.MEM_READ_WRITE | header.MEM_SVM_FINE_GRAIN_BUFFER * is_fine
        address: int | None = cl.clSVMAlloc(context, flags, nbytes, _ALIGNMENT)
        if not address:
            raise OutOfMemoryError(f"clSVMAlloc found no room for {nbytes:,} bytes: free some")
        return address

    def free(self, context: int, address: int) -> None:
        # Others may have transferred USM, which a driver need not free as SVM.
        if self._usm is not None and self._usm.kind_of(context, address):
            self._usm.free(context, address)
        else:
            cl.clSVMFree(context, address)

    def classify(self, context: int, address: int, nbytes: int) -> MemoryKind:
        if self._usm is not None and self._usm.kind_of(context, address):
            return self._usm.classify(context, address, nbytes)
        if "pageable" in self.kinds:
            check_host_memory(address, nbytes)
        elif not self._holds(context, address, nbytes):
            raise _unknown(address, nbytes, "SVM")
        return "device"

    def _holds(self, context: int, address: int, nbytes: int) -> bool:
        """Of all SVM's calls, only a migration must refuse a range that is in no allocation."""
        queue = api.create(cl.clCreateCommandQueueWithProperties, context, self._device, None)
        try:
            ranges = api.words([address]), api.words([nbytes])
            cl.clEnqueueSVMMigrateMem(queue, 1, *ranges, 0, *api.NO_EVENTS)
            cl.clFinish(queue)
        except DriverError:
            return False
        finally:
            cl.clReleaseCommandQueue(queue)
        return True


class Usm(Memory):
    def __init__(self, platform: int, device: int, capabilities: dict[MemoryKind, int]) -> None:
        self._platform, self._device = platform, device
        access = header.UNIFIED_SHARED_MEMORY_ACCESS_INTEL
        atomics = header.UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL
        self.kinds = frozenset(kind for kind, able in capabilities.items() if able & access)
        self.without_atomics = frozenset(x for x in self.kinds if not capabilities[x] & atomics)
        self.set_pointer = self._function("clSetKernelArgMemPointerINTEL")
        self.copy = self._function("clEnqueueMemcpyINTEL")
        self.fill = self._function("clEnqueueMemFillINTEL")

    def _function(self, name: str) -> Function:
        return api.extension(self._platform, name)

    def allocate(self, context: int, nbytes: int, kind: MemoryKind) -> int:
        function = self._function(f"cl{kind.title()}MemAllocINTEL")
        owner = (context,) if kind == "host" else (context, self._device)
        try:
            return api.create(function, *owner, None, nbytes, _ALIGNMENT)
        except DriverError as error:
            if error.code in (header.Status.OUT_OF_RESOURCES, header.Status.INVALID_BUFFER_SIZE):
                raise OutOfMemoryError(f"{error}, for {nbytes:,} bytes: free some") from error
            raise

    def free(self, context: int, address: int) -> None:
        # A library that the memory was lent to may still have commands on it.
        self._function("clMemBlockingFreeINTEL")(context, address)

    def _ask(self, context: int, address: int, what: int) -> int:
        return api.read_number(self._function("clGetMemAllocInfoINTEL"), context, address, what)

    def kind_of(self, context: int, address: int) -> MemoryKind | None:
        return _USM_KINDS.get(self._ask(context, address, header.MEM_ALLOC_TYPE_INTEL))

    def classify(self, context: int, address: int, nbytes: int) -> MemoryKind:
        kind = self.kind_of(context, address)
        if kind is None:
            raise _unknown(address, nbytes, "USM")
        owner = self._ask(context, address, header.MEM_ALLOC_DEVICE_INTEL)
        if kind != "host" and owner not in (0, self._device):
            raise ArgumentError(
                f"the {kind} memory at {address:#x} is another device's: use a queue on that device"
            )
        base = self._ask(context, address, header.MEM_ALLOC_BASE_PTR_INTEL)
        available = base + self._ask(context, address, header.MEM_ALLOC_SIZE_INTEL) - address
        if nbytes > available:
            raise ArgumentError(
                f"the array needs {nbytes:,} bytes at {address:#x}, but its allocation ends after "
                f"{available:,}: check the shape and the dtype"
            )
        return kind


def _unknown(address: int, nbytes: int, what: str) -> ArgumentError:
    return ArgumentError(
        f"the {nbytes:,} bytes at {address:#x} are in no {what} allocation of this OpenCL context: "
        "use a queue on the context that allocated them, and check the shape and the dtype"
    )
