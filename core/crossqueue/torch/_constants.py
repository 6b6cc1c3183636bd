"""The globals that an operator reads. Its backward pass runs it again, so they must not change."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from crossqueue.compiler.compiled import look_up
from crossqueue.errors import GradientError
from crossqueue.language.kernel import Definition

_PLAIN = (bool, int, float, complex, np.generic, str, bytes, type(None))
_RANDOM = (random.Random, np.random.Generator, np.random.RandomState)
_MAX_DEPTH = 3
_MAX_ITEMS = 256

State: TypeAlias = dict[tuple[Any, ...], object]
"""Values by their paths: a root's number, and then attributes and keys."""


class _Root(NamedTuple):
    holder: object
    name: str
    names: Sequence[str]
    """All that its function mentions, and so the attributes that it may read."""


class _Version(NamedTuple):
    tensor: int
    version: int


class Constants:
    """What a function names, or its kernels and helpers do, with their attributes and items."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._roots: list[_Root] | None = None
        self._scratch: set[tuple[Any, ...]] | None = None
        """The tensors that the function writes itself."""
        self._unrepeatable = ""
        """Why no two runs are alike."""
        self.latest: State = {}
        """As the last forward pass left them."""

    def now(self) -> State:
        if self._roots is None:
            self._roots = list(self._named(self._function, set()))
        found: State = {}
        for number, (holder, name, names) in enumerate(self._roots):
            for path, value in _leaves(look_up(holder, name), names, (number,)):
                if isinstance(value, torch.Tensor):
                    value = _Version(id(value), 0 if value.is_inference() else value._version)
                elif isinstance(value, np.ndarray):
                    value = value.flat[:_MAX_ITEMS].tobytes()
                found[path] = value
        return found

    def key(self) -> str:
        return repr([each for each in self.now().values() if type(each) is not _Version])

    def before_forward(self) -> None:
        if self._scratch is None:
            self.latest = self.now()

    def after_forward(self) -> None:
        before, self.latest = self.latest, self.now()
        if self._scratch is None:
            self._scratch = {path for path, _ in _changed(before, self.latest, _Version)}
            for path, _ in _changed(before, self.latest, (int, float, np.number)):
                self._unrepeatable = f"changes {self._name(path)} itself: make it an argument"

    def check(self, before: State) -> None:
        if self._unrepeatable:
            raise self._error(self._unrepeatable)
        for path, new in _changed(before, self.now(), object):
            if path not in (self._scratch or ()):
                is_array = isinstance(new, _Version | bytes)
                how = "changed" if is_array else f"gone from {before[path]} to {new}"
                raise self._error(
                    f"reads {self._name(path)}, which has {how} since the "
                    "forward pass: make it an argument, or call backward() before you change it"
                )

    def _name(self, path: tuple[Any, ...]) -> str:
        assert self._roots is not None
        root: str = self._roots[path[0]].name.replace("cell_contents", "a variable of its closure")
        return root + "".join(f"[{key!r}]" for key in path[1:])

    def _error(self, problem: str) -> GradientError:
        code = self._function.__code__
        return GradientError(
            f"{code.co_filename}:{code.co_firstlineno}: the backward pass runs "
            f"{self._function.__name__} again, and that {problem}"
        )

    def _named(self, function: Any, seen: set[object], in_kernel: bool = False) -> Iterator[_Root]:
        if function in seen:
            return
        seen.add(function)
        names = sorted(_names_in(function.__code__))
        places = [(function.__globals__, name) for name in names]
        places += [(cell, "cell_contents") for cell in function.__closure__ or ()]
        for holder, name in places:
            leaves = [value for _, value in _leaves(look_up(holder, name), names, (0,), True)]
            for value in leaves:
                if isinstance(value, Definition):
                    yield from self._named(value.function, seen, True)
                elif isinstance(value, FunctionType) and value.__module__ == function.__module__:
                    yield from self._named(getattr(value, "__wrapped__", value), seen, in_kernel)
                elif _is_random(value) and not in_kernel:
                    self._unrepeatable = "draws random numbers: pass them in"
            if any(isinstance(value, (*_PLAIN, torch.Tensor, np.ndarray)) for value in leaves):
                yield _Root(holder, name, names)


def _is_random(value: object) -> bool:
    owner = getattr(value, "__self__", value)
    return value is np.random.default_rng or isinstance(owner, _RANDOM)


def _changed(before: State, after: State, cls: Any) -> list[tuple[tuple[Any, ...], object]]:
    pairs = ((path, old, after.get(path)) for path, old in before.items() if isinstance(old, cls))
    return [(path, new) for path, old, new in pairs if old is not new and old != new]


def _leaves(
    value: Any, names: Sequence[str], path: tuple[Any, ...], with_code: bool = False
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, (*_PLAIN, torch.Tensor, np.ndarray)):
        yield path, value
        return
    if with_code:
        yield path, value
    if len(path) > _MAX_DEPTH or isinstance(value, Definition | FunctionType):
        return
    parts: Any = ()
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
    else:
        with contextlib.suppress(TypeError):
            spaces = vars(value), vars(type(value))
            parts = [(name, own[name]) for own in spaces[::-1] for name in names if name in own]
    for key, part in list(itertools.islice(parts, _MAX_ITEMS)):
        yield from _leaves(part, names, (*path, key), with_code)


def _names_in(code: CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
