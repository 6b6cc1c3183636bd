"""Errors of commands that have already been submitted."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable

from crossqueue.errors import DependencyError
from crossqueue.runtime._native import QueueBase, Submission, completions, tick
from crossqueue.runtime.support import forking, housekeeper

_unreported: weakref.WeakSet[Failure] = weakref.WeakSet()
_logs: weakref.WeakValueDictionary[int, FailureLog] = weakref.WeakValueDictionary()
"""Those whose queues have had a failure."""


class Failure:
    """One command's error, until somebody collects it. If nobody does, it is printed."""

    def __init__(
        self, error: BaseException, name: str, submitted: int = 0, *, blocking: bool = True
    ) -> None:
        self.error = error
        self.name = name
        self.submitted = submitted
        self.blocking = blocking
        """Commands that depend on it are skipped, and it is printed in the end."""
        self.collected = 0
        """When, by `tick`."""
        self._traceback = error.__traceback__
        _unreported.add(self)
        completions.may_have_failures = True

    def collect(self) -> BaseException:
        """Give the error, to be raised or handled."""
        if not self.collected:
            self.collected = tick()
            housekeeper.wake()  # It lets go of the traceback.
        return self.error.with_traceback(self._traceback)

    def skip_error(self) -> DependencyError:
        error = DependencyError(
            f"the command was skipped, or ran on bad data, because it depends on {self.name}, "
            f"which failed with {type(self.error).__name__}: {self.error}. Commands run again "
            "once a wait for that one's event or queue has raised its error"
        )
        error.__cause__ = self.error
        return error

    def report(self) -> None:
        if self.blocking and not self.collected:
            self.collected = tick()
            error = self.error.with_traceback(self._traceback)
            housekeeper.report(f"{self.name} failed, and nothing waited for it", error)

    def __del__(self) -> None:
        self.report()


class FailureLog(dict[Failure, bool]):
    """What one queue's `wait` has to report: its own failures, and those that it inherited."""

    def __init__(self, queue: QueueBase) -> None:
        self._queue = weakref.ref(queue)
        self._prune_at = 0

    def add(self, failures: Iterable[Failure], own: bool) -> None:
        for failure in failures:
            self[failure] = own or self.get(failure, False)
        _logs[id(self)] = self
        if len(self) > self._prune_at:
            self._prune()

    def let_go(self) -> None:
        self._prune()
        if (queue := self._queue()) is not None:
            queue._let_go()

    def _prune(self) -> None:
        for failure in [failure for failure in list(self) if failure.collected]:
            self.pop(failure, None)
        self._prune_at = 2 * len(self)

    def collect(self) -> list[BaseException]:
        errors = []
        for failure in list(self):
            own = self.pop(failure, None)
            if own is not None and failure.blocking and not failure.collected:
                errors.append(failure.collect() if own else failure.skip_error())
        return errors


def lost_to(error: BaseException) -> Callable[[], Failure]:
    """Give a maker of failures for commands that will never end, which hold up no later one."""
    return functools.partial(Failure, error, "a command", blocking=False)


def raise_first(submissions: Iterable[Submission]) -> None:
    """Collect and raise the earliest failure that some submissions carry, and nobody collected."""
    found = [cause for each in submissions for cause in each.causes or () if not cause.collected]
    if found:
        raise min(found, key=lambda failure: failure.submitted).collect()


def any_uncollected() -> bool:
    """Say whether a failure skips commands. While none does, nobody need ask again."""
    if not _any_blocks():
        completions.may_have_failures = False
    if found := _any_blocks():  # Another thread may have made one meanwhile.
        completions.may_have_failures = True
    return found


def _any_blocks() -> bool:
    return any(x.blocking and not x.collected for x in list(_unreported))


def let_go_of_collected() -> None:
    for reference in _logs.valuerefs():
        if (log := reference()) is not None:
            log.let_go()


def report_all() -> None:
    for failure in list(_unreported):
        failure.report()


@forking.in_child
def _after_fork() -> None:
    for failure in _unreported:
        failure.blocking = False
