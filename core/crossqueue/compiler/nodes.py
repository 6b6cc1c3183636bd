"""Dataclasses that are quick to define and to make, since a first launch waits for dozens."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """Only the type checker keeps its instances from being changed."""
    made: type[T] = _made(cls, hashable=True)
    return made


@dataclass_transform(field_specifiers=(field,))
def mutable(cls: type[T]) -> type[T]:
    made: type[T] = _made(cls, hashable=False)
    return made


def _made(cls: Any, hashable: bool) -> Any:
    """`dataclass` compiles each method that it writes, and a docstring's signature is slow too."""
    cls.__doc__ = cls.__doc__ or cls.__name__
    cls = dataclass(slots=True, eq=False, repr=False)(cls)
    names = [each.name for each in fields(cls) if each.compare]
    key = attrgetter("__slots__", *names)  # The first makes it a tuple, however few follow.
    cls.__eq__ = lambda self, other: (
        self is other or (type(other) is cls and key(self) == key(other))
    )
    cls.__hash__ = (lambda self: hash(key(self))) if hashable else None
    cls.__repr__ = lambda self: (
        f"{cls.__name__}({', '.join(repr(getattr(self, name)) for name in names)})"
    )
    return cls
