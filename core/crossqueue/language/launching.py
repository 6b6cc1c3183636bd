"""What a launch takes beside arrays and scalars: work-group shapes and reductions."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossqueue.dtypes import ML_NAMES, DType
from crossqueue.errors import ArgumentError, ArgumentOverflowError
from crossqueue.language.kernel import Func

OPERATIONS = ("sum", "prod", "min", "max")
SEARCHES = ("argmin", "argmax")
MAX_AXES = 8
MAX_RESULT_LENGTH = 16
MAX_RESULTS = 64
"""Each element of a reduction's `out` is an accumulator in each thread or lane."""

_NAMES: dict[object, str] = {
    **dict.fromkeys((np.add, operator.add, np.sum, sum), "sum"),
    **dict.fromkeys((np.multiply, operator.mul, np.prod, math.prod), "prod"),
    **dict.fromkeys((np.minimum, np.min, min), "min"),
    **dict.fromkeys((np.maximum, np.max, max), "max"),
    np.argmin: "argmin",
    np.argmax: "argmax",
}
_IDENTITIES: dict[object, object] = {
    **dict.fromkeys((np.bitwise_or, np.bitwise_xor, operator.or_, operator.xor), 0),
    **dict.fromkeys((np.logical_or, np.logical_xor, np.hypot, math.hypot, np.gcd, math.gcd), 0),
    **dict.fromkeys((np.bitwise_and, operator.and_), -1),
    np.logical_and: 1,
    np.logaddexp: -math.inf,
    **dict.fromkeys((np.fmin, np.fmax), math.nan),
}
"""The other functions of kernels that are associative and commutative."""


def as_int(value: Any) -> int:
    """Give what `operator.index` does, which not every library's 0-dimensional arrays allow."""
    return operator.index(held_number(value))


def held_number(value: Any) -> Any:
    """Give the Python number in an array of no dimensions, and any other value as it is."""
    is_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
    return value.item() if is_scalar else value


def extents(size: Any, what: str) -> tuple[int, ...]:
    """Check a size, which is an int or up to three of them, and give it as a tuple."""
    try:
        result = tuple(map(as_int, size if isinstance(size, tuple | list) else (size,)))
    except TypeError:
        raise ArgumentError(
            f"{what} is an int or a tuple of up to three ints, not {size!r}"
        ) from None
    if not 1 <= len(result) <= 3:
        raise ArgumentError(f"{what} has one to three dimensions, but {size!r} has {len(result)}")
    _check_count(result, size, what)
    return result


def axes_of(size: Any) -> tuple[int | range, ...]:
    """Check a range kernel's size, and give an int or a `range` for each dimension."""
    parts = size if isinstance(size, tuple | list) else (size,)
    try:
        axes = tuple(part if isinstance(part, range) else as_int(part) for part in parts)
    except TypeError:
        raise ArgumentError(
            f"a size is an int, a range, or a tuple of up to {MAX_AXES} of them, not {size!r}"
        ) from None
    if not 1 <= len(axes) <= MAX_AXES:
        raise ArgumentError(f"a size has 1 to {MAX_AXES} dimensions, but {size!r} has {len(axes)}")
    for axis in axes:
        if isinstance(axis, range) and max(map(abs, (axis.start, axis.stop, axis.step))) >= 2**62:
            raise ArgumentOverflowError(
                f"a range's start, stop and step are less than 2**62 from 0, unlike those of "
                f"{axis}: launch over its length, and work out the index in the kernel"
            )
    _check_count([len(axis) if isinstance(axis, range) else axis for axis in axes], size, "a range")
    return axes


def _check_count(lengths: Sequence[int], size: object, what: str) -> None:
    if min(lengths) < 0 or math.prod(max(length, 1) for length in lengths) >= 2**62:
        raise ArgumentError(f"{what} holds from 0 to 2**62 - 1 items, so {size!r} is not one")


