"""NumPy's functions that make or take tiles, and a tile's attributes and methods.

A translation that gives None leaves the call to the one for small arrays.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import arithmetic, arrays, comparison, functions
from crossqueue.compiler.frontend.conversion import common_kind, convert, known_object
from crossqueue.compiler.frontend.ndarrays import creation, elements
from crossqueue.compiler.frontend.ndarrays import members as small
from crossqueue.compiler.frontend.tiles import folding, indexing, making, products, shaping
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    TRUE,
    Numeric,
    Scalar,
    Static,
    TileValue,
    Tuple,
    Value,
    constant,
    is_none,
    leaves,
    python_object,
)

_ZERO, _ONE, _FLOAT = constant(0), constant(1), Static(float)


def _is_for_tiles(shape: tuple[int, ...]) -> bool:
    """What is too large for a small array is refused as a tile."""
    return making.is_tile_shape(shape) or math.prod(shape) > elements.MAX_ELEMENTS


def _full(unit: Unit, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value | None:
    extents, value = elements.shape_named(unit, shape), arrays.as_number(unit, fill_value)
    if not isinstance(value, Numeric | TileValue):
        value = elements.value_of(unit, value)
    kind = creation.optional_kind(dtype)
    kind = kind or (common_kind(value) if isinstance(value, Numeric) else value.kind).strong
    is_small = kind.is_complex and math.prod(extents) <= elements.MAX_ELEMENTS
    return making.filled(unit, extents, value, kind) if _is_for_tiles(extents) > is_small else None


def _full_like(unit: Unit, a: Value, fill_value: Value, dtype: Value = NONE) -> Value | None:
    if not isinstance(a, TileValue):
        return None
    made = _full(
        unit, constant(a.shape), fill_value, Static(a.kind.dtype) if is_none(dtype) else dtype
    )
    if isinstance(made, TileValue) and not shaping.is_in_c_order(unit, a):
        unit.sharing.in_c_order.discard(made.tile)  # NumPy lays it out as `a` is.
    return made


def _of_number(number: Value) -> Callable[..., Value | None]:
    return lambda unit, shape, dtype=NONE: _full(
        unit, shape, number, _FLOAT if is_none(dtype) else dtype
    )


def _like(number: Value) -> Callable[..., Value | None]:
    return lambda unit, a, dtype=NONE: _full_like(unit, a, number, dtype)


def _arange(
    unit: Unit, start: Value = _ZERO, stop: Value = NONE, step: Value = _ONE, dtype: Value = NONE
) -> Value | None:
    start, stop = (_ZERO, start) if is_none(stop) else (start, stop)
    if isinstance(start, Scalar) and isinstance(stop, Scalar) and start.kind is stop.kind:
        distance = unit.lengths.difference(stop.real, start.real) if start.kind.is_integer else None
        if distance is not None and start.kind.type is ir.Type.I64:
            steps = _arange(unit, _ZERO, constant(distance), step) or small.HANDLERS[np.arange](
                unit, _ZERO, constant(distance), step
            )
            moved = making.apply(unit, lambda n: arithmetic.binary(unit, "+", n, start), steps)
            return making.converted(unit, moved, creation.optional_kind(dtype) or moved.kind)
    first, last, by = (
        known_object(unit, v, "an argument of arange()") for v in (start, stop, step)
    )
    length = elements.asked(functools.wraps(np.arange)(lambda: int(np.ceil((last - first) / by))))
    if length < 1 or not _is_for_tiles((length,)):
        return None
    making.require_tile_shape((length,))
    named = creation.optional_kind(dtype)
    like = elements.asked(np.arange, first, last, by, dtype=named and named.dtype)
    kind = elements.kind_of(like.dtype)
    if kind.is_complex or kind.is_bool or kind.type.is_narrow_float:
        return None
    with np.errstate(all="ignore"):
        delta = constant(like[min(length, 2) - 1] - like[0])

    def each(place: Scalar) -> Value:
        distance = arithmetic.binary(unit, "*", convert(unit, place, kind), delta)
        return arithmetic.binary(unit, "+", constant(like[0]), distance)

    return making.apply(unit, each, making.indices((length,)))


def _banded(unit: Unit, op: str, tile: TileValue, k: Value, function: Any) -> TileValue:
    """Give a function of each element, and of how its column less its row compares with `k`."""
    ndim = len(tile.shape)

    def each(number: Scalar, row: Scalar, column: Scalar) -> Value:
        distance = convert(
            unit, arithmetic.binary(unit, "-", column, row), elements.kind_of(np.dtype(int))
        )
        return function(number, comparison.compare(unit, op, distance, k))  # type: ignore[no-any-return]

    return making.apply(unit, each, tile, *(making.indices(tile.shape, ndim - n) for n in (2, 1)))


def _eye(
    unit: Unit, N: Value, M: Value = NONE, k: Value = _ZERO, dtype: Value = NONE
) -> Value | None:
    shape = elements.shape_named(unit, Tuple((N, N if is_none(M) else M)))
    kind = creation.optional_kind(_FLOAT if is_none(dtype) else dtype)
    if not (kind and _is_for_tiles(shape)) or kind.is_complex:
        return None
    making.require_tile_shape(shape)
    return _banded(
        unit, "eq", making.indices(shape), k, lambda _, holds: convert(unit, holds, kind)
    )


def _triangle(op: str) -> Callable[..., Value | None]:
    def triangle(unit: Unit, m: TileValue, k: Value = _ZERO) -> Value | None:
        def kept(number: Scalar, holds: Value) -> Value:
            return functions.select(unit, holds, number, convert(unit, _ZERO, m.kind))  # type: ignore[arg-type]

        return _banded(unit, op, m, k, kept) if len(m.shape) > 1 else None

    return triangle


def _array(unit: Unit, object: Value, dtype: Value = NONE, *, copy: Value = TRUE) -> Value | None:
    kind = creation.optional_kind(dtype)
    if not isinstance(object, TileValue):
        return None
    if kind in (None, object.kind) and not python_object(copy, "copy"):
        return object
    return making.copied(unit, object, kind)


def _diagonal(function: Any) -> Callable[..., Value]:
    def take(unit: Unit, a: TileValue, /, *arguments: Value, **keywords: Value) -> Value:
        if len(a.shape) > 1:
            unit.sharing.lend(a.tile, "its diagonal")
        return small.HANDLERS[function](unit, a, *arguments, **keywords)

    return take


def _broadcast_to(unit: Unit, array: Value, shape: Value) -> Value:
    making.require_tile_shape(extents := elements.shape_named(unit, shape))
    return making.broadcast(shaping.as_tile(unit, array), extents)


_MAKERS: dict[Any, Callable[..., Value | None]] = {
    np.empty: _of_number(_ZERO),
    np.zeros: _of_number(_ZERO),
    np.ones: _of_number(_ONE),
    np.full: _full,
    np.arange: _arange,
    np.eye: _eye,
    np.identity: lambda unit, n, dtype=NONE: _eye(unit, n, dtype=dtype),
}
_TAKERS: dict[Any, Callable[..., Value | None]] = {
    **shaping.HANDLERS,
    **folding.HANDLERS,
    **products.HANDLERS,
    np.array: _array,
    np.asarray: lambda unit, a, dtype=NONE: _array(unit, a, dtype, copy=NONE),
    np.copy: lambda unit, a: _array(unit, a),
    np.astype: lambda unit, x, dtype, /, *, copy=TRUE: _array(unit, x, dtype, copy=copy),
    np.empty_like: _like(_ZERO),
    np.zeros_like: _like(_ZERO),
    np.ones_like: _like(_ONE),
    np.full_like: _full_like,
    np.tril: _triangle("le"),
    np.triu: _triangle("ge"),
    np.real: lambda unit, val: val,
    np.imag: _like(_ZERO),
    **{each: _diagonal(each) for each in (np.diag, np.diagonal)},
}
_BINARY = (*products.HANDLERS, np.concatenate, np.stack)
HANDLERS: dict[Any, Callable[..., Value]] = {np.broadcast_to: _broadcast_to}
"""What only tiles have."""


def handler_for(function: Any, given: list[Value]) -> Callable[..., Value | None] | None:
    """Give the translation of a tile kernel's call, if it may make or take tiles."""
    for known, handler in (_MAKERS | _TAKERS).items():
        if known is function:
            takes = (
                [leaf for value in given for leaf in leaves(value)]
                if known in _BINARY
                else given[:1]
            )
            is_taken = any(isinstance(each, TileValue) for each in takes)
            return handler if is_taken or known in _MAKERS else None
    return None


