"""A kernel that is ready to load, with all that the runtime must know of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from crossqueue.compiler.target import Code
from crossqueue.errors import KernelError
from crossqueue.language.kernel import Launchable

if TYPE_CHECKING:
    from crossqueue.compiler import ir
    from crossqueue.compiler.outline import Outline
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


def look_up(holder: object, name: str) -> object:
    """Do what the launch path does for a guard."""
    if isinstance(holder, dict):
        return holder.get(name, MISSING)
    try:
        return getattr(holder, name, MISSING)
    except ValueError:  # A closure's cell may have been emptied.
        return MISSING


class Limit(NamedTuple):
    """The values that a Python int argument may have, since it is used as a narrower type."""

    slot: int
    low: int
    high: int
    parameter: str
    dtype: str


class Length(NamedTuple):
    """The values that an extent's slot may have, since the code was written for those."""

    slot: int
    low: int
    high: int


class Step(NamedTuple):
    """One step of the program that tests a launch's slots. Each gives an int64.

    "constant" gives `left`. "signed" and "unsigned" give the low `right` bits of slot `left`. The
    others take the results of the steps that they number. The test fails at an overflow, at a
    divisor that is not positive, and at a "require" of a negative number.
    """

    op: Literal[
        "constant", "signed", "unsigned", "add", "mul", "min", "max", "floordiv", "require",
    ]  # fmt: skip
    left: int
    right: int = 0


class Hidden(Protocol):
    """The slots that follow a kernel's arguments, which are worked out from globals."""

    sources: tuple[Guard, ...]
    """The globals, with the values that `first_slots` came from."""
    first_slots: tuple[int, ...]

    def slots(self, values: list[object]) -> tuple[int, ...] | None:
        """Give the slots for other values of the globals, or None if those need other code."""


@dataclass(frozen=True, slots=True, eq=False)
class CompiledKernel:
    """A kernel's code for one signature and one target.

    kernel: the kernel, with its `name`. A target that `interprets` calls its `function`.
    signature: what the code is specialised on. Its `ndim` is the range's, whose slots come first.
    code: what the target generated.
    key: a digest that is equal only for equal code.
    writes, reads: the address slots of the arrays and reductions that it may write, and read.
    function: the low-level IR of a kernel that has no source, for a target that `interprets_ir`.

    The rest are the core's own, and no part of the plugin interface.

    guards, limits, preconditions: what a launch must pass to use this code.
    hidden: the slots that follow the arguments.
    report_bytes: memory for failed checks and `print`, which must be zero when a launch starts.
    read_report: turns that memory into the text to print, and the first failure.
    lengths: `preconditions` tests these too.
    atomics: the address slots of the arrays on which it uses atomics.
    outline: what the compiler decided about the source, for a target that `interprets`.
    """

    kernel: Launchable
    signature: Signature
    code: Code
    key: str
    writes: frozenset[int]
    reads: frozenset[int]
    guards: tuple[Guard, ...] = ()
    limits: tuple[Limit, ...] = ()
    preconditions: tuple[Step, ...] = ()
    hidden: Hidden | None = None
    function: ir.Function | None = None
    report_bytes: int = 0
    read_report: Callable[[bytes], tuple[str, KernelError | None]] | None = None
    lengths: tuple[Length, ...] = ()
    atomics: frozenset[int] = frozenset()
    outline: Outline | None = None
