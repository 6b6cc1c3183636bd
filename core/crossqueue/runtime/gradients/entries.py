"""What a tape notes: each kind of step, with what flows through it and how it is undone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from crossqueue.compiler.autodiff.derivative import Derivative, Request
from crossqueue.errors import GradientError
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.gradients import launches
from crossqueue.runtime.gradients.memory import Value, changed_outside, shown
from crossqueue.runtime.gradients.places import Place
from crossqueue.runtime.gradients.shadows import Shadows

Numbers = frozenset[int]
NONE: Numbers = frozenset()
_FIRST = frozenset([0])


class Step(NamedTuple):
    """Some arrays, and which of them are read and written, by their numbers."""

    places: Sequence[Place]
    reads: Numbers
    writes: Numbers


class Entry(ABC):
    line: str
    """Where the program made the step."""

    def __init__(self, step: Step, covered: Numbers = NONE) -> None:
        self.places, self.reads, self.writes = step
        self.covered = covered
        """The arrays of which every element is overwritten."""
        self.values: dict[int, Value] = {}

    def reached(self, wanted: Numbers) -> Numbers:
        """Give the arrays that get something which depends on some others."""
        return self.writes if wanted & self.reads else NONE

    @abstractmethod
    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        """Turn the gradients by the contents after the step into those by the contents before."""


class Launched(Entry):
    def __init__(
        self,
        queue: Queue,
        step: Step,
        derivative: Derivative,
    ) -> None:
        super().__init__(step, derivative.covered)
        self._queue = queue
        self._derivative = derivative

    def reached(self, wanted: Numbers) -> Numbers:
        return self._derivative.reached(wanted)

    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        queue, places = self._queue, self.places
        blank = frozenset([number for number in wanted if shadows.is_blank(places[number])])
        try:
            reverse = self._derivative.reverse(Request(wanted, seeded, blank))
        except GradientError as error:
            raise GradientError(f"{error}\n  launched from {self.line}") from None
        # A borrowed shadow moves when it is first to be written, so that comes first.
        views = {
            n: shadows.of(
                places[n], queue, updates=n in reverse.updated, overwrites=n in reverse.overwritten
            )
            for n in (*reverse.updated, *reverse.shadows - reverse.updated)
        }
        launches.run(
            queue,
            shadows.allocator,
            self._derivative,
            reverse,
            places,
            views,
            lambda n: self.values[n].view(),
        )
        for number in reverse.spent:
            if number in wanted or places[number].is_dense:
                shadows.clear(places[number], queue)


class Overwritten(Entry):
    """A fill of the first place, or a copy to it from the second."""

    def __init__(self, queue: Queue, places: Sequence[Place]) -> None:
        super().__init__(Step(places, frozenset(range(1, len(places))), _FIRST), _FIRST)
        self._queue = queue

    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        if 1 not in wanted:
            shadows.clear(self.places[0], self._queue)
        else:
            gradient = shadows.take(self.places[0], self._queue)
            shadows.add(self.places[1], self._queue, gradient, is_given_away=True)


class Opaque(Entry):
    """A step that has no derivative."""

    def __init__(self, step: Step, what: str, remedy: str) -> None:
        super().__init__(step)
        self._what = what
        self._remedy = remedy

    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        if wanted & (self.reads | seeded):
            raise GradientError(
                f"{self.line}: {self._what} has no derivative, and the gradient depends on it: "
                f"{self._remedy}"
            )


class Changed(Entry):
    """A write that the tape did not follow, or with `differs` one that there may have been."""

    def __init__(self, place: Place, differs: Callable[[], bool] | None = None) -> None:
        super().__init__(Step([place], NONE, _FIRST))
        self.differs = differs

    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        if self.differs is None:
            raise changed_outside(self.line, self.places[0])
        if self.differs():
            raise GradientError(
                f"{self.line}: {shown(self.places[0])} was changed in place before this line, by "
                "code that the tape cannot follow, and the gradient depends on it: make the change "
                "with a kernel or an array operation"
            )


class Read(Entry):
    """The host has had some values, and may have put them into any later step."""

    def __init__(self, places: Sequence[Place]) -> None:
        super().__init__(Step(places, frozenset(range(len(places))), NONE))

    def reverse(self, wanted: Numbers, seeded: Numbers, shadows: Shadows) -> None:
        raise GradientError(
            f"{self.line}: this reads {shown(self.places[min(wanted)])}, which depends on a "
            "source, and the tape cannot follow it into later commands: keep it in an array, or "
            "read crossqueue.detach(x) to treat it as a constant"
        )
