"""A launch's arguments as Python objects, for a backend that runs kernels without machine code."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.compiler.signature import (
    SLOT_BYTES,
    ArgumentType,
    ArrayType,
    ConstType,
    ReductionType,
    ScalarType,
    Signature,
    TupleType,
    slot_count,
)
from crossqueue.dtypes import DType
from crossqueue.errors import UnsupportedError
from crossqueue.language.composites import assemble
from crossqueue.language.kernel import Kernel
from crossqueue.language.launching import Reduction
from crossqueue.language.tiles import Tile
from crossqueue.plugin.drivers import Launch

__all__ = ["unpack_arguments", "view_memory"]


def view_memory(address: int, nbytes: int) -> NDArray[np.uint8]:
    """Lend host memory as an array of bytes. The caller keeps the memory alive.

    >>> data = np.arange(4, dtype=np.uint8)
    >>> view_memory(data.ctypes.data + 1, 2).tolist()
    [1, 2]
    """
    # An array type for each length would be made anew, and slowly, for most calls.
    return np.frombuffer(memoryview(_Span.from_address(address)), np.uint8, nbytes)


def unpack_arguments(
    compiled: CompiledKernel, launch: Launch, *, all_reductions: bool = False
) -> tuple[Any, ...]:
    """Give what the kernel's function takes after its index, from memory that the host can reach.

    Numbers, NumPy's scalars, tuples and dataclasses come back as given. An array is a NumPy
    view, which is read-only unless the kernel may write it. A reduction is a `Reduction` whose
    `out` is a view of one element. The views are good until the launch returns.

    A reduction that has more to it raises `UnsupportedError`, unless the backend says that it takes
    `all_reductions`. Then `out` is the whole array where the kernel combines arrays, or the pair of
    an "argmin" or an "argmax"; `op` may be a function; and `identity` may be an array like `out`.

    Pass them all by position. `compiled.kernel.function` sees to a launch's keywords, and to a size
    that has ranges or over three dimensions, for which it takes a further argument.

    A backend's `launch` for one-dimensional ranges could be::

        arguments = unpack_arguments(kernel.compiled, launch)
        for i in range(launch.size[0]):
            kernel.compiled.kernel.function(i, *arguments)
    """
    slots = _Slots(launch.arguments, compiled, all_reductions)
    return tuple(slots.take(argument) for argument in compiled.signature.arguments)


def sorted_out(
    signature: Signature, arguments: Sequence[Any]
) -> tuple[Sequence[int], Sequence[Any], dict[str, Any]]:
    """Split unpacked arguments into the size's axes, the positional ones and the keywords."""
    own, named = int(bool(signature.steps)), len(arguments) - len(signature.keywords)
    keywords = dict(zip(signature.keywords, arguments[named:], strict=True))
    return arguments[0] if own else (), arguments[own:named], keywords


def user_index(signature: Signature, axes: Sequence[int], place: Any) -> Any:
    """Give a kernel's first argument, for a work-item's place in `Launch.size`."""
    if not axes and signature.tile_shape is None:
        return place
    index = tuple(place) if isinstance(place, tuple | list) else (place,)
    index = signature.index_of(axes, index) if axes else index
    if signature.tile_shape is not None:
        return Tile.at(index, signature.tile_shape)
    return index if signature.tuple_index else index[0]


class Positional(Kernel):
    """A kernel for a backend that knows only of positional arguments and of `Launch.size`."""

    def __init__(self, original: Kernel, signature: Signature) -> None:
        def function(*arguments: Any) -> Any:
            count = int(bool(signature.ndim))
            axes, values, keywords = sorted_out(signature, arguments[count:])
            index = [user_index(signature, axes, place) for place in arguments[:count]]
            return original.function(*index, *values, **keywords)

        vars(self).update(vars(original))
        self.original = original
        self.function = function


_Span = ctypes.c_uint8 * 2**60


class _Slots:
    """Reads a row of slots from left to right."""

    def __init__(self, data: bytes, compiled: CompiledKernel, all_reductions: bool) -> None:
        self._data = data
        self._next = compiled.signature.ndim
        self._writes = compiled.writes
        self._lengths = compiled.lengths
        self._all_reductions = all_reductions

    def take(self, argument: ArgumentType) -> Any:
        if isinstance(argument, TupleType):
            return assemble(argument.cls, [self.take(item) for item in argument.items])
        slot = self._next
        self._next += slot_count(argument)
        match argument:
            case ConstType(value=value):
                return value
            case ScalarType(dtype=dtype, weak=weak):
                number = np.frombuffer(self._data, dtype, 1, slot * SLOT_BYTES)[0]
                return number.item() if weak else number
            case ArrayType(dtype=dtype, ndim=ndim):
                address, *extents = self._integers(slot, 1 + 2 * ndim)
                steps = [step * (argument.grain or dtype.itemsize) for step in extents[ndim:]]
                array = _view_array(address, extents[:ndim], steps, dtype)
                array.flags.writeable = slot in self._writes
                return array
            case ReductionType():
                return self._reduction(argument, slot)

    def _reduction(self, argument: ReductionType, slot: int) -> Reduction:
        dtype, ndim = argument.dtype, argument.reach(slot, self._lengths)
        if not self._all_reductions and (ndim or argument.identities or argument.index is not None):
            raise UnsupportedError(
                "this backend has no reductions of arrays, by a function, with an identity or with "
                "an index: it must take those from unpack_arguments(..., all_reductions=True)"
            )
        address, *extents = self._integers(slot, 1 + 2 * argument.ndim)
        shape, steps = (extents[:ndim], extents[ndim:]) if ndim else ([1], [1])
        out = _view_array(address, shape, [step * dtype.itemsize for step in steps], dtype)
        rest = self._integers(slot, slot_count(argument))[1 + len(extents) :]
        if argument.index is not None:
            index = _view_array(rest[0], [1], [argument.index.itemsize], argument.index)
            return Reduction((out, index), argument.op)
        if not rest:
            return Reduction(out, argument.op)
        part = dtype.itemsize * argument.identities // len(rest)
        numbers = np.array(rest).astype(f"u{part}").view(dtype)
        return Reduction(out, argument.op, identity=np.resize(numbers, shape))

    def _integers(self, slot: int, count: int) -> list[int]:
        return memoryview(self._data)[slot * SLOT_BYTES :][: count * SLOT_BYTES].cast("q").tolist()


def _view_array(address: int, shape: list[int], steps: list[int], dtype: DType) -> NDArray[Any]:
    if 0 in shape:
        return np.empty(shape, dtype)
    reaches = [(extent - 1) * step for extent, step in zip(shape, steps, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    after = sum(reach for reach in reaches if reach > 0) + dtype.itemsize
    return np.ndarray(shape, dtype, view_memory(address - before, before + after), before, steps)
