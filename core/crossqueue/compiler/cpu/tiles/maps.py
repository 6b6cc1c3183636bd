"""Elementwise statements: a loop that runs a routine on one vector of elements at a time."""

from __future__ import annotations

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import index
from crossqueue.compiler.cpu.routines import Routines
from crossqueue.compiler.cpu.tiles.procedures import Procedure
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import views


def write_map(out: Procedure, stmt: ir.TileMap, scalars: list[Value], routines: Routines) -> None:
    result, operands = out.elements(stmt.tile), list(map(out.elements, stmt.operands))
    lane_bits = views.log2(out.width)
    with out.count(index(0), index(1 << stmt.tile.bits), out.width) as first:
        # What all lanes share stays a scalar, so a branch on it needs no mask.
        given = [
            operand.read(first, out.width if views.runs(operand.view.bits[:lane_bits]) else 1)
            for operand in operands
        ]
        result.write(first, *routines.inline(stmt.routine, given + scalars))
