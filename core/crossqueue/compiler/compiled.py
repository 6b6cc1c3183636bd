"""A kernel that is ready to load, with all that the runtime must know of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from crossqueue.compiler.target import Code
from crossqueue.errors import KernelError
from crossqueue.language.kernel import Kernel

if TYPE_CHECKING:
    from crossqueue.compiler.signature import Signature

MISSING = object()


class Guard(NamedTuple):
    """A value that was compiled in. The code is good while a look-up gives this very object.

    The look-up is `holder.get(name, MISSING)` on a dict, and otherwise
    `getattr(holder, name, MISSING)`.
    """

    holder: object
    name: str
    value: object


class Limit(NamedTuple):
    """The values that a Python int argument may have, since it is used as a narrower type."""

    slot: int
    low: int
    high: int
    parameter: str
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class CompiledKernel:
    """A kernel's code for one signature and one target."""

    kernel: Kernel
    signature: Signature
    code: Code
    key: str
    """A digest that is equal only for equal code."""
    writes: frozenset[int]
    """The address slots of the arrays and reductions that it may write."""
    reads: frozenset[int]
    guards: tuple[Guard, ...] = ()
    limits: tuple[Limit, ...] = ()
    report_bytes: int = 0
    """Memory for failed checks and `print`, which the runtime zeroes before each launch."""
    read_report: Callable[[bytes], tuple[str, KernelError | None]] | None = None
    """Turns that memory into the text to print, and the first failure."""
