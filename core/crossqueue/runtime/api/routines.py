"""Calls of a plugin's routines in a queue's order, and of NumPy's through the host."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from crossqueue.errors import OutOfMemoryError, UnsupportedError
from crossqueue.plugin.drivers import QueueDriver
from crossqueue.plugin.numpy_routines import ROUTINES
from crossqueue.plugin.routines import NAMES, HostRoutine, Routine
from crossqueue.runtime._native import (
    Marked,
    Mode,
    State,
    Submission,
    Use,
    accesses,
    await_native,
    ndarray_of,
    uninterrupted,
)
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.api.tasks import InteropHandle
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.commands.plan import location
from crossqueue.runtime.resources.device_context import DeviceContext, on_host
from crossqueue.runtime.scheduling import scopes, waiting

_PATIENCE = 0.001
"""The seconds for which a brief call waits for each earlier command, before it becomes a task."""
_READ, _WRITE, _HELD = int(Mode.READ), int(Mode.WRITE), int(State.HELD)

_call_directly = uninterrupted(Queue._call_directly)
_given: weakref.WeakKeyDictionary[DeviceContext, Mapping[str, Routine | HostRoutine]] = (
    weakref.WeakKeyDictionary()
)


class Call(NamedTuple):
    """One use of a routine, as `crossqueue.plugin.routines` describes it."""

    name: str
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    options: dict[str, Any]


def routines_of(context: DeviceContext) -> Mapping[str, Routine | HostRoutine]:
    """Give what a context's plugin has, which is asked once."""
    found = _given.get(context)
    if found is None:
        plugin = context.device.plugin
        has_some = plugin.has("get_routines")
        given = plugin.call("get_routines", context=context.driver) if has_some else {}
        found = _given.setdefault(context, given)
    return found


def providers(routines: Mapping[str, Routine | HostRoutine]) -> dict[str, str]:
    """Say what does the work of each function."""
    found = {
        name: routines.get(name) or routines.get(first or name) for name, first in NAMES.items()
    }
    defaults = dict.fromkeys(NAMES, "NumPy, through the host") | {"matmul": "a portable kernel"}
    return defaults | {name: routine.library for name, routine in found.items() if routine}


def has_native(queue: Queue, name: str) -> bool:
    """Say whether the plugin has a `Routine` that the queue can take now."""
    context = queue._device_context
    is_native = isinstance(routines_of(context).get(name), Routine)
    return is_native and (context.streams or not _is_recording(queue))


def enqueue(queue: Queue, call: Call) -> bool:
    """Give a `Routine` its native command, or False if it declines. Outputs are read too."""
    context = queue._device_context
    routine, operands = routines_of(context).get(call.name), call.inputs + call.outputs
    if not isinstance(routine, Routine):
        return False
    try:
        work = routine.prepare(operands, **call.options)
    except OutOfMemoryError:  # A library's own memory does not come from the pool.
        context.pool.make_room()
        work = routine.prepare(operands, **call.options)
    if work is None:
        return False

    outputs = (*call.outputs, queue.empty(work.scratch_bytes, np.uint8))

    queue._settle()
    places = [location(each, context) for each in call.inputs + outputs]

    # Neither holds the arrays, whose memory the queue's next commands may then have.
    def directly(driver: QueueDriver) -> None:
        work.enqueue(driver, places)

    def command(handle: InteropHandle, *_: Array) -> None:
        work.enqueue(handle._open_queue().driver, places)

    if not (context.streams and _call_directly(queue, directly, call.inputs, outputs)):
        _run(queue.native_command, command, call._replace(outputs=outputs), _READ | _WRITE)
    return True


def is_aligned(array: Array, nbytes: int) -> bool:
    """Say whether an array begins at a multiple of so many bytes."""
    return (array._storage.handle + array._offset) % nbytes == 0


def submit(queue: Queue, call: Call, *, is_brief: bool, has_kernel: bool = False) -> bool:
    """Have the host do a function in its turn. False leaves it to the caller's own kernel."""
    routine = _chosen(queue, call)
    if routine is not None and is_brief and _take_turn(queue, call, _PATIENCE):
        _call_in_place(routine.function, call)
        return True
    if has_kernel and (routine is None or _is_recording(queue)):
        return False
    _as_task(queue, (routine or ROUTINES[call.name]).function, call)
    return True


