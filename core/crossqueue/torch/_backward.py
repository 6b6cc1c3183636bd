"""An operator's backward pass: by a tape the first time, and after that by a script if it can."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from crossqueue.runtime._native import View, queue_for
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.gradients import backward
from crossqueue.runtime.gradients.memory import Allocator
from crossqueue.runtime.gradients.places import Place
from crossqueue.torch._constants import Constants
from crossqueue.torch._rehearsals import Trace
from crossqueue.torch._replay import Following, Leaving, Replay
from crossqueue.torch._scripts import Script

_MAX_SCRIPTS = 256


def tensors_in(values: Any) -> list[Any]:
    """List those of an operator's arguments or results. Its lists are not nested."""
    found = []
    for each in values if isinstance(values, tuple | list) else (values,):
        found += [
            x
            for x in (each if isinstance(each, tuple | list) else (each,))
            if isinstance(x, torch.Tensor)
        ]
    return found


def replaced(values: Sequence[Any], cls: Any, change: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Apply a function to all of one class among an operator's arguments."""
    return tuple(
        [
            change(x)
            if isinstance(x, cls)
            else list(replaced(x, cls, change))
            if isinstance(x, tuple | list)
            else x
            for x in values
        ]
    )


class Backward:
    def __init__(
        self, call: Callable[[Sequence[Any], dict[str, Any]], Any], constants: Constants
    ) -> None:
        self._call = call
        self._constants = constants
        self._scripts: dict[Hashable, tuple[Script, list[int]]] = {}
        """Each with the inputs that were cloned for it."""

    def __call__(
        self,
        seeds: list[Any],
        needs: list[bool],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        heir: int | None = None,
    ) -> list[Any]:
        """Give each needed gradient, laid out as its input is. `heir` may overwrite the seed."""
        # A compiled graph has no context in which to keep its own forward pass's constants.
        self._constants.check(self._constants.latest)
        inputs = tensors_in(arguments)
        (trace := Trace(holds=True)).add([*inputs, *seeds])
        others = repr(
            (replaced(arguments, torch.Tensor, lambda x: x.device), keywords, self._constants.key())
        )
        key = *trace.facts, *needs, heir, others
        if (known := self._scripts.get(key)) is not None:
            script, cloned = known
            given, own = _with_clones(arguments, cloned), inputs
            if cloned:
                (trace := Trace(holds=True)).add([*(own := tensors_in(given)), *seeds])
            with trace:
                trace.add(tensors_in(self._call(given, keywords)))
            if trace.is_plain and trace.facts == script.facts:
                likes = [tensor for tensor, is_needed in zip(own, needs, strict=True) if is_needed]
                return script.run(trace.launches.pop()[0], trace.firsts, likes)
        del trace
        cloned = _entangled(inputs, needs)
        found, script = self._by_tape(seeds, needs, _with_clones(arguments, cloned), keywords, heir)
        if len(self._scripts) >= _MAX_SCRIPTS:
            self._scripts.clear()
        self._scripts.pop(key, None)
        if script.is_usable:
            self._scripts[key] = script, cloned
        return found

    def _by_tape(
        self,
        seeds: list[Any],
        needs: list[bool],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        heir: int | None,
    ) -> tuple[list[Any], Script]:
        replay = Replay(inputs := tensors_in(arguments))
        replay.trace.add([*inputs, *seeds])
        wanted = [tensor for tensor, is_needed in zip(inputs, needs, strict=True) if is_needed]
        sources = [backward.Source(*replay.locate(tensor)) for tensor in wanted]
        allocator, script = replay.watch.allocator, replay.script
        replay.start()
        try:
            with torch.enable_grad(), Following(replay), Leaving(replay):
                outputs = tensors_in(self._call(arguments, keywords))
            replay.withheld = None
            replay.trace.add(outputs)
            script.facts = replay.trace.facts
            script.is_usable &= bool(replay.trace.launches) and all(x.numel() for x in wanted)
            seeded = [
                backward.Seed(*replay.locate(output), queue_for(output)._view(seed))
                for output, seed in zip(outputs, seeds, strict=True)
                if seed is not None
            ]
            del outputs
            with replay.paused():
                found = backward.gradients(
                    replay.entries, allocator, seeded, sources, allows_last_reads=False
                )
                found = [
                    _laid_out(allocator, x.queue, x.place, view)
                    for x, view in zip(sources, found, strict=True)
                ]
        finally:
            replay.stop()
        inherited = None
        if heir is not None:
            source, _ = replay.trace.memories[wanted[heir].untyped_storage()]
            inherited = heir, source, seeded[0].gradient
        script.finish(found, inherited)
        return [
            allocator.presented(x.queue, view) for x, view in zip(sources, found, strict=True)
        ], script


def _entangled(inputs: Sequence[Any], needs: Sequence[bool]) -> list[int]:
    """Each input needs a gradient of its own, even where it shares elements with another."""
    places = {n: Place.of(queue_for(x)._view(x), 0) for n, x in enumerate(inputs)}
    found = []
    for number in (n for n, is_needed in enumerate(needs) if is_needed):
        place = places.pop(number)
        if not place.is_dense or any(map(place.meets, places.values())):
            found.append(number)
        else:
            places[number] = place
    return found


def _with_clones(arguments: Sequence[Any], cloned: Sequence[int]) -> Sequence[Any]:
    if not cloned:
        return arguments
    numbers = iter(range(len(tensors_in(arguments))))
    return replaced(arguments, torch.Tensor, lambda x: x.clone() if next(numbers) in cloned else x)


def _laid_out(allocator: Allocator, queue: Queue, place: Place, gradient: View) -> View:
    """A compiled graph counts on the strides and the alignment that it was told of."""
    is_whole = not gradient._offset and gradient._storage.tensor.nbytes == gradient.nbytes
    if is_whole and gradient.strides == place.strides:
        return gradient
    made = place.over(allocator.storage(queue, gradient.nbytes), place.address)
    queue.copy(made, gradient)
    return made
