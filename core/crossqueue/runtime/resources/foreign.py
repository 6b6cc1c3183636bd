"""Other libraries' arrays, seen in place."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.backends import Backend
from crossqueue.dtypes import as_dtype, filled_spans
from crossqueue.errors import ArgumentError, BackendUnavailableError, one_of_type
from crossqueue.plugin import discovery
from crossqueue.plugin.hookspecs import Handle
from crossqueue.runtime import _native
from crossqueue.runtime._native import Marked, Mode, Storage, View
from crossqueue.runtime.resources.buffer_state import BufferState
from crossqueue.runtime.resources.device_context import (
    DLPACK_HOST_TYPES,
    DeviceContext,
    default_context,
)
from crossqueue.runtime.resources.inventory import DeviceRecord, inventory
from crossqueue.runtime.resources.native_queue import (
    NativeQueue,
    names_streams,
    native_for_stream,
    service,
)

_DLPACK_VERSION = (1, 1)
_UNORDERED = -1


def is_array(value: object, context: DeviceContext) -> bool:
    """Say whether `view_of` takes a value."""
    if isinstance(value, type | np.generic):
        return False
    return (
        isinstance(value, View | Marked | np.ndarray)
        or hasattr(value, "__dlpack__")
        or hasattr(type(value), "__dlpack_c_exchange_api__")
        or hasattr(value, context.info.array_protocol or "__dlpack__")
    )


def is_masked(array: object) -> bool:
    # By name, since importing `numpy.ma` takes long.
    return any(cls.__name__ == "MaskedArray" for cls in type(array).__mro__)


def _is_tracer(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def view_of(value: Any, native: NativeQueue | None) -> View:
    """See an array without copying it.

    A producer that tells its stream has that in `Storage.stream`. Any other is asked to order its
    work before `native`, or before another native queue of its device, and `Storage.produced_by`
    marks that point.
    """
    if isinstance(value, View):
        return value
    if isinstance(value, Marked):
        return view_of(value._array, native)._as(View, value._mode)
    if isinstance(value, np.ndarray):
        if is_masked(value):
            raise ArgumentError("a masked array's mask would be ignored: pass array.filled()")
        return _native.view_of_ndarray(value)
    view = _native.view_by_exchange(value)
    if view is not None:
        if native is not None and not native.context.pageable:
            _native.note_if_pinned(view, value)
        return view
    if _is_tracer(value):
        raise ArgumentError(
            f"{value.aval.str_short()} is a JAX tracer ({type(value).__name__}), which has no "
            "memory while jit, grad or vmap traces the function: use crossqueue.jax.launch there"
        )
    if hasattr(value, "__dlpack__") and not isinstance(value, type):
        return _view_by_dlpack(value, native)
    interface = None if native is None else _interface(value, native.context)
    if native is not None and interface is not None:
        return _view_by_interface(value, interface, native.context)
    if (view := _view_on_any_device(value)) is not None:
        return view
    remedy = "make an array of it with queue.array()" if isinstance(value, list | range) else (
        "pass one of those, or annotate the parameter `Const` to compile the value in"
    )  # fmt: skip
    raise ArgumentError(
        f"{one_of_type(value)} is not a number, an array, a buffer, or a tuple or a "
        f"dataclass of them: {remedy}"
    )


def bytes_of(array: NDArray[Any]) -> View:
    """See the bytes that a NumPy array's elements lie within, whatever their type is."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (0, 0)
    storage = Storage(low, "pageable", None, array, not array.flags.writeable)
    storage.synchronous = True
    return first_bytes(storage, high - low)


def hides_fields(view: View) -> bool:
    """Say whether what is padding to a placed view may be data, as in NumPy's `a[["x", "z"]]`."""
    dtype = view.dtype
    if dtype.names is None or view._storage.block is not None:
        return False
    owner: object = view._storage
    while isinstance(owner, Storage):
        owner = owner.owner
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    if isinstance(owner, np.ndarray) and owner.base is None and owner.dtype == dtype:
        return False
    return filled_spans(dtype) != [(0, dtype.itemsize)]


def first_bytes(memory: Storage | BufferState, count: int) -> View:
    return View._over(memory, 0, (count,), None, np.dtype(np.uint8))


def home_of(view: View) -> DeviceContext:
    """Give the context of memory that the host cannot reach."""
    storage = view._storage
    if storage.context is not None:
        return storage.context
    assert storage.device is not None
    return default_context(find_device(storage.device))


def producer_of(view: View) -> NativeQueue:
    """Give the stream that an array's library told. Another copy of the driver's is refused."""
    context, stream = home_of(view), view._storage.stream
    assert stream is not None
    context.reaches(view)
    return native_for_stream(context, stream)


def producers_of(views: Iterable[View]) -> list[NativeQueue]:
    """Give the streams that other libraries said they work on, on whichever devices."""
    found = [
        producer_of(view)
        for view in views
        if view._buffer is None
        and view._storage.stream is not None
        and not view._mode & Mode.UNORDERED
    ]
    return list(dict.fromkeys(found))


