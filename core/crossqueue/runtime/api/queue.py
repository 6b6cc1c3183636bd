"""Queues: where commands are submitted."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

from crossqueue.backends import Backend
from crossqueue.errors import ArgumentError, UnsupportedError, one_of_type
from crossqueue.plugin.drivers import MemoryKind
from crossqueue.runtime import _native
from crossqueue.runtime.api import allocation, fusing
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.graph import Graph
from crossqueue.runtime.api.platform import (
    AsyncHandler,
    Context,
    Device,
    checked_handler,
    chosen_device,
    context_of,
    device_of,
)
from crossqueue.runtime.api.program import NativeKernel, NativeLaunch, with_numbers
from crossqueue.runtime.api.tasks import Task
from crossqueue.runtime.commands.plan import Marker
from crossqueue.runtime.resources import foreign, native_queue
from crossqueue.runtime.resources.device_context import on_host
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.scheduling import ordering, scopes, waiting
from crossqueue.runtime.scheduling.event import Event, submissions_of
from crossqueue.runtime.scheduling.submitter import DependsOn, Submitter

_latest: weakref.WeakKeyDictionary[NativeQueue, weakref.ref[Queue]] = weakref.WeakKeyDictionary()
"""The queue that was made last over each native queue."""
_default_queues: dict[Device, Queue] = {}


class Queue(Submitter):
    """Runs commands on one device. Each command's method gives an `Event`.

    `device` is a `Device`, a selector such as "cuda:0", or None for the best one allowed.

    >>> q = Queue()
    >>> x = q.empty(3, "int32")
    >>> event = q.fill(x, 7)
    >>> x.numpy()
    array([7, 7, 7], dtype=int32)
    """

    __slots__ = ("_async_handler", "_context")

    def __init__(
        self,
        device: Device | str | None = None,
        *,
        context: Context | None = None,
        in_order: bool = True,
        profiling: bool = False,
        async_handler: AsyncHandler | None = None,
    ) -> None:
        if not isinstance(context, Context | None):
            raise ArgumentError(f"context is a Context, not {context!r}: see make_context")
        chosen = context.devices[0] if context and device is None else chosen_device(device)
        context = context or chosen.default_context
        device_context = context._device_context(chosen)
        if profiling:
            device_context.require("profiling", "profiling clock")
        native = native_queue.create(device_context, timed=bool(profiling))
        self._set_up(native, context, async_handler, in_order, profiling)

    def _set_up(
        self,
        native: NativeQueue,
        context: Context,
        async_handler: AsyncHandler | None,
        in_order: bool = True,
        profiling: bool = False,
    ) -> None:
        self._context = context
        self._async_handler = checked_handler(async_handler)
        self._start(native, in_order=bool(in_order), profiling=bool(profiling))
        _latest[native] = weakref.ref(self)
        protocol = native.context.info.stream_protocol
        if protocol is not None and not hasattr(Queue, protocol):
            setattr(Queue, protocol, property(functools.partial(_stream_protocol, protocol)))

    @property
    def device(self) -> Device:
        return device_of(self._device_context.device)

    @property
    def context(self) -> Context:
        return self._context

    @property
    def backend(self) -> Backend:
        return self._device_context.device.backend

    @property
    def in_order(self) -> bool:
        return bool(self._order)

    def array(self, obj: Any, dtype: Any = None, kind: str = "device") -> Array:
        """Copy any array, or what NumPy makes one of, into a new array in C order."""
        return allocation.array(self, obj, dtype, kind)

    def asarray(self, obj: Any, copy: bool | None = None) -> Array:
        """Share an array's memory where the device reaches it, or else copy unless `copy=False`."""
        return allocation.asarray(self, obj, copy)

    def marker(self, *, depends_on: DependsOn = None) -> Event:
        """Give an event that ends after `depends_on`, and after all commands so far."""
        self._settle()
        earlier = [] if self._recorder else ordering.awaited_by(self)
        return self._submit(Marker(), submissions_of(depends_on) + earlier)

    def host_task(
        self,
        fn: Callable[..., object],
        *args: object,
        interop: bool = False,
        depends_on: DependsOn = None,
        adjoint: Callable[..., object] | None = None,
    ) -> Event:
        """Call `fn(*args)` on a worker thread, with buffers and accessors as NumPy arrays.

        With `interop`, it is `fn(ih, *args)`, the data stays on the device, and `fn` must wait for
        the native work that it starts. `adjoint` gives its gradients, as `Kernel.adjoint`'s does.
        """
        if stand_in := _native.rehearsal():
            return cast(Event, stand_in.other(self))
        task = Task(self._first, fn, args, "interop" if interop else "host", adjoint)
        return self._submit(task, submissions_of(depends_on))

    def native_command(
        self,
        fn: Callable[..., object],
        *args: object,
        depends_on: DependsOn = None,
        adjoint: Callable[..., object] | None = None,
    ) -> Event:
        """Call `fn(ih, *args)`, which enqueues work on `ih.get_native_queue()` and returns.

        `adjoint` gives its gradients, as `Kernel.adjoint`'s does.
        """
        if stand_in := _native.rehearsal():
            return cast(Event, stand_in.other(self))
        task = Task(self._first, fn, args, "native", adjoint)
        return self._submit(task, submissions_of(depends_on))

    @contextlib.contextmanager
    def record(self) -> Iterator[Graph]:
        """Put the commands of a `with` block into a graph, and run none of them."""
        if self._recorder is not None:
            raise UnsupportedError("the queue is recording already: end that `with` block first")
        fusing.engine()
        self._settle()
        thread = scopes.local.thread
        graph = Graph(self)
        try:
            self._record_with(graph._add)
            thread.recording += 1
            try:
                yield graph
            finally:
                self._settle()
        except BaseException:
            graph._abandon()
            raise
        finally:
            thread.recording -= 1
            self._record_with(None)
        graph._complete()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Queue) and self._first is other._first

    def __hash__(self) -> int:
        return hash(self._first)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Queue cannot be pickled: make one in each process")

    def __repr__(self) -> str:
        traits = ["in order" if self._order else "out of order"]
        traits += ["profiling"] if self._profiling else []
        return f"<Queue on {self.device.selector}: {', '.join(traits)}>"

    def _checked_kind(self, kind: object) -> MemoryKind:
        return allocation.checked_kind(self._device_context, kind)

    def _number(self, value: object) -> object:
        return allocation.number(self, value)

    def _on_host(self, value: object) -> object:
        return allocation.contents(self, value)

    def _upload(self, view: _native.View) -> _native.View:
        return allocation.uploaded(self, view)

    def _launch_other(
        self,
        size: object,
        kernel: object,
        args: tuple[object, ...],
        keywords: dict[str, object],
        depends_on: DependsOn,
    ) -> Event:
        if not isinstance(kernel, NativeKernel):
            remedy = "mark the function @crossqueue.kernel" if callable(kernel) else (
                "the order is parallel_for(size, kernel, *args)"
            )  # fmt: skip
            shown = getattr(kernel, "__name__", one_of_type(kernel))
            raise ArgumentError(f"{shown} is not a kernel: {remedy}")
        local_bytes = keywords.pop("local_bytes", 0)
        if keywords:
            raise ArgumentError(
                f"the native kernel {kernel.name} takes its arguments by position, and no keyword "
                f"but local_bytes and depends_on, so not {next(iter(keywords))!r}"
            )
        args = with_numbers(kernel, args, self._number)
        launch = NativeLaunch(self._first, size, kernel, args, local_bytes)
        return self._submit(launch, submissions_of(depends_on))

    def _wait(self) -> None:
        own = self._first
        if self._recorder is not None or own.capturing():
            raise UnsupportedError(
                "the queue's commands are only being recorded, so there is nothing to wait for: "
                "wait after the graph's launch"
            )
        self._device_context.check()
        for submission in ordering.awaited_by(self) + ([own.marker()] if own.exposed else []):
            waiting.wait(submission)
        self._device_context.check()
        if (captured := self._device_context.captured_reports) is not None:
            self._failures.add(captured.collect(), True)
        errors = self._failures.collect()
        handler = self._async_handler or self._context._async_handler
        if errors and handler is not None:
            handler(errors)
        elif errors:
            raise errors[0] if len(errors) == 1 else BaseExceptionGroup("commands failed", errors)

    def _exposed_queue(self) -> NativeQueue:
        """Give the one native queue to somebody else, with every command so far in it."""
        if not self._order:
            raise UnsupportedError(
                "an out-of-order queue has no one native handle: use an in-order queue, "
                "or native_command"
            )
        self._settle()
        native = self._first
        native.check()
        native.expose()
        holders = [scope.holder for scope in scopes.visible_scopes() if scope.holder is not None]
        if native.exposed and not any(each.submission.order == self._order for each in holders):
            for submission in ordering.awaited_by(self):
                waiting.wait_until_issued(submission)
        return native


