"""Calling the rule that `@kernel.adjoint` gave, with JAX's arrays."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from crossqueue.errors import GradientError, one_of_type
from crossqueue.jax._packing import packer, with_arrays
from crossqueue.jax._tracing import Call, Traced
from crossqueue.language.composites import assemble, dataclass_fields
from crossqueue.runtime.gradients.rules import Hole, UsersRule

_MAX_DEPTH = 8


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def rule_of(call: Call, has_index: bool) -> UsersRule | None:
    """Give the rule with the call's arguments as they are now, and as a tape would pass them."""
    kernel, given, names = call.kernel, list(call.arguments), tuple[str, ...]()
    if kernel.rule is None:
        return None
    if call.keywords:
        binding = packer._bind(kernel, has_index, len(given), tuple(call.keywords))
        placed = kernel.parameter_names[has_index:][len(given) : binding.positional]
        names = binding.names
        given += (call.keywords[name] for name in (*placed, *names))
    return UsersRule(kernel.rule, [_copied(with_arrays(x, Hole), _MAX_DEPTH) for x in given], names)


def _copied(value: Any, depth: int) -> Any:
    """A dataclass may be assigned to before the rule is called."""
    if depth and isinstance(value, tuple):
        return assemble(type(value), [_copied(each, depth - 1) for each in value])
    if depth and (names := dataclass_fields(type(value))):
        value = copy.copy(value)
        for name in names:
            object.__setattr__(value, name, _copied(getattr(value, name, None), depth - 1))
    return value


def by_rule(
    rule: UsersRule,
    traced: Traced,
    wanted: Collection[int],
    values: Sequence[jax.Array],
    seeds: Mapping[int, jax.Array],
) -> dict[int, jax.Array]:
    """Give the gradients that are not zero. `values` has the inputs, and then the results."""
    arrays = dict(zip((*traced.inputs, *traced.outputs), values, strict=True))
    arrays |= {n: traced.zeros(n) for n in traced.read_outputs}
    written = [n for n in traced.numbers if n in traced.outputs and is_inexact(traced.types[n])]
    try:
        pairs = rule(arrays, [seeds.get(n, traced.zeros(n)) for n in written], frozenset(wanted))
        return {n: _checked(x, traced, n) for n, x in pairs if n in wanted and x is not None}
    except GradientError as error:
        raise GradientError(
            f"{traced.place}: the adjoint of {traced.kernel.name} {error}"
        ) from None


def _checked(gradient: Any, traced: Traced, number: int) -> jax.Array:
    like, is_array = traced.types[number], hasattr(gradient, "dtype")
    if not is_array or (gradient.shape, gradient.dtype) != (like.shape, like.dtype):
        given = f"{gradient.dtype}{list(gradient.shape)}" if is_array else one_of_type(gradient)
        raise GradientError(
            f"gives {given} as the gradient of {like.dtype}{list(like.shape)} in argument "
            f"{traced.name_of(number)}: return an array of that shape and dtype, or None"
        )
    return jnp.asarray(gradient)
