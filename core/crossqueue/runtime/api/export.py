"""Hands arrays to other libraries, ordered after the commands that use them."""

from __future__ import annotations

from typing import Any

from crossqueue.dtypes import ML_NAMES
from crossqueue.runtime import _native
from crossqueue.runtime._native import Mode, Use, View
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.resources.device_context import DLPACK_CPU, DeviceContext, on_host
from crossqueue.runtime.resources.native_queue import names_streams, native_for_stream
from crossqueue.runtime.resources.pool import note_export
from crossqueue.runtime.resources.timeline import Timeline
from crossqueue.runtime.scheduling import scopes, waiting
from crossqueue.runtime.scheduling.host_access import is_lent, pending_for_host, wait_for_array
from crossqueue.runtime.support import failures

_HOST = (DLPACK_CPU, 0)
_UNORDERED = -1


def dlpack_device(view: View) -> tuple[int, int]:
    """Say where DLPack's consumers should take a placed view to be."""
    storage = view._storage
    context = storage.context
    if context is None or context.pageable or storage.kind == "host":
        return _HOST
    info = context.device.info
    if storage.kind == "shared" and "shared" not in dict(info.dlpack_kinds):
        return _HOST
    if info.dlpack is None:
        raise BufferError(f"DLPack has no name for {context.device.selector}: use array.numpy()")
    return dict(info.dlpack_kinds).get(storage.kind, info.dlpack[0]), info.dlpack[1]


def to_dlpack(
    view: View,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    """Follow the array API standard's rules for `__dlpack__`."""
    if view.dtype.names is not None:
        raise BufferError("DLPack has no structured types: export each field, as array[name]")
    device = dlpack_device(view) if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    # Memory that DLPack has no name for can still be copied to the host.
    if device != _HOST and device != (own := dlpack_device(view)):
        raise BufferError(f"the array is on DLPack's device {own}, and cannot go to {device}")
    copies = bool(copy) or (device == _HOST and not on_host(view))
    if copies and copy is False:
        raise BufferError("the host cannot reach this array, so it needs a copy")
    context = view._storage.context
    if copies:
        wait_for_array(view)
        view = transfers.duplicate(view, to_host=device == _HOST)
    elif stream != _UNORDERED and device != _HOST and context and names_streams(context):
        _order(view, context, stream)
    elif stream != _UNORDERED:
        share_with_host(view, is_loan=True)
    else:
        wait_for_last_owner(view)
    versioned = max_version is not None and max_version[0] >= 1
    readonly = is_readonly(view)
    if readonly and not versioned and not view._mode:
        raise BufferError("the array is read-only, which DLPack before version 1 cannot say")
    note_export(view._storage, is_loan=True)
    return _native.capsule_of(view, device, versioned, readonly, copies)


def host_interface(view: View) -> dict[str, Any]:
    """Describe a placed view in the format of NumPy's array interface."""
    if view.dtype.name in ML_NAMES:
        raise AttributeError(f"the array interface has no name for {view.dtype}: use DLPack")
    if view.dtype.names is not None:
        raise AttributeError(
            "the array interface would lose a structured type's layout: export each field, as "
            "array[name]"
        )
    share_with_host(view)
    return {
        "version": 3,
        "shape": view.shape,
        "strides": None if view._contiguous else view.strides,
        "typestr": view.dtype.str,
        "data": (view._storage.handle + view._offset, is_readonly(view)),
    }


def device_interface(view: View, name: str) -> dict[str, Any]:
    """Describe a placed view under its backend's array protocol.

    The host waits, since some consumers ignore the description's stream.
    """
    context = view._context
    if context is None or name != context.info.array_protocol:
        raise AttributeError(f"{type(view).__name__!r} object has no attribute {name!r}")
    interface = host_interface(view)
    # PyTorch refuses read-only memory here, and a task knows which of its accessors only read.
    interface["data"] = interface["data"][0] if view.size else 0, view._readonly
    return interface | {"stream": None}


def is_readonly(view: View) -> bool:
    return view._readonly or view._mode == Mode.READ


def share_with_host(view: View, *, is_loan: bool = False) -> None:
    """Wait until others may use a view as they like."""
    wait_for_array(view, writes=not is_readonly(view), exports=True)
    note_export(view._storage, is_loan=is_loan)


def wait_for_last_owner(view: View) -> None:
    """An export with no order of its own must still not meet a dropped array's commands."""
    for submission in _native.accesses.hazards(Use(view, Mode.READ)).unrelated:
        waiting.wait(submission)


def _order(view: View, context: DeviceContext, stream: Any) -> None:
    """Have the consumer's stream wait for the view's commands. None is the default stream."""
    context.check()
    consumer = native_for_stream(context, 0 if stream is None else int(stream))
    writers, others = pending_for_host(view, writes=not is_readonly(view))
    if is_lent(view):
        natives = [scope.native for scope in scopes.entered_scopes()]
        others += [
            native.marker() for native in natives if native not in (None, consumer) and native
        ]
    for submission in writers + others:
        waiting.wait_until_issued(submission)
        native = submission.native
        # A check's failure can be raised only here.
        if (
            isinstance(native, Timeline)
            and consumer.can_wait_for(native.context)
            and not consumer.capturing()
            and not (submission.is_suspect() and submission in writers)
        ):
            consumer.join(submission)
        else:
            waiting.wait(submission)
    failures.raise_first(writers)
