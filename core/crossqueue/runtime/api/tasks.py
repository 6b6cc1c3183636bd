"""Commands that call the user's Python: host tasks and native commands."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias, cast

import numpy as np

from crossqueue.backends import Backend
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.language.composites import dataclass_fields
from crossqueue.language.kernel import checked_rule
from crossqueue.plugin.hookspecs import InteropHandles
from crossqueue.runtime import _native
from crossqueue.runtime._native import Marked, Mode, Use, View
from crossqueue.runtime.api.buffer import Accessor, bound
from crossqueue.runtime.commands.plan import (
    Command,
    Plan,
    TaskError,
    described,
    mapped,
    opaque_access,
    placed,
)
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.resources.native_queue import NativeQueue

TaskKind: TypeAlias = Literal["host", "interop", "native"]

_LAZY = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
"""Calling a function of these kinds runs none of it."""


class InteropHandle:
    """The native objects behind a task, for as long as its function runs.

    >>> def clear(ih, x):
    ...     cuMemsetD8Async(ih.get_native_mem(x), 0, x.nbytes, ih.get_native_queue())
    >>> event = q.native_command(clear, x)  # doctest: +SKIP
    """

    def __init__(self, native: NativeQueue, arguments: list[tuple[object, View]]) -> None:
        self._device_context = native.context
        self._native_queue: NativeQueue | None = native
        self._arguments = arguments

    @property
    def backend(self) -> Backend:
        return self._device_context.device.backend

    def get_native_queue(self) -> int:
        return self._handles().queue

    def get_native_device(self) -> int:
        return self._handles().device

    def get_native_context(self) -> int | list[int]:
        """Give the context, as a list of one where `get_native` gives one entry a device."""
        context = self._handles().context
        return [context] if self._device_context.info.context_handles == "per_device" else context

    def get_native_mem(self, memory: object) -> int:
        """Give the address of the first element of an accessor or array among the arguments."""
        self._open_queue()
        view = self._argument(memory)
        if view is None:
            raise ArgumentError(
                f"this {type(memory).__name__} is not an argument of the task, so nothing orders "
                "it or keeps it alive: pass it after the function"
            )
        view = placed(view, self._device_context)
        self._device_context.check_reach(view)
        return view._storage.handle + view._offset

    def _argument(self, memory: object) -> View | None:
        if isinstance(memory, Accessor):
            memory = getattr(memory, "_origin", memory)
        if isinstance(memory, Marked):
            memory = memory._array
        for given, view in self._arguments:
            if given is memory:
                return view
        if not isinstance(memory, View):
            return None
        # A part of an argument is as safe as the whole.
        for _, view in self._arguments:
            if (view._buffer or view._storage) is (memory._buffer or memory._storage):
                return memory
        return None

    def _open_queue(self) -> NativeQueue:
        if self._native_queue is None:
            raise ArgumentError("the interop handle was used after its task's function returned")
        return self._native_queue

    def _handles(self) -> InteropHandles:
        native = self._open_queue()
        native.lend()
        handles: InteropHandles = self._device_context.device.plugin.call(
            "make_interop_handle", queue=native.driver
        )
        return handles

    def __repr__(self) -> str:
        return f"<InteropHandle of {self._device_context.device.selector}>"


class Task(Command):
    """A call of the user's function. Its arrays count as written unless they are marked."""

    def __init__(
        self,
        native: NativeQueue,
        function: Callable[..., object],
        arguments: tuple[object, ...],
        kind: TaskKind,
        rule: Callable[..., object] | None = None,
    ) -> None:
        if not callable(function) or any(is_kind(function) for is_kind in _LAZY):
            raise ArgumentError(
                f"a task is a plain function, followed by its arguments, and {function!r} is not"
            )
        title = "native command" if kind == "native" else "host task"
        self.name = f"{title} {getattr(function, '__name__', type(function).__name__)}"
        self.function = function
        self.kind = kind
        self.rule = rule and checked_rule(rule)
        self._native = native
        self._given = arguments
        self._arrays: list[tuple[object, View]] = []
        """Each array as the function gets it, and its view."""
        self.arguments = _each(arguments, self._note)
        self.accesses = [opaque_access(view) for _, view in self._arrays]

    def with_arrays(self, change: Callable[[View], View]) -> Task | None:
        # The function must get the type that it was given.
        owners = [array for array, view in self._arrays if Use(view, view._mode).synchronous]
        if any(type(array) is not np.ndarray for array in owners):
            return None

        def replaced(value: object) -> object:
            array = value._array if isinstance(value, Marked) else value
            if type(array) is not np.ndarray or not any(array is owner for owner in owners):
                return value
            copy = change(_native.view_of_ndarray(array))
            return _Copied(_native.ndarray_of(copy, False), copy._as(View, Mode.READ))

        return Task(self._native, self.function, _each(self._given, replaced), self.kind)

    def _note(self, value: object) -> object:
        if isinstance(value, _Copied):
            self._arrays.append((value.array, value.view))
            return value.array
        if isinstance(value, View) and value._buffer is not None:
            # The task must not put off the write-back of a buffer that its user drops.
            value = value._as(type(value), value._mode)
            value._lease = None
        if not foreign.is_array(value, self._native.context):
            return value
        array, mode = (value._array, value._mode) if isinstance(value, Marked) else (value, 0)
        try:
            view = foreign.view_of(array, self._native)
        except ArgumentError:  # No device could use it, but Python can.
            if not isinstance(array, np.ndarray):
                return array
            view = foreign.bytes_of(array)
        self._arrays.append((array, view._as(View, mode) if mode else view))
        return array

    def _lower(self, context: DeviceContext) -> Plan:
        interop = self.kind != "host"
        for view, _ in self.accesses:
            if view._buffer is not None:
                view._buffer.replica(context if interop else None)
            elif interop and view._storage.context is not None:
                context.check_reach(view)
        call = _call_with_handle if interop else _call_on_host
        arrays = {id(array) for array, _ in self._arrays}
        function = self.function
        if copied := list(_copied_at(self.arguments, self._given, ())):
            function = functools.partial(_call_with_copies, function, copied, int(interop))
        return Plan(
            self.name,
            [functools.partial(call, function, self.arguments, self._arrays)],
            resources=[self.function, *_others(self.arguments, arrays)],
            on_host=self.kind != "native" or not context.streams,
            on_device=interop,
            calls_user=True,
            never_blocks=self.kind != "native",
        )

    def __str__(self) -> str:
        return f"{self.name}({', '.join(described(*access) for access in self.accesses)})"


