"""To and from the vendors' own handles."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from crossqueue import forks
from crossqueue.backends import Backend
from crossqueue.dtypes import as_array_dtype
from crossqueue.errors import ArgumentError, BackendMismatchError, UnsupportedError, one_of_type
from crossqueue.plugin.drivers import ContextDriver
from crossqueue.plugin.hookspecs import Handle
from crossqueue.runtime._native import State, Storage
from crossqueue.runtime.api import export, leases
from crossqueue.runtime.api.array import Array, checked_shape
from crossqueue.runtime.api.buffer import Buffer
from crossqueue.runtime.api.platform import (
    AsyncHandler,
    Context,
    Device,
    Platform,
    checked_devices,
    checked_handler,
    chosen_device,
    context_of,
    device_of,
    platform_of,
)
from crossqueue.runtime.api.program import Function, Module, NativeKernel, Program
from crossqueue.runtime.api.queue import Queue, queue_over
from crossqueue.runtime.commands.plan import SNAPSHOT
from crossqueue.runtime.resources import native_queue, pool
from crossqueue.runtime.resources.buffer_state import BufferState
from crossqueue.runtime.resources.device_context import (
    DeviceContext,
    device_context_of,
)
from crossqueue.runtime.resources.inventory import Inventory, inventory
from crossqueue.runtime.scheduling import waiting
from crossqueue.runtime.scheduling.event import Event, ForeignEvent
from crossqueue.runtime.scheduling.host_access import pending_for_host
from crossqueue.runtime.support import ownership
from crossqueue.runtime.support.ownership import Key, OwnedHandle, Ownership, already_owned

_shown_events: weakref.WeakValueDictionary[tuple[str, int], Event] = weakref.WeakValueDictionary()


def get_native(obj: object, backend: str | None = None) -> Any:
    """Give the vendor's handle for a crossqueue object. Ownership does not change.

    >>> queue = Queue()
    >>> make_queue(queue.backend, get_native(queue), context=queue.context) == queue
    True
    """
    owner = _backend_of(obj)
    if backend is not None and Backend(backend) != owner:
        raise BackendMismatchError(f"{obj!r} is of the {owner} backend, not of {Backend(backend)}")
    plugin = inventory(owner).plugin

    def shown(driver: Any) -> int:
        hooked = plugin.has("get_native")
        return plugin.call("get_native", driver=driver) if hooked else driver.handle  # type: ignore[no-any-return]

    match obj:
        case Platform() | Device():
            return shown(obj._record.driver)
        case Context():
            handles = [shown(device_context.driver) for device_context in obj._device_contexts]
            return handles if plugin.info.context_handles == "per_device" else handles[0]
        case Queue():
            return shown(obj._exposed_queue().driver)
        case Event():
            driver = obj._native()
            if driver is None:
                raise UnsupportedError(
                    "a host task or a recorded command has no native event: "
                    "use queue.marker(depends_on=[event])"
                )
            _shown_events[owner, driver.handle] = obj
            return shown(driver)
        case Program() | NativeKernel():
            return shown(obj._first.driver)
    assert isinstance(obj, Array)
    if obj._is_snapshot:
        raise ArgumentError(f"the address would be that of {SNAPSHOT}")
    export.wait_for_last_owner(obj)
    for submission in pending_for_host(obj, writes=False)[0]:
        waiting.wait_until_issued(submission)
    pool.note_export(obj._storage)
    return obj._storage.handle + obj._offset


def has_native_event(event: Event, backend: str | None = None) -> bool:
    """Say whether `get_native(event, backend)` has a handle to give.

    >>> has_native_event(Queue().host_task(lambda: None))
    False
    """
    _expect(event, Event, "event")
    if backend is not None and Backend(backend) != event.backend:
        return False
    return not event._on_host and event._submission.state != State.RECORDED


def make_platform(backend: str, handle: Any) -> Platform:
    """Give the platform with a native handle."""
    found, given = _parse(backend, handle)
    return platform_of(found.platform(found.plugin.call("make_platform", handle=given)))


def make_device(backend: str, handle: Any, *, platform: Platform | None = None) -> Device:
    """Give the device with a native handle: the very one that `devices()` lists, if it does."""
    found, given = _parse(backend, handle)
    _expect_of(found, platform, Platform, "platform")
    driver = found.plugin.call(
        "make_device", handle=given, platform=platform and platform._record.driver
    )
    return device_of(found.find_device(driver))


def make_context(
    backend: str,
    handle: Any,
    *,
    devices: Iterable[Device] | None = None,
    async_handler: AsyncHandler | None = None,
    ownership: str = "keep",
    owner: object = None,
) -> Context:
    """Wrap a native context, or a list of them as `get_native` gives, one for each device."""
    mode, handler = Ownership(ownership), checked_handler(async_handler)
    handles = handle if isinstance(handle, list) else [handle]
    parsed = [_parse(backend, one, mode) for one in handles]
    if not parsed:
        raise ArgumentError("the list of context handles is empty")
    found = parsed[0][0]
    chosen = None if devices is None else checked_devices(devices)
    _expect_of(found, chosen and chosen[0], Device, "devices")
    device_contexts: list[DeviceContext] = []
    for index, (_, given) in enumerate(parsed):
        own = chosen if chosen is None or len(parsed) == 1 else chosen[index : index + 1]
        drivers = None if own is None else [device._record.driver for device in own]
        made = found.plugin.call("make_context", handle=given, devices=drivers)
        wrapped = [_device_context_for(found, driver) for driver in made]
        first = wrapped[0].handle
        (first.parent or first).adopt(mode, owner)
        device_contexts += wrapped
    return Context._over(device_contexts, handler)


def make_queue(
    backend: str,
    handle: Any,
    *,
    context: Context | None = None,
    device: Device | None = None,
    async_handler: AsyncHandler | None = None,
    ownership: str = "keep",
    owner: object = None,
) -> Queue:
    """Wrap a native in-order queue, such as a stream.

    >>> q = make_queue("cuda", torch.cuda.current_stream())  # doctest: +SKIP
    """
    mode = Ownership(ownership)
    checked_handler(async_handler)  # A call that is refused must not have taken the handle.
    found, given = _parse(backend, handle, mode, stream=True)
    # An object with the protocol vouches for its stream, so a known one needs no second look.
    plain = mode is Ownership.KEEP and context is None and device is None and owner is None
    native = native_queue.named_queue(found.backend, given.value) if plain else None
    if native is not None and type(handle) in native.sources and _has_protocol(found, handle):
        return queue_over(native, context_of(native.context), async_handler)
    device = None if device is None else chosen_device(device)
    _expect_of(found, device, Device, "device")
    known = _context_driver(found, context, device)
    driver = found.plugin.call(
        "make_queue", handle=given, context=known, device=device and device._record.driver
    )
    device_context = _device_context_for(found, driver.context, context)
    native = native_queue.borrow(device_context, driver)
    native.handle.adopt(mode, owner)
    if not isinstance(handle, int | Queue):
        native.sources.setdefault(type(handle), handle)
    native_queue.remember(native, given.value)
    return queue_over(native, context or context_of(device_context), async_handler)


def make_event(
    backend: str,
    handle: Any,
    *,
    context: Context | None = None,
    ownership: str = "keep",
    owner: object = None,
) -> Event:
    """Wrap a native event, for `depends_on` on any queue."""
    mode = Ownership(ownership)
    found, given = _parse(backend, handle, mode)
    key = Key(found.backend, "event", given.value)
    known = _context_driver(found, context)
    own = _shown_events.get((found.backend, given.value))
    if own is not None and not isinstance(own, ForeignEvent) and mode is Ownership.KEEP:
        return own
    _refuse_second_transfer(key, mode)
    driver = found.plugin.call("make_event", handle=given, context=known)
    device_context = _device_context_for(found, driver.context, context)
    # The handle of one of our own may have changed since it was made.
    if mode is Ownership.TRANSFER and any(own.handle == key.value for own in device_context.events):
        driver.release(False)
        raise already_owned(key)
    owned = _adopt(key, driver.release, device_context.handle, mode, owner, handle)
    return ForeignEvent._over(device_context, driver, owned)


def make_program(
    backend: str,
    handle: Any,
    *,
    context: Context | None = None,
    ownership: str = "keep",
    owner: object = None,
) -> Program:
    """Wrap a loaded module."""
    mode = Ownership(ownership)
    found, given = _parse(backend, handle, mode)
    key = Key(found.backend, "program", given.value)
    _refuse_second_transfer(key, mode)
    known = _context_driver(found, context)
    driver = found.plugin.call("make_program", handle=given, context=known)
    device_context = _device_context_for(found, driver.context, context)
    context = context or context_of(device_context)
    module = Module(driver, _adopt(key, driver.release, device_context.handle, mode, owner, handle))
    sharing = [
        each
        for each in context._device_contexts
        if each.driver.handle == device_context.driver.handle
    ]
    return Program(context, dict.fromkeys(sharing, module))


def make_kernel(
    backend: str, handle: Any, *, program: Program, ownership: str = "keep", owner: object = None
) -> NativeKernel:
    """Wrap a function of a loaded module."""
    mode = Ownership(ownership)
    found, given = _parse(backend, handle, mode)
    _expect(program, Program, "program")
    _expect_of(found, program, Program, "program")
    key = Key(found.backend, "kernel", given.value)
    _refuse_second_transfer(key, mode)
    module = program._first
    driver = found.plugin.call("make_kernel", handle=given, program=module.driver)
    function = Function(driver, _adopt(key, driver.release, module.handle, mode, owner, handle))
    device_contexts = [
        device_context for device_context, each in program._modules.items() if each is module
    ]
    return NativeKernel(program, dict.fromkeys(device_contexts, function))


def make_array(
    backend: str,
    pointer: Any,
    shape: Any,
    dtype: Any,
    *,
    queue: Queue,
    ownership: str = "keep",
    owner: object = None,
) -> Array:
    """See memory that others allocated as an array in C order, after the queue's work so far."""
    mode = Ownership(ownership)
    found, given = _parse(backend, pointer, mode)
    _expect(queue, Queue, "queue")
    _expect_of(found, queue, Queue, "queue")
    dtype = as_array_dtype(dtype)
    extents, nbytes = checked_shape(shape, dtype.itemsize)
    if given.value == 0:
        raise ArgumentError("the pointer is null")
    device_context = queue._device_context
    key = Key(found.backend, "memory", given.value)
    _refuse_second_transfer(key, mode)
    kind = found.plugin.call(
        "make_memory", handle=given, nbytes=nbytes, context=device_context.driver
    )
    born = queue.marker()._submission
    storage = Storage(given.value, "device" if kind == "pageable" else kind, device_context, None)
    array = Array._over(storage, 0, extents, None, dtype)
    # Last, since a call that is refused must not have taken the memory.
    release = functools.partial(pool.free, device_context.driver, given.value, kind)
    if isinstance(owner, Array):
        pool.note_export(owner._storage)
    storage.owner = _adopt(key, release, device_context.handle, mode, owner, pointer)
    storage.produced_by = None if born.state == State.RECORDED else born
    storage.queue = queue
    return array


