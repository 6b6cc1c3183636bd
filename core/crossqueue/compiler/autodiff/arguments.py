"""A launch's arrays as its slots describe them, and which of them share memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crossqueue.compiler.signature import (
    ArgumentType,
    ArrayType,
    ReductionType,
    Signature,
    TupleType,
    slot_count,
)
from crossqueue.dtypes import DType


class Argument(NamedTuple):
    """An array, or the result of a reduction."""

    slot: int
    dtype: DType
    ndim: int
    type: ArrayType | None
    """None for a result."""

    def shape(self, words: Sequence[int]) -> Sequence[int]:
        return words[self.slot + 1 : self.slot + 1 + self.ndim]

    def strides(self, words: Sequence[int]) -> Sequence[int]:
        return words[self.slot + 1 + self.ndim : self.slot + 1 + 2 * self.ndim]

    @property
    def unit(self) -> int:
        """The bytes in which its strides are counted."""
        return (self.type and self.type.grain) or self.dtype.itemsize

    def span(self, words: Sequence[int]) -> tuple[int, int]:
        """Give the bytes that its elements lie within, from the first."""
        shape = self.shape(words)
        if not math.prod(shape):
            return 0, 0
        reaches = [(n - 1) * s * self.unit for n, s in zip(shape, self.strides(words), strict=True)]
        low, high = (sum(side(reach, 0) for reach in reaches) for side in (min, max))
        return low, high + self.dtype.itemsize

    def may_repeat(self, words: Sequence[int]) -> bool:
        """Say whether two indices may name one element, as in a broadcast."""
        covered = self.dtype.itemsize
        for stride, extent in sorted(zip(map(abs, self.strides(words)), self.shape(words))):  # noqa: B905
            if extent > 1 and stride * self.unit < covered:
                return True
            covered += max(extent - 1, 0) * stride * self.unit
        return False


class Sharing(NamedTuple):
    """For each argument: the first that is the very same view, and the first of its alias set."""

    twins: tuple[int, ...]
    groups: tuple[int, ...]


def arguments_of(signature: Signature) -> list[Argument]:
    """List the arrays in the order of their slots, which is how they are numbered."""
    return list(_within(signature.arguments, signature.ndim))


def _within(types: Sequence[ArgumentType], slot: int) -> Iterator[Argument]:
    for each in types:
        match each:
            case TupleType():
                yield from _within(each.items, slot)
            case ArrayType():
                yield Argument(slot, each.dtype, each.ndim, each)
            case ReductionType():
                yield Argument(slot, each.dtype, each.ndim, None)
                if each.index is not None:
                    yield Argument(slot + slot_count(each) - 1, each.index, 0, None)
        slot += slot_count(each)


def sharing_of(arguments: Sequence[Argument], words: Sequence[int]) -> Sharing:
    twins, groups = list(range(len(arguments))), list(range(len(arguments)))
    if any(each.type and each.type.overlaps for each in arguments):
        views: dict[object, int] = {}
        spans = []
        for number, each in enumerate(arguments):
            if each.type is None or each.type.overlaps:
                view = each.type or number, *words[each.slot : each.slot + 1 + 2 * each.ndim]
                twins[number] = views.setdefault(view, number)
                spans.append((*(words[each.slot] + end for end in each.span(words)), number))
        members: list[int] = []
        reached = -math.inf
        for low, high, number in sorted(spans):
            members = [*members, number] if low < reached else [number]
            reached = max(reached, high)
            for member in members:
                groups[member] = min(members)
    return Sharing(tuple(twins), tuple(groups))
