"""Uses of memory by the calling thread itself, ordered as commands are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from crossqueue.errors import ArgumentError
from crossqueue.runtime._native import Mode, Submission, Use, View, insistent, uninterrupted
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.buffer_state import BufferState
from crossqueue.runtime.scheduling import ordering, scopes, waiting
from crossqueue.runtime.scheduling.joins import Ending
from crossqueue.runtime.scheduling.scopes import Scope
from crossqueue.runtime.support import failures


class HostAccess(Ending):
    """Lasts for one `with` block. `begin` runs when its turn comes, and gives the block's array."""

    def __init__(
        self,
        buffer: View,
        mode: int,
        begin: Callable[[HostAccess], NDArray[Any] | None],
        *,
        closes: bool = False,
    ) -> None:
        super().__init__("a host access to the buffer", [Use(buffer, mode)], Submission())
        assert buffer._buffer is not None
        self.view = buffer
        self.state: BufferState = buffer._buffer
        self.mode = mode
        self._begin = begin
        self._closes = closes
        self._left = False
        self._array: NDArray[Any] | None = None
        self._writers: list[Submission] = []

    def __enter__(self) -> Any:
        if self._left or self.submission.held is not None:
            raise ArgumentError("a host access serves one `with` block: call host_access() again")
        try:
            self._open()
        except BaseException:
            self.__exit__()
            raise
        return self._array

    def raise_failure(self) -> None:
        failures.raise_first(self._writers)

    @insistent
    def __exit__(self, *failure: object) -> None:
        if self._left:
            return
        self._left = True
        if self._array is not None:
            self._array.flags.writeable = False
        if self.scope is not None:
            self.scope.close()
        # Those who follow this access follow a writer's failure that it did not raise.
        self.after, self.unrelated = self._writers, self.after + self.unrelated
        self.end_in_turn()

    @uninterrupted
    def _open(self) -> None:
        with ordering.locked():
            self._writers = ordering.pending(Use(self.view, Mode.READ)).after
            ordering.enter(self, None, admits=not self._closes)
        for earlier in self.after + self.unrelated:
            waiting.wait(earlier)
        self._array = self._begin(self)
        self.scope = Scope(self.uses, self)
        self.scope.is_block = True
        self.scope.coroutine = scopes.running_coroutine()
        self.scope.open()


def pending_for_host(view: View, *, writes: bool) -> tuple[list[Submission], list[Submission]]:
    """List an array's writers, and what else must end before the host reads it, or writes it."""
    if view._mode and not is_lent(view):  # A task's accessor is ready on any thread.
        return [], []
    if (observer := scopes.local.thread.observer) is not None:
        observer.before_read(view)
    reading = ordering.pending(Use(view, Mode.READ))
    readers = ordering.pending(Use(view, Mode.WRITE)).after if writes else []
    return reading.after, reading.unrelated + readers


def wait_for_array(view: View, *, writes: bool = False, exports: bool = False) -> None:
    """Wait until the host may use an array, and raise the error of a command that wrote it."""
    if view._storage.context is not None:
        view._storage.context.check()
    writers, others = pending_for_host(view, writes=writes)
    others += [native.marker() for native in foreign.producers_of([view])]
    # What a native command hands on is for its own stream.
    if not (exports and is_lent(view)):
        others += [scope.native.marker() for scope in scopes.entered_scopes() if scope.native]
    for submission in writers + others:
        waiting.wait(submission)
    failures.raise_first(writers)


def is_lent(view: View) -> bool:
    """Say whether an array is the own memory of a task that this thread is inside."""
    visible = scopes.visible_scopes()
    return bool(visible) and any(scope.covers(Use(view, Mode.READ)) for scope in visible)
