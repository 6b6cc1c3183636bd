"""Reductions along a tile's axes, in vector accumulators whose lanes are neighbours in memory."""

from __future__ import annotations

import functools
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import index
from crossqueue.compiler.cpu.tiles.elements import Elements
from crossqueue.compiler.cpu.tiles.procedures import Procedure
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import views

ACCUMULATORS = 4
"""So many registers hide a step's latency."""
MAX_WIDTH = 64
RUN_BITS = 6
"""A lane adds up 2**6 floats in a row, and then those sums, so that errors grow slowly."""

_ON_BYTES = {"sum": "max", "prod": "min"}


def write_fold(out: Procedure, stmt: ir.TileFold) -> None:
    source, result, op = out.elements(stmt.value), out.elements(stmt.tile), str(stmt.op)
    if stmt.tile.type is Type.BOOL:
        source, result, op = _as_bytes(source), _as_bytes(result), _ON_BYTES.get(op, op)
    bits = stmt.value.bits
    folded = len(bits) - stmt.tile.bits
    most = min(MAX_WIDTH, ACCUMULATORS * out.machine.vector_bits // stmt.tile.type.bits)
    nearest = sorted(range(len(bits)), key=lambda bit: (bits[bit] is None, bits[bit]))
    lanes, others = nearest[: views.log2(most)], nearest[views.log2(most) :]
    kept_lanes, folded_lanes = _split(lanes, folded)
    kept, looped = _split(others, folded)
    source = source.of([*kept_lanes, *folded_lanes, *looped, *kept])
    result = result.of(bit - folded for bit in (*kept_lanes, *kept))
    with out.count(index(0), index(1 << stmt.tile.bits), 1 << len(kept_lanes)) as first:
        start = out.math("shl", first, folded)
        total = _accumulate(source, op, start, 1 << len(lanes), len(looped))
        step = functools.partial(ops.fold, out, op)
        result.write(first, out.fold(total, step, 1 << len(kept_lanes)))


def _split(bits: list[int], folded: int) -> tuple[list[int], list[int]]:
    return [bit for bit in bits if bit >= folded], [bit for bit in bits if bit < folded]


def _as_bytes(elements: Elements) -> Elements:
    """A tile's bools are 0 or 1, and bytes spare LLVM packing them into masks."""
    view = elements.view
    assert view.tile
    return elements._replace(view=replace(view, tile=replace(view.tile, type=Type.U8)))


def _accumulate(source: Elements, op: str, start: Value, width: int, bits: int) -> Value:
    """Fold `2**bits` vectors in a row, lane by lane."""
    out, type = source.out, source.view.type
    if bits == 0:
        return source.read(start, width)
    if bits == 1:
        halves = (source.read(out.math("add", start, n), width) for n in (0, width))
        return ops.fold(out, op, *halves)
    inner = (bits - 1) // RUN_BITS * RUN_BITS if op == "sum" and type.is_float else 0
    total = out.cell_of(ops.identity(op, type, width))
    with out.count(index(0), index(width << bits), width << inner) as offset:
        part = _accumulate(source, op, out.math("add", start, offset), width, inner)
        out.set(total, ops.fold(out, op, out.get(total), part))
    return out.get(total)
