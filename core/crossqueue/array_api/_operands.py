"""What every operation begins with: its queue, its operands as arrays, its axes and its shape."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from crossqueue.dtypes import FLOAT8_NAMES, DType
from crossqueue.errors import ArgumentError, AxisError, one_of_type
from crossqueue.runtime._native import broadcast as broadcast
from crossqueue.runtime._native import end_if_shared as end_if_shared
from crossqueue.runtime._native import launch_operation, recorded_queue, shapes_differ
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.platform import Device, chosen_device
from crossqueue.runtime.api.queue import Queue

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Sequence[int] | None
DeviceLike: TypeAlias = Device | Queue | str | None

PYTHON_NUMBERS: tuple[type, ...] = (bool, int, float, complex)

launch = launch_operation


def queue_on(device: DeviceLike) -> Queue:
    """Give the queue that a `device=` names. None names the best device's."""
    if isinstance(device, Queue):
        return device
    chosen, recorded = chosen_device(device), recorded_queue()
    return recorded if recorded is not None and recorded.device is chosen else chosen.default_queue


def queue_of(*operands: object) -> Queue:
    """Give the first array's queue, and refuse arrays that its commands cannot take."""
    queue: Queue | None = None
    for operand in operands:
        if not isinstance(operand, Array):
            continue
        own = operand.queue
        if queue is None:
            queue = own
        elif own._device_context is not queue._device_context:
            first, second = queue.device.selector, own.device.selector
            where = f"two contexts of {first}" if first == second else f"{first} and {second}"
            raise ArgumentError(
                f"the operands are on {where}: move one, with array.to_device(other.queue)"
            )
    return queue or queue_on(None)


def uploaded(queue: Queue, operand: object) -> Array:
    """Share or copy another library's array. A graph freezes NumPy's, on every device alike."""
    return queue.asarray(operand, (queue._records and isinstance(operand, np.ndarray)) or None)


def array_on(queue: Queue, operand: object) -> Array:
    """Give an `Array` of numbers as it is, and upload anything else that NumPy makes one of."""
    array = operand if isinstance(operand, Array) else uploaded(queue, operand)
    if array.dtype.names is not None:
        raise ArgumentError(
            f"records have no arithmetic: use a field, as array[{array.dtype.names[0]!r}]"
        )
    return array


def array_of(operand: object) -> Array:
    """The same, for an operation with one operand."""
    if type(operand) is Array and operand.dtype.names is None:
        return operand
    return array_on(queue_of(operand), operand)


def refuse_float8(what: str, dtype: DType) -> None:
    """Refuse to compute in an 8-bit float, where ml_dtypes' results would not be matched."""
    if dtype.type.__name__ in FLOAT8_NAMES:
        raise ArgumentError(
            f"{what} do not take {dtype}, a storage type: cast it first, with astype('float32')"
        )


def default_float(queue: Queue) -> DType:
    return np.dtype(np.float64 if queue.device.has("fp64") else np.float32)


def checked_axis(axis: Any, ndim: int) -> int:
    """Give an axis counted from the first."""
    try:
        number = operator.index(axis)
    except TypeError:
        raise ArgumentError(f"an axis is an int, not {one_of_type(axis)}") from None
    if not -ndim <= number < ndim:
        raise AxisError(number, ndim)
    return number % ndim


def checked_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Give one axis or several in the order given, or for None all."""
    if axes is None:
        return tuple(range(ndim))
    given = axes if isinstance(axes, tuple | list) else (axes,)
    numbers = tuple(checked_axis(axis, ndim) for axis in given)
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"the axes {tuple(given)} name one axis twice")
    return numbers


def common_shape(*shapes: Shape) -> Shape:
    """Give the shape that several broadcast to."""
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    extents = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(extents) - len(shape)):
            if extents[axis] == 1:
                extents[axis] = extent
            elif extent not in (1, extents[axis]):
                raise shapes_differ(shapes)
    return tuple(extents)


def permuted(array: Array, axes: Sequence[int]) -> Array:
    """See an array with its axes, which are checked, in another order."""
    shape, strides = array.shape, array.strides
    return array._restrided(tuple(shape[n] for n in axes), tuple(strides[n] for n in axes))
