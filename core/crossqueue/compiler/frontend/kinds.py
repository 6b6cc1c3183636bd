"""The types of numbers, and how they combine. NumPy itself is asked, so the rules are its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.dtypes import ML_NAMES, NAMES, DType, as_dtype

_PARTS = {"complex64": ir.Type.F32, "complex128": ir.Type.F64}
_PYTHON_TYPES = {"bool": bool, "int64": int, "float64": float, "complex128": complex}


class Kind:
    """One of NumPy's scalar types, or a weak one of Python's. There is one object for each."""

    def __init__(self, name: str, weak: bool) -> None:
        self.name = name
        self.weak = weak
        self.type = _PARTS.get(name) or ir.Type(name)
        """The type of the number, or of each part of a complex one, on a device with float64."""
        self.is_bool = name == "bool"
        self.is_integer = "int" in name
        self.is_integral = self.is_bool or self.is_integer
        self.is_float = "float" in name
        self.is_half = name.endswith("float16")
        self.is_float8 = name.startswith("float8")
        self.is_complex = name in _PARTS

    @functools.cached_property
    def dtype(self) -> DType:
        return as_dtype(self.name)

    @functools.cached_property
    def cls(self) -> Any:
        """The class of such a number in Python."""
        return _PYTHON_TYPES[self.name] if self.weak else self.dtype.type

    @property
    def part(self) -> Kind:
        """The kind of the real part."""
        return _KINDS[self.type.value, self.weak]

    @property
    def complex(self) -> Kind:
        """The complex kind whose parts are of this one."""
        return _KINDS["complex128" if self.type is ir.Type.F64 else "complex64", self.weak]

    @property
    def strong(self) -> Kind:
        return _KINDS[self.name, False]

    def __str__(self) -> str:
        return _PYTHON_TYPES[self.name].__name__ if self.weak else self.name


_KINDS = {(name, False): Kind(name, False) for name in NAMES}
_KINDS |= {(name, True): Kind(name, True) for name in _PYTHON_TYPES}

BOOL, INT, FLOAT, COMPLEX = (_KINDS[name, True] for name in _PYTHON_TYPES)
STRONG_BOOL = _KINDS["bool", False]
FLOAT32 = _KINDS["float32", False]

# Naming one of ml_dtypes' classes would import it.
_BY_CLASS = {
    _PYTHON_TYPES[name] if weak else np.dtype(name).type: kind
    for (name, weak), kind in _KINDS.items()
    if name not in ML_NAMES
}


@functools.cache
def of_dtype(dtype: DType, weak: bool = False) -> Kind:
    """Give the kind for a supported dtype."""
    if weak:
        return {"b": BOOL, "i": INT, "f": FLOAT, "c": COMPLEX}[dtype.kind]
    return _KINDS[dtype.name, False]


def of_type(type: ir.Type) -> Kind:
    """Give the strong kind that is held in one of the IR's types."""
    return _KINDS[type.value, False]


def of_class(cls: type) -> Kind | None:
    """Give the kind of a class's instances, or None if they are no numbers of the language."""
    return _BY_CLASS.get(cls) or _of_subclass(cls)


def _of_subclass(cls: type) -> Kind | None:
    if issubclass(cls, np.generic):
        try:
            return _KINDS.get((np.dtype(cls).name, False))
        except TypeError:
            return None
    if not issubclass(cls, int | float | complex):
        return None
    return next(kind for kind in (INT, FLOAT, COMPLEX) if issubclass(cls, kind.cls))


@functools.cache
def result(operation: Callable[..., Any], *operands: Kind) -> Kind | None:
    """Give the kind that an operation gives, or None where Python or NumPy refuses it."""
    try:
        with np.errstate(all="ignore"):
            outcome = operation(*(kind.cls(1) for kind in operands))
    except (TypeError, ValueError):
        return None
    return of_class(type(outcome))


def join(first: Kind, second: Kind) -> Kind:
    """Give the kind that holds values of both."""
    if first is second:
        return first
    # With the weak operand first, Python would take a float64 for its own float.
    joined = result(operator.add, *((second, first) if first.weak else (first, second)))
    assert joined is not None
    return joined
