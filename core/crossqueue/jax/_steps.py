"""One kernel's launch as a custom call over XLA's buffers."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from crossqueue.compiler import batching
from crossqueue.compiler.pipeline import _accesses
from crossqueue.jax._calls import Frozen, Launch, register
from crossqueue.jax._devices import TARGETS, contexts_of, device_of
from crossqueue.jax._primitive import Batch, Operation

_ITEMS_PER_UNIT = 2048
"""A launch with fewer for each compute unit costs more than its work."""


class Step:
    """`buffers` has an array's number for each address slot.

    `outputs` count as written, so that a kernel that only checks or prints still runs.
    """

    def __init__(
        self, launch: Launch, buffers: Mapping[int, int], outputs: Collection[int] = ()
    ) -> None:
        self.launch, self.buffers = launch, buffers
        self.read, written = ({buffers[n] for n in slots} for slots in _accesses(launch.function))
        self.written = sorted({*written, *outputs})
        self.reductions = {buffers[each.slot]: each for each in launch.function.reductions}

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """Give the arrays as they are afterwards. The call follows even those that it does not use.

        One whose contents do not matter may be only a `ShapeDtypeStruct`.
        """
        arrays = [
            each if isinstance(each, jax.Array) or n in self.written else jnp.zeros_like(each)
            for n, each in enumerate(arrays)
        ]
        given = [n for n, each in enumerate(arrays) if isinstance(each, jax.Array)]
        types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
        call = functools.partial(self._spread_or_call, types, given)
        operation = Operation(f"kernel {self.launch.name}", [types[n] for n in self.written], call)
        changed = dict(zip(self.written, operation(*(arrays[n] for n in given)), strict=True))
        return [changed.get(n, each) for n, each in enumerate(arrays)]

    def _spread_or_call(
        self, types: list[Any], given: list[int], platform: str, batch: Batch, *arrays: jax.Array
    ) -> Sequence[jax.Array]:
        """Small examples with reductions take one launch too, if XLA folds the items' totals."""
        function = self.launch.function
        items = math.prod(self.launch.slots[: function.ndim])
        if not (
            batch
            and 0 < items < _ITEMS_PER_UNIT * device_of(platform).info.compute_units
            and batching.can_spread(function)
            and all(n not in given and types[n].size == 1 for n in self.reductions)
        ):
            return self._call(types, given, platform, batch, *arrays)
        spread = list(types)
        for n, reduction in self.reductions.items():
            spread[n] = jax.ShapeDtypeStruct((items,), str(reduction.working_type))
        launch = self.launch._replace(function=batching.spread(function))
        step = Step(launch, self.buffers, self.written)
        results = list(step._call(spread, given, platform, batch, *arrays))
        for n, reduction in self.reductions.items():
            totals = results[place := self.written.index(n)]
            folded = getattr(jnp, str(reduction.op))(totals, -1).astype(types[n].dtype)
            results[place] = folded.reshape(totals.shape[:-1] + types[n].shape)
        return results

    def _call(
        self, types: list[Any], given: list[int], platform: str, batch: Batch, *arrays: jax.Array
    ) -> Sequence[jax.Array]:
        lengths = tuple(each.length for each in batch)
        results = [types[n].update(shape=lengths + types[n].shape) for n in self.written]
        operands, aliases = list(arrays), dict[int, int]()
        places = {n: ~place for place, n in enumerate(self.written)}
        strides = {n: _strides(types[n], lengths, [True] * len(batch)) for n in self.written}
        for place, n in enumerate(given):
            mapped = [each.operands[place] for each in batch]
            if n in self.written:
                aliases[place] = ~places[n]
                lacking = [axis for axis, is_mapped in enumerate(mapped) if not is_mapped]
                expanded = jnp.expand_dims(operands[place], lacking)
                operands[place] = jnp.broadcast_to(expanded, results[aliases[place]].shape)
            else:
                places[n], strides[n] = place, _strides(types[n], lengths, mapped)
        axes = [
            batching.Axis(length, {slot: strides[n][axis] for slot, n in self.buffers.items()})
            for axis, length in enumerate(lengths)
        ]
        by_slot = {slot: places[n] for slot, n in self.buffers.items()}
        frozen = [
            Frozen(self.launch, axes, by_slot, ~len(results), ordinal, context)
            for ordinal, context in (contexts_of(platform).items() if all(lengths) else ())
        ]
        if not frozen or frozen[0].shape is None:
            kept = {result: operands[place] for place, result in aliases.items()}
            return [kept.get(n, jnp.zeros_like(each)) for n, each in enumerate(results)]
        # Scratch memory is one more buffer of XLA's, so that no two executions share it.
        if scratch := max(each.compiled.code.scratch_bytes for each in frozen):
            aliases[len(operands)] = len(results)
            operands.append(jnp.zeros(scratch, "uint8"))
            results.append(jax.ShapeDtypeStruct((scratch,), "uint8"))
        target = TARGETS[all(each.stations is None for each in frozen)]
        call = jax.ffi.ffi_call(target, results, input_output_aliases=aliases)
        return list(call(*operands, launch=register(frozen)))[: len(self.written)]


def _strides(like: Any, lengths: Sequence[int], mapped: Sequence[bool]) -> list[int]:
    """Give the bytes between an array's examples along each axis of the batch."""
    nbytes = like.size * like.dtype.itemsize
    own = [length if is_mapped else 1 for length, is_mapped in zip(lengths, mapped, strict=True)]
    return [nbytes * math.prod(own[axis + 1 :]) * mapped[axis] for axis in range(len(own))]
