"""Applying a function of numbers to each element of some arrays, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np

from crossqueue.compiler.frontend.conversion import hold, scalar
from crossqueue.compiler.frontend.ndarrays import elements
from crossqueue.compiler.frontend.ndarrays.elements import Grid
from crossqueue.compiler.frontend.tiles import making
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import Array, ArrayValue, Literal, TileValue, Tuple, Value


def apply(unit: Unit, function: Callable[..., Value], *operands: Value) -> Value:
    """Give a function's results as a new array, or as a number if there are no dimensions."""
    given = [
        elements.value_of(unit, each) if isinstance(each, Array | ArrayValue | Tuple) else each
        for each in operands
    ]
    if any(isinstance(each, TileValue) for each in given):
        return making.apply(unit, function, *given)
    grids = [_grid(unit, each) for each in given]
    shape = making.common_shape([grid.shape for grid in grids if grid.ndim] or [()])
    elements.require_small(shape)
    unit.spend(int(np.prod(shape)))
    results = elements.mapped(lambda *numbers: hold(unit, function(*numbers)), *grids)
    if not shape:
        return cast(Value, results.item())
    if results.size:
        first = results.flat[0]
    else:
        with unit.inside([]):
            first = function(*(_some_number(unit, each) for each in given))
    return elements.made(unit, elements.scalar_of(first, "this array").kind.strong, results)


def _grid(unit: Unit, value: Value) -> Grid:
    is_array = isinstance(value, ArrayValue)
    return value.elements if is_array else elements.arranged([hold(unit, value)], ())  # type: ignore[union-attr]


def _some_number(unit: Unit, value: Value) -> Value:
    if not isinstance(value, ArrayValue):
        return value
    return scalar(unit, Literal(value.kind, value.kind.cls(1)), value.kind)
