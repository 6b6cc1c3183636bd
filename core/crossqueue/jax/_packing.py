"""A launch over arrays that have no memory yet, as the compiler's signature and slots."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from crossqueue.compiler.autodiff.arguments import arguments_of
from crossqueue.compiler.signature import Signature
from crossqueue.language.kernel import Launchable
from crossqueue.runtime._native import Storage, View
from crossqueue.runtime.api.offline import _Anywhere
from crossqueue.runtime.commands.plan import mapped
from crossqueue.runtime.commands.signatures import signature_of
from crossqueue.runtime.commands.specialise import Packer
from crossqueue.runtime.resources.device_context import DeviceContext

ALIGNMENT = 16
_LEAST_ALIGNED_BYTES = 64
"""XLA may put a smaller constant anywhere."""
_SPACING_BITS = 40

packer = Packer._of(cast(DeviceContext, _Anywhere()))


class JaxArray(View):
    """Stands for one of XLA's buffers, which is in C order. Its address tells its number."""

    __slots__ = ()

    @classmethod
    def numbered(cls, number: int, like: Any) -> JaxArray:
        is_aligned = math.prod(like.shape) * like.dtype.itemsize >= _LEAST_ALIGNED_BYTES
        address = (number + 1 << _SPACING_BITS) + (0 if is_aligned else ALIGNMENT // 2)
        return cls._over(Storage(address, "pageable", None, None), 0, like.shape, None, like.dtype)

    @property
    def number(self) -> int:
        return _number_at(self._storage.handle)


def _number_at(address: int) -> int:
    return (address >> _SPACING_BITS) - 1


class Packed(NamedTuple):
    """What the launch path makes of a size and of arguments whose arrays are `JaxArray`s."""

    key: bytes
    constants: list[object]
    slots: list[int]

    @classmethod
    def of(
        cls, size: object, kernel: Launchable, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Packed:
        return cls(*packer._pack(size, kernel, tuple(arguments), dict(keywords)))

    def kind(self) -> Hashable:
        """Give what is equal only for equal signatures."""
        return self.key, packer._constant_key(self.constants)

    def signature(self) -> Signature:
        return signature_of(self.key, self.constants)


def signed(slot: int) -> int:
    return slot - (slot >> 63 << 64)


def buffers_of(signature: Signature, slots: Sequence[int]) -> dict[int, int]:
    """Give the number of the buffer behind each address slot."""
    return {each.slot: _number_at(slots[each.slot]) for each in arguments_of(signature)}


def with_arrays(argument: object, array_for: Callable[[int], object]) -> Any:
    """Replace each `JaxArray` within an argument, given its number."""
    return mapped(argument, lambda x: array_for(x.number) if isinstance(x, JaxArray) else x)


def numbers_in(argument: object) -> list[int]:
    found: list[int] = []
    with_arrays(argument, found.append)
    return found
