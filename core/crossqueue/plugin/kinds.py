"""Handles that tell their kind by their Python type, for drivers that follow any pointer."""

from __future__ import annotations

from collections.abc import Iterable

from crossqueue.errors import ArgumentError
from crossqueue.plugin.hookspecs import Handle


def _as_plain_int(handle: int) -> tuple[type[int], tuple[int]]:
    return int, (int(handle),)


class HandleKinds:
    """The names of a driver's C types. A handle is of the kind that its class's name ends with.

    That is so for those from `label`, and for ctypes bindings that are made from the header.

    >>> kinds = HandleKinds(["toy_queue", "toy_event"])
    >>> handle = kinds.label("toy_event", 64)
    >>> kinds.check(Handle(64, handle), "toy_queue")
    Traceback (most recent call last):
    crossqueue.errors.ArgumentError: 0x40 is a toy_event: give a toy_queue
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._types = {name: type(name, (int,), {"__reduce__": _as_plain_int}) for name in names}

    def label(self, kind: str, handle: int) -> int:
        """Give a handle as an int that tells its kind, for `get_native`."""
        labelled: int = self._types[kind](handle)
        return labelled

    def check(self, handle: Handle, *wanted: str, kind: str | None = None) -> str | None:
        """Refuse a handle that is null or of another kind. Give its `kind`, if that is known."""
        expected = " or a ".join(wanted)
        if not handle.value:
            raise ArgumentError(f"the handle is null: give a {expected}")
        classes = (cls.__name__ for cls in type(handle.source).__mro__)
        kind = kind or next((x for name in classes for x in self._types if name.endswith(x)), None)
        if kind is not None and kind not in wanted:
            raise ArgumentError(f"{handle.value:#x} is a {kind}: give a {expected}")
        return kind
