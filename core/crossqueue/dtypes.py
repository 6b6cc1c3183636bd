"""The element types of arrays and scalars."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from crossqueue import forks
from crossqueue.errors import ArgumentError

DType: TypeAlias = np.dtype[Any]

FLOAT8_NAMES = ("float8_e4m3fn", "float8_e5m2")
ML_NAMES = (*FLOAT8_NAMES, "bfloat16")
"""The types that ml_dtypes adds to NumPy. Only their users pay for its import."""

NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *FLOAT8_NAMES,
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)

# NumPy works out `dtype.name` in Python, which would cost more than an allocation from the pool.
_known: dict[object, DType] = {
    spec: dtype
    for dtype in (np.dtype(name) for name in NAMES if name not in ML_NAMES)
    for spec in (dtype, dtype.name, dtype.type)
}


def as_dtype(spec: Any) -> DType:
    """Give the type of number that a name, a type, or any library's dtype stands for."""
    if isinstance(spec, str | type | np.dtype) and spec in _known:
        return _known[spec]
    if (type(spec).__module__, type(spec).__name__) == ("torch", "dtype"):
        name = str(spec).removeprefix("torch.")
        spec = name if name in NAMES else spec
    if isinstance(spec, str) and spec.strip().lower() in NAMES:
        spec = spec.strip().lower()
        if spec in ML_NAMES:
            with forks.postponed():
                import ml_dtypes

            spec = getattr(ml_dtypes, spec)
    dtype = _parsed(spec)
    if dtype is None or dtype.name not in NAMES:
        shown = repr(spec) if dtype is None else str(dtype)
        raise ArgumentError(f"dtype {shown} is not supported: use one of {', '.join(NAMES)}")
    if not dtype.isnative:
        raise ArgumentError(
            f"dtype {dtype.str} has another machine's byte order: convert it with "
            f".astype({dtype.name!r})"
        )
    return dtype


def as_array_dtype(spec: Any) -> DType:
    """Give the type of an array's elements: that of a number, or a structured one."""
    dtype = _parsed(spec)
    if dtype is None or dtype.names is None:
        return as_dtype(spec)
    _check_fields(dtype, "")
    return dtype


def as_any_dtype(spec: Any, *options: Any, **named: Any) -> DType:
    """Give `np.dtype(spec)`, which here takes other libraries' types of number too."""
    is_numpys = options or named or _parsed(spec) is not None
    return np.dtype(spec, *options, **named) if is_numpys else as_dtype(spec)


def numbers_in(dtype: DType, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """Give the offset and the type of each number in an element: by field, and in C order."""
    if dtype.subdtype is not None:
        for position in range(math.prod(dtype.shape)):
            yield from numbers_in(dtype.base, offset + position * dtype.base.itemsize)
    elif dtype.names is None:
        yield offset, dtype
    else:
        for _, field, start in _fields(dtype):
            yield from numbers_in(field, offset + start)


def filled_spans(dtype: DType) -> list[tuple[int, int]]:
    """Give where each run of an element's bytes starts and ends, leaving out padding."""
    if dtype.subdtype is not None:
        size, inner = dtype.base.itemsize, filled_spans(dtype.base)
        if inner == [(0, size)]:
            return [(0, dtype.itemsize)] if dtype.itemsize else []
        parts = [(at, inner) for at in range(0, dtype.itemsize, size or 1)]
    elif dtype.names is None:
        return [(0, dtype.itemsize)]
    else:
        parts = [(at, filled_spans(field)) for _, field, at in _fields(dtype)]
    spans: list[tuple[int, int]] = []
    for start, end in sorted((at + a, at + b) for at, runs in parts for a, b in runs):
        joins = spans and spans[-1][1] == start
        spans.append((spans.pop()[0] if joins else start, end))
    return spans


def _parsed(spec: Any) -> DType | None:
    try:
        # NumPy would take a pair of types for one of them.
        return None if isinstance(spec, tuple) else np.dtype(spec)
    except (TypeError, ValueError, SyntaxError):
        return None


def _fields(dtype: DType) -> list[tuple[str, DType, int]]:
    fields: Any = dtype.fields
    return [(name, fields[name][0], fields[name][1]) for name in dtype.names or ()]


def _check_fields(dtype: DType, path: str) -> None:
    fields = _fields(dtype)
    if not fields or not dtype.itemsize or dtype.kind != "V":
        raise ArgumentError(f"dtype {dtype} is not supported: use a struct that holds some numbers")
    in_memory = sorted((start, start + field.itemsize, name) for name, field, start in fields)
    for (_, end, first), (start, _, second) in itertools.pairwise(in_memory):
        if start < end:
            raise ArgumentError(
                f"the fields {path + first!r} and {path + second!r} of a structured dtype overlap: "
                "give each its own bytes"
            )
    for name, field, _ in fields:
        while field.subdtype is not None:
            field = field.base
        if field.names is not None:
            _check_fields(field, f"{path}{name}.")
            continue
        try:
            as_dtype(field)
        except ArgumentError as error:
            raise ArgumentError(f"field {path + name!r} of a structured dtype: {error}") from None
