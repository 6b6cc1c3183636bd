"""What a kernel's body uses, gathered in one walk."""

from __future__ import annotations

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import orders, touched, usual, walk


class GpuFacts:
    def __init__(self, function: ir.Function) -> None:
        self.written: set[str] = set()
        """The names of the memory that it may write."""
        self.foreign: list[ir.Foreign] = []
        self.communicates = function.tile_shape is not None
        """Whether one work-item may be meant to see another's writes."""
        self.orders = any(map(orders, walk(function.body)))
        """Whether it may be meant to see even the writes of another launch, as they are made."""
        self.loops = sum(isinstance(s, ir.Loop | ir.For) for s in walk(usual(function.body)))
        for stmt in walk(function.body):
            if not isinstance(stmt, ir.TileLoad):
                self.written.update(memory.name for memory in touched(stmt))
            if isinstance(stmt, ir.Foreign):
                self.foreign.append(stmt)
            is_atomic = isinstance(stmt, ir.Atomic) and stmt.memory.slot not in ir.REPORT_SLOTS
            if is_atomic or isinstance(stmt, ir.Barrier | ir.Collective | ir.Foreign):
                self.communicates = True
