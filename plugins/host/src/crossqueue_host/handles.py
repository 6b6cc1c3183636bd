"""The register of live handles, by which a bad one is told without following it."""

import itertools
import weakref
from collections.abc import Callable
from typing import ClassVar, TypeVar

from crossqueue.plugin import ArgumentError, Resource

_live: dict[int, "Registered"] = {}
_serials = itertools.count(1)


class Registered(Resource):
    """A driver object that can be found from its handle until it is destroyed.

    Every wrapper of a handle shares this one object, and what is native in it lasts as long as it
    does. So a wrapper that outlives the handle's owner still touches no freed memory.
    """

    kind: ClassVar[str]

    def register(self, handle: int = 0, free: Callable[[int], None] | None = None) -> None:
        """Take a handle from the pool, or else make one in the pool's form: a tagged address."""
        self.handle = handle or (next(_serials) & 0x7FFF) << 48 | id(self)
        if free is not None:
            weakref.finalize(self, free, self.handle).atexit = False
        _live[self.handle] = self

    def release(self, owned: bool) -> None:
        if owned:
            _live.pop(self.handle, None)


_Kind = TypeVar("_Kind", bound=Registered)


def find(handle: int, wanted: type[_Kind]) -> _Kind:
    """Give the object with this handle, or raise `ArgumentError`."""
    found = _live.get(handle)
    if isinstance(found, wanted):
        return found
    if found is not None:
        problem = f"{handle:#x} is of the wrong kind: {found.kind}"
    elif handle == 0:
        problem = "this one is null"
    else:
        problem = f"{handle:#x} was destroyed, or never was a handle of the host backend"
    raise ArgumentError(
        f"a host {wanted.kind} handle is needed, but {problem}. Give what get_native returns for "
        f"a host {wanted.kind} that is still alive"
    )


def is_handle(value: int) -> bool:
    """Say whether a number is the handle of a live object."""
    return value in _live
