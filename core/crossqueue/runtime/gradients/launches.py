"""Launching a kernel's reverse pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from crossqueue.compiler.autodiff.derivative import Derivative, Operand, Pass, Reverse, Temporary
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
    arrays = {Operand("shadow", number): view for number, view in shadows.items()}

    def temporary(name: object, kind: Temporary) -> None:
        arrays[Operand("temporary", name)] = view = allocator.empty(
            queue, (kind.length,), kind.dtype
        )
        if kind.is_zeroed:
            queue.fill(view, 0)

    def operand(given: Operand | int) -> object:
        if isinstance(given, int):
            return given
        if given.role == "sum":
            return Reduction(arrays[Operand("temporary", given.name)], "sum")
        if given not in arrays:
            arrays[given] = value(given.name)
        return arrays[given]

    def launch(one: Pass) -> None:
        for numbers in reverse.scratch:
            if any(Operand("scratch", number) in one.operands for number in numbers):
                copies = allocator.like(queue, *(places[number] for number in numbers))
                for number, copy in zip(numbers, copies, strict=True):
                    arrays[Operand("scratch", number)] = copy
                    queue.copy(without_repeats(copy), without_repeats(value(number)))
        arguments = map(operand, derivative.arguments(one))
        if one.size is None:
            queue.single_task(one.kernel, *arguments)
        else:
            queue.parallel_for(one.size, one.kernel, *arguments)

    for name, kind in reverse.temporaries.items():
        temporary(name, kind)
    if reverse.counting is not None:
        if queue._records or queue._first.capturing():
            name = reverse.counting.kernel.name.removesuffix("_count")
            raise GradientError(
                f"{name} reads what it has written, in a loop whose length depends on data. Its "
                "reverse pass must wait for that length, which a graph cannot: carry the value in "
                "a variable"
            )
        launch(reverse.counting)
        wait_for_array(total := arrays[Operand("temporary", "total")])
        length = max(int(transfers.read(total)[0]), 1)
        temporary("log", reverse.temporaries["log"]._replace(length=length))
    for one in reverse.passes:
        launch(one)