def _stream_protocol(name: str, queue: Queue) -> Callable[[], tuple[int, int]]:
    if queue._device_context.info.stream_protocol != name:
        raise AttributeError(f"a queue of {queue.backend} has no attribute {name!r}")
    return lambda: (0, queue._exposed_queue().driver.handle)


def queue_over(native: NativeQueue, context: Context, async_handler: AsyncHandler | None) -> Queue:
    """Give a queue for a borrowed native queue: the one that it has, if that would act the same."""
    queue = _latest[native]() if native in _latest else None
    same = queue is not None and queue._order and queue._context == context
    if queue is not None and same:
        if async_handler in (None, queue._async_handler) and (
            context._async_handler in (None, queue._context._async_handler)
        ):
            return queue
    if queue is not None:
        _native.forget_streams()
    other = Queue.__new__(Queue)
    other._set_up(native, context, async_handler)
    return other


def _default_queue(device: Device) -> Queue:
    return _default_queues.get(device) or _default_queues.setdefault(device, Queue(device))


def _find_queue(array: object) -> tuple[Queue, bool]:
    """Give the queue for another library's array, and say whether `queue_for` may keep it."""
    view = foreign.view_of(array, None)
    if view._buffer is not None:
        raise ArgumentError("a buffer belongs to no device: it goes to any queue")
    storage = view._storage
    if isinstance(storage.queue, Queue):
        return storage.queue, False
    if storage.context is None and on_host(view):
        return chosen_device(Backend.HOST).default_queue, True
    context = foreign.home_of(view)
    if storage.stream is not None:
        native = foreign.producer_of(view)
        lasting = native_queue.is_lasting(native) and not native.thread
        return queue_over(native, context_of(native.context), None), lasting
    if context.is_default:
        return device_of(context.device).default_queue, False
    return Queue(context=context_of(context)), False


_native.completions.default_queue = _default_queue
_native.completions.find_queue = _find_queue
