"""What a launch takes beside arrays and scalars: work-group shapes and reductions."""

import operator
from dataclasses import dataclass
from typing import Any

from crossqueue.errors import ArgumentError

OPERATIONS = ("sum", "prod", "min", "max")


def extents(size: Any, what: str = "a range") -> tuple[int, ...]:
    """Check a size, which is an int or up to three of them, and give it as a tuple."""
    parts = size if isinstance(size, tuple | list) else (size,)
    try:
        result = tuple(operator.index(part) for part in parts)
    except TypeError:
        raise ArgumentError(
            f"{what} is an int or a tuple of up to three ints, not {size!r}"
        ) from None
    if not 1 <= len(result) <= 3:
        raise ArgumentError(f"{what} has one to three dimensions, but {size!r} has {len(result)}")
    total = 1
    for extent in result:
        total *= max(extent, 1)
    if min(result) < 0 or total >= 2**62:
        raise ArgumentError(f"{what} holds from 0 to 2**62 - 1 items, so {size!r} is not one")
    return result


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
    """A kernel argument whose `combine(value)` folds values into `out[0]`.

    >>> import numpy as np
    >>> Reduction(np.zeros(1), "sum").op
    'sum'
    """

    out: Any
    op: str

    def __init__(self, out: Any, op: str) -> None:
        name = op.strip().lower() if isinstance(op, str) else op
        if name not in OPERATIONS:
            raise ArgumentError(f"a reduction's op is one of {', '.join(OPERATIONS)}, not {op!r}")
        object.__setattr__(self, "out", out)
        object.__setattr__(self, "op", name)
