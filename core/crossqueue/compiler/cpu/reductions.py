"""Reductions: a partial result for each lane, then for each piece, then the whole.

The pieces depend on the range alone and are combined in their order, so the result is the same
however many threads run them.
"""

from __future__ import annotations

import functools

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Cell, Lanes, Mask, index
from crossqueue.compiler.cpu.values import read_pointer
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value

MAX_PIECES = 1024
RUN = 32
"""A lane adds up this many terms in float32, which is as accurate as NumPy's pairwise sum."""
_RESERVED_WORDS = 8
"""The first 64 bytes of scratch memory must stay zero."""


def scratch_bytes(function: ir.Function) -> int:
    count = len(function.reductions)
    return 8 * (_RESERVED_WORDS + MAX_PIECES * count) if count else 0


def _partial_type(reduction: ir.Reduction) -> Type:
    """Sums of floats are kept in float64, so that their error does not grow with the range."""
    if reduction.type.is_float and reduction.op == "sum":
        return Type.F64
    return reduction.working_type


class Reductions:
    """The accumulators of one function."""

    def __init__(self, out: Lanes, function: ir.Function, in_runs: bool = False) -> None:
        """`in_runs` promises a call of `end_run` after each `RUN` vectors, which have no loop."""
        self._out = out
        self._scratch_slot = function.slots
        self._cells = {
            reduction: out.cell(_partial_type(reduction), out.width)
            for reduction in function.reductions
        }
        self.runs = {
            reduction: out.cell(Type.F32, out.width)
            for reduction, cell in self._cells.items()
            if in_runs and cell.type is Type.F64 and reduction.type is not Type.F64
        }
        """The float32 sums of the present run, which spare widening each term."""

    def reset(self) -> None:
        for reduction, cell in (*self._cells.items(), *self.runs.items()):
            self._out.set(cell, ops.identity(reduction.op, cell.type, cell.width))

    def combine(self, reduction: ir.Reduction, value: Value, mask: Mask) -> None:
        self._accumulate(self.runs.get(reduction) or self._cells[reduction], reduction, value, mask)

    def end_run(self) -> None:
        out = self._out
        for reduction, cell in self.runs.items():
            self._accumulate(self._cells[reduction], reduction, out.get(cell), None)
            out.set(cell, ops.identity(reduction.op, cell.type, cell.width))

    def _accumulate(self, cell: Cell, reduction: ir.Reduction, value: Value, mask: Mask) -> None:
        out = self._out
        old = out.get(cell)
        new = ops.fold(out, reduction.op, old, out.spread(cast(out, value, cell.type)))
        out.set(cell, out.keep(mask, new, old))

    def save(self, piece: Value) -> None:
        """Put a piece's partial results into scratch memory."""
        out = self._out
        for number, (reduction, cell) in enumerate(self._cells.items()):
            partial = out.fold(out.get(cell), functools.partial(ops.fold, out, reduction.op))
            out.store(self._partial(piece, number), partial)

    def finish(self, pieces: Value) -> None:
        """Combine the partial results, and store the whole. The code must be scalar."""
        out = self._out
        self.reset()
        with out.count(index(0), pieces) as piece:
            for number, (reduction, cell) in enumerate(self._cells.items()):
                self.combine(reduction, out.load(self._partial(piece, number), cell.type), None)
        for reduction, cell in self._cells.items():
            start = read_pointer(out, reduction.slot)
            place = out.address(start, reduction.type, index(reduction.offset))
            out.store(place, cast(out, out.get(cell), reduction.type))

    def _partial(self, piece: Value, number: int) -> str:
        out = self._out
        word = out.math("add", out.math("mul", piece, len(self._cells)), _RESERVED_WORDS + number)
        return out.address(read_pointer(out, self._scratch_slot), Type.I64, word)
