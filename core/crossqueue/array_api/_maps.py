"""Elementwise commands."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from crossqueue.array_api._operands import array_on, broadcast, end_if_shared, queue_of, uploaded
from crossqueue.dtypes import DType
from crossqueue.errors import ArgumentError
from crossqueue.language.kernel import func
from crossqueue.runtime import _native
from crossqueue.runtime._native import Formula
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.transfers import refusal_to_write
from crossqueue.runtime.fusion import running

_HELPER_COST = 10


@func
def same(value: Any) -> Any:
    return value


def apply(function: Any, dtype: DType, *operands: Array | np.generic) -> Array:
    """Give a new array of a helper's or a ufunc's values, over arrays that broadcast and scalars.

    Its axes lie in the order of the first whole operand's.
    """
    formula = _formula(function, tuple(operand.dtype for operand in operands), dtype)
    return formula(queue_of(*operands), operands)


def update(formula: Formula, destination: Array, operands: Sequence[Array | np.generic]) -> None:
    """Store a formula's values, as if all its operands were read first."""
    queue = queue_of(destination, *operands)
    check_writable(destination)
    arrays = [broadcast(x, destination.shape) for x in operands if isinstance(x, Array)]
    if any(_native.is_entangled(destination, array) for array in arrays):
        assign(destination, formula(queue, tuple(operands)))
    else:
        formula(queue, tuple(operands), destination)


def assign(destination: Array, value: Any) -> None:
    """Do as NumPy's `destination[...] = value`: broadcast, convert, and read before writing."""
    queue = queue_of(destination, value)
    check_writable(destination)
    is_record = destination.dtype.names is not None
    if not isinstance(value, Array):
        if np.isscalar(value):
            _fill(queue, destination, value)
            return
        value = uploaded(queue, value)
    while value.ndim > destination.ndim and value.shape[0] == 1:
        value = value._sliced(0)
    source = broadcast(value, destination.shape)
    if _native.same_elements(destination, source):
        return
    if is_record or (value.dtype == destination.dtype and not _native.may_defer(queue)):
        end_if_shared(queue, queue.copy(destination, source), (destination, source))
    else:
        update(_conversion(array_on(queue, value).dtype, destination.dtype), destination, [value])


def converted(array: Array, dtype: DType, *, keeps_order: bool = False) -> Array:
    """Give a new array with the values as another dtype or the same, by default in C order."""
    queue = array.queue
    is_plain = array.dtype.names is None and dtype.names is None
    is_ordered = keeps_order or array._contiguous
    if is_plain and is_ordered and (array.dtype != dtype or _native.may_defer(queue)):
        return _conversion(array.dtype, dtype)(queue, (array,))
    assign(out := queue.empty(array.shape, dtype), array)
    return out


@functools.cache
def _formula(function: Any, operand_types: tuple[DType, ...], dtype: DType) -> Formula:
    return Formula(function.__name__.strip("_"), function, operand_types, dtype, _HELPER_COST)


@functools.cache
def _conversion(source: DType, dtype: DType) -> Formula:
    function = np.real if source.kind == "c" and dtype.kind not in "cb" else same
    return Formula(running.COPY if source == dtype else "astype", function, (source,), dtype, 1)


def _fill(queue: Queue, destination: Array, value: Any) -> None:
    if destination.dtype.names is None and _native.may_defer(queue):
        number = np.frombuffer(_native.element_of(value, destination), destination.dtype)[0]
        _formula(same, (number.dtype,), number.dtype)(queue, (number,), destination)
    else:
        end_if_shared(queue, queue.fill(destination, value), (destination,))


def check_writable(destination: Array) -> None:
    if destination._readonly:
        raise refusal_to_write(destination)
    if _native.repeats(destination):
        raise ArgumentError(
            "the destination is a broadcast view, whose elements repeat: write to a copy of it"
        )