def make_buffer(
    backend: str,
    pointer: Any,
    shape: Any,
    dtype: Any,
    *,
    queue: Queue,
    ownership: str = "keep",
    owner: object = None,
) -> Buffer:
    """Make a buffer over memory that others allocated. Closing it writes the data back there."""
    array = make_array(
        backend, pointer, shape, dtype, queue=queue, ownership=ownership, owner=owner
    )
    leases.settle_others(array)
    home = array._storage
    if queue._device_context.pageable:
        home = Storage(home.handle, "pageable", None, home)
    state = BufferState(array.nbytes, home)
    state.produced_by = array._storage.produced_by
    return leases.leased(Buffer._over(state, 0, array.shape, None, array.dtype), array)


def build_program(
    context: Context,
    code: str | bytes | os.PathLike[str],
    *,
    language: str | None = None,
    options: Sequence[str] = (),
) -> Program:
    """Build or load native code, given as text, as bytes or by a `Path`, for a context's devices.

    >>> program = build_program(q.context, Path("scale.cu"))  # doctest: +SKIP
    """
    _expect(context, Context, "context")
    if isinstance(code, os.PathLike):
        try:
            with open(code, "rb") as file:
                code = file.read()
        except OSError as error:
            raise ArgumentError(f"cannot read the program: {error}") from error
    if not isinstance(code, str | bytes | bytearray | memoryview):
        raise ArgumentError(f"code is text, bytes or a Path, not {one_of_type(code)}")
    image = code.encode() if isinstance(code, str) else bytes(code)
    flags = options.split() if isinstance(options, str) else [str(option) for option in options]
    name = None if language is None else str(language).strip().lower()
    modules = {}
    for device_context in context._device_contexts:
        device_context.check()
        with forks.postponed():
            driver = device_context.driver.build(image, name, flags)
        key = Key(context.backend, "program", driver.handle)
        modules[device_context] = Module(
            driver, OwnedHandle(key, driver.release, parent=device_context.handle)
        )
    return Program(context, modules)


