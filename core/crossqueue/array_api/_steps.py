"""Operations that a tape takes as one step, since their kernels are not for it to differentiate."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from crossqueue.runtime.api.array import Array
from crossqueue.runtime.scheduling import scopes

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Rule(NamedTuple):
    """An operation's arrays are numbered: those among its arguments, and then its results."""

    name: str
    gradients: Callable[..., Sequence[Any]] | None = None
    """It takes the seed and the `saved` arrays, and holds no others. For each input it gives a
    function that computes the gradient, or None."""
    saved: tuple[int, ...] = ()


RULES: dict[str, Callable[..., Rule]] = {}
"""By an operation's name: what takes its arguments and gives its rule. See `_gradients`."""


def one_step(function: Callable[_P, _T]) -> Callable[_P, _T]:
    local = scopes.local

    @functools.wraps(function)
    def step(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if local.thread.observer is None or (tape := scopes.tape()) is None:
            return function(*arguments, **keywords)
        flat = [x for each in arguments for x in (each if type(each) is tuple else [each])]
        if not (inputs := [x for x in flat if type(x) is Array]):
            return function(*arguments, **keywords)
        rule = RULES[function.__name__](*arguments, **keywords)
        pull_back = rule.gradients and functools.partial(_pull_back, rule)
        again = functools.partial(step, *arguments, **keywords)  # For a tape round this one.
        result: _T = tape.operation(rule.name, inputs, again, pull_back, frozenset(rule.saved))
        return result

    return step


def _pull_back(
    rule: Rule, arrays: Mapping[int, Array], seeds: list[Array], wanted: frozenset[int]
) -> list[tuple[int, Array]]:
    assert rule.gradients is not None
    gradients = rule.gradients(*seeds, *(arrays[number] for number in rule.saved))
    return [(n, compute()) for n, compute in enumerate(gradients) if compute and n in wanted]
