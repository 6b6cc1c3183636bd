"""The globals that an operator reads. Its backward pass runs it again, so they must not change."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from crossqueue.compiler.compiled import look_up
from crossqueue.errors import GradientError
from crossqueue.language.kernel import Definition

_NUMBERS = (bool, int, float, complex, np.generic)


class Constants:
    """The numbers that a function names, or its kernels and helpers do, and their attributes."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._names: list[tuple[object, str]] | None = None

    def now(self) -> list[object]:
        if self._names is None:
            self._names = list(_named(self._function, set()))
        return [look_up(holder, name) for holder, name in self._names]

    def check(self, before: list[object]) -> None:
        for (_, name), old, new in zip(self._names or (), before, self.now(), strict=True):
            if old is not new and not np.array_equal(old, new):  # type: ignore[arg-type]
                what = "a variable of its closure" if name == "cell_contents" else name
                code = self._function.__code__
                raise GradientError(
                    f"{code.co_filename}:{code.co_firstlineno}: {self._function.__name__} reads "
                    f"{what}, which has gone from {old} to {new} since the forward pass: make it "
                    "an argument, or call backward() before you change it"
                )


def _names_in(code: CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _named(function: Any, seen: set[object]) -> Iterator[tuple[object, str]]:
    if function in seen:
        return
    seen.add(function)
    names = sorted(_names_in(function.__code__))
    places = [(function.__globals__, name) for name in names]
    places += [(cell, "cell_contents") for cell in function.__closure__ or ()]
    for holder, name in list(places):
        if not isinstance(owner := look_up(holder, name), (*_NUMBERS, Definition, FunctionType)):
            with contextlib.suppress(TypeError):
                own = {**vars(type(owner)), **vars(owner)}
                places += [
                    (owner, each)
                    for each in names
                    if isinstance(own.get(each), (*_NUMBERS, Definition))
                ]
    for holder, name in places:
        value = look_up(holder, name)
        if isinstance(value, _NUMBERS):
            yield holder, name
        elif isinstance(value, Definition):
            yield from _named(value.function, seen)
        elif isinstance(value, FunctionType) and value.__module__ == function.__module__:
            yield from _named(getattr(value, "__wrapped__", value), seen)