@contextlib.contextmanager
def scoped_context(obj: Queue | Device | Context) -> Iterator[None]:
    """Make an object's native context current on this thread for a `with` block.

    >>> with scoped_context(Queue()):
    ...     pass  # A vendor's library would create its handle here.
    """
    match obj:
        case Queue():
            device_context = obj._device_context
        case Device():
            device_context = obj.default_context._device_contexts[0]
        case Context():
            device_context = obj._device_contexts[0]
        case _:
            raise ArgumentError(f"scoped_context takes a Queue, a Device or a Context, not {obj!r}")
    device_context.check()
    with device_context.driver.current():
        yield


def _backend_of(obj: object) -> Backend:
    if isinstance(obj, Array):
        return obj.device.backend
    if isinstance(obj, Platform | Device | Context | Queue | Event | Program | NativeKernel):
        return obj.backend
    remedy = (
        "use ih.get_native_mem() in a native command"
        if isinstance(obj, Buffer)
        else "give a platform, device, context, queue, event, program, native kernel or array"
    )
    raise ArgumentError(f"{one_of_type(obj)} has no native handle: {remedy}")


def _has_protocol(found: Inventory, handle: object) -> bool:
    protocol = found.plugin.info.stream_protocol
    return protocol is not None and hasattr(handle, protocol)