class _Copied:
    """A NumPy array that only its task has."""

    def __init__(self, array: object, view: View) -> None:
        self.array = array
        self.view = view


def _each(arguments: tuple[object, ...], change: Callable[[object], object]) -> tuple[object, ...]:
    return cast("tuple[object, ...]", mapped(arguments, change))


def _others(values: tuple[object, ...], arrays: set[int], depth: int = 8) -> Iterator[object]:
    for value in values:
        if isinstance(value, tuple) and depth:
            yield from _others(value, arrays, depth - 1)
        elif id(value) not in arrays:
            yield value


def _parts(value: object) -> tuple[object, ...]:
    if isinstance(value, tuple):
        return value
    return tuple(getattr(value, name, None) for name in dataclass_fields(type(value)) or ())


def _copied_at(new: object, old: object, path: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Give the way to each dataclass that was copied, since it held a buffer or a mark."""
    if new is not old:
        if dataclass_fields(type(new)) is not None:
            yield path
        for position, pair in enumerate(zip(_parts(new), _parts(old), strict=False)):
            yield from _copied_at(*pair, (*path, position))


def _call_with_copies(
    function: Callable[..., object], paths: list[tuple[int, ...]], first: int, *arguments: object
) -> None:
    """Call a function, and object if it assigns to a copy, which its submitter would never see."""
    own: object = arguments[first:]
    copies = [functools.reduce(lambda value, n: _parts(value)[n], path, own) for path in paths]
    before = [_parts(copy) for copy in copies]
    function(*arguments)
    for copy, parts in zip(copies, before, strict=True):
        if any(map(operator.is_not, _parts(copy), parts)):
            raise ArgumentError(
                f"the task assigned a field of {one_of_type(copy)}, but had only a copy of it, "
                "since it holds a buffer or a mark: pass those as arguments of their own"
            )


def _with_buffers(
    arguments: tuple[object, ...],
    arrays: list[tuple[object, View]],
    change: Callable[[View], object],
) -> tuple[object, ...]:
    """Replace the buffers that a task was ordered by. A dataclass may have got others since."""
    own = {
        id(view): view for view, _ in arrays if isinstance(view, View) and view._buffer is not None
    }
    if not own:
        return arguments
    return _each(arguments, lambda value: change(own[id(value)]) if id(value) in own else value)


def _call_with_handle(
    function: Callable[..., object],
    arguments: tuple[object, ...],
    arrays: list[tuple[object, View]],
    native: NativeQueue,
) -> None:
    handle = InteropHandle(native, arrays)
    accessors: list[Accessor] = []

    def bind(value: View) -> object:
        accessors.append(bound(value, opaque_access(value).mode & ~Mode.ASSUMED, native.context))
        return accessors[-1]

    try:
        with native.context.driver.current():
            _call(function, (handle, *_with_buffers(arguments, arrays, bind)))
    finally:
        handle._native_queue = None
        handle._arguments = []
        for accessor in accessors:
            del accessor._origin


def _call_on_host(
    function: Callable[..., object],
    arguments: tuple[object, ...],
    arrays: list[tuple[object, View]],
    *_: object,
) -> None:
    _call(function, _with_buffers(arguments, arrays, _lend_to_host))


def _call(function: Callable[..., object], arguments: tuple[object, ...]) -> None:
    try:
        _native.interruptible(function, *arguments)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise TaskError(error) from None


def _lend_to_host(value: View) -> object:
    return _native.ndarray_of(placed(value, None), bool(opaque_access(value).mode & Mode.WRITE))
