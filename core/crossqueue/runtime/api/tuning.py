"""`autotune`, and the look-up that each call of a tuned function makes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from crossqueue import forks
from crossqueue.errors import ArgumentError
from crossqueue.language.composites import dataclass_fields
from crossqueue.language.kernel import Func, Launchable
from crossqueue.runtime._native import Marked, View, completions, rehearsal
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.platform import Device
from crossqueue.runtime.api.queue import Queue

if TYPE_CHECKING:
    from crossqueue.runtime.api.tuner import Tuning

_T_co = TypeVar("_T_co", covariant=True)
_T = TypeVar("_T")

_MAX_KEYS = 4096
_MAX_DEPTH = 4
_BY_VALUE = (bool, str, type, np.dtype, np.bool_, Launchable, Func)


class Tuned(Protocol[_T_co]):
    """A function that `autotune` has wrapped."""

    tunings: list[Tuning]

    def __call__(self, *args: Any, **keywords: Any) -> _T_co: ...


def autotune(
    *misused: object, **choices: Sequence[Any]
) -> Callable[[Callable[..., _T]], Tuned[_T]]:
    """Have a function called with the combination of keywords that makes its commands fastest.

    The first call for a device, the arguments' types and their sizes' order of magnitude times each
    combination, and undoes what it wrote. The winner is kept in the disk cache.

    >>> import crossqueue as xq
    >>> @xq.kernel
    ... def double(item, x):
    ...     x[item.global_id(0)] *= 2
    >>> @autotune(group=(16, 64))
    ... def doubled(x, *, group):
    ...     x.queue.parallel_for(xq.NDRange(x.size, group), double, x)
    ...     return x
    >>> doubled(xq.Queue().full(256, 3)).tolist()[:2]
    [6, 6]
    >>> doubled.tunings[0].chosen in ({"group": 16}, {"group": 64})
    True
    """
    if misused or not choices:
        raise ArgumentError("autotune takes its choices as keywords, as in @autotune(rows=(8, 16))")
    with forks.postponed():
        from crossqueue.runtime.api.tuner import Tuner

    def decorate(function: Callable[..., _T]) -> Tuned[_T]:
        tuner = Tuner(function, choices)
        known: dict[Hashable, dict[str, Any]] = {}
        first_tuned = tuner.first_position

        @functools.wraps(function)
        def tuned(*args: Any, **keywords: Any) -> _T:
            if completions.rehearsals and (stand_in := rehearsal()) and stand_in.is_fake:
                return function(*args, **keywords, **tuner.first_choice(args, keywords))
            # Exact shapes are the quickest to read. A miss finds the tuning for their magnitudes.
            facts: list[Hashable] = []
            for each in args:
                if type(each) is Array and (context := each._context) is not None:
                    facts.append((each.shape, each.dtype, context.device))
                else:
                    facts.append(_facts(each, False))
            if keywords or len(args) > first_tuned:
                fixed = tuner.fixed_by(args, keywords)
                for name, each in keywords.items():
                    facts.append((name, name in fixed or _facts(each, False)))
                facts.append(tuple([(name, _exactly(each)) for name, each in fixed.items()]))
            if (chosen := known.get(key := tuple(facts))) is not None:
                return function(*args, **keywords, **chosen)
            if len(known) >= _MAX_KEYS:
                known.clear()
            remember = functools.partial(known.__setitem__, key)
            return cast("_T", tuner.call(args, keywords, lambda x: _facts(x, True), remember))

        vars(tuned)["tunings"] = tuner.tunings
        return cast("Tuned[_T]", tuned)

    return decorate


def _facts(value: Any, rough: bool, depth: int = _MAX_DEPTH) -> Any:
    """Give what a tuning depends on. Extents are exact, unless it is to be `rough`."""
    kind = type(value)
    if kind is int:
        return _magnitude(value)
    if kind is float or value is None:
        return kind
    if kind is Queue:
        return value._device_context.device
    if kind is np.ndarray or isinstance(value, View):
        place = value.device._record if kind is Array else kind
        return _extents(value.shape, rough), value.dtype, place
    if isinstance(value, _BY_VALUE):
        return kind, value
    if kind is FunctionType:  # A lambda may be a new one at each call.
        return value.__code__
    if kind is Device:
        return value._record
    if kind is Marked:
        return _facts(value._array, rough)
    if isinstance(value, np.integer | range):
        return kind, _magnitude(len(value) if isinstance(value, range) else int(value))
    if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
        place = getattr(value, "device", None)
        place = place if isinstance(place, Hashable) else str(place)
        return kind, _extents(tuple(value.shape), rough), value.dtype, place
    if isinstance(value, int) or hasattr(kind, "__members__"):  # An enum's member.
        return kind, value
    if (names := dataclass_fields(kind)) is not None:
        value = [getattr(value, name, None) for name in names]
    elif isinstance(value, dict):
        value = list(value.values())
    if depth and isinstance(value, tuple | list):
        parts = [_facts(part, rough, depth - 1) for part in value[:16]]
        return kind, _magnitude(len(value)), *parts
    return kind


def _extents(shape: tuple[int, ...], rough: bool) -> tuple[int, ...]:
    return tuple(_magnitude(int(extent)) for extent in shape) if rough else shape


def _magnitude(size: int) -> int:
    """Give the exponent of the power of two that covers a size, as a tile would."""
    return (size - 1).bit_length()


def _exactly(value: object) -> Hashable:
    try:
        hash(value)
    except TypeError:
        return repr(value)
    return value
