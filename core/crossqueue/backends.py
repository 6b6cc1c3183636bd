"""The names of backends. Installed plugins declare theirs, and are not loaded to do so."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from crossqueue import forks
from crossqueue.errors import SelectorError

if TYPE_CHECKING:
    from importlib.metadata import Distribution, EntryPoint

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_RESERVED = ("cpu", "gpu", "fpga", "accelerator", "device", "backend", "arch")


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
    OPENCL = "opencl"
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
    with forks.postponed():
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


def installed() -> dict[str, list[EntryPoint]]:
    """Give the installed plugins' entry points, by the names that they claim."""
    with forks.postponed():
        return _read_packages()[0]


def unreadable() -> dict[str, str]:
    """Give the packages whose entry points cannot be read, each with the error."""
    with forks.postponed():
        return _read_packages()[1]


def package_name(package: Distribution | None) -> str | None:
    """Give a package's name, unless its metadata is missing or damaged."""
    try:
        return package.name if package else None
    except Exception:
        return None


@functools.cache
def _read_packages() -> tuple[dict[str, list[EntryPoint]], dict[str, str]]:
    """Read each package apart, since `entry_points()` fails as a whole if any one is damaged."""
    from importlib.metadata import distributions

    found: dict[str, list[EntryPoint]] = {}
    errors: dict[str, str] = {}
    seen: set[str] = set()
    for package in distributions():
        try:
            entries = package.entry_points.select(group="crossqueue")
        except Exception as error:  # Which one depends on the damage, and on Python's version.
            label = package_name(package) or f"a package in {package.locate_file('')}"
            errors[label] = f"{type(error).__name__}: {error}"
            continue
        if entries and (name := package_name(package)):
            key = re.sub(r"[-_.]+", "-", name).lower()
            if key in seen:
                continue  # A copy that is earlier on the path hides this one.
            seen.add(key)
        for entry in entries:
            found.setdefault(normalise(entry.name), []).append(entry)
    for name in sorted(filter(is_valid_name, found)):
        declare(name)
    return found, errors
