"""Running an operator's function with its commands held back, to see what they would be."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import Any, Self

import torch

from crossqueue.compiler import locality, pipeline
from crossqueue.compiler.autodiff.arguments import arguments_of
from crossqueue.compiler.signature import Signature
from crossqueue.dtypes import as_dtype
from crossqueue.errors import Error
from crossqueue.language.kernel import Kernel, Launchable
from crossqueue.runtime._native import Binding, KernelCall, Storage, View, completions
from crossqueue.runtime.api.platform import chosen_device, device_of
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.plan import mapped
from crossqueue.runtime.commands.signatures import signature_of
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.scheduling.event import Event
from crossqueue.torch._memory import tensor_of

_SOME_EXTENT = 32
_lock = threading.Lock()
_ended: list[Event] = []


class Rehearsal:
    """Takes this thread's commands for a `with` block. The launch path calls it."""

    is_fake = False

    def __enter__(self) -> Self:
        with _lock:
            known, thread = completions.rehearsals or {}, threading.get_ident()
            self._outer, completions.rehearsals = known.get(thread), known | {thread: self}
        return self

    def __exit__(self, *failure: object) -> None:
        with _lock:
            known = (completions.rehearsals or {}) | {threading.get_ident(): self._outer}
            completions.rehearsals = {key: each for key, each in known.items() if each} or None

    def other(self, queue: Queue) -> Event:
        """Take a command that is no launch, and give an event that has ended."""
        if not _ended:
            _ended.append(chosen_device("host").default_queue.marker())
        return _ended[0]

    def queue_for(self, array: Any) -> Queue | None:
        return None


class Fake(Rehearsal):
    """For fake tensors, which have shapes and no memory."""

    is_fake = True

    def __init__(self) -> None:
        self.launches: list[tuple[Queue, Any, Launchable, tuple[Any, ...], Binding | None]] = []

    def launch(self, *launch: Any) -> Event:
        self.launches.append(launch)
        return self.other(launch[0])

    def queue_for(self, array: Any) -> Queue:
        if not isinstance(array, torch.Tensor) or array.device.type in ("cpu", "meta"):
            return chosen_device("host").default_queue
        kind, number = map(int, array.__dlpack_device__())
        return device_of(foreign.find_device((kind, number))).default_queue

    def is_elementwise(self) -> bool:
        """Guess whether it was one launch, whose items each touch only their own elements."""
        if len(self.launches) != 1 or not isinstance(
            self.launches[0][1], tuple | int | torch.SymInt
        ):
            return False
        [(queue, size, kernel, arguments, binding)] = self.launches
        addresses = iter(range(1 << 50, 1 << 60, 1 << 50))

        def phantom(value: Any) -> object:
            if isinstance(value, torch.SymInt | torch.SymFloat):
                return _SOME_EXTENT if isinstance(value, torch.SymInt) else 1.0
            if not isinstance(value, torch.Tensor):
                return value
            storage = Storage(next(addresses), "device", queue._device_context, None)
            dtype = as_dtype(value.dtype)
            return View._over(storage, 0, (_SOME_EXTENT,) * value.ndim, None, dtype)

        size = (_SOME_EXTENT,) * len(size) if isinstance(size, tuple) else _SOME_EXTENT
        given, keywords = split(mapped(arguments, phantom), binding)
        try:
            key, constants, slots = queue._pack(size, kernel, given, keywords)
            signature = signature_of(key, constants)
            own = own_index_arrays(queue, kernel, signature, slots)
        except Error:
            return False
        return bool(own) and all(
            each.slot in own for each in arguments_of(signature) if each.ndim == signature.ndim
        )


def split(arguments: Any, binding: Binding | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Give a launch's arguments by position, and by name."""
    names = binding.names if binding else ()
    count = len(arguments) - len(names)
    return tuple(arguments[:count]), dict(zip(names, arguments[count:], strict=True))


def own_index_arrays(
    queue: Queue, kernel: Launchable, signature: Signature, slots: list[int]
) -> set[int]:
    """Give the slots of the arrays that each item of a launch touches only at its own index."""
    if not isinstance(kernel, Kernel) or signature.local_size or signature.tile_shape:
        return set()
    function = pipeline.translate(
        kernel, signature, queue._device_context.device.target, slots=slots
    ).function
    found = locality.pointwise_slots(function, [each.slot for each in arguments_of(signature)])
    return set(found.slots if found else ())


class Trace(Rehearsal):
    """Describes some tensors and launches, with each tensor's memory known by a number."""

    def __init__(self, *, holds: bool) -> None:
        self.facts: list[Hashable] = []
        self.launches: list[tuple[Queue, Launchable, KernelCall, list[tuple[int, int]]]] = []
        """With the slot and the memory's number of each array."""
        self.is_plain = True
        """It has had only launches on tensors, and on one queue."""
        self.memories: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        """The number of each, and the address of its first tensor."""
        self.firsts: list[Any] = []
        self._holds = holds

    def add(self, tensors: Iterable[Any]) -> None:
        for each in tensors:
            self.facts.append(
                each
                if each is None
                else (*self._place(each), each.shape, each.stride(), each.dtype)
            )

    def _place(self, tensor: Any) -> tuple[int, int, int]:
        address, memory = tensor.data_ptr(), tensor.untyped_storage()
        if (known := self.memories.get(memory)) is None:
            known = self.memories[memory] = len(self.firsts), address
            self.firsts.append(tensor if self._holds else None)
        return known[0], address - known[1], address % 16

    def note(
        self,
        queue: Queue,
        kernel: Launchable,
        call: KernelCall,
        arrays: Iterable[tuple[int, View, int]],
    ) -> None:
        slots, memories = memoryview(call.slots).cast("q").tolist(), []
        for slot, view, _ in arrays:
            tensor = tensor_of(view)
            self.is_plain &= tensor is not None
            if self.is_plain:
                number, slots[slot], _ = self._place(tensor)
                memories.append((slot, number))
        self.facts += call.code, *slots, *memories
        self.launches.append((queue, kernel, call, memories))
        self.is_plain &= queue is self.launches[0][0]

    def launch(
        self,
        queue: Queue,
        size: Any,
        kernel: Any,
        arguments: tuple[Any, ...],
        binding: Binding | None,
    ) -> Event:
        if not isinstance(kernel, Launchable):
            return self.other(queue)
        self.note(queue, kernel, *queue._prepare(size, kernel, arguments, binding))
        return Rehearsal.other(self, queue)

    def other(self, queue: Queue) -> Event:
        self.is_plain = False
        return super().other(queue)
