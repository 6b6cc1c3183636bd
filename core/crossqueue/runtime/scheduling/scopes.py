"""What the core holds, and which of it a thread is inside: tasks and host accesses."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from crossqueue.runtime import _native
from crossqueue.runtime._native import (
    AccessMap,
    Hazards,
    Mode,
    PendingSet,
    QueueBase,
    Submission,
    Use,
    View,
)
from crossqueue.runtime.commands.plan import Access, Command, Plan
from crossqueue.runtime.resources.foreign import first_bytes
from crossqueue.runtime.resources.native_queue import NativeQueue

_ORDER_BITS = Mode.WRITE | Mode.UNORDERED


class OperationTape(Protocol):
    """Takes several commands as one step. See `gradients.recorder`."""

    def operation(
        self,
        name: str,
        inputs: Sequence[View],
        compute: Callable[[], Any],
        pull_back: Any,
        saved: frozenset[int],
    ) -> Any: ...

    def constant(self, view: View, compute: Callable[[], Any]) -> Any: ...


class Observer(Protocol):
    """Is told of all that one thread does with memory, through the runtime."""

    def before_command(
        self, queue: QueueBase, plan: Plan, accesses: Sequence[Access], command: Command | None
    ) -> bool:
        """Give True to withhold it. A graph's launch is no `command`."""

    def after_command(self, submission: Submission) -> None: ...

    def before_host_access(self, access: Access | None = None) -> None:
        """The host is about to wait for data, and with `access` to borrow a buffer's."""

    def before_read(self, view: View) -> None:
        """The host or another library is about to get an array's values."""

    def tape(self) -> OperationTape | None:
        """Give the tape that follows the thread's next command."""


class ThreadState:
    """What one thread holds up, and what it waits for."""

    def __init__(self) -> None:
        self.scopes: list[Scope] = []
        """Those that it is inside, the innermost last."""
        self.joined: list[Scope] = []
        """Others' that its present call works for."""
        self.awaiting: Submission | None = None
        self.recording = 0
        self.observer: Observer | None = None
        self.is_showing = False
        """It reads values only to make text of them."""

    def count_scopes(self) -> None:
        _native.count_scopes(len(self.scopes), sum(scope.is_hidden for scope in self.scopes))


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = ThreadState()


local = _Local()


def tape() -> OperationTape | None:
    observer = local.thread.observer
    return None if observer is None else observer.tape()


@contextlib.contextmanager
def showing() -> Iterator[None]:
    was_showing, local.thread.is_showing = local.thread.is_showing, True
    try:
        yield
    finally:
        local.thread.is_showing = was_showing


class Held:
    """A submission while the core holds it: a command, a host access or a join."""

    def __init__(self, name: str, uses: Sequence[Use], submission: Submission) -> None:
        self.name = name
        self.uses = uses
        self.submission = submission
        self.hazards: Sequence[Hazards] = ()
        """What each use met."""
        self.after: list[Submission] = []
        """What it follows, and inherits the failures of."""
        self.unrelated: list[Submission] = []
        """What it only waits for."""
        self.calls_user = False
        self.submitter: Scope | None = None
        self.parents: Sequence[Scope] = ()
        """The scopes whose place in the order it takes."""
        self.root: Held | None = None
        """The holder of the outermost of those."""
        self.scope: Scope | None = None
        """Its own, once it has begun."""

    def directly_follows(self, other: Held) -> bool:
        """Say whether their queue or their memory puts it after another. Neither is nested."""
        own, earlier = self.submission, other.submission
        if self.parents or other.parents or own.submitted <= earlier.submitted:
            return False
        return own.order == earlier.order != 0 or any(
            use.meets(theirs) and (use.mode | theirs.mode) & _ORDER_BITS == Mode.WRITE
            for use in self.uses
            for theirs in other.uses
        )


active: OrderedDict[Held, None] = OrderedDict()
"""All that is held, the oldest first."""
_lending: dict[Scope, None] = {}
"""The open scopes that have a buffer's memory."""


