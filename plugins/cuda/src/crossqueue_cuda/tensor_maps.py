"""The descriptions of arrays that Hopper's tensor copies take, made for each launch."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cuda.bindings import driver

from crossqueue.plugin import Code, KernelDriver, Relocation
from crossqueue.plugin.streams import StreamContext, StreamKernel
from crossqueue_cuda.api import _address, call, parameter_place
from crossqueue_cuda.program import parameter_kinds

MAX_RANK = 5
MAX_BOX_BITS = 8
_MAP_BYTES = 128
_REMEMBERED = 256


class TensorMap(NamedTuple):
    """A box within the argument whose address is in a slot. Axes are listed innermost first."""

    slot: int
    itemsize: int
    axes: tuple[int, ...]
    box: tuple[int, ...]
    row_bytes: int
    """Those of the box, which is swizzled."""

    def layout(self, slots: Sequence[int]) -> tuple[int, list[int], list[int]]:
        """Give the address, the extents, and the strides in bytes of all axes but the first."""
        extents = [slots[self.slot + 1 + axis] for axis in self.axes]
        steps = [slots[self.slot + 1 + len(self.axes) + axis] for axis in self.axes]
        # Along an axis of one element the stride may be anything, but the driver checks it.
        strides = [s * self.itemsize if n > 1 else 16 for n, s in zip(extents, steps, strict=True)]
        return slots[self.slot], extents, strides[1:]


def parsed(derived: str) -> list[TensorMap]:
    fields = json.loads(derived)
    return [TensorMap(at, size, (*axes,), (*box,), row) for at, size, axes, box, row in fields]


class MappedKernel(StreamKernel):
    """A kernel whose last parameters are tensor maps."""

    def __init__(self, context: StreamContext, kernel: KernelDriver, code: Code) -> None:
        super().__init__(context, kernel.handle, kernel.name)
        maps, count = parsed(code.derived), len(parameter_kinds(code.binary)[code.entry])
        with context.outside_capture():
            places = [
                parameter_place(kernel.handle, n) for n in range(count - len(maps) - 1, count)
            ]
        padding = bytes(places[1][0] - sum(places[0]))
        self._maps, self._start = maps, len(padding)
        self._derive: Callable[[bytes], bytes] = functools.lru_cache(_REMEMBERED)(
            functools.partial(_encode_all, context, maps, padding)
        )

    def derive(self, slots: bytes) -> bytes:
        return self._derive(slots)

    def relocations(self) -> Sequence[Relocation]:
        move = _address("cuTensorMapReplaceAddress")
        return [
            Relocation(each.slot, self._start + number * _MAP_BYTES, _MAP_BYTES, move)
            for number, each in enumerate(self._maps)
        ]


def _encode_all(
    context: StreamContext, maps: list[TensorMap], padding: bytes, slots: bytes
) -> bytes:
    numbers = memoryview(slots).cast("Q")
    with context.current():
        return padding + b"".join(_encode(each, *each.layout(numbers)) for each in maps)


def _encode(box: TensorMap, address: int, extents: list[int], strides: list[int]) -> bytes:
    made = call(
        driver.cuTensorMapEncodeTiled,
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * box.itemsize}"),
        len(extents),
        address,
        list(map(driver.cuuint64_t, extents)),
        list(map(driver.cuuint64_t, strides)),
        list(map(driver.cuuint32_t, box.box)),
        [driver.cuuint32_t(1)] * len(extents),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box.row_bytes}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(made.getPtr(), _MAP_BYTES)
