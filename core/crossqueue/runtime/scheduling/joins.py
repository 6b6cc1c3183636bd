"""Ending a held submission once others have ended. A join is one that does nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from crossqueue.runtime import _native
from crossqueue.runtime._native import Hazards, State, Submission, Use
from crossqueue.runtime.resources.timeline import forget_with_owners
from crossqueue.runtime.scheduling import waiting
from crossqueue.runtime.scheduling.scopes import Held, active
from crossqueue.runtime.support import housekeeper
from crossqueue.runtime.support.workers import Job


class Ending(Held):
    """Knows how to end, with the work that took its place in the order."""

    def end_in_turn(self) -> None:
        """End once its dependencies and its children have. Later commands count on that."""
        scope = self.scope
        self._children = [] if scope is None else scope.children.submissions()
        self._closed = _native.tick()
        waits = [*self.after, *self.unrelated, *self._children]
        body = None if scope is None else scope.body
        self.submission.after = waits if body is None else [*waits, body]
        self.scope = None  # Only now, so that other threads always find its children.
        if body is not None:
            for waiter in body.settle():
                waiter()
        self._go_on()

    def inherit(self) -> None:
        self.submission.inherit(self.after, self.submission.submitted)
        self.submission.inherit(self._children, self._closed)

    def settle(self) -> list[Job]:
        """End the hold, and give those who waited for that."""
        if self.submission.causes and self.submission.state == State.HELD:
            forget_with_owners(self.uses)
            housekeeper.wake()  # The failure may have been collected already.
        self.after, self.unrelated, self._children = [], [], []
        self.uses = self.hazards = self.parents = ()
        self.submitter = self.scope = self.root = None
        active.pop(self, None)
        return list(self.submission.settle())

    def _go_on(self) -> None:
        waits = self.submission.after or []
        while waits and waits[-1].state == State.DONE:
            waits.pop()
        if waits:
            waiting.when_ended(waits[-1], self._go_on)
            return
        self.inherit()
        for waiter in self.settle():
            waiter()


def start_join(
    submission: Submission,
    after: list[Submission],
    uses: Sequence[Use] = (),
    hazards: Sequence[Hazards] = (),
) -> None:
    """Have a held submission end with some others."""
    join = submission.held = Ending("a join", uses, submission)
    join.after, join.hazards = after, hazards
    active[join] = None
    join.end_in_turn()


@_native.uninterrupted
def _start_joins(submissions: list[Submission]) -> None:
    while submissions:
        try:
            submission = submissions.pop()
        except IndexError:  # Another thread has taken the last.
            return
        start_join(submission, submission.after or [])


_native.completions.start_joins = _start_joins
