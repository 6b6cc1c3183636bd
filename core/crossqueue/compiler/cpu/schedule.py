"""How work-items are dealt out to vectors, and how a range is cut into units of work."""

from __future__ import annotations

from abc import ABC, abstractmethod

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import Stride
from crossqueue.compiler.cpu.control import Body
from crossqueue.compiler.cpu.lanes import Lanes, index
from crossqueue.compiler.cpu.routines import Routines
from crossqueue.compiler.cpu.survey import CpuFacts
from crossqueue.compiler.cpu.values import read_slot
from crossqueue.compiler.llvm.text import Value

MAX_STACK_BYTES = 16 * 2**20


class Schedule(ABC):
    """Runs a kernel's body over a range. A unit is the least that one thread can be given."""

    width: int
    """The work-items in a vector."""
    ids: dict[ir.Id, Stride]
    items_per_unit: int

    def __init__(self, function: ir.Function, survey: CpuFacts) -> None:
        self.function = function
        self.survey = survey

    @abstractmethod
    def unit_shape(self) -> tuple[int, ...]:
        """Give the work-items that a unit spans in each dimension."""

    @abstractmethod
    def place(self, out: Lanes, id: ir.Id) -> Value:
        """Give an index in the body that is being written, in the form that its stride asks."""

    @abstractmethod
    def run(self, body: Body, first: Value, last: Value) -> None:
        """Write the code for the units from `first` up to `last`, which is greater."""

    def allocate(self, body: Body, memory: ir.Memory) -> None:
        """Make room for local or private memory."""
        copies = self.width if memory.space == "private" else 1
        base = body.out.array(memory.type, memory.count * copies)
        if memory.space == "local":
            # For all that LLVM knows this writes the memory, so reading it gives some value.
            body.out.do(f'call void asm sideeffect "", "r,~{{memory}}"(ptr {base})')
        body.memories.bases[memory.name] = lambda: base

    def prepare(self, body: Body, routines: Routines) -> None:  # noqa: B027
        """Set up what the body needs beside its memories, once those have their room."""

    def unit_counts(self, out: Lanes) -> list[Value]:
        """Count the units along each dimension."""
        return [
            out.divide_up(read_slot(out, dim), size) for dim, size in enumerate(self.unit_shape())
        ]

    def units(self, out: Lanes) -> Value:
        total = index(1)
        for count in self.unit_counts(out):
            total = out.math("mul", total, count)
        return total


def unflatten(out: Lanes, flat: Value, counts: list[Value]) -> list[Value]:
    """Turn a flat index into one for each dimension, of which the last is the fastest."""
    flat = flat._replace(type=ir.Type.U64)
    places = []
    for count in reversed(counts[1:]):
        places.append(out.math("rem", flat, count))
        flat = out.math("div", flat, count)
    return [place._replace(type=ir.Type.I64) for place in (flat, *reversed(places))]
