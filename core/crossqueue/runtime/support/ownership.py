"""The one handle type: who destroys a native object, and when."""

from __future__ import annotations

import enum
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from crossqueue.errors import ArgumentError
from crossqueue.runtime.support import forking, housekeeper


class Ownership(enum.StrEnum):
    """Whether crossqueue destroys a handle that it wraps.

    >>> Ownership("Transfer") is Ownership.TRANSFER
    True
    """

    KEEP = "keep"
    TRANSFER = "transfer"

    @classmethod
    def _missing_(cls, value: object) -> Ownership:
        for member in cls:
            if isinstance(value, str) and value.strip().lower() == member:
                return member
        raise ArgumentError(f'ownership is "keep" or "transfer", not {value!r}')


class Key(NamedTuple):
    """What makes two wrappers the same native object."""

    backend: str
    kind: str
    value: int
    scope: object = None
    """What else tells it apart, where one value names several objects."""


class ReleaseNode:
    """What must be done once a native object is out of use. Children go before their parent."""

    __slots__ = ("children", "key", "owned", "owners", "parent", "release", "spared")

    def __init__(
        self, key: Key, release: Callable[[bool], None], owned: bool, parent: ReleaseNode | None
    ) -> None:
        self.key = key
        self.release: Callable[[bool], None] | None = release
        self.owned = False
        self.parent = parent
        self.children: dict[ReleaseNode, None] = {}
        self.owners: list[object] = []
        self.spared = False
        """Others may use it until the process ends, so the exit leaves it alone."""
        (_roots if parent is None else parent.children)[self] = None
        if owned:
            self.own()

    def own(self) -> None:
        self.owned = True
        _owned[self.key] = self

    def end(self) -> None:
        """Release the object, and what is left of its children. Never called by a finaliser."""
        with _lock:
            while self.children:
                self.children.popitem()[0].end()
            release, self.release = self.release, None
            if release is None:
                return
            (_roots if self.parent is None else self.parent.children).pop(self, None)
            if _owned.get(self.key) is self:
                del _owned[self.key]
            try:
                release(self.owned)
            except Exception as error:
                # A faulted or destroyed context has taken its objects with it.
                if not self._is_in_lost_context(error):
                    housekeeper.report(f"releasing a {self.key.kind} failed", error)
            self.owners.clear()

    def _is_in_lost_context(self, error: Exception) -> bool:
        root = self
        while root.parent is not None:
            root = root.parent
        return bool(getattr(error, "fatal", False)) or not root.owned

    def end_at_exit(self) -> bool:
        """End all that is not spared and holds nothing spared, and say whether this ended."""
        ended = [child.end_at_exit() for child in reversed(list(self.children))]
        if self.spared or not all(ended):
            return False
        self.end()
        return True


class OwnedHandle:
    """Keeps a native object, its parent and its owners alive. Dropping it ends the record."""

    __slots__ = ("__weakref__", "parent", "record")

    def __init__(
        self,
        key: Key,
        release: Callable[[bool], None],
        *,
        owned: bool = True,
        parent: OwnedHandle | None = None,
        listed: bool = True,
    ) -> None:
        self.parent = parent
        self.record: ReleaseNode = ReleaseNode(
            key, release, owned, parent.record if parent else None
        )
        if listed:
            _wrappers[key] = self

    def adopt(self, ownership: Ownership, owner: object) -> None:
        """Take on what one more `make_*` call said of the same handle."""
        if ownership is Ownership.TRANSFER:
            refuse_if_owned(self.record.key)
            self.record.own()
        if owner is not None and not any(known is owner for known in self.record.owners):
            self.record.owners.append(owner)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then this module's globals may be gone, and there is no thread to release anything.
        if not is_finalizing() and hasattr(self, "record"):
            discard(self.record)


_roots: dict[ReleaseNode, None] = {}
_owned: dict[Key, ReleaseNode] = {}
_wrappers: weakref.WeakValueDictionary[Key, OwnedHandle] = weakref.WeakValueDictionary()
_discarded: deque[ReleaseNode] = deque()
_lock = threading.RLock()


def find(key: Key) -> OwnedHandle | None:
    """Give the live wrapper of a handle."""
    found = _wrappers.get(key)
    return found if found is not None and found.record.release is not None else None


def refuse_if_owned(key: Key) -> None:
    if key in _owned:
        raise already_owned(key)


def already_owned(key: Key) -> ArgumentError:
    return ArgumentError(
        f"the {key.backend} {key.kind} {key.value:#x} belongs to crossqueue already, so it "
        'cannot be transferred again: wrap it with ownership="keep"'
    )


def discard(record: ReleaseNode) -> None:
    """Have a record ended soon, on another thread. A finaliser may call this."""
    _discarded.append(record)
    housekeeper.wake()


@housekeeper.chore
def flush() -> bool:
    """End the discarded records now."""
    with _lock:
        while _discarded:
            _discarded.popleft().end()
    return False


def end_all() -> None:
    """At exit, release what is left. A context that was only borrowed may be gone already."""
    flush()
    for record in reversed(list(_roots)):
        if record.owned:
            record.end_at_exit()


@forking.in_child
def _after_fork() -> None:
    """What the child inherited is the parent's to release."""
    global _lock
    _lock = threading.RLock()
    _discarded.clear()
    records = list(_roots)
    while records:
        record = records.pop()
        record.release = lambda owned: None
        records += record.children
