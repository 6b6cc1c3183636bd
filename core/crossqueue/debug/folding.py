"""The operations "sum", "prod", "min" and "max", as reductions and group algorithms use them."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.debug import arithmetic
from crossqueue.dtypes import DType

OPERATIONS: dict[str, arithmetic.Operation] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
}


def identity(op: str, dtype: DType) -> Any:
    """Give the result of folding no values."""
    if op in ("sum", "prod"):
        return dtype.type(op == "prod")
    if dtype.kind == "b":
        return dtype.type(op == "min")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min)
    return dtype.type(np.inf if op == "min" else -np.inf)


class Accumulator:
    """What a kernel sees of a `Reduction`."""

    def __init__(self, out: NDArray[Any], op: str) -> None:
        self._out = out
        self._op = op
        self._dtype = np.dtype(np.float32) if out.dtype.name.endswith("float16") else out.dtype
        self._convert = arithmetic.conversion(self._dtype)
        self._values: list[Any] = []

    def combine(self, value: Any) -> None:
        self._values.append(self._convert(value))

    def finish(self) -> None:
        """Store the result."""
        # Folding in pairs keeps a long float32 sum as accurate as a parallel device's.
        operation = OPERATIONS[self._op]
        values = np.array([*self._values, identity(self._op, self._dtype)], self._dtype)
        while len(values) > 1:
            half = len(values) // 2
            pairs = operation(values[:half], values[half : 2 * half])
            values = np.concatenate([pairs, values[2 * half :]])
        self._out[0] = values[0]

    def __repr__(self) -> str:
        return f"<{self._op} reduction of {len(self._values)} values so far>"
