"""Launching a kernel's reverse pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from crossqueue.compiler.autodiff.derivative import Derivative, Pass, Reverse, Temporary
from crossqueue.errors import GradientError
from crossqueue.language.launching import Reduction
from crossqueue.runtime._native import View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.gradients.memory import Allocator, without_repeats
from crossqueue.runtime.gradients.places import Place
from crossqueue.runtime.scheduling.host_access import wait_for_array


def run(
    queue: Queue,
    allocator: Allocator,
    derivative: Derivative,
    reverse: Reverse,
    places: Sequence[Place],
    shadows: Mapping[int, View],
    value: Callable[[int], View],
) -> None:
    arrays: dict[tuple[str, object], View] = {("shadow", n): view for n, view in shadows.items()}
    for name, kind in reverse.temporaries.items():
        arrays["temporary", name] = _temporary(queue, allocator, kind)
    for one in (reverse.counting, *reverse.passes) if reverse.counting else reverse.passes:
        if one is reverse.counting:
            _refuse_in_a_graph(queue, one)
        for numbers in reverse.scratch:
            if any(("scratch", number) in one.operands for number in numbers):
                copies = allocator.like(queue, *(places[number] for number in numbers))
                for number, copy in zip(numbers, copies, strict=True):
                    arrays["scratch", number] = copy
                    queue.copy(without_repeats(copy), without_repeats(value(number)))
        arguments: list[object] = [
            x if isinstance(x, int)
            else value(x.name) if x.role == "value"
            else Reduction(arrays["temporary", x.name], "sum") if x.role == "sum"
            else arrays[x]
            for x in derivative.arguments(one)
        ]  # fmt: skip
        if one.size is None:
            queue.single_task(one.kernel, *arguments)
        else:
            queue.parallel_for(one.size, one.kernel, *arguments)
        if one is reverse.counting:
            wait_for_array(total := arrays["temporary", "total"])
            log = reverse.temporaries["log"]._replace(length=max(int(transfers.read(total)[0]), 1))
            arrays["temporary", "log"] = _temporary(queue, allocator, log)


def _temporary(queue: Queue, allocator: Allocator, kind: Temporary) -> View:
    view = allocator.empty(queue, (kind.length,), kind.dtype)
    if kind.is_zeroed:
        queue.fill(view, 0)
    return view


def _refuse_in_a_graph(queue: Queue, counting: Pass) -> None:
    if queue._records or queue._first.capturing():
        raise GradientError(
            f"{counting.kernel.name.removesuffix('_count')} reads what it has written, in a loop "
            "whose length depends on data. Its reverse pass must wait for that length, which a "
            "graph cannot: carry the value in a variable"
        )