def _parse(
    backend: str, handle: Any, mode: Ownership = Ownership.KEEP, *, stream: bool = False
) -> tuple[Inventory, Handle]:
    found = inventory(Backend(backend))
    attributes = [name for name in found.plugin.info.handle_attributes if hasattr(handle, name)]
    if stream and _has_protocol(found, handle):
        told = getattr(handle, found.plugin.info.stream_protocol or "")
        value = int((told() if callable(told) else told)[1])
    elif attributes and not isinstance(handle, type):
        if mode is Ownership.TRANSFER:
            raise ArgumentError(
                f"{one_of_type(handle)} releases its own handle, so that cannot be transferred: "
                'wrap it with ownership="keep", which keeps the object alive'
            )
        value = operator.index(getattr(handle, attributes[0]))
    elif isinstance(handle, ctypes.c_void_p | ctypes._Pointer):
        value = ctypes.cast(handle, ctypes.c_void_p).value or 0
    elif isinstance(handle, bool | float | Array) or not (
        hasattr(handle, "__index__") or hasattr(handle, "__int__")
    ):
        raise ArgumentError(
            f"a handle is an int, has __int__ or __index__, or is a ctypes pointer, "
            f"and {one_of_type(handle)} is none of those"
        )
    else:
        value = operator.index(handle) if hasattr(handle, "__index__") else int(handle)
    if not 0 <= value < 2**64:
        raise ArgumentError(f"{value} is no handle: it does not fit an unsigned 64-bit word")
    return found, Handle(int(value), handle)


def _expect(value: object, cls: type, name: str) -> None:
    if not isinstance(value, cls):
        raise ArgumentError(f"`{name}` is a crossqueue {cls.__name__}, not {value!r}")


def _expect_of(found: Inventory, value: Any, cls: type, name: str) -> None:
    """Check an argument that may be None."""
    if value is not None:
        _expect(value, cls, name)
        if value.backend != found.backend:
            raise BackendMismatchError(
                f"`{name}` is of the {value.backend} backend, and the handle of {found.backend}"
            )


def _context_driver(
    found: Inventory, context: Context | None, device: Device | None = None
) -> ContextDriver | None:
    _expect_of(found, context, Context, "context")
    if context is None:
        return None
    return (
        context._device_contexts[0] if device is None else context._device_context(device)
    ).driver


def _device_context_for(
    found: Inventory, driver: ContextDriver, context: Context | None = None
) -> DeviceContext:
    device = found.find_device(driver.device)
    if context is not None:
        context._device_context(device_of(device))
    return device_context_of(device, driver)


def _refuse_second_transfer(key: Key, mode: Ownership) -> None:
    if mode is Ownership.TRANSFER:
        ownership.refuse_if_owned(key)


def _adopt(
    key: Key,
    release: Callable[[bool], None],
    parent: OwnedHandle,
    mode: Ownership,
    owner: object,
    source: object,
) -> OwnedHandle:
    """Give a new wrapper's handle. The first wrapper of a native object outlives all the others."""
    first = ownership.find(key)
    if first is None:
        first = handle = OwnedHandle(key, release, owned=False, parent=parent)
    else:
        handle = OwnedHandle(key, release, owned=False, parent=first, listed=False)
    first.adopt(mode, owner)
    # The user's object for the handle may be what keeps it alive.
    handle.record.owners += [] if isinstance(source, int) else [source]
    return handle
