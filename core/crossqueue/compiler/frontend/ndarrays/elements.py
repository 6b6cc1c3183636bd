"""Arrays as their elements: loading views, making new arrays, and giving those a home."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64
from crossqueue.compiler.frontend import arrays, declarations, kinds, reporting
from crossqueue.compiler.frontend.conversion import common_kind, hold, known_object, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal, TooLarge
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.lengths import MAX_SHORT
from crossqueue.compiler.frontend.ndarrays import tables
from crossqueue.compiler.frontend.tiles import making
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    AnyArray,
    Array,
    ArrayValue,
    Literal,
    Numeric,
    Scalar,
    Struct,
    TileValue,
    Tuple,
    Value,
    describe,
    integer,
    remedy_for,
)
from crossqueue.compiler.signature import MAX_RANK

MAX_ELEMENTS = 1024
Grid: TypeAlias = NDArray[Any]
"""A NumPy array of the compiler's own objects."""


def arranged(items: Sequence[object], shape: Sequence[int]) -> Grid:
    """Put objects in a shape, in C order."""
    return np.fromiter(items, object, len(items)).reshape(shape)


def mapped(function: Callable[..., object], *grids: Grid) -> Grid:
    """Apply a function to each position of some grids, which broadcast, in NumPy's layout."""
    results = np.nditer(
        [*grids, None], ("refs_ok", "zerosize_ok"), op_dtypes=[object] * (len(grids) + 1)
    )
    made: Grid = results.operands[-1]
    for position, *items in zip(
        np.ndindex(made.shape), *(np.broadcast_to(g, made.shape).flat for g in grids), strict=True
    ):
        made[position] = function(*items)
    return made


def require_small(shape: Sequence[int]) -> None:
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS or len(shape) > MAX_RANK:
        raise TooLarge(
            f"an array of shape {tuple(shape)} is too large to be a value, which has at most "
            f"{MAX_ELEMENTS} elements in {MAX_RANK} dimensions",
            "loop over its elements, and keep them in an argument or a crossqueue.private_array",
        )


def shape_named(unit: Unit, shape: Value) -> tuple[int, ...]:
    given = known_object(unit, shape, "an array's shape")
    try:
        return tuple(map(operator.index, given if isinstance(given, tuple | list) else (given,)))
    except TypeError:
        raise Refusal(f"{describe(shape)} is no shape", "give an int, or a tuple of them") from None


def small_shape(unit: Unit, array: AnyArray) -> tuple[int, ...] | None:
    """Give an array's shape, if it is sure to be that of a value."""
    shape = unit.lengths.fixed(*array.shape)
    return shape if shape is not None and math.prod(shape) <= MAX_ELEMENTS else None


def required_shape(unit: Unit, extents: Sequence[ir.Expr]) -> tuple[int, ...]:
    """Give the shape of a view that is used as a value."""
    shape = [_length(unit, extent) for extent in extents]
    if None in shape:
        unit.aliasing.placement.fix_all_lengths()
        raise _no_value(unit, extents, extents[shape.index(None)])
    known = tuple(extent or 0 for extent in shape)
    require_small(known)
    return known


def _no_value(unit: Unit, extents: Sequence[ir.Expr], odd: ir.Expr) -> Refusal:
    view = f"a view of shape {shown_shape(unit, extents)}"
    rest = "A view of any size can be assigned to another, updated in place, and reduced"
    if unit.lengths.present(odd) is None:
        return Refusal(
            f"{view} is of no constant shape, and so cannot be a value",
            "slice it as x[k : k + 3], with a .copy() if it is kept past a branch or a turn; "
            "take its bounds from a loop over crossqueue.unrolled(range(n)); or loop over its "
            f"elements. {rest}",
        )
    return Refusal(
        f"{view} is too large to be a value: an argument's axes may have up to {MAX_SHORT} "
        "elements each",
        f"index the array down to its short axes, or loop over its elements. {rest}",
    )


def shown_shape(unit: Unit, extents: Sequence[ir.Expr]) -> str:
    known = [e.value if isinstance(e, ir.Const) else unit.lengths.present(e) for e in extents]
    return str(tuple("?" if each is None else each for each in known)).replace("'", "")


def _length(unit: Unit, extent: ir.Expr) -> int | None:
    if (found := unit.lengths.fixed(extent)) is not None:
        return found[0]
    if (length := unit.lengths.expected.get(extent)) is not None:
        reporting.check(
            unit,
            unit.compare("eq", extent, ir.Const(I64, length)),
            lambda: [
                f"a slice is used as an array of length {length}, but its array's end cuts it to ",
                *reporting.show(integer(extent)),
            ],
            is_assertion=True,
        )
    return length


