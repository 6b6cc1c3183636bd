"""`Reduction` arguments, in one launch and with the same result each time.

Each block leaves its total in scratch memory and takes a ticket. The block with the last ticket
folds all the totals, in an order that depends on the grid alone.
"""

from __future__ import annotations

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.collectives import Collectives
from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Frame, word
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value

MAX_BLOCKS = 2048
"""Enough to fill a large GPU, and few enough for one block to fold their totals quickly."""

_HEADER_BYTES = 64
_TOTAL_BYTES = 8


class Reductions:
    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._all = frame.function.reductions
        self._cells = {
            r.name: frame.cell(r.working_type, ops.identity(r.op, r.working_type))
            for r in self._all
        }

    @property
    def scratch_bytes(self) -> int:
        totals = len(self._all) * self._frame.geometry.max_blocks
        return _HEADER_BYTES + totals * _TOTAL_BYTES if self._all else 0

    def combine(self, reduction: ir.Reduction, value: Value, mask: Value | None = None) -> None:
        """Fold a value into the thread's own total, unless `mask` is false."""
        frame, cell = self._frame, self._cells[reduction.name]
        before = frame.get(cell)
        after = ops.fold(frame.out, reduction.op, before, value)
        frame.set(cell, after if mask is None else ops.select(frame.out, mask, after, before))

    def finish(self, group: Collectives) -> None:
        """Fold all threads' totals, and store the results. Every thread must come here."""
        if not self._all:
            return
        frame, out, dialect = self._frame, self._frame.out, self._frame.dialect
        thread = frame.flat_index("thread")
        blocks = frame.index("blocks", 0)
        for axis in (1, 2):
            blocks = frame.apply("mul", blocks, frame.index("blocks", axis))
        leads = frame.test("eq", thread, 0)
        tickets = frame.address(frame.function.slots)

        totals = self._fold_block(group)
        ticket = frame.cell(Type.U32, word(0))
        with frame.when(leads):
            for number, total in enumerate(totals):
                place = self._place(number, frame.flat_index("block"))
                frame.store(place, frame.to_bits(total, Type.U64), volatile=True)
            dialect.fence(out)
            frame.set(ticket, dialect.atomic(out, "add", tickets, word(1), None))
            dialect.fence(out)
        drawn = group.broadcast(frame.get(ticket), word(0))
        is_last = frame.test("eq", drawn, frame.apply("sub", blocks, 1))

        # All blocks go on to the barriers below: some compilers mishandle one under a condition.
        for reduction in self._all:
            frame.set(
                self._cells[reduction.name], ops.identity(reduction.op, reduction.working_type)
            )
        count = ops.select(out, is_last, blocks, word(0))
        with frame.stride(thread, count, word(frame.geometry.threads), unroll=True) as block:
            for number, reduction in enumerate(self._all):
                bits = frame.load(self._place(number, block), Type.U64, volatile=True)
                self.combine(reduction, frame.from_bits(bits, reduction.working_type))
        totals = self._fold_block(group)
        with frame.when(frame.apply("and", leads, is_last)):
            frame.store(tickets, word(0))
            for reduction, total in zip(self._all, totals, strict=True):
                result = frame.address(reduction.slot)
                place = frame.advance(result, reduction.type, word(reduction.offset))
                frame.store(place, cast(out, total, reduction.type))

    def _fold_block(self, group: Collectives) -> list[Value]:
        return [group.reduce(r.op, self._frame.get(self._cells[r.name])) for r in self._all]

    def _place(self, number: int, block: Value) -> Pointer:
        frame = self._frame
        first = _HEADER_BYTES // _TOTAL_BYTES + number * frame.geometry.max_blocks
        scratch = frame.address(frame.function.slots)
        return frame.advance(scratch, Type.U64, frame.apply("add", block, first))
