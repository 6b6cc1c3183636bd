"""NumPy's functions that make a new array."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.compiler.frontend.conversion import known_object
from crossqueue.compiler.frontend.functions import kind_named
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements, structured
from crossqueue.compiler.frontend.tiles import making
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    TRUE,
    ArrayValue,
    Static,
    Struct,
    Value,
    constant,
    is_none,
    python_object,
)

_FLOAT = Static(float)


def optional_kind(dtype: Value) -> Kind | None:
    return None if is_none(dtype) else kind_named(dtype)


def array(unit: Unit, object: Value, dtype: Value = NONE, *, copy: Value = TRUE) -> Value:
    """Give `np.array(object, dtype)`."""
    kind = optional_kind(dtype)
    if isinstance(object, Struct) and kind is None:
        return structured.by_field(object, lambda field: array(unit, field, copy=copy))
    given = elements.as_array(unit, object, kind)
    if kind in (None, given.kind) and not python_object(copy, "copy"):
        return given
    return elements.made(unit, kind or given.kind, elements.load(unit, given).elements)


def copied(unit: Unit, a: Value) -> Value:
    """Give `a.copy()`, which is in C order."""

    def of(part: Value) -> Value:
        value = elements.value_of(unit, part)
        return ArrayValue(value.kind, value.elements.copy())

    return structured.by_field(a, of)


def _filled(unit: Unit, shape: tuple[int, ...], number: Value, kind: Kind | None) -> ArrayValue:
    elements.require_small(shape)
    elements.asked(np.empty, shape)
    given = elements.load(unit, elements.as_array(unit, number, kind))
    making.common_shape([given.elements.shape, shape])
    spread = elements.asked(np.broadcast_to, given.elements, shape)
    return elements.made(unit, kind or given.kind, spread.copy())


def _full(unit: Unit, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    return _filled(unit, elements.shape_named(unit, shape), fill_value, optional_kind(dtype))


def _full_like(unit: Unit, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    like = elements.as_array(unit, a)
    shape = elements.required_shape(unit, like.shape)
    filled = _filled(unit, shape, fill_value, optional_kind(dtype) or like.kind)
    return filled.view(elements.laid_out(filled.elements, elements.strides_of(like)))


def _of_number(number: int) -> Callable[..., Value]:
    def make(unit: Unit, shape: Value, dtype: Value = NONE) -> Value:
        return _full(unit, shape, constant(number), _FLOAT if is_none(dtype) else dtype)

    return make


def _like(number: int) -> Callable[..., Value]:
    return lambda unit, a, dtype=NONE: _full_like(unit, a, constant(number), dtype)


def _computed(function: Callable[..., Any], size: Callable[..., Any]) -> Callable[..., Value]:
    """Give the translation of a function of constants, given a bound on its result's size."""

    def make(unit: Unit, /, *arguments: Value, **keywords: Value) -> Value:
        what = f"an argument of {function.__name__}()"
        given = [known_object(unit, value, what) for value in arguments]
        named = {name: known_object(unit, value, what) for name, value in keywords.items()}
        if "dtype" in keywords and not is_none(keywords["dtype"]):
            named["dtype"] = kind_named(keywords["dtype"]).dtype
        size.__name__ = function.__name__
        elements.require_small(elements.asked(size, *given, **named))
        return elements.known(unit, np.asarray(elements.asked(function, *given, **named)))

    return make


def _steps(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> tuple[int]:
    start, stop = (0, start) if stop is None else (start, stop)
    return (int(np.ceil((stop - start) / step)),)


def _square(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> tuple[int, int]:
    return operator.index(N), operator.index(N if M is None else M)


def _samples(start: Any, stop: Any, num: Any = 50, endpoint: Any = 1, *, dtype: Any = None) -> Any:
    return (operator.index(num),)


HANDLERS: dict[Any, Callable[..., Value]] = {
    np.array: array,
    np.asarray: lambda unit, a, dtype=NONE: array(unit, a, dtype, copy=NONE),
    np.copy: lambda unit, a: array(unit, a),
    np.astype: lambda unit, x, dtype, /, *, copy=TRUE: array(unit, x, dtype, copy=copy),
    np.empty: _of_number(0),
    np.zeros: _of_number(0),
    np.ones: _of_number(1),
    np.full: _full,
    np.empty_like: _like(0),
    np.zeros_like: _like(0),
    np.ones_like: _like(1),
    np.full_like: _full_like,
    np.eye: _computed(np.eye, _square),
    np.identity: _computed(np.identity, lambda n, dtype=None: _square(n)),
    np.arange: _computed(np.arange, _steps),
    np.linspace: _computed(np.linspace, _samples),
}