def cells(unit: Unit, view: Array, shape: tuple[int, ...]) -> Grid:
    """Give a view of each of a view's elements."""
    unit.spend(math.prod(shape))
    steps = (step for step, length in zip(view.strides, shape, strict=True) if length > 1)
    unit.aliasing.guesses_layouts |= sum(not isinstance(step, ir.Const) for step in steps) > 1
    places = (arrays.at(unit, view, *(ir.Const(I64, n) for n in at)) for at in np.ndindex(shape))
    return laid_out(arranged(list(places), shape), view.strides)


def laid_out(grid: Grid, strides: Sequence[ir.Expr]) -> Grid:
    """Order a grid's axes in memory as some strides do, since NumPy's results follow that."""
    order = sorted(range(grid.ndim), key=lambda axis: _rank(strides[axis]))
    return grid.transpose(order).copy().transpose(np.argsort(order))


def strides_of(array: AnyArray) -> tuple[ir.Expr, ...]:
    """Give a view's strides, or for a value, some in the order that its own would have."""
    if isinstance(array, Array):
        return array.strides
    return tuple(ir.Const(I64, stride) for stride in array.elements.strides)


def _rank(stride: ir.Expr) -> tuple[int, int]:
    """Sort the longest stride first, as far as can be told."""
    if isinstance(stride, ir.Const):
        return 1, -abs(int(stride.value))
    return 0, stride.index if isinstance(stride, ir.Slot) else 0


def load(unit: Unit, array: AnyArray) -> ArrayValue:
    """Give a copy of an array as it is now."""
    if isinstance(array, ArrayValue):
        unit.aliasing.read(array)
        return ArrayValue(array.kind, array.elements)
    return read_cells(unit, array.kind, cells(unit, array, required_shape(unit, array.shape)))


def read_cells(unit: Unit, kind: Kind, views: Grid) -> ArrayValue:
    return made(unit, kind, mapped(lambda cell: arrays.read(unit, cell), views))


