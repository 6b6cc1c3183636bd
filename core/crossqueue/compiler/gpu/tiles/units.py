"""What a GPU may have for tiles beyond its `Dialect`. The defaults need nothing more."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Frame
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.gpu.tiles.panels import Arrangement, Panel
from crossqueue.compiler.gpu.tiles.products import Multiplier
from crossqueue.compiler.gpu.tiles.windows import Facts, Window
from crossqueue.compiler.llvm.text import Value


class Roles(NamedTuple):
    """The threads of a block whose last ones only load.

    workers, loaders: how many there are of each.
    words: the registers that a worker's tiles take.
    copies_by_threads: some load is made by the loaders' own `Pipeline.copy`, and not in bulk.
    """

    workers: int
    loaders: int
    words: int
    copies_by_threads: bool


class Pipeline(ABC):
    """Loads that threads of their own make ahead of time, into rings of stages in local memory.

    Each stage has two signals of 8 bytes, "full" and "free". A signal completes a phase whenever a
    set number of threads have arrived at it.

    max_thread_bits: the base-2 logarithm of the most workers.
    team_bits: that of the workers that start an asynchronous product together.
    resident_blocks: how many such blocks the device runs at once, if that is known.
    """

    max_thread_bits: int
    team_bits: int
    resident_blocks: int = 0

    @abstractmethod
    def registers(self, workers: int) -> int:
        """Give those that each worker can have."""

    @abstractmethod
    def is_bulk(self, load: ir.TileLoad, facts: Facts, arrangement: Arrangement) -> bool:
        """Say whether one thread can have a copy engine make a load."""

    @abstractmethod
    def start_signal(self, frame: Frame, signal: Pointer, arrivals: int) -> None:
        """Set up a signal whose phases take so many arrivals."""

    @abstractmethod
    def signals_started(self, frame: Frame) -> None:
        """Let a copy engine see the signals, before a barrier of all the threads."""

    @abstractmethod
    def take_role(self, frame: Frame, roles: Roles, is_loader: bool) -> None:
        """Begin the code of one kind of thread."""

    @abstractmethod
    def barrier(self, frame: Frame, workers: int) -> None:
        """Do as `Dialect.barrier` does, for the workers alone."""

    @abstractmethod
    def start_turns(self, block: Block) -> None:
        """Give the first team the turn."""

    @abstractmethod
    def take_turn(self, block: Block) -> None:
        """Wait until the team before this one, in a circle, has passed the turn on."""

    @abstractmethod
    def pass_turn(self, block: Block) -> None:
        """Give the next team the turn."""

    @abstractmethod
    def wait(self, frame: Frame, signal: Pointer, parity: Value) -> None:
        """Wait until the last phase of a parity has completed. At the start, an odd one has."""

    @abstractmethod
    def arrive(self, frame: Frame, signal: Pointer, condition: Value | None) -> None:
        """Arrive after all of this thread's accesses. With a condition, where it holds, and after
        those of the whole sub-group, which calls this together.
        """

    @abstractmethod
    def load_in_bulk(self, block: Block, window: Window, panel: Panel, full: Pointer) -> None:
        """Start a load that `is_bulk`, which arrives once."""

    @abstractmethod
    def copy(self, frame: Frame, to: Pointer, start: Pointer, is_inside: Value) -> None:
        """Start copying 16 bytes to local memory, or zeros if they are not inside the array."""

    @abstractmethod
    def arrive_after_copies(self, frame: Frame, signal: Pointer) -> None:
        """Arrive once this thread's calls of `copy` have ended."""


class TileUnit:
    """A target makes one for each tile kernel. This one has no instruction of its own.

    register_bytes: the registers of all a block's threads together.
    max_registers: the 32-bit registers of one thread.
    pipeline: what loads tiles ahead of time, if anything does.
    """

    register_bytes = 256 * 1024
    max_registers = 255
    pipeline: Pipeline | None = None

    def multiplier(self, product: ir.TileProduct) -> Multiplier:
        """Choose how one product is computed."""
        return Multiplier(product)

    def begin(self, frame: Frame, roles: Roles) -> None:
        """Start a kernel that has no product."""

    def uniform(self, frame: Frame, value: Value) -> Value:
        """Tell the target that a uint32 is the same throughout a sub-group."""
        return value

    def publish(self, frame: Frame) -> None:
        """Let an asynchronous product see this thread's writes to local memory, after a barrier."""

    def staging_bytes(self, store: ir.TileStore, facts: Facts, layout: Layout) -> int:
        """Give the local memory with which `store_in_bulk` can make a store, or else 0."""
        return 0

    def store_in_bulk(
        self, block: Block, window: Window, layout: Layout, registers: Registers, room: range
    ) -> None:
        """Make a store that the kernel never reads, through local memory that all such share."""
        raise NotImplementedError

    def finish(self, frame: Frame) -> None:
        """End a worker's code."""

    def derived(self) -> str:
        """Give `Code.derived`, for the parameters that were added to the frame."""
        return ""
