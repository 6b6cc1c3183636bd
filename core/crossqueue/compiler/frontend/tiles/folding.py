"""Reductions of tiles."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import arithmetic, comparison, kinds, mathematics
from crossqueue.compiler.frontend.conversion import condition, convert, known_object, working
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements
from crossqueue.compiler.frontend.ndarrays.folding import from_zero, result_kind, squared
from crossqueue.compiler.frontend.ndarrays.linalg import norm_asked
from crossqueue.compiler.frontend.tiles import making, shaping
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    FALSE,
    NONE,
    Scalar,
    TileValue,
    Value,
    constant,
    python_object,
)
from crossqueue.compiler.tiles import views

_Finish: TypeAlias = Callable[[Unit, TileValue, Kind], TileValue]
"""Reduces a tile's last axis to a length of 1, for a result that is then converted to a kind."""


def _folded(unit: Unit, op: Any, tile: TileValue) -> TileValue:
    tile = making.converted(unit, tile, working(tile.kind))
    made = making.new(unit, tile.kind, (*tile.shape[:-1], 1), op)
    op = {"sum": "max", "prod": "min"}.get(op, op) if tile.kind.is_bool else op
    unit.emit(ir.TileFold(made.tile, op, tile.view))
    return made


def total(unit: Unit, tile: TileValue, kind: Kind) -> TileValue:
    summed = _folded(unit, "sum", making.converted(unit, tile, kind))
    return making.apply(unit, functools.partial(from_zero, unit), summed)


def _by(op: str) -> _Finish:
    return lambda unit, tile, kind: _folded(unit, op, making.converted(unit, tile, kind))


def _binary(unit: Unit, symbol: str, left: Value, right: Value) -> TileValue:
    return making.apply(unit, functools.partial(arithmetic.binary, unit, symbol), left, right)


def _mean(unit: Unit, tile: TileValue, kind: Kind) -> TileValue:
    return _binary(unit, "/", total(unit, tile, kind), constant(tile.shape[-1]))


def _squares(unit: Unit, tile: TileValue) -> TileValue:
    return total(unit, making.apply(unit, functools.partial(squared, unit), tile), tile.kind)


def _root(unit: Unit, tile: TileValue) -> TileValue:
    return making.apply(unit, functools.partial(mathematics.HANDLERS[np.sqrt], unit), tile)


def _counted(unit: Unit, tile: TileValue, _: Kind) -> TileValue:
    return total(unit, making.converted(unit, tile, kinds.STRONG_BOOL), making.INDEX)


def _place(op: str) -> _Finish:
    def finish(unit: Unit, tile: TileValue, _: Kind) -> TileValue:
        def if_best(each: Scalar, best: Scalar, place: Scalar) -> Value:
            # The first NaN wins, as in NumPy.
            pairs = (("eq", best), ("ne", each))
            is_best, is_nan = (
                condition(unit, comparison.compare(unit, op, each, to)) for op, to in pairs
            )
            last = ir.Const(place.real.type, tile.shape[-1])
            return replace(
                place, real=unit.select(unit.binary("or", is_best, is_nan), place.real, last)
            )

        places = making.indices(tile.shape, len(tile.shape) - 1)
        return _folded(
            unit, "min", making.apply(unit, if_best, tile, _folded(unit, op, tile), places)
        )

    return finish


def along(
    unit: Unit, finish: _Finish, tile: TileValue, kind: Kind, axes: list[int], keepdims: Value
) -> Value:
    """Reduce some axes of a tile."""
    kept = [n for n in range(len(tile.shape)) if n not in axes]
    shape = tuple(tile.shape[n] for n in kept)
    rows = (math.prod(shape), math.prod(tile.shape[n] for n in axes))
    found = finish(unit, replace(shaping.permuted(tile, kept + axes), shape=rows), kind)
    if python_object(keepdims, "keepdims"):
        shape = tuple(1 if n in axes else extent for n, extent in enumerate(tile.shape))
    return making.unwrapped(unit, replace(making.converted(unit, found, kind), shape=shape))


def _typed(function: Any, finish: _Finish) -> Callable[..., Value]:
    def reduce(
        unit: Unit, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE
    ) -> Value:
        tile = shaping.as_tile(unit, a)
        axes = elements.axes_named(unit, function, tile, axis)
        return along(unit, finish, tile, result_kind(function, tile, dtype), axes, keepdims)

    return reduce


