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

    max_blocks: a limit on the whole grid, or 0 for none.
    local_bytes: local memory that each launch must ask for, beside what the code declares.
    one_row: `block` only sizes the grid, and is launched with all its threads along x.
    exact: the launch has one thread for each item and no more, by `Operand.GLOBAL_SIZES`.
    flat: the grid is one row, with a block of `threads` for each item of the whole range.
    """

    threads: int = 1
    items: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] | None = None
    max_grid: tuple[int, int, int] = (1, 1, 1)
    max_blocks: int = 0
    local_bytes: int = 0
    one_row: bool = False
    flat: bool = False
    exact: bool = False


@dataclass(frozen=True, slots=True)
class Resources:
    """What a kernel takes of its device. A field is None where the backend cannot tell.

    registers: the 32-bit registers of each thread.
    spill_bytes: what each thread stores to its stack for want of registers.
    stack_bytes: each thread's stack, with its spills and the private arrays that are not in
        registers.
    local_bytes: each group's local memory.

    >>> Resources(registers=32, spill_bytes=0).stack_bytes is None
    True
    """

    registers: int | None = None
    spill_bytes: int | None = None
    stack_bytes: int | None = None
    local_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Code:
    """What a target generates, and what the disk cache keeps.

    binary: what the driver loads.
    entry: the kernel's symbol in it.
    geometry: how the core is to launch it.
    scratch_bytes: device memory that the kernel needs while it runs. Launches on one queue share
        it. It starts as zeros, and each kernel must leave its first 64 bytes so. A kernel has some
        if and only if it has reductions, since `Function.slot_of` counts on that.
    llvm, assembly: filled in only where a listing was asked for.
    ir: so is this, the function that the target was given, as text.
    resources: those that the generator knows. `Target.measure` may tell more.
    pointers: the slots that are declared as pointers, where the code has a parameter for each slot.
    derived: the plugin's own note of further arguments, which `KernelDriver.derive` makes.
    """

    binary: bytes
    entry: str
    geometry: Geometry = Geometry()
    scratch_bytes: int = 0
    llvm: str = ""
    assembly: str = ""
    ir: str = ""
    resources: Resources = Resources()
    pointers: tuple[int, ...] | None = None
    derived: str = ""


class Target(ABC):
    """A code generator for one architecture of one backend.

    backend, arch: their names.
    traits: the names that are true on `xq.target`, beside the backend's own. Exactly one of "host"
        and "device" is among them.
    math: C's names of the math functions that it has. The compiler supplies the others.
    approximations: those, and "div", "sqrt" and "rsqrt", that it has quicker float32 forms of for
        `fastmath`.
    max_inlined: the statements that repeated copies of routines may add to a kernel. Past that,
        each routine is compiled once and called. With None, it has no calls.
    fp64: the device computes in float64.
    subgroup_size: the work-items of a sub-group.
    vector_lanes: on a CPU, the 32-bit numbers in a register.
    max_group_size, max_local_bytes: the most work-items and local memory of a group.
    max_argument_bytes: the device's limit on all of a kernel's slots, where it has one.
    interprets: it runs the Python function itself, and makes its own checks. Nothing is cached for
        it.
    interprets_ir: though it `interprets`, it can also run a kernel that has no source, from its IR.
    """

    backend: str
    arch: str
    traits: frozenset[str]
    math: frozenset[str] = frozenset()
    approximations: frozenset[str] = frozenset()
    max_inlined: int | None = None
    fp64: bool = True
    subgroup_size: int = 1
    vector_lanes: int = 16
    max_group_size: int = 1024
    max_local_bytes: int = 48 * 1024
    max_argument_bytes: int | None = None
    interprets: bool = False
    interprets_ir: bool = False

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
