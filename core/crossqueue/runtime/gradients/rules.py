"""Steps whose gradients a Python function gives: the user's `adjoint`, or an array operation's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from crossqueue.errors import GradientError, one_of_type
from crossqueue.language.composites import dataclass_fields
from crossqueue.language.launching import Reduction
from crossqueue.runtime._native import View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.plan import mapped
from crossqueue.runtime.gradients.entries import Entry, Numbers, Step
from crossqueue.runtime.gradients.memory import Allocator, shown
from crossqueue.runtime.gradients.places import Place
from crossqueue.runtime.gradients.shadows import Shadows
from crossqueue.runtime.resources import foreign

PullBack: TypeAlias = Callable[[Mapping[int, Any], list[Any], Numbers], Sequence[tuple[int, Any]]]
"""Takes the arrays that were saved, the seeds, and the numbers whose gradients are wanted."""


class Hole:
    """Stands for an array among a step's arguments, by its number."""

    def __init__(self, number: int) -> None:
        self.number = number


class Ruled(Entry):
    def __init__(
        self,
        queue: Queue,
        step: Step,
        name: str,
        pull_back: PullBack,
        arrays: Allocator | None = None,
    ) -> None:
        """The rule takes the kind of `arrays`, or by default the reverse pass's own."""
        super().__init__(step)
        self._arrays = arrays
        self._queue = queue
        self._name = name
        self._pull_back = pull_back

    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        queue, present = self._queue, (self._arrays or shadows.allocator).presented
        written = [self.places[n] for n in sorted(self.writes) if self.places[n].is_inexact]
        seeds = [present(queue, shadows.take(place, queue)) for place in written]
        arrays = {number: present(queue, value.view()) for number, value in self.values.items()}
        try:
            gradients = self._pull_back(arrays, seeds, wanted)
        except GradientError as error:
            raise GradientError(f"{self.line}: the adjoint of {self._name} {error}") from None
        for number, gradient in gradients:
            if number in wanted and gradient is not None:
                place = self.places[number]
                shadows.add(place, queue, self._checked(gradient, place, shadows))

    def _checked(self, gradient: object, place: Place, shadows: Shadows) -> View:
        queue = self._queue
        view = queue._view(gradient) if foreign.is_array(gradient, queue._device_context) else None
        if view is None or (view.shape, view.dtype) != (place.shape, place.dtype):
            given = one_of_type(gradient) if view is None else f"{view.dtype}{list(view.shape)}"
            raise GradientError(
                f"{self.line}: the adjoint of {self._name} gives {given} as the gradient of "
                f"{shown(place)}: return an array of that shape and dtype, or None"
            )
        if view._buffer is not None or not queue._device_context.reaches(view):
            queue.copy(near := shadows.allocator.empty(queue, view.shape, view.dtype), view)
            return near
        return view


class UsersRule:
    """Calls an `adjoint` with a command's own arguments."""

    def __init__(
        self, rule: Callable[..., Any], arguments: Sequence[object], names: Sequence[str]
    ) -> None:
        """The last arguments go by `names`, and each array is a `Hole`."""
        self._rule = rule
        self._positional = arguments[: len(arguments) - len(names)]
        self._keywords = dict(zip(names, arguments[len(self._positional) :], strict=True))

    def __call__(
        self, arrays: Mapping[int, Any], seeds: list[Any], wanted: Numbers
    ) -> list[tuple[int, Any]]:
        def filled(argument: object) -> object:
            made = mapped(argument, lambda x: arrays[x.number] if type(x) is Hole else x)
            return made.out if type(made) is Reduction else made

        given = [*map(filled, self._positional), *seeds]
        keywords = {name: filled(each) for name, each in self._keywords.items()}
        try:
            inspect.signature(self._rule).bind(*given, **keywords)
        except TypeError as error:
            raise GradientError(
                f"must take the {len(self._positional)} arguments, and then a gradient for each of "
                f"the {len(seeds)} arrays of floats that may have been written ({error}). For "
                "native code, mark the others with crossqueue.read"
            ) from None
        for name, argument in self._keywords.items():
            if any(number in wanted for number, _ in _paired(argument, None)):
                raise GradientError(
                    f"has no place for the gradient of {name}=: pass that by position"
                )
        gradients = self._rule(*given, **keywords)
        is_lone = len(self._positional) == 1 and not isinstance(self._positional[0], tuple)
        if is_lone and not isinstance(gradients, tuple | list):
            gradients = (gradients,)
        if not isinstance(gradients, tuple | list):
            raise GradientError(
                f"must return a gradient or None for each argument, not {one_of_type(gradients)}"
            )
        return list(_paired(tuple(self._positional), gradients))


def _parts(value: object) -> Sequence[object] | None:
    if isinstance(value, tuple | list):
        return value
    names = dataclass_fields(type(value))
    return names and [getattr(value, name, None) for name in names]


def _paired(argument: object, gradient: object) -> Iterator[tuple[int, Any]]:
    if type(argument) is Reduction:
        argument = argument.out
    if type(argument) is Hole:
        yield argument.number, gradient
    elif parts := _parts(argument):
        gradients = [None] * len(parts) if gradient is None else _parts(gradient)
        if gradients is None or len(gradients) != len(parts):
            given = one_of_type(gradient) if gradients is None else f"{len(gradients)}"
            raise GradientError(
                f"must return {len(parts)} gradients, each an array or None, not {given}"
            )
        for pair in zip(parts, gradients, strict=True):
            yield from _paired(*pair)
