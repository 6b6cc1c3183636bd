"""The one JAX primitive: a function that is traced once its platform and its batch are known."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from crossqueue.errors import UnsupportedError


class Mapped(NamedTuple):
    """One `vmap`. The operands that it maps, and all results, have a leading axis for it."""

    length: int
    operands: tuple[bool, ...]


Batch: TypeAlias = tuple[Mapped, ...]
"""From the outermost to the innermost."""


@dataclass(frozen=True, eq=False)
class Operation:
    """`function` takes the platform, the batch and the operands. `results` are one example's."""

    name: str
    results: Sequence[Any] = field(repr=False)
    function: Callable[..., Sequence[jax.Array]] = field(repr=False)

    def __call__(self, *operands: Any) -> list[jax.Array]:
        return list(_primitive.bind(*operands, operation=self, batch=()))


def for_each_example(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an operation's function of one that takes no batch."""

    def over_batch(platform: str, batch: Batch, *operands: jax.Array) -> Any:
        made: Callable[..., Any] = functools.partial(function, platform)
        for length, mapped in reversed(batch):
            made = jax.vmap(made, tuple(0 if each else None for each in mapped), axis_size=length)
        return made(*operands)

    return over_batch


def varying_axes(aval: Any) -> frozenset[Any]:
    """Name the axes of a `shard_map` along which a value differs."""
    return frozenset(aval.manual_axis_type.varying)


def _result_types(*avals: Any, operation: Operation, batch: Batch) -> list[Any]:
    like = max(avals, key=lambda aval: len(varying_axes(aval)), default=jax.typeof(0))
    whole = like.sharding.update(spec=jax.P())
    lengths = tuple(each.length for each in batch)
    return [
        like.update(shape=lengths + each.shape, dtype=each.dtype, weak_type=False, sharding=whole)
        for each in operation.results
    ]


def _lowered(context: Any, *operands: Any, operation: Operation, batch: Batch) -> Any:
    platform, *others = context.platforms or context.module_context.platforms
    if others:
        raise UnsupportedError(f"{operation.name} can be lowered for only one platform at a time")
    function = functools.partial(operation.function, platform, batch)
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _batched(
    axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, operation: Operation, batch: Batch
) -> tuple[Any, list[int | None]]:
    mapped = tuple(dim is not None for dim in dims)
    if any(mapped):
        pairs = zip(operands, dims, strict=True)
        operands = [each if dim is None else jnp.moveaxis(each, dim, 0) for each, dim in pairs]
        batch = Mapped(axis.size, mapped), *batch
    results = _primitive.bind(*operands, operation=operation, batch=batch)
    return results, [0 if any(mapped) else None] * len(results)


def _differentiated(*_: object, operation: Operation, batch: Batch) -> None:
    raise UnsupportedError(
        f"{operation.name} has no forward-mode or second derivative: use jax.grad, jax.vjp or "
        "jax.jacrev once, or wrap the launch in a jax.custom_jvp of your own"
    )


def _run(*operands: Any, **parameters: Any) -> Any:
    """JAX asks for this where it is told to compile nothing, or searches for a NaN's source."""
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return jax.jit(functools.partial(_primitive.bind, **parameters))(*operands)


_primitive = Primitive("crossqueue")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(_result_types)
mlir.register_lowering(_primitive, _lowered)
batching.fancy_primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _differentiated
