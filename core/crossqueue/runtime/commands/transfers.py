"""Copies and fills as commands, and the unordered transfers beneath them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.dtypes import DType
from crossqueue.errors import ArgumentError, ArgumentOverflowError
from crossqueue.runtime import _native
from crossqueue.runtime._native import Mode, View, await_native
from crossqueue.runtime.commands import strided
from crossqueue.runtime.commands.plan import SNAPSHOT, Access, Command, Plan, described, placed
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.device_context import DeviceContext, migrates, on_host
from crossqueue.runtime.resources.native_queue import service
from crossqueue.runtime.resources.pool import host_storage
from crossqueue.runtime.support import trace


class Copy(Command):
    name = "copy"

    def __init__(self, destination: View, source: View) -> None:
        if destination.shape != source.shape or destination.dtype != source.dtype:
            raise ArgumentError(
                f"cannot copy {source.dtype} {source.shape} into {destination.dtype} "
                f"{destination.shape}: the shapes and dtypes must be equal. A kernel can convert"
            )
        self.destination = destination
        self.source = source
        read = Access(source, Mode.READ | source._mode & ~Mode.DISCARD)
        self.accesses = read, _overwritten(destination)

    def with_arrays(self, change: Callable[[View], View]) -> Copy:
        return Copy(change(self.destination), change(self.source))

    def _lower(self, context: DeviceContext) -> Plan:
        to, start = placed(self.destination, context), placed(self.source, context)
        outside = [view for view in (to, start) if not context.reaches(view)]
        is_run = len(outside) == 1 and on_host(outside[0]) and outside[0]._contiguous
        is_run = is_run and not migrates(outside[0])
        if not outside or (is_run and not (outside[0] is to and foreign.hides_fields(to))):
            return strided.copy(context, to, start)
        return Plan(
            "a copy through the host",
            [lambda _: write(to, read(start, copy=migrates(start)))],
            on_host=True,
            on_device=True,
        )

    def __str__(self) -> str:
        return f"copy({described(self.destination)}, {described(self.source)})"


class Fill(Command):
    name = "fill"

    def __init__(self, destination: View, element: bytes) -> None:
        self.destination = destination
        self.element = element
        self.accesses = (_overwritten(destination),)

    def _lower(self, context: DeviceContext) -> Plan:
        view = placed(self.destination, context)
        context.check_reach(view)
        return strided.fill(context, view, self.element)

    def __str__(self) -> str:
        value = np.frombuffer(self.element, self.destination.dtype)[0]
        return f"fill({described(self.destination)}, {value})"


def _overwritten(view: View) -> Access:
    if view._mode == Mode.READ:
        raise ArgumentError(
            "the destination is a read accessor, or is marked as read: pass it bare, or as written"
        )
    if view._readonly:
        raise refusal_to_write(view)
    return Access(view, Mode.WRITE | Mode.DISCARD | view._mode & Mode.UNORDERED)


def refusal_to_write(view: View) -> ArgumentError:
    if view._is_snapshot and view.ndim:
        return ArgumentError(
            "the destination is a read-only copy, as a graph takes for an index that is an array "
            "of no dimensions: assign, as in x[i] = x[i] + 1"
        )
    if view._is_snapshot:
        return ArgumentError(f"the destination is {SNAPSHOT}")
    return ArgumentError("the destination is read-only: pass a writable array")


def element_bytes(value: Any, dtype: DType) -> bytes:
    """Convert a number, or a record's tuple, as NumPy's assignment does."""
    try:
        is_record = dtype.names is not None and isinstance(value, tuple)
        if isinstance(value, str | bytes | View | None) or not (is_record or np.ndim(value) == 0):
            raise TypeError("it is not a number")
        element = np.zeros((), dtype)
        element[()] = value
    except OverflowError as error:
        raise ArgumentOverflowError(f"{value!r} does not fit {dtype}") from error
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot fill an array of {dtype} with {value!r}: {error}") from error
    return element.tobytes()


_native.completions.element_bytes = element_bytes


def read(view: View, *, copy: bool = True) -> NDArray[Any]:
    """Give a placed view's contents as they are now, in the host's memory."""
    if on_host(view):
        array = _native.ndarray_of(view, False)
        return array.copy() if copy else array
    result = View._over(host_storage(view.nbytes), 0, view.shape, None, view.dtype)
    _copy_now(foreign.home_of(view), result, view)
    return _native.ndarray_of(result, True)


def write(view: View, data: NDArray[Any]) -> None:
    """Set a placed view's contents, and wait until that is done."""
    if on_host(view):
        # NumPy's own care for overlap fails for vectors of different strides.
        array = _native.ndarray_of(view, True)
        np.copyto(array, data.copy() if np.may_share_memory(array, data) else data)
    else:
        source = _native.view_of_ndarray(np.asarray(data, order="C"))
        _copy_now(foreign.home_of(view), view, source)


def duplicate(view: View, *, to_host: bool) -> View:
    """Give a placed view's contents as they are now, in new memory that nobody else has."""
    storage = view._storage
    if to_host:
        copy = View._over(host_storage(view.nbytes), 0, view.shape, None, view.dtype)
    else:
        kind = "device" if storage.context is None else storage.kind
        memory = foreign.home_of(view).allocate(view.nbytes, kind)
        copy = View._over(memory, 0, view.shape, None, view.dtype)
    if on_host(view) and on_host(copy):
        write(copy, read(view, copy=False))
    else:
        _copy_now(foreign.home_of(view), copy, view)
    return copy


def _copy_now(context: DeviceContext, destination: View, source: View) -> None:
    plan = strided.copy(context, destination, source)
    if plan.calls:
        device = context.device.selector
        with trace.span("transfer", "transfer", device=device, bytes=source.nbytes):
            await_native(service(context).run(plan.calls, (plan, destination, source)))
