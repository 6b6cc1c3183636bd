"""A backward pass as the commands that it came to, which serve again for a call like that one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from crossqueue.dtypes import DType
from crossqueue.runtime._native import Storage, View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.launches import KernelLaunch
from crossqueue.runtime.commands.plan import Command, mapped
from crossqueue.runtime.commands.transfers import Copy, Fill
from crossqueue.runtime.resources import foreign
from crossqueue.torch._memory import tensor_of
from crossqueue.torch._rehearsals import Trace, own_index_arrays, split


class _Array:
    def __init__(self, memory: int, offset: int, view: View) -> None:
        self.memory = memory
        self.layout: tuple[int, tuple[int, ...], tuple[int, ...], DType] = (
            offset,
            view.shape,
            view.strides,
            view.dtype,
        )


class _Step(NamedTuple):
    method: str
    first: tuple[Any, ...]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    memories: frozenset[int]


class Script:
    """Its memories are numbered: a trace's, and then those that it allocates."""

    def __init__(self, trace: Trace) -> None:
        self.facts: list[Hashable] = []
        """What a call's trace must be."""
        self.is_usable = True
        self._trace: Trace | None = trace
        self._steps: list[_Step] = []
        self._allocations: dict[int, tuple[int, Any]] = {}
        self._results: list[int] = []
        self._last_uses: dict[int, int] = {}

    def note(self, queue: Queue, command: Command | None) -> None:
        """Add a command that was submitted."""
        assert self._trace is not None
        memories: set[int] = set()

        def array(value: object) -> object:
            if not foreign.is_array(value, queue._device_context):
                return value
            memories.add((made := self._array(queue._view(value))).memory)
            return made

        self.is_usable &= all(queue is each[0] for each in self._trace.launches[:1])
        match command:
            case KernelLaunch():
                first = (command.size, command.kernel)[command.size is None :]
                method = "single_task" if command.size is None else "parallel_for"
                arguments, keywords = split(
                    [mapped(x, array) for x in command.arguments], command.binding
                )
            case Copy():
                method, first, keywords = "copy", (), {}
                arguments = array(command.destination), array(command.source)
            case Fill():
                method, first, keywords = "fill", (), {}
                arguments = (
                    array(command.destination),
                    np.frombuffer(command.element, command.destination.dtype)[0],
                )
            case _:
                self.is_usable = False
                return
        self._steps.append(_Step(method, first, arguments, keywords, frozenset(memories)))

    def _array(self, view: View) -> _Array:
        trace, tensor = self._trace, tensor_of(view)
        if trace is None or tensor is None:
            self.is_usable = False
            return _Array(0, 0, view)
        if (memory := tensor.untyped_storage()) not in trace.memories:
            trace.memories[memory] = number, _ = -1 - len(self._allocations), memory.data_ptr()
            self._allocations[number] = memory.nbytes(), tensor.device
        number, address = trace.memories[memory]
        return _Array(number, view._storage.handle + view._offset - address, view)

    def finish(self, results: Sequence[View], heir: tuple[int, int, View] | None) -> None:
        """`heir` has the place of a result that may overwrite the seed, its input and that seed."""
        assert self._trace is not None
        arrays = list(map(self._array, results))
        self._results = [each.memory for each in arrays]
        self.is_usable &= self._trace.is_plain and all(number < 0 for number in self._results)
        if (
            heir is not None
            and self.is_usable
            and len(self._steps) == len(self._trace.launches) == 1
        ):
            self._share(arrays[heir[0]], heir[1], self._array(heir[2]))
        self._last_uses = {n: time for time, step in enumerate(self._steps) for n in step.memories}
        self._trace = None

    def _share(self, result: _Array, source: int, seed: _Array) -> None:
        """That is safe if each item reads its own element of the seed, and only then writes."""
        assert self._trace is not None
        [(queue, kernel, call, arrays)], [step] = self._trace.launches, self._steps
        compiled, slots = call.code.compiled, memoryview(call.slots).cast("q").tolist()
        own = own_index_arrays(queue, kernel, compiled.signature, slots)
        uses = [
            x
            for x in step.arguments
            if type(x) is _Array and x.memory in (result.memory, seed.memory)
        ]
        if all(
            slot in own for slot, memory in arrays if memory == source or slot in compiled.writes
        ):
            if len(uses) == 2 and uses[0].layout == uses[1].layout and result.layout == seed.layout:
                self._results[self._results.index(old := result.memory)] = seed.memory
                self._steps = [step._replace(memories=step.memories - {old})]
                for each in uses:
                    each.memory = seed.memory

    def run(self, queue: Queue, tensors: list[Any], likes: Sequence[Any]) -> list[Any]:
        """Take the first tensor of each of a trace's memories, and drop each after its last use."""
        held = {number: each for number, each in enumerate(tensors) if number in self._last_uses}
        tensors.clear()
        for number, like in zip(self._results, likes, strict=True):
            if number < 0:
                held[number] = torch.empty_like(like)
        results = [held[number] for number in self._results]
        storages: dict[int, Storage] = {n: queue._view(each)._storage for n, each in held.items()}
        del held

        def view(value: Any) -> object:
            if type(value) is not _Array:
                return value
            if value.memory not in storages:
                nbytes, device = self._allocations[value.memory]
                made = torch.empty(nbytes, dtype=torch.uint8, device=device)
                storages[value.memory] = queue._view(made)._storage
            return View._over(storages[value.memory], *value.layout)

        for time, (method, first, arguments, keywords, memories) in enumerate(self._steps):
            given = [view(x) if type(x) in (_Array, int) else mapped(x, view) for x in arguments]
            getattr(queue, method)(
                *first, *given, **{k: mapped(x, view) for k, x in keywords.items()}
            )
            for number in memories:
                if self._last_uses[number] == time:
                    del storages[number]
        return results
