"""All that a backend's author touches. A plugin imports nothing else of crossqueue.

The code generators are in `crossqueue.plugin.targets`, apart, since importing them loads LLVM.
Vendors' libraries come through `crossqueue.plugin.routines`.
"""

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.compiler.target import Code, Geometry, Resources, Target
from crossqueue.errors import (
    ArgumentError,
    BackendMismatchError,
    BackendUnavailableError,
    CompileError,
    DriverError,
    KernelError,
    OutOfMemoryError,
    UnsupportedError,
)
from crossqueue.plugin.discovery import register
from crossqueue.plugin.drivers import (
    ContextDriver,
    DeviceDriver,
    DeviceInfo,
    EventDriver,
    GraphDriver,
    KernelDriver,
    Launch,
    Location,
    MemoryKind,
    Parameter,
    PlatformDriver,
    ProgramDriver,
    QueueDriver,
    Relocation,
    Resource,
    check_local_bytes,
)
from crossqueue.plugin.hookspecs import API_VERSION, BackendInfo, Handle, InteropHandles, hookimpl
from crossqueue.plugin.kinds import HandleKinds
from crossqueue.plugin.native import RAN_INLINE, Call, NativeCalls, Operand
from crossqueue.plugin.process import check_host_memory, loaded_libraries, read_memory

__all__ = [
    "API_VERSION",
    "RAN_INLINE",
    "ArgumentError",
    "BackendInfo",
    "BackendMismatchError",
    "BackendUnavailableError",
    "Call",
    "Code",
    "CompileError",
    "CompiledKernel",
    "ContextDriver",
    "DeviceDriver",
    "DeviceInfo",
    "DriverError",
    "EventDriver",
    "Geometry",
    "GraphDriver",
    "Handle",
    "HandleKinds",
    "InteropHandles",
    "KernelDriver",
    "KernelError",
    "Launch",
    "Location",
    "MemoryKind",
    "NativeCalls",
    "Operand",
    "OutOfMemoryError",
    "Parameter",
    "PlatformDriver",
    "ProgramDriver",
    "QueueDriver",
    "Relocation",
    "Resource",
    "Resources",
    "Target",
    "UnsupportedError",
    "check_host_memory",
    "check_local_bytes",
    "hookimpl",
    "loaded_libraries",
    "read_memory",
    "register",
]
