"""SYCL's runtime model for Python: one kernel for CPUs and for NVIDIA, AMD and Intel GPUs.

The public interface is the names listed here, `crossqueue.plugin` and `crossqueue.testing`.
"""

from crossqueue.runtime import exiting as _exiting  # noqa: F401
from crossqueue.backends import Backend
from crossqueue.errors import ArgumentError, BackendMismatchError, BackendUnavailableError, CompileError, DependencyError, DriverError, Error, KernelError, OutOfMemoryError, SelectorError, UnsupportedError
from crossqueue.interop import build_program, get_native, has_native_event, make_array, make_buffer, make_context, make_device, make_event, make_kernel, make_platform, make_program, make_queue, queue_for, scoped_context
from crossqueue.language import Const, Kernel, NDRange, Reduction, asm, atomic_add, atomic_and, atomic_compare_exchange, atomic_exchange, atomic_max, atomic_min, atomic_or, atomic_xor, barrier, extern, func, group_broadcast, group_reduce, group_scan, kernel, local_array, private_array, random, subgroup_all, subgroup_any, subgroup_lane, subgroup_shuffle, subgroup_shuffle_down, subgroup_shuffle_up, subgroup_shuffle_xor, subgroup_size, target
from crossqueue.runtime.array import Array
from crossqueue.runtime.buffer import Accessor, Buffer
from crossqueue.runtime.context import Context
from crossqueue.runtime.device import Device, Platform
from crossqueue.runtime.event import Event
from crossqueue.runtime.graph import Graph
from crossqueue.runtime.offline import Compilation, compile, targets
from crossqueue.runtime.ownership import Ownership
from crossqueue.runtime.program import NativeKernel, Program
from crossqueue.runtime.queue import Queue
from crossqueue.runtime.selection import devices, platforms
from crossqueue.runtime.tasks import InteropHandle

__version__ = "0.1.0"

__all__ = ["Backend", "ArgumentError", "BackendMismatchError", "BackendUnavailableError", "CompileError", "DependencyError", "DriverError", "Error", "KernelError", "OutOfMemoryError", "SelectorError", "UnsupportedError", "build_program", "get_native", "has_native_event", "make_array", "make_buffer", "make_context", "make_device", "make_event", "make_kernel", "make_platform", "make_program", "make_queue", "queue_for", "scoped_context", "Const", "Kernel", "NDRange", "Reduction", "asm", "atomic_add", "atomic_and", "atomic_compare_exchange", "atomic_exchange", "atomic_max", "atomic_min", "atomic_or", "atomic_xor", "barrier", "extern", "func", "group_broadcast", "group_reduce", "group_scan", "kernel", "local_array", "private_array", "random", "subgroup_all", "subgroup_any", "subgroup_lane", "subgroup_shuffle", "subgroup_shuffle_down", "subgroup_shuffle_up", "subgroup_shuffle_xor", "subgroup_size", "target", "Array", "Accessor", "Buffer", "Context", "Device", "Platform", "Event", "Graph", "Compilation", "compile", "targets", "Ownership", "NativeKernel", "Program", "Queue", "devices", "platforms", "InteropHandle"]
