"""What a kernel is specialised on, and how its arguments reach it.

A compiled kernel takes a row of 8-byte slots. In order:

- the range's extents, slowest dimension first;
- each argument, with tuples flattened (see `Signature.steps` and `Signature.keywords`):
  - a scalar in the low bytes of one slot, the rest zero (complex128 takes two slots). Python's
    own numbers travel as bool, int64, float64 and complex128;
  - an array as the address of its first element, its shape, and its strides in elements;
  - a reduction as the address of its result, then what `ReductionType` says;
  - a constant as nothing;
- the hidden arguments, which stand for globals that keep changing;
- the address of scratch memory, if `Code.scratch_bytes` is not 0;
- the two addresses of the report, if `CompiledKernel.report_bytes` is not 0.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from crossqueue.dtypes import DType

SLOT_BYTES = 8
MAX_SLOTS = 256
MAX_RANK = 8


@dataclass(frozen=True, slots=True)
class ScalarType:
    """A number. A `weak` one is Python's own, and yields to the other operand's type."""

    dtype: DType
    weak: bool


@dataclass(frozen=True, slots=True)
class ArrayType:
    """An array of `ndim` dimensions, from 0 to `MAX_RANK`."""

    dtype: DType
    ndim: int
    layout: Literal["contiguous", "rows", "strided"]
    """C order with no gaps; a last stride of one element; or any strides, negative or 0 too."""
    aligned: bool
    """Not "strided", and the address and all strides but the last are multiples of 16 bytes."""
    overlaps: bool
    """Another array or reduction among the arguments may share memory with it."""
    grain: int = 0
    """For a structured dtype: the greatest power of two, up to 16, that divides the address, the
    strides and the item's size. Its strides are then counted in these, and not in elements."""
    dense_axis: int | None = None
    """Only for a tile kernel: an axis whose stride is one element."""
    boxed: bool = False
    """Only for a tile kernel: the address, the length of the dense axis and the stride of each
    other that is longer than 1 are multiples of 16 bytes. Those strides are positive and below
    2**40 bytes, and the extents are from 1 to 2**30."""


@dataclass(frozen=True, slots=True, eq=False)
class ConstType:
    """A compile-time value: that of a `Const` parameter, or None."""

    value: object


@dataclass(frozen=True, slots=True)
class TupleType:
    """A tuple of arguments, or a record's fields."""

    items: tuple["ArgumentType", ...]
    cls: type | DType
    """`tuple`, a NamedTuple, a dataclass, or the dtype of a structured scalar. The items of that
    are its numbers, with sub-arrays in C order and nested structs flattened."""


@dataclass(frozen=True, slots=True)
class ReductionType:
    """A `Reduction` that accumulates in `dtype`."""

    dtype: DType
    op: str | Callable[..., Any]
    """A name, a helper, or a function of two numbers that kernels can call."""
    ndim: int = 0
    """The shape and the strides of so many axes follow the address. With 0, there is one result."""
    is_cut: bool = False
    """That one is the first of an array that is too long or too ill aligned to take more."""
    identities: int = 0
    """The numbers of `identity`, in C order, which come next. Each part of each takes a slot."""
    index: DType | None = None
    """For "argmin" and "argmax", the type of the index, whose address comes last."""

    def reach(self, slot: int, lengths: Iterable[tuple[int, int, int]]) -> int:
        """Count the axes that a kernel with these `lengths` writes along.

        Of one axis it writes only the first element, unless it needed that axis's length.
        """
        return self.ndim if self.ndim != 1 else int(any(each[0] == slot + 1 for each in lengths))


ArgumentType: TypeAlias = ScalarType | ArrayType | ConstType | TupleType | ReductionType


@dataclass(frozen=True, slots=True)
class Signature:
    """One way of launching a kernel."""

    ndim: int
    """The range's dimensions. A single task has 0, and its kernel has no index parameter."""
    arguments: tuple[ArgumentType, ...]
    tuple_index: bool = False
    """A range kernel's size was a tuple, so its index is one too."""
    local_size: tuple[int, ...] | None = None
    """The work-group's shape in an ND-range launch, slowest dimension first."""
    small: bool = True
    """The range's count and indices, and each array's extents and bytes, are all below 2**31."""
    short_extents: tuple[int, ...] = ()
    """The last extents of a range of many short rows, such as (3,) for (1080, 1920, 3)."""
    steps: tuple[int | None, ...] = ()
    """Given where the size has a `range`, or over three dimensions. For each: None for an int, a
    range's step, or 0 if only the launch knows that. The first argument is then not the user's, but
    a tuple of each one's start, length and step. All but the last two share the first of `ndim`."""
    keywords: tuple[str, ...] = ()
    """The names by which the last arguments are passed."""
    tile_shape: tuple[int, ...] | None = None
    """That of a `TileRange`. The rest describes a range over the tuple of its `counts`."""

    def index_of(self, axes: Sequence[int], ids: Sequence[int]) -> tuple[int, ...]:
        """Give the user's index of a work-item, given the first argument that `steps` adds."""
        first, *places = ids
        for length in reversed(axes[1::3][1 : len(self.steps) - len(places)]):
            first, place = divmod(first, length)
            places.insert(0, place)
        triples = zip(axes[::3], axes[2::3], (first, *places), strict=True)
        return tuple(start + step * place for start, step, place in triples)


def slot_count(argument: ArgumentType) -> int:
    """Count the slots that an argument takes."""
    match argument:
        case ScalarType(dtype=dtype):
            return -(-dtype.itemsize // SLOT_BYTES)
        case ArrayType(ndim=ndim):
            return 1 + 2 * ndim
        case TupleType(items=items):
            return sum(map(slot_count, items))
        case ReductionType(dtype=dtype, ndim=ndim, identities=identities, index=index):
            return 1 + 2 * ndim + identities * (1 + (dtype.kind == "c")) + (index is not None)
        case ConstType():
            return 0
