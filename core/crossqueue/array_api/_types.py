"""The dtypes, their promotion and limits, and what each device has of them."""

from __future__ import annotations

import builtins
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossqueue.array_api._maps import converted
from crossqueue.array_api._operands import (
    PYTHON_NUMBERS,
    DeviceLike,
    array_of,
    default_float,
    end_if_shared,
    queue_on,
)
from crossqueue.compiler.signature import MAX_RANK
from crossqueue.dtypes import ML_NAMES, NAMES, DType, as_array_dtype, as_dtype
from crossqueue.errors import ArgumentError
from crossqueue.runtime import selection
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.platform import Device, chosen_device
from crossqueue.runtime.api.queue import Queue

__all__ = [
    "__array_namespace_info__", "astype", "bool", "can_cast", "complex64", "complex128",
    "finfo", "float16", "float32", "float64", "iinfo", "int8", "int16", "int32", "int64", "isdtype",
    "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64 = map(as_dtype, NAMES[:9])
float16, float32, float64, complex64, complex128 = map(as_dtype, (NAMES[11], *NAMES[13:]))

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_EXTRAS = ("float16", *ML_NAMES)
_SINGLES = {float64: float32, complex128: complex64}


@dataclass(frozen=True)
class FloatLimits:
    """What `finfo` gives."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerLimits:
    """What `iinfo` gives."""

    bits: int
    max: int
    min: int
    dtype: DType


class NamespaceInfo:
    """What the namespace can do, and on which devices."""

    def capabilities(self) -> dict[str, Any]:
        """Say which of the standard's optional parts there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Give the device of arrays that are made without `device=`."""
        return chosen_device(None)

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        """Give a device's dtypes for Python's numbers, and for indices."""
        real = default_float(queue_on(device))
        floats = {"real floating": real, "complex floating": np.result_type(real, 1j)}
        return floats | {"integral": int64, "indexing": int64}

    def devices(self) -> tuple[Device, ...]:
        """List the devices, the best first."""
        return tuple(selection.devices())

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, DType]:
        """Give by name those of the standard's dtypes that a device computes with."""
        queue = queue_on(device)
        return {
            dtype.name: dtype
            for dtype in (as_dtype(name) for name in NAMES if name not in _EXTRAS)
            if narrowed(dtype, queue) == dtype
            if kind is None or isdtype(dtype, kind)
        }


def __array_namespace_info__() -> NamespaceInfo:
    """Give the object that tells of the namespace's devices and dtypes."""
    return NamespaceInfo()


def astype(
    x: Array, dtype: Any, /, *, copy: builtins.bool = True, device: DeviceLike = None
) -> Array:
    """Convert the elements to a dtype. A float saturates as an integer, and NaN gives 0."""
    x = any_array(x)
    dtype, queue = as_array_dtype(dtype), queue_like(x, device)
    if queue == x.queue:
        return (
            x
            if dtype == x.dtype and not copy
            else converted(x, dtype, keeps_order=dtype != x.dtype)
        )
    if dtype != x.dtype and x.device.has("fp64"):
        x = converted(x, dtype)
    moved = queue.empty(x.shape, x.dtype)
    end_if_shared(queue, queue.copy(moved, x), (x,))
    return astype(moved, dtype, copy=False)


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Say whether a dtype, or an array's, promotes to another."""
    own, to = _dtype_of(from_), as_dtype(to)
    if isinstance(from_, Array) and to not in (own, narrowed(to, from_.queue)):
        return False
    return builtins.bool(np.promote_types(own, to) == to)


def finfo(type: Any, /) -> FloatLimits:
    """Give the limits of a float dtype, or of the parts of a complex one."""
    dtype = _dtype_of(type)
    if kind_of(dtype) not in "fc":
        raise ArgumentError(f"finfo is for float and complex dtypes, not {dtype}: see iinfo")
    # Whoever has one of its dtypes has imported the library.
    own = (sys.modules["ml_dtypes"] if is_ml_dtype(dtype) else np).finfo(dtype)
    eps, largest, normal = map(float, (own.eps, own.max, own.smallest_normal))
    return FloatLimits(own.bits, eps, largest, -largest, normal, own.dtype)


def iinfo(type: Any, /) -> IntegerLimits:
    """Give the limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise ArgumentError(f"iinfo is for integer dtypes, not {dtype}: see finfo")
    own = np.iinfo(dtype)
    return IntegerLimits(own.bits, own.max, own.min, dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Say whether a dtype is another, of a kind such as "integral", or any of a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    dtype = _any_dtype(dtype)
    if not isinstance(kind, str):
        return builtins.bool(dtype == _any_dtype(kind))
    if kind not in _KINDS:
        raise ArgumentError(f"{kind!r} is no kind of dtype: use one of {', '.join(_KINDS)}")
    return kind_of(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Give the dtype that operands promote to. Python's numbers take the others' where they can."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type needs at least one array or dtype")
    # Only a number's kind counts, and NumPy would take a huge int for an object.
    weak = [type(each)() for each in arrays_and_dtypes if type(each) in PYTHON_NUMBERS]
    strong = [_dtype_of(each) for each in arrays_and_dtypes if type(each) not in PYTHON_NUMBERS]
    dtype = np.result_type(*strong, *weak)
    if dtype in _SINGLES and _SINGLES.keys().isdisjoint(strong):
        for each in arrays_and_dtypes:
            if isinstance(each, Array):
                return narrowed(dtype, each.queue)
    return dtype


def is_ml_dtype(dtype: DType) -> builtins.bool:
    """Tell one of ml_dtypes' floats by name, since that library is slow to import."""
    return dtype.type.__name__ in ML_NAMES


def kind_of(dtype: DType) -> str:
    """Give NumPy's letter for a dtype's kind, which is "f" for ml_dtypes' floats too."""
    return "f" if is_ml_dtype(dtype) else dtype.kind


def narrowed(dtype: DType, queue: Queue) -> DType:
    """Give a dtype, or its single precision where the device has no double."""
    return _SINGLES[dtype] if dtype in _SINGLES and not queue.device.has("fp64") else dtype


def any_array(operand: object) -> Array:
    """Give an operand that is only moved, and so may hold records, as an array."""
    return operand if isinstance(operand, Array) else array_of(operand)


def queue_like(array: Array, device: DeviceLike) -> Queue:
    """Give the queue that a `device=` names, which for an array's own device is the array's."""
    if device is None or (not isinstance(device, Queue) and chosen_device(device) is array.device):
        return array.queue
    return queue_on(device)


def _dtype_of(operand: Any) -> DType:
    has_dtype = hasattr(operand, "dtype") and not isinstance(operand, type)
    return as_dtype(operand.dtype if has_dtype else _not_none(operand))


def _any_dtype(spec: Any) -> DType:
    """Libraries ask about dtypes that no array of ours can have, such as those of strings."""
    return spec if isinstance(spec, np.dtype) else as_dtype(_not_none(spec))


def _not_none(spec: Any) -> Any:
    if spec is None:
        raise ArgumentError("None is not a dtype: name one, such as float32")
    return spec