class Scope:
    """A task's function or a host access's block, and the work that takes its place in the order.

    With no holder, the function is only being recorded into a graph.
    """

    def __init__(
        self, uses: Sequence[Use], holder: Held | None, native: NativeQueue | None = None
    ) -> None:
        self.uses = uses
        self.holder = holder
        self.native = native
        """The one that a native command's function enqueues on."""
        self.thread: ThreadState | None = None
        """The one that is inside it."""
        self.coroutine: object = None
        self.is_block = False
        """It is a host access, so its thread's next commands come after it in the program too."""
        self.opened = _native.tick()
        self.tails: dict[QueueBase, Submission] = {}
        """The last command that it gave each queue."""
        self.put_off: dict[tuple[QueueBase, bool], Submission] = {}
        """The last that was not its child, and with True the last such that calls the user."""
        self.gave_way = False
        self.body: Submission | None = None
        """Ends with the function or the block. There is none until it has a child."""
        self.children = PendingSet()
        self.free: set[Submission] = set()
        """Held ones that are known not to wait for its end."""
        self._prune_at = 64
        self._worked: tuple[AccessMap, Submission] | None = None
        self.is_hidden = any(
            not use.mode & Mode.WRITE or (use.buffer is not None and not _lies_at_home(use))
            for use in uses
        )
        """Its own work could miss it in the shared map, as a reader or by another address."""

    @functools.cached_property
    def owned(self) -> list[Use]:
        """Its uses, and the same of the memory that its buffers are lent in."""
        owned = [use for use in self.uses if not use.mode & Mode.UNORDERED]
        for use in self.uses:
            owned += replica_uses(use)
        return owned

    @functools.cached_property
    def accesses(self) -> AccessMap:
        """Orders its children."""
        return AccessMap()

    @functools.cached_property
    def deferred(self) -> AccessMap:
        """Has what it submitted that is not its child."""
        return AccessMap()

    @functools.cached_property
    def inherited(self) -> list[Scope]:
        """The scopes around its holder, but for those that own nothing more."""
        parents = () if self.holder is None else self.holder.parents
        return [parent for parent in parents if not all(self.covers(use) for use in parent.owned)]

    def covers(self, use: Use) -> bool:
        return any(own.covers(use) for own in self.owned)

    def lends(self, use: Use) -> bool:
        return any(lent.covers(use) for own in self.uses for lent in replica_uses(own))

    def note_work(self, uses: Sequence[Use]) -> None:
        # A submission that never ends, since what is its work must not depend on time.
        self._worked = self._worked or (AccessMap(), Submission())
        self._worked[0].enter(self._worked[1], uses)

    def has_worked_on(self, use: Use) -> bool:
        """Say whether a use conflicts with a child's, be that pending or not."""
        return self._worked is not None and bool(self._worked[0].hazards(use).after)

    def note_free(self, submissions: set[Submission]) -> None:
        self.free |= submissions
        if len(self.free) > self._prune_at:
            self.free = {each for each in self.free if each.held is not None}
            self._prune_at = 2 * len(self.free) + 64

    def open(self) -> None:
        self.thread = local.thread
        self.thread.scopes.append(self)
        self.thread.count_scopes()
        if self.holder is not None and any(use.buffer is not None for use in self.uses):
            _lending[self] = None

    def close(self) -> None:
        _lending.pop(self, None)
        thread, self.thread = self.thread, None
        if thread is not None:
            thread.scopes.remove(self)
            local.thread.count_scopes()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        self.open()
        try:
            yield
        finally:
            self.close()


def replica_uses(use: Use) -> list[Use]:
    """Give the same use of each replica of a buffer."""
    if use.buffer is None:
        return []
    nbytes = use.buffer.nbytes
    return [Use(first_bytes(replica.storage, nbytes), use.mode) for replica in use.buffer.replicas]


def _lies_at_home(use: Use) -> bool:
    assert use.buffer is not None
    return all(replica.storage.handle == use.low for replica in use.buffer.replicas)


def running_coroutine() -> object:
    """Give the asyncio task that is running on this thread, if any."""
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        return None


def entered_scopes() -> list[Scope]:
    """List the scopes that the caller is inside, the innermost last."""
    thread = local.thread
    coroutine = running_coroutine() if thread.scopes else None
    return [each for each in thread.scopes if each.coroutine in (None, coroutine)] + thread.joined


def visible_scopes() -> list[Scope]:
    """List those, and the scopes that they take the place of."""
    found: dict[Scope, None] = {}
    for scope in entered_scopes():
        found |= dict.fromkeys([*scope.inherited, scope])
    return list(found)


@contextlib.contextmanager
def joining(uses: Sequence[Use]) -> Iterator[None]:
    """Count a call on a buffer's lent array as the borrower's, on any thread or coroutine."""
    thread = local.thread
    before = thread.joined
    arrays = [use for use in uses if use.buffer is None and not use.mode & Mode.UNORDERED]
    if _lending and arrays:
        visible = visible_scopes()
        arrays = [use for use in arrays if not any(scope.covers(use) for scope in visible)]
        lenders = [each for each in list(_lending) if any(map(each.lends, arrays))]
        thread.joined = before + lenders[-1:]
    try:
        yield
    finally:
        thread.joined = before


@contextlib.contextmanager
def giving_way() -> Iterator[None]:
    """Free a native command's queue while its function is in the runtime, and may block there."""
    scope = local.thread.scopes[-1] if local.thread.scopes else None
    if scope is None or scope.native is None or scope.gave_way:
        yield
        return
    scope.gave_way = True
    scope.native.give_way()
    try:
        yield
    finally:
        scope.gave_way = False
        scope.native.take_back()