def made(unit: Unit, kind: Kind, numbers: Grid) -> ArrayValue:
    """Make a new array of some numbers, converted to a kind."""
    require_small(numbers.shape)
    unit.type_of(kind)
    unit.spend(numbers.size // 4)
    return ArrayValue(kind, mapped(lambda each: hold(unit, scalar(unit, each, kind)), numbers))


def known(unit: Unit, array: NDArray[Any]) -> ArrayValue:
    """Make a new array with the contents of one of NumPy's."""
    kind = kind_of(array.dtype)
    return made(unit, kind, arranged([Literal(kind, each) for each in array.flat], array.shape))


def kind_of(dtype: np.dtype[Any]) -> Kind:
    if (kind := kinds.of_class(dtype.type)) is None:
        raise Refusal(f"a kernel has no arrays of {dtype}", "use numbers of up to 64 bits a part")
    return kind


def is_array(value: Value) -> bool:
    return isinstance(value, Array | ArrayValue | TileValue)


def as_array(unit: Unit, value: Value, kind: Kind | None = None) -> AnyArray:
    """Give `np.asarray(value)`. A view stays one, and only what is no array takes the `kind`."""
    if isinstance(value, Array | ArrayValue):
        return value
    if isinstance(value, TileValue):
        return making.as_small(unit, value)
    found: list[Kind] = []
    numbers = _nested(unit, value, found)
    dtypes = [each.dtype for each in dict.fromkeys(found)] or [np.dtype(float)]
    if kind is None and not unit.target.fp64 and set(found) <= {kinds.FLOAT, kinds.FLOAT32}:
        dtypes = [np.dtype(np.float32)] if kinds.FLOAT32 in found else dtypes
    return made(unit, kind or kind_of(asked(np.result_type, *dtypes)), numbers)


def _nested(unit: Unit, value: Value, found: list[Kind]) -> Grid:
    value = tables.opened(unit, value)
    if isinstance(value, Numeric):
        found.append(common_kind(value))
        if isinstance(value, Literal) and value.kind is kinds.INT:
            found[-1] = kind_of(np.asarray(value.present).dtype)
        return arranged([value], ())
    if isinstance(value, Array | ArrayValue | TileValue):
        found.append(value.kind)
        return value_of(unit, value).elements
    if not isinstance(value, Tuple):
        raise Refusal(f"an array is made of numbers, not of {describe(value)}", remedy_for(value))
    items = [_nested(unit, item, found) for item in value.items]
    if len(shapes := {item.shape: None for item in items}) > 1:
        raise Refusal(
            f"the items of an array have the shapes {' and '.join(map(str, shapes))}",
            "give them all one shape, or join them with np.concatenate",
        )
    require_small((len(items), *next(iter(shapes), ())))
    return np.stack(items).copy() if items else arranged([], (0,))


def value_of(unit: Unit, value: Value) -> ArrayValue:
    """Give the elements of anything that NumPy would make an array of."""
    return load(unit, as_array(unit, value))


def model(array: ArrayValue) -> NDArray[Any]:
    """Give one of NumPy's arrays with the same shape and type, to ask NumPy about."""
    return np.ones(array.elements.shape, array.kind.dtype)


def asked(function: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
    """Call one of NumPy's functions now, and refuse what it refuses."""
    try:
        with np.errstate(all="ignore"):
            return function(*arguments, **keywords)
    except (TypeError, ValueError, IndexError, ArithmeticError, np.linalg.LinAlgError) as error:
        shapes = [str(each.shape) for each in arguments if isinstance(each, np.ndarray)]
        given = f" with the shape{'s' * (len(shapes) > 1)} {' and '.join(shapes)}" * bool(shapes)
        raise Refusal(
            f"{getattr(function, '__name__', 'this')}() fails{given}: {str(error).rstrip('. ')}",
            "give it arguments that NumPy takes",
        ) from None


def axes_named(unit: Unit, function: Any, array: AnyArray | TileValue, axis: Value) -> list[int]:
    """Give the axes that the `axis` of one of NumPy's functions names, in rising order."""
    ndim, named = len(array.shape), known_object(unit, axis, "the axis")
    if named is None:
        return list(range(ndim))
    asked(functools.wraps(function)(lambda: function(np.ones((1,) * ndim), axis=named)))
    return sorted(np.lib.array_utils.normalize_axis_tuple(named, ndim)) if ndim else []


def unwrapped(array: ArrayValue) -> Value:
    """Give a result as NumPy does: a number, if it has no dimensions."""
    return array if array.elements.ndim else array.elements.item()


def adopted(unit: Unit, value: Value, key: Hashable) -> Value:
    """Give a new array its origin, and memory if an earlier translation saw it written."""
    if isinstance(value, Struct):
        return value.with_items(adopted(unit, v, (key, n)) for n, v in enumerate(value.items))
    if not isinstance(value, ArrayValue) or value.origins:
        return value
    origin = unit.frame.scope.key, key
    unit.frame.scope.outline.made[unit.frame.node] = value.kind.dtype
    if origin in unit.aliasing.placement.in_memory:
        return stored(unit, value, key)
    return ArrayValue(value.kind, value.elements, frozenset([origin]))


def stored(unit: Unit, value: ArrayValue, key: Hashable) -> Array:
    """Copy a value to private memory, in its own layout."""
    numbers = value.elements
    order = arrays.memory_order(numbers.strides)
    extents = tuple(numbers.shape[axis] for axis in order)
    array = declarations.allocate(unit, "private", key, value.kind, extents)
    array = arrays.permuted(array, np.argsort(order).tolist())
    # No view of this memory from an earlier turn of a loop can see these writes.
    with unit.aliasing.at(unit.aliasing.history()):
        mapped(
            lambda cell, x: arrays.write(unit, cell, x), cells(unit, array, numbers.shape), numbers
        )
    return array


def in_memory(unit: Unit, array: AnyArray) -> Array:
    """Give an array that can be written. For a value, that holds from the next translation on."""
    if isinstance(array, Array):
        return array
    unit.aliasing.write(array)
    return stored(unit, array, (unit.frame.node, "meanwhile"))


def unfollowed(unit: Unit, copy: ArrayValue, view: AnyArray, what: str) -> ArrayValue:
    """Let a copy stand for what may be a view of an array, for as long as neither is written."""
    origins = unit.aliasing.unwritable(
        f"the compiler cannot tell whether {what} shares memory with its array, and one of the "
        "two is written",
        "take a .copy() of it",
    )
    sources = frozenset(view.memories) if isinstance(view, Array) else view.sources
    return ArrayValue(copy.kind, copy.elements, origins, sources, unit.aliasing.clock)


def scalar_of(value: Value, what: str) -> Scalar | Literal:
    """Insist that an element's type is the same on every path."""
    if isinstance(value, Scalar | Literal):
        return value
    raise Refusal(f"the dtype of {what} would depend on the path taken", remedy_for(value))