@functools.cache
def find_device(dlpack: tuple[int, int]) -> DeviceRecord:
    """Find the device that DLPack's type and id name."""
    problems = []
    for backend in Backend:
        try:
            devices = inventory(backend).devices
        except BackendUnavailableError as error:
            problems.append(str(error))
            continue
        for device in devices:
            info = device.info
            types = [dlpack_type for _, dlpack_type in info.dlpack_kinds]
            if info.dlpack == dlpack or (
                dlpack[0] in types and info.dlpack is not None and info.dlpack[1] == dlpack[1]
            ):
                return device
    raise BackendUnavailableError(
        "\n  ".join([f"the array is on DLPack's device {dlpack}, which no backend has", *problems])
    )


@functools.cache
def _names_streams(dlpack: tuple[int, int]) -> bool:
    try:
        return names_streams(default_context(find_device(dlpack)))
    except BackendUnavailableError:
        return True  # Only the array's type can be used, as by `xq.compile`.


_native.completions.names_streams = _names_streams


def _view_by_dlpack(value: Any, native: NativeQueue | None) -> View:
    if getattr(value, "requires_grad", False) is True:
        value = value.detach()
    kind, number = map(int, value.__dlpack_device__())
    if kind in DLPACK_HOST_TYPES:
        view = _native.view_of_capsule(_capsule(value))
        if native is not None and not native.context.pageable:
            _native.note_if_pinned(view, value)
        # An immutable array's capsule may not say so.
        with contextlib.suppress(TypeError, ValueError, BufferError), memoryview(value) as memory:
            view._storage.readonly |= memory.readonly
        view._storage.synchronous = not view._storage.readonly
        return view

    if native is None or (native.context.dlpack_type, native.context.dlpack_id) != (kind, number):
        native = service(default_context(find_device((kind, number))))
    if native.driver.dlpack_stream is None and native.context.streams:
        native = service(native.context)
    interface = _interface(value, native.context) or {}
    told = interface.get("stream")
    stream = native.driver.dlpack_stream
    if stream is None:
        view = _native.view_of_capsule(_capsule(value))
    elif told is not None:
        view = _native.view_of_capsule(_capsule(value, stream=_UNORDERED))
        view._storage.stream = told
    else:
        with native:
            view = _native.view_of_capsule(_capsule(value, stream=stream))
        if not native.capturing():
            view._storage.produced_by = native.marker()
    # JAX's arrays are immutable, which its capsules never say, nor its interface for bfloat16.
    immutable = type(value).__module__.startswith(("jax.", "jaxlib."))
    view._storage.readonly |= immutable or bool(interface and interface["data"][1])
    view._storage.synchronous = told is None and not view._storage.readonly
    return view


def _capsule(value: Any, **options: int) -> object:
    try:
        try:
            return value.__dlpack__(max_version=_DLPACK_VERSION, **options)
        except TypeError:  # The producer is older than DLPack 1.
            return value.__dlpack__(**options)
    except Exception as error:
        raise ArgumentError(f"this {type(value).__name__} has no DLPack form: {error}") from error


def _interface(value: object, context: DeviceContext) -> dict[str, Any] | None:
    # Producers raise all kinds of error for a type that the interface has no name for.
    with contextlib.suppress(Exception):
        return dict(getattr(value, context.info.array_protocol or ""))
    return None


def _view_on_any_device(value: object) -> View | None:
    """See an array by some backend's array protocol, which does not say what device it is on."""
    refusal = None
    for backend in Backend:
        with contextlib.suppress(BackendUnavailableError):
            protocol = discovery.load(backend).info.array_protocol
            if protocol is None or not hasattr(value, protocol) or isinstance(value, type):
                continue
            for device in inventory(backend).devices:
                context = default_context(device)
                try:
                    return _view_by_interface(value, dict(getattr(value, protocol)), context)
                except ArgumentError as error:
                    refusal = error
    if refusal is not None:
        raise refusal
    return None


def _view_by_interface(value: object, interface: dict[str, Any], context: DeviceContext) -> View:
    if interface.get("mask") is not None:
        raise ArgumentError("a masked array's mask would be ignored: pass its data alone")
    pointer, readonly = interface["data"]
    storage = Storage(pointer or 0, "pageable", None, value, readonly)
    storage.device = context.dlpack_type, context.dlpack_id
    storage.stream = interface.get("stream")
    storage.synchronous = storage.stream is None and not readonly
    dtype = as_dtype(interface["typestr"])
    view = View._over(storage, 0, interface["shape"], interface.get("strides"), dtype)
    if view.size:
        low, high = view._span
        handle = Handle(pointer + low, pointer + low)
        context.device.plugin.call(
            "make_memory", handle=handle, nbytes=high - low, context=context.driver
        )
    return view