def solve(queue: Queue, call: Call) -> bool:
    """Have the host run a solver, wait for it, and say whether it succeeded with every matrix."""
    routine = _chosen(queue, call)
    if routine is not None and _take_turn(queue, call, None):
        try:
            _call_in_place(routine.function, call)
        except np.linalg.LinAlgError:
            return False
        return True
    status, function = queue.zeros((), np.int32), (routine or ROUTINES[call.name]).function
    call = call._replace(outputs=(*call.outputs, status))
    _as_task(queue, functools.partial(_with_status, function), call)
    return not status.numpy()


def distinct(array: Array) -> Array:
    """See an array without the repeats of a broadcast."""
    steps = zip(array.shape, array.strides, strict=True)
    return array._restrided(tuple(n if step else 1 for n, step in steps), array.strides)


def _chosen(queue: Queue, call: Call) -> HostRoutine | None:
    routine = routines_of(queue._device_context).get(call.name)
    if not isinstance(routine, HostRoutine):
        return None
    return routine if not routine.accepts or routine.accepts(call.inputs + call.outputs) else None


def _is_recording(queue: Queue) -> bool:
    return queue._recorder is not None or queue._first.capturing()


def _take_turn(queue: Queue, call: Call, patience: float | None) -> bool:
    """Wait until this thread may do a command's work itself, which saves a task's 0.1 ms.

    Give False where the scheduler is needed, or the wait would be longer than `patience`.
    """
    context = queue._device_context
    if not (queue._direct and context.pageable) or context.streams or scopes.local.thread.scopes:
        return False
    queue._settle()
    earlier: list[Submission] = [] if queue._tail is None else [queue._tail]
    for arrays, mode in (call.inputs, _READ), (call.outputs, _WRITE):
        for array in arrays:
            found = accesses.hazards(use := Use(array, mode))
            if found.after or found.unrelated:
                earlier += found.after + found.unrelated
            if use.produced_by is not None:
                earlier.append(use.produced_by)
    for each in earlier:
        if patience is None:
            waiting.wait(each)
        elif each.state == _HELD or not await_native(each, patience):
            return False
        if each.tainted():
            return False
    return context.fault is None


def _call_in_place(function: Callable[..., object], call: Call) -> None:
    inputs = [ndarray_of(array, False) for array in call.inputs]
    function(*inputs, *[ndarray_of(array, True) for array in call.outputs], **call.options)


def _with_status(function: Callable[..., object], *operands: Any, **options: Any) -> None:
    *others, status = operands
    status[...] = 0
    try:
        function(*others, **options)
    except np.linalg.LinAlgError:
        status[...] = 1


def _as_task(queue: Queue, function: Callable[..., object], call: Call) -> None:
    if _is_recording(queue):
        raise UnsupportedError(
            f"{call.name} runs NumPy on the host for {queue.device.selector}, so it cannot be "
            "recorded: call it between launches of the graph"
        )
    count, options = len(call.inputs), call.options

    def task(*arrays: Array) -> None:
        inputs, outputs = [_fetched(array) for array in arrays[:count]], arrays[count:]
        results = [
            ndarray_of(out, True) if on_host(out) else np.empty(out.shape, out.dtype)
            for out in outputs
        ]
        function(*inputs, *results, **options)
        for out, result in zip(outputs, results, strict=True):
            if not on_host(out):
                transfers.write(out, result)

    _run(queue.host_task, task, call, _WRITE)


def _fetched(array: Array) -> Any:
    return np.broadcast_to(transfers.read(distinct(array), copy=False), array.shape)


def _run(submit: Callable[..., Any], function: Callable[..., None], call: Call, mode: int) -> None:
    function.__name__ = call.name
    reads = [Marked(array, _READ) for array in call.inputs]
    event = submit(function, *reads, *[Marked(array, mode) for array in call.outputs])
    # NumPy would not wait before it changed an input that it holds too.
    if event._submission.state != State.RECORDED:
        if any(array._shared_with_host for array in call.inputs):
            event.wait()
