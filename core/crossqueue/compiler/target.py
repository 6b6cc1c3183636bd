"""What a backend tells the compiler, and what it gets back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from crossqueue.compiler.signature import MAX_SLOTS, SLOT_BYTES

if TYPE_CHECKING:
    from crossqueue.compiler import ir


@dataclass(frozen=True, slots=True)
class Geometry:
    """How a range becomes a grid of blocks. Triples are (x, y, z), and x is the last dimension.

    Unless `block` is fixed, the runtime shares `threads` out in powers of two: to x as many as
    it can use, then to y, then up to 64 to z, and what is left to x again. The grid then covers
    the range at `items` a thread, but is cut to `max_grid` and to `max_blocks`, so the code must
    stride over whatever remains. An empty range is launched, as one block, only for a reduction.
    """

    threads: int = 1
    items: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] | None = None
    max_grid: tuple[int, int, int] = (1, 1, 1)
    max_blocks: int = 0
    """A limit on the whole grid, or 0 for none."""
    local_bytes: int = 0
    """Local memory that each launch must ask for, beside what the code declares."""
    one_row: bool = False
    """Whether `block` only sizes the grid, and is launched with all its threads along x."""
    flat: bool = False
    """Whether the grid is one row, with a block of `threads` for each item of the whole range."""


@dataclass(frozen=True, slots=True)
class Resources:
    """What a kernel takes of its device. A field is None where the backend cannot tell.

    >>> Resources(registers=32, spill_bytes=0).stack_bytes is None
    True
    """

    registers: int | None = None
    """The 32-bit registers of each thread."""
    spill_bytes: int | None = None
    """What each thread stores to its stack for want of registers."""
    stack_bytes: int | None = None
    """Each thread's stack, with its spills and the private arrays that are not in registers."""
    local_bytes: int | None = None
    """Each group's local memory."""


@dataclass(frozen=True, slots=True)
class Code:
    """What a target generates, and what the disk cache keeps."""

    binary: bytes
    entry: str
    geometry: Geometry = Geometry()
    scratch_bytes: int = 0
    """Device memory that the kernel needs while it runs. Launches on one queue share it. It
    starts as zeros, and each kernel must leave its first 64 bytes so. A kernel has some if and only
    if it has reductions, since `Function.slot_of` counts on that."""
    llvm: str = ""
    assembly: str = ""
    """Like `llvm`, this is filled in only where a listing was asked for."""
    ir: str = ""
    """So is this: the function that the target was given, as text."""
    resources: Resources = Resources()
    """Those that the generator knows. `Target.measure` may tell more."""
    pointers: tuple[int, ...] | None = None
    """The slots that are declared as pointers, where the code has a parameter for each slot."""
    derived: str = ""
    """The plugin's own note of further arguments, which `KernelDriver.derive` makes."""


class Target(ABC):
    """A code generator for one architecture of one backend."""

    backend: str
    arch: str
    traits: frozenset[str]
    """The names that are true on `xq.target`, beside the backend's own. Exactly one of "host"
    and "device" is among them."""
    math: frozenset[str] = frozenset()
    """C's names of the math functions that it has. The compiler supplies the others."""
    approximations: frozenset[str] = frozenset()
    """Those, and "div", "sqrt" and "rsqrt", that it has quicker float32 forms of for `fastmath`."""
    max_inlined: int | None = None
    """The statements that repeated copies of routines may add to a kernel. Past that, each routine
    is compiled once and called. With None, it has no calls."""
    fp64: bool = True
    subgroup_size: int = 1
    vector_lanes: int = 16
    """On a CPU, the 32-bit numbers in a register."""
    max_group_size: int = 1024
    max_local_bytes: int = 48 * 1024
    max_argument_bytes: int | None = None
    """The device's limit on all of a kernel's slots, where it has one."""
    interprets: bool = False
    """It runs the Python function itself, and makes its own checks. Nothing is cached for it."""
    interprets_ir: bool = False
    """Though it `interprets`, it can also run a kernel that has no source, from its IR."""

    @property
    def max_slots(self) -> int:
        """How many slots the range and the arguments may take. Up to three more follow them."""
        limit = self.max_argument_bytes
        return MAX_SLOTS if limit is None else min(MAX_SLOTS, limit // SLOT_BYTES - 3)

    def fingerprint(self) -> str:
        """Name all that shapes the code and is no attribute above, such as a library's version."""
        return ""

    def measure(self, code: Code) -> Resources:
        """Tell what generated code takes of the device. Only `xq.compile` asks."""
        return code.resources

    @abstractmethod
    def generate(self, function: ir.Function, *, listing: bool = False) -> Code:
        """Turn a kernel into code, or raise `CompileError`. It must never end the process."""
