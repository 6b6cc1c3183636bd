"""`fma`, `unrolled`, and private steps for the libraries that are written in the kernel language.

Each is one instruction in a kernel, and works on NumPy's scalars in plain Python.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from crossqueue.language.kernel import Func


def unfused(function: Callable[..., Any]) -> Func:
    """Mark a helper, as `func` does, each of whose own steps is always rounded by itself."""
    helper = Func(function)
    helper.unfused = True
    return helper


def unrolled(iterable: Iterable[Any], /) -> tuple[Any, ...]:
    """Give the items as a tuple, so that a kernel's loop over them is unrolled.

    >>> def smooth(i, x, out):
    ...     for k in unrolled(range(4)):
    ...         out[i] += x[i + k] / 4
    """
    return tuple(iterable)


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


def fma(a: Any, b: Any, c: Any) -> Any:
    """Give `a * b + c` with one rounding, in the float type that the three promote to.

    >>> fma(0.1, 10.0, -1.0), 0.1 * 10.0 - 1.0
    (5.551115123125783e-17, 0.0)
    """
    from fractions import Fraction  # Kernels never come here, so they do not pay for the import.

    strong = [value for value in (a, b, c) if isinstance(value, np.generic | np.ndarray)]
    kind: Any = np.result_type(*strong, 0.0).type if strong else float
    if any(value.ndim for value in strong):
        return np.vectorize(lambda *numbers: fma(*map(kind, numbers)), [kind])(a, b, c)
    with np.errstate(over="ignore"):
        x, y, z = (float(kind(value)) for value in (a, b, c))
        if not (math.isfinite(x) and math.isfinite(y)):
            return kind(x * y + z)
        if not math.isfinite(z):
            return kind(z)
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        if exact == 0:
            return kind(x * y + z)
        try:
            nearest = float(exact)
        except OverflowError:
            return kind(math.inf if exact > 0 else -math.inf)
        for step in (np.float64, np.float32)[: {8: 0, 4: 1, 2: 2, 1: 2}[np.dtype(kind).itemsize]]:
            # Rounding to an odd last bit first makes the last rounding the only one that counts.
            near = step(nearest)
            is_even = not int.from_bytes(near.tobytes(), "little") & 1
            if math.isfinite(near) and float(near) != exact and is_even:
                near = np.nextafter(near, step(math.inf if exact > float(near) else -math.inf))
            nearest = float(near)
        return kind(nearest)
