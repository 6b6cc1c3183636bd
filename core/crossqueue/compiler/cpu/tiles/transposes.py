"""Transposed copies, in square blocks that a butterfly of shuffles turns over in registers."""

from __future__ import annotations

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import index
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.tiles.procedures import Procedure
from crossqueue.compiler.tiles import views

MAX_SIDE = 8


def crossing_bits(view: ir.View, machine: Machine) -> list[int]:
    """If a view's vectors would be gathered, give the bits along which it has vectors instead."""
    count = views.log2(min(MAX_SIDE, machine.vector_bits // view.type.bits))
    own, others = view.bits[:count], view.bits[count:]
    if view.tile is None or None in own or not all(bit in others for bit in range(count)):
        return []
    return list(map(view.bits.index, range(count)))


def write_transpose(out: Procedure, tile: ir.Tile, view: ir.View) -> None:
    crossing = crossing_bits(view, out.machine)
    own, side = range(len(crossing)), 1 << len(crossing)
    # In Z-order, both sides use up a cache line soon after they first touch it.
    others = [bit for bit in range(len(own), tile.bits) if bit not in crossing]
    others.sort(key=lambda bit: min(bit, view.bits[bit] or bit))
    source = out.elements(view).of([*crossing, *own, *others])
    result = out.elements(tile).of([*own, *crossing, *others])
    with out.count(index(0), index(1 << tile.bits), side * side) as first:
        source, result = source.part(first, side * side), result.part(first, side * side)
        rows = [source.read(index(n * side), side) for n in range(side)]
        for half in (1 << bit for bit in own):
            lower = [lane - half + side if lane & half else lane for lane in range(side)]
            for n in (n for n in range(side) if not n & half):
                low, high = rows[n], rows[n + half]
                rows[n] = out.shuffle(low, lower, high)
                rows[n + half] = out.shuffle(low, (lane + half for lane in lower), high)
        for n, row in enumerate(rows):
            result.write(index(n * side), row)
