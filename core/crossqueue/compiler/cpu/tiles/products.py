"""Matrix products, by a register-blocked microkernel as in GotoBLAS and BLIS.

A block of the result, some rows high and one *panel* wide, stays in registers for the whole depth.
Each step loads a row of the right side's panel, and broadcasts an element of each row on the left.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import CACHE_LINE, Lanes, index
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.tiles.elements import Elements, prefetch
from crossqueue.compiler.cpu.tiles.procedures import Procedure
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import views

MAX_HEIGHT = 12
MAX_PANEL = 64
UNROLLED_STEPS = 4
SPARE_REGISTERS = 2
"""For the broadcasts, beside those of the block and of the panel's row."""


class Blocking(NamedTuple):
    """How a product is cut to fit the registers."""

    height: int
    """The most rows in a block."""
    panel: int
    steps: int
    """Where rows are shorter than a register, it holds this many steps of the depth at once."""


def choose_blocking(stmt: ir.TileProduct, machine: Machine) -> Blocking:
    lanes = machine.vector_bits // stmt.tile.type.bits
    panel = min(1 << stmt.column_bits, lanes * machine.vector_registers // 8, MAX_PANEL)
    vectors = max(1, panel // lanes)
    height = (machine.vector_registers - vectors - SPARE_REGISTERS) // vectors
    steps = min(max(1, lanes // panel), 1 << stmt.depth_bits)
    return Blocking(min(height, MAX_HEIGHT), panel, steps)


def stride(bits: views.Bits) -> int | None:
    """Give the distance in a tile between neighbours along an axis, if it is always the same."""
    match views.runs(bits):
        case []:
            return 0
        case [(0, to, length)] if length == len(bits):
            return 1 << to
    return None


def write_product(out: Procedure, stmt: ir.TileProduct) -> None:
    """The sides have the result's type, no flips, and a `stride` along their rows and depth."""
    product = _Product(out, stmt)
    matrices = 1 << (stmt.tile.bits - stmt.row_bits - stmt.column_bits)
    with (
        out.count(index(0), index(matrices)) as matrix,
        out.count(index(0), index(1 << stmt.column_bits), product.blocking.panel) as column,
    ):
        for start, stop, height in _row_blocks(1 << stmt.row_bits, product.blocking.height):
            with out.count(index(start), index(stop), height) as row:
                product.block(matrix, row, column, height)


def _row_blocks(rows: int, most: int) -> Iterator[tuple[int, int, int]]:
    """Cut rows into blocks of two heights that differ by one, so that none is left short."""
    height, taller = divmod(rows, -(-rows // most))
    if taller:
        yield 0, taller * (height + 1), height + 1
    yield taller * (height + 1), rows, height


class _Product:
    def __init__(self, out: Procedure, stmt: ir.TileProduct) -> None:
        self._out = out
        self._stmt = stmt
        self._result = out.elements(stmt.tile)
        self._left, self._right = out.elements(stmt.left), out.elements(stmt.right)
        self._addend = stmt.addend and out.elements(stmt.addend)
        self.blocking = choose_blocking(stmt, out.machine)

    def block(self, matrix: Value, row: Value, column: Value, height: int) -> None:
        out, stmt, panel = self._out, self._stmt, self.blocking.panel
        row = out.math("add", out.math("shl", matrix, stmt.row_bits), row)
        corner = out.math("add", out.math("shl", row, stmt.column_bits), column)
        firsts = [out.math("add", corner, n << stmt.column_bits) for n in range(height)]
        for first in firsts:
            for lane in range(0, panel, CACHE_LINE * 8 // stmt.tile.type.bits):
                prefetch(out, self._result.after(out.math("add", first, lane)).pointer)
        left = self._left.after(self._left.offset(out.math("shl", row, stmt.depth_bits)))
        top = out.math("add", out.math("shl", matrix, stmt.depth_bits + stmt.column_bits), column)
        right = self._right.after(self._right.offset(top))
        for first, total in zip(firsts, self._sums(left, right, height), strict=True):
            value = out.fold(total, lambda low, high: out.math("add", low, high), panel)
            if self._addend:
                value = out.math("add", self._addend.read(first, panel), value)
            self._result.write(first, value)

    def _sums(self, left: Elements, right: Elements, height: int) -> list[Value]:
        """Multiply the rows and the panel that start at these two."""
        out, stmt, (_, panel, steps) = self._out, self._stmt, self.blocking
        depth, width = 1 << stmt.depth_bits, panel * steps
        left_step = _known_stride(stmt.left, 0, stmt.depth_bits)
        row_step = _known_stride(stmt.left, stmt.depth_bits, stmt.row_bits)
        right_step = _known_stride(stmt.right, stmt.column_bits, stmt.depth_bits)
        across, along = range(views.log2(panel)), range(views.log2(steps))
        left = left.of([*(None for _ in across), *along])
        right = right.of([*across, *(stmt.column_bits + bit for bit in along)])
        zero = ops.splat(out, ops.identity("sum", stmt.tile.type), width)
        totals = [out.cell_of(zero) for _ in range(height)]
        stretch = min(depth, steps * UNROLLED_STEPS)
        with out.count(index(0), index(depth), stretch) as start:
            lefts = left.after(out.math("mul", start, left_step))
            rights = right.after(out.math("mul", start, right_step))
            sums = list(map(out.get, totals))
            for k in range(0, stretch, steps):
                factor = rights.after(index(k * right_step)).read(index(0), width)
                for n in range(height):
                    scale = lefts.after(index(n * row_step + k * left_step)).read(index(0), width)
                    sums[n] = _multiply_add(out, scale, factor, sums[n])
            for total, value in zip(totals, sums, strict=True):
                out.set(total, value)
        return list(map(out.get, totals))


def _known_stride(view: ir.View, first: int, count: int) -> int:
    found = stride(view.bits[first : first + count])
    assert found is not None, f"{view} was not packed"
    return found


def _multiply_add(out: Lanes, a: Value, b: Value, c: Value) -> Value:
    if a.type.is_float:
        return ops.intrinsic(out, "fmuladd", a, b, c)  # Unlike fma, it needs no library on SSE.
    return out.math("add", out.math("mul", a, b), c)
