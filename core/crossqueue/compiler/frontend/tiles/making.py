"""New tiles: from a function of each element, and to and from small arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import kinds
from crossqueue.compiler.frontend.conversion import hold, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal, TooLarge
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    ArrayValue,
    Literal,
    Numeric,
    Scalar,
    TileValue,
    Value,
    describe,
    numeric,
)
from crossqueue.compiler.registers.promotion import without_picks
from crossqueue.compiler.signature import MAX_RANK
from crossqueue.compiler.tidying import eliminate_dead_code
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.traversal import assigned, mapped, parts_of, transformed, walk
from crossqueue.language.tiles import MAX_ELEMENTS, rounded_up

MAX_SMALL = 64
"""A tile of so many elements can do whatever a small array does."""
INDEX = kinds.of_type(ir.Type.I32)

_PURE = (ir.Assign, ir.If, ir.Block, ir.For, ir.Loop, ir.Exit)


def is_tile_shape(shape: Sequence[int]) -> bool:
    return bool(shape) and rounded_up(tuple(shape)) == tuple(shape)


def require_tile_shape(shape: Sequence[int]) -> None:
    shape = tuple(shape)
    if shape and not is_tile_shape(shape):
        raise Refusal(
            f"a tile's extents are powers of two, unlike those of {shape}",
            f"use {rounded_up(shape)}: loads pad, and stores clip",
        )
    if math.prod(shape) > MAX_ELEMENTS or len(shape) > MAX_RANK:
        smaller = views.shrunk(shape, math.prod(shape) / MAX_ELEMENTS)[-MAX_RANK:]
        raise TooLarge(
            f"a tile of shape {shape} is too large: it has at most {MAX_ELEMENTS} elements in "
            f"{MAX_RANK} dimensions",
            f"use a shape such as {smaller}, and loop over the rest",
        )


def new(unit: Unit, kind: Kind, shape: Sequence[int], hint: str = "tile") -> TileValue:
    """Give a tile that is yet to be assigned."""
    require_tile_shape(shape)
    if kind.is_complex:
        raise Refusal(
            f"a tile cannot hold {kind.strong}",
            "keep the real and the imaginary parts in two tiles, as of z.real and z.imag",
        )
    bits = views.log2(math.prod(shape))
    tile = unit.sharing.add(ir.Tile(unit.type_of(kind.strong), unit.name(hint), bits))
    return TileValue(kind.strong, views.whole(tile), tuple(shape))


def indices(shape: Sequence[int], axis: int | None = None) -> TileValue:
    """Give an operand with each element's place along an axis, or in C order."""
    axes = views.by_axis(shape)
    if axis is None:
        bits = views.joined(axes)
    else:
        bits = views.joined(
            [range(len(a)) if n == axis else [None] * len(a) for n, a in enumerate(axes)]
        )
    return TileValue(INDEX, ir.View(None, bits), tuple(shape))


def common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Refusal(
            f"the shapes {' and '.join(map(str, shapes))} do not broadcast together",
            "make each of their last axes the same length, or 1. Add an axis with a[:, None]",
        ) from None


def broadcast(tile: TileValue, shape: tuple[int, ...]) -> TileValue:
    if len(tile.shape) > len(shape) or common_shape([tile.shape, shape]) != shape:
        raise Refusal(
            f"the shape {tile.shape} does not broadcast to the shape {shape}",
            "make each of the source's last axes as long as the destination's, or 1",
        )
    own = views.by_axis((1,) * (len(shape) - len(tile.shape)) + tile.shape)
    axes = [bits or [None] * views.log2(extent) for bits, extent in zip(own, shape, strict=True)]
    return TileValue(tile.kind, views.of(tile.view, views.joined(axes)), shape)


def apply(
    unit: Unit,
    function: Callable[..., Value],
    *operands: Value,
    shape: tuple[int, ...] = (),
    into: TileValue | None = None,
) -> TileValue:
    """Give a function's results for the elements of some tiles and small arrays, and numbers."""
    given = [of_small(unit, v) if isinstance(v, ArrayValue) and v.shape else v for v in operands]
    shape = common_shape(
        [v.shape for v in given if isinstance(v, TileValue)] + [shape] * bool(shape)
    )
    require_tile_shape(shape)
    parameters: dict[ir.View, ir.Var] = {}

    def element(value: Value) -> Value:
        if not isinstance(value, TileValue):
            return value.elements.item() if isinstance(value, ArrayValue) else hold(unit, value)
        view = broadcast(value, shape).view
        return Scalar(value.kind, parameters.setdefault(view, unit.variable(view.type, "each")))

    numbers = list(map(element, given))
    with unit.inside([]) as body:
        found = function(*numbers)
        if not isinstance(found, Scalar | Literal):
            raise Refusal(
                f"a tile's elements have one type, and this gives {describe(found)}",
                "give each operand one type on every path, as in np.float32(v)",
            )
        made = into or new(unit, found.kind, shape)
        result = unit.variable(made.view.type, "result")
        body.append(ir.Assign(result, scalar(unit, found, made.kind).real))
    body = without_picks(eliminate_dead_code(body, [result])[0])
    read = {part for part in parts_of(body) if isinstance(part, ir.Var)}
    parameters = {view: var for view, var in parameters.items() if var in read}
    routine, scalars = _routine(unit, body, tuple(parameters.values()), result)
    if not into and all(_is_in_c_order(unit, view) for view in parameters):
        unit.sharing.in_c_order.add(made.tile)
    unit.emit(ir.TileMap(made.tile, routine, tuple(parameters), scalars))
    return made


