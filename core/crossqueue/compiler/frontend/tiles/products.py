"""Products of tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import arithmetic, kinds
from crossqueue.compiler.frontend.conversion import known_object, working
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import creation, elements
from crossqueue.compiler.frontend.tiles import folding, making, shaping
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import NONE, Scalar, TileValue, Value, constant
from crossqueue.compiler.tiles import views

_ZERO = constant(0)


def _result(function: Any, left: TileValue, right: TileValue, dtype: Value = NONE) -> Kind:
    named = {} if (kind := creation.optional_kind(dtype)) is None else {"dtype": kind.dtype}
    samples = (np.ones(1, each.kind.dtype) for each in (left, right))
    return elements.kind_of(np.asarray(elements.asked(function, *samples, **named)).dtype)


def _multiplied(unit: Unit, left: TileValue, right: TileValue, kind: Kind) -> Value:
    """Give `left @ right` as a kind."""
    shapes = left.shape, right.shape
    if not all(shapes) or left.shape[-1] != right.shape[-2:][0]:
        fitting = (*right.shape[:-2], *left.shape[-1:], *right.shape[-2:][1:])
        raise Refusal(
            f"tiles of the shapes {shapes[0]} and {shapes[1]} cannot be multiplied",
            f"make the first one's rows as long as the second one's columns, as with {fitting}",
        )
    stack = making.common_shape([left.shape[:-2], right.shape[:-2]])
    rows, depth, columns = left.shape[-2:-1], left.shape[-1], right.shape[-2:][1:]
    left = replace(left, shape=(*left.shape[:-2], *(rows or [1]), depth))
    right = replace(right, shape=(*right.shape[:-2], depth, *(columns or [1])))
    total = making.INDEX if kind.is_integral and kind.type.bits < 32 else working(kind)
    given = [
        making.broadcast(each, stack + each.shape[-2:]).view
        for each in _operands(unit, left, right, kind)
    ]
    made = making.new(unit, total, stack + rows + columns, "product")
    lengths = map(views.log2, (left.shape[-2], right.shape[-1], depth))
    unit.emit(ir.TileProduct(made.tile, *given, None, *lengths, unit.freedom))  # type: ignore[call-arg, arg-type]
    return making.unwrapped(unit, making.converted(unit, made, kind))


def _operands(unit: Unit, left: TileValue, right: TileValue, kind: Kind) -> list[TileValue]:
    """Convert both to one type: as narrow a one as gives the same terms."""
    types = left.kind.type, right.kind.type
    common = kind
    if left.kind is right.kind and not kind.is_bool and left.kind.type.bits < kind.type.bits:
        is_exact = kind.is_integer or not kind.type.is_narrow_float
        common = left.kind if is_exact else kind
    elif all(type.is_float and type.bits == 8 for type in types) and kind.type.bits > 16:
        common = kinds.of_type(ir.Type.F16)
    tiles = [making.converted(unit, each, common) for each in (left, right)]
    held = kinds.of_type(ir.Type.I8) if common.is_bool else common
    return [making.converted(unit, each, held) for each in tiles]


def matmul(unit: Unit, a: Value, b: Value, /, *, dtype: Value = NONE) -> Value:
    left, right = shaping.as_tile(unit, a), shaping.as_tile(unit, b)
    return _multiplied(unit, left, right, _result(np.matmul, left, right, dtype))


def _flat(tile: TileValue) -> TileValue:
    return replace(tile, shape=(1 << len(tile.view.bits),))


def _product(function: Any) -> Callable[..., Value | None]:
    def multiply(unit: Unit, a: Value, b: Value, /) -> Value | None:
        left, right = shaping.as_tile(unit, a), shaping.as_tile(unit, b)
        kind = _result(function, left, right)
        if function is np.vdot:
            left, right = _flat(left), _flat(right)
        elif function is np.vecdot:
            left = replace(left, shape=(*left.shape[:-1], 1, *left.shape[-1:]))
            found = _multiplied(unit, left, replace(right, shape=(*right.shape, 1)), kind)
            assert isinstance(found, TileValue)
            return making.unwrapped(unit, replace(found, shape=found.shape[:-2]))
        elif len(right.shape) > 2 or not (left.shape and right.shape):
            return None
        elif function is np.inner:
            right = shaping.permuted(right, range(len(right.shape))[::-1])
        return _multiplied(unit, left, right, kind)

    return multiply


def _outer(unit: Unit, a: Value, b: Value, /) -> Value:
    left, right = (_flat(shaping.as_tile(unit, each)) for each in (a, b))
    times = functools.partial(arithmetic.binary, unit, "*")
    return making.apply(unit, times, replace(left, shape=(*left.shape, 1)), right)


def _trace(unit: Unit, a: TileValue, offset: Value = _ZERO) -> Value:
    shift = known_object(unit, offset, "the offset")
    elements.asked(np.trace, np.ones((1,) * len(a.shape)), shift)
    distance = ir.Const(ir.Type.I32, min(max(shift, -a.shape[0]), a.shape[1]))

    def on_diagonal(each: Scalar, row: Scalar, column: Scalar) -> Value:
        holds = ir.Compare("eq", unit.binary("sub", column.real, row.real), distance)
        return arithmetic.choose(unit, unit.hold(holds), each.kind, each, _ZERO)  # type: ignore[arg-type]

    masked = making.apply(unit, on_diagonal, a, *(making.indices(a.shape, n) for n in (0, 1)))
    return folding.HANDLERS[np.sum](unit, masked, constant((0, 1)))


HANDLERS: dict[Any, Callable[..., Value | None]] = {
    np.matmul: matmul,
    np.linalg.matmul: matmul,
    **{each: _product(each) for each in (np.dot, np.inner, np.vdot, np.vecdot)},
    np.outer: _outer,
    np.linalg.outer: _outer,
    np.trace: _trace,
}
