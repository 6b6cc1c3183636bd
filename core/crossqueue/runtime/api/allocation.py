"""How a queue makes arrays of other arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.dtypes import as_array_dtype
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.plugin.drivers import MemoryKind
from crossqueue.runtime import _native
from crossqueue.runtime._native import Mode, View
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.buffer import Buffer
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.commands.specialise import Uploaded
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.device_context import DeviceContext, migrates, on_host
from crossqueue.runtime.scheduling import scopes, waiting
from crossqueue.runtime.scheduling.host_access import wait_for_array
from crossqueue.runtime.scheduling.submitter import Submitter

_KINDS: tuple[MemoryKind, ...] = ("device", "host", "shared")
_INEXACT = ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")


def checked_kind(context: DeviceContext, kind: object) -> MemoryKind:
    name = kind.strip().lower() if isinstance(kind, str) else kind
    if name not in _KINDS:
        raise ArgumentError(f"kind is one of {', '.join(_KINDS)}, not {kind!r}")
    if name != "device":
        context.require(f"{name}_memory", f"{name} memory")
    return name


def array(queue: Submitter, obj: Any, dtype: Any, kind: str) -> Array:
    context = queue._device_context
    dtype = None if dtype is None else as_array_dtype(dtype)
    if scopes.tape() and (followed := _followed(queue, obj, dtype, kind)) is not None:
        return followed
    if isinstance(obj, Buffer):
        obj = obj.numpy()
    elif _is_plain(obj):
        wait_for_array(foreign.bytes_of(obj))
    elif foreign.is_array(obj, context):
        view = queue._view(obj)
        # Where the host can write the source, it must be free to do so as soon as this returns.
        # A graph, though, reads it at each launch.
        reached = view._buffer is None and context.reaches(view)
        keeps_dtype = dtype is None or dtype == view.dtype  # To NumPy, float64 equals None.
        if reached and (queue._recorder or not on_host(view)) and keeps_dtype:
            result = queue.empty(view.shape, view.dtype, kind)
            queue._submit(transfers.Copy(result, view), [], initialises=True)
            return result
        obj = _contents(view)
        obj = obj.copy() if migrates(view) and not reached else obj
    try:
        data = np.asarray(obj, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"cannot make an array of this {type(obj).__name__}: {error}"
        ) from error
    result = queue._empty_for_host(data.shape, data.dtype.newbyteorder("="), kind)
    wait_for_array(result, exports=True)
    transfers.write(result, data.astype(result.dtype, copy=False))
    return result


def _followed(queue: Submitter, obj: Any, dtype: Any, kind: str) -> Array | None:
    """Copy an array of floats by commands, which a tape can follow."""
    if not foreign.is_array(obj, queue._device_context):
        return None
    if _is_plain(obj) and not (
        obj.dtype.isnative and obj.dtype.name.startswith(_INEXACT) and obj.flags.aligned
    ):
        return None
    view = queue._view(obj)
    if view.dtype.kind in "biu":
        return None
    result: Array = queue.empty(view.shape, view.dtype, kind)
    _native.end_if_shared(queue, queue.copy(result, view), (obj,))
    return (
        result
        if dtype is None or dtype == view.dtype
        else array(queue, result.astype(dtype), None, kind)
    )


def asarray(queue: Submitter, obj: Any, copy: bool | None) -> Array:
    context = queue._device_context
    if copy or (copy is None and _is_plain(obj) and not obj.dtype.isnative):
        return array(queue, obj, None, "device")
    view = queue._view(obj) if foreign.is_array(obj, context) else None
    if view is None or view._buffer is not None or not context.reaches(view):
        if copy is None:
            return array(queue, obj, None, "device")
        if view is not None and view._buffer is None:
            context.check_reach(view)
        raise ArgumentError(f"{one_of_type(obj)} has no memory to share: allow a copy")
    if isinstance(obj, Array):
        return obj
    shared = view._storage
    kinds = {dlpack: kind for kind, dlpack in context.device.info.dlpack_kinds}
    kind = kinds.get(shared.device[0], "device") if shared.device else "device"
    storage = shared.shared_with(context, kind)
    storage.queue = queue
    for native in foreign.producers_of([view]):
        if not native.capturing():
            storage.produced_by = native.marker()
    return Array._over(storage, view._offset, view.shape, view.strides, view.dtype)


def contents(queue: Submitter, value: Any) -> Any:
    """Give what any library's array or a buffer holds as a NumPy array, and all else as it is."""
    if isinstance(value, Buffer):
        return value.numpy()
    if _is_plain(value):
        wait_for_array(foreign.bytes_of(value))
    elif foreign.is_array(value, queue._device_context):
        return _contents(queue._view(value))
    return value


def number(queue: Submitter, value: Any) -> Any:
    """Give the NumPy scalar in any library's array of no dimensions, and all else as it is."""
    if not foreign.is_array(value, queue._device_context):
        return value
    has_axes = (value if _is_plain(value) else queue._view(value)).ndim
    return value if has_axes else contents(queue, value)[()]


def uploaded(queue: Submitter, view: View) -> View:
    """Copy a tiny array to the device for one launch, or in a graph for each."""
    if queue._recorder is not None or scopes.tape():
        copy = queue.empty(view.shape, view.dtype)
        queue._submit(transfers.Copy(copy, view), [])
    elif queue._first.capturing():
        return view
    else:
        bare = view._as(View, 0)
        wait_for_array(bare)
        storage = queue._device_context.allocate(view.nbytes, "device")
        copy = Array._over(storage, 0, view.shape, None, view.dtype)
        transfers.write(copy, transfers.read(bare, copy=False))
    return copy._as(Uploaded, Mode.READ)


def _is_plain(obj: object) -> bool:
    """Say whether it is NumPy's array, in any layout, and has no mask that would be lost."""
    return isinstance(obj, np.ndarray) and not foreign.is_masked(obj)


def _contents(view: View) -> NDArray[Any]:
    if view._buffer is not None:
        raise ArgumentError("an accessor has no contents of its own: pass its buffer")
    waiting.refuse_if_recording("reading an array")
    view = view._as(View, 0)
    wait_for_array(view)
    return transfers.read(view, copy=False)
