"""Private steps for the libraries that are written in the kernel language.

Each is one instruction in a kernel, and works on NumPy's scalars in plain Python.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.language.kernel import Func


def unfused(function: Callable[..., Any]) -> Func:
    """Mark a helper, as `func` does, none of whose own steps may fuse into a multiply-add."""
    helper = Func(function)
    helper.unfused = True
    return helper


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two values without a branch, in the type that they promote to."""
    chosen = if_true if condition else if_false
    if isinstance(if_true, np.generic) or isinstance(if_false, np.generic):
        return np.result_type(if_true, if_false).type(chosen)
    return chosen


def bitcast(value: Any, dtype: Any) -> Any:
    """Read a number's bits as another type of the same width."""
    return np.asarray(value).view(dtype)[()]


def wrap(value: Any, dtype: Any) -> Any:
    """Convert an integer to an integer type, dropping the bits that do not fit."""
    return np.uint64(int(value) % 2**64).astype(dtype)


def mulhi(left: Any, right: Any) -> Any:
    """Give the upper half of the product of two unsigned integers."""
    dtype = np.result_type(left, right)
    return dtype.type(int(left) * int(right) >> 8 * dtype.itemsize)


def fma(left: Any, right: Any, addend: Any) -> Any:
    """Give `left * right + addend`, rounded once."""
    from fractions import Fraction  # Kernels never come here, so they do not pay for the import.

    kind = np.result_type(left, right, addend, 0.0).type
    a, b, c = (float(kind(value)) for value in (left, right, addend))
    if not (math.isfinite(a) and math.isfinite(b)):
        return kind(a * b + c)
    if not math.isfinite(c):
        return kind(c)
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return kind(a * b + c)
    try:
        nearest = float(exact)
    except OverflowError:
        return kind(math.inf if exact > 0 else -math.inf)
    if kind is not np.float64 and nearest != exact and not bitcast(nearest, np.int64) & 1:
        # Rounding to an odd last bit first makes the second rounding the only one that counts.
        nearest = math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    with np.errstate(over="ignore"):
        return kind(nearest)
