"""How a product is computed: by a target's matrix instructions, or else by multiply-adds."""

from __future__ import annotations

from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.tiles import layouts
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.gpu.tiles.panels import Arrangement, Panel
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import constant
from crossqueue.compiler.tiles import views

_SUMS_BITS = 6
"""A thread has as many sums as leave room for its operands."""
_STEP_BITS = 2


class Operands(NamedTuple):
    left: Panel | Registers
    right: Panel
    addend: Registers | None


class Multiplier:
    """One product, by multiply-adds out of local memory. A subclass uses matrix instructions.

    The bits of the result's index are its columns', its rows' and the stack's. The left operand's
    are the depth's, the rows' and the stack's, and the right's the columns', depth's and stack's.

    must_publish: it reads local memory by a path of its own: see `TileUnit.publish`.
    to_left: the bit of the left operand's index that each of the result's is.
    """

    least_thread_bits = 0
    must_publish = False

    def __init__(self, product: ir.TileProduct) -> None:
        self.product = product
        self.type = product.left.type
        self.n, self.m, self.k = n, m, k = product.column_bits, product.row_bits, product.depth_bits
        self.stack = stack = product.tile.bits - n - m
        self.to_left = ir.View(None, (*[None] * n, *range(k, k + m + stack)))
        self.to_right = ir.View(None, (*range(n), *[None] * m, *range(n + k, n + k + stack)))

    @property
    def is_asynchronous(self) -> bool:
        """Whether `multiply` only starts the work."""
        return False

    def thread_bits(self) -> int:
        """Give the threads that would suit it."""
        return min(max(self.product.tile.bits - _SUMS_BITS, min(self.product.tile.bits - 2, 7)), 8)

    def layout(self, thread_bits: int, by_rows: bool) -> Layout:
        """Lay out the result. `by_rows` asks to keep each row within a sub-group."""
        n, m, taken = self.n, self.m, min(self.stack, thread_bits)
        across = down = 0
        for _ in range(min(thread_bits - taken, n + m)):
            is_wide = n - across >= m - down
            across, down = across + is_wide, down + (not is_wide)
        first = min(2, n - across)
        columns, rows = range(first, first + across), range(n, n + down)
        stack = range(n + m, n + m + taken)
        return layouts.padded([*columns[:3], *rows, *columns[3:], *stack], thread_bits)

    def left_layout(self, layout: Layout) -> Layout | None:
        """Give the layout in which it takes its left operand from registers, if it can."""
        return None

    def arrangement(self, is_left: bool, is_by_depth: bool) -> Arrangement:
        """Arrange an operand's bits: with rows along the depth or not, if it may choose."""
        n, m, k, stack = self.n, self.m, self.k, self.stack
        depth, other = (range(k), range(k, k + m)) if is_left else (range(n, n + k), range(n))
        inner, outer = (depth, other) if is_by_depth else (other, depth)
        start = k + (m if is_left else n)
        return Arrangement(tuple(inner), (*outer, *range(start, start + stack)))

    def multiply(self, block: Block, layout: Layout, operands: Operands) -> Registers:
        frame, out, type = block.frame, block.frame.out, self.product.tile.type
        left, right, addend = operands
        assert isinstance(left, Panel)
        own = layouts.indices(layout, self.product.tile.bits)
        sums = {n: frame.cell(type, addend[n] if addend else constant(type, 0)) for n in own}
        step = min(self.k, _STEP_BITS)
        with block.turns(self.k - step) as turn:

            def factors(panel: Panel, to: ir.View, first: int) -> Registers:
                depth = range(first, first + self.k)
                held = (*views.through(to, layout), *depth[step:])
                loaded = panel.read(turn, held, layouts.indices(held, len(panel.terms)))
                return {index: cast(out, value, type) for index, value in loaded.items()}

            a, b = factors(left, self.to_left, 0), factors(right, self.to_right, self.n)
            for index, cell in sums.items():
                row, column = views.source(self.to_left, index), views.source(self.to_right, index)
                total = frame.get(cell)
                for k in range(1 << step):
                    x, y = a[row | k], b[column | k << self.n]
                    if type.is_float:
                        total = ops.fma(out, x, y, total)
                    else:
                        total = frame.apply("add", total, frame.apply("mul", x, y))
                frame.set(cell, total)
        return {index: frame.get(cell) for index, cell in sums.items()}

    def wait(self, block: Block, sums: Registers, later: int) -> Registers:
        """Wait for an asynchronous product, after which so many more have been started.

        Give its sums, which until then may only be added to by another such product.
        """
        return sums
