"""The element types of arrays and scalars."""

from typing import Any, TypeAlias

import numpy as np

from crossqueue import forks
from crossqueue.errors import ArgumentError

DType: TypeAlias = np.dtype[Any]

NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)

# NumPy works out `dtype.name` in Python, which would cost more than an allocation from the pool.
_known: dict[object, DType] = {
    spec: dtype
    for dtype in (np.dtype(name) for name in NAMES if name != "bfloat16")
    for spec in (dtype, dtype.name, dtype.type)
}


def as_dtype(spec: Any) -> DType:
    """Give the supported NumPy dtype that a name, a type or a dtype stands for."""
    if isinstance(spec, str | type | np.dtype) and spec in _known:
        return _known[spec]
    if isinstance(spec, str) and spec.strip().lower() in NAMES:
        spec = spec.strip().lower()
        if spec == "bfloat16":
            with forks.postponed():
                import ml_dtypes  # Only bfloat16's users pay for this import.

            spec = ml_dtypes.bfloat16
    try:
        # NumPy would take a pair of types for one of them.
        dtype: DType | None = None if isinstance(spec, tuple) else np.dtype(spec)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype.name not in NAMES:
        shown = repr(spec) if dtype is None else str(dtype)
        raise ArgumentError(f"dtype {shown} is not supported: use one of {', '.join(NAMES)}")
    if not dtype.isnative:
        raise ArgumentError(
            f"dtype {dtype.str} has another machine's byte order: convert it with "
            f".astype({dtype.name!r})"
        )
    return dtype