def _method(function: Any) -> Callable[..., Value]:
    def method(unit: Unit, /, *arguments: Value, **keywords: Value) -> Value:
        found = _TAKERS[function](unit, *arguments, **keywords)
        return found or small.HANDLERS[function](unit, *arguments, **keywords)

    method.__wrapped__ = _TAKERS[function]  # type: ignore[attr-defined]
    return method


def _as_small(name: str) -> Callable[..., Value]:
    return lambda unit, tile: small.METHODS[name](unit, making.as_small(unit, tile))


def _reshape(unit: Unit, tile: TileValue, first: Value, /, *rest: Value) -> Value:
    return shaping.reshape(unit, tile, Tuple((first, *rest)) if rest else first)


def _transpose(unit: Unit, tile: TileValue, /, *axes: Value) -> Value:
    return _method(np.transpose)(unit, tile, *([Tuple(axes)] if len(axes) > 1 else axes))


def _fill(unit: Unit, tile: TileValue, value: Value) -> Value:
    indexing.assign(unit, indexing.Part(tile, {}), value)
    return NONE


def _copy(unit: Unit, tile: TileValue) -> TileValue:
    made = making.copied(unit, tile)
    unit.sharing.in_c_order.add(made.tile)
    return made


def _flatten(unit: Unit, tile: TileValue) -> TileValue:
    return replace(_copy(unit, tile), shape=(math.prod(tile.shape),))


ATTRIBUTES: dict[str, Callable[..., Value]] = {
    "shape": lambda _, tile: constant(tile.shape),
    "size": lambda _, tile: constant(math.prod(tile.shape)),
    "ndim": lambda _, tile: constant(len(tile.shape)),
    "dtype": lambda _, tile: Static(tile.kind.dtype),
    "itemsize": lambda _, tile: constant(tile.kind.dtype.itemsize),
    "T": _transpose,
    "mT": lambda unit, tile: _method(np.swapaxes)(unit, tile, constant(-1), constant(-2)),
    "real": _method(np.real),
    "imag": _method(np.imag),
}
METHODS: dict[str, Callable[..., Value]] = {
    "copy": _copy,
    "reshape": _reshape,
    "transpose": _transpose,
    "flatten": _flatten,
    "fill": _fill,
}
METHODS |= {name: _as_small(name) for name in ("item", "tolist")}
METHODS |= {name: _method(getattr(np, name)) for name in small.METHOD_NAMES}
METHODS["astype"] = lambda unit, a, dtype, *, copy=TRUE: _array(unit, a, dtype, copy=copy) or a
METHODS |= {name: small.METHODS[name] for name in ("clip", "round", "conj", "conjugate")}
