"""The hooks of a backend plugin.

A plugin is a module or an object, named in the entry-point group `crossqueue` by its backend's
name. Each call goes to that one plugin. An implementation may leave out arguments that it does
not need. Only `describe_backend` and `get_platforms` are required: without one of the others, its
feature raises `UnsupportedError`, or for `get_routines` has a default.

A `make_*` hook wraps a handle that somebody else made, and takes no ownership: the core decides
that, and says so in `Resource.release`. The handle is a `Handle`. The hook must raise
`ArgumentError` for a handle that is null, of another kind or not the given context's, and for
memory that the driver does not know.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import pluggy

if TYPE_CHECKING:
    from crossqueue.compiler.target import Target
    from crossqueue.plugin.drivers import (
        ContextDriver,
        DeviceDriver,
        EventDriver,
        KernelDriver,
        MemoryKind,
        PlatformDriver,
        ProgramDriver,
        QueueDriver,
        Resource,
    )
    from crossqueue.plugin.routines import HostRoutine, Routine

API_VERSION = 1

hookimpl = pluggy.HookimplMarker("crossqueue")
_hookspec = pluggy.HookspecMarker("crossqueue")


@dataclass(frozen=True, kw_only=True)
class BackendInfo:
    """What the core knows of a backend before it touches a driver.

    name: that of the plugin's entry point.
    api_version: the number that `API_VERSION` had when the plugin was written, as a literal.
    description: one line on what it drives.
    survives_fork: a forked child can go on with new queues and events, and the old memory and code.
    context_handles: with "per_device", `get_native(context)` gives a list.
    stream_protocol: a method by which others' objects give `(0, handle)` for a queue, and ours do
        too.
    array_protocol: an attribute that describes device memory in the format of the CUDA array
        interface.
    handle_attributes: where the objects of the driver's usual Python binding keep the handles that
        they own. Such an object serves as a handle, but cannot be transferred.
    generic: it drives many vendors' devices, so their own backends go first in the default choice.
    lacks: features whose conformance tests are to be reported as declared gaps.
    """

    name: str
    api_version: int
    description: str = ""
    survives_fork: bool = False
    context_handles: Literal["one", "per_device"] = "one"
    stream_protocol: str | None = None
    array_protocol: str | None = None
    handle_attributes: tuple[str, ...] = ()
    generic: bool = False
    lacks: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Handle:
    """A native handle as the user gave it.

    value: its number.
    source: the user's own object, whose type may tell the handle's kind.
    """

    value: int
    source: object


@dataclass(frozen=True, kw_only=True)
class InteropHandles:
    """The native `queue`, `device` and `context` that a task is lent."""

    queue: int
    device: int
    context: int


@_hookspec
def describe_backend() -> BackendInfo:
    """Describe the backend, without loading a vendor's library."""
    raise NotImplementedError


@_hookspec
def get_platforms() -> Sequence[PlatformDriver]:
    """Find the drivers, or raise `BackendUnavailableError` with the cause and the remedy."""
    raise NotImplementedError


@_hookspec
def get_target(arch: str | None) -> Target:
    """Give a code generator, with no device present. None asks for a usual architecture."""
    raise NotImplementedError


@_hookspec
def make_platform(handle: Handle) -> PlatformDriver:
    """Give the platform with this handle. The core maps it to the listed one, if there is one."""
    raise NotImplementedError


@_hookspec
def make_device(handle: Handle, platform: PlatformDriver | None) -> DeviceDriver:
    """Give the device with this handle. The core maps it to the listed one, if there is one."""
    raise NotImplementedError


@_hookspec
def make_context(handle: Handle, devices: Sequence[DeviceDriver] | None) -> Sequence[ContextDriver]:
    """Wrap a context, with a driver for each of its devices.

    Here and in the hooks below, a device's default context is the very object that
    `default_context()` gives.
    """
    raise NotImplementedError


@_hookspec
def make_queue(
    handle: Handle, context: ContextDriver | None, device: DeviceDriver | None
) -> QueueDriver:
    """Wrap a queue, cheaply. Without a `context`, find the queue's own.

    `context` is the driver for `device`. With no `device` it is that of the context's first
    device, and the result may be on a new driver for another device of the same native context.
    DLPack's `stream` numbers arrive here too, when arrays are exchanged.
    """
    raise NotImplementedError


@_hookspec
def make_event(handle: Handle, context: ContextDriver | None) -> EventDriver:
    """Wrap an event, which the core will query and wait for, but never record."""
    raise NotImplementedError


@_hookspec
def make_program(handle: Handle, context: ContextDriver | None) -> ProgramDriver:
    """Wrap a loaded module."""
    raise NotImplementedError


@_hookspec
def make_kernel(handle: Handle, program: ProgramDriver) -> KernelDriver:
    """Wrap a function of a module."""
    raise NotImplementedError


@_hookspec
def make_memory(handle: Handle, nbytes: int, context: ContextDriver) -> MemoryKind:
    """Check that the context's device can reach `nbytes` at a handle, and give their kind.

    Memory that is transferred goes to `ContextDriver.free` with that kind in the end.
    """
    raise NotImplementedError


@_hookspec
def get_native(driver: PlatformDriver | DeviceDriver | Resource) -> int:
    """Give the handle that users see, which may be of a subclass of int that tells its kind."""
    raise NotImplementedError


@_hookspec
def make_interop_handle(queue: QueueDriver) -> InteropHandles:
    """Give the handles for a task that is about to use this queue."""
    raise NotImplementedError


@_hookspec
def get_routines(context: ContextDriver) -> Mapping[str, Routine | HostRoutine]:
    """Give any of the routines that `crossqueue.plugin.routines` names. The core asks once.

    A library's handles belong to the context's driver, whose `release` destroys them.
    """
    raise NotImplementedError