def _untyped(function: Any, finish: _Finish) -> Callable[..., Value]:
    def reduce(unit: Unit, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
        return _typed(function, finish)(unit, a, axis, keepdims=keepdims)

    return reduce


def _spread(function: Any) -> Callable[..., Value]:
    def reduce(
        unit: Unit,
        a: Value,
        axis: Value = NONE,
        dtype: Value = NONE,
        *,
        ddof: Value = FALSE,
        keepdims: Value = FALSE,
    ) -> Value:
        lost = elements.asked(operator.index, known_object(unit, ddof, "ddof"))

        def finish(unit: Unit, tile: TileValue, kind: Kind) -> TileValue:
            tile = making.converted(unit, tile, working(kind))
            squares = _squares(unit, _binary(unit, "-", tile, _mean(unit, tile, tile.kind)))
            variance = _binary(unit, "/", squares, constant(float(max(tile.shape[-1] - lost, 0))))
            return _root(unit, variance) if function is np.std else variance

        return _typed(function, finish)(unit, a, axis, dtype, keepdims=keepdims)

    return reduce


def _norm(
    unit: Unit, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = FALSE
) -> Value:
    tile = shaping.as_tile(unit, x)
    order, kind = norm_asked(unit, tile, ord, axis)

    def finish(unit: Unit, rows: TileValue, kind: Kind) -> TileValue:
        rows = making.converted(unit, rows, working(kind))
        if order not in (1, math.inf, -math.inf):
            return _root(unit, _squares(unit, rows))
        sizes = making.apply(unit, functools.partial(arithmetic.unary, unit, "abs"), rows)
        return _folded(unit, "sum" if order == 1 else "max" if order > 0 else "min", sizes)

    axes = elements.axes_named(unit, np.linalg.norm, tile, axis)
    return along(unit, finish, tile, kind, axes, keepdims)


def _running(function: Any, symbol: str) -> Callable[..., Value]:
    def accumulate(unit: Unit, a: Value, axis: Value = NONE, dtype: Value = NONE) -> Value:
        """Blocks double in length, and the upper half of each takes in the lower half's total."""
        tile, named = shaping.as_tile(unit, a), known_object(unit, axis, "the axis")
        kind = result_kind(function, tile, dtype)
        elements.asked(function, np.ones((1,) * len(tile.shape)), named)
        tile = replace(tile, shape=(math.prod(tile.shape),)) if named is None else tile
        totals = so_far = making.copied(unit, making.converted(unit, tile, kind), working(kind))
        for bit in views.by_axis(tile.shape)[named or 0]:

            def step(own: Scalar, lower: Scalar, is_upper: Scalar) -> Value:
                joined = arithmetic.apply(unit, symbol, own.kind, lower, own)
                return arithmetic.choose(unit, condition(unit, is_upper), own.kind, joined, own)

            bits = range(len(totals.view.bits))
            other = replace(totals, view=views.of(totals.view, bits, 1 << bit))
            other = making.copied(unit, other)
            side = ir.View(None, tuple(0 if each == bit else None for each in bits))
            so_far = making.apply(
                unit, step, so_far, other, TileValue(making.INDEX, side, tile.shape)
            )
            totals = _binary(unit, symbol, totals, other)
        return making.apply(unit, lambda each: convert(unit, each, kind), so_far)

    return accumulate


HANDLERS: dict[Any, Callable[..., Value]] = {
    np.sum: _typed(np.sum, total),
    np.prod: _typed(np.prod, _by("prod")),
    np.mean: _typed(np.mean, _mean),
    np.var: _spread(np.var),
    np.std: _spread(np.std),
    np.any: _untyped(np.any, _by("max")),
    np.all: _untyped(np.all, _by("min")),
    np.count_nonzero: _untyped(np.count_nonzero, _counted),
    **{each: _untyped(each, _by("min")) for each in (np.min, np.amin)},
    **{each: _untyped(each, _by("max")) for each in (np.max, np.amax)},
    np.argmin: _untyped(np.argmin, _place("min")),
    np.argmax: _untyped(np.argmax, _place("max")),
    np.linalg.norm: _norm,
    np.cumsum: _running(np.cumsum, "+"),
    np.cumprod: _running(np.cumprod, "*"),
}
