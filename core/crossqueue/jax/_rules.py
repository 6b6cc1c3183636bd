"""Calling the rule that `@kernel.adjoint` gave, with JAX's arrays."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from crossqueue.errors import GradientError
from crossqueue.jax._packing import JaxArray, numbers_in, with_arrays
from crossqueue.jax._tracing import Call, Traced
from crossqueue.language.composites import assemble, dataclass_fields

_MAX_DEPTH = 9


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def snapshot(call: Call) -> Call:
    """Copy a call's dataclasses, which may be assigned to before the rule is called."""
    keywords = {name: _copied(each, _MAX_DEPTH) for name, each in call.keywords.items()}
    return call._replace(arguments=_copied(call.arguments, _MAX_DEPTH), keywords=keywords)


def _copied(value: Any, depth: int) -> Any:
    if not (depth and (parts := _parts(value))) or isinstance(value, list):
        return value
    copies = [_copied(part, depth - 1) for part in parts]
    if isinstance(value, tuple):
        return assemble(type(value), copies)
    made = copy.copy(value)
    for name, part in zip(dataclass_fields(type(value)) or (), copies, strict=True):
        object.__setattr__(made, name, part)
    return made


def by_rule(
    traced: Traced,
    wanted: Collection[int],
    inputs: Sequence[jax.Array],
    results: Sequence[jax.Array],
    seeds: Mapping[int, jax.Array],
) -> dict[int, jax.Array]:
    """Give the inputs' gradients by their numbers, but for those that the rule says are zero."""
    arrays = dict(zip((*traced.inputs, *traced.outputs), (*inputs, *results), strict=True))
    arrays |= {n: traced.zeros(n) for n in traced.read_outputs}
    for name, argument in traced.keywords.items():
        if any(n in wanted for n in numbers_in(argument)):
            raise _misfit(traced, f"has no place for the keyword {name!r}: pass it by position")
    assert traced.kernel.rule is not None
    given = traced.kernel.rule(
        *(with_arrays(each, arrays.__getitem__) for each in traced.arguments),
        *(seeds.get(n, traced.zeros(n)) for n in traced.outputs if is_inexact(traced.types[n])),
        **{name: with_arrays(each, arrays.__getitem__) for name, each in traced.keywords.items()},
    )
    found = dict(_matched(traced, tuple(traced.arguments), given, "the launch's arguments"))
    return {n: each for n, each in found.items() if n in wanted}


def _matched(traced: Traced, argument: Any, given: Any, what: str) -> Iterator[tuple[int, Any]]:
    """Pair each input within an argument with its gradient."""
    if isinstance(argument, JaxArray):
        like, array = traced.types[argument.number], jnp.asarray(given)
        if array.shape != like.shape:
            raise _misfit(
                traced, f"gave the shape {array.shape} for {what}, which has {like.shape}"
            )
        yield argument.number, array.astype(like.dtype)
        return
    parts, gradients = _parts(argument), _parts(given)
    if len(parts) != len(gradients):
        raise _misfit(
            traced, f"must give a gradient or None for each of the {len(parts)} in {what}"
        )
    for part, gradient in zip(parts, gradients, strict=True):
        numbers = [n for n in numbers_in(part) if n in traced.inputs]
        if numbers and gradient is not None:
            yield from _matched(traced, part, gradient, f"argument {traced.name_of(numbers[0])}")


def _parts(value: Any) -> Sequence[Any]:
    if (names := dataclass_fields(type(value))) is not None:
        return [getattr(value, name) for name in names]
    return value if isinstance(value, tuple | list) else ()


def _misfit(traced: Traced, problem: str) -> GradientError:
    return GradientError(f"{traced.place}: the adjoint of kernel {traced.kernel.name} {problem}")