def _is_in_c_order(unit: Unit, view: ir.View) -> bool:
    bits = [bit for bit in view.bits if bit is not None]
    return bits == sorted(bits) and (view.tile is None or view.tile in unit.sharing.in_c_order)


def _routine(
    unit: Unit, body: list[ir.Stmt], elements: tuple[ir.Var, ...], result: ir.Var
) -> tuple[ir.Routine, tuple[ir.Expr, ...]]:
    """Give statements as a routine, and the numbers from outside that it takes after elements."""
    if not all(isinstance(stmt, _PURE) for stmt in walk(body)):
        raise Refusal(
            "this operation can fail for some values, and one on a tile must not",
            "use floats, or make the operand that it tests a constant",
        )
    own = {*elements, *map(assigned, walk(body))}
    outer = [p for p in parts_of(body) if isinstance(p, ir.Var | ir.Slot | ir.Id) and p not in own]
    names = {part: unit.variable(part.type, "given") for part in dict.fromkeys(outer)}

    def with_parameter(part: ir.Expr) -> ir.Expr:
        return names.get(part, part) if isinstance(part, ir.Var | ir.Slot | ir.Id) else part

    def closed(statements: list[ir.Stmt]) -> list[ir.Stmt]:
        return [mapped(transformed(stmt, with_parameter), closed) for stmt in statements]

    # Each gets a variable that nothing else assigns, so that the statement can be moved.
    scalars = tuple(unit.variable(part.type, "given") for part in names)
    unit.body += map(ir.Assign, scalars, names)
    return ir.Routine(result.name, (*elements, *names.values()), closed(body), result), scalars


def converted(unit: Unit, tile: TileValue, kind: Kind) -> TileValue:
    """Give a tile as it is, or a new one if it has another type."""
    return tile if tile.kind is kind else copied(unit, tile, kind)


def copied(unit: Unit, tile: TileValue, kind: Kind | None = None) -> TileValue:
    if kind not in (None, tile.kind):
        return apply(unit, lambda each: scalar(unit, each, kind or tile.kind), tile)
    made = new(unit, tile.kind, tile.shape)
    unit.emit(uses.copy(made.tile, tile.view))
    return made


def filled(unit: Unit, shape: tuple[int, ...], value: Value, kind: Kind) -> TileValue:
    def each(number: Value) -> Value:
        return scalar(unit, numeric(number, "a tile's element"), kind)

    require_tile_shape(shape)
    made = apply(unit, each, value, shape=shape)
    return broadcast(made, shape)


def of_small(unit: Unit, array: ArrayValue) -> TileValue:
    shape, numbers = array.elements.shape, list(array.elements.flat)
    if not is_tile_shape(shape):
        raise Refusal(
            f"{describe(array)} cannot go with a tile, whose extents are powers of two",
            f"give it the shape {rounded_up(shape)}",
        )
    unit.aliasing.read(array)

    def chosen(place: Scalar) -> Scalar:
        choices = tuple(each.real for each in numbers)
        pick = ir.Pick(choices[0].type, unit.cast(ir.Type.I64, place.real), choices)
        return Scalar(array.kind, unit.hold(pick))

    return apply(unit, chosen, indices(shape))


def item(unit: Unit, tile: TileValue, place: int = 0) -> Scalar:
    var = unit.variable(tile.view.type, "element")
    unit.emit(ir.TileItem(var, views.of(tile.view, (), place)))
    return Scalar(tile.kind, var)


def unwrapped(unit: Unit, tile: TileValue) -> TileValue | Numeric:
    """Give a result as NumPy does: a number, if it has no dimensions."""
    return tile if tile.shape else item(unit, tile)


def as_small(unit: Unit, tile: TileValue) -> ArrayValue:
    if (count := math.prod(tile.shape)) > MAX_SMALL:
        raise Refusal(
            f"this takes a tile of at most {MAX_SMALL} elements, not {describe(tile)}",
            "use the operations that the manual lists for tiles, and write one with "
            "crossqueue.store",
        )
    numbers = np.fromiter((item(unit, tile, n) for n in range(count)), object, count)
    origins = unit.aliasing.unwritable(
        "this view of a tile cannot be written", "take a .copy() of it"
    )
    return ArrayValue(tile.kind, numbers.reshape(tile.shape), origins)
