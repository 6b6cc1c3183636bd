"""The names of backends. Installed plugins declare theirs, and are not loaded to do so."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from crossqueue.errors import SelectorError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED = ("cpu", "gpu", "fpga", "device", "backend", "arch")


class _OpenEnum(enum.EnumType):
    def __getattr__(cls, name: str) -> Any:
        if name.isupper() and name.lower() in installed():
            return cls._member_map_[name]
        return (
            cls._member_map_[name] if name in cls._member_map_ else super().__getattribute__(name)
        )

    def __getitem__(cls, name: str) -> Any:
        installed()
        return super().__getitem__(name)

    def __iter__(cls) -> Iterator[Any]:
        installed()
        return super().__iter__()

    def __len__(cls) -> int:
        installed()
        return super().__len__()


class Backend(enum.StrEnum, metaclass=_OpenEnum):
    """A backend's name. Each plugin that is installed or registered adds a member.

    >>> Backend("CUDA") is Backend.CUDA == "cuda"
    True
    """

    HOST = "host"
    CUDA = "cuda"
    HIP = "hip"
    LEVEL_ZERO = "level_zero"
    DEBUG = "debug"

    @classmethod
    def _missing_(cls, value: object) -> Backend:
        known = [member.value for member in cls]
        if isinstance(value, str) and normalise(value) in known:
            return cls(normalise(value))
        raise SelectorError(f"{value!r} is no backend{suggest(str(value), known)}")


def normalise(name: str) -> str:
    """Spell a backend's name as the enum does."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def suggest(word: str, known: list[str]) -> str:
    """End a message about an unknown word with the nearest known one, and with all of them."""
    import difflib

    nearest = difflib.get_close_matches(normalise(word)[:64], known, n=1, cutoff=0)
    return f". Did you mean {nearest[0]!r}? The choices are {', '.join(known)}"


def is_valid_name(name: str) -> bool:
    """Say whether a selector and `crossqueue.target` could tell a backend of this name."""
    return bool(_NAME.fullmatch(name)) and name not in _RESERVED


def declare(name: str) -> Backend:
    """Add a member, if there is none of this name."""
    if name not in Backend._value2member_map_:
        member = str.__new__(Backend, name)
        member._name_ = name.upper()
        member._value_ = name
        Backend._member_map_[member._name_] = Backend._value2member_map_[name] = member
        Backend._member_names_.append(member._name_)
    return Backend(name)


@functools.cache
def installed() -> dict[str, list[EntryPoint]]:
    """Find the installed plugins' entry points, by the names that they claim."""
    from importlib.metadata import entry_points

    found: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group="crossqueue"):
        found.setdefault(normalise(entry.name), []).append(entry)
    for name in sorted(filter(is_valid_name, found)):
        declare(name)
    return found
