"""Assigning to a view, and updating one in place, as if all the source were read first."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, NO, ONE, YES, ZERO
from crossqueue.compiler.frontend import arrays, declarations, reporting
from crossqueue.compiler.frontend.conversion import hold, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lengths import MAX_SHORT
from crossqueue.compiler.frontend.ndarrays import elements, overlap, structured
from crossqueue.compiler.frontend.ndarrays.elements import Grid
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Array,
    ArrayValue,
    Numeric,
    Struct,
    TileValue,
    Tuple,
    Value,
    describe,
    integer,
    numeric,
)

Combine: TypeAlias = Callable[[Value, Value], Numeric]
"""Gives an element's new value, from its old one and the source's."""
_MAX_STAGED = MAX_SHORT**2
_MISMATCH = "make each of the source's last axes as long as the destination's, or 1"


def assign(
    unit: Unit, target: Array | Struct | Grid, source: Value, combine: Combine | None = None
) -> None:
    """Write a number, a tuple or an array to a view, with broadcasting."""
    if isinstance(target, Struct):
        _to_fields(unit, target, source)
    elif isinstance(target, Array) and not target.shape:
        number = numeric(arrays.as_number(unit, source), "an array's element")
        arrays.write(
            unit, target, combine(arrays.read(unit, target), number) if combine else number
        )
    elif not isinstance(target, Array):
        _to_cells(unit, target, _numbers(unit, source), combine)
    elif isinstance(source, Array) and elements.small_shape(unit, source) is None:
        _between_views(unit, target, source, combine)
    elif isinstance(source, Tuple) and combine is None:
        given = elements.as_array(unit, source, target.kind)
        _to_view(unit, target, _numbers(unit, given), None, is_exact=False)
    else:
        if combine is None and isinstance(source, Numeric):
            source = scalar(unit, source, target.kind)
        _to_view(unit, target, _numbers(unit, source), combine, is_exact=True)


def _numbers(unit: Unit, source: Value) -> Grid:
    if isinstance(source, Array | ArrayValue | TileValue | Tuple):
        return elements.value_of(unit, source).elements
    return elements.arranged([hold(unit, numeric(source, "an array's element"))], ())


def _to_fields(unit: Unit, target: Struct, source: Value) -> None:
    is_whole = isinstance(source, Struct) or (isinstance(source, Tuple) and source.cls is not list)
    parts = source.items if is_whole else (source,) * len(target.items)  # type: ignore[union-attr]
    if len(parts) != len(target.items):
        raise Refusal(
            f"{describe(source)} does not match the {len(target.items)} fields "
            f"{', '.join(target.cls.names)}",
            "give a value for each field",
        )
    if not structured.shape_of(target):
        parts = tuple(_taken(unit, part) for part in parts)
    for field, part in zip(target.items, parts, strict=True):
        assign(unit, field, part)  # type: ignore[arg-type]


def _taken(unit: Unit, part: Value) -> Value:
    """Read a field before any is written, which lets a GPU load a whole record at once."""
    is_small = isinstance(part, Array) and elements.small_shape(unit, part) is not None
    return elements.load(unit, part) if is_small else part  # type: ignore[arg-type]


def _mismatch(source: object, target: object) -> Refusal:
    return Refusal(f"the shape {source} does not broadcast to the shape {target}", _MISMATCH)


def _trimmed(numbers: Grid, ndim: int, may_trim: bool) -> Grid:
    """An assignment drops leading axes of length 1, unless it is to one element."""
    while may_trim and numbers.ndim > ndim > 0 and numbers.shape[0] == 1:
        numbers = numbers[0]
    return numbers


def _to_cells(unit: Unit, cells: Grid, numbers: Grid, combine: Combine | None) -> None:
    try:
        numbers = np.broadcast_to(_trimmed(numbers, cells.ndim, not combine), cells.shape)
    except ValueError:
        raise _mismatch(numbers.shape, cells.shape) from None
    if combine:
        olds = elements.mapped(lambda cell: arrays.read(unit, cell), cells)
        numbers = elements.mapped(lambda old, x: hold(unit, combine(old, x)), olds, numbers)
    for cell, number in zip(cells.flat, numbers.flat, strict=True):
        arrays.write(unit, cell, number)


def _to_view(
    unit: Unit, view: Array, numbers: Grid, combine: Combine | None, *, is_exact: bool
) -> None:
    """If not `is_exact`, the view's lengths are compared at run time, and need no code each."""
    numbers = _trimmed(numbers, len(view.shape), not combine)
    if numbers.ndim > len(view.shape):
        raise _mismatch(numbers.shape, elements.shown_shape(unit, view.shape))
    if (
        is_exact
        and (numbers.ndim or combine)
        and (shape := elements.small_shape(unit, view)) is not None
    ):
        _to_cells(unit, elements.cells(unit, view, shape), numbers, combine)
        return
    lengths = (1,) * (len(view.shape) - numbers.ndim) + numbers.shape
    for extent, length in zip(view.shape, lengths, strict=True):
        if length != 1:
            is_long = (unit.lengths.present(extent) or 0) > MAX_SHORT >= length
            if is_exact and is_long:
                raise _mismatch(numbers.shape, elements.shown_shape(unit, view.shape))
            arrays.require_length(unit, extent, length, "values")
    # The axes along which the numbers repeat become loops, round the rest written out.
    order = sorted(range(len(lengths)), key=lambda axis: lengths[axis] != 1)
    view, numbers = arrays.permuted(view, order), np.squeeze(numbers)
    inner = tuple(ir.Const(I64, n) for n in numbers.shape)

    def write(*position: ir.Expr) -> None:
        part = arrays.at(unit, view, *position)
        _to_cells(unit, _checked_cells(unit, part, numbers.shape), numbers, combine)

    arrays.each(unit, view.shape[: len(lengths) - len(inner)], write)


