"""The IR's operations as NumPy computes them, on scalars or on arrays of integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

UFUNCS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum,
    "div": lambda a, b: a / b if isinstance(a, np.floating) else (a - np.fmod(a, b)) // b,
    "rem": np.fmod, "floordiv": np.floor_divide, "mod": np.remainder,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "shl": np.left_shift, "shr": np.right_shift,
    "neg": np.negative, "abs": np.abs, "not": np.invert, "copysign": np.copysign,
    "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