@dataclass(frozen=True, init=False, slots=True)
class NDRange:
    """A range of work-items cut into work-groups of `local_size`.

    >>> NDRange((64, 64), (16, 16)).local_size
    (16, 16)
    """

    global_size: tuple[int, ...]
    local_size: tuple[int, ...]

    def __init__(
        self, global_size: int | tuple[int, ...], local_size: int | tuple[int, ...]
    ) -> None:
        whole = extents(global_size, "a global size")
        group = extents(local_size, "a local size")
        if len(whole) != len(group):
            raise ArgumentError(
                f"the global size {whole} and the local size {group} differ in their dimensions"
            )
        if min(group) == 0:
            raise ArgumentError(f"the local size {group} holds no work-item")
        rounded = tuple(-(-n // step) * step for n, step in zip(whole, group, strict=True))
        if rounded != whole:
            raise ArgumentError(
                f"the global size {whole} is not a multiple of the local size {group}: "
                f"round it up to {rounded}, and test the index in the kernel"
            )
        object.__setattr__(self, "global_size", whole)
        object.__setattr__(self, "local_size", group)


@dataclass(frozen=True, init=False, slots=True, eq=False)
class Reduction:
    """A kernel argument whose `combine` folds numbers into `out[0]`, or small arrays into `out`.

    `op` is "sum", "prod", "min" or "max", a function such as `np.logaddexp`, or a helper of two
    values that is associative and commutative. A helper needs an `identity`, the result for no
    values. For "argmin" and "argmax", `out` is a pair of arrays, and `combine` takes an index too.

    >>> Reduction(np.zeros(1), "sum").op
    'sum'
    >>> Reduction((np.zeros(1), np.zeros(1, int)), np.argmin).op
    'argmin'
    """

    out: Any
    op: str | Callable[..., Any]
    identity: Any

    def __init__(self, out: Any, op: str | Callable[..., Any], *, identity: Any = None) -> None:
        op = op.strip().lower() if isinstance(op, str) else _operation(op, identity)
        if isinstance(op, str) and op not in OPERATIONS:
            if op not in SEARCHES:
                raise _unknown(op)
            if not isinstance(out, tuple | list) or len(out) != 2 or identity is not None:
                raise ArgumentError(
                    f"{op!r} has two results and no identity: pass a pair of arrays, as in "
                    f"Reduction((value, index), {op!r})"
                )
            out = tuple(out)
        object.__setattr__(self, "out", out)
        object.__setattr__(self, "op", op)
        object.__setattr__(self, "identity", identity)


def _operation(op: Any, identity: object) -> Any:
    if isinstance(op, Func):
        if identity is None:
            raise ArgumentError(
                f"a reduction by the helper {op.name} needs its result for no values: pass "
                "identity=, such as 0 for a sum"
            )
        return op
    if not any(op is known for known in (*_NAMES, *_IDENTITIES)):
        raise _unknown(op)
    return _NAMES.get(op, op)


def _unknown(op: object) -> ArgumentError:
    return ArgumentError(
        f"a reduction's op is one of {', '.join(OPERATIONS + SEARCHES)}, not {op!r}. It may also "
        f"be one of NumPy's {', '.join(f.__name__ for f in _IDENTITIES if isinstance(f, np.ufunc))}"
        ", or a helper that is marked @crossqueue.func, and is associative and commutative"
    )


def identity_slots(op: object, given: Any, dtype: DType, shape: tuple[int, ...]) -> list[int]:
    """Give the bits of each part of each number of an identity, for an `out` like this."""
    if given is None:
        given = _IDENTITIES[op]
        if given == -1 and dtype.kind != "i":
            given = np.iinfo(dtype).max if dtype.kind == "u" else 1
    try:
        numbers = np.asarray(given)
        is_real = numbers.dtype.kind in "biuf" or numbers.dtype.name in ML_NAMES
        if not (is_real or numbers.dtype.kind == dtype.kind == "c"):
            raise TypeError
        with np.errstate(all="ignore"):
            held = numbers.astype(dtype)
        if dtype.kind in "biu" and held.tolist() != numbers.tolist():
            raise ValueError
    except (TypeError, ValueError):
        raise ArgumentError(
            f"a reduction's `out` of {dtype} cannot hold the identity {given!r}: pass a number or "
            "a NumPy array of that type as identity=, such as np.iinfo(out.dtype).max"
        ) from None
    if held.ndim and held.shape != shape:
        raise ArgumentError(
            f"a reduction's identity is a number or has the shape of `out`, {shape}, and not "
            f"{held.shape}"
        )
    return list(held.ravel().view(f"u{dtype.itemsize // (1 + (dtype.kind == 'c'))}").tolist())


def applied(op: Any, a: Any, b: Any) -> Any:
    """What a kernel does with a reduction's function and two numbers."""
    return op(a, b)


def applied_to_arrays(op: Any, a: Any, b: Any) -> Any:
    """The same for two arrays, which the function may write."""
    return op(a.copy(), b.copy())