def _checked_cells(unit: Unit, view: Array, shape: tuple[int, ...]) -> Grid:
    """An item that goes on past a failed test of the lengths must stay within the array."""
    keys = (Tuple(tuple(integer(ir.Const(I64, n)) for n in at)) for at in np.ndindex(shape))
    return elements.arranged(
        [arrays.locate(unit, view, key) if shape else view for key in keys], shape
    )


def _staged(unit: Unit, view: Array) -> Array:
    """Give a private copy of a view that is sure to be short, and any other as it is."""
    unit.aliasing.placement.fix_all_lengths()
    most = tuple(max(unit.bounds(extent)[1], 1) for extent in view.shape)
    if math.prod(most) > _MAX_STAGED:
        return view
    copy = declarations.allocate(unit, "private", (unit.frame.node, "staged"), view.kind, most)
    copy = replace(copy, shape=view.shape)
    _between_views(unit, copy, view, None)
    return copy


def _between_views(unit: Unit, target: Array, source: Array, combine: Combine | None) -> None:
    while not combine and len(source.shape) > len(target.shape) and source.shape[0] == ONE:
        source = arrays.at(unit, source, ZERO)
    if len(source.shape) > len(target.shape):
        raise _mismatch(*(elements.shown_shape(unit, each.shape) for each in (source, target)))
    if source.strides != target.strides and overlap.may_meet(target, source):
        source = _staged(unit, source)
    extra = len(target.shape) - len(source.shape)
    fits: ir.Expr = YES
    strides: list[ir.Expr] = [ZERO] * extra
    for own, wanted, stride in zip(source.shape, target.shape[extra:], source.strides, strict=True):
        is_same = YES if own == wanted else unit.hold(unit.compare("eq", own, wanted))
        fits = unit.binary("and", fits, unit.binary("or", is_same, unit.compare("eq", own, ONE)))
        strides.append(unit.hold(unit.select(is_same, stride, ZERO)))

    def explain() -> reporting.Message:
        a, b = (reporting.show(Tuple(tuple(map(integer, v.shape)))) for v in (source, target))
        return ["the shape ", *a, " does not broadcast to the shape ", *b]

    reporting.check(unit, fits := unit.hold(fits), explain, is_assertion=True)
    source = replace(source, shape=target.shape, strides=tuple(strides))

    def move(*position: ir.Expr) -> None:
        cell, number = (
            arrays.at(unit, target, *position),
            arrays.read(unit, arrays.at(unit, source, *position)),
        )
        number = combine(arrays.read(unit, cell), number) if combine else number
        arrays.write(unit, cell, numeric(number, "an array's element"))

    def backwards(*position: ir.Expr) -> None:
        lasts = (unit.binary("sub", extent, ONE) for extent in target.shape)
        move(*(unit.binary("sub", last, n) for last, n in zip(lasts, position, strict=True)))

    is_reversed = overlap.must_go_backwards(unit, target, source)
    sides: list[list[ir.Stmt]] = [[], []]
    for side, action in zip(sides, (move, backwards)[: 1 + (is_reversed != NO)], strict=False):
        with unit.inside(side):
            arrays.each(unit, target.shape, action)
    unit.emit(ir.If(fits, [ir.If(is_reversed, sides[1], sides[0])]))
